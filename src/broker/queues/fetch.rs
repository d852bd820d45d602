//! Acquires records for one ShareFetch, and waits for them if there are none, like Kafka's `DelayedShareFetch`.
//!
//! A fetch that is woken for a partition, or that has taken records from it, wakes the group's next waiting fetch
//! unless it has seen that nothing is left. So an append wakes as many members as it has work for, and not all.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::select_all;
use tokio::time::Instant;

use super::manager::ShareManager;
use super::partition::{Attachment, SharePartition};
use super::session::ShareSession;
use crate::group::TopicIdPartition;
use crate::platform::{FileSlice, Signal, Wait, blocking, spawn};
use crate::protocol::ErrorCode;
use crate::records::BatchHeader;
use crate::remote::Miss;
use crate::replication::{PartitionView, log_error_code};
use crate::share::{AcquireMode, AcquiredRange, LogBatch, LogRead};
use crate::storage::{BatchesRead, LogError, LogResult, ReadLimits};
use crate::types::Offset;

/// How often a fetch looks again while it has found records, but fewer than its `min_bytes`.
const MIN_BYTES_POLL: Duration = Duration::from_millis(20);
/// How often a fetch whose time is up may still find a read taken by others, or with nothing to deliver.
const MAX_LATE_ATTEMPTS: usize = 16;

/// How much a ShareFetch wants, and how long it waits for that.
#[derive(Debug, Clone, Copy)]
pub struct ShareFetchLimits {
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub max_records: i64,
    pub mode: AcquireMode,
}

/// What a member has been given of one partition.
#[derive(Debug, Default)]
pub struct FetchedRecords {
    /// The batches that hold the acquired offsets. They may hold others too.
    pub batches: Vec<FileSlice>,
    pub acquired: Vec<AcquiredRange>,
}

impl FetchedRecords {
    pub fn bytes(&self) -> usize {
        self.batches.iter().map(|slice| slice.len).sum()
    }
}

/// Decides whether the client may read the topic with this name.
type Authorize<'a> = &'a (dyn Fn(&str) -> Result<(), ErrorCode> + Sync);
type Failures = Vec<(TopicIdPartition, ErrorCode)>;

/// One fetch in progress.
struct ShareFetch<'a> {
    session: &'a ShareSession,
    limits: ShareFetchLimits,
    deadline: Instant,
    records_left: i64,
    bytes: usize,
    fetched: Vec<(Arc<SharePartition>, FetchedRecords)>,
}

impl ShareManager {
    /// Returns the partitions that have records for the member or have failed. Raising `stop_waiting` ends the wait.
    pub async fn fetch(
        self: &Arc<Self>,
        session: &ShareSession,
        limits: ShareFetchLimits,
        authorize: Authorize<'_>,
        stop_waiting: &Signal,
    ) -> Vec<(TopicIdPartition, Result<FetchedRecords, ErrorCode>)> {
        let deadline = Instant::now() + limits.max_wait;
        let mut fetch = ShareFetch {
            session,
            limits,
            deadline,
            records_left: limits.max_records,
            bytes: 0,
            fetched: Vec::new(),
        };
        let mut woken_for = None::<Arc<SharePartition>>;
        let failures = loop {
            let (mut attachments, mut failures) = self.attach_partitions(session, authorize);
            let unattached = failures.len();
            let is_time_up = Instant::now() >= deadline;
            let is_stopped = stop_waiting.is_raised() || session.ended.is_raised();
            let is_short = !is_time_up && limits.min_bytes > 1 && fetch.finds_too_little(&attachments).await;
            for share in attachments.iter().map(|it| &it.0).filter(|_| !is_stopped && !is_short) {
                if fetch.records_left <= 0 || (fetch.bytes >= limits.max_bytes && fetch.bytes > 0) {
                    break;
                }
                match fetch.acquire_from(share).await {
                    Ok(()) => drop(woken_for.take_if(|woken| Arc::ptr_eq(woken, share))),
                    Err(code) => failures.push((share.key(), code)),
                }
            }
            woken_for.take().inspect(|share| share.has_records.notify_one());
            let must_move = failures.iter().any(|(_, code)| *code == ErrorCode::NotLeaderOrFollower);
            let has_only_failures = !failures.is_empty() && attachments.len() + unattached == failures.len();
            if !fetch.fetched.is_empty() || is_time_up || is_stopped || must_move || has_only_failures {
                break failures;
            }
            // A partition that has failed would wake this fetch again and again, with the wake-up that it passed on.
            let failed: HashSet<_> = failures.iter().map(|(key, _)| *key).collect();
            attachments.retain(|attachment| !failed.contains(&attachment.0.key()));
            let waits = attachments.iter().map(|attachment| Box::pin(attachment.0.has_records.notified()));
            tokio::select! {
                biased;
                () = stop_waiting.raised() => {}
                () = session.ended.raised() => {}
                () = tokio::time::sleep_until(if is_short { deadline.min(Instant::now() + MIN_BYTES_POLL) } else { deadline }) => {}
                position = async { select_all(waits).await.1 }, if !is_short && !attachments.is_empty() && limits.max_records > 0 => {
                    woken_for = Some(attachments[position].0.clone());
                }
            }
        };
        let mut results: Vec<_> = failures.into_iter().map(|(key, code)| (key, Err(code))).collect();
        results.append(&mut self.confirm(session, fetch.fetched).await);
        results
    }

