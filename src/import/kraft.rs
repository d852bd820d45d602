//! Reads Kafka's KRaft metadata log: its newest snapshot, and then the records after that snapshot.
//!
//! A gap or a damaged batch is an error. Only a torn write at the very end is tolerated, and only after an
//! unclean shutdown.

use std::path::Path;

use super::ImportFindings;
use super::source::KafkaLogDir;
use crate::protocol::wire::Malformed;
use crate::storage::{SegmentReader, segments_in};
use crate::types::Offset;

pub(super) const METADATA_LOG_DIR: &str = "__cluster_metadata-0";

/// Calls `visit` with the value of each metadata record, in order. Returns the log end offset.
pub(super) fn read(
    log_dir: &KafkaLogDir,
    findings: &mut ImportFindings,
    visit: &mut dyn FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<Offset, String> {
    let dir = log_dir.path.join(METADATA_LOG_DIR);
    let entries = std::fs::read_dir(&dir).map_err(|error| {
        format!(
            "cannot read {}: {error}; if Kafka has a metadata.log.dir, name that with --metadata-from",
            dir.display()
        )
    })?;
    let snapshots = entries.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        Some((Offset(name.strip_suffix(".checkpoint")?.split_once('-')?.0.parse().ok()?), entry.path()))
    });
    // Ignore a snapshot at offset 0. It holds only the bootstrap records from formatting, which the log
    // repeats.
    let snapshot = snapshots.max().filter(|(end, _)| end.0 > 0);
    if let Some((_, path)) = &snapshot {
        read_file(path, &mut Offset(0), false, visit)?;
    }
    let segments = segments_in(&dir).map_err(super::unreadable)?;
    let mut end = snapshot.map_or(Offset(0), |(end, _)| end);
    for (index, (_, path)) in segments.iter().enumerate() {
        let next = segments.get(index + 1);
        let may_be_torn = next.is_none() && !log_dir.has_stopped_cleanly;
        if next.is_none_or(|(next, _)| *next > end) && !read_file(path, &mut end, may_be_torn, visit)? {
            findings.left_behind.insert(format!("an unfinished write at the end of {}", path.display()));
        }
    }
    Ok(end)
}

/// Calls `visit` for each record of one segment or snapshot from offset `end` on, and advances `end` past
/// them. Returns false if the file ends in a torn write, which is an error unless `may_be_torn`.
fn read_file(
    path: &Path,
    end: &mut Offset,
    may_be_torn: bool,
    visit: &mut dyn FnMut(&[u8]) -> Result<(), Malformed>,
) -> Result<bool, String> {
    let mut walk = SegmentReader::open(path).map_err(super::unreadable)?;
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
            .decompress_stored()
            .map_err(|_| damaged(position))?
            .records()
            .filter(|_| !batch.header.is_control())
        {
            let record = record.map_err(|_| damaged(position))?;
            if record.offset >= *end {
                visit(record.value.unwrap_or_default()).map_err(|why| {
                    format!(
                        "record {} of {} cannot be carried over, because {why}; \
                         import reads Kafka 3.9 to 4.4",
                        record.offset,
                        path.display()
                    )
                })?;
            }
        }
        *end = batch.header.next_offset().max(*end);
    }
    let position = walk.position;
    let is_whole = walk.is_at_end();
    let is_sound =
        is_whole || (may_be_torn && !walk.skip_damage(*end..Offset(i64::MAX)).map_err(super::unreadable)?);
    if is_sound { Ok(is_whole) } else { Err(damaged(position)) }
}
