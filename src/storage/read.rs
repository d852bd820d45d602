//! Reading a log by offset, for Fetch and ShareFetch, and by timestamp, for ListOffsets.
//!
//! A read is planned under the log's lock, without touching a file, and is carried out after the lock is
//! released. If retention or compaction replaces the segment in between, the read is planned again.

use std::ops::Range;
use std::sync::Arc;

use super::files::LazyFile;
use super::index::{IndexSearch, OffsetEntry};
use super::log::Log;
use super::scanner::{BULK_READ_BYTES, BatchScanner, HEADER_READ_BYTES};
use super::state::{LogOffsets, LogState};
use super::trust::PlannedRecords;
use super::{AbortedTxn, LogError, LogResult};
use crate::platform::{FileSlice, Wait};
use crate::records::{BatchError, BatchHeader, NO_TIMESTAMP, RecordBatch};
use crate::types::{Isolation, LeaderEpoch, Offset};

/// What one fetch may see of a partition, and how much.
#[derive(Debug, Clone, Copy)]
pub struct ReadLimits {
    pub isolation: Isolation,
    pub max_bytes: usize,
    /// Whether to return the first batch whole even if it is larger than `max_bytes` (KIP-74).
    pub min_one_batch: bool,
}

/// The result of a fetch from one partition.
#[derive(Debug)]
pub struct LogReadInfo {
    /// The log's offsets at the moment when the read was planned.
    pub offsets: LogOffsets,
    /// The records, still in their file. They start with the batch that holds the fetch offset, and may end
    /// in the middle of a batch.
    pub records: Option<FileSlice>,
    /// The aborted transactions that overlap the records. `None` unless the isolation is `ReadCommitted`, and
    /// also if the first batch did not fit.
    pub aborted_txns: Option<Vec<AbortedTxn>>,
    /// Whether a later segment has more records that this fetch may see. If so, the fetch should not wait for
    /// `min_bytes`.
    pub has_later_segment: bool,
}

/// Whole batches from one segment, with their headers.
#[derive(Debug)]
pub struct BatchesRead {
    /// No record lies from the first offset that was asked for up to this one.
    pub empty_until: Offset,
    pub headers: Vec<BatchHeader>,
    /// The batches of `headers`, still in their file.
    pub records: Option<FileSlice>,
    /// The aborted transactions that overlap the batches, if the isolation is `ReadCommitted`.
    pub aborted_txns: Vec<AbortedTxn>,
}

/// Gathers the headers for [`Log::read_batches`].
struct HeaderWalk {
    until: Offset,
    empty_until: Offset,
    headers: Vec<BatchHeader>,
}

impl HeaderWalk {
    /// Small batches share one read of this size, and a large one costs hardly more than its header.
    const READ_BYTES: usize = 4096;

    /// Lists the wanted batches that lie wholly within `bytes`, which start with `first`. Returns their size.
    fn run(
        &mut self,
        first: BatchHeader,
        file: &Arc<LazyFile>,
        bytes: Range<u64>,
        wait: Wait,
    ) -> LogResult<usize> {
        let rest = bytes.start + first.size() as u64..bytes.end;
        let mut scanner = BatchScanner::new(file, rest, Self::READ_BYTES, wait)?;
        self.headers = vec![first];
        let mut next_offset = first.last_offset() + 1;
        while next_offset < self.until
            && let Some(header) = scanner.peek_whole()?.filter(|header| header.base_offset >= next_offset)
        {
            scanner.skip(&header);
            next_offset = header.last_offset() + 1;
            self.headers.push(header);
        }
        Ok((scanner.position() - bytes.start) as usize)
    }
}

/// The offset, timestamp and leader epoch of a record that a lookup found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimestampAndOffset {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl TimestampAndOffset {
    /// Describes the batch's first record at or after `from` by the header alone, so the timestamp is
    /// approximate.
    fn from_header(header: &BatchHeader, from: Offset) -> Self {
        // A batch that has a delete horizon stores it in place of the base timestamp (KIP-534).
        let first =
            if header.delete_horizon().is_some() { header.max_timestamp } else { header.base_timestamp };
        let timestamp = header.log_append_time().unwrap_or(first);
        Self { offset: header.base_offset.max(from), timestamp, leader_epoch: header.leader_epoch }
    }
}

