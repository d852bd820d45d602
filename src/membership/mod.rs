//! A node's side of the controller: registering, heartbeats, following the metadata, and passing on what its
//! partitions propose.
//!
//! A broker registers first, which takes its partitions from it, then recovers its logs, and only then asks to
//! serve. Heartbeats run on the quorum's runtime, so a busy broker is never taken for a dead one.

mod heartbeats;
mod metadata;
mod stamps;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};

use crate::config::Config;
use crate::controller::{AlterInSync, Caller, Controller, ControllerRpc, Leave, Report, TakeProducerIds};
use crate::network::Sender;
use crate::platform::{Signal, run_on, spawn, spawn_on};
use crate::protocol::ErrorCode;
use crate::quorum::Contacts;
use crate::replication::{MetadataCache, ReplicaManager};
use crate::types::ProducerId;

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_millis(20);
/// Long enough for an election.
const LEAVE_PATIENCE: Duration = Duration::from_secs(5);

/// A stamp at a stop is worth little, and the last nodes of a cluster find no controller.
const LAST_STAMP_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Debug)]
pub struct Membership {
    pub contacts: Arc<Contacts>,
    /// If this node has the role.
    pub controller: Option<Arc<Controller>>,
    /// The quorum's.
    pub runtime: Handle,
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    replica_manager: Arc<ReplicaManager>,
    /// `None` until the logs are recovered. Each value that is sent causes a heartbeat.
    report: watch::Sender<Option<Report>>,
    leaving: Signal,
    /// Held while the directory is stamped.
    stamping: Arc<Mutex<()>>,
    stamped: Signal,
    /// What is left of this broker's block.
    producer_ids: Mutex<Range<i64>>,
}

impl Membership {
    /// `clean_stop` is the last broker epoch under which this node stopped with everything synced.
    pub fn start(
        contacts: Arc<Contacts>,
        controller: Option<Arc<Controller>>,
        runtime: Handle,
        config: Arc<Config>,
        metadata_cache: Arc<MetadataCache>,
        replica_manager: Arc<ReplicaManager>,
        clean_stop: Option<i64>,
    ) -> Arc<Self> {
        let membership = Arc::new(Self {
            contacts,
            controller,
            runtime,
            config,
            metadata_cache,
            replica_manager,
            report: Default::default(),
            leaving: Signal::default(),
            stamping: Arc::default(),
            stamped: Signal::default(),
            producer_ids: Mutex::default(),
        });
        spawn(membership.clone().follow_metadata());
        spawn(membership.clone().keep_stamping());
        if membership.config.cluster.is_broker {
            spawn_on(&membership.runtime, membership.clone().stay_registered(clean_stop));
            spawn(membership.clone().pass_on_proposals());
        }
        membership
    }

    /// This node's controller, if it is the active one.
    pub fn active_controller(&self) -> Option<&Arc<Controller>> {
        self.controller.as_ref().filter(|controller| controller.quorum.is_active())
    }

    /// One attempt, which ends in a short rest if it fails. The request may then still take effect.
    async fn ask<R: ControllerRpc>(self: &Arc<Self>, request: R, timeout: Duration) -> Option<R::Reply> {
        let membership = self.clone();
        run_on(&self.runtime, async move {
            let was_local = membership.active_controller().is_some();
            let reply = match membership.active_controller() {
                Some(controller) => {
                    let caller =
                        Caller { sender: Some(Sender::of(&membership.contacts.identity)), connection: None };
                    let reply = tokio::time::timeout(timeout, controller.ask(request, caller)).await.ok()?;
                    reply.inspect_err(|declined| membership.contacts.heed(*declined)).ok()
                }
                None => membership.contacts.call(&request, timeout).await,
            };
            if reply.is_none() && was_local == membership.active_controller().is_some() {
                tokio::time::sleep(RETRY_AFTER).await;
            }
            reply
        })
        .await
    }

    async fn insist<R: ControllerRpc + Clone>(self: &Arc<Self>, request: R, timeout: Duration) -> R::Reply {
        loop {
            if let Some(reply) = self.ask(request.clone(), timeout).await {
                return reply;
            }
        }
    }

    /// Waits until this broker has acted on the image at `index`.
    pub async fn catch_up(&self, index: u64) {
        self.metadata_cache.view_where(|view| view.image.index >= index).await;
    }

    /// Returns true once this broker has acted on all that the controller had decided at the call.
    pub async fn is_up_to_date(self: &Arc<Self>) -> bool {
        let nothing = AlterInSync { node: self.config.broker.node_id, proposals: Vec::new() };
        let Some(index) = self.ask(nothing, TIMEOUT).await else { return false };
        tokio::time::timeout(TIMEOUT, self.catch_up(index)).await.is_ok()
    }

    async fn pass_on_proposals(self: Arc<Self>) {
        loop {
            let request = AlterInSync {
                node: self.config.broker.node_id,
                proposals: self.replica_manager.proposals().await,
            };
            let mut changes = self.metadata_cache.changes();
            match self.ask(request, TIMEOUT).await {
                Some(index) if index > self.metadata_cache.view().image.index => self.catch_up(index).await,
                // A controller that is behind this broker answers without effect.
                _ => drop(tokio::time::timeout(RETRY_AFTER, changes.changed()).await),
            }
        }
    }

    /// An id that no producer has ever had.
    pub async fn new_producer_id(self: &Arc<Self>) -> Result<ProducerId, ErrorCode> {
        let take = async {
            let mut block = self.producer_ids.lock().await;
            if block.is_empty() {
                let (start, end) = self.insist(TakeProducerIds {}, TIMEOUT).await;
                *block = start..end;
            }
            block.next().map(ProducerId)
        };
        tokio::time::timeout(Duration::from_secs(3), take)
            .await
            .ok()
            .flatten()
            .ok_or(ErrorCode::CoordinatorLoadInProgress)
    }

    /// Hands this broker's partitions over to others, as far as the controller can be reached.
    pub async fn leave(self: &Arc<Self>) {
        if self.stamped.is_raised() && self.contacts.fatal.borrow().is_none() {
            let _best_effort = tokio::time::timeout(LAST_STAMP_PATIENCE, self.stamp()).await;
        }
        self.leaving.raise();
        let view = self.metadata_cache.view();
        let has_others =
            view.image.brokers.iter().any(|(node, broker)| *node != view.node && broker.is_active());
        let Some(epoch) = view.broker_epoch.filter(|_| has_others && self.config.broker.controlled_shutdown)
        else {
            return;
        };
        let leave = async {
            self.catch_up(self.insist(Leave { node: view.node, epoch }, LEAVE_PATIENCE / 2).await).await
        };
        if tokio::time::timeout(LEAVE_PATIENCE, leave).await.is_err() {
            tracing::warn!("no controller could be reached, so partitions were not handed over");
        }
    }
}
