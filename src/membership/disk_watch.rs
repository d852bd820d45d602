//! Watches the node's disks, so that a node whose disk hangs gives up its leaderships.
//!
//! One long operation proves nothing: a healthy disk may take many seconds to sync a large file. So when an
//! operation runs and none of its kind ends, the node tries a small write and sync of its own. The disk hangs
//! only if that does not return either.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::LifecycleManager;
use crate::platform::{AbortOnDrop, DiskActivity, HangDetector, spawn, spawn_on};

const SAMPLE_INTERVAL: Duration = Duration::from_secs(1);
/// After how many samples without progress the disk counts as hung. It is generous, because on a saturated
/// disk even a small sync can take several seconds.
const HUNG_AFTER_SAMPLES: u32 = 10;

impl LifecycleManager {
    /// Starts to watch the disk that `activity` describes, if the node has peers that could take over.
    /// `probe` must write and sync a little on that disk. While the disk hangs, the broker asks to be fenced,
    /// and an active controller hands the quorum to another voter.
    pub fn watch_disk<F: Future<Output = ()> + Send + 'static>(
        &self,
        activity: Arc<DiskActivity>,
        probe: impl Fn() -> F + Send + 'static,
    ) {
        if self.config.cluster.bootstrap_controllers.is_empty() {
            return;
        }
        let hung_disks = self.hung_disks.clone();
        let controller = self.controller.clone();
        spawn_on(&self.runtime, async move {
            let mut detector = HangDetector::default();
            let mut was_hung = false;
            let mut last_probe: Option<AbortOnDrop<()>> = None;
            loop {
                tokio::time::sleep(SAMPLE_INTERVAL).await;
                let samples_without_progress = detector.sample(&activity);
                if samples_without_progress > 0 && last_probe.as_ref().is_none_or(|it| it.0.is_finished()) {
                    last_probe = Some(AbortOnDrop(spawn(count_as_progress(activity.clone(), probe()))));
                }
                let is_hung = samples_without_progress >= HUNG_AFTER_SAMPLES;
                hung_disks.fetch_add(i32::from(is_hung) - i32::from(was_hung), Ordering::Relaxed);
                match (std::mem::replace(&mut was_hung, is_hung), is_hung) {
                    (false, true) => tracing::error!(
                        "the disk hangs: a write or a sync has not returned for {} s, so this node asks the \
                         others to take over; check the disk",
                        (SAMPLE_INTERVAL * HUNG_AFTER_SAMPLES).as_secs()
                    ),
                    (true, false) => tracing::info!("the disk responds again"),
                    _ => {}
                }
                if is_hung && let Some(controller) = &controller {
                    controller.quorum.transfer_leadership().await;
                }
            }
        });
    }
}

/// Runs `probe` as both a write and a sync, so that its end is progress of both kinds.
async fn count_as_progress(activity: Arc<DiskActivity>, probe: impl Future<Output = ()>) {
    let _write = activity.writes.begin();
    let _sync = activity.syncs.begin();
    probe.await;
}
