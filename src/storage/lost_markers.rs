//! Works out which transaction markers were in a damaged range, so that a repair can write them again.
//!
//! Without its marker, a transaction would take on the outcome of its producer's next transaction. An outcome
//! is restored only if the transaction index or the producer snapshot shows it.

use std::collections::BTreeMap;

use super::folder::{Folder, SNAPSHOT, TXN_INDEX};
use super::repair::Damage;
use super::{LogResult, aborted, snapshot, walk};
use crate::records::{Header, Marker};
use crate::types::{Offset, Outcome, ProducerId};

/// Follows a partition's transactions while a survey reads its batches.
#[derive(Debug, Default)]
pub(super) struct Transactions {
    /// The header of the latest batch of each open transaction.
    open: BTreeMap<ProducerId, Header>,
    crossings: Vec<Crossing>,
}

/// A transaction that was open where a damaged range starts, and whose marker may therefore be lost.
#[derive(Debug)]
struct Crossing {
    /// The index of that range in the survey's list of damage.
    stretch: usize,
    /// The header of the transaction's last batch before the damage.
    last: Header,
    /// The outcome in the producer's next valid marker.
    next: Option<Outcome>,
}

impl Transactions {
    /// Notes the next valid batch.
    pub fn pass(&mut self, header: &Header, marker: Option<Marker>) {
        let id = header.producer.id;
        if !header.is_control() {
            self.open.extend(header.is_transactional().then_some((id, *header)));
        } else if self.open.remove(&id).is_some() {
            let ended =
                self.crossings.iter_mut().filter(|txn| txn.last.producer.id == id && txn.next.is_none());
            ended.for_each(|txn| txn.next = marker.map(|marker| marker.outcome));
        }
    }

    /// Notes that the damaged range with the index `range_index` comes next.
    pub fn meet_damage(&mut self, range_index: usize) {
        self.crossings.extend(self.open.values().map(|last| Crossing {
            stretch: range_index,
            last: *last,
            next: None,
        }));
    }

    /// Adds to each damaged range the markers that it held. The transaction indexes list every abort below
    /// the recovery point `point`, and the producer snapshot there says which transactions were still open,
    /// so any other transaction was committed. Returns the last offset of each transaction whose marker
    /// cannot be restored.
    pub fn restore(self, dir: &Folder, point: Offset, damage: &mut [Damage]) -> LogResult<Vec<Offset>> {
        let mut aborts = Vec::new();
        let mut unknown = Vec::new();
        if self.crossings.is_empty() {
            return Ok(unknown);
        }
        for (_, path) in walk::numbered_in(&dir.path, TXN_INDEX)? {
            aborts.extend(aborted::decode_all(&dir.disk().read(&path)?.unwrap_or_default()));
        }
        let producers = dir.disk().read(&dir.numbered(point, SNAPSHOT))?;
        let producers = producers.and_then(|bytes| snapshot::decode(&bytes).ok());
        let mut lost = Vec::new();
        for Crossing { stretch: range_index, last, next } in self.crossings {
            let id = last.producer.id;
            let offsets = &damage[range_index].offsets;
            let abort = aborts.iter().find(|txn| {
                txn.producer_id == id && (txn.first_offset..txn.marker_offset).contains(&last.base_offset)
            });
            // `None` if no snapshot covers the damage. Otherwise, the first offset of the transaction that
            // the producer had open at the recovery point, if it had one.
            let start = producers
                .as_ref()
                .filter(|_| offsets.end <= point)
                .map(|snapshot| snapshot.by_id.get(&id)?.transaction_start);
            match (abort, start) {
                (Some(abort), _) if offsets.contains(&abort.marker_offset) => {
                    lost.push((range_index, last, Outcome::Abort))
                }
                // The abort marker lies outside this range.
                (Some(_), _) => {}
                (None, None) => unknown.push(last.last_offset()),
                // The transaction was still open at the recovery point, so this range held no marker for it.
                (None, Some(Some(start))) if start <= last.base_offset => {}
                // The transaction was committed, and the producer's next marker gives it the same outcome.
                (None, Some(_)) if next == Some(Outcome::Commit) => {}
                (None, Some(_)) => lost.push((range_index, last, Outcome::Commit)),
            }
        }
        // Each marker needs one of the range's offsets. Place the aborts first, because they are known to
        // have been in this range, while a commit may have been in a later one.
        lost.sort_by_key(|(_, _, outcome)| *outcome == Outcome::Commit);
        for (range_index, last, outcome) in lost {
            let Damage { offsets, markers, .. } = &mut damage[range_index];
            let mut batch = Marker { producer: last.producer, outcome, coordinator_epoch: 0 }
                .to_batch(last.max_timestamp);
            batch.header.base_offset = offsets.start + markers.len() as i64;
            batch.header.leader_epoch = last.leader_epoch;
            if offsets.contains(&batch.header.base_offset) {
                markers.push(batch)
            } else {
                unknown.push(last.last_offset())
            }
        }
        Ok(unknown)
    }
}
