//! Owns the listeners and their connections, and the client with which this node calls other nodes.
//!
//! Each connection is one task. Its requests take effect one after another, and its responses are sent in the
//! same order. A request is handled while earlier ones still wait to commit only if the [`RequestHandler`]
//! allows that request to be pipelined.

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

/// Handles the requests that arrive on connections. A frame is one request without its length prefix.
pub trait Service: Send + Sync + 'static {
    /// Whether this request may be handled while earlier requests on its connection still wait for their
    /// responses. The frame of such a request is a slice of the connection's read buffer, and `handle` must
    /// have dropped the frame by the time that it resolves.
    fn overlaps(frame: &[u8]) -> bool;

    /// Handles one request. The connection handles no other request until the returned future resolves.
    fn handle(self: &Arc<Self>, client: &Arc<Client>, frame: Bytes) -> impl Future<Output = Reply> + Send;
}

/// What a connection must do once a request has been handled.
pub enum Reply {
    /// Send this response.
    Ready(Response),
    /// The request has taken effect, but its response waits for a commit. The future gives the next action.
    Later(Pin<Box<dyn Future<Output = Reply> + Send>>),
    /// Send nothing, as for a Produce request with `acks=0`.
    Silent,
    /// Send the responses to earlier requests, and then close the connection. The text is the reason for the
    /// log, and must hold nothing that the client sent.
    Close(String),
    /// Send this response, and then close the connection as `Close` does.
    Last(Response, String),
}

impl Reply {
    /// Closes the connection after this response. An action that has no response ready only closes it.
    pub fn and_close(self, why: String) -> Self {
        if let Self::Ready(response) = self { Self::Last(response, why) } else { Self::Close(why) }
    }
}

/// Why a connection ends before its client closes it.
#[derive(Debug, PartialEq, Eq)]
enum End {
    /// The socket or a file failed, or the client was unresponsive for too long. Nothing is logged.
    Io,
    /// The client broke the protocol or failed to authenticate. The text is the reason for the log.
    Refused(String),
    /// The client exceeded a limit. The values are the setting's name and a description of what was refused.
    Limit(&'static str, String),
}

impl From<std::io::Error> for End {
    fn from(_: std::io::Error) -> Self {
        Self::Io
    }
}
