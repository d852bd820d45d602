//! DescribeCluster. v1 says whether brokers or controllers are wanted.

use kafka_protocol::messages::DescribeClusterRequest;
use kafka_protocol::messages::describe_cluster_response::*;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(include_authorized_operations: BOOL, endpoint_type: I8 since 1, include_fenced_brokers: BOOL since 2);

const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

pub async fn handle(call: &Call, request: DescribeClusterRequest) -> Reply {
    if request.endpoint_type != BROKERS {
        let code = if request.endpoint_type == CONTROLLERS {
            ErrorCode::MismatchedEndpointType
        } else {
            ErrorCode::UnsupportedEndpointType
        };
        let message = Some("This listener describes brokers.".into());
        return call.reply(
            DescribeClusterResponse::default().with_error_code(code.code()).with_error_message(message),
        );
    }
    let (id, host, port, rack) = call.endpoint();
    call.reply(
        DescribeClusterResponse::default()
            .with_cluster_id(call.replicas.view().image.cluster_id.to_string().into())
            .with_controller_id(id.into())
            .with_brokers(vec![
                DescribeClusterBroker::default()
                    .with_broker_id(id.into())
                    .with_host(host)
                    .with_port(port)
                    .with_rack(rack),
            ])
            .with_cluster_authorized_operations(operations_if(
                request.include_cluster_authorized_operations,
                CLUSTER_OPERATIONS,
            )),
    )
}
