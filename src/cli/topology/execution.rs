//! Carries out a plan of moves: throttles and submits them, follows them to their end, and then elects the
//! preferred leaders and removes a throttle that the cluster would keep.

use std::time::Instant;

use super::MoveOptions;
use super::layout::Layout;
use super::plan::MovePlan;
use super::report::{Report, check_refusals, some_of};
use super::throttle::{self, KafkaThrottle};
use super::tracker::{MoveTracker, Targets};
use super::waiter::Waiter;
use crate::cli::output::{CliResult, count_with_noun};
use crate::client::{ClientError, ClientResult, ClusterClient, PartitionKey};
use crate::controller::ElectionType;

/// Asks whether to apply a plan that has been shown, applies it, and with `--wait` follows it to its end.
pub async fn confirm_and_run(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    plan: &MovePlan<'_>,
    options: &MoveOptions,
) -> CliResult {
    let affects_followed = !plan.followed.is_empty() && (options.wait || options.throttle.is_some());
    let has_work = affects_followed || !plan.moves.is_empty() || !plan.elections.is_empty();
    report.set("finished", !has_work && plan.followed.is_empty());
    if !has_work || !report.confirm(options.execute)? {
        return Ok(());
    }
    start(cluster, report, plan, options).await?;
    let targets = plan.targets();
    if options.wait {
        let cancelled = follow(cluster, &targets).await?;
        conclude(cluster, report, &targets, options.throttle.is_some() && !plan.layout.is_managed).await?;
        check_not_cancelled(&cancelled)?;
    } else if !targets.is_empty() {
        return report.line("`ottla cluster moves` shows what is still moving.");
    }
    report.set("finished", true);
    report.line("Done.")
}

/// Sets the throttle, submits the moves, and holds the elections that need not wait for a copy.
pub async fn start(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    plan: &MovePlan<'_>,
    options: &MoveOptions,
) -> CliResult {
    let layout = plan.layout;
    let has_copies = !plan.followed.is_empty() || plan.moves.iter().any(|it| it.copies() > 0);
    let rate = options.throttle.filter(|_| has_copies);
    if let Some(rate) = rate {
        let planned: Vec<_> = plan.moves.iter().map(|it| (it.partition, it.target.as_slice())).collect();
        throttle::apply(cluster, layout, &planned, rate).await?;
        if !layout.is_managed && options.wait {
            report.line(
                "The throttle is set on the brokers and topics until the moves end. If this command is \
                 interrupted, `ottla cluster moves --wait --execute` removes it.",
            )?;
        } else if !layout.is_managed {
            report.warn(throttle::HOW_TO_END.into())?;
        }
    }
    let moves: Vec<_> = plan.moves.iter().map(|it| (&it.partition.key, Some(it.target.as_slice()))).collect();
    let refusals = cluster.submit_moves(&moves).await.map_err(|error| {
        format!("{error}. Some moves may have begun. Run this command again to plan the others")
    })?;
    // The controller deletes a throttle that has had no move for a while, which a slow submission can
    // outlast.
    if let Some(rate) = rate.filter(|_| layout.is_managed)
        && !cluster.ongoing_moves().await?.is_empty()
    {
        throttle::apply(cluster, layout, &[], rate).await?;
    }
    check_refusals(&refusals, moves.len(), "move")?;
    if !moves.is_empty() {
        report.line(format_args!("Started {}.", count_with_noun(moves.len(), "move")))?;
    }
    let immediate = plan.moves.iter().filter(|it| {
        it.copies() == 0
            && it.target.first().is_some_and(|id| layout.is_active(*id) && it.partition.isr.contains(id))
    });
    let mut elections: Vec<_> = immediate.map(|it| &it.partition.key).collect();
    elections.extend(plan.elections.iter().map(|it| &it.key));
    elect_preferred(cluster, report, &elections).await
}

/// Shows the progress of moves until all have ended. Returns those that did not reach their targets.
pub async fn follow(cluster: &ClusterClient, targets: &Targets) -> ClientResult<Vec<PartitionKey>> {
    let mut tracker = MoveTracker::new(targets);
    let mut waiter = Waiter::start();
    while !tracker.is_done() {
        let topics = tracker.topics();
        let layout = waiter.poll(async || read_progress(cluster, &topics).await).await?;
        let obstacle = tracker.observe(&layout, Instant::now());
        waiter.explain(obstacle);
        waiter.show(tracker.summary());
    }
    Ok(tracker.cancelled)
}

async fn read_progress(cluster: &ClusterClient, topics: &[&str]) -> ClientResult<Layout> {
    let mut layout = Layout::read(cluster, Some(topics)).await?;
    layout.measure(cluster, true).await?;
    Ok(layout)
}

/// Elects the preferred leaders of the partitions that have moved, and removes Kafka's throttle if asked to.
pub async fn conclude(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    targets: &Targets,
    removes_throttle: bool,
) -> CliResult {
    let mut topics: Vec<_> = targets.keys().map(|(topic, _)| topic.as_str()).collect();
    topics.dedup();
    let layout = Waiter::start().poll(async || Layout::read(cluster, Some(&topics)).await).await?;
    let misled =
        layout.partitions.iter().filter(|it| targets.contains_key(&it.key) && layout.can_elect_preferred(it));
    elect_preferred(cluster, report, &Vec::from_iter(misled.map(|it| &it.key))).await?;
    if removes_throttle { remove_kafka_throttle(cluster, report).await } else { Ok(()) }
}

/// Removes Kafka's throttle from every broker and topic, unless a move still needs it.
pub async fn remove_kafka_throttle(cluster: &ClusterClient, report: &mut Report<'_>) -> CliResult {
    let failed =
        |error: ClientError| format!("cannot remove the throttle: {error}. {}", throttle::HOW_TO_END);
    if let Some(unused) = KafkaThrottle::find_unused(cluster).await.map_err(failed)? {
        unused.remove(cluster).await.map_err(failed)?;
        report.line("Removed the throttle.")
    } else if cluster.ongoing_moves().await?.is_empty() {
        Ok(())
    } else {
        report.warn(
            "Other moves are in progress, so any throttle stays. `ottla cluster moves --wait --execute` \
             removes it after them."
                .into(),
        )
    }
}

/// Holds preferred elections. One that fails leaves a working leader in place, so it is only a warning.
pub async fn elect_preferred(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    partitions: &[&PartitionKey],
) -> CliResult {
    let refusals = cluster.hold_elections(ElectionType::Preferred, partitions).await?;
    if refusals.is_empty() {
        return Ok(());
    }
    report.warn(format!(
        "The preferred leader of {} could not be elected yet. `ottla cluster elect` tries again.",
        count_with_noun(refusals.len(), "partition")
    ))
}

pub fn check_not_cancelled(cancelled: &[PartitionKey]) -> CliResult {
    if cancelled.is_empty() {
        return Ok(());
    }
    let names = some_of(cancelled.iter().map(|(topic, index)| format!("{topic}-{index}")));
    Err(format!("these moves were cancelled, or replaced by others: {names}; see `ottla topic describe`")
        .into())
}
