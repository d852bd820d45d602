//! Reads Kafka's metadata log: its newest snapshot, and the records after it.

use std::path::Path;

use super::Findings;
use super::source::LogDir;
use crate::protocol::wire::Malformed;
use crate::storage::{Walk, segments_in};
use crate::types::Offset;

pub(super) const FOLDER: &str = "__cluster_metadata-0";

/// Gives `visit` each record's value, and returns the offset after the last.
pub(super) fn read(
    log_dir: &LogDir,
    findings: &mut Findings,
    visit: &mut dyn FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<Offset, String> {
    let folder = log_dir.path.join(FOLDER);
    let entries = std::fs::read_dir(&folder).map_err(|error| {
        format!(
            "cannot read {}: {error}; if Kafka has a metadata.log.dir, name that with --metadata-from",
            folder.display()
        )
    })?;
    let snapshots = entries.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((Offset(name.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok()?), entry.path()))
    });
    // The one at offset 0 holds what the cluster was formatted with, which its log repeats.
    let snapshot = snapshots.max().filter(|(end, _)| end.0 > 0);
    if let Some((_, path)) = &snapshot {
        read_file(path, &mut Offset(0), false, visit)?;
    }
    let (segments, mut end) =
        (segments_in(&folder).map_err(super::unreadable)?, snapshot.map_or(Offset(0), |(end, _)| end));
    for (place, (_, path)) in segments.iter().enumerate() {
        let next = segments.get(place + 1);
        let may_be_torn = next.is_none() && !log_dir.has_stopped_cleanly;
        if next.is_none_or(|(next, _)| *next > end) && !read_file(path, &mut end, may_be_torn, visit)? {
            findings.left_behind.insert(format!("an unfinished write at the end of {}", path.display()));
        }
    }
    Ok(end)
}

/// What lies below `end` is passed over, and `end` moves on. Returns whether the file is whole.
fn read_file(
    path: &Path,
    end: &mut Offset,
    may_be_torn: bool,
    visit: &mut dyn FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<bool, String> {
    let mut walk = Walk::open(path).map_err(super::unreadable)?;
    let damaged = |position| {
        format!(
            "{} is damaged at byte {position}; use another controller's directory with --metadata-from",
            path.display()
        )
    };
    while let (position, Some(batch)) = (walk.position, walk.next_batch().map_err(super::unreadable)?) {
        if batch.header.base_offset > *end {
            return Err(damaged(position));
        }
        for record in batch
            .open_stored()
            .map_err(|_| damaged(position))?
            .records()
            .filter(|_| !batch.header.is_control())
        {
            let record = record.map_err(|_| damaged(position))?;
            if record.offset >= *end {
                visit(record.value.unwrap_or_default()).map_err(|why| {
                    format!("record {} of {} cannot be carried over, because {why}; import reads Kafka 3.9 to 4.4", record.offset, path.display())
                })?;
            }
        }
        *end = batch.header.next_offset().max(*end);
    }
    let (position, is_whole) = (walk.position, walk.is_at_end());
    let is_sound =
        is_whole || (may_be_torn && !walk.skip_damage(*end..Offset(i64::MAX)).map_err(super::unreadable)?);
    if is_sound { Ok(is_whole) } else { Err(damaged(position)) }
}
