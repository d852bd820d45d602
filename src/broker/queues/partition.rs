//! One share group's window in one partition, for one leader epoch and one ownership of the stored progress.
//!
//! Every change to the window goes through [`SharePartition::with_window`], which wakes whoever must act on it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::config::{Config, GroupConfig};
use crate::group::{LoadedShareState, ShareStateChange, TopicIdPartition};
use crate::metadata::Feature;
use crate::platform::{Limit, Now};
use crate::protocol::ErrorCode;
use crate::replication::{MetadataCache, Partition, ShareWatch};
use crate::share::{DeliveryRules, Window};
use crate::types::{Id, Isolation, LeaderEpoch, Offset};

pub(in crate::broker) struct SharePartition {
    pub group_id: Arc<str>,
    pub partition: Arc<Partition>,
    pub leader_epoch: LeaderEpoch,
    /// Where the group's fetches wait. One is woken when there may be records, and wakes the next if it leaves some.
    pub(super) has_records: Arc<Notify>,
    /// Whether a task waits for a download from tiered storage, to notify `has_records` afterwards.
    pub awaits_download: AtomicBool,
    /// These three wake the parts of the share-partition's task.
    pub(super) has_changes: Notify,
    pub(super) has_new_deadline: Notify,
    pub(super) has_dead_letters: Notify,
    /// The last version that the coordinator has committed. An error means that this share-partition is retired:
    /// its locks are void, and another one must be loaded.
    stored: watch::Sender<Result<u64, ErrorCode>>,
    /// The same version, which is still known after retirement.
    last_stored: AtomicU64,
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    inner: Mutex<Inner>,
    _watch: ShareWatch,
}

/// Keeps a share-partition loaded for a session, until it is dropped.
pub(super) struct Attachment(pub Arc<SharePartition>);

impl Drop for Attachment {
    fn drop(&mut self) {
        self.0.detach();
    }
}

struct Inner {
    /// The window, and the id under which it is stored. It is `None` until the progress has been loaded.
    loaded: Option<(Window, Id)>,
    /// How many writes have been asked for only to confirm the ownership.
    forced_writes: u64,
    sessions: usize,
    /// The group's settings, and the index of the metadata image that they are from.
    settings: Option<(u64, ShareSettings)>,
    memory: Limit,
}

/// The settings that a fetch from a share-partition follows.
#[derive(Debug, Clone, Copy)]
pub(in crate::broker) struct ShareSettings {
    pub rules: DeliveryRules,
    pub isolation: Isolation,
}

impl Inner {
    /// A number that rises with each reason for a write.
    fn version(&self) -> u64 {
        self.loaded.as_ref().map_or(0, |(window, _)| window.changes() + self.forced_writes)
    }
}

impl SharePartition {
    /// The memory of a share-partition and its task, without the window.
    pub(super) const FIXED_BYTES: usize = 8192;

    pub(super) fn new(
        config: Arc<Config>,
        metadata_cache: Arc<MetadataCache>,
        mut memory: Limit,
        group_id: Arc<str>,
        partition: Arc<Partition>,
        leader_epoch: LeaderEpoch,
    ) -> Arc<Self> {
        let has_records = Arc::<Notify>::default();
        memory.set_held(Self::FIXED_BYTES);
        Arc::new(Self {
            _watch: ShareWatch::new(partition.clone(), has_records.clone()),
            group_id,
            partition,
            leader_epoch,
            has_records,
            awaits_download: AtomicBool::new(false),
            has_changes: Notify::new(),
            has_new_deadline: Notify::new(),
            has_dead_letters: Notify::new(),
            stored: watch::Sender::new(Ok(0)),
            last_stored: AtomicU64::new(0),
            config,
            metadata_cache,
            inner: Mutex::new(Inner { loaded: None, forced_writes: 0, sessions: 0, settings: None, memory }),
        })
    }

    pub(super) fn key(&self) -> TopicIdPartition {
        (self.partition.topic_id, self.partition.name.partition)
    }

    pub(super) fn group_config(&self) -> GroupConfig {
        self.metadata_cache.view().image.group_config(&self.config, &self.group_id)
    }

    /// Fails if the share-partition has been retired. If its leader epoch has ended, it is retired now.
    pub fn check_is_current(&self) -> Result<(), ErrorCode> {
        if self.partition.leader_epoch() != Ok(self.leader_epoch) {
            self.retire(ErrorCode::NotLeaderOrFollower);
        }
        self.stored.borrow().map(drop)
    }

    /// Runs `work` on the window, after releasing the locks that have expired. Returns its result, and the version
    /// that must be stored before a client may hear of it. It is `None` while the progress is being loaded.
    pub fn with_window<T>(
        &self,
        work: impl FnOnce(&mut Window, &ShareSettings, Instant) -> T,
    ) -> Option<(T, u64)> {
        let now = Now::read().instant;
        let inner = &mut *self.inner.lock();
        let settings = self.settings(inner);
        let (window, _) = inner.loaded.as_mut()?;
        let changes = window.changes();
        let next_expiry = window.next_expiry();
        let had_available = window.may_have_available();
        let had_room = window.room(&settings.rules) > 0;

        window.expire_locks(now, &settings.rules);
        let result = work(window, &settings, now);

        if window.changes() != changes {
            self.has_changes.notify_one();
            if window.may_have_dead_letters() {
                self.has_dead_letters.notify_one();
            }
        }
        if window.next_expiry().is_some_and(|next| next_expiry.is_none_or(|before| next < before)) {
            self.has_new_deadline.notify_one();
        }
        if (window.may_have_available() && !had_available) || (window.room(&settings.rules) > 0 && !had_room)
        {
            self.has_records.notify_one();
        }
        inner.memory.set_held(Self::FIXED_BYTES + window.memory_bytes());
        Some((result, inner.version()))
    }

