//! The controller, which makes every decision about brokers, leaders, topics, configs, features and producer
//! ids. It corresponds to Kafka's `QuorumController`.
//!
//! A [`Decider`] reads the [`MetadataImage`] and lists metadata records, and does no I/O. The [`Controller`]
//! runs one decision at a time, and commits its records as one entry of the metadata log before it responds.
//! Every node with the controller role has a `Controller`, which decides only while that node is the active
//! controller.
//!
//! A broker failover goes through these files:
//!
//! 1. `keep_alives` or `sessions` notices that the broker has fallen silent, or `requests` gets its
//!    controlled shutdown.
//! 2. `brokers` fences the broker, and removes it from every ISR.
//! 3. `elections` elects a new leader for each partition that the broker led, in the same decision.
//! 4. The other brokers fetch the records as a [`MetadataDelta`], in `requests`, and take up their new roles.
//! 5. When the broker is back, and has registered again if it restarted, `brokers` unfences it. Once it has
//!    caught up, each leader adds it back to the ISR with [`AlterPartition`], in `elections`.

mod auto_balance;
pub mod balancer;
mod brokers;
mod caller_checks;
mod clients;
mod cluster;
mod configs;
mod elections;
mod keep_alives;
mod leader_balance;
mod levels;
mod moves;
mod placement;
mod reassignment;
mod requests;
mod sessions;
#[cfg(test)]
mod tests;
mod tiering;
mod tokens;
mod topics;
mod topology;

use std::ops::Deref;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Mutex;

pub use self::auto_balance::HEARTBEATS_PER_SIZE_REPORT;
use self::auto_balance::ReportedSizes;
pub use self::caller_checks::ControllerCaller;
pub use self::cluster::FeatureUpdate;
pub use self::configs::{ConfigChange, ConfigOperation};
pub use self::elections::{ElectionType, ReplicaLogEnd, ReplicaReport};
pub use self::keep_alives::KeepAlive;
pub use self::levels::SupportedLevels;
pub use self::requests::{
    AllocateProducerIds, AlterPartition, BrokerHeartbeat, ControlledShutdown, ControllerRpc, FetchMetadata,
    FinishGroupImport, MetadataDelta, RegisterBroker, ReportSizes, ReportStamp,
};
use self::sessions::BrokerSessions;
pub use self::tiering::{AlterStoreOwnership, AlterTieredLogs, TieredLogChange, TieredLogEdit};
pub use self::topics::{CLUSTER_METADATA_TOPIC, CreatedTopic, NewTopic};
use crate::config::{Config, TopologyConfig};
use crate::metadata::{MetadataImage, MetadataRecord, REMEMBERED_TOPIC_REMOVALS, compress_records};
use crate::platform::{IdGenerator, Meter, blocking, join_task, spawn, spawn_on};
use crate::protocol::{ApiError, ErrorCode};
use crate::quorum::{Quorum, QuorumError};
use crate::types::Id;

/// One node's controller, whether it is the active controller or a standby.
#[derive(Debug)]
pub struct Controller {
    pub quorum: Arc<Quorum>,
    config: Arc<Config>,
    /// The quorum's runtime, on which decisions are committed.
    runtime: Handle,
    /// Locked from the start of a decision until its commit, so that decisions run one at a time.
    decision_state: Arc<Mutex<DecisionState>>,
    sessions: BrokerSessions,
    reported_sizes: ReportedSizes,
    meter: Arc<Meter>,
}

/// The state that only the running decision may use.
#[derive(Debug)]
struct DecisionState {
    /// The source of new topic ids.
    ids: IdGenerator,
    /// Whether this process has committed a decision. Until it has, each decision skips a block of producer
    /// ids if the metadata log may have lost its last entry. That entry may have allocated the block, and if
    /// two producers shared an id, the records of one would be dropped as duplicates.
    has_skipped_producer_ids: bool,
}

/// One decision in progress. Its methods validate a request, and add the records that carry it out. They do
/// the work of Kafka's `ClusterControlManager`, `ReplicationControlManager` and the like.
#[derive(Debug)]
pub struct Decider<'a> {
    /// A private copy of the image, with this decision's records already replayed. So each part of a request
    /// sees the effect of the parts before it.
    pub image: MetadataImage,
    config: &'a Config,
    /// The topology settings as they were when the decision began.
    topology: TopologyConfig,
    ids: &'a mut IdGenerator,
    /// The latest replica report from each broker's heartbeats.
    reports: &'a elections::ReplicaReports,
    /// Whether more brokers are expected to register, so that the default replication factor is not known
    /// yet.
    is_forming: bool,
    /// The records to commit, in order.
    records: Vec<MetadataRecord>,
}

impl Decider<'_> {
    /// Adds `record` to the decision, and replays it into the decision's image.
    fn add_record(&mut self, record: MetadataRecord) {
        assert!(
            record.required_level() <= self.image.cluster_level(),
            "some nodes could not read {record:?}"
        );
        self.image.debug_assert_may_follow(&record);
        self.image.replay(record.clone()).expect("a decision follows from the image");
        self.records.push(record);
    }

    /// Adds a record whose size a client has chosen, unless it would exceed `max.metadata.bytes`.
    fn add_record_if_room(&mut self, record: MetadataRecord) -> Result<(), ApiError> {
        let required = record.required_level();
        if required > self.image.cluster_level() {
            return Err(ApiError::new(ErrorCode::InvalidRequest, required.needed_for("This change")));
        }
        self.check_metadata_room(&record).map(|()| self.add_record(record))
    }

    /// Fails if `record` would take the metadata over `max.metadata.bytes`. A record that does not add to the
    /// size always passes, so that clients can delete things while the cluster is over the limit.
    fn check_metadata_room(&self, record: &MetadataRecord) -> Result<(), ApiError> {
        let bytes_after = self.image.client_metadata_bytes_after(record);
        let max_bytes = self.config.broker.max_metadata_bytes;
        if bytes_after <= max_bytes.max(self.image.client_metadata_bytes) {
            return Ok(());
        }
        let why = "The cluster's ACLs, users, quotas and settings would exceed max.metadata.bytes.";
        Err(ApiError::new(ErrorCode::PolicyViolation, why))
    }

    /// Drops the records, for a request with `validate_only`. The decision's image keeps their effect, so no
    /// record may be added afterwards.
    pub fn discard(&mut self) {
        self.records.clear();
    }
}