/// A planned lookup of the first batch in one segment that ends at or after `offset`. It is made under the
/// log's lock, and finished without it.
pub(super) struct OffsetLookup<F> {
    offset: Offset,
    base_offset: Offset,
    /// The first offset after the segment.
    pub segment_end_offset: Offset,
    file: Arc<LazyFile>,
    size: u64,
    search: IndexSearch<OffsetEntry, F>,
}

impl LogState {
    /// Plans the lookup of `offset`. Touches no file.
    pub(super) fn plan_lookup(&self, offset: Offset) -> OffsetLookup<impl Fn(&OffsetEntry) -> bool + use<>> {
        let index = self.segments().index_of(offset);
        let segment = &self.segments()[index];
        let relative = offset - segment.base_offset;
        let search = segment.offset_index.search(move |entry| i64::from(entry.offset) <= relative);
        OffsetLookup {
            offset,
            base_offset: segment.base_offset,
            segment_end_offset: self.segment_end_offset(index),
            file: segment.log_file.clone(),
            size: segment.size,
            search,
        }
    }

    /// The aborted transactions that overlap `from..to`.
    pub(super) fn aborted_txns_between(&self, from: Offset, to: Offset) -> Vec<AbortedTxn> {
        let mut overlapping = Vec::new();
        for segment in self.segments().starting_at(from) {
            for aborted in &segment.aborted_txns
                [segment.aborted_txns.partition_point(|aborted| aborted.marker_offset < from)..]
            {
                overlapping.extend((aborted.first_offset < to).then_some(*aborted));
                if aborted.last_stable_offset >= to {
                    return overlapping;
                }
            }
        }
        overlapping
    }
}

impl<F: Fn(&OffsetEntry) -> bool> OffsetLookup<F> {
    /// Returns a scanner that stands at the batch, and the batch's header. The header is `None` if the
    /// segment has no such batch, as when compaction has removed its last ones.
    pub fn finish(self, chunk_bytes: usize, wait: Wait) -> LogResult<(BatchScanner, Option<BatchHeader>)> {
        let entry = self.search.finish(wait)?.0;
        let from = entry.map_or(0, |entry| entry.position.into());
        let from_start = || {
            Ok::<_, LogError>(
                BatchScanner::new(&self.file, 0..self.size, chunk_bytes, wait)?.expecting(self.base_offset),
            )
        };
        let mut scanner = if from == 0 {
            from_start()
        } else {
            BatchScanner::new(&self.file, from..self.size, chunk_bytes, wait)
        }?;
        // An index has no checksum, so check that the entry points at the batch that it names. If not, scan
        // from the start of the segment: a damaged entry then costs time, but never skips a record.
        if let Some(entry) = entry
            && scanner
                .peek_whole()?
                .is_none_or(|header| header.last_offset() != self.base_offset + entry.offset.into())
        {
            scanner = from_start()?;
        }
        loop {
            match scanner.peek()? {
                Some(header) if header.last_offset() < self.offset => scanner.skip(&header),
                header => return Ok((scanner, header)),
            }
        }
    }
}

/// Repeats `read` for as long as it fails because its segment was replaced.
fn retry_if_replaced<T>(mut read: impl FnMut() -> LogResult<T>) -> LogResult<T> {
    loop {
        match read() {
            Err(LogError::Replaced) => {}
            result => return result,
        }
    }
}

impl Log {
    /// Finds the records for a fetch at `offset`, from one segment. They stay in their file, so that they can
    /// be sent with `sendfile`. Fails with `OutOfRange` if `offset` is below the log start offset or above
    /// the log end offset, and with `Tiered` if it has left the disk.
    pub fn read(&self, offset: Offset, limits: ReadLimits, wait: Wait) -> LogResult<LogReadInfo> {
        self.read_with(offset, limits, None, wait)
    }

