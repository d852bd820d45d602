//! A node's side of its relation with the controller: broker registration, heartbeats, following the
//! metadata, AlterPartition, AllocateProducerIds and controlled shutdown.
//!
//! A broker registers first, which fences it and ends any leadership of its previous process. It then
//! recovers its logs, and only then asks to be unfenced. Heartbeats run on the quorum's runtime, so a broker
//! that is busy with clients is not taken for dead.

mod disk_watch;
mod heartbeats;
mod keep_alives;
mod metadata;
mod report;
mod sizes;
mod stamps;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

pub use self::report::{
    DiskUse, NODE_REPORT_TAG, NodeProblem, NodeReport, RegisteredBroker, ReportedMove, TieringReport,
    WITH_MOVES_TAG,
};
use crate::config::Config;
use crate::controller::{
    AllocateProducerIds, AlterPartition, ControlledShutdown, Controller, ControllerCaller, ControllerRpc,
    FinishGroupImport, ReplicaReport,
};
use crate::network::SenderIdentity;
use crate::platform::{Signal, run_on, spawn, spawn_on};
use crate::protocol::ErrorCode;
use crate::quorum::ControllerLocator;
use crate::replication::{MetadataCache, ReplicaManager};
use crate::types::ProducerId;

/// How long one attempt at a request to the controller may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The pause after a failed attempt.
const RETRY_BACKOFF: Duration = Duration::from_millis(20);
/// How long a controlled shutdown may take. It is long enough for a controller election.
const CONTROLLED_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a shutdown waits to have its last stamp recorded. It is short because that stamp adds little, and
/// because the last nodes of a cluster to stop find no active controller.
const LAST_STAMP_TIMEOUT: Duration = Duration::from_millis(300);

/// How far this broker's registration has come.
#[derive(Debug, Clone, Copy)]
pub enum RegistrationStep {
    Requested,
    /// Another process is registered with the same node id.
    Refused,
    Accepted,
}

/// Sends this node's requests to the active controller, and runs the tasks that keep the node in the cluster.
/// It does the work of Kafka's `BrokerLifecycleManager`, `AlterPartitionManager` and `ProducerIdManager`. A
/// node that is only a controller has one too, to follow the metadata and to stamp its directory.
#[derive(Debug)]
pub struct LifecycleManager {
    pub locator: Arc<ControllerLocator>,
    /// This node's own controller, if the node has the controller role.
    pub controller: Option<Arc<Controller>>,
    /// The quorum's runtime, on which requests to the controller run.
    pub runtime: Handle,
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    replica_manager: Arc<ReplicaManager>,
    /// The replica report for the next heartbeat, or `None` until the logs are recovered. Sending a value
    /// causes a heartbeat at once.
    report: watch::Sender<Option<ReplicaReport>>,
    /// Raised when the shutdown begins. It ends the heartbeats and the periodic stamps.
    shutting_down: Signal,
    /// Held while a stamp is written and reported, so that stamps do not overlap.
    stamping: Arc<Mutex<()>>,
    /// Raised once this process has finished its first attempt to stamp the data directory.
    first_stamp_done: Signal,
    /// The unused rest of this broker's block of producer ids.
    producer_ids: Mutex<Range<i64>>,
    registration_step: parking_lot::Mutex<RegistrationStep>,
    /// When an active controller last served a request of this node.
    last_response_at: parking_lot::Mutex<Option<Instant>>,
    /// How many disks have stopped responding. See [`Self::watch_disk`].
    hung_disks: Arc<AtomicI32>,
}

