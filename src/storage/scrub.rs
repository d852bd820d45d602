//! Finding damage in stored batches.
//!
//! Any read that meets a bad batch makes its file suspect. That read may only have raced a truncation, so the file is
//! then checked from its start, and only that check declares and reports damage.

use std::ops::Range;
use std::sync::Arc;

use super::files::LazyFile;
use super::log::Log;
use super::scanner::{BULK_BYTES, Scanner};
use super::{LogError, LogResult};
use crate::platform::Wait;
use crate::types::Offset;

/// What is known of a segment file's batches.
#[derive(Debug, Clone, Default)]
pub(super) struct Health {
    /// The bytes below this have been on the disk, so they are checked before they are served.
    pub inherited: u64,
    /// One stretch of those that has been.
    pub checked: Range<u64>,
    pub is_suspect: bool,
    pub is_damaged: bool,
}

impl Health {
    pub fn trusts(&self, bytes: &Range<u64>) -> bool {
        bytes.start >= self.inherited
            || (self.checked.start <= bytes.start && bytes.end.min(self.inherited) <= self.checked.end)
    }

    pub fn distrust(&mut self, size: u64) {
        (self.inherited, self.checked) = (size, 0..0);
    }

    pub fn note_checked(&mut self, bytes: Range<u64>) {
        let Range { start, end } = self.checked;
        let touches = bytes.start <= end && start <= bytes.end;
        self.checked = if touches { start.min(bytes.start)..end.max(bytes.end) } else { bytes };
    }
}

impl Log {
    pub fn is_damaged(&self) -> bool {
        self.state.lock().segments.iter().any(|segment| segment.log.health().is_damaged)
    }

    /// Checks about `max_bytes` of batches from `from` on. Returns how many bytes, and where to go on.
    pub fn scrub(&self, from: Offset, max_bytes: u64) -> LogResult<(u64, Option<Offset>)> {
        let state = self.lock()?;
        let from = from.max(state.start);
        if from >= state.end {
            return Ok((0, None));
        }
        let seek = state.seek(from);
        drop(state);
        let end = seek.end;
        let checked = seek.finish(BULK_BYTES, Wait::InPassing).and_then(|(mut scanner, _)| {
            let start = scanner.position();
            scanner.check_until(start + max_bytes, end)?;
            Ok((scanner.position() - start, scanner.next_offset().unwrap_or(end)))
        });
        match checked {
            Ok((bytes, next)) => Ok((bytes, Some(next.max(from + 1)))),
            Err(LogError::Replaced) => Ok((0, Some(from))),
            Err(LogError::Damaged { .. }) => Ok((max_bytes, Some(end))),
            Err(error) => Err(error),
        }
    }

    /// Settles each suspicion.
    pub fn examine_suspects(&self) -> LogResult<()> {
        loop {
            let state = self.lock()?;
            let is_open = |health: &Health| health.is_suspect && !health.is_damaged;
            let Some(index) = state.segments.iter().position(|segment| is_open(&segment.log.health())) else {
                return Ok(());
            };
            let (segment, cuts) = (&state.segments[index], state.cuts);
            let (file, size, offsets) =
                (segment.log.clone(), segment.size, segment.base..state.end_of_segment(index));
            drop(state);
            file.health().is_suspect = false;
            match examine(&file, size, offsets) {
                Ok(()) | Err(LogError::Replaced) => {}
                Err(_) if self.lock()?.cuts != cuts => file.health().is_suspect = true,
                Err(error) => {
                    tracing::error!("{error}");
                    file.health().is_damaged = true;
                }
            }
        }
    }
}

/// A file that cannot be read, or is too short, is damaged too.
fn examine(file: &Arc<LazyFile>, size: u64, offsets: Range<Offset>) -> LogResult<()> {
    let mut scanner = Scanner::new(file, 0..size, BULK_BYTES, Wait::InPassing)?.expecting(offsets.start);
    scanner.check_until(size, offsets.end).map_err(|error| match error {
        LogError::Disk(error) => {
            LogError::damaged(error.path, format!("{}, at or after {}", error.source, scanner.place()))
        }
        error => error,
    })
}
