//! `ottla consume`.

use std::io::IsTerminal;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::connect::{Connect, position};
use super::output::{Outcome, Output, Progress, counted, note};
use super::record;
use crate::client::fetch::{Fetched, Fetcher};
use crate::client::{Cluster, Member, Offsets, Partition, Position};
use crate::platform::Signal;
use crate::types::Isolation;

const PARTITION_BYTES: i32 = 1 << 20;
/// How often a consumer that follows looks for new partitions.
const GROWTH_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla consume orders
  ottla consume orders --from '10m ago' --follow
  ottla consume orders --partition 0 --from -5 --json
  ottla consume orders --group billing --count 100")]
pub struct Consume {
    topic: String,
    /// Read only this partition; may be repeated
    #[arg(long, value_name = "N", conflicts_with = "group")]
    partition: Vec<i32>,
    /// beginning, end, an offset, -N for the last N of each partition, "10m ago", or a time such as 2026-01-31T12:00:00Z
    #[arg(long, value_name = "WHERE", default_value = "beginning", value_parser = position, allow_negative_numbers = true)]
    from: Position,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Join this group, go on from its offsets where it has any, and commit what is printed
    #[arg(long)]
    group: Option<String>,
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
    connect: Connect,
}

struct Consumer<'a> {
    options: &'a Consume,
    cluster: &'a Cluster,
    output: &'a mut Output,
    isolation: Isolation,
    member: Option<Member<'a>>,
    positions: Offsets,
    /// Empty when following.
    ends: Offsets,
    /// How many partitions the topic had at the start.
    first_count: usize,
    printed: u64,
    stopping: &'a Signal,
}

impl Consume {
    pub fn run(self) -> Outcome {
        self.connect.run(async |cluster, output| {
            let unheard =
                |error| format!("cannot listen for signals: {error}; raise the limit on open files");
            let [interrupt, terminate] =
                [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).map_err(unheard));
            let (mut interrupt, mut terminate, stopping) = (interrupt?, terminate?, &Signal::default());
            std::thread::spawn(end_after_signal);
            let mut consumer = Consumer {
                options: &self,
                cluster,
                output,
                isolation: if self.read_committed {
                    Isolation::ReadCommitted
                } else {
                    Isolation::ReadUncommitted
                },
                member: self.group.as_ref().map(|group| Member::new(cluster, group)),
                positions: Offsets::new(),
                ends: Offsets::new(),
                first_count: cluster.topic(&self.topic).await?.partitions.len(),
                printed: 0,
                stopping,
            };
            let signals = async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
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
}

/// A write to a pipe that nobody reads would hold up the orderly end for ever.
fn end_after_signal() -> std::io::Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tokio::time::sleep(Duration::from_secs(5)).await;
        std::process::exit(1)
    })
}

/// `None` if a signal comes first.
async fn unless<T>(stopping: &Signal, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! { biased; () = stopping.raised() => None, done = work => Some(done) }
}

