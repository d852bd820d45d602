//! Owns the listening sockets: it binds them, accepts connections within the limits, and performs the TLS
//! handshake. Stopping waits until every connection has finished.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use metrics::{Counter, Gauge};
use parking_lot::RwLock;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use super::certificate_audit::{audit_handshake, audit_unmapped_certificate};
use super::connection_quotas::{ConnectionQuotas, ListenerQuota};
use super::stream::Stream;
use super::{ClientConnection, CloseReason, MemoryBudget, RequestHandler, SaslState, connection};
use crate::config::{Address, Config, ConnectionLimits, Listener};
use crate::platform::{Meter, Signal, sys};
use crate::security::{ANONYMOUS, AuthorizationPolicy, ListenerSecurity};

/// The length of the kernel's accept queue. It is large because a client that finds the queue full waits a
/// second to try again. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// An upper bound on the connections, so that their number fits both a `u32` and a semaphore.
const MAX_CONNECTIONS: usize = 1 << 28;

/// The size limit for requests from other nodes. It is the protocol's maximum, because those requests grow
/// with the metadata and with the number of partitions.
const NODE_REQUEST_BYTES: usize = i32::MAX as usize;
/// The idle timeout when `connections.max.idle.ms` is negative, and its upper bound otherwise.
const ONE_YEAR_MS: u64 = 365 * 86_400_000;

/// The listening sockets of one listener: one socket, or one for IPv4 and one for IPv6.
#[derive(Debug)]
pub struct BoundListener {
    /// The first socket's address, with the port that the kernel chose if port 0 was requested.
    pub address: SocketAddr,
    pub sockets: Vec<TcpListener>,
}

/// Binds an address. For IPv4's loopback and wildcard addresses it also binds the IPv6 equivalent, where the
/// machine has one, because some clients try only `::1` for `localhost`.
pub fn bind(address: &Address) -> io::Result<BoundListener> {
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
        // Another process has this port on IPv6, and clients of `localhost` would reach that process. Fail,
        // or pick another port if any port will do.
        Some(Err(error)) if error.kind() == io::ErrorKind::AddrInUse => {
            return if address.port == 0 { bind(address) } else { Err(error) };
        }
        twin => sockets.extend(twin.and_then(Result::ok)),
    }
    Ok(BoundListener { address: bound, sockets })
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

/// Accepts connections on any number of listeners, and holds the state that all those connections share.
#[derive(Debug)]
pub struct SocketServer<S> {
    pub(super) handler: Arc<S>,
    pub(super) stopping: Signal,
    pub(super) budget: Arc<MemoryBudget>,
    /// `connections.max.idle.ms`.
    pub(super) max_idle: Duration,
    pub(super) received_bytes: Counter,
    pub(super) sent_bytes: Counter,
    config: Arc<Config>,
    policy: AuthorizationPolicy,
    meter: Arc<Meter>,
    connections: Gauge,
    connection_quotas: Arc<ConnectionQuotas>,
    /// The TLS and SASL that each listener's next connection gets, by the listener's name.
    security: RwLock<BTreeMap<String, Arc<ListenerSecurity>>>,
    /// One permit for each file descriptor that connections may use, and the total number of permits. Each
    /// open connection holds a permit.
    descriptors: (Arc<Semaphore>, u32),
}

/// What the accept loop needs to know about one listener.
struct ListenerContext {
    listener: Listener,
    quota: Arc<ListenerQuota>,
}

impl<S: RequestHandler> SocketServer<S> {
    /// `descriptors` is the number of file descriptors that connections may use. If a listener is meant only
    /// for other nodes, an eighth of the descriptors is kept back from clients.
    pub fn new(handler: Arc<S>, config: Arc<Config>, descriptors: usize, meter: Arc<Meter>) -> Arc<Self> {
        let broker = &config.broker;
        let descriptors = descriptors.min(MAX_CONNECTIONS);
        let for_nodes =
            if config.listeners.iter().any(|it| config.is_for_nodes(it)) { descriptors / 8 } else { 0 };
        Arc::new(Self {
            handler,
            stopping: Signal::default(),
            budget: MemoryBudget::new(broker),
            max_idle: Duration::from_millis(
                u64::try_from(broker.connections_max_idle_ms).unwrap_or(ONE_YEAR_MS).min(ONE_YEAR_MS),
            ),
            received_bytes: meter.counter("ottla_received_bytes_total", "Bytes of Kafka requests.", &[]),
            sent_bytes: meter.counter("ottla_sent_bytes_total", "Bytes of Kafka responses.", &[]),
            policy: AuthorizationPolicy::new(broker),
            connections: meter.gauge("ottla_connections", "Open Kafka connections."),
            connection_quotas: ConnectionQuotas::new(&config.connection_limits, descriptors - for_nodes),
            security: RwLock::default(),
            descriptors: (Arc::new(Semaphore::new(descriptors)), descriptors as u32),
            config,
            meter,
        })
    }

