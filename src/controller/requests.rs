//! The requests that brokers send to the active controller, and their handlers.
//!
//! They do the work of Kafka's BrokerRegistration, BrokerHeartbeat, AlterPartition and AllocateProducerIds,
//! but are ottla's own RPCs and not Kafka's on the wire. Any request may arrive twice or late, and every
//! handler is safe against both.

use std::sync::Arc;
use std::time::Duration;

use super::moves::PartitionSizes;
use super::{
    AlterStoreOwnership, AlterTieredLogs, Controller, ControllerCaller, Decider, KeepAlive, ReplicaReport,
};
use crate::metadata::{BrokerProcess, BrokerState, MetadataBatch, MetadataImage};
use crate::network::{ClientConnection, IncomingRpc, ResponseAction, Rpc, RpcRejection, rpc};
use crate::protocol::{ErrorCode, message, variants};
use crate::quorum::{JoinQuorum, ProcessVerification, QuorumError};
use crate::replication::IsrChange;
use crate::types::{ClusterLevel, NodeId, TopicId};

message! {
    /// Kafka's BrokerRegistration request (KIP-631). The response is the new broker epoch. The broker stays
    /// fenced until a heartbeat says that it has recovered its logs.
    pub struct RegisterBroker {
        pub node: NodeId,
        pub process: BrokerProcess,
        /// The broker epoch under which the broker last shut down cleanly, with every log synced to disk. It
        /// is Kafka's `PreviousBrokerEpoch` (KIP-966): unless it matches the current registration, the
        /// shutdown was unclean.
        pub clean_shutdown_epoch: Option<i64>,
    }

    /// Renews the broker's session, and unfences the broker once it is ready. Unlike Kafka's BrokerHeartbeat,
    /// it reports on the broker's replicas, and carries neither a metadata offset nor a wish to shut down.
    pub struct BrokerHeartbeat {
        pub node: NodeId,
        pub broker_epoch: i64,
        /// `None` until the broker has recovered its logs. A heartbeat with a report asks for unfencing.
        pub report: Option<ReplicaReport>,
    }

    /// Asks for a controlled shutdown. Kafka's brokers ask by a flag in their heartbeats, and are fenced
    /// after their leaderships have moved. Here one decision fences the broker and elects the new leaders.
    pub struct ControlledShutdown {
        pub node: NodeId,
        pub broker_epoch: i64,
    }

    /// A long poll for committed metadata. It takes the place of the Fetch with which Kafka's brokers follow
    /// the metadata log as observers.
    pub struct FetchMetadata {
        pub node: NodeId,
        /// The index of the image that the node has applied. The response leads to a later image, or is empty
        /// once `max_wait_ms` has passed.
        pub after_index: u64,
        pub max_wait_ms: u64,
    }

    /// A leader's request to change the ISRs of its partitions (KIP-497). Unlike Kafka's, the response has no
    /// result for each partition: the leader learns the outcome from the metadata.
    pub struct AlterPartition {
        pub node: NodeId,
        /// Each change, with the topic id and the index of its partition.
        pub isr_changes: Vec<((TopicId, i32), IsrChange)>,
    }

    /// Asks for a block of producer ids (KIP-730). The response is the block's first id and the id after its
    /// last.
    pub struct AllocateProducerIds {}

    /// Says that the coordinators have taken over all share groups and streams groups of an import.
    pub struct FinishGroupImport {}

    /// Asks the controller to record the stamp of the sender's data directory. The stamp travels in the
    /// request's header, so the body is empty.
    pub struct ReportStamp {}

    /// Gives the controller the sizes of the partitions that a broker leads, for automatic balancing.
    pub struct ReportSizes {
        pub node: NodeId,
        pub sizes: PartitionSizes,
    }
}

/// The response to [`FetchMetadata`], which takes a node from its image to a later one. Kafka's
/// `MetadataDelta` holds changes that have been replayed already. This holds what the node has yet to replay.
#[derive(Debug)]
pub enum MetadataDelta {
    /// The committed batches after the node's image, each with its log index. Empty if the poll timed out.
    Batches(Vec<(u64, MetadataBatch)>),
    /// The whole image: for a node that is too far behind for batches, and for the controller's own process,
    /// which shares the image in memory.
    Snapshot(Arc<MetadataImage>),
}

variants!(MetadataDelta { 0 => Batches(batches), 1 => Snapshot(image) });

