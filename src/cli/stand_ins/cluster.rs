//! The tools with which scripts check that a cluster is up: `kafka-broker-api-versions`, `kafka-cluster` and
//! `kafka-metadata-quorum`.

use clap::{ArgGroup, Args, Subcommand};
use kafka_protocol::messages::describe_quorum_response::{Node, PartitionData, ReplicaState};
use kafka_protocol::messages::{ApiKey, DescribeClusterResponse};

use super::connection::ToolConnection;
use super::table::{Table, print_fields};
use crate::api::served_api_name;
use crate::cli::output::{CliResult, CommandOutput};
use crate::client::{ClusterClient, FirstContact, api_versions_request};
use crate::config::Address;
use crate::platform::Now;
use crate::types::Id;

#[derive(Debug, Args)]
pub struct BrokerApiVersions {
    #[command(flatten)]
    connect: ToolConnection,
}

impl BrokerApiVersions {
    pub fn run(self) -> CliResult {
        let mut destination = self.connect.destination()?;
        // This is the one tool of Kafka's that fails at once if no broker listens.
        destination.first_contact = FirstContact::Broker;
        destination.run(false, async |cluster, output| {
            for broker in cluster.retry(async || cluster.metadata(Some(&[]), false).await).await?.brokers {
                let rack = broker.rack.as_deref().unwrap_or("null");
                let address = Address { host: broker.host.to_string(), port: broker.port as u16 };
                let name = format!("{address} (id: {} rack: {rack} isFenced: false)", broker.node_id.0);
                // As in Kafka, the bootstrap server alone decides the exit code.
                let apis = match cluster.call(&address, &api_versions_request()).await {
                    Ok(response) => response.api_keys,
                    Err(error) => {
                        output.line(format_args!("{name} -> ERROR: {error}"))?;
                        continue;
                    }
                };
                output.line(format_args!("{name} -> ("))?;
                for (index, api) in apis.iter().enumerate() {
                    let name = match ApiKey::try_from(api.api_key) {
                        Ok(key) => format!("{key:?}"),
                        Err(()) => served_api_name(api.api_key).unwrap_or("UNKNOWN").into(),
                    };
                    let max = api.max_version;
                    let from = if api.min_version == max {
                        String::new()
                    } else {
                        format!("{} to ", api.min_version)
                    };
                    let comma = if index + 1 < apis.len() { "," } else { "" };
                    print_fields(
                        output,
                        &["", &format!("{name}({}): {from}{max} [usable: {max}]{comma}", api.api_key)],
                    )?;
                }
                output.line(")")?;
            }
            Ok(())
        })
    }
}

// The connection of a tool that can also talk to controllers.
#[derive(Debug, Args)]
struct BrokersOrControllers {
    /// The controllers to try first, in place of brokers
    #[arg(short = 'C', long, global = true, value_name = "HOST:PORT,...")]
    bootstrap_controller: Option<String>,
    #[command(flatten)]
    brokers: ToolConnection,
}

impl BrokersOrControllers {
    fn run(
        &self,
        command: impl AsyncFnOnce(&ClusterClient, DescribeClusterResponse, &mut CommandOutput) -> CliResult,
    ) -> CliResult {
        let mut destination = self.brokers.destination()?;
        if let Some(controllers) = &self.bootstrap_controller {
            destination.config.servers = Some(controllers.clone());
            destination.first_contact = FirstContact::AwaitController;
        }
        destination.run(false, async |cluster, output| {
            let described = cluster.describe_endpoints(self.bootstrap_controller.is_some()).await?;
            command(cluster, described, output).await
        })
    }
}

#[derive(Debug, Args)]
#[command(mut_arg("command_config", |option| option.alias("config").short('c')))]
pub struct Cluster {
    #[command(subcommand)]
    command: ClusterCommand,
    #[command(flatten)]
    connect: BrokersOrControllers,
}

#[derive(Debug, Subcommand)]
enum ClusterCommand {
    /// Print the cluster's id
    ClusterId,
    /// List the brokers, or with --bootstrap-controller the controllers
    ListEndpoints,
}

impl Cluster {
    pub fn run(self) -> CliResult {
        self.connect.run(async |_, cluster, output| {
            if matches!(self.command, ClusterCommand::ClusterId) {
                return output.line(format_args!("Cluster ID: {}", cluster.cluster_id.as_str()));
            }
            let are_brokers = self.connect.bootstrap_controller.is_none();
            let mut columns = vec![
                ("ID", 10),
                ("HOST", 1),
                ("PORT", 10),
                ("RACK", 10),
                ("STATE", 10),
                ("ENDPOINT_TYPE", 15),
            ];
            columns.retain(|(heading, _)| are_brokers || *heading != "STATE");
            let mut table = Table::new(&columns);
            for node in &cluster.brokers {
                let rack = node.rack.as_deref().unwrap_or("null");
                let host = node.host.as_str();
                match are_brokers {
                    true => {
                        table.push(&[&node.broker_id.0, &host, &node.port, &rack, &"unfenced", &"broker"])
                    }
                    false => table.push(&[&node.broker_id.0, &host, &node.port, &rack, &"controller"]),
                }
            }
            table.print(output)
        })
    }
}

