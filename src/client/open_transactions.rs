//! The transactions that are open in partitions, and which of them hang: no coordinator will ever end them
//! (KIP-664).
//!
//! Aborting a live transaction in one partition would break its atomicity. So a transaction counts as
//! hanging only if every coordinator could be asked, none has it, and the partition still has it afterwards.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeTransactionsRequest, WriteTxnMarkersRequest,
};

use super::{
    ClientError, ClientResult, ClusterClient, PartitionKey, check_error_code, group_by_topic, topic_name,
};
use crate::config::TRANSACTION_STATE;
use crate::protocol::{ErrorCode, text};

/// The most partitions in one DescribeProducers request.
const PARTITIONS_PER_REQUEST: usize = 1000;
/// A transactional id that nobody uses. A principal that may describe it may describe ids in general.
const UNUSED_ID: &str = "__ottla_unused_transactional_id";

/// One producer's open transaction in one partition, as the partition's leader describes it.
#[derive(Debug, Clone)]
pub struct OpenTransaction {
    pub partition: PartitionKey,
    pub producer_id: i64,
    pub producer_epoch: i16,
    /// The offset of the transaction's first record. The last stable offset cannot pass it.
    pub first_offset: i64,
    /// The timestamp of the producer's last batch.
    pub last_timestamp_ms: i64,
    coordinator_epoch: i32,
}

/// What the partitions' leaders said of their open transactions.
#[derive(Debug, Default)]
pub struct PartitionScan {
    pub open: Vec<OpenTransaction>,
    /// The partitions that have no leader, or that the principal may not read.
    pub skipped: Vec<PartitionKey>,
}

/// Who will end an open transaction.
#[derive(Debug, Clone)]
pub enum TransactionOwner {
    /// The coordinator of this transactional id, at the latest when the transaction times out.
    Coordinator { id: String, started_ms: i64 },
    /// Nobody: the transaction hangs. `id` is its producer's transactional id, if a coordinator knows one.
    Nobody { id: Option<String> },
    /// Not every coordinator could be asked, for this reason.
    Unknown(ClientError),
}

impl ClusterClient {
    /// Finds the open transactions in `partitions`, or in all partitions for `None`.
    pub async fn scan_open_transactions(
        &self,
        partitions: Option<&BTreeSet<PartitionKey>>,
    ) -> ClientResult<PartitionScan> {
        if partitions.is_some_and(BTreeSet::is_empty) {
            return Ok(PartitionScan::default());
        }
        self.retry(async || self.scan_once(partitions).await).await
    }

    async fn scan_once(&self, wanted: Option<&BTreeSet<PartitionKey>>) -> ClientResult<PartitionScan> {
        let mut names: Vec<&str> = wanted.into_iter().flatten().map(|(topic, _)| topic.as_str()).collect();
        names.dedup();
        let metadata = self.metadata(wanted.is_some().then_some(&names[..]), false).await?;
        let mut by_leader = BTreeMap::<i32, Vec<PartitionKey>>::new();
        for topic in &metadata.topics {
            for partition in &topic.partitions {
                let key = (topic_name(topic).to_owned(), partition.partition_index);
                if wanted.is_none_or(|wanted| wanted.contains(&key)) {
                    by_leader.entry(partition.leader_id.0).or_default().push(key);
                }
            }
        }
        let mut scan = PartitionScan { open: Vec::new(), skipped: by_leader.remove(&-1).unwrap_or_default() };
        for (leader, partitions) in &by_leader {
            for chunk in partitions.chunks(PARTITIONS_PER_REQUEST) {
                self.scan_leader(*leader, chunk, &mut scan).await?;
            }
        }
        scan.open.sort_by(|a, b| (&a.partition, a.first_offset).cmp(&(&b.partition, b.first_offset)));
        Ok(scan)
    }

    async fn scan_leader(
        &self,
        leader: i32,
        partitions: &[PartitionKey],
        scan: &mut PartitionScan,
    ) -> ClientResult<()> {
        let topics = group_by_topic(
            partitions.iter().map(|key| (key, ())),
            |index, ()| index,
            |name, indexes| TopicRequest::default().with_name(name).with_partition_indexes(indexes),
        );
        let request = DescribeProducersRequest::default().with_topics(topics);
        for topic in self.call_broker(leader, &request).await?.topics {
            for partition in topic.partitions {
                let key = (topic.name.to_string(), partition.partition_index);
                if partition.error_code == ErrorCode::TopicAuthorizationFailed.code() {
                    scan.skipped.push(key);
                    continue;
                }
                check_error_code(partition.error_code, None, format_args!("topic {:?}", key.0))?;
                let producers = partition.active_producers.iter();
                scan.open.extend(producers.filter(|it| it.current_txn_start_offset >= 0).map(|it| {
                    OpenTransaction {
                        partition: key.clone(),
                        producer_id: it.producer_id.0,
                        producer_epoch: it.producer_epoch as i16,
                        first_offset: it.current_txn_start_offset,
                        last_timestamp_ms: it.last_timestamp,
                        coordinator_epoch: it.coordinator_epoch,
                    }
                }));
            }
        }
        Ok(())
    }

