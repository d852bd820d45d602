//! Requests that only ottla's nodes send to each other.
//!
//! They share Kafka's framing, under an API key that Kafka does not use. After a v1 request header, whose client id names the
//! [`Sender`], come
//! `kind i16`, the sender's cluster id and the request. The response is a `Result` of the reply and [`Declined`].

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::{Peers, Reply, Sender};
use crate::config::Address;
use crate::protocol::wire::{self, Malformed, Reader, Writer};
use crate::protocol::{RequestHeader, Response, Wire, variants};
use crate::types::Id;

pub const RPC_KEY: i16 = 30_000;
const VERSION: i16 = 1;

/// Numbered for good.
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
    /// From level 2 on.
    ReportStamp = 17,
    Enrol = 20,
    WriteMarkers = 21,
    MeasureLag = 22,
}

pub trait Rpc: Wire + Send + Sync + 'static {
    const KIND: RpcKind;
    type Reply: Wire + Send + 'static;
}

/// Gives each request its kind and its reply.
macro_rules! rpc {
    ($($request:ty: $kind:ident -> $reply:ty;)*) => {$(
        impl $crate::network::Rpc for $request {
            const KIND: $crate::network::RpcKind = $crate::network::RpcKind::$kind;
            type Reply = $reply;
        }
    )*};
}
pub(crate) use rpc;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Declined {
    #[error("it belongs to another cluster")]
    OtherCluster,
    #[error("it is not the active controller")]
    NotActive,
    #[error("it is another node, or has another disk")]
    OtherNode,
    // The rest are only for a node that has said which process it is, and so knows them.
    #[error("another process runs as the sender's node")]
    Doubled,
    #[error("the sender's directory is an old copy")]
    Outdated,
    #[error("the sender's directory has run in a copy of the cluster")]
    Diverged,
}

variants!(Declined { 0 => OtherCluster, 1 => NotActive, 2 => OtherNode, 3 => Doubled, 4 => Outdated, 5 => Diverged });

#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its answer is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Declined(#[from] Declined),
}

pub fn rpc_frame<R: Rpc>(cluster: Id, sender: &Sender, request: &R) -> Bytes {
    let frame = wire::encode(true, |writer| {
        sender.write_client_id(writer.i16(RPC_KEY).i16(VERSION).i32(0));
        request.put(writer.i16(R::KIND as i16).id(cluster));
    });
    frame.into()
}

impl Peers {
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

/// A request that has arrived, and is not decoded yet.
#[derive(Debug)]
pub struct Incoming {
    pub cluster: Id,
    /// `None` for a node of the first release.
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
        let (kind, cluster) = (reader.i16()?, reader.id()?);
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
