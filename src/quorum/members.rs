//! Changes to the quorum's membership (KIP-853), and the leader's view of its voters and observers.
//!
//! A controller joins as an observer, and becomes a voter only once it has caught up with the log. Only one
//! change of the membership runs at a time, and RemoveRaftVoter never leaves the quorum without a responsive
//! majority.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant as _};
use tokio::time::Instant;

use super::Quorum;
use super::types::{QuorumMember, QuorumMemberInfo, QuorumMembership, Raft};
use crate::network::{RpcRejection, SenderIdentity, rpc};
use crate::protocol::{ApiError, ErrorCode, message};
use crate::types::{ClusterLevel, NodeId};

/// The pause between join requests until the node has joined.
const JOIN_RETRY: Duration = Duration::from_millis(200);
/// The pause between join requests afterwards.
const JOIN_INTERVAL: Duration = Duration::from_secs(5);
/// An observer that does not respond, and has not asked to join for this long, is removed from the
/// membership.
const OBSERVER_TIMEOUT: Duration = Duration::from_secs(60);
/// The pause between looks at whether the voters have responded.
const RESPONSE_POLL: Duration = Duration::from_millis(20);
/// How long a change of the membership may take to commit.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

message! {
    /// Asks the active controller to add the sender as an observer or a voter, or to update its address.
    /// Every controller repeats it for as long as it runs.
    pub struct JoinQuorum {
        member: QuorumMember,
        info: QuorumMemberInfo,
        wants_vote: bool,
    }
}

// The response is true if the member has what it asked for: a vote, or just a place as an observer.
rpc!(JoinQuorum: Join -> bool;);

/// How far one voter or observer has replicated the metadata log, as the leader sees it.
#[derive(Debug)]
pub struct MemberProgress {
    pub member: QuorumMember,
    pub info: QuorumMemberInfo,
    pub is_voter: bool,
    /// The index after the last entry that the member is known to have.
    pub log_end_offset: u64,
    /// The time since the member last responded, or `None` if it never has.
    pub since_response: Option<Duration>,
}

/// The state of the quorum as one controller sees it, for metrics.
#[derive(Debug)]
pub struct QuorumStatus {
    pub term: u64,
    pub voters: usize,
    /// How many voters have responded lately. `None` except on the active controller.
    pub responsive_voters: Option<usize>,
}

