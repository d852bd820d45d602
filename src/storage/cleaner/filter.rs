//! Decides what one pass of compaction keeps of each batch.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::records::{Batch, BatchError, Builder, Header, Levels};
use crate::storage::key_map::KeyMap;
use crate::storage::state::State;
use crate::types::{Offset, ProducerEpoch, ProducerId};

pub(super) struct Filter {
    keys: KeyMap,
    /// Records from here on are not in the map, and are all kept.
    pub end: Offset,
    /// The earliest deadline among the tombstones and markers that were kept.
    pub next_delete_horizon_ms: i64,
    /// The offset after the last tombstone or marker that was removed, since this was last taken.
    pub purged_to: Option<Offset>,
    /// A tombstone or a marker whose horizon is no later than this goes.
    purge_before_ms: i64,
    new_horizon_ms: i64,
    levels: Levels,
    /// The marker offset of each aborted transaction, by producer and first offset.
    aborted: BTreeMap<(ProducerId, Offset), Offset>,
    /// Each live producer's epoch, and the last offset of its data.
    live_producers: HashMap<ProducerId, (ProducerEpoch, Option<Offset>)>,
    /// Producers whose current transaction still has batches in the log.
    with_data: HashSet<ProducerId>,
}

impl Filter {
    pub fn new(state: &State, keys: KeyMap, end: Offset, now_ms: i64) -> Self {
        let aborted = state.aborted_between(state.segments().first_base_offset(), end);
        let producers = state.producers().by_id.iter();
        Self {
            keys,
            end,
            next_delete_horizon_ms: i64::MAX,
            purged_to: None,
            purge_before_ms: if state.compaction().purges().are_held { i64::MIN } else { now_ms },
            new_horizon_ms: now_ms.saturating_add(state.config().delete_retention_ms),
            levels: Levels::of(state.config()),
            aborted: aborted
                .iter()
                .map(|entry| ((entry.producer_id, entry.first_offset), entry.marker_offset))
                .collect(),
            live_producers: producers
                .map(|(id, state)| (*id, (state.epoch, state.batches.back().map(|batch| batch.last_offset))))
                .collect(),
            with_data: HashSet::new(),
        }
    }

    /// Notes a batch's keys from offset `from` on. Returns `false` once the range or the memory ends.
    pub fn map(&mut self, batch: &Batch, from: Offset) -> Result<bool, BatchError> {
        if batch.header.base_offset >= self.end {
            return Ok(false);
        }
        if batch.header.is_control() || self.is_aborted(&batch.header) {
            return Ok(true);
        }
        let mut has_room = true;
        batch.stream_stored(|record| {
            if let (Some(key), _) = self.keys.read_key(record)?
                && (from..self.end).contains(&record.offset)
                && !self.keys.insert(key, record.offset)
            {
                (self.end, has_room) = (record.offset, false);
            }
            Ok(has_room)
        })?;
        Ok(has_room)
    }

    /// What is left of a batch. Batches must come in order, from the start of the log.
    pub fn retain(&mut self, batch: Batch) -> Result<Option<Batch>, BatchError> {
        let header = batch.header;
        if header.base_offset >= self.end {
            return Ok(Some(batch));
        }
        // A marker is like a tombstone for its transaction, once that has no batches left.
        let spent_marker = header.is_control() && !self.with_data.remove(&header.producer.id);
        if header.is_transactional() && !header.is_control() {
            self.with_data.insert(header.producer.id);
        }
        let expired = header.delete_horizon().is_some_and(|horizon_ms| self.purge_before_ms >= horizon_ms);
        let aborted = self.is_aborted(&header);

        let (mut is_kept, mut deletes) = (Vec::new(), false);
        batch.stream_stored(|record| {
            let (key, has_value) = self.keys.read_key(record)?;
            let (superseded, is_delete) = match key {
                _ if header.is_control() => (false, spent_marker),
                _ if record.offset >= self.end => (aborted, false),
                None => (true, false),
                Some(key) => {
                    (aborted || self.keys.get(key).is_some_and(|latest| latest > record.offset), !has_value)
                }
            };
            let is_purged = !superseded && is_delete && expired;
            if is_purged {
                self.purged_to = Some(record.offset + 1);
            }
            let keeps = !superseded && !is_purged;
            deletes |= keeps && is_delete;
            is_kept.push(keeps);
            Ok(true)
        })?;
        let kept = is_kept.iter().filter(|keeps| **keeps).count();
        if kept == 0 && !self.needs_header(&header) {
            return Ok(None);
        }

        // The delay runs from the first pass that has seen the whole batch (KIP-534).
        let starts_delay = deletes && header.delete_horizon().is_none() && header.next_offset() <= self.end;
        let template = if starts_delay { header.with_delete_horizon(self.new_horizon_ms) } else { header };
        if let Some(horizon_ms) = template.delete_horizon().filter(|_| deletes) {
            self.next_delete_horizon_ms = self.next_delete_horizon_ms.min(horizon_ms);
        }
        if kept == header.record_count as usize && !starts_delay {
            return Ok(Some(batch));
        }
        let mut builder = Builder::new(template);
        let mut is_kept = is_kept.into_iter();
        batch.stream_stored(|record| {
            if is_kept.next() == Some(true) {
                builder.push_streamed(record, self.levels, usize::MAX)?;
            }
            Ok(kept > 0)
        })?;
        Ok(Some(builder.finish(self.levels)))
    }

    fn is_aborted(&self, header: &Header) -> bool {
        let id = header.producer.id;
        let latest_begun = self.aborted.range((id, Offset(0))..=(id, header.base_offset)).next_back();
        header.is_transactional()
            && !header.is_control()
            && latest_begun.is_some_and(|(_, end)| *end > header.base_offset)
    }

    /// Whether an emptied batch stays: it lets a consumer's position reach the end of the cleaned
    /// range, or it is what a replica would learn a producer's sequence and epoch from.
    fn needs_header(&self, header: &Header) -> bool {
        header.next_offset() >= self.end
            || match self.live_producers.get(&header.producer.id) {
                Some((_, Some(last_data))) => header.last_offset() == *last_data,
                Some((epoch, None)) => header.is_control() && header.producer.epoch == *epoch,
                None => false,
            }
    }
}
