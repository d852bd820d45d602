//! A producer's side of a transaction: getting its producer id, adding partitions, and committing or
//! aborting.

use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::controller_gateway::result_per_part;
use crate::broker::required_acls::{
    ADD_OFFSETS_TO_TXN, ADD_PARTITIONS_TO_TXN, ADD_PARTITIONS_TO_TXN_AS_BROKER, END_TXN, INIT_PRODUCER_ID,
};
use crate::broker::server::BrokerServer;
use crate::config::{InternalTopic, is_internal_topic};
use crate::coordinator::partition_for;
use crate::platform::{AuditEvent, AuditOutcome};
use crate::protocol::ErrorCode;
use crate::transaction::TransactionState;
use crate::types::{ProducerIdAndEpoch, TopicName, TopicPartition, TransactionResult};

/// The transaction version that is stored for a partition that the producer has added itself.
const ADDED_BY_CLIENT: i16 = 0;
/// The transaction version that is stored for a partition that a broker has added for the producer (KIP-890).
const ADDED_BY_BROKER: i16 = 2;

/// Partitions for one producer's transaction.
#[derive(Debug)]
pub struct PartitionsToAdd<'a> {
    pub transactional_id: &'a str,
    pub producer: ProducerIdAndEpoch,
    pub partitions: Vec<PartitionRef<'a>>,
    /// Only check that each partition is in the transaction already.
    pub verify_only: bool,
}

impl RequestContext {
    /// Gives a producer its id and epoch. With a transactional id, that fences any earlier producer with the
    /// same id and aborts its open transaction. `current` is the id and epoch that the producer already has,
    /// if any (KIP-360).
    pub async fn init_producer_id(
        &self,
        transactional_id: Option<&str>,
        transaction_timeout_ms: i32,
        current: Result<Option<ProducerIdAndEpoch>, ErrorCode>,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let (server, [write_transactional_id, write_topic, idempotent_write]) = self.begin(INIT_PRODUCER_ID);
        match transactional_id {
            Some(id) => self.authorize(write_transactional_id, id)?,
            // Being allowed to write to any one topic is enough (KIP-679).
            None if self
                .principal()
                .is_authorized_by_resource_type(&server.view().image.acls, write_topic) => {}
            None => self.authorize_on_cluster(idempotent_write)?,
        }
        let current = current?;
        let fresh_id = server.membership.new_producer_id().await?;
        let Some(id) = transactional_id else { return Ok(ProducerIdAndEpoch::new(fresh_id.0, 0)) };
        if !id.is_empty()
            && !(1..=server.config.broker.transaction_max_timeout_ms).contains(&transaction_timeout_ms)
        {
            return Err(ErrorCode::InvalidTransactionTimeout);
        }
        let initialized = server.transactions.run(id, move |shard, step, id| {
            let was_ongoing = shard.get(id).is_some_and(|it| it.state == TransactionState::Ongoing);
            match shard.init_producer_id(step, id, transaction_timeout_ms, current, fresh_id) {
                // `None` says that the caller has aborted the transaction of another producer.
                Err(ErrorCode::ConcurrentTransactions) if was_ongoing && current.is_none() => Ok(None),
                result => result.map(Some),
            }
        });
        initialized.await?.ok_or_else(|| {
            self.audit_limited(&AuditEvent::new("AbortTransaction", "TransactionalId", id), AuditOutcome::Ok);
            ErrorCode::ConcurrentTransactions
        })
    }

    /// Adds partitions to the producer's transaction, either all of them or none. Returns one result for
    /// each, in order.
    pub async fn add_partitions_to_txn(&self, request: &PartitionsToAdd<'_>) -> Vec<Result<(), ErrorCode>> {
        let (server, [write_transactional_id, write_topic]) = self.begin(ADD_PARTITIONS_TO_TXN);
        if let Err(code) = self.authorize(write_transactional_id, request.transactional_id) {
            return vec![Err(code); request.partitions.len()];
        }
        let authorize = |topic: &str| {
            if is_internal_topic(topic) {
                Err(write_topic.error_code())
            } else {
                self.authorize(write_topic, topic)
            }
        };
        add_partitions(server, request, ADDED_BY_CLIENT, authorize).await
    }

