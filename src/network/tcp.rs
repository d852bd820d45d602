//! Opens real connections to other nodes: the name lookup, the socket, the TLS handshake and SASL
//! authentication.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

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

/// The transport over TCP. A name lookup or a handshake continues after its caller gives up, and the next
/// caller takes the result. Without that, Raft might never connect: its timeouts are shorter than some
/// lookups and handshakes.
#[derive(Debug)]
pub struct TcpTransport {
    security: Arc<ClientSecurity>,
    meter: Arc<Meter>,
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
            security: security.into(),
            meter,
            lookups: Mutex::default(),
            handshakes: Mutex::default(),
        })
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
        let socket = TcpStream::connect(&*self.resolve(address).await?).await?;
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

    async fn open(&self, address: &Address) -> io::Result<TcpConnection> {
        if self.security.tls.is_none() && self.security.sasl.is_none() {
            return Ok(TcpConnection { stream: Stream::Plain(self.dial(address).await?), renew_at: None });
        }
        let begun = self.handshakes.lock().remove(address);
        let handshake = match begun {
            Some(handshake) => handshake,
            None => {
                let securing = secure(self.dial(address).await?, address.host.clone(), self.security.clone());
                spawn(tokio::time::timeout(HANDSHAKE_TIMEOUT, securing).map(|secured| secured?))
            }
        };
        let mut guard = HandshakeGuard { transport: self, address, handshake: Some(handshake) };
        let secured = join_task(guard.handshake.as_mut().expect("it was just put there")).await;
        guard.handshake = None;
        secured.inspect_err(|error| {
            if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidData)
                && self.meter.may_log("peer")
            {
                tracing::warn!("cannot connect to {address}: {error}");
            }
        })
    }
}

impl Transport for TcpTransport {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn NodeConnection>>> {
        Box::pin(async move { Ok(Box::new(self.open(address).await?) as Box<dyn NodeConnection>) })
    }

    fn probe_port<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.dial(address).await.map(drop) })
    }
}

/// Performs the TLS handshake and SASL authentication, as far as the other node's listener needs them.
async fn secure(socket: TcpStream, host: String, security: Arc<ClientSecurity>) -> io::Result<TcpConnection> {
    let stream = match &security.tls {
        None => Stream::Plain(socket),
        Some(tls) => {
            let host =
                ServerName::try_from(host).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            Stream::Tls(Box::new(
                TlsConnector::from(tls.0.current().await).connect(host, socket).await?.into(),
            ))
        }
    };
    let socket = TcpConnection { stream, renew_at: None };
    match &security.sasl {
        Some(sasl_client) => socket.authenticate(sasl_client).await,
        None => Ok(socket),
    }
}

#[derive(Debug)]
struct TcpConnection {
    stream: Stream,
    /// When to stop reusing this connection, which is after three quarters of its SASL session's lifetime. A
    /// new connection then replaces it, so it never has to reauthenticate.
    renew_at: Option<Instant>,
}

impl TcpConnection {
    /// Authenticates with SaslHandshake v1 and SaslAuthenticate v1.
    async fn authenticate(mut self, sasl_client: &SaslClient) -> io::Result<Self> {
        let request = |key, body: Vec<u8>| {
            wire::encode(false, |writer| _ = writer.i16(key).i16(1).i32(0).i16(-1).raw(&body)).into()
        };
        let mechanism =
            wire::encode(false, |writer| _ = writer.str(sasl_client.credentials.mechanism.name()));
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
        Some(_) => "it refuses the user name or the password",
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
            self.stream.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).await?;
            let len = bytes::Buf::get_i32(&mut self.read(4).await?);
            Ok(self.read(usize::try_from(len).map_err(|_| ErrorKind::InvalidData)?).await?.freeze())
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
