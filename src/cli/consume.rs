//! `ottla consume`: prints a topic's records, alone or as a member of a consumer group.
//!
//! In a group, offsets are committed only after their records have been flushed to standard output. An
//! interrupted run can therefore repeat records, but does not skip any.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::connect::{ConnectionArgs, parse_offset_spec};
use super::output::{CliResult, CommandOutput, Progress, count_with_noun, note};
use super::position::{note_if_out_of_range, offset_or_time};
use super::record;
use super::share_consume::ShareConsume;
use crate::client::fetch::{FetchedPartition, Fetcher};
use crate::client::{ClusterClient, GroupMembership, OffsetSpec, Offsets, PartitionKey};
use crate::platform::{Now, Signal};
use crate::share::AcknowledgeType;
use crate::types::Isolation;

const PARTITION_MAX_BYTES: i32 = 1 << 20;
/// How often a consumer with `--follow` checks whether the topic has gained partitions.
const PARTITION_CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla consume orders
  ottla consume orders --from '10m ago' --follow
  ottla consume orders --key ann --from '2h ago' --until '1h ago'
  ottla consume orders --partition 0 --from -5 --json
  ottla consume orders --group billing --count 100
  ottla consume jobs --share workers --follow")]
pub struct Consume {
    topic: String,
    /// Read only this partition; may be repeated
    #[arg(long, value_name = "N", conflicts_with = "group")]
    partition: Vec<i32>,
    /// beginning, end, an offset, -N for the last N of each partition, "10m ago", or a time such as
    /// 2026-01-31T12:00:00Z or @1769860800000
    #[arg(
        long,
        value_name = "WHERE",
        default_value = "beginning",
        value_parser = parse_offset_spec,
        allow_negative_numbers = true
    )]
    from: OffsetSpec,
    /// Stop before this position in each partition. It has the forms of --from
    #[arg(long, value_name = "WHERE", value_parser = parse_offset_spec, allow_negative_numbers = true)]
    until: Option<OffsetSpec>,
    /// Print only the records with this key. Not with --group, which would commit the others unread
    #[arg(long, conflicts_with = "group")]
    key: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Join this group, go on from its offsets where it has any, and commit what is printed
    #[arg(long)]
    group: Option<String>,
    /// Work as one member of this share group, and accept each record once it is printed
    #[arg(
        long,
        value_name = "GROUP",
        conflicts_with_all = ["group", "partition", "from", "until", "key", "read_committed"]
    )]
    share: Option<String>,
    /// With --share, reject each record in place of accepting it
    #[arg(long, requires = "share")]
    reject: bool,
    /// Wait for more records, in place of stopping at the end
    #[arg(short, long)]
    follow: bool,
    /// Leave out aborted transactions, and stop before open ones
    #[arg(long)]
    read_committed: bool,
    /// Print the key and this text before each value
    #[arg(long, value_name = "TEXT", conflicts_with = "json")]
    key_separator: Option<String>,
    #[command(flatten)]
    connect: ConnectionArgs,
}

/// The state of one run of `ottla consume`.
struct Consumer<'a> {
    options: &'a Consume,
    cluster: &'a ClusterClient,
    output: &'a mut CommandOutput,
    isolation: Isolation,
    member: Option<GroupMembership<'a>>,
    /// The next offset to read in each assigned partition.
    positions: Offsets,
    /// `--from` and `--until`, after a number that stands for a time has been recognised.
    from: OffsetSpec,
    until: Option<OffsetSpec>,
    /// The offset at which to stop in each partition. `None` while `--follow` knows no end.
    end_offsets: Option<Offsets>,
    /// How many partitions the topic had at the start.
    initial_partition_count: usize,
    printed: u64,
    stopping: &'a Signal,
}

