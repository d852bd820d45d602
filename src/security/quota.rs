//! Client quotas on bytes (KIP-13), request time (KIP-124), mutations (KIP-599) and new connections (KIP-612):
//! which quota applies to a client, and how long the client is throttled.
//!
//! Clients that share a quota share a token bucket. A bucket is stored as one instant, the time at which it
//! will be full again, and usage moves that instant later. The number of buckets is bounded.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use dashmap::mapref::one::RefMut;
use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use crate::config::BrokerConfig;
use crate::metadata::{QuotaEntity, QuotaEntityName, QuotaKind, QuotaValues};

/// Clients choose their ids freely, so the number of buckets needs a bound. Once there are this many, a
/// client that has no bucket uses an overflow bucket.
const MAX_BUCKETS: usize = 100_000;
/// The number of overflow buckets, each of which unrelated clients share.
const OVERFLOW_BUCKETS: u64 = 64;
/// The longest throttle time that a bucket can build up.
const MAX_THROTTLE_TIME: Duration = Duration::from_secs(86_400);
/// The default number of shards grows with the processors, and each shard adds to an idle broker's memory.
const MAP_SHARDS: usize = 8;

/// This broker's record of what clients have used of their quotas. The quotas themselves are in the metadata.
#[derive(Debug)]
pub struct ClientQuotaManager {
    /// `quota.window.size.seconds`.
    window: Duration,
    /// The size of a bucket, as the time that the quota's rate takes to fill it.
    burst_time: Duration,
    /// Replaces `burst_time` for mutations.
    mutation_burst_time: Duration,
    hasher: RandomState,
    /// When each bucket will be full again. A bucket with no entry is full.
    full_at: DashMap<u64, Instant>,
    /// The number of entries in `full_at`. The map's own `len` could not be checked and raised in one step.
    bucket_count: AtomicUsize,
    /// When the entries of full buckets were last removed.
    swept_at: Mutex<Option<Instant>>,
}

/// One quota, as it applies to one client.
#[derive(Debug, Clone, Copy)]
pub struct ClientQuota {
    kind: QuotaKind,
    /// Identifies the bucket: a hash of the quota's kind, and of the user, the client id or both.
    bucket_key: u64,
    /// Bytes, partitions or connections a second, or percent of a thread.
    rate: f64,
}

impl ClientQuota {
    /// The time that the quota's rate takes to pay for `amount`.
    fn cost_of(self, amount: f64) -> Duration {
        Duration::try_from_secs_f64(amount / self.rate).unwrap_or(MAX_THROTTLE_TIME).min(MAX_THROTTLE_TIME)
    }
}

impl ClientQuotaManager {
    pub fn new(config: &BrokerConfig) -> Self {
        let window = Duration::from_secs(config.quota_window_seconds);
        Self {
            window,
            burst_time: window * config.quota_windows.saturating_sub(1).max(1),
            mutation_burst_time: Duration::from_secs(
                config.mutation_quota_window_seconds * u64::from(config.mutation_quota_windows),
            )
            .min(MAX_THROTTLE_TIME),
            hasher: RandomState::new(),
            full_at: DashMap::with_shard_amount(MAP_SHARDS),
            bucket_count: AtomicUsize::new(0),
            swept_at: Mutex::default(),
        }
    }

    /// Returns the most specific quota of this kind that applies to the client, in Kafka's order of
    /// precedence, or `None` if the client is unlimited.
    pub fn find(
        &self,
        configured: &imbl::OrdMap<QuotaEntity, QuotaValues>,
        kind: QuotaKind,
        (user, client_id): (&str, &str),
    ) -> Option<ClientQuota> {
        let ranks = |name: &str| {
            [QuotaEntityName::Named(name.into()), QuotaEntityName::Default, QuotaEntityName::Unspecified]
        };
        let mut entities = ranks(user).into_iter().flat_map(|user| {
            ranks(client_id).map(|client_id| QuotaEntity {
                user: user.clone(),
                client_id,
                ..Default::default()
            })
        });
        entities.find_map(|entity| {
            let rate = *configured.get(&entity)?.get(&kind)?;
            let part = |entity_name: &QuotaEntityName, name| {
                (*entity_name != QuotaEntityName::Unspecified).then_some(name)
            };
            let key =
                self.hasher.hash_one((kind, part(&entity.user, user), part(&entity.client_id, client_id)));
            Some(ClientQuota { kind, bucket_key: key, rate })
        })
    }

