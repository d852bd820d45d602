//! Copies of nodes' disks, and what people do with them: put one back, start it beside its node, or run a drill.
//!
//! A process that runs on a copy is a stray. It has a machine of its own, whose number is above every node's id.

use super::cluster::{Cluster, Node};

use crate::quorum::QuorumError;
use crate::types::{NodeId, Stamp};

/// Added to a node's id, these give the machine of its copy.
pub const DRILL: i32 = 10;
pub const DOUBLE: i32 = 20;

/// A node's disk as it once was.
#[derive(Clone)]
pub struct Snapshot {
    id: i32,
    node: Node,
    /// `None` if the node did not run.
    stamp: Option<Stamp>,
}

impl Snapshot {
    /// The node with its listeners on `machine`, and a disk of its own.
    pub fn on(&self, machine: i32) -> Node {
        let mut settings = self.node.settings.clone();
        let listeners = settings["listeners"].replace(&format!("n{}:", self.id), &format!("n{machine}:"));
        settings.insert("listeners".into(), listeners);
        Node { settings, disk: self.node.disk.after_kill() }
    }
}

impl Cluster {
    pub fn snapshot(&self, id: i32) -> Snapshot {
        let node = Node { disk: self.nodes[&id].disk.after_kill(), ..self.nodes[&id].clone() };
        let stamp = self.process(id).map(|it| it.server.inspect_membership().contacts.identity.stamp());
        Snapshot { id, node, stamp }
    }

    /// Whether the cluster has recorded a stamp since the snapshot was taken.
    pub fn can_tell(&self, snapshot: &Snapshot) -> bool {
        let recorded = self.image().lineages.get(&NodeId(snapshot.id)).map(|it| it.stamp);
        // The stamp in memory may be one behind that on the disk.
        snapshot.stamp.zip(recorded).is_some_and(|(then, now)| now.count > then.count + 1)
    }

    pub fn put_back(&mut self, snapshot: &Snapshot) {
        self.kill(snapshot.id);
        tracing::info!("--- put an old disk back in {}", snapshot.id);
        self.nodes.insert(snapshot.id, snapshot.on(snapshot.id));
    }

    /// The copy has its node's settings, apart from its listeners.
    pub async fn start_double(&self, snapshot: &Snapshot) {
        self.start_on(DOUBLE + snapshot.id, &snapshot.on(DOUBLE + snapshot.id)).await;
    }

    /// The copies' `controller.quorum.voters` names only copies.
    pub async fn start_drill(&self, snapshots: &[Snapshot]) {
        for snapshot in snapshots {
            let mut node = snapshot.on(DRILL + snapshot.id);
            let voters = node.settings.get_mut("controller.quorum.voters").unwrap();
            self.ids()
                .iter()
                .for_each(|id| *voters = voters.replace(&format!("@n{id}:"), &format!("@n{}:", DRILL + id)));
            self.start_on(DRILL + snapshot.id, &node).await;
        }
    }

    /// Kills the strays on the machines above `base`.
    pub fn end_strays_at(&mut self, base: i32) {
        self.ids().into_iter().for_each(|id| self.kill(base + id));
    }

    pub fn end_strays(&mut self) {
        [DRILL, DOUBLE].into_iter().for_each(|base| self.end_strays_at(base));
    }

    /// A node that has been told that its disk is an old copy.
    pub fn outdated(&self) -> Option<i32> {
        let message = QuorumError::Outdated.to_string();
        self.ids().into_iter().find(|id| self.failure(*id).as_ref() == Some(&message))
    }

    /// As such a node does by itself.
    pub async fn restart_outdated(&mut self) {
        let Some(id) = self.outdated() else { return };
        let process = self.process(id).expect("it has failed");
        let server = process.server.clone();
        process.host.thaw();
        process.host.spawn(async move { server.close().await }).await.unwrap();
        self.kill(id);
        self.start(id).await;
    }
}