    /// The session's share-partitions, from where the last fetch ended, and the partitions that cannot be read.
    fn attach_partitions(
        self: &Arc<Self>,
        session: &ShareSession,
        authorize: Authorize<'_>,
    ) -> (Vec<Arc<Attachment>>, Failures) {
        let view = self.metadata_cache.view();
        let mut attachments = Vec::new();
        let mut failures = Vec::new();
        let state = &mut *session.state.lock();
        for (key, slot) in
            state.partitions.iter_mut().filter(|(_, it)| !it.is_forgotten && !session.ended.is_raised())
        {
            match self.refresh_attachment(&view, session, *key, &mut slot.attachment, authorize) {
                Ok(()) => attachments.extend(slot.attachment.clone()),
                Err(code) => failures.push((*key, code)),
            }
        }
        let served = attachments.partition_point(|attachment| Some(attachment.0.key()) <= state.last_served);
        attachments.rotate_left(served);
        (attachments, failures)
    }

    fn refresh_attachment(
        self: &Arc<Self>,
        view: &PartitionView,
        session: &ShareSession,
        (topic_id, index): TopicIdPartition,
        attachment: &mut Option<Arc<Attachment>>,
        authorize: Authorize<'_>,
    ) -> Result<(), ErrorCode> {
        let retired = attachment.take_if(|attachment| attachment.0.check_is_current().is_err());
        let topic = view.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?;
        authorize(&topic.name)?;
        let partition = view.leader_partition(&topic.name, index)?;
        // The coordinator has heard of a later leader before this broker has.
        if retired.is_some_and(|it| {
            it.0.check_is_current() == Err(ErrorCode::NotLeaderOrFollower)
                && Arc::ptr_eq(&it.0.partition, partition)
                && partition.leader_epoch() == Ok(it.0.leader_epoch)
        }) {
            return Err(ErrorCode::NotLeaderOrFollower);
        }
        if attachment.is_none() {
            *attachment = self.attach(session.group_id(), partition)?.map(Arc::new);
        }
        Ok(())
    }

