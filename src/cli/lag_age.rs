//! Finds how old each partition's first unread record is, for `ottla group describe`.
//!
//! Only a fetch shows a record's timestamp. A fetch returns whole batches, and only its first partition may
//! exceed the size that is asked for. So many partitions are asked for a little each, and those whose batch
//! did not fit are asked again, fewer at a time and for more.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};

use futures_util::StreamExt;

use super::units::seconds_since;
use crate::client::fetch::Fetcher;
use crate::client::{ClientError, ClientResult, ClusterClient, Offsets, PartitionKey};
use crate::types::Isolation;

/// For each pass, how many partitions one fetch names, and how many bytes it asks of each.
const PASSES: [(usize, i32); 4] = [(500, 20 << 10), (50, 200 << 10), (10, 1100 << 10), (1, 4 << 10)];
/// How many topics are read at once.
const CONCURRENT_TOPICS: usize = 8;

/// The offsets that a group has yet to read, by partition.
pub type UnreadOffsets = BTreeMap<PartitionKey, Range<i64>>;
/// Ages in seconds, by partition.
type Ages = BTreeMap<PartitionKey, u64>;

/// Returns the age in seconds of each partition's first unread record, or 0 if it has none. A partition is
/// left out if its record has no timestamp, or if its fetch fails, as when the principal may not read it.
pub async fn first_unread_ages(cluster: &ClusterClient, unread: &UnreadOffsets) -> Ages {
    let mut ages = Ages::new();
    let mut topics = BTreeMap::<&str, Offsets>::new();
    for (partition, offsets) in unread {
        if offsets.is_empty() {
            ages.insert(partition.clone(), 0);
        } else {
            topics.entry(partition.0.as_str()).or_default().insert(partition.clone(), offsets.start);
        }
    }
    let searches = topics.into_values().map(|positions| search_topic(cluster, unread, positions));
    let found: Vec<Ages> =
        futures_util::stream::iter(searches).buffer_unordered(CONCURRENT_TOPICS).collect().await;
    ages.extend(found.into_iter().flatten());
    ages
}

/// Finds the ages in one topic's partitions. The first failed fetch ends the search.
async fn search_topic(cluster: &ClusterClient, unread: &UnreadOffsets, mut positions: Offsets) -> Ages {
    let mut fetcher = Fetcher::new(cluster, Isolation::ReadUncommitted, 0);
    let mut ages = Ages::new();
    for (partitions_per_fetch, partition_max_bytes) in PASSES {
        fetcher.partition_max_bytes = partition_max_bytes;
        let pending = Vec::from_iter(std::mem::take(&mut positions));
        for chunk in pending.chunks(partitions_per_fetch) {
            match search(&mut fetcher, unread, chunk.iter().cloned().collect(), &mut ages).await {
                Ok(stalled) => positions.extend(stalled),
                Err(_) => return ages,
            }
        }
    }
    ages
}

/// Fetches from `positions` until each partition has shown a record or its end, and adds those to `ages`.
/// Returns the positions of the partitions for which a fetch brought no whole batch.
async fn search(
    fetcher: &mut Fetcher<'_>,
    unread: &UnreadOffsets,
    mut positions: Offsets,
    ages: &mut Ages,
) -> ClientResult<Offsets> {
    let mut stalled = Offsets::new();
    while !positions.is_empty() {
        let mut advanced = Offsets::new();
        for fetched in fetcher.fetch(&positions).await? {
            let Some(before) = positions.remove(&fetched.partition) else { continue };
            let end = unread[&fetched.partition].end;
            let mut position = before;
            let mut timestamp = None;
            let visited = fetched.visit_records::<ClientError>(&mut position, end, |_, record| {
                timestamp = Some(record.timestamp);
                Ok(ControlFlow::Break(()))
            });
            let partition = fetched.partition;
            match timestamp {
                Some(timestamp) => ages.extend(seconds_since(timestamp).map(|age| (partition, age))),
                // The batch is damaged.
                None if visited.is_err() => {}
                None if position >= end => _ = ages.insert(partition, 0),
                // The batches held only transaction markers, or records that the group has read.
                None if position > before => _ = advanced.insert(partition, position),
                None => _ = stalled.insert(partition, position),
            }
        }
        // A throttled response names no partition.
        stalled.extend(std::mem::replace(&mut positions, advanced));
    }
    Ok(stalled)
}
