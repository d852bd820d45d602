//! The state of a streams group (KIP-1071), and how each of its records changes that state.

use std::collections::{BTreeMap, HashMap};
use std::hash::Hash;
use std::sync::Arc;
use std::time::Instant;

use siphasher::sip::SipHasher13;

use super::MemberDeadlines;
use crate::group::streams::{
    CurrentTasks, StoredStreamsMember, StoredTopology, StreamsEpochs, StreamsMemberMetadata, StreamsRecord,
    Task, TaskSets, TopologyLayout,
};
use crate::protocol::declared::streams::Topology;

#[derive(Debug, Default)]
pub(in crate::group) struct StreamsGroup {
    // These four fields are logged.
    epochs: StreamsEpochs,
    topology: StoredTopology,
    members: BTreeMap<String, StreamsGroupMember>,
    targets: BTreeMap<String, TaskSets>,
    // These four are derived from the logged fields, and replay keeps them up to date.
    /// How many members hold each task as active. A count is above one only while a compacted log is replayed.
    active_holders: HashMap<Task, u32>,
    /// How many members of a process hold a task in any role. A process is known by a hash of its id.
    process_holders: HashMap<(u64, Task), u32>,
    member_ids_by_instance: HashMap<String, String>,
    member_bytes: usize,
    pub soft: StreamsSoftState,
}

/// The state of a streams group that is never logged, and so starts empty after a load.
#[derive(Debug, Default)]
pub(in crate::group) struct StreamsSoftState {
    /// The topology's layout as of the last heartbeat, and the index of the metadata image that it follows from.
    pub layout: Option<(u64, Arc<TopologyLayout>)>,
    /// When the target assignment was last computed.
    pub assigned_at: Option<Instant>,
    /// When the initial rebalance delay ends, while it lasts.
    pub delayed_until: Option<Instant>,
    /// The member that has asked for the whole application to shut down.
    pub shutdown_requester: Option<String>,
    /// Rises when the partitions behind any member's endpoint change.
    pub endpoint_epoch: i32,
    /// The wall-clock time at which a member was last removed.
    pub last_left_ms: Option<i64>,
}

#[derive(Debug)]
pub(in crate::group) struct StreamsGroupMember {
    pub metadata: StreamsMemberMetadata,
    pub current: CurrentTasks,
    pub soft: StreamsMemberSoftState,
}

#[derive(Debug, Default)]
pub(in crate::group) struct StreamsMemberSoftState {
    pub deadlines: MemberDeadlines,
    /// How far the member has restored the state of each task, and how far the changelogs go, as it last reported.
    /// Only tasks that exist are kept.
    pub task_offsets: [BTreeMap<Task, i64>; 2],
}

impl StreamsGroup {
    /// The memory that one task takes in a target assignment or while a member holds it.
    pub const TASK_BYTES: usize = 64;

    pub fn epochs(&self) -> StreamsEpochs {
        self.epochs
    }

    pub fn topology(&self) -> &Arc<Topology> {
        &self.topology.topology
    }

    pub fn stored_topology(&self) -> &StoredTopology {
        &self.topology
    }

    pub fn members(&self) -> &BTreeMap<String, StreamsGroupMember> {
        &self.members
    }

    /// A member's target assignment, or `None` if none has been computed since the member joined.
    pub fn target_of(&self, member_id: &str) -> Option<&TaskSets> {
        self.targets.get(member_id)
    }

    /// The member id of the static member that has this instance id.
    pub fn static_member_id(&self, instance_id: &str) -> Option<&String> {
        self.member_ids_by_instance.get(instance_id)
    }

    /// How many members have the task as active, or have yet to revoke it.
    pub fn active_holders(&self, task: Task) -> u32 {
        self.active_holders.get(&task).copied().unwrap_or(0)
    }

    /// Returns a function that says how many members of one process hold a task in any role.
    pub fn holders_in(&self, process_id: &str) -> impl Fn(Task) -> u32 {
        let process = process_key(process_id);
        move |task| self.process_holders.get(&(process, task)).copied().unwrap_or(0)
    }

