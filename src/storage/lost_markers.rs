//! The transaction markers that a repair must write again, because damage took them.
//!
//! Without its marker, a transaction would share the outcome of its producer's next one.

use std::collections::BTreeMap;

use super::folder::{Folder, SNAPSHOT, TXN_INDEX};
use super::repair::Damage;
use super::{LogResult, aborted, snapshot, walk};
use crate::records::{Header, Marker};
use crate::types::{Offset, Outcome, ProducerId};

#[derive(Debug, Default)]
pub(super) struct Transactions {
    /// The latest batch of each one that is open.
    open: BTreeMap<ProducerId, Header>,
    crossings: Vec<Crossing>,
}

/// A transaction that was open where a stretch of damage began.
#[derive(Debug)]
struct Crossing {
    stretch: usize,
    last: Header,
    /// What its producer's next sound marker says.
    next: Option<Outcome>,
}

impl Transactions {
    pub fn pass(&mut self, header: &Header, marker: Option<Marker>) {
        let id = header.producer.id;
        if !header.is_control() {
            self.open.extend(header.is_transactional().then_some((id, *header)));
        } else if self.open.remove(&id).is_some() {
            let ended = self.crossings.iter_mut().filter(|it| it.last.producer.id == id && it.next.is_none());
            ended.for_each(|it| it.next = marker.map(|marker| marker.outcome));
        }
    }

    pub fn meet_damage(&mut self, stretch: usize) {
        self.crossings.extend(self.open.values().map(|last| Crossing { stretch, last: *last, next: None }));
    }

    /// Gives each stretch the markers that it held. The indexes list every abort below `point`, and the snapshot there
    /// says what was still open. Returns the last offset of each transaction whose outcome cannot be told.
    pub fn restore(self, folder: &Folder, point: Offset, damage: &mut [Damage]) -> LogResult<Vec<Offset>> {
        let (mut aborts, mut unknown) = (Vec::new(), Vec::new());
        if self.crossings.is_empty() {
            return Ok(unknown);
        }
        for (_, path) in walk::numbered_in(&folder.path, TXN_INDEX)? {
            aborts.extend(aborted::decode_all(&folder.disk().read(&path)?.unwrap_or_default()));
        }
        let producers = folder.disk().read(&folder.numbered(point, SNAPSHOT))?;
        let producers = producers.and_then(|bytes| snapshot::decode(&bytes).ok());
        let mut lost = Vec::new();
        for Crossing { stretch, last, next } in self.crossings {
            let (id, offsets) = (last.producer.id, &damage[stretch].offsets);
            let abort = aborts.iter().find(|it| {
                it.producer_id == id && (it.first_offset..it.marker_offset).contains(&last.base_offset)
            });
            let start = producers
                .as_ref()
                .filter(|_| offsets.end <= point)
                .map(|it| it.by_id.get(&id)?.transaction_start);
            match (abort, start) {
                (Some(abort), _) if offsets.contains(&abort.marker_offset) => {
                    lost.push((stretch, last, Outcome::Abort))
                }
                (Some(_), _) => {}
                (None, None) => unknown.push(last.last_offset()),
                (None, Some(Some(start))) if start <= last.base_offset => {}
                (None, Some(_)) if next == Some(Outcome::Commit) => {}
                (None, Some(_)) => lost.push((stretch, last, Outcome::Commit)),
            }
        }
        // A commit may have been in a later stretch, so the aborts have the first claim to the offsets.
        lost.sort_by_key(|(_, _, outcome)| *outcome == Outcome::Commit);
        for (stretch, last, outcome) in lost {
            let Damage { offsets, markers, .. } = &mut damage[stretch];
            let mut batch = Marker { producer: last.producer, outcome, coordinator_epoch: 0 }
                .to_batch(last.max_timestamp);
            (batch.header.base_offset, batch.header.leader_epoch) =
                (offsets.start + markers.len() as i64, last.leader_epoch);
            if offsets.contains(&batch.header.base_offset) {
                markers.push(batch)
            } else {
                unknown.push(last.last_offset())
            }
        }
        Ok(unknown)
    }
}
