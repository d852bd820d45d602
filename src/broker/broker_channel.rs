//! Sends this broker's requests to other brokers: transaction markers and checks, the progress of share
//! groups, dead letters and lag measurements. It also warns of a broker that lacks the listener on which this one connects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::network::{NodeClient, Rpc, SenderIdentity};
use crate::protocol::ErrorCode;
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
        self.call_within(node, request, TIMEOUT).await
    }

    /// As [`Self::call`], for a request that may rightly take long.
    pub async fn call_within<R: Rpc>(
        &self,
        node: NodeId,
        request: &R,
        timeout: Duration,
    ) -> Option<R::Response> {
        let view = self.metadata_cache.view();
        let address = view.image.inter_broker_route(self.identity.node, node)?;
        let sender = SenderIdentity::of(&self.identity);
        let call = self.node_client.call(address, view.image.cluster_id, &sender, request, timeout);
        tokio::select! {
            biased;
            response = call => response.ok(),
            _ = self.metadata_cache.view_where(|view| view.image.unfenced_broker(node).is_none()) => None,
        }
    }

    /// As [`Self::call`], to a partition's leader. If that is this broker, `serve` handles the request.
    pub async fn call_leader<R: Rpc, F: Future<Output = R::Response>>(
        &self,
        topic: &str,
        index: i32,
        request: R,
        serve: impl FnOnce(R) -> F,
    ) -> Result<R::Response, ErrorCode> {
        let leader = self.metadata_cache.view().leader(topic, index).ok_or(ErrorCode::LeaderNotAvailable)?;
        match leader == self.identity.node {
            true => Ok(serve(request).await),
            false => self.call(leader, &request).await.ok_or(ErrorCode::NetworkException),
        }
    }

    /// Warns, once for each registration, of a broker that has no listener called `listener`, which is this
    /// broker's inter-broker listener. Runs until it is dropped.
    pub async fn warn_of_missing_listeners(self: Arc<Self>, listener: String) {
        let mut changes = self.metadata_cache.changes();
        let mut warned_epochs = BTreeMap::new();
        while changes.changed().await.is_ok() {
            let view = self.metadata_cache.view();
            for (node, broker) in &view.image.brokers {
                let is_missing =
                    *node != view.node && broker.is_unfenced() && broker.endpoint(&listener).is_none();
                if is_missing && warned_epochs.insert(*node, broker.epoch) != Some(broker.epoch) {
                    tracing::warn!(
                        "broker {node} has no listener {listener:?}, which is this broker's inter-broker \
                         listener. This broker uses its {:?} instead, which works only if both have the same \
                         security settings; add {listener:?} to the listeners of every broker",
                        broker.process.inter_broker_listener
                    );
                }
            }
        }
    }
}
