//! DescribeCluster returns the cluster's id and the addresses of its nodes (KIP-700).
//!
//! v1 says whether brokers or controllers are wanted, and v2 can include fenced brokers. A request with
//! ottla's own tag also gets this node's report on itself.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::messages::describe_cluster_response::*;

use crate::api::prelude::*;
use crate::membership::{NODE_REPORT_TAG, WITH_MOVES_TAG};
use crate::metadata::{CLUSTER_NAME, ResourceType};
use crate::protocol::Wire;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(
    include_authorized_operations: BOOL,
    endpoint_type: I8 since 1,
    include_fenced_brokers: BOOL since 2,
);

/// The values of `endpoint_type` (KIP-919).
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(call: &Call, request: DescribeClusterRequest) -> ResponseAction {
    let with_moves = request.unknown_tagged_fields.contains_key(&WITH_MOVES_TAG);
    let mut tagged_fields = BTreeMap::new();
    if request.unknown_tagged_fields.contains_key(&NODE_REPORT_TAG)
        && let Some(report) = call.context.describe_node(with_moves).await
    {
        tagged_fields.insert(NODE_REPORT_TAG, Bytes::from(report.to_wire()));
    }
    let cluster = call.context.describe_cluster();
    let (controller_id, nodes) = match (request.endpoint_type, cluster.controllers()) {
        (BROKERS, None) => {
            let brokers =
                cluster.brokers().filter(|broker| request.include_fenced_brokers || !broker.is_fenced);
            (cluster.controller_for_clients(), brokers.collect())
        }
        (CONTROLLERS, Some(leader_and_voters)) => leader_and_voters,
        (other, controllers) => {
            let is_known = [BROKERS, CONTROLLERS].contains(&other);
            let code =
                if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
            let message = format!(
                "This listener describes {}.",
                if controllers.is_some() { "controllers" } else { "brokers" }
            );
            return call.reply(
                DescribeClusterResponse::with_only_error(code).with_error_message(Some(message.into())),
            );
        }
    };
    let nodes = nodes.into_iter().map(|endpoint| {
        DescribeClusterBroker::default()
            .with_broker_id(endpoint.node.0.into())
            .with_host(text(&endpoint.address.host))
            .with_port(endpoint.address.port.into())
            .with_rack(endpoint.rack.map(Into::into))
            .with_is_fenced(endpoint.is_fenced)
    });
    let is_requested = request.include_cluster_authorized_operations;
    call.reply(
        DescribeClusterResponse::default()
            .with_endpoint_type(request.endpoint_type)
            .with_cluster_id(text(cluster.cluster_id()))
            .with_controller_id(controller_id.0.into())
            .with_brokers(nodes.collect())
            .with_unknown_tagged_fields(tagged_fields)
            .with_cluster_authorized_operations(call.authorized_operations(
                is_requested,
                ResourceType::Cluster,
                CLUSTER_NAME,
            )),
    )
}