    /// As [`Self::read`], but only whole batches, up to the one that holds the last of `offsets`. It also lists
    /// their headers.
    pub fn read_batches(
        &self,
        offsets: Range<Offset>,
        limits: ReadLimits,
        wait: Wait,
    ) -> LogResult<BatchesRead> {
        let mut walk = HeaderWalk { until: offsets.end, empty_until: offsets.start, headers: Vec::new() };
        let read = self.read_with(offsets.start, limits, Some(&mut walk), wait)?;
        // Damage may have cut the records short.
        let mut bytes_left = read.records.as_ref().map_or(0, |records| records.len as i64);
        walk.headers.retain(|header| {
            bytes_left -= header.size() as i64;
            bytes_left >= 0
        });
        let visible_end = read.offsets.visible_end_offset(limits.isolation);
        Ok(BatchesRead {
            empty_until: walk.empty_until.min(visible_end).max(offsets.start),
            headers: walk.headers,
            records: read.records,
            aborted_txns: read.aborted_txns.unwrap_or_default(),
        })
    }

    fn read_with(
        &self,
        mut offset: Offset,
        limits: ReadLimits,
        mut walk: Option<&mut HeaderWalk>,
        wait: Wait,
    ) -> LogResult<LogReadInfo> {
        loop {
            match retry_if_replaced(|| self.read_segment(offset, limits, walk.as_deref_mut(), wait))? {
                Ok(read) => return Ok(read),
                Err(next_segment) => offset = next_segment,
            }
        }
    }

    /// Reads from the segment that holds `offset`. If compaction has removed the rest of that segment, the
    /// inner `Err` is the offset to continue from.
    fn read_segment(
        &self,
        offset: Offset,
        limits: ReadLimits,
        mut walk: Option<&mut HeaderWalk>,
        wait: Wait,
    ) -> LogResult<Result<LogReadInfo, Offset>> {
        let state = self.lock()?;
        let offsets = state.log_offsets();
        if !(offsets.log_start_offset..=offsets.log_end_offset).contains(&offset) {
            return Err(LogError::OutOfRange);
        }
        if offset < offsets.local_log_start_offset {
            return Err(LogError::Tiered);
        }
        let aborted_txns = (limits.isolation == Isolation::ReadCommitted).then(Vec::new);
        let mut read = LogReadInfo { offsets, records: None, aborted_txns, has_later_segment: false };
        let visible_end = offsets.visible_end_offset(limits.isolation);
        if offset >= visible_end || (limits.max_bytes == 0 && !limits.min_one_batch) {
            return Ok(Ok(read));
        }
        let seek = state.plan_lookup(offset);
        let file = seek.file.clone();
        let segment_end = seek.segment_end_offset;
        // The byte position at which the visible records end: `Ok` if it is known, or else the lookup that
        // finds it.
        let stop = match state.offsets().synced() {
            _ if visible_end >= segment_end => Ok(seek.size),
            synced if synced.offset == visible_end && synced.segment_base_offset == seek.base_offset => {
                Ok(synced.position)
            }
            _ => Err(state.plan_lookup(visible_end)),
        };
        drop(state);

        let (scanner, first) = seek.finish(HEADER_READ_BYTES, wait)?;
        if let Some(walk) = &mut walk {
            walk.empty_until = first.map_or(segment_end, |first| first.base_offset);
        }
        let Some(first) = first else { return Ok(Err(segment_end)) };
        let stop =
            stop.or_else(|seek| seek.finish(HEADER_READ_BYTES, wait).map(|(scanner, _)| scanner.position()))?;
        let available = stop.saturating_sub(scanner.position()) as usize;
        read.has_later_segment = visible_end > segment_end;
        if first.size() > limits.max_bytes && !limits.min_one_batch {
            return Ok(Ok(LogReadInfo { aborted_txns: None, ..read }));
        }
        if available == 0 {
            return Ok(Ok(read));
        }
        let mut len = available.min(limits.max_bytes.max(first.size()));
        if let Some(walk) = walk {
            len = walk.run(first, &file, scanner.position()..scanner.position() + len as u64, wait)?;
        }
        let mut slice = scanner.slice(len);
        let planned = PlannedRecords { file: &file, scanner, first, len: slice.len, available, segment_end };
        slice.len = planned.servable_len(limits, wait)?;
        if let Some(aborted_txns) = &mut read.aborted_txns {
            *aborted_txns =
                self.aborted_txns_for_read(offset, &file, slice.position + slice.len as u64, wait)?;
        }
        Ok(Ok(LogReadInfo { records: Some(slice), ..read }))
    }

