//! Chooses the random faults of a seeded run. They are as many and as bad as the run's durability mode
//! promises to survive, and no worse, so that any loss of acknowledged data is a bug.

use std::time::Duration;

use tokio::time::sleep;

use super::cluster::SimCluster;
use super::disk_copies::{DOUBLE_MACHINES, DRILL_MACHINES, DiskCopy};
use super::disk_faults::DiskFault;
use super::log_dirs::LOG_DIRS;
use super::topics::{PARTITIONS_PER_TOPIC, PartitionId, TOPICS};
use crate::config::{CONSUMER_OFFSETS, DRAINED_NODES, TRANSACTION_STATE};
use crate::remote::StoreFaults;

/// One step of a run: a fault, or the end of one. Most steps act on one node, the victim.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FaultKind {
    Kill,
    KillAndRestart,
    PowerCut,
    /// Every process dies at once, and as many machines lose power as the durability mode allows.
    KillAll,
    WipeDisk,
    Shutdown,
    Freeze,
    Isolate,
    /// Cuts the link between the victim and one other node, in one direction or both.
    CutLink,
    Jitter,
    Reassign,
    /// Drains the victim in place of any node that was drained, or resumes that node.
    Drain,
    StartNode,
    RestoreNetwork,
    RestoreOldDisk,
    DoubleFromCurrentDisk,
    DoubleFromOldDisk,
    StartDrill,
    EndDrill,
    FailDisk,
    FillDisk,
    DisturbStore,
    /// Moves a few of the victim's replicas to one of its log directories.
    MoveReplicas,
    /// Ends the faults of the network, the disk and the store, and starts every node. It also stands in for any step that would
    /// be unsafe at the moment.
    Heal,
}

/// Each kind of step, with its relative frequency.
const WEIGHTS: &[(FaultKind, usize)] = &[
    (FaultKind::Kill, 2),
    (FaultKind::KillAndRestart, 1),
    (FaultKind::PowerCut, 3),
    (FaultKind::KillAll, 1),
    (FaultKind::WipeDisk, 1),
    (FaultKind::Shutdown, 1),
    (FaultKind::Freeze, 1),
    (FaultKind::Isolate, 2),
    (FaultKind::CutLink, 1),
    (FaultKind::Jitter, 1),
    (FaultKind::Reassign, 2),
    (FaultKind::Drain, 1),
    (FaultKind::StartNode, 2),
    (FaultKind::RestoreNetwork, 1),
    (FaultKind::RestoreOldDisk, 2),
    (FaultKind::DoubleFromCurrentDisk, 1),
    (FaultKind::DoubleFromOldDisk, 1),
    (FaultKind::StartDrill, 1),
    (FaultKind::EndDrill, 1),
    (FaultKind::FailDisk, 2),
    (FaultKind::FillDisk, 1),
    (FaultKind::DisturbStore, 4),
    (FaultKind::MoveReplicas, 5),
    (FaultKind::Heal, 5),
];

/// Injects the faults of one run, and remembers enough of them to keep the next one survivable.
pub struct FaultInjector {
    /// The run's `log.durability`.
    durability: &'static str,
    /// Whether this run wipes and restores disks. If not, it may reassign a partition to a single replica.
    /// A run never does both, because together they lose data.
    replaces_disks: bool,
    /// The node that has lost data since the cluster was last healthy.
    node_with_data_loss: Option<i32>,
    /// A copy of each node's disk, in the order of the node ids. All were made at the same earlier moment.
    disk_copies: Vec<DiskCopy>,
    /// The node that has a double: a second process that runs on a copy of its disk.
    node_with_double: Option<i32>,
}

impl FaultInjector {
    pub fn new(durability: &'static str) -> Self {
        Self {
            durability,
            replaces_disks: fastrand::bool(),
            node_with_data_loss: None,
            disk_copies: Vec::new(),
            node_with_double: None,
        }
    }

