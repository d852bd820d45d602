//! Fetch. v7 has sessions; v9 checks the leader epoch; v12 detects a diverged log; v13 names topics
//! by id; v16 names the leader in an error.
//!
//! A fetch that finds too little waits on its partitions, and is woken when one has more. A follower's
//! fetch also tells the leader how far that follower has come.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use kafka_protocol::messages::FetchRequest;
use tokio::time::Instant;

use super::fetch_response;
use super::fetch_session::{TopicKey, Wanted};
use crate::api::endpoints::leader_hint;
use crate::api::prelude::*;
use crate::config::Side;
use crate::metadata::QuotaKind;
use crate::network::Sender;
use crate::platform::{FileSlice, Wait, blocking};
use crate::replication::{Fetched, Partition, View, Watch, log_error_code};
use crate::storage::{Aborted, Bounds, LogError, LogResult, Purges, ReadLimits};
use crate::types::{Isolation, LeaderEpoch, NodeId, Offset};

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

/// One partition's part of the response.
#[derive(Debug, Default)]
pub(super) struct Answer {
    pub error: Option<ErrorCode>,
    pub bounds: Option<Bounds>,
    pub records: Option<FileSlice>,
    pub aborted: Option<Vec<Aborted>>,
    /// Where the client's log and ours part.
    pub diverging: Option<(LeaderEpoch, Offset)>,
    /// For a client that has come to the wrong broker, or has an older epoch.
    pub leader: Option<(NodeId, LeaderEpoch)>,
    /// For a follower that may have missed a tombstone or a marker.
    pub purges: Option<Purges>,
    more_follows: bool,
    is_throttled: bool,
}

#[derive(Debug, Clone, Copy)]
struct Limits {
    isolation: Isolation,
    max_bytes: usize,
    replica: Option<Replica>,
    /// What each topic takes, unless nothing could be refused.
    read: Option<Right>,
}

/// Who claims to be a follower. The epoch is `None` unless that is believed.
#[derive(Debug, Clone, Copy)]
struct Replica {
    node: NodeId,
    broker_epoch: Option<i64>,
}

pub async fn handle(call: &Call, request: FetchRequest, read: Right, act_as_node: Right) -> Reply {
    let replica = replica(call, &request);
    let allowance = replica.is_none().then(|| call.allowance(QuotaKind::Fetch)).flatten();
    // A client that is over its quota gets nothing, also on a new connection. That must not cost it its session.
    let is_throttled = allowance.is_some_and(|allowance| call.spend(allowance, 0.0));
    if is_throttled && request.session_epoch <= 0 && request.session_id == 0 {
        return Reply::Ready(fetch_response::write(call, 0, 0, Vec::new()));
    }
    let plan = match call.sessions.open(&request, call.version(), Instant::now().into_std()) {
        Ok(plan) => plan,
        Err(code) => return Reply::Ready(fetch_response::write(call, code.code(), 0, Vec::new())),
    };
    let Some(isolation) = Isolation::from_wire(request.isolation_level) else {
        return Reply::Close("a Fetch has an unknown isolation level".into());
    };
    let max_bytes = (request.max_bytes.max(0) as usize).min(call.config.broker.fetch_max_bytes);
    let max_bytes = allowance.map_or(max_bytes, |allowance| max_bytes.min(call.quotas.burst(allowance)));
    if is_throttled {
        return Reply::Ready(fetch_response::write(call, 0, plan.session_id, Vec::new()));
    }
    if replica.is_some()
        && !call.admits_as_node(&call.client, Sender::read(&call.header).as_ref(), act_as_node)
    {
        let answers =
            plan.wanted.iter().map(|_| Answer::unknown(ErrorCode::TopicAuthorizationFailed)).collect();
        return Reply::Ready(fetch_response::write(
            call,
            0,
            plan.session_id,
            call.sessions.close(&plan, answers),
        ));
    }
    let limits = Limits {
        isolation: if replica.is_some() { Isolation::Replica } else { isolation },
        max_bytes,
        replica,
        read: (replica.is_none() && call.subject().is_checked()).then_some(read),
    };
    let min_bytes =
        if request.max_wait_ms > 0 { (request.min_bytes.max(0) as usize).min(max_bytes) } else { 0 };
    let deadline = Instant::now() + Duration::from_millis(request.max_wait_ms.max(0) as u64);
    drop(request);

    if let Some(replica) = replica {
        note_progress(&call.replicas.view(), &plan.wanted, replica);
    }
    let answers = gather(call, &plan.wanted, limits, min_bytes, deadline).await;
    if replica.is_none() {
        count_sent(&call.replicas.view(), &plan.wanted, &answers);
    }
    if let Some(allowance) = allowance {
        call.spend(allowance, answers.iter().map(|answer| answer.record_bytes()).sum::<usize>() as f64);
    }
    Reply::Ready(fetch_response::write(call, 0, plan.session_id, call.sessions.close(&plan, answers)))
}