    /// The aborted transactions that overlap the records from `offset` up to the byte position `end` in
    /// `file`. The list may reach a little further.
    fn aborted_txns_for_read(
        &self,
        offset: Offset,
        file: &Arc<LazyFile>,
        end: u64,
        wait: Wait,
    ) -> LogResult<Vec<AbortedTxn>> {
        // Compaction drops a transaction index entry together with its records. So fail if the segment was
        // replaced, because the list must match the file that the records are sent from.
        let locked = || {
            let state = self.lock()?;
            let index = state.segments().index_of(offset);
            if Arc::ptr_eq(&state.segments()[index].log_file, file) {
                Ok((state, index))
            } else {
                Err(LogError::Replaced)
            }
        };
        let (state, index) = locked()?;
        if state.segments()[index..].iter().all(|segment| segment.aborted_txns.is_empty()) {
            return Ok(Vec::new());
        }
        let search =
            state.segments()[index].offset_index.search(move |entry| u64::from(entry.position) < end);
        drop(state);
        let beyond = search.finish(wait)?.1;
        let (state, index) = locked()?;
        let to = beyond.map_or(state.segment_end_offset(index), |entry| {
            state.segments()[index].absolute_offset(entry.offset)
        });
        Ok(state.aborted_txns_between(offset, to))
    }

