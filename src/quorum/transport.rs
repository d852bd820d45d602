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

use super::machine::Snapshot;
use super::types::{LogId, Member, Raft, Seat, SnapshotMeta, Types, Vote};
use super::{Quorum, Verifier};
use crate::metadata::Image;
use crate::network::{Declined, Incoming, Reply, Rpc, rpc};
use crate::platform::blocking;
use crate::protocol::{fields, message, variants};
use crate::types::Id;

/// The timeout of one message. It allows for a follower's sync to disk before it responds. openraft applies
/// shorter timeouts of its own to heartbeats and votes.
const TIMEOUT: Duration = Duration::from_secs(3);
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(30);

message! {
    /// Raft's RequestVote, which KRaft calls Vote. A pre-vote only asks whether the vote would be granted.
    struct AskVote {
        to: Member,
        is_pre_vote: bool,
        request: VoteRequest<Types>,
    }

    /// Raft's AppendEntries, with which the leader pushes entries and heartbeats. KRaft's followers fetch
    /// instead.
    struct Append {
        to: Member,
        request: AppendEntriesRequest<Types>,
    }

    /// The whole image, for a member that needs entries which the leader has purged.
    struct InstallSnapshot {
        to: Member,
        vote: Vote,
        meta: SnapshotMeta,
        image: Arc<Image>,
    }

    /// Tells a member that the leader is stepping down, and that `successor` should stand for election at
    /// once.
    struct TransferLeader {
        to: Member,
        from: Vote,
        successor: Member,
        last: Option<LogId>,
    }
}

rpc! {
    AskVote: Vote -> VoteResponse<Types>;
    Append: Append -> AppendEntriesResponse<Types>;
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
pub(super) struct Network(pub Arc<Verifier>);

/// Sends Raft's messages to one member.
pub(super) struct Channel {
    verifier: Arc<Verifier>,
    to: Member,
    seat: Seat,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Channel;

    async fn new_client(&mut self, to: Member, info: &Seat) -> Channel {
        Channel { verifier: self.0.clone(), to, seat: info.clone() }
    }
}

impl Channel {
    async fn call<R: Rpc>(&self, request: R, timeout: Duration) -> Result<R::Reply, Unreachable<Types>> {
        let recipient = self.verifier.recipient(self.to.node, self.seat.address.as_ref()).await;
        let recipient = recipient.ok_or_else(|| Unreachable::new(&Declined::OtherNode))?;
        let addressee = recipient.process.map(|process| process.incarnation);
        self.verifier.contacts.call_at(&recipient.address, addressee, &request, timeout).await.map_err(
            |error| {
                self.verifier.forget(self.to.node);
                Unreachable::new(&error)
            },
        )
    }
}

impl RaftNetworkV2<Types> for Channel {
    type SnapshotData = Arc<Image>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        Ok(self.call(Append { to: self.to, request }, TIMEOUT).await?)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(AskVote { to: self.to, is_pre_vote: false, request }, TIMEOUT).await?)
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        Ok(self.call(AskVote { to: self.to, is_pre_vote: true, request }, TIMEOUT).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        Snapshot { meta, snapshot: image }: Snapshot,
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
    pub(super) async fn serve_raft(&self, incoming: &Incoming) -> Option<Reply> {
        let cluster = incoming.cluster;
        Some(if incoming.is::<AskVote>() {
            let vote = async |AskVote { to, is_pre_vote, request }| {
                let raft = self.raft_for(incoming, to, None).await?;
                or_stopped(if is_pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await })
            };
            incoming.answer(vote).await
        } else if incoming.is::<Append>() {
            let append = async |Append { to, request }| {
                let raft = self.raft_for(incoming, to, Some(cluster)).await?;
                let ids = request.entries.iter().map(|entry| entry.log_id);
                self.check_for_fork(&request.vote, ids.chain(request.prev_log_id))?;
                or_stopped(raft.append_entries(request).await)
            };
            incoming.answer(append).await
        } else if incoming.is::<InstallSnapshot>() {
            let install = async |InstallSnapshot { to, vote, meta, image }| {
                let raft = self.raft_for(incoming, to, Some(cluster)).await?;
                self.check_for_fork(&vote, meta.last_log_id)?;
                Ok(or_stopped(raft.install_full_snapshot(vote, Snapshot { meta, snapshot: image }).await)?
                    .vote)
            };
            incoming.answer(install).await
        } else if incoming.is::<TransferLeader>() {
            let transfer = async |TransferLeader { to, from, successor, last }| {
                let request = TransferLeaderRequest::new(from, successor, last);
                or_stopped(self.raft_for(incoming, to, None).await?.handle_transfer_leader(request).await)
                    .map(drop)
            };
            incoming.answer(transfer).await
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
        incoming: &Incoming,
        member: Member,
        entries_of: Option<Id>,
    ) -> Result<&Raft, Declined> {
        if member != self.member {
            return Err(Declined::OtherNode);
        }
        self.verifier.admit(incoming.sender.as_ref()).await?;
        let identity = self.contacts.identity.clone();
        if let Some(cluster) = entries_of.filter(|cluster| identity.cluster() != Some(*cluster))
            && or_stopped(blocking(move || identity.adopt(cluster)).await)? != cluster
        {
            return Err(Declined::OtherCluster);
        }
        or_stopped(self.raft().await)
    }
}

/// Turns a local failure, such as Raft having stopped, into `NotActive`, after which the sender retries.
fn or_stopped<T, E>(result: Result<T, E>) -> Result<T, Declined> {
    result.map_err(|_| Declined::NotActive)
}
