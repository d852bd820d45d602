//! `ottla kafka-topics`: the part of Kafka's `kafka-topics.sh` that health checks and setup containers use.
//!
//! The output has that tool's format, because scripts parse it.

use clap::{ArgGroup, Args};

use super::connect::{ConnectionArgs, parse_key_value};
use super::output::{CliError, CliResult, CommandOutput, comma_separated};
use super::topic::broker_ids;
use crate::client::{ClusterClient, topic_name};
use crate::group::CompiledRegex;
use crate::protocol::ErrorCode;
use crate::types::Id;

#[derive(Debug, Args)]
#[command(version, group(ArgGroup::new("action").required(true)))]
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
    /// Delete topics
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// A name or, except with --create, a regular expression
    #[arg(long)]
    topic: Option<String>,
    /// For --create
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    partitions: Option<i32>,
    /// For --create
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    replication_factor: Option<i16>,
    /// For --create; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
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
    #[command(flatten)]
    connect: ConnectionArgs,
}

impl KafkaTopics {
    pub fn run(self) -> CliResult {
        self.connect.run(async |cluster, output| self.execute(cluster, output).await)
    }

    async fn execute(&self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let topic_arg = self.topic.as_deref().unwrap_or(".*");
        if output.is_json {
            return Err(CliError::Usage("kafka-topics prints no JSON; use `ottla topic`".into()));
        } else if self.create {
            let created = cluster
                .create_topic(
                    topic_arg,
                    self.partitions,
                    self.replication_factor,
                    &self.config,
                    self.if_not_exists,
                )
                .await;
            if created.as_ref().is_err_and(|error| error.code == Some(ErrorCode::TopicAlreadyExists)) {
                // Setup scripts search for the words of Kafka's own message.
                output.line(format_args!(
                    "Error while executing topic command : Topic '{topic_arg}' already exists."
                ))?;
            }
            return if created? { output.line(format_args!("Created topic {topic_arg}.")) } else { Ok(()) };
        }
        let pattern = CompiledRegex::compile(&topic_arg.replace(',', "|"), 256 << 20)
            .map_err(|why| CliError::Usage(format!("--topic needs a name or a regular expression. {why}")))?;
        let mut topics = cluster.all_metadata().await?.topics;
        topics.retain(|topic| {
            pattern.is_match(topic_name(topic)) && !(self.exclude_internal && topic.is_internal)
        });
        if topics.is_empty() && self.list {
            return output.line("");
        } else if topics.is_empty() && self.topic.is_some() && !self.if_exists {
            return Err(format!("topic {topic_arg:?} does not exist; see `kafka-topics --list`").into());
        }
        for topic in &topics {
            let name = topic_name(topic);
            if self.list {
                output.line(name)?;
            } else if self.delete {
                cluster.delete_topic(name, self.if_exists).await?;
            } else {
                let settings = comma_separated(
                    cluster
                        .describe_topic_configs(name, true)
                        .await?
                        .iter()
                        .map(|(name, value)| format!("{name}={value}")),
                );
                let count = topic.partitions.len();
                let factor = topic.partitions.first().map_or(0, |it| it.replica_nodes.len());
                let head = format!(
                    "Topic: {name}\tTopicId: {}\tPartitionCount: {count}\tReplicationFactor: \
                     {factor}\tConfigs: {settings}",
                    Id(topic.topic_id)
                );
                let rows = topic.partitions.iter().map(|it| {
                    let leader = if it.leader_id.0 < 0 { "none".into() } else { it.leader_id.0.to_string() };
                    let replicas = comma_separated(broker_ids(&it.replica_nodes));
                    let isr = comma_separated(broker_ids(&it.isr_nodes));
                    format!(
                        "\tTopic: {name}\tPartition: {}\tLeader: {leader}\tReplicas: {replicas}\tIsr: \
                         {isr}\tElr: \tLastKnownElr: ",
                        it.partition_index
                    )
                });
                for row in [head].into_iter().chain(rows) {
                    let cells: Vec<_> = row.split('\t').map(super::output::escape).collect();
                    output.write_raw(format!("{}\n", cells.join("\t")).as_bytes())?;
                }
            }
        }
        Ok(())
    }
}
