//! Decisions about the cluster: brokers, leaders, topics, settings, features and producer ids.
//!
//! A [`Decider`] reads the image and lists records; it does no I/O. The [`Controller`] runs one at a
//! time, and commits its records as one entry. Every node with the controller role has one, and it
//! decides only while that node leads the quorum.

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

#[derive(Debug)]
pub struct Controller {
    pub quorum: Arc<Quorum>,
    config: Arc<Config>,
    /// The quorum's.
    runtime: Handle,
    /// Held for a whole decision.
    turn: Arc<Mutex<Turn>>,
    sessions: Sessions,
    meter: Arc<Meter>,
}

#[derive(Debug)]
struct Turn {
    ids: Ids,
    /// A lost entry may have handed out producer ids, and ids that are used twice lose records.
    has_skipped_producer_ids: bool,
}

/// One decision in the making.
#[derive(Debug)]
pub struct Decider<'a> {
    /// Includes the records so far, so that one request's parts see each other.
    pub image: Image,
    config: &'a Config,
    ids: &'a mut Ids,
    reports: &'a elections::Reports,
    /// Brokers are expected that have not registered yet, so the default number of replicas is not known.
    is_forming: bool,

    records: Vec<Record>,
}

impl Decider<'_> {
    fn record(&mut self, record: Record) {
        assert!(record.level() <= self.image.cluster_level(), "some nodes could not read {record:?}");
        self.image.replay(record.clone()).expect("a decision follows from the image");
        self.records.push(record);
    }

    /// For a record whose size a client has chosen.
    fn record_if_room(&mut self, record: Record) -> Result<(), Refusal> {
        self.check_metadata_room(&record).map(|()| self.record(record))
    }

    fn check_metadata_room(&self, record: &Record) -> Result<(), Refusal> {
        let (after, most) = (self.image.chosen_bytes_after(record), self.config.broker.max_metadata_bytes);
        if after <= most.max(self.image.chosen_bytes) {
            return Ok(());
        }
        let why = "The cluster's ACLs, users, quotas and settings would exceed max.metadata.bytes.";
        Err(Refusal::new(ErrorCode::PolicyViolation, why))
    }

    /// Forgets the records, for a request that only asks what would happen.
    pub fn discard(&mut self) {
        self.records.clear();
    }
}

impl Controller {
    /// Runs on the current runtime, which must be the quorum's.
    pub fn start(quorum: Arc<Quorum>, config: Arc<Config>, meter: Arc<Meter>) -> Arc<Self> {
        let turn = Arc::new(Mutex::new(Turn { ids: Ids::from_os(), has_skipped_producer_ids: false }));
        let controller = Arc::new(Self {
            quorum,
            config,
            runtime: Handle::current(),
            turn,
            sessions: Sessions::default(),
            meter,
        });
        spawn(controller.clone().serve_terms());
        controller
    }

    /// A decision that has begun goes on even if this is dropped. After an error it may still commit.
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

    async fn try_decide<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, QuorumError> {
        let (controller, mut turn) = (self.clone(), self.turn.clone().lock_owned().await);
        let decision = spawn_on(&self.runtime, async move {
            if !controller.quorum.is_active() {
                return Err(QuorumError::NotActive);
            }
            let (deciding, image) = (controller.clone(), controller.quorum.image());
            let base = image.index;
            let (answer, records, mut turn) = blocking(move || {
                let (answer, records) = deciding.draft(&image, &mut turn, decide);
                (answer, records, turn)
            })
            .await;
            if !records.is_empty() {
                controller.quorum.append(base, records).await?;
            }
            turn.has_skipped_producer_ids |= controller.quorum.image().index != base;
            Ok(answer)
        });
        finished(decision).await
    }

    fn draft<T>(
        &self,
        image: &Image,
        turn: &mut Turn,
        decide: impl FnOnce(&mut Decider<'_>) -> T,
    ) -> (T, Vec<Record>) {
        let (reports, is_forming) = (self.sessions.reports(), self.is_forming(image));
        let (config, ids) = (self.config.deref(), &mut turn.ids);
        let mut decider =
            Decider { image: image.clone(), config, ids, reports: &reports, is_forming, records: Vec::new() };
        if image.cluster_id == Id::NONE {
            decider.begin_cluster(
                self.quorum.contacts.identity.cluster().expect("a leader has a cluster"),
                self.quorum.seed.as_ref(),
            );
        }
        if !turn.has_skipped_producer_ids && self.quorum.may_have_forgotten() {
            decider.take_producer_ids();
        }
        let removals = image.removed.len();
        if removals >= 2 * REMEMBERED_REMOVALS && self.sessions.have_all_observed(image) {
            decider.record(Record::ForgetRemovals((removals - REMEMBERED_REMOVALS) as u64));
        }
        (decide(&mut decider), decider.records)
    }

    /// Does the active controller's own work, each time that this node is it.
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

    async fn balance_leaders(self: &Arc<Self>) {
        // A new cluster gets its first records even if it has no broker yet.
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
