//! Notices that one of a broker's several directories has failed, and that it works again.
//!
//! One log's error proves nothing about its disk. So after such an error the directory is probed with a small write and
//! sync. Only if that fails too does the directory go offline, with all of its replicas.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::LogDir;
use crate::platform::{blocking, is_out_of_space};
use crate::replication::ReplicaManager;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// How often a directory is probed although nothing has failed, because one that is idle would show no error.
const PROBE_INTERVAL: Duration = Duration::from_secs(30);
const PROBE_FILE: &str = "log-dir-probe";

/// Watches each directory until it is dropped. A single directory needs no watch: the node cannot run without it.
pub(in crate::replication) async fn watch_log_dirs(manager: &Arc<ReplicaManager>) {
    if manager.log_dirs().all().len() > 1 {
        join_all(manager.log_dirs().present().map(|dir| watch(manager, dir))).await;
    }
}

async fn watch(manager: &Arc<ReplicaManager>, dir: &Arc<LogDir>) {
    let mut failure_count = 0;
    let mut probed_at = Instant::now();
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        let new_count = dir.store.failure_count.load(Ordering::SeqCst);
        let is_suspect = std::mem::replace(&mut failure_count, new_count) != new_count
            || dir.is_suspect.swap(false, Ordering::Relaxed);
        let interval = if dir.is_online() { PROBE_INTERVAL } else { manager.config.broker.reopen_backoff };
        let probes = (is_suspect && dir.is_online()) || probed_at.elapsed() >= interval;
        if probes {
            probed_at = Instant::now();
        }
        let manager = manager.clone();
        let dir = dir.clone();
        blocking(move || check(&manager, &dir, probes)).await;
    }
}

/// Blocks on the disk.
fn check(manager: &ReplicaManager, dir: &Arc<LogDir>, probes: bool) {
    let failure = if dir.is_absent() {
        return;
    } else if dir.lock.as_ref().is_some_and(|lock| lock.check_present().is_err()) {
        Some("it was removed, renamed or unmounted; put it back, and restart the node".into())
    } else if probes {
        let path = dir.path.join(PROBE_FILE);
        let written = dir.store.disk.write(&path, b"probe").and_then(|()| dir.store.disk.remove(&path));
        written
            .err()
            .filter(|error| !is_out_of_space(&error.source))
            .map(|error| format!("it takes no write: {error}"))
    } else {
        return;
    };
    let was_online = std::mem::replace(&mut *dir.failure.lock(), failure.clone()).is_none();
    match failure {
        Some(why) => {
            if was_online {
                tracing::error!(
                    "the log directory {} is offline, and so are its replicas, because {why}",
                    dir.path.display()
                );
            }
            let view = manager.metadata_cache.view();
            for partition in
                view.open_partitions().filter(|it| Arc::ptr_eq(it.log_dir(), dir) && it.is_online())
            {
                partition.log.take_offline_quietly();
                // This finds the log offline, and so fails the requests that wait for it.
                partition.maybe_increment_high_watermark(&mut partition.inner.lock(), false);
            }
        }
        None if !was_online => tracing::info!("the log directory {} works again", dir.path.display()),
        None => {}
    }
}