    /// Counts a new connection against its address's `connection_creation_rate`, and returns how long the
    /// connection must wait. If that is more than one window, the connection is not counted, and the error
    /// says how long to hold it before closing it.
    pub fn admit_connection(
        &self,
        configured: &imbl::OrdMap<QuotaEntity, QuotaValues>,
        address: IpAddr,
        now: Instant,
    ) -> Result<Duration, Duration> {
        let kind = QuotaKind::Connection;
        let address = address.to_canonical();
        let rate = [QuotaEntityName::Named(address.to_string()), QuotaEntityName::Default]
            .into_iter()
            .find_map(|ip| configured.get(&QuotaEntity { ip, ..Default::default() })?.get(&kind).copied());
        let Some(rate) = rate else { return Ok(Duration::ZERO) };
        let quota = ClientQuota { kind, bucket_key: self.hasher.hash_one((kind, address)), rate };
        match self.throttle_time_after(quota, 1.0, now) > self.window {
            true => Err(self.window),
            false => Ok(self.record_usage(quota, 1.0, now)),
        }
    }

    /// Returns what [`Self::record_usage`] would, and takes nothing from the bucket.
    pub fn throttle_time_after(&self, quota: ClientQuota, amount: f64, now: Instant) -> Duration {
        let full_at = self.full_at.get(&quota.bucket_key).map_or(now, |full_at| *full_at);
        (full_at.max(now) + quota.cost_of(amount)).saturating_duration_since(now + self.burst_time_of(quota))
    }

    fn burst_time_of(&self, quota: ClientQuota) -> Duration {
        if quota.kind == QuotaKind::Mutation { self.mutation_burst_time } else { self.burst_time }
    }

    /// Returns the largest amount that a client with a full bucket can use at once without being throttled.
    pub fn burst_size(&self, quota: ClientQuota) -> usize {
        (quota.rate * self.burst_time.as_secs_f64()) as usize
    }

    /// Takes `amount` from the client's bucket, and returns the throttle time, which is zero while the client
    /// is within its quota.
    pub fn record_usage(&self, quota: ClientQuota, amount: f64, now: Instant) -> Duration {
        self.sweep_if_due(now);
        let burst_time = self.burst_time_of(quota);
        let mut full_at = self.lock_bucket(quota.bucket_key, now);
        *full_at = ((*full_at).max(now) + quota.cost_of(amount)).min(now + burst_time + MAX_THROTTLE_TIME);
        let throttle_time = full_at.saturating_duration_since(now + burst_time);
        // As in Kafka, a request quota throttles for at most one window, so that one slow request cannot make
        // a group member miss its session timeout.
        if quota.kind == QuotaKind::Request { throttle_time.min(self.window) } else { throttle_time }
    }

    /// Returns the bucket with this key, or an overflow bucket if there is no room to create it. The caller
    /// must drop the guard before it uses the map again.
    fn lock_bucket(&self, key: u64, now: Instant) -> RefMut<'_, u64, Instant> {
        match self.full_at.entry(key) {
            Entry::Occupied(bucket) => return bucket.into_ref(),
            Entry::Vacant(bucket) if self.try_count_new_bucket() => return bucket.insert(now),
            Entry::Vacant(_) => {}
        }
        // The entry above has been dropped. That matters, because the overflow bucket may be in the same
        // shard.
        self.full_at.entry(key % OVERFLOW_BUCKETS).or_insert_with(|| {
            self.bucket_count.fetch_add(1, Ordering::SeqCst);
            now
        })
    }

    fn try_count_new_bucket(&self) -> bool {
        let add_one = |count: usize| (count < MAX_BUCKETS).then_some(count + 1);
        self.bucket_count.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add_one).is_ok()
    }

    /// Removes the entries of full buckets, at most once in the time that a bucket takes to fill. Only one
    /// caller sweeps, and the others go on without waiting for the sweep to end.
    fn sweep_if_due(&self, now: Instant) {
        let Some(mut swept_at) = self.swept_at.try_lock() else { return };
        if swept_at.is_none_or(|swept| now >= swept + self.burst_time) {
            self.full_at.retain(|_, full_at| {
                let is_refilling = *full_at > now;
                if !is_refilling {
                    self.bucket_count.fetch_sub(1, Ordering::SeqCst);
                }
                is_refilling
            });
            *swept_at = Some(now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn racing_clients_stay_within_the_bound_on_buckets_and_full_buckets_are_removed() {
        let quotas = &ClientQuotaManager::new(&Config::with(&[]).broker);
        let start = Instant::now();
        let quota = |key: u64| ClientQuota { kind: QuotaKind::Produce, bucket_key: key, rate: 1.0 };
        std::thread::scope(|scope| {
            for thread in 1..=4_u64 {
                scope.spawn(move || {
                    for client in 0..30_000 {
                        quotas.record_usage(quota(thread * 1_000_000 + client), 1.0, start);
                    }
                });
            }
        });
        assert_eq!(quotas.full_at.len(), MAX_BUCKETS + OVERFLOW_BUCKETS as usize);
        assert_eq!(quotas.bucket_count.load(Ordering::SeqCst), quotas.full_at.len());

        quotas.record_usage(quota(1), 1.0, start + 2 * MAX_THROTTLE_TIME);
        assert_eq!(quotas.full_at.len(), 1);
        assert_eq!(quotas.bucket_count.load(Ordering::SeqCst), 1);
    }
}