    /// Calls `visit` with each batch from the offset `from` on, after checking its CRC, until `visit` returns
    /// `false` or the log ends. This reads past the high watermark.
    pub fn scan(
        &self,
        from: Offset,
        mut visit: impl FnMut(&RecordBatch) -> LogResult<bool>,
    ) -> LogResult<()> {
        self.scan_segments(BULK_READ_BYTES, Wait::Allowed, from, |scanner| {
            while let Some(batch) = scanner.next_batch()? {
                if !visit(&batch)? {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// The first record at or after `from` that is not a transaction marker.
    ///
    /// If the record lies inside a batch, its exact timestamp is known only by decompressing the batch. If
    /// that would take more than `max_opened_bytes`, the batch's first timestamp stands in.
    pub fn first_record_from(
        &self,
        from: Offset,
        max_opened_bytes: usize,
    ) -> LogResult<Option<TimestampAndOffset>> {
        let from = from.max(self.offsets()?.local_log_start_offset);
        let mut found = None;
        self.scan_segments(HEADER_READ_BYTES, Wait::AllowedUncached, from, |scanner| {
            while let Some(header) = scanner.peek()? {
                if !header.is_control() && header.record_count > 0 {
                    let needs_records = header.base_offset < from || header.delete_horizon().is_some();
                    let batch = if needs_records && header.size() <= max_opened_bytes {
                        scanner.read(&header)?
                    } else {
                        None
                    };
                    found = match batch.and_then(|batch| batch.decompress(max_opened_bytes).ok()) {
                        Some(body) => {
                            body.records().map_while(Result::ok).find(|record| record.offset >= from).map(
                                |record| TimestampAndOffset {
                                    offset: record.offset,
                                    timestamp: header.log_append_time().unwrap_or(record.timestamp),
                                    leader_epoch: header.leader_epoch,
                                },
                            )
                        }
                        None => Some(TimestampAndOffset::from_header(&header, from)),
                    };
                }
                if found.is_some() {
                    return Ok(false);
                }
                scanner.skip(&header);
            }
            Ok(true)
        })?;
        Ok(found)
    }

    /// Calls `visit` with a scanner for each segment from the offset `from` on, until `visit` returns `false`
    /// or the log ends.
    fn scan_segments(
        &self,
        chunk_bytes: usize,
        wait: Wait,
        from: Offset,
        mut visit: impl FnMut(&mut BatchScanner) -> LogResult<bool>,
    ) -> LogResult<()> {
        let mut offset = from;
        loop {
            let opened = retry_if_replaced(|| {
                let state = self.lock()?;
                let seek = Some(offset.max(state.log_start_offset()))
                    .filter(|offset| *offset < state.log_end_offset())
                    .map(|at| state.plan_lookup(at));
                drop(state);
                seek.map(|seek| Ok((seek.segment_end_offset, seek.finish(chunk_bytes, wait)?.0))).transpose()
            })?;
            let Some((segment_end, mut scanner)) = opened else { return Ok(()) };
            if !visit(&mut scanner)? {
                return Ok(());
            }
            offset = segment_end;
        }
    }

    /// The first record, in offset order, whose timestamp is at least `target`.
    ///
    /// Fails with `TooLarge` rather than decompress more than `limit` bytes of one batch.
    pub fn offset_for_timestamp(&self, target: i64, limit: usize) -> LogResult<Option<TimestampAndOffset>> {
        let start = self.offsets()?.local_log_start_offset;
        retry_if_replaced(|| self.offset_for_timestamp_from(start, target, limit))
    }

    /// The first record that has the log's largest timestamp (KIP-734). `limit` is as for
    /// [`Self::offset_for_timestamp`].
    pub fn offset_of_max_timestamp(&self, limit: usize) -> LogResult<Option<TimestampAndOffset>> {
        retry_if_replaced(|| {
            let state = self.lock()?;
            let newest = state.segments().iter().map(|segment| segment.max_timestamp.timestamp).max();
            let first_base_offset = state.segments().first_base_offset();
            drop(state);
            newest
                .filter(|newest| *newest > NO_TIMESTAMP)
                .map_or(Ok(None), |newest| self.offset_for_timestamp_from(first_base_offset, newest, limit))
        })
    }

    fn offset_for_timestamp_from(
        &self,
        mut from: Offset,
        target: i64,
        limit: usize,
    ) -> LogResult<Option<TimestampAndOffset>> {
        loop {
            let state = self.lock()?;
            let mut candidates = state.segments().starting_at(from).iter();
            let Some(segment) =
                candidates.find(|segment| segment.size > 0 && segment.max_timestamp.timestamp >= target)
            else {
                return Ok(None);
            };
            let base = segment.base_offset;
            let search = segment.time_index.search(|entry| entry.timestamp < target);
            drop(state);

            let earlier = search.finish(Wait::Allowed)?.0;
            let seek =
                self.lock()?.plan_lookup(from.max(base + earlier.map_or(0, |entry| entry.offset.into())));
            let segment_end = seek.segment_end_offset;
            let (mut scanner, _) = seek.finish(HEADER_READ_BYTES, Wait::Allowed)?;
            while let Some(header) = scanner.peek()? {
                if header.max_timestamp >= target {
                    let batch = scanner.read(&header)?.ok_or_else(|| scanner.damaged())?;
                    match first_record_at_or_after(&batch, from, target, limit) {
                        Ok(None) => {}
                        Ok(found) => return Ok(found),
                        Err(BatchError::DecompressesTooLarge(_)) => return Err(LogError::TooLarge),
                        Err(_) => return Err(scanner.damaged()),
                    }
                }
                scanner.skip(&header);
            }
            // This segment's matching records were all below `from`, so go on with the next segment.
            if segment_end >= self.lock()?.log_end_offset() {
                return Ok(None);
            }
            from = segment_end;
        }
    }
}

/// The batch's first record whose offset is at least `from` and whose timestamp is at least `target`.
pub fn first_record_at_or_after(
    batch: &RecordBatch,
    from: Offset,
    target: i64,
    limit: usize,
) -> Result<Option<TimestampAndOffset>, BatchError> {
    let header = &batch.header;
    let mut found = None;
    batch.stream(limit, |record| {
        let timestamp = header.log_append_time().unwrap_or(record.timestamp);
        if record.offset >= from && timestamp >= target {
            found = Some(TimestampAndOffset {
                offset: record.offset,
                timestamp,
                leader_epoch: header.leader_epoch,
            });
        }
        Ok(found.is_none())
    })?;
    Ok(found)
}
