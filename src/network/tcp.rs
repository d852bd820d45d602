//! Opens real connections to other nodes: the name lookup, the socket, the TLS handshake and SASL
//! authentication.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use super::node_client::{NodeConnection, Transport};
use super::peers::{ClosedBecause, Peers, REFUSED_PASSWORD, is_closure, is_refused_password};
use super::stream::{ByteSource, Stream};
use crate::config::Address;
use crate::platform::{Meter, blocking, join_task, spawn};
use crate::protocol::ErrorCode;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::security::ClientSecurity;
use crate::security::sasl::{AuthenticationError, SaslClient};

/// The most memory that is reserved ahead for a response whose length has been announced but not yet
/// received.
const MAX_RESERVED_BYTES: usize = 16 << 20;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// The API keys of the two SASL requests.
const SASL_HANDSHAKE: i16 = 17;
const SASL_AUTHENTICATE: i16 = 36;
/// The first two bytes of a TLS alert, which is what a TLS listener responds to a plaintext request with.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

/// The transport over TCP. A name lookup or a handshake continues after its caller gives up, and the next
/// caller takes the result. Without that, Raft might never connect: its timeouts are shorter than some
/// lookups and handshakes.
#[derive(Debug)]
pub struct TcpTransport {
    security: ArcSwap<ClientSecurity>,
    peers: Arc<Peers>,
    /// The name lookups in progress, which callers share.
    lookups: Mutex<BTreeMap<Address, NameLookup>>,
    /// The handshakes whose callers gave up, for the next caller to take over.
    handshakes: Mutex<BTreeMap<Address, Handshake>>,
}

type NameLookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, String>>>;
/// A task that performs the TLS handshake and SASL authentication of a new connection.
type Handshake = JoinHandle<io::Result<TcpConnection>>;

/// Holds a handshake while a caller awaits it. If the caller is cancelled, the handshake is left for the next
/// caller.
struct HandshakeGuard<'a> {
    transport: &'a TcpTransport,
    address: &'a Address,
    handshake: Option<Handshake>,
}

impl Drop for HandshakeGuard<'_> {
    fn drop(&mut self) {
        let unfinished = self.handshake.take().map(|handshake| (self.address.clone(), handshake));
        self.transport.handshakes.lock().extend(unfinished);
    }
}

impl TcpTransport {
    pub fn new(security: ClientSecurity, meter: Arc<Meter>) -> Arc<Self> {
        Arc::new(Self {
            peers: Arc::new(Peers::new(&security, meter)),
            security: ArcSwap::from_pointee(security),
            lookups: Mutex::default(),
            handshakes: Mutex::default(),
        })
    }

    /// Replaces the TLS and SASL of new connections.
    pub fn set_security(&self, security: ClientSecurity) {
        self.security.store(Arc::new(security));
    }

    #[cfg(test)]
    pub fn plain() -> Arc<Self> {
        Self::new(ClientSecurity::default(), Arc::new(Meter::new()))
    }

    async fn resolve(&self, address: &Address) -> io::Result<Vec<SocketAddr>> {
        if let Ok(ip) = address.host.parse() {
            return Ok(vec![SocketAddr::new(ip, address.port)]);
        }
        let name = (address.host.clone(), address.port);
        let look_up = || {
            blocking(move || name.to_socket_addrs().map(Vec::from_iter).map_err(|error| error.to_string()))
        };
        let lookup =
            self.lookups.lock().entry(address.clone()).or_insert_with(|| look_up().boxed().shared()).clone();
        let found = lookup.await;
        self.lookups.lock().remove(address);
        found.map_err(io::Error::other)
    }

    /// Opens a TCP socket. The host name is resolved each time, so a node whose IP address has changed is
    /// found.
    async fn dial(&self, address: &Address) -> io::Result<TcpStream> {
        open_socket(&self.resolve(address).await?).await
    }

    async fn open(&self, address: &Address) -> io::Result<TcpConnection> {
        let security = self.security.load_full();
        if security.tls.is_none() && security.sasl.is_none() {
            return Ok(TcpConnection::new(Stream::Plain(self.dial(address).await?)));
        }
        let begun = self.handshakes.lock().remove(address);
        let handshake = match begun {
            Some(handshake) => handshake,
            None => {
                let socket = self.dial(address).await?;
                let securing = secure(socket, address.clone(), security, self.peers.clone());
                spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, securing).map(|secured| secured?))
            }
        };
        let mut guard = HandshakeGuard { transport: self, address, handshake: Some(handshake) };
        let secured = join_task(guard.handshake.as_mut().expect("it was just put there")).await;
        guard.handshake = None;
        secured
    }
}

