//! Detects clients that cannot reach this broker's advertised address, so that the log can warn of it.
//!
//! A referral is a Metadata or FindCoordinator response that names this broker as a leader or a coordinator
//! that the client has asked about. A healthy client then connects to the advertised address, and sends other
//! requests such as Produce. A host that keeps getting referrals and never sends another request can reach
//! its bootstrap address, but probably not the advertised one. Each host is reported at most once for each
//! listener.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;

use crate::network::ClientConnection;

/// A host is reported when it has had this many referrals within [`REFERRAL_WINDOW`].
const REFERRALS_BEFORE_WARNING: u32 = 5;
/// Clients that have waited for this broker to start all ask at once, before any of them has had time to come.
const TIME_TO_COME: Duration = Duration::from_secs(2);
const REFERRAL_WINDOW: Duration = Duration::from_secs(60);
/// The most hosts that are tracked. Any further host is never reported.
const MAX_HOSTS: usize = 4096;

/// What has been seen of one client host on one listener.
#[derive(Debug)]
enum HostState {
    /// The host has sent only bootstrap requests. It has had `times` referrals in the window that began at
    /// `since`.
    Referred { since: Instant, times: u32 },
    /// The host is not watched any more: it has sent more than bootstrap requests, or has been reported.
    Settled,
}

/// What is known of each client host, by its address and the name of the listener that it uses.
#[derive(Debug)]
pub(super) struct Referrals {
    hosts: DashMap<(IpAddr, String), HostState>,
    /// The number of entries, which only grows. Counting them in the map would lock every shard.
    count: AtomicUsize,
}

impl Default for Referrals {
    fn default() -> Self {
        Self { hosts: DashMap::with_shard_amount(8), count: AtomicUsize::new(0) }
    }
}

impl Referrals {
    /// Notes that the client has sent more than bootstrap requests, so its host is never reported.
    pub fn note_past_bootstrap(&self, client: &ClientConnection) {
        if !client.is_past_bootstrap.load(Ordering::Relaxed) {
            client.is_past_bootstrap.store(true, Ordering::Relaxed);
            self.update(client, Instant::now(), |host| *host = HostState::Settled);
        }
    }

    /// Counts one referral for the client's host. Returns true if the caller should log the warning, which
    /// happens at most once for a host.
    pub fn note_referral(&self, client: &ClientConnection, now: Instant) -> bool {
        let should_warn = self.update(client, now, |host| {
            let HostState::Referred { since, times } = host else { return false };
            if now > *since + REFERRAL_WINDOW {
                *since = now;
                *times = 0;
            }
            *times += 1;
            let is_suspicious = *times >= REFERRALS_BEFORE_WARNING && now >= *since + TIME_TO_COME;
            if is_suspicious {
                *host = HostState::Settled;
            }
            is_suspicious
        });
        should_warn.unwrap_or(false)
    }

    /// Applies `change` to the state of the client's host. Returns `None` if the host is new and the map is
    /// full.
    fn update<T>(
        &self,
        client: &ClientConnection,
        now: Instant,
        change: impl FnOnce(&mut HostState) -> T,
    ) -> Option<T> {
        let mut host = match self.hosts.entry((client.peer.ip(), client.listener.clone())) {
            Entry::Occupied(known) => known.into_ref(),
            Entry::Vacant(unknown) => {
                let one_more = |count| (count < MAX_HOSTS).then_some(count + 1);
                self.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
                unknown.insert(HostState::Referred { since: now, times: 0 })
            }
        };
        Some(change(&mut host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Address;

    fn client(host: u8) -> ClientConnection {
        ClientConnection::new(
            ([10, 0, 0, host], 1).into(),
            "PLAINTEXT",
            Address::parse("broker:9092").unwrap(),
            crate::security::Principal::node(),
        )
    }

    #[test]
    fn only_a_host_that_asks_often_and_never_follows_is_reported_and_only_once() {
        let referrals = Referrals::default();
        let start = Instant::now();
        let reports = |host, seconds_apart| {
            let is_reported = |n: &u64| {
                referrals.note_referral(&client(host), start + Duration::from_secs(n * seconds_apart))
            };
            (1..=20).filter(is_reported).collect::<Vec<_>>()
        };
        referrals.note_past_bootstrap(&client(2));
        assert_eq!(reports(1, 1), [5]);
        assert!(reports(2, 1).is_empty());
        assert!(reports(3, 30).is_empty());
        assert!(reports(4, 0).is_empty());
    }
}
