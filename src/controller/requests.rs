//! What brokers ask of the active controller. Any of these may arrive twice, or late.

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
    pub struct Register {
        pub node: NodeId,
        pub process: Process,
        /// The last broker epoch under which it stopped with everything synced.
        pub clean_stop: Option<i64>,
    }

    pub struct Heartbeat {
        pub node: NodeId,
        pub epoch: i64,
        /// `None` until the broker has recovered its logs.
        pub report: Option<Report>,
    }

    /// The broker is about to stop.
    pub struct Leave {
        pub node: NodeId,
        pub epoch: i64,
    }

    /// Waits for an image that is later than the one that the node has acted on.
    pub struct Observe {
        pub node: NodeId,
        pub after: u64,
        pub max_wait_ms: u64,
    }

    pub struct AlterInSync {
        pub node: NodeId,
        pub proposals: Vec<((TopicId, i32), Proposal)>,
    }

    pub struct TakeProducerIds {}

    /// Has the cluster record the stamp that the request's sender names.
    pub struct ReportStamp {}
}

#[derive(Debug)]
pub enum News {
    Changes(Vec<(u64, Change)>),
    Image(Arc<Image>),
}

variants!(News { 0 => Changes(changes), 1 => Image(image) });

// A `u64` is the index of an image that includes the outcome.
rpc! {
    Register: Register -> Result<i64, ErrorCode>;
    Heartbeat: Heartbeat -> Result<(), ErrorCode>;
    Leave: Leave -> u64;
    Observe: Observe -> News;
    AlterInSync: AlterInSync -> u64;
    TakeProducerIds: TakeProducerIds -> (i64, i64);
    ReportStamp: ReportStamp -> ();
}

type Answer<R> = Result<<R as Rpc>::Reply, Declined>;

pub trait ControllerRpc: Rpc {
    fn serve(self, controller: &Arc<Controller>, caller: Caller)
    -> impl Future<Output = Answer<Self>> + Send;
}

impl Controller {
    /// `None` if the request is not for a controller.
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

    pub async fn ask<R: ControllerRpc>(self: &Arc<Self>, request: R, caller: Caller) -> Answer<R> {
        if self.quorum.is_active() { request.serve(self, caller).await } else { Err(Declined::NotActive) }
    }

    pub(super) async fn decide_or_decline<T: Send + 'static>(
        self: &Arc<Self>,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, Declined> {
        self.decide(decide).await.map_err(|_| Declined::NotActive)
    }

    /// A broker that its own process cannot record would wait for ever, so that process gives up.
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
        let Self { node, process, clean_stop } = self;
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
                decider.register(node, process, clean_stop)
            })
            .await?;
        Ok(epoch.inspect(|epoch| controller.sessions.on_heartbeat(node, *epoch, caller, None)))
    }
}

impl ControllerRpc for Heartbeat {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let (Self { node, epoch, .. }, image, report) =
            (self.clone(), controller.quorum.image(), self.report.map(Arc::new));
        let broker = match image.brokers.get(&node) {
            // This controller has been replaced, and does not know it yet.
            _ if epoch > image.index as i64 => return Err(Declined::NotActive),
            None => return Ok(Err(ErrorCode::BrokerIdNotRegistered)),
            Some(broker) if broker.epoch != epoch || !caller.is_registered(&image) => {
                return Ok(Err(ErrorCode::StaleBrokerEpoch));
            }
            Some(broker) => broker,
        };
        let is_own_start = caller.connection.is_none() && !broker.is_active();
        controller.sessions.on_heartbeat(node, epoch, caller, report.clone());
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
        let (quorum, mut images) = (&controller.quorum, controller.quorum.images());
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
        tokio::select! {
            biased;
            _ = images.wait_for(|image| image.index > self.after) => {}
            _ = term.wait_for(Option::is_none) => return Err(Declined::NotActive),
            () = hung_up => return Err(Declined::NotActive),
            () = tokio::time::sleep(Duration::from_millis(self.max_wait_ms.min(60_000))) => return Ok(News::Changes(Vec::new())),
        }
        let changes = connection.and_then(|_| quorum.changes_since(self.after));
        Ok(changes.map_or_else(|| News::Image(quorum.image()), News::Changes))
    }
}

impl ControllerRpc for AlterInSync {
    async fn serve(self, controller: &Arc<Controller>, caller: Caller) -> Answer<Self> {
        let decide = move |decider: &mut Decider<'_>| {
            if !caller.is_registered(&decider.image) {
                return;
            }
            for (partition, proposal) in &self.proposals {
                if let Err(code) = decider.alter_in_sync(self.node, *partition, proposal) {
                    tracing::debug!("broker {} is refused {proposal:?} for {partition:?}: {code}", self.node);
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
        // A controller that has been replaced may not know the level yet, and would record nothing.
        let is_allowed = controller.quorum.image().cluster_level() >= Level::STAMPS;
        let sender = caller.sender.filter(|_| is_allowed).ok_or(Declined::NotActive)?;
        controller.identify(&caller).await?;
        let is_excused = controller.check_descent(&caller).await?;
        controller.decide_or_decline(move |decider| decider.note_stamp(&sender, is_excused)).await
    }
}