fn count_sent(view: &View, wanted: &[Wanted], answers: &[Answer]) {
    for (wanted, answer) in wanted.iter().zip(answers).filter(|(_, answer)| answer.record_bytes() > 0) {
        if let Some(traffic) = find(view, wanted).ok().and_then(|it| view.traffic(&it.name.topic)) {
            traffic.sent_bytes.fetch_add(answer.record_bytes() as u64, Ordering::Relaxed);
        }
    }
}

fn replica(call: &Call, request: &FetchRequest) -> Option<Replica> {
    let (node, epoch) = (
        NodeId(request.replica_id.0.max(request.replica_state.replica_id.0)),
        request.replica_state.replica_epoch,
    );
    (node.0 >= 0).then(|| {
        // This broker may not have heard of the latest registration yet, but an earlier one is over (KIP-903).
        let image = &call.replicas.view().image;
        let is_current = image.brokers.get(&node).is_some_and(|broker| broker.epoch <= epoch);
        // A broker in a copy of this cluster can have the same id and the same epoch.
        let is_registered = Sender::is_registered(Sender::read(&call.header).as_ref(), image);
        let is_believed =
            is_current && is_registered && call.client.listener == call.config.cluster.peer_listener;
        Replica { node, broker_epoch: is_believed.then_some(epoch) }
    })
}

fn note_progress(view: &View, wanted: &[Wanted], replica: Replica) {
    let (Replica { node, broker_epoch: Some(broker_epoch) }, now) = (replica, Instant::now().into_std())
    else {
        return;
    };
    let is_active = view.image.active_broker(node).is_some_and(|broker| broker.epoch == broker_epoch);
    for wanted in wanted {
        if let Ok(partition) = find(view, wanted)
            && partition.leader_epoch() == Ok(wanted.leader_epoch)
            && let Ok(bounds) = partition.log.bounds()
            && (bounds.start..=bounds.end).contains(&wanted.offset)
            && matches!(diverges(partition, wanted), Ok(None))
        {
            let fetched =
                Fetched { node, broker_epoch, is_active, start: wanted.log_start, end: wanted.offset };
            partition.on_fetch(wanted.leader_epoch, fetched, now);
        }
    }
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
        let found =
            wanted.iter().enumerate().filter_map(|(place, it)| Some((place, find(&view, it).ok()?.clone())));
        found.collect::<Vec<_>>()
    };
    if min_bytes == 0 {
        for (_, partition) in partitions() {
            let _failure_shows_in_the_read = partition.settle().await;
        }
    }
    let (mut watch, mut waited_out) = (None::<Watch>, false);
    loop {
        let answers = read_all(call, wanted, limits).await;
        let bytes: usize = answers.iter().map(Answer::record_bytes).sum();
        if bytes >= min_bytes || answers.iter().any(Answer::is_urgent) || waited_out || answers.is_empty() {
            let throttled =
                answers.iter().filter(|answer| answer.is_throttled).map(|answer| answer.record_bytes());
            if let bytes @ 1.. = throttled.sum() {
                call.replicas.leader_throttle.spend(bytes);
            }
            return answers;
        }
        let Some(watch) = &watch else {
            // Records may have come between the read and this, so it is read once more before waiting.
            watch = Some(Watch::new(partitions(), limits.replica.is_some()));
            continue;
        };
        let sizes = answers.into_iter().map(|answer| answer.record_bytes()).collect();
        waited_out = tokio::select! {
            biased;
            () = call.client.hurry.raised() => true,
            () = tokio::time::sleep_until(deadline) => true,
            () = await_enough(call, wanted, limits, watch, sizes, min_bytes) => false,
        };
    }
}