    fn settings(&self, inner: &mut Inner) -> ShareSettings {
        let image = &self.metadata_cache.view().image;
        inner.settings.take_if(|(index, _)| *index != image.index);
        let (_, mut settings) = *inner.settings.get_or_insert_with(|| {
            let config = image.group_config(&self.config, &self.group_id);
            let rules = DeliveryRules {
                lock_duration: config.record_lock_duration,
                delivery_count_limit: config.delivery_count_limit.min(100) as u8,
                max_record_locks: config.max_record_locks,
                allows_renewal: config.allows_renewal,
                has_dead_letters: config.dead_letter_topic().is_some()
                    && image.feature_level(Feature::SHARE) >= 2,
            };
            (image.index, ShareSettings { rules, isolation: config.share_isolation })
        });
        // At the limit, a window takes another batch only when it is empty. So every queue still moves.
        if !inner.memory.admits_one("more records in flight") {
            settings.rules.max_record_locks = 1;
        }
        settings
    }

    /// Asks for a write even if nothing has changed, and returns its version. That write succeeds only if this
    /// share-partition still owns the stored progress.
    pub(super) fn force_write(&self) -> u64 {
        let mut inner = self.inner.lock();
        inner.forced_writes += 1;
        self.has_changes.notify_one();
        inner.version()
    }

    /// Waits until the coordinator has committed `version`. After REQUEST_TIMED_OUT it may still do so.
    pub async fn await_stored(&self, version: u64, deadline: tokio::time::Instant) -> Result<(), ErrorCode> {
        let mut stored = self.stored.subscribe();
        let committed = stored.wait_for(|stored| !stored.is_ok_and(|stored| stored < version));
        let committed =
            tokio::time::timeout_at(deadline, committed).await.map_err(|_| ErrorCode::RequestTimedOut)?;
        committed.expect("the sender is borrowed").map(drop)
    }

    /// As [`Self::await_stored`], but it also succeeds if the share-partition has retired since the commit. One does so
    /// as soon as the acknowledgements that close its last session are stored.
    pub async fn await_acknowledged(
        &self,
        version: u64,
        deadline: tokio::time::Instant,
    ) -> Result<(), ErrorCode> {
        let outcome = self.await_stored(version, deadline).await;
        if self.last_stored.load(Ordering::Acquire) >= version { Ok(()) } else { outcome }
    }

    /// Starts to serve the loaded progress. What it says about records that the log has lost since is dropped,
    /// because the records that take their offsets must be delivered. Those have a later leader epoch.
    pub(super) fn set_loaded(
        &self,
        LoadedShareState { owner, written_in, snapshot }: LoadedShareState,
        log_end_offset: Offset,
    ) {
        let epoch_end = self.partition.end_offset_for_epoch(written_in);
        let end_offset = epoch_end.map_or(log_end_offset, |(_, end)| end.min(log_end_offset));
        let kept = snapshot.truncated(end_offset);
        if kept != snapshot && written_in != LeaderEpoch::NONE {
            tracing::warn!(
                "share group {:?} goes back to offset {end_offset} of {}, because the log has lost records that the \
                 group had read",
                self.group_id,
                self.partition.name
            );
        }
        let mut inner = self.inner.lock();
        inner.loaded = Some((Window::new(&kept), owner));
        inner.forced_writes += u64::from(kept != snapshot);
        self.has_records.notify_one();
    }

    /// The write that would bring the stored progress up to date, with its version, if one is needed.
    pub(super) fn next_write(&self) -> Option<(ShareStateChange, u64)> {
        let inner = self.inner.lock();
        let version = inner.version();
        let (window, owner) =
            inner.loaded.as_ref().filter(|_| self.stored.borrow().is_ok_and(|stored| stored < version))?;
        Some((ShareStateChange::Write(*owner, version, window.snapshot()), version))
    }

    pub(super) fn set_stored(&self, version: u64) {
        self.last_stored.store(version, Ordering::Release);
        self.stored.send_modify(|stored| *stored = stored.map(|_| version));
    }

    /// Ends the share-partition's service. Whoever waits on it gets `code`, or looks for its successor.
    pub(super) fn retire(&self, code: ErrorCode) {
        if self
            .stored
            .send_if_modified(|stored| stored.is_ok() && std::mem::replace(stored, Err(code)).is_ok())
        {
            self.has_records.notify_waiters();
            self.has_records.notify_one();
            self.has_changes.notify_one();
        }
    }

    /// Retires the share-partition if no session has it, and nothing waits to be written. Returns whether it is
    /// retired. The caller must keep sessions from attaching meanwhile.
    pub(super) fn retire_if_idle(&self) -> bool {
        let inner = self.inner.lock();
        let has_dead_letters =
            inner.loaded.as_ref().is_some_and(|(window, _)| window.may_have_dead_letters());
        let stored = *self.stored.borrow();
        let is_idle =
            inner.sessions == 0 && !has_dead_letters && stored.is_ok_and(|stored| stored >= inner.version());
        if is_idle {
            self.retire(ErrorCode::FencedStateEpoch);
        }
        is_idle || stored.is_err()
    }

    /// Whether [`Self::retire_if_idle`] is worth trying.
    pub(super) fn may_be_done(&self) -> bool {
        self.inner.lock().sessions == 0 || self.stored.borrow().is_err()
    }

    pub(super) fn attach(&self) {
        self.inner.lock().sessions += 1;
    }

    pub(super) fn detach(&self) {
        let mut inner = self.inner.lock();
        inner.sessions -= 1;
        if inner.sessions == 0 {
            self.has_changes.notify_one();
        }
    }
}
