//! Produce. v7 allows zstd; v8 names bad records; v10 names the leader in an error; v11 knows TRANSACTION_ABORTABLE; v12 adds partitions
//! to the transaction by itself; v13 names topics by id.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::*;
use tokio::time::{Instant, timeout_at};

use super::pipeline::Pipelined;
use crate::api::endpoints::leader_hint;
use crate::api::prelude::*;
use crate::api::transaction::Enrolment;
use crate::config::TimestampType;
use crate::metadata::QuotaKind;
use crate::platform::{DISK_RESERVE, Now};
use crate::records::{BadRecord, Batch, BatchError, Header, Rules};
use crate::replication::{Commit, Partition, View, append_refusal};
use crate::storage::{AppendError, Appended, Origin, ProducerError, Verified};
use crate::transaction::Enrol;
use crate::types::{Codec, Id, LeaderEpoch, Producer, is_internal_topic};

pub const VERSIONS: Versions = 3..=13;
pub const SHAPE: Shape = shape!(
    transactional_id: STRING,
    acks: I16,
    timeout_ms: I32,
    topics: [name: STRING until 12, topic_id: UUID since 13, partitions: [index: I32, records: BYTES_IN_PLACE]],
);

/// A few bytes can decompress to much work, so other tasks get a turn this often.
const TURN: Duration = Duration::from_millis(2);
/// The most bad records that one response names.
const MAX_RECORD_ERRORS: usize = 1000;

pub async fn handle(call: &Call, request: ProduceRequest, transact: Right, write: Right) -> Reply {
    let batches =
        || request.topic_data.iter().flat_map(|topic| &topic.partition_data).flat_map(|data| &data.records);
    if let Some(allowance) = call.allowance(QuotaKind::Produce) {
        call.spend(allowance, batches().map(Bytes::len).sum::<usize>() as f64);
    }
    let producing = Producing {
        call,
        request: &request,
        write,
        lacks_transaction: batches()
            .any(|it| Header::parse(it).is_some_and(|header| header.is_transactional()))
            && request.transactional_id.as_ref().is_none_or(|id| call.check(transact, id).is_err()),
        view: call.replicas.view(),
        now_ms: Now::wall_ms(),
        enrolled_all: AtomicBool::new(false),
    };
    let (mut turn_began, mut record_errors_left) = (None, MAX_RECORD_ERRORS);
    let (mut topics, mut commits) = (Vec::with_capacity(request.topic_data.len()), Vec::new());
    for topic in request.topic_data.iter().filter(|topic| !topic.partition_data.is_empty()) {
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for data in &topic.partition_data {
            if turn_began.get_or_insert_with(Instant::now).elapsed() > TURN
                && !(topics.is_empty() && answers.is_empty())
            {
                tokio::task::yield_now().await;
                turn_began = None;
            }
            let mut answer = PartitionProduceResponse::default().with_index(data.index);
            let records = data.records.clone().unwrap_or_default();
            let header = Header::parse(&records).filter(|header| header.producer.is_some());
            let pipelined =
                header.map(|header| Pipelined { client: &call.client, topic, partition: data.index, header });
            let produced = producing.produce(topic, records, pipelined.as_ref(), &mut answer).await;
            pipelined.inspect(|it| it.note(produced.as_ref().err().map(|refusal| refusal.code)));
            match produced {
                Ok((partition, commit)) if request.acks == -1 => match partition.committed(commit) {
                    Ok(waiting) => {
                        commits.extend(waiting.map(|waiting| (topics.len(), answers.len(), waiting)))
                    }
                    Err(code) => refuse(&mut answer, &code.into(), call.version()),
                },
                Ok(_) => {}
                Err(refusal) => refuse(&mut answer, &refusal, call.version()),
            }
            answer.record_errors = answer.record_errors.drain(..).take(record_errors_left).collect();
            answer.record_errors.shrink_to_fit();
            record_errors_left -= answer.record_errors.len();
            answers.push(answer);
        }
        // The name is copied, so that the connection's buffer is free while the answer waits.
        let named =
            TopicProduceResponse::default().with_name(text(&topic.name)).with_topic_id(topic.topic_id);
        topics.push(named.with_partition_responses(answers));
    }

    if request.acks == 0 {
        // Closing is the only way to tell such a producer to refresh its metadata.
        let failed =
            topics.iter().flat_map(|topic| &topic.partition_responses).find(|answer| answer.error_code != 0);
        return failed.map_or(Reply::Silent, |answer| {
            Reply::Close(format!("a write with acks=0 failed with error {}", answer.error_code))
        });
    }
    let mut response = ProduceResponse::default().with_responses(topics);
    if commits.is_empty() {
        return call.reply(with_leaders(call, response));
    }
    // One broker waits only for its own disk, as Kafka does whatever the timeout.
    let timeout = Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (deadline, call) =
        ((producing.view.image.brokers.len() > 1).then(|| Instant::now() + timeout), call.clone());
    Reply::Later(Box::pin(async move {
        for (topic, partition, commit) in commits {
            let committed = match deadline {
                Some(deadline) => {
                    timeout_at(deadline, commit).await.unwrap_or(Err(ErrorCode::RequestTimedOut))
                }
                None => commit.await,
            };
            if let Err(code) = committed {
                refuse(
                    &mut response.responses[topic].partition_responses[partition],
                    &code.into(),
                    call.version(),
                );
            }
        }
        call.reply(with_leaders(&call, response))
    }))
}

