//! Decisions about the cluster: topics, settings, features and producer ids.
//!
//! A [`Decider`] reads the image and lists records; it does no I/O. The [`Controller`] runs one at a
//! time, commits its records as one entry, and answers once this broker has acted on them. So a topic
//! is visible and writable by the time that its creation is acknowledged.

mod cluster;
mod configs;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use tokio::sync::Mutex;

pub use self::cluster::{FeatureUpdate, first_records};
pub use self::configs::{ConfigChange, ConfigOperation};
pub use self::topics::{Created, NewTopic};
use crate::config::Config;
use crate::metadata::{Image, Record};
use crate::platform::{Ids, blocking};
use crate::protocol::{ErrorCode, Refusal};
use crate::quorum::{Quorum, QuorumError};
use crate::replication::Replicas;
use crate::types::ProducerId;

#[derive(Debug)]
pub struct Controller {
    state: Arc<Mutex<State>>,
    /// What is left of this broker's block.
    producer_ids: Mutex<Range<i64>>,
}

#[derive(Debug)]
struct State {
    quorum: Quorum,
    ids: Ids,
    config: Arc<Config>,
    replicas: Arc<Replicas>,
}

/// One decision in the making.
#[derive(Debug)]
pub struct Decider<'a> {
    /// Includes the records so far, so that one request's parts see each other.
    pub image: Image,
    config: &'a Config,
    ids: &'a mut Ids,
    records: Vec<Record>,
}

impl Decider<'_> {
    fn record(&mut self, record: Record) {
        self.image.replay(record.clone()).expect("a decision follows from the image");
        self.records.push(record);
    }

    /// Forgets the records, for a request that only asks what would happen.
    pub fn discard(&mut self) {
        self.records.clear();
    }
}

impl State {
    fn decide<T>(&mut self, decide: impl FnOnce(&mut Decider<'_>) -> T) -> Result<T, QuorumError> {
        let image = Image::clone(self.quorum.image());
        let mut decider = Decider { image, config: &self.config, ids: &mut self.ids, records: Vec::new() };
        let answer = decide(&mut decider);
        if !decider.records.is_empty() {
            self.quorum.append(decider.records)?;
            self.replicas.apply(self.quorum.image().clone());
        }
        Ok(answer)
    }
}

impl Controller {
    /// Registers this broker, which raises its partitions' leader epochs, and recovers their logs.
    pub fn start(
        quorum: Quorum,
        replicas: Arc<Replicas>,
        config: Arc<Config>,
        ids: Ids,
    ) -> Result<Self, QuorumError> {
        let mut state = State { quorum, ids, config, replicas };
        let was_cut = state.quorum.was_cut;
        state.decide(|decider| {
            // The lost entry may have handed out a block, and ids that are used twice lose records.
            if was_cut {
                decider.take_producer_ids();
            }
            decider.register_broker();
        })?;
        Ok(Self { state: Arc::new(Mutex::new(state)), producer_ids: Mutex::new(0..0) })
    }

    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let mut state = self.state.clone().lock_owned().await;
        blocking(move || state.decide(decide)).await.map_err(|error| {
            tracing::error!("cannot change the metadata: {error}");
            Refusal::new(
                ErrorCode::KafkaStorageError,
                "The metadata log cannot be written. See the broker's log.",
            )
        })
    }

    /// An id that no producer has ever had.
    pub async fn new_producer_id(&self) -> Result<ProducerId, ErrorCode> {
        let mut block = self.producer_ids.lock().await;
        if block.is_empty() {
            let taken = self.decide(|decider| decider.take_producer_ids()).await;
            *block = taken.map_err(|_| ErrorCode::CoordinatorLoadInProgress)?;
        }
        Ok(ProducerId(block.next().expect("a block is not empty")))
    }

    /// Waits out the decision in progress, and holds off others for as long as the result is kept.
    ///
    /// The log then ends in an empty entry, so that damage to the last real one is not taken for a torn write.
    pub async fn close(&self) -> impl Sized {
        let mut state = self.state.clone().lock_owned().await;
        blocking(move || {
            if let Err(error) = state.quorum.append(Vec::new()) {
                tracing::error!("cannot close the metadata log: {error}");
            }
            state
        })
        .await
    }
}
