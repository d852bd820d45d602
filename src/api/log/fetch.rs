//! Fetch. v7 has sessions; v9 checks the leader epoch; v12 detects a diverged log; v13 names topics
//! by id; v16 names the leader in an error.
//!
//! A fetch that finds too little waits on its partitions, and is woken when one has more.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use tokio::time::Instant;

use super::fetch_response;
use super::fetch_session::{TopicKey, Wanted};
use crate::api::prelude::*;
use crate::platform::{FileSlice, Wait, blocking};
use crate::replication::{Partition, View, Watch, log_error_code};
use crate::storage::{Aborted, Bounds, LogError, LogResult, ReadLimits};
use crate::types::{Isolation, LeaderEpoch, Offset};

pub const VERSIONS: Versions = 4..=18;
pub const SHAPE: Shape = shape!(
    replica_id: I32 until 14,
    max_wait_ms: I32,
    min_bytes: I32,
    max_bytes: I32,
    isolation_level: I8,
    session_id: I32 since 7,
    session_epoch: I32 since 7,
    topics: [
        topic: STRING until 12,
        topic_id: UUID since 13,
        partitions: [
            partition: I32,
            current_leader_epoch: I32 since 9,
            fetch_offset: I64,
            last_fetched_epoch: I32 since 12,
            log_start_offset: I64 since 5,
            partition_max_bytes: I32,
            replica_directory_id: UUID since 17 tag 0,
            high_watermark: I64 since 18 tag 1,
        ],
    ],
    forgotten_topics: [topic: STRING until 12, topic_id: UUID since 13, partitions: I32S] since 7,
    rack_id: STRING since 11,
    cluster_id: STRING since 12 tag 0,
    replica_state: {Kind::Struct(shape!(replica_id: I32, replica_epoch: I64))} since 15 tag 1,
);

/// Below this size, copying records costs less than the two extra system calls of `sendfile`.
const COPY_BYTES: usize = 16 << 10;

#[derive(Debug, Default)]
pub(super) enum Records {
    #[default]
    None,
    Copied(Vec<u8>),
    InFile(FileSlice),
}

/// One partition's part of the response.
#[derive(Debug, Default)]
pub(super) struct Answer {
    pub error: Option<ErrorCode>,
    pub bounds: Option<Bounds>,
    pub records: Records,
    pub aborted: Option<Vec<Aborted>>,
    /// Where the client's log and ours part.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// The current epoch, for a client that has an older one.
    pub leader_epoch: Option<LeaderEpoch>,
    more_follows: bool,
}

#[derive(Debug, Clone, Copy)]
struct Limits {
    isolation: Isolation,
    max_bytes: usize,
    from_replica: bool,
}

