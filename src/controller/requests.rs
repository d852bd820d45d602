//! The requests that brokers send to the active controller, and their handlers.
//!
//! They do the work of Kafka's BrokerRegistration, BrokerHeartbeat, AlterPartition and AllocateProducerIds,
//! but are ottla's own RPCs and not Kafka's on the wire. Any request may arrive twice or late, and every
//! handler is safe against both.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, Controller, Decider, Report};
use crate::metadata::{Change, Image, Process, Standing};
use crate::network::{Client, Declined, Incoming, Reply, Rpc, rpc};
use crate::protocol::{ErrorCode, message, variants};
use crate::quorum::{Join, Presence, QuorumError};
use crate::replication::Proposal;
use crate::types::{Level, NodeId, TopicId};

message! {
    /// Kafka's BrokerRegistration request (KIP-631). The response is the new broker epoch. The broker stays
    /// fenced until a heartbeat says that it has recovered its logs.
    pub struct Register {
        pub node: NodeId,
        pub process: Process,
        /// The broker epoch under which the broker last shut down cleanly, with every log synced to disk. It
        /// is Kafka's `PreviousBrokerEpoch` (KIP-966): unless it matches the current registration, the
        /// shutdown was unclean.
        pub clean_stop: Option<i64>,
    }

    /// Renews the broker's session, and unfences the broker once it is ready. Unlike Kafka's BrokerHeartbeat,
    /// it reports on the broker's replicas, and carries neither a metadata offset nor a wish to shut down.
    pub struct Heartbeat {
        pub node: NodeId,
        pub epoch: i64,
        /// `None` until the broker has recovered its logs. A heartbeat with a report asks for unfencing.
        pub report: Option<Report>,
    }

    /// Asks for a controlled shutdown. Kafka's brokers ask by a flag in their heartbeats, and are fenced
    /// after their leaderships have moved. Here one decision fences the broker and elects the new leaders.
    pub struct Leave {
        pub node: NodeId,
        pub epoch: i64,
    }

    /// A long poll for committed metadata. It takes the place of the Fetch with which Kafka's brokers follow
    /// the metadata log as observers.
    pub struct Observe {
        pub node: NodeId,
        /// The index of the image that the node has applied. The response leads to a later image, or is empty
        /// once `max_wait_ms` has passed.
        pub after: u64,
        pub max_wait_ms: u64,
    }

    /// A leader's request to change the ISRs of its partitions (KIP-497). Unlike Kafka's, the response has no
    /// result for each partition: the leader learns the outcome from the metadata.
    pub struct AlterInSync {
        pub node: NodeId,
        /// Each change, with the topic id and the index of its partition.
        pub proposals: Vec<((TopicId, i32), Proposal)>,
    }

    /// Asks for a block of producer ids (KIP-730). The response is the block's first id and the id after its
    /// last.
    pub struct TakeProducerIds {}

    /// Asks the controller to record the stamp of the sender's data directory. The stamp travels in the
    /// request's header, so the body is empty.
    pub struct ReportStamp {}
}

/// The response to [`FetchMetadata`], which takes a node from its image to a later one. Kafka's
/// `MetadataDelta` holds changes that have been replayed already. This holds what the node has yet to replay.
#[derive(Debug)]
pub enum News {
    /// The committed batches after the node's image, each with its log index. Empty if the poll timed out.
    Changes(Vec<(u64, Change)>),
    /// The whole image: for a node that is too far behind for batches, and for the controller's own process,
    /// which shares the image in memory.
    Image(Arc<Image>),
}

variants!(News { 0 => Changes(batches), 1 => Image(image) });

// A response of type `u64` is the index of an image that includes the request's outcome.
rpc! {
    Register: Register -> Result<i64, ErrorCode>;
    Heartbeat: Heartbeat -> Result<(), ErrorCode>;
    Leave: Leave -> u64;
    Observe: Observe -> News;
    AlterInSync: AlterInSync -> u64;
    TakeProducerIds: TakeProducerIds -> (i64, i64);
    ReportStamp: ReportStamp -> ();
}

