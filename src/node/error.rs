//! Why a broker did not start, or did not stop cleanly.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::config::{Address, ConfigError};
use crate::platform::{DiskError, shell_word, sys};
use crate::quorum::QuorumError;
use crate::storage::DataDirError;

/// Why a broker did not start, or did not stop cleanly. It displays as one line, with the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<Cause>);

#[derive(Debug, thiserror::Error)]
pub(super) enum Cause {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Security(String),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("cannot use {error}; as root, and on the host if it is a mounted directory, run: {remedy}")]
    Forbidden { error: DiskError, remedy: String },
    #[error(transparent)]
    Quorum(Arc<QuorumError>),
    #[error(
        "cannot listen on {address}: {error}; choose a free port on an address of this machine with {flag}"
    )]
    Bind { address: Address, flag: &'static str, error: io::Error },
    #[error("cannot start threads: {0}; raise the limits on processes and open files")]
    Threads(io::Error),
    #[error("{0} partition(s) could not be synced; see the log, and check the disk before the next start")]
    Unsynced(usize),
}

impl Error {
    /// Whether the node found its directory to be an old copy. It has then given that a new id, and is to start again.
    pub(crate) fn calls_for_restart(&self) -> bool {
        matches!(&*self.0, Cause::Quorum(error) if matches!(**error, QuorumError::Outdated))
    }
}

impl Cause {
    pub fn of_data_dir(error: DataDirError, data_dir: &Path) -> Self {
        match error {
            DataDirError::Disk(error) if error.source.kind() == io::ErrorKind::PermissionDenied => {
                let ((user, group), path) = (sys::user_and_group(), shell_word(&data_dir.to_string_lossy()));
                let create = if data_dir.exists() { String::new() } else { format!("mkdir -p {path} && ") };
                Self::Forbidden { error, remedy: format!("{create}chown -R {user}:{group} {path}") }
            }
            error => Self::DataDir(error),
        }
    }

    pub fn of_start(error: QuorumError, data_dir: &Path) -> Self {
        match error {
            QuorumError::Disk(error) => Self::of_data_dir(error.into(), data_dir),
            QuorumError::DataDir(error) => Self::of_data_dir(error, data_dir),
            error => Self::Quorum(error.into()),
        }
    }
}

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}
