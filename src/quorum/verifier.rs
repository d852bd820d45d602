//! Makes sure that Raft talks only to the one process that is each member, and never to a copy of it.
//!
//! A copy of a member's directory has that member's ids. So this node asks, at the addresses that it knows for the
//! member, which process is there. It sends Raft's messages only to that process, and takes them only from it. It also
//! shuns a process whose directory is older than the stamp in the metadata log, since that would vote as if it had
//! what it has forgotten.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use parking_lot::Mutex;

use super::Contacts;
use super::journal::Journal;
use super::machine::Machine;
use super::types::{Member, Membership, Payload};
use crate::config::Address;
use crate::metadata::{Descent, Lineage, Record};
use crate::network::{Declined, Sender};
use crate::protocol::Wire;
use crate::types::{Level, NodeId, Stamp};

#[derive(Debug)]
pub struct Verifier {
    pub(super) contacts: Arc<Contacts>,
    machine: Machine,
    /// From the entries that the log had at the start, which are applied only once there is a leader. Each has its index.
    logged_lineages: BTreeMap<NodeId, (u64, Lineage)>,
    membership: Mutex<Membership>,
    located: Mutex<BTreeMap<NodeId, Located>>,
}

/// The process that last answered as a node.
#[derive(Debug, Clone)]
pub(super) struct Located {
    pub address: Address,
    /// `None` if it runs the first release.
    pub process: Option<Sender>,
    /// The node's stamp in the metadata log, before it was asked.
    stamp_then: Option<Stamp>,
}

/// What came of asking for a node at its addresses.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// The process in question answered.
    Confirmed,
    /// No process did.
    Unknown,
}

impl Verifier {
    pub(super) fn new(contacts: Arc<Contacts>, machine: Machine, journal: &Journal) -> Arc<Self> {
        let mut logged_lineages = BTreeMap::new();
        // A node on its own is never stamped, and its start need not pay for reading the log twice.
        if contacts.config.cluster.listener.is_some() {
            for entry in journal.held.lock().entries.values() {
                let Payload::Normal(change) = &entry.payload else { continue };
                // An entry that cannot be read is reported when it is applied.
                for record in Vec::from_wire(&change.records).unwrap_or_default() {
                    if let Record::Lineage(node, lineage) = record {
                        logged_lineages.insert(node, (entry.log_id.index, lineage));
                    }
                }
            }
        }
        Arc::new(Self {
            contacts,
            machine,
            logged_lineages,
            membership: Mutex::default(),
            located: Mutex::default(),
        })
    }

    pub(super) fn set_membership(&self, membership: Membership) {
        self.contacts.learn_voters(&membership);
        *self.membership.lock() = membership;
    }

    /// The process that Raft's messages for `node` may go to, if there is one.
    pub(super) async fn recipient(&self, node: NodeId, seat: Option<&Address>) -> Option<Located> {
        self.forget_replaced();
        let known = self.located.lock().get(&node).cloned();
        let located = match known {
            Some(known) => known,
            None => self.locate(node, seat).await?,
        };
        self.check_trusted(located.process.as_ref()).is_ok().then_some(located)
    }

    /// Has the next message look for the node again.
    pub(super) fn forget(&self, node: NodeId) {
        self.located.lock().remove(&node);
    }

    /// A process that has ended looks like an old copy once its successor has stamped the directory.
    fn forget_replaced(&self) {
        self.located.lock().retain(|node, located| {
            located.stamp_then == self.logged_stamp(*node)
                || !located.process.is_some_and(|it| self.is_old_copy(&it))
        });
    }

    fn logged_stamp(&self, node: NodeId) -> Option<Stamp> {
        self.machine.images().borrow().lineages.get(&node).map(|lineage| lineage.stamp)
    }

    /// Decides whether to take one of Raft's messages.
    pub(super) async fn admit(&self, sender: Option<&Sender>) -> Result<(), Declined> {
        if let Some(sender) = sender {
            if sender.addressee.is_some_and(|it| it != self.contacts.identity.incarnation) {
                return Err(Declined::OtherNode);
            }
            // A voter that is not in the settings may have joined, or moved, while this node was away. To turn it down
            // for being at no known address could leave the quorum without a leader.
            let is_in_settings = self.contacts.config.cluster.voters.contains_key(&sender.node);
            if self.confirm(sender, None).await? == Presence::Unknown && is_in_settings {
                return Err(Declined::NotActive);
            }
        }
        self.check_trusted(sender)
    }

