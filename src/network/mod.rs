//! Listeners and connections: frames in, responses out, in order. Also the client for other nodes.
//!
//! Each connection is one task. Its requests take effect one after another, and are answered in that
//! order. Only requests that the [`Service`] lets overlap may be read while earlier ones wait to commit.

mod admission;
mod budget;
mod client;
mod connection;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod inbound;
mod listener;
mod outbound;
mod overdraft;
mod peers;
mod rpc;
mod sender;
mod stream;
mod tcp;

use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;

pub use self::budget::Budget;
pub use self::client::{Client, Sasl, Stage};
pub use self::listener::{Bound, Server, bind};
#[cfg(any(test, fuzzing))]
pub use self::peers::Link;
pub use self::peers::{Peers, Transport};
pub(crate) use self::rpc::rpc;
pub use self::rpc::{Declined, Incoming, RPC_KEY, Rpc, RpcError, RpcKind, rpc_frame};
pub use self::sender::Sender;
pub use self::tcp::{CertificateRefused, Tcp};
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
    /// An answer, and then the same.
    Last(Response, String),
}

impl Reply {
    pub fn and_close(self, why: String) -> Self {
        if let Self::Ready(response) = self { Self::Last(response, why) } else { Self::Close(why) }
    }
}

/// Why a connection ends before its client closes it.
#[derive(Debug, PartialEq, Eq)]
enum End {
    Io,
    Refused(String),
    /// The setting, and what was refused.
    Limit(&'static str, String),
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Io
    }
}