impl Transport for TcpTransport {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn NodeConnection>>> {
        Box::pin(async move {
            let opened = self.open(address).await;
            let mut connection = opened.inspect_err(|error| self.peers.on_failure(address, error))?;
            connection.unanswered = Some((self.peers.clone(), address.clone()));
            Ok(Box::new(connection) as Box<dyn NodeConnection>)
        })
    }

    fn probe_port<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.dial(address).await.map(drop) })
    }
}

async fn open_socket(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let socket = TcpStream::connect(addresses).await?;
    // With a linger time of zero, closing the socket resets it. Otherwise the kernel could retransmit an
    // abandoned request minutes later.
    rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
    // When nothing listens on a local port in the ephemeral range, TCP can connect the socket to itself.
    // That counts as a refusal.
    if socket.local_addr()? == socket.peer_addr()? {
        return Err(ErrorKind::ConnectionRefused.into());
    }
    socket.set_nodelay(true).map(|()| socket)
}

/// Performs the TLS handshake and SASL authentication, as far as the other node's listener needs them.
///
/// While the nodes' password is being changed, it tries the password that the other node last accepted, and
/// then the other one. A refused login closes the socket, so the second try takes a new one.
async fn secure(
    socket: TcpStream,
    address: Address,
    security: Arc<ClientSecurity>,
    peers: Arc<Peers>,
) -> io::Result<TcpConnection> {
    let peer = socket.peer_addr()?;
    let connection = start_tls(socket, &address, &security).await?;
    let Some(current) = &security.sasl else { return Ok(connection) };
    let Some(previous) = &security.previous_sasl else { return connection.authenticate(current).await };
    let took_previous = peers.takes_previous_password(&address);
    let (first, second) = if took_previous { (previous, current) } else { (current, previous) };
    match connection.authenticate(first).await {
        Err(error) if is_refused_password(&error) => {}
        outcome => return outcome,
    }
    let socket = open_socket(&[peer]).await?;
    let connection = start_tls(socket, &address, &security).await?.authenticate(second).await?;
    peers.on_other_password_accepted(&address, !took_previous);
    Ok(connection)
}

/// Performs the TLS handshake, if the listener uses TLS.
async fn start_tls(
    socket: TcpStream,
    address: &Address,
    security: &ClientSecurity,
) -> io::Result<TcpConnection> {
    let Some(tls) = &security.tls else { return Ok(TcpConnection::new(Stream::Plain(socket))) };
    let host = ServerName::try_from(address.host.clone())
        .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
    let connector = TlsConnector::from(tls.0.current().await);
    let stream = connector.connect(host, socket).await.map_err(|error| match error.kind() {
        kind if is_closure(kind) => {
            io::Error::new(kind, ClosedBecause("it closes the connection in the TLS handshake"))
        }
        _ => error,
    })?;
    Ok(TcpConnection::new(Stream::Tls(Box::new(stream.into()))))
}

#[derive(Debug)]
struct TcpConnection {
    stream: Stream,
    /// When to stop reusing this connection, which is after three quarters of its SASL session's lifetime. A
    /// new connection then replaces it, so it never has to reauthenticate.
    renew_at: Option<Instant>,
    /// Where to report the outcome of the first request, which shows whether the other node accepts this one.
    /// It is taken by that request.
    unanswered: Option<(Arc<Peers>, Address)>,
    /// Whether any response has come, be it only to a SASL request.
    has_responded: bool,
}

impl TcpConnection {
    fn new(stream: Stream) -> Self {
        Self { stream, renew_at: None, unanswered: None, has_responded: false }
    }

