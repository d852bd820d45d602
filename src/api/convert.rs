//! Conversions between the protocol's field types and the plain values that the broker's operations take.

use std::collections::{HashMap, HashSet};
use std::ops::Deref;
use std::time::Duration;

use kafka_protocol::messages::BrokerId;

use crate::types::NodeId;

/// Copies a string out of the request. Keeping the decoded string itself would keep the whole frame in
/// memory.
pub(super) fn owned(string: &Option<impl Deref<Target = str>>) -> Option<String> {
    string.as_deref().map(str::to_owned)
}

/// A timeout in milliseconds, where a negative one counts as zero.
pub(super) fn timeout(milliseconds: i32) -> Duration {
    Duration::from_millis(milliseconds.max(0) as u64)
}

pub(super) fn broker_ids(nodes: &[NodeId]) -> Vec<BrokerId> {
    nodes.iter().map(|node| node.0.into()).collect()
}

pub(super) fn node_ids(brokers: &[BrokerId]) -> Vec<NodeId> {
    brokers.iter().map(|broker| NodeId(broker.0)).collect()
}

/// Returns a test of whether a request has named a partition. A request with no list of topics names every
/// partition.
pub(super) fn partition_filter<'a>(
    topics: Option<impl Iterator<Item = (&'a str, &'a Vec<i32>)>>,
) -> impl Fn(&str, i32) -> bool {
    let named = topics.map(|topics| {
        let mut named = HashMap::<_, HashSet<i32>>::new();
        topics.for_each(|(topic, indexes)| named.entry(topic).or_default().extend(indexes));
        named
    });
    move |topic, index| {
        named.as_ref().is_none_or(|named| named.get(topic).is_some_and(|indexes| indexes.contains(&index)))
    }
}