impl LifecycleManager {
    /// Starts the background tasks. `clean_shutdown_epoch` is the broker epoch under which this node last
    /// shut down with every log synced to disk, or `None` after an unclean shutdown.
    pub fn start(
        locator: Arc<ControllerLocator>,
        controller: Option<Arc<Controller>>,
        runtime: Handle,
        config: Arc<Config>,
        metadata_cache: Arc<MetadataCache>,
        replica_manager: Arc<ReplicaManager>,
        clean_shutdown_epoch: Option<i64>,
    ) -> Arc<Self> {
        let membership = Arc::new(Self {
            locator,
            controller,
            runtime,
            config,
            metadata_cache,
            replica_manager,
            report: Default::default(),
            shutting_down: Signal::default(),
            stamping: Arc::default(),
            first_stamp_done: Signal::default(),
            producer_ids: Mutex::default(),
            registration_step: parking_lot::Mutex::new(RegistrationStep::Requested),
            last_response_at: parking_lot::Mutex::default(),
            hung_disks: Arc::default(),
        });
        spawn(membership.clone().follow_metadata());
        spawn(membership.clone().keep_stamping());
        if membership.config.cluster.is_broker {
            spawn_on(&membership.runtime, membership.clone().stay_registered(clean_shutdown_epoch));
            spawn(membership.clone().send_isr_changes());
            spawn(membership.clone().keep_reporting_sizes());
        }
        membership
    }

    /// This node's controller, if it is the active one.
    pub fn active_controller(&self) -> Option<&Arc<Controller>> {
        self.controller.as_ref().filter(|controller| controller.quorum.is_active())
    }

    /// The time since an active controller last served this node, or `None` if none has yet. While all is
    /// well it stays within about one `broker.heartbeat.interval.ms`, and is zero on the active controller.
    pub fn controller_silence(&self) -> Option<Duration> {
        match self.active_controller() {
            Some(_) => Some(Duration::ZERO),
            None => self.last_response_at.lock().map(|at| at.elapsed()),
        }
    }

    pub fn is_disk_hung(&self) -> bool {
        self.hung_disks.load(std::sync::atomic::Ordering::Relaxed) > 0
    }

    pub fn registration_step(&self) -> RegistrationStep {
        *self.registration_step.lock()
    }

    /// Makes one attempt to send `request` to the active controller, by a function call if that is in this
    /// process.
    ///
    /// Returns `None` if the attempt fails, usually after a short backoff, so that the caller can retry at
    /// once. The request may still take effect.
    async fn try_request<R: ControllerRpc>(
        self: &Arc<Self>,
        request: R,
        timeout: Duration,
    ) -> Option<R::Response> {
        let membership = self.clone();
        run_on(&self.runtime, async move {
            let was_local = membership.active_controller().is_some();
            let response = match membership.active_controller() {
                Some(controller) => {
                    let caller = ControllerCaller {
                        sender: Some(SenderIdentity::of(&membership.locator.identity)),
                        connection: None,
                    };
                    let response = tokio::time::timeout(timeout, controller.handle_request(request, caller))
                        .await
                        .ok()?;
                    response.inspect_err(|declined| membership.locator.stop_if_rejected(*declined)).ok()
                }
                None => membership.locator.call(&request, timeout).await,
            };
            if response.is_some() {
                *membership.last_response_at.lock() = Some(Instant::now());
            } else if was_local == membership.active_controller().is_some() {
                tokio::time::sleep(RETRY_BACKOFF).await;
            }
            response
        })
        .await
    }

    /// Sends `request` until the active controller responds, however long that takes. `timeout` is for each
    /// attempt.
    async fn request_with_retries<R: ControllerRpc + Clone>(
        self: &Arc<Self>,
        request: R,
        timeout: Duration,
    ) -> R::Response {
        loop {
            if let Some(response) = self.try_request(request.clone(), timeout).await {
                return response;
            }
        }
    }

    /// Waits until this broker has applied the image at `index`, or a later one.
    pub async fn await_image(&self, index: u64) {
        self.metadata_cache.view_where(|view| view.image.index >= index).await;
    }

