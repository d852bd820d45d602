//! A classic group in the log: one record, Kafka's `GroupMetadataValue`.
//!
//! A group that has members and no leader was stored in the middle of a rebalance, and resumes it.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::{ClassicGroup, Member, Phase};
use crate::group::record::{self, Key};
use crate::group::shard::Context;
use crate::group::{CONSUMER_PROTOCOL, ClientInfo};
use crate::protocol::ErrorCode;
use crate::protocol::wire::Malformed;

impl ClassicGroup {
    pub(super) fn store(&mut self, context: &mut Context<'_, '_>) {
        let now_ms = *self.settled_ms.insert(context.step.now.wall_ms);
        let value = record::value(3, false, |writer| {
            writer.str(&self.protocol_type).i32(self.generation);
            writer.nullable_str(self.protocol.as_deref()).nullable_str(self.leader.as_deref()).i64(now_ms);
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
        });
        context.write(&Key::Classic, Some(&value));
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (version, mut reader) = record::open_value(bytes, 4, 4)?;
        let (protocol_type, generation) = (reader.string()?, reader.i32()?);
        let (protocol, leader) = (reader.nullable_string()?, reader.nullable_string()?);
        let settled_ms = Some(if version >= 2 { reader.i64()? } else { -1 });
        let members: BTreeMap<_, _> = reader.structs(|reader| {
            let (id, instance_id) =
                (reader.string()?, if version >= 3 { reader.nullable_string()? } else { None });
            let client = ClientInfo { id: reader.string()?, host: reader.string()? };
            let mut millis = || reader.i32().map(|ms| Duration::from_millis(ms.max(0) as u64));
            let rebalance_timeout = millis()?;
            let session_timeout = if version >= 1 { millis()? } else { rebalance_timeout };
            let protocols =
                vec![(protocol.clone().unwrap_or_default(), Bytes::copy_from_slice(reader.bytes()?))];
            let mut member =
                Member::new(instance_id, client, (session_timeout, rebalance_timeout), protocols);
            member.assignment = Bytes::copy_from_slice(reader.bytes()?);
            Ok((id, member))
        })?;
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable };
        let mut group = Self {
            phase,
            generation,
            protocol_type,
            protocol,
            leader,
            members,
            settled_ms,
            ..Self::default()
        };
        group.recount();
        Ok(group)
    }

    /// Gives each member of a loaded group a whole session in which to find us again.
    pub fn resume(&mut self, context: &mut Context<'_, '_>) {
        self.members.values_mut().for_each(|member| member.renew(context));
        let too_large = self.members.len() > context.config.broker.group_max_size;
        if too_large || (self.is_stable() && self.leader.is_none()) {
            self.rebalance(context, format_args!("its stored assignment does not hold"));
        }
    }

    pub fn from_consumer(
        context: &mut Context<'_, '_>,
        generation: i32,
        members: BTreeMap<String, Member>,
        stable: bool,
    ) -> Self {
        let mut group = Self {
            phase: Phase::Stable,
            generation,
            protocol_type: CONSUMER_PROTOCOL.into(),
            members,
            ..Self::default()
        };
        group.protocol = group.vote();
        group.leader = group.members.keys().next().filter(|_| stable).cloned();
        group.recount();
        group.store(context);
        group.resume(context);
        group
    }

    pub fn delete(mut self, context: &mut Context<'_, '_>) {
        self.members
            .iter_mut()
            .for_each(|(id, member)| member.turn_away(context, id, ErrorCode::RebalanceInProgress));
        if self.settled_ms.is_some() {
            context.write(&Key::Classic, None);
        }
    }
}
