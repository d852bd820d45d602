//! Quotas (KIP-13, KIP-124). What a client uses is turned into the time that its quota takes to pay for it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::BrokerConfig;
use crate::metadata::{QuotaEntity, QuotaKind, QuotaValues, Whom};

/// Clients choose their ids freely. Beyond this many accounts, further ones share a few.
const MAX_ACCOUNTS: usize = 100_000;
const SHARED_ACCOUNTS: u64 = 64;
const MAX_DEBT: Duration = Duration::from_secs(86_400);

#[derive(Debug)]
pub struct Quotas {
    window: Duration,
    /// How much unused quota can be saved up.
    savings: Duration,
    hasher: RandomState,
    accounts: Mutex<Accounts>,
}

#[derive(Debug, Default)]
struct Accounts {
    /// When each will have all its savings again.
    full_at: HashMap<u64, Instant>,
    swept_at: Option<Instant>,
}

/// One quota, as it applies to one client.
#[derive(Debug, Clone, Copy)]
pub struct Allowance {
    kind: QuotaKind,
    account: u64,
    /// Bytes a second, or percent of a thread.
    rate: f64,
}

impl Quotas {
    pub fn new(config: &BrokerConfig) -> Self {
        let window = Duration::from_secs(config.quota_window_seconds);
        let savings = window * config.quota_windows.saturating_sub(1).max(1);
        Self { window, savings, hasher: RandomState::new(), accounts: Mutex::default() }
    }

    /// The most particular quota that is set.
    pub fn find(
        &self,
        set: &imbl::OrdMap<QuotaEntity, QuotaValues>,
        kind: QuotaKind,
        (user, client_id): (&str, &str),
    ) -> Option<Allowance> {
        let ranks = |name: &str| [Whom::Named(name.into()), Whom::Default, Whom::Unspecified];
        let mut entities = ranks(user)
            .into_iter()
            .flat_map(|user| ranks(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id }));
        entities.find_map(|entity| {
            let rate = *set.get(&entity)?.get(&kind)?;
            let part = |whom: &Whom, name| (*whom != Whom::Unspecified).then_some(name);
            let account =
                self.hasher.hash_one((kind, part(&entity.user, user), part(&entity.client_id, client_id)));
            Some(Allowance { kind, account, rate })
        })
    }

    /// The most that can be used at once without a wait.
    pub fn burst(&self, allowance: Allowance) -> usize {
        (allowance.rate * self.savings.as_secs_f64()) as usize
    }

    /// Returns how long the client must now wait.
    pub fn spend(&self, Allowance { kind, account, rate }: Allowance, amount: f64, now: Instant) -> Duration {
        let mut accounts = self.accounts.lock();
        if accounts.swept_at.is_none_or(|swept| now >= swept + self.savings) {
            accounts.full_at.retain(|_, full_at| *full_at > now);
            accounts.swept_at = Some(now);
        }
        let has_room = accounts.full_at.len() < MAX_ACCOUNTS || accounts.full_at.contains_key(&account);
        let full_at =
            accounts.full_at.entry(if has_room { account } else { account % SHARED_ACCOUNTS }).or_insert(now);
        let cost = Duration::try_from_secs_f64(amount / rate).unwrap_or(MAX_DEBT).min(MAX_DEBT);
        *full_at = ((*full_at).max(now) + cost).min(now + self.savings + MAX_DEBT);
        let wait = full_at.saturating_duration_since(now + self.savings);
        // As in Kafka, so that one slow request cannot cost a member its session.
        if kind == QuotaKind::Request { wait.min(self.window) } else { wait }
    }
}
