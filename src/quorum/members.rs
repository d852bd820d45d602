//! Who is in the quorum. A controller joins as a learner, and votes only once it has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{ChangeMembers, Instant as _};
use tokio::time::Instant;

use super::Quorum;
use super::types::{Member, Membership, Raft, Seat};
use crate::network::{Declined, Sender, rpc};
use crate::protocol::{ErrorCode, Refusal, message};
use crate::types::{Level, NodeId};

const JOIN_RETRY: Duration = Duration::from_millis(200);
const JOIN_INTERVAL: Duration = Duration::from_secs(5);
/// A learner that has not asked to join for this long is forgotten.
const LEARNER_TIMEOUT: Duration = Duration::from_secs(60);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(10);

message! {
    /// Every controller sends this for as long as it runs.
    pub struct Join {
        member: Member,
        seat: Seat,
        wants_vote: bool,
    }
}

// The reply says whether the member votes, if it is meant to.
rpc!(Join: Join -> bool;);

/// One member, as the leader sees it.
#[derive(Debug)]
pub struct Progress {
    pub member: Member,
    pub seat: Seat,
    pub is_voter: bool,
    /// The index after the last that it is known to have.
    pub end: u64,
    /// Since it last answered, if it ever has.
    pub silence: Option<Duration>,
}

/// The quorum as one controller sees it.
#[derive(Debug)]
pub struct Standing {
    pub term: u64,
    pub voters: usize,
    /// Only the active controller knows.
    pub answering_voters: Option<usize>,
}

