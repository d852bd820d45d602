//! Moving a live group between the two protocols, so that its consumers can be replaced one by one.
//!
//! The first consumer-protocol member converts a classic group, whose members then stay on as classic
//! members of the new group. When the last such member goes, the group converts back.

use super::classic::{self, ClassicGroup};
use super::consumer::{ConsumerGroup, Subscription};
use super::shard::{Context, Members};
use super::{CONSUMER_PROTOCOL, embedded};
use crate::protocol::wire::Malformed;
use crate::protocol::{ErrorCode, Refusal};

impl Members {
    pub(super) fn upgrade(&mut self, context: &mut Context<'_, '_>) -> Result<(), Refusal> {
        let Self::Classic(classic) = self else { return Ok(()) };
        let refuse = |why: &str| {
            Refusal::new(ErrorCode::GroupIdNotFound, format!("The classic group cannot be converted: {why}."))
        };
        let config = &context.config.broker;
        let mut members = Vec::new();
        if !classic.is_empty() {
            if !config.migration_policy.upgrade {
                return Err(refuse("group.consumer.migration.policy forbids it"));
            }
            if classic.protocol_type != CONSUMER_PROTOCOL
                || classic.members.len() > config.consumer_group_max_size
            {
                return Err(refuse("its members are not consumers, or are too many"));
            }
            for (id, member) in &classic.members {
                let (subscription, assigned) =
                    read_classic(member, classic.protocol.as_deref()).map_err(|why| refuse(why.0))?;
                members.push((id.clone(), subscription, assigned));
            }
        }
        // The conversion is one batch, and its records repeat each member's topics and partitions.
        if !context.may_store(classic.memory_bytes() + classic.count() * 3 * context.group_id.len()) {
            return Err(refuse("it is too large for offsets.topic.segment.bytes"));
        }
        let (generation, stable) =
            (if classic.is_empty() { 0 } else { classic.generation }, classic.is_stable());
        // A group that came back without some of its members would give their partitions away.
        context.step.keep_together();
        self.delete(context);
        *self = Self::Consumer(ConsumerGroup::from_classic(context, generation, members, stable));
        Ok(())
    }

    pub(super) fn downgrade_if_all_classic(&mut self, context: &mut Context<'_, '_>) {
        let Self::Consumer(consumer) = self else { return };
        let config = &context.config.broker;
        if !config.migration_policy.downgrade
            || !(1..=config.group_max_size).contains(&consumer.members.len())
        {
            return;
        }
        let to_classic =
            |id: &String| Some((id.clone(), consumer.to_classic_member(id, context.step.image)?));
        let Some(members) = consumer.members.keys().map(to_classic).collect() else { return };
        if !context.may_store(consumer.memory_bytes() + consumer.members.len() * 3 * context.group_id.len()) {
            return;
        }
        let (generation, stable) = (consumer.assignment_epoch, consumer.is_stable());
        context.step.keep_together();
        self.delete(context);
        *self = Self::Classic(ClassicGroup::from_consumer(context, generation, members, stable));
    }
}

fn read_classic(
    member: &classic::Member,
    protocol: Option<&str>,
) -> Result<(Subscription, embedded::Named), Malformed> {
    let chosen =
        member.protocols.iter().find(|(name, _)| Some(&**name) == protocol).or(member.protocols.first());
    let embedded = embedded::read_subscription(&chosen.ok_or(Malformed("a member has no protocol"))?.1)?;
    let subscription = Subscription {
        instance_id: member.instance_id.clone(),
        rack: embedded.rack,
        client: member.client.clone(),
        topics: std::sync::Arc::new(embedded.topics.into_iter().collect()),
        pattern: String::new(),
        rebalance_timeout: member.rebalance_timeout,
        assignor: None,
        classic: Some((member.session_timeout, member.protocols.clone())),
    };
    Ok((subscription, embedded::read_assignment(&member.assignment)?))
}