    /// Starts accepting connections on the bound sockets, in tasks that run until the server stops.
    /// `security` applies unless [`Self::set_security`] has already given the listener a newer one.
    pub fn listen(self: &Arc<Self>, listener: &Listener, security: ListenerSecurity, bound: BoundListener) {
        self.security.write().entry(listener.name.clone()).or_insert_with(|| Arc::new(security));
        let quota = ListenerQuota::new(&listener.name, self.config.is_for_nodes(listener));
        let context = Arc::new(ListenerContext { listener: listener.clone(), quota });
        for socket in bound.sockets {
            let server = self.clone();
            let context = context.clone();
            tokio::spawn(async move {
                tokio::select! {
                    // A stop takes every descriptor, so a later connection would seem to be over the limit.
                    biased;
                    () = server.stopping.raised() => {}
                    () = server.accept(&context, &socket) => {}
                }
            });
        }
    }

    /// Replaces a listener's TLS and SASL. Open connections keep what they began with.
    pub fn set_security(&self, listener: &str, security: Arc<ListenerSecurity>) {
        self.security.write().insert(listener.into(), security);
    }

    /// Replaces the limits on new connections, and closes no open one. It blocks to resolve host names.
    pub fn set_limits(&self, limits: &ConnectionLimits) {
        self.connection_quotas.set_limits(limits);
    }

    /// Stops accepting, and resolves once each connection has responded to the requests that it had read, and
    /// has closed.
    pub async fn stop(&self) {
        self.stopping.raise();
        let _all = self.descriptors.0.acquire_many(self.descriptors.1).await;
    }

    /// Returns the largest frame that this client may send now, and the name of the setting that gives the
    /// limit.
    pub(super) fn frame_limit(&self, client: &ClientConnection) -> (usize, &'static str) {
        let config = &self.config.broker;
        let usual = (config.request_max_bytes, "socket.request.max.bytes");
        if client.is_known_node.load(Ordering::Relaxed) {
            (NODE_REQUEST_BYTES, usual.1)
        } else if client.principal.get().is_some() {
            usual
        } else {
            usual.min((config.sasl_max_receive_bytes, "sasl.server.max.receive.size"))
        }
    }