    async fn send_and_receive(&mut self, request: Bytes) -> io::Result<Bytes> {
        self.stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).await?;
        let mut prefix = self.read(4).await?;
        // An alert reads as a length of about 350 MB. A real response could be that long, so these bytes
        // count as an alert only if the rest never comes.
        let may_be_alert = prefix.starts_with(&TLS_ALERT) && !self.has_responded;
        self.has_responded = true;
        let len = usize::try_from(bytes::Buf::get_i32(&mut prefix)).map_err(|_| ErrorKind::InvalidData)?;
        match self.read(len).await {
            Err(error) if may_be_alert => Err(io::Error::new(
                error.kind(),
                ClosedBecause("it speaks TLS at that port, and this node does not"),
            )),
            response => response.map(BytesMut::freeze),
        }
    }

    /// Authenticates with SaslHandshake v1 and SaslAuthenticate v1.
    async fn authenticate(mut self, sasl_client: &SaslClient) -> io::Result<Self> {
        let request = |key, body: Vec<u8>| {
            wire::encode(false, |writer| _ = writer.i16(key).i16(1).i32(0).i16(-1).raw(&body)).into()
        };
        let mechanism = wire::encode(false, |writer| _ = writer.str(sasl_client.mechanism().name()));
        check_sasl_response(&self.exchange(request(SASL_HANDSHAKE, mechanism)).await?)?;
        let socket = tokio::sync::Mutex::new(self);
        let exchange = async |message: String| {
            let mut socket = socket.lock().await;
            let sent_at = Instant::now();
            let message = wire::encode(false, |writer| _ = writer.bytes(message.as_bytes()));
            let response = socket.exchange(request(SASL_AUTHENTICATE, message)).await?;
            let mut reader = check_sasl_response(&response)?;
            let _error_message = reader.nullable_string().map_err(malformed)?;
            let auth_bytes = reader.bytes().map_err(malformed)?;
            let lifetime_ms = reader.i64().map_err(malformed)?;
            socket.renew_at = (lifetime_ms > 0)
                .then(|| sent_at + Duration::from_millis(lifetime_ms.min(1 << 42) as u64 * 3 / 4));
            Ok::<_, io::Error>(auth_bytes.to_vec())
        };
        sasl_client.authenticate(exchange).await?;
        Ok(socket.into_inner())
    }

    async fn read(&mut self, len: usize) -> io::Result<BytesMut> {
        let mut bytes = BytesMut::new();
        while let missing @ 1.. = len - bytes.len() {
            bytes.reserve(missing.min(MAX_RESERVED_BYTES));
            self.stream.readable().await?;
            match self.stream.try_read(&mut (&mut bytes).limit(missing.min(MAX_RESERVED_BYTES))) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(explain_tls_alert(error)),
                _ => {}
            }
        }
        Ok(bytes)
    }
}

/// Fails if a SASL response has an error code, and otherwise returns a reader for the fields after that code.
fn check_sasl_response(response: &[u8]) -> io::Result<Reader<'_>> {
    let mut reader = Reader::new(response);
    let code = reader.i32().and_then(|_correlation_id| reader.i16()).map_err(malformed)?;
    Err(AuthenticationError(match ErrorCode::try_from_code(code) {
        None => return Ok(reader),
        Some(ErrorCode::UnsupportedSaslMechanism) => "it does not enable that SASL mechanism",
        Some(ErrorCode::IllegalSaslState) => "its listener does not use SASL",
        Some(_) => REFUSED_PASSWORD.0,
    })
    .into())
}

/// The server sent a TLS alert after the handshake, which means that it rejects the client's certificate or
/// the lack of one.
#[derive(Debug, thiserror::Error)]
#[error("it wants a certificate that it trusts, and answers {0:?}")]
pub struct CertificateRefused(rustls::AlertDescription);

/// Turns a TLS alert into [`CertificateRefused`]. Under TLS 1.3, a client learns that its certificate was
/// rejected only when it first reads.
fn explain_tls_alert(error: io::Error) -> io::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::AlertReceived(alert)) => {
            io::Error::new(ErrorKind::InvalidData, CertificateRefused(*alert))
        }
        _ => error,
    }
}

fn malformed(why: Malformed) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, why)
}

impl From<AuthenticationError> for io::Error {
    fn from(refused: AuthenticationError) -> Self {
        Self::new(ErrorKind::PermissionDenied, refused)
    }
}

impl NodeConnection for TcpConnection {
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>> {
        Box::pin(async move {
            let outcome = self.send_and_receive(request).await;
            if let Some((peers, address)) = self.unanswered.take() {
                match &outcome {
                    Ok(_) => peers.on_response(&address),
                    Err(error) => peers.on_failure(&address, error),
                }
            }
            outcome
        })
    }

    fn is_open(&mut self) -> bool {
        self.renew_at.is_none_or(|time| Instant::now() < time)
            && self
                .stream
                .try_read(&mut &mut [0][..])
                .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}
