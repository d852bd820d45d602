//! Serves fetches: to followers from the partitions that this broker leads, and to consumers also from those
//! that it follows. It does the work of `fetchMessages` and `readFromLog` in Kafka's `ReplicaManager`.
//!
//! A fetch that finds fewer than `min_bytes` waits on its partitions, and is woken when one has more: a
//! consumer when a high watermark rises, and a follower at the append. Kafka calls this a delayed fetch. A
//! read runs on the caller's thread if the page cache has the data, and otherwise on a blocking thread.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::Instant;

use super::follower_fetch::{FetchingReplica, FollowerClaim};
use super::follower_reads::FollowerReadCheck;
use super::purgatory::DelayedFetch;
use super::{
    FetchLimits, FetchPartition, FollowerReads, LeaderLinks, MetadataCache, Partition, PartitionFetchResult,
    PartitionView, ReplicationThrottles, log_error_code,
};
use crate::config::{Config, ThrottleSide};
#[cfg(test)]
use crate::platform::sim;
use crate::platform::{Signal, Wait, blocking};
use crate::protocol::ErrorCode;
use crate::remote::{Download, Miss, RemoteReader};
use crate::storage::{LogError, LogResult, ReadLimits};
use crate::types::{Isolation, LeaderEpoch, Offset};

/// A fetch waits for this many of its downloads. The others are looked at whenever one of these ends.
const MAX_AWAITED_DOWNLOADS: usize = 16;
/// How long a fetch that has met a damaged object in the store waits before it looks again.
const DAMAGED_OBJECT_WAIT: Duration = Duration::from_secs(1);

/// Decides whether a consumer may read the topic with this name. It is asked again at each read, because the
/// ACLs can change while a fetch waits.
pub type TopicAuthorizer = Arc<dyn Fn(&str) -> Result<(), ErrorCode> + Send + Sync>;

/// Reads this broker's replicas for fetches.
#[derive(Debug)]
pub struct PartitionReader {
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    throttles: Arc<ReplicationThrottles>,
    leader_links: Arc<LeaderLinks>,
    remote: Option<Arc<RemoteReader>>,
}

/// What stays the same each time that one fetch reads its partitions.
#[derive(Clone)]
struct ReadOptions {
    isolation: Isolation,
    max_bytes: usize,
    /// `None` for a consumer.
    follower: Option<FetchingReplica>,
    /// `None` if no topic could be refused.
    authorizer: Option<TopicAuthorizer>,
    /// `None` if only a leader may serve the fetch.
    follower_reads: Option<FollowerReads>,
}

/// The replica on this broker that a fetch asks for.
#[derive(Clone, Copy)]
struct RequestedReplica<'a> {
    partition: &'a Arc<Partition>,
    is_leader: bool,
}

impl ReadOptions {
    fn find<'a>(
        &self,
        view: &'a PartitionView,
        request: &FetchPartition,
    ) -> Result<RequestedReplica<'a>, ErrorCode> {
        match request.find(view) {
            Err(code @ ErrorCode::NotLeaderOrFollower) if self.follower_reads.is_some() => {
                let partition = view.local_partition(request.topic_name(view).ok_or(code)?, request.index)?;
                Ok(RequestedReplica { partition, is_leader: false })
            }
            found => found.map(|partition| RequestedReplica { partition, is_leader: true }),
        }
    }
}

impl PartitionReader {
    pub fn new(
        config: Arc<Config>,
        metadata_cache: Arc<MetadataCache>,
        throttles: Arc<ReplicationThrottles>,
        leader_links: Arc<LeaderLinks>,
        remote: Option<Arc<RemoteReader>>,
    ) -> Arc<Self> {
        Arc::new(Self { config, metadata_cache, throttles, leader_links, remote })
    }

