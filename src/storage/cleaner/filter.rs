//! Decides what one pass of compaction keeps of each batch.
//!
//! A record is removed if a later record has its key, if its transaction was aborted, or if it has no key. A
//! tombstone or a transaction marker is removed only after its delete horizon (KIP-534). Offsets never
//! change.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::records::{BatchBuilder, BatchError, BatchHeader, CompressionLevels, RecordBatch};
use crate::storage::offset_map::OffsetMap;
use crate::storage::state::LogState;
use crate::types::{Offset, ProducerEpoch, ProducerId};

/// The state of one pass. It first builds the offset map from the dirty range, and then filters the batches.
pub(super) struct CleanerFilter {
    offset_map: OffsetMap,
    /// The offset at which the offset map ends. Batches that start at or after it are kept as they are.
    pub end_offset: Offset,
    /// The earliest delete horizon among the tombstones and markers that were kept.
    pub next_delete_horizon_ms: i64,
    /// The offset after the last tombstone or marker that was removed. The cleaner takes it at each swap.
    pub purged_to: Option<Offset>,
    /// A tombstone or a marker is removed if its delete horizon is at or before this time.
    purge_before_ms: i64,
    /// The delete horizon for the tombstones and markers that do not have one yet.
    new_horizon_ms: i64,
    levels: CompressionLevels,
    /// The marker offset of each aborted transaction, by producer and first offset.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    /// For each producer that the log remembers, its epoch and the last offset of its last data batch.
    live_producers: HashMap<ProducerId, (ProducerEpoch, Option<Offset>)>,
    /// The producers for which this pass has met a transactional batch since their last marker.
    producers_with_data: HashSet<ProducerId>,
}

impl CleanerFilter {
    pub fn new(state: &LogState, offset_map: OffsetMap, end_offset: Offset, now_ms: i64) -> Self {
        let aborted = state.aborted_txns_between(state.segments().first_base_offset(), end_offset);
        let producers = state.producers().by_id.iter();
        Self {
            offset_map,
            end_offset,
            next_delete_horizon_ms: i64::MAX,
            purged_to: None,
            purge_before_ms: if state.compaction().purges().is_paused_at(now_ms) { i64::MIN } else { now_ms },
            new_horizon_ms: now_ms.saturating_add(state.config().delete_retention_ms),
            levels: CompressionLevels::of(state.config()),
            aborted: aborted
                .iter()
                .map(|entry| ((entry.producer_id, entry.first_offset), entry.marker_offset))
                .collect(),
            live_producers: producers
                .map(|(id, state)| (*id, (state.epoch, state.batches.back().map(|batch| batch.last_offset))))
                .collect(),
            producers_with_data: HashSet::new(),
        }
    }

    /// Adds the keys of a batch's records at or after `from` to the offset map. Returns `false` once the
    /// dirty range has ended or the map is full. A full map lowers the pass's end offset.
    pub fn add_to_offset_map(&mut self, batch: &RecordBatch, from: Offset) -> Result<bool, BatchError> {
        if batch.header.base_offset >= self.end_offset {
            return Ok(false);
        }
        if batch.header.is_control() || self.is_aborted(&batch.header) {
            return Ok(true);
        }
        let mut has_room = true;
        batch.stream_stored(|record| {
            if let (Some(key), _) = self.offset_map.read_key(record)?
                && (from..self.end_offset).contains(&record.offset)
                && !self.offset_map.insert(key, record.offset)
            {
                self.end_offset = record.offset;
                has_room = false;
            }
            Ok(has_room)
        })?;
        Ok(has_room)
    }

    /// Returns what remains of a batch, or `None` if nothing does. The caller must pass the batches in order,
    /// from the first segment on.
    pub fn retain(&mut self, batch: RecordBatch) -> Result<Option<RecordBatch>, BatchError> {
        let header = batch.header;
        if header.base_offset >= self.end_offset {
            return Ok(Some(batch));
        }
        // Once a transaction has no batches left in the log, its marker is treated like a tombstone.
        let is_unneeded_marker = header.is_control() && !self.producers_with_data.remove(&header.producer.id);
        if header.is_transactional() && !header.is_control() {
            self.producers_with_data.insert(header.producer.id);
        }
        let expired = header.delete_horizon().is_some_and(|horizon_ms| self.purge_before_ms >= horizon_ms);
        let aborted = self.is_aborted(&header);

        let mut is_kept = Vec::new();
        let mut keeps_tombstone = false;
        batch.stream_stored(|record| {
            let (key, has_value) = self.offset_map.read_key(record)?;
            let (superseded, is_tombstone) = match key {
                _ if header.is_control() => (false, is_unneeded_marker),
                _ if record.offset >= self.end_offset => (aborted, false),
                None => (true, false),
                Some(key) => (
                    aborted || self.offset_map.get(key).is_some_and(|latest| latest > record.offset),
                    !has_value,
                ),
            };
            let is_purged = !superseded && is_tombstone && expired;
            if is_purged {
                self.purged_to = Some(record.offset + 1);
            }
            let keeps = !superseded && !is_purged;
            keeps_tombstone |= keeps && is_tombstone;
            is_kept.push(keeps);
            Ok(true)
        })?;
        let kept_count = is_kept.iter().filter(|keeps| **keeps).count();
        if kept_count == 0 && !self.needs_header(&header) {
            return Ok(None);
        }

        // `delete.retention.ms` is counted from the first pass that has mapped the whole batch (KIP-534).
        let sets_horizon =
            keeps_tombstone && header.delete_horizon().is_none() && header.next_offset() <= self.end_offset;
        let template = if sets_horizon { header.with_delete_horizon(self.new_horizon_ms) } else { header };
        if let Some(horizon_ms) = template.delete_horizon().filter(|_| keeps_tombstone) {
            self.next_delete_horizon_ms = self.next_delete_horizon_ms.min(horizon_ms);
        }
        if kept_count == header.record_count as usize && !sets_horizon {
            return Ok(Some(batch));
        }
        let mut builder = BatchBuilder::new(template);
        let mut is_kept = is_kept.into_iter();
        batch.stream_stored(|record| {
            if is_kept.next() == Some(true) {
                builder.push_streamed(record, self.levels, usize::MAX)?;
            }
            Ok(kept_count > 0)
        })?;
        Ok(Some(builder.finish(self.levels)))
    }

    fn is_aborted(&self, header: &BatchHeader) -> bool {
        let id = header.producer.id;
        let latest_begun = self.aborted.range((id, Offset(0))..=(id, header.base_offset)).next_back();
        header.is_transactional()
            && !header.is_control()
            && latest_begun.is_some_and(|(_, end)| *end > header.base_offset)
    }

    /// Whether a batch that has lost all its records must stay as a bare header. The last batch of the
    /// cleaned range stays so that a consumer's position can reach the end of the range. A producer's last
    /// batch stays because a new replica learns the producer's sequence and epoch from it.
    fn needs_header(&self, header: &BatchHeader) -> bool {
        header.next_offset() >= self.end_offset
            || match self.live_producers.get(&header.producer.id) {
                Some((_, Some(last_data))) => header.last_offset() == *last_data,
                Some((epoch, None)) => header.is_control() && header.producer.epoch == *epoch,
                None => false,
            }
    }
}
