//! `kafka-topics`.

use std::collections::BTreeMap;
use std::time::Duration;

use clap::{ArgGroup, Args};
use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};

use super::connection::ToolConnection;
use super::table::print_fields;
use super::topic_pattern;
use crate::cli::connect::parse_key_value;
use crate::cli::output::{CliError, CliResult, CommandOutput, comma_separated};
use crate::client::{ClientError, ClusterClient, NamedSettings, OngoingMove, PartitionKey, topic_name};
use crate::config::ConfigSource;
use crate::protocol::ErrorCode;
use crate::types::Id;

/// The replicas of each partition.
type Assignment = Vec<Vec<i32>>;

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").required(true)))]
#[command(group(ArgGroup::new("filter").multiple(true).conflicts_with_all(["list", "create", "alter", "delete"])))]
#[command(after_help = "Examples:
  kafka-topics --bootstrap-server localhost:9092 --list
  kafka-topics --bootstrap-server localhost:9092 --create --if-not-exists --topic orders --partitions 3")]
pub struct KafkaTopics {
    /// List the topics
    #[arg(long, group = "action")]
    list: bool,
    /// Describe the topics
    #[arg(long, group = "action")]
    describe: bool,
    /// Create a topic
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    /// Add partitions to topics
    #[arg(long, group = "action", requires_all = ["topic", "partitions"])]
    #[arg(conflicts_with_all = ["config", "replication_factor", "replica_assignment"])]
    alter: bool,
    /// Delete topics
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// A name or, except with --create, a regular expression
    #[arg(long)]
    topic: Option<String>,
    /// For --create and --alter
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    partitions: Option<i32>,
    /// For --create
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    replication_factor: Option<i16>,
    /// For --create: the brokers of each partition, as in 1:2,2:3
    #[arg(long, value_name = "LIST", value_parser = parse_assignment)]
    #[arg(conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Option<Assignment>,
    /// For --create; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
    /// Succeed if the topic to create exists
    #[arg(long)]
    if_not_exists: bool,
    /// Succeed if no topic matches
    #[arg(long)]
    if_exists: bool,
    /// Leave out the internal topics
    #[arg(long)]
    exclude_internal: bool,
    /// Describe only the partitions with a replica that is not in sync
    #[arg(long, group = "filter")]
    under_replicated_partitions: bool,
    /// Describe only the partitions with fewer replicas in sync than min.insync.replicas
    #[arg(long, group = "filter")]
    under_min_isr_partitions: bool,
    /// Describe only the partitions with exactly min.insync.replicas in sync
    #[arg(long, group = "filter")]
    at_min_isr_partitions: bool,
    /// Describe only the partitions with no leader
    #[arg(long, group = "filter")]
    unavailable_partitions: bool,
    /// Describe only the topics that have a setting which is not a default
    #[arg(long, group = "filter")]
    topics_with_overrides: bool,
    /// How long to wait for a broker and for an answer [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    connect: ToolConnection,
}

fn parse_setting(text: &str) -> Result<(String, String), &'static str> {
    parse_key_value(text).map(|(name, value)| (name.trim().into(), value.trim().into()))
}

fn parse_assignment(text: &str) -> Result<Assignment, std::num::ParseIntError> {
    text.split(',').map(|replicas| replicas.split(':').map(|id| id.trim().parse()).collect()).collect()
}

/// Scripts search a failure for the words of Kafka's brokers.
fn in_kafkas_words(error: ClientError, topic: &str) -> CliError {
    match (error.code, &error.broker_message) {
        (Some(ErrorCode::TopicAlreadyExists), _) => format!("Topic '{topic}' already exists.").into(),
        (_, Some(message)) => format!("{message}.").into(),
        _ => error.into(),
    }
}

impl KafkaTopics {
    pub fn run(self) -> CliResult {
        let mut destination = self.connect.destination()?;
        destination.timeout = self.timeout.unwrap_or(destination.timeout);
        destination.run(false, async |cluster, output| {
            let outcome = self.execute(cluster, output).await;
            if let Err(CliError::Error(why)) = &outcome {
                output.line(format_args!("Error while executing topic command : {why}"))?;
            }
            outcome
        })
    }

    async fn execute(&self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let given = self.topic.as_deref().unwrap_or(".*");
        if self.create {
            let created = match &self.replica_assignment {
                Some(assignment) => {
                    cluster.create_assigned_topic(given, assignment, &self.config, self.if_not_exists).await
                }
                None => {
                    let factor = self.replication_factor;
                    cluster
                        .create_topic(given, self.partitions, factor, &self.config, self.if_not_exists)
                        .await
                }
            };
            let is_new = created.map_err(|error| in_kafkas_words(error, given))?;
            return if is_new { output.line(format_args!("Created topic {given}.")) } else { Ok(()) };
        }
        let pattern = topic_pattern(given)?;
        let mut topics = cluster.all_metadata().await?.topics;
        topics.retain(|topic| {
            pattern.is_match(topic_name(topic)) && !(self.exclude_internal && topic.is_internal)
        });
        if topics.is_empty() && self.list {
            return output.line("");
        } else if topics.is_empty() && self.topic.is_some() && !self.if_exists {
            return Err(format!("Topic '{given}' does not exist as expected").into());
        } else if self.describe {
            return self.describe(cluster, output, &topics).await;
        }
        for name in topics.iter().map(topic_name) {
            let changed = match self.partitions {
                Some(count) if self.alter => cluster.create_partitions(name, count, false).await,
                _ if self.delete => cluster.delete_topic(name, self.if_exists).await.map(drop),
                _ => Ok(output.line(name)?),
            };
            changed.map_err(|error| in_kafkas_words(error, name))?;
        }
        Ok(())
    }

