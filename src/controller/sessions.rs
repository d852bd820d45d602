//! Broker sessions: which brokers are alive, and how far each has applied the metadata. This corresponds to
//! Kafka's `BrokerHeartbeatManager`. None of it is in the metadata log, so a new active controller learns it
//! again.
//!
//! A broker is fenced when no heartbeat has come for `broker.session.timeout.ms`, as in Kafka. It is also
//! fenced at once when the connection of its heartbeats has closed and its port refuses new connections,
//! because the two together show that the process is dead. A frozen or unreachable broker is usually fenced
//! before the timeout too, by `keep_alives`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::elections::ReplicaReports;
use super::keep_alives::KeepAlives;
use super::{Controller, ControllerCaller, ReplicaReport};
use crate::metadata::{BrokerRegistration, BrokerState, MetadataImage};
use crate::network::ClientConnection;
use crate::platform::{AbortOnDrop, spawn};
use crate::quorum::{MemberProgress, QuorumMember, QuorumMemberInfo};
use crate::types::{ClusterLevel, NodeId};

/// How often the controller tries the port of a broker that has no open heartbeat connection. The other
/// polling loops in this file use the same interval.
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// How long a response waits for the brokers to apply the change that it reports.
const PROPAGATION_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a topic creation waits for the brokers of a new cluster to register.
const FORMING_TIMEOUT: Duration = Duration::from_secs(10);
/// If no voter is a broker, the controller cannot know how many brokers will come. It then expects another
/// for this long after each new broker.
const NEW_BROKER_WAIT: Duration = Duration::from_secs(3);

/// What the active controller has heard from the brokers in its current term.
#[derive(Debug, Default)]
pub(super) struct BrokerSessions {
    /// Wakes its subscribers at each heartbeat, and whenever a broker has applied a new image.
    by_node: watch::Sender<BTreeMap<NodeId, BrokerSession>>,
    /// When a broker that had no registration last asked to register.
    last_new_broker_at: Mutex<Option<Instant>>,
    /// They are kept apart from `by_node`, because they are too frequent to wake its subscribers.
    pub keep_alives: KeepAlives,
}

#[derive(Debug, Default)]
struct BrokerSession {
    last_heartbeat: Option<LastHeartbeat>,
    /// The replica report in the last heartbeat, with the broker epoch under which it came.
    report: Option<(i64, Arc<ReplicaReport>)>,
    /// The index of the latest image that the broker has applied.
    applied_index: u64,
}

/// A broker's last heartbeat. Its registration counts as the first.
#[derive(Debug, Clone)]
struct LastHeartbeat {
    broker_epoch: i64,
    at: Instant,
    /// The highest cluster level that the broker's release supports.
    newest_level: ClusterLevel,
    /// The connection on which the heartbeat came. `None` for the broker in the controller's own process.
    connection: Option<Arc<ClientConnection>>,
}

impl BrokerSessions {
    pub fn clear(&self) {
        self.by_node.send_modify(BTreeMap::clear);
        self.keep_alives.clear();
    }

    pub fn reports(&self) -> ReplicaReports {
        self.by_node
            .borrow()
            .iter()
            .filter_map(|(node, session)| Some((*node, session.report.clone()?)))
            .collect()
    }

    /// Renews the session of `node` under the broker epoch `epoch`, and replaces its replica report.
    pub fn on_heartbeat(
        &self,
        node: NodeId,
        broker_epoch: i64,
        caller: ControllerCaller,
        report: Option<Arc<ReplicaReport>>,
    ) {
        self.keep_alives.on_sign_of_life(node);
        let newest_level = caller.sender.map_or(ClusterLevel::FIRST, |sender| sender.newest_level);
        self.by_node.send_modify(|all| {
            let session = all.entry(node).or_default();
            session.last_heartbeat = Some(LastHeartbeat {
                broker_epoch,
                at: Instant::now(),
                newest_level,
                connection: caller.connection,
            });
            session.report = report.map(|report| (broker_epoch, report));
        });
    }

    /// Notes that `node` has applied the image at `index`.
    pub fn on_metadata_fetch(&self, node: NodeId, index: u64) {
        self.keep_alives.on_sign_of_life(node);
        self.by_node.send_if_modified(|all| {
            std::mem::replace(&mut all.entry(node).or_default().applied_index, index) != index
        });
    }

    pub fn on_new_broker(&self) {
        *self.last_new_broker_at.lock() = Some(Instant::now());
    }

    /// Whether this controller has had a heartbeat under this broker epoch, on a connection that is still
    /// open or from its own process.
    pub fn is_connected(&self, node: NodeId, epoch: i64) -> bool {
        self.last_heartbeat(node, epoch)
            .is_some_and(|heartbeat| heartbeat.connection.is_none_or(|it| !it.closed.is_raised()))
    }

