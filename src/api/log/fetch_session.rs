//! Incremental fetch sessions (KIP-227): the broker remembers a client's partitions, so that requests
//! and responses name only those that changed.
//!
//! Sessions are capped in number and in bytes. A client that gets none simply sends full requests.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::FetchRequest;
use parking_lot::Mutex;

use super::fetch::Answer;
use crate::config::BrokerConfig;
use crate::platform::Ids;
use crate::protocol::ErrorCode;
use crate::types::{Id, LeaderEpoch, Offset, TopicId, TopicName};

/// A session that has been unused for this long makes room for a new one.
const EVICTABLE_AFTER: Duration = Duration::from_secs(120);
const PARTITION_BYTES: usize = 128;
const NO_SESSION: i32 = 0;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum TopicKey {
    /// Clipped, because it is hashed for each partition. A name that is too long is unknown either way.
    Name(Arc<str>),
    Id(TopicId),
}

#[derive(Debug, Clone)]
pub(super) struct Wanted {
    pub topic: TopicKey,
    pub index: i32,
    pub offset: Offset,
    /// A follower's own.
    pub log_start: Offset,
    pub max_bytes: usize,
    pub leader_epoch: LeaderEpoch,
    pub last_fetched_epoch: LeaderEpoch,
    /// The high watermark and log start that the client was last told.
    told: Option<(Offset, Offset)>,
}

/// What one request is to read.
#[derive(Debug)]
pub(super) struct Plan {
    pub session_id: i32,
    pub wanted: Arc<[Wanted]>,
    next_epoch: i32,
}

#[derive(Debug)]
struct Session {
    next_epoch: i32,
    uses_ids: bool,
    used_at: Instant,
    bytes: usize,
    wanted: Arc<[Wanted]>,
}

#[derive(Debug)]
pub struct Sessions {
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

impl Sessions {
    pub fn new(config: &BrokerConfig) -> Self {
        let cache = Mutex::new(Cache { by_id: HashMap::new(), bytes: 0, ids: Ids::from_os() });
        Self { max_sessions: config.fetch_session_slots, max_bytes: config.fetch_session_bytes, cache }
    }

    pub(super) fn open(&self, request: &FetchRequest, version: i16, now: Instant) -> Result<Plan, ErrorCode> {
        let (id, epoch, uses_ids) = (request.session_id, request.session_epoch, version >= 13);
        // Epoch 0 replaces the session with a new one, and -1 ends it.
        if epoch == 0 || epoch == -1 {
            if id != NO_SESSION {
                self.cache.lock().remove(id);
            }
            let plan = Plan { session_id: NO_SESSION, wanted: merge(&[], request, uses_ids), next_epoch: 1 };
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
            wanted: merge(&before, request, uses_ids),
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
            |wanted: &Wanted| if let TopicKey::Name(name) = &wanted.topic { name.len() } else { 0 };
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
    pub(super) fn close<'a>(&self, plan: &'a Plan, answers: Vec<Answer>) -> Vec<(&'a Wanted, Answer)> {
        let mut answers: Vec<_> = plan.wanted.iter().zip(answers).collect();
        if plan.session_id == NO_SESSION || plan.next_epoch == 1 {
            answers.sort_by_key(|(_, answer)| answer.is_unknown());
        }
        if plan.session_id == NO_SESSION {
            return answers;
        }
        let told = |answer: &Answer| answer.bounds.map(|bounds| (bounds.high_watermark, bounds.start));
        let mut next: Vec<_> = answers.iter().collect();
        next.sort_by_key(|(_, answer)| answer.record_bytes() > 0);
        let next = next
            .into_iter()
            .map(|(wanted, answer)| Wanted { told: told(answer), ..Wanted::clone(wanted) })
            .collect();
        if let Some(session) =
            self.cache.lock().by_id.get_mut(&plan.session_id).filter(|it| it.next_epoch == plan.next_epoch)
        {
            session.wanted = next;
        }
        answers.retain(|(wanted, answer)| {
            answer.record_bytes() > 0
                || answer.error.is_some()
                || answer.diverging.is_some()
                || wanted.told != told(answer)
        });
        answers
    }
}

/// A session's partitions after a request. One that is named again keeps its place.
fn merge(before: &[Wanted], request: &FetchRequest, uses_ids: bool) -> Arc<[Wanted]> {
    let key = |name: &str, id| {
        if uses_ids { TopicKey::Id(Id(id)) } else { TopicKey::Name(TopicName::clip(name).into()) }
    };
    let mut all = before.to_vec();
    let mut places: HashMap<_, _> =
        all.iter().enumerate().map(|(place, it)| ((it.topic.clone(), it.index), place)).collect();
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            let wanted = Wanted {
                topic: key.clone(),
                index: partition.partition,
                offset: Offset(partition.fetch_offset),
                log_start: Offset(partition.log_start_offset),
                max_bytes: partition.partition_max_bytes.max(0) as usize,
                leader_epoch: LeaderEpoch(partition.current_leader_epoch),
                last_fetched_epoch: LeaderEpoch(partition.last_fetched_epoch),
                told: None,
            };
            let place = *places.entry((key.clone(), wanted.index)).or_insert(all.len());
            match all.get_mut(place) {
                Some(known) => *known = Wanted { told: known.told, ..wanted },
                None => all.push(wanted),
            }
        }
    }
    let mut forgotten = HashSet::new();
    for topic in request.forgotten_topics_data.iter().filter(|_| !before.is_empty()) {
        let key = key(&topic.topic, topic.topic_id);
        forgotten.extend(topic.partitions.iter().map(|index| (key.clone(), *index)));
    }
    if !forgotten.is_empty() {
        all.retain(|wanted| !forgotten.contains(&(wanted.topic.clone(), wanted.index)));
    }
    all.into()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};

    use super::*;
    use crate::config::Config;

    #[test]
    fn only_an_idle_session_makes_room_and_only_for_one_that_fits() {
        let limits = [
            ("max.incremental.fetch.session.cache.slots", "1"),
            ("max.incremental.fetch.session.cache.bytes", "200"),
        ];
        let (sessions, start) = (Sessions::new(&Config::with(&limits).broker), Instant::now());
        let fetch = |id, epoch, partitions, seconds| {
            let partitions = (0..partitions).map(|index| FetchPartition::default().with_partition(index));
            let request = FetchRequest::default()
                .with_topics(vec![FetchTopic::default().with_partitions(partitions.collect())]);
            let now = start + Duration::from_secs(seconds);
            sessions
                .open(&request.with_session_id(id).with_session_epoch(epoch), 13, now)
                .map(|plan| plan.session_id)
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
