//! `ottla consume --share`: prints a topic's records as one worker of a share group.
//!
//! A record is acknowledged only after it has been flushed to standard output. An interrupted run can therefore
//! leave records to be delivered again, but does not lose any.

use std::time::{Duration, Instant};

use super::consume::stop_signal;
use super::output::{CliResult, CommandOutput, note};
use super::record;
use crate::client::{ClusterClient, SettingsTarget, ShareWorker};
use crate::platform::Signal;
use crate::share::AcknowledgeType;
use crate::types::TopicName;

/// How long a run without `--follow` waits for unfinished records that it is not given. Other workers may hold
/// them, or an open transaction may hold them back.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// The options of one run.
pub(super) struct ShareConsume<'a> {
    pub topic: &'a str,
    pub group: &'a str,
    pub count: Option<u64>,
    pub follows: bool,
    /// What to say of each printed record.
    pub outcome: AcknowledgeType,
    pub key_separator: Option<&'a str>,
}

impl ShareConsume<'_> {
    pub async fn run(&self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let stopped = stop_signal()?;
        let stopping = Signal::default();
        let topic_id = cluster.topic_metadata(self.topic).await?.topic_id;
        self.note_if_new(cluster).await;
        let mut worker = ShareWorker::new(cluster, self.group, self.topic, topic_id);
        // A fetch is never dropped, because the records that it acquired would count as delivered.
        let signals = async {
            stopped.await;
            stopping.raise();
            std::future::pending().await
        };
        let work = self.work(cluster, output, &mut worker, &stopping);
        let outcome = tokio::select! { outcome = work => outcome, never = signals => never };
        worker.leave().await;
        outcome
    }

    /// A share group starts at the end by default, which surprises a user who has just produced.
    async fn note_if_new(&self, cluster: &ClusterClient) {
        let Self { topic, group, .. } = self;
        let Ok(progress) = cluster.share_progress(group).await else { return };
        if !progress.start_offsets.keys().any(|(name, _)| name == topic)
            && cluster
                .describe_group(group)
                .await
                .is_ok_and(|it| it.is_none_or(|it| it.group_type == "share"))
            && let Ok(settings) =
                cluster.describe_target_settings(&SettingsTarget::Group(group.to_string())).await
            && settings.get("share.auto.offset.reset").and_then(|it| it.value.as_deref()) == Some("latest")
        {
            // The command must be safe to paste into a shell.
            let word = if TopicName::new(group).is_ok() && !group.starts_with('-') { group } else { "GROUP" };
            note(format_args!(
                "Group {group} is new to {topic}, so it starts at the end. For the earlier records, stop its workers \
                 and run `ottla group reset {word} --share --topic {topic} --to beginning`."
            ));
        }
    }

    async fn work(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        worker: &mut ShareWorker<'_>,
        stopping: &Signal,
    ) -> CliResult {
        let mut wanted = self.count;
        let mut idle_since = None;
        while !stopping.is_raised() && wanted != Some(0) {
            let mut deliveries = worker.fetch(wanted).await?;
            if deliveries.is_empty() {
                if !self.follows && self.is_drained(cluster, worker, &mut idle_since).await? {
                    break;
                }
                continue;
            }
            idle_since = None;
            for delivery in &mut deliveries {
                let partition = (self.topic.to_owned(), delivery.partition());
                delivery.process(|fetched, delivery_count| -> CliResult<_> {
                    if wanted == Some(0) {
                        return Ok(AcknowledgeType::Release);
                    }
                    record::print(output, &partition, fetched, self.key_separator, Some(delivery_count))?;
                    wanted = wanted.map(|count| count - 1);
                    Ok(self.outcome)
                })?;
            }
            output.flush()?;
            if let Err(error) = worker.acknowledge(deliveries).await {
                note(format_args!("The last records that were printed may be delivered again: {error}"));
            }
        }
        Ok(())
    }

    /// Whether a worker that has just been given nothing should stop.
    async fn is_drained(
        &self,
        cluster: &ClusterClient,
        worker: &ShareWorker<'_>,
        idle_since: &mut Option<Instant>,
    ) -> CliResult<bool> {
        if idle_since.get_or_insert_with(Instant::now).elapsed() >= IDLE_TIMEOUT {
            return Ok(true);
        }
        let lags = cluster.share_progress(self.group).await?.lags;
        let is_finished = |index: &i32| lags.get(&(self.topic.to_owned(), *index)) == Some(&0);
        Ok(!worker.assigned.is_empty() && worker.assigned.iter().all(is_finished))
    }
}
