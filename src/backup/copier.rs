//! Fetches records from the leaders and writes them into the backup's segments.
//!
//! The partitions are dealt to *lanes*, each of which fetches from one broker. A few lanes run at once, and
//! each writes one response while it waits for the next. So the memory that records take is fixed, whatever
//! the size of the cluster.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tokio::time::{Instant, sleep};

use super::brokers::{Brokers, malformed_response};
use super::directory::{BackupDir, unwritable};
use super::fetch_wire::{self, FetchPosition, FetchResponse, FetchedPartition, PartitionKey};
use super::partition_copy::{PartitionCopy, SegmentWrite};
use super::{ByteProgress, try_each_in_parallel};
use crate::broker::backup_requests::LogStatus;
use crate::client::{ClientError, ClientResult};
use crate::platform::{Pacer, blocking};
use crate::protocol::ErrorCode;
use crate::types::{NodeId, Offset, TopicName};

const LANES: usize = 4;
/// The most records in one response. It leaves the response below the size from which the allocator maps
/// fresh pages for each buffer.
const MAX_FETCH_BYTES: u64 = 3_900 << 10;
const MIN_FETCH_BYTES: u64 = 64 << 10;
/// The fewest and the most partitions that a request names, if the lane has that many.
const MIN_FETCH_PARTITIONS: usize = 4;
const MAX_FETCH_PARTITIONS: usize = 1000;

/// One partition that is to be copied further.
#[derive(Debug)]
pub struct CopyTask<'a> {
    pub key: PartitionKey,
    pub topic: &'a TopicName,
    pub copy: &'a mut PartitionCopy,
    /// The log that `copy` was last reconciled with.
    pub log: &'a LogStatus,
    /// The offset that the copy must reach.
    pub end_offset: Offset,
}

/// What the lanes have done.
#[derive(Debug, Default)]
pub struct CopyOutcome {
    /// Each copy that has changed, as it was before.
    pub originals: BTreeMap<PartitionKey, PartitionCopy>,
    /// The partitions whose leaders do not have the last batch of the copy.
    pub diverged: BTreeSet<PartitionKey>,
    /// Why some partition could not be fetched. The others have gone on.
    pub failure: Option<ClientError>,
}

/// Keeps all lanes together to a rate.
#[derive(Debug)]
pub struct Throttle {
    bytes_per_second: Option<u64>,
    pacer: Pacer,
}

impl Throttle {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, pacer: Pacer::default() }
    }

    fn fetch_bytes(&self) -> i32 {
        let share = self.bytes_per_second.map_or(u64::MAX, |rate| rate / LANES as u64);
        share.clamp(MIN_FETCH_BYTES, MAX_FETCH_BYTES) as i32
    }

    /// Waits until `bytes`, which were asked for at `asked_at`, are within the rate.
    async fn pay(&self, bytes: usize, asked_at: Instant) {
        if let Some(rate) = self.bytes_per_second {
            self.pacer.pay(bytes, rate, asked_at).await;
        }
    }
}

/// One stretch of copying.
#[derive(Debug)]
pub struct Copier<'a> {
    pub brokers: &'a Brokers<'a>,
    pub dir: &'a Arc<BackupDir>,
    pub throttle: &'a Throttle,
    pub progress: &'a ByteProgress,
    /// Whether a copy must end exactly at its task's offset, and not merely reach it.
    pub is_exact: bool,
    /// No request is sent after this time.
    pub deadline: Instant,
}

/// A write, with the directory of its partition.
type PendingWrite = (PathBuf, SegmentWrite);

