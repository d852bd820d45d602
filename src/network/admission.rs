//! The limits on connections, in all and from one address.

use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::config::Config;

#[derive(Debug)]
pub(super) struct Admission {
    most: usize,
    most_per_address: usize,
    overrides: HashMap<IpAddr, usize>,
    /// The total, and each address's.
    open: Mutex<(usize, HashMap<IpAddr, usize>)>,
}

/// A connection's place, until this is dropped.
#[derive(Debug)]
pub(super) struct Seat(Arc<Admission>, IpAddr, bool);

impl Admission {
    /// Host names are resolved here, once.
    pub fn new(config: &Config, most: usize) -> Arc<Self> {
        let overrides = config.connections_per_host.iter().flat_map(|(host, count)| {
            let found = (&**host, 0).to_socket_addrs().inspect_err(|error| {
                tracing::warn!("{host:?} in max.connections.per.ip.overrides is passed over: {error}");
            });
            found.into_iter().flatten().map(|address| (address.ip().to_canonical(), *count))
        });
        let most_per_address = config.broker.max_connections_per_ip;
        Arc::new(Self { most, most_per_address, overrides: overrides.collect(), open: Mutex::default() })
    }

    /// The error is the setting that forbids it. One that `is_exempt` is held only to its address's limit.
    pub fn admit(self: &Arc<Self>, address: IpAddr, is_exempt: bool) -> Result<Seat, &'static str> {
        let (address, (total, by_address)) = (address.to_canonical(), &mut *self.open.lock());
        if by_address.get(&address).unwrap_or(&0)
            >= self.overrides.get(&address).unwrap_or(&self.most_per_address)
        {
            return Err("max.connections.per.ip");
        }
        if *total >= self.most && !is_exempt {
            return Err("max.connections");
        }
        *total += usize::from(!is_exempt);
        *by_address.entry(address).or_default() += 1;
        Ok(Seat(self.clone(), address, is_exempt))
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let (total, by_address) = &mut *self.0.open.lock();
        *total -= usize::from(!self.2);
        match by_address.get_mut(&self.1) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(by_address.remove(&self.1)),
        }
    }
}
