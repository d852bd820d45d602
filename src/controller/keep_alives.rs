//! Fences a frozen or unreachable broker after about two seconds, long before its session would expire.
//!
//! Besides its heartbeats, a broker sends a [`KeepAlive`] several times a second. It carries no report and
//! never waits for a decision or a disk, so its absence says something about the broker alone. Three rules
//! keep so short a timeout from causing harm:
//!
//! - Silence is counted in this controller's own ticks, and not read from the clock. A pause of this process,
//!   however long, counts as one tick.
//! - Nobody is fenced while most brokers are silent. The fault is then more likely the controller's, and too
//!   few brokers would be left to take over. So a cluster's only broker is never fenced here.
//! - A broker that has sent this controller no keep-alive is left alone, unless it was the previous active
//!   controller. So is every broker at cluster level 1.
//!
//! In all those cases the broker's session still expires, in `sessions`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Controller, ControllerCaller, ControllerRpc, Decider};
use crate::metadata::{BrokerState, MetadataImage};
use crate::network::{RpcRejection, rpc};
use crate::protocol::message;
use crate::types::{ClusterLevel, NodeId};

const TICK: Duration = Duration::from_millis(100);
/// The least time that the previous active controller gets to show its successor that it is alive.
const PREDECESSOR_GRACE: Duration = Duration::from_millis(500);

message! {
    /// Tells the active controller that a broker runs. It is sent only at cluster level 2 and above.
    pub struct KeepAlive {
        pub node: NodeId,
        pub broker_epoch: i64,
        /// The silence after which the broker may be fenced, by its own settings.
        pub timeout_ms: u64,
        /// Whether the broker's disk has stopped responding. The broker then counts as silent.
        pub is_disk_hung: bool,
    }
}

rpc!(KeepAlive: KeepAlive -> (););

impl ControllerRpc for KeepAlive {
    async fn serve(self, controller: &Arc<Controller>, caller: ControllerCaller) -> Result<(), RpcRejection> {
        let image = controller.quorum.image();
        let has_epoch = image.brokers.get(&self.node).is_some_and(|it| it.epoch == self.broker_epoch);
        // A broker with a stale epoch learns of that from its heartbeat. The broker in this process is not
        // watched, because it sends no keep-alives while this controller is active.
        let is_from_named_broker = caller.sender.is_some_and(|sender| sender.node == self.node);
        if has_epoch && is_from_named_broker && caller.is_registered(&image) && caller.connection.is_some() {
            let timeout = controller.keep_alive_timeout(Duration::from_millis(self.timeout_ms));
            controller.sessions.keep_alives.on_keep_alive(&self, timeout);
        }
        Ok(())
    }
}

/// How long each broker has been silent, in the active controller's current term.
#[derive(Debug, Default)]
pub(super) struct KeepAlives {
    by_node: Mutex<BTreeMap<NodeId, BrokerLiveness>>,
    /// Notified when a broker is added, so that the ticks need not run while there is none.
    added: Notify,
}

/// The time since one broker's last sign of life.
#[derive(Debug, Clone, Copy)]
struct BrokerLiveness {
    broker_epoch: i64,
    timeout: Duration,
    /// Whether the last keep-alive said so. Only a keep-alive that says otherwise then ends the silence.
    is_disk_hung: bool,
    /// The ticks since the last sign of life. It stays at zero unless the broker is unfenced.
    silent_for: Duration,
    /// How long the silence had lasted when most brokers were last silent. Only the rest counts, because
    /// after a common outage the brokers do not all return at the same moment.
    not_counted: Duration,
}

impl BrokerLiveness {
    /// Whether the broker has missed more keep-alives than a busy machine would.
    fn is_suspect(&self) -> bool {
        self.silent_for > self.timeout / 2
    }

    fn is_overdue(&self) -> bool {
        self.silent_for.saturating_sub(self.not_counted) > self.timeout
    }

    fn on_sign_of_life(&mut self) {
        if !self.is_disk_hung {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.silent_for = Duration::ZERO;
        self.not_counted = Duration::ZERO;
    }
}

impl KeepAlives {
    pub fn clear(&self) {
        self.by_node.lock().clear();
    }

    /// The timeout of the broker under this broker epoch, if it is watched.
    pub fn timeout_of(&self, node: NodeId, broker_epoch: i64) -> Option<Duration> {
        self.by_node.lock().get(&node).filter(|it| it.broker_epoch == broker_epoch).map(|it| it.timeout)
    }

    /// Notes any other request of `node`. It shows that the broker runs, although a keep-alive may be stuck
    /// on a bad connection.
    pub fn on_sign_of_life(&self, node: NodeId) {
        self.by_node.lock().entry(node).and_modify(BrokerLiveness::on_sign_of_life);
    }

    fn on_keep_alive(&self, keep_alive: &KeepAlive, timeout: Duration) {
        let mut liveness = BrokerLiveness {
            broker_epoch: keep_alive.broker_epoch,
            timeout,
            is_disk_hung: keep_alive.is_disk_hung,
            silent_for: Duration::ZERO,
            not_counted: Duration::ZERO,
        };
        let mut by_node = self.by_node.lock();
        match by_node.get(&keep_alive.node) {
            None => self.added.notify_one(),
            Some(before) if keep_alive.is_disk_hung && before.broker_epoch == liveness.broker_epoch => {
                liveness.silent_for = before.silent_for;
                liveness.not_counted = before.not_counted;
            }
            Some(_) => {}
        }
        by_node.insert(keep_alive.node, liveness);
    }

