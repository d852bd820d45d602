//! Reading a log by offset, for Fetch, and by timestamp, for ListOffsets.
//!
//! A read is planned under the log's lock, without touching a file, and is carried out after the lock is
//! released. If retention or compaction replaces the segment in between, the read is planned again.

use std::sync::Arc;

use super::files::LazyFile;
use super::index::{OffsetEntry, Search};
use super::log::Log;
use super::scanner::{BULK_BYTES, HOP_BYTES, Scanner};
use super::state::{Bounds, State};
use super::{Aborted, LogError, LogResult};
use crate::platform::{FileSlice, Wait};
use crate::records::{Batch, BatchError, Header, NO_TIMESTAMP};
use crate::types::{Isolation, LeaderEpoch, Offset};

/// What one fetch may see of a partition, and how much.
#[derive(Debug, Clone, Copy)]
pub struct ReadLimits {
    pub isolation: Isolation,
    pub max_bytes: usize,
    /// Whether to return the first batch whole even if it is larger than `max_bytes` (KIP-74).
    pub at_least_one: bool,
}

/// The result of a fetch from one partition.
#[derive(Debug)]
pub struct Read {
    /// The log's offsets at the moment when the read was planned.
    pub bounds: Bounds,
    /// The records, still in their file. They start with the batch that holds the fetch offset, and may end
    /// in the middle of a batch.
    pub records: Option<FileSlice>,
    /// The aborted transactions that overlap the records. `None` unless the isolation is `ReadCommitted`, and
    /// also if the first batch did not fit.
    pub aborted: Option<Vec<Aborted>>,
    /// Whether a later segment has more records that this fetch may see. If so, the fetch should not wait for
    /// `min_bytes`.
    pub more_follows: bool,
}

/// The offset, timestamp and leader epoch of a record that a lookup found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

impl Found {
    /// Describes the batch's first record at or after `from` by the header alone, so the timestamp is
    /// approximate.
    fn by_header(header: &Header, from: Offset) -> Self {
        // A batch that has a delete horizon stores it in place of the base timestamp (KIP-534).
        let first =
            if header.delete_horizon().is_some() { header.max_timestamp } else { header.base_timestamp };
        let timestamp = header.log_append_time().unwrap_or(first);
        Self { offset: header.base_offset.max(from), timestamp, leader_epoch: header.leader_epoch }
    }
}

/// A planned lookup of the first batch in one segment that ends at or after `offset`. It is made under the
/// log's lock, and finished without it.
pub(super) struct Seek<F> {
    offset: Offset,
    base: Offset,
    /// The first offset after the segment.
    pub end: Offset,
    file: Arc<LazyFile>,
    size: u64,
    search: Search<OffsetEntry, F>,
}

impl State {
    /// Plans the lookup of `offset`. Touches no file.
    pub(super) fn seek(&self, offset: Offset) -> Seek<impl Fn(&OffsetEntry) -> bool + use<>> {
        let index = self.segments().index_of(offset);
        let segment = &self.segments()[index];
        let relative = offset - segment.base;
        let search = segment.offsets.search(move |entry| i64::from(entry.offset) <= relative);
        Seek {
            offset,
            base: segment.base,
            end: self.end_of_segment(index),
            file: segment.log.clone(),
            size: segment.size,
            search,
        }
    }