/// Tells a producer that came to the wrong broker where to go.
fn with_leaders(call: &Call, mut response: ProduceResponse) -> ProduceResponse {
    let mut leaders = BTreeSet::new();
    for topic in response.responses.iter_mut().filter(|_| call.version() >= 10) {
        for answer in &mut topic.partition_responses {
            let Some(code) = ErrorCode::try_from_code(answer.error_code) else { continue };
            let view = call.replicas.view();
            let name = view.image.topic_by_id(Id(topic.topic_id)).map_or(topic.name.as_str(), |it| &it.name);
            if let Some((leader, epoch)) = leader_hint(&view, name, answer.index, code) {
                answer.current_leader =
                    LeaderIdAndEpoch::default().with_leader_id(leader.0.into()).with_leader_epoch(epoch.0);
                leaders.insert(leader);
            }
        }
    }
    let endpoints = leaders.into_iter().filter_map(|leader| call.endpoint(&call.replicas.view(), leader));
    let endpoints = endpoints.map(|it| {
        NodeEndpoint::default().with_node_id(it.id).with_host(it.host).with_port(it.port).with_rack(it.rack)
    });
    response.with_node_endpoints(endpoints.collect())
}

fn refuse(answer: &mut PartitionProduceResponse, refusal: &Refusal, version: i16) {
    let code = match refusal.code {
        ErrorCode::KafkaStorageError if version < 4 => ErrorCode::NotLeaderOrFollower,
        code => code,
    };
    (answer.error_code, answer.error_message) = (code.code(), refusal.text());
    (answer.base_offset, answer.log_append_time_ms) = (-1, -1);
}

struct Producing<'a> {
    call: &'a Call,
    request: &'a ProduceRequest,
    write: Right,
    lacks_transaction: bool,
    view: Arc<View>,
    now_ms: i64,
    enrolled_all: AtomicBool,
}

