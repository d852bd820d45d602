//! Reads the reassignments in progress. A replica that one of them is adding is not missing from its ISR, so
//! the counts of partitions depend on them too.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ListPartitionReassignmentsRequest;

use crate::client::{ClientError, ClientResult, ClusterClient, check_error_code};
use crate::config::Address;
use crate::types::NodeId;

/// The replicas that each move is adding, by topic and partition.
pub(super) type Moves = BTreeMap<String, BTreeMap<i32, Vec<NodeId>>>;

/// Asks the broker at `address`. One that gives reports lists the moves in its own metadata, even while no
/// controller is active. Any other forwards the request to the controller.
pub(super) async fn list_moves(
    cluster: &ClusterClient,
    address: &Address,
    gives_reports: bool,
    controller_timeout: Duration,
) -> ClientResult<Moves> {
    let mut moves = Moves::new();
    if gives_reports {
        let description = cluster.describe_node_with_moves(address, cluster.timeout).await?;
        let reported = description.report.and_then(|report| report.moves);
        let reported = reported.ok_or_else(|| ClientError::new(format!("{address} does not report them")))?;
        for (topic, partitions) in reported {
            moves
                .insert(topic, partitions.into_iter().map(|it| (it.partition, it.adding_replicas)).collect());
        }
        return Ok(moves);
    }
    let request = ListPartitionReassignmentsRequest::default();
    let response = cluster.call_within(address, &request, controller_timeout).await?;
    check_error_code(response.error_code, response.error_message.as_ref(), "ListPartitionReassignments")?;
    for topic in &response.topics {
        let of_topic = moves.entry(topic.name.to_string()).or_default();
        for partition in &topic.partitions {
            let adding = partition.adding_replicas.iter().map(|id| NodeId(id.0));
            of_topic.insert(partition.partition_index, adding.collect());
        }
    }
    Ok(moves)
}