impl Consumer<'_> {
    async fn run(&mut self) -> Outcome {
        let (mut fetcher, mut progress) = (
            Fetcher::new(self.cluster, self.isolation, PARTITION_BYTES),
            Progress::start(!self.options.follow && !std::io::stdout().is_terminal()),
        );
        while let Some(count) = unless(self.stopping, self.take_partitions()).await.transpose()? {
            let mut looked_at = Instant::now();
            loop {
                let mut open = self.positions.clone();
                open.retain(|partition, position| {
                    self.ends.get(partition).is_none_or(|end| *position < *end)
                });
                if (open.is_empty() && !self.options.follow) || self.options.count == Some(self.printed) {
                    return Ok(());
                }
                let fetch = async {
                    if open.is_empty() {
                        tokio::time::sleep(Duration::from_millis(200)).await;
                    }
                    fetcher.fetch(&open).await
                };
                let Some(fetched) = unless(self.stopping, fetch).await.transpose()? else { return Ok(()) };
                if !self.take(fetched, open).await? {
                    break;
                }
                progress.update(|| counted(self.printed, "record"));
                if self.options.follow && looked_at.elapsed() > GROWTH_INTERVAL {
                    looked_at = Instant::now();
                    if self.cluster.topic(&self.options.topic).await?.partitions.len() != count {
                        break;
                    }
                }
            }
        }
        Ok(())
    }

    /// Finds out what to read, and from where. Returns how many partitions the topic has.
    async fn take_partitions(&mut self) -> Outcome<usize> {
        let (Consume { topic, partition: chosen, from, follow, .. }, cluster) = (self.options, self.cluster);
        let count = cluster.topic(topic).await?.partitions.len();
        let (partitions, mut known): (Vec<Partition>, _) = match &mut self.member {
            Some(member) => (
                member.join(topic).await?,
                cluster.committed(member.group, self.options.read_committed).await?,
            ),
            None if chosen.is_empty() => {
                ((0..count as i32).map(|index| (topic.clone(), index)).collect(), Offsets::new())
            }
            None => (chosen.iter().map(|index| (topic.clone(), *index)).collect(), Offsets::new()),
        };
        for (partition, position) in std::mem::take(&mut self.positions) {
            known.entry(partition).or_insert(position);
        }
        // All of a partition that was added since the start is new.
        let (old, new): (Vec<_>, Vec<_>) = partitions
            .iter()
            .filter(|it| !known.contains_key(it))
            .cloned()
            .partition(|it| (it.1 as usize) < self.first_count);
        let starts = cluster.offsets(&old, *from, self.isolation).await?;
        // Otherwise the group's next run would look for its start again, and skip what has come since.
        if let Some(member) =
            self.member.as_ref().filter(|_| !starts.is_empty() && !matches!(from, Position::Beginning))
        {
            member.commit(&starts).await?;
        }
        known.extend(starts);
        known.extend(cluster.offsets(&new, Position::Beginning, self.isolation).await?);
        known.retain(|partition, _| partitions.contains(partition));
        self.positions = known;
        if !follow {
            self.ends = cluster.offsets(&partitions, Position::End, self.isolation).await?;
        }
        Ok(count)
    }

    /// Prints, and only then commits. Returns whether the partitions are still this consumer's.
    async fn take(&mut self, fetched: Vec<Fetched>, before: Offsets) -> Outcome<bool> {
        for fetched in fetched {
            let partition @ (topic, index) = &fetched.partition;
            if fetched.is_out_of_range() {
                let nearest = self
                    .cluster
                    .offsets(
                        std::slice::from_ref(partition),
                        Position::Offset(before[partition]),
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
        let mut moved = self.positions.clone();
        moved.retain(|partition, position| before.get(partition).is_some_and(|before| before != position));
        Ok((moved.is_empty() || member.commit(&moved).await?) && member.keep_alive().await?)
    }

    fn print(&mut self, fetched: &Fetched) -> Outcome<ControlFlow<()>> {
        let (partition @ (topic, index), output) = (&fetched.partition, &mut *self.output);
        let position = self.positions.get_mut(partition).expect("it was fetched from there");
        fetched.read(position, self.ends.get(partition).copied().unwrap_or(i64::MAX), |it| {
            if output.is_json {
                let mut line = record::to_json(it);
                (line["topic"], line["partition"]) = (topic.clone().into(), (*index).into());
                output.json(&line)?;
            } else {
                if let Some(separator) = &self.options.key_separator {
                    output
                        .data(it.key.unwrap_or_default())
                        .and_then(|()| output.raw(separator.as_bytes()))?;
                }
                output.data(it.value.unwrap_or_default()).and_then(|()| output.raw(b"\n"))?;
            }
            self.printed += 1;
            Ok(if self.options.count == Some(self.printed) {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })
    }
}
