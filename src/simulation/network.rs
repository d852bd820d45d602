//! A simulated network that delays, reorders and loses requests and responses. Host `nN` is machine `N`.
//!
//! Each request travels in a task of its own, so it can arrive after its sender has timed out or died. No
//! request is ever delivered twice.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::api::KafkaApis;
use crate::broker::BrokerServer;
use crate::config::Address;
use crate::network::{ClientConnection, NodeConnection, RequestHandler, ResponseAction, Transport};
use crate::platform::sim::SimHost;
use crate::platform::{Signal, Wait};
use crate::replication::PartitionView;
use crate::types::Id;

pub const CLIENT_PORT: u16 = 9092;
pub const CONTROLLER_PORT: u16 = 9093;
/// The machine on which the clients run.
pub const CLIENT_MACHINE: i32 = 0;

/// One run of a node, from its start until it is killed.
pub struct SimProcess {
    /// Owns the tasks of the process, and can freeze or kill them.
    pub host: Arc<SimHost>,
    pub server: Arc<BrokerServer>,
    pub apis: Arc<KafkaApis>,
    /// Raised when the process is killed.
    pub ended: Arc<Signal>,
}

impl SimProcess {
    /// The node's current metadata image and the partitions that it hosts.
    pub fn view(&self) -> Arc<PartitionView> {
        self.server.inspect_view()
    }

    /// The random id that tells this process from every other process of the same node.
    pub fn incarnation_id(&self) -> Id {
        self.server.inspect_membership().locator.identity.incarnation_id
    }
}

/// The machines that run a process, and the faults of the network between them.
#[derive(Default)]
pub struct SimNetwork {
    /// The process on each machine.
    pub running: BTreeMap<i32, Arc<SimProcess>>,
    /// The machines without power. They are silent, whereas a machine whose process has died refuses
    /// connections.
    pub powered_off: BTreeSet<i32>,
    /// The machines whose host names do not resolve.
    pub unresolvable: BTreeSet<i32>,
    /// The directions in which no message passes, each as the sending and the receiving machine.
    pub cut_links: BTreeSet<(i32, i32)>,
    /// Unless this is zero, one message in ten takes up to this long, and one in a hundred of those is lost.
    pub jitter_ms: u64,
    /// The bytes of all requests and responses between brokers. Those of the controllers are not counted.
    pub bytes_between_brokers: usize,
}

/// Opens connections for one process or client, in place of TCP.
#[derive(Clone)]
pub struct SimTransport {
    pub network: Arc<Mutex<SimNetwork>>,
    /// The machine from which the connections are opened.
    pub from: i32,
    /// Raised when the process that opened the connections ends, which closes all of them.
    pub ended: Arc<Signal>,
}

/// A connection from a machine to one particular process on machine `to`.
#[derive(Clone)]
struct SimConnection {
    dialer: SimTransport,
    to: i32,
    /// The process that accepted the connection. Once it has ended, requests get a connection reset.
    process: Weak<SimProcess>,
    /// The accepting process's state for this connection.
    client: Arc<ClientConnection>,
}

/// The end of a connection that its opener holds. Dropping the sender with it closes the connection.
struct SimSocket(SimConnection, oneshot::Sender<()>);

impl std::fmt::Debug for SimTransport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "from {}", self.from)
    }
}

impl std::fmt::Debug for SimSocket {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} to {}", self.0.dialer, self.0.to)
    }
}

impl SimTransport {
    /// Waits for one message to travel, and returns whether it arrived. A message that meets a cut or a
    /// machine without power is sent again with backoff for several seconds, as TCP would do.
    async fn travel(&self, from: i32, to: i32) -> bool {
        let jitter_ms = self.network.lock().jitter_ms;
        let is_slow = jitter_ms > 0 && from != to && fastrand::u8(..10) == 0;
        sleep(Duration::from_millis(fastrand::u64(..=if is_slow { jitter_ms } else { 2 }))).await;
        for retry in 0..6 {
            let is_blocked = {
                let network = self.network.lock();
                network.cut_links.contains(&(from, to))
                    || network.powered_off.contains(&from)
                    || network.powered_off.contains(&to)
            };
            if !is_blocked {
                return !is_slow || fastrand::u8(..100) != 0;
            }
            sleep(Duration::from_millis(200 << retry)).await;
        }
        false
    }

    /// Never returns if the message is lost, so the caller needs a timeout.
    async fn travel_or_hang(&self, from: i32, to: i32) {
        if !self.travel(from, to).await {
            std::future::pending().await
        }
    }
}