    /// Fails if another process than `sender` answers as its node. `seat` is where it says that it can be reached.
    pub async fn confirm(&self, sender: &Sender, seat: Option<&Address>) -> Result<Presence, Declined> {
        let is_it =
            |located: &Located| located.process.is_some_and(|it| it.incarnation == sender.incarnation);
        let identity = &self.contacts.identity;
        if sender.incarnation == identity.incarnation
            || self.located.lock().get(&sender.node).is_some_and(is_it)
        {
            return Ok(Presence::Confirmed);
        }
        if sender.node != identity.node {
            match self.locate(sender.node, seat).await {
                None => return Ok(Presence::Unknown),
                Some(located) if is_it(&located) => return Ok(Presence::Confirmed),
                Some(_) => {}
            }
        }
        self.contacts.warn_once(
            sender,
            format_args!("a second process has come as node {}, and is turned away", sender.node),
        );
        Err(Declined::Doubled)
    }

    /// Asks at each address that `node` is known by, and believes the first in their order that answers as that node.
    pub(super) async fn locate(&self, node: NodeId, seat: Option<&Address>) -> Option<Located> {
        let mut addresses = Vec::from_iter(self.located.lock().get(&node).map(|it| it.address.clone()));
        let membership = self.membership.lock().clone();
        let seats = membership
            .nodes()
            .filter(|(member, _)| member.node == node)
            .filter_map(|(_, it)| it.address.as_ref());
        for address in self.contacts.addresses_of(node, seats.chain(seat)) {
            if !addresses.contains(&address) {
                addresses.push(address);
            }
        }
        let stamp_then = self.logged_stamp(node);
        let probe = async |address: Address| {
            let profile = self.contacts.probe(&address).await.ok()?;
            let is_stranger =
                profile.cluster.zip(self.contacts.identity.cluster()).is_some_and(|(its, own)| its != own);
            (profile.member.node == node && !is_stranger).then_some(Located {
                address,
                process: profile.process,
                stamp_then,
            })
        };
        let mut probes: FuturesOrdered<_> = addresses.into_iter().map(probe).collect();
        while let Some(answer) = probes.next().await {
            if let Some(located) = answer {
                self.located.lock().insert(node, located.clone());
                return Some(located);
            }
        }
        None
    }

    fn check_trusted(&self, process: Option<&Sender>) -> Result<(), Declined> {
        let Some(process) = process else {
            let level = self.contacts.identity.format().max(self.machine.images().borrow().cluster_level());
            return if level < Level::STAMPS { Ok(()) } else { Err(Declined::OtherNode) };
        };
        if !self.is_old_copy(process) || self.current_voters(process).is_none() {
            return Ok(());
        }
        let node = process.node;
        self.contacts.warn_once(
            process,
            format_args!(
                "node {node} runs on another state of its directory than the cluster last saw, and has no vote"
            ),
        );
        Err(Declined::OtherNode)
    }

    fn is_old_copy(&self, process: &Sender) -> bool {
        let image = self.machine.images().borrow().clone();
        let applied = image.lineages.get(&process.node);
        let is_active = self.contacts.own_term.borrow().is_some();
        let logged =
            self.logged_lineages.get(&process.node).filter(|(index, _)| !is_active && *index > image.index);
        applied.into_iter().chain(logged.map(|(_, lineage)| lineage)).any(|lineage| {
            lineage.judge(process.directory, process.incarnation, process.stamp) != Descent::Current
                && (is_active || process.stamp.count <= lineage.stamp.count)
        })
    }

    /// The voters but `old_copy` that are not known to run on old copies, if those are most voters.
    ///
    /// If they are not, the cluster was restored from copies of different ages. It must then do with what it has.
    pub(super) fn current_voters(&self, old_copy: &Sender) -> Option<Vec<Member>> {
        self.forget_replaced();
        let mut processes: Vec<_> = self.located.lock().values().filter_map(|it| it.process).collect();
        processes.push(Sender::of(&self.contacts.identity));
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
