//! Defines how the requests that only ottla's nodes send to each other are framed, sent and decoded.
//!
//! They use Kafka's framing, under an API key that Kafka does not use. A request is a v1 request header,
//! whose client id holds the [`SenderIdentity`], followed by `kind i16`, the sender's cluster id and the
//! request's own fields. A response is an encoded `Result` of the response's own fields or an
//! [`RpcRejection`].

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::{Peers, Reply, Sender};
use crate::config::Address;
use crate::protocol::wire::{self, Malformed, Reader, Writer};
use crate::protocol::{RequestHeader, Response, Wire, variants};
use crate::types::Id;

/// The API key of every request between nodes, except a follower's Fetch.
pub const RPC_KEY: i16 = 30_000;
const VERSION: i16 = 1;

/// The type of a request between nodes. The numbers are sent on the wire, so they must never change or be
/// reused.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RpcKind {
    Probe = 0,
    Join = 1,
    Vote = 2,
    Append = 3,
    InstallSnapshot = 4,
    TransferLeader = 5,
    Register = 10,
    Heartbeat = 11,
    Leave = 12,
    Observe = 13,
    AlterInSync = 14,
    TakeProducerIds = 15,
    Forward = 16,
    /// Sent only at cluster level 2 and above.
    ReportStamp = 17,
    Enrol = 20,
    WriteMarkers = 21,
    MeasureLag = 22,
}

/// A request between nodes, with its number and the type of its response.
pub trait Rpc: Wire + Send + Sync + 'static {
    const KIND: RpcKind;
    type Reply: Wire + Send + 'static;
}

/// Implements [`Rpc`] for each entry of the form `Request: Kind -> Response;`.
macro_rules! rpc {
    ($($request:ty: $kind:ident -> $reply:ty;)*) => {$(
        impl $crate::network::Rpc for $request {
            const KIND: $crate::network::RpcKind = $crate::network::RpcKind::$kind;
            type Reply = $reply;
        }
    )*};
}
pub(crate) use rpc;

/// Why a node did not handle a request from another node. In the messages, "it" is the receiving node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error("it belongs to another cluster")]
    OtherCluster,
    #[error("it is not the active controller")]
    NotActive,
    #[error("it is another node, or has another disk")]
    OtherNode,
    // The remaining variants go only to a node that sent its identity, because a node of the first release
    // cannot decode them.
    #[error("another process runs as the sender's node")]
    Doubled,
    #[error("the sender's directory is an old copy")]
    Outdated,
    #[error("the sender's directory has run in a copy of the cluster")]
    Diverged,
}

variants!(Declined {
    0 => OtherCluster,
    1 => NotActive,
    2 => OtherNode,
    3 => Doubled,
    4 => Outdated,
    5 => Diverged,
});

/// Why a call to another node gave no response. After `Io` or `Malformed`, the request may have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its answer is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Declined(#[from] Declined),
}

/// Encodes a request with its header, but without the length prefix.
pub fn rpc_frame<R: Rpc>(cluster: Id, sender: &Sender, request: &R) -> Bytes {
    let frame = wire::encode(true, |writer| {
        sender.write_client_id(writer.i16(RPC_KEY).i16(VERSION).i32(0));
        request.put(writer.i16(R::KIND as i16).id(cluster));
    });
    frame.into()
}

impl Peers {
    /// Sends one request to the node at `address` and decodes its response. It never retries.
    pub async fn call<R: Rpc>(
        &self,
        address: &Address,
        cluster: Id,
        sender: &Sender,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, RpcError> {
        let response = self.exchange(address, rpc_frame(cluster, sender, request), timeout).await?;
        let reader = &mut Reader::new(&response).flexible(true);
        let _correlation_id = reader.i32()?;
        Ok(Result::<R::Reply, Declined>::get(reader)??)
    }
}

/// A request from another node whose header has been read, and whose body has not been decoded yet.
#[derive(Debug)]
pub struct Incoming {
    /// The id of the cluster that the sender belongs to.
    pub cluster: Id,
    /// `None` for a node of the first release, which sends no identity.
    pub sender: Option<Sender>,
    kind: i16,
    correlation_id: i32,
    body: Bytes,
}

impl Incoming {
    pub fn new(header: &RequestHeader, rest: Bytes) -> Result<Self, Malformed> {
        if header.version != VERSION {
            return Err(crate::protocol::UNKNOWN);
        }
        let mut reader = Reader::new(&rest);
        let kind = reader.i16()?;
        let cluster = reader.id()?;
        Ok(Self {
            cluster,
            sender: Sender::read(&header.client_id),
            kind,
            correlation_id: header.correlation_id,
            body: rest.slice_ref(reader.rest()),
        })
    }

    pub fn is<R: Rpc>(&self) -> bool {
        self.kind == R::KIND as i16
    }

    /// Decodes the body as an `R`, runs `handle` on it and encodes the result. A malformed body closes the
    /// connection. The caller must have checked the request's type with [`Self::is`].
    pub async fn answer<R: Rpc, F>(&self, handle: impl FnOnce(R) -> F) -> Reply
    where
        F: Future<Output = Result<R::Reply, Declined>>,
    {
        match R::from_wire(&self.body) {
            Ok(request) => self.reply(handle(request).await),
            Err(why) => Reply::Close(format!("a node's {:?} is malformed: {why}", R::KIND)),
        }
    }

    pub fn decline(&self, why: Declined) -> Reply {
        self.reply::<()>(Err(why))
    }

    fn reply<T: Wire>(&self, outcome: Result<T, Declined>) -> Reply {
        let mut response = Response::begin(self.correlation_id, false);
        outcome.put(&mut Writer::new(&mut response.bytes, true));
        Reply::Ready(response.finish())
    }
}
