//! Owns the listeners and their connections, and the client with which this node calls other nodes.
//!
//! Each connection is one task. Its requests take effect one after another, and its responses are sent in the
//! same order. A request is handled while earlier ones still wait to commit only if the [`RequestHandler`]
//! allows that request to be pipelined.

mod budget;
mod certificate_audit;
mod client;
mod connection;
mod connection_quotas;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod listener;
mod node_client;
mod overdraft;
mod peers;
mod refusal;
mod request_reader;
mod response_writer;
mod rpc;
mod sender;
mod stream;
mod tcp;

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub use self::budget::MemoryBudget;
pub use self::client::{ClientConnection, SaslStage, SaslState};
pub use self::listener::{BoundListener, SocketServer, bind};
#[cfg(any(test, fuzzing))]
pub use self::node_client::NodeConnection;
pub use self::node_client::{NodeClient, Transport};
pub use self::refusal::describe_refusal;
pub(crate) use self::rpc::rpc;
pub use self::rpc::{IncomingRpc, RPC_KEY, Rpc, RpcError, RpcKind, RpcRejection, rpc_frame};
pub use self::sender::SenderIdentity;
pub use self::tcp::{CertificateRefused, TcpTransport};
use crate::protocol::Response;

/// Handles the requests that arrive on connections. A frame is one request without its length prefix.
pub trait RequestHandler: Send + Sync + 'static {
    /// Whether this request may be handled while earlier requests on its connection still wait for their
    /// responses. The frame of such a request is a slice of the connection's read buffer, and `handle` must
    /// have dropped the frame by the time that it resolves.
    fn may_pipeline(frame: &[u8]) -> bool;

    /// How long a new connection from `address` must wait before it is served. An error says how long it is
    /// held before it is closed instead, so that the client cannot come back at once.
    fn admit_connection(&self, _address: IpAddr) -> Result<Duration, Duration> {
        Ok(Duration::ZERO)
    }

    /// Handles one request. The connection handles no other request until the returned future resolves.
    fn handle(
        self: &Arc<Self>,
        client: &Arc<ClientConnection>,
        frame: Bytes,
    ) -> impl Future<Output = ResponseAction> + Send;
}

/// What a connection must do once a request has been handled.
pub enum ResponseAction {
    /// Send this response.
    Ready(Response),
    /// The request has taken effect, but its response waits for a commit. The future gives the next action.
    Deferred(Pin<Box<dyn Future<Output = ResponseAction> + Send>>),
    /// Send nothing, as for a Produce request with `acks=0`.
    NoResponse,
    /// Send the responses to earlier requests, and then close the connection. The text is the reason for the
    /// log, and must hold nothing that the client sent.
    Close(String),
    /// Send this response, and then close the connection as `Close` does.
    RespondAndClose(Response, String),
}

impl ResponseAction {
    /// Closes the connection after this response. An action that has no response ready only closes it.
    pub fn and_close(self, why: String) -> Self {
        if let Self::Ready(response) = self { Self::RespondAndClose(response, why) } else { Self::Close(why) }
    }
}

/// Why a connection ends before its client closes it.
#[derive(Debug, PartialEq, Eq)]
enum CloseReason {
    /// The socket or a file failed, or the client was unresponsive for too long. Nothing is logged.
    Io,
    /// The client broke the protocol or failed to authenticate. The text is the reason for the log.
    Refused(String),
    /// The client exceeded a limit. The values are the setting's name and a description of what was refused.
    LimitExceeded(&'static str, String),
}

impl From<std::io::Error> for CloseReason {
    fn from(_: std::io::Error) -> Self {
        Self::Io
    }
}
