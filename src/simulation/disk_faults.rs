//! Makes a node's disk fail or fill up, and repairs it as an operator would. One disk at a time has a fault.
//!
//! A failed write or sync takes its partition offline until the node opens it again, and a failed write of
//! the metadata log makes the node exit. The simulated disk keeps what was written before the error, so a disk
//! fault loses no more than a process crash does, and every durability mode must survive it.

use std::time::Duration;

use tokio::time::sleep;

use super::cluster::SimCluster;

/// A fault of the disk of the node with this id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DiskFault {
    /// Writes and syncs fail, or have failed since the node started. The fault ends with the node's process.
    IoErrors(i32),
    /// The partitions' files cannot be written for lack of space. The fault outlasts a restart.
    Full(i32),
}

impl SimCluster {
    /// Whether the node may have offline logs, and logs that it cannot sync when it shuts down.
    pub fn has_disk_fault(&self, id: i32) -> bool {
        self.disk_fault == Some(DiskFault::IoErrors(id)) || self.disk_fault == Some(DiskFault::Full(id))
    }

    /// Makes every write and sync of a running node fail, after a few more have succeeded. Half of the time
    /// the errors soon end again, so that the node's other partitions and its metadata log stay in service.
    pub fn fail_disk(&mut self, id: i32) {
        tracing::info!("--- fail the disk of {id}");
        self.disk_fault = Some(DiskFault::IoErrors(id));
        let disk = self.nodes[&id].disk.clone();
        disk.fail_after(fastrand::u64(..20));
        if fastrand::bool() {
            let duration = Duration::from_millis(fastrand::u64(..600));
            tokio::task::spawn_local(async move {
                sleep(duration).await;
                disk.stop_failing();
            });
        }
    }

    /// Makes a node's disk run out of space after a few more writes.
    pub fn fill_disk(&mut self, id: i32) {
        tracing::info!("--- fill the disk of {id}");
        self.disk_fault = Some(DiskFault::Full(id));
        self.space_limits[&id].fill_after(fastrand::u64(..20));
    }

    /// Ends the disk fault, if there is one. Half of the time the node is restarted. Otherwise it must bring
    /// its offline logs back by itself, unless a node has had to exit, which may have cost the quorum.
    pub async fn repair_disk(&mut self) {
        let Some(DiskFault::IoErrors(id) | DiskFault::Full(id)) = self.disk_fault else { return };
        tracing::info!("--- repair the disk of {id}");
        self.space_limits[&id].free_space();
        self.nodes[&id].disk.stop_failing();
        let has_exited = |it: &Self| it.node_ids().into_iter().any(|id| it.fatal_error(id).is_some());
        let restarts = fastrand::bool() || has_exited(self);
        if !restarts {
            self.heal().await;
            // A file whose sync has failed takes its log offline at the next checkpoint at the latest.
            sleep(Duration::from_secs(6)).await;
            self.wait_until("the offline logs are back", |it| it.offline_logs(id) == 0 || has_exited(it))
                .await;
        }
        if restarts || has_exited(self) {
            self.restart_after_disk_fault(id).await;
        }
        self.disk_fault = None;
    }

    async fn restart_after_disk_fault(&mut self, id: i32) {
        if fastrand::bool() {
            self.shut_down(id).await;
        } else {
            self.kill(id);
        }
        self.start(id).await;
    }
}
