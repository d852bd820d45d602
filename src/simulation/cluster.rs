//! The simulated cluster: its nodes, the ways to start, stop and disturb them, and the conditions that tests
//! wait for.
//!
//! Node `N` runs on machine `N`, whose host name is `nN`. A node keeps its disk from one process to the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::client::SimClient;
use super::disk_faults::DiskFault;
use super::full_disk::SpaceLimit;
use super::log_dirs::open_log_dirs;
use super::network::{CLIENT_MACHINE, CLIENT_PORT, CONTROLLER_PORT, SimNetwork, SimProcess, SimTransport};
use crate::api::KafkaApis;
use crate::broker::{BrokerServer, Environment};
use crate::config::Config;
use crate::metadata::{ConfigResource, MetadataImage, PartitionState};
use crate::platform::sim::{self, SimHost};
use crate::platform::{Meter, Signal, SimDisk};
use crate::quorum::Quorum;
use crate::remote::SimStore;
use crate::replication::PartitionView;

/// How long [`SimCluster::wait_until`] waits, in simulated time.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// The nodes of one test, and the network between them. Dropping it kills every process.
pub struct SimCluster {
    pub network: Arc<Mutex<SimNetwork>>,
    /// Every node by its id, whether or not it runs.
    pub nodes: BTreeMap<i32, SimNode>,
    /// The free space on each node's machine, by node id.
    pub space_limits: BTreeMap<i32, SpaceLimit>,
    /// The disk fault that has not been repaired yet, if any.
    pub disk_fault: Option<DiskFault>,
    /// `None` without tiered storage.
    pub store: Option<SimStore>,
}

/// What a node keeps while no process runs. A clone shares the disk with the original.
#[derive(Clone)]
pub struct SimNode {
    pub settings: BTreeMap<String, String>,
    pub disk: SimDisk,
}

/// Prints the nodes' logs on this thread, with the simulated time and the machine, until the guard is
/// dropped.
pub fn print_logs() -> tracing::subscriber::DefaultGuard {
    let timer: fn(&mut Writer<'_>) -> std::fmt::Result = |writer| {
        write!(writer, "{:7.3} n{}", sim::elapsed().unwrap_or_default().as_secs_f64(), sim::host_id())
    };
    let lines = tracing_subscriber::fmt::layer().with_timer(timer).with_target(false).with_test_writer();
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("ottla", tracing::Level::DEBUG))
        .set_default()
}

/// Whether every replica is in the ISR, no other broker is electable, and no reassignment is in progress.
pub fn is_fully_replicated(state: &PartitionState) -> bool {
    state.isr.len() == state.replicas.len() && !state.awaits_elr_release() && !state.is_reassigning()
}