impl Copier<'_> {
    /// Copies until the tasks are done or have failed, or until the deadline. Every batch that a copy has
    /// taken on is then written. An error is one of the backup's disk, after which no copy may be saved.
    pub async fn copy(&self, tasks: Vec<CopyTask<'_>>) -> Result<CopyOutcome, String> {
        let leaders: BTreeSet<NodeId> = tasks.iter().map(|task| task.log.leader).collect();
        let lanes_per_leader = LANES.div_ceil(leaders.len().max(1));
        let mut dealt = BTreeMap::<NodeId, usize>::new();
        let mut lanes = BTreeMap::<(usize, NodeId), VecDeque<CopyTask<'_>>>::new();
        for task in tasks {
            let count = dealt.entry(task.log.leader).or_default();
            lanes.entry((*count % lanes_per_leader, task.log.leader)).or_default().push_back(task);
            *count += 1;
        }
        let lanes = stream::iter(lanes).map(|((_, leader), tasks)| self.run_lane(leader, tasks));
        let mut running = lanes.buffer_unordered(LANES);
        let mut all = CopyOutcome::default();
        while let Some(outcome) = running.next().await {
            let outcome = outcome?;
            all.originals.extend(outcome.originals);
            all.diverged.extend(outcome.diverged);
            all.failure = all.failure.or(outcome.failure);
        }
        Ok(all)
    }

    async fn run_lane(
        &self,
        leader: NodeId,
        mut tasks: VecDeque<CopyTask<'_>>,
    ) -> Result<CopyOutcome, String> {
        let mut outcome = CopyOutcome::default();
        let mut writes = Vec::new();
        let mut width = MIN_FETCH_PARTITIONS;
        while !tasks.is_empty() && Instant::now() < self.deadline {
            let asked: Vec<_> = tasks.drain(..width.min(tasks.len())).collect();
            let (written, fetched) =
                tokio::join!(self.write(std::mem::take(&mut writes)), self.fetch(leader, &asked));
            written?;
            let mut response = match fetched {
                Ok(response) => response,
                Err(error) => {
                    outcome.failure = Some(error);
                    break;
                }
            };
            // A quota makes the broker send no partition at all.
            let is_throttled = response.partitions.is_empty() && !response.throttle_time.is_zero();
            let has_records = response.partitions.values().any(|partition| !partition.records.is_empty());
            let mut ended = 0;
            for mut task in asked.into_iter().rev() {
                let applied = match response.partitions.remove(&task.key) {
                    Some(fetched) => self.apply(&mut task, &fetched, has_records, &mut outcome, &mut writes),
                    None if is_throttled => Ok(false),
                    None => Err(refused(&task, "sent no response")),
                };
                match applied {
                    Ok(false) => {
                        tasks.push_front(task);
                        continue;
                    }
                    Ok(true) => {}
                    Err(error) => outcome.failure = Some(error),
                }
                ended += 1;
            }
            // Name about as many partitions as a response has room for.
            width = (2 * ended).clamp(MIN_FETCH_PARTITIONS, MAX_FETCH_PARTITIONS);
        }
        self.write(writes).await?;
        Ok(outcome)
    }

    async fn fetch(&self, leader: NodeId, tasks: &[CopyTask<'_>]) -> ClientResult<FetchResponse> {
        let position = |task: &CopyTask<'_>| FetchPosition {
            key: task.key,
            current_leader_epoch: task.log.leader_epoch,
            fetch_offset: task.copy.end_offset,
            last_fetched_epoch: task.copy.last_batch_epoch,
        };
        let positions: Vec<_> = tasks.iter().map(position).collect();
        let request = fetch_wire::encode_request(&positions, self.throttle.fetch_bytes());
        let asked_at = Instant::now();
        let frame = self.brokers.exchange(leader, request).await?;
        let response = fetch_wire::decode_response(&frame)
            .map_err(|why| malformed_response(format!("broker {leader}"), why))?;
        self.throttle.pay(frame.len(), asked_at).await;
        if !response.throttle_time.is_zero() {
            sleep(response.throttle_time).await;
        }
        Ok(response)
    }

    /// Gives one partition's response to its copy. Returns whether the task is over. `has_records` says
    /// whether any partition in the response has records.
    fn apply(
        &self,
        task: &mut CopyTask<'_>,
        fetched: &FetchedPartition,
        has_records: bool,
        outcome: &mut CopyOutcome,
        writes: &mut Vec<PendingWrite>,
    ) -> ClientResult<bool> {
        if let Some(code) = fetched.error {
            return Err(match code {
                ErrorCode::CorruptMessage => damaged(task, task.copy.end_offset),
                _ => refused(task, &format!("responded with {code}")),
            });
        }
        if fetched.has_diverged {
            outcome.diverged.insert(task.key);
            return Ok(true);
        }
        outcome.originals.entry(task.key).or_insert_with(|| task.copy.clone());
        let limit = if self.is_exact { task.end_offset } else { Offset(i64::MAX) };
        if let Some(write) = task.copy.accept(&fetched.records, limit).map_err(|at| damaged(task, at))? {
            self.progress.add(write.bytes.len());
            writes.push((self.dir.partition_dir(task.key.0, task.key.1, task.copy.generation), write));
        }
        if fetched.awaits_download && !has_records && Instant::now() >= self.deadline {
            return Err(refused(task, "waits for its tiered storage"));
        }
        // A broker sends at least one batch if it has any, so the rest of this log is a gap.
        if !has_records && !fetched.awaits_download {
            if fetched.high_watermark < task.end_offset {
                return Err(refused(task, "has a lower high watermark than before"));
            }
            task.copy.skip_gap_to(task.end_offset);
        }
        Ok(task.copy.end_offset >= task.end_offset)
    }

    async fn write(&self, writes: Vec<PendingWrite>) -> Result<(), String> {
        if writes.is_empty() {
            return Ok(());
        }
        let dir = self.dir.clone();
        let work = move || match dir.medium.is_remote() {
            true => try_each_in_parallel(&writes, |(path, write)| dir.write(path, write)).map(drop),
            false => writes.iter().try_for_each(|(path, write)| dir.write(path, write)),
        };
        // A simulation has only one thread.
        #[cfg(test)]
        if crate::platform::sim::is_running() {
            return work().map_err(unwritable);
        }
        blocking(work).await.map_err(unwritable)
    }
}

fn refused(task: &CopyTask<'_>, what: &str) -> ClientError {
    ClientError::retriable(format!(
        "{}-{} cannot be fetched, because broker {} {what}; see `ottla cluster check` and that broker's log",
        task.topic, task.key.1, task.log.leader
    ))
}

fn damaged(task: &CopyTask<'_>, offset: Offset) -> ClientError {
    ClientError::retriable(format!(
        "the batch at offset {offset} of {}-{} is damaged; see the log of broker {}",
        task.topic, task.key.1, task.log.leader
    ))
}
