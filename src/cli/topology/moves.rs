//! `ottla cluster moves`: lists the reassignments in progress, and follows, throttles or cancels them.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::json;

use super::execution::{check_not_cancelled, conclude, follow, remove_kafka_throttle};
use super::layout::{Layout, Partition};
use super::report::{Report, check_refusals, some_of};
use super::throttle::{self, KafkaThrottle};
use super::tracker::{MoveStatus, Targets};
use crate::cli::group::parse_topic_and_partitions;
use crate::cli::output::{CliResult, comma_separated, count_with_noun};
use crate::cli::units::{format_bytes, parse_rate};
use crate::client::{ClusterClient, SettingEdit};
use crate::config::REMOVING_NODES;

#[derive(Debug, Args)]
pub struct MovesArgs {
    /// A topic, or some of its partitions; may be repeated [default: all]
    #[arg(long, value_name = "TOPIC[:N,...]", value_parser = parse_topic_and_partitions)]
    topic: Vec<(String, Vec<i32>)>,
    /// Cancel the moves, and the removal of any node that they are emptying
    #[arg(long, conflicts_with_all = ["throttle", "wait"])]
    cancel: bool,
    /// Change the most bytes a second that a broker sends or receives for all moves, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = parse_rate, conflicts_with = "topic")]
    throttle: Option<u64>,
    /// Show the progress until the moves have ended
    #[arg(long)]
    wait: bool,
    /// Cancel or throttle without asking. After --wait, elect the preferred leaders and remove Kafka's
    /// throttle
    #[arg(long)]
    execute: bool,
}

pub async fn run(cluster: &ClusterClient, report: &mut Report<'_>, args: &MovesArgs) -> CliResult {
    let mut layout = Layout::read_selection(cluster, &args.topic).await?;
    layout.measure(cluster, true).await?;
    show(report, &layout)?;
    if args.cancel {
        return cancel(cluster, report, &layout, args).await;
    }
    let targets: Targets = layout.moving().map(|it| (it.key.clone(), it.target().to_vec())).collect();
    let mut is_agreed = args.execute;
    if let Some(rate) = args.throttle.filter(|_| !targets.is_empty()) {
        report.line(format_args!("The throttle becomes {}/s for each broker.", format_bytes(rate)))?;
        if !layout.is_managed && !args.wait {
            report.warn(throttle::HOW_TO_END.into())?;
        }
        is_agreed = report.confirm(args.execute)?;
        if !is_agreed {
            return Ok(());
        }
        throttle::apply(cluster, &layout, &[], rate).await?;
        report.set("throttle", rate);
        report.line("Changed the throttle.")?;
    }
    if !args.wait {
        return Ok(());
    }
    let cancelled = follow(cluster, &targets).await?;
    if is_agreed && report.confirm(true)? {
        conclude(cluster, report, &targets, !layout.is_managed).await?;
    } else if !layout.is_managed {
        offer_to_remove_throttle(cluster, report).await?;
    }
    report.set("finished", cancelled.is_empty());
    check_not_cancelled(&cancelled)?;
    if targets.is_empty() { Ok(()) } else { report.line("Done.") }
}

