//! Carries Raft's messages between controllers, as ottla's own RPCs.
//!
//! Each message names the member that it is for, and any other member declines it. The [`MemberVerifier`]
//! decides which process is that member, both when sending and when receiving.

use std::sync::Arc;
use std::time::Duration;

use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::v2::RaftNetworkV2;
use openraft::network::{RPCOption, RaftNetworkFactory};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};

use super::state_machine::MetadataSnapshot;
use super::types::{LogId, QuorumMember, QuorumMemberInfo, Raft, SnapshotMeta, Types, Vote};
use super::{MemberVerifier, Quorum};
use crate::metadata::MetadataImage;
use crate::network::{IncomingRpc, ResponseAction, Rpc, RpcRejection, rpc};
use crate::platform::blocking;
use crate::protocol::{fields, message, variants};
use crate::types::Id;

/// The timeout of one message. It allows for a follower's sync to disk before it responds. openraft applies
/// shorter timeouts of its own to heartbeats and votes.
const TIMEOUT: Duration = Duration::from_secs(3);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

message! {
    /// Raft's RequestVote, which KRaft calls Vote. A pre-vote only asks whether the vote would be granted.
    struct RequestVote {
        to: QuorumMember,
        is_pre_vote: bool,
        request: VoteRequest<Types>,
    }

    /// Raft's AppendEntries, with which the leader pushes entries and heartbeats. KRaft's followers fetch
    /// instead.
    struct AppendEntries {
        to: QuorumMember,
        request: AppendEntriesRequest<Types>,
    } + tagged {
        /// The silence after which the leader's own broker may be fenced, for the leader's successor. It is
        /// zero from a node of the first release.
        0 => keep_alive_timeout_ms: u64,
    }

    /// The whole image, for a member that needs entries which the leader has purged.
    struct InstallSnapshot {
        to: QuorumMember,
        vote: Vote,
        meta: SnapshotMeta,
        image: Arc<MetadataImage>,
    }

    /// Tells a member that the leader is stepping down, and that `successor` should stand for election at
    /// once.
    struct TransferLeader {
        to: QuorumMember,
        from: Vote,
        successor: QuorumMember,
        last: Option<LogId>,
    }
}

rpc! {
    RequestVote: Vote -> VoteResponse<Types>;
    AppendEntries: Append -> AppendEntriesResponse<Types>;
    InstallSnapshot: InstallSnapshot -> Vote;
    TransferLeader: TransferLeader -> ();
}

fields!(VoteRequest<Types> { vote, last_log_id, leadership_transfer });
fields!(VoteResponse<Types> { vote, vote_granted, last_log_id });
fields!(AppendEntriesRequest<Types> { vote, prev_log_id, entries, leader_commit });
variants!(AppendEntriesResponse<Types> {
    0 => Success,
    1 => PartialSuccess(last),
    2 => Conflict,
    3 => HigherVote(vote),
});

/// Gives openraft a client for each member.
pub(super) struct RaftClientFactory(pub Arc<MemberVerifier>);

/// Sends Raft's messages to one member.
pub(super) struct RaftClient {
    verifier: Arc<MemberVerifier>,
    to: QuorumMember,
    info: QuorumMemberInfo,
}

impl RaftNetworkFactory<Types> for RaftClientFactory {
    type Network = RaftClient;

    async fn new_client(&mut self, to: QuorumMember, info: &QuorumMemberInfo) -> RaftClient {
        RaftClient { verifier: self.0.clone(), to, info: info.clone() }
    }
}

impl RaftClient {
    async fn call<R: Rpc>(&self, request: R, timeout: Duration) -> Result<R::Response, Unreachable<Types>> {
        let recipient = self.verifier.recipient(self.to.node, &self.info).await;
        let recipient = recipient.ok_or_else(|| Unreachable::new(&RpcRejection::WrongNode))?;
        let addressee = recipient.process.map(|process| process.incarnation);
        self.verifier.locator.call_at(&recipient.address, addressee, &request, timeout).await.map_err(
            |error| {
                self.verifier.forget(self.to.node);
                Unreachable::new(&error)
            },
        )
    }
}

