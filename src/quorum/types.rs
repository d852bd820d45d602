//! The types with which openraft is instantiated, and how each is stored and sent. The encodings are ottla's
//! own, so files and requests stay compatible whatever openraft changes in its serialization.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::type_config::alias;

use crate::config::{Address, Config};
use crate::metadata::MetadataBatch;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{Wire, fields, message, variants};
use crate::types::{Id, NodeId};

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
#[cfg(test)]
type Runtime = super::tests::SimRuntime;

openraft::declare_raft_types!(
    pub Types: D = MetadataBatch, R = bool, NodeId = QuorumMember, Node = QuorumMemberInfo, AsyncRuntime = Runtime
);

pub type Raft = openraft::Raft<Types, super::state_machine::MetadataStateMachine>;
/// A term and a candidate. Within one term a higher member outranks a lower one, so an election never ends in
/// a split vote.
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type RaftEntry = alias::EntryOf<Types>;
pub type Payload = alias::PayloadOf<Types>;
/// The quorum's voters and observers. During a change it has two sets of voters, the old and the new.
pub type QuorumMembership = openraft::Membership<QuorumMember, QuorumMemberInfo>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

message! {
    /// A voter or an observer: a node id with a directory id, as in Kafka's `ReplicaKey` (KIP-853). A
    /// controller whose disk was replaced is a different member, so it cannot vote as if it remembered the
    /// old disk's promises.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct QuorumMember {
        pub node: NodeId,
        pub directory: Id,
    }

    /// What the membership records about each member.
    #[derive(PartialEq, Eq, Default)]
    pub struct QuorumMemberInfo {
        /// The address of the member's first controller listener. `None` for a node that runs alone.
        pub address: Option<Address>,
        /// Whether the node has the broker role too.
        pub is_broker: bool,
    } + tagged {
        /// The name and the address of each of the member's controller listeners. It is empty for a node of
        /// the first release, and if such a node has written the membership.
        0 => pub endpoints: Vec<(String, Address)>,
    }
}

impl QuorumMemberInfo {
    /// Describes the controller that has these settings.
    pub fn of(config: &Config) -> Self {
        let cluster = &config.cluster;
        let endpoints: Vec<_> = cluster
            .controller_listeners()
            .map(|listener| (listener.name.clone(), cluster.address_of(config.broker.node_id, listener)))
            .collect();
        let address = endpoints.first().map(|(_, address)| address.clone());
        Self { address, is_broker: cluster.is_broker, endpoints }
    }

    /// The address of the member's listener with this name. If the names of its listeners are not known, its
    /// one known address counts for every name.
    pub fn endpoint(&self, listener: &str) -> Option<&Address> {
        if self.endpoints.is_empty() {
            return self.address.as_ref();
        }
        self.endpoints.iter().find(|(name, _)| name == listener).map(|(_, address)| address)
    }

    /// The address to dial for a node that connects to controllers on `listener`. If the member has no
    /// listener of that name, it is its first, so that controllers may name their one listener differently.
    pub fn address_for(&self, listener: &str) -> Option<&Address> {
        self.endpoint(listener).or(self.address.as_ref())
    }
}

impl fmt::Display for QuorumMember {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} (directory {})", self.node, self.directory)
    }
}

impl fmt::Display for MetadataBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records after {}", self.records.len(), self.base_index)
    }
}

fields!(LeaderId { term, node_id });
fields!(LogId { leader_id, index });
fields!(Vote { leader_id, committed });
fields!(RaftEntry { log_id, payload });
fields!(SnapshotMeta { last_log_id, last_membership });
variants!(Payload { 0 => Blank, 1 => Normal(change), 2 => Membership(membership) });

impl Wire for QuorumMembership {
    fn put(&self, writer: &mut Writer<'_>) {
        let members: BTreeMap<_, _> = self.nodes().map(|(member, info)| (*member, info.clone())).collect();
        (self.get_joint_config().clone(), members).put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (voters, members): (Vec<BTreeSet<QuorumMember>>, BTreeMap<QuorumMember, QuorumMemberInfo>) =
            Wire::get(reader)?;
        if voters.is_empty() && members.is_empty() {
            return Ok(Self::default());
        }
        Self::new(voters, members).map_err(|_| Malformed("a voter has no seat"))
    }
}

impl Wire for StoredMembership {
    fn put(&self, writer: &mut Writer<'_>) {
        self.log_id().put(writer);
        self.membership().put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        Ok(Self::new(Wire::get(reader)?, Wire::get(reader)?))
    }
}