impl Consume {
    pub fn run(self) -> CliResult {
        if let Some(group) = &self.share {
            let worker = ShareConsume {
                topic: &self.topic,
                group,
                count: self.count,
                follows: self.follow,
                outcome: if self.reject { AcknowledgeType::Reject } else { AcknowledgeType::Accept },
                key_separator: self.key_separator.as_deref(),
            };
            return self.connect.run(async |cluster, output| worker.run(cluster, output).await);
        }
        self.connect.run(async |cluster, output| {
            let stopped = stop_signal()?;
            let stopping = &Signal::default();
            let partition_count = cluster.topic_metadata(&self.topic).await?.partitions.len();
            let partitions = self.chosen_partitions(partition_count);
            let from = offset_or_time(cluster, &partitions, self.from, "--from").await?;
            let until = match self.until {
                Some(until) => Some(offset_or_time(cluster, &partitions, until, "--until").await?),
                None => None,
            };
            let mut consumer = Consumer {
                options: &self,
                cluster,
                output,
                isolation: if self.read_committed {
                    Isolation::ReadCommitted
                } else {
                    Isolation::ReadUncommitted
                },
                member: self.group.as_ref().map(|group| GroupMembership::new(cluster, group)),
                positions: Offsets::new(),
                from,
                until,
                end_offsets: None,
                initial_partition_count: partition_count,
                printed: 0,
                stopping,
            };
            let signals = async {
                stopped.await;
                stopping.raise();
                std::future::pending().await
            };
            let outcome = tokio::select! { outcome = consumer.run() => outcome, never = signals => never };
            if let Some(member) = consumer.member {
                member.leave().await;
            }
            outcome
        })
    }

    /// The partitions that `--partition` names, or all `count` partitions of the topic.
    fn chosen_partitions(&self, count: usize) -> Vec<PartitionKey> {
        let all = (0..count as i32).filter(|_| self.partition.is_empty());
        all.chain(self.partition.iter().copied()).map(|index| (self.topic.clone(), index)).collect()
    }
}

/// Returns a future that resolves on SIGINT or SIGTERM. The process then has five seconds to stop in order.
pub(super) fn stop_signal() -> CliResult<impl Future<Output = ()>> {
    let cannot_listen = |error| format!("cannot listen for signals: {error}; raise the limit on open files");
    let mut interrupt = signal(SignalKind::interrupt()).map_err(cannot_listen)?;
    let mut terminate = signal(SignalKind::terminate()).map_err(cannot_listen)?;
    std::thread::spawn(force_exit_after_signal);
    Ok(async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
    })
}

/// Exits the process five seconds after SIGINT or SIGTERM. This runs on its own thread, because a write to a
/// pipe that nobody reads would block the main thread's orderly shutdown for ever.
fn force_exit_after_signal() -> std::io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut terminate = signal(SignalKind::terminate())?;
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tokio::time::sleep(Duration::from_secs(5)).await;
        std::process::exit(1)
    })
}

/// Runs `work`, or returns `None` if `stopping` is raised first.
async fn unless_stopping<T>(stopping: &Signal, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { biased; () = stopping.raised() => None, done = work => Some(done) }
}