impl Quorum {
    /// Sends [`JoinQuorum`] to the active controller periodically, for as long as the node runs. While this
    /// node is the active controller, it cleans up the membership at the same pace.
    pub(super) async fn keep_joining(&self) {
        let cluster = &self.config.cluster;
        let is_meant_to_vote = self.config.broker.auto_join || cluster.voters.contains_key(&self.member.node);
        let mut has_warned = false;
        loop {
            // Ask for a vote only until this process has had one, so that a voter which an operator removes
            // stays removed.
            let wants_vote = is_meant_to_vote && !self.joined.is_raised();
            let join = JoinQuorum { member: self.member, info: self.member_info.clone(), wants_vote };
            let has_joined = match self.raft.get() {
                _ if !self.is_active() => self.locator.call(&join, CHANGE_TIMEOUT).await == Some(true),
                Some(raft) => {
                    self.handle_join(join, None).await == Ok(true)
                        && self.clean_up_membership(raft).await.is_some()
                }
                None => self.check_alone().await,
            };
            if has_joined {
                self.joined.raise();
            }
            if self.voters().len() > cluster.bootstrap_controllers.len().max(1)
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    "the quorum has more voters than the settings list; list all, or blank disks can begin \
                     a second cluster"
                );
            }
            tokio::time::sleep(if has_joined { JOIN_INTERVAL } else { JOIN_RETRY }).await;
        }
    }

    /// Stops a sole voter if any controller that its settings list is in another cluster. A sole voter needs
    /// no other node to commit, so it would not find that out otherwise. Always returns true, as a successful
    /// join does.
    pub(super) async fn check_alone(&self) -> bool {
        if let Some(own) = self.locator.identity.cluster() {
            self.locator.check_cluster(own, &self.locator.probe_all(false).await, 1);
        }
        true
    }

    /// Handles [`JoinQuorum`] on the active controller. Adds the member as an observer or updates its
    /// address, and makes it a voter if it wants a vote and has caught up. Returns false while it is still
    /// waiting for that vote.
    pub(super) async fn handle_join(
        &self,
        JoinQuorum { member, info, wants_vote }: JoinQuorum,
        sender: Option<&SenderIdentity>,
    ) -> Result<bool, RpcRejection> {
        if let Some(sender) = sender.filter(|_| self.is_active()) {
            let address = self.locator.address_in(&info);
            address.into_iter().for_each(|address| self.locator.unblock_address(address));
            self.verifier.confirm(sender, address).await?;
        } else if self.is_active()
            && member != self.member
            && self.verifier.locate(member.node, None).await.is_some_and(|located| located.process.is_some())
        {
            // The request names no process, so it is from the first release. But the process that responds as
            // that node runs a later release, so the request is from a duplicate.
            return Err(RpcRejection::NotActiveController);
        }
        let mut last_join_at = self.reconfiguring.lock().await;
        let raft = self.leading_raft().await.ok_or(RpcRejection::NotActiveController)?;
        last_join_at.insert(member, Instant::now());
        let members = BTreeMap::from([(self.member, self.member_info.clone()), (member, info)]);
        if members.iter().any(|(member, info)| self.membership().get_node(member) != Some(info)) {
            tracing::info!("{member} has joined the quorum's learners, or has a new address");
            change_membership(raft, ChangeMembers::SetNodes(members), true)
                .await
                .ok_or(RpcRejection::NotActiveController)?;
        }
        let mut voters = self.voters();
        // A voter that comes back with a new disk takes over the vote of its old disk.
        let wants_vote = wants_vote || voters.iter().any(|voter| voter.node == member.node);
        let is_leaving = self.image().config_layers(&self.config).topology().removing.contains(&member.node);
        let wants_vote = wants_vote && !is_leaving;
        // If the voter with this node id still responds, two nodes share an id by mistake, and no disk was
        // replaced.
        let is_taken = voters.iter().any(|voter| voter.node == member.node && self.is_responsive(*voter));
        if wants_vote && !voters.contains(&member) && !is_taken && self.has_caught_up(member) {
            voters.retain(|voter| voter.node != member.node);
            voters.insert(member);
            change_membership(raft, ChangeMembers::ReplaceAllVoters(voters), false)
                .await
                .ok_or(RpcRejection::NotActiveController)?;
            tracing::info!("{member} is now a voter");
        }
        Ok(!wants_vote || self.voters().contains(&member))
    }

    /// Finishes a change of voters that an earlier leader left half done, steps down if this node is no
    /// longer a voter, and removes observers that have gone. Returns `None` if a change was not seen to
    /// commit.
    async fn clean_up_membership(&self, raft: &Raft) -> Option<()> {
        let mut last_join_at = self.reconfiguring.lock().await;
        if self.membership().get_joint_config().len() > 1 {
            change_membership(raft, ChangeMembers::ReplaceAllVoters(self.voters()), true).await?;
        }
        self.step_down_if_removed().await;
        let observers: BTreeSet<_> = self.membership().learner_ids().collect();
        last_join_at.retain(|member, _| observers.contains(member));
        let mut is_gone =
            |member| last_join_at.entry(member).or_insert_with(Instant::now).elapsed() > OBSERVER_TIMEOUT;
        let gone: BTreeSet<_> =
            observers.into_iter().filter(|member| is_gone(*member) && !self.is_responsive(*member)).collect();
        if gone.is_empty() {
            Some(())
        } else {
            change_membership(raft, ChangeMembers::RemoveNodes(gone), true).await
        }
    }

    /// Handles AddRaftVoter. Waits up to `timeout` for `member` to join as an observer and catch up.
    pub async fn add_voter(&self, member: QuorumMember, timeout: Duration) -> Result<(), ApiError> {
        let deadline = Instant::now() + timeout;
        loop {
            let changing = self.reconfiguring.lock().await;
            let mut voters = self.voters();
            if voters.iter().any(|voter| voter.node == member.node) {
                let why = format!("Node {} is a voter already. Remove it first.", member.node);
                return Err(ApiError::new(ErrorCode::DuplicateVoter, why));
            }
            if self.has_caught_up(member) {
                voters.insert(member);
                return self.replace_voters(voters).await;
            }
            drop(changing);
            if Instant::now() >= deadline {
                let why = format!("No controller runs as {member} and has caught up.");
                return Err(ApiError::new(ErrorCode::RequestTimedOut, why));
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + JOIN_RETRY)).await;
        }
    }

    /// Handles RemoveRaftVoter. The member stays as an observer. Fails unless a majority of the remaining
    /// voters respond.
    pub async fn remove_voter(&self, member: QuorumMember) -> Result<(), ApiError> {
        let _changing = self.reconfiguring.lock().await;
        let mut voters = self.voters();
        if !voters.remove(&member) {
            return Err(ApiError::new(
                ErrorCode::VoterNotFound,
                format!("The voters do not include {member}."),
            ));
        }
        if voters.is_empty() {
            return Err(ApiError::new(ErrorCode::VoterNotFound, "The last voter cannot be removed."));
        }
        if !self.majority_responds(&voters).await {
            let why = "Too few of the other voters answer, so the quorum would be lost.";
            return Err(ApiError::new(ErrorCode::InvalidRequest, why));
        }
        self.replace_voters(voters).await
    }

    /// Waits up to two election timeouts for a majority of `voters` to respond. A response from before the
    /// call does not count, because that voter may just have died.
    async fn majority_responds(&self, voters: &BTreeSet<QuorumMember>) -> bool {
        let began = Instant::now();
        while began.elapsed() < 2 * self.config.broker.election_timeout {
            let waited = began.elapsed();
            let has_responded = |it: &MemberProgress| {
                voters.contains(&it.member) && it.since_response.is_some_and(|since| since <= waited)
            };
            if 2 * self.progress().into_iter().filter(has_responded).count() > voters.len() {
                return true;
            }
            tokio::time::sleep(RESPONSE_POLL).await;
        }
        false
    }

    /// Takes the observers with this node id out of the membership at once. If that fails, they are removed
    /// later, like any observer that has gone.
    pub async fn forget_observers_of(&self, node: NodeId) {
        let _changing = self.reconfiguring.lock().await;
        let gone: BTreeSet<_> = self.membership().learner_ids().filter(|it| it.node == node).collect();
        if let Some(raft) = self.raft.get().filter(|_| !gone.is_empty()) {
            change_membership(raft, ChangeMembers::RemoveNodes(gone), true).await;
        }
    }

    async fn replace_voters(&self, voters: BTreeSet<QuorumMember>) -> Result<(), ApiError> {
        let changed = async {
            change_membership(self.leading_raft().await?, ChangeMembers::ReplaceAllVoters(voters), true).await
        };
        changed
            .await
            .ok_or(ApiError::new(ErrorCode::RequestTimedOut, "The change was not seen to commit."))?;
        self.step_down_if_removed().await;
        Ok(())
    }

    /// Transfers the leadership if this node is no longer a voter, because openraft would let it lead on as
    /// an observer.
    async fn step_down_if_removed(&self) {
        if !self.voters().contains(&self.member) {
            self.transfer_leadership().await;
        }
    }

    /// Returns Raft if this node is the active controller. A sole voter first starts Raft, and waits to be
    /// elected by it.
    async fn leading_raft(&self) -> Option<&Raft> {
        let raft = self.is_active().then_some(self.raft())?.await.ok()?;
        let mut term = self.term.subscribe();
        tokio::time::timeout(CHANGE_TIMEOUT, term.wait_for(Option::is_some)).await.ok().map(|_| raft)
    }

    /// If this node is the Raft leader, asks the responsive voter with the longest log to take over. Waits up
    /// to one election timeout for a new leader.
    pub async fn transfer_leadership(&self) {
        self.transfer_leadership_avoiding(&BTreeSet::new()).await;
    }

    /// Like [`Self::transfer_leadership`], but no voter in `avoided` is asked.
    pub async fn transfer_leadership_avoiding(&self, avoided: &BTreeSet<NodeId>) {
        let Some(raft) = self.raft.get().filter(|raft| raft.is_leader()) else { return };
        let others = self.progress().into_iter().filter(|it| it.is_voter && it.member != self.member);
        let others = others.filter(|it| !avoided.contains(&it.member.node));
        let successor = others.filter(|it| self.is_responsive(it.member)).max_by_key(|it| it.log_end_offset);
        if let Some(successor) = successor
            && raft.trigger().transfer_leader(successor.member).await.is_ok()
        {
            let wait = raft.wait(Some(self.config.broker.election_timeout));
            let _ =
                wait.metrics(|it| it.current_leader.is_some_and(|leader| leader != self.member), "").await;
        }
    }

    /// The latest membership in the log, committed or not.
    pub fn membership(&self) -> QuorumMembership {
        match self.metrics() {
            Some(metrics) => metrics.membership_config.membership().clone(),
            None => self.state_machine.applied().last_membership.membership().clone(),
        }
    }

    /// The voters. During a change of voters, this is the new set.
    fn voters(&self) -> BTreeSet<QuorumMember> {
        self.membership().get_joint_config().last().cloned().unwrap_or_default()
    }

    /// The progress of every voter and observer. Only the leader knows the progress of members other than
    /// itself.
    pub fn progress(&self) -> Vec<MemberProgress> {
        let metrics = self.metrics();
        let voters = self.voters();
        let describe = |(member, info): (&QuorumMember, &QuorumMemberInfo)| {
            let mut last = None;
            let mut since_response = None;
            let mut info = info.clone();
            if *member == self.member {
                last = self.log.contents.lock().last();
                since_response = Some(Duration::ZERO);
                info = self.member_info.clone();
            } else if let Some(metrics) = &metrics {
                last = metrics.replication.as_ref().and_then(|all| *all.get(member)?);
                since_response =
                    metrics.heartbeat.as_ref().and_then(|all| Some(all.get(member)?.as_ref()?.elapsed()));
            }
            let log_end_offset = last.map_or(0, |last| last.index + 1);
            MemberProgress {
                member: *member,
                info,
                is_voter: voters.contains(member),
                log_end_offset,
                since_response,
            }
        };
        self.membership().nodes().map(describe).collect()
    }

    pub fn status(&self) -> QuorumStatus {
        let voters = self.voters();
        QuorumStatus {
            term: self.metrics().map_or(0, |metrics| metrics.current_term),
            voters: voters.len(),
            responsive_voters: self
                .is_active()
                .then(|| voters.iter().filter(|it| self.is_responsive(**it)).count()),
        }
    }

    /// Whether the quorum can do without the process `old_copy`, which runs on an old copy of its directory.
    ///
    /// `Some(true)` if it is no voter, or if a majority of the voters are current and respond. `Some(false)`
    /// if a majority may be current, but too few respond for now. `None` if waiting cannot help, because the
    /// voters that are not on old copies are no majority.
    pub fn can_do_without(&self, old_copy: &SenderIdentity) -> Option<bool> {
        let voters = self.voters();
        if !voters.contains(&QuorumMember { node: old_copy.node, directory: old_copy.directory }) {
            return Some(true);
        }
        let current = self.verifier.current_voters(old_copy)?;
        Some(2 * current.into_iter().filter(|voter| self.is_responsive(*voter)).count() > voters.len())
    }

    /// Probes each member for the highest cluster level that it supports. A voter that does not respond has
    /// `None`, and such an observer is left out.
    pub async fn supported_levels(&self) -> BTreeMap<NodeId, Option<ClusterLevel>> {
        let probe = async |progress: MemberProgress| {
            let node = progress.member.node;
            let level = match node == self.member.node {
                true => Some(ClusterLevel::NEWEST),
                false => self
                    .verifier
                    .locate(node, None)
                    .await
                    .map(|located| located.process.map_or(ClusterLevel::FIRST, |it| it.newest_level)),
            };
            (level.is_some() || progress.is_voter).then_some((node, level))
        };
        join_all(self.progress().into_iter().map(probe)).await.into_iter().flatten().collect()
    }

    /// The progress of `member`, if it has responded within two election timeouts.
    fn progress_if_responsive(&self, member: QuorumMember) -> Option<MemberProgress> {
        let is_recent = |since_response| since_response < 2 * self.config.broker.election_timeout;
        self.progress().into_iter().find(|it| it.member == member && it.since_response.is_some_and(is_recent))
    }

    fn is_responsive(&self, member: QuorumMember) -> bool {
        self.progress_if_responsive(member).is_some()
    }

    fn has_caught_up(&self, member: QuorumMember) -> bool {
        /// How many entries a member may lag and still count as caught up, since new entries may never stop
        /// coming.
        const SLACK: u64 = 10;
        self.progress_if_responsive(member)
            .is_some_and(|it| it.log_end_offset > 0 && it.log_end_offset + SLACK >= self.high_watermark())
    }
}

/// Commits a change of the membership, and waits until this node has applied it. With `keeps_observers`,
/// removed voters stay as observers. Returns `None` if the change was not seen to commit, though it still
/// may.
async fn change_membership(
    raft: &Raft,
    change: ChangeMembers<QuorumMember, QuorumMemberInfo>,
    keeps_observers: bool,
) -> Option<()> {
    let changed = tokio::time::timeout(CHANGE_TIMEOUT, raft.change_membership(change, keeps_observers)).await;
    let index = changed
        .ok()?
        .inspect_err(|error| tracing::debug!("the quorum did not change: {error}"))
        .ok()?
        .log_id
        .index;
    // Callers read the membership from Raft's metrics, which lag behind the commit, so wait for the metrics.
    raft.wait(Some(CHANGE_TIMEOUT)).applied_index_at_least(Some(index), "").await.ok().map(drop)
}