    /// Takes one random step, lets up to four seconds pass, and restarts the nodes that had a reason to exit.
    pub async fn step(&mut self, cluster: &mut SimCluster) {
        // A log that has just gone offline is still in the ISR, so `is_healthy` may not show a disk fault.
        let is_healthy = cluster.is_healthy() && cluster.disk_fault.is_none();
        if is_healthy {
            self.node_with_data_loss = None;
        }
        if self.disk_copies.is_empty() || fastrand::u8(..25) == 0 {
            self.disk_copies = cluster.node_ids().into_iter().map(|id| cluster.copy_disk(id)).collect();
        }
        let victim = choose_victim(cluster);
        let kind = choose_kind(cluster);

        // If a node cannot be reached, the cluster takes its double for the node itself at a new address. The
        // audit cannot follow such a move, so the double ends before any fault that could hide its node.
        let may_hide_any_node = matches!(kind, FaultKind::KillAll | FaultKind::CutLink | FaultKind::Jitter);
        if self.node_with_double.take_if(|node| *node == victim || may_hide_any_node).is_some() {
            cluster.kill_copies_on(DOUBLE_MACHINES);
            sleep(Duration::from_millis(5)).await;
        }
        self.inject(cluster, kind, victim, is_healthy).await;

        let longest_pause_ms = choose::<u64>(&[20, 300, 1500, 4000]);
        sleep(Duration::from_millis(fastrand::u64(..longest_pause_ms))).await;
        self.restart_exited_nodes(cluster).await;
    }

    async fn inject(&mut self, cluster: &mut SimCluster, kind: FaultKind, victim: i32, is_healthy: bool) {
        let ids = cluster.node_ids();
        let old_copy = &self.disk_copies[victim as usize - 1];
        let may_replace_disk = self.replaces_disks && is_healthy;
        let may_start_double = is_healthy && self.node_with_double.is_none();
        let may_fault_disk = cluster.disk_fault.is_none() && cluster.process(victim).is_some();
        match kind {
            FaultKind::Kill => cluster.kill(victim),
            FaultKind::KillAndRestart => {
                cluster.kill(victim);
                cluster.start(victim).await;
            }
            FaultKind::PowerCut => self.cut_power_if_survivable(cluster, victim).await,
            FaultKind::KillAll => {
                ids.iter().for_each(|id| cluster.kill(*id));
                for id in if self.durability == "fsync" { ids } else { vec![victim] } {
                    self.cut_power_if_survivable(cluster, id).await;
                }
                cluster.heal().await;
            }
            FaultKind::WipeDisk if may_replace_disk => {
                self.node_with_data_loss = Some(victim);
                cluster.wipe_disk(victim);
            }
            FaultKind::Shutdown => cluster.shut_down(victim).await,
            FaultKind::Freeze => cluster.freeze(victim),
            FaultKind::Isolate => cluster.isolate(victim),
            FaultKind::CutLink => cut_link(cluster, victim, choose(&ids)),
            FaultKind::Jitter => cluster.network.lock().jitter_ms = choose(&[20, 300, 3000]),
            FaultKind::Reassign => self.reassign(cluster),
            FaultKind::Drain => drain(cluster, fastrand::bool().then_some(victim)),
            FaultKind::StartNode => cluster.start(choose(&ids)).await,
            FaultKind::RestoreNetwork => cluster.restore_network(),
            FaultKind::RestoreOldDisk if may_replace_disk && cluster.can_detect_as_outdated(old_copy) => {
                self.node_with_data_loss = Some(victim);
                cluster.restore_disk(old_copy);
                cluster.start(victim).await;
            }
            FaultKind::DoubleFromCurrentDisk | FaultKind::DoubleFromOldDisk if may_start_double => {
                self.node_with_double = Some(victim);
                cluster.restore_network();
                let is_old = kind == FaultKind::DoubleFromOldDisk;
                let copy = if is_old { old_copy.clone() } else { cluster.copy_disk(victim) };
                cluster.start_double(&copy).await;
            }
            FaultKind::StartDrill => cluster.start_drill(&self.disk_copies[..fastrand::usize(2..=4)]).await,
            FaultKind::EndDrill => cluster.kill_copies_on(DRILL_MACHINES),
            FaultKind::FailDisk if may_fault_disk => cluster.fail_disk(victim),
            FaultKind::FillDisk if may_fault_disk => cluster.fill_disk(victim),
            FaultKind::DisturbStore => cluster.disturb_store(),
            FaultKind::MoveReplicas => {
                cluster.move_replicas(victim, &[(); 5].map(|()| choose_partition()), choose(&LOG_DIRS));
            }
            _ => {
                cluster.set_store_faults(StoreFaults::default());
                cluster.heal().await;
                cluster.repair_disk().await;
            }
        }
    }

