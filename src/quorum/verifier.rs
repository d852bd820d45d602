//! Makes sure that Raft talks only to the one real process of each member, and never to a copy of it.
//!
//! A copy of a member's data directory has all of that member's ids. So this node probes the addresses that
//! it knows for the member, to learn which process is there. It sends Raft's messages only to that process,
//! and takes them only from that process. It also ignores a process whose directory is older than the stamp
//! in the metadata log, because that process would vote without the entries and the votes that it has lost.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;

use super::ControllerLocator;
use super::metadata_log::MetadataLog;
use super::state_machine::MetadataStateMachine;
use super::types::{Payload, QuorumMember, QuorumMemberInfo, QuorumMembership};
use crate::config::Address;
use crate::metadata::{DirectoryLineage, DirectoryStatus, MetadataRecord};
use crate::network::{RpcRejection, SenderIdentity};
use crate::protocol::Wire;
use crate::types::{ClusterLevel, DirectoryStamp, NodeId};

/// Remembers which process is each member, and decides whose Raft messages to trust.
#[derive(Debug)]
pub struct MemberVerifier {
    pub(super) locator: Arc<ControllerLocator>,
    state_machine: MetadataStateMachine,
    /// The latest lineage of each node in the entries that the log held at the start, with its entry's index.
    /// Those entries are applied only once there is a leader, but the election must already exclude old
    /// copies.
    logged_lineages: BTreeMap<NodeId, (u64, DirectoryLineage)>,
    membership: Mutex<QuorumMembership>,
    located: Mutex<BTreeMap<NodeId, LocatedProcess>>,
}

/// The process that last responded to a probe as a given node.
#[derive(Debug, Clone)]
pub(super) struct LocatedProcess {
    pub address: Address,
    /// `None` if the process runs the first release, which does not name its process.
    pub process: Option<SenderIdentity>,
    /// The node's stamp in the image just before the probe.
    stamp_when_probed: Option<DirectoryStamp>,
}

/// The result of probing a node's addresses for a particular process. If another process responds, that is an
/// error instead.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ProcessVerification {
    /// The process is the node's real one.
    Confirmed,
    /// No process responded as that node, so nothing is proved either way.
    Unknown,
}

impl MemberVerifier {
    pub(super) fn new(
        locator: Arc<ControllerLocator>,
        state_machine: MetadataStateMachine,
        metadata_log: &MetadataLog,
    ) -> Arc<Self> {
        let mut logged_lineages = BTreeMap::new();
        // A node that runs alone is never stamped, so its start need not pay for decoding the log twice.
        if locator.config.cluster.controller_listener.is_some() {
            for entry in metadata_log.contents.lock().entries.values() {
                let Payload::Normal(change) = &entry.payload else { continue };
                // An entry that cannot be read is reported when it is applied.
                for record in Vec::from_wire(&change.records).unwrap_or_default() {
                    if let MetadataRecord::Lineage(node, lineage) = record {
                        logged_lineages.insert(node, (entry.log_id.index, lineage));
                    }
                }
            }
        }
        Arc::new(Self {
            locator,
            state_machine,
            logged_lineages,
            membership: Mutex::default(),
            located: Mutex::default(),
        })
    }

    pub(super) fn set_membership(&self, membership: QuorumMembership) {
        self.locator.learn_voters(&membership);
        *self.membership.lock() = membership;
    }

    /// The process to which Raft's messages for `node` may go. `None` if none responds, or if it is not
    /// trusted. `info` is the member's entry in Raft's membership.
    pub(super) async fn recipient(&self, node: NodeId, info: &QuorumMemberInfo) -> Option<LocatedProcess> {
        self.forget_replaced();
        let known = self.located.lock().get(&node).cloned();
        let located = match known {
            Some(known) => known,
            None => self.locate(node, self.locator.address_in(info)).await?,
        };
        self.check_trusted(located.process.as_ref()).is_ok().then_some(located)
    }

    /// Forgets where `node` is, so that the next message probes for it again.
    pub(super) fn forget(&self, node: NodeId) {
        self.located.lock().remove(&node);
    }

    /// Forgets each process that looks like an old copy only since its node's stamp changed. It has probably
    /// ended, and its successor has stamped the directory, so the node must be probed again.
    fn forget_replaced(&self) {
        self.located.lock().retain(|node, located| {
            located.stamp_when_probed == self.logged_stamp(*node)
                || !located.process.is_some_and(|it| self.is_old_copy(&it))
        });
    }

    fn logged_stamp(&self, node: NodeId) -> Option<DirectoryStamp> {
        self.state_machine.images().borrow().lineages.get(&node).map(|lineage| lineage.stamp)
    }

    /// Fails unless this node may take a Raft message from `sender`: the message must be for this process,
    /// and the sender must be neither a duplicate nor an old copy.
    pub(super) async fn check_raft_sender(
        &self,
        sender: Option<&SenderIdentity>,
    ) -> Result<(), RpcRejection> {
        if let Some(sender) = sender {
            if sender.addressee.is_some_and(|it| it != self.locator.identity.incarnation_id) {
                return Err(RpcRejection::WrongNode);
            }
            // Only a voter that the settings list must be confirmed. Any other may have joined or moved while
            // this node was down, and turning it away for being at no known address could leave the quorum
            // without a leader.
            let is_in_settings = self.locator.config.cluster.voters.contains_key(&sender.node);
            if self.confirm(sender, None).await? == ProcessVerification::Unknown && is_in_settings {
                return Err(RpcRejection::NotActiveController);
            }
        }
        self.check_trusted(sender)
    }

