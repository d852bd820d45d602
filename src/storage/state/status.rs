//! Whether a log is in service, and which role and leader epoch may write to it.
//!
//! A log that has failed or is closed never returns to service. Only a new `Log::open` brings it back.

use std::sync::atomic::Ordering;

use crate::storage::partition_dir::PartitionDir;
use crate::storage::{LogError, LogResult};
use crate::types::LeaderEpoch;

/// The phase of a log's life, and its current writer.
#[derive(Debug)]
pub(in crate::storage) struct LogStatus {
    phase: LogPhase,
    writer: LogWriter,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum LogPhase {
    /// The log has never been written, or is still being loaded. An unused partition has no files, so it
    /// costs no fsync.
    Blank,
    Open,
    /// Appends must wait, because the next segment's files are being created or the log is being truncated.
    AppendsPaused,
    /// A write or an fsync failed, and the log is offline until it is opened again.
    Offline,
    Closed,
}

/// Which role may change the log, and in which leader epoch. Each change checks this under the lock that it
/// is made under, so a deposed leader cannot append after the log has been given another role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum LogWriter {
    Nobody,
    Leader(LeaderEpoch),
    Follower(LeaderEpoch),
}

/// How far the partition directory has come from being empty to having all of a log's files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum DirectoryState {
    /// The directory has no file at all, so its log may begin as a young one.
    Empty,
    /// The log is young, and neither `partition.metadata` nor the directory's name is durable.
    YoungUnsynced,
    /// The log is young, and has been synced in place.
    YoungSynced,
    /// The log has a checkpoint and its indexes, or is blank and gets them with its first segment.
    Complete,
}

impl DirectoryState {
    pub fn is_young(self) -> bool {
        matches!(self, Self::YoungUnsynced | Self::YoungSynced)
    }
}

impl LogStatus {
    pub(super) fn blank(writer: LogWriter) -> Self {
        Self { phase: LogPhase::Blank, writer }
    }

    pub fn writer(&self) -> LogWriter {
        self.writer
    }

    pub(super) fn is_follower(&self) -> bool {
        matches!(self.writer, LogWriter::Follower(_))
    }

    /// Whether the log has no files yet.
    pub fn is_blank(&self) -> bool {
        self.phase == LogPhase::Blank
    }

    /// Whether the log is in service and has an active segment, and no roll or truncation is under way.
    pub fn accepts_appends(&self) -> bool {
        self.phase == LogPhase::Open
    }

    /// Fails if the log is offline or closed.
    pub fn check_in_service(&self) -> LogResult<()> {
        match self.phase {
            LogPhase::Offline => Err(LogError::Offline),
            LogPhase::Closed => Err(LogError::Closed),
            LogPhase::Blank | LogPhase::Open | LogPhase::AppendsPaused => Ok(()),
        }
    }

    /// Makes appends wait for a roll or a truncation. The log must be in service, and the caller must hold
    /// the log's `rolling` lock until it lets appends go on.
    pub fn pause_appends(&mut self) {
        debug_assert!(self.check_in_service().is_ok(), "a failed or closed log must stay out of service");
        self.phase = LogPhase::AppendsPaused;
    }

    /// Undoes [`Self::pause_appends`], unless the log has failed or was closed in the meantime.
    pub fn resume_appends(&mut self) {
        if self.phase == LogPhase::AppendsPaused {
            self.phase = LogPhase::Open;
        }
    }

    /// Takes the log in `dir` offline because of `error`, and logs that once.
    pub fn fail(&mut self, dir: &PartitionDir, error: &LogError) {
        if self.fail_quietly(dir) {
            tracing::error!(
                "{} is offline, and comes back by itself once the disk works again: {error}",
                dir.path.display()
            );
        }
    }

    /// Takes the log in `dir` offline, and returns whether it was in service.
    pub fn fail_quietly(&mut self, dir: &PartitionDir) -> bool {
        let was_in_service = self.check_in_service().is_ok();
        if was_in_service {
            self.phase = LogPhase::Offline;
            dir.store.failure_count.fetch_add(1, Ordering::SeqCst);
        }
        was_in_service
    }

    pub(super) fn set_writer(&mut self, writer: LogWriter) {
        self.writer = writer;
    }

    /// Starts to accept appends, once the active segment's files exist.
    pub(super) fn open(&mut self) {
        debug_assert!(self.check_in_service().is_ok(), "a failed or closed log must stay out of service");
        self.phase = LogPhase::Open;
    }

    /// An offline log stays offline, so that its clients go on hearing of the disk error.
    pub(super) fn close(&mut self) {
        if self.phase != LogPhase::Offline {
            self.phase = LogPhase::Closed;
        }
    }
}
