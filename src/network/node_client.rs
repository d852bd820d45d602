//! Owns the pool of connections to other nodes. Each connection carries one request at a time, and is kept
//! for the next request unless it failed.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use crate::config::Address;

/// The most idle connections that are kept to one address.
const MAX_IDLE_CONNECTIONS: usize = 16;
/// The longest request that may be the first on a connection. The other node applies
/// `socket.request.max.bytes` until it knows that the connection is from a node, so a longer request is sent
/// after the greeting.
const MAX_BYTES_WITHOUT_GREETING: usize = 1 << 10;
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Opens connections to other nodes, over TCP or over the simulation's network.
pub trait Transport: Debug + Send + Sync {
    /// Opens a connection that is ready for requests, after any TLS handshake and SASL authentication.
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn NodeConnection>>>;

    /// Checks that something listens at `address`. Nothing is sent, so no credentials for that listener are
    /// needed.
    fn probe_port<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.connect(address).await.map(drop) })
    }
}

/// One open connection to another node.
pub trait NodeConnection: Debug + Send {
    /// Sends a request and returns the response. Neither includes its length prefix.
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>>;
    /// Whether the connection can be reused. It cannot if the other node is known to have closed it, or if
    /// its SASL session is about to expire.
    fn is_open(&mut self) -> bool;
}

/// Sends requests to other nodes over pooled connections. A connection belongs to the tokio runtime that
/// opened it, so each runtime has its own `NodeClient`.
#[derive(Debug)]
pub struct NodeClient {
    transport: Arc<dyn Transport>,
    idle: Mutex<BTreeMap<Address, Vec<Box<dyn NodeConnection>>>>,
    greeting: Option<Bytes>,
}

impl NodeClient {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self { transport, idle: Mutex::default(), greeting: None }
    }

    /// Sets a short request with no side effect that identifies this process as a node. The greeting is sent
    /// first on a new connection whose first real request is long, so that the limit on clients' request size
    /// is lifted.
    pub fn with_greeting(self, greeting: Bytes) -> Self {
        Self { greeting: Some(greeting), ..self }
    }

    async fn connect(&self, address: &Address, first_request: &[u8]) -> io::Result<Box<dyn NodeConnection>> {
        let mut connection = self.transport.connect(address).await?;
        if let Some(greeting) =
            self.greeting.as_ref().filter(|_| first_request.len() > MAX_BYTES_WITHOUT_GREETING)
        {
            connection.exchange(greeting.clone()).await?;
        }
        Ok(connection)
    }

    /// Sends a request and returns the response, with `timeout` covering the time to connect as well. After
    /// an error, the request may or may not take effect. Dropping the future closes the connection that it
    /// uses.
    pub async fn exchange(&self, address: &Address, request: Bytes, timeout: Duration) -> io::Result<Bytes> {
        let attempt = async {
            let mut connection = match self.take_idle(address) {
                Some(connection) => connection,
                None => self.connect(address, &request).await?,
            };
            connection.exchange(request).await.map(|response| (connection, response))
        };
        let outcome = tokio::time::timeout(timeout, attempt).await.map_err(Into::into).flatten();
        let mut idle = self.idle.lock();
        // After a failure, drop the idle connections to this address too: the same cause has probably broken
        // them.
        let (connection, response) = outcome.inspect_err(|_| drop(idle.remove(address)))?;
        let connections = idle.entry(address.clone()).or_default();
        if connections.len() < MAX_IDLE_CONNECTIONS {
            connections.push(connection);
        }
        Ok(response)
    }

    fn take_idle(&self, address: &Address) -> Option<Box<dyn NodeConnection>> {
        let mut idle = self.idle.lock();
        let connections = idle.get_mut(address)?;
        std::iter::from_fn(|| connections.pop())
            .find_map(|mut connection| connection.is_open().then_some(connection))
    }

    /// Whether a connection to `address` is actively refused, which shows that the machine is up and the
    /// process is gone. A timeout proves neither, and returns false.
    pub async fn refuses_connections(&self, address: &Address) -> bool {
        let connected = tokio::time::timeout(PROBE_TIMEOUT, self.transport.probe_port(address)).await;
        matches!(connected, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused)
    }
}
