//! Before a partition's leader appends a transactional write, it asks the transaction's coordinator whether the
//! partition is in the transaction, or has the coordinator add it (KIP-890). The coordinator may be on any broker.

use std::sync::Arc;

use super::broker_channel::BrokerChannel;
use crate::config::TRANSACTION_STATE;
use crate::coordinator::partition_for;
use crate::network::rpc;
use crate::protocol::{ErrorCode, message};
use crate::replication::MetadataCache;
use crate::transaction::{Enrol, Transactions};
use crate::types::{NodeId, Producer, TopicPartition};

message! {
    /// A broker's request to a transaction coordinator.
    pub struct AddPartitionsToTxn {
        pub transactional_id: String,
        pub producer: Producer,
        pub partitions: Vec<TopicPartition>,
        pub mode: Enrol,
    }
}

rpc!(AddPartitionsToTxn: Enrol -> Result<(), ErrorCode>;);

pub(super) struct AddPartitionsToTxnManager {
    pub metadata_cache: Arc<MetadataCache>,
    pub channel: Arc<BrokerChannel>,
    pub transactions: Arc<Transactions>,
}

impl AddPartitionsToTxnManager {
    /// Makes one attempt to have the transactional id's coordinator carry out `request`.
    pub async fn send(&self, request: AddPartitionsToTxn) -> Result<(), ErrorCode> {
        let view = self.metadata_cache.view();
        let coordinator = view.image.topics.get(TRANSACTION_STATE).map(|topic| {
            topic.partitions[partition_for(&request.transactional_id, topic.partitions.len()) as usize].leader
        });
        match coordinator {
            Some(NodeId::NONE) => Err(ErrorCode::CoordinatorNotAvailable),
            Some(node) if node != view.node => {
                self.channel.call(node, &request).await.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable))
            }
            _ => self.serve(request).await,
        }
    }

    /// Carries out `request` on this broker's coordinator.
    pub async fn serve(&self, request: AddPartitionsToTxn) -> Result<(), ErrorCode> {
        let AddPartitionsToTxn { transactional_id, producer, partitions, mode } = request;
        self.transactions.enrol(&transactional_id, producer, partitions, mode).await
    }
}
