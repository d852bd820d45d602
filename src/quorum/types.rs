//! What Raft works with, and how each part is stored and sent. The encodings are ours, so that they stay
//! the same whatever openraft does with its own.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::type_config::alias;

use crate::config::Address;
use crate::metadata::Change;
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{Wire, fields, message, variants};
use crate::types::{Id, NodeId};

#[cfg(not(test))]
type Runtime = openraft::impls::TokioRuntime;
#[cfg(test)]
type Runtime = super::tests::SimRuntime;

openraft::declare_raft_types!(
    pub Types: D = Change, R = bool, NodeId = Member, Node = Seat, AsyncRuntime = Runtime
);

pub type Raft = openraft::Raft<Types, super::machine::Machine>;
/// A term and a member. Within a term the higher member wins, so votes are never split.
pub type LeaderId = alias::LeaderIdOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Entry = alias::EntryOf<Types>;
pub type Payload = alias::PayloadOf<Types>;
pub type Membership = openraft::Membership<Member, Seat>;
pub type StoredMembership = alias::StoredMembershipOf<Types>;
pub type SnapshotMeta = alias::SnapshotMetaOf<Types>;

message! {
    /// A controller with one particular disk. With another disk it is a stranger to Raft, and has no vote.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
    pub struct Member {
        pub node: NodeId,
        pub directory: Id,
    }

    #[derive(PartialEq, Eq, Default)]
    pub struct Seat {
        /// `None` for a node on its own.
        pub address: Option<Address>,
        pub is_broker: bool,
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {} (directory {})", self.node, self.directory)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of records after {}", self.records.len(), self.base)
    }
}

fields!(LeaderId { term, node_id });
fields!(LogId { leader_id, index });
fields!(Vote { leader_id, committed });
fields!(Entry { log_id, payload });
fields!(SnapshotMeta { last_log_id, last_membership });
variants!(Payload { 0 => Blank, 1 => Normal(change), 2 => Membership(membership) });

impl Wire for Membership {
    fn put(&self, writer: &mut Writer<'_>) {
        let seats: BTreeMap<_, _> = self.nodes().map(|(member, seat)| (*member, seat.clone())).collect();
        (self.get_joint_config().clone(), seats).put(writer);
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let (voters, seats): (Vec<BTreeSet<Member>>, BTreeMap<Member, Seat>) = Wire::get(reader)?;
        if voters.is_empty() && seats.is_empty() {
            return Ok(Self::default());
        }
        Self::new(voters, seats).map_err(|_| Malformed("a voter has no seat"))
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
