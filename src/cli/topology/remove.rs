//! `ottla cluster remove`: moves a node's replicas away, removes its vote and unregisters it.
//!
//! An ottla controller at level 2 does whatever is left once the node is in `removing.nodes`. On any other
//! cluster this command takes the steps itself, and each run goes on from where the cluster is. A node is
//! never unregistered while it has a replica.

use std::time::Instant;

use super::MoveOptions;
use super::execution::{check_not_cancelled, conclude, follow, start};
use super::layout::Layout;
use super::plan::{MovePlan, Treatment, read_for_planning};
use super::report::{Report, some_of};
use super::tracker::{METADATA_LAG, Targets};
use super::voter::{voter_to_remove, warn_of_even_count};
use super::waiter::Waiter;
use crate::cli::output::{CliResult, count_with_noun};
use crate::client::{ClientResult, ClusterClient, QuorumRoster, SettingEdit};
use crate::config::REMOVING_NODES;
use crate::controller::balancer::Goal;

pub async fn run(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    id: i32,
    options: &MoveOptions,
) -> CliResult {
    let mut layout = read_for_planning(cluster, report).await?;
    let roster = cluster.quorum_roster().await?;
    check_known(&layout, &roster, id)?;
    let has_vote = voter_to_remove(&roster, id)?.is_some();
    layout.removing.insert(id);
    let plan = plan(&layout, id)?;

    let stranded: Vec<_> =
        layout.partitions.iter().filter(|it| it.is_on(id) && it.leader.is_none()).collect();
    report.set("id", id);
    report.set("removes_vote", has_vote);
    report.set("leaderless", Vec::from_iter(stranded.iter().map(ToString::to_string)));
    report.set("finished", false);
    plan.show(report, options.throttle)?;
    if has_vote {
        report.line(format_args!("Node {id} loses its vote in the quorum."))?;
    }
    report.line(match layout.is_managed {
        true => {
            format!("Node {id} leaves the cluster for good. It stops, and its data directory is refused.")
        }
        false if layout.lists_fenced && !layout.brokers.contains_key(&id) => {
            format!("Node {id} is not a registered broker. If it still runs, stop it afterwards.")
        }
        false => format!("Node {id} is unregistered once it has no replica and has been stopped."),
    })?;
    if has_vote {
        warn_of_even_count(report, roster.voters.len() - 1)?;
    }
    if !stranded.is_empty() {
        report.warn(format!(
            "These partitions have no leader, because no running broker is known to have all their records: \
             {}. The removal waits for them. Start the broker that had them last. If it is lost, run \
             `ottla cluster elect --unclean` once the moves have begun, which gives up what only it has.",
            some_of(stranded)
        ))?;
    }
    if !report.confirm(options.execute)? {
        return Ok(());
    }

    // The moves go first. Otherwise the controller would plan its own, without the throttle.
    start(cluster, report, &plan, options).await?;
    let targets = plan.targets();
    if layout.is_managed {
        cluster.edit_broker_settings(None, &[SettingEdit::Append(REMOVING_NODES, id.to_string())]).await?;
        report.line(format_args!(
            "The controller is removing node {id}, and needs this command no longer. \
             `ottla cluster resume {id}` cancels that."
        ))?;
        if !options.wait {
            return Ok(());
        }
        follow(cluster, &targets).await?;
        await_removal(cluster, id).await?;
        conclude(cluster, report, &targets, false).await?;
    } else {
        if !options.wait && !targets.is_empty() {
            return report.line(format_args!(
                "Run this command again when the moves have ended, or with --wait, to finish removing node \
                 {id}."
            ));
        }
        let cancelled = follow(cluster, &targets).await?;
        conclude(cluster, report, &targets, options.throttle.is_some()).await?;
        check_not_cancelled(&cancelled)?;
        if !take_last_steps(cluster, id).await? {
            return report.line(format_args!(
                "Node {id} has no replica and no vote. Stop it, and run this command again to unregister it."
            ));
        }
    }
    report.set("finished", true);
    report.line(format_args!("Removed node {id}."))
}

