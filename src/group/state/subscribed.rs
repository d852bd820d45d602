//! What a group's members subscribe to between them, kept up member by member.
//!
//! Members mostly subscribe alike. So each distinct list of topics is held once and each distinct pattern is matched
//! once, and neither a join nor a change of the metadata costs more in a larger group.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use crate::group::Pattern;
use crate::group::consumer::Subscription;
use crate::metadata::{Image, Topic, changed_keys};
use crate::platform::{off_workers, off_workers_if};
use crate::security::{Right, Subject};
use crate::types::TopicName;

/// What a topic's name costs in a set, beside its letters.
const NAME_BYTES: usize = 48;
/// Matching more names than this takes too long for an async worker.
const QUICK_NAMES: usize = 1000;

pub type TopicNames = Arc<BTreeSet<String>>;

#[derive(Debug, Default)]
pub(in crate::group) struct Subscribed {
    /// How many members have each list.
    lists: BTreeMap<TopicNames, usize>,
    /// How many of those lists have each name.
    names: BTreeMap<String, usize>,
    patterns: BTreeMap<String, Matching>,
    /// Patterns match only the topics that it has this right to.
    viewer: Option<(Subject, Right)>,
    /// The index of the image that every pattern has been matched with.
    matched_image: Option<u64>,
    /// Rises whenever a name or a pattern comes or goes.
    pub version: u64,
    pub memory_bytes: usize,
}

#[derive(Debug, Default)]
struct Matching {
    members: usize,
    /// `None` until it is needed. One that an earlier release took may be too complex, and then matches nothing.
    compiled: Option<Option<Arc<Pattern>>>,
    /// The topics that it was last matched with, and the index of their image.
    seen: (OrdMap<TopicName, Arc<Topic>>, Option<u64>),
    matched: BTreeSet<TopicName>,
    /// Those of them that the viewer may not see.
    hidden: BTreeSet<TopicName>,
}

pub(in crate::group) fn list_bytes(topics: &BTreeSet<String>) -> usize {
    // Once in the list, and at most once more in the count of names.
    topics.iter().map(|name| 2 * (NAME_BYTES + name.len())).sum()
}

impl Subscribed {
    /// Counts a member's subscription, and has it share its list with the members that have the same.
    pub(super) fn add(&mut self, subscription: &mut Subscription) {
        match self.lists.get_key_value(&subscription.topics) {
            Some((shared, _)) => subscription.topics = shared.clone(),
            None => {
                subscription.topics.iter().for_each(|name| *self.names.entry(name.clone()).or_default() += 1);
                self.memory_bytes += list_bytes(&subscription.topics);
                self.version += 1;
            }
        }
        *self.lists.entry(subscription.topics.clone()).or_default() += 1;
        if !subscription.pattern.is_empty() {
            let matching = self.patterns.entry(subscription.pattern.clone()).or_default();
            matching.members += 1;
            if matching.members == 1 {
                (self.matched_image, self.version) = (None, self.version + 1);
            }
        }
    }

    pub(super) fn remove(&mut self, subscription: &Subscription) {
        if count_down(&mut self.lists, &subscription.topics) {
            subscription.topics.iter().for_each(|name| _ = count_down(&mut self.names, name));
            self.memory_bytes -= list_bytes(&subscription.topics);
            self.version += 1;
        }
        if let Some(matching) = self.patterns.get_mut(&subscription.pattern) {
            matching.members -= 1;
            if matching.members == 0 {
                self.memory_bytes -= matching.memory_bytes();
                self.patterns.remove(&subscription.pattern);
                self.version += 1;
            }
        }
    }

    pub fn has_list(&self, topics: &TopicNames) -> bool {
        self.lists.contains_key(topics)
    }

    pub fn has_pattern(&self, pattern: &str) -> bool {
        self.patterns.contains_key(pattern)
    }

