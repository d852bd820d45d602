//! Finding and aborting a hanging transaction (KIP-664): listing and describing transactions, and writing a
//! marker by hand.

use std::collections::HashSet;

use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{DESCRIBE_TRANSACTION, LIST_TRANSACTIONS, WRITE_TXN_MARKER};
use crate::platform::{AuditEvent, Now};
use crate::protocol::ErrorCode;
use crate::records::EndTxnMarker;
use crate::storage::{AppendOrigin, TxnVerification};
use crate::transaction::{TransactionMetadata, TransactionState};
use crate::types::{ProducerId, TransactionResult};

/// Which transactions to list. A transaction must pass every filter that is given.
#[derive(Debug)]
pub struct TransactionFilter<'a> {
    /// Kafka's names of the states, such as `Ongoing`.
    pub states: Option<Vec<&'a str>>,
    pub producer_ids: Option<HashSet<ProducerId>>,
    /// Only transactions that began more than this many milliseconds ago.
    pub older_than_ms: Option<i64>,
    /// A regular expression that the whole transactional id must match.
    pub id_pattern: Option<&'a str>,
}

/// One entry of a ListTransactions response.
#[derive(Debug)]
pub struct ListedTransaction {
    pub transactional_id: String,
    pub producer_id: ProducerId,
    pub state: TransactionState,
    started_ms: i64,
}

impl RequestContext {
    /// Calls `visit` with each transactional id that this broker coordinates, passes the filter, and that the
    /// principal may describe. Fails if any of this broker's shards is unavailable, because the list would be
    /// incomplete.
    pub async fn list_transactions(
        &self,
        filter: TransactionFilter<'_>,
        mut visit: impl FnMut(ListedTransaction),
    ) -> Result<(), ErrorCode> {
        let (server, [describe]) = self.begin(LIST_TRANSACTIONS);
        let id_pattern = match filter.id_pattern {
            Some(text) => Some(
                server.lanes.compile_regex(text, &server.config.broker, &server.meter, &self.client).await,
            ),
            None => None,
        };
        let id_pattern = id_pattern.transpose().map_err(|_| ErrorCode::InvalidRegularExpression)?;
        let now_ms = Now::wall_ms();
        let is_wanted = |listed: &ListedTransaction| {
            filter.states.as_ref().is_none_or(|states| states.contains(&listed.state.name()))
                && filter.producer_ids.as_ref().is_none_or(|ids| ids.contains(&listed.producer_id))
                && filter.older_than_ms.is_none_or(|age_ms| now_ms - listed.started_ms > age_ms)
                && self.is_authorized(describe, &listed.transactional_id)
                && id_pattern.as_ref().is_none_or(|pattern| pattern.is_match(&listed.transactional_id))
        };
        for shard in server.transactions.coordinator.active_shards() {
            let all = async {
                shard?.run(|shard, _| shard.all().map(to_listed_transaction).collect::<Vec<_>>()).await
            };
            let all = all.await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
            all.into_iter().filter(is_wanted).for_each(&mut visit);
        }
        Ok(())
    }

    /// The state of a transactional id. Partitions of topics that the principal may not describe are left
    /// out.
    pub async fn describe_transaction(
        &self,
        transactional_id: &str,
    ) -> Result<TransactionMetadata, ErrorCode> {
        let (server, [describe, describe_topic]) = self.begin(DESCRIBE_TRANSACTION);
        self.authorize(describe, transactional_id)?;
        let found = server.transactions.run(transactional_id, |shard, _, id| {
            shard.get(id).cloned().ok_or(ErrorCode::TransactionalIdNotFound)
        });
        let mut transaction = found.await?;
        let topics = transaction.partitions_by_topic().into_iter().map(|(topic, _)| topic);
        let hidden: HashSet<_> =
            topics.filter(|topic| !self.is_authorized(describe_topic, topic)).cloned().collect();
        transaction.partitions.retain(|name| !hidden.contains(&name.topic));
        Ok(transaction)
    }

    /// Writes a marker to a partition that this broker leads, without asking the transaction's coordinator.
    /// With `bumps_epoch`, the marker is of transaction version 2.
    pub async fn write_txn_marker(
        &self,
        partition: PartitionRef<'_>,
        marker: EndTxnMarker,
        bumps_epoch: bool,
    ) -> Result<(), ErrorCode> {
        let (server, [alter, cluster_action]) = self.begin(WRITE_TXN_MARKER);
        if !self.is_authorized_on_cluster(alter) {
            self.authorize_on_cluster(cluster_action)?;
        }
        if self.client.stop_waiting.is_raised() {
            return Err(ErrorCode::RequestTimedOut);
        }
        if !marker.producer.is_some() {
            return Err(ErrorCode::InvalidRequest);
        }
        // Kafka calls a partition unknown here if this broker has no replica of it.
        if let Err(ErrorCode::NotLeaderOrFollower) =
            server.view().local_partition(partition.topic, partition.index)
        {
            return Err(ErrorCode::UnknownTopicOrPartition);
        }
        let origin = match bumps_epoch {
            true => AppendOrigin::EpochBumpingMarker,
            false => AppendOrigin::Coordinator(TxnVerification::NotRequired),
        };
        let action = match marker.outcome {
            TransactionResult::Abort => "AbortTransaction",
            TransactionResult::Commit => "CommitTransaction",
        };
        let event = AuditEvent::new(action, "Topic", partition.topic)
            .with(format_args!("partition {}", partition.index))
            .with(format_args!("producer_id={}", marker.producer.id))
            .with(format_args!("producer_epoch={}", marker.producer.epoch));
        let result = server.markers.write(partition.topic, partition.index, marker, origin).await;
        self.audit(event, &result);
        result
    }
}

fn to_listed_transaction(
    (transactional_id, transaction): (&String, &TransactionMetadata),
) -> ListedTransaction {
    ListedTransaction {
        transactional_id: transactional_id.clone(),
        producer_id: transaction.producer.id,
        state: transaction.state,
        started_ms: transaction.started_ms,
    }
}