impl SimCluster {
    /// A cluster in which no node runs yet. The first `voters` nodes are both controller and broker, and the
    /// next `brokers` nodes are only brokers. `settings` apply to every node, and override the ones made
    /// here.
    pub fn new(voters: i32, brokers: i32, settings: &[(&str, &str)]) -> Self {
        let quorum_voters =
            (1..=voters).map(|id| format!("{id}@n{id}:{CONTROLLER_PORT}")).collect::<Vec<_>>().join(",");
        let node = |id: i32| {
            let (roles, controller_listener) = match id <= voters {
                true => ("broker,controller", format!(",CONTROLLER://n{id}:{CONTROLLER_PORT}")),
                false => ("broker", String::new()),
            };
            let base_settings = [
                ("node.id", &*id.to_string()),
                ("process.roles", roles),
                ("listeners", &format!("PLAINTEXT://n{id}:{CLIENT_PORT}{controller_listener}")),
                ("controller.listener.names", "CONTROLLER"),
                ("controller.quorum.voters", &quorum_voters),
                ("offsets.topic.num.partitions", "1"),
                ("transaction.state.log.num.partitions", "1"),
            ]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
            let settings = base_settings
                .into_iter()
                .chain(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
            (id, SimNode { settings: settings.collect(), disk: SimDisk::new() })
        };
        let ids = 1..=voters + brokers;
        Self {
            network: Arc::default(),
            nodes: ids.clone().map(node).collect(),
            space_limits: ids.map(|id| (id, SpaceLimit::default())).collect(),
            disk_fault: None,
            store: None,
        }
    }

    pub fn node_ids(&self) -> Vec<i32> {
        self.nodes.keys().copied().collect()
    }

    /// A new client, with every node as a bootstrap server. No cut between the nodes affects it.
    pub fn client(&self) -> SimClient {
        SimClient::new(
            SimTransport { network: self.network.clone(), from: CLIENT_MACHINE, ended: Arc::default() },
            self.node_ids(),
        )
    }

    /// The process on machine `id`, if one runs. A frozen process counts as running.
    pub fn process(&self, id: i32) -> Option<Arc<SimProcess>> {
        self.network.lock().running.get(&id).cloned()
    }

    /// The metadata image and the hosted partitions of the process on machine `id`, if one runs.
    pub fn view(&self, id: i32) -> Option<Arc<PartitionView>> {
        self.process(id).map(|process| process.server.inspect_view())
    }

    /// How many of the node's logs are offline. A node that does not run has none.
    pub fn offline_logs(&self, id: i32) -> usize {
        self.view(id).map_or(0, |view| view.replica_counts().1)
    }

    /// The node's side of the metadata quorum. `None` unless the node runs and has the controller role.
    pub fn quorum(&self, id: i32) -> Option<Arc<Quorum>> {
        Some(self.process(id)?.server.inspect_membership().controller.as_ref()?.quorum.clone())
    }

    /// The id of the active controller. If several nodes claim that role, the one with the latest term wins.
    pub fn active_controller(&self) -> Option<i32> {
        self.node_ids()
            .into_iter()
            .filter_map(|id| Some(((*self.quorum(id)?.term.borrow())?, id)))
            .max()
            .map(|(_, id)| id)
    }

    /// The newest metadata image that any running node has applied. It is empty if there is none.
    pub fn latest_image(&self) -> Arc<MetadataImage> {
        self.node_ids()
            .into_iter()
            .filter_map(|id| Some(self.view(id)?.image.clone()))
            .max_by_key(|it| it.index)
            .unwrap_or_default()
    }

    /// A dynamic default for all brokers, in the newest metadata image.
    pub fn cluster_default(&self, name: &str) -> Option<String> {
        self.latest_image().config(&ConfigResource::AllBrokers).get(name).cloned()
    }

    /// The state of the topic's partition 0 in the newest metadata image.
    pub fn first_partition(&self, topic: &str) -> PartitionState {
        self.latest_image().topics[topic].partitions[0].clone()
    }

    /// Starts the node unless it runs already. Returns without waiting for the node to register.
    pub async fn start(&self, id: i32) {
        self.start_on(id, &self.nodes[&id]).await;
    }

    /// Starts `node` on machine `id`, which need not be the node's own, unless a process runs there already.
    pub async fn start_on(&self, id: i32, node: &SimNode) {
        if self.process(id).is_some() {
            return;
        }
        tracing::info!("--- start {id}");
        let host = SimHost::new(id);
        let ended = Arc::<Signal>::default();
        let config =
            Config::with(&node.settings.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>());
        let dialer = Arc::new(SimTransport { network: self.network.clone(), from: id, ended: ended.clone() });
        let space_limit = self.space_limits.get(&id).cloned().unwrap_or_default();
        let meter = Arc::new(Meter::new());
        let environment = Environment {
            log_dirs: open_log_dirs(space_limit.apply_to(node.disk.clone()), &config),
            max_open_files: 60,
            to_brokers: dialer.clone(),
            to_controllers: dialer,
            node_users: Default::default(),
            control_runtime: Handle::current(),
            remote_store: self.store.as_ref().map(|store| store.connect(&meter)),
            meter,
        };
        let server =
            host.spawn(async { BrokerServer::start(Arc::new(config), environment).unwrap() }).await.unwrap();
        let mut network = self.network.lock();
        network.powered_off.remove(&id);
        network
            .running
            .insert(id, Arc::new(SimProcess { host, apis: KafkaApis::new(server.clone()), server, ended }));
    }

    /// Restores the network, starts every node, and waits until the cluster is healthy.
    pub async fn start_all(&self) {
        self.heal().await;
        self.wait_until("the cluster has formed", Self::is_healthy).await;
    }

    /// Ends the process as SIGKILL does. Its unsynced writes survive in the page cache.
    pub fn kill(&mut self, id: i32) {
        let process = self.network.lock().running.remove(&id);
        if let Some(process) = process {
            tracing::info!("--- kill {id}");
            process.host.kill();
            process.ended.raise();
            self.replace_disk(id, SimDisk::after_kill);
            self.disk_fault.take_if(|fault| *fault == DiskFault::IoErrors(id));
        }
    }

    /// Kills the node and silences its machine until the next start. `seed` decides which unsynced writes are
    /// lost or torn, and 0 loses all of them.
    pub fn cut_power(&mut self, id: i32, seed: u64) {
        self.kill(id);
        tracing::info!("--- cut the power of {id}");
        self.network.lock().powered_off.insert(id);
        self.replace_disk(id, |disk| disk.after_power_cut(seed));
    }

    /// Kills the node, and gives it an empty disk.
    pub fn wipe_disk(&mut self, id: i32) {
        self.kill(id);
        tracing::info!("--- wipe {id}");
        self.replace_disk(id, |_| SimDisk::new());
    }

    fn replace_disk(&mut self, id: i32, after: impl FnOnce(&SimDisk) -> SimDisk) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.disk = after(&node.disk);
        }
    }

    /// Performs a controlled shutdown, as SIGTERM does. Every log must be synced unless the disk has a fault.
    pub async fn shut_down(&mut self, id: i32) {
        let Some(process) = self.process(id) else { return };
        tracing::info!("--- stop {id}");
        let server = process.server.clone();
        process.host.thaw();
        let stopping = process.host.spawn(async move {
            server.controlled_shutdown().await;
            server.close().await
        });
        let unsynced_logs = stopping.await.unwrap();
        assert!(unsynced_logs == 0 || self.has_disk_fault(id), "a log could not be synced");
        self.kill(id);
    }

    /// Suspends the process as SIGSTOP does. Its connections stay open, and their requests wait.
    pub fn freeze(&self, id: i32) {
        tracing::info!("--- freeze {id}");
        self.process(id).inspect(|process| process.host.freeze());
    }

    /// Cuts a node off from the other nodes. Clients still reach it.
    pub fn isolate(&self, id: i32) {
        tracing::info!("--- isolate {id}");
        let others = self.node_ids().into_iter().filter(|other| *other != id);
        self.network.lock().cut_links.extend(others.flat_map(|other| [(id, other), (other, id)]));
    }

    /// Ends all cuts and the jitter, and resumes every frozen process.
    pub fn restore_network(&self) {
        tracing::info!("--- restore the network, and resume frozen nodes");
        let mut network = self.network.lock();
        network.cut_links.clear();
        network.jitter_ms = 0;
        network.running.values().for_each(|process| process.host.thaw());
    }

    /// Restores the network, and starts every node that does not run. It does not repair a disk fault.
    pub async fn heal(&self) {
        self.restore_network();
        for id in self.node_ids() {
            self.start(id).await;
        }
    }

    /// Heals the cluster and waits until it is healthy, restarting each node that finds its disk outdated.
    pub async fn recover(&mut self) {
        self.heal().await;
        while !self.is_healthy() {
            let is_healthy_or_outdated =
                |cluster: &Self| cluster.is_healthy() || cluster.outdated_node().is_some();
            self.wait_until("the cluster has recovered", is_healthy_or_outdated).await;
            self.restart_outdated().await;
        }
    }

    /// The error with which a real node would exit. A simulated process runs on until a test ends it.
    pub fn fatal_error(&self, id: i32) -> Option<String> {
        self.process(id)?.server.inspect_membership().locator.fatal.borrow().as_ref().map(ToString::to_string)
    }

    /// Whether every broker is unfenced and has the active controller's image, every node in
    /// `controller.quorum.voters` is a voter and has caught up, and every partition is fully replicated.
    pub fn is_healthy(&self) -> bool {
        let Some(quorum) = self.active_controller().and_then(|id| self.quorum(id)) else { return false };
        let image = quorum.image();
        let members = quorum.progress();
        let is_node_healthy = |id| {
            let is_caught_up_voter = |node_quorum: Arc<Quorum>| {
                members.iter().any(|it| {
                    it.member == node_quorum.member
                        && it.is_voter
                        && it.log_end_offset >= quorum.high_watermark()
                })
            };
            let is_listed = self.nodes[&id].settings["controller.quorum.voters"].contains(&format!("{id}@"));
            self.view(id).is_some_and(|view| view.is_unfenced() && view.image.index == image.index)
                && (!is_listed || self.quorum(id).is_some_and(is_caught_up_voter))
        };
        let mut partitions = image.topics.values().flat_map(|topic| &topic.partitions);
        self.node_ids().into_iter().all(is_node_healthy)
            && quorum.membership().get_joint_config().len() == 1
            && partitions.all(is_fully_replicated)
    }

    /// Whether the cluster is healthy and idle: the replicas of each partition have the same log end offset,
    /// and on each the last stable offset has reached it. So every record is committed, and no transaction is
    /// open.
    pub fn is_settled(&self) -> bool {
        let views: Vec<_> = self.node_ids().into_iter().filter_map(|id| self.view(id)).collect();
        let mut log_end_offsets = BTreeMap::new();
        self.is_healthy()
            && views.iter().flat_map(|view| view.open_partitions()).all(|partition| {
                let offsets = partition.offsets().unwrap();
                offsets.last_stable_offset == offsets.log_end_offset
                    && *log_end_offsets.entry(&partition.name).or_insert(offsets.log_end_offset)
                        == offsets.log_end_offset
            })
    }

    /// Polls until `condition` holds. After [`WAIT_TIMEOUT`] it panics with `description` and each node's
    /// state.
    pub async fn wait_until(&self, description: &str, condition: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !condition(self) {
            assert!(
                began.elapsed() < WAIT_TIMEOUT,
                "timed out waiting until {description}:\n{}",
                self.describe()
            );
            sleep(Duration::from_millis(50)).await;
        }
    }

    fn describe(&self) -> String {
        let mut lines = vec![format!("controller {:?}", self.active_controller())];
        for (id, view) in self.node_ids().into_iter().filter_map(|id| Some((id, self.view(id)?))) {
            lines.push(format!(
                "node {id}: image {}, unfenced {}, fatal error {:?}",
                view.image.index,
                view.is_unfenced(),
                self.fatal_error(id)
            ));
            lines.extend(self.quorum(id).map(|quorum| format!("  {:?}", quorum.progress())));
            let replicas = view
                .replicas()
                .map(|it| (&it.topic.name, it.index, it.state, it.partition.map(|it| it.offsets())));
            lines.extend(replicas.map(|replica| format!("  {replica:?}")));
        }
        lines.join("\n")
    }
}

impl Drop for SimCluster {
    /// The network and the processes hold references to each other, so they would leak unless killed here.
    fn drop(&mut self) {
        let running = std::mem::take(&mut self.network.lock().running);
        running.values().for_each(|process| process.host.kill());
    }
}
