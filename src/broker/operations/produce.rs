//! Appending a producer's batches to the partitions that this broker leads.
//!
//! Appending and committing are two steps. So a connection can append its next request while the last one
//! waits for the followers or for a sync, and several requests can share one sync.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, timeout_at};

use super::append_time_slice::AppendTimeSlice;
use super::pipeline::PipelinedBatch;
use super::topic_ref::TopicRef;
use crate::broker::add_partitions::AddPartitionsToTxn;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::PRODUCE;
use crate::broker::server::BrokerServer;
use crate::config::{TimestampType, is_internal_topic};
use crate::metadata::QuotaKind;
use crate::platform::{DISK_RESERVE, Now};
use crate::protocol::{ApiError, ErrorCode};
use crate::records::{BatchError, BatchHeader, RecordBatch, RecordError, ValidationRules};
use crate::replication::{
    CommitCondition, MetadataCache, Partition, PartitionView, PendingCommit, TopicTraffic, append_api_error,
};
use crate::security::AclAction;
use crate::storage::{AppendError, AppendOrigin, LogAppendInfo, ProducerError, TxnVerification};
use crate::transaction::AddPartitionsMode;
use crate::types::{Codec, LeaderEpoch, NodeId, Offset, ProducerIdAndEpoch};

/// The most invalid records that are named for one request.
const MAX_RECORD_ERRORS: usize = 1000;

/// What applies to all of a request's batches.
#[derive(Debug, Clone, Copy)]
pub struct ProduceOptions<'a> {
    pub transactional_id: Option<&'a str>,
    /// -1 waits for the whole ISR. 0 and 1 wait for nothing after the append.
    pub acks: i16,
    /// How long `acks=-1` may wait for other brokers.
    pub timeout: Duration,
    /// Whether the client is new enough to be allowed zstd (KIP-110).
    pub may_use_zstd: bool,
    /// Whether the client understands TRANSACTION_ABORTABLE.
    pub knows_abortable: bool,
    /// Whether a write adds its partition to the transaction by itself, as under transaction version 2
    /// (KIP-890).
    pub adds_partitions_to_txn: bool,
}

/// The batch for one partition.
#[derive(Debug, Clone, Copy)]
pub struct PartitionRecords<'a> {
    pub topic: TopicRef<'a>,
    pub index: i32,
    pub records: Option<&'a Bytes>,
}

/// The result for one partition.
#[derive(Debug)]
pub struct ProducedPartition {
    /// It is boxed because a request can have hundreds of thousands of results, nearly always with no error.
    pub failure: Option<Box<ProduceFailure>>,
    /// The offset of the batch's first record. It means nothing after an error.
    pub base_offset: Offset,
    /// The time that the broker gave the batch, or -1 if it keeps the producer's.
    pub log_append_time_ms: i64,
    /// It is -1 after an error that was found before the log was consulted.
    pub log_start_offset: Offset,
}

/// Why a batch was refused, or did not commit.
#[derive(Debug)]
pub struct ProduceFailure {
    pub error: ApiError,
    /// The invalid records that made the batch fail, each with its index in the batch (KIP-467).
    pub record_errors: Vec<(i32, RecordError)>,
    /// The partition's leader, if the error is that this broker is not it (KIP-951).
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
}

/// A request's batches after they have been appended or refused.
#[derive(Debug)]
pub struct ProduceResults {
    /// One result for each partition, in the request's order. They are final only if nothing is left to wait
    /// for.
    pub partitions: Vec<ProducedPartition>,
    uncommitted: Vec<UncommittedBatch>,
    /// When the wait for the commits times out. `None` waits without a limit.
    deadline: Option<Instant>,
    /// Names the new leader if a commit fails. It is `None` if nothing is left to wait for.
    metadata_cache: Option<Arc<MetadataCache>>,
}

/// A batch that has been appended and waits to commit. `position` is its place in the request.
#[derive(Debug)]
struct UncommittedBatch {
    position: usize,
    partition: Arc<Partition>,
    commit: PendingCommit,
}