    /// The highest cluster level that each broker supports, with the broker epoch under which the broker said
    /// so.
    pub fn supported_levels(&self) -> BTreeMap<NodeId, (i64, ClusterLevel)> {
        let level = |(node, session): (&NodeId, &BrokerSession)| {
            session.last_heartbeat.as_ref().map(|it| (*node, (it.broker_epoch, it.newest_level)))
        };
        self.by_node.borrow().iter().filter_map(level).collect()
    }

    /// Whether every registered broker, fenced or not, has applied `image`.
    pub fn have_all_applied(&self, image: &MetadataImage) -> bool {
        let sessions = self.by_node.borrow();
        image.brokers.keys().all(|node| sessions.get(node).is_some_and(|it| it.applied_index >= image.index))
    }

    /// The last heartbeat of `node`, if it came under the broker epoch `epoch`.
    fn last_heartbeat(&self, node: NodeId, epoch: i64) -> Option<LastHeartbeat> {
        self.by_node
            .borrow()
            .get(&node)?
            .last_heartbeat
            .clone()
            .filter(|heartbeat| heartbeat.broker_epoch == epoch)
    }
}

impl Controller {
    /// Fences the brokers that fail during this term. Runs until it is dropped.
    pub(super) async fn watch_broker_sessions(self: &Arc<Self>) {
        self.inherit_silence_of_predecessor();
        tokio::join!(self.watch_heartbeats(), self.watch_keep_alives());
    }

    /// Keeps one task for each starting or unfenced broker, which fences that broker when its session ends.
    /// Dropping this future stops the tasks.
    async fn watch_heartbeats(self: &Arc<Self>) {
        let mut images = self.quorum.images();
        let mut watchers = BTreeMap::<_, AbortOnDrop<()>>::new();
        let mut is_inherited = true;
        loop {
            let image = images.borrow_and_update().clone();
            let is_live = |broker: &BrokerRegistration| {
                matches!(broker.state, BrokerState::Starting | BrokerState::Unfenced)
            };
            watchers.retain(|(node, epoch), task| {
                !task.0.is_finished()
                    && image.brokers.get(node).is_some_and(|it| it.epoch == *epoch && is_live(it))
            });
            for (node, broker) in image.brokers.iter().filter(|(_, broker)| is_live(broker)) {
                let watch = || self.clone().fence_when_session_ends(*node, broker.clone(), is_inherited);
                watchers.entry((*node, broker.epoch)).or_insert_with(|| AbortOnDrop(spawn(watch())));
            }
            is_inherited = false;
            if images.changed().await.is_err() {
                return;
            }
        }
    }

    /// The session timeout of `node`. If this controller has none set, a longer one that is set on the broker
    /// holds.
    fn session_timeout_of(&self, node: NodeId, epoch: i64) -> Duration {
        let own = self.config.broker.session_timeout;
        self.sessions.keep_alives.timeout_of(node, epoch).map_or(own, |asked| own.max(asked))
    }

