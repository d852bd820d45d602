//! Audits the compacted topic: each replica keeps every key's latest value, and no deleted key comes back.

use std::collections::BTreeMap;

use super::replica::RecordsByOffset;
use super::{BROKEN_GUARANTEE, FinalReplica};
use crate::simulation::batches::KeyValue;
use crate::simulation::history::History;
use crate::simulation::progress::Progress;
use crate::types::Offset;

/// The latest record of each key on the replica is the latest that was committed or acknowledged. If that is
/// a tombstone, the replica may instead hold no record of the key at all.
pub(super) fn check_latest_values(
    replica: &FinalReplica,
    committed: &RecordsByOffset,
    history: &History,
    progress: &mut Progress,
) {
    let FinalReplica { partition, node, records, .. } = replica;
    // Compaction may have removed a record before the audit saw it, so `committed` alone is not complete.
    let mut written = contents_by_offset(committed);
    written
        .extend(history.acknowledged_in(*partition).iter().map(|record| (record.offset, &record.contents)));
    let stored = contents_by_offset(records);

    let latest_stored = latest_offset_by_key(&stored);
    let mut purged_tombstones = 0;
    for (key, offset) in latest_offset_by_key(&written) {
        let found = latest_stored.get(key).copied();
        let is_purged = found.is_none() && written[&offset].value.is_none();
        assert!(
            is_purged || found == Some(offset),
            "{BROKEN_GUARANTEE}: in {partition} on node {node}, {key} is last at {found:?}, not at {offset}"
        );
        purged_tombstones += usize::from(is_purged);
    }
    progress.count("compaction removed a tombstone", purged_tombstones);
    let removed =
        written.iter().filter(|(offset, contents)| contents.value.is_some() && !stored.contains_key(*offset));
    progress.count("compaction removed an old value", removed.count());
}

fn contents_by_offset(records: &RecordsByOffset) -> BTreeMap<Offset, &KeyValue> {
    records.values().map(|record| (record.offset, &record.contents)).collect()
}

fn latest_offset_by_key<'a>(records: &BTreeMap<Offset, &'a KeyValue>) -> BTreeMap<&'a str, Offset> {
    let mut latest = BTreeMap::new();
    for (&offset, &contents) in records {
        latest.insert(contents.key.as_str(), offset);
    }
    latest
}