impl Producing<'_> {
    async fn produce(
        &self,
        topic: &TopicProduceData,
        records: Bytes,
        pipelined: Option<&Pipelined<'_>>,
        answer: &mut PartitionProduceResponse,
    ) -> Result<(&Arc<Partition>, Commit), Refusal> {
        if self.lacks_transaction {
            let why = "A transactional batch needs a transactional id, and the right to write with it.";
            return Err(Refusal::new(ErrorCode::TransactionalIdAuthorizationFailed, why));
        }
        let partition = self.partition(topic, answer.index)?;
        let header = Batch::from_producer(&records).map_err(|error| batch_refusal(&error, answer))?.header;
        self.check_request(partition, &header)?;

        let epoch =
            if self.request.acks == -1 { partition.committing_epoch() } else { partition.leader_epoch() }?;
        let log_start = || partition.log.bounds().map_or(-1, |bounds| bounds.start.0);
        pipelined.map_or(Ok(()), |it| it.check_predecessor(&partition.log)).inspect_err(|code| {
            if *code == ErrorCode::OutOfOrderSequenceNumber {
                answer.log_start_offset = log_start();
            }
        })?;
        let config = partition.log.config();
        let rules = Rules::new(&config, self.call.config.broker.max_decompressed_bytes, self.now_ms);
        let batch = self.call.unpacking.validate(records, &header, rules).await.map_err(|error| {
            if matches!(error, BatchError::DecompressesTooLarge(_)) {
                self.call.meter.refuse(
                    "message.max.decompressed.bytes",
                    format_args!("a batch from {}", self.call.client.peer),
                );
            }
            if !matches!(error, BatchError::Corrupt(_) | BatchError::TooLarge { .. }) {
                answer.log_start_offset = log_start();
            }
            batch_refusal(&error, answer)
        })?;
        if !self.call.replicas.has_space_for(batch.header.size()) {
            self.call.meter.refuse(DISK_RESERVE, format_args!("a batch from {}", self.call.client.peer));
            let why = format!(
                "The disk is nearly full. Records are refused until more than {DISK_RESERVE} is free."
            );
            return Err(Refusal::new(ErrorCode::KafkaStorageError, why));
        }
        let (appended, commit) = self.append(partition, epoch, &batch).await?.map_err(|error| {
            if matches!(error, AppendError::Producer(_)) {
                answer.log_start_offset = log_start();
            }
            match append_refusal(&error) {
                refusal @ Refusal { code: ErrorCode::OutOfOrderSequenceNumber, .. } => partition
                    .check_undisputed(self.call.config.broker.replica_fetch_wait)
                    .map_or_else(Refusal::from, |()| refusal),
                refusal => refusal,
            }
        })?;
        if let Some(traffic) = self.view.traffic(&partition.name.topic).filter(|_| !appended.duplicate) {
            traffic.received_bytes.fetch_add(header.size() as u64, Ordering::Relaxed);
            traffic.received_records.fetch_add(header.record_count as u64, Ordering::Relaxed);
        }
        (answer.base_offset, answer.log_start_offset) = (appended.base_offset.0, appended.log_start.0);
        if config.timestamp_type == TimestampType::LogAppendTime || appended.duplicate {
            answer.log_append_time_ms = appended.max_timestamp;
        }
        Ok((partition, commit))
    }

    fn partition(&self, topic: &TopicProduceData, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        let name: &str = match self.call.version() {
            13.. => &self.view.image.topic_by_id(Id(topic.topic_id)).ok_or(ErrorCode::UnknownTopicId)?.name,
            _ => &topic.name,
        };
        self.call.check(self.write, name)?;
        self.view.partition(name, index)
    }

    fn check_request(&self, partition: &Partition, header: &Header) -> Result<(), Refusal> {
        Err(if header.codec() == Some(Codec::Zstd) && self.call.version() < 7 {
            Refusal::new(ErrorCode::UnsupportedCompressionType, "zstd needs Produce v7 or later.")
        } else if !(-1..=1).contains(&self.request.acks) {
            ErrorCode::InvalidRequiredAcks.into()
        } else if is_internal_topic(&partition.name.topic) {
            Refusal::new(
                ErrorCode::InvalidTopicException,
                "Only a coordinator may write to an internal topic.",
            )
        } else {
            return Ok(());
        })
    }

    /// The outer error is the transaction coordinator's, and the inner one the log's.
    async fn append(
        &self,
        partition: &Arc<Partition>,
        epoch: LeaderEpoch,
        batch: &Batch,
    ) -> Result<Result<(Appended, Commit), AppendError>, Refusal> {
        let how = if self.call.version() >= 12 { Enrol::Add } else { Enrol::Verify };
        let required = how == Enrol::Add || self.call.config.broker.verify_transactions;
        let mut verified = if required { Verified::No } else { Verified::NotRequired };
        loop {
            verified = match partition.append(epoch, batch, Origin::Client(verified), self.now_ms).await {
                Err(AppendError::Producer(ProducerError::Unverified { since })) => {
                    self.enrol(partition, batch.header.producer, how).await?;
                    Verified::Yes { since, bumps_epochs: how == Enrol::Add }
                }
                result => return Ok(result),
            }
        }
    }

    async fn enrol(&self, partition: &Partition, producer: Producer, how: Enrol) -> Result<(), Refusal> {
        let mut partitions = vec![partition.name.clone()];
        if how == Enrol::Add && !self.enrolled_all.swap(true, Ordering::Relaxed) {
            // The request's other partitions then share this one's sync.
            let all = self
                .request
                .topic_data
                .iter()
                .flat_map(|topic| topic.partition_data.iter().map(move |data| (topic, data.index)));
            let known = all.filter_map(|(topic, index)| self.partition(topic, index).ok());
            partitions.extend(
                known.map(|partition| partition.name.clone()).filter(|name| !is_internal_topic(&name.topic)),
            );
        }
        let id = self.request.transactional_id.as_ref().map(|id| id.to_string()).unwrap_or_default();
        self.call.enrol(Enrolment { id, producer, partitions, how }).await.map_err(|code| match code {
            ErrorCode::TransactionAbortable if self.call.version() >= 11 => code.into(),
            ErrorCode::TransactionAbortable => {
                Refusal::new(ErrorCode::InvalidTxnState, "The partition was not added to the transaction.")
            }
            ErrorCode::ConcurrentTransactions if how == Enrol::Add => code.into(),
            // Every producer retries this one.
            ErrorCode::ConcurrentTransactions
            | ErrorCode::NotCoordinator
            | ErrorCode::CoordinatorNotAvailable => Refusal::new(
                ErrorCode::NotEnoughReplicas,
                format!("The transaction cannot be checked now: {code}."),
            ),
            _ => code.into(),
        })
    }
}

fn batch_refusal(error: &BatchError, answer: &mut PartitionProduceResponse) -> Refusal {
    let code = match error {
        BatchError::Corrupt(_) => ErrorCode::CorruptMessage,
        BatchError::Invalid(_) => ErrorCode::InvalidRecord,
        BatchError::TooLarge { .. } | BatchError::DecompressesTooLarge(_) => ErrorCode::MessageTooLarge,
        BatchError::LogAppendTimeFlag => ErrorCode::InvalidTimestamp,
        BatchError::BadRecords(records) => {
            let describe = |(index, fault): &(i32, BadRecord)| {
                BatchIndexAndErrorMessage::default()
                    .with_batch_index(*index)
                    .with_batch_index_error_message(Some(fault.to_string().into()))
            };
            answer.record_errors = records.iter().map(describe).collect();
            let timestamps = records.iter().any(|(_, fault)| matches!(fault, BadRecord::Timestamp(_)));
            if timestamps { ErrorCode::InvalidTimestamp } else { ErrorCode::InvalidRecord }
        }
    };
    Refusal::new(code, error.to_string())
}
