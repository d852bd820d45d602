//! Wires together everything of a node but its sockets, and knows the order in which the parts start and
//! stop.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::add_partitions::AddPartitionsToTxnManager;
use super::authorizer::Authorizer;
use super::auto_create::AutoTopicCreator;
use super::broker_channel::BrokerChannel;
use super::controller_gateway::ControllerGateway;
use super::decompression::Decompression;
use super::dynamic_settings::DynamicSettings;
use super::fetch_sessions::FetchSessionCache;
use super::group_import::GroupImporter;
use super::lanes::Lanes;
use super::monitoring::{LagMeter, Monitor, NodeHealth};
use super::queues::{DeadLetterWriter, ShareManager, StateWriter};
use super::referrals::Referrals;
use super::telemetry::ClientTelemetry;
use super::tiering::{self, Tiering};
use super::transaction_markers::TransactionMarkers;
use crate::config::{Config, ConfigValues, Durability, SaslMechanism};
use crate::controller::Controller;
use crate::coordinator::Coordinator;
use crate::group::GroupShard;
use crate::membership::LifecycleManager;
use crate::network::{NodeClient, SenderIdentity, Transport};
use crate::platform::{IdGenerator, Limit, Meter, blocking, spawn};
use crate::quorum::{self, ControllerLocator, Quorum, QuorumError};
use crate::remote::{RemoteReader, Store};
use crate::replication::{
    FollowerSessions, LogDirSetup, LogDirs, LogDirsSetup, MetadataCache, PartitionReader, PartitionView,
    ReplicaFetcherManager, ReplicaManager, ReplicationThrottles, greeting, run_periodic_tasks,
};
use crate::security::ClientQuotaManager;
use crate::transaction::TransactionCoordinator;

/// What a node runs on: a real disk and network, or simulated ones.
#[derive(Debug)]
pub struct Environment {
    pub log_dirs: LogDirsSetup,
    /// The most log files that are kept open at once.
    pub max_open_files: usize,
    /// How this node connects to other brokers' inter-broker listeners.
    pub to_brokers: Arc<dyn Transport>,
    /// How this node connects to controller listeners.
    pub to_controllers: Arc<dyn Transport>,
    /// For each listener on which nodes authenticate, the user that this node authenticates as.
    pub node_users: BTreeMap<String, Option<String>>,
    /// The runtime for the quorum and the broker heartbeats, which must never wait behind clients.
    pub control_runtime: Handle,
    pub meter: Arc<Meter>,
    /// The store for tiered records, if this is a broker with tiered storage.
    pub remote_store: Option<Arc<Store>>,
}

/// A running node, with the broker role, the controller role or both. Its parts are private to this folder:
/// outside it, one can start the node, stop it, scrape it, or make requests through a `RequestContext`.
pub struct BrokerServer {
    pub(super) config: Arc<Config>,
    pub(super) meter: Arc<Meter>,
    /// The runtime that serves clients.
    pub(super) client_runtime: Handle,

    pub(super) metadata_cache: Arc<MetadataCache>,
    pub(super) membership: Arc<LifecycleManager>,
    pub(super) controller: Arc<ControllerGateway>,
    pub(super) auto_create: AutoTopicCreator,

    pub(super) replica_manager: Arc<ReplicaManager>,
    pub(super) reader: Arc<PartitionReader>,
    pub(super) fetch_sessions: FetchSessionCache,
    pub(super) follower_sessions: FollowerSessions,

    pub(super) groups: Arc<Coordinator<GroupShard>>,
    /// `None` while tiered storage is off.
    pub(super) tiering: Option<Arc<Tiering>>,
    pub(super) shares: Arc<ShareManager>,
    pub(super) group_importer: Arc<GroupImporter>,
    pub(super) transactions: Arc<TransactionCoordinator>,
    pub(super) add_partitions: AddPartitionsToTxnManager,
    pub(super) markers: Arc<TransactionMarkers>,

    pub(super) authorizer: Authorizer,
    pub(super) quotas: ClientQuotaManager,
    pub(super) lanes: Lanes,
    pub(super) decompression: Decompression,

    pub(super) monitor: Arc<Monitor>,
    pub(super) referrals: Referrals,
    pub(super) dynamic_settings: Arc<DynamicSettings>,
}

