//! The topics that a consumer group subscribes to, by name or by regular expression, and the metadata hash
//! that shows when they change.
//!
//! The hash is checked when a member sends a heartbeat, joins or is removed. So a change of the cluster's
//! metadata costs an idle group nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::MemberMetadata;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::GroupContext;
use crate::group::state::ConsumerGroupMut;
use crate::metadata::MetadataImage;
use crate::platform::off_workers_if;
use crate::types::TopicId;

impl ConsumerGroupMut<'_> {
    /// The existing topics that one member subscribes to, each with its number of partitions. The caller must
    /// have called [`Self::refresh_group_epoch`] in this step, which resolves the regular expressions.
    pub(super) fn topics_of(
        &self,
        subscription: &MemberMetadata,
        image: &MetadataImage,
    ) -> BTreeMap<TopicId, i32> {
        let names = subscription
            .topics
            .iter()
            .map(String::as_str)
            .chain(self.subscriptions().matching_topics(&subscription.regex));
        names
            .filter_map(|name| image.topics.get(name))
            .map(|topic| (topic.id, topic.partitions.len() as i32))
            .collect()
    }

    /// Whether a topic exists and the member subscribes to it. The caller must have called
    /// [`Self::refresh_group_epoch`] in this step.
    pub(super) fn is_subscribed_to(
        &self,
        subscription: &MemberMetadata,
        topic: TopicId,
        image: &MetadataImage,
    ) -> bool {
        image.topic_by_id(topic).is_some_and(|topic| {
            subscription.topics.contains(&*topic.name)
                || self.subscriptions().is_match(&subscription.regex, &topic.name)
        })
    }

    /// Every topic name that a member lists, and every topic that a member's regular expression matches.
    pub fn subscribed_topics(&mut self, context: &GroupContext<'_, '_>) -> BTreeSet<String> {
        self.resolve_regexes(context.step.image, context.config.broker.max_regex_bytes);
        self.subscriptions().all_topics().into_iter().map(str::to_owned).collect()
    }

    /// Bumps the group epoch if `forced`, or if a subscribed topic has been created, has been deleted or has
    /// gained partitions.
    pub(super) fn refresh_group_epoch(&mut self, context: &mut GroupContext<'_, '_>, forced: bool) {
        let inputs = (context.step.image.index, self.subscriptions().version);
        let is_fresh = self.soft.hash_inputs.replace(inputs) == Some(inputs);
        let metadata_hash = if is_fresh { self.metadata_hash() } else { self.compute_metadata_hash(context) };
        if forced || metadata_hash != self.metadata_hash() {
            if !forced {
                let cause = RebalanceCause::Other("a topic that it reads has appeared, grown or gone");
                context.record_rebalance("epoch", self.group_epoch(), cause);
            }
            context.rebalances += 1;
            self.bump_group_epoch(context, metadata_hash);
        }
    }

    /// Resolves the regular expressions, and hashes the id and partition count of each subscribed topic. The
    /// hash is logged, so a change to this function makes every stored group rebalance.
    pub(super) fn compute_metadata_hash(&mut self, context: &GroupContext<'_, '_>) -> i64 {
        let image = context.step.image;
        self.resolve_regexes(image, context.config.broker.max_regex_bytes);
        off_workers_if(self.subscriptions().is_large(), || {
            let mut hasher = SipHasher13::new();
            for topic in
                self.subscriptions().all_topics().into_iter().filter_map(|name| image.topics.get(name))
            {
                hasher.write(topic.id.0.as_bytes());
                hasher.write(&(topic.partitions.len() as u64).to_be_bytes());
            }
            hasher.finish() as i64
        })
    }
}
