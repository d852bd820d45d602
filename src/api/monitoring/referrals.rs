//! Notices a client that is told again and again to come to this broker, and never does.
//!
//! It has reached us through its bootstrap address, so it is the advertised one that it cannot reach.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;

use crate::api::call::Call;
use crate::network::Client;

const SUSPICIOUS: u32 = 5;
const WITHIN: Duration = Duration::from_secs(60);
/// Beyond this many, further hosts are not watched.
const MAX_HOSTS: usize = 4096;
/// What clients ask of their bootstrap address.
const BEFORE_FOLLOWING: [ApiKey; 6] = [
    ApiKey::SaslHandshake,
    ApiKey::SaslAuthenticate,
    ApiKey::ApiVersions,
    ApiKey::Metadata,
    ApiKey::FindCoordinator,
    ApiKey::InitProducerId,
];

#[derive(Debug)]
enum Host {
    Referred {
        since: Instant,
        times: u32,
    },
    /// It has followed, or been reported.
    Settled,
}

/// By the client's address and the listener's name.
#[derive(Debug, Default)]
pub struct Referrals(Mutex<HashMap<(IpAddr, String), Host>>);

impl Referrals {
    pub fn note_request(&self, client: &Client, api_key: i16) {
        if !client.has_followed.load(Ordering::Relaxed)
            && BEFORE_FOLLOWING.iter().all(|it| *it as i16 != api_key)
        {
            client.has_followed.store(true, Ordering::Relaxed);
            self.update(client, Instant::now(), |host| *host = Host::Settled);
        }
    }

    /// Returns whether it is time to report the client, which happens once.
    fn note_referral(&self, client: &Client, now: Instant) -> bool {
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
        let (mut hosts, key) = (self.0.lock(), (client.peer.ip(), client.listener.clone()));
        (hosts.len() < MAX_HOSTS || hosts.contains_key(&key))
            .then(|| change(hosts.entry(key).or_insert(Host::Referred { since: now, times: 0 })))
    }
}

impl Call {
    /// The answer names this broker as a leader or a coordinator that the client has asked after.
    pub fn note_referral(&self) {
        let view = self.replicas.view();
        if self.referrals.note_referral(&self.client, Instant::now())
            && let Some(own) = self.endpoint(&view, view.node)
        {
            tracing::warn!(
                "a client at {} keeps asking where to go and never comes: it may be unable to reach host {}, port \
                 {}, which listener {:?} advertises; give --advertise or advertised.listeners an address that it can",
                self.client.peer.ip().to_canonical(),
                own.host.as_str(),
                own.port,
                self.client.listener
            );
        }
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
        referrals.note_request(&client(1), ApiKey::InitProducerId as i16);
        referrals.note_request(&client(2), ApiKey::Produce as i16);
        assert_eq!((reports(1, 1), reports(2, 1), reports(3, 30)), (vec![5], vec![], vec![]));
    }
}
