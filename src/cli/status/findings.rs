//! Turns a cluster's status into findings: one for each thing that is degraded, with its cause and its
//! remedy.
//!
//! A finding's code is part of the JSON output, and never changes. Partitions are counted and not listed, so
//! the number of findings grows only with the number of nodes.

use std::collections::BTreeSet;

use super::nodes::{Node, NodeState, percent_free};
use super::partitions::Tally;
use super::picture::ClusterStatus;
use crate::cli::output::count_with_noun;
use crate::cli::units::format_bytes;
use crate::membership::NodeProblem;
use crate::types::NodeId;

/// A disk with a smaller share free is almost full, as for the alert `OttlaDiskAlmostFull`.
const MIN_PERCENT_FREE: u64 = 10;
/// The number of voters, and of an internal topic's replicas, that survives the loss of a node.
pub(super) const SAFE_COUNT: usize = 3;
/// The commands in remedies that work only while a controller is active.
const CONTROLLER_COMMANDS: [&str; 8] = [
    "ottla cluster remove",
    "ottla cluster balance",
    "ottla cluster resume",
    "ottla cluster moves",
    "ottla cluster elect",
    "ottla cluster voter",
    "ottla cluster upgrade",
    "ottla topic alter",
];

#[derive(Debug)]
pub(super) struct Finding {
    pub code: &'static str,
    pub node: Option<NodeId>,
    pub cause: String,
    pub remedy: String,
}

impl Finding {
    pub fn new(code: &'static str, cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { code, node: None, cause: cause.into(), remedy: remedy.into() }
    }
}

/// Everything that is degraded or unknown. The causes come before their consequences.
pub(super) fn problems(status: &ClusterStatus) -> Vec<Finding> {
    let mut findings = Vec::from_iter(quorum_problem(status));
    for (id, node) in &status.nodes {
        let of_node = availability_problem(status, *id, node).into_iter().chain(disk_problems(*id, node));
        let tiering = node.report.iter().flat_map(|report| super::tiering::problems(*id, &report.tiering));
        let of_node = of_node.chain(tiering).chain(maintenance_problem(*id, node));
        findings.extend(of_node.map(|finding| Finding { node: Some(*id), ..finding }));
    }
    findings.extend(partition_problems(status));
    findings.extend(internal_topic_problems(status));
    for unknown in &status.unknown {
        let remedy = "run `ottla cluster check` again once that is mended; it needs Describe on the cluster, \
                      and Describe and DescribeConfigs on every topic";
        findings.push(Finding::new("unknown", format!("this command cannot tell {unknown}"), remedy));
    }
    put_controller_first(status, &mut findings);
    findings
}

/// While no controller is active, says so in each remedy that has a command which needs one.
pub(super) fn put_controller_first(status: &ClusterStatus, findings: &mut [Finding]) {
    if !status.quorum.is_lost() {
        return;
    }
    for Finding { remedy, .. } in findings {
        if let Some(command) = CONTROLLER_COMMANDS.into_iter().find(|command| remedy.contains(*command)) {
            *remedy = format!("{remedy}; `{command}` needs the controller, so bring that back first");
        }
    }
}

/// What to do about a node that cannot be mended.
fn removal_remedy(id: NodeId, node: &Node) -> String {
    if node.is_being_removed {
        "wait for its removal, which has begun".into()
    } else {
        format!("run `ottla cluster remove {id}`")
    }
}

/// Names nodes, as in `node 1` and `nodes 1, 2`.
pub(super) fn name_nodes(noun: &str, ids: impl IntoIterator<Item = NodeId>) -> String {
    let ids: Vec<String> = ids.into_iter().map(|id| id.to_string()).collect();
    format!("{noun}{} {}", if ids.len() == 1 { "" } else { "s" }, ids.join(", "))
}

