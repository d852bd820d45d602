//! `ottla cluster balance`: spreads replicas, bytes and leaders over the brokers, and mends rack rules.

use super::MoveOptions;
use super::execution::confirm_and_run;
use super::layout::{Layout, Partition};
use super::plan::{MovePlan, Treatment, read_for_planning};
use super::report::{Report, some_of};
use crate::cli::output::CliResult;
use crate::client::ClusterClient;
use crate::controller::balancer::Goal;

/// The replication factor at which a broker can fail while `acks=all` still means two copies.
const SAFE_FACTOR: usize = 3;

pub async fn run(cluster: &ClusterClient, report: &mut Report<'_>, options: &MoveOptions) -> CliResult {
    let layout = read_for_planning(cluster, report).await?;
    let plan = plan(&layout);
    plan.show(report, options.throttle)?;
    if plan.moves.is_empty() && plan.elections.is_empty() {
        report.line("No further move would improve the balance.")?;
    }
    for warning in warnings(&plan) {
        report.warn(warning)?;
    }
    confirm_and_run(cluster, report, &plan, options).await
}

pub fn plan(layout: &Layout) -> MovePlan<'_> {
    MovePlan::new(layout, Goal::Balance, |partition| match partition {
        Partition { moving_to: Some(_), .. } => Treatment::Follow,
        // There is no leader to copy from.
        Partition { leader: None, .. } => Treatment::Ignore,
        _ => Treatment::Place(partition.replicas.len()),
    })
}

pub fn warnings(plan: &MovePlan<'_>) -> Vec<String> {
    let layout = plan.layout;
    let mut warnings = Vec::new();
    let down: Vec<_> =
        layout.brokers.keys().filter(|id| !layout.is_up(**id) && !layout.removing.contains(*id)).collect();
    if !down.is_empty() {
        warnings.push(format!(
            "These brokers are down, and keep their replicas: {}. If one is gone for good, use \
             `ottla cluster remove ID`.",
            some_of(down)
        ));
    }
    let leaderless: Vec<_> = layout.partitions.iter().filter(|it| it.leader.is_none()).collect();
    if !leaderless.is_empty() {
        warnings.push(format!("These partitions have no leader, and cannot move: {}.", some_of(leaderless)));
    }
    if !plan.unplaceable.is_empty() {
        warnings.push(format!("Some partitions stay as they are, because {}.", plan.shortage()));
    }
    let factor = layout.running_brokers().filter(|id| layout.is_active(*id)).count().min(SAFE_FACTOR);
    let mut thin: Vec<_> =
        layout.partitions.iter().filter(|it| it.target().len() < factor).map(Partition::topic).collect();
    thin.dedup();
    if !thin.is_empty() {
        // `--all` would lower the factor of a topic that has more replicas.
        let has_more = layout.partitions.iter().any(|it| it.target().len() > factor);
        warnings.push(format!(
            "These topics have fewer than {factor} replicas, and balancing adds none: {}. To add them, use \
             `ottla topic alter {} --replication-factor {factor}`.",
            some_of(thin),
            if has_more { "NAME" } else { "--all" }
        ));
    }
    warnings
}
