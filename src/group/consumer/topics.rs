//! Which topics a group's members subscribe to, by name or by pattern, and noticing when they change.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;

use regex_lite::{Regex, RegexBuilder};
use siphasher::sip::SipHasher13;

use super::ConsumerGroup;
use crate::group::shard::Context;
use crate::metadata::Image;
use crate::security::{Right, Subject};
use crate::types::{TopicId, TopicName};

/// Compiles a pattern that must match a whole name. Matching takes linear time, as in RE2.
pub fn compile_pattern(pattern: &str) -> Result<Regex, regex_lite::Error> {
    // Java's `Pattern.quote` wraps text in `\Q` and `\E`, which RE2 knows and this engine does not.
    let mut parts = pattern.split("\\Q");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (quoted, rest) = part.split_once("\\E").unwrap_or((part, ""));
        plain += &regex_lite::escape(quoted);
        plain += rest;
    }
    let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(1 << 20).build();
    // Alone first, so that a stray bracket cannot pair with the wrapping.
    compile(&plain).and_then(|_| compile(&format!("^(?:{plain})$")))
}

impl ConsumerGroup {
    /// As in Kafka, the rights of whoever spoke last count for all the group's patterns, once the metadata changes.
    pub(super) fn set_viewer(&mut self, viewer: Option<(Subject, Right)>) {
        if self.soft.matches.viewer.is_none() && viewer.is_some() {
            self.soft.matches.by_pattern.clear();
            self.soft.hashed_image = None;
        }
        self.soft.matches.viewer = viewer.or(self.soft.matches.viewer.take());
    }

    /// The existing topics that a member subscribes to, each with its number of partitions.
    pub(super) fn topics_of(&mut self, member_id: &str, image: &Image) -> BTreeMap<TopicId, i32> {
        let subscription = &self.members[member_id].subscription;
        let matched = self.soft.matches.get(&subscription.pattern, image).iter().map(|name| &**name);
        let topics = subscription
            .topics
            .iter()
            .map(String::as_str)
            .chain(matched)
            .filter_map(|name| image.topics.get(name));
        topics.map(|topic| (topic.id, topic.partitions.len() as i32)).collect()
    }

    pub fn subscribed_topics(&mut self, image: &Image) -> BTreeSet<String> {
        let subscriptions = || self.members.values().map(|member| &member.subscription);
        let patterns: BTreeSet<_> = subscriptions().map(|subscription| &subscription.pattern).collect();
        self.soft.matches.by_pattern.retain(|pattern, _| patterns.contains(pattern));
        let named: BTreeSet<_> = subscriptions().flat_map(|subscription| &subscription.topics).collect();
        let mut topics: BTreeSet<_> = named.into_iter().cloned().collect();
        for pattern in patterns {
            topics.extend(self.soft.matches.get(pattern, image).iter().map(ToString::to_string));
        }
        topics
    }

    /// Raises the epoch if `forced`, or if a subscribed topic has appeared, grown or gone.
    pub(super) fn refresh_epoch(&mut self, context: &mut Context<'_, '_>, forced: bool) {
        let image = context.step.image;
        if self.soft.hashed_image.replace(image.index) == Some(image.index) && !forced {
            return;
        }
        let topics_hash = self.hash_topics(image);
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

    pub(super) fn hash_topics(&mut self, image: &Image) -> i64 {
        let mut hasher = SipHasher13::new();
        for topic in self.subscribed_topics(image).iter().filter_map(|name| image.topics.get(&**name)) {
            hasher.write(topic.id.0.as_bytes());
            hasher.write(&(topic.partitions.len() as u64).to_be_bytes());
        }
        hasher.finish() as i64
    }
}

#[derive(Debug, Default)]
pub(super) struct Matches {
    /// The topics that each matches, in the image with the index beside them.
    by_pattern: BTreeMap<String, (u64, Vec<TopicName>)>,
    viewer: Option<(Subject, Right)>,
}

impl Matches {
    fn get(&mut self, pattern: &str, image: &Image) -> &[TopicName] {
        if pattern.is_empty() {
            return &[];
        }
        if self.by_pattern.get(pattern).is_none_or(|(index, _)| *index != image.index) {
            let regex = compile_pattern(pattern).ok();
            let is_visible = |name: &str| {
                self.viewer.as_ref().is_none_or(|(subject, right)| subject.may(&image.acls, *right, name))
            };
            let names = image
                .topics
                .keys()
                .filter(|name| regex.as_ref().is_some_and(|regex| regex.is_match(name)) && is_visible(name));
            self.by_pattern.insert(pattern.to_owned(), (image.index, names.cloned().collect()));
        }
        &self.by_pattern[pattern].1
    }
}
