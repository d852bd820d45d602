//! Shows a list of partitions: in full for scripts, and in a few words for people.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::client::PartitionKey;

/// How many partitions a sentence names.
const MAX_NAMED: usize = 3;

/// Names the first few partitions and counts the rest: `orders-0, orders-1, orders-2 and 7 more`.
pub fn name_partitions(partitions: &[PartitionKey]) -> String {
    let names: Vec<_> =
        partitions.iter().take(MAX_NAMED).map(|(topic, index)| format!("{topic}-{index}")).collect();
    match partitions.len() - names.len() {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

/// Returns an object that has a list of partition numbers for each topic.
pub fn partitions_as_json(partitions: &[PartitionKey]) -> Value {
    let mut topics = BTreeMap::<&str, Vec<i32>>::new();
    for (topic, index) in partitions {
        topics.entry(topic.as_str()).or_default().push(*index);
    }
    json!(topics)
}