pub(super) fn quorum_problem(status: &ClusterStatus) -> Option<Finding> {
    let quorum = &status.quorum;
    let voters = quorum.voters.len();
    let silent = quorum.silent_voters();
    let silent_names = name_nodes("voter", silent.iter().copied());
    if quorum.is_lost() && voters > 0 && quorum.spare_voters().is_none() {
        return Some(Finding::new(
            "no_controller",
            format!(
                "no controller is active: it takes {} of the {voters} voters, and there is no response from \
                 {silent_names}",
                voters / 2 + 1
            ),
            "start those voters, or see `ottla health` on those that run; only if their disks are lost for \
             good, stop a surviving voter and run `ottla recover --data-dir DIR` on it",
        ));
    }
    if quorum.is_lost() {
        let mut problems = status.nodes.iter().filter_map(|(id, node)| Some((id, node.problem()?)));
        let witness = problems.find(|(_, problem)| problem.code == NodeProblem::NO_CONTROLLER);
        let detail = witness.map(|(id, problem)| format!(", and node {id} says: {}", problem.text));
        return Some(Finding::new(
            "no_controller",
            format!("no active controller responds{}", detail.unwrap_or_default()),
            "check that a majority of the voters run and reach each other; `ottla health` on each says what \
             it lacks",
        ));
    }
    if quorum.leader().is_none() || quorum.spare_voters() != Some(0) {
        return None;
    }
    if voters >= SAFE_COUNT {
        return Some(Finding::new(
            "quorum_at_risk",
            format!("one more failure loses the quorum, because there is no response from {silent_names}"),
            "stop no other voter until `ottla cluster check` passes; `ottla cluster voter add ID` gives \
             another controller a vote",
        ));
    }
    let is_candidate =
        |id: &NodeId, node: &Node| node.is_controller && !node.is_being_removed && !quorum.is_voter(*id);
    let candidates: Vec<NodeId> =
        status.nodes.iter().filter(|(id, node)| is_candidate(id, node)).map(|(id, _)| *id).collect();
    (voters + candidates.len() >= SAFE_COUNT).then(|| {
        Finding::new(
            "quorum_at_risk",
            format!(
                "one failure loses the quorum, because it has only {}, and no vote has gone to {}",
                count_with_noun(voters, "voter"),
                name_nodes("controller", candidates.iter().copied())
            ),
            format!(
                "run `ottla cluster voter add {}`, and so on until there are three voters",
                candidates[0]
            ),
        )
    })
}

/// The one reason why a node does not serve as it should, if there is one.
fn availability_problem(status: &ClusterStatus, id: NodeId, node: &Node) -> Option<Finding> {
    let ask_node = "mend that cause; `ottla health` on the node shows when it is over";
    if let Some(problem) = node.problem() {
        let is_shared = problem.code == NodeProblem::NO_CONTROLLER && status.quorum.is_lost();
        return match problem.code.as_str() {
            _ if is_shared => None,
            _ if problem.is_refusal() => {
                Some(Finding::new("node_refused", format!("node {id} says: {}", problem.text), ask_node))
            }
            code => Some(Finding::new(
                "node_not_ready",
                format!("node {id} is not ready: {}", problem.text),
                if code == NodeProblem::STARTING {
                    "wait; `ottla health` on the node shows its progress"
                } else {
                    ask_node
                },
            )),
        };
    }
    let silence = node.silence.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
    let removal = removal_remedy(id, node);
    let start_or_remove =
        format!("start it, or see `ottla health` on its machine; if it is gone for good, {removal}");
    let is_silent_voter = status.quorum.silent_voters().contains(&id);
    match node.state {
        // Only a controller records that a node has come back, so the node may run and wait for one.
        NodeState::Starting | NodeState::Fenced | NodeState::ShutDown if status.quorum.is_lost() => {
            let state = node.state_name();
            let now = node.silence.as_ref().map(|why| format!(", and now: {why}")).unwrap_or_default();
            let cause = format!("node {id} was {state} when a controller was last active{now}");
            Some(Finding::new("node_down", cause, start_or_remove))
        }
        NodeState::Up | NodeState::Unreachable if is_silent_voter && node.silence.is_none() => {
            Some(Finding::new(
                "voter_down",
                format!("voter {id} does not respond to the active controller"),
                format!(
                    "check that it runs, and that the other voters can reach its controller listener; if it \
                     is gone for good, {removal}"
                ),
            ))
        }
        NodeState::Up | NodeState::Unknown => None,
        NodeState::Starting => Some(Finding::new(
            "node_not_ready",
            format!("node {id} has registered, and has not finished recovering its logs"),
            "wait; `ottla health` on the node shows its progress",
        )),
        NodeState::Unregistered => Some(Finding::new(
            "node_down",
            format!("node {id} is not registered, but has {}", count_with_noun(node.replicas, "replica")),
            "start it, or move its replicas away with `ottla cluster balance`",
        )),
        NodeState::ShutDown => {
            Some(Finding::new("node_down", format!("node {id} is shut down"), start_or_remove))
        }
        NodeState::Fenced => {
            let cause = format!("node {id} is fenced, because the controller no longer hears from it");
            Some(Finding::new("node_down", cause, start_or_remove))
        }
        NodeState::Unreachable => {
            Some(Finding::new("node_down", format!("node {id} is unreachable{silence}"), start_or_remove))
        }
    }
}

