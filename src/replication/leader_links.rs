//! Remembers which leaders refuse this broker's fetches, for the node's health.
//!
//! A leader that is only down is not a refusal: the controller fences it, and the fetchers turn to another.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::fetch_wire::{ReplicaPartitionResponse, TopicIdAndIndex};
use crate::network::describe_refusal;
use crate::protocol::ErrorCode;
use crate::types::NodeId;

/// The links of all running replica fetchers.
#[derive(Debug, Default)]
pub struct LeaderLinks(Mutex<Vec<Weak<LeaderLink>>>);

/// How one fetcher fares with its leader. It is forgotten when the fetcher drops it.
#[derive(Debug)]
pub(super) struct LeaderLink {
    leader: NodeId,
    refusal: Mutex<Option<Refusal>>,
    /// When the leader last served a fetch, or else when the link was opened.
    heard_at: Mutex<Instant>,
}

/// An unbroken run of refused fetches.
#[derive(Debug)]
struct Refusal {
    since: Instant,
    latest_cause: String,
}

impl LeaderLinks {
    pub(super) fn open(&self, leader: NodeId) -> Arc<LeaderLink> {
        let heard_at = Mutex::new(Instant::now());
        let link = Arc::new(LeaderLink { leader, refusal: Mutex::default(), heard_at });
        let mut links = self.0.lock();
        links.retain(|link| link.strong_count() > 0);
        links.push(Arc::downgrade(&link));
        link
    }

    /// The leaders that have served one of this broker's fetches within `max_silence`.
    pub(super) fn heard_within(&self, max_silence: Duration) -> Vec<NodeId> {
        let links = self.0.lock();
        let open = links.iter().filter_map(Weak::upgrade);
        open.filter(|link| link.heard_at.lock().elapsed() <= max_silence).map(|link| link.leader).collect()
    }

    /// Each leader that this broker follows, with the cause if it has refused every fetch for `min_duration`.
    pub fn refusals(&self, min_duration: Duration) -> BTreeMap<NodeId, Option<String>> {
        let mut leaders = BTreeMap::<NodeId, Option<String>>::new();
        for link in self.0.lock().iter().filter_map(Weak::upgrade) {
            let cause = leaders.entry(link.leader).or_default();
            if let Some(refusal) = &*link.refusal.lock()
                && refusal.since.elapsed() >= min_duration
            {
                *cause = Some(refusal.latest_cause.clone());
            }
        }
        leaders
    }
}

impl LeaderLink {
    /// Notes a fetch that got no response.
    pub(super) fn note_error(&self, error: &io::Error) {
        self.note(describe_refusal(error));
    }

    /// Notes a response to a Fetch. A leader that does not take this broker for a node denies it every
    /// partition.
    pub(super) fn note_response(&self, partitions: &BTreeMap<TopicIdAndIndex, ReplicaPartitionResponse>) {
        let error = partitions.values().next().and_then(|partition| partition.error);
        if error == Some(ErrorCode::TopicAuthorizationFailed) {
            let cause = "does not accept this node's principal as a node, so add it to super.users there";
            self.note(Some(cause.into()));
        } else {
            self.note_served();
        }
    }

    /// Notes that the leader has served a request.
    pub(super) fn note_served(&self) {
        *self.heard_at.lock() = Instant::now();
        self.note(None);
    }

    fn note(&self, cause: Option<String>) {
        let mut refusal = self.refusal.lock();
        let since = refusal.as_ref().map_or_else(Instant::now, |refusal| refusal.since);
        *refusal = cause.map(|latest_cause| Refusal { since, latest_cause });
    }
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refusal_counts_once_it_has_lasted_and_until_the_leader_is_down_or_no_longer_followed() {
        let links = LeaderLinks::default();
        let is_refused = || links.refusals(Duration::from_secs(3)).values().any(Option::is_some);
        let link = links.open(NodeId(2));
        for expected in [false, false, true] {
            link.note_error(&ErrorKind::PermissionDenied.into());
            assert_eq!(is_refused(), expected);
            tokio::time::advance(Duration::from_secs(2)).await;
        }
        link.note_error(&ErrorKind::ConnectionRefused.into());
        assert!(!is_refused());
        drop(link);
        assert!(links.refusals(Duration::ZERO).is_empty());
    }
}
