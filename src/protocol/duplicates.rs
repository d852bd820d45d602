//! Finds and drops what a request names more than once, so that a short request cannot multiply a long response.

use std::collections::HashSet;
use std::hash::Hash;

/// The keys that occur more than once.
pub fn duplicates<K: Eq + Hash + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

/// Drops each item whose key has occurred earlier in `items`.
pub fn keep_first<T, K: Eq + Hash>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
}