    /// Reads or waits for a consumer, and returns one result for each of `requested`, in that order. Raising
    /// `stop_waiting` ends the wait early.
    pub async fn fetch_for_consumer(
        self: &Arc<Self>,
        requested: &Arc<[FetchPartition]>,
        limits: FetchLimits,
        isolation: Isolation,
        authorizer: Option<TopicAuthorizer>,
        follower_reads: Option<FollowerReads>,
        stop_waiting: &Signal,
    ) -> Vec<PartitionFetchResult> {
        let options = ReadOptions {
            isolation,
            max_bytes: limits.max_bytes,
            follower: None,
            authorizer,
            follower_reads,
        };
        let results = self.read_or_wait(requested, limits, &options, stop_waiting).await;
        count_sent_bytes(&self.metadata_cache.view(), requested, &results);
        results
    }

    /// Records a follower's progress, and then reads or waits for it as [`Self::fetch_for_consumer`] does. A
    /// follower reads up to the log end offset. The caller must have checked that the client may act as a
    /// broker.
    pub async fn fetch_for_follower(
        self: &Arc<Self>,
        requested: &Arc<[FetchPartition]>,
        limits: FetchLimits,
        claim: &FollowerClaim,
        stop_waiting: &Signal,
    ) -> Vec<PartitionFetchResult> {
        let view = self.metadata_cache.view();
        let follower = FetchingReplica::verify(claim, &view);
        follower.record_progress(&view, requested, Instant::now().into_std());
        drop(view);
        let options = ReadOptions {
            isolation: Isolation::Replica,
            max_bytes: limits.max_bytes,
            follower: Some(follower),
            authorizer: None,
            follower_reads: None,
        };
        self.read_or_wait(requested, limits, &options, stop_waiting).await
    }

    async fn read_or_wait(
        self: &Arc<Self>,
        requested: &Arc<[FetchPartition]>,
        limits: FetchLimits,
        options: &ReadOptions,
        stop_waiting: &Signal,
    ) -> Vec<PartitionFetchResult> {
        if limits.min_bytes == 0 {
            for (_, partition) in self.find_partitions(requested, options) {
                // A follower has no sync to wait for. If a leader's fails, the read below reports the error.
                let _ = partition.await_sync_if_sole_isr_member().await;
            }
        }
        let mut watch = None::<DelayedFetch>;
        let mut is_time_up = false;
        let mut download_deadline = None;
        let mut damaged = BTreeSet::new();
        loop {
            let mut results = self.read_all(requested, options).await;
            // While a missing or damaged object is tried again, its error stands.
            for (position, result) in results.iter_mut().enumerate().filter(|(_, it)| it.download.is_some()) {
                if damaged.contains(&position) {
                    result.error = Some(ErrorCode::KafkaStorageError);
                } else if result.error.is_some() {
                    damaged.insert(position);
                }
            }
            let bytes: usize = results.iter().map(PartitionFetchResult::record_bytes).sum();
            let is_urgent = results.iter().any(PartitionFetchResult::is_urgent);
            let downloads = results.iter().filter_map(|result| result.download.clone());
            let downloads: Vec<_> = downloads.take(MAX_AWAITED_DOWNLOADS).collect();
            // Records that are at hand never wait for the store.
            let has_enough = bytes >= limits.min_bytes && (bytes > 0 || downloads.is_empty());
            if has_enough || is_urgent || is_time_up || results.is_empty() {
                let throttled = results.iter().filter(|result| result.is_throttled);
                if let bytes @ 1.. = throttled.map(PartitionFetchResult::record_bytes).sum() {
                    self.throttles.leader.spend(bytes);
                }
                return results;
            }
            let Some(watch) = &watch else {
                // Records may have arrived between the read and the start of the watch, so read again before
                // waiting.
                let partitions = self.find_partitions(requested, options);
                watch = Some(DelayedFetch::new(partitions, options.follower.is_some()));
                continue;
            };
            let sizes = results.into_iter().map(|result| result.record_bytes()).collect();
            let deadline = match self.remote.as_ref().filter(|_| bytes == 0 && !downloads.is_empty()) {
                Some(remote) => *download_deadline
                    .get_or_insert_with(|| limits.deadline.max(Instant::now() + remote.config().fetch_wait)),
                None => limits.deadline,
            };
            let any_download = async { select_all(downloads.iter().map(|it| Box::pin(it.finished()))).await };
            is_time_up = tokio::select! {
                biased;
                () = stop_waiting.raised() => true,
                () = tokio::time::sleep_until(deadline) => true,
                _ = any_download, if !downloads.is_empty() => false,
                () = self.await_min_bytes(requested, options, watch, sizes, limits.min_bytes) => false,
            };
        }
    }