    /// A node may exit for two reasons: its disk is an old copy, or its disk has failed. Any other is a bug.
    async fn restart_exited_nodes(&self, cluster: &mut SimCluster) {
        if let Some(DiskFault::IoErrors(id)) = cluster.disk_fault
            && cluster.fatal_error(id).is_some()
            && cluster.outdated_node() != Some(id)
        {
            cluster.repair_disk().await;
        }
        if cluster.outdated_node().is_some() {
            assert_eq!(
                cluster.outdated_node(),
                self.node_with_data_loss,
                "a node on its latest disk counts as an old copy"
            );
            cluster.restart_outdated().await;
        }
        for id in cluster.node_ids() {
            // The failing disk may have ended its node during the restart above. The next step restarts it.
            if cluster.disk_fault != Some(DiskFault::IoErrors(id)) {
                assert_eq!(cluster.fatal_error(id), None, "node {id} has a fatal error");
            }
        }
    }

    /// `fsync` survives a power cut on every machine, `auto` on one at a time, and `buffered` on none.
    async fn cut_power_if_survivable(&mut self, cluster: &mut SimCluster, node: i32) {
        let is_survivable = match self.durability {
            "fsync" => true,
            "auto" => *self.node_with_data_loss.get_or_insert(node) == node,
            _ => false,
        };
        if is_survivable {
            cluster.cut_power(node, if fastrand::bool() { 0 } else { fastrand::u64(..) });
            if fastrand::bool() {
                cluster.start(node).await;
            }
        }
    }

    /// Starts or cancels the reassignment of a random partition, without waiting for the response.
    fn reassign(&self, cluster: &SimCluster) {
        let mut replicas = cluster.node_ids();
        fastrand::shuffle(&mut replicas);
        let fewest_replicas = if self.replaces_disks { 2 } else { 1 };
        replicas.truncate(fastrand::usize(fewest_replicas..=3));
        let partition = choose_partition();
        let cancels = fastrand::u8(..6) == 0;
        tracing::info!("--- reassign {partition} to {replicas:?}, or cancel: {cancels}");
        let client = cluster.client();
        tokio::task::spawn_local(async move {
            client.reassign(partition, (!cancels).then_some(&replicas[..])).await
        });
    }
}

/// Does not wait for the response.
fn drain(cluster: &SimCluster, node: Option<i32>) {
    tracing::info!("--- drain {node:?}");
    let mut client = cluster.client();
    let list = node.map(|node| node.to_string());
    tokio::task::spawn_local(async move { client.set_cluster_default(DRAINED_NODES, list.as_deref()).await });
}

fn cut_link(cluster: &SimCluster, from: i32, to: i32) {
    if from == to {
        return;
    }
    tracing::info!("--- cut between {from} and {to}");
    let mut network = cluster.network.lock();
    network.cut_links.insert((from, to));
    if fastrand::bool() {
        network.cut_links.insert((to, from));
    }
}

fn choose<T: Copy>(options: &[T]) -> T {
    options[fastrand::usize(..options.len())]
}

fn choose_kind(cluster: &SimCluster) -> FaultKind {
    let applies = |(kind, _): &&(FaultKind, usize)| match kind {
        FaultKind::DisturbStore => cluster.store.is_some(),
        FaultKind::MoveReplicas => cluster.has_second_log_dir(),
        _ => true,
    };
    let kinds: Vec<_> = WEIGHTS
        .iter()
        .filter(applies)
        .flat_map(|&(kind, weight)| std::iter::repeat_n(kind, weight))
        .collect();
    choose(&kinds)
}

/// A partition of the workload's topics, or the only partition of an internal topic.
fn choose_partition() -> PartitionId {
    if fastrand::u8(..3) == 0 {
        PartitionId { topic: choose(&[CONSUMER_OFFSETS, TRANSACTION_STATE]), index: 0 }
    } else {
        PartitionId { topic: choose(&TOPICS), index: fastrand::i32(0..PARTITIONS_PER_TOPIC) }
    }
}

/// Leaders, coordinators and the active controller are chosen more often than other nodes.
fn choose_victim(cluster: &SimCluster) -> i32 {
    let ids = cluster.node_ids();
    let image = cluster.latest_image();
    let preferred = match fastrand::u8(..4) {
        0 => cluster.active_controller(),
        1 | 2 => {
            let partition = choose_partition();
            image.partition(partition.topic, partition.index).map(|state| state.leader.0)
        }
        _ => None,
    };
    preferred.filter(|id| ids.contains(id)).unwrap_or_else(|| choose(&ids))
}