impl ProduceResults {
    /// Whether [`Self::await_commit`] must be called before the results are sent.
    pub fn awaits_commit(&self) -> bool {
        !self.uncommitted.is_empty()
    }

    /// Waits until each appended batch has committed, failed or timed out, and returns the final results.
    pub async fn await_commit(mut self) -> Vec<ProducedPartition> {
        for UncommittedBatch { position, partition, mut commit } in self.uncommitted {
            // A request's batches usually commit together. Those that have committed already need no timer,
            // and must not use up tokio's cooperative budget, which would pause the task every 128 batches.
            let known = unconstrained(&mut commit).now_or_never();
            let committed = match (known, self.deadline) {
                (Some(committed), _) => committed,
                (None, Some(deadline)) => {
                    timeout_at(deadline, commit).await.unwrap_or(Err(ErrorCode::RequestTimedOut))
                }
                (None, None) => commit.await,
            };
            if let Err(code) = committed {
                let name = &partition.name;
                let view = self.metadata_cache.as_ref().map(|cache| cache.view());
                let current_leader =
                    view.and_then(|view| view.leader_hint(&name.topic, name.partition, code));
                let failure =
                    ProduceFailure { error: code.into(), record_errors: Vec::new(), current_leader };
                self.partitions[position].failure = Some(Box::new(failure));
            }
        }
        self.partitions
    }
}

impl RequestContext {
    /// Checks and appends each batch, in order. The result borrows nothing from the request.
    pub async fn produce(
        &self,
        options: ProduceOptions<'_>,
        partitions: &[PartitionRecords<'_>],
    ) -> ProduceResults {
        let (server, [write_transactional_id, write]) = self.begin(PRODUCE);
        let batches = || partitions.iter().filter_map(|partition| partition.records);
        if let Some(quota) = self.quota(QuotaKind::Produce) {
            self.charge_quota(quota, batches().map(Bytes::len).sum::<usize>() as f64);
        }
        let is_transactional =
            batches().any(|batch| BatchHeader::parse(batch).is_some_and(|header| header.is_transactional()));
        let is_transaction_denied = is_transactional
            && options.transactional_id.is_none_or(|id| self.authorize(write_transactional_id, id).is_err());
        let mut appender = Appender {
            context: self,
            server,
            options,
            partitions,
            write,
            is_transaction_denied,
            view: &server.view(),
            now_ms: Now::wall_ms(),
            last_topic: None,
            has_added_all_partitions: false,
            record_errors: Vec::new(),
        };
        appender.append_all().await
    }
}

/// One request while its batches are being appended.
struct Appender<'a> {
    context: &'a RequestContext,
    server: &'a BrokerServer,
    options: ProduceOptions<'a>,
    partitions: &'a [PartitionRecords<'a>],
    /// The ACL to check on each topic.
    write: AclAction,
    /// The request has a transactional batch, but no transactional id that the principal may write with.
    is_transaction_denied: bool,
    view: &'a PartitionView,
    now_ms: i64,
    /// The topic of the latest batch whose partition was writable.
    last_topic: Option<WritableTopic<'a>>,
    /// Whether the transaction coordinator has already been asked to add all of the request's partitions.
    has_added_all_partitions: bool,
    /// The invalid records of the batch that has just been refused.
    record_errors: Vec<(i32, RecordError)>,
}

/// A topic that exists, and that the principal may write to.
#[derive(Clone, Copy)]
struct WritableTopic<'a> {
    requested: TopicRef<'a>,
    name: &'a str,
    traffic: Option<&'a TopicTraffic>,
}

