//! Which brokers are alive. None of this is logged, so a new controller finds it out again.
//!
//! A dead process closes its heartbeat's connection and refuses new ones, and is fenced for the two together.
//! Only one that is silent is waited for.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::elections::Reports;
use super::{Caller, Controller, Report};
use crate::metadata::{Broker, Image, Standing};
use crate::network::Client;
use crate::platform::{Scoped, spawn};
use crate::quorum::{Member, Progress, Seat};
use crate::types::{Level, NodeId};

/// How often a broker without a connection is tried.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long an answer waits for other brokers to act on what it reports.
const SPREAD_PATIENCE: Duration = Duration::from_millis(500);
const FORMING_PATIENCE: Duration = Duration::from_secs(10);
/// Controllers that are no brokers cannot know how many will come, so they wait this long after each.
const GATHERING_TIME: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Sessions {
    /// Tells of each heartbeat, and of each image that a broker has acted on.
    by_node: watch::Sender<BTreeMap<NodeId, Session>>,
    last_newcomer: Mutex<Option<Instant>>,
}

#[derive(Debug, Default)]
struct Session {
    heard: Option<Heard>,
    report: Option<(i64, Arc<Report>)>,
    observed: u64,
}

#[derive(Debug, Clone)]
struct Heard {
    epoch: i64,
    at: Instant,
    /// The highest level that the broker's release supports.
    newest_level: Level,
    /// `None` for the broker in this process.
    connection: Option<Arc<Client>>,
}

impl Sessions {
    pub fn clear(&self) {
        self.by_node.send_modify(BTreeMap::clear);
    }

    pub fn reports(&self) -> Reports {
        self.by_node
            .borrow()
            .iter()
            .filter_map(|(node, session)| Some((*node, session.report.clone()?)))
            .collect()
    }

    pub fn on_heartbeat(&self, node: NodeId, epoch: i64, caller: Caller, report: Option<Arc<Report>>) {
        let newest_level = caller.sender.map_or(Level::FIRST, |sender| sender.newest_level);
        self.by_node.send_modify(|all| {
            let session = all.entry(node).or_default();
            session.heard =
                Some(Heard { epoch, at: Instant::now(), newest_level, connection: caller.connection });
            session.report = report.map(|report| (epoch, report));
        });
    }

    pub fn on_observed(&self, node: NodeId, index: u64) {
        self.by_node.send_if_modified(|all| {
            std::mem::replace(&mut all.entry(node).or_default().observed, index) != index
        });
    }

    pub fn on_newcomer(&self) {
        *self.last_newcomer.lock() = Some(Instant::now());
    }

    /// Whether the connection of the broker's last heartbeat is open, if this controller has had one.
    pub fn is_connected(&self, node: NodeId, epoch: i64) -> bool {
        self.heard(node, epoch).is_some_and(|heard| heard.connection.is_none_or(|it| !it.closed.is_raised()))
    }

    /// The highest level that each broker supports, with the broker epoch under which it said so.
    pub fn newest_levels(&self) -> BTreeMap<NodeId, (i64, Level)> {
        let level = |(node, session): (&NodeId, &Session)| {
            session.heard.as_ref().map(|it| (*node, (it.epoch, it.newest_level)))
        };
        self.by_node.borrow().iter().filter_map(level).collect()
    }

    /// Whether every registered broker has acted on `image`.
    pub fn have_all_observed(&self, image: &Image) -> bool {
        let sessions = self.by_node.borrow();
        image.brokers.keys().all(|node| sessions.get(node).is_some_and(|it| it.observed >= image.index))
    }

    fn heard(&self, node: NodeId, epoch: i64) -> Option<Heard> {
        self.by_node.borrow().get(&node)?.heard.clone().filter(|heard| heard.epoch == epoch)
    }
}

