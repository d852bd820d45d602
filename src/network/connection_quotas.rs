//! Counts open connections, and enforces `max.connections`, `max.connections.per.ip`,
//! `max.connections.per.ip.overrides` and `max.connection.creation.rate`.
//!
//! The limits are exact, even when several listeners accept connections at the same moment. They can be
//! replaced while the node runs, but never so that a listener for other nodes gets stricter ones than it
//! started with.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use dashmap::{DashMap, Entry};
use parking_lot::Mutex;

use crate::config::{ConnectionLimits, ListenerLimits};

/// The default number of shards grows with the processors, and each shard adds to an idle broker's memory.
const MAP_SHARDS: usize = 8;
/// The time over which the rate of new connections is measured. So that many may arrive at once.
const RATE_WINDOW: Duration = Duration::from_secs(1);

/// The limits on connections, and the counts that they apply to. All listeners share one instance.
#[derive(Debug)]
pub(super) struct ConnectionQuotas {
    /// The most connections for which there are file descriptors.
    capacity: usize,
    /// The limits of the static settings.
    initial: Arc<ResolvedLimits>,
    current: ArcSwap<ResolvedLimits>,
    /// The use of all listeners that are not for nodes.
    total: Usage,
    /// The open connections of each address. An address with none has no entry, which bounds the map.
    open_by_address: DashMap<IpAddr, usize>,
}

/// The counts of one listener.
#[derive(Debug)]
pub(super) struct ListenerQuota {
    name: String,
    /// Whether the listener is meant only for other nodes. Only the limits for each address apply to it, so
    /// that clients cannot lock the nodes out.
    is_for_nodes: bool,
    usage: Usage,
}

/// Counts one connection as open until this value is dropped.
#[derive(Debug)]
pub(super) struct ConnectionSlot {
    quotas: Arc<ConnectionQuotas>,
    listener: Arc<ListenerQuota>,
    address: IpAddr,
}

/// The limits, with the addresses that their host names had when they were set.
#[derive(Debug)]
struct ResolvedLimits {
    limits: ConnectionLimits,
    overrides: HashMap<IpAddr, usize>,
}

/// The connections of one listener, or of several.
#[derive(Debug, Default)]
struct Usage {
    open: AtomicUsize,
    /// The time by which the rate limit will have paid for every connection so far.
    paid_at: Mutex<Option<Instant>>,
}

impl ListenerQuota {
    pub fn new(name: &str, is_for_nodes: bool) -> Arc<Self> {
        Arc::new(Self { name: name.into(), is_for_nodes, usage: Usage::default() })
    }
}

impl ConnectionQuotas {
    /// Resolves the host names in `max.connections.per.ip.overrides`, which blocks.
    pub fn new(limits: &ConnectionLimits, capacity: usize) -> Arc<Self> {
        let initial = ResolvedLimits::new(limits);
        Arc::new(Self {
            capacity,
            current: ArcSwap::new(initial.clone()),
            initial,
            total: Usage::default(),
            open_by_address: DashMap::with_shard_amount(MAP_SHARDS),
        })
    }

    /// Replaces the limits. Like [`Self::new`], it blocks.
    pub fn set_limits(&self, limits: &ConnectionLimits) {
        self.current.store(ResolvedLimits::new(limits));
    }

    /// Counts a new connection against the rate limits, and returns how long its listener must pause.
    pub fn creation_delay(&self, listener: &ListenerQuota, now: Instant) -> Duration {
        if listener.is_for_nodes {
            return Duration::ZERO;
        }
        let current = self.current.load();
        let own = listener.usage.creation_delay(current.of_listener(listener).creation_rate, now);
        own.max(self.total.creation_delay(current.limits.total.creation_rate, now))
    }

    /// Counts a new connection, or returns the name of the setting that forbids it.
    pub fn admit(
        self: &Arc<Self>,
        address: IpAddr,
        listener: &Arc<ListenerQuota>,
    ) -> Result<ConnectionSlot, &'static str> {
        let address = address.to_canonical();
        let current = self.current.load();
        let floor = if listener.is_for_nodes { self.initial.of_address(address) } else { 0 };
        // The entry keeps its shard locked from the check to the increment.
        let entry = self.open_by_address.entry(address);
        let open = match &entry {
            Entry::Occupied(count) => *count.get(),
            Entry::Vacant(_) => 0,
        };
        if open >= current.of_address(address).max(floor) {
            return Err("max.connections.per.ip");
        }
        if !listener.is_for_nodes {
            if !listener.usage.try_open(current.of_listener(listener).max_connections.unwrap_or(usize::MAX)) {
                return Err("max.connections");
            }
            let max_total = current.limits.total.max_connections.unwrap_or(usize::MAX);
            if !self.total.try_open(max_total.min(self.capacity)) {
                listener.usage.close();
                return Err("max.connections");
            }
        }
        *entry.or_insert(0) += 1;
        Ok(ConnectionSlot { quotas: self.clone(), listener: listener.clone(), address })
    }
}

