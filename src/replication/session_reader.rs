//! Builds the response to a follower's poll from the positions that are queued in its session.
//!
//! The records stay in their segment files. A position whose records are not in the page cache leaves the
//! queue while a blocking thread reads them in, so the other partitions do not wait for the disk.

use std::sync::Arc;

use tokio::time::Instant;

use super::follower_fetch::FetchingReplica;
use super::follower_session::{FollowerSession, ReadyPosition};
use super::reader::read_partition;
use super::session_wire::{FetchPosition, MAX_PARTITIONS_PER_MESSAGE, PollLimits, PositionResponse};
use super::{
    FetchPartition, Partition, PartitionFetchResult, PartitionView, ReplicationThrottles, log_error_code,
};
use crate::config::ThrottleSide;
use crate::platform::{FileSlice, Wait, blocking, spawn};
use crate::protocol::ErrorCode;
use crate::records::{BatchHeader, HEADER_LEN};
use crate::storage::{LogError, ReadLimits};
use crate::types::{Isolation, LeaderEpoch, Offset};

/// From this size of batch on, finding where the last whole batch ends costs less than sending a part of the
/// next, which the follower throws away.
const TRIMMED_BATCH_BYTES: usize = 128 << 10;

/// The response to one poll.
#[derive(Debug, Default)]
pub(super) struct PollResponse {
    pub partitions: Vec<PositionResponse>,
    pub records: Vec<FileSlice>,
    record_bytes: usize,
}

/// Reads for one poll.
pub(super) struct SessionReader<'a> {
    pub view: &'a PartitionView,
    pub throttles: &'a ReplicationThrottles,
    pub session: &'a Arc<FollowerSession>,
    pub follower: FetchingReplica,
    pub limits: PollLimits,
}

