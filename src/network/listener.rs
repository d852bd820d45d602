//! Binding, accepting, and stopping when every connection has finished.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use metrics::{Counter, Gauge};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;

use super::{Client, Service, connection};
use crate::config::{Address, BrokerConfig, Listener};
use crate::platform::{Meter, Signal, sys};

const BACKLOG: u32 = 1024;
/// The permits in all, which must fit both a `u32` and a semaphore.
const MAX_CONNECTIONS: usize = 1 << 28;

/// The sockets for one address.
#[derive(Debug)]
pub struct Bound {
    pub address: SocketAddr,
    pub sockets: Vec<TcpListener>,
}

/// Binds an address. IPv4's loopback and wildcard get their IPv6 twin where the machine has one,
/// because some clients try only `::1` for `localhost`.
pub fn bind(address: &Address) -> io::Result<Bound> {
    let (first, twin): (SocketAddr, _) = match &*address.host {
        "localhost" | "127.0.0.1" => ((Ipv4Addr::LOCALHOST, address.port).into(), Some(Ipv6Addr::LOCALHOST)),
        "" | "0.0.0.0" => ((Ipv4Addr::UNSPECIFIED, address.port).into(), Some(Ipv6Addr::UNSPECIFIED)),
        host => {
            ((host, address.port).to_socket_addrs()?.next().ok_or(io::ErrorKind::AddrNotAvailable)?, None)
        }
    };
    let mut sockets = vec![listen(first, false)?];
    let bound = sockets[0].local_addr()?;
    match twin.map(|ip| listen((ip, bound.port()).into(), true)) {
        // Clients of `localhost` would reach someone else.
        Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => {
            return if address.port == 0 { bind(address) } else { Err(error) };
        }
        twin => sockets.extend(twin.and_then(Result::ok)),
    }
    Ok(Bound { address: bound, sockets })
}

fn listen(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    if only_v6 {
        rustix::net::sockopt::set_ipv6_v6only(&socket, true)?;
    }
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// What all connections share.
#[derive(Debug)]
pub struct Server<S> {
    pub(super) service: Arc<S>,
    pub(super) stopping: Signal,
    pub(super) max_frame_bytes: usize,
    pub(super) max_idle: Duration,
    pub(super) received_bytes: Counter,
    pub(super) sent_bytes: Counter,
    in_container: bool,
    connections: Gauge,
    max_connections: usize,
    permits: Arc<Semaphore>,
}

impl<S: Service> Server<S> {
    pub fn new(service: Arc<S>, config: &BrokerConfig, max_connections: usize, meter: &Meter) -> Arc<Self> {
        let max_connections = max_connections.min(MAX_CONNECTIONS);
        let year_ms = 365 * 86_400_000;
        Arc::new(Self {
            service,
            stopping: Signal::default(),
            max_frame_bytes: config.request_max_bytes,
            max_idle: Duration::from_millis(
                u64::try_from(config.connections_max_idle_ms).unwrap_or(year_ms).min(year_ms),
            ),
            received_bytes: meter.counter("ottla_received_bytes_total", "Bytes of Kafka requests.", &[]),
            sent_bytes: meter.counter("ottla_sent_bytes_total", "Bytes of Kafka responses.", &[]),
            in_container: config.in_container,
            connections: meter.gauge("ottla_connections", "Open Kafka connections."),
            max_connections,
            permits: Arc::new(Semaphore::new(max_connections)),
        })
    }

    pub fn listen(self: &Arc<Self>, listener: &Listener, bound: Bound) {
        for socket in bound.sockets {
            let (server, listener) = (self.clone(), listener.clone());
            tokio::spawn(async move {
                tokio::select! {
                    () = server.accept(&listener, &socket) => {}
                    () = server.stopping.raised() => {}
                }
            });
        }
    }

    /// Stops accepting, and resolves once each connection has answered the requests that it had read.
    pub async fn stop(&self) {
        self.stopping.raise();
        let _all = self.permits.acquire_many(self.max_connections as u32).await;
    }

    async fn accept(self: &Arc<Self>, listener: &Listener, socket: &TcpListener) {
        loop {
            let (stream, peer) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // Usually the limit on open files, which only time can mend.
                    tracing::warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                    continue;
                }
            };
            let permit = self.permits.clone().acquire_owned().await;
            let Ok(client) = greet(listener, &stream, peer, self.in_container) else { continue };
            let server = self.clone();
            tokio::spawn(async move {
                server.connections.increment(1);
                connection::serve(&server, stream, client).await;
                server.connections.decrement(1);
                drop(permit);
            });
        }
    }
}

fn greet(
    listener: &Listener,
    stream: &TcpStream,
    peer: SocketAddr,
    in_container: bool,
) -> io::Result<Client> {
    stream.set_nodelay(true)?;
    // What the settings leave open is taken from the address that this client has just shown to work.
    let arrived = stream.local_addr()?;
    let set = listener.advertised.as_ref().unwrap_or(&listener.bind);
    let host = match peer.ip().to_canonical() {
        _ if !set.is_wildcard() => set.host.clone(),
        // It came through a published port, from a host that may have no route to this container.
        IpAddr::V4(peer) if in_container && sys::is_gateway(peer) => "localhost".into(),
        _ => arrived.ip().to_canonical().to_string(),
    };
    let port = if set.port == 0 { arrived.port() } else { set.port };
    Ok(Client::new(peer, &listener.name, Address { host, port }))
}