    /// Waits until this broker has applied everything that the controller had decided at the time of the
    /// call. Returns false if the controller cannot be reached, or if the wait times out.
    pub async fn catch_up_with_controller(self: &Arc<Self>) -> bool {
        // An AlterPartition without changes only returns the index of the controller's image.
        let empty_request = AlterPartition { node: self.config.broker.node_id, isr_changes: Vec::new() };
        let Some(index) = self.try_request(empty_request, REQUEST_TIMEOUT).await else { return false };
        tokio::time::timeout(REQUEST_TIMEOUT, self.await_image(index)).await.is_ok()
    }

    /// Sends the pending ISR changes of this broker's leaders as AlterPartition requests, one request at a
    /// time. A change stays pending, and is sent again, until the metadata shows a new partition epoch.
    async fn send_isr_changes(self: Arc<Self>) {
        loop {
            let request = AlterPartition {
                node: self.config.broker.node_id,
                isr_changes: self.replica_manager.pending_isr_changes().await,
            };
            let mut changes = self.metadata_cache.changes();
            match self.try_request(request, REQUEST_TIMEOUT).await {
                Some(index) if index > self.metadata_cache.view().image.index => {
                    self.await_image(index).await
                }
                // The request failed, or had no effect because the controller's image is not ahead of this
                // broker's. Wait a moment, so that sending the same changes again does not spin.
                _ => drop(tokio::time::timeout(RETRY_BACKOFF, changes.changed()).await),
            }
        }
    }

    /// Returns a producer id that no producer has ever had, and sends AllocateProducerIds when the block is
    /// used up. Fails with the retriable `COORDINATOR_LOAD_IN_PROGRESS` if no block arrives within three
    /// seconds.
    pub async fn new_producer_id(self: &Arc<Self>) -> Result<ProducerId, ErrorCode> {
        let take = async {
            let mut block = self.producer_ids.lock().await;
            if block.is_empty() {
                let (start, end) = self.request_with_retries(AllocateProducerIds {}, REQUEST_TIMEOUT).await;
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

    /// Sends a request whose response is the index of an image, until the controller responds. Returns once this
    /// broker has applied that image, which shows the outcome.
    pub async fn commit<R: ControllerRpc<Response = u64> + Clone>(self: &Arc<Self>, request: R) {
        self.await_image(self.request_with_retries(request, REQUEST_TIMEOUT).await).await;
    }

    /// Tells the controller that the groups of an import have been taken over, and waits until it has agreed.
    pub async fn finish_group_import(self: &Arc<Self>) {
        self.request_with_retries(FinishGroupImport {}, REQUEST_TIMEOUT).await;
    }

    /// Controlled shutdown: stops the heartbeats, asks the controller to fence this broker and elect other
    /// leaders, and waits until this broker has applied the result. Gives up after
    /// [`CONTROLLED_SHUTDOWN_TIMEOUT`].
    ///
    /// The request is skipped if `controlled.shutdown.enable` is off, or if no other broker is unfenced.
    pub async fn controlled_shutdown(self: &Arc<Self>) {
        if self.first_stamp_done.is_raised() && self.locator.fatal.borrow().is_none() {
            let _best_effort = tokio::time::timeout(LAST_STAMP_TIMEOUT, self.stamp()).await;
        }
        self.shutting_down.raise();
        let view = self.metadata_cache.view();
        let has_others =
            view.image.brokers.iter().any(|(node, broker)| *node != view.node && broker.is_unfenced());
        let Some(broker_epoch) =
            view.broker_epoch.filter(|_| has_others && self.config.broker.controlled_shutdown)
        else {
            return;
        };
        let leave = async {
            self.await_image(
                self.request_with_retries(
                    ControlledShutdown { node: view.node, broker_epoch },
                    CONTROLLED_SHUTDOWN_TIMEOUT / 2,
                )
                .await,
            )
            .await
        };
        if tokio::time::timeout(CONTROLLED_SHUTDOWN_TIMEOUT, leave).await.is_err() {
            tracing::warn!("no controller could be reached, so partitions were not handed over");
        }
    }
}
