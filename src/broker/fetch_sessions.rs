//! Incremental fetch sessions (KIP-227): the broker remembers a client's partitions, so that requests
//! and responses name only those that changed.
//!
//! Sessions are capped in number and in bytes. A client that gets none simply sends full requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::BrokerConfig;
use crate::platform::Ids;
use crate::protocol::ErrorCode;
use crate::replication::{FetchPartition, FetchedPartition, TopicKey};

/// A session that has been unused for this long makes room for a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
const PARTITION_BYTES: usize = 128;
const NO_SESSION: i32 = 0;

/// The part of a fetch that says which partitions to read.
#[derive(Debug, Default)]
pub struct SessionRequest {
    /// 0 if the client has no session.
    pub session_id: i32,
    /// 0 starts a new session, -1 asks for none, and any other value continues the session `session_id`.
    pub session_epoch: i32,
    /// Whether topics are named by id. A session cannot change that.
    pub uses_topic_ids: bool,
    /// The partitions to add to the session, or whose fetch offsets have changed.
    pub partitions: Vec<FetchPartition>,
    /// The partitions to remove from the session.
    pub forgotten: Vec<(TopicKey, Vec<i32>)>,
}

/// What one request is to read.
#[derive(Debug)]
pub(super) struct Plan {
    pub session_id: i32,
    pub wanted: Arc<[FetchPartition]>,
    next_epoch: i32,
}

#[derive(Debug)]
struct Session {
    next_epoch: i32,
    uses_ids: bool,
    used_at: Instant,
    bytes: usize,
    wanted: Arc<[FetchPartition]>,
}

#[derive(Debug)]
pub(super) struct FetchSessionCache {
    max_sessions: usize,
    max_bytes: usize,
    cache: Mutex<Cache>,
}

#[derive(Debug)]
struct Cache {
    by_id: HashMap<i32, Session>,
    bytes: usize,
    ids: Ids,
}

impl Cache {
    fn remove(&mut self, id: i32) -> Option<Session> {
        self.by_id.remove(&id).inspect(|session| self.bytes -= session.bytes)
    }
}

impl FetchSessionCache {
    pub fn new(config: &BrokerConfig) -> Self {
        let cache = Mutex::new(Cache { by_id: HashMap::new(), bytes: 0, ids: Ids::from_os() });
        Self { max_sessions: config.fetch_session_slots, max_bytes: config.fetch_session_bytes, cache }
    }

    pub(super) fn open(&self, request: SessionRequest, now: Instant) -> Result<Plan, ErrorCode> {
        let SessionRequest { session_id: id, session_epoch: epoch, uses_topic_ids: uses_ids, .. } = request;
        // Epoch 0 replaces the session with a new one, and -1 ends it.
        if epoch == 0 || epoch == -1 {
            if id != NO_SESSION {
                self.cache.lock().remove(id);
            }
            let plan = Plan { session_id: NO_SESSION, wanted: merge(&[], request), next_epoch: 1 };
            let session_id = if epoch == 0 { self.store(None, &plan, uses_ids, now) } else { None };
            return Ok(Plan { session_id: session_id.unwrap_or(NO_SESSION), ..plan });
        }
        let before = match self.cache.lock().by_id.get(&id) {
            None => return Err(ErrorCode::FetchSessionIdNotFound),
            Some(session) if session.next_epoch != epoch => return Err(ErrorCode::InvalidFetchSessionEpoch),
            Some(session) if session.uses_ids != uses_ids => return Err(ErrorCode::FetchSessionTopicIdError),
            Some(session) => session.wanted.clone(),
        };
        let plan = Plan {
            session_id: id,
            wanted: merge(&before, request),
            next_epoch: epoch.checked_add(1).unwrap_or(1),
        };
        if plan.wanted.is_empty() {
            self.cache.lock().remove(id);
            return Ok(Plan { session_id: NO_SESSION, ..plan });
        }
        // A session that outgrows the cache is dropped, and its client starts over with a full request.
        self.store(Some(id), &plan, uses_ids, now).ok_or(ErrorCode::FetchSessionIdNotFound).map(|_| plan)
    }

    /// Returns the session's id, unless there is no room.
    fn store(&self, id: Option<i32>, plan: &Plan, uses_ids: bool, used_at: Instant) -> Option<i32> {
        let name_bytes =
            |wanted: &FetchPartition| if let TopicKey::Name(name) = &wanted.topic { name.len() } else { 0 };
        let bytes = plan.wanted.iter().map(|wanted| PARTITION_BYTES + name_bytes(wanted)).sum();
        let mut cache = self.cache.lock();
        id.and_then(|id| cache.remove(id));
        if bytes > self.max_bytes {
            return None;
        }
        while cache.by_id.len() >= self.max_sessions || cache.bytes + bytes > self.max_bytes {
            let (oldest, session) = cache.by_id.iter().min_by_key(|(_, session)| session.used_at)?;
            let oldest = (used_at.duration_since(session.used_at) >= EVICTABLE_AFTER).then_some(*oldest)?;
            cache.remove(oldest);
        }
        let id = id.unwrap_or_else(|| {
            loop {
                let id = cache.ids.draw().0.as_u128() as i32 & i32::MAX;
                if id != NO_SESSION && !cache.by_id.contains_key(&id) {
                    break id;
                }
            }
        });
        cache.bytes += bytes;
        cache.by_id.insert(
            id,
            Session { next_epoch: plan.next_epoch, uses_ids, used_at, bytes, wanted: plan.wanted.clone() },
        );
        Some(id)
    }

