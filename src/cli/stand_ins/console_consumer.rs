//! `kafka-console-consumer`. It joins a group only if one is named, and commits only what it has printed.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

use clap::{ArgGroup, Args};
use tokio::time::Instant;

use super::connection::ToolConnection;
use super::message_format::MessageFormat;
use super::topic_pattern;
use crate::cli::connect::{parse_key_value, parse_offset_spec};
use crate::cli::consume::stop_signal;
use crate::cli::output::{CliResult, CommandOutput, note};
use crate::client::fetch::Fetcher;
use crate::client::{ClusterClient, GroupMembership, OffsetSpec, Offsets, PartitionKey, topic_name};
use crate::group::CompiledRegex;
use crate::protocol::ErrorCode;
use crate::types::Isolation;

const PARTITION_MAX_BYTES: i32 = 1 << 20;
/// How often the consumer looks for new topics and partitions.
const METADATA_INTERVAL: Duration = Duration::from_secs(2);
/// How long it waits before it looks again, while it has nothing to read.
const IDLE_BACKOFF: Duration = Duration::from_millis(200);

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("topics").required(true)))]
pub struct ConsoleConsumer {
    /// The topic to read
    #[arg(long, group = "topics")]
    topic: Option<String>,
    /// A regular expression for the topics to read
    #[arg(long, alias = "whitelist", group = "topics", value_name = "PATTERN")]
    include: Option<String>,
    /// Begin at the first record, unless the group has an offset
    #[arg(long)]
    from_beginning: bool,
    /// Read only this partition
    #[arg(long, value_name = "N", conflicts_with_all = ["include", "group"])]
    partition: Option<i32>,
    /// Where to begin in that partition: earliest, latest or an offset
    #[arg(long, requires = "partition", conflicts_with = "from_beginning", value_parser = parse_offset_spec)]
    offset: Option<OffsetSpec>,
    /// The consumer group to join
    #[arg(long)]
    group: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_messages: Option<i64>,
    /// Stop when no record has come for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Whether to leave out aborted transactions
    #[arg(long, value_parser = ["read_uncommitted", "read_committed"])]
    isolation_level: Option<String>,
    /// What to print, such as print.key=true or key.separator=:; may be repeated
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    formatter_property: Vec<(String, String)>,
    /// Only Kafka's default formatter exists
    #[arg(long, value_name = "CLASS", value_parser = [
        "org.apache.kafka.tools.consumer.DefaultMessageFormatter", "kafka.tools.DefaultMessageFormatter",
    ])]
    formatter: Option<String>,
    /// One of Kafka's deserializers for strings and numbers
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same, for values
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    #[command(flatten)]
    connect: ToolConnection,
}

/// The state of one run.
struct Consumer<'a> {
    options: &'a ConsoleConsumer,
    cluster: &'a ClusterClient,
    format: MessageFormat,
    pattern: Option<CompiledRegex>,
    isolation: Isolation,
    /// Where to begin in a partition that exists from the start, and in which the group has no offset.
    start: OffsetSpec,
    member: Option<GroupMembership<'a>>,
    commits: bool,
    /// The next offset to read in each assigned partition.
    positions: Offsets,
    /// What `positions` was at the last commit.
    committed: Offsets,
    printed: i64,
    /// When the last record was printed, or the consumer began.
    last_record_at: &'a Cell<Instant>,
}

impl ConsoleConsumer {
    pub fn run(self) -> CliResult {
        let values = self.connect.values()?;
        let setting = |name: &str| values.get(name).map(String::as_str);
        let start = match (self.from_beginning, setting("auto.offset.reset")) {
            (true, None) | (_, Some("earliest")) => OffsetSpec::Earliest,
            (false, None | Some("latest")) => self.offset.unwrap_or(OffsetSpec::Latest),
            _ => {
                return Err("auto.offset.reset must be earliest, or latest without --from-beginning"
                    .to_owned()
                    .into());
            }
        };
        let group = self.group.as_deref().or(setting("group.id")).filter(|_| self.partition.is_none());
        let is_committed =
            self.isolation_level.as_deref().or(setting("isolation.level")) == Some("read_committed");
        let deserializers =
            [("key.deserializer", &self.key_deserializer), ("value.deserializer", &self.value_deserializer)];
        let deserializers =
            deserializers.into_iter().filter_map(|(name, class)| Some((name.into(), class.clone()?)));
        let format = MessageFormat::new(deserializers.chain(self.formatter_property.iter().cloned()))?;
        let pattern = self.include.as_deref().map(topic_pattern).transpose()?;
        let idle_limit = self.timeout_ms.map(Duration::from_millis);
        let mut destination = self.connect.destination()?;
        // Without a limit, Kafka's consumer waits for ever for a broker.
        destination.timeout = idle_limit.map_or(Duration::MAX, |limit| limit.max(Duration::from_secs(5)));
        destination.run(false, async |cluster, output| {
            let stopped = stop_signal()?;
            let last_record_at = &Cell::new(Instant::now());
            let mut consumer = Consumer {
                options: &self,
                cluster,
                format,
                pattern,
                isolation: if is_committed { Isolation::ReadCommitted } else { Isolation::ReadUncommitted },
                start: self.offset.unwrap_or(start),
                member: group.map(|group| GroupMembership::new(cluster, group)),
                commits: setting("enable.auto.commit") != Some("false"),
                positions: Offsets::new(),
                committed: Offsets::new(),
                printed: 0,
                last_record_at,
            };
            let outcome = tokio::select! {
                outcome = consumer.run(output) => outcome,
                () = stopped => Ok(()),
                Some(()) = await_silence(last_record_at, idle_limit) => Ok(()),
            };
            let outcome = async { outcome.and(consumer.flush_and_commit(output).await) };
            let outcome = outcome.await;
            if let Some(member) = consumer.member {
                member.leave().await;
            }
            note(format_args!("Processed a total of {} messages", consumer.printed));
            outcome.map(drop)
        })
    }
}

