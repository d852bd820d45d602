//! Sends this broker's requests to other brokers: transaction markers, transaction checks and lag
//! measurements.

use std::sync::Arc;
use std::time::Duration;

use crate::network::{NodeClient, Rpc, SenderIdentity};
use crate::replication::MetadataCache;
use crate::storage::NodeIdentity;
use crate::types::NodeId;

const TIMEOUT: Duration = Duration::from_secs(15);

/// A client for other brokers, which finds their addresses in the latest metadata image.
#[derive(Debug)]
pub(super) struct BrokerChannel {
    pub node_client: Arc<NodeClient>,
    pub identity: Arc<NodeIdentity>,
    pub metadata_cache: Arc<MetadataCache>,
}

impl BrokerChannel {
    /// Makes one attempt to get a response from `node`. Returns `None` if that fails, or as soon as the
    /// broker is fenced. The request may then have taken effect or not.
    pub async fn call<R: Rpc>(&self, node: NodeId, request: &R) -> Option<R::Response> {
        let view = self.metadata_cache.view();
        let address = view.image.unfenced_broker(node)?.inter_broker_address()?;
        let sender = SenderIdentity::of(&self.identity);
        let call = self.node_client.call(address, view.image.cluster_id, &sender, request, TIMEOUT);
        tokio::select! {
            biased;
            response = call => response.ok(),
            _ = self.metadata_cache.view_where(|view| view.image.unfenced_broker(node).is_none()) => None,
        }
    }
}
