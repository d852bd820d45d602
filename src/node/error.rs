//! Why a broker did not start, or did not stop cleanly.

use std::io;
use std::sync::Arc;

use crate::config::{Address, ConfigError};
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
    #[error(transparent)]
    DataDir(#[from] DataDirError),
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

impl From<Cause> for Error {
    fn from(cause: Cause) -> Self {
        Self(Box::new(cause))
    }
}
