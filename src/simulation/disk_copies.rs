//! Copies of the nodes' disks, and three things that operators do with them.
//!
//! - They restore an old copy in place of a node's disk.
//! - They start a *double*: a second process with the same node id, on a copy, while the node still runs.
//! - They run a *drill*: a separate cluster on copies of the disks, as in a test of disaster recovery.
//!
//! A double or a node of a drill runs on a machine of its own, whose number is above every node id.

use super::cluster::{SimCluster, SimNode};

use crate::quorum::QuorumError;
use crate::types::{DirectoryStamp, NodeId};

/// In a drill, the copy of node `N` runs on machine `DRILL_MACHINES + N`.
pub const DRILL_MACHINES: i32 = 10;
/// The double of node `N` runs on machine `DOUBLE_MACHINES + N`.
pub const DOUBLE_MACHINES: i32 = 20;

/// A node's disk and settings at one moment. The copy includes the writes that were not synced yet.
#[derive(Clone)]
pub struct DiskCopy {
    id: i32,
    node: SimNode,
    /// The directory stamp that the node had in memory. `None` if the node did not run.
    stamp: Option<DirectoryStamp>,
}

impl DiskCopy {
    /// Returns the node with its listeners moved to `machine`, and with a fresh copy of this disk.
    pub fn to_node_on(&self, machine: i32) -> SimNode {
        let mut settings = self.node.settings.clone();
        let listeners = settings["listeners"].replace(&format!("n{}:", self.id), &format!("n{machine}:"));
        settings.insert("listeners".into(), listeners);
        SimNode { settings, disk: self.node.disk.after_kill() }
    }
}

impl SimCluster {
    /// Copies the node's disk, whether or not the node runs.
    pub fn copy_disk(&self, id: i32) -> DiskCopy {
        let node = SimNode { disk: self.nodes[&id].disk.after_kill(), ..self.nodes[&id].clone() };
        let stamp = self.process(id).map(|it| it.server.inspect_membership().locator.identity.stamp());
        DiskCopy { id, node, stamp }
    }

    /// Whether the cluster is sure to recognise the copy as outdated, because the metadata log has recorded a
    /// later directory stamp. A more recent copy looks like a disk that has lost power.
    pub fn can_detect_as_outdated(&self, copy: &DiskCopy) -> bool {
        let recorded = self.latest_image().lineages.get(&NodeId(copy.id)).map(|it| it.stamp);
        // The stamp on the copied disk may be one ahead of the stamp that the node had in memory.
        copy.stamp.zip(recorded).is_some_and(|(copied, recorded)| recorded.count > copied.count + 1)
    }

    /// Kills the node, and replaces its disk with the copy.
    pub fn restore_disk(&mut self, copy: &DiskCopy) {
        self.kill(copy.id);
        tracing::info!("--- restore an old disk in {}", copy.id);
        self.nodes.insert(copy.id, copy.to_node_on(copy.id));
    }

    /// Starts a double. It has its node's settings, apart from the listeners, so it contacts the real
    /// cluster.
    pub async fn start_double(&self, copy: &DiskCopy) {
        self.start_on(DOUBLE_MACHINES + copy.id, &copy.to_node_on(DOUBLE_MACHINES + copy.id)).await;
    }

    /// Starts a drill. Its nodes have only each other in `controller.quorum.voters`, but their disks still
    /// hold the addresses of the real cluster.
    pub async fn start_drill(&self, copies: &[DiskCopy]) {
        for copy in copies {
            let mut node = copy.to_node_on(DRILL_MACHINES + copy.id);
            let voters = node.settings.get_mut("controller.quorum.voters").unwrap();
            self.node_ids().iter().for_each(|id| {
                *voters = voters.replace(&format!("@n{id}:"), &format!("@n{}:", DRILL_MACHINES + id))
            });
            self.start_on(DRILL_MACHINES + copy.id, &node).await;
        }
    }

    /// Kills all doubles if `base` is [`DOUBLE_MACHINES`], and all nodes of the drill if it is
    /// [`DRILL_MACHINES`].
    pub fn kill_copies_on(&mut self, base: i32) {
        self.node_ids().into_iter().for_each(|id| self.kill(base + id));
    }

    /// Kills every process that runs on a copy.
    pub fn kill_all_copies(&mut self) {
        [DRILL_MACHINES, DOUBLE_MACHINES].into_iter().for_each(|base| self.kill_copies_on(base));
    }

    /// The first node that the controller has told that its data directory is an old copy.
    pub fn outdated_node(&self) -> Option<i32> {
        let message = QuorumError::OutdatedDirectory.to_string();
        self.node_ids().into_iter().find(|id| self.fatal_error(*id).as_ref() == Some(&message))
    }

    /// Restarts the outdated node, if there is one, as a real node does by itself. Closing gives its
    /// directory a new id, so that the next start counts as one on an empty disk.
    pub async fn restart_outdated(&mut self) {
        let Some(id) = self.outdated_node() else { return };
        let process = self.process(id).expect("only a running node has a fatal error");
        let server = process.server.clone();
        process.host.thaw();
        process.host.spawn(async move { server.close().await }).await.unwrap();
        self.kill(id);
        self.start(id).await;
    }
}
