//! Audits the consumers that read from followers. Whichever replica served them, they got the committed
//! records in order and without a gap, nothing else, and the true list of aborted transactions.

use std::collections::{BTreeMap, BTreeSet};

use super::BROKEN_GUARANTEE;
use super::replica::RecordsByOffset;
use crate::simulation::history::History;
use crate::simulation::progress::Progress;
use crate::simulation::rack_consumer::ServedFetch;
use crate::simulation::topics::PartitionId;
use crate::types::{Offset, TransactionResult};

pub(super) fn check_fetches(
    committed: &BTreeMap<PartitionId, RecordsByOffset>,
    history: &History,
    progress: &mut Progress,
) {
    let mut records_from_followers = 0;
    let mut aborted_on_followers = 0;
    for (partition, fetches) in &history.rack_fetches {
        let committed = &committed[partition];
        for fetch in fetches {
            let mut expected = committed.range(fetch.fetch_offset..).map(|(_, record)| record);
            let node = fetch.node;
            for record in &fetch.records {
                assert!(
                    record.offset < fetch.visible_end_offset,
                    "{BROKEN_GUARANTEE}: node {node} served {partition} too far: {fetch:?}"
                );
                assert_eq!(
                    Some(record),
                    expected.next(),
                    "{BROKEN_GUARANTEE}: node {node} did not serve the next committed record of {partition}"
                );
            }
            let aborted = check_aborted_transactions(*partition, fetch, committed);
            if fetch.is_from_preferred_replica {
                records_from_followers += fetch.records.len();
                aborted_on_followers += aborted;
            }
        }
    }
    progress.count("a consumer read a record from the follower in its rack", records_from_followers);
    progress.count("a follower told a consumer to skip an aborted record", aborted_on_followers);
}

/// A `read_committed` consumer skips exactly the records whose transactions were aborted. Returns how many it
/// skips. A run has only one transactional producer, so the next marker decides a record's fate.
fn check_aborted_transactions(
    partition: PartitionId,
    fetch: &ServedFetch,
    committed: &RecordsByOffset,
) -> usize {
    let Some(first_offsets) = &fetch.aborted_first_offsets else { return 0 };
    let mut upcoming: BTreeSet<Offset> = first_offsets.iter().copied().collect();
    let mut is_skipping = false;
    let mut skipped = 0;
    for record in fetch.records.iter().filter(|record| record.is_transactional) {
        while upcoming.first().is_some_and(|first_offset| *first_offset <= record.offset) {
            upcoming.pop_first();
            is_skipping = true;
        }
        if record.marker.is_some() {
            is_skipping = false;
            continue;
        }
        let result = committed.range(record.offset..).find_map(|(_, later)| later.marker);
        assert_eq!(
            is_skipping,
            result == Some(TransactionResult::Abort),
            "{BROKEN_GUARANTEE}: the aborted transactions of {partition} are wrong at {} in {fetch:?}",
            record.offset
        );
        skipped += usize::from(is_skipping);
    }
    skipped
}
