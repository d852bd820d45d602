//! A classic group in the log: one snapshot record, Kafka's `GroupMetadataValue`.
//!
//! A snapshot that has members but no leader comes from the downgrade of a consumer group that was not
//! stable. The group then rebalances as soon as it is resumed.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, ClassicGroupMember, ClassicGroupState};
use crate::group::rebalance::RebalanceCause;
use crate::group::record;
use crate::group::shard::GroupContext;
use crate::group::{CONSUMER_PROTOCOL_TYPE, ClientInfo};
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;

impl ClassicGroup {
    /// Writes a snapshot of the group to the log. This is the only record that is not replayed when it is
    /// written: the live group already has this state, and also sessions and protocols that the snapshot
    /// lacks.
    pub(super) fn write_snapshot(&mut self, context: &mut GroupContext<'_, '_>) {
        debug_assert!(self.is_stable() || self.is_empty(), "a rebalance in progress is not stored");
        self.state_timestamp_ms = Some(context.step.now.wall_ms);
        context.step.write(&record::classic_group_key(context.group_id), Some(&self.encode()));
    }

    /// Encodes version 3 of the value. Of each member's protocols, it keeps only the one that the group
    /// chose.
    pub fn encode(&self) -> Vec<u8> {
        record::value(3, false, |writer| {
            writer.str(&self.protocol_type).i32(self.generation);
            writer.nullable_str(self.protocol.as_deref()).nullable_str(self.leader.as_deref());
            writer.i64(self.state_timestamp_ms.unwrap_or(-1));
            writer.array(&self.members, |writer, (id, member)| {
                writer
                    .str(id)
                    .nullable_str(member.instance_id.as_deref())
                    .str(&member.client.id)
                    .str(&member.client.host);
                writer
                    .i32(member.rebalance_timeout.as_millis() as i32)
                    .i32(member.session_timeout.as_millis() as i32);
                writer.bytes(&member.metadata(self.protocol.as_deref())).bytes(&member.assignment)
            });
        })
    }

    /// Decodes versions 0 to 4 of the value into a stable or empty group. No session runs until the group is
    /// resumed.
    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (version, mut reader) = record::open_value(bytes, 4, 4)?;
        let protocol_type = reader.string()?;
        let generation = reader.i32()?;
        let protocol = reader.nullable_string()?;
        let leader = reader.nullable_string()?;
        let state_timestamp_ms = Some(if version >= 2 { reader.i64()? } else { -1 });
        let members: BTreeMap<_, _> = reader.structs(|reader| {
            let id = reader.string()?;
            let instance_id = if version >= 3 { reader.nullable_string()? } else { None };
            let client = ClientInfo { id: reader.string()?, host: reader.string()? };
            let mut millis = || reader.i32().map(|ms| Duration::from_millis(ms.max(0) as u64));
            let rebalance_timeout = millis()?;
            let session_timeout = if version >= 1 { millis()? } else { rebalance_timeout };
            let protocols =
                vec![(protocol.clone().unwrap_or_default(), Bytes::copy_from_slice(reader.bytes()?))];
            let mut member =
                ClassicGroupMember::new(instance_id, client, session_timeout, rebalance_timeout, protocols);
            member.assignment = Bytes::copy_from_slice(reader.bytes()?);
            Ok((id, member))
        })?;
        let state = if members.is_empty() { ClassicGroupState::Empty } else { ClassicGroupState::Stable };
        let mut group = Self {
            state,
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            state_timestamp_ms,
            ..Self::default()
        };
        group.recount_member_bytes();
        Ok(group)
    }

    /// Gives each member of a loaded or downgraded group a whole session in which to find the coordinator. It
    /// starts a rebalance if the group has no leader or exceeds `group.max.size`.
    pub fn resume(&mut self, context: &mut GroupContext<'_, '_>) {
        self.members.values_mut().for_each(|member| member.renew_session(context));
        let too_large = self.members.len() > context.config.broker.group_max_size;
        if too_large || (self.is_stable() && self.leader.is_none()) {
            self.prepare_rebalance(context, RebalanceCause::Other("its stored assignment does not hold"));
        }
    }

    /// The classic group that takes over a consumer group's members during a downgrade. The caller must
    /// append it as a record and then resume it. Unless `stable`, it has no leader, so resuming it begins a
    /// rebalance.
    pub fn from_consumer(
        now_ms: i64,
        generation: i32,
        members: BTreeMap<String, ClassicGroupMember>,
        stable: bool,
    ) -> Self {
        let mut group = Self {
            state: ClassicGroupState::Stable,
            generation,
            protocol_type: CONSUMER_PROTOCOL_TYPE.into(),
            members,
            state_timestamp_ms: Some(now_ms),
            ..Self::default()
        };
        group.protocol = group.select_protocol();
        group.leader = group.members.keys().next().filter(|_| stable).cloned();
        group.recount_member_bytes();
        group
    }

    /// Whether the log has a snapshot of this group, so that deleting the group takes a tombstone.
    pub fn is_stored(&self) -> bool {
        self.state_timestamp_ms.is_some()
    }

    /// Tells every member that waits for a JoinGroup or SyncGroup response to join again.
    pub fn fail_all_waiting_requests(&mut self, context: &mut GroupContext<'_, '_>) {
        for (member_id, member) in &mut self.members {
            member.fail_waiting_requests(context, member_id, ErrorCode::RebalanceInProgress);
        }
    }
}