    /// The aborted transactions that overlap `from..to`.
    pub(super) fn aborted_between(&self, from: Offset, to: Offset) -> Vec<Aborted> {
        let mut overlapping = Vec::new();
        for segment in self.segments().starting_at(from) {
            for aborted in
                &segment.aborted[segment.aborted.partition_point(|aborted| aborted.marker_offset < from)..]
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

impl<F: Fn(&OffsetEntry) -> bool> Seek<F> {
    /// Returns a scanner that stands at the batch, and the batch's header. The header is `None` if the
    /// segment has no such batch, as when compaction has removed its last ones.
    pub fn finish(self, chunk_bytes: usize, wait: Wait) -> LogResult<(Scanner, Option<Header>)> {
        let entry = self.search.finish(wait)?.0;
        let from = entry.map_or(0, |entry| entry.position.into());
        let from_start = || {
            Ok::<_, LogError>(Scanner::new(&self.file, 0..self.size, chunk_bytes, wait)?.expecting(self.base))
        };
        let mut scanner = if from == 0 {
            from_start()
        } else {
            Scanner::new(&self.file, from..self.size, chunk_bytes, wait)
        }?;
        // An index has no checksum, so check that the entry points at the batch that it names. If not, scan
        // from the start of the segment: a damaged entry then costs time, but never skips a record.
        if let Some(entry) = entry
            && scanner
                .peek_whole()?
                .is_none_or(|header| header.last_offset() != self.base + entry.offset.into())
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
fn replanning<T>(mut read: impl FnMut() -> LogResult<T>) -> LogResult<T> {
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
    /// the log end offset.
    pub fn read(&self, offset: Offset, limits: ReadLimits, wait: Wait) -> LogResult<Read> {
        let mut offset = offset;
        loop {
            // Try without waiting first, even if waiting is allowed. Only a `WouldBlock` shows that the
            // records are not in the page cache, and so must have their CRCs checked.
            let attempt = || match self.read_segment(offset, limits, Wait::Never) {
                Err(LogError::WouldBlock) if wait != Wait::Never => self.read_segment(offset, limits, wait),
                read => read,
            };
            match replanning(attempt)? {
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
        wait: Wait,
    ) -> LogResult<Result<Read, Offset>> {
        let state = self.lock()?;
        let offsets = state.bounds();
        if !(offsets.start..=offsets.end).contains(&offset) {
            return Err(LogError::OutOfRange);
        }
        let aborted = (limits.isolation == Isolation::ReadCommitted).then(Vec::new);
        let mut read = Read { bounds: offsets, records: None, aborted, more_follows: false };
        let visible_end = offsets.visible_end(limits.isolation);
        if offset >= visible_end || (limits.max_bytes == 0 && !limits.at_least_one) {
            return Ok(Ok(read));
        }
        let seek = state.seek(offset);
        let file = seek.file.clone();
        let segment_end = seek.end;
        // The byte position at which the visible records end: `Ok` if it is known, or else the lookup that
        // finds it.
        let stop = match state.offsets().synced() {
            _ if visible_end >= segment_end => Ok(seek.size),
            synced if synced.offset == visible_end && synced.segment == seek.base => Ok(synced.position),
            _ => Err(state.seek(visible_end)),
        };
        drop(state);

        // After a page cache miss, check everything that the file holds so far before serving it. The
        // kernel's read-ahead loads more than this read needs, and later reads would not see that it came
        // from disk.
        let size = seek.size;
        let distrust = || file.health().distrust(size);
        let found = seek.finish(HOP_BYTES, wait).inspect_err(|error| {
            if matches!(error, LogError::WouldBlock) {
                distrust()
            }
        });
        let (mut scanner, Some(first)) = found? else { return Ok(Err(segment_end)) };
        let stop =
            stop.or_else(|seek| seek.finish(HOP_BYTES, wait).map(|(scanner, _)| scanner.position()))?;
        let available = stop.saturating_sub(scanner.position()) as usize;
        read.more_follows = visible_end > segment_end;
        if first.size() > limits.max_bytes && !limits.at_least_one {
            return Ok(Ok(Read { aborted: None, ..read }));
        }
        if available == 0 {
            return Ok(Ok(read));
        }
        let mut slice = scanner.slice(available.min(limits.max_bytes.max(first.size())));
        let bytes = slice.position..slice.position + slice.len as u64;
        // Check batches that come from disk as they enter the page cache. If one is damaged, serve the valid
        // batches before it, and fail only if there are none.
        if scanner.is_cold(slice.len)? {
            distrust();
        }
        if !file.health().trusts(&bytes) {
            if wait == Wait::Never {
                return Err(LogError::WouldBlock);
            }
            let checked = scanner.check_until(bytes.end, segment_end);
            let valid = bytes.start..scanner.position();
            if valid.is_empty() {
                checked?;
            }
            slice.len = slice.len.min((valid.end - valid.start) as usize);
            file.health().note_checked(valid);
        }
        if let Some(aborted) = &mut read.aborted {
            *aborted = self.aborted_in(offset, &file, slice.position + slice.len as u64, wait)?;
        }
        Ok(Ok(Read { records: Some(slice), ..read }))
    }

    /// The aborted transactions that overlap the records from `offset` up to the byte position `end` in
    /// `file`. The list may reach a little further.
    fn aborted_in(
        &self,
        offset: Offset,
        file: &Arc<LazyFile>,
        end: u64,
        wait: Wait,
    ) -> LogResult<Vec<Aborted>> {
        // Compaction drops a transaction index entry together with its records. So fail if the segment was
        // replaced, because the list must match the file that the records are sent from.
        let locked = || {
            let state = self.lock()?;
            let index = state.segments().index_of(offset);
            if Arc::ptr_eq(&state.segments()[index].log, file) {
                Ok((state, index))
            } else {
                Err(LogError::Replaced)
            }
        };
        let (state, index) = locked()?;
        if state.segments()[index..].iter().all(|segment| segment.aborted.is_empty()) {
            return Ok(Vec::new());
        }
        let search = state.segments()[index].offsets.search(move |entry| u64::from(entry.position) < end);
        drop(state);
        let beyond = search.finish(wait)?.1;
        let (state, index) = locked()?;
        let to = beyond
            .map_or(state.end_of_segment(index), |entry| state.segments()[index].absolute(entry.offset));
        Ok(state.aborted_between(offset, to))
    }

    /// Calls `visit` with each batch from the offset `from` on, after checking its CRC, until `visit` returns
    /// `false` or the log ends. This reads past the high watermark.
    pub fn scan(&self, from: Offset, mut visit: impl FnMut(&Batch) -> LogResult<bool>) -> LogResult<()> {
        self.scan_segments(BULK_BYTES, Wait::Allowed, from, |scanner| {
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
    pub fn first_record_from(&self, from: Offset, max_opened_bytes: usize) -> LogResult<Option<Found>> {
        let from = from.max(self.bounds()?.start);
        let mut found = None;
        self.scan_segments(HOP_BYTES, Wait::InPassing, from, |scanner| {
            while let Some(header) = scanner.peek()? {
                if !header.is_control() && header.record_count > 0 {
                    let needs_records = header.base_offset < from || header.delete_horizon().is_some();
                    let batch = if needs_records && header.size() <= max_opened_bytes {
                        scanner.read(&header)?
                    } else {
                        None
                    };
                    found = match batch.and_then(|batch| batch.open(max_opened_bytes).ok()) {
                        Some(body) => {
                            body.records().map_while(Result::ok).find(|record| record.offset >= from).map(
                                |record| Found {
                                    offset: record.offset,
                                    timestamp: header.log_append_time().unwrap_or(record.timestamp),
                                    leader_epoch: header.leader_epoch,
                                },
                            )
                        }
                        None => Some(Found::by_header(&header, from)),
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
        mut visit: impl FnMut(&mut Scanner) -> LogResult<bool>,
    ) -> LogResult<()> {
        let mut offset = from;
        loop {
            let opened = replanning(|| {
                let state = self.lock()?;
                let seek = Some(offset.max(state.log_start_offset()))
                    .filter(|offset| *offset < state.log_end_offset())
                    .map(|at| state.seek(at));
                drop(state);
                seek.map(|seek| Ok((seek.end, seek.finish(chunk_bytes, wait)?.0))).transpose()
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
    pub fn find_time(&self, target: i64, limit: usize) -> LogResult<Option<Found>> {
        let start = self.lock()?.log_start_offset();
        replanning(|| self.find_time_from(start, target, limit))
    }

    /// The first record that has the log's largest timestamp (KIP-734). `limit` is as for
    /// [`Self::offset_for_timestamp`].
    pub fn find_newest(&self, limit: usize) -> LogResult<Option<Found>> {
        replanning(|| {
            let state = self.lock()?;
            let newest = state.segments().iter().map(|segment| segment.newest.timestamp).max();
            let first_base_offset = state.segments().first_base_offset();
            drop(state);
            newest
                .filter(|newest| *newest > NO_TIMESTAMP)
                .map_or(Ok(None), |newest| self.find_time_from(first_base_offset, newest, limit))
        })
    }

    fn find_time_from(&self, mut from: Offset, target: i64, limit: usize) -> LogResult<Option<Found>> {
        loop {
            let state = self.lock()?;
            let mut candidates = state.segments().starting_at(from).iter();
            let Some(segment) =
                candidates.find(|segment| segment.size > 0 && segment.newest.timestamp >= target)
            else {
                return Ok(None);
            };
            let base = segment.base;
            let search = segment.times.search(|entry| entry.timestamp < target);
            drop(state);

            let earlier = search.finish(Wait::Allowed)?.0;
            let seek = self.lock()?.seek(from.max(base + earlier.map_or(0, |entry| entry.offset.into())));
            let segment_end = seek.end;
            let (mut scanner, _) = seek.finish(HOP_BYTES, Wait::Allowed)?;
            while let Some(header) = scanner.peek()? {
                if header.max_timestamp >= target {
                    let batch = scanner.read(&header)?.ok_or_else(|| scanner.damaged())?;
                    match first_at(&batch, from, target, limit) {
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
fn first_at(batch: &Batch, from: Offset, target: i64, limit: usize) -> Result<Option<Found>, BatchError> {
    let header = &batch.header;
    let mut found = None;
    batch.stream(limit, |record| {
        let timestamp = header.log_append_time().unwrap_or(record.timestamp);
        if record.offset >= from && timestamp >= target {
            found = Some(Found { offset: record.offset, timestamp, leader_epoch: header.leader_epoch });
        }
        Ok(found.is_none())
    })?;
    Ok(found)
}