    async fn accept(self: &Arc<Self>, context: &Arc<ListenerContext>, socket: &TcpListener) {
        loop {
            let (stream, peer) = match socket.accept().await {
                Ok(accepted) => accepted,
                Err(error) => {
                    // The usual cause is the limit on open files, so pause until some connections have
                    // closed.
                    if self.meter.may_log("accept") {
                        tracing::warn!("cannot accept a connection: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                }
            };
            let delay = self.connection_quotas.creation_delay(&context.quota, std::time::Instant::now());
            if !delay.is_zero() {
                if self.meter.may_log("connection rate") {
                    tracing::warn!("new connections wait, because of max.connection.creation.rate");
                }
                tokio::time::sleep(delay).await;
            }
            let slot = self.connection_quotas.admit(peer.ip(), &context.quota);
            let descriptor = || self.descriptors.0.clone().try_acquire_owned().map_err(|_| "max.connections");
            let reservation = match slot.and_then(|slot| Ok((slot, descriptor()?))) {
                Ok(reservation) => reservation,
                Err(limit) => {
                    self.meter.record_refusal(limit, format_args!("a connection from {peer}"));
                    continue;
                }
            };
            let server = self.clone();
            let context = context.clone();
            tokio::spawn(async move {
                server.connections.increment(1);
                match server.serve(&context, stream, peer).await {
                    Err(CloseReason::Refused(why)) if server.meter.may_log(&why) => {
                        tracing::info!("closing the connection from {peer}: {why}")
                    }
                    Err(CloseReason::LimitExceeded(limit, what)) => {
                        server.meter.record_refusal(limit, format_args!("{what} from {peer}"))
                    }
                    Ok(()) | Err(CloseReason::Io | CloseReason::Refused(_)) => {}
                }
                server.connections.decrement(1);
                drop(reservation);
            });
        }
    }

    /// Holds a new connection back for as long as its address's `connection_creation_rate` asks.
    async fn await_address_quota(&self, peer: SocketAddr) -> Result<(), CloseReason> {
        let admitted = self.handler.admit_connection(peer.ip());
        let (Ok(delay) | Err(delay)) = admitted;
        if !delay.is_zero() {
            let _ = tokio::time::timeout(delay, self.stopping.raised()).await;
        }
        admitted
            .map(drop)
            .map_err(|_| CloseReason::LimitExceeded("connection_creation_rate", "a connection".into()))
    }

    /// Runs one connection from its TLS handshake to its end. Without SASL the principal is known after the
    /// handshake. With SASL the client must authenticate within `connection.login.timeout.ms`.
    async fn serve(
        &self,
        ListenerContext { listener, .. }: &ListenerContext,
        socket: TcpStream,
        peer: SocketAddr,
    ) -> Result<(), CloseReason> {
        if !self.config.is_for_nodes(listener) && !self.config.cluster.is_controller_listener(&listener.name)
        {
            self.await_address_quota(peer).await?;
        }
        let security = self.security.read()[&listener.name].clone();
        let mut client = new_client_connection(listener, &socket, peer, self.config.broker.in_container)?;
        let deadline = tokio::time::Instant::now() + self.config.broker.authentication_timeout;
        let too_slow = || CloseReason::LimitExceeded("connection.login.timeout.ms", "a slow login".into());
        let (mut stream, user) = match &security.tls {
            None => (Stream::Plain(socket), Some(ANONYMOUS.into())),
            Some(tls) => {
                let handshake =
                    Box::pin(async { TlsAcceptor::from(tls.config.current().await).accept(socket).await });
                let stream = tokio::select! {
                    stream = handshake => stream
                        .inspect_err(|error| audit_handshake(&self.meter, &client, error))
                        .map_err(failed_handshake)?,
                    () = tokio::time::sleep_until(deadline) => return Err(too_slow()),
                    () = self.stopping.raised() => return Ok(()),
                };
                let user = tls.principal_name(stream.get_ref().1.peer_certificates());
                (Stream::Tls(Box::new(stream.into())), user)
            }
        };
        client.budget = Some(self.budget.clone());
        client.sasl =
            security.sasl.clone().map(|mechanisms| SaslState { mechanisms, stage: Default::default() });
        if client.sasl.is_none() {
            if user.is_none() {
                audit_unmapped_certificate(&self.meter, &client);
            }
            let user = user.ok_or(CloseReason::Refused(
                "no rule in ssl.principal.mapping.rules matches its certificate".into(),
            ))?;
            client.principal = self.policy.principal(&user, peer.ip()).into();
        }
        let client = Arc::new(client);
        let misses_authentication_deadline = async {
            tokio::time::sleep_until(deadline).await;
            client.principal.get().is_none()
        };
        let ended = tokio::select! {
            biased;
            ended = connection::serve(self, &mut stream, &client) => ended,
            true = misses_authentication_deadline, if client.sasl.is_some() => Err(too_slow()),
        };
        client.closed.raise();
        stream.close();
        ended
    }
}

fn failed_handshake(error: io::Error) -> CloseReason {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidMessage(_)) => {
            CloseReason::Refused("this listener speaks TLS, and it does not".into())
        }
        Some(error) => {
            CloseReason::Refused(format!("its TLS handshake failed: {}", error.to_string().escape_debug()))
        }
        // The client only disconnected, as a port scan or a health check does. That is not worth a log line.
        None => CloseReason::Io,
    }
}

/// Creates the state of a new connection, including the address that this broker advertises to its client.
fn new_client_connection(
    listener: &Listener,
    stream: &TcpStream,
    peer: SocketAddr,
    in_container: bool,
) -> io::Result<ClientConnection> {
    stream.set_nodelay(true)?;
    // If the settings give no host or no port to advertise, use that of the address which this client has
    // just connected to, since that address is known to work.
    let local_address = stream.local_addr()?;
    let configured = listener.advertised.as_ref().unwrap_or(&listener.bind);
    let host = match peer.ip().to_canonical() {
        _ if !configured.is_wildcard() => configured.host.clone(),
        // The client came through a published port of this container, from a host that may have no route to
        // the container's own address.
        IpAddr::V4(peer) if in_container && sys::is_gateway(peer) => "localhost".into(),
        _ => local_address.ip().to_canonical().to_string(),
    };
    let port = if configured.port == 0 { local_address.port() } else { configured.port };
    Ok(ClientConnection::unauthenticated(peer, &listener.name, Address { host, port }))
}
