//! Counts open connections, and enforces `max.connections`, `max.connections.per.ip` and
//! `max.connections.per.ip.overrides`.
//!
//! The limits are exact, even when several listeners accept connections at the same moment.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dashmap::{DashMap, Entry};

use crate::config::Config;

/// The default number of shards grows with the processors, and each shard adds to an idle broker's memory.
const MAP_SHARDS: usize = 8;

/// The limits on connections, and the counts that they apply to. All listeners share one instance.
#[derive(Debug)]
pub(super) struct ConnectionQuotas {
    max_connections: usize,
    max_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    /// The open connections that count towards `max.connections`.
    open_total: AtomicUsize,
    /// The open connections of each address. An address with none has no entry, which bounds the map.
    open_by_address: DashMap<IpAddr, usize>,
}

/// Counts one connection as open until this value is dropped.
#[derive(Debug)]
pub(super) struct ConnectionSlot {
    quotas: Arc<ConnectionQuotas>,
    address: IpAddr,
    /// Whether the connection was left out of the total.
    is_exempt: bool,
}

impl ConnectionQuotas {
    /// Resolves the host names in `max.connections.per.ip.overrides`, which blocks. They are never resolved
    /// again.
    pub fn new(config: &Config, max_connections: usize) -> Arc<Self> {
        let overrides = config.connections_per_host.iter().flat_map(|(host, count)| {
            let found = (&**host, 0).to_socket_addrs().inspect_err(|error| {
                tracing::warn!("{host:?} in max.connections.per.ip.overrides is passed over: {error}");
            });
            found.into_iter().flatten().map(|address| (address.ip().to_canonical(), *count))
        });
        Arc::new(Self {
            max_connections,
            max_per_address: config.broker.max_connections_per_ip,
            overrides: overrides.collect(),
            open_total: AtomicUsize::new(0),
            open_by_address: DashMap::with_shard_amount(MAP_SHARDS),
        })
    }

    /// Counts a new connection, or returns the name of the setting that forbids it. A connection that
    /// `is_exempt` does not count towards `max.connections`, but its address's limit still applies.
    pub fn admit(self: &Arc<Self>, address: IpAddr, is_exempt: bool) -> Result<ConnectionSlot, &'static str> {
        let address = address.to_canonical();
        let limit = self.overrides.get(&address).copied().unwrap_or(self.max_per_address);
        // The entry keeps its shard locked from the check to the increment.
        let entry = self.open_by_address.entry(address);
        let open = match &entry {
            Entry::Occupied(count) => *count.get(),
            Entry::Vacant(_) => 0,
        };
        if open >= limit {
            return Err("max.connections.per.ip");
        }
        if !is_exempt && !self.try_add_to_total() {
            return Err("max.connections");
        }
        *entry.or_insert(0) += 1;
        Ok(ConnectionSlot { quotas: self.clone(), address, is_exempt })
    }

    fn try_add_to_total(&self) -> bool {
        let add_one = |total: usize| (total < self.max_connections).then_some(total + 1);
        self.open_total.fetch_update(Ordering::SeqCst, Ordering::SeqCst, add_one).is_ok()
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        if !self.is_exempt {
            self.quotas.open_total.fetch_sub(1, Ordering::SeqCst);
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

    #[test]
    fn racing_connections_fill_each_limit_exactly_and_leave_nothing_behind() {
        let config = Config::with(&[("max.connections.per.ip", "3")]);
        for (max_connections, is_exempt, expected) in [(100, false, 60), (50, false, 50), (50, true, 60)] {
            let quotas = ConnectionQuotas::new(&config, max_connections);
            let connect_from_20_addresses = || {
                let admit = |host: u8| quotas.admit([127, 0, 0, host].into(), is_exempt).ok();
                (0..20).filter_map(admit).collect::<Vec<_>>()
            };
            let slots: Vec<_> = std::thread::scope(|scope| {
                let threads = [(); 8].map(|()| scope.spawn(connect_from_20_addresses));
                threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
            });
            assert_eq!(slots.len(), expected);
            drop(slots);
            assert_eq!(quotas.open_total.load(Ordering::SeqCst), 0);
            assert!(quotas.open_by_address.is_empty());
        }
    }
}
