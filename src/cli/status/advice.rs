//! The findings that are only advice: the cluster works, and could be better. They never fail a check.

use std::collections::BTreeSet;

use super::findings::{Finding, SAFE_COUNT, lasting_brokers, put_controller_first, quorum_problem};
use super::nodes::Node;
use super::partitions::MAX_EXAMPLES;
use super::picture::ClusterStatus;
use crate::cli::output::count_with_noun;

pub(super) fn advice(status: &ClusterStatus) -> Vec<Finding> {
    let candidates = [
        few_voters(status),
        imbalance(status),
        leaders_not_preferred(status),
        moves_in_progress(status),
        unreplicated_topics(status),
        upgrade(status),
        super::tiering::sharing_advice(status),
    ];
    let mut findings: Vec<Finding> = candidates.into_iter().flatten().collect();
    put_controller_first(status, &mut findings);
    findings
}

/// Too few nodes have the controller role. If enough have it and lack only the vote, that is a problem.
fn few_voters(status: &ClusterStatus) -> Option<Finding> {
    let voters = status.quorum.voters.len();
    let could_have_more = status.nodes.len() >= SAFE_COUNT && (1..SAFE_COUNT).contains(&voters);
    (could_have_more && quorum_problem(status).is_none()).then(|| {
        Finding::new(
            "few_voters",
            format!("the quorum has only {}, so one failure loses it", count_with_noun(voters, "voter")),
            "give three nodes the controller role, and each its vote with `ottla cluster voter add ID`",
        )
    })
}

fn imbalance(status: &ClusterStatus) -> Option<Finding> {
    let is_in_use =
        |node: &&Node| node.is_broker && node.is_up() && !node.is_drained && !node.is_being_removed;
    let counts: Vec<usize> = status.nodes.values().filter(is_in_use).map(|node| node.replicas).collect();
    let fewest = *counts.iter().min()?;
    let most = *counts.iter().max()?;
    // A difference of one or two is often the best that can be had.
    let is_uneven = most - fewest > (most / 5).max(2);
    (is_uneven && status.partitions.moves.count == 0).then(|| {
        Finding::new(
            "replica_imbalance",
            format!("the brokers have between {fewest} and {most} replicas"),
            "`ottla cluster balance` shows a plan",
        )
    })
}

fn leaders_not_preferred(status: &ClusterStatus) -> Option<Finding> {
    let count = status.partitions.not_preferred;
    (count > 0 && status.quorum.leader().is_some()).then(|| {
        Finding::new(
            "leader_imbalance",
            format!(
                "the preferred replica is in sync but does not lead in {}",
                count_with_noun(count, "partition")
            ),
            "run `ottla cluster elect`",
        )
    })
}

/// The moves that are stalled are a problem, and are not counted here.
fn moves_in_progress(status: &ClusterStatus) -> Option<Finding> {
    let count = status.partitions.moves.count.saturating_sub(status.partitions.stalled_moves.count);
    (count > 0).then(|| {
        Finding::new(
            "moves_in_progress",
            format!("the cluster is moving {}", count_with_noun(count, "partition")),
            "follow the moves with `ottla cluster moves --wait`",
        )
    })
}

fn unreplicated_topics(status: &ClusterStatus) -> Option<Finding> {
    let topics = &status.partitions.unreplicated_topics;
    (!topics.is_empty() && lasting_brokers(status) >= SAFE_COUNT).then(|| {
        let examples = topics[..topics.len().min(MAX_EXAMPLES)].join(", ");
        let more = if topics.len() > MAX_EXAMPLES { ", ..." } else { "" };
        Finding::new(
            "single_replica_topics",
            format!(
                "topics with one replica, which are offline while its broker is down and lost with its \
                 disk: {} ({examples}{more})",
                topics.len()
            ),
            format!("run `ottla topic alter NAME --replication-factor {SAFE_COUNT}`"),
        )
    })
}

fn upgrade(status: &ClusterStatus) -> Option<Finding> {
    let level = status.level?;
    // Once one broker reports its release, another that responds without one runs the first release.
    let running = status.nodes.values().filter(|node| node.is_broker && node.is_up());
    let versions: BTreeSet<&str> = running
        .map(|node| node.release.as_ref().map_or("the first release", |it| it.version.as_str()))
        .collect();
    if versions.len() > 1 {
        return Some(Finding::new(
            "mixed_versions",
            format!("the brokers run different releases: {}", Vec::from_iter(versions).join(", ")),
            "upgrade the rest one at a time, and then run `ottla cluster upgrade`",
        ));
    }
    let newest =
        status.nodes.values().filter_map(|node| node.release.as_ref()).map(|it| it.newest_level).max()?;
    (level < newest).then(|| {
        Finding::new(
            "upgrade_unfinished",
            format!("the cluster is at level {level}, and its release supports level {newest}"),
            "run `ottla cluster upgrade --execute` once no node need go back to the earlier release",
        )
    })
}