/// Resolves once no record has come for `limit`. With no limit, it returns `None` at once.
async fn await_silence(last_record_at: &Cell<Instant>, limit: Option<Duration>) -> Option<()> {
    while let Some(left) = limit?.checked_sub(last_record_at.get().elapsed()) {
        tokio::time::sleep(left).await;
    }
    Some(())
}

impl Consumer<'_> {
    async fn run(&mut self, output: &mut CommandOutput) -> CliResult {
        let mut fetcher = Fetcher::new(self.cluster, self.isolation, PARTITION_MAX_BYTES);
        let initial = self.partitions().await?;
        let mut partitions = initial.clone();
        let mut checked_at = Instant::now();
        let mut must_assign = true;
        while !self.is_done() {
            if must_assign && !partitions.is_empty() {
                self.assign(&partitions, &initial).await?;
            }
            if self.positions.is_empty() {
                tokio::time::sleep(IDLE_BACKOFF).await;
            }
            for fetched in fetcher.fetch(&self.positions).await? {
                let partition = &fetched.partition;
                let mut position = self.positions[partition];
                if fetched.is_out_of_range() {
                    let nearest = OffsetSpec::Offset(position);
                    let one = std::slice::from_ref(partition);
                    position = self.cluster.resolve_offsets(one, nearest, self.isolation).await?[partition];
                } else if !self.is_done() {
                    let _ =
                        fetched.visit_records(&mut position, i64::MAX, |batch, record| -> CliResult<_> {
                            self.format.print(output, partition.1, batch, record)?;
                            self.printed += 1;
                            self.last_record_at.set(Instant::now());
                            Ok(if self.is_done() {
                                ControlFlow::Break(())
                            } else {
                                ControlFlow::Continue(())
                            })
                        })?;
                }
                self.positions.insert(partition.clone(), position);
            }
            must_assign = !self.flush_and_commit(output).await?;
            if let Some(member) = self.member.as_mut().filter(|_| !partitions.is_empty()) {
                must_assign |= !member.heartbeat_if_due().await?;
            }
            if partitions.is_empty() || checked_at.elapsed() > METADATA_INTERVAL {
                checked_at = Instant::now();
                let known = std::mem::replace(&mut partitions, self.partitions().await?);
                must_assign |= known != partitions;
            }
        }
        Ok(())
    }

    fn is_done(&self) -> bool {
        self.options.max_messages == Some(self.printed)
    }

    /// Returns the partitions to read, before a group shares them out. A topic that does not exist has none yet.
    async fn partitions(&self) -> CliResult<Vec<PartitionKey>> {
        let cluster = self.cluster;
        let topics = match (&self.options.topic, &self.pattern) {
            (Some(topic), _) => {
                match cluster.retry(async || cluster.topic_metadata_once(topic, true).await).await {
                    Err(error) if error.code == Some(ErrorCode::UnknownTopicOrPartition) => Vec::new(),
                    found => vec![found?],
                }
            }
            (None, pattern) => {
                let mut topics = cluster.all_metadata().await?.topics;
                topics.retain(|it| {
                    !it.is_internal && pattern.as_ref().is_some_and(|own| own.is_match(topic_name(it)))
                });
                topics
            }
        };
        let all = topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(move |it| (topic_name(topic).to_owned(), it.partition_index))
        });
        Ok(all.filter(|(_, index)| self.options.partition.is_none_or(|wanted| wanted == *index)).collect())
    }

    /// Joins the group if there is one, and finds where to go on in each assigned partition. All records of a
    /// partition that is not among the `initial` ones are new, so it is read from its beginning.
    async fn assign(&mut self, partitions: &[PartitionKey], initial: &[PartitionKey]) -> CliResult {
        let mut assigned = partitions.to_vec();
        let mut positions = self.positions.clone();
        if let Some(member) = &mut self.member {
            let mut topics: Vec<_> = partitions.iter().map(|(topic, _)| &**topic).collect();
            topics.dedup();
            assigned = member.join(&topics).await?;
            self.committed = self.cluster.committed_offsets(member.group, false).await?;
            for (partition, offset) in &self.committed {
                let position = positions.entry(partition.clone()).or_default();
                *position = (*position).max(*offset);
            }
        }
        assigned.sort();
        positions.retain(|partition, _| assigned.binary_search(partition).is_ok());
        assigned.retain(|partition| !positions.contains_key(partition));
        let (old, new): (Vec<_>, Vec<_>) =
            assigned.into_iter().partition(|it| initial.binary_search(it).is_ok());
        positions.extend(self.cluster.resolve_offsets(&old, self.start, self.isolation).await?);
        positions.extend(self.cluster.resolve_offsets(&new, OffsetSpec::Earliest, self.isolation).await?);
        self.positions = positions;
        Ok(())
    }

    /// Returns false if the consumer must join its group again.
    async fn flush_and_commit(&mut self, output: &mut CommandOutput) -> CliResult<bool> {
        output.flush()?;
        let mut advanced = self.positions.clone();
        advanced.retain(|partition, position| self.committed.get(partition) != Some(position));
        let Some(member) = self.member.as_ref().filter(|_| self.commits && !advanced.is_empty()) else {
            return Ok(true);
        };
        let is_member = member.commit(&advanced).await?;
        self.committed.extend(advanced);
        Ok(is_member)
    }
}
