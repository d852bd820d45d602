//! The command line: arguments, output and exit codes.
//!
//! The exit code is 0 for success, 1 for a failure, and 2 for bad arguments or settings.

mod acl;
mod backup;
mod cluster;
mod config;
mod connect;
mod consume;
mod group;
mod health;
mod import;
mod lag_age;
mod lag_causes;
mod log;
mod output;
mod partition_list;
mod position;
mod produce;
mod quota;
mod record;
mod recover;
mod report;
mod restore;
mod secret;
mod serve;
mod setting_units;
mod settings_view;
mod share_consume;
mod stand_ins;
mod status;
mod store;
mod topic;
mod topology;
mod transaction;
mod units;
mod upgrade;
mod user;

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, CommandFactory, Parser, Subcommand};

use self::connect::ConnectionArgs;
use self::output::{CliError, CliResult, CommandOutput};
use self::serve::{Health, NodeSettings, Serve};

#[derive(Debug, Parser)]
#[command(name = "ottla", version, about, args_conflicts_with_subcommands = true)]
#[command(after_help = "Examples:
  ottla
  echo hello | ottla produce greetings
  ottla consume greetings")]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker (the default)
    Serve(Serve),
    /// Write standard input to a topic, one record for each line
    Produce(produce::Produce),
    /// Print a topic's records
    Consume(consume::Consume),
    /// List, create, describe, alter and delete topics
    #[command(
        after_help = "Examples:\n  ottla topic create orders --partitions 6\n  ottla topic describe orders"
    )]
    Topic(Connected<topic::TopicCommand>),
    /// List, describe, reset and delete consumer, share and streams groups
    #[command(
        after_help = "Examples:\n  ottla group describe billing\n  ottla group reset billing --to beginning"
    )]
    Group(Connected<group::GroupCommand>),
    /// List, describe and abort transactions
    #[command(after_help = "Examples:\n  ottla transaction list\n  ottla transaction abort billing-1")]
    Transaction(Connected<transaction::TransactionCommand>),
    /// Look at the cluster, balance it, add and remove nodes, or finish its upgrade
    #[command(after_help = "Examples:\n  ottla cluster status")]
    Cluster(Connected<cluster::ClusterCommand>),
    /// List, create and delete SCRAM users, and change their passwords
    #[command(after_help = "Examples:\n  ottla user create ann --command-config admin.properties")]
    User(Connected<user::UserCommand>),
    /// List, add and remove ACLs
    #[command(
        after_help = "Examples:\n  ottla acl add --user ann --operation read --topic orders --group billing"
    )]
    Acl(Connected<acl::AclCommand>),
    /// List, set and remove quotas
    #[command(after_help = "Examples:\n  ottla quota set --user ann producer_byte_rate=10MB")]
    Quota(Connected<quota::QuotaCommand>),
    /// Verify, print and repair a stopped node's files
    #[command(after_help = "Examples:\n  ottla log verify --data-dir /var/lib/ottla\n  \
                      ottla log dump ottla-data/orders-0 --records")]
    Log(log::LogArgs),
    /// Copy a running cluster into a directory or a bucket, or check such a backup
    Backup(backup::Backup),
    /// Make the data directory of a new one-node cluster from a backup, or from tiered storage
    Restore(restore::Restore),
    /// List the clusters in a store for tiered records, and forget one that is gone
    #[command(subcommand, after_help = "Examples:\n  ottla store list s3://kafka/production")]
    Store(store::StoreCommand),
    /// Copy a stopped Kafka node's data, with every offset, into a new directory
    Import(import::Import),
    /// Make a stopped survivor the only voter, after most voters have lost their disks
    Recover(recover::Recover),
    /// Show and change a running cluster's settings, or check a node's before it starts
    #[command(
        subcommand,
        after_help = "Examples:\n  ottla config get\n  ottla config set log.retention.ms=7d\n  \
                      ottla config check --config server.properties"
    )]
    Config(ConfigCommand),
    /// Exit with 0 if the node that these settings describe is ready, and otherwise with 1
    #[command(after_help = "Examples:\n  ottla health\n  ottla health --http-listen 127.0.0.1:9405")]
    Health(Health),
    /// Print a shell's completions
    #[command(after_help = "Examples:\n  source <(ottla completions bash)\n  \
                      ottla completions fish > ~/.config/fish/completions/ottla.fish")]
    Completions { shell: clap_complete::Shell },
    /// Stand in for Kafka's script, as this program also does under that name
    KafkaTopics(stand_ins::KafkaTopics),
}