impl<'a> Appender<'a> {
    async fn append_all(&mut self) -> ProduceResults {
        let mut results = Vec::with_capacity(self.partitions.len());
        let mut uncommitted = Vec::new();
        let mut record_errors_left = MAX_RECORD_ERRORS;
        let mut time_slice = (self.partitions.len() > 1).then(AppendTimeSlice::begin);
        for (position, data) in self.partitions.iter().enumerate() {
            if time_slice.as_mut().is_some_and(AppendTimeSlice::is_over) {
                tokio::task::yield_now().await;
                time_slice = Some(AppendTimeSlice::begin());
            }
            let mut result = ProducedPartition {
                failure: None,
                base_offset: Offset::NONE,
                log_append_time_ms: -1,
                log_start_offset: Offset::NONE,
            };
            let records = data.records.cloned().unwrap_or_default();
            let header = BatchHeader::parse(&records);
            if let Some(time_slice) = &mut time_slice {
                time_slice.count_batch(records.len(), header.and_then(|header| header.codec()));
            }
            let idempotent = header.filter(|header| header.producer.is_some());
            let client = &self.context.client;
            let pipelined = idempotent.map(|header| PipelinedBatch {
                client,
                topic: data.topic,
                partition: data.index,
                header,
            });
            let appended = self.append_partition(data, records, pipelined.as_ref(), &mut result).await;
            pipelined.inspect(|pipelined| {
                pipelined.record_result(appended.as_ref().err().map(|error| error.code))
            });
            let waiting = appended.and_then(|(partition, commit)| {
                let pending =
                    if self.options.acks == -1 { partition.delay_until_committed(commit)? } else { None };
                Ok(pending.map(|commit| UncommittedBatch { position, partition: partition.clone(), commit }))
            });
            match waiting {
                Ok(waiting) => uncommitted.extend(waiting),
                Err(error) => {
                    // The metadata may have changed since the request began, so the leader is looked up
                    // afresh.
                    let view = self.server.view();
                    let name = data.topic.name_in(&view.image).ok();
                    let current_leader = name.and_then(|name| view.leader_hint(name, data.index, error.code));
                    let record_errors: Vec<_> =
                        self.record_errors.drain(..).take(record_errors_left).collect();
                    record_errors_left -= record_errors.len();
                    result.failure = Some(Box::new(ProduceFailure { error, record_errors, current_leader }));
                }
            }
            results.push(result);
        }
        // A lone broker waits only for its own disk. Kafka does not apply the timeout to that wait either.
        let waits_for_others = !uncommitted.is_empty() && self.view.image.brokers.len() > 1;
        let deadline = waits_for_others.then(|| Instant::now() + self.options.timeout);
        let metadata_cache = (!uncommitted.is_empty()).then(|| self.server.metadata_cache.clone());
        ProduceResults { partitions: results, uncommitted, deadline, metadata_cache }
    }

