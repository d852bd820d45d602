//! Audits the transactions: each is visible in all of its partitions or in none, as its producer was told.

use std::collections::{BTreeMap, BTreeSet};

use super::BROKEN_GUARANTEE;
use super::replica::RecordsByOffset;
use crate::simulation::history::History;
use crate::simulation::progress::Progress;
use crate::simulation::topics::PartitionId;
use crate::types::TransactionResult;

/// Checks the transactions against `committed`, which every replica must be known to match.
pub(super) fn check_atomicity(
    committed: &BTreeMap<PartitionId, RecordsByOffset>,
    history: &History,
    progress: &mut Progress,
) {
    let visible: BTreeMap<PartitionId, BTreeSet<&str>> =
        committed.iter().map(|(partition, records)| (*partition, read_committed(records))).collect();
    for transaction in &history.transactions {
        let records = &transaction.records;
        let visible_records =
            records.iter().filter(|(partition, key)| visible[partition].contains(key.as_str())).count();
        let is_visible = visible_records > 0;
        assert!(
            !is_visible || visible_records == records.len(),
            "{BROKEN_GUARANTEE}: only {visible_records} records are visible of {transaction:?}"
        );
        assert!(
            transaction.is_committed.is_none_or(|is_committed| is_committed == is_visible),
            "{BROKEN_GUARANTEE}: {visible_records} records are visible of {transaction:?}"
        );
        progress.count("a transaction was committed", usize::from(is_visible));
        progress.count("a transaction was aborted", usize::from(!is_visible));
    }
}

/// The keys of the transactional records that a `read_committed` consumer would get. A run has only one
/// transactional producer, so each marker ends all open records before it.
fn read_committed(records: &RecordsByOffset) -> BTreeSet<&str> {
    let mut open = Vec::new();
    let mut visible = BTreeSet::new();
    for record in records.values().filter(|record| record.is_transactional) {
        match record.marker {
            None => open.push(record.contents.key.as_str()),
            Some(TransactionResult::Abort) => open.clear(),
            Some(TransactionResult::Commit) => {
                for key in std::mem::take(&mut open) {
                    assert!(visible.insert(key), "{BROKEN_GUARANTEE}: {key} is stored twice");
                }
            }
        }
    }
    visible
}
