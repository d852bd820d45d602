//! The four kinds of record of a streams group. Their formats are ottla's own.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::group::record::{FROM_NEWER_RELEASE, own_key, own_value, read_own_value};
use crate::group::{ClientInfo, MEMBER_OVERHEAD_BYTES};
use crate::protocol::declared::streams::{Endpoint, Topology};
use crate::protocol::declared::{Declared, Decoder};
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{Wire, fields, message};

// The record types, with which the keys begin.
const GROUP: i16 = 1010;
const TOPOLOGY: i16 = 1011;
const MEMBER: i16 = 1012;
const TARGET: i16 = 1013;

/// The position of a subtopology in the group's topology, and a partition index.
pub(in crate::group) type Task = (i32, i32);

/// One change to a streams group. A `String` is a member id, and `None` is a tombstone.
#[derive(Debug)]
pub(in crate::group) enum StreamsRecord {
    /// The tombstone deletes the whole group.
    Group(Option<StreamsEpochs>),
    Topology(Option<StoredTopology>),
    /// The tombstone removes the member.
    Member(String, Option<Box<StoredStreamsMember>>),
    Target(String, Option<TaskSets>),
}

/// A topology whose subtopologies are in the order of their ids. It is stored as Kafka encodes it in version 0.
#[derive(Debug, Clone, Default)]
pub struct StoredTopology {
    pub(in crate::group) topology: Arc<Topology>,
    pub(in crate::group) encoded_bytes: usize,
}

impl StoredTopology {
    pub(in crate::group) fn new(mut topology: Topology) -> Self {
        topology.subtopologies.sort_by(|a, b| a.subtopology_id.cmp(&b.subtopology_id));
        Self { encoded_bytes: topology.to_bytes(0).len(), topology: Arc::new(topology) }
    }

    /// A decoded name of a few bytes takes many times as much.
    pub(in crate::group) fn memory_bytes(&self) -> usize {
        16 * self.encoded_bytes
    }
}

impl Wire for StoredTopology {
    fn put(&self, writer: &mut Writer<'_>) {
        writer.bytes(&self.topology.to_bytes(0));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        <Topology as Declared>::get(&mut Decoder::new(reader.bytes()?, 0)).map(Self::new)
    }
}

fields!(Endpoint { host, port });

message! {
    #[derive(Copy, Default)]
    pub(in crate::group) struct StreamsEpochs {
        /// Rises when the members, the topics or the group's settings change in a way that matters to the assignor.
        pub group_epoch: i32,
        /// The group epoch for which the target assignment was computed.
        pub assignment_epoch: i32,
        /// A hash of the topics and the settings, as of the group epoch.
        pub inputs_hash: u64,
        /// Whether all the topics existed then, with the right numbers of partitions.
        pub is_ready: bool,
    }

    pub(in crate::group) struct StoredStreamsMember {
        pub metadata: StreamsMemberMetadata,
        pub current: CurrentTasks,
    }

    /// What a member has told the coordinator about itself.
    #[derive(Default, PartialEq, Eq)]
    pub(in crate::group) struct StreamsMemberMetadata {
        pub instance_id: Option<String>,
        pub rack: Option<String>,
        pub client: ClientInfo,
        pub rebalance_timeout_ms: i32,
        pub topology_epoch: i32,
        /// The same for all the threads of one instance of the application, which share its state directory.
        pub process_id: String,
        /// Where the process serves interactive queries.
        pub endpoint: Option<Endpoint>,
        pub tags: BTreeMap<String, String>,
    }

    /// Tasks by their role.
    #[derive(Default, PartialEq, Eq)]
    pub(in crate::group) struct TaskSets {
        pub active: BTreeSet<Task>,
        pub standby: BTreeSet<Task>,
    }

    /// How far a member has come towards its target assignment.
    #[derive(Default, PartialEq, Eq)]
    pub(in crate::group) struct CurrentTasks {
        pub member_epoch: i32,
        /// A member that has lost a response still sends this epoch.
        pub previous_member_epoch: i32,
        /// Whether the member waits for tasks of its target that others still have.
        pub has_unreleased_tasks: bool,
        /// The active tasks, each with the member epoch since which the member has had it.
        pub active: BTreeMap<Task, i32>,
        pub standby: BTreeSet<Task>,
        /// The tasks that the member has been told to give up, and still has.
        pub revoking_active: BTreeMap<Task, i32>,
        pub revoking_standby: BTreeSet<Task>,
    }
}

impl StreamsMemberMetadata {
    pub fn memory_bytes(&self, member_id: &str) -> usize {
        let optional = [&self.instance_id, &self.rack].into_iter().flatten().map(String::len);
        let tags =
            self.tags.iter().map(|(key, value)| size_of::<(String, String)>() + key.len() + value.len());
        MEMBER_OVERHEAD_BYTES
            + 3 * member_id.len()
            + 2 * optional.sum::<usize>()
            + tags.sum::<usize>()
            + self.client.id.len()
            + self.process_id.len()
            + self.endpoint.as_ref().map_or(0, |endpoint| endpoint.host.len())
    }
}

impl CurrentTasks {
    /// The tasks that the member is told to have.
    pub fn assigned(&self) -> TaskSets {
        TaskSets { active: self.active.keys().copied().collect(), standby: self.standby.clone() }
    }

    /// The tasks that the member may be processing: those assigned to it, and those that it has yet to revoke.
    pub fn held_active(&self) -> impl Iterator<Item = &Task> {
        self.active.keys().chain(self.revoking_active.keys())
    }

    /// The tasks whose state the member may have open, in any role.
    pub fn held(&self) -> BTreeSet<Task> {
        self.held_active().chain(&self.standby).chain(&self.revoking_standby).copied().collect()
    }

    pub fn is_revoking(&self) -> bool {
        !self.revoking_active.is_empty() || !self.revoking_standby.is_empty()
    }

    pub fn is_reconciled_to(&self, epoch: i32) -> bool {
        self.member_epoch == epoch && !self.has_unreleased_tasks && !self.is_revoking()
    }
}

impl StreamsRecord {
    pub fn key(&self, group_id: &str) -> Vec<u8> {
        match self {
            Self::Group(_) => own_key(GROUP, group_id, None),
            Self::Topology(_) => own_key(TOPOLOGY, group_id, None),
            Self::Member(member_id, _) => own_key(MEMBER, group_id, Some(member_id)),
            Self::Target(member_id, _) => own_key(TARGET, group_id, Some(member_id)),
        }
    }

    /// The encoded value, or `None` for a tombstone.
    pub fn value(&self) -> Option<Vec<u8>> {
        match self {
            Self::Group(epochs) => own_value(epochs.as_ref()),
            Self::Topology(topology) => own_value(topology.as_ref()),
            Self::Member(_, member) => own_value(member.as_deref()),
            Self::Target(_, target) => own_value(target.as_ref()),
        }
    }

    /// Decodes a record whose type and group id the caller has already read from `key`.
    pub fn decode(record_type: i16, key: &mut Reader<'_>, value: Option<&[u8]>) -> Result<Self, Malformed> {
        Ok(match record_type {
            GROUP => Self::Group(read_own_value(value)?),
            TOPOLOGY => Self::Topology(read_own_value(value)?),
            MEMBER => Self::Member(key.string()?, read_own_value(value)?.map(Box::new)),
            TARGET => Self::Target(key.string()?, read_own_value(value)?),
            _ => return Err(FROM_NEWER_RELEASE),
        })
    }
}