impl SessionReader<'_> {
    /// Responds to queued positions, in their order, until the queue is empty or the response is full.
    pub async fn read(self) -> PollResponse {
        let max_bytes = self.limits.max_bytes.max(1) as usize;
        let mut response = PollResponse::default();
        let mut is_first = true;
        while response.partitions.len() < MAX_PARTITIONS_PER_MESSAGE && response.record_bytes < max_bytes {
            let Some(ready) = self.session.take_ready(std::mem::take(&mut is_first)) else { break };
            let room = max_bytes - response.record_bytes;
            let Some((ready, result)) = self.read_position(ready, room).await else { continue };
            if result.record_bytes() > room && response.record_bytes > 0 {
                self.session.put_back(ready);
                break;
            }
            if result.is_throttled {
                self.throttles.leader.spend(result.record_bytes());
            }
            response.push(ready.position, result);
        }
        response
    }

    /// Reads up to `room` bytes, or one batch. Returns `None` if the position must wait for the throttle or
    /// for the disk, after which it returns to the queue.
    async fn read_position(
        &self,
        ready: ReadyPosition,
        room: usize,
    ) -> Option<(ReadyPosition, PartitionFetchResult)> {
        let request = ready.position.to_fetch_partition(self.limits.partition_max_bytes.max(0) as usize);
        let found = request.find(self.view);
        let partition = match found.and_then(|partition| self.check(partition, &request).map(|()| partition))
        {
            Ok(partition) => partition,
            Err(code) => return Some((ready, PartitionFetchResult::failed(code))),
        };
        let rate = self.view.throttle_rate(ThrottleSide::Leader, partition, self.follower.node);
        let allowance =
            rate.map_or(usize::MAX, |rate| self.throttles.leader.allowance(rate, Instant::now().into_std()));
        if allowance == 0 && partition.offsets().is_ok_and(|it| request.fetch_offset < it.log_end_offset) {
            self.session.hold_back(ready, Instant::now().into_std());
            return None;
        }
        let max_bytes = request.max_bytes.min(room).min(allowance);
        let limits = ReadLimits { isolation: Isolation::Replica, max_bytes, min_one_batch: true };
        let read = match read_partition(partition, &request, limits, Wait::Never) {
            Err(LogError::WouldBlock) if ready.cold_read.is_none() => {
                self.read_ahead(
                    partition.clone(),
                    ready,
                    ReadLimits { max_bytes: request.max_bytes, ..limits },
                );
                return None;
            }
            // The records or their file handle are gone again. Waiting here ensures progress.
            Err(LogError::WouldBlock) => {
                let partition = partition.clone();
                let request = request.clone();
                blocking(move || read_partition(&partition, &request, limits, Wait::Allowed)).await
            }
            read => read,
        };
        let mut result = match read {
            Ok(result) => result,
            // The follower needs the leader's log start offset, so that it can start its log again from
            // there.
            Err(LogError::OutOfRange | LogError::Tiered) => PartitionFetchResult {
                offsets: partition.offsets().ok(),
                ..PartitionFetchResult::failed(ErrorCode::OffsetOutOfRange)
            },
            Err(error) => PartitionFetchResult::failed(log_error_code(&error)),
        };
        if let Some(restart) = partition.follower_restart(&ready.position, &result) {
            result.records = None;
            result.restart = Some(restart.into());
        }
        // Check again: if this broker lost the leadership during the read, it may have truncated what was
        // read.
        if let Err(code) = partition.check_leader_epoch(request.current_leader_epoch) {
            return Some((ready, PartitionFetchResult::failed(code)));
        }
        if let Some(records) = result.records.as_mut().filter(|records| records.len == max_bytes) {
            records.len = end_of_whole_batches(records).unwrap_or(records.len);
        }
        result.is_throttled = rate.is_some();
        Some((ready, result))
    }

    fn check(&self, partition: &Partition, request: &FetchPartition) -> Result<(), ErrorCode> {
        partition.check_leader_epoch(request.current_leader_epoch.max(LeaderEpoch::NONE))?;
        self.follower.check_is_replica(self.view, partition, request)
    }

    /// Starts to read the position's records into the page cache, and queues the position again afterwards.
    fn read_ahead(&self, partition: Arc<Partition>, mut ready: ReadyPosition, limits: ReadLimits) {
        let permits = self.session.cold_read_permits(&ready);
        // The queue holds permits, so a task that waits for one must not keep the session alive.
        let session = Arc::downgrade(self.session);
        spawn(async move {
            ready.cold_read = permits.acquire_owned().await.ok();
            if session.strong_count() > 0 {
                let offset = ready.position.fetch_offset;
                // The read that follows meets any error again, and reports it.
                blocking(move || drop(partition.log.read(offset, limits, Wait::Allowed))).await;
            }
            if let Some(session) = session.upgrade() {
                session.put_back(ready);
            }
        });
    }
}

impl PollResponse {
    fn push(&mut self, position: FetchPosition, result: PartitionFetchResult) {
        self.partitions.push(PositionResponse {
            topic_id: position.topic_id,
            index: position.index,
            ticket: position.ticket,
            error: result.error,
            high_watermark: result.offsets.map_or(Offset::NONE, |offsets| offsets.high_watermark),
            log_start_offset: result.offsets.map_or(Offset::NONE, |offsets| offsets.local_log_start_offset),
            diverging_epoch: result.diverging_epoch,
            purges: result.purges.map(|purges| (purges.purged_to, purges.count)),
            record_bytes: result.record_bytes() as u64,
            restart: result.restart.as_deref().cloned(),
        });
        self.record_bytes += result.restart.as_ref().map_or(0, |restart| restart.1.len());
        self.record_bytes += result.record_bytes();
        self.records.extend(result.records);
    }
}

/// The length of the whole batches in `records`. Returns `None` if that is not worth finding out, or if it
/// would take a wait for the disk.
fn end_of_whole_batches(records: &FileSlice) -> Option<usize> {
    let mut end = 0;
    while end + HEADER_LEN <= records.len {
        let mut bytes = [0; HEADER_LEN];
        let header =
            FileSlice { position: records.position + end as u64, len: HEADER_LEN, ..records.clone() };
        header.read_into(&mut bytes, Wait::Never).ok()?;
        let size = BatchHeader::parse(&bytes)?.size();
        if end + size > records.len {
            break;
        }
        if size < TRIMMED_BATCH_BYTES {
            return None;
        }
        end += size;
    }
    (end > 0).then_some(end)
}