    /// The requested partitions that this broker may serve, each with its position in `requested`.
    fn find_partitions(
        &self,
        requested: &[FetchPartition],
        options: &ReadOptions,
    ) -> Vec<(usize, Arc<Partition>)> {
        let view = self.metadata_cache.view();
        let positions = requested.iter().enumerate();
        positions
            .filter_map(|(position, request)| {
                Some((position, options.find(&view, request).ok()?.partition.clone()))
            })
            .collect()
    }

    /// Resolves once the partitions seem to hold `min_bytes` between them. `sizes` has the bytes that each
    /// held at the last read, so that only the partitions that change need to be read again.
    async fn await_min_bytes(
        self: &Arc<Self>,
        requested: &[FetchPartition],
        options: &ReadOptions,
        watch: &DelayedFetch,
        mut sizes: Vec<usize>,
        min_bytes: usize,
    ) {
        let mut bytes: usize = sizes.iter().sum();
        loop {
            let positions = watch.changed().await;
            if min_bytes <= 1 {
                return;
            }
            let changed = positions.iter().map(|position| requested[*position].clone()).collect();
            for (position, result) in positions.into_iter().zip(self.read_all(&changed, options).await) {
                bytes = bytes - sizes[position] + result.record_bytes();
                sizes[position] = result.record_bytes();
                if bytes >= min_bytes || result.is_urgent() {
                    return;
                }
            }
        }
    }

    async fn read_all(
        self: &Arc<Self>,
        requested: &Arc<[FetchPartition]>,
        options: &ReadOptions,
    ) -> Vec<PartitionFetchResult> {
        if let Some(results) = self.try_read_all(requested, options, Wait::Never) {
            return results;
        }
        let reader = self.clone();
        let requested = requested.clone();
        let options = options.clone();
        blocking(move || {
            reader.try_read_all(&requested, &options, Wait::Allowed).expect("this thread may wait")
        })
        .await
    }

