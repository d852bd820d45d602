//! The union of a consumer group's subscriptions, which replay updates one member at a time.
//!
//! The members of a group usually have the same subscription. So each distinct list of topics is held once
//! and each distinct regular expression is resolved once, and neither a join nor a change of the metadata
//! costs more in a larger group. The lists and the expressions follow from logged state. The topics that each
//! expression matches are soft state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use imbl::OrdMap;

use crate::group::CompiledRegex;
use crate::group::consumer::MemberMetadata;
use crate::metadata::{MetadataImage, TopicImage, changed_keys};
use crate::platform::{off_workers, off_workers_if};
use crate::security::{AclAction, Principal};
use crate::types::TopicName;

/// The fixed memory that one topic name in a set counts for, in addition to its length.
const NAME_OVERHEAD_BYTES: usize = 48;
/// Matching more names than this takes too long for an async worker.
const MAX_INLINE_NAMES: usize = 1000;

/// The topic names that a member lists. Members with the same list share one `Arc`.
pub type TopicNames = Arc<BTreeSet<String>>;

/// Every topic list and regular expression that the members of one group subscribe with.
#[derive(Debug, Default)]
pub(in crate::group) struct GroupSubscriptions {
    /// How many members have each list.
    lists: BTreeMap<TopicNames, usize>,
    /// How many of those lists have each name.
    names: BTreeMap<String, usize>,
    regexes: BTreeMap<String, ResolvedRegex>,
    /// A regular expression matches only the topics on which this principal is allowed this ACL operation.
    regex_principal: Option<(Principal, AclAction)>,
    /// The index of the metadata image that every regular expression has been resolved against.
    resolved_image: Option<u64>,
    /// Rises whenever a topic list or a regular expression is added or removed, and when the first principal
    /// is set.
    pub version: u64,
    pub memory_bytes: usize,
}

/// One regular expression of a group, and the topics that it matches.
#[derive(Debug, Default)]
struct ResolvedRegex {
    /// How many members subscribe with the expression.
    members: usize,
    /// `None` until the expression is needed. `Some(None)` if it cannot be compiled, as may happen to one
    /// that an earlier release accepted. It then matches nothing.
    compiled: Option<Option<Arc<CompiledRegex>>>,
    /// The topics that the expression was last matched against.
    seen_topics: OrdMap<TopicName, Arc<TopicImage>>,
    /// The index of the metadata image that `seen_topics` came from, or `None` if the expression must be
    /// resolved again.
    seen_image: Option<u64>,
    matched: BTreeSet<TopicName>,
    /// The matched topics that the principal is not authorized for.
    unauthorized: BTreeSet<TopicName>,
}

/// The memory that one distinct list of topics counts for.
pub(in crate::group) fn topic_list_bytes(topics: &BTreeSet<String>) -> usize {
    // Each name is held once in the list, and at most once more in the count of names.
    topics.iter().map(|name| 2 * (NAME_OVERHEAD_BYTES + name.len())).sum()
}

impl GroupSubscriptions {
    /// Adds a member's subscription. If another member has the same topic list, `subscription` is changed to
    /// share that list.
    pub(super) fn add(&mut self, subscription: &mut MemberMetadata) {
        match self.lists.get_key_value(&subscription.topics) {
            Some((shared, _)) => subscription.topics = shared.clone(),
            None => {
                subscription.topics.iter().for_each(|name| *self.names.entry(name.clone()).or_default() += 1);
                self.memory_bytes += topic_list_bytes(&subscription.topics);
                self.version += 1;
            }
        }
        *self.lists.entry(subscription.topics.clone()).or_default() += 1;
        if !subscription.regex.is_empty() {
            let matching = self.regexes.entry(subscription.regex.clone()).or_default();
            matching.members += 1;
            if matching.members == 1 {
                self.resolved_image = None;
                self.version += 1;
            }
        }
    }

    /// Removes a subscription that was added before.
    pub(super) fn remove(&mut self, subscription: &MemberMetadata) {
        if count_down(&mut self.lists, &subscription.topics) {
            subscription.topics.iter().for_each(|name| _ = count_down(&mut self.names, name));
            self.memory_bytes -= topic_list_bytes(&subscription.topics);
            self.version += 1;
        }
        if let Some(matching) = self.regexes.get_mut(&subscription.regex) {
            matching.members -= 1;
            if matching.members == 0 {
                self.memory_bytes -= matching.memory_bytes();
                self.regexes.remove(&subscription.regex);
                self.version += 1;
            }
        }
    }

    pub fn has_topic_list(&self, topics: &TopicNames) -> bool {
        self.lists.contains_key(topics)
    }

    pub fn has_regex(&self, pattern: &str) -> bool {
        self.regexes.contains_key(pattern)
    }