/// Fails unless the node is in the cluster in some way, or may be.
pub fn check_known(layout: &Layout, roster: &QuorumRoster, id: i32) -> Result<(), String> {
    // Kafka lists a node as an observer for five minutes after it has stopped, even once it is unregistered.
    let observers = roster.observers.iter().filter(|it| it.is_up || layout.is_managed);
    let mut nodes: Vec<_> = roster.voters.iter().chain(observers).map(|it| it.id).collect();
    nodes.extend(layout.brokers.keys());
    let has_replica = layout.partitions.iter().any(|it| it.is_on(id));
    if nodes.contains(&id) || has_replica || layout.is_drained(id) || !layout.lists_fenced {
        return Ok(());
    }
    nodes.sort_unstable();
    nodes.dedup();
    Err(format!("the cluster has no node {id}, or has removed it already; its nodes are {}", some_of(nodes)))
}

/// Plans the moves that empty node `id`, which must be in `layout.removing`. Fails unless they all can be
/// made.
pub fn plan(layout: &Layout, id: i32) -> Result<MovePlan<'_>, String> {
    if layout.brokers.contains_key(&id) && layout.brokers.keys().all(|it| layout.removing.contains(it)) {
        return Err(format!("no broker would remain without node {id}; add a broker first"));
    }
    let plan = MovePlan::new(layout, Goal::Repair, |partition| match () {
        // This replaces a move that is taking the partition to the node, or that would keep it there.
        () if partition.target().contains(&id) => Treatment::Place(partition.target().len()),
        () if partition.is_on(id) => Treatment::Follow,
        () => Treatment::Ignore,
    });
    match plan.unplaceable.iter().map(|it| it.target().len()).max() {
        None => Ok(plan),
        Some(factor) => Err(format!(
            "a replication factor of {factor} cannot be met without node {id}: {}; add a broker, or lower \
             the factor with `ottla topic alter NAME|--all --replication-factor N`",
            plan.shortage()
        )),
    }
}

async fn read_nodes(cluster: &ClusterClient) -> ClientResult<(Layout, QuorumRoster)> {
    Ok((Layout::read(cluster, None).await?, cluster.quorum_roster().await?))
}

/// Waits until the controller has removed the node, and follows any further moves that it starts for that.
/// Fails if the removal is cancelled.
async fn await_removal(cluster: &ClusterClient, id: i32) -> CliResult {
    let mut waiter = Waiter::start();
    let mut last_listed = Instant::now();
    loop {
        let (layout, roster) = waiter.poll(async || read_nodes(cluster).await).await?;
        let replicas = layout.partitions.iter().filter(|it| it.is_on(id)).count();
        let has_vote = roster.voters.iter().any(|it| it.id == id);
        if !layout.removing.contains(&id) {
            if replicas == 0 && !has_vote && !layout.brokers.contains_key(&id) {
                return Ok(());
            }
            if last_listed.elapsed() >= METADATA_LAG {
                return Err(format!(
                    "the removal of node {id} was cancelled; run this command again to resume it"
                )
                .into());
            }
            continue;
        }
        let leaving = layout.moving().filter(|it| it.is_on(id));
        let targets: Targets = leaving.map(|it| (it.key.clone(), it.target().to_vec())).collect();
        if !targets.is_empty() {
            follow(cluster, &targets).await?;
        } else if replicas > 0 {
            waiter.explain(plan(&layout, id).err().map(|why| format!("The removal cannot go on: {why}.")));
            waiter.show(format!("Node {id} still has {}", count_with_noun(replicas, "replica")));
        } else {
            waiter.explain(
                voter_to_remove(&roster, id).err().map(|why| format!("The removal cannot go on: {why}.")),
            );
            waiter.show(format!("Node {id} has no replica, and is leaving the cluster"));
        }
        last_listed = Instant::now();
    }
}

/// Removes the vote of an empty node, and unregisters it if it has stopped. Returns false if it is a broker
/// that still runs, because that would only register again.
async fn take_last_steps(cluster: &ClusterClient, id: i32) -> CliResult<bool> {
    let (layout, roster) = read_nodes(cluster).await?;
    let remaining: Vec<_> = layout.partitions.iter().filter(|it| it.is_on(id)).collect();
    if !remaining.is_empty() {
        return Err(format!(
            "node {id} has been given new replicas meanwhile: {}; run this command again",
            some_of(remaining)
        )
        .into());
    }
    if let Some(voter) = voter_to_remove(&roster, id)? {
        cluster.remove_voter(voter).await?;
    }
    if layout.is_up(id) {
        return Ok(false);
    }
    cluster.unregister_broker(id).await?;
    Ok(true)
}