    /// Reads the partitions in order, until `max_bytes` is used up. Returns `None` if a read would have to
    /// wait for the disk and `wait` forbids that.
    fn try_read_all(
        &self,
        requested: &[FetchPartition],
        options: &ReadOptions,
        wait: Wait,
    ) -> Option<Vec<PartitionFetchResult>> {
        let view = self.metadata_cache.view();
        let fetch_wait = self.config.broker.replica_fetch_wait;
        let follower_reads = options
            .follower_reads
            .as_ref()
            .map(|terms| FollowerReadCheck::new(terms, &view, &self.leader_links, fetch_wait));
        let follower_reads = follower_reads.as_ref();
        let mut total_bytes = 0;
        let mut throttled_bytes = 0;
        let read_one = |request: &FetchPartition| {
            if let Some(authorize) = &options.authorizer
                && let Some(Err(code)) = request.topic_name(&view).map(|name| authorize(name))
            {
                return Some(PartitionFetchResult::failed(code));
            }
            let refuse = |code: ErrorCode| PartitionFetchResult {
                preferred_read_replica: follower_reads.and_then(|it| it.leader_to_return_to(request, code)),
                ..failed_with_leader(&view, request, code)
            };
            let RequestedReplica { partition, is_leader } = match options.find(&view, request) {
                Ok(replica) => replica,
                Err(code) => return Some(refuse(code)),
            };
            let check = || -> Result<(), ErrorCode> {
                if let Some(follower_reads) = follower_reads.filter(|_| !is_leader) {
                    return follower_reads.check_follower(partition, request);
                }
                partition.check_leader_epoch(request.current_leader_epoch.max(LeaderEpoch::NONE))?;
                options
                    .follower
                    .map_or(Ok(()), |follower| follower.check_is_replica(&view, partition, request))
            };
            if let Err(code) = check() {
                return Some(refuse(code));
            }
            if is_leader
                && let Some(follower) =
                    follower_reads.and_then(|it| it.preferred_follower(partition, request))
                && let Ok(offsets) = partition.log.offsets()
            {
                return Some(PartitionFetchResult {
                    offsets: Some(offsets),
                    preferred_read_replica: Some(follower),
                    ..PartitionFetchResult::default()
                });
            }
            let rate = options
                .follower
                .and_then(|follower| view.throttle_rate(ThrottleSide::Leader, partition, follower.node));
            let allowance = rate.map_or(usize::MAX, |rate| {
                self.throttles
                    .leader
                    .allowance(rate, Instant::now().into_std())
                    .saturating_sub(throttled_bytes)
            });
            let limits = ReadLimits {
                isolation: options.isolation,
                max_bytes: request
                    .max_bytes
                    .min(options.max_bytes.saturating_sub(total_bytes))
                    .min(allowance),
                min_one_batch: total_bytes == 0 && allowance > 0,
            };
            #[cfg(test)]
            let limits = match !is_leader && sim::is_planted(sim::Bug::ReadPastFollowerHighWatermark) {
                true => ReadLimits { isolation: Isolation::Replica, ..limits },
                false => limits,
            };
            let result = match read_partition(partition, request, limits, wait) {
                Err(LogError::WouldBlock) if wait == Wait::Never => return None,
                // A consumer that no leader has sent here takes this broker for the leader, and would reset its
                // position. The real leader may have the offset.
                Err(LogError::OutOfRange)
                    if !is_leader && follower_reads.is_some_and(|it| !it.has_rack()) =>
                {
                    refuse(ErrorCode::NotLeaderOrFollower)
                }
                // A follower can learn from its leader that records have left the disk, before its metadata shows
                // that they are tiered.
                Err(LogError::OutOfRange) if !is_leader && partition.may_be_tiered(request.fetch_offset) => {
                    refuse(ErrorCode::NotLeaderOrFollower)
                }
                Err(LogError::OutOfRange) => self.out_of_range(partition, options),
                Err(error @ LogError::Tiered) => PartitionFetchResult {
                    offsets: partition.log.offsets().ok(),
                    ..PartitionFetchResult::failed(log_error_code(&error))
                },
                Err(error) if !is_leader => refuse(log_error_code(&error)),
                read => read.unwrap_or_else(|error| PartitionFetchResult::failed(log_error_code(&error))),
            };
            // Check again: if the leader epoch ended during the read, the replica may have truncated what was
            // read.
            if let Err(code) = check() {
                return Some(refuse(code));
            }
            total_bytes += result.record_bytes();
            throttled_bytes += rate.map_or(0, |_| result.record_bytes());
            Some(PartitionFetchResult { is_throttled: rate.is_some(), ..result })
        };
        requested.iter().map(read_one).collect()
    }

    fn out_of_range(&self, partition: &Partition, options: &ReadOptions) -> PartitionFetchResult {
        if options.follower.is_some() {
            // The follower needs the leader's log start offset, so that it can start its log again from
            // there.
            let offsets = partition.log.offsets().ok();
            return PartitionFetchResult {
                offsets,
                ..PartitionFetchResult::failed(ErrorCode::OffsetOutOfRange)
            };
        }
        let disputed = partition.check_still_leader(self.config.broker.replica_fetch_wait).err();
        PartitionFetchResult::failed(disputed.unwrap_or(ErrorCode::OffsetOutOfRange))
    }
}