    /// Fences `node` when its session expires or its process is dead. `is_inherited` says that the broker
    /// registered before this term. This never returns: `watch_heartbeats` drops the task once the image
    /// shows the broker fenced.
    async fn fence_when_session_ends(
        self: Arc<Self>,
        node: NodeId,
        broker: BrokerRegistration,
        is_inherited: bool,
    ) {
        let epoch = broker.epoch;
        let began = Instant::now();
        let mut is_overdue = false;
        loop {
            let heartbeat = self.sessions.last_heartbeat(node, epoch);
            let (heartbeat_at, connection) = match heartbeat {
                // The broker is in this process, so it cannot die or freeze while this controller runs.
                Some(LastHeartbeat { connection: None, .. }) => return std::future::pending().await,
                heartbeat => (
                    heartbeat.as_ref().map(|heartbeat| heartbeat.at),
                    heartbeat.and_then(|heartbeat| heartbeat.connection),
                ),
            };
            let deadline = || {
                let timeout = self.session_timeout_of(node, epoch);
                // The brokers that a new controller finds get less than a whole session timeout for their
                // first heartbeat, because they may have been silent since before the controller election.
                let first_wait = if is_inherited { timeout * 2 / 3 } else { timeout };
                heartbeat_at.map_or(began + first_wait, |at| at + timeout)
            };
            // The deadline moves if the broker's first keep-alive asks for a longer timeout.
            let expiry = async {
                while Instant::now() < deadline() {
                    tokio::time::sleep_until(deadline()).await;
                }
            };
            let why = tokio::select! {
                biased;
                () = expiry => "has been silent for broker.session.timeout.ms",
                true = self.is_dead(&broker, connection.as_deref()) => "refuses connections",
                () = self.next_heartbeat(node, epoch, heartbeat_at, connection.as_ref()) => continue,
            };
            // If the timer fired late, it may be this process that stalled, with heartbeats waiting to be
            // read. Allow one more interval to read them before fencing the broker.
            if !std::mem::replace(&mut is_overdue, true) && Instant::now() > deadline() + PROBE_INTERVAL {
                tokio::time::sleep(PROBE_INTERVAL).await;
                continue;
            }
            is_overdue = false;
            if self.sessions.last_heartbeat(node, epoch).map(|heartbeat| heartbeat.at) == heartbeat_at {
                tracing::warn!("broker {node} {why}, and is fenced");
                let _ =
                    self.decide(move |decider| decider.fence_broker(node, epoch, BrokerState::Fenced)).await;
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        }
    }

    /// Resolves once the broker's last heartbeat under `epoch` is no longer the one that came at `since` on
    /// `connection`.
    async fn next_heartbeat(
        &self,
        node: NodeId,
        epoch: i64,
        since: Option<Instant>,
        connection: Option<&Arc<ClientConnection>>,
    ) {
        let is_new = |heartbeat: &LastHeartbeat| {
            heartbeat.broker_epoch == epoch
                && (Some(heartbeat.at) != since
                    || heartbeat.connection.as_ref().map(Arc::as_ptr) != connection.map(Arc::as_ptr))
        };
        let mut sessions = self.sessions.by_node.subscribe();
        let _ = sessions
            .wait_for(|all| all.get(&node).and_then(|it| it.last_heartbeat.as_ref()).is_some_and(is_new))
            .await;
    }

    /// Resolves with true once `connection` has closed and the broker's port refuses connections. Resolves
    /// with false at once if the port cannot be tried, because the broker has no inter-broker address or this
    /// node runs alone.
    async fn is_dead(&self, broker: &BrokerRegistration, connection: Option<&ClientConnection>) -> bool {
        let Some(address) =
            broker.inter_broker_address().filter(|_| self.config.cluster.controller_listener.is_some())
        else {
            return false;
        };
        if let Some(connection) = connection {
            connection.closed.raised().await;
        }
        while !self.quorum.locator.node_client.refuses_connections(address).await {
            tokio::time::sleep(PROBE_INTERVAL).await;
        }
        true
    }

    /// Waits until every unfenced broker has applied the image at `index`, but no longer than
    /// [`PROPAGATION_TIMEOUT`]. A client that is told of a change then finds the change on whichever broker
    /// it asks next.
    pub async fn await_propagation(&self, index: u64) {
        let image = self.quorum.image();
        let mut sessions = self.sessions.by_node.subscribe();
        let unfenced = || image.brokers.iter().filter(|(_, broker)| broker.is_unfenced());
        let propagated = sessions.wait_for(|all| {
            unfenced().all(|(node, _)| all.get(node).is_some_and(|it| it.applied_index >= index))
        });
        let _ = tokio::time::timeout(PROPAGATION_TIMEOUT, propagated).await;
    }

    /// How far each broker with a session has followed the metadata log. DescribeQuorum lists these brokers
    /// as observers.
    pub fn observers(&self) -> Vec<MemberProgress> {
        let image = self.quorum.image();
        let high_watermark = self.quorum.high_watermark();
        let describe = |(node, session): (&NodeId, &BrokerSession)| {
            let member =
                QuorumMember { node: *node, directory: image.brokers.get(node)?.process.directory_id };
            // Brokers are not sent the entries that hold no records, so a broker with the latest image counts
            // as being at the high watermark.
            let log_end_offset =
                if session.applied_index >= image.index { high_watermark } else { session.applied_index + 1 };
            let since_response = Some(session.last_heartbeat.as_ref()?.at.elapsed());
            Some(MemberProgress {
                member,
                info: QuorumMemberInfo::default(),
                is_voter: false,
                log_end_offset,
                since_response,
            })
        };
        self.sessions.by_node.borrow().iter().filter_map(describe).collect()
    }

    /// Whether more brokers are expected, while fewer than three have registered. The default replication
    /// factor depends on their number.
    ///
    /// If some voters are brokers, all of those are expected until the first topic exists. Otherwise another
    /// broker is expected for [`NEW_BROKER_WAIT`] after each new one.
    pub(super) fn is_forming(&self, image: &MetadataImage) -> bool {
        let membership = self.quorum.progress();
        let mut expected = membership
            .iter()
            .filter(|it| it.is_voter && it.info.is_broker)
            .map(|it| it.member.node)
            .peekable();
        image.brokers.len() < 3
            && match expected.peek() {
                Some(_) => image.topics.is_empty() && expected.any(|node| !image.brokers.contains_key(&node)),
                None => {
                    self.sessions.last_new_broker_at.lock().is_some_and(|at| at.elapsed() < NEW_BROKER_WAIT)
                }
            }
    }

    /// Waits a limited time for brokers that are about to register or to be unfenced, so that a new topic is
    /// placed on them too.
    pub async fn await_expected_brokers(&self) {
        let began = Instant::now();
        loop {
            let image = self.quorum.image();
            let is_starting = image.brokers.values().any(|broker| broker.state == BrokerState::Starting);
            let max_wait = match self.is_forming(&image) {
                true => FORMING_TIMEOUT,
                false if is_starting => PROPAGATION_TIMEOUT,
                false => return,
            };
            if began.elapsed() >= max_wait {
                return;
            }
            let _ = tokio::time::timeout(PROBE_INTERVAL, self.quorum.images().changed()).await;
        }
    }
}