    /// Asks the coordinators who will end each of `open`. A transaction that has ended meanwhile is left
    /// out.
    pub async fn find_transaction_owners(
        &self,
        open: Vec<OpenTransaction>,
    ) -> ClientResult<Vec<(OpenTransaction, TransactionOwner)>> {
        if open.is_empty() {
            return Ok(Vec::new());
        }
        let producer_ids: BTreeSet<i64> = open.iter().map(|it| it.producer_id).collect();
        let epochs_before = self.transaction_coordinator_epochs().await;
        let described = self.transactions(false, &Vec::from_iter(producer_ids)).await?;
        let doubt = match (epochs_before, self.transaction_coordinator_epochs().await) {
            (Err(error), _) | (_, Err(error)) => Some(error),
            (Ok(before), Ok(after)) => (before != after)
                .then(|| ClientError::new("a transaction coordinator has just moved; try again")),
        };
        let by_producer: BTreeMap<_, _> = described.iter().map(|it| (it.producer_id, it)).collect();
        let mut owners = Vec::new();
        let mut suspects = Vec::new();
        for transaction in open {
            let known = by_producer.get(&transaction.producer_id);
            let holder = known.filter(|it| it.partitions.binary_search(&transaction.partition).is_ok());
            match holder.and_then(|it| Some((it.id.clone(), it.started_ms?))) {
                Some((id, started_ms)) => {
                    owners.push((transaction, TransactionOwner::Coordinator { id, started_ms }))
                }
                None => suspects.push(transaction),
            }
        }
        // A coordinator forgets a partition only after it has written the marker there. So a transaction
        // that has merely ended is gone from this second look.
        let partitions: BTreeSet<_> = suspects.iter().map(|it| it.partition.clone()).collect();
        let scan = self.scan_open_transactions(Some(&partitions)).await?;
        let still_open: BTreeSet<_> = scan.open.iter().map(|it| (&it.partition, it.first_offset)).collect();
        for transaction in suspects {
            if still_open.contains(&(&transaction.partition, transaction.first_offset)) {
                let id = by_producer.get(&transaction.producer_id).map(|it| it.id.clone());
                let owner = doubt.clone().map_or(TransactionOwner::Nobody { id }, TransactionOwner::Unknown);
                owners.push((transaction, owner));
            }
        }
        Ok(owners)
    }

    /// Returns the leader epoch of each partition of `__transaction_state`. Fails if a listing of the
    /// transactions may be incomplete, which ListTransactions itself does not say.
    pub async fn transaction_coordinator_epochs(&self) -> ClientResult<Vec<i32>> {
        let probe = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(UNUSED_ID)]);
        let probed = self.retry(async || self.call_any(&probe).await).await?;
        let denied = ErrorCode::TransactionalIdAuthorizationFailed.code();
        if probed.transaction_states.iter().any(|it| it.error_code == denied) {
            return Err(ClientError::new(
                "this user may not describe every transactional id; have an administrator allow that with \
                 `ottla acl add --operation describe --transactional-id '*'`",
            ));
        }
        let mut metadata =
            self.retry(async || self.metadata(Some(&[TRANSACTION_STATE]), false).await).await?;
        let topic = metadata.topics.pop().unwrap_or_default();
        if topic.error_code != ErrorCode::UnknownTopicOrPartition.code() {
            check_error_code(topic.error_code, None, format_args!("topic {TRANSACTION_STATE:?}"))?;
        }
        match topic.partitions.iter().find(|it| it.leader_id.0 < 0) {
            Some(offline) => Err(ClientError::new(format!(
                "{TRANSACTION_STATE}-{} has no leader, so its transactions have no coordinator; \
                 see `ottla cluster status`",
                offline.partition_index
            ))),
            None => Ok(topic.partitions.iter().map(|it| it.leader_epoch).collect()),
        }
    }

    /// Writes an abort marker for a hanging transaction to its partition, without any coordinator.
    pub async fn abort_hanging_transaction(&self, transaction: &OpenTransaction) -> ClientResult<()> {
        let (name, index) = &transaction.partition;
        let topic =
            WritableTxnMarkerTopic::default().with_name(text(name)).with_partition_indexes(vec![*index]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(transaction.producer_id.into())
            .with_producer_epoch(transaction.producer_epoch)
            .with_transaction_result(false)
            .with_coordinator_epoch(transaction.coordinator_epoch.max(0))
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        let subject = format!("the abort marker for {name}-{index}");
        let attempt = async || {
            let leaders = self.group_by_leader(std::iter::once(&transaction.partition)).await?;
            let leader = leaders.into_keys().next().unwrap_or(-1);
            let response = self.call_broker(leader, &request).await?;
            let topics = response.markers.iter().flat_map(|marker| &marker.topics);
            topics
                .flat_map(|topic| &topic.partitions)
                .try_for_each(|partition| check_error_code(partition.error_code, None, &subject))
        };
        self.retry(attempt).await
    }
}