    async fn describe(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        topics: &[MetadataResponseTopic],
    ) -> CliResult {
        let names: Vec<_> = topics.iter().map(topic_name).collect();
        let mut all_settings = cluster.settings_of_topics(&names, &[]).await?;
        let is_short = |it: &MetadataResponsePartition| it.isr_nodes.len() < it.replica_nodes.len();
        let mut moves = BTreeMap::new();
        if topics.iter().flat_map(|topic| &topic.partitions).any(is_short) {
            // A user who may describe topics need not be allowed to list reassignments.
            moves = cluster.ongoing_moves().await.unwrap_or_default();
        }
        for topic in topics {
            let name = topic_name(topic);
            let settings = all_settings.remove(name).unwrap_or_default();
            self.print_heading(output, topic, &settings, &moves)?;
            let min_isr = settings.get("min.insync.replicas").and_then(|it| it.text.parse().ok());
            let is_shown =
                |it: &&_| self.shows(it, replication_factor(name, it, &moves), min_isr.unwrap_or(1));
            let shown: Vec<_> = topic.partitions.iter().filter(is_shown).collect();
            // Only a replica that has left the ISR can be an eligible leader.
            let mut eligible = BTreeMap::new();
            if shown.iter().any(|it| is_short(it)) {
                eligible = cluster.eligible_leaders(name).await?;
            }
            for partition in shown {
                let (elr, last_known_elr) = eligible.remove(&partition.partition_index).unwrap_or_default();
                let ids = |ids: &[BrokerId]| comma_separated(ids.iter().map(|id| id.0));
                let leader = Some(partition.leader_id.0).filter(|id| *id >= 0);
                print_fields(
                    output,
                    &[
                        "",
                        &format!("Topic: {name}"),
                        &format!("Partition: {}", partition.partition_index),
                        &format!("Leader: {}", leader.map_or("none".into(), |id| id.to_string())),
                        &format!("Replicas: {}", ids(&partition.replica_nodes)),
                        &format!("Isr: {}", ids(&partition.isr_nodes)),
                        &format!("Elr: {}", ids(&elr)),
                        &format!("LastKnownElr: {}", ids(&last_known_elr)),
                    ],
                )?;
            }
        }
        Ok(())
    }

    fn print_heading(
        &self,
        output: &mut CommandOutput,
        topic: &MetadataResponseTopic,
        settings: &NamedSettings,
        moves: &BTreeMap<PartitionKey, OngoingMove>,
    ) -> CliResult {
        let set = settings.iter().filter(|(_, value)| !value.is_from(ConfigSource::Default));
        let set = comma_separated(set.map(|(name, value)| format!("{name}={}", value.text)));
        if self.filters_partitions() || (self.topics_with_overrides && set.is_empty()) {
            return Ok(());
        }
        let name = topic_name(topic);
        let factor = topic.partitions.first().map_or(0, |it| replication_factor(name, it, moves));
        print_fields(
            output,
            &[
                &format!("Topic: {name}"),
                &format!("TopicId: {}", Id(topic.topic_id)),
                &format!("PartitionCount: {}", topic.partitions.len()),
                &format!("ReplicationFactor: {factor}"),
                &format!("Configs: {set}"),
            ],
        )
    }

    fn filters_partitions(&self) -> bool {
        self.under_replicated_partitions
            || self.under_min_isr_partitions
            || self.at_min_isr_partitions
            || self.unavailable_partitions
    }

    fn shows(&self, partition: &MetadataResponsePartition, factor: usize, min_isr: usize) -> bool {
        let in_sync = partition.isr_nodes.len();
        let has_leader = partition.leader_id.0 >= 0;
        (!self.filters_partitions() && !self.topics_with_overrides)
            || (self.under_replicated_partitions && in_sync < factor)
            || (self.under_min_isr_partitions && (in_sync < min_isr || !has_leader))
            || (self.at_min_isr_partitions && in_sync == min_isr)
            || (self.unavailable_partitions && !has_leader)
    }
}

/// The replicas that a reassignment is still adding do not count.
fn replication_factor(
    topic: &str,
    partition: &MetadataResponsePartition,
    moves: &BTreeMap<PartitionKey, OngoingMove>,
) -> usize {
    let ongoing = moves.get(&(topic.into(), partition.partition_index));
    ongoing.map_or(partition.replica_nodes.len(), |it| it.source.len())
}