impl RaftNetworkV2<Types> for RaftClient {
    type SnapshotData = Arc<MetadataImage>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let keep_alive_timeout_ms = self.verifier.locator.config.keep_alive_timeout().as_millis() as u64;
        Ok(self.call(AppendEntries { to: self.to, request, keep_alive_timeout_ms }, TIMEOUT).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RequestVote { to: self.to, is_pre_vote: false, request }, TIMEOUT).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(RequestVote { to: self.to, is_pre_vote: true, request }, TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        MetadataSnapshot { meta, snapshot: image }: MetadataSnapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = InstallSnapshot { to: self.to, vote, meta, image };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.call(request, SNAPSHOT_TIMEOUT) => Ok(SnapshotResponse::new(vote?)),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let from = *request.from_leader();
        let successor = *request.to_node_id();
        let last = request.last_log_id().copied();
        Ok(Ok(self.call(TransferLeader { to: self.to, from, successor, last }, TIMEOUT).await?))
    }
}

impl Quorum {
    /// Handles one of Raft's messages. Returns `None` for any other request.
    pub(super) async fn serve_raft(&self, incoming: &IncomingRpc) -> Option<ResponseAction> {
        let cluster = incoming.cluster;
        Some(if incoming.is::<RequestVote>() {
            let vote = async |RequestVote { to, is_pre_vote, request }| {
                let raft = self.raft_for(incoming, to, None).await?;
                or_not_active(if is_pre_vote {
                    raft.pre_vote(request).await
                } else {
                    raft.vote(request).await
                })
            };
            incoming.respond_with(vote).await
        } else if incoming.is::<AppendEntries>() {
            let append = async |AppendEntries { to, request, keep_alive_timeout_ms }| {
                let raft = self.raft_for(incoming, to, Some(cluster)).await?;
                let ids = request.entries.iter().map(|entry| entry.log_id);
                self.check_for_fork(&request.vote, ids.chain(request.prev_log_id))?;
                let response = or_not_active(raft.append_entries(request).await);
                if response.as_ref().is_ok_and(|it| !matches!(it, AppendEntriesResponse::HigherVote(_))) {
                    self.on_message_from_leader(incoming.sender, keep_alive_timeout_ms);
                }
                response
            };
            incoming.respond_with(append).await
        } else if incoming.is::<InstallSnapshot>() {
            let install = async |InstallSnapshot { to, vote, meta, image }| {
                let raft = self.raft_for(incoming, to, Some(cluster)).await?;
                self.check_for_fork(&vote, meta.last_log_id)?;
                Ok(or_not_active(
                    raft.install_full_snapshot(vote, MetadataSnapshot { meta, snapshot: image }).await,
                )?
                .vote)
            };
            incoming.respond_with(install).await
        } else if incoming.is::<TransferLeader>() {
            let transfer = async |TransferLeader { to, from, successor, last }| {
                let request = TransferLeaderRequest::new(from, successor, last);
                or_not_active(self.raft_for(incoming, to, None).await?.handle_transfer_leader(request).await)
                    .map(drop)
            };
            incoming.respond_with(transfer).await
        } else {
            return None;
        })
    }

    /// Checks that a message is for this member and from a trusted process, and returns Raft, starting it if
    /// need be.
    ///
    /// `entries_of` is the sender's cluster id if the message can carry entries. A node without a cluster
    /// adopts that one durably, before it stores any entry. A node in another cluster declines.
    async fn raft_for(
        &self,
        incoming: &IncomingRpc,
        member: QuorumMember,
        entries_of: Option<Id>,
    ) -> Result<&Raft, RpcRejection> {
        if member != self.member {
            return Err(RpcRejection::WrongNode);
        }
        self.verifier.check_raft_sender(incoming.sender.as_ref()).await?;
        let identity = self.locator.identity.clone();
        if let Some(cluster) = entries_of.filter(|cluster| identity.cluster() != Some(*cluster))
            && or_not_active(blocking(move || identity.join_cluster(cluster)).await)? != cluster
        {
            return Err(RpcRejection::WrongCluster);
        }
        or_not_active(self.raft().await)
    }
}

/// Turns a local failure, such as Raft having stopped, into `NotActive`, after which the sender retries.
fn or_not_active<T, E>(result: Result<T, E>) -> Result<T, RpcRejection> {
    result.map_err(|_| RpcRejection::NotActiveController)
}
