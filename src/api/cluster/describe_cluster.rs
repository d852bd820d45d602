//! DescribeCluster. v1 says whether brokers or controllers are wanted, and v2 can include fenced brokers.

use kafka_protocol::messages::describe_cluster_response::*;
use kafka_protocol::messages::{BrokerId, DescribeClusterRequest};

use crate::api::endpoints::Endpoint;
use crate::api::prelude::*;
use crate::metadata::{CLUSTER_NAME, ResourceKind};
use crate::replication::View;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(include_authorized_operations: BOOL, endpoint_type: I8 since 1, include_fenced_brokers: BOOL since 2);

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(call: &Call, request: DescribeClusterRequest) -> Reply {
    let (view, is_controller) = (call.replicas.view(), call.is_controller_listener(&call.client));
    let (controller_id, nodes) = match request.endpoint_type {
        BROKERS if !is_controller => {
            (call.controller_id(&view), brokers(call, &view, request.include_fenced_brokers))
        }
        CONTROLLERS if is_controller => controllers(call),
        other => {
            let is_known = [BROKERS, CONTROLLERS].contains(&other);
            let code =
                if is_known { ErrorCode::MismatchedEndpointType } else { ErrorCode::UnsupportedEndpointType };
            let message =
                format!("This listener describes {}.", if is_controller { "controllers" } else { "brokers" });
            return call.reply(
                DescribeClusterResponse::default()
                    .with_error_code(code.code())
                    .with_error_message(Some(message.into())),
            );
        }
    };
    call.reply(
        DescribeClusterResponse::default()
            .with_endpoint_type(request.endpoint_type)
            .with_cluster_id(text(&view.image.cluster_name))
            .with_controller_id(controller_id)
            .with_brokers(nodes)
            .with_cluster_authorized_operations(call.operations_if(
                request.include_cluster_authorized_operations,
                ResourceKind::Cluster,
                CLUSTER_NAME,
            )),
    )
}

fn brokers(call: &Call, view: &View, with_fenced: bool) -> Vec<DescribeClusterBroker> {
    let wanted = view.image.brokers.iter().filter(|(_, broker)| with_fenced || broker.is_active());
    wanted
        .filter_map(|(node, broker)| {
            Some(describe(call.endpoint(view, *node)?).with_is_fenced(!broker.is_active()))
        })
        .collect()
}

/// The leader, and the voters.
fn controllers(call: &Call) -> (BrokerId, Vec<DescribeClusterBroker>) {
    let quorum = &call.membership.controller.as_ref().expect("only a controller has that listener").quorum;
    let voters = quorum.progress().into_iter().filter(|it| it.is_voter).filter_map(|it| {
        let address = it.seat.address?;
        Some(describe(Endpoint {
            id: it.member.node.0.into(),
            host: text(&address.host),
            port: address.port.into(),
            rack: None,
        }))
    });
    (quorum.leader().map_or(-1, |leader| leader.node.0).into(), voters.collect())
}

fn describe(Endpoint { id, host, port, rack }: Endpoint) -> DescribeClusterBroker {
    DescribeClusterBroker::default().with_broker_id(id).with_host(host).with_port(port).with_rack(rack)
}
