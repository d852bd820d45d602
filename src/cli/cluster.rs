//! `ottla cluster`: its subcommands. Each is carried out in a module of its own.

use clap::Subcommand;

use super::output::{CliResult, CommandOutput};
use crate::client::ClusterClient;

#[derive(Debug, Subcommand)]
pub enum ClusterCommand {
    /// Show every node, the quorum, the partitions and the moves. Exit with 1 if no controller is active
    #[command(after_help = "Examples:\n  ottla cluster status\n  \
                      ottla cluster status -b broker:9094 --command-config client.properties")]
    Status,
    /// List what is degraded, with its cause and its remedy. Exit with 1 if anything is
    #[command(after_help = "Examples:\n  ottla cluster check\n  ottla cluster check --json")]
    Check,
    /// Raise the cluster's level, once every node runs the new release
    #[command(after_help = "Examples:\n  ottla cluster upgrade\n  ottla cluster upgrade --execute")]
    Upgrade {
        /// Raise it, which cannot be undone. Without this, only the plan is shown
        #[arg(long)]
        execute: bool,
    },
    #[command(flatten)]
    Topology(super::topology::TopologyCommand),
}

impl ClusterCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::Status => super::status::show(cluster, output).await,
            Self::Check => super::status::check(cluster, output).await,
            Self::Upgrade { execute } => super::upgrade::run(cluster, output, execute).await,
            Self::Topology(command) => command.run(cluster, output).await,
        }
    }
}