pub async fn handle(call: &Call, request: FetchRequest) -> Reply {
    let plan = match call.sessions.open(&request, call.version(), Instant::now().into_std()) {
        Ok(plan) => plan,
        Err(code) => return Reply::Ready(fetch_response::write(call, code.code(), 0, Vec::new())),
    };
    let Some(isolation) = Isolation::from_wire(request.isolation_level) else {
        return Reply::Close("a Fetch has an unknown isolation level".into());
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(call.config.broker.fetch_max_bytes);
    let from_replica = request.replica_id.0 >= 0 || request.replica_state.replica_id.0 >= 0;
    let min_bytes =
        if request.max_wait_ms > 0 { (request.min_bytes.max(0) as usize).min(max_bytes) } else { 0 };
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    drop(request);

    let answers =
        gather(call, &plan.wanted, Limits { isolation, max_bytes, from_replica }, min_bytes, deadline).await;
    Reply::Ready(fetch_response::write(call, 0, plan.session_id, call.sessions.close(&plan, answers)))
}

async fn gather(
    call: &Call,
    wanted: &Arc<[Wanted]>,
    limits: Limits,
    min_bytes: usize,
    deadline: Instant,
) -> Vec<Answer> {
    let partitions = || {
        let view = call.replicas.view();
        wanted.iter().filter_map(|wanted| find(&view, wanted).ok()).cloned().collect::<Vec<_>>()
    };
    if min_bytes == 0 {
        for partition in partitions() {
            let _failure_shows_in_the_read = partition.settle().await;
        }
    }
    let (mut watch, mut waited_out) = (None::<Watch>, false);
    loop {
        let answers = read_all(call.replicas.view(), wanted, limits).await;
        let bytes: usize = answers.iter().map(|answer| answer.records.len()).sum();
        let urgent = answers
            .iter()
            .any(|answer| answer.error.is_some() || answer.diverging.is_some() || answer.more_follows);
        if bytes >= min_bytes || urgent || waited_out || answers.is_empty() {
            return answers;
        }
        let Some(watch) = &watch else {
            // Records may have come between the read and this, so it is read once more before waiting.
            watch = Some(Watch::new(partitions()));
            continue;
        };
        drop(answers);
        waited_out = tokio::select! {
            biased;
            () = call.client.hurry.raised() => true,
            () = tokio::time::sleep_until(deadline) => true,
            () = watch.changed() => false,
        };
    }
}

async fn read_all(view: Arc<View>, wanted: &Arc<[Wanted]>, limits: Limits) -> Vec<Answer> {
    if let Some(answers) = try_read_all(&view, wanted, limits, Wait::Never) {
        return answers;
    }
    let wanted = wanted.clone();
    blocking(move || try_read_all(&view, &wanted, limits, Wait::Allowed).expect("this thread may wait")).await
}

/// Fills the response in order. `None` if that would wait for the disk.
fn try_read_all(view: &View, wanted: &[Wanted], limits: Limits, wait: Wait) -> Option<Vec<Answer>> {
    let mut taken = 0;
    let answer = |wanted: &Wanted| {
        let partition = match find(view, wanted) {
            Ok(partition) => partition,
            Err(code) => return Some(Answer { aborted: Some(Vec::new()), ..Answer::failed(code) }),
        };
        let max_bytes = wanted.max_bytes.min(limits.max_bytes.saturating_sub(taken));
        let read_limits = ReadLimits { isolation: limits.isolation, max_bytes, at_least_one: taken == 0 };
        let answer = match check_epoch(partition, wanted, limits.from_replica) {
            Err(code @ (ErrorCode::FencedLeaderEpoch | ErrorCode::NotLeaderOrFollower)) => {
                Answer { leader_epoch: Some(partition.leader_epoch()), ..Answer::failed(code) }
            }
            Err(code) => Answer::failed(code),
            Ok(()) => match read(partition, wanted, read_limits, wait) {
                Err(LogError::WouldBlock) if wait == Wait::Never => return None,
                read => read.unwrap_or_else(|error| Answer::failed(log_error_code(&error))),
            },
        };
        taken += answer.records.len();
        Some(answer)
    };
    wanted.iter().map(answer).collect()
}

fn find<'a>(view: &'a View, wanted: &Wanted) -> Result<&'a Arc<Partition>, ErrorCode> {
    match &wanted.topic {
        TopicKey::Name(name) => view.partition(name, wanted.index),
        TopicKey::Id(id) => view.partition_by_id(*id, wanted.index),
    }
}

fn check_epoch(partition: &Partition, wanted: &Wanted, from_replica: bool) -> Result<(), ErrorCode> {
    let believed = wanted.leader_epoch.max(LeaderEpoch::NONE);
    partition.check_epoch(believed)?;
    // No other broker holds a replica.
    match from_replica {
        true if believed == LeaderEpoch::NONE => Err(ErrorCode::NotLeaderOrFollower),
        true => Err(ErrorCode::UnknownLeaderEpoch),
        false => Ok(()),
    }
}

fn read(partition: &Partition, wanted: &Wanted, limits: ReadLimits, wait: Wait) -> LogResult<Answer> {
    if wanted.last_fetched_epoch.0 >= 0 {
        let bounds = partition.log.bounds()?;
        let end =
            partition.log.end_of_epoch(wanted.last_fetched_epoch).filter(|_| wanted.offset >= bounds.start);
        let (epoch, end) = end.ok_or(LogError::OutOfRange)?;
        if epoch < wanted.last_fetched_epoch || end < wanted.offset {
            return Ok(Answer { bounds: Some(bounds), diverging: Some((epoch, end)), ..Answer::default() });
        }
    }
    let read = partition.log.read(wanted.offset, limits, wait)?;
    let records = match read.records {
        None => Records::None,
        // If the copy fails, so will the send, and the client fetches again.
        Some(slice) if slice.len <= COPY_BYTES => {
            slice.to_vec(wait).map_or(Records::InFile(slice), Records::Copied)
        }
        Some(slice) => Records::InFile(slice),
    };
    Ok(Answer {
        bounds: Some(read.bounds),
        records,
        aborted: read.aborted,
        more_follows: read.more_follows,
        ..Answer::default()
    })
}

impl Answer {
    /// A full response lists these last, as Kafka's does.
    pub fn is_unknown(&self) -> bool {
        matches!(self.error, Some(ErrorCode::UnknownTopicOrPartition | ErrorCode::UnknownTopicId))
    }

    fn failed(code: ErrorCode) -> Self {
        Self { error: Some(code), ..Self::default() }
    }
}

impl Records {
    pub fn len(&self) -> usize {
        match self {
            Self::None => 0,
            Self::Copied(bytes) => bytes.len(),
            Self::InFile(slice) => slice.len,
        }
    }
}
