//! Checks a transactional write with the transaction's coordinator, which may be on any broker (KIP-890).
//!
//! Before a partition's leader appends the first write of a transaction, it has the coordinator verify that
//! the partition is in the transaction, or add it.

use std::sync::Arc;

use super::broker_channel::BrokerChannel;
use crate::config::TRANSACTION_STATE;
use crate::coordinator::partition_for;
use crate::network::rpc;
use crate::protocol::{ErrorCode, message};
use crate::replication::MetadataCache;
use crate::transaction::{AddPartitionsMode, TransactionCoordinator};
use crate::types::{NodeId, ProducerIdAndEpoch, TopicPartition};

message! {
    /// A broker's request to a transaction coordinator.
    pub struct AddPartitionsToTxn {
        pub transactional_id: String,
        pub producer: ProducerIdAndEpoch,
        pub partitions: Vec<TopicPartition>,
        pub mode: AddPartitionsMode,
    }
}

rpc!(AddPartitionsToTxn: AddPartitionsToTxn -> Result<(), ErrorCode>;);

/// Sends AddPartitionsToTxn to the right coordinator, and serves those that reach this broker's.
pub(super) struct AddPartitionsToTxnManager {
    pub metadata_cache: Arc<MetadataCache>,
    pub channel: Arc<BrokerChannel>,
    pub transactions: Arc<TransactionCoordinator>,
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
        self.transactions.add_partitions_to_txn(&transactional_id, producer, partitions, mode).await
    }
}
