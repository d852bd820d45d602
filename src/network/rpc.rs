//! Defines how the requests that only ottla's nodes send to each other are framed, sent and decoded.
//!
//! They use Kafka's framing, under an API key that Kafka does not use. A request is a v1 request header,
//! whose client id holds the [`SenderIdentity`], followed by `kind i16`, the sender's cluster id and the
//! request's own fields. A response is an encoded `Result` of the response's own fields or an
//! [`RpcRejection`]. In the response to a follower, the records and one closing byte come after that.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use super::{NodeClient, ResponseAction, SenderIdentity};
use crate::config::Address;
use crate::platform::FileSlice;
use crate::protocol::wire::{self, Malformed, Reader, Writer};
use crate::protocol::{RequestHeader, Response, Wire, variants};
use crate::types::Id;

/// The API key of every request between nodes, except a follower's Fetch at cluster level 1.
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
    AlterPartition = 14,
    TakeProducerIds = 15,
    Forward = 16,
    /// Sent only at cluster level 2 and above.
    ReportStamp = 17,
    /// Sent only at cluster level 2 and above.
    ReportSizes = 18,
    AddPartitionsToTxn = 20,
    WriteMarkers = 21,
    MeasureLag = 22,
    /// Sent only at cluster level 2 and above.
    SessionFetch = 40,
    // The requests from 30 to 39 come from `ottla backup`, and not from a node.
    DescribeLayout = 30,
    DescribeLogs = 31,
    PausePurges = 32,
    AwaitMarkers = 33,
    HoldMarkers = 34,
    ReleaseMarkers = 35,
    /// Sent only at cluster level 2 and above.
    KeepAlive = 50,
    // The requests from 60 on are sent only at cluster level 2 and above.
    ChangeShareState = 60,
    RecheckShareState = 61,
    WriteDeadLetters = 62,
    ReadImportedGroups = 63,
    AdoptImportedGroups = 64,
    FinishGroupImport = 65,
    ResumeDeadLetters = 66,
    AlterTieredLogs = 70,
    AlterStoreOwnership = 71,
}

/// A request between nodes, with its number and the type of its response.
pub trait Rpc: Wire + Send + Sync + 'static {
    const KIND: RpcKind;
    type Response: Wire + Send + 'static;
}

/// Implements [`Rpc`] for each entry of the form `Request: Kind -> Response;`.
macro_rules! rpc {
    ($($request:ty: $kind:ident -> $reply:ty;)*) => {$(
        impl $crate::network::Rpc for $request {
            const KIND: $crate::network::RpcKind = $crate::network::RpcKind::$kind;
            type Response = $reply;
        }
    )*};
}
pub(crate) use rpc;

/// Why a node did not handle a request from another node. In the messages, "it" is the receiving node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum RpcRejection {
    #[error("it belongs to another cluster")]
    WrongCluster,
    #[error("it is not the active controller")]
    NotActiveController,
    #[error("it is another node, or has another disk")]
    WrongNode,
    // The remaining variants go only to a node that sent its identity, because a node of the first release
    // cannot decode them.
    #[error("another process runs as the sender's node")]
    DuplicateNode,
    #[error("the sender's directory is an old copy")]
    OutdatedDirectory,
    #[error("the sender's directory has run in a copy of the cluster")]
    DivergedDirectory,
    #[error("the sender has been removed from the cluster")]
    RemovedNode,
}

variants!(RpcRejection {
    0 => WrongCluster,
    1 => NotActiveController,
    2 => WrongNode,
    3 => DuplicateNode,
    4 => OutdatedDirectory,
    5 => DivergedDirectory,
    6 => RemovedNode,
});

