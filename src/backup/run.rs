//! One run of `ottla backup`.
//!
//! 1. Wait until the records that have been acknowledged are committed.
//! 2. Copy the bulk: everything up to the high watermarks of that moment.
//! 3. Take a cut, and copy the short tail up to it. If compaction or a loss of records spoils the cut, go
//!    back to step 2.
//! 4. Save the manifest, which makes the run the backup.
//!
//! The copying goes in *stretches* of a few seconds. After each, a survey shows whether what was fetched can
//! be trusted, and names the new leaders. Only copies that have passed that check are ever saved.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::ByteProgress;
use super::brokers::Brokers;
use super::copier::{Copier, CopyOutcome, CopyTask, Throttle};
use super::cut::take_cut;
use super::directory::BackupDir;
use super::goal::Goal;
use super::manifest::{BackupSummary, Manifest, TopicCopy};
use super::medium::Medium;
use super::partition_copy::{PartitionCopy, Restart};
use super::patience::Patience;
use super::survey::Survey;
use crate::broker::backup_requests::{PURGE_PAUSE_LEASE, PausePurges};
use crate::client::{ClientError, ClusterClient};
use crate::platform::Now;
use crate::types::{NodeId, TopicName};

/// The length of the first stretch. Each that is used up doubles it, as far as a pause of purges can cover.
const FIRST_STRETCH: Duration = Duration::from_secs(2);
const MAX_STRETCH: Duration = Duration::from_secs(PURGE_PAUSE_LEASE.as_secs() / 2);
/// The most partitions in one stretch, which bounds the memory that a stretch takes.
const MAX_STRETCH_PARTITIONS: usize = 20_000;
/// How many times a run at least tries to fetch a partition, and to get past compaction and retention.
const MIN_FETCH_ATTEMPTS: u32 = 3;
const MIN_RESTARTS: u32 = 10;
const MAX_NOTES: usize = 20;

/// What a finished run has done.
#[derive(Debug)]
pub struct BackupReport {
    pub summary: BackupSummary,
    /// What the backup no longer has, or had to copy again, as sentences for the operator.
    pub notes: Vec<String>,
}

/// What the operator has asked of a run.
#[derive(Debug, Default, Clone, Copy)]
pub struct BackupOptions {
    /// The most bytes to fetch in a second.
    pub rate: Option<u64>,
    /// Whether the backup may drop records that the cluster has lost.
    pub accepts_loss: bool,
}

/// Brings the backup in `path` up to date, or begins one. An error, a crash or dropping the future leaves the
/// last finished backup as it was.
pub async fn back_up(
    client: &ClusterClient,
    medium: Arc<dyn Medium>,
    path: &Path,
    options: BackupOptions,
    progress: &ByteProgress,
) -> Result<BackupReport, String> {
    let began_ms = Now::wall_ms();
    let mut brokers = Brokers::new(client);
    let survey = Survey::take_once_committed(&mut brokers).await.map_err(to_text)?;
    let (dir, mut manifest) = BackupDir::open_to_write(medium, path, survey.layout.cluster_id)?;
    manifest.cluster_name.clone_from(&survey.layout.cluster_name);
    manifest.began_ms = began_ms;
    let mut run = Run {
        brokers,
        dir: Arc::new(dir),
        manifest,
        throttle: Throttle::new(options.rate),
        accepts_loss: options.accepts_loss,
        progress,
        notes: Notes::default(),
    };
    run.drop_unusable_copies(&survey)?;
    run.copy_to_a_cut(survey).await?;
    run.dir.save_finished(&mut run.manifest)?;
    Ok(BackupReport { summary: run.manifest.summary(), notes: run.notes.into_lines() })
}

struct Run<'a> {
    brokers: Brokers<'a>,
    dir: Arc<BackupDir>,
    manifest: Manifest,
    throttle: Throttle,
    accepts_loss: bool,
    progress: &'a ByteProgress,
    notes: Notes,
}

