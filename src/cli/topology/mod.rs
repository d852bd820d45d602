//! The commands that change where replicas, leaders and votes are. This file owns their arguments.
//!
//! Each command reads the cluster into a [`layout::Layout`], shows a plan, and acts only with `--execute` or
//! a yes. The moves run in the cluster, so they go on if the command is interrupted. An ottla cluster at
//! level 2 also finishes a removal and ends a throttle by itself. On any other cluster, the command does
//! that.

mod balance;
mod drain;
mod elect;
mod execution;
mod layout;
mod moves;
mod plan;
mod remove;
mod replication_factor;
mod report;
#[cfg(test)]
mod tests;
mod throttle;
mod tracker;
mod voter;
mod waiter;

use clap::{Args, Subcommand};

pub use self::replication_factor::ReplicationFactorArgs;
use self::report::Report;
use super::group::parse_topic_and_partitions;
use super::output::{CliResult, CommandOutput};
use super::units::parse_rate;
use crate::client::ClusterClient;

#[derive(Debug, Subcommand)]
pub enum TopologyCommand {
    /// Spread replicas, bytes and leaders over the brokers and racks. The plan is shown first
    #[command(after_help = "Examples:\n  ottla cluster balance\n  \
                      ottla cluster balance --throttle 50MB --execute --wait")]
    Balance(MoveOptions),
    /// Move a node's partitions away, remove its vote and unregister it, also if it is dead
    #[command(after_help = "Examples:\n  ottla cluster remove 4\n  \
                      ottla cluster remove 4 --throttle 50MB --execute --wait")]
    Remove {
        /// The node's id
        #[arg(value_parser = clap::value_parser!(i32).range(0..))]
        id: i32,
        #[command(flatten)]
        options: MoveOptions,
    },
    /// Move the leaderships off a node and keep them off, for maintenance. Its replicas stay
    #[command(after_help = "Examples:\n  ottla cluster drain 2\n  ottla cluster drain 2 --execute --wait")]
    Drain {
        #[command(flatten)]
        node: NodeChange,
        /// Wait until the node leads nothing that another node can lead
        #[arg(long)]
        wait: bool,
    },
    /// Let a drained node lead again, or cancel a removal that has not finished
    #[command(after_help = "Examples:\n  ottla cluster resume 2 --execute")]
    Resume(NodeChange),
    /// Add or remove a voter of the metadata quorum
    #[command(subcommand, after_help = "Examples:\n  ottla cluster voter add 4 --execute")]
    Voter(voter::VoterCommand),
    /// List, follow, throttle or cancel the moves of replicas that are in progress
    #[command(after_help = "Examples:\n  ottla cluster moves\n  ottla cluster moves --wait\n  \
                      ottla cluster moves --throttle 200MB --execute\n  \
                      ottla cluster moves --topic orders --cancel --execute")]
    Moves(moves::MovesArgs),
    /// Give partitions back to their preferred leaders, or elect a leader where there is none
    #[command(after_help = "Examples:\n  ottla cluster elect --execute\n  \
                      ottla cluster elect --unclean --topic orders:0,1")]
    Elect {
        /// Elect a replica that is not in sync where a partition has no leader. This can lose records
        #[arg(long)]
        unclean: bool,
        /// A topic, or some of its partitions; may be repeated [default: all]
        #[arg(long, value_name = "TOPIC[:N,...]", value_parser = parse_topic_and_partitions)]
        topic: Vec<(String, Vec<i32>)>,
        /// Apply the plan without asking
        #[arg(long)]
        execute: bool,
    },
}

// The options of a command that moves replicas.
#[derive(Debug, Args)]
pub struct MoveOptions {
    /// The most bytes a second that a broker sends or receives for the moves, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = parse_rate)]
    throttle: Option<u64>,
    /// Show the progress until the change is complete
    #[arg(long)]
    wait: bool,
    /// Apply the plan without asking
    #[arg(long)]
    execute: bool,
}

// The arguments of a command that changes one node.
#[derive(Debug, Args)]
pub struct NodeChange {
    /// The node's id
    #[arg(value_parser = clap::value_parser!(i32).range(0..))]
    id: i32,
    /// Apply the plan without asking
    #[arg(long)]
    execute: bool,
}

impl TopologyCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let mut report = Report::new(output);
        let outcome = self.dispatch(cluster, &mut report).await;
        report.finish(outcome)
    }

    async fn dispatch(self, cluster: &ClusterClient, report: &mut Report<'_>) -> CliResult {
        match self {
            Self::Balance(options) => balance::run(cluster, report, &options).await,
            Self::Remove { id, options } => remove::run(cluster, report, id, &options).await,
            Self::Drain { node, wait } => drain::drain(cluster, report, &node, wait).await,
            Self::Resume(node) => drain::resume(cluster, report, &node).await,
            Self::Voter(command) => voter::run(cluster, report, command).await,
            Self::Moves(args) => moves::run(cluster, report, &args).await,
            Self::Elect { unclean, topic, execute } => {
                elect::run(cluster, report, unclean, &topic, execute).await
            }
        }
    }
}