/// Why a call to another node gave no response. After `Io` or `Malformed`, the request may have taken effect.
#[derive(Debug, thiserror::Error)]
pub enum RpcError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("its response is malformed: {0}")]
    Malformed(#[from] Malformed),
    #[error(transparent)]
    Declined(#[from] RpcRejection),
}

/// Encodes a request with its header, but without the length prefix.
pub fn rpc_frame<R: Rpc>(cluster: Id, sender: &SenderIdentity, request: &R) -> Bytes {
    let frame = wire::encode(true, |writer| {
        sender.write_client_id(writer.i16(RPC_KEY).i16(VERSION).i32(0));
        request.put(writer.i16(R::KIND as i16).id(cluster));
    });
    frame.into()
}

impl NodeClient {
    /// Sends one request to the node at `address` and decodes its response. It never retries.
    pub async fn call<R: Rpc>(
        &self,
        address: &Address,
        cluster: Id,
        sender: &SenderIdentity,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Response, RpcError> {
        Ok(self.call_with_records(address, cluster, sender, request, timeout).await?.0)
    }

    /// Like [`Self::call`], and also returns the bytes that follow the response's fields, without copying
    /// them.
    pub async fn call_with_records<R: Rpc>(
        &self,
        address: &Address,
        cluster: Id,
        sender: &SenderIdentity,
        request: &R,
        timeout: Duration,
    ) -> Result<(R::Response, Bytes), RpcError> {
        let frame = self.exchange(address, rpc_frame(cluster, sender, request), timeout).await?;
        let reader = &mut Reader::new(&frame).flexible(true);
        let _correlation_id = reader.i32()?;
        let response = Result::<R::Response, RpcRejection>::get(reader)??;
        Ok((response, frame.slice_ref(reader.rest())))
    }
}

/// A request from another node whose header has been read, and whose body has not been decoded yet.
#[derive(Debug)]
pub struct IncomingRpc {
    /// The id of the cluster that the sender belongs to.
    pub cluster: Id,
    /// `None` for a node of the first release, which sends no identity.
    pub sender: Option<SenderIdentity>,
    kind: i16,
    correlation_id: i32,
    body: Bytes,
}

impl IncomingRpc {
    pub fn new(header: &RequestHeader, rest: Bytes) -> Result<Self, Malformed> {
        if header.version != VERSION {
            return Err(crate::protocol::FROM_NEWER_RELEASE);
        }
        let mut reader = Reader::new(&rest);
        let kind = reader.i16()?;
        let cluster = reader.id()?;
        Ok(Self {
            cluster,
            sender: SenderIdentity::read(&header.client_id),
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
    pub async fn respond_with<R: Rpc, F>(&self, handle: impl FnOnce(R) -> F) -> ResponseAction
    where
        F: Future<Output = Result<R::Response, RpcRejection>>,
    {
        match R::from_wire(&self.body) {
            Ok(request) => self.encode_response(handle(request).await),
            Err(why) => ResponseAction::Close(format!("a node's {:?} is malformed: {why}", R::KIND)),
        }
    }

    /// Like [`Self::respond_with`], for a handler that also returns records. They are sent from their files.
    pub async fn respond_with_records<R: Rpc, F>(&self, handle: impl FnOnce(R) -> F) -> ResponseAction
    where
        F: Future<Output = (R::Response, Vec<FileSlice>)>,
    {
        let request = match R::from_wire(&self.body) {
            Ok(request) => request,
            Err(why) => return ResponseAction::Close(format!("a node's {:?} is malformed: {why}", R::KIND)),
        };
        let (fields, records) = handle(request).await;
        let mut response = Response::begin(self.correlation_id, false);
        Ok::<_, RpcRejection>(fields).put(&mut Writer::new(&mut response.bytes, true));
        let end_of_fields = response.bytes.len();
        response.slices = records.into_iter().map(|slice| (end_of_fields, slice)).collect();
        // A frame must not end in records. They are sent with the promise of more, so the kernel may hold
        // them.
        response.bytes.push(0);
        ResponseAction::Ready(response.finish())
    }

    pub fn reject(&self, why: RpcRejection) -> ResponseAction {
        self.encode_response::<()>(Err(why))
    }

    fn encode_response<T: Wire>(&self, outcome: Result<T, RpcRejection>) -> ResponseAction {
        let mut response = Response::begin(self.correlation_id, false);
        outcome.put(&mut Writer::new(&mut response.bytes, true));
        ResponseAction::Ready(response.finish())
    }
}