fn disk_problems(id: NodeId, node: &Node) -> Vec<Finding> {
    let mut findings = Vec::new();
    let free = node.disk.map(|disk| {
        format!(", with {} of {} free", format_bytes(disk.available_bytes), format_bytes(disk.size_bytes))
    });
    let free = free.unwrap_or_default();
    let make_room = "enlarge the disk, keep less with `ottla topic alter NAME --config retention.ms=...`, or \
                     spread the data with `ottla cluster balance`";
    if node.is_disk_full() {
        let cause = format!("node {id} refuses records because its disk is full{free}");
        findings.push(Finding::new("disk_full", cause, make_room));
    } else if node.disk.is_some_and(|disk| percent_free(disk) < MIN_PERCENT_FREE) {
        let cause = format!("the disk of node {id} is almost full{free}");
        findings.push(Finding::new("disk_almost_full", cause, make_room));
    }
    for (path, why) in node.report.iter().flat_map(|report| &report.offline_log_dirs) {
        findings.push(Finding::new(
            "log_dir_offline",
            format!("the log directory {path} of node {id} is offline, because {why}"),
            "mount or mend its disk; if the disk has been replaced, create an empty file named `replaced` in the \
             directory; then restart the node, and run `ottla cluster check` again",
        ));
    }
    let offline = node.report.as_ref().map_or(node.offline_replicas, |report| report.offline_replicas.len());
    if offline > 0 {
        let otherwise = match node.report.as_ref().is_some_and(|report| !report.offline_log_dirs.is_empty()) {
            true => {
                "remove the directory from log.dirs, restart the node, and run `ottla cluster check` again"
                    .into()
            }
            false => removal_remedy(id, node),
        };
        findings.push(Finding::new(
            "offline_replicas",
            format!("node {id} has {} out of service", count_with_noun(offline, "replica")),
            format!("see its log for the disk error, and mend the disk; if that cannot be done, {otherwise}"),
        ));
    }
    let damaged = node.report.as_ref().map_or(0, |report| report.damaged_replicas);
    if damaged > 0 {
        findings.push(Finding::new(
            "damaged_replicas",
            format!("node {id} has found damage in {}", count_with_noun(damaged, "replica")),
            "a replica that has a sound copy elsewhere is replaced by itself; otherwise stop the node, and \
             run `ottla log verify --data-dir DIR`",
        ));
    }
    findings
}

