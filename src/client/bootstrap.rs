//! Makes the first contact with a cluster.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{DescribeClusterRequest, DescribeClusterResponse};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ClientError, ClientResult, ClusterClient, check_error_code};
use crate::config::Address;
use crate::network::{NodeClient, TcpTransport};
use crate::platform::Meter;
use crate::security::ClientSecurity;

const RECONNECT_BACKOFF: Duration = Duration::from_millis(250);
/// DescribeCluster's endpoint types.
const BROKERS: i8 = 1;
const CONTROLLERS: i8 = 2;

/// What the bootstrap servers are, and whether to wait until the timeout for one to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FirstContact {
    Broker,
    AwaitBroker,
    /// The client then talks only to the active controller.
    AwaitController,
}

impl ClusterClient {
    /// Connects through the first of `servers` to respond, and otherwise returns the error of each. `servers`
    /// must not be empty.
    pub async fn connect(
        servers: &[Address],
        credentials: ClientSecurity,
        timeout: Duration,
        first_contact: FirstContact,
    ) -> ClientResult<Self> {
        let transport = TcpTransport::new(credentials, Arc::new(Meter::new()));
        let cluster = Self {
            node_client: NodeClient::new(transport.clone()),
            transport,
            preferred_broker: Mutex::new(servers[0].clone()),
            brokers: Mutex::default(),
            versions: Mutex::default(),
            timeout,
        };
        let began = Instant::now();
        loop {
            let found = match first_contact {
                FirstContact::AwaitController => cluster.find_active_controller(servers).await,
                _ => cluster.first_to_respond(servers).await.map(|(server, metadata)| {
                    cluster.update_brokers(&metadata);
                    server
                }),
            };
            let may_wait = first_contact != FirstContact::Broker && began.elapsed() < timeout;
            match found {
                Ok(server) => {
                    *cluster.preferred_broker.lock() = server;
                    return Ok(cluster);
                }
                Err(errors) if may_wait && errors.iter().any(ClientError::may_be_starting) => {}
                Err(errors) => return Err(ClientError::of_all(errors)),
            }
            tokio::time::sleep(RECONNECT_BACKOFF).await;
        }
    }

    async fn find_active_controller(&self, servers: &[Address]) -> Result<Address, Vec<ClientError>> {
        let ask = async |server: &Address| {
            let response = self.call(server, &endpoints_request(true)).await?;
            check_error_code(
                response.error_code,
                response.error_message.as_ref(),
                "listing the controllers",
            )?;
            let active = response.brokers.iter().find(|node| node.broker_id == response.controller_id);
            let active =
                active.ok_or(ClientError::retriable(format!("{server} knows no active controller")))?;
            // A sole voter may be listed at an address that only its own machine can reach.
            let address = Address { host: active.host.to_string(), port: active.port as u16 };
            Ok(if response.brokers.len() == 1 { server.clone() } else { address })
        };
        let mut errors = Vec::new();
        for server in servers {
            match ask(server).await {
                Ok(active) => return Ok(active),
                Err(error) => errors.push(error),
            }
        }
        Err(errors)
    }

    /// Returns the cluster's id, and its brokers or its controllers.
    pub async fn describe_endpoints(&self, of_controllers: bool) -> ClientResult<DescribeClusterResponse> {
        self.send_admin_request(&endpoints_request(of_controllers), "describing the cluster", |response| {
            vec![(response.error_code, &response.error_message)]
        })
        .await
    }
}

fn endpoints_request(of_controllers: bool) -> DescribeClusterRequest {
    DescribeClusterRequest::default().with_endpoint_type(if of_controllers { CONTROLLERS } else { BROKERS })
}