impl Run<'_> {
    /// Begins each copy again that lacks a file, or that is far larger than its source.
    fn drop_unusable_copies(&mut self, survey: &Survey) -> Result<(), String> {
        let generation = self.manifest.next_generation();
        for (topic_id, topic) in &mut self.manifest.topics {
            let logs = survey.logs.get(topic_id).into_iter().flatten();
            for (copy, log) in topic.partitions.iter_mut().zip(logs) {
                let restart = match self.dir.has_files_of(*topic_id, log.index, copy)? {
                    false => Restart::Incomplete,
                    // A log that is small because it has lost records is left for `reconcile` to find.
                    true if copy.end_offset <= log.high_watermark && copy.has_outgrown(log) => {
                        Restart::Outgrown
                    }
                    true => continue,
                };
                *copy = PartitionCopy::empty(generation);
                self.notes.add_restart(&topic.name, log.index, restart);
            }
        }
        Ok(())
    }

    /// Returns once the manifest ends at a cut.
    async fn copy_to_a_cut(&mut self, mut survey: Survey) -> Result<(), String> {
        let mut fetch_patience = Patience::new(self.brokers.timeout(), MIN_FETCH_ATTEMPTS);
        let mut restart_patience = Patience::new(self.brokers.timeout(), MIN_RESTARTS);
        let mut stretch = FIRST_STRETCH;
        let mut pauses_purges = false;
        let mut saved_at = Instant::now();
        let mut fewest_bytes_left = u64::MAX;
        self.reconcile(&survey, None, CopyOutcome::default())?;
        let mut goal = Goal::new(&survey, false);
        loop {
            let tasks = goal.tasks(&mut self.manifest, &survey);
            if tasks.is_empty() {
                if goal.is_cut {
                    return Ok(());
                }
                drop(survey);
                survey = take_cut(&mut self.brokers).await.map_err(to_text)?;
                self.reconcile(&survey, None, CopyOutcome::default())?;
                self.manifest.settings = survey.layout.settings.clone();
                goal = Goal::new(&survey, true);
                continue;
            }
            let bytes_left = tasks.iter().map(estimate_bytes).sum();
            self.progress.set_left(bytes_left);
            // Over a long run, small compacted partitions begin again many times. That is no reason to give up
            // for as long as the bulk keeps shrinking.
            if !goal.is_cut && bytes_left < fewest_bytes_left {
                fewest_bytes_left = bytes_left;
                restart_patience.renew();
            }
            if pauses_purges {
                pause_purges(&self.brokers, &tasks).await;
            }
            let copier = Copier {
                brokers: &self.brokers,
                dir: &self.dir,
                throttle: &self.throttle,
                progress: self.progress,
                is_exact: goal.is_cut,
                deadline: Instant::now() + stretch,
            };
            let copied_before = self.progress.done();
            let mut outcome = copier.copy(choose_for_stretch(tasks, goal.is_cut)).await?;
            let was_busy = Instant::now() >= copier.deadline && self.progress.done() > copied_before;
            match outcome.failure.take().filter(|error| !was_busy || !error.is_retriable) {
                Some(error) => fetch_patience.bear(error).await.map_err(to_text)?,
                None => fetch_patience.renew(),
            }

            drop(survey);
            survey = Survey::take(&mut self.brokers).await.map_err(to_text)?;
            let setback = self.reconcile(&survey, Some(&goal).filter(|goal| goal.is_cut), outcome)?;
            if saved_at.elapsed() >= FIRST_STRETCH {
                self.dir.save_progress(&mut self.manifest)?;
                saved_at = Instant::now();
            }
            pauses_purges |= was_busy || setback.is_some();
            if was_busy {
                stretch = MAX_STRETCH.min(2 * stretch);
            }
            if let Some(error) = setback {
                restart_patience.bear(error).await.map_err(to_text)?;
                goal = Goal::new(&survey, false);
            }
        }
    }

    /// Compares the manifest with `survey`, which was taken after the stretch whose `outcome` is given. With
    /// a `cut`, the manifest keeps to the partitions of that cut. Returns an error to bear if work was lost,
    /// and the cut is then void. Fails if the cluster has lost records that the backup must keep.
    fn reconcile(
        &mut self,
        survey: &Survey,
        cut: Option<&Goal>,
        mut outcome: CopyOutcome,
    ) -> Result<Option<ClientError>, String> {
        let generation = self.manifest.next_generation();
        for (_, deleted) in self.manifest.topics.extract_if(.., |id, _| !survey.logs.contains_key(id)) {
            self.notes
                .add(format!("Topic {} has been deleted, and is no longer in the backup.", deleted.name));
        }
        if cut.is_none() {
            for (topic_id, logs) in &survey.logs {
                let name = &survey.layout.topics[topic_id].name;
                let new_topic = || TopicCopy { name: name.clone(), partitions: Vec::new() };
                let topic = self.manifest.topics.entry(*topic_id).or_insert_with(new_topic);
                topic.partitions.resize(logs.len(), PartitionCopy::empty(generation));
            }
        }
        let mut setback = None;
        for (topic_id, topic) in &mut self.manifest.topics {
            for (copy, log) in topic.partitions.iter_mut().zip(&survey.logs[topic_id]) {
                let key = (*topic_id, log.index);
                let original = outcome.originals.remove(&key);
                let target = cut.and_then(|cut| cut.target(*topic_id, log.index as usize));
                if original.is_none() && target.is_some_and(|target| target.is_reached_by(copy)) {
                    continue;
                }
                let spoils_cut = target.is_some_and(|target| !target.is_intact(copy, log));
                let restart = if outcome.diverged.contains(&key) {
                    *copy = PartitionCopy::empty(generation);
                    copy.reconcile(None, log, generation);
                    Some(Restart::Diverged)
                } else {
                    copy.reconcile(original, log, generation)
                };
                if restart == Some(Restart::Diverged) && !self.accepts_loss {
                    return Err(format!(
                        "the cluster has lost or replaced records of {}-{} that the backup has, so the backup \
                         is left as it was; copy or restore it to keep those records, and then run again with \
                         --accept-loss, or choose another directory",
                        topic.name, log.index
                    ));
                }
                // Retention is no setback for the bulk: it leaves less to copy.
                let restart = restart.filter(|restart| *restart != Restart::Expired);
                if let Some(restart) = restart {
                    self.notes.add_restart(&topic.name, log.index, restart);
                }
                if spoils_cut || restart.is_some() {
                    setback = Some(ClientError::retriable(format!(
                        "compaction, retention or new leaders keep changing {}-{} before it is copied; raise \
                         or drop --throttle, and run the backup again",
                        topic.name, log.index
                    )));
                }
            }
        }
        Ok(setback)
    }
}

