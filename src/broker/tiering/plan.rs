//! Works out what is due for one tiered partition, from its log and the metadata. It needs no request to the store.

use crate::config::TopicConfig;
use crate::metadata::{Extent, TieredLog};
use crate::replication::Partition;
use crate::storage::{LogOffsets, LogResult, Untiered, UntieredSegment};
use crate::types::Offset;

/// The most segments, and about the most bytes, that one manifest adds.
const MAX_SEGMENTS: usize = 64;
const MAX_BYTES: u64 = 64 << 20;

/// One look at a tiered partition that this broker leads.
#[derive(Debug)]
pub(super) struct Plan {
    pub offsets: LogOffsets,
    pub untiered: Untiered,
    /// The segments to upload now.
    pub uploads: Vec<UntieredSegment>,
    /// The end of the committed segments that are due, if any is. An open transaction may hold their upload back.
    pub due_until: Option<Offset>,
    /// Whether the disk lacks records that the metadata does not show as uploaded or deleted.
    pub has_gap: bool,
    /// Whether the manifest lists segments that must go, or has an old log start offset.
    pub must_trim: bool,
    pub retention: Retention,
}

/// `retention.ms` and `retention.bytes`, applied to the segments in the store from the oldest on.
#[derive(Debug, Clone, Copy)]
pub(super) struct Retention {
    /// These two are -1 for no limit.
    pub ms: i64,
    pub bytes: i64,
    now_ms: i64,
    log_start_offset: Offset,
    /// The size of what is still kept, in both tiers.
    kept_bytes: u64,
}

impl Retention {
    /// Whether the next segment goes. Call it for each in order, until it returns false.
    pub fn drops(&mut self, segment: &Extent) -> bool {
        self.kept_bytes = self.kept_bytes.saturating_sub(segment.bytes);
        segment.end_offset <= self.log_start_offset
            || self.is_too_old(segment)
            || u64::try_from(self.bytes).is_ok_and(|limit| self.kept_bytes >= limit)
    }

    pub fn is_too_old(&self, records: &Extent) -> bool {
        self.ms >= 0 && self.now_ms.saturating_sub(records.newest_ms) > self.ms
    }
}

/// What a plan depends on beside the partition.
#[derive(Debug, Clone, Copy)]
pub(super) struct Circumstances {
    pub now_ms: i64,
    /// Whether the first `log.retention.check.interval.ms` since the start has passed.
    pub applies_retention: bool,
    /// A full disk overrides `remote.copy.lag.ms` and `remote.copy.lag.bytes`.
    pub is_disk_full: bool,
}

impl Plan {
    /// May wait for the disk.
    pub fn make(partition: &Partition, log: &TieredLog, circumstances: Circumstances) -> LogResult<Self> {
        let config = partition.config();
        let offsets = partition.offsets()?;
        let untiered =
            partition.untiered(log.next_offset().max(offsets.local_log_start_offset), MAX_SEGMENTS)?;
        let mut uploads = Vec::new();
        let mut due_until = None;
        let mut later_bytes = untiered.closed_bytes + untiered.active_bytes;
        let mut upload_bytes = 0;
        for segment in untiered.closed.iter().filter(|_| !config.is_copy_disabled) {
            later_bytes -= segment.bytes;
            let is_due =
                circumstances.is_disk_full || has_lagged(&config, segment, later_bytes, circumstances.now_ms);
            if !is_due || segment.end_offset > offsets.high_watermark {
                break;
            }
            due_until = Some(segment.end_offset);
            if segment.end_offset <= offsets.last_stable_offset && upload_bytes < MAX_BYTES {
                upload_bytes += segment.bytes;
                uploads.push(*segment);
            }
        }
        let deletes = config.cleanup_policy.delete && circumstances.applies_retention;
        let retention = Retention {
            ms: if deletes { config.retention_ms } else { -1 },
            bytes: if deletes { config.retention_bytes } else { -1 },
            now_ms: circumstances.now_ms,
            log_start_offset: log.start_offset,
            kept_bytes: log.size_bytes() + untiered.closed_bytes + untiered.active_bytes,
        };
        let must_trim = log.manifest.map_or(Offset(0), |manifest| manifest.start_offset) != log.start_offset
            || log
                .manifest
                .and_then(|it| it.first_and_all)
                .is_some_and(|(first, _)| { retention }.drops(&first));
        let has_gap = log.next_offset() < offsets.local_log_start_offset;
        Ok(Self { offsets, untiered, uploads, due_until, has_gap, must_trim, retention })
    }

    pub fn needs_store(&self) -> bool {
        !self.uploads.is_empty() || self.has_gap || self.must_trim
    }
}

/// Whether a closed segment is as far behind the end of the log as the topic asks. `later_bytes` follow it.
fn has_lagged(config: &TopicConfig, segment: &UntieredSegment, later_bytes: u64, now_ms: i64) -> bool {
    let lag_ms = config.time_limits().copy_lag;
    let age_ms = now_ms.saturating_sub(segment.newest_ms);
    // A timestamp in the future must not hold the upload back.
    (lag_ms >= 0 && !(0..lag_ms).contains(&age_ms))
        || u64::try_from(config.byte_limits().copy_lag).is_ok_and(|lag| later_bytes >= lag)
}