    /// Checks one batch and appends it. Whatever the response says beside the error goes into `result`.
    async fn append_partition(
        &mut self,
        data: &PartitionRecords<'a>,
        records: Bytes,
        pipelined: Option<&PipelinedBatch<'_>>,
        result: &mut ProducedPartition,
    ) -> Result<(&'a Arc<Partition>, CommitCondition), ApiError> {
        if self.is_transaction_denied {
            let why = "A transactional batch needs a transactional id, and the right to write with it.";
            return Err(ApiError::new(ErrorCode::TransactionalIdAuthorizationFailed, why));
        }
        let (partition, traffic) = self.partition_and_traffic(data)?;
        let header = RecordBatch::from_producer(&records)
            .map_err(|error| batch_error(error, &mut self.record_errors))?
            .header;
        self.check_request(partition, &header)?;

        let log_start_offset =
            || partition.offsets().map_or(Offset::NONE, |offsets| offsets.log_start_offset);
        let leader_epoch = if self.options.acks == -1 {
            partition.leader_epoch_if_min_isr()
        } else {
            partition.leader_epoch()
        };
        if leader_epoch == Err(ErrorCode::NotEnoughReplicas) {
            result.log_start_offset = log_start_offset();
        }
        let leader_epoch = leader_epoch?;
        pipelined.map_or(Ok(()), |pipelined| pipelined.check_predecessor(partition)).inspect_err(|code| {
            if *code == ErrorCode::OutOfOrderSequenceNumber {
                result.log_start_offset = log_start_offset();
            }
        })?;
        let BrokerServer { config, meter, decompression, .. } = self.server;
        let peer = self.context.client.peer;
        let topic_config = partition.config();
        let rules = ValidationRules::new(&topic_config, config.broker.max_decompressed_bytes, self.now_ms);
        let batch = decompression.validate(records, &header, rules).await.map_err(|error| {
            if matches!(error, BatchError::DecompressesTooLarge(_)) {
                meter.record_refusal("message.max.decompressed.bytes", format_args!("a batch from {peer}"));
            }
            if !matches!(error, BatchError::Corrupt(_) | BatchError::TooLarge { .. }) {
                result.log_start_offset = log_start_offset();
            }
            batch_error(error, &mut self.record_errors)
        })?;
        if !partition.log_dir().gate.admit(batch.header.size()) {
            meter.record_refusal(DISK_RESERVE, format_args!("a batch from {peer}"));
            let why = format!(
                "The disk is nearly full. Records are refused until more than {DISK_RESERVE} is free."
            );
            return Err(ApiError::new(ErrorCode::KafkaStorageError, why));
        }

        let (appended, commit) =
            self.append_batch(partition, leader_epoch, &batch).await?.map_err(|error| {
                if matches!(error, AppendError::Producer(_)) {
                    result.log_start_offset = log_start_offset();
                }
                match append_api_error(&error) {
                    error @ ApiError { code: ErrorCode::OutOfOrderSequenceNumber, .. } => partition
                        .check_still_leader(config.broker.replica_fetch_wait)
                        .map_or_else(ApiError::from, |()| error),
                    error => error,
                }
            })?;
        if let Some(traffic) = traffic.filter(|_| !appended.is_duplicate) {
            traffic.received_bytes.fetch_add(header.size() as u64, Ordering::Relaxed);
            traffic.received_records.fetch_add(header.record_count as u64, Ordering::Relaxed);
        }
        result.base_offset = appended.base_offset;
        result.log_start_offset = appended.log_start_offset;
        if topic_config.timestamp_type == TimestampType::LogAppendTime || appended.is_duplicate {
            result.log_append_time_ms = appended.max_timestamp;
        }
        Ok((partition, commit))
    }

    /// Like [`Self::writable_partition`], with the topic's traffic counters. A topic is resolved and
    /// authorized once for all of its partitions that follow one another.
    fn partition_and_traffic(
        &mut self,
        data: &PartitionRecords<'a>,
    ) -> Result<(&'a Arc<Partition>, Option<&'a TopicTraffic>), ApiError> {
        let view = self.view;
        if let Some(topic) = self.last_topic.filter(|topic| topic.requested == data.topic)
            && let Ok(partition) = view.leader_partition(topic.name, data.index)
        {
            return Ok((partition, topic.traffic));
        }
        let partition = self.writable_partition(data)?;
        let name = &partition.name.topic;
        let traffic = view.traffic(name);
        self.last_topic = Some(WritableTopic { requested: data.topic, name, traffic });
        Ok((partition, traffic))
    }

