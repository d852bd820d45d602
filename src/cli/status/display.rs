//! What `ottla cluster status` prints, as JSON and as text.

use serde_json::{Value, json};

use super::nodes::{Node, NodeState, percent_free};
use super::picture::ClusterStatus;
use super::quorum::{Controller, Member};
use crate::cli::output::{CliResult, CommandOutput};
use crate::cli::units::format_bytes;
use crate::config::Address;
use crate::types::NodeId;

pub(super) fn to_json(status: &ClusterStatus) -> Value {
    let metadata = &status.survey.metadata;
    let mut unfenced: Vec<_> = metadata.brokers.iter().collect();
    unfenced.sort_by_key(|broker| broker.node_id);
    let brokers = unfenced.into_iter().map(|it| {
        let address = Address { host: it.host.to_string(), port: it.port as u16 };
        json!({ "id": it.node_id.0, "address": address.to_string(), "rack": it.rack.as_deref() })
    });
    let quorum = &status.quorum;
    let leader = quorum.leader().map(|leader| leader.0);
    let voters = quorum.voters.iter().filter(|_| leader.is_some());
    let voters = voters.map(|voter| json!({ "id": voter.id.0, "lag": voter.lag }));
    let nodes = status.nodes.iter().map(|(id, node)| node_json(*id, node));
    let partitions = &status.partitions;
    let moves = status.survey.moves.is_ok().then(|| {
        json!({
            "partitions": partitions.moves.count,
            "stalled": partitions.stalled_moves.count,
            "throttle": status.throttle,
        })
    });
    json!({
        "cluster_id": metadata.cluster_id.as_deref(),
        "controller": leader,
        "brokers": Value::from_iter(brokers),
        "voters": Value::from_iter(voters),
        "topics": metadata.topics.len(),
        "partitions": partitions.count,
        "under_replicated": partitions.under_replicated.count,
        "offline": partitions.offline.count,
        "under_min_isr": partitions.under_min_isr.as_ref().map(|tally| tally.count),
        "level": status.level.map(|level| level.0),
        "nodes": Value::from_iter(nodes),
        "quorum": {
            "leader": leader,
            "voters": Value::from_iter(quorum.voters.iter().map(member_json)),
            "observers": Value::from_iter(quorum.observers.iter().map(member_json)),
        },
        "moves": moves,
        "unknown": status.unknown,
    })
}

fn node_json(id: NodeId, node: &Node) -> Value {
    let roles = [node.is_broker.then_some("broker"), node.is_controller.then_some("controller")];
    let roles: Vec<&str> = roles.into_iter().flatten().collect();
    let disk = node.disk.map(|disk| json!({ "size": disk.size_bytes, "available": disk.available_bytes }));
    let is_ready = node.report.as_ref().map(|_| node.problem().is_none_or(|problem| problem.is_ready));
    json!({
        "id": id.0,
        "address": node.address.as_ref().map(|address| address.to_string()),
        "state": node.state_name(),
        "roles": roles,
        "rack": node.rack,
        "version": node.release.as_ref().map(|release| release.version.as_str()),
        "level": node.release.as_ref().map(|release| release.newest_level.0),
        "ready": is_ready,
        "problem": problem_text(node),
        "drained": node.is_drained,
        "being_removed": node.is_being_removed,
        "disk": disk,
        "log_bytes": node.log_bytes,
        "replicas": node.replicas,
        "leaders": node.leaders,
    })
}

fn problem_text(node: &Node) -> Option<&str> {
    // In any other state, the state itself says why the node is silent.
    let silence = node.silence.as_deref().filter(|_| node.state == NodeState::Unreachable);
    node.problem().map(|problem| problem.text.as_str()).or(silence)
}

fn member_json(member: &Member) -> Value {
    json!({ "id": member.id.0, "lag": member.lag, "responding": member.is_responding })
}

pub(super) fn print(status: &ClusterStatus, output: &mut CommandOutput) -> CliResult {
    let mut summary = to_json(status);
    summary["controller"] = match status.quorum.controller {
        Controller::Active(leader) => json!(leader.0),
        Controller::Missing => json!("none"),
        Controller::Unknown(_) => json!("unknown"),
    };
    if status.partitions.under_min_isr.is_none() {
        summary["under_min_isr"] = json!("unknown");
    }
    summary["moves"] = json!(describe_moves(status));
    let fields = [
        "cluster_id",
        "controller",
        "level",
        "topics",
        "partitions",
        "under_replicated",
        "under_min_isr",
        "offline",
        "moves",
    ];
    output.fields(&summary, &fields)?;

    output.write_raw(b"\nNodes\n")?;
    let rows = Value::from_iter(status.nodes.iter().map(|(id, node)| node_row(*id, node)));
    let columns = [
        "id", "address", "rack", "state", "roles", "version", "level", "logs", "disk", "replicas", "leaders",
    ];
    output.table(&rows, &columns)?;
    for (title, key) in [("Voters", "voters"), ("Observers", "observers")] {
        let members = &summary["quorum"][key];
        if members.as_array().is_some_and(|members| !members.is_empty()) {
            output.write_raw(format!("\n{title}\n").as_bytes())?;
            output.table(members, &["id", "lag", "responding"])?;
        }
    }

    let problems =
        status.nodes.iter().filter_map(|(id, node)| Some(format!("Node {id}: {}", problem_text(node)?)));
    let notes: Vec<String> =
        problems.chain(status.unknown.iter().map(|it| format!("Unknown: {it}"))).collect();
    if !notes.is_empty() {
        output.write_raw(b"\n")?;
    }
    notes.iter().try_for_each(|note| output.line(note))
}

fn node_row(id: NodeId, node: &Node) -> Value {
    let mut row = node_json(id, node);
    row["logs"] = json!(node.log_bytes.map(format_bytes));
    let disk =
        node.disk.map(|disk| format!("{}% of {}", 100 - percent_free(disk), format_bytes(disk.size_bytes)));
    row["disk"] = json!(disk);
    row
}

fn describe_moves(status: &ClusterStatus) -> String {
    let partitions = &status.partitions;
    if status.survey.moves.is_err() {
        return "unknown".into();
    }
    if partitions.moves.count == 0 {
        return "0".into();
    }
    let throttle = status.throttle.map(|rate| format!(", throttled to {}/s", format_bytes(rate)));
    let stalled = partitions.stalled_moves.count;
    let stalled = (stalled > 0).then(|| format!(", of which {stalled} cannot go on"));
    format!("{}{}{}", partitions.moves.count, stalled.unwrap_or_default(), throttle.unwrap_or_default())
}