/// On the way to a cut, the compacted partitions go first and alone. They are then checked at once, and
/// compaction has little time to spoil the cut.
fn choose_for_stretch(mut tasks: Vec<CopyTask<'_>>, is_cut: bool) -> Vec<CopyTask<'_>> {
    if is_cut && tasks.iter().any(|task| task.log.is_compacted) {
        tasks.retain(|task| task.log.is_compacted);
    }
    tasks.truncate(MAX_STRETCH_PARTITIONS);
    tasks.shrink_to_fit();
    tasks
}

/// A copy that is below its log's purge offset begins again after each purge, and so might never finish. The
/// pause only saves work, so a failure is ignored.
async fn pause_purges(brokers: &Brokers<'_>, tasks: &[CopyTask<'_>]) {
    let exposed = tasks.iter().filter(|task| task.copy.end_offset < task.log.purged_to);
    let leaders: BTreeSet<NodeId> = exposed.map(|task| task.log.leader).collect();
    join_all(leaders.into_iter().map(|leader| brokers.call::<(), _>(leader, &PausePurges {}))).await;
}

/// The bytes that a task has left, if all of the log's offsets take the same space.
fn estimate_bytes(task: &CopyTask<'_>) -> u64 {
    let offsets_left = (task.end_offset - task.copy.end_offset).max(0);
    let offsets = (task.log.log_end_offset - task.log.log_start_offset).max(1);
    (task.log.size_bytes as f64 * offsets_left as f64 / offsets as f64) as u64
}

fn to_text(error: ClientError) -> String {
    error.to_string()
}

/// The first few notes for the operator, and the number of the others.
#[derive(Debug, Default)]
struct Notes {
    lines: Vec<String>,
    left_out: usize,
}

impl Notes {
    fn add(&mut self, line: String) {
        if self.lines.len() < MAX_NOTES {
            self.lines.push(line);
        } else {
            self.left_out += 1;
        }
    }

    fn add_restart(&mut self, topic: &TopicName, index: i32, restart: Restart) {
        self.add(format!("{topic}-{index} was copied again from its start, because {restart}."));
    }

    fn into_lines(mut self) -> Vec<String> {
        if self.left_out > 0 {
            self.lines.push(format!("{} more notes like these are left out.", self.left_out));
        }
        self.lines
    }
}