    /// Keeps the compiled form of an expression that a member has just subscribed with, unless the group has
    /// already compiled it.
    pub(super) fn cache_compiled(&mut self, text: &str, compiled: Arc<CompiledRegex>) {
        if let Some(matching) = self.regexes.get_mut(text).filter(|regex| regex.compiled.is_none()) {
            self.memory_bytes += compiled.memory_bytes();
            matching.compiled = Some(Some(compiled));
        }
    }

    /// Sets the principal of the latest heartbeat. As in Kafka, that principal's permissions apply to all the
    /// group's regular expressions the next time that the metadata changes. The first principal after a load
    /// applies at once.
    pub(super) fn set_regex_principal(&mut self, viewer: Option<(Principal, AclAction)>) {
        if self.regex_principal.is_none() && viewer.is_some() {
            self.regexes.values_mut().for_each(|matching| matching.seen_image = None);
            self.resolved_image = None;
            self.version += 1;
        }
        self.regex_principal = viewer.or(self.regex_principal.take());
    }

    /// Brings each expression's matches up to date with `image`. Only the topics that have changed since the
    /// last call are matched.
    pub(super) fn resolve_regexes(&mut self, image: &MetadataImage, max_regex_bytes: usize) {
        if self.resolved_image.replace(image.index) == Some(image.index) {
            return;
        }
        for (text, matching) in
            self.regexes.iter_mut().filter(|(_, regex)| regex.seen_image != Some(image.index))
        {
            self.memory_bytes -= matching.memory_bytes();
            matching.compiled.get_or_insert_with(|| {
                let compiled = off_workers(|| CompiledRegex::compile_stored(text, max_regex_bytes));
                compiled
                    .inspect_err(|error| tracing::warn!("a stored subscription matches no topic. {error}"))
                    .ok()
                    .map(Arc::new)
            });
            matching.update(image, self.regex_principal.as_ref());
            self.memory_bytes += matching.memory_bytes();
        }
    }

    /// The authorized topics that one expression matched when it was last resolved.
    pub fn matching_topics(&self, pattern: &str) -> impl Iterator<Item = &str> {
        self.regexes
            .get(pattern)
            .into_iter()
            .flat_map(|regex| regex.matched.difference(&regex.unauthorized))
            .map(|name| &**name)
    }

    pub fn is_match(&self, pattern: &str, topic: &str) -> bool {
        self.regexes
            .get(pattern)
            .is_some_and(|regex| regex.matched.contains(topic) && !regex.unauthorized.contains(topic))
    }

    /// Every name that a member lists, and every topic that a regular expression matches.
    pub fn all_topics(&self) -> BTreeSet<&str> {
        let matched = self.regexes.keys().flat_map(|pattern| self.matching_topics(pattern));
        self.names.keys().map(String::as_str).chain(matched).collect()
    }

    /// Whether going through [`Self::all_topics`] takes too long for an async worker.
    pub fn is_large(&self) -> bool {
        self.memory_bytes > MAX_INLINE_NAMES * NAME_OVERHEAD_BYTES
    }
}

impl ResolvedRegex {
    fn update(&mut self, image: &MetadataImage, viewer: Option<&(Principal, AclAction)>) {
        let before = std::mem::replace(&mut self.seen_topics, image.topics.clone());
        self.seen_image = Some(image.index);
        let Some(Some(pattern)) = &self.compiled else { return };
        let is_long = changed_keys(&before, &image.topics)
            .nth(if pattern.is_slow() { 0 } else { MAX_INLINE_NAMES })
            .is_some()
            || (viewer.is_some() && self.matched.len() > MAX_INLINE_NAMES);
        off_workers_if(is_long, || {
            for name in changed_keys(&before, &image.topics) {
                if image.topics.contains_key(name) && pattern.is_match(name) {
                    self.matched.insert(name.clone());
                } else {
                    self.matched.remove(name);
                }
            }
            if let Some((principal, action)) = viewer {
                self.unauthorized = self
                    .matched
                    .iter()
                    .filter(|name| !principal.is_authorized(&image.acls, *action, name))
                    .cloned()
                    .collect();
            }
        });
    }

    fn memory_bytes(&self) -> usize {
        let automaton = self.compiled.iter().flatten().map(|pattern| pattern.memory_bytes()).sum::<usize>();
        automaton + (self.matched.len() + self.unauthorized.len()) * NAME_OVERHEAD_BYTES
    }
}

/// Lowers a key's count by one. Returns whether the count reached zero, in which case the key is removed.
fn count_down<K: Ord>(counts: &mut BTreeMap<K, usize>, key: &K) -> bool {
    match counts.get_mut(key) {
        Some(count @ 2..) => {
            *count -= 1;
            false
        }
        _ => counts.remove(key).is_some(),
    }
}