    /// The partition, if the principal may write to its topic and this broker leads it.
    fn writable_partition(&self, data: &PartitionRecords<'a>) -> Result<&'a Arc<Partition>, ApiError> {
        let name = data.topic.name_in(&self.view.image)?;
        self.context.authorize(self.write, name)?;
        self.view.leader_partition(name, data.index).map_err(|code| match code {
            // The leader would refuse the write too, so there is no point in sending the client there.
            ErrorCode::NotLeaderOrFollower if is_internal_topic(name) => internal_topic_error(),
            code => code.into(),
        })
    }

    /// Checks the rules that do not depend on the records: the codec, `acks`, and that the topic is not
    /// internal.
    fn check_request(&self, partition: &Partition, header: &BatchHeader) -> Result<(), ApiError> {
        Err(if header.codec() == Some(Codec::Zstd) && !self.options.may_use_zstd {
            ApiError::new(ErrorCode::UnsupportedCompressionType, "zstd needs Produce v7 or later.")
        } else if !(-1..=1).contains(&self.options.acks) {
            ErrorCode::InvalidRequiredAcks.into()
        } else if is_internal_topic(&partition.name.topic) {
            internal_topic_error()
        } else {
            return Ok(());
        })
    }

    /// Appends a batch. If it is the first of a transaction in this partition, the log refuses it until the
    /// transaction coordinator has confirmed the partition. The outer error is the coordinator's, and the
    /// inner error is the log's.
    async fn append_batch(
        &mut self,
        partition: &Arc<Partition>,
        leader_epoch: LeaderEpoch,
        batch: &RecordBatch,
    ) -> Result<Result<(LogAppendInfo, CommitCondition), AppendError>, ApiError> {
        let adds = self.options.adds_partitions_to_txn;
        let is_required = adds || self.view.verifies_transactions;
        let mut verified =
            if is_required { TxnVerification::Unverified } else { TxnVerification::NotRequired };
        loop {
            verified = match partition
                .append_as_leader(leader_epoch, batch, AppendOrigin::Client(verified), self.now_ms)
                .await
            {
                Err(AppendError::Producer(ProducerError::Unverified { since })) => {
                    self.confirm_with_coordinator(partition, batch.header.producer).await?;
                    TxnVerification::Verified { since, bumps_epochs: adds }
                }
                result => return Ok(result),
            }
        }
    }

    /// Has the transaction coordinator verify that the partition is in the producer's transaction, or add it.
    async fn confirm_with_coordinator(
        &mut self,
        partition: &Partition,
        producer: ProducerIdAndEpoch,
    ) -> Result<(), ApiError> {
        let adds = self.options.adds_partitions_to_txn;
        let mut partitions = vec![partition.name.clone()];
        if adds && !std::mem::replace(&mut self.has_added_all_partitions, true) {
            // Add the request's other partitions at once, so that the coordinator syncs its log once for all
            // of them.
            let writable = self.partitions.iter().filter_map(|data| self.writable_partition(data).ok());
            partitions.extend(
                writable.map(|other| other.name.clone()).filter(|name| !is_internal_topic(&name.topic)),
            );
        }
        let request = AddPartitionsToTxn {
            transactional_id: self.options.transactional_id.unwrap_or_default().to_owned(),
            producer,
            partitions,
            mode: if adds { AddPartitionsMode::Add } else { AddPartitionsMode::Verify },
        };
        self.server.add_partitions.send(request).await.map_err(|code| match code {
            ErrorCode::TransactionAbortable if self.options.knows_abortable => code.into(),
            ErrorCode::TransactionAbortable => {
                ApiError::new(ErrorCode::InvalidTxnState, "The partition was not added to the transaction.")
            }
            ErrorCode::ConcurrentTransactions if adds => code.into(),
            // Not every producer retries these errors in a Produce response, but every producer retries
            // NOT_ENOUGH_REPLICAS.
            ErrorCode::ConcurrentTransactions
            | ErrorCode::NotCoordinator
            | ErrorCode::CoordinatorNotAvailable => ApiError::new(
                ErrorCode::NotEnoughReplicas,
                format!("The transaction cannot be checked now: {code}."),
            ),
            _ => code.into(),
        })
    }
}

fn internal_topic_error() -> ApiError {
    ApiError::new(ErrorCode::InvalidTopicException, "Only a coordinator may write to an internal topic.")
}

/// The error for an invalid batch. If particular records are to blame, they are put in `record_errors`.
fn batch_error(error: BatchError, record_errors: &mut Vec<(i32, RecordError)>) -> ApiError {
    let message = error.to_string();
    let code = match error {
        BatchError::Corrupt(_) => ErrorCode::CorruptMessage,
        BatchError::Invalid(_) => ErrorCode::InvalidRecord,
        BatchError::TooLarge { .. } | BatchError::DecompressesTooLarge(_) => ErrorCode::MessageTooLarge,
        BatchError::LogAppendTimeFlag => ErrorCode::InvalidTimestamp,
        BatchError::BadRecords(records) => {
            let has_bad_timestamp =
                records.iter().any(|(_, fault)| matches!(fault, RecordError::Timestamp(_)));
            *record_errors = records;
            if has_bad_timestamp { ErrorCode::InvalidTimestamp } else { ErrorCode::InvalidRecord }
        }
    };
    ApiError::new(code, message)
}
