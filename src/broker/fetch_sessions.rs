//! Incremental fetch sessions (KIP-227). The broker remembers a client's partitions, so that requests and
//! responses need to name only those that have changed.
//!
//! The cache is capped in sessions and in bytes, and only an idle session is evicted to make room. A client
//! that is not given a session keeps sending full requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::BrokerConfig;
use crate::platform::IdGenerator;
use crate::protocol::ErrorCode;
use crate::replication::{FetchPartition, PartitionFetchResult, TopicKey};

/// A session that has been unused for this long may be evicted to make room for another.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
/// The memory that one partition in a session is counted as, not including its topic's name.
const PARTITION_OVERHEAD_BYTES: usize = 128;
/// The session id that stands for no session.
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

/// The partitions that one Fetch is to read, and the session that it belongs to.
#[derive(Debug)]
pub(super) struct FetchContext {
    /// 0 if the fetch has no session.
    pub session_id: i32,
    /// All of the session's partitions, including those that the request did not name, in reading order.
    pub partitions: Arc<[FetchPartition]>,
    /// The session epoch that the client's next request must carry.
    next_epoch: i32,
}

/// What the broker remembers between one client's fetches.
#[derive(Debug)]
struct FetchSession {
    /// The session epoch that the next request must carry.
    next_epoch: i32,
    uses_topic_ids: bool,
    last_used_at: Instant,
    /// The session's share of `max.incremental.fetch.session.cache.bytes`.
    bytes: usize,
    partitions: Arc<[FetchPartition]>,
}

/// All of this broker's fetch sessions.
#[derive(Debug)]
pub(super) struct FetchSessionCache {
    max_sessions: usize,
    max_bytes: usize,
    cache: Mutex<CachedSessions>,
}

/// The part of the cache that its lock guards.
#[derive(Debug)]
struct CachedSessions {
    by_id: HashMap<i32, FetchSession>,
    /// The sum of the sessions' `bytes`.
    bytes: usize,
    ids: IdGenerator,
}

impl CachedSessions {
    fn remove(&mut self, id: i32) -> Option<FetchSession> {
        self.by_id.remove(&id).inspect(|session| self.bytes -= session.bytes)
    }
}

impl FetchSessionCache {
    pub fn new(config: &BrokerConfig) -> Self {
        let cache =
            Mutex::new(CachedSessions { by_id: HashMap::new(), bytes: 0, ids: IdGenerator::from_os() });
        Self { max_sessions: config.fetch_session_slots, max_bytes: config.fetch_session_bytes, cache }
    }

    /// Starts, continues or ends the request's session, and returns the partitions to read. A session whose
    /// last partition is forgotten ends too. An error applies to the whole fetch, and makes the client start
    /// again with a full request.
    pub(super) fn new_context(
        &self,
        request: SessionRequest,
        now: Instant,
    ) -> Result<FetchContext, ErrorCode> {
        let SessionRequest { session_id: id, session_epoch: epoch, uses_topic_ids: uses_ids, .. } = request;
        // This is a full request. It ends the client's old session, and epoch 0 also asks for a new one.
        if epoch == 0 || epoch == -1 {
            if id != NO_SESSION {
                self.cache.lock().remove(id);
            }
            let context = FetchContext {
                session_id: NO_SESSION,
                partitions: merge_partitions(&[], request),
                next_epoch: 1,
            };
            let session_id =
                if epoch == 0 { self.store_session(None, &context, uses_ids, now) } else { None };
            return Ok(FetchContext { session_id: session_id.unwrap_or(NO_SESSION), ..context });
        }
        let before = match self.cache.lock().by_id.get(&id) {
            None => return Err(ErrorCode::FetchSessionIdNotFound),
            Some(session) if session.next_epoch != epoch => return Err(ErrorCode::InvalidFetchSessionEpoch),
            Some(session) if session.uses_topic_ids != uses_ids => {
                return Err(ErrorCode::FetchSessionTopicIdError);
            }
            Some(session) => session.partitions.clone(),
        };
        let context = FetchContext {
            session_id: id,
            partitions: merge_partitions(&before, request),
            next_epoch: epoch.checked_add(1).unwrap_or(1),
        };
        if context.partitions.is_empty() {
            self.cache.lock().remove(id);
            return Ok(FetchContext { session_id: NO_SESSION, ..context });
        }
        // A session that outgrows the cache is dropped, and its client starts over with a full request.
        self.store_session(Some(id), &context, uses_ids, now)
            .ok_or(ErrorCode::FetchSessionIdNotFound)
            .map(|_| context)
    }