    /// Has the coordinator confirm that this broker still owns each replicated partition. The records of one that it
    /// does not confirm are taken back.
    async fn confirm(
        &self,
        session: &ShareSession,
        fetched: Vec<(Arc<SharePartition>, FetchedRecords)>,
    ) -> Vec<(TopicIdPartition, Result<FetchedRecords, ErrorCode>)> {
        let view = self.metadata_cache.view();
        let version_to_await = |share: &SharePartition| {
            let state = view.image.partition(&share.partition.name.topic, share.partition.name.partition);
            if state.is_some_and(|state| state.replicas.len() == 1) { 0 } else { share.force_write() }
        };
        let versions: Vec<u64> = fetched.iter().map(|(share, _)| version_to_await(share)).collect();
        let deadline = Instant::now() + self.config.broker.commit_timeout;
        let mut results = Vec::new();
        for ((share, records), version) in fetched.into_iter().zip(versions) {
            let confirmed = share.await_stored(version, deadline).await;
            // Locks may have expired while a slow coordinator was waited for.
            let is_held = share.with_window(|window, _, _| window.holds(session.holder, &records.acquired));
            if confirmed.is_err() || session.ended.is_raised() || !is_held.is_some_and(|(is_held, _)| is_held)
            {
                share.with_window(|window, _, _| window.undo(session.holder, &records.acquired));
                results.extend(
                    (confirmed == Err(ErrorCode::NotLeaderOrFollower))
                        .then(|| (share.key(), Err(ErrorCode::NotLeaderOrFollower))),
                );
                continue;
            }
            if let Some(traffic) = view.traffic(&share.partition.name.topic) {
                traffic.sent_bytes.fetch_add(records.bytes() as u64, Ordering::Relaxed);
            }
            session.state.lock().last_served = Some(share.key());
            results.push((share.key(), Ok(records)));
        }
        results
    }
}

impl ShareFetch<'_> {
    /// Whether there are records, but too few to be worth a response yet.
    async fn finds_too_little(&self, attachments: &[Arc<Attachment>]) -> bool {
        let mut bytes = 0;
        let mut offsets = 0;
        for attachment in attachments {
            if let Ok(Some((wanted, read))) = self.read_next(&attachment.0).await {
                bytes += read.records.map_or(0, |records| records.len);
                offsets += read.headers.last().map_or(0, |last| last.next_offset() - wanted.start);
            }
            if bytes >= self.limits.min_bytes.min(self.limits.max_bytes) || offsets >= self.limits.max_records
            {
                return false;
            }
        }
        bytes > 0
    }

    /// Reads the batches that the member would get next, and returns them with the offsets that were asked for.
    async fn read_next(
        &self,
        share: &Arc<SharePartition>,
    ) -> Result<Option<(Range<Offset>, BatchesRead)>, ErrorCode> {
        loop {
            let offsets = share.partition.offsets().map_err(|error| log_error_code(&error))?;
            // The offsets must be those of this leader epoch, because the window finishes what lies before them.
            share.check_is_current()?;
            let plan = share.with_window(|window, settings, _| {
                let log = offsets.log_start_offset..offsets.visible_end_offset(settings.isolation);
                Some((window.plan_read(log, self.records_left, &settings.rules)?, settings.isolation))
            });
            let Some((Some((wanted, isolation)), _)) = plan else { return Ok(None) };
            let max_bytes = self.limits.max_bytes.saturating_sub(self.bytes);
            let limits = ReadLimits { isolation, max_bytes, min_one_batch: self.bytes == 0 };
            match read_batches(share, wanted.clone(), limits).await {
                // Retention has moved the log's start meanwhile.
                Err(LogError::OutOfRange) => {}
                Err(LogError::Tiered) => {
                    return Ok(read_tiered(share, wanted.clone(), limits)?.map(|read| (wanted, read)));
                }
                Err(error) => return Err(log_error_code(&error)),
                // If the leader epoch ended during the read, the replica may have truncated what was read.
                Ok(read) => return share.check_is_current().map(|()| Some((wanted, read))),
            }
        }
    }

    /// Acquires what it can from one share-partition, and wakes the next fetch if records may be left.
    async fn acquire_from(&mut self, share: &Arc<SharePartition>) -> Result<(), ErrorCode> {
        for attempt in 0.. {
            let (wanted, read) = match self.read_next(share).await {
                Ok(Some(read)) => read,
                // The successor of a share-partition whose progress has been reset is loaded for the next look.
                Ok(None) | Err(ErrorCode::FencedStateEpoch) => return Ok(()),
                Err(code) => return Err(code),
            };
            let batches = read.headers.iter().map(|header| LogBatch {
                offsets: header.base_offset.0..header.next_offset().0,
                is_deliverable: header.record_count > 0 && !is_aborted(header, &read),
            });
            let log =
                LogRead { from: wanted.start, empty_until: read.empty_until, batches: batches.collect() };
            let offsets = share.partition.offsets().map_err(|error| log_error_code(&error))?;
            let acquisition = share.with_window(|window, settings, now| {
                let wanted = (self.records_left, self.limits.mode);
                let acquired = window.acquire(self.session.holder, &log, wanted, now, &settings.rules);
                (
                    acquired,
                    window.may_deliver(offsets.visible_end_offset(settings.isolation), &settings.rules),
                )
            });
            let Some(((acquired, may_have_more), _)) = acquisition else { return Ok(()) };
            let does_not_fit = log.batches.is_empty() && log.empty_until == log.from;
            let is_late = attempt >= MAX_LATE_ATTEMPTS && Instant::now() >= self.deadline;
            if acquired.is_empty() && !does_not_fit && !is_late {
                tokio::task::yield_now().await;
                continue;
            }
            if may_have_more && !(does_not_fit && self.bytes == 0) {
                share.has_records.notify_one();
            }
            if !acquired.is_empty() {
                let records = FetchedRecords { batches: slices_holding(&acquired, read), acquired };
                self.records_left -=
                    records.acquired.iter().map(|it| it.offsets.end - it.offsets.start).sum::<i64>();
                self.bytes += records.bytes();
                self.fetched.push((share.clone(), records));
            }
            break;
        }
        Ok(())
    }
}

