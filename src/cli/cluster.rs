//! `ottla cluster`: shows the brokers, the metadata quorum and the partitions' health. The `upgrade`
//! subcommand is in `upgrade.rs`.

use clap::Subcommand;
use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput};
use crate::client::ClusterClient;
use crate::config::Address;
use crate::controller::CLUSTER_METADATA_TOPIC;
use crate::protocol::text;

#[derive(Debug, Subcommand)]
pub enum ClusterCommand {
    /// Show the brokers, the quorum, and how many partitions lack replicas or a leader
    #[command(after_help = "Examples:\n  ottla cluster status\n  \
                      ottla cluster status -b broker:9094 --command-config client.properties")]
    Status,
    /// Raise the cluster's level, once every node runs the new release
    #[command(after_help = "Examples:\n  ottla cluster upgrade\n  ottla cluster upgrade --execute")]
    Upgrade {
        /// Raise it, which cannot be undone. Without this, only the plan is shown
        #[arg(long)]
        execute: bool,
    },
}

impl ClusterCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::Status => Self::status(cluster, output).await,
            Self::Upgrade { execute } => super::upgrade::run(cluster, output, execute).await,
        }
    }

    async fn status(cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let mut metadata = cluster.all_metadata().await?;
        metadata.brokers.sort_by_key(|broker| broker.node_id);
        let topic = TopicData::default()
            .with_topic_name(text(CLUSTER_METADATA_TOPIC))
            .with_partitions(vec![PartitionData::default()]);
        // Ignore a failure of DescribeQuorum. The rest of the status is still useful when there is no quorum,
        // or when the principal is not authorized to describe it.
        let response = cluster
            .call_any(&DescribeQuorumRequest::default().with_topics(vec![topic]))
            .await
            .unwrap_or_default();
        let quorum = response
            .topics
            .first()
            .and_then(|topic| topic.partitions.first())
            .filter(|it| it.error_code == 0);
        let voters = quorum.iter().flat_map(|quorum| {
            quorum.current_voters.iter().map(|voter| {
                let lag = (quorum.high_watermark - voter.log_end_offset).max(0);
                json!({ "id": voter.replica_id.0, "lag": lag })
            })
        });
        let brokers = metadata.brokers.iter().map(|it| {
            let address = Address { host: it.host.to_string(), port: it.port as u16 };
            json!({ "id": it.node_id.0, "address": address.to_string(), "rack": it.rack.as_deref() })
        });
        let partitions = || metadata.topics.iter().flat_map(|topic| &topic.partitions);
        let status = json!({
            "cluster_id": metadata.cluster_id.as_deref(),
            "controller": quorum.map(|quorum| quorum.leader_id.0),
            "brokers": Value::from_iter(brokers),
            "voters": Value::from_iter(voters),
            "topics": metadata.topics.len(),
            "partitions": partitions().count(),
            "under_replicated": partitions().filter(|it| it.isr_nodes.len() < it.replica_nodes.len()).count(),
            "offline": partitions().filter(|it| it.leader_id.0 < 0).count(),
        });
        output.show(status, |output, status| {
            output.fields(
                status,
                &["cluster_id", "controller", "topics", "partitions", "under_replicated", "offline"],
            )?;
            output
                .write_raw(b"\nBrokers\n")
                .and_then(|()| output.table(&status["brokers"], &["id", "address", "rack"]))?;
            output.write_raw(b"\nVoters\n").and_then(|()| output.table(&status["voters"], &["id", "lag"]))
        })
    }
}