fn maintenance_problem(id: NodeId, node: &Node) -> Option<Finding> {
    if node.is_being_removed {
        return Some(Finding::new(
            "node_being_removed",
            format!("node {id} is being removed, and has {} left", count_with_noun(node.replicas, "replica")),
            format!(
                "follow it with `ottla cluster moves --wait`, or cancel it with `ottla cluster resume {id}`"
            ),
        ));
    }
    node.is_drained.then(|| {
        Finding::new(
            "node_drained",
            format!("node {id} is drained, so it is kept from leading"),
            format!("run `ottla cluster resume {id}` when its maintenance is over"),
        )
    })
}

fn partition_problems(status: &ClusterStatus) -> Vec<Finding> {
    let partitions = &status.partitions;
    let mut findings = Vec::new();
    let mut add = |code: &'static str, tally: &Tally, what: &str, remedy: &str| {
        if tally.count > 0 {
            let more = if tally.count > tally.examples.len() { ", ..." } else { "" };
            let listed = format!("{} ({}{more})", tally.count, tally.examples.join(", "));
            findings.push(Finding::new(code, format!("{what}: {listed}{}", blame(&tally.nodes)), remedy));
        }
    };
    add(
        "offline_partitions",
        &partitions.offline,
        "partitions that cannot be read or written",
        &offline_remedy(status),
    );
    let catch_up =
        "bring those nodes back, or wait for them to catch up; `ottla topic describe NAME` shows each ISR";
    if let Some(tally) = &partitions.under_min_isr {
        add("under_min_isr", tally, "partitions with too few replicas in sync for acks=all", catch_up);
    }
    add("under_replicated", &partitions.under_replicated, "partitions with a replica out of sync", catch_up);
    add(
        "moves_stalled",
        &partitions.stalled_moves,
        "moves that cannot go on",
        "mend those nodes, or cancel the moves with `ottla cluster moves --cancel`",
    );
    findings
}

/// An unclean election is named only for partitions that cannot get a leader in any other way.
fn offline_remedy(status: &ClusterStatus) -> String {
    if status.quorum.is_lost() {
        return "bring the controller back first, because only it elects leaders; then run \
                `ottla cluster check` again"
            .into();
    }
    let bring_back = "bring back a node that has their replicas; if none can come back, \
                      `ottla cluster elect --unclean` elects a replica that is out of sync, which loses \
                      records";
    match status.partitions.failing_over {
        0 => bring_back.into(),
        count if count == status.partitions.offline.count => {
            "wait for the failover: each has a replica in sync, which leads once the controller has fenced \
             the old leader; if `ottla cluster check` still says this in a minute, check that this machine \
             can reach those nodes"
                .into()
        }
        count => format!(
            "wait for the failover of the {count} with a replica in sync; for the others, {bring_back}"
        ),
    }
}

fn blame(nodes: &BTreeSet<NodeId>) -> String {
    if nodes.is_empty() {
        return String::new();
    }
    format!(", for lack of the replicas on {}", name_nodes("node", nodes.iter().copied()))
}

/// How many brokers are registered, and are not being removed.
pub(super) fn lasting_brokers(status: &ClusterStatus) -> usize {
    let stays =
        |node: &&Node| node.is_broker && !node.is_being_removed && node.state != NodeState::Unregistered;
    status.nodes.values().filter(stays).count()
}

fn internal_topic_problems(status: &ClusterStatus) -> Vec<Finding> {
    let wanted = lasting_brokers(status).min(SAFE_COUNT);
    let mut findings = Vec::new();
    for (topic, factor) in &status.partitions.internal_topics {
        if *factor < wanted {
            findings.push(Finding::new(
                "internal_topic_replicas",
                format!(
                    "{topic} has only {}, although the cluster has brokers for {wanted}",
                    count_with_noun(*factor, "replica")
                ),
                format!("run `ottla topic alter {topic} --replication-factor {wanted}`"),
            ));
        }
    }
    findings
}