/// Resolves once the partitions seem to hold `min_bytes`. It reads only those that change, whose `sizes` it keeps.
async fn await_enough(
    call: &Call,
    wanted: &[Wanted],
    limits: Limits,
    watch: &Watch,
    mut sizes: Vec<usize>,
    min_bytes: usize,
) {
    let mut bytes: usize = sizes.iter().sum();
    loop {
        let places = watch.changed().await;
        if min_bytes <= 1 {
            return;
        }
        let changed = places.iter().map(|place| wanted[*place].clone()).collect();
        for (place, answer) in places.into_iter().zip(read_all(call, &changed, limits).await) {
            bytes =
                bytes - std::mem::replace(&mut sizes[place], answer.record_bytes()) + answer.record_bytes();
            if bytes >= min_bytes || answer.is_urgent() {
                return;
            }
        }
    }
}

async fn read_all(call: &Call, wanted: &Arc<[Wanted]>, limits: Limits) -> Vec<Answer> {
    if let Some(answers) = try_read_all(call, wanted, limits, Wait::Never) {
        return answers;
    }
    let (call, wanted) = (call.clone(), wanted.clone());
    blocking(move || try_read_all(&call, &wanted, limits, Wait::Allowed).expect("this thread may wait")).await
}

/// Fills the response in order. `None` if that would wait for the disk.
fn try_read_all(call: &Call, wanted: &[Wanted], limits: Limits, wait: Wait) -> Option<Vec<Answer>> {
    let (replicas, view, mut taken, mut throttled) = (&call.replicas, call.replicas.view(), 0, 0);
    let answer = |wanted: &Wanted| {
        if let Some(Err(code)) = limits.read.and_then(|read| Some(call.check(read, name(&view, wanted)?))) {
            return Some(Answer::unknown(code));
        }
        let partition =
            match find(&view, wanted).and_then(|it| check(&view, it, wanted, limits.replica).map(|()| it)) {
                Ok(partition) => partition,
                Err(code) => return Some(Answer::misdirected(&view, wanted, code)),
            };
        let rate = limits.replica.and_then(|replica| view.throttle(Side::Leader, partition, replica.node));
        let allowance = rate.map_or(usize::MAX, |rate| {
            replicas.leader_throttle.allowance(rate, Instant::now().into_std()).saturating_sub(throttled)
        });
        let max_bytes = wanted.max_bytes.min(limits.max_bytes.saturating_sub(taken)).min(allowance);
        let read_limits =
            ReadLimits { isolation: limits.isolation, max_bytes, at_least_one: taken == 0 && allowance > 0 };
        let answer = match read(partition, wanted, read_limits, wait) {
            Err(LogError::WouldBlock) if wait == Wait::Never => return None,
            // A follower needs the log's start, to begin again there.
            Err(LogError::OutOfRange) if limits.replica.is_some() => {
                Answer { bounds: partition.log.bounds().ok(), ..Answer::failed(ErrorCode::OffsetOutOfRange) }
            }
            Err(LogError::OutOfRange) => {
                let disputed = partition.check_undisputed(call.config.broker.replica_fetch_wait).err();
                Answer::failed(disputed.unwrap_or(ErrorCode::OffsetOutOfRange))
            }
            read => read.unwrap_or_else(|error| Answer::failed(log_error_code(&error))),
        };
        // What was read counts only if the leader has not changed meanwhile, and cut its log.
        if let Err(code) = check(&view, partition, wanted, limits.replica) {
            return Some(Answer::misdirected(&view, wanted, code));
        }
        taken += answer.record_bytes();
        throttled += rate.map_or(0, |_| answer.record_bytes());
        Some(Answer { is_throttled: rate.is_some(), ..answer })
    };
    wanted.iter().map(answer).collect()
}

