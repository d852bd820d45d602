//! Stand-ins for the tools of Kafka's that health checks and set-up scripts call. The program acts as one when
//! it is run under that tool's name.
//!
//! Scripts parse these tools' output, so it has Kafka's layout, and every failure exits with 1. An option that a
//! stand-in lacks is an error, and is never passed over. `docs/commands.md` lists the differences.

mod acls;
mod cluster;
mod configs;
mod connection;
mod console_consumer;
mod console_producer;
mod consumer_groups;
mod get_offsets;
mod message_format;
mod offset_reset;
mod server;
mod table;
mod topics;
mod user_configs;

use std::ffi::OsString;
use std::path::Path;

use clap::{CommandFactory, FromArgMatches, Parser};

pub use self::topics::KafkaTopics;
use super::output::{CliError, CliResult, CommandOutput};
use crate::group::CompiledRegex;

/// The release of Kafka whose tools these stand in for.
const KAFKA_VERSION: &str = "4.4.0";

#[derive(Debug, Parser)]
#[command(multicall = true, infer_long_args = true)]
#[expect(clippy::enum_variant_names, reason = "the variants are the tools' names")]
enum Tool {
    /// Create, list, describe, alter and delete topics
    KafkaTopics(KafkaTopics),
    /// List each broker's API versions
    KafkaBrokerApiVersions(cluster::BrokerApiVersions),
    /// Show the cluster's id or its brokers
    KafkaCluster(cluster::Cluster),
    /// Describe the controller quorum
    KafkaMetadataQuorum(cluster::MetadataQuorum),
    /// Describe and alter settings, SCRAM credentials and quotas
    KafkaConfigs(configs::Configs),
    /// List, add and remove ACLs
    KafkaAcls(acls::Acls),
    /// Write each line of standard input to a topic
    KafkaConsoleProducer(console_producer::ConsoleProducer),
    /// Print records as they arrive
    KafkaConsoleConsumer(console_consumer::ConsoleConsumer),
    /// List, describe, reset and delete consumer groups
    KafkaConsumerGroups(consumer_groups::ConsumerGroups),
    /// Print the offsets of partitions
    KafkaGetOffsets(get_offsets::GetOffsets),
    /// Give a new data directory its cluster id and its first users
    #[command(subcommand)]
    KafkaStorage(server::Storage),
    /// Run the broker with a settings file
    KafkaServerStart(server::ServerStart),
}

/// Runs the tool that the program's arguments name, if they name one.
pub fn run(args: &[OsString]) -> Option<CliResult> {
    // `ottla kafka-topics` needs no link.
    let args = if args.get(1).is_some_and(|name| name == "kafka-topics") { &args[1..] } else { args };
    let name = Path::new(args.first()?).file_stem()?;
    if !name.to_string_lossy().starts_with("kafka-") {
        return None;
    }
    let command = Tool::command().find_subcommand(name)?.clone();
    if args[1..].iter().any(|arg| arg == "--version") {
        let mut output = CommandOutput::new(false);
        return Some(output.line(KAFKA_VERSION).and(output.flush()));
    }
    let args =
        [name.to_owned()].into_iter().chain(args[1..].iter().map(|arg| with_two_dashes(&command, arg)));
    let args: Vec<_> = args.collect();
    let tool = Tool::command().try_get_matches_from(args).and_then(|it| Tool::from_arg_matches(&it));
    Some(match tool {
        Ok(tool) => tool.run().map_err(|error| match error {
            CliError::Usage(why) => CliError::Error(why),
            error => error,
        }),
        Err(help) if !help.use_stderr() => help.exit(),
        Err(error) => Err(error.to_string().trim_start_matches("error: ").to_owned().into()),
    })
}

/// Kafka's tools take a long option with one dash too.
fn with_two_dashes(tool: &clap::Command, arg: &OsString) -> OsString {
    let Some(option) = arg.to_str().and_then(|arg| arg.strip_prefix('-')) else { return arg.clone() };
    let is_long = tool.get_arguments().any(|known| known.get_long() == option.split('=').next());
    if is_long { format!("--{option}").into() } else { arg.clone() }
}

impl Tool {
    fn run(self) -> CliResult {
        match self {
            Self::KafkaTopics(tool) => tool.run(),
            Self::KafkaBrokerApiVersions(tool) => tool.run(),
            Self::KafkaCluster(tool) => tool.run(),
            Self::KafkaMetadataQuorum(tool) => tool.run(),
            Self::KafkaConfigs(tool) => tool.run(),
            Self::KafkaAcls(tool) => tool.run(),
            Self::KafkaConsoleProducer(tool) => tool.run(),
            Self::KafkaConsoleConsumer(tool) => tool.run(),
            Self::KafkaConsumerGroups(tool) => tool.run(),
            Self::KafkaGetOffsets(tool) => tool.run(),
            Self::KafkaStorage(tool) => tool.run(),
            Self::KafkaServerStart(tool) => tool.run(),
        }
    }
}

/// Compiles a pattern for topics' names. As in Kafka's tools, a comma separates alternatives, and spaces and
/// enclosing quotes do not count.
fn topic_pattern(text: &str) -> CliResult<CompiledRegex> {
    let pattern = text.trim().trim_matches(['"', '\'']).replace(',', "|").replace(' ', "");
    CompiledRegex::compile(&pattern, 256 << 20)
        .map_err(|why| format!("{text:?} is neither a topic's name nor a regular expression. {why}").into())
}

#[test]
fn the_tools_options_are_consistent() {
    Tool::command().debug_assert();
}