impl Quorum {
    /// Runs for as long as the node does.
    pub(super) async fn keep_joining(&self) {
        let cluster = &self.config.cluster;
        let is_meant_to_vote = self.config.broker.auto_join || cluster.voters.contains_key(&self.member.node);
        let mut has_warned = false;
        loop {
            // Only until it has voted once, so that a voter that is removed stays so.
            let wants_vote = is_meant_to_vote && !self.seated.is_raised();
            let join = Join { member: self.member, seat: self.seat.clone(), wants_vote };
            let is_seated = match self.raft.get() {
                _ if !self.is_active() => self.contacts.call(&join, CHANGE_TIMEOUT).await == Some(true),
                Some(raft) => self.admit(join, None).await == Ok(true) && self.tidy(raft).await.is_some(),
                None => self.check_alone().await,
            };
            if is_seated {
                self.seated.raise();
            }
            if self.voters().len() > cluster.contacts.len().max(1)
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!(
                    "the quorum has more voters than the settings list; list all, or blank disks can begin a second cluster"
                );
            }
            tokio::time::sleep(if is_seated { JOIN_INTERVAL } else { JOIN_RETRY }).await;
        }
    }

    /// A sole voter needs no one's consent, so it has to look whether its settings put it beside another cluster.
    pub(super) async fn check_alone(&self) -> bool {
        if let Some(own) = self.contacts.identity.cluster() {
            self.contacts.check_cluster(own, &self.contacts.survey(false).await, 1);
        }
        true
    }

    pub(super) async fn admit(
        &self,
        Join { member, seat, wants_vote }: Join,
        sender: Option<&Sender>,
    ) -> Result<bool, Declined> {
        if let Some(sender) = sender.filter(|_| self.is_active()) {
            seat.address.iter().for_each(|address| self.contacts.stop_shunning(address));
            self.verifier.confirm(sender, seat.address.as_ref()).await?;
        } else if self.is_active()
            && member != self.member
            && self.verifier.locate(member.node, None).await.is_some_and(|located| located.process.is_some())
        {
            // A node of the first release does not say which process it is. But another one answers as that node.
            return Err(Declined::NotActive);
        }
        let mut asked_at = self.reconfiguring.lock().await;
        let raft = self.leading_raft().await.ok_or(Declined::NotActive)?;
        asked_at.insert(member, Instant::now());
        let seats = BTreeMap::from([(self.member, self.seat.clone()), (member, seat)]);
        if seats.iter().any(|(member, seat)| self.membership().get_node(member) != Some(seat)) {
            tracing::info!("{member} has joined the quorum's learners, or has a new address");
            change(raft, ChangeMembers::SetNodes(seats), true).await.ok_or(Declined::NotActive)?;
        }
        let mut voters = self.voters();
        // A new disk takes over the vote of the old one.
        let wants_vote = wants_vote || voters.iter().any(|voter| voter.node == member.node);
        // A namesake that answers is a mistake in the settings, and not a disk that was replaced.
        let is_taken = voters.iter().any(|voter| voter.node == member.node && self.is_answering(*voter));
        if wants_vote && !voters.contains(&member) && !is_taken && self.has_caught_up(member) {
            voters.retain(|voter| voter.node != member.node);
            voters.insert(member);
            change(raft, ChangeMembers::ReplaceAllVoters(voters), false).await.ok_or(Declined::NotActive)?;
            tracing::info!("{member} is now a voter");
        }
        Ok(!wants_vote || self.voters().contains(&member))
    }

    /// Finishes a change that an earlier leader left half done, and forgets learners that have gone.
    async fn tidy(&self, raft: &Raft) -> Option<()> {
        let mut asked_at = self.reconfiguring.lock().await;
        if self.membership().get_joint_config().len() > 1 {
            change(raft, ChangeMembers::ReplaceAllVoters(self.voters()), true).await?;
        }
        self.step_down_if_removed().await;
        let learners: BTreeSet<_> = self.membership().learner_ids().collect();
        asked_at.retain(|member, _| learners.contains(member));
        let mut is_gone =
            |member| asked_at.entry(member).or_insert_with(Instant::now).elapsed() > LEARNER_TIMEOUT;
        let gone: BTreeSet<_> =
            learners.into_iter().filter(|member| is_gone(*member) && !self.is_answering(*member)).collect();
        if gone.is_empty() { Some(()) } else { change(raft, ChangeMembers::RemoveNodes(gone), true).await }
    }

    /// Waits up to `timeout` for the member to join and catch up.
    pub async fn add_voter(&self, member: Member, timeout: Duration) -> Result<(), Refusal> {
        let deadline = Instant::now() + timeout;
        loop {
            let changing = self.reconfiguring.lock().await;
            let mut voters = self.voters();
            if voters.iter().any(|voter| voter.node == member.node) {
                let why = format!("Node {} is a voter already. Remove it first.", member.node);
                return Err(Refusal::new(ErrorCode::DuplicateVoter, why));
            }
            if self.has_caught_up(member) {
                voters.insert(member);
                return self.replace_voters(voters).await;
            }
            drop(changing);
            if Instant::now() >= deadline {
                let why = format!("No controller runs as {member} and has caught up.");
                return Err(Refusal::new(ErrorCode::RequestTimedOut, why));
            }
            tokio::time::sleep_until(deadline.min(Instant::now() + JOIN_RETRY)).await;
        }
    }

    pub async fn remove_voter(&self, member: Member) -> Result<(), Refusal> {
        let _changing = self.reconfiguring.lock().await;
        let mut voters = self.voters();
        if !voters.remove(&member) {
            return Err(Refusal::new(
                ErrorCode::VoterNotFound,
                format!("The voters do not include {member}."),
            ));
        }
        if voters.is_empty() {
            return Err(Refusal::new(ErrorCode::VoterNotFound, "The last voter cannot be removed."));
        }
        if 2 * voters.iter().filter(|voter| self.is_answering(**voter)).count() <= voters.len() {
            let why = "Too few of the other voters answer, so the quorum would be lost.";
            return Err(Refusal::new(ErrorCode::InvalidRequest, why));
        }
        self.replace_voters(voters).await
    }

    async fn replace_voters(&self, voters: BTreeSet<Member>) -> Result<(), Refusal> {
        let changed =
            async { change(self.leading_raft().await?, ChangeMembers::ReplaceAllVoters(voters), true).await };
        changed
            .await
            .ok_or(Refusal::new(ErrorCode::RequestTimedOut, "The change was not seen to commit."))?;
        self.step_down_if_removed().await;
        Ok(())
    }

    /// Raft lets a leader go on as a learner.
    async fn step_down_if_removed(&self) {
        if !self.voters().contains(&self.member) {
            self.hand_over().await;
        }
    }

    /// Starts Raft if this node has been alone so far.
    async fn leading_raft(&self) -> Option<&Raft> {
        let raft = self.is_active().then_some(self.raft())?.await.ok()?;
        let mut term = self.term.subscribe();
        tokio::time::timeout(CHANGE_TIMEOUT, term.wait_for(Option::is_some)).await.ok().map(|_| raft)
    }

    /// Asks the voter that is furthest along to take over, and waits a moment until one has.
    pub async fn hand_over(&self) {
        let Some(raft) = self.raft.get().filter(|raft| raft.is_leader()) else { return };
        let others = self.progress().into_iter().filter(|it| it.is_voter && it.member != self.member);
        let successor = others.filter(|it| self.is_answering(it.member)).max_by_key(|it| it.end);
        if let Some(successor) = successor
            && raft.trigger().transfer_leader(successor.member).await.is_ok()
        {
            let wait = raft.wait(Some(self.config.broker.election_timeout));
            let _ =
                wait.metrics(|it| it.current_leader.is_some_and(|leader| leader != self.member), "").await;
        }
    }

    /// The latest in the log, committed or not.
    pub fn membership(&self) -> Membership {
        match self.metrics() {
            Some(metrics) => metrics.membership_config.membership().clone(),
            None => self.machine.applied().last_membership.membership().clone(),
        }
    }

    /// During a change, those that it leads to.
    fn voters(&self) -> BTreeSet<Member> {
        self.membership().get_joint_config().last().cloned().unwrap_or_default()
    }

    /// Only the leader knows of other members than itself.
    pub fn progress(&self) -> Vec<Progress> {
        let (metrics, voters) = (self.metrics(), self.voters());
        let describe = |(member, seat): (&Member, &Seat)| {
            let (mut last, mut silence, mut seat) = (None, None, seat.clone());
            if *member == self.member {
                (last, silence, seat) =
                    (self.journal.held.lock().last(), Some(Duration::ZERO), self.seat.clone());
            } else if let Some(metrics) = &metrics {
                last = metrics.replication.as_ref().and_then(|all| *all.get(member)?);
                silence =
                    metrics.heartbeat.as_ref().and_then(|all| Some(all.get(member)?.as_ref()?.elapsed()));
            }
            let end = last.map_or(0, |last| last.index + 1);
            Progress { member: *member, seat, is_voter: voters.contains(member), end, silence }
        };
        self.membership().nodes().map(describe).collect()
    }

    pub fn standing(&self) -> Standing {
        let voters = self.voters();
        Standing {
            term: self.metrics().map_or(0, |metrics| metrics.current_term),
            voters: voters.len(),
            answering_voters: self
                .is_active()
                .then(|| voters.iter().filter(|it| self.is_answering(**it)).count()),
        }
    }

    /// Whether the quorum can do without the directory of `old_copy`. `None` if it cannot even wait to, because most
    /// voters run on old copies.
    pub fn can_spare(&self, old_copy: &Sender) -> Option<bool> {
        let voters = self.voters();
        if !voters.contains(&Member { node: old_copy.node, directory: old_copy.directory }) {
            return Some(true);
        }
        let current = self.verifier.current_voters(old_copy)?;
        Some(2 * current.into_iter().filter(|voter| self.is_answering(*voter)).count() > voters.len())
    }

    /// The highest level that each member supports, by asking it now. A voter that does not answer has `None`.
    pub async fn newest_levels(&self) -> BTreeMap<NodeId, Option<Level>> {
        let ask = async |it: Progress| {
            let node = it.member.node;
            let level = match node == self.member.node {
                true => Some(Level::NEWEST),
                false => self
                    .verifier
                    .locate(node, None)
                    .await
                    .map(|it| it.process.map_or(Level::FIRST, |it| it.newest_level)),
            };
            (level.is_some() || it.is_voter).then_some((node, level))
        };
        join_all(self.progress().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    fn answering(&self, member: Member) -> Option<Progress> {
        let is_recent = |silence| silence < 2 * self.config.broker.election_timeout;
        self.progress().into_iter().find(|it| it.member == member && it.silence.is_some_and(is_recent))
    }

    fn is_answering(&self, member: Member) -> bool {
        self.answering(member).is_some()
    }

    fn has_caught_up(&self, member: Member) -> bool {
        /// Entries may never stop coming.
        const SLACK: u64 = 10;
        self.answering(member).is_some_and(|it| it.end > 0 && it.end + SLACK >= self.committed_end())
    }
}

async fn change(raft: &Raft, change: ChangeMembers<Member, Seat>, keeps_learners: bool) -> Option<()> {
    let changed = tokio::time::timeout(CHANGE_TIMEOUT, raft.change_membership(change, keeps_learners)).await;
    let index = changed
        .ok()?
        .inspect_err(|error| tracing::debug!("the quorum did not change: {error}"))
        .ok()?
        .log_id
        .index;
    // The membership is read from the metrics, which lag.
    raft.wait(Some(CHANGE_TIMEOUT)).applied_index_at_least(Some(index), "").await.ok().map(drop)
}