fn show(report: &mut Report<'_>, layout: &Layout) -> CliResult {
    let moves: Vec<_> = layout.moving().map(|it| (it, MoveStatus::of(layout, it))).collect();
    let rows = moves.iter().map(|(partition, status)| {
        let is_measured = partition.leader_bytes().is_some();
        json!({
            "topic": partition.topic(),
            "partition": partition.key.1,
            "from": partition.replicas,
            "to": partition.target(),
            "bytes": is_measured.then_some(status.bytes),
            "bytes_left": is_measured.then_some(status.bytes_left),
            "obstacle": status.obstacle,
        })
    });
    report.list("moves", rows.collect(), &["topic", "partition", "from", "to", "size", "left"])?;
    let bytes: u64 = moves.iter().map(|(_, status)| status.bytes).sum();
    let left: u64 = moves.iter().map(|(_, status)| status.bytes_left).sum();
    report.set("bytes", bytes);
    report.set("bytes_left", left);
    report.set("throttle", layout.throttle);
    report.set("removing", Vec::from_iter(layout.removing.iter().copied()));
    if moves.is_empty() {
        report.line("No move is in progress.")?;
    } else {
        let pace = layout.throttle.map(|rate| format!(", at up to {}/s for each broker", format_bytes(rate)));
        report.line(format_args!(
            "{} in progress, with {} of {} copied{}.",
            count_with_noun(moves.len(), "move"),
            format_bytes(bytes - left),
            format_bytes(bytes),
            pace.unwrap_or_default()
        ))?;
    }
    if !layout.removing.is_empty() {
        report
            .line(format_args!("The controller is removing these nodes: {}.", some_of(&layout.removing)))?;
    }
    let mut blocked =
        moves.iter().filter_map(|(partition, status)| Some((partition, status.obstacle.as_ref()?)));
    if let Some((partition, why)) = blocked.next() {
        let count = count_with_noun(1 + blocked.count(), "move");
        report.warn(format!("{count} cannot go on. The first is {partition}: {why}."))?;
    }
    Ok(())
}

/// The nodes whose removal ends if the moves of `layout` are cancelled. The controller would otherwise start
/// those moves again.
pub fn removals_to_cancel(layout: &Layout, has_all_topics: bool) -> BTreeSet<i32> {
    let is_affected = |id: &i32| has_all_topics || layout.moving().any(|it| it.replicas.contains(id));
    layout.removing.iter().copied().filter(is_affected).collect()
}

async fn cancel(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    layout: &Layout,
    args: &MovesArgs,
) -> CliResult {
    let removals = removals_to_cancel(layout, args.topic.is_empty());
    report.set("cancelled_removals", Vec::from_iter(removals.iter().copied()));
    if layout.moving().next().is_some() {
        report.line(
            "Each of these partitions goes back to its old replicas, and its new copies are deleted.",
        )?;
    } else if removals.is_empty() {
        return Ok(());
    }
    if !removals.is_empty() {
        report.line(format_args!("The removal of these nodes is cancelled: {}.", some_of(&removals)))?;
    }
    if !report.confirm(args.execute)? {
        return Ok(());
    }
    let count = if removals.is_empty() {
        cancel_moves(cluster, layout.moving().collect()).await?
    } else {
        let edit = SettingEdit::Subtract(REMOVING_NODES, comma_separated(&removals));
        cluster.edit_broker_settings(None, &[edit]).await?;
        // The controller may have started more moves for those nodes since the list was made.
        let latest = Layout::read_selection(cluster, &args.topic).await?;
        cancel_moves(cluster, latest.moving().collect()).await?
    };
    report.line(format_args!("Cancelled {}.", count_with_noun(count, "move")))?;
    if layout.is_managed { Ok(()) } else { remove_kafka_throttle(cluster, report).await }
}

/// Cancels the moves of `partitions`, and returns their number.
pub async fn cancel_moves(cluster: &ClusterClient, partitions: Vec<&Partition>) -> CliResult<usize> {
    let cancellations: Vec<_> = partitions.iter().map(|it| (&it.key, None)).collect();
    let refusals = cluster.submit_moves(&cancellations).await?;
    check_refusals(&refusals, partitions.len(), "cancellation")?;
    Ok(partitions.len())
}

/// Shows a throttle of Kafka's that no move needs any more, and removes it after a yes.
async fn offer_to_remove_throttle(cluster: &ClusterClient, report: &mut Report<'_>) -> CliResult {
    // A user who may only watch the moves may be unable to read the brokers' settings.
    let Ok(Some(unused)) = KafkaThrottle::find_unused(cluster).await else { return Ok(()) };
    report.warn(format!(
        "A replication throttle is still set on {} and {}. The plan is to remove it.",
        count_with_noun(unused.brokers.len(), "broker"),
        count_with_noun(unused.topics.len(), "topic")
    ))?;
    if report.confirm(false)? { remove_kafka_throttle(cluster, report).await } else { Ok(()) }
}
