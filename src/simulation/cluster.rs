//! The nodes, and what can be done to them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::prelude::*;

use super::client::Client;
use super::network::{CLIENT_PORT, CONTROLLER_PORT, Dialer, Network, OUTSIDE, Process};
use crate::api::KafkaApis;
use crate::broker::{BrokerServer, Environment};
use crate::config::Config;
use crate::metadata::{Image, PartitionState};
use crate::platform::sim::{self, Host};
use crate::platform::{Meter, Signal, SimDisk};
use crate::quorum::Quorum;
use crate::replication::View;

const PATIENCE: Duration = Duration::from_secs(120);

pub struct Cluster {
    pub network: Arc<Mutex<Network>>,
    pub nodes: BTreeMap<i32, Node>,
}

#[derive(Clone)]
pub struct Node {
    pub settings: BTreeMap<String, String>,
    pub disk: SimDisk,
}

pub fn print_logs() -> tracing::subscriber::DefaultGuard {
    let timer: fn(&mut Writer<'_>) -> std::fmt::Result = |writer| {
        write!(writer, "{:7.3} n{}", sim::elapsed().unwrap_or_default().as_secs_f64(), sim::host_name())
    };
    let lines = tracing_subscriber::fmt::layer().with_timer(timer).with_target(false).with_test_writer();
    tracing_subscriber::registry()
        .with(lines)
        .with(Targets::new().with_target("ottla", tracing::Level::DEBUG))
        .set_default()
}

impl Cluster {
    /// Nodes with both roles, and then some that are only brokers. None runs yet.
    pub fn new(voters: i32, brokers: i32, settings: &[(&str, &str)]) -> Self {
        let list =
            (1..=voters).map(|id| format!("{id}@n{id}:{CONTROLLER_PORT}")).collect::<Vec<_>>().join(",");
        let node = |id: i32| {
            let (roles, controller) = match id <= voters {
                true => ("broker,controller", format!(",CONTROLLER://n{id}:{CONTROLLER_PORT}")),
                false => ("broker", String::new()),
            };
            let own = [
                ("node.id", &*id.to_string()),
                ("process.roles", roles),
                ("listeners", &format!("PLAINTEXT://n{id}:{CLIENT_PORT}{controller}")),
                ("controller.listener.names", "CONTROLLER"),
                ("controller.quorum.voters", &list),
                ("offsets.topic.num.partitions", "1"),
                ("transaction.state.log.num.partitions", "1"),
            ]
            .map(|(name, value)| (name.to_owned(), value.to_owned()));
            let settings = own
                .into_iter()
                .chain(settings.iter().map(|(name, value)| (name.to_string(), value.to_string())));
            (id, Node { settings: settings.collect(), disk: SimDisk::new() })
        };
        Self { network: Arc::default(), nodes: (1..=voters + brokers).map(node).collect() }
    }

    pub fn ids(&self) -> Vec<i32> {
        self.nodes.keys().copied().collect()
    }

    pub fn client(&self) -> Client {
        Client::new(
            Dialer { network: self.network.clone(), from: OUTSIDE, ended: Arc::default() },
            self.ids(),
        )
    }

    pub fn process(&self, id: i32) -> Option<Arc<Process>> {
        self.network.lock().running.get(&id).cloned()
    }

    pub fn view(&self, id: i32) -> Option<Arc<View>> {
        self.process(id).map(|process| process.server.inspect_view())
    }

    pub fn quorum(&self, id: i32) -> Option<Arc<Quorum>> {
        Some(self.process(id)?.server.inspect_membership().controller.as_ref()?.quorum.clone())
    }

    /// The active controller with the latest term.
    pub fn controller(&self) -> Option<i32> {
        self.ids()
            .into_iter()
            .filter_map(|id| Some(((*self.quorum(id)?.term.borrow())?, id)))
            .max()
            .map(|(_, id)| id)
    }

    /// The latest that any node has.
    pub fn image(&self) -> Arc<Image> {
        self.ids()
            .into_iter()
            .filter_map(|id| Some(self.view(id)?.image.clone()))
            .max_by_key(|it| it.index)
            .unwrap_or_default()
    }

    pub fn partition(&self, topic: &str) -> PartitionState {
        self.image().topics[topic].partitions[0].clone()
    }

    /// Does nothing if the node runs.
    pub async fn start(&self, id: i32) {
        self.start_on(id, &self.nodes[&id]).await;
    }

    /// Starts a node on the machine `id`, which need not be the node's own.
    pub async fn start_on(&self, id: i32, node: &Node) {
        if self.process(id).is_some() {
            return;
        }
        tracing::info!("--- start {id}");
        let (host, ended) = (Host::new(id), Arc::<Signal>::default());
        let config =
            Config::with(&node.settings.iter().map(|(name, value)| (&**name, &**value)).collect::<Vec<_>>());
        let dialer = Arc::new(Dialer { network: self.network.clone(), from: id, ended: ended.clone() });
        let environment = Environment {
            disk: Arc::new(node.disk.clone()),
            space: None,
            data_dir: "/".into(),
            max_open_files: 30,
            to_brokers: dialer.clone(),
            to_controllers: dialer,
            node_users: Default::default(),
            control_runtime: Handle::current(),
            meter: Arc::new(Meter::new()),
        };
        let server =
            host.spawn(async { BrokerServer::start(Arc::new(config), environment).unwrap() }).await.unwrap();
        let mut network = self.network.lock();
        network.powerless.remove(&id);
        network
            .running
            .insert(id, Arc::new(Process { host, apis: KafkaApis::new(server.clone()), server, ended }));
    }