impl BrokerServer {
    /// Starts every part on the current runtime. It blocks on the disk, but does not wait for other nodes.
    pub fn start(config: Arc<Config>, environment: Environment) -> Result<Arc<Self>, QuorumError> {
        let Environment { log_dirs, control_runtime, meter, .. } = environment;
        let LogDirSetup { disk, path: data_dir, .. } = log_dirs.dirs[0].clone();
        let identity = Arc::new(quorum::load_or_create_identity(&disk, &data_dir, config.broker.node_id)?);
        let clean_shutdown_epoch =
            identity.last_clean_shutdown()?.filter(|_| !log_dirs.may_have_lost_records());
        let sender = SenderIdentity::of(&identity);
        let locator = ControllerLocator::new(identity.clone(), environment.to_controllers, config.clone());
        let controller = config.cluster.is_controller.then(|| {
            let _runtime_guard = control_runtime.enter();
            Quorum::start(disk.clone(), &data_dir, locator.clone())
                .map(|quorum| Controller::start(quorum, config.clone(), meter.clone()))
        });
        let controller = controller.transpose()?;

        // Register these counters now, so that they are scraped as 0 before the first failure.
        SaslMechanism::ALL.iter().for_each(|mechanism| drop(meter.failed_authentications(mechanism.name())));
        let producer_ids = limit(&meter, "max.producer.ids", config.broker.max_producer_ids);
        let log_dirs = LogDirs::open(log_dirs, environment.max_open_files, &producer_ids)
            .map_err(QuorumError::Journal)?;
        let metadata_cache = Arc::<MetadataCache>::default();
        let throttles = Arc::<ReplicationThrottles>::default();
        let remote =
            environment.remote_store.map(|store| RemoteReader::new(store, config.remote.clone(), &meter));
        let replica_manager = ReplicaManager::new(
            config.clone(),
            log_dirs.clone(),
            sender.incarnation,
            metadata_cache.clone(),
            remote.clone(),
            &meter,
        );

        // The coordinators must watch the metadata cache before the lifecycle manager publishes the first
        // view to it.
        let groups = start_group_coordinator(&config, &metadata_cache, &meter);
        let transaction_limits = crate::transaction::TransactionLimits {
            ids: limit(&meter, "max.transactional.ids", config.broker.max_transactional_ids),
            bytes: limit(&meter, "max.transaction.bytes", config.broker.max_transaction_bytes),
        };
        let (transactions, prepared_ids) =
            TransactionCoordinator::start(metadata_cache.clone(), config.clone(), transaction_limits);
        let transactions = Arc::new(transactions);
        let membership = LifecycleManager::start(
            locator,
            controller,
            control_runtime,
            config.clone(),
            metadata_cache.clone(),
            replica_manager.clone(),
            clean_shutdown_epoch,
        );
        for space in log_dirs.all().iter().filter_map(|dir| dir.gate.space()) {
            membership.watch_disk(space.activity.clone(), move || space.clone().probe());
        }

        let node_client = Arc::new(NodeClient::new(environment.to_brokers).with_greeting(greeting(sender)));
        let fetchers = ReplicaFetcherManager {
            config: config.clone(),
            metadata_cache: metadata_cache.clone(),
            throttles: throttles.clone(),
            node_client: node_client.clone(),
            leader_links: Arc::default(),
            sender,
        };
        let leader_links = fetchers.leader_links.clone();
        let channel =
            Arc::new(BrokerChannel { node_client, identity, metadata_cache: metadata_cache.clone() });
        let markers = Arc::new(TransactionMarkers {
            metadata_cache: metadata_cache.clone(),
            membership: membership.clone(),
            channel: channel.clone(),
            groups: groups.clone(),
            transactions: transactions.clone(),
            gate: Arc::default(),
        });
        spawn(run_periodic_tasks(replica_manager.clone()));
        spawn(fetchers.run());
        let audited = meter.clone();
        spawn(async move { audited.audit.run().await });
        if config.cluster.is_broker {
            spawn(channel.clone().warn_of_missing_listeners(config.cluster.inter_broker_listener.clone()));
        }
        spawn(markers.clone().complete_prepared(prepared_ids));

        let controller = Arc::new(ControllerGateway::new(config.broker.node_id, membership.clone()));
        let auto_create = AutoTopicCreator {
            config: config.clone(),
            metadata_cache: metadata_cache.clone(),
            controller: controller.clone(),
            meter: meter.clone(),
        };
        let tiering = remote.clone().map(|reader| {
            tiering::start(config.clone(), meter.clone(), metadata_cache.clone(), membership.clone(), reader)
        });
        let decompression = Decompression::default();
        let shares = Arc::new(ShareManager {
            config: config.clone(),
            meter: meter.clone(),
            metadata_cache: metadata_cache.clone(),
            channel: channel.clone(),
            decompression: decompression.clone(),
            state_writer: StateWriter::new(channel.clone(), groups.clone()),
            dead_letters: DeadLetterWriter::new(auto_create.clone()),
            sessions: Default::default(),
            memory: limit(&meter, "max.share.bytes", config.broker.max_share_bytes),
            partitions: Default::default(),
        });
        let group_importer = Arc::new(GroupImporter {
            metadata_cache: metadata_cache.clone(),
            channel: channel.clone(),
            groups: groups.clone(),
            membership: membership.clone(),
            meter: meter.clone(),
        });
        spawn(group_importer.clone().run());
        spawn(shares.clone().watch_dead_letters(groups.clone()));
        Ok(Arc::new(Self {
            client_runtime: Handle::current(),
            follower_sessions: FollowerSessions::new(&config, metadata_cache.clone(), throttles.clone()),
            auto_create,
            shares,
            group_importer,
            reader: PartitionReader::new(
                config.clone(),
                metadata_cache.clone(),
                throttles,
                leader_links.clone(),
                remote,
            ),
            fetch_sessions: FetchSessionCache::new(&config.broker),
            add_partitions: AddPartitionsToTxnManager {
                metadata_cache: metadata_cache.clone(),
                channel: channel.clone(),
                transactions: transactions.clone(),
            },
            authorizer: Authorizer::new(
                config.clone(),
                environment.node_users,
                metadata_cache.clone(),
                meter.clone(),
            ),
            quotas: ClientQuotaManager::new(&config.broker),
            lanes: Lanes::default(),
            decompression,
            tiering: tiering.clone(),
            monitor: Arc::new(Monitor {
                tiering,
                telemetry: ClientTelemetry::new(config.broker.max_telemetry_series, meter.clone()),
                health: NodeHealth::new(
                    config.clone(),
                    metadata_cache.clone(),
                    membership.clone(),
                    leader_links,
                ),
                meter: meter.clone(),
                log_dirs,
                metadata_cache: metadata_cache.clone(),
                controller: membership.controller.clone(),
                groups: groups.clone(),
                transactions: transactions.clone(),
                lag: LagMeter {
                    node: config.broker.node_id,
                    metadata_cache: metadata_cache.clone(),
                    channel,
                },
            }),
            referrals: Referrals::default(),
            dynamic_settings: DynamicSettings::new(config.clone(), metadata_cache.clone()),
            config,
            meter,
            metadata_cache,
            membership,
            controller,
            replica_manager,
            groups,
            transactions,
            markers,
        }))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The runtime that serves clients.
    pub fn client_runtime(&self) -> &Handle {
        &self.client_runtime
    }

    pub fn health(&self) -> &Arc<NodeHealth> {
        &self.monitor.health
    }

    /// What a Prometheus scrape reads.
    pub fn monitor(&self) -> Arc<Monitor> {
        self.monitor.clone()
    }

    pub fn dynamic_settings(&self) -> Arc<DynamicSettings> {
        self.dynamic_settings.clone()
    }

    /// The durability mode of a topic that does not set one.
    pub fn default_durability(&self) -> Durability {
        self.view().image.config_layers(&self.config).topic(&ConfigValues::new()).durability
    }

    /// Applies `connection_creation_rate` to a new connection, as `ClientQuotaManager::admit_connection` says.
    pub fn admit_connection(&self, address: IpAddr) -> Result<Duration, Duration> {
        match self.metadata_cache.has_quotas() {
            true => self.quotas.admit_connection(&self.view().image.quotas, address, Instant::now()),
            false => Ok(Duration::ZERO),
        }
    }

    /// The latest metadata image, with this broker's partitions as of that image.
    pub(super) fn view(&self) -> Arc<PartitionView> {
        self.metadata_cache.view()
    }

    /// Tries once to create the topics in `create.topics` that do not exist yet.
    pub async fn create_declared_topics(&self) {
        self.auto_create.create_declared().await;
    }

    /// Resolves once every topic in `create.topics` exists.
    pub async fn await_declared_topics(&self) {
        self.auto_create.await_declared().await;
    }

    /// Resolves once a broker has recovered its logs and is unfenced, or a controller has found the active
    /// one.
    pub async fn await_ready(&self) {
        let is_broker = self.config.cluster.is_broker;
        self.metadata_cache
            .view_where(|view| if is_broker { view.is_unfenced() } else { view.image.index > 0 })
            .await;
    }

    /// Resolves once this node has fully rejoined the cluster, so that a rolling restart can stop the next
    /// node.
    ///
    /// A controller has then joined the quorum and caught up with the metadata log. A broker is in the ISR of
    /// each partition that it hosts, except those that are offline, leaderless or still being reassigned to
    /// it.
    pub async fn await_caught_up(&self) {
        if let Some(controller) = &self.membership.controller {
            controller.quorum.joined.raised().await;
            // The view is fetched from the active controller, so this node's own metadata log may be far
            // behind it.
            let view_index = self.view().image.index;
            let mut local_images = controller.quorum.images();
            let _ = local_images.wait_for(|image| image.index >= view_index).await;
        }
        self.membership.await_first_stamp().await;
        self.metadata_cache.view_where(|view| view.is_in_every_isr()).await;
    }

    /// Resolves with the reason if the node meets an error from which it cannot recover. The caller must then
    /// stop it.
    pub async fn await_fatal_error(&self) -> Arc<QuorumError> {
        let mut fatal = self.membership.locator.fatal.subscribe();
        let failed = async {
            let failure = fatal.wait_for(Option::is_some).await.expect("the sender is borrowed");
            failure.clone().expect("the wait ends only when there is an error")
        };
        tokio::select! {
            biased;
            error = failed => error,
            error = self.await_cluster_id_mismatch() => Arc::new(error),
        }
    }

    /// Resolves if the cluster turns out not to be the one that `cluster.id` names.
    async fn await_cluster_id_mismatch(&self) -> QuorumError {
        let Some(configured) = self.config.broker.cluster_id.clone() else {
            return std::future::pending().await;
        };
        let view = self
            .metadata_cache
            .view_where(|view| !["", &configured].contains(&&*view.image.cluster_name))
            .await;
        QuorumError::ClusterIdMismatch { found: view.image.cluster_name.clone(), set: configured }
    }

    /// The first step of a shutdown, during which requests must still be served. Other brokers take over the
    /// partitions that this node leads, and another voter takes over if this node is the active controller.
    pub async fn controlled_shutdown(&self) {
        self.membership.controlled_shutdown().await;
        if let Some(controller) = &self.membership.controller {
            controller.quorum.transfer_leadership().await;
        }
    }

    /// The last step of a shutdown: closes the metadata log, and syncs and closes the partitions' logs.
    /// Returns how many logs could not be synced. The shutdown is recorded as clean only if every log was
    /// open and has been synced.
    ///
    /// If the data directory has turned out to be an outdated copy, it gets a new directory id. The cluster
    /// then treats it as a blank disk at the next start.
    pub async fn close(&self) -> usize {
        self.meter.audit.flush();
        if let Some(controller) = &self.membership.controller {
            controller.quorum.close().await;
        }
        let replica_manager = self.replica_manager.clone();
        let metadata_cache = self.metadata_cache.clone();
        let identity = self.membership.locator.identity.clone();
        let is_outdated =
            matches!(self.membership.locator.fatal.borrow().as_deref(), Some(QuorumError::OutdatedDirectory));
        blocking(move || {
            if is_outdated && let Err(error) = identity.replace_directory_id() {
                tracing::error!("cannot give the data directory a new id: {error}");
            }
            let unsynced = replica_manager.close();
            let view = metadata_cache.view();
            // A log that could not be opened may hold less than the controller believes, so its broker must
            // not claim a clean shutdown.
            let is_clean = unsynced == 0 && view.replicas().all(|replica| replica.partition.is_some());
            let dirs = replica_manager.log_dirs();
            if let Some(epoch) =
                view.broker_epoch.filter(|_| is_clean && dirs.all().iter().all(|dir| dir.is_online()))
            {
                dirs.write_clean_shutdown_markers(epoch);
                if let Err(error) = identity.write_clean_shutdown_marker(epoch) {
                    tracing::warn!("the next start will count as one after a crash: {error}");
                }
            }
            unsynced
        })
        .await
    }
}

/// What tests and the fuzzer may inspect, with no principal and no ACL check.
#[cfg(any(test, fuzzing))]
impl BrokerServer {
    pub fn inspect_view(&self) -> Arc<PartitionView> {
        self.view()
    }

