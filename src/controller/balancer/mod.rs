//! The balancer: a pure function from brokers and partitions to the reassignments that repair or balance
//! them. It does no I/O, and its result depends only on its arguments.
//!
//! A plan is made in steps on one [`Layout`]. No step undoes what an earlier one reached, and each ends only
//! when it finds nothing more to do. So planning again on the result of a plan gives no moves.
//!
//! 1. `repair` empties the leaving brokers, reaches each replication factor, and mends the rack rule.
//! 2. `replica_counts` evens out the number of replicas, as far as the rack rule allows.
//! 3. `sizes` evens out the bytes, with exchanges that keep the counts as even as they are.
//! 4. `leaders` evens out the preferred leaders, by changing only the order of replicas.
//!
//! The rack rule is that a partition's replicas are spread over the racks as evenly as the brokers that can
//! hold them allow. The brokers without a rack count as one rack, as they do when a topic is created.

mod grid;
mod layout;
mod leaders;
mod levelling;
mod repair;
mod replica_counts;
mod sizes;
#[cfg(test)]
mod tests;

use self::layout::{Layout, Scope};
use crate::types::NodeId;

/// What a plan may do with a broker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    Active,
    /// The broker keeps its replicas, but gets no new replica or leadership. It is down or drained.
    Paused,
    /// The broker must lose every replica.
    Leaving,
}

/// A broker, as the balancer sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BrokerSlot {
    pub id: NodeId,
    pub rack: Option<String>,
    pub availability: Availability,
}

/// A partition, as the balancer sees it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PartitionLoad {
    /// Any number that is equal for the partitions of one topic.
    pub topic: usize,
    /// The replicas, with the preferred leader first. An id that is no [`BrokerSlot`] counts as leaving.
    pub replicas: Vec<NodeId>,
    /// The replicas that are not in the ISR. They are dropped first when the replication factor falls.
    pub out_of_sync: Vec<NodeId>,
    /// The size of one replica.
    pub bytes: u64,
    /// The number of replicas wanted.
    pub replication_factor: usize,
    /// A pinned partition counts as load, but is not changed.
    pub is_pinned: bool,
}

/// How much a plan sets out to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Only empty the leaving brokers and reach each replication factor. The new replicas are placed well,
    /// and the preferred leaders of the partitions that change are spread.
    Repair,
    /// Also mend the rack rule, and spread replicas, bytes and preferred leaders.
    Balance,
}

/// The reassignment of one partition. It copies nothing if it only reorders or drops replicas.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Move {
    /// An index into the partitions that [`plan`] was given.
    pub partition: usize,
    /// The new replicas, with the preferred leader first.
    pub replicas: Vec<NodeId>,
}

/// The result of [`plan`]. Both lists are in the order of the partitions, and name each at most once.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Plan {
    pub moves: Vec<Move>,
    /// The partitions that are left unchanged because too few brokers can take them, or because their
    /// replication factor is 0. A pinned partition is never listed.
    pub unplaceable: Vec<usize>,
}

/// Plans the moves that reach `goal`. The moves do not depend on each other, so they can run in any order.
///
/// The time grows with the number of replicas, so a broker must call this off its async workers.
pub fn plan(brokers: &[BrokerSlot], partitions: &[PartitionLoad], goal: Goal) -> Plan {
    let mut layout = Layout::new(brokers, partitions);
    repair::reach_replication_factors(&mut layout, partitions);
    if goal == Goal::Balance {
        repair::mend_racks(&mut layout, partitions);
    }
    // A new replica must be copied wherever it goes, so the new ones are rearranged before any other moves.
    replica_counts::spread(&mut layout, Scope::NewReplicas);
    sizes::spread(&mut layout, Scope::NewReplicas);
    if goal == Goal::Balance {
        replica_counts::spread(&mut layout, Scope::AllReplicas);
        sizes::spread(&mut layout, Scope::AllReplicas);
    }
    leaders::spread(&mut layout, goal);
    layout.into_plan()
}
