//! Connections to other nodes. Each carries one request at a time, and is kept for the next.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::config::Address;

const MAX_IDLE_LINKS: usize = 16;
/// A longer request might exceed `socket.request.max.bytes`, which holds until a connection is known to be a node's.
const UNANNOUNCED_BYTES: usize = 1 << 10;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// TCP, or a simulated network.
pub trait Transport: Debug + Send + Sync {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn Link>>>;

    /// Connects and no more, so it needs no credentials for that listener.
    fn knock<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.connect(address).await.map(drop) })
    }
}

pub trait Link: Debug + Send {
    /// Sends a request and returns the response. Neither includes its length.
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>>;
    /// False if the other end is known to have closed, or its login is about to expire.
    fn is_open(&mut self) -> bool;
}

/// A link belongs to the runtime that opened it, so each runtime has its own `Peers`.
#[derive(Debug)]
pub struct Peers {
    transport: Arc<dyn Transport>,
    idle: Mutex<BTreeMap<Address, Vec<Box<dyn Link>>>>,
    greeting: Option<Bytes>,
}

impl Peers {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, idle: Mutex::default(), greeting: None }
    }

    /// Sends `greeting`, a short request of a node that has no effect, before a long one on a new connection.
    pub fn with_greeting(self, greeting: Bytes) -> Self {
        Self { greeting: Some(greeting), ..self }
    }

    async fn connect(&self, address: &Address, first_request: &[u8]) -> io::Result<Box<dyn Link>> {
        let mut link = self.transport.connect(address).await?;
        if let Some(greeting) = self.greeting.as_ref().filter(|_| first_request.len() > UNANNOUNCED_BYTES) {
            link.exchange(greeting.clone()).await?;
        }
        Ok(link)
    }

    /// After a failure, the request may or may not take effect. Dropping this closes its connection.
    pub async fn exchange(&self, address: &Address, request: Bytes, timeout: Duration) -> io::Result<Bytes> {
        let attempt = async {
            let mut link = match self.take_idle(address) {
                Some(link) => link,
                None => self.connect(address, &request).await?,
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
        std::iter::from_fn(|| links.pop()).find_map(|mut link| link.is_open().then_some(link))
    }

    /// Whether the machine is there and nothing listens, which silence never shows.
    pub async fn refuses(&self, address: &Address) -> bool {
        let connected = tokio::time::timeout(PROBE_TIMEOUT, self.transport.knock(address)).await;
        matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
    }
}
