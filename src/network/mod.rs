//! Listeners and connections: frames in, responses out, in order. Also the client for other nodes.
//!
//! Each connection is one task. Its requests take effect one after another, and are answered in that
//! order. Only requests that the [`Service`] lets overlap may be read while earlier ones wait to commit.

mod connection;
mod inbound;
mod listener;
mod outbound;
mod peers;
mod rpc;

use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bytes::Bytes;

pub use self::listener::{Bound, Server, bind};
#[cfg(test)]
pub use self::peers::Link;
pub use self::peers::{Peers, Tcp, Transport};
pub(crate) use self::rpc::rpc;
pub use self::rpc::{Declined, Incoming, RPC_KEY, Rpc, RpcError, RpcKind};
use crate::config::Address;
use crate::platform::Signal;
use crate::protocol::Response;

pub trait Service: Send + Sync + 'static {
    /// Whether this request may begin before earlier ones of its kind are answered. Its frame is then
    /// a slice of the connection's buffer, and must be dropped by the time that `handle` resolves.
    fn overlaps(frame: &[u8]) -> bool;

    fn handle(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> impl Future<Output = Reply> + Send;
}

pub enum Reply {
    Ready(Response),
    /// The request has taken effect, and its answer waits for a commit.
    Later(Pin<Box<dyn Future<Output = Reply> + Send>>),
    Silent,
    /// Earlier requests are still answered. The text is for the log, and holds nothing from the client.
    Close(String),
}

/// The other end of a connection.
#[derive(Debug)]
pub struct Client {
    pub peer: SocketAddr,
    /// The name of the listener that it came in on.
    pub listener: String,
    /// Where this client should connect to reach this broker.
    pub advertised: Address,
    /// Raised when the client has hung up or the broker is stopping, so that nothing waits any longer.
    pub hurry: Signal,
    pub closed: Signal,
    /// It has asked for more than where to go.
    pub has_followed: AtomicBool,
}

impl Client {
    pub fn new(peer: SocketAddr, listener: &str, advertised: Address) -> Self {
        Self {
            peer,
            listener: listener.into(),
            advertised,
            hurry: Signal::default(),
            closed: Signal::default(),
            has_followed: AtomicBool::new(false),
        }
    }
}
