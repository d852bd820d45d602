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
//! 1. `sessions` notices that the broker's heartbeats have stopped, or `requests` gets its controlled
//!    shutdown.
//! 2. `brokers` fences the broker, and removes it from every ISR.
//! 3. `elections` elects a new leader for each partition that the broker led, in the same decision.
//! 4. The other brokers fetch the records as a [`MetadataDelta`], in `requests`, and take up their new roles.
//! 5. When the broker is back, and has registered again if it restarted, `brokers` unfences it. Once it has
//!    caught up, each leader adds it back to the ISR with [`AlterPartition`], in `elections`.

mod admission;
mod brokers;
mod clients;
mod cluster;
mod configs;
mod elections;
mod levels;
mod placement;
mod reassignment;
mod requests;
mod sessions;
#[cfg(test)]
mod tests;
mod topics;

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::Mutex;

pub use self::admission::Caller;
pub use self::cluster::FeatureUpdate;
pub use self::configs::{ConfigChange, ConfigOperation};
pub use self::elections::{Election, LogEnd, Report};
pub use self::levels::NewestLevels;
pub use self::requests::{
    AlterInSync, ControllerRpc, Heartbeat, Leave, News, Observe, Register, ReportStamp, TakeProducerIds,
};
use self::sessions::Sessions;
pub use self::topics::{Created, NewTopic, RESERVED_NAME};
use crate::config::Config;
use crate::metadata::{Image, REMEMBERED_REMOVALS, Record};
use crate::platform::{Ids, Meter, blocking, finished, spawn, spawn_on};
use crate::protocol::{ErrorCode, Refusal};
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
    turn: Arc<Mutex<Turn>>,
    sessions: Sessions,
    meter: Arc<Meter>,
}

/// The state that only the running decision may use.
#[derive(Debug)]
struct Turn {
    /// The source of new topic ids.
    ids: Ids,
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
    pub image: Image,
    config: &'a Config,
    ids: &'a mut Ids,
    /// The latest replica report from each broker's heartbeats.
    reports: &'a elections::Reports,
    /// Whether more brokers are expected to register, so that the default replication factor is not known
    /// yet.
    is_forming: bool,
    /// The records to commit, in order.
    records: Vec<Record>,
}

impl Decider<'_> {
    /// Adds `record` to the decision, and replays it into the decision's image.
    fn record(&mut self, record: Record) {
        assert!(record.level() <= self.image.cluster_level(), "some nodes could not read {record:?}");
        self.image.debug_assert_may_follow(&record);
        self.image.replay(record.clone()).expect("a decision follows from the image");
        self.records.push(record);
    }

    /// Adds a record whose size a client has chosen, unless it would exceed `max.metadata.bytes`.
    fn record_if_room(&mut self, record: Record) -> Result<(), Refusal> {
        self.check_metadata_room(&record).map(|()| self.record(record))
    }

    /// Fails if `record` would take the metadata over `max.metadata.bytes`. A record that does not add to the
    /// size always passes, so that clients can delete things while the cluster is over the limit.
    fn check_metadata_room(&self, record: &Record) -> Result<(), Refusal> {
        let bytes_after = self.image.chosen_bytes_after(record);
        let max_bytes = self.config.broker.max_metadata_bytes;
        if bytes_after <= max_bytes.max(self.image.chosen_bytes) {
            return Ok(());
        }
        let why = "The cluster's ACLs, users, quotas and settings would exceed max.metadata.bytes.";
        Err(Refusal::new(ErrorCode::PolicyViolation, why))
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
        let state = Arc::new(Mutex::new(Turn { ids: Ids::from_os(), has_skipped_producer_ids: false }));
        let controller = Arc::new(Self {
            quorum,
            config,
            runtime: Handle::current(),
            turn: state,
            sessions: Sessions::default(),
            meter,
        });
        spawn(controller.clone().serve_terms());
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
    ) -> Result<T, Refusal> {
        self.try_decide(decide).await.map_err(|error| match error {
            QuorumError::NotActive => {
                Refusal::new(ErrorCode::NotController, "The active controller has changed.")
            }
            _ => Refusal::new(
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
        let mut state = self.turn.clone().lock_owned().await;
        let decision = spawn_on(&self.runtime, async move {
            if !controller.quorum.is_active() {
                return Err(QuorumError::NotActive);
            }
            let deciding = controller.clone();
            let image = controller.quorum.image();
            let base_index = image.index;
            let (result, records, mut state) = blocking(move || {
                let (result, records) = deciding.draft(&image, &mut state, decide);
                (result, records, state)
            })
            .await;
            if !records.is_empty() {
                controller.quorum.append(base_index, records).await?;
            }
            state.has_skipped_producer_ids |= controller.quorum.image().index != base_index;
            Ok(result)
        });
        finished(decision).await
    }

    /// Runs `decide`, and returns its result with the records to commit. The controller's own pending records
    /// come first: those that bootstrap a new cluster, skip producer ids, or forget old deleted topics.
    fn draft<T>(
        &self,
        image: &Image,
        state: &mut Turn,
        decide: impl FnOnce(&mut Decider<'_>) -> T,
    ) -> (T, Vec<Record>) {
        let reports = self.sessions.reports();
        let mut decider = Decider {
            image: image.clone(),
            config: self.config.deref(),
            ids: &mut state.ids,
            reports: &reports,
            is_forming: self.is_forming(image),
            records: Vec::new(),
        };
        if image.cluster_id == Id::NONE {
            decider.begin_cluster(
                self.quorum.contacts.identity.cluster().expect("a leader has a cluster"),
                self.quorum.seed.as_ref(),
            );
        }
        if !state.has_skipped_producer_ids && self.quorum.may_have_forgotten() {
            decider.take_producer_ids();
        }
        let removals = image.removed.len();
        if removals >= 2 * REMEMBERED_REMOVALS && self.sessions.have_all_observed(image) {
            decider.record(Record::ForgetRemovals((removals - REMEMBERED_REMOVALS) as u64));
        }
        (decide(&mut decider), decider.records)
    }

    /// Watches the brokers' sessions and balances the leaders whenever this node is the active controller.
    /// The sessions are forgotten at the end of each term.
    async fn serve_terms(self: Arc<Self>) {
        let mut term = self.quorum.term.subscribe();
        while term.wait_for(Option::is_some).await.is_ok() {
            tokio::select! {
                biased;
                _ = term.changed() => {}
                _ = async { tokio::join!(self.watch_brokers(), self.balance_leaders()) } => {}
            }
            self.sessions.clear();
        }
    }

    /// Holds a preferred leader election at each interval, if `auto.leader.rebalance.enable` is set.
    async fn balance_leaders(self: &Arc<Self>) {
        // The first decision bootstraps the cluster. That is usually a broker's registration, but a node that
        // is only a controller does not wait for one.
        if self.quorum.image().cluster_id == Id::NONE && !self.config.cluster.is_broker {
            let _ = self.decide(|_| ()).await;
        }
        if !self.config.broker.balance_leaders {
            return;
        }
        loop {
            tokio::time::sleep(Duration::from_secs(self.config.broker.balance_interval_seconds)).await;
            let _ = self.decide(|decider| decider.prefer_first_replicas()).await;
        }
    }
}