impl Consumer<'_> {
    async fn run(&mut self) -> CliResult {
        let mut fetcher = Fetcher::new(self.cluster, self.isolation, PARTITION_MAX_BYTES);
        let mut progress = Progress::start(!self.options.follow && !std::io::stdout().is_terminal());
        while let Some(count) = unless_stopping(self.stopping, self.assign_partitions()).await.transpose()? {
            let mut partitions_checked_at = Instant::now();
            loop {
                let mut unfinished = self.positions.clone();
                unfinished.retain(|partition, position| *position < self.end_offset(partition));
                if (unfinished.is_empty() && self.end_offsets.is_some())
                    || self.options.count == Some(self.printed)
                {
                    return Ok(());
                }
                let fetch = async {
                    if unfinished.is_empty() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                    fetcher.fetch(&unfinished).await
                };
                let Some(fetched) = unless_stopping(self.stopping, fetch).await.transpose()? else {
                    return Ok(());
                };
                // The time of `--until` has come, and these records may be later. Look up where to stop.
                if self.end_offsets.is_none()
                    && matches!(self.until, Some(OffsetSpec::Timestamp(time_ms)) if time_ms <= Now::wall_ms())
                {
                    break;
                }
                if !self.print_and_commit(fetched, unfinished).await? {
                    break;
                }
                progress.update(|| count_with_noun(self.printed, "record"));
                if self.options.follow && partitions_checked_at.elapsed() > PARTITION_CHECK_INTERVAL {
                    partitions_checked_at = Instant::now();
                    if self.cluster.topic_metadata(&self.options.topic).await?.partitions.len() != count {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Determines which partitions to read, joining the group if there is one, and each one's first and last
    /// offset. Runs again after a rebalance or when the topic grows. Returns the topic's partition count.
    async fn assign_partitions(&mut self) -> CliResult<usize> {
        let topic = &self.options.topic;
        let from = self.from;
        let cluster = self.cluster;
        let count = cluster.topic_metadata(topic).await?.partitions.len();
        let (partitions, mut positions): (Vec<PartitionKey>, _) = match &mut self.member {
            Some(member) => (
                member.join(&[topic]).await?,
                cluster.committed_offsets(member.group, self.options.read_committed).await?,
            ),
            None => (self.options.chosen_partitions(count), Offsets::new()),
        };
        for (partition, position) in std::mem::take(&mut self.positions) {
            positions.entry(partition).or_insert(position);
        }
        // `--from` applies only to the partitions that existed at the start. A partition that was added later
        // is read from its beginning, because all of its records are new.
        let (old, new): (Vec<_>, Vec<_>) = partitions
            .iter()
            .filter(|it| !positions.contains_key(it))
            .cloned()
            .partition(|it| (it.1 as usize) < self.initial_partition_count);
        let starts = cluster.resolve_offsets(&old, from, self.isolation).await?;
        note_if_out_of_range(from, &starts, "--from");
        // Commit the starting offsets at once. Otherwise, if this run reads nothing, the group's next run
        // would resolve `--from` again and skip the records that arrived in between.
        if let Some(member) =
            self.member.as_ref().filter(|_| !starts.is_empty() && !matches!(from, OffsetSpec::Earliest))
        {
            member.commit(&starts).await?;
        }
        positions.extend(starts);
        positions.extend(cluster.resolve_offsets(&new, OffsetSpec::Earliest, self.isolation).await?);
        positions.retain(|partition, _| partitions.contains(partition));
        self.positions = positions;
        self.end_offsets = self.find_end_offsets(&partitions).await?;
        Ok(count)
    }

    /// Returns the offset at which to stop in each partition, or `None` if that is not known yet.
    async fn find_end_offsets(&self, partitions: &[PartitionKey]) -> CliResult<Option<Offsets>> {
        let follows = self.options.follow;
        let until = match self.until {
            None if follows => return Ok(None),
            Some(OffsetSpec::Timestamp(time_ms)) if follows && time_ms > Now::wall_ms() => return Ok(None),
            Some(OffsetSpec::Offset(offset)) if follows => {
                return Ok(Some(partitions.iter().map(|partition| (partition.clone(), offset)).collect()));
            }
            until => until.unwrap_or(OffsetSpec::Latest),
        };
        let ends = self.cluster.resolve_offsets(partitions, until, self.isolation).await?;
        note_if_out_of_range(until, &ends, "--until");
        Ok(Some(ends))
    }

    fn end_offset(&self, partition: &PartitionKey) -> i64 {
        self.end_offsets.as_ref().and_then(|ends| ends.get(partition)).copied().unwrap_or(i64::MAX)
    }

    /// Prints the fetched records, and commits only after flushing them. `before` holds the offsets that were
    /// fetched from. Returns false if the consumer must rejoin its group.
    async fn print_and_commit(&mut self, fetched: Vec<FetchedPartition>, before: Offsets) -> CliResult<bool> {
        for fetched in fetched {
            let partition @ (topic, index) = &fetched.partition;
            if fetched.is_out_of_range() {
                let nearest = self
                    .cluster
                    .resolve_offsets(
                        std::slice::from_ref(partition),
                        OffsetSpec::Offset(before[partition]),
                        self.isolation,
                    )
                    .await?;
                note(format_args!(
                    "{topic}-{index} has no offset {}, and is read from {}",
                    before[partition], nearest[partition]
                ));
                self.positions.extend(nearest);
            } else if self.print(&fetched)?.is_break() {
                break;
            }
        }
        self.output.flush()?;
        let Some(member) = &mut self.member else { return Ok(true) };
        let mut advanced = self.positions.clone();
        advanced.retain(|partition, position| before.get(partition).is_some_and(|before| before != position));
        Ok((advanced.is_empty() || member.commit(&advanced).await?) && member.heartbeat_if_due().await?)
    }

    fn print(&mut self, fetched: &FetchedPartition) -> CliResult<ControlFlow<()>> {
        let partition = &fetched.partition;
        let end_offset = self.end_offset(partition);
        let wanted_key = self.options.key.as_ref().map(String::as_bytes);
        let output = &mut *self.output;
        let position = self.positions.get_mut(partition).expect("only assigned partitions are fetched");
        fetched.visit_records(position, end_offset, |_, fetched_record| {
            if wanted_key.is_some() && fetched_record.key != wanted_key {
                return Ok(ControlFlow::Continue(()));
            }
            record::print(output, partition, fetched_record, self.options.key_separator.as_deref(), None)?;
            self.printed += 1;
            Ok(if self.options.count == Some(self.printed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })
    }
}