// A response of type `u64` is the index of an image that includes the request's outcome.
rpc! {
    RegisterBroker: Register -> Result<i64, ErrorCode>;
    BrokerHeartbeat: Heartbeat -> Result<(), ErrorCode>;
    ControlledShutdown: Leave -> u64;
    FetchMetadata: Observe -> MetadataDelta;
    AlterPartition: AlterPartition -> u64;
    AllocateProducerIds: TakeProducerIds -> (i64, i64);
    FinishGroupImport: FinishGroupImport -> ();
    ReportStamp: ReportStamp -> ();
    ReportSizes: ReportSizes -> ();
}

/// The response to the request `R`, or the reason why the controller did not take the request.
type ControllerResult<R> = Result<<R as Rpc>::Response, RpcRejection>;

/// A request that the active controller handles.
pub trait ControllerRpc: Rpc {
    /// Handles the request. Callers go through [`Controller::handle_request`], which first checks that the
    /// controller is active.
    fn serve(
        self,
        controller: &Arc<Controller>,
        caller: ControllerCaller,
    ) -> impl Future<Output = ControllerResult<Self>> + Send;
}

impl Controller {
    /// Decodes and handles a request from another node. Returns `None` if the request is for neither the
    /// controller nor the quorum.
    pub async fn serve(
        self: &Arc<Self>,
        incoming: &IncomingRpc,
        client: &Arc<ClientConnection>,
    ) -> Option<ResponseAction> {
        let caller = ControllerCaller { sender: incoming.sender, connection: Some(client.clone()) };
        macro_rules! serve_any_of {
            ($($request:ty),*) => {$(
                if incoming.is::<$request>() {
                    return Some(incoming.respond_with(|request: $request| self.handle_request(request, caller)).await);
                }
            )*};
        }
        serve_any_of!(
            RegisterBroker,
            BrokerHeartbeat,
            KeepAlive,
            ControlledShutdown,
            FetchMetadata,
            AlterPartition,
            AllocateProducerIds,
            FinishGroupImport,
            ReportStamp,
            ReportSizes,
            AlterTieredLogs,
            AlterStoreOwnership
        );
        if incoming.is::<JoinQuorum>() && self.quorum.is_active() {
            let admitted = async {
                self.verify_caller(&caller).await.map(|_| self.check_directory_lineage(&caller))?.await
            };
            if let Err(why) = admitted.await {
                return Some(incoming.reject(why));
            }
        }
        self.quorum.serve(incoming, &client.listener).await
    }

    /// Handles a decoded request, from another node or from this process. Declines it unless this node is the
    /// active controller.
    pub async fn handle_request<R: ControllerRpc>(
        self: &Arc<Self>,
        request: R,
        caller: ControllerCaller,
    ) -> ControllerResult<R> {
        if self.quorum.is_active() {
            request.serve(self, caller).await
        } else {
            Err(RpcRejection::NotActiveController)
        }
    }

    /// Like [`Self::decide`], but turns any failure into `NotActive`, so that the sender looks for the active
    /// controller and retries.
    pub(super) async fn decide_or_decline<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, RpcRejection> {
        self.decide(decide).await.map_err(|_| RpcRejection::NotActiveController)
    }

    /// Like [`Self::decide_or_decline`], for the decisions that register and unfence a broker.
    ///
    /// `is_own_start` says that the broker is starting in this very process. If the metadata log cannot be
    /// written then, the node is stopped, because its start would otherwise wait for ever.
    async fn decide_for_broker_start<T: Send + 'static>(
        self: &Arc<Self>,
        is_own_start: bool,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, RpcRejection> {
        self.try_decide(decide).await.map_err(|error| {
            if is_own_start && !matches!(error, QuorumError::NotActive) {
                self.quorum.locator.fail(error);
            }
            RpcRejection::NotActiveController
        })
    }
}

impl ControllerRpc for RegisterBroker {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        let Self { node, process, clean_shutdown_epoch } = self;
        if controller.verify_caller(&caller).await? == ProcessVerification::Unknown
            && controller.is_duplicate_registration(node, &process)
        {
            return Ok(Err(ErrorCode::DuplicateBrokerRegistration));
        }
        controller.check_directory_lineage(&caller).await?;
        if !controller.quorum.image().brokers.contains_key(&node) {
            controller.sessions.on_new_broker();
        }
        let epoch = controller
            .decide_for_broker_start(caller.connection.is_none(), move |decider| {
                decider.register_broker(node, process, clean_shutdown_epoch)
            })
            .await?;
        Ok(epoch.inspect(|epoch| controller.sessions.on_heartbeat(node, *epoch, caller, None)))
    }
}