/// The response to the request `R`, or the reason why the controller did not take the request.
type Answer<R> = Result<<R as Rpc>::Reply, Declined>;

/// A request that the active controller handles.
pub trait ControllerRpc: Rpc {
    /// Handles the request. Callers go through [`Controller::handle_request`], which first checks that the
    /// controller is active.
    fn serve(self, controller: &Arc<Controller>, caller: Caller)
    -> impl Future<Output = Answer<Self>> + Send;
}

impl Controller {
    /// Decodes and handles a request from another node. Returns `None` if the request is for neither the
    /// controller nor the quorum.
    pub async fn serve(self: &Arc<Self>, incoming: &Incoming, client: &Arc<Client>) -> Option<Reply> {
        let caller = Caller { sender: incoming.sender, connection: Some(client.clone()) };
        macro_rules! serve_any_of {
            ($($request:ty),*) => {$(
                if incoming.is::<$request>() {
                    return Some(incoming.answer(|request: $request| self.ask(request, caller)).await);
                }
            )*};
        }
        serve_any_of!(Register, Heartbeat, Leave, Observe, AlterInSync, TakeProducerIds, ReportStamp);
        if incoming.is::<Join>() && self.quorum.is_active() {
            let admitted = async { self.identify(&caller).await.map(|_| self.check_descent(&caller))?.await };
            if let Err(why) = admitted.await {
                return Some(incoming.decline(why));
            }
        }
        self.quorum.serve(incoming).await
    }

    /// Handles a decoded request, from another node or from this process. Declines it unless this node is the
    /// active controller.
    pub async fn ask<R: ControllerRpc>(self: &Arc<Self>, request: R, caller: Caller) -> Answer<R> {
        if self.quorum.is_active() { request.serve(self, caller).await } else { Err(Declined::NotActive) }
    }

    /// Like [`Self::decide`], but turns any failure into `NotActive`, so that the sender looks for the active
    /// controller and retries.
    pub(super) async fn decide_or_decline<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, Declined> {
        self.decide(decide).await.map_err(|_| Declined::NotActive)
    }

    /// Like [`Self::decide_or_decline`], for the decisions that register and unfence a broker.
    ///
    /// `is_own_start` says that the broker is starting in this very process. If the metadata log cannot be
    /// written then, the node is stopped, because its start would otherwise wait for ever.
    async fn decide_to_admit<T: Send + 'static>(
        self: &Arc<Self>,
        is_own_start: bool,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, Declined> {
        self.try_decide(decide).await.map_err(|error| {
            if is_own_start && !matches!(error, QuorumError::NotActive) {
                self.quorum.contacts.fail(error);
            }
            Declined::NotActive
        })
    }
}

impl ControllerRpc for Register {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let Self { node, process, clean_stop: clean_shutdown_epoch } = self;
        if controller.identify(&caller).await? == Presence::Unknown
            && controller.may_still_run(node, &process)
        {
            return Ok(Err(ErrorCode::DuplicateBrokerRegistration));
        }
        controller.check_descent(&caller).await?;
        if !controller.quorum.image().brokers.contains_key(&node) {
            controller.sessions.on_newcomer();
        }
        let epoch = controller
            .decide_to_admit(caller.connection.is_none(), move |decider| {
                decider.register(node, process, clean_shutdown_epoch)
            })
            .await?;
        Ok(epoch.inspect(|epoch| controller.sessions.on_heartbeat(node, *epoch, caller, None)))
    }
}