impl ResolvedLimits {
    fn new(limits: &ConnectionLimits) -> Arc<Self> {
        let overrides = limits.per_host.iter().flat_map(|(host, count)| {
            let found = (&**host, 0).to_socket_addrs().inspect_err(|error| {
                tracing::warn!("{host:?} in max.connections.per.ip.overrides is passed over: {error}");
            });
            found.into_iter().flatten().map(|address| (address.ip().to_canonical(), *count))
        });
        Arc::new(Self { limits: limits.clone(), overrides: overrides.collect() })
    }

    fn of_address(&self, address: IpAddr) -> usize {
        self.overrides.get(&address).copied().unwrap_or(self.limits.per_address)
    }

    fn of_listener(&self, listener: &ListenerQuota) -> ListenerLimits {
        self.limits.by_listener.get(&listener.name).copied().unwrap_or_default()
    }
}

impl Usage {
    fn try_open(&self, max: usize) -> bool {
        let add_one = |open: usize| (open < max).then_some(open + 1);
        self.open.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add_one).is_ok()
    }

    fn close(&self) {
        self.open.fetch_sub(1, Ordering::SeqCst);
    }

    fn creation_delay(&self, rate: Option<u32>, now: Instant) -> Duration {
        let Some(rate) = rate else { return Duration::ZERO };
        let mut paid_at = self.paid_at.lock();
        // A rate of 0 would keep out the operator who comes to raise it.
        let next = paid_at.unwrap_or(now).max(now) + RATE_WINDOW / rate.max(1);
        *paid_at = Some(next);
        (next - now).saturating_sub(RATE_WINDOW)
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        if !self.listener.is_for_nodes {
            self.listener.usage.close();
            self.quotas.total.close();
        }
        self.quotas.open_by_address.remove_if_mut(&self.address, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn racing_connections_fill_each_limit_exactly_and_leave_nothing_behind() {
        let config = Config::with(&[("max.connections.per.ip", "3")]);
        for (capacity, is_for_nodes, expected) in [(100, false, 60), (50, false, 50), (50, true, 60)] {
            let quotas = ConnectionQuotas::new(&config.connection_limits, capacity);
            let listener = ListenerQuota::new("PLAINTEXT", is_for_nodes);
            let connect_from_20_addresses = || {
                let admit = |host: u8| quotas.admit([127, 0, 0, host].into(), &listener).ok();
                (0..20).filter_map(admit).collect::<Vec<_>>()
            };
            let slots: Vec<_> = std::thread::scope(|scope| {
                let threads = [(); 8].map(|()| scope.spawn(connect_from_20_addresses));
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            });
            assert_eq!(slots.len(), expected);
            drop(slots);
            assert_eq!(quotas.total.open.load(Ordering::SeqCst), 0);
            assert_eq!(listener.usage.open.load(Ordering::SeqCst), 0);
            assert!(quotas.open_by_address.is_empty());
        }
    }

    #[test]
    fn new_limits_hold_back_clients_and_never_nodes() {
        let quotas = ConnectionQuotas::new(&Config::with(&[]).connection_limits, 100);
        let clients = ListenerQuota::new("PLAINTEXT", false);
        let nodes = ListenerQuota::new("NODES", true);
        let strict =
            [("max.connections.per.ip", "0"), ("listener.name.plaintext.max.connection.creation.rate", "2")];
        quotas.set_limits(&Config::with(&strict).connection_limits);
        let address = IpAddr::from([127, 0, 0, 1]);
        assert_eq!(quotas.admit(address, &clients).err(), Some("max.connections.per.ip"));
        assert!(quotas.admit(address, &nodes).is_ok());
        let now = Instant::now();
        assert_eq!([(); 4].map(|()| quotas.creation_delay(&clients, now).as_millis()), [0, 0, 500, 1000]);
        assert_eq!([(); 4].map(|()| quotas.creation_delay(&nodes, now).as_millis()), [0; 4]);
    }
}