/// A family of client commands.
#[derive(Debug, Args)]
struct Connected<C: Subcommand> {
    #[command(subcommand)]
    command: C,
    #[command(flatten)]
    connect: ConnectionArgs,
}

#[derive(Debug, Subcommand)]
enum ConfigCommand {
    /// Show the settings of the cluster, a broker, a topic or a group, and where each value comes from
    Get(config::GetSettings),
    /// Change settings while the cluster runs. The plan is shown first
    Set(config::SetSettings),
    /// Remove changed settings, so that their defaults apply again. The plan is shown first
    Unset(config::UnsetSettings),
    /// Print the listeners, the data path and the ignored settings, try the store, and start nothing
    #[command(after_help = "Examples:\n  ottla config check --config server.properties")]
    Check(NodeSettings),
}

/// Runs the `ottla` program with this process's arguments.
pub fn main() -> ExitCode {
    let args: Vec<_> = std::env::args_os().collect();
    let outcome = stand_ins::run(&args).unwrap_or_else(|| {
        let arguments = Arguments::parse_from(args);
        arguments.command.unwrap_or(Command::Serve(arguments.serve)).run()
    });
    let (code, message) = match outcome {
        Ok(()) | Err(CliError::ClosedPipe) => return ExitCode::SUCCESS,
        Err(CliError::Error(message)) => (1, message),
        Err(CliError::Usage(message)) => (2, message),
    };
    let lines: Vec<_> = message.lines().map(output::escape).collect();
    let _ = writeln!(std::io::stderr(), "ottla: {}", lines.join("\n"));
    ExitCode::from(code)
}

#[test]
fn each_example_in_the_help_parses() {
    fn examples(command: &clap::Command) -> Vec<String> {
        let own = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        own.lines().map(String::from).chain(command.get_subcommands().flat_map(examples)).collect()
    }
    let mut lines = examples(&Arguments::command());
    lines.retain(|line| line.starts_with("  ottla ") && !line.contains(['|', '<', '>', '\'', '"']));
    assert!(lines.len() > 30, "{lines:?}");
    for line in lines {
        assert!(Arguments::try_parse_from(line.split_whitespace()).is_ok(), "{line}");
    }
}

impl Command {
    fn run(self) -> CliResult {
        match self {
            Self::Serve(serve) => serve.run(),
            Self::Produce(produce) => produce.run(),
            Self::Consume(consume) => consume.run(),
            Self::Topic(it) => it.connect.run(async |cluster, output| it.command.run(cluster, output).await),
            Self::Group(it) => it.connect.run(async |cluster, output| it.command.run(cluster, output).await),
            Self::Cluster(it) => {
                it.connect.run(async |cluster, output| it.command.run(cluster, output).await)
            }
            Self::User(it) => it.connect.run(async |cluster, output| it.command.run(cluster, output).await),
            Self::Acl(it) => it.connect.run(async |cluster, output| it.command.run(cluster, output).await),
            Self::Quota(it) => it.connect.run(async |cluster, output| it.command.run(cluster, output).await),
            Self::Transaction(it) => {
                it.connect.run(async |cluster, output| it.command.run(cluster, output).await)
            }
            Self::Log(log) => log.run(),
            Self::Backup(backup) => backup.run(),
            Self::Restore(restore) => restore.run(),
            Self::Store(store) => store.run(),
            Self::Import(import) => import.run(),
            Self::Recover(recover) => recover.run(),
            Self::Config(ConfigCommand::Get(get)) => get.run(),
            Self::Config(ConfigCommand::Set(set)) => set.run(),
            Self::Config(ConfigCommand::Unset(unset)) => unset.run(),
            Self::Config(ConfigCommand::Check(settings)) => settings.check(),
            Self::Health(health) => health.run(),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                let mut output = CommandOutput::new(false);
                clap_complete::generate(shell, &mut Arguments::command(), "ottla", &mut script);
                output.write_raw(&script).and(output.flush())
            }
            Self::KafkaTopics(tool) => tool.run(),
        }
    }
}
