//! Notices a client that is told again and again to come to this broker, and never does.
//!
//! It has reached us through its bootstrap address, so it is the advertised one that it cannot reach.

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use dashmap::mapref::entry::Entry;

use crate::network::Client;

const SUSPICIOUS: u32 = 5;
const WITHIN: Duration = Duration::from_secs(60);
/// Beyond this many, further hosts are not watched.
const MAX_HOSTS: usize = 4096;

#[derive(Debug)]
enum Host {
    Referred {
        since: Instant,
        times: u32,
    },
    /// It has followed, or been reported.
    Settled,
}

/// What is known of each client host, by its address and the name of the listener that it uses.
#[derive(Debug)]
pub(super) struct Referrals {
    hosts: DashMap<(IpAddr, String), Host>,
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
    pub fn note_past_bootstrap(&self, client: &Client) {
        if !client.has_followed.load(Ordering::Relaxed) {
            client.has_followed.store(true, Ordering::Relaxed);
            self.update(client, Instant::now(), |host| *host = Host::Settled);
        }
    }

    /// Returns whether it is time to report the client, which happens once.
    pub fn note_referral(&self, client: &Client, now: Instant) -> bool {
        let report = self.update(client, now, |host| {
            let Host::Referred { since, times } = host else { return false };
            if now > *since + WITHIN {
                (*since, *times) = (now, 0);
            }
            *times += 1;
            let report = *times == SUSPICIOUS;
            if report {
                *host = Host::Settled;
            }
            report
        });
        report.unwrap_or(false)
    }

    fn update<T>(&self, client: &Client, now: Instant, change: impl FnOnce(&mut Host) -> T) -> Option<T> {
        let mut host = match self.hosts.entry((client.peer.ip(), client.listener.clone())) {
            Entry::Occupied(known) => known.into_ref(),
            Entry::Vacant(unknown) => {
                let one_more = |count| (count < MAX_HOSTS).then_some(count + 1);
                self.count.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).ok()?;
                unknown.insert(Host::Referred { since: now, times: 0 })
            }
        };
        Some(change(&mut host))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Address;

    fn client(host: u8) -> Client {
        Client::new(
            ([10, 0, 0, host], 1).into(),
            "PLAINTEXT",
            Address::parse("broker:9092").unwrap(),
            crate::security::Subject::node(),
        )
    }

    #[test]
    fn only_a_host_that_asks_often_and_never_follows_is_reported_and_only_once() {
        let (referrals, start) = (Referrals::default(), Instant::now());
        let reports = |host, seconds_apart| {
            let ask = |n: &u64| {
                referrals.note_referral(&client(host), start + Duration::from_secs(n * seconds_apart))
            };
            (1..=20).filter(ask).collect::<Vec<_>>()
        };
        referrals.note_past_bootstrap(&client(2));
        assert_eq!((reports(1, 1), reports(2, 1), reports(3, 30)), (vec![5], vec![], vec![]));
    }
}
