//! Converting a live group between the two protocols, so that its consumers can be replaced one by one
//! (KIP-848).
//!
//! The first member that joins with the consumer protocol upgrades a classic group, whose members stay on as
//! classic members of the new consumer group. When only classic members remain, the group is downgraded
//! again. Each conversion deletes the old group and creates the new one in a single batch, so a crash leaves
//! one or the other. The offsets are not touched.

use std::collections::BTreeMap;

use super::classic::{self, ClassicGroup};
use super::consumer::{ConvertedMember, MemberMetadata};
use super::record::GroupRecord;
use super::shard::GroupContext;
use super::state::{Group, GroupMembers};
use super::{CONSUMER_PROTOCOL_TYPE, embedded};
use crate::protocol::wire::Malformed;
use crate::protocol::{ApiError, ErrorCode};

impl Group {
    /// Converts a classic group to a consumer group, and does nothing to a consumer group. A group that has
    /// members is converted only if `group.consumer.migration.policy` allows it and every member is an
    /// ordinary consumer.
    pub(super) fn upgrade(&mut self, context: &mut GroupContext<'_, '_>) -> Result<(), ApiError> {
        let GroupMembers::Classic(classic) = self.membership() else { return Ok(()) };
        let refuse = |reason: &str| {
            ApiError::new(
                ErrorCode::GroupIdNotFound,
                format!("The classic group cannot be converted: {reason}."),
            )
        };
        let config = &context.config.broker;
        let mut members = Vec::new();
        if !classic.is_empty() {
            if !config.migration_policy.upgrade {
                return Err(refuse("group.consumer.migration.policy forbids it"));
            }
            if classic.protocol_type != CONSUMER_PROTOCOL_TYPE
                || classic.members.len() > config.consumer_group_max_size
            {
                return Err(refuse("its members are not consumers, or are too many"));
            }
            for (id, member) in &classic.members {
                let (metadata, assignment) = read_classic_member(member, classic.protocol.as_deref())
                    .map_err(|reason| refuse(reason.0))?;
                members.push(ConvertedMember { member_id: id.clone(), metadata, assignment });
            }
        }
        // The conversion is one batch, and its records repeat each member's topics and partitions.
        if !context.fits_in_log(classic.memory_bytes() + classic.count() * 3 * context.group_id.len()) {
            return Err(refuse("it is too large for offsets.topic.segment.bytes"));
        }
        let generation = if classic.is_empty() { 0 } else { classic.generation };
        let was_stable = classic.is_stable();
        // If a crash kept only some of the members' records, the loaded group would give the other members'
        // partitions away while they still own them.
        context.step.make_atomic();
        self.delete_membership(context);
        self.create_consumer_group(context, generation, members, was_stable);
        Ok(())
    }

    /// Converts a consumer group to a classic group if it has members and all of them use the classic
    /// protocol. It does nothing if the migration policy forbids that, or if the classic group would be too
    /// large.
    pub(super) fn downgrade_if_all_classic(&mut self, context: &mut GroupContext<'_, '_>) {
        let GroupMembers::Consumer(consumer) = self.membership() else { return };
        let config = &context.config.broker;
        if !config.migration_policy.downgrade
            || !(1..=config.group_max_size).contains(&consumer.members().len())
        {
            return;
        }
        let image = context.step.image;
        let converted = consumer
            .members()
            .iter()
            .map(|(id, member)| Some((id.clone(), member.to_classic_member(image)?)));
        let Some(members) = converted.collect::<Option<BTreeMap<_, _>>>() else { return };
        if !context
            .fits_in_log(consumer.memory_bytes() + consumer.members().len() * 3 * context.group_id.len())
        {
            return;
        }
        let generation = consumer.assignment_epoch();
        let was_stable = consumer.is_stable();
        context.step.make_atomic();
        self.delete_membership(context);
        let classic = ClassicGroup::from_consumer(context.step.now.wall_ms, generation, members, was_stable);
        self.append(context, GroupRecord::ClassicGroupMetadata(Some(classic)));
        self.resume(context);
    }
}

/// Reads a classic member's subscription and assignment from the bytes that the clients wrote.
fn read_classic_member(
    member: &classic::ClassicGroupMember,
    protocol: Option<&str>,
) -> Result<(MemberMetadata, embedded::PartitionsByTopicName), Malformed> {
    let chosen =
        member.protocols.iter().find(|(name, _)| Some(&**name) == protocol).or(member.protocols.first());
    let embedded = embedded::read_subscription(&chosen.ok_or(Malformed("a member has no protocol"))?.1)?;
    let subscription = MemberMetadata {
        instance_id: member.instance_id.clone(),
        rack: embedded.rack,
        client: member.client.clone(),
        topics: std::sync::Arc::new(embedded.topics.into_iter().collect()),
        regex: String::new(),
        rebalance_timeout: member.rebalance_timeout,
        assignor: None,
        classic: Some((member.session_timeout, member.protocols.clone())),
    };
    Ok((subscription, embedded::read_assignment(&member.assignment)?))
}