impl ControllerRpc for BrokerHeartbeat {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        let Self { node, broker_epoch, report } = self;
        let report = report.map(Arc::new);
        let image = controller.quorum.image();
        let broker = match image.brokers.get(&node) {
            // The broker epoch is later than this image, so a newer controller has registered the broker.
            // This controller has been replaced, and does not know that yet.
            _ if broker_epoch > image.index as i64 => return Err(RpcRejection::NotActiveController),
            None => return Ok(Err(ErrorCode::BrokerIdNotRegistered)),
            Some(broker) if broker.epoch != broker_epoch || !caller.is_registered(&image) => {
                return Ok(Err(ErrorCode::StaleBrokerEpoch));
            }
            Some(broker) => broker,
        };
        let is_own_start = caller.connection.is_none() && !broker.is_unfenced();
        controller.sessions.on_heartbeat(node, broker_epoch, caller, report.clone());
        // An unfenced broker with nothing to report needs no decision, so the usual heartbeat is cheap.
        if let Some(report) = report.filter(|report| !broker.is_unfenced() || !report.is_all_well()) {
            controller
                .decide_for_broker_start(is_own_start, move |decider| {
                    decider.unfence_and_apply_report(node, broker_epoch, &report)
                })
                .await?;
        }
        Ok(Ok(()))
    }
}

impl ControllerRpc for ControlledShutdown {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        let fence = move |decider: &mut Decider<'_>| {
            if caller.is_registered(&decider.image) {
                decider.fence_broker(self.node, self.broker_epoch, BrokerState::ShutDown);
            }
        };
        controller.decide_or_decline(fence).await?;
        let index = controller.quorum.image().index;
        controller.await_propagation(index).await;
        Ok(index)
    }
}

impl ControllerRpc for FetchMetadata {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        let quorum = &controller.quorum;
        let mut images = quorum.images();
        let mut term = quorum.term.subscribe();
        if quorum.image().brokers.contains_key(&self.node) && caller.is_registered(&quorum.image()) {
            controller.sessions.on_metadata_fetch(self.node, self.after_index);
        }
        let connection = caller.connection;
        let hung_up = async {
            match &connection {
                Some(connection) => connection.stop_waiting.raised().await,
                None => std::future::pending().await,
            }
        };
        let max_wait = Duration::from_millis(self.max_wait_ms.min(60_000));
        tokio::select! {
            biased;
            _ = images.wait_for(|image| image.index > self.after_index) => {}
            _ = term.wait_for(Option::is_none) => return Err(RpcRejection::NotActiveController),
            () = hung_up => return Err(RpcRejection::NotActiveController),
            () = tokio::time::sleep(max_wait) => return Ok(MetadataDelta::Batches(Vec::new())),
        }
        // A caller in this process has no connection, and takes the image itself.
        let batches = connection.and_then(|_| quorum.batches_since(self.after_index));
        Ok(batches.map_or_else(|| MetadataDelta::Snapshot(quorum.image()), MetadataDelta::Batches))
    }
}

impl ControllerRpc for AlterPartition {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        let decide = move |decider: &mut Decider<'_>| {
            if !caller.is_registered(&decider.image) {
                return;
            }
            for (partition, isr_change) in &self.isr_changes {
                if let Err(code) = decider.alter_partition(self.node, *partition, isr_change) {
                    let leader = self.node;
                    tracing::debug!("refused broker {leader}'s {isr_change:?} for {partition:?}: {code}");
                }
            }
        };
        controller.decide_or_decline(decide).await.map(|()| controller.quorum.image().index)
    }
}

impl ControllerRpc for AllocateProducerIds {
    async fn serve(self, controller: &Arc<Controller>, _: ControllerCaller) -> ControllerResult<Self> {
        controller
            .decide_or_decline(|decider| decider.allocate_producer_ids())
            .await
            .map(|ids| (ids.start, ids.end))
    }
}

impl ControllerRpc for FinishGroupImport {
    async fn serve(self, controller: &Arc<Controller>, _: ControllerCaller) -> ControllerResult<Self> {
        controller.decide_or_decline(|decider| decider.finish_group_import()).await
    }
}

impl ControllerRpc for ReportSizes {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        if caller.is_registered(&controller.quorum.image()) {
            controller.reported_sizes.insert(self.node, self.sizes);
        }
        Ok(())
    }
}

impl ControllerRpc for ReportStamp {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> ControllerResult<Self> {
        // A controller that has been replaced may not know that the cluster level has risen. It must decline,
        // because it would otherwise report success without recording the stamp.
        let is_allowed = controller.quorum.image().cluster_level() >= ClusterLevel::STAMPS;
        let sender = caller.sender.filter(|_| is_allowed).ok_or(RpcRejection::NotActiveController)?;
        controller.verify_caller(&caller).await?;
        let is_excused = controller.check_directory_lineage(&caller).await?;
        controller.decide_or_decline(move |decider| decider.record_stamp(&sender, is_excused)).await
    }
}