impl ControllerRpc for Heartbeat {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let Self { node, epoch, report } = self;
        let report = report.map(Arc::new);
        let image = controller.quorum.image();
        let broker = match image.brokers.get(&node) {
            // The broker epoch is later than this image, so a newer controller has registered the broker.
            // This controller has been replaced, and does not know that yet.
            _ if epoch > image.index as i64 => return Err(Declined::NotActive),
            None => return Ok(Err(ErrorCode::BrokerIdNotRegistered)),
            Some(broker) if broker.epoch != epoch || !caller.is_registered(&image) => {
                return Ok(Err(ErrorCode::StaleBrokerEpoch));
            }
            Some(broker) => broker,
        };
        let is_own_start = caller.connection.is_none() && !broker.is_active();
        controller.sessions.on_heartbeat(node, epoch, caller, report.clone());
        // An unfenced broker with nothing to report needs no decision, so the usual heartbeat is cheap.
        if let Some(report) = report.filter(|report| !broker.is_active() || **report != Report::default()) {
            controller
                .decide_to_admit(is_own_start, move |decider| decider.activate(node, epoch, &report))
                .await?;
        }
        Ok(Ok(()))
    }
}

impl ControllerRpc for Leave {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let fence = move |decider: &mut Decider<'_>| {
            if caller.is_registered(&decider.image) {
                decider.fence(self.node, self.epoch, Standing::Stopped);
            }
        };
        controller.decide_or_decline(fence).await?;
        let index = controller.quorum.image().index;
        controller.let_spread(index).await;
        Ok(index)
    }
}

impl ControllerRpc for Observe {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let quorum = &controller.quorum;
        let mut images = quorum.images();
        let mut term = quorum.term.subscribe();
        if quorum.image().brokers.contains_key(&self.node) && caller.is_registered(&quorum.image()) {
            controller.sessions.on_observed(self.node, self.after);
        }
        let connection = caller.connection;
        let hung_up = async {
            match &connection {
                Some(connection) => connection.hurry.raised().await,
                None => std::future::pending().await,
            }
        };
        let max_wait = Duration::from_millis(self.max_wait_ms.min(60_000));
        tokio::select! {
            biased;
            _ = images.wait_for(|image| image.index > self.after) => {}
            _ = term.wait_for(Option::is_none) => return Err(Declined::NotActive),
            () = hung_up => return Err(Declined::NotActive),
            () = tokio::time::sleep(max_wait) => return Ok(News::Changes(Vec::new())),
        }
        // A caller in this process has no connection, and takes the image itself.
        let batches = connection.and_then(|_| quorum.changes_since(self.after));
        Ok(batches.map_or_else(|| News::Image(quorum.image()), News::Changes))
    }
}

impl ControllerRpc for AlterInSync {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let decide = move |decider: &mut Decider<'_>| {
            if !caller.is_registered(&decider.image) {
                return;
            }
            for (partition, isr_change) in &self.proposals {
                if let Err(code) = decider.alter_in_sync(self.node, *partition, isr_change) {
                    let leader = self.node;
                    tracing::debug!("refused broker {leader}'s {isr_change:?} for {partition:?}: {code}");
                }
            }
        };
        controller.decide_or_decline(decide).await.map(|()| controller.quorum.image().index)
    }
}

impl ControllerRpc for TakeProducerIds {
    async fn serve(self, controller: &Arc<Controller>, _: Caller) -> Answer<Self> {
        controller
            .decide_or_decline(|decider| decider.take_producer_ids())
            .await
            .map(|ids| (ids.start, ids.end))
    }
}

impl ControllerRpc for ReportStamp {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        // A controller that has been replaced may not know that the cluster level has risen. It must decline,
        // because it would otherwise report success without recording the stamp.
        let is_allowed = controller.quorum.image().cluster_level() >= Level::STAMPS;
        let sender = caller.sender.filter(|_| is_allowed).ok_or(Declined::NotActive)?;
        controller.identify(&caller).await?;
        let is_excused = controller.check_descent(&caller).await?;
        controller.decide_or_decline(move |decider| decider.note_stamp(&sender, is_excused)).await
    }
}