    /// As [`Self::add_partitions_to_txn`], for a broker that acts for several producers and has checked their
    /// ACLs.
    pub async fn add_partitions_to_txns_as_broker(
        &self,
        requests: &[PartitionsToAdd<'_>],
    ) -> Result<Vec<Vec<Result<(), ErrorCode>>>, ErrorCode> {
        let (server, [cluster_action]) = self.begin(ADD_PARTITIONS_TO_TXN_AS_BROKER);
        if !server.authorizer.authorize_as_node(&self.client, None, cluster_action) {
            return Err(cluster_action.error_code());
        }
        let mut results = Vec::with_capacity(requests.len());
        for request in requests {
            results.push(add_partitions(server, request, ADDED_BY_BROKER, |_| Ok(())).await);
        }
        Ok(results)
    }

    /// Adds the group's partition of `__consumer_offsets` to the producer's transaction.
    pub async fn add_offsets_to_txn(
        &self,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        group_id: &str,
    ) -> Result<(), ErrorCode> {
        let (server, [write, read_group]) = self.begin(ADD_OFFSETS_TO_TXN);
        self.authorize(write, transactional_id)?;
        self.authorize(read_group, group_id)?;
        // The topic does not exist yet if no client has looked for a group coordinator. It will then be
        // created as configured.
        let InternalTopic { name, layout, .. } = InternalTopic::CONSUMER_OFFSETS;
        let existing = server.view().image.topics.get(name).map(|topic| topic.partitions.len());
        let partition =
            partition_for(group_id, existing.unwrap_or(layout(&server.config.broker).partitions as usize));
        let partitions =
            [TopicPartition { topic: TopicName::new(name).expect("the name is legal"), partition }];
        server
            .transactions
            .run(transactional_id, move |shard, step, id| {
                shard.add_partitions(step, id, producer, &partitions, ADDED_BY_CLIENT)
            })
            .await
    }

    /// Commits or aborts the producer's transaction. It returns once the decision is durable, and the markers
    /// follow.
    ///
    /// With `bumps_epoch`, as under transaction version 2, the producer gets a new epoch for its next
    /// transaction, or a new id if its epochs have run out. Returns the id and epoch that the producer must
    /// use from now on.
    pub async fn end_txn(
        &self,
        transactional_id: &str,
        producer: ProducerIdAndEpoch,
        outcome: TransactionResult,
        bumps_epoch: bool,
    ) -> Result<ProducerIdAndEpoch, ErrorCode> {
        let (server, [write]) = self.begin(END_TXN);
        self.authorize(write, transactional_id)?;
        let needs_new_id = bumps_epoch && producer.is_at_last_epoch();
        let fresh_id = if needs_new_id { Some(server.membership.new_producer_id().await?) } else { None };
        let ended = server.transactions.run(transactional_id, move |shard, step, id| match bumps_epoch {
            true => shard.end_txn_v2(step, id, producer, outcome, fresh_id),
            false => shard.end_txn_v1(step, id, producer, outcome).map(|()| producer),
        });
        ended.await
    }
}

/// If any partition is forbidden or unknown, it gets that error, and the others get OPERATION_NOT_ATTEMPTED.
async fn add_partitions(
    server: &BrokerServer,
    request: &PartitionsToAdd<'_>,
    transaction_version: i16,
    authorize: impl Fn(&str) -> Result<(), ErrorCode>,
) -> Vec<Result<(), ErrorCode>> {
    let PartitionsToAdd { transactional_id, producer, verify_only, .. } = *request;
    let image = server.view().image.clone();
    let check =
        |partition: &PartitionRef<'_>| authorize(partition.topic).and_then(|()| partition.resolve(&image));
    let checked: Vec<_> = request.partitions.iter().map(check).collect();
    if checked.iter().any(Result::is_err) {
        return checked.into_iter().map(|name| name.and(Err(ErrorCode::OperationNotAttempted))).collect();
    }
    let partitions: Vec<_> = checked.into_iter().flatten().collect();
    let results = server.transactions.run(transactional_id, move |shard, step, id| {
        if verify_only {
            return Ok(partitions
                .iter()
                .map(|partition| shard.verify_partition(id, producer, partition))
                .collect());
        }
        shard.add_partitions(step, id, producer, &partitions, transaction_version)?;
        Ok(vec![Ok(()); partitions.len()])
    });
    result_per_part(results.await, request.partitions.len())
}
