//! Connections to other nodes. Each carries one request at a time, and is kept for the next.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::config::Address;
use crate::platform::blocking;

const MAX_IDLE_LINKS: usize = 16;
/// The most to set aside for bytes that a length has only promised.
const TRUSTED_BYTES: usize = 16 << 20;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// TCP, or a simulated network.
pub trait Transport: Debug + Send + Sync {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Link>>>;
}

pub trait Link: Debug + Send {
    /// Sends a request and returns the response. Neither includes its length.
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>>;
    /// False if the other end is known to have closed.
    fn is_open(&self) -> bool;
}

/// A link belongs to the runtime that opened it, so each runtime has its own `Peers`.
#[derive(Debug)]
pub struct Peers {
    transport: Arc<dyn Transport>,
    idle: Mutex<BTreeMap<Address, Vec<Box<dyn Link>>>>,
}

impl Peers {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, idle: Mutex::default() }
    }

    /// After a failure, the request may or may not take effect. Dropping this closes its connection.
    pub async fn exchange(&self, address: &Address, request: Bytes, timeout: Duration) -> io::Result<Bytes> {
        let attempt = async {
            let mut link = match self.take_idle(address) {
                Some(link) => link,
                None => self.transport.connect(address).await?,
            };
            link.exchange(request).await.map(|response| (link, response))
        };
        let outcome = tokio::time::timeout(timeout, attempt).await.map_err(Into::into).flatten();
        let mut idle = self.idle.lock();
        // Whatever broke this link has probably broken the others.
        let (link, response) = outcome.inspect_err(|_| drop(idle.remove(address)))?;
        let links = idle.entry(address.clone()).or_default();
        if links.len() < MAX_IDLE_LINKS {
            links.push(link);
        }
        Ok(response)
    }

    fn take_idle(&self, address: &Address) -> Option<Box<dyn Link>> {
        let mut idle = self.idle.lock();
        let links = idle.get_mut(address)?;
        std::iter::from_fn(|| links.pop()).find(|link| link.is_open())
    }

    /// Whether the machine is there and nothing listens, which silence never shows.
    pub async fn refuses(&self, address: &Address) -> bool {
        let connected = tokio::time::timeout(PROBE_TIMEOUT, self.transport.connect(address)).await;
        matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
    }
}

#[derive(Debug, Default)]
pub struct Tcp {
    /// A lookup outlives a caller that gives up, and serves the next. Raft waits for less time than some take.
    lookups: Mutex<BTreeMap<Address, Lookup>>,
}

type Lookup = Shared<BoxFuture<'static, Result<Vec<SocketAddr>, String>>>;

impl Tcp {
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
}

impl Transport for Tcp {
    /// The name is resolved anew each time.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Link>>> {
        Box::pin(async move {
            let stream = TcpStream::connect(&*self.resolve(address).await?).await?;
            // A request that was given up must not be sent again by the kernel, minutes later.
            rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO))?;
            // A free port in the ephemeral range can connect to itself.
            if stream.local_addr()? == stream.peer_addr()? {
                return Err(ErrorKind::ConnectionRefused.into());
            }
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as Box<dyn Link>)
        })
    }
}

impl Link for TcpStream {
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>> {
        Box::pin(async move {
            self.write_all(&[&(request.len() as u32).to_be_bytes()[..], &request].concat()).await?;
            let len = usize::try_from(self.read_i32().await?).map_err(|_| ErrorKind::InvalidData)?;
            let mut response = BytesMut::new();
            while let missing @ 1.. = len - response.len() {
                response.reserve(missing.min(TRUSTED_BYTES));
                if self.read_buf(&mut (&mut response).limit(missing)).await? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
            Ok(response.freeze())
        })
    }

    fn is_open(&self) -> bool {
        self.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}
