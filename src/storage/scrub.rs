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

/// This many consumers can be at different places in one segment, and none checks what another has.
const MAX_STRETCHES: usize = 16;

/// What is known of a segment file's batches.
#[derive(Debug, Clone, Default)]
pub(super) struct Health {
    /// The bytes below this have been on the disk, so they are checked before they are served.
    pub inherited: u64,
    /// Stretches of those that have been. They do not touch, and the one that grew last is at the end.
    checked: Vec<Range<u64>>,
    pub is_suspect: bool,
    pub is_damaged: bool,
}

impl Health {
    pub fn trusts(&self, bytes: &Range<u64>) -> bool {
        let holds = |it: &Range<u64>| it.start <= bytes.start && bytes.end.min(self.inherited) <= it.end;
        bytes.start >= self.inherited || self.checked.iter().any(holds)
    }

    pub fn distrust(&mut self, size: u64) {
        (self.inherited, self.checked) = (size, Vec::new());
    }

    pub fn note_checked(&mut self, bytes: Range<u64>) {
        let touching = self.checked.extract_if(.., |it| bytes.start <= it.end && it.start <= bytes.end);
        let joined = touching.fold(bytes.clone(), |all, it| all.start.min(it.start)..all.end.max(it.end));
        if self.checked.len() == MAX_STRETCHES {
            self.checked.remove(0);
        }
        self.checked.push(joined);
    }
}

impl Log {
    pub fn is_damaged(&self) -> bool {
        self.state.lock().segments().iter().any(|segment| segment.log.health().is_damaged)
    }

    /// Checks about `max_bytes` of batches from `from` on. Returns how many bytes, and where to go on.
    pub fn scrub(&self, from: Offset, max_bytes: u64) -> LogResult<(u64, Option<Offset>)> {
        let state = self.lock()?;
        let from = from.max(state.log_start_offset());
        if from >= state.log_end_offset() {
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
            let Some(index) = state.segments().iter().position(|segment| is_open(&segment.log.health()))
            else {
                return Ok(());
            };
            let (segment, cuts) = (&state.segments()[index], state.offsets().truncation_count());
            let (file, size, offsets) =
                (segment.log.clone(), segment.size, segment.base..state.end_of_segment(index));
            drop(state);
            file.health().is_suspect = false;
            match examine(&file, size, offsets) {
                Ok(()) | Err(LogError::Replaced) => {}
                Err(_) if self.lock()?.offsets().truncation_count() != cuts => {
                    file.health().is_suspect = true
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_checked_since_the_last_miss_is_trusted() {
        let mut health = Health::default();
        health.distrust(1000);
        [500..600, 0..100, 600..700, 100..200].into_iter().for_each(|bytes| health.note_checked(bytes));
        let trusted =
            |health: &Health| [0..200, 550..700, 150..550, 650..750, 1000..1100].map(|it| health.trusts(&it));
        assert_eq!(trusted(&health), [true, true, false, false, true]);
        health.note_checked(200..500);
        assert_eq!(trusted(&health), [true, true, true, false, true]);
        (0..MAX_STRETCHES as u64).for_each(|step| health.note_checked(800 + 2 * step..801 + 2 * step));
        assert_eq!((trusted(&health)[0], health.checked.len()), (false, MAX_STRETCHES));
        health.distrust(1050);
        assert_eq!((trusted(&health), health.trusts(&(830..831))), ([false; 5], false));
    }
}
