//! What brokers ask of the active controller. Any of these may arrive twice, or late.

use std::sync::Arc;
use std::time::Duration;

use super::{Controller, Decider, Report};
use crate::metadata::{Change, Image, Process, Standing};
use crate::network::{Client, Declined, Incoming, Reply, Rpc, rpc};
use crate::protocol::{ErrorCode, message, variants};
use crate::quorum::QuorumError;
use crate::replication::Proposal;
use crate::types::{NodeId, TopicId};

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
}

type Answer<R> = Result<<R as Rpc>::Reply, Declined>;

pub trait ControllerRpc: Rpc {
    /// `connection` is `None` for the broker in the controller's own process.
    fn serve(
        self,
        controller: &Arc<Controller>,
        connection: Option<Arc<Client>>,
    ) -> impl Future<Output = Answer<Self>> + Send;
}

impl Controller {
    /// `None` if the request is not for a controller.
    pub async fn serve(self: &Arc<Self>, incoming: &Incoming, client: &Arc<Client>) -> Option<Reply> {
        macro_rules! serve_any_of {
            ($($request:ty),*) => {$(
                if incoming.is::<$request>() {
                    return Some(incoming.answer(|request: $request| self.ask(request, Some(client.clone()))).await);
                }
            )*};
        }
        serve_any_of!(Register, Heartbeat, Leave, Observe, AlterInSync, TakeProducerIds);
        self.quorum.serve(incoming).await
    }

    pub async fn ask<R: ControllerRpc>(
        self: &Arc<Self>,
        request: R,
        connection: Option<Arc<Client>>,
    ) -> Answer<R> {
        if self.quorum.is_active() { request.serve(self, connection).await } else { Err(Declined::NotActive) }
    }

    async fn decide_or_decline<T: Send + 'static>(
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
    async fn serve(self, controller: &Arc<Controller>, connection: Option<Arc<Client>>) -> Answer<Self> {
        let Self { node, process, clean_stop } = self;
        if !controller.quorum.image().brokers.contains_key(&node) {
            controller.sessions.on_newcomer();
        }
        let epoch = controller
            .decide_to_admit(connection.is_none(), move |decider| decider.register(node, process, clean_stop))
            .await?;
        Ok(epoch.inspect(|epoch| controller.sessions.on_heartbeat(node, *epoch, connection, None)))
    }
}

impl ControllerRpc for Heartbeat {
    async fn serve(self, controller: &Arc<Controller>, connection: Option<Arc<Client>>) -> Answer<Self> {
        let (Self { node, epoch, .. }, image, report) =
            (self.clone(), controller.quorum.image(), self.report.map(Arc::new));
        let broker = match image.brokers.get(&node) {
            // This controller has been replaced, and does not know it yet.
            _ if epoch > image.index as i64 => return Err(Declined::NotActive),
            None => return Ok(Err(ErrorCode::BrokerIdNotRegistered)),
            Some(broker) if broker.epoch != epoch => return Ok(Err(ErrorCode::StaleBrokerEpoch)),
            Some(broker) => broker,
        };
        let is_own_start = connection.is_none() && !broker.is_active();
        controller.sessions.on_heartbeat(node, epoch, connection, report.clone());
        if let Some(report) = report.filter(|report| !broker.is_active() || **report != Report::default()) {
            controller
                .decide_to_admit(is_own_start, move |decider| decider.activate(node, epoch, &report))
                .await?;
        }
        Ok(Ok(()))
    }
}

impl ControllerRpc for Leave {
    async fn serve(self, controller: &Arc<Controller>, _: Option<Arc<Client>>) -> Answer<Self> {
        controller
            .decide_or_decline(move |decider| decider.fence(self.node, self.epoch, Standing::Stopped))
            .await?;
        let index = controller.quorum.image().index;
        controller.let_spread(index).await;
        Ok(index)
    }
}

impl ControllerRpc for Observe {
    async fn serve(self, controller: &Arc<Controller>, connection: Option<Arc<Client>>) -> Answer<Self> {
        let (quorum, mut images) = (&controller.quorum, controller.quorum.images());
        let mut term = quorum.term.subscribe();
        if quorum.image().brokers.contains_key(&self.node) {
            controller.sessions.on_observed(self.node, self.after);
        }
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
    async fn serve(self, controller: &Arc<Controller>, _: Option<Arc<Client>>) -> Answer<Self> {
        let decide = move |decider: &mut Decider<'_>| {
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
    async fn serve(self, controller: &Arc<Controller>, _: Option<Arc<Client>>) -> Answer<Self> {
        controller
            .decide_or_decline(|decider| decider.take_producer_ids())
            .await
            .map(|ids| (ids.start, ids.end))
    }
}