impl Controller {
    /// Starts the controller's background task on the current runtime, which must be the quorum's.
    pub fn start(quorum: Arc<Quorum>, config: Arc<Config>, meter: Arc<Meter>) -> Arc<Self> {
        let state = Arc::new(Mutex::new(DecisionState {
            ids: IdGenerator::from_os(),
            has_skipped_producer_ids: false,
        }));
        let controller = Arc::new(Self {
            quorum,
            config,
            runtime: Handle::current(),
            decision_state: state,
            sessions: BrokerSessions::default(),
            reported_sizes: ReportedSizes::default(),
            meter,
        });
        spawn(controller.clone().run_while_active());
        controller
    }

    /// Runs `decide` on the latest image, commits the records that it adds, and returns its result.
    ///
    /// Fails with `NOT_CONTROLLER` if this node is not the active controller, or stops being it. After an
    /// error the records may still commit. A decision that has begun runs to its end even if this future is
    /// dropped.
    pub async fn decide<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        self.try_decide(decide).await.map_err(|error| match error {
            QuorumError::NotActive => {
                ApiError::new(ErrorCode::NotController, "The active controller has changed.")
            }
            _ => ApiError::new(
                ErrorCode::KafkaStorageError,
                "The metadata log cannot be written. See the controller's log.",
            ),
        })
    }

    /// Like [`Self::decide`], but returns the quorum's own error.
    async fn try_decide<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, QuorumError> {
        let controller = self.clone();
        let mut state = self.decision_state.clone().lock_owned().await;
        let decision = spawn_on(&self.runtime, async move {
            if !controller.quorum.is_active() {
                return Err(QuorumError::NotActive);
            }
            let deciding = controller.clone();
            let image = controller.quorum.image();
            let base_index = image.index;
            let (result, records, mut state) = blocking(move || {
                let (result, records) = deciding.run_decision(&image, &mut state, decide);
                (result, records, state)
            })
            .await;
            if !records.is_empty() {
                controller.quorum.append(base_index, records).await?;
            }
            state.has_skipped_producer_ids |= controller.quorum.image().index != base_index;
            Ok(result)
        });
        join_task(decision).await
    }

    /// Runs `decide`, and returns its result with the records to commit. The controller's own pending records
    /// come first: those that bootstrap a new cluster, skip producer ids, or forget old deleted topics.
    fn run_decision<T>(
        &self,
        image: &MetadataImage,
        state: &mut DecisionState,
        decide: impl FnOnce(&mut Decider<'_>) -> T,
    ) -> (T, Vec<MetadataRecord>) {
        let reports = self.sessions.reports();
        let mut decider = Decider {
            image: image.clone(),
            config: self.config.deref(),
            topology: image.config_layers(&self.config).topology(),
            ids: &mut state.ids,
            reports: &reports,
            is_forming: self.is_forming(image),
            records: Vec::new(),
        };
        if image.cluster_id == Id::NONE {
            decider.bootstrap_cluster(
                self.quorum.locator.identity.cluster().expect("a leader has a cluster"),
                self.quorum.seed.as_ref(),
            );
        }
        if !state.has_skipped_producer_ids && self.quorum.may_have_lost_entries() {
            decider.allocate_producer_ids();
        }
        let removals = image.removed_topics.len();
        if removals >= 2 * REMEMBERED_TOPIC_REMOVALS && self.sessions.have_all_applied(image) {
            decider.add_record(MetadataRecord::ForgetTopicRemovals(
                (removals - REMEMBERED_TOPIC_REMOVALS) as u64,
            ));
        }
        let result = decide(&mut decider);
        (result, compress_records(decider.records, image.cluster_level()))
    }

    /// Runs the controller's own tasks whenever this node is the active controller. What the brokers have
    /// reported is forgotten at the end of each term.
    async fn run_while_active(self: Arc<Self>) {
        let mut term = self.quorum.term.subscribe();
        while term.wait_for(Option::is_some).await.is_ok() {
            tokio::select! {
                biased;
                _ = term.changed() => {}
                _ = async { tokio::join!(self.watch_broker_sessions(), self.run_tasks()) } => {}
            }
            self.sessions.clear();
            self.reported_sizes.clear();
        }
    }

    /// Balances the leaders, and drains, removes and balances nodes.
    async fn run_tasks(self: &Arc<Self>) {
        // The first decision bootstraps the cluster. That is usually a broker's registration, but a node that
        // is only a controller does not wait for one.
        if self.quorum.image().cluster_id == Id::NONE && !self.config.cluster.is_broker {
            let _ = self.decide(|_| ()).await;
        }
        tokio::join!(self.balance_leaders(), self.manage_topology(), self.remove_expired_tokens());
    }
}