#[derive(Debug, Args)]
pub struct MetadataQuorum {
    #[command(subcommand)]
    command: QuorumCommand,
    #[command(flatten)]
    connect: BrokersOrControllers,
}

#[derive(Debug, Subcommand)]
enum QuorumCommand {
    /// Describe the quorum. `ottla cluster` changes its voters
    #[command(group(ArgGroup::new("view").required(true)))]
    Describe {
        /// Print a summary
        #[arg(long, group = "view")]
        status: bool,
        /// Print how far each replica has got
        #[arg(long, group = "view")]
        replication: bool,
        /// Print times as how long ago they were
        #[arg(long, conflicts_with = "status")]
        human_readable: bool,
    },
}

impl MetadataQuorum {
    pub fn run(self) -> CliResult {
        let QuorumCommand::Describe { status, human_readable, .. } = self.command;
        self.connect.run(async |client, cluster, output| {
            let (quorum, nodes) = client.describe_quorum().await?;
            let leader = quorum.current_voters.iter().find(|it| it.replica_id == quorum.leader_id);
            let leader = leader.ok_or("the quorum's leader is not among its voters; try again".to_owned())?;
            match status {
                true => print_status(output, &cluster.cluster_id, &quorum, leader, &nodes),
                false => print_replication(output, &quorum, leader, human_readable),
            }
        })
    }
}

fn print_status(
    output: &mut CommandOutput,
    cluster_id: &str,
    quorum: &PartitionData,
    leader: &ReplicaState,
    nodes: &[Node],
) -> CliResult {
    let last = quorum.current_voters.iter().min_by_key(|it| it.log_end_offset).unwrap_or(leader);
    let lag_ms = match last.last_caught_up_timestamp {
        _ if last.replica_id == leader.replica_id => 0,
        ..0 => -1,
        time_ms => leader.last_caught_up_timestamp - time_ms,
    };
    let member = |state: &ReplicaState| {
        let mut fields = vec![format!("\"id\": {}", state.replica_id.0)];
        if !state.replica_directory_id.is_nil() {
            fields.push(format!("\"directoryId\": \"{}\"", Id(state.replica_directory_id)));
        }
        let listeners =
            nodes.iter().filter(|node| node.node_id == state.replica_id).flat_map(|it| &it.listeners);
        let endpoints: Vec<_> = listeners
            .map(|it| format!("\"{}://{}:{}\"", it.name.as_str(), it.host.as_str(), it.port))
            .collect();
        if !endpoints.is_empty() {
            fields.push(format!("\"endpoints\": [{}]", endpoints.join(", ")));
        }
        format!("{{{}}}", fields.join(", "))
    };
    let members =
        |states: &[ReplicaState]| format!("[{}]", Vec::from_iter(states.iter().map(member)).join(", "));
    let lines = [
        ("ClusterId:", cluster_id.to_owned()),
        ("LeaderId:", quorum.leader_id.0.to_string()),
        ("LeaderEpoch:", quorum.leader_epoch.to_string()),
        ("HighWatermark:", quorum.high_watermark.to_string()),
        ("MaxFollowerLag:", (leader.log_end_offset - last.log_end_offset).to_string()),
        ("MaxFollowerLagTimeMs:", lag_ms.to_string()),
        ("CurrentVoters:", members(&quorum.current_voters)),
        ("CurrentObservers:", members(&quorum.observers)),
    ];
    lines.iter().try_for_each(|(label, value)| output.line(format_args!("{label:24}{value}")))
}

fn print_replication(
    output: &mut CommandOutput,
    quorum: &PartitionData,
    leader: &ReplicaState,
    shows_ages: bool,
) -> CliResult {
    let headings = [
        "NodeId",
        "DirectoryId",
        "LogEndOffset",
        "Lag",
        "LastFetchTimestamp",
        "LastCaughtUpTimestamp",
        "Status",
    ];
    let mut table = Table::new(&headings.map(|heading| (heading, 1)));
    let time = |time_ms: i64| match time_ms {
        0.. if shows_ages => format!("{} ms ago", (Now::wall_ms() - time_ms).max(0)),
        _ => time_ms.to_string(),
    };
    let followers = quorum.current_voters.iter().filter(|it| it.replica_id != leader.replica_id);
    let voters = [(leader, "Leader")].into_iter().chain(followers.map(|it| (it, "Follower")));
    for (state, status) in voters.chain(quorum.observers.iter().map(|it| (it, "Observer"))) {
        table.push(&[
            &state.replica_id.0,
            &Id(state.replica_directory_id),
            &state.log_end_offset,
            &(leader.log_end_offset - state.log_end_offset),
            &time(state.last_fetch_timestamp),
            &time(state.last_caught_up_timestamp),
            &status,
        ]);
    }
    table.print_with(output, "\t", "\t")
}
