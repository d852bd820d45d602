//! A node's own health: whether it is ready, and if not, why.
//!
//! The steps of a start, and being fenced, are read from the node's state whenever someone asks. A lost
//! quorum and peers that refuse the node are found by a watcher, which reports them only once they have
//! lasted, so that an election or a peer's restart does not make the node unready.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::health_log::HealthLog;
use crate::config::Config;
use crate::membership::{LifecycleManager, NodeProblem, RegistrationStep};
use crate::platform::{Signal, spawn_on};
use crate::replication::{LeaderLinks, MetadataCache, PartitionView};
use crate::types::NodeId;

const WATCH_INTERVAL: Duration = Duration::from_millis(500);
/// The least time for which a fault must last before it is reported.
const MIN_GRACE: Duration = Duration::from_secs(3);
/// The most leaders or topics that one problem names.
const MAX_NAMED: usize = 3;

/// Knows what is wrong with this node.
#[derive(Debug)]
pub struct NodeHealth {
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    membership: Arc<LifecycleManager>,
    leader_links: Arc<LeaderLinks>,
    /// The node raises this once its logs are recovered, its replicas have caught up with their leaders, and
    /// the topics in `create.topics` exist.
    pub started: Signal,
    /// The node raises this when its shutdown begins.
    pub stopping: Signal,
    lost_controller: Mutex<Option<LostController>>,
}

/// What the watcher has found while this node hears from no active controller.
#[derive(Debug)]
struct LostController {
    problem: NodeProblem,
    dead_nodes: BTreeSet<NodeId>,
}

impl NodeHealth {
    pub fn new(
        config: Arc<Config>,
        metadata_cache: Arc<MetadataCache>,
        membership: Arc<LifecycleManager>,
        leader_links: Arc<LeaderLinks>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config,
            metadata_cache,
            membership,
            leader_links,
            started: Signal::default(),
            stopping: Signal::default(),
            lost_controller: Mutex::default(),
        })
    }

    /// The node's gravest problem, or `None` if all is well.
    pub fn problem(&self) -> Option<NodeProblem> {
        if self.stopping.is_raised() {
            return Some(NodeProblem::not_ready(NodeProblem::STOPPING, "the node is stopping"));
        }
        let mut problem = match self.fault() {
            fault if self.started.is_raised() => fault?,
            // A node that has not caught up yet is not ready, however mild the fault that holds it back.
            Some(fault) => NodeProblem { is_ready: false, ..fault },
            None => NodeProblem::not_ready(NodeProblem::STARTING, self.describe_start()),
        };
        problem.text = self.config.references.for_log().hide_in(&problem.text);
        Some(problem)
    }

    pub fn is_ready(&self) -> bool {
        self.problem().is_none_or(|problem| problem.is_ready)
    }

    /// Whether this node is the active controller, or has heard from it as lately as it should have.
    pub fn has_controller(&self) -> bool {
        let max_silence = self.config.broker.heartbeat_interval + WATCH_INTERVAL;
        self.membership.controller_silence().is_some_and(|silence| silence <= max_silence)
    }

    /// The nodes that are known to be dead although the metadata may not say so, because no controller is
    /// there to fence them.
    pub(super) fn dead_nodes(&self) -> BTreeSet<NodeId> {
        self.lost_controller.lock().as_ref().map(|lost| lost.dead_nodes.clone()).unwrap_or_default()
    }

    /// Starts the watcher, which runs until the node begins to stop. A standalone node has no peers to lose,
    /// and gets none.
    pub fn start_watching(self: &Arc<Self>) {
        let cluster = &self.config.cluster;
        if cluster.is_controller && cluster.controller_listener.is_none() {
            return;
        }
        let health = self.clone();
        spawn_on(&self.membership.runtime, async move {
            tokio::select! {
                biased;
                () = health.stopping.raised() => {}
                () = health.watch() => {}
            }
        });
    }

    async fn watch(&self) {
        let mut log = HealthLog::default();
        // The grace runs from when the watcher notices the silence. After this process has been frozen, the
        // silence is long already, and says nothing about the controller.
        let mut silent_since: Option<Instant> = None;
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let mut lost = None;
            if self.has_controller() {
                silent_since = None;
            } else {
                let is_lasting = silent_since.get_or_insert_with(Instant::now).elapsed() >= self.grace();
                // Probe during the grace too: a node that still waits for a frozen controller finds the new
                // one that way.
                let found = self.diagnose().await;
                if is_lasting && !self.has_controller() {
                    lost = Some(found);
                }
            }
            *self.lost_controller.lock() = lost;
            log.note(self.fault().as_ref(), Instant::now());
        }
    }

    /// How long a fault must last, which is long enough for several elections.
    fn grace(&self) -> Duration {
        MIN_GRACE.max(3 * self.config.broker.election_timeout)
    }

    async fn diagnose(&self) -> LostController {
        let controller = self.membership.controller.as_ref();
        let members = controller.map(|controller| controller.quorum.progress()).unwrap_or_default();
        let diagnosis = self.membership.locator.diagnose(&members).await;
        let code = if diagnosis.is_refusal {
            NodeProblem::REFUSED_BY_CONTROLLERS
        } else {
            NodeProblem::NO_CONTROLLER
        };
        LostController {
            problem: NodeProblem::not_ready(code, diagnosis.text),
            dead_nodes: diagnosis.dead_nodes,
        }
    }

    /// The problem that is no ordinary step of a start or a stop, if there is one.
    fn fault(&self) -> Option<NodeProblem> {
        if let Some(lost) = &*self.lost_controller.lock() {
            return Some(lost.problem.clone());
        }
        let is_serving_broker = self.config.cluster.is_broker && self.started.is_raised();
        if is_serving_broker && !self.metadata_cache.view().is_unfenced() {
            let text = "the controller has fenced or unregistered this broker, which leads no partition \
                        until the controller accepts its heartbeats again";
            return Some(NodeProblem::not_ready(NodeProblem::FENCED, text));
        }
        refused_by_leaders(&self.leader_links.refusals(self.grace()))
    }

    /// The step of its start at which the node is.
    fn describe_start(&self) -> String {
        let view = self.metadata_cache.view();
        if self.membership.controller_silence().is_none() {
            return "the node is waiting for an active controller".into();
        }
        if self.config.cluster.is_broker
            && let Some(step) = self.describe_broker_start(&view)
        {
            return step;
        }
        if self.membership.controller.as_ref().is_some_and(|it| !it.quorum.joined.is_raised()) {
            return "the node is joining the controller quorum".into();
        }
        let declared = self.config.declared_topics.iter().map(|topic| &*topic.name);
        let missing: Vec<&str> =
            declared.filter(|name| !view.image.topics.contains_key(*name)).take(MAX_NAMED).collect();
        if missing.is_empty() || !self.config.cluster.is_broker {
            return "the node is catching up with the metadata log".into();
        }
        format!("topics in create.topics do not exist yet: {}; the log says why", missing.join(", "))
    }

    fn describe_broker_start(&self, view: &PartitionView) -> Option<String> {
        let step = match self.membership.registration_step() {
            RegistrationStep::Requested => "the broker is registering with the controller",
            RegistrationStep::Refused => {
                "another process is registered with this node.id, and the broker waits for its session to end"
            }
            RegistrationStep::Accepted if view.broker_epoch.is_none() => "the broker is recovering its logs",
            RegistrationStep::Accepted if !view.is_unfenced() => "the broker is waiting to be unfenced",
            RegistrationStep::Accepted => match view.replicas_catching_up().count() {
                0 => return None,
                1 => "1 replica is catching up with its leader",
                count => return Some(format!("{count} replicas are catching up with their leaders")),
            },
        };
        Some(step.into())
    }
}