fn name<'a>(view: &'a View, wanted: &'a Wanted) -> Option<&'a str> {
    match &wanted.topic {
        TopicKey::Name(name) => Some(name),
        TopicKey::Id(id) => view.image.topic_by_id(*id).map(|topic| &*topic.name),
    }
}

fn find<'a>(view: &'a View, wanted: &Wanted) -> Result<&'a Arc<Partition>, ErrorCode> {
    match &wanted.topic {
        TopicKey::Name(name) => view.partition(name, wanted.index),
        TopicKey::Id(id) => view.partition_by_id(*id, wanted.index),
    }
}

fn check(
    view: &View,
    partition: &Partition,
    wanted: &Wanted,
    replica: Option<Replica>,
) -> Result<(), ErrorCode> {
    let believed = wanted.leader_epoch.max(LeaderEpoch::NONE);
    partition.check_epoch(believed)?;
    let is_follower = |replica: Replica| {
        let state = view.image.partition(&partition.name.topic, wanted.index);
        replica.broker_epoch.is_some()
            && replica.node != view.node
            && state.is_some_and(|it| it.replicas.contains(&replica.node))
    };
    match replica {
        Some(_) if believed == LeaderEpoch::NONE => Err(ErrorCode::NotLeaderOrFollower),
        Some(replica) if !is_follower(replica) => Err(ErrorCode::UnknownLeaderEpoch),
        _ => Ok(()),
    }
}

/// Where the client's log and ours part, if they do (KIP-595).
fn diverges(partition: &Partition, wanted: &Wanted) -> LogResult<Option<(LeaderEpoch, Offset)>> {
    if wanted.last_fetched_epoch.0 < 0 {
        return Ok(None);
    }
    let start = partition.log.bounds()?.start;
    let end = partition.log.end_of_epoch(wanted.last_fetched_epoch).filter(|_| wanted.offset >= start);
    let (epoch, end) = end.ok_or(LogError::OutOfRange)?;
    Ok((epoch < wanted.last_fetched_epoch || end < wanted.offset).then_some((epoch, end)))
}

fn read(partition: &Partition, wanted: &Wanted, limits: ReadLimits, wait: Wait) -> LogResult<Answer> {
    if let diverging @ Some(_) = diverges(partition, wanted)? {
        return Ok(Answer { bounds: Some(partition.log.bounds()?), diverging, ..Answer::default() });
    }
    let read = partition.log.read(wanted.offset, limits, wait)?;
    let is_follower = limits.isolation == Isolation::Replica;
    Ok(Answer {
        bounds: Some(read.bounds),
        records: read.records,
        purges: is_follower.then(|| partition.log.purges()).filter(|purges| wanted.offset < purges.end),
        aborted: read.aborted,
        more_follows: read.more_follows,
        ..Answer::default()
    })
}

impl Answer {
    pub fn record_bytes(&self) -> usize {
        self.records.as_ref().map_or(0, |slice| slice.len)
    }

    /// Whether it is to be sent at once, however few records the response has.
    fn is_urgent(&self) -> bool {
        self.error.is_some() || self.diverging.is_some() || self.more_follows
    }

    /// A full response lists these last, as Kafka's does.
    pub fn is_unknown(&self) -> bool {
        matches!(
            self.error,
            Some(
                ErrorCode::UnknownTopicOrPartition
                    | ErrorCode::UnknownTopicId
                    | ErrorCode::TopicAuthorizationFailed
            )
        )
    }

    fn misdirected(view: &View, wanted: &Wanted, code: ErrorCode) -> Self {
        let answer = Self {
            leader: name(view, wanted).and_then(|name| leader_hint(view, name, wanted.index, code)),
            ..Self::failed(code)
        };
        Self { aborted: answer.is_unknown().then(Vec::new), ..answer }
    }

    fn unknown(code: ErrorCode) -> Self {
        Self { aborted: Some(Vec::new()), ..Self::failed(code) }
    }

    fn failed(code: ErrorCode) -> Self {
        Self { error: Some(code), ..Self::default() }
    }
}