impl Controller {
    /// Watches each broker that is not fenced, for as long as this runs.
    pub(super) async fn watch_brokers(self: &Arc<Self>) {
        let (mut images, mut watchers) = (self.quorum.images(), BTreeMap::<_, Scoped<()>>::new());
        // A broker may have been silent since before the election.
        let mut patience = self.config.broker.session_timeout * 2 / 3;
        loop {
            let image = images.borrow_and_update().clone();
            let is_live = |broker: &Broker| matches!(broker.standing, Standing::Starting | Standing::Active);
            watchers.retain(|(node, epoch), task| {
                !task.0.is_finished()
                    && image.brokers.get(node).is_some_and(|it| it.epoch == *epoch && is_live(it))
            });
            for (node, broker) in image.brokers.iter().filter(|(_, broker)| is_live(broker)) {
                let watch = || self.clone().watch_broker(*node, broker.clone(), Instant::now() + patience);
                watchers.entry((*node, broker.epoch)).or_insert_with(|| Scoped(spawn(watch())));
            }
            patience = self.config.broker.session_timeout;
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    /// It is dropped once the broker is fenced.
    async fn watch_broker(self: Arc<Self>, node: NodeId, broker: Broker, first_deadline: Instant) {
        let (epoch, timeout) = (broker.epoch, self.config.broker.session_timeout);
        let mut is_overdue = false;
        loop {
            let heard = self.sessions.heard(node, epoch);
            let (heard_at, connection) = match heard {
                // It lives and stalls with this controller.
                Some(Heard { connection: None, .. }) => return std::future::pending().await,
                heard => (heard.as_ref().map(|heard| heard.at), heard.and_then(|heard| heard.connection)),
            };
            let deadline = heard_at.map_or(first_deadline, |at| at + timeout);
            let why = tokio::select! {
                biased;
                () = tokio::time::sleep_until(deadline) => "has been silent for broker.session.timeout.ms",
                true = self.is_dead(&broker, connection.as_deref()) => "refuses connections",
                () = self.heard_anew(node, epoch, heard_at, connection.as_ref()) => continue,
            };
            // If this process was the one to stall, heartbeats are waiting to be read.
            if !std::mem::replace(&mut is_overdue, true) && Instant::now() > deadline + PROBE_INTERVAL {
                tokio::time::sleep(PROBE_INTERVAL).await;
                continue;
            }
            is_overdue = false;
            if self.sessions.heard(node, epoch).map(|heard| heard.at) == heard_at {
                tracing::warn!("broker {node} {why}, and is fenced");
                let _ = self.decide(move |decider| decider.fence(node, epoch, Standing::Silent)).await;
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        }
    }

    async fn heard_anew(
        &self,
        node: NodeId,
        epoch: i64,
        since: Option<Instant>,
        connection: Option<&Arc<Client>>,
    ) {
        let is_new = |heard: &Heard| {
            heard.epoch == epoch
                && (Some(heard.at) != since
                    || heard.connection.as_ref().map(Arc::as_ptr) != connection.map(Arc::as_ptr))
        };
        let mut sessions = self.sessions.by_node.subscribe();
        let _ = sessions
            .wait_for(|all| all.get(&node).and_then(|it| it.heard.as_ref()).is_some_and(is_new))
            .await;
    }

    /// Resolves with true once the connection has closed and the broker's port refuses.
    async fn is_dead(&self, broker: &Broker, connection: Option<&Client>) -> bool {
        let Some(address) = broker.peer_address().filter(|_| self.config.cluster.listener.is_some()) else {
            return false;
        };
        if let Some(connection) = connection {
            connection.closed.raised().await;
        }
        while !self.quorum.contacts.peers.refuses(address).await {
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        true
    }

    /// Waits a moment for every active broker to act on the image at `index`, so that a client which is told
    /// of a change finds it wherever it asks next.
    pub async fn let_spread(&self, index: u64) {
        let (image, mut sessions) = (self.quorum.image(), self.sessions.by_node.subscribe());
        let active = || image.brokers.iter().filter(|(_, broker)| broker.is_active());
        let spread = sessions
            .wait_for(|all| active().all(|(node, _)| all.get(node).is_some_and(|it| it.observed >= index)));
        let _ = tokio::time::timeout(SPREAD_PATIENCE, spread).await;
    }

    /// How far each broker that has been heard from has followed the log.
    pub fn observers(&self) -> Vec<Progress> {
        let (image, committed) = (self.quorum.image(), self.quorum.committed_end());
        let describe = |(node, session): (&NodeId, &Session)| {
            let member = Member { node: *node, directory: image.brokers.get(node)?.process.directory };
            // Brokers are not sent the entries that hold no records.
            let end = if session.observed >= image.index { committed } else { session.observed + 1 };
            let silence = Some(session.heard.as_ref()?.at.elapsed());
            Some(Progress { member, seat: Seat::default(), is_voter: false, end, silence })
        };
        self.sessions.by_node.borrow().iter().filter_map(describe).collect()
    }

    pub(super) fn is_forming(&self, image: &Image) -> bool {
        let membership = self.quorum.progress();
        let mut expected = membership
            .iter()
            .filter(|it| it.is_voter && it.seat.is_broker)
            .map(|it| it.member.node)
            .peekable();
        image.brokers.len() < 3
            && match expected.peek() {
                Some(_) => image.topics.is_empty() && expected.any(|node| !image.brokers.contains_key(&node)),
                None => self.sessions.last_newcomer.lock().is_some_and(|at| at.elapsed() < GATHERING_TIME),
            }
    }

    /// Waits a while for brokers that are about to serve, so that a new topic is spread over them too.
    pub async fn let_brokers_gather(&self) {
        let began = Instant::now();
        loop {
            let image = self.quorum.image();
            let is_starting = image.brokers.values().any(|broker| broker.standing == Standing::Starting);
            let patience = match self.is_forming(&image) {
                true => FORMING_PATIENCE,
                false if is_starting => SPREAD_PATIENCE,
                false => return,
            };
            if began.elapsed() >= patience {
                return;
            }
            let _ = tokio::time::timeout(PROBE_INTERVAL, self.quorum.images().changed()).await;
        }
    }
}
