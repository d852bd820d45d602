//! Which topics a group's members subscribe to, by name or by pattern, and noticing when they change.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::{ConsumerGroup, Subscription};
use crate::group::shard::Context;
use crate::metadata::Image;
use crate::platform::off_workers_if;
use crate::types::TopicId;

impl ConsumerGroup {
    /// The existing topics of one subscription, each with its number of partitions. The epoch must be fresh.
    pub(super) fn topics_of(&self, subscription: &Subscription, image: &Image) -> BTreeMap<TopicId, i32> {
        let names = subscription
            .topics
            .iter()
            .map(String::as_str)
            .chain(self.subscribed.matches(&subscription.pattern));
        names
            .filter_map(|name| image.topics.get(name))
            .map(|topic| (topic.id, topic.partitions.len() as i32))
            .collect()
    }

    /// Whether a topic exists and is one of those. The epoch must be fresh.
    pub(super) fn subscribes(&self, subscription: &Subscription, topic: TopicId, image: &Image) -> bool {
        image.topic_by_id(topic).is_some_and(|topic| {
            subscription.topics.contains(&*topic.name)
                || self.subscribed.is_match(&subscription.pattern, &topic.name)
        })
    }

    pub fn subscribed_topics(&mut self, context: &Context<'_, '_>) -> BTreeSet<String> {
        self.subscribed.match_with(context.step.image, context.config.broker.max_regex_bytes);
        self.subscribed.all().into_iter().map(str::to_owned).collect()
    }

    /// Raises the epoch if `forced`, or if a subscribed topic has appeared, grown or gone.
    pub(super) fn refresh_epoch(&mut self, context: &mut Context<'_, '_>, forced: bool) {
        let inputs = (context.step.image.index, self.subscribed.version);
        let is_fresh = self.soft.hashed.replace(inputs) == Some(inputs);
        let topics_hash = if is_fresh { self.topics_hash } else { self.hash_topics(context) };
        if forced || topics_hash != self.topics_hash {
            if !forced {
                tracing::info!(
                    "group {:?} rebalances after epoch {}: a topic that it reads has appeared, grown or gone",
                    context.group_id,
                    self.epoch
                );
            }
            context.rebalances += 1;
            self.set_epoch(context, self.epoch + 1, topics_hash);
        }
    }

    pub(super) fn hash_topics(&mut self, context: &Context<'_, '_>) -> i64 {
        let image = context.step.image;
        self.subscribed.match_with(image, context.config.broker.max_regex_bytes);
        off_workers_if(self.subscribed.is_large(), || {
            let mut hasher = SipHasher13::new();
            for topic in self.subscribed.all().into_iter().filter_map(|name| image.topics.get(name)) {
                hasher.write(topic.id.0.as_bytes());
                hasher.write(&(topic.partitions.len() as u64).to_be_bytes());
            }
            hasher.finish() as i64
        })
    }
}