pub(super) fn read_partition(
    partition: &Partition,
    request: &FetchPartition,
    limits: ReadLimits,
    wait: Wait,
) -> LogResult<PartitionFetchResult> {
    if let diverging_epoch @ Some(_) = partition.diverging_epoch(request)? {
        let offsets = Some(partition.log.offsets()?);
        return Ok(PartitionFetchResult { offsets, diverging_epoch, ..PartitionFetchResult::default() });
    }
    let mut offset = request.fetch_offset;
    let read = loop {
        match partition.log.read(offset, limits, wait) {
            Err(LogError::Tiered) if limits.isolation != Isolation::Replica => {
                match read_tiered(partition, offset, limits)? {
                    ControlFlow::Break(result) => return Ok(result),
                    ControlFlow::Continue(after_gap) => offset = after_gap,
                }
            }
            read => break read?,
        }
    };
    let purges = (limits.isolation == Isolation::Replica).then(|| partition.log.purges());
    Ok(PartitionFetchResult {
        offsets: Some(read.offsets),
        records: read.records,
        purges: purges.filter(|purges| request.fetch_offset < purges.purged_to),
        aborted_transactions: read.aborted_txns,
        has_later_segment: read.has_later_segment,
        ..PartitionFetchResult::default()
    })
}

/// Reads records that have left the disk, as far as they have been downloaded. If `offset` is in a gap, returns the
/// offset from which to read instead.
fn read_tiered(
    partition: &Partition,
    offset: Offset,
    limits: ReadLimits,
) -> LogResult<ControlFlow<PartitionFetchResult, Offset>> {
    let offsets = partition.log.offsets()?;
    let mut result = PartitionFetchResult {
        offsets: Some(offsets),
        aborted_transactions: (limits.isolation == Isolation::ReadCommitted).then(Vec::new),
        ..PartitionFetchResult::default()
    };
    if limits.max_bytes == 0 && !limits.min_one_batch {
        return Ok(ControlFlow::Break(result));
    }
    match partition.read_tiered(offset..offsets.visible_end_offset(limits.isolation), limits) {
        Ok(read) if read.records.is_none() && read.empty_until > offset => {
            return Ok(ControlFlow::Continue(read.empty_until));
        }
        Ok(read) => {
            result.has_later_segment = read.records.is_some();
            result.records = read.records;
            result.aborted_transactions.iter_mut().for_each(|aborted| aborted.clone_from(&read.aborted_txns));
        }
        Err(Miss::Pending(download)) => result.download = Some(download),
        Err(Miss::Failed(_)) => {
            result = PartitionFetchResult::failed(ErrorCode::KafkaStorageError);
            result.download = Some(Download::NotBefore(Instant::now() + DAMAGED_OBJECT_WAIT));
        }
    }
    Ok(ControlFlow::Break(result))
}

fn failed_with_leader(
    view: &PartitionView,
    request: &FetchPartition,
    code: ErrorCode,
) -> PartitionFetchResult {
    let current_leader =
        request.topic_name(view).and_then(|name| view.leader_hint(name, request.index, code));
    PartitionFetchResult { current_leader, ..PartitionFetchResult::failed(code) }
}

fn count_sent_bytes(view: &PartitionView, requested: &[FetchPartition], results: &[PartitionFetchResult]) {
    for (request, result) in requested.iter().zip(results).filter(|(_, result)| result.record_bytes() > 0) {
        let topic = request.topic_name(view).and_then(|name| view.image.topics.get(name));
        if let Some(traffic) = topic.and_then(|topic| view.traffic(&topic.name)) {
            traffic.sent_bytes.fetch_add(result.record_bytes() as u64, Ordering::Relaxed);
        }
    }
}