    /// Saves compiling a pattern that a member has just subscribed to.
    pub(super) fn offer_compiled(&mut self, text: &str, compiled: Arc<Pattern>) {
        if let Some(matching) = self.patterns.get_mut(text).filter(|it| it.compiled.is_none()) {
            self.memory_bytes += compiled.memory_bytes();
            matching.compiled = Some(Some(compiled));
        }
    }

    /// As in Kafka, the rights of whoever spoke last count for all the group's patterns, once the metadata changes.
    pub(super) fn set_viewer(&mut self, viewer: Option<(Subject, Right)>) {
        if self.viewer.is_none() && viewer.is_some() {
            self.patterns.values_mut().for_each(|matching| matching.seen.1 = None);
            (self.matched_image, self.version) = (None, self.version + 1);
        }
        self.viewer = viewer.or(self.viewer.take());
    }

    /// Brings the patterns' matches up to `image`. Only the topics that have changed are matched.
    pub(super) fn match_with(&mut self, image: &Image, max_regex_bytes: usize) {
        if self.matched_image.replace(image.index) == Some(image.index) {
            return;
        }
        for (text, matching) in self.patterns.iter_mut().filter(|(_, it)| it.seen.1 != Some(image.index)) {
            self.memory_bytes -= matching.memory_bytes();
            matching.compiled.get_or_insert_with(|| {
                let compiled = off_workers(|| Pattern::compile_stored(text, max_regex_bytes));
                compiled
                    .inspect_err(|why| tracing::warn!("a stored subscription matches no topic. {why}"))
                    .ok()
                    .map(Arc::new)
            });
            matching.update(image, self.viewer.as_ref());
            self.memory_bytes += matching.memory_bytes();
        }
    }

    /// The topics that one pattern matches.
    pub fn matches(&self, pattern: &str) -> impl Iterator<Item = &str> {
        self.patterns
            .get(pattern)
            .into_iter()
            .flat_map(|it| it.matched.difference(&it.hidden))
            .map(|name| &**name)
    }

    pub fn is_match(&self, pattern: &str, topic: &str) -> bool {
        self.patterns.get(pattern).is_some_and(|it| it.matched.contains(topic) && !it.hidden.contains(topic))
    }

    /// Every name that a member lists, and every topic that a pattern matches.
    pub fn all(&self) -> BTreeSet<&str> {
        let matched = self.patterns.keys().flat_map(|pattern| self.matches(pattern));
        self.names.keys().map(String::as_str).chain(matched).collect()
    }

    /// Whether going through [`Subscribed::all`] takes too long for an async worker.
    pub fn is_large(&self) -> bool {
        self.memory_bytes > QUICK_NAMES * NAME_BYTES
    }
}

impl Matching {
    fn update(&mut self, image: &Image, viewer: Option<&(Subject, Right)>) {
        let (before, _) = std::mem::replace(&mut self.seen, (image.topics.clone(), Some(image.index)));
        let Some(Some(pattern)) = &self.compiled else { return };
        let is_long = changed_keys(&before, &image.topics)
            .nth(if pattern.is_slow() { 0 } else { QUICK_NAMES })
            .is_some()
            || (viewer.is_some() && self.matched.len() > QUICK_NAMES);
        off_workers_if(is_long, || {
            for name in changed_keys(&before, &image.topics) {
                if image.topics.contains_key(name) && pattern.is_match(name) {
                    self.matched.insert(name.clone());
                } else {
                    self.matched.remove(name);
                }
            }
            if let Some((subject, right)) = viewer {
                self.hidden = self
                    .matched
                    .iter()
                    .filter(|name| !subject.may(&image.acls, *right, name))
                    .cloned()
                    .collect();
            }
        });
    }

    fn memory_bytes(&self) -> usize {
        let automaton = self.compiled.iter().flatten().map(|pattern| pattern.memory_bytes()).sum::<usize>();
        automaton + (self.matched.len() + self.hidden.len()) * NAME_BYTES
    }
}

/// Returns whether that was the last, and so the key is gone.
fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) -> bool {
    match counts.get_mut(key) {
        Some(count @ 2..) => {
            *count -= 1;
            false
        }
        _ => counts.remove(key).is_some(),
    }
}
