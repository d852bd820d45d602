//! Keeps two runs from writing one backup in an object store, with no need for conditional writes.
//!
//! Each run stores an object of its own, and then looks for those of others. So of two runs that begin together, at
//! least one sees the other. A run keeps rewriting its object, and one that has stopped changing is that of a dead run.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::platform::{AbortOnDrop, IdGenerator, spawn_on};
use crate::remote::{Store, StoreError, StoreResult};

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
/// A run that could not renew its lock for this long writes nothing more.
const VALID_FOR: Duration = Duration::from_secs(15);
/// Another run takes over a lock that has not changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(20);

/// The right to write a backup, until it is dropped.
#[derive(Debug)]
pub(super) struct StoreLock {
    store: Arc<Store>,
    key: String,
    renewed_at: Arc<Mutex<Instant>>,
    renewal: AbortOnDrop<()>,
}

impl StoreLock {
    /// Takes the lock whose objects are below `dir`. Fails with `WouldBlock` if another run has it.
    pub fn take(store: Arc<Store>, dir: String) -> io::Result<Self> {
        let key = format!("{dir}/{}", IdGenerator::from_os().next_id());
        let renewed_at = Arc::new(Mutex::new(Instant::now()));
        store.wait_for(write(store.clone(), key.clone(), 0)).map_err(io::Error::other)?;
        let renewal =
            AbortOnDrop(spawn_on(store.runtime(), renew(store.clone(), key.clone(), renewed_at.clone())));
        let lock = Self { store: store.clone(), key: key.clone(), renewed_at, renewal };
        match store.wait_for(is_alone(store.clone(), dir, key)).map_err(io::Error::other)? {
            true => Ok(lock),
            false => Err(ErrorKind::WouldBlock.into()),
        }
    }

    pub fn check(&self) -> io::Result<()> {
        match self.renewed_at.lock().elapsed() < VALID_FOR {
            true => Ok(()),
            false => Err(io::Error::other(
                "the store has not responded for so long that another run may have taken over",
            )),
        }
    }
}

impl Drop for StoreLock {
    fn drop(&mut self) {
        self.renewal.0.abort();
        let store = self.store.clone();
        let key = std::mem::take(&mut self.key);
        // If this fails, the next run waits until the lock counts as abandoned.
        let _ = self.store.wait_for(async move { store.delete(vec![key]).await });
    }
}

async fn write(store: Arc<Store>, key: String, count: u64) -> StoreResult<()> {
    store.put(key, format!("version=1\ncount={count}\n").into()).await
}

async fn renew(store: Arc<Store>, key: String, renewed_at: Arc<Mutex<Instant>>) {
    for count in 1.. {
        sleep(RENEWAL_INTERVAL).await;
        let began = Instant::now();
        let written = write(store.clone(), key.clone(), count).await;
        let mut renewed_at = renewed_at.lock();
        if renewed_at.elapsed() >= VALID_FOR {
            return;
        } else if written.is_ok() {
            *renewed_at = began;
        }
    }
}

/// Returns whether every lock but `own_key` has been released or abandoned, and deletes the abandoned ones.
async fn is_alone(store: Arc<Store>, dir: String, own_key: String) -> StoreResult<bool> {
    let read_others = async || -> StoreResult<Vec<_>> {
        let mut others = Vec::new();
        for (name, _) in store.list(dir.clone()).await?.objects {
            let key = format!("{dir}/{name}");
            match store.get(key.clone(), None).await {
                Ok(_) if key == own_key => {}
                Err(StoreError::Missing(_)) => {}
                content => others.push((key, content?)),
            }
        }
        Ok(others)
    };
    let first = read_others().await?;
    let began = Instant::now();
    let mut others = first.clone();
    while !others.is_empty() && began.elapsed() < ABANDONED_AFTER {
        sleep(RENEWAL_INTERVAL).await;
        others = read_others().await?;
        if others.iter().any(|other| !first.contains(other)) {
            return Ok(false);
        }
    }
    store.delete(others.into_iter().map(|(key, _)| key).collect()).await.map(|()| true)
}