impl Transport for SimTransport {
    fn connect<'a>(&'a self, address: &'a Address) -> BoxFuture<'a, io::Result<Box<dyn NodeConnection>>> {
        Box::pin(async move {
            let to = address.host.strip_prefix('n').and_then(|id| id.parse().ok());
            let to =
                to.filter(|to| !self.network.lock().unresolvable.contains(to)).ok_or(ErrorKind::NotFound)?;
            self.travel_or_hang(self.from, to).await;
            let process = self.network.lock().running.get(&to).cloned();
            self.travel_or_hang(to, self.from).await;
            let listener = if address.port == CONTROLLER_PORT { "CONTROLLER" } else { "PLAINTEXT" };
            let listens = |process: &Arc<SimProcess>| {
                address.port == CLIENT_PORT || process.server.config().cluster.controller_listener.is_some()
            };
            let process = process.filter(listens).ok_or(ErrorKind::ConnectionRefused)?;
            let client = Arc::new(ClientConnection::new(
                ([127, 0, 0, 1], 1).into(),
                listener,
                address.clone(),
                crate::security::Principal::node(),
            ));
            let connection =
                SimConnection { dialer: self.clone(), to, process: Arc::downgrade(&process), client };
            let (open, dropped) = oneshot::channel();
            tokio::spawn(connection.clone().close_after(dropped));
            Ok(Box::new(SimSocket(connection, open)) as Box<dyn NodeConnection>)
        })
    }
}

impl SimConnection {
    /// Carries a request to the process, and its response or a connection reset back. Returns `None` if the
    /// network loses either message.
    async fn deliver(self, request: Bytes) -> Option<io::Result<Bytes>> {
        let Self { dialer, to, process, client } = self;
        dialer.travel(dialer.from, to).await.then_some(())?;
        let is_between_brokers = dialer.from != CLIENT_MACHINE && client.advertised.port == CLIENT_PORT;
        let request_bytes = request.len();
        let serving = process
            .upgrade()
            .map(|it| it.host.spawn(serve(it.server.clone(), it.apis.clone(), client, request)));
        let response = async { serving?.await.ok()? }.await;
        if is_between_brokers {
            dialer.network.lock().bytes_between_brokers +=
                request_bytes + response.as_ref().map_or(0, Bytes::len);
        }
        dialer.travel(to, dialer.from).await.then(|| response.ok_or(ErrorKind::ConnectionReset.into()))
    }

    /// Once the opener has dropped the connection or died, tells the accepting process, if the network
    /// allows.
    async fn close_after(self, dropped: oneshot::Receiver<()>) {
        tokio::select! {
            _ = dropped => {}
            () = self.dialer.ended.raised() => {}
        }
        if self.dialer.travel(self.dialer.from, self.to).await {
            self.client.stop_waiting.raise();
            self.client.closed.raise();
        }
    }
}

/// Handles one request as a node's listener would, and returns the response without its length. Returns
/// `None`, which resets the connection, if the records of a Fetch response can no longer be read.
async fn serve(
    server: Arc<BrokerServer>,
    apis: Arc<KafkaApis>,
    client: Arc<ClientConnection>,
    request: Bytes,
) -> Option<Bytes> {
    if client.advertised.port == CLIENT_PORT && server.inspect_view().broker_epoch.is_none() {
        server.await_ready().await;
    }
    let mut reply = apis.handle(&client, request).await;
    let mut response = loop {
        match reply {
            ResponseAction::Ready(response) => break response,
            ResponseAction::Deferred(later) => reply = later.await,
            ResponseAction::NoResponse => panic!("no client here uses acks=0"),
            ResponseAction::Close(why) | ResponseAction::RespondAndClose(_, why) => {
                panic!("a connection is closed because {why}")
            }
        }
    };
    // The socket would send the records straight from their files. Copy them in, last first, so that the
    // earlier positions stay valid.
    for (at, slice) in response.slices.iter().rev() {
        response.bytes.splice(at..at, slice.to_vec(Wait::Allowed).ok()?);
    }
    Some(Bytes::from(response.bytes).slice(4..))
}

impl NodeConnection for SimSocket {
    fn exchange(&mut self, request: Bytes) -> BoxFuture<'_, io::Result<Bytes>> {
        let delivery = tokio::spawn(self.0.clone().deliver(request));
        Box::pin(async move {
            match delivery.await {
                Ok(Some(response)) => response,
                _ => std::future::pending().await,
            }
        })
    }

    fn is_open(&mut self) -> bool {
        let is_silent = self.0.dialer.network.lock().powered_off.contains(&self.0.to);
        !self.1.is_closed() && (self.0.process.strong_count() > 0 || is_silent)
    }
}
