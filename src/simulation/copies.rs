//! Copies of the nodes' disks, and three things that operators do with them.
//!
//! - They restore an old copy in place of a node's disk.
//! - They start a *double*: a second process with the same node id, on a copy, while the node still runs.
//! - They run a *drill*: a separate cluster on copies of the disks, as in a test of disaster recovery.
//!
//! A double or a node of a drill runs on a machine of its own, whose number is above every node id.

use super::cluster::{Cluster, Node};

use crate::quorum::QuorumError;
use crate::types::{NodeId, Stamp};

/// In a drill, the copy of node `N` runs on machine `DRILL_MACHINES + N`.
pub const DRILL: i32 = 10;
/// The double of node `N` runs on machine `DOUBLE_MACHINES + N`.
pub const DOUBLE: i32 = 20;

/// A node's disk and settings at one moment. The copy includes the writes that were not synced yet.
#[derive(Clone)]
pub struct Snapshot {
    id: i32,
    node: Node,
    /// The directory stamp that the node had in memory. `None` if the node did not run.
    stamp: Option<Stamp>,
}

impl Snapshot {
    /// Returns the node with its listeners moved to `machine`, and with a fresh copy of this disk.
    pub fn on(&self, machine: i32) -> Node {
        let mut settings = self.node.settings.clone();
        let listeners = settings["listeners"].replace(&format!("n{}:", self.id), &format!("n{machine}:"));
        settings.insert("listeners".into(), listeners);
        Node { settings, disk: self.node.disk.after_kill() }
    }
}

impl Cluster {
    /// Copies the node's disk, whether or not the node runs.
    pub fn snapshot(&self, id: i32) -> Snapshot {
        let node = Node { disk: self.nodes[&id].disk.after_kill(), ..self.nodes[&id].clone() };
        let stamp = self.process(id).map(|it| it.server.inspect_membership().contacts.identity.stamp());
        Snapshot { id, node, stamp }
    }

    /// Whether the cluster is sure to recognise the copy as outdated, because the metadata log has recorded a
    /// later directory stamp. A more recent copy looks like a disk that has lost power.
    pub fn can_tell(&self, copy: &Snapshot) -> bool {
        let recorded = self.image().lineages.get(&NodeId(copy.id)).map(|it| it.stamp);
        // The stamp on the copied disk may be one ahead of the stamp that the node had in memory.
        copy.stamp.zip(recorded).is_some_and(|(copied, recorded)| recorded.count > copied.count + 1)
    }

    /// Kills the node, and replaces its disk with the copy.
    pub fn put_back(&mut self, copy: &Snapshot) {
        self.kill(copy.id);
        tracing::info!("--- restore an old disk in {}", copy.id);
        self.nodes.insert(copy.id, copy.on(copy.id));
    }

    /// Starts a double. It has its node's settings, apart from the listeners, so it contacts the real
    /// cluster.
    pub async fn start_double(&self, copy: &Snapshot) {
        self.start_on(DOUBLE + copy.id, &copy.on(DOUBLE + copy.id)).await;
    }

    /// Starts a drill. Its nodes have only each other in `controller.quorum.voters`, but their disks still
    /// hold the addresses of the real cluster.
    pub async fn start_drill(&self, copies: &[Snapshot]) {
        for copy in copies {
            let mut node = copy.on(DRILL + copy.id);
            let voters = node.settings.get_mut("controller.quorum.voters").unwrap();
            self.ids()
                .iter()
                .for_each(|id| *voters = voters.replace(&format!("@n{id}:"), &format!("@n{}:", DRILL + id)));
            self.start_on(DRILL + copy.id, &node).await;
        }
    }

    /// Kills all doubles if `base` is [`DOUBLE_MACHINES`], and all nodes of the drill if it is
    /// [`DRILL_MACHINES`].
    pub fn end_strays_at(&mut self, base: i32) {
        self.ids().into_iter().for_each(|id| self.kill(base + id));
    }

    /// Kills every process that runs on a copy.
    pub fn end_strays(&mut self) {
        [DRILL, DOUBLE].into_iter().for_each(|base| self.end_strays_at(base));
    }

    /// The first node that the controller has told that its data directory is an old copy.
    pub fn outdated(&self) -> Option<i32> {
        let message = QuorumError::Outdated.to_string();
        self.ids().into_iter().find(|id| self.failure(*id).as_ref() == Some(&message))
    }

    /// Restarts the outdated node, if there is one, as a real node does by itself. Closing gives its
    /// directory a new id, so that the next start counts as one on an empty disk.
    pub async fn restart_outdated(&mut self) {
        let Some(id) = self.outdated() else { return };
        let process = self.process(id).expect("only a running node has a fatal error");
        let server = process.server.clone();
        process.host.thaw();
        process.host.spawn(async move { server.close().await }).await.unwrap();
        self.kill(id);
        self.start(id).await;
    }
}
