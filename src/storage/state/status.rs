//! Whether a log is in service, and which role and leader epoch may write to it.
//!
//! A log that has failed or is closed never returns to service. Only a new `Log::open` brings it back.

use crate::storage::folder::Folder;
use crate::storage::{LogError, LogResult};
use crate::types::LeaderEpoch;

/// The phase of a log's life, and its current writer.
#[derive(Debug)]
pub(in crate::storage) struct LogStatus {
    phase: Phase,
    writer: Writer,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The log has never been written, or is still being loaded. An unused partition has no files, so it
    /// costs no fsync.
    Blank,
    Open,
    /// Appends must wait, because the next segment's files are being created or the log is being truncated.
    Rolling,
    /// A write or an fsync failed, and the log is offline until the broker restarts.
    Failed,
    Closed,
}

/// Which role may change the log, and in which leader epoch. Each change checks this under the lock that it
/// is made under, so a deposed leader cannot append after the log has been given another role.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) enum Writer {
    Nobody,
    Leader(LeaderEpoch),
    Follower(LeaderEpoch),
}

impl LogStatus {
    pub(super) fn blank(writer: Writer) -> Self {
        Self { phase: Phase::Blank, writer }
    }

    pub fn writer(&self) -> Writer {
        self.writer
    }

    pub(super) fn is_follower(&self) -> bool {
        matches!(self.writer, Writer::Follower(_))
    }

    /// Whether the log has no files yet.
    pub fn is_blank(&self) -> bool {
        self.phase == Phase::Blank
    }

    /// Whether the log is in service and has an active segment, and no roll or truncation is under way.
    pub fn accepts_appends(&self) -> bool {
        self.phase == Phase::Open
    }

    /// Fails if the log is offline or closed.
    pub fn check_in_service(&self) -> LogResult<()> {
        match self.phase {
            Phase::Failed => Err(LogError::Failed),
            Phase::Closed => Err(LogError::Closed),
            Phase::Blank | Phase::Open | Phase::Rolling => Ok(()),
        }
    }

    /// Makes appends wait for a roll or a truncation. The log must be in service, and the caller must hold
    /// the log's `rolling` lock until it lets appends go on.
    pub fn pause_appends(&mut self) {
        debug_assert!(self.check_in_service().is_ok(), "a failed or closed log must stay out of service");
        self.phase = Phase::Rolling;
    }

    /// Undoes [`Self::pause_appends`], unless the log has failed or was closed in the meantime.
    pub fn resume_appends(&mut self) {
        if self.phase == Phase::Rolling {
            self.phase = Phase::Open;
        }
    }

    /// Takes the log in `dir` offline because of `error`, and logs that once.
    pub fn fail(&mut self, dir: &Folder, error: &LogError) {
        if !matches!(self.phase, Phase::Failed | Phase::Closed) {
            tracing::error!("{} is offline until the next start: {error}", dir.path.display());
            self.phase = Phase::Failed;
        }
    }

    pub(super) fn set_writer(&mut self, writer: Writer) {
        self.writer = writer;
    }

    /// Starts to accept appends, once the active segment's files exist.
    pub(super) fn open(&mut self) {
        debug_assert!(self.check_in_service().is_ok(), "a failed or closed log must stay out of service");
        self.phase = Phase::Open;
    }

    pub(super) fn close(&mut self) {
        self.phase = Phase::Closed;
    }
}