    pub fn inspect_membership(&self) -> &LifecycleManager {
        &self.membership
    }

    #[cfg(test)]
    pub fn inspect_transactions(&self) -> &TransactionCoordinator {
        &self.transactions
    }
}

fn start_group_coordinator(
    config: &Arc<Config>,
    metadata_cache: &Arc<MetadataCache>,
    meter: &Arc<Meter>,
) -> Arc<Coordinator<GroupShard>> {
    let limits = crate::group::GroupLimits {
        groups: limit(meter, "max.groups", config.broker.max_groups),
        members: limit(meter, "max.group.members", config.broker.max_members),
        member_bytes: limit(meter, "max.group.member.bytes", config.broker.max_member_bytes),
        offset_bytes: limit(meter, "max.group.offset.bytes", config.broker.max_offset_bytes),
    };
    let config = config.clone();
    Coordinator::start(metadata_cache.clone(), config.broker.commit_timeout, move |_| {
        GroupShard::new(config.clone(), limits.clone(), IdGenerator::from_os())
    })
}

/// A node-wide limit. Its counter of refusals is registered at once, so that it is scraped as 0 before the
/// first one.
fn limit(meter: &Arc<Meter>, setting: &'static str, max: usize) -> Limit {
    drop(meter.refusal_counter(setting));
    Limit::new(setting, max, meter)
}