    /// Keeps the answers that are news to the client, and notes them. Partitions that returned records
    /// move to the back, so that busy ones cannot starve the rest.
    ///
    /// Each result comes back with its position in the plan.
    pub(super) fn close(
        &self,
        plan: &Plan,
        answers: Vec<FetchedPartition>,
    ) -> Vec<(usize, FetchedPartition)> {
        let mut answers: Vec<_> = answers.into_iter().enumerate().collect();
        if plan.session_id == NO_SESSION || plan.next_epoch == 1 {
            answers.sort_by_key(|(_, answer)| answer.is_unknown_or_forbidden());
        }
        if plan.session_id == NO_SESSION {
            return answers;
        }
        let last_sent =
            |answer: &FetchedPartition| answer.offsets.map(|bounds| (bounds.high_watermark, bounds.start));
        let mut next: Vec<_> = answers.iter().collect();
        next.sort_by_key(|(_, answer)| answer.record_bytes() > 0);
        let next = next
            .into_iter()
            .map(|(position, answer)| FetchPartition {
                last_sent: last_sent(answer),
                ..plan.wanted[*position].clone()
            })
            .collect();
        if let Some(session) =
            self.cache.lock().by_id.get_mut(&plan.session_id).filter(|it| it.next_epoch == plan.next_epoch)
        {
            session.wanted = next;
        }
        answers.retain(|(position, answer)| {
            answer.record_bytes() > 0
                || answer.error.is_some()
                || answer.diverging_epoch.is_some()
                || plan.wanted[*position].last_sent != last_sent(answer)
        });
        answers
    }
}

/// A session's partitions after a request. One that is named again keeps its place.
fn merge(before: &[FetchPartition], request: SessionRequest) -> Arc<[FetchPartition]> {
    let mut all = before.to_vec();
    let key = |partition: &FetchPartition| (partition.topic.clone(), partition.index);
    let mut positions: HashMap<_, _> = all.iter().map(key).zip(0..).collect();
    for partition in request.partitions {
        let position = *positions.entry(key(&partition)).or_insert(all.len());
        match all.get_mut(position) {
            Some(known) => *known = FetchPartition { last_sent: known.last_sent, ..partition },
            None => all.push(partition),
        }
    }
    let mut forgotten = HashSet::new();
    for (topic, indexes) in request.forgotten.into_iter().filter(|_| !before.is_empty()) {
        forgotten.extend(indexes.into_iter().map(|index| (topic.clone(), index)));
    }
    if !forgotten.is_empty() {
        all.retain(|wanted| !forgotten.contains(&(wanted.topic.clone(), wanted.index)));
    }
    all.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;
    use crate::types::{Id, LeaderEpoch, Offset};

    #[test]
    fn only_an_idle_session_makes_room_and_only_for_one_that_fits() {
        let limits = [
            ("max.incremental.fetch.session.cache.slots", "1"),
            ("max.incremental.fetch.session.cache.bytes", "200"),
        ];
        let (sessions, start) = (FetchSessionCache::new(&Config::with(&limits).broker), Instant::now());
        let fetch = |id, epoch, partitions, seconds| {
            let partitions = (0..partitions).map(|index| FetchPartition {
                topic: TopicKey::Id(Id::NONE),
                index,
                fetch_offset: Offset(0),
                log_start_offset: Offset::NONE,
                max_bytes: 0,
                current_leader_epoch: LeaderEpoch::NONE,
                last_fetched_epoch: LeaderEpoch::NONE,
                last_sent: None,
            });
            let request = SessionRequest {
                session_id: id,
                session_epoch: epoch,
                partitions: partitions.collect(),
                ..SessionRequest::default()
            };
            sessions.open(request, start + Duration::from_secs(seconds)).map(|plan| plan.session_id)
        };
        let first = fetch(0, 0, 1, 0).unwrap();
        assert_eq!(
            [fetch(0, 0, 1, 119), fetch(0, 0, 2, 200), fetch(first, 1, 1, 200)],
            [Ok(NO_SESSION), Ok(NO_SESSION), Ok(first)]
        );
        assert_ne!(fetch(0, 0, 1, 320), Ok(NO_SESSION));
        assert_eq!(fetch(first, 2, 1, 320), Err(ErrorCode::FetchSessionIdNotFound));
    }
}