    /// What the group counts for against `max.group.member.bytes`.
    pub fn memory_bytes(&self) -> usize {
        self.topology.memory_bytes() + self.member_bytes + self.process_holders.len() * Self::TASK_BYTES
    }

    /// The soft state of a member, which the caller must know to exist.
    pub fn member_soft(&mut self, member_id: &str) -> &mut StreamsMemberSoftState {
        &mut self.members.get_mut(member_id).expect("the caller has checked the member").soft
    }

    /// Replaces one of a member's two lists of task offsets.
    pub fn set_task_offsets(&mut self, member_id: &str, list: usize, offsets: BTreeMap<Task, i64>) {
        self.member_bytes += offsets.len() * Self::TASK_BYTES;
        let old = std::mem::replace(&mut self.member_soft(member_id).task_offsets[list], offsets);
        self.member_bytes -= old.len() * Self::TASK_BYTES;
    }

    /// The part of [`super::Group::replay`] that handles a streams group's records. Nothing else calls it.
    pub(super) fn replay(&mut self, record: StreamsRecord) {
        match record {
            StreamsRecord::Group(epochs) => self.epochs = epochs.unwrap_or_default(),
            StreamsRecord::Topology(topology) => self.topology = topology.unwrap_or_default(),
            StreamsRecord::Member(member_id, stored) => {
                let soft = self.remove_member(&member_id);
                if let Some(stored) = stored {
                    let StoredStreamsMember { metadata, current } = *stored;
                    self.add_member(member_id, StreamsGroupMember { metadata, current, soft });
                }
            }
            StreamsRecord::Target(member_id, target) => {
                let bytes =
                    |target: &TaskSets| (target.active.len() + target.standby.len()) * Self::TASK_BYTES;
                self.member_bytes += target.as_ref().map_or(0, bytes);
                let old = match target {
                    Some(target) => self.targets.insert(member_id, target),
                    None => self.targets.remove(&member_id),
                };
                self.member_bytes -= old.as_ref().map_or(0, bytes);
            }
        }
    }

    fn add_member(&mut self, member_id: String, member: StreamsGroupMember) {
        let process = process_key(&member.metadata.process_id);
        member.current.held_active().for_each(|task| *self.active_holders.entry(*task).or_default() += 1);
        for task in member.current.held() {
            *self.process_holders.entry((process, task)).or_default() += 1;
        }
        self.member_ids_by_instance.extend(member.metadata.instance_id.clone().zip(Some(member_id.clone())));
        self.member_bytes += member.memory_bytes(&member_id);
        self.members.insert(member_id, member);
    }

    /// Removes a member if it exists, and returns its soft state.
    fn remove_member(&mut self, member_id: &str) -> StreamsMemberSoftState {
        let Some(member) = self.members.remove(member_id) else { return StreamsMemberSoftState::default() };
        let process = process_key(&member.metadata.process_id);
        member.current.held_active().for_each(|task| count_down(&mut self.active_holders, *task));
        member
            .current
            .held()
            .into_iter()
            .for_each(|task| count_down(&mut self.process_holders, (process, task)));
        if let Some(instance_id) = &member.metadata.instance_id
            && self.static_member_id(instance_id).is_some_and(|id| id == member_id)
        {
            self.member_ids_by_instance.remove(instance_id);
        }
        self.member_bytes -= member.memory_bytes(member_id);
        member.soft
    }
}

impl StreamsGroupMember {
    fn memory_bytes(&self, member_id: &str) -> usize {
        let offsets: usize = self.soft.task_offsets.iter().map(BTreeMap::len).sum();
        self.metadata.memory_bytes(member_id) + offsets * StreamsGroup::TASK_BYTES
    }
}

fn process_key(process_id: &str) -> u64 {
    SipHasher13::new().hash(process_id.as_bytes())
}

fn count_down<K: Eq + Hash>(counts: &mut HashMap<K, u32>, key: K) {
    match counts.get_mut(&key) {
        Some(count) if *count > 1 => *count -= 1,
        _ => drop(counts.remove(&key)),
    }
}