    pub async fn start_all(&self) {
        self.heal().await;
        self.until("the cluster has formed", Self::is_healthy).await;
    }

    pub fn kill(&mut self, id: i32) {
        let process = self.network.lock().running.remove(&id);
        if let Some(process) = process {
            tracing::info!("--- kill {id}");
            process.host.kill();
            process.ended.raise();
            self.replace_disk(id, SimDisk::after_kill);
        }
    }

    pub fn cut_power(&mut self, id: i32, seed: u64) {
        self.kill(id);
        tracing::info!("--- cut the power of {id}");
        self.network.lock().powerless.insert(id);
        self.replace_disk(id, |disk| disk.after_power_cut(seed));
    }

    pub fn wipe(&mut self, id: i32) {
        self.kill(id);
        tracing::info!("--- wipe {id}");
        self.replace_disk(id, |_| SimDisk::new());
    }

    fn replace_disk(&mut self, id: i32, after: impl FnOnce(&SimDisk) -> SimDisk) {
        if let Some(node) = self.nodes.get_mut(&id) {
            node.disk = after(&node.disk);
        }
    }

    /// As on SIGTERM.
    pub async fn stop(&mut self, id: i32) {
        let Some(process) = self.process(id) else { return };
        tracing::info!("--- stop {id}");
        let server = process.server.clone();
        process.host.thaw();
        let stopping = process.host.spawn(async move {
            server.hand_over().await;
            server.close().await
        });
        assert_eq!(stopping.await.unwrap(), 0, "a log could not be synced");
        self.kill(id);
    }

    pub fn freeze(&self, id: i32) {
        tracing::info!("--- freeze {id}");
        self.process(id).inspect(|process| process.host.freeze());
    }

    /// Cuts a node off from the other nodes. Clients still reach it.
    pub fn isolate(&self, id: i32) {
        tracing::info!("--- isolate {id}");
        let others = self.ids().into_iter().filter(|other| *other != id);
        self.network.lock().cut.extend(others.flat_map(|other| [(id, other), (other, id)]));
    }

    pub fn mend_network(&self) {
        tracing::info!("--- mend the network, and thaw");
        let mut network = self.network.lock();
        network.cut.clear();
        network.jitter_ms = 0;
        network.running.values().for_each(|process| process.host.thaw());
    }

    pub async fn heal(&self) {
        self.mend_network();
        for id in self.ids() {
            self.start(id).await;
        }
    }

    /// Heals, and waits until the cluster is healthy.
    pub async fn recover(&mut self) {
        self.heal().await;
        while !self.is_healthy() {
            self.until("the cluster has recovered", |it| it.is_healthy() || it.outdated().is_some()).await;
            self.restart_outdated().await;
        }
    }

    /// Why the node would exit.
    pub fn failure(&self, id: i32) -> Option<String> {
        self.process(id)?
            .server
            .inspect_membership()
            .contacts
            .fatal
            .borrow()
            .as_ref()
            .map(ToString::to_string)
    }

    /// Every node serves from the same image, every listed voter votes, and every replica is in sync.
    pub fn is_healthy(&self) -> bool {
        let Some(quorum) = self.controller().and_then(|id| self.quorum(id)) else { return false };
        let (image, members) = (quorum.image(), quorum.progress());
        let is_well = |id| {
            let votes = |own: Arc<Quorum>| {
                members
                    .iter()
                    .any(|it| it.member == own.member && it.is_voter && it.end >= quorum.committed_end())
            };
            let is_listed = self.nodes[&id].settings["controller.quorum.voters"].contains(&format!("{id}@"));
            self.view(id).is_some_and(|view| view.is_active() && view.image.index == image.index)
                && (!is_listed || self.quorum(id).is_some_and(votes))
        };
        let mut partitions = image.topics.values().flat_map(|topic| &topic.partitions);
        self.ids().into_iter().all(is_well)
            && quorum.membership().get_joint_config().len() == 1
            && partitions
                .all(|it| it.in_sync.len() == it.replicas.len() && !it.awaits_release() && !it.is_moving())
    }

    /// Also, every replica knows that all it holds is committed, and no transaction is open.
    pub fn is_settled(&self) -> bool {
        let views: Vec<_> = self.ids().into_iter().filter_map(|id| self.view(id)).collect();
        let mut ends = BTreeMap::new();
        self.is_healthy()
            && views.iter().flat_map(|view| view.partitions()).all(|partition| {
                let bounds = partition.offsets().unwrap();
                bounds.last_stable == bounds.end
                    && *ends.entry(&partition.name).or_insert(bounds.end) == bounds.end
            })
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        let began = Instant::now();
        while !holds(self) {
            assert!(began.elapsed() < PATIENCE, "it never came about that {what}:\n{}", self.describe());
            sleep(Duration::from_millis(50)).await;
        }
    }

    fn describe(&self) -> String {
        let mut lines = vec![format!("controller {:?}", self.controller())];
        for (id, view) in self.ids().into_iter().filter_map(|id| Some((id, self.view(id)?))) {
            lines.push(format!(
                "node {id}: image {}, active {}, failure {:?}",
                view.image.index,
                view.is_active(),
                self.failure(id)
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

impl Drop for Cluster {
    /// The network and the nodes hold each other.
    fn drop(&mut self) {
        let running = std::mem::take(&mut self.network.lock().running);
        running.values().for_each(|process| process.host.kill());
    }
}