    /// Checks that `sender` is the process that responds as its node, and fails if another process does.
    /// `claimed_address` is where the sender says that it can be reached, which is tried last.
    pub async fn confirm(
        &self,
        sender: &SenderIdentity,
        claimed_address: Option<&Address>,
    ) -> Result<ProcessVerification, RpcRejection> {
        let is_sender =
            |located: &LocatedProcess| located.process.is_some_and(|it| it.incarnation == sender.incarnation);
        let identity = &self.locator.identity;
        if sender.incarnation == identity.incarnation_id
            || self.located.lock().get(&sender.node).is_some_and(is_sender)
        {
            return Ok(ProcessVerification::Confirmed);
        }
        if sender.node != identity.node {
            match self.locate(sender.node, claimed_address).await {
                None => return Ok(ProcessVerification::Unknown),
                Some(located) if is_sender(&located) => return Ok(ProcessVerification::Confirmed),
                Some(_) => {}
            }
        }
        self.locator.warn_once(
            sender,
            format_args!("a second process has come as node {}, and is turned away", sender.node),
        );
        Err(RpcRejection::DuplicateNode)
    }

    /// Probes every known address of `node`, and then `extra_address`. Remembers and returns the first
    /// process, in the order of the addresses, that responds as that node and is not in another cluster.
    pub(super) async fn locate(
        &self,
        node: NodeId,
        extra_address: Option<&Address>,
    ) -> Option<LocatedProcess> {
        let mut addresses = Vec::from_iter(self.located.lock().get(&node).map(|it| it.address.clone()));
        let membership = self.membership.lock().clone();
        let stored = membership
            .nodes()
            .filter(|(member, _)| member.node == node)
            .filter_map(|(_, info)| self.locator.address_in(info));
        for address in self.locator.addresses_of(node, stored.chain(extra_address)) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let stamp_when_probed = self.logged_stamp(node);
        let probe = async |address: Address| {
            let response = self.locator.probe(&address).await.ok()?;
            let is_other_cluster =
                response.cluster.zip(self.locator.identity.cluster()).is_some_and(|(its, own)| its != own);
            (response.member.node == node && !is_other_cluster).then_some(LocatedProcess {
                address,
                process: response.process,
                stamp_when_probed,
            })
        };
        let mut probes: FuturesOrdered<_> = addresses.into_iter().map(probe).collect();
        while let Some(outcome) = probes.next().await {
            if let Some(located) = outcome {
                self.located.lock().insert(node, located.clone());
                return Some(located);
            }
        }
        None
    }

    /// Fails if `process` runs on an old copy of its directory and the quorum can do without it. A process of
    /// the first release, given as `None`, is trusted only at the first cluster level.
    fn check_trusted(&self, process: Option<&SenderIdentity>) -> Result<(), RpcRejection> {
        let Some(process) = process else {
            let level =
                self.locator.identity.format().max(self.state_machine.images().borrow().cluster_level());
            return if level < ClusterLevel::STAMPS { Ok(()) } else { Err(RpcRejection::WrongNode) };
        };
        if !self.is_old_copy(process) || self.current_voters(process).is_none() {
            return Ok(());
        }
        let node = process.node;
        self.locator.warn_once(
            process,
            format_args!(
                "node {node} runs on another state of its directory than the cluster last saw, and has no \
                 vote"
            ),
        );
        Err(RpcRejection::WrongNode)
    }

    /// Whether the directory of `process` is outdated or has diverged. A standby's lineages may lag, so only
    /// the active controller holds a stamp with a higher count against a process.
    fn is_old_copy(&self, process: &SenderIdentity) -> bool {
        let image = self.state_machine.images().borrow().clone();
        let applied = image.lineages.get(&process.node);
        let is_active = self.locator.own_term.borrow().is_some();
        let logged =
            self.logged_lineages.get(&process.node).filter(|(index, _)| !is_active && *index > image.index);
        applied.into_iter().chain(logged.map(|(_, lineage)| lineage)).any(|lineage| {
            lineage.classify(process.directory, process.incarnation, process.stamp)
                != DirectoryStatus::Current
                && (is_active || process.stamp.count <= lineage.stamp.count)
        })
    }

    /// The voters that are not known to run on old copies, leaving out `old_copy`, if they are a majority.
    ///
    /// `None` means that they are not: the cluster was restored from copies of different ages, and must make
    /// do with the old copies.
    pub(super) fn current_voters(&self, old_copy: &SenderIdentity) -> Option<Vec<QuorumMember>> {
        self.forget_replaced();
        let mut processes: Vec<_> = self.located.lock().values().filter_map(|it| it.process).collect();
        processes.push(SenderIdentity::of(&self.locator.identity));
        processes.retain(|process| self.is_old_copy(process));
        processes.push(*old_copy);
        let mut voters: Vec<_> = self.membership.lock().voter_ids().collect();
        let all = voters.len();
        voters.retain(|voter| {
            processes.iter().all(|it| (it.node, it.directory) != (voter.node, voter.directory))
        });
        (2 * voters.len() > all).then_some(voters)
    }
}
