//! The public [`Error`], which says why a node did not start, could not go on, or did not stop cleanly.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::config::{Address, ConfigError};
use crate::platform::{DiskError, shell_quote, sys};
use crate::quorum::QuorumError;
use crate::storage::DataDirError;

/// Why a broker did not start, or did not stop cleanly. It displays as one line, with the cause and the
/// remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<ErrorCause>);

/// The kinds of [`Error`]. They are not public, so that they can change without breaking the API.
#[derive(Debug, thiserror::Error)]
pub(super) enum ErrorCause {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("{0}")]
    Security(String),
    #[error("{0}")]
    Store(String),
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
    /// Whether the node has found its data directory to be an outdated copy. It has then given the directory
    /// a new directory id, and must start again.
    pub(crate) fn calls_for_restart(&self) -> bool {
        matches!(&*self.0, ErrorCause::Quorum(error) if matches!(**error, QuorumError::OutdatedDirectory))
    }
}

impl ErrorCause {
    /// Wraps an error of the data directory. If permission was denied, adds the command that grants it.
    pub fn from_data_dir_error(error: DataDirError, data_dir: &Path) -> Self {
        match error {
            DataDirError::Disk(error) if error.source.kind() == io::ErrorKind::PermissionDenied => {
                let (user, group) = sys::user_and_group();
                let path = shell_quote(&data_dir.to_string_lossy());
                let create = if data_dir.exists() { String::new() } else { format!("mkdir -p {path} && ") };
                Self::Forbidden { error, remedy: format!("{create}chown -R {user}:{group} {path}") }
            }
            error => Self::DataDir(error),
        }
    }

    /// Wraps an error from the broker's start. A disk error is reported as an error of the data directory.
    pub fn from_start_error(error: QuorumError, data_dir: &Path) -> Self {
        match error {
            QuorumError::Disk(error) => Self::from_data_dir_error(error.into(), data_dir),
            QuorumError::DataDir(error) => Self::from_data_dir_error(error, data_dir),
            error => Self::Quorum(error.into()),
        }
    }
}

impl From<ErrorCause> for Error {
    fn from(cause: ErrorCause) -> Self {
        Self(Box::new(cause))
    }
}