    /// Adds one tick to the silence of each unfenced broker, and returns the brokers that are overdue.
    /// `has_responded` says whether a node has responded to Raft within a period. That is the first sign of
    /// life that the previous active controller gives.
    fn tick(
        &self,
        image: &MetadataImage,
        has_responded: impl Fn(NodeId, Duration) -> bool,
    ) -> Vec<(NodeId, BrokerLiveness)> {
        let mut by_node = self.by_node.lock();
        by_node
            .retain(|node, it| image.brokers.get(node).is_some_and(|broker| broker.epoch == it.broker_epoch));
        for (node, liveness) in by_node.iter_mut() {
            liveness.silent_for += TICK;
            // Only a suspect is looked up, and only a recent response counts. So a response from just
            // before a failure does not delay the fencing.
            if liveness.is_suspect() && has_responded(*node, liveness.timeout / 4) {
                liveness.on_sign_of_life();
            }
            if image.unfenced_broker(*node).is_none() {
                liveness.restart();
            }
        }
        let unfenced = image.brokers.values().filter(|broker| broker.is_unfenced()).count();
        let suspects = by_node.values().filter(|liveness| liveness.is_suspect()).count();
        if 2 * suspects > unfenced {
            by_node.values_mut().for_each(|liveness| liveness.not_counted = liveness.silent_for);
        }
        by_node.iter().filter(|(_, it)| it.is_overdue()).map(|(node, it)| (*node, *it)).collect()
    }
}

impl Controller {
    /// The timeout for a broker that has asked for `asked`. A session timeout that is set on the active
    /// controller holds for every broker, as in Kafka.
    fn keep_alive_timeout(&self, asked: Duration) -> Duration {
        if self.config.is_session_timeout_set() {
            return self.config.broker.session_timeout;
        }
        // The cap is the setting's own, and keeps a deadline from overflowing.
        asked.min(Duration::from_millis(i32::MAX as u64))
    }

    /// Begins this term with the previous active controller's broker silent since Raft last heard from it.
    pub(super) fn inherit_silence_of_predecessor(&self) {
        let Some(predecessor) = self.quorum.take_predecessor() else { return };
        let image = self.quorum.image();
        let node = predecessor.process.node;
        let Some(broker) = image.unfenced_broker(node) else { return };
        let is_same_process = broker.process.incarnation_id == predecessor.process.incarnation;
        if !is_same_process || image.cluster_level() < ClusterLevel::KEEP_ALIVES {
            return;
        }
        let timeout = self.keep_alive_timeout(predecessor.keep_alive_timeout);
        let liveness = BrokerLiveness {
            broker_epoch: broker.epoch,
            timeout,
            is_disk_hung: false,
            silent_for: predecessor.last_heard_at.elapsed().min(timeout.saturating_sub(PREDECESSOR_GRACE)),
            not_counted: Duration::ZERO,
        };
        self.sessions.keep_alives.by_node.lock().entry(node).or_insert(liveness);
    }

    /// Fences each broker whose keep-alives are overdue. Runs until it is dropped.
    pub(super) async fn watch_keep_alives(self: &Arc<Self>) {
        let keep_alives = &self.sessions.keep_alives;
        loop {
            let is_idle = keep_alives.by_node.lock().is_empty();
            if is_idle {
                keep_alives.added.notified().await;
            }
            tokio::time::sleep(TICK).await;
            let has_responded = |node, period| self.quorum.has_response_from(node, period);
            let overdue = keep_alives.tick(&self.quorum.image(), has_responded);
            for (node, liveness) in overdue {
                // Under a session timeout that is set here, a silent broker is fenced when its session
                // expires.
                if liveness.is_disk_hung || !self.config.is_session_timeout_set() {
                    self.fence_if_still_silent(node, liveness).await;
                }
            }
        }
    }

    /// Fences `node`, unless it is heard while the decision waits for its turn. After a failure, the next
    /// tick tries again.
    async fn fence_if_still_silent(self: &Arc<Self>, node: NodeId, liveness: BrokerLiveness) {
        let controller = self.clone();
        let epoch = liveness.broker_epoch;
        let fence = move |decider: &mut Decider<'_>| {
            let is_silent = controller
                .sessions
                .keep_alives
                .by_node
                .lock()
                .get(&node)
                .is_some_and(BrokerLiveness::is_overdue);
            let is_due = is_silent && decider.image.unfenced_broker(node).is_some_and(|it| it.epoch == epoch);
            if is_due {
                decider.fence_broker(node, epoch, BrokerState::Fenced);
            }
            is_due
        };
        if !self.decide(fence).await.unwrap_or(false) {
            return;
        }
        // A heartbeat may unfence the broker before the next tick, and before its next keep-alive.
        self.sessions.keep_alives.by_node.lock().entry(node).and_modify(BrokerLiveness::restart);
        if liveness.is_disk_hung {
            tracing::warn!("broker {node} reports that its disk hangs, and is fenced");
        } else {
            tracing::warn!(
                "broker {node} has been silent for {} ms, and is fenced; if it has only paused, set \
                 broker.session.timeout.ms to the longest pause that writes should wait for",
                liveness.timeout.as_millis()
            );
        }
    }
}