    /// Stores a session under `id`, or under a new random id for `None`, and returns that id. Idle sessions
    /// are evicted as needed, the least recently used first. Returns `None` if there is still no room, and
    /// the session that had `id` is then gone.
    fn store_session(
        &self,
        id: Option<i32>,
        context: &FetchContext,
        uses_topic_ids: bool,
        last_used_at: Instant,
    ) -> Option<i32> {
        let name_bytes = |partition: &FetchPartition| match &partition.topic {
            TopicKey::Name(name) => name.len(),
            TopicKey::Id(_) => 0,
        };
        let bytes =
            context.partitions.iter().map(|partition| PARTITION_OVERHEAD_BYTES + name_bytes(partition)).sum();
        let mut cache = self.cache.lock();
        id.and_then(|id| cache.remove(id));
        if bytes > self.max_bytes {
            return None;
        }
        while cache.by_id.len() >= self.max_sessions || cache.bytes + bytes > self.max_bytes {
            let (oldest, session) = cache.by_id.iter().min_by_key(|(_, session)| session.last_used_at)?;
            let oldest =
                (last_used_at.duration_since(session.last_used_at) >= EVICTABLE_AFTER).then_some(*oldest)?;
            cache.remove(oldest);
        }
        let id = id.unwrap_or_else(|| {
            loop {
                let id = cache.ids.next_id().0.as_u128() as i32 & i32::MAX;
                if id != NO_SESSION && !cache.by_id.contains_key(&id) {
                    break id;
                }
            }
        });
        cache.bytes += bytes;
        cache.by_id.insert(
            id,
            FetchSession {
                next_epoch: context.next_epoch,
                uses_topic_ids,
                last_used_at,
                bytes,
                partitions: context.partitions.clone(),
            },
        );
        Some(id)
    }

    /// Records in the session what a fetch has read, and returns the results that belong in the response,
    /// each with its position in the context's partitions. `results` must have one entry for each of those
    /// partitions, in order.
    ///
    /// In a session, a partition is left out if it has no records, error, diverging epoch or preferred read
    /// replica, and its high watermark and log start offset are those that were last sent. Partitions that
    /// returned records move to the back of the session, so that busy partitions cannot starve the others.
    pub(super) fn update_session(
        &self,
        context: &FetchContext,
        results: Vec<PartitionFetchResult>,
    ) -> Vec<(usize, PartitionFetchResult)> {
        let mut results: Vec<_> = results.into_iter().enumerate().collect();
        // In a full response, Kafka lists unknown and forbidden partitions last.
        if context.session_id == NO_SESSION || context.next_epoch == 1 {
            results.sort_by_key(|(_, fetched)| fetched.is_unknown_or_forbidden());
        }
        if context.session_id == NO_SESSION {
            return results;
        }
        let last_sent = |fetched: &PartitionFetchResult| {
            fetched.offsets.map(|offsets| (offsets.high_watermark, offsets.log_start_offset))
        };
        let mut reordered: Vec<_> = results.iter().collect();
        reordered.sort_by_key(|(_, fetched)| fetched.record_bytes() > 0);
        let reordered = reordered
            .into_iter()
            .map(|(position, fetched)| FetchPartition {
                last_sent: last_sent(fetched),
                ..context.partitions[*position].clone()
            })
            .collect();
        // If a later request has advanced the session meanwhile, its partitions must not be overwritten.
        if let Some(session) = self
            .cache
            .lock()
            .by_id
            .get_mut(&context.session_id)
            .filter(|session| session.next_epoch == context.next_epoch)
        {
            session.partitions = reordered;
        }
        results.retain(|(position, fetched)| {
            fetched.record_bytes() > 0
                || fetched.error.is_some()
                || fetched.diverging_epoch.is_some()
                || fetched.preferred_read_replica.is_some()
                || context.partitions[*position].last_sent != last_sent(fetched)
        });
        results
    }
}

/// A session's partitions after `request` has added, updated and forgotten some. A partition that is updated
/// keeps its place in the order, and the offsets that were last sent for it.
fn merge_partitions(before: &[FetchPartition], request: SessionRequest) -> Arc<[FetchPartition]> {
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
        all.retain(|partition| !forgotten.contains(&(partition.topic.clone(), partition.index)));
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
        let sessions = FetchSessionCache::new(&Config::with(&limits).broker);
        let start = Instant::now();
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
            sessions
                .new_context(request, start + Duration::from_secs(seconds))
                .map(|context| context.session_id)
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
