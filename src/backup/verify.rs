//! Reads a backup's batches, and checks each against its CRC and against the manifest.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::directory::{BackupDir, segment_name, unreadable};
use super::manifest::{BackupSummary, ListedPartition};
use super::medium::Medium;
use super::partition_copy::SegmentCopy;
use super::restored_metadata::decode_settings;
use super::{ByteProgress, try_each_in_parallel};
use crate::platform::{DiskFile, Wait, WithPath};
use crate::records::{BatchHeader, HEADER_LEN, RecordBatch};
use crate::types::{LeaderEpoch, Offset};

const READ_BYTES: usize = 1 << 20;

/// What a verification has found.
#[derive(Debug)]
pub struct VerifyReport {
    pub summary: BackupSummary,
    /// One message for each partition that cannot be restored, in order.
    pub problems: Vec<String>,
}

/// Reads all of the last finished backup in `path`. It changes nothing, and needs no cluster.
pub fn verify(medium: Arc<dyn Medium>, path: &Path, progress: &ByteProgress) -> Result<VerifyReport, String> {
    let (dir, manifest) = BackupDir::open_to_read(medium, path)?;
    decode_settings(&manifest)?;
    let summary = manifest.summary();
    progress.set_left(summary.bytes);
    let partitions: Vec<_> = manifest.partitions().collect();
    let Ok(problems) = try_each_in_parallel(&partitions, |partition| {
        Ok::<_, Infallible>(read_partition(&dir, partition, progress, |_| Ok(())).err())
    });
    let mut problems: Vec<String> = problems.into_iter().flatten().collect();
    problems.sort();
    Ok(VerifyReport { summary, problems })
}

/// Calls `visit` with each batch that reaches the partition's log start offset, in order. Some damage shows
/// only at the end of a segment, so the batches can be trusted only once this has returned.
pub fn read_partition(
    dir: &BackupDir,
    partition: &ListedPartition<'_>,
    progress: &ByteProgress,
    mut visit: impl FnMut(&RecordBatch) -> Result<(), String>,
) -> Result<(), String> {
    let copy = partition.copy;
    let mut next_offset = Offset(0);
    let mut last_epoch = LeaderEpoch::NONE;
    for segment in &copy.segments {
        let partition_dir = dir.partition_dir(partition.topic_id, partition.index, copy.generation);
        let path = partition_dir.join(segment_name(segment.base_offset));
        let damaged = |why: &str| {
            format!(
                "the copy of {partition} is damaged: {} {why}; use another copy of the backup, or delete \
                 that file and back up again",
                path.display()
            )
        };
        match dir.medium.size(&path) {
            Ok(size) if size >= segment.bytes => {}
            Ok(size) => return Err(damaged(&format!("has {size} of its {} bytes", segment.bytes))),
            Err(error) if error.source.kind() == ErrorKind::NotFound => return Err(damaged("is missing")),
            Err(error) => return Err(unreadable(error)),
        }
        let file = dir.medium.open_to_read(&path).map_err(unreadable)?;
        let mut found = SegmentCopy::empty(segment.base_offset);
        let mut buffered = Bytes::new();
        while found.bytes < segment.bytes {
            let batch = next_batch(&*file, &mut buffered, found.bytes, segment.bytes);
            let is_sound = |batch: &RecordBatch| {
                let header = &batch.header;
                header.base_offset >= next_offset.max(segment.base_offset)
                    && header.next_offset() <= segment.end_offset.min(copy.end_offset)
                    && (last_epoch..=copy.source.leader_epoch).contains(&header.leader_epoch)
                    && batch.crc_matches()
            };
            let Some(batch) = batch.at(&path).map_err(unreadable)?.filter(is_sound) else {
                return Err(damaged(&format!("has no sound batch at byte {}", found.bytes)));
            };
            found.add(&batch.header);
            next_offset = batch.header.next_offset();
            last_epoch = batch.header.leader_epoch;
            progress.add(batch.header.size());
            if next_offset > copy.log_start_offset {
                visit(&batch)?;
            }
        }
        if found != *segment {
            return Err(damaged("has other offsets or batches than were written to it"));
        }
    }
    Ok(())
}

/// The batch at `position`, if a whole one lies between there and `end`. `buffered` holds the bytes from
/// `position` on that have already been read.
fn next_batch(
    file: &dyn DiskFile,
    buffered: &mut Bytes,
    position: u64,
    end: u64,
) -> std::io::Result<Option<RecordBatch>> {
    let left = (end - position) as usize;
    loop {
        if let Some(batch) = RecordBatch::take(buffered) {
            return Ok(Some(batch));
        }
        let needed = BatchHeader::parse(buffered).map_or(HEADER_LEN, |header| header.size());
        if needed > left || needed <= buffered.len() {
            return Ok(None);
        }
        let mut bytes = vec![0; needed.max(READ_BYTES).min(left)];
        file.read_at(&mut bytes, position, Wait::Allowed)?;
        *buffered = bytes.into();
    }
}
