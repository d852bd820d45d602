//! Works out which transaction markers were in a damaged range, so that a repair can write them again.
//!
//! Without its marker, a transaction would take on the outcome of its producer's next transaction. An outcome
//! is restored only if the transaction index or the producer snapshot shows it.

use std::collections::BTreeMap;

use super::partition_dir::{PartitionDir, SNAPSHOT, TXN_INDEX};
use super::repair::DamagedRange;
use super::{LogResult, producer_snapshot, segment_reader, transaction_index};
use crate::records::{BatchHeader, EndTxnMarker};
use crate::types::{Offset, ProducerId, TransactionResult};

/// Follows a partition's transactions while a survey reads its batches.
#[derive(Debug, Default)]
pub(super) struct LostMarkerFinder {
    /// The header of the latest batch of each open transaction.
    open: BTreeMap<ProducerId, BatchHeader>,
    interrupted: Vec<InterruptedTxn>,
}

/// A transaction that was open where a damaged range starts, and whose marker may therefore be lost.
#[derive(Debug)]
struct InterruptedTxn {
    /// The index of that range in the survey's list of damage.
    range_index: usize,
    /// The header of the transaction's last batch before the damage.
    last_batch: BatchHeader,
    /// The outcome in the producer's next valid marker.
    next_outcome: Option<TransactionResult>,
}

impl LostMarkerFinder {
    /// Notes the next valid batch.
    pub fn note_batch(&mut self, header: &BatchHeader, marker: Option<EndTxnMarker>) {
        let id = header.producer.id;
        if !header.is_control() {
            self.open.extend(header.is_transactional().then_some((id, *header)));
        } else if self.open.remove(&id).is_some() {
            let ended = self
                .interrupted
                .iter_mut()
                .filter(|txn| txn.last_batch.producer.id == id && txn.next_outcome.is_none());
            ended.for_each(|txn| txn.next_outcome = marker.map(|marker| marker.outcome));
        }
    }

    /// Notes that the damaged range with the index `range_index` comes next.
    pub fn note_damage(&mut self, range_index: usize) {
        self.interrupted.extend(self.open.values().map(|last| InterruptedTxn {
            range_index,
            last_batch: *last,
            next_outcome: None,
        }));
    }

    /// Adds to each damaged range the markers that it held. The transaction indexes list every abort below
    /// the recovery point `point`, and the producer snapshot there says which transactions were still open,
    /// so any other transaction was committed. Returns the last offset of each transaction whose marker
    /// cannot be restored.
    pub fn restore(
        self,
        dir: &PartitionDir,
        point: Offset,
        damage: &mut [DamagedRange],
    ) -> LogResult<Vec<Offset>> {
        let mut aborts = Vec::new();
        let mut unknown = Vec::new();
        if self.interrupted.is_empty() {
            return Ok(unknown);
        }
        for (_, path) in segment_reader::numbered_files_in(&dir.path, TXN_INDEX)? {
            aborts.extend(transaction_index::decode_all(&dir.disk().read(&path)?.unwrap_or_default()));
        }
        let producers = dir.disk().read(&dir.file_path(point, SNAPSHOT))?;
        let producers = producers.and_then(|bytes| producer_snapshot::decode(&bytes).ok());
        let mut lost = Vec::new();
        for InterruptedTxn { range_index, last_batch, next_outcome } in self.interrupted {
            let id = last_batch.producer.id;
            let offsets = &damage[range_index].offsets;
            let abort = aborts.iter().find(|txn| {
                txn.producer_id == id
                    && (txn.first_offset..txn.marker_offset).contains(&last_batch.base_offset)
            });
            // `None` if no snapshot covers the damage. Otherwise, the first offset of the transaction that
            // the producer had open at the recovery point, if it had one.
            let start = producers
                .as_ref()
                .filter(|_| offsets.end <= point)
                .map(|snapshot| snapshot.by_id.get(&id)?.current_txn_first_offset);
            match (abort, start) {
                (Some(abort), _) if offsets.contains(&abort.marker_offset) => {
                    lost.push((range_index, last_batch, TransactionResult::Abort))
                }
                // The abort marker lies outside this range.
                (Some(_), _) => {}
                (None, None) => unknown.push(last_batch.last_offset()),
                // The transaction was still open at the recovery point, so this range held no marker for it.
                (None, Some(Some(start))) if start <= last_batch.base_offset => {}
                // The transaction was committed, and the producer's next marker gives it the same outcome.
                (None, Some(_)) if next_outcome == Some(TransactionResult::Commit) => {}
                (None, Some(_)) => lost.push((range_index, last_batch, TransactionResult::Commit)),
            }
        }
        // Each marker needs one of the range's offsets. Place the aborts first, because they are known to
        // have been in this range, while a commit may have been in a later one.
        lost.sort_by_key(|(_, _, outcome)| *outcome == TransactionResult::Commit);
        for (range_index, last_batch, outcome) in lost {
            let DamagedRange { offsets, markers, .. } = &mut damage[range_index];
            let mut batch = EndTxnMarker { producer: last_batch.producer, outcome, coordinator_epoch: 0 }
                .to_batch(last_batch.max_timestamp);
            batch.header.base_offset = offsets.start + markers.len() as i64;
            batch.header.leader_epoch = last_batch.leader_epoch;
            if offsets.contains(&batch.header.base_offset) {
                markers.push(batch)
            } else {
                unknown.push(last_batch.last_offset())
            }
        }
        Ok(unknown)
    }
}
