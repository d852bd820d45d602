//! Random faults, as many and as bad as the durability mode promises to survive.

use std::time::Duration;

use tokio::time::sleep;

use super::cluster::Cluster;
use super::copies::{DOUBLE, DRILL, Snapshot};
use super::workload::TOPICS;

pub struct Faults {
    durability: &'static str,
    /// A run either replaces disks or moves partitions to single replicas, since the two together lose data.
    wipes: bool,
    /// The node that has lost data since the cluster was last healthy.
    damaged: Option<i32>,
    /// Of every node, at one earlier moment.
    snapshots: Vec<Snapshot>,
    /// The node that has a double.
    doubled: Option<i32>,
}

impl Faults {
    pub fn new(durability: &'static str) -> Self {
        Self { durability, wipes: fastrand::bool(), damaged: None, snapshots: Vec::new(), doubled: None }
    }

    /// Does one thing, and lets some time pass.
    pub async fn strike(&mut self, cluster: &mut Cluster) {
        let is_healthy = cluster.is_healthy();
        if is_healthy {
            self.damaged = None;
        }
        if self.snapshots.is_empty() || fastrand::u8(..25) == 0 {
            self.snapshots = cluster.ids().into_iter().map(|id| cluster.snapshot(id)).collect();
        }
        let (ids, node, fault) = (cluster.ids(), victim(cluster), fastrand::u8(..30));
        // A double whose node cannot be reached passes for that node, moved. The audit does not follow such a move.
        if self.doubled.take_if(|doubled| *doubled == node || matches!(fault, 6 | 12 | 13)).is_some() {
            cluster.end_strays_at(DOUBLE);
            sleep(Duration::from_millis(5)).await;
        }
        let snapshot = &self.snapshots[node as usize - 1];
        match fault {
            0 | 1 => cluster.kill(node),
            2 => {
                cluster.kill(node);
                cluster.start(node).await;
            }
            3..=5 => self.cut_power(cluster, node).await,
            6 => {
                ids.iter().for_each(|id| cluster.kill(*id));
                for id in if self.durability == "fsync" { ids } else { vec![node] } {
                    self.cut_power(cluster, id).await;
                }
                cluster.heal().await;
            }
            7 if self.wipes && is_healthy => {
                self.damaged = Some(node);
                cluster.wipe(node);
            }
            8 => cluster.stop(node).await,
            9 => cluster.freeze(node),
            10 | 11 => cluster.isolate(node),
            12 => {
                let other = ids[fastrand::usize(..ids.len())];
                let links = [(node, other), (other, node)]
                    .into_iter()
                    .filter(|_| node != other)
                    .take(fastrand::usize(1..=2));
                tracing::info!("--- cut between {node} and {other}");
                cluster.network.lock().cut.extend(links);
            }
            13 => cluster.network.lock().jitter_ms = [20, 300, 3000][fastrand::usize(..3)],
            14 | 15 => self.reassign(cluster),
            16 | 17 => cluster.start(ids[fastrand::usize(..ids.len())]).await,
            18 => cluster.mend_network(),
            19 | 20 if self.wipes && is_healthy && cluster.can_tell(snapshot) => {
                self.damaged = Some(node);
                cluster.put_back(snapshot);
                cluster.start(node).await;
            }
            21 | 22 if is_healthy && self.doubled.is_none() => {
                self.doubled = Some(node);
                cluster.mend_network();
                cluster
                    .start_double(&if fault == 21 { cluster.snapshot(node) } else { snapshot.clone() })
                    .await;
            }
            23 => cluster.start_drill(&self.snapshots[..fastrand::usize(2..=4)]).await,
            24 => cluster.end_strays_at(DRILL),
            _ => cluster.heal().await,
        }
        sleep(Duration::from_millis(fastrand::u64(..[20, 300, 1500, 4000][fastrand::usize(..4)]))).await;
        if cluster.outdated().is_some() {
            assert_eq!(cluster.outdated(), self.damaged, "a node on its latest disk counts as an old copy");
            cluster.restart_outdated().await;
        }
        for id in cluster.ids() {
            assert_eq!(cluster.failure(id), None, "node {id} has given up");
        }
    }

    async fn cut_power(&mut self, cluster: &mut Cluster, node: i32) {
        let is_survivable = match self.durability {
            "fsync" => true,
            "auto" => *self.damaged.get_or_insert(node) == node,
            _ => false,
        };
        if is_survivable {
            cluster.cut_power(node, if fastrand::bool() { 0 } else { fastrand::u64(..) });
            if fastrand::bool() {
                cluster.start(node).await;
            }
        }
    }

    fn reassign(&self, cluster: &Cluster) {
        let (client, mut nodes) = (cluster.client(), cluster.ids());
        fastrand::shuffle(&mut nodes);
        nodes.truncate(fastrand::usize(if self.wipes { 2 } else { 1 }..=3));
        let topics = [&TOPICS[..], &["__consumer_offsets", "__transaction_state"]].concat();
        let (topic, cancels) = (topics[fastrand::usize(..topics.len())], fastrand::u8(..6) == 0);
        tracing::info!("--- move {topic} to {nodes:?}, or cancel: {cancels}");
        tokio::task::spawn_local(
            async move { client.reassign(topic, (!cancels).then_some(&nodes[..])).await },
        );
    }
}

/// Leaders and the controller are hit more often than their share.
fn victim(cluster: &Cluster) -> i32 {
    let (ids, image) = (cluster.ids(), cluster.image());
    let aimed = match fastrand::u8(..4) {
        0 => cluster.controller(),
        1 | 2 => image.partition(TOPICS[fastrand::usize(..TOPICS.len())], 0).map(|state| state.leader.0),
        _ => None,
    };
    aimed.filter(|id| ids.contains(id)).unwrap_or_else(|| ids[fastrand::usize(..ids.len())])
}