/// Reads on this thread if the page cache has the batches, and otherwise on a blocking one.
async fn read_batches(
    share: &SharePartition,
    offsets: Range<Offset>,
    limits: ReadLimits,
) -> LogResult<BatchesRead> {
    match share.partition.read_batches(offsets.clone(), limits, Wait::Never) {
        Err(LogError::WouldBlock) => {
            let partition = share.partition.clone();
            blocking(move || partition.read_batches(offsets, limits, Wait::Allowed)).await
        }
        read => read,
    }
}

/// Reads batches that have left the disk. If they have not been downloaded yet, returns `None`, and wakes a waiting fetch
/// when they have.
fn read_tiered(
    share: &Arc<SharePartition>,
    offsets: Range<Offset>,
    limits: ReadLimits,
) -> Result<Option<BatchesRead>, ErrorCode> {
    match share.partition.read_tiered(offsets, limits) {
        Ok(read) => Ok(Some(read)),
        Err(Miss::Failed(_)) => Err(ErrorCode::KafkaStorageError),
        Err(Miss::Pending(download)) => {
            if !share.awaits_download.swap(true, Ordering::SeqCst) {
                let share = share.clone();
                spawn(async move {
                    download.finished().await;
                    share.awaits_download.store(false, Ordering::SeqCst);
                    share.has_records.notify_one();
                });
            }
            Ok(None)
        }
    }
}

/// Whether a batch has records of an aborted transaction that the read knows of. A marker is never one.
fn is_aborted(header: &BatchHeader, read: &BatchesRead) -> bool {
    header.is_transactional()
        && read.aborted_txns.iter().any(|aborted| {
            aborted.producer_id == header.producer.id
                && (aborted.first_offset..aborted.marker_offset).contains(&header.base_offset)
        })
}

/// The parts of a read whose batches hold acquired offsets.
fn slices_holding(acquired: &[AcquiredRange], read: BatchesRead) -> Vec<FileSlice> {
    let Some(records) = read.records else { return Vec::new() };
    let mut slices: Vec<FileSlice> = Vec::new();
    let mut position = records.position;
    for header in &read.headers {
        let next = acquired.get(acquired.partition_point(|range| range.offsets.end <= header.base_offset.0));
        if next.is_some_and(|range| range.offsets.start <= header.last_offset().0) {
            match slices.last_mut() {
                Some(last) if last.position + last.len as u64 == position => last.len += header.size(),
                _ => slices.push(FileSlice { file: records.file.clone(), position, len: header.size() }),
            }
        }
        position += header.size() as u64;
    }
    slices
}