/// The problem of a broker that some of the `leaders` that it follows refuse.
///
/// The broker stays ready unless most of them do. Otherwise one leader with a wrong setting would make every
/// other broker unready, and clients would be sent only to the one that is at fault.
fn refused_by_leaders(leaders: &BTreeMap<NodeId, Option<String>>) -> Option<NodeProblem> {
    let refusals: Vec<_> = leaders
        .iter()
        .filter_map(|(leader, cause)| Some(format!("broker {leader} {}", cause.as_ref()?)))
        .collect();
    if refusals.is_empty() {
        return None;
    }
    let text = format!(
        "this broker cannot replicate from {} of the {} that it follows; {}",
        refusals.len(),
        if leaders.len() == 1 { "1 leader".into() } else { format!("{} leaders", leaders.len()) },
        refusals[..refusals.len().min(MAX_NAMED)].join("; ")
    );
    let is_ready = 2 * refusals.len() <= leaders.len();
    Some(NodeProblem { code: NodeProblem::REFUSED_BY_LEADERS.into(), text, is_ready })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_unready_only_if_most_of_its_leaders_refuse_it() {
        let readiness = |refusals: &[bool]| {
            let causes = refusals.iter().map(|refuses| refuses.then(|| "refuses".to_owned()));
            refused_by_leaders(&(1..).map(NodeId).zip(causes).collect()).map(|problem| problem.is_ready)
        };
        assert_eq!(readiness(&[false, false]), None);
        assert_eq!(readiness(&[true, false]), Some(true));
        assert_eq!(readiness(&[true, true]), Some(false));
        assert_eq!(readiness(&[true]), Some(false));
    }
}
