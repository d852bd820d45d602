//! `ottla topic alter --replication-factor`: adds or drops replicas of one topic, or of all.

use std::collections::BTreeMap;

use clap::Args;

use super::MoveOptions;
use super::execution::confirm_and_run;
use super::layout::{Layout, Partition};
use super::plan::{MovePlan, Treatment, read_and_count_left_out};
use super::report::{Report, some_of};
use crate::cli::output::{CliError, CliResult, CommandOutput, count_with_noun};
use crate::cli::units::parse_rate;
use crate::client::ClusterClient;
use crate::config::ConfigSource;
use crate::controller::balancer::Goal;

pub const MIN_ISR: &str = "min.insync.replicas";
/// The options of `topic alter` that act at once, and so cannot be part of a plan.
const IMMEDIATE_CHANGES: [&str; 3] = ["partitions", "config", "delete_config"];

// The options of `topic alter` that change the number of replicas.
#[derive(Debug, Args)]
pub struct ReplicationFactorArgs {
    /// The new number of replicas of each partition. The plan is shown first
    #[arg(
        long,
        value_name = "N",
        group = "change",
        conflicts_with_all = IMMEDIATE_CHANGES,
        value_parser = clap::value_parser!(u16).range(1..)
    )]
    replication_factor: Option<u16>,
    /// With --replication-factor: change every topic, the internal ones included
    #[arg(long, conflicts_with = "name", conflicts_with_all = IMMEDIATE_CHANGES)]
    all: bool,
    /// With --replication-factor: the most bytes a second that a broker sends or receives, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = parse_rate, conflicts_with_all = IMMEDIATE_CHANGES)]
    throttle: Option<u64>,
    /// With --replication-factor: show the progress until every new replica is in sync
    #[arg(long, conflicts_with_all = IMMEDIATE_CHANGES)]
    wait: bool,
    /// With --replication-factor: apply the plan without asking
    #[arg(long, conflicts_with_all = IMMEDIATE_CHANGES)]
    execute: bool,
}

impl ReplicationFactorArgs {
    pub fn is_given(&self) -> bool {
        self.replication_factor.is_some()
    }

    /// Changes the topic `name`, or every topic with `--all`.
    pub async fn run(
        self,
        name: Option<&str>,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
    ) -> CliResult {
        let Some(factor) = self.replication_factor.filter(|_| self.all || name.is_some()) else {
            return Err(CliError::Usage("give a topic's name or --all, and --replication-factor".into()));
        };
        let options = MoveOptions { throttle: self.throttle, wait: self.wait, execute: self.execute };
        let mut report = Report::new(output);
        let outcome = change(cluster, &mut report, name, factor.into(), &options).await;
        report.finish(outcome)
    }
}

async fn change(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    name: Option<&str>,
    factor: usize,
    options: &MoveOptions,
) -> CliResult {
    if let Some(name) = name {
        cluster.topic_metadata(name).await?;
    }
    let (layout, left_out) = read_and_count_left_out(cluster, report).await?;
    let hidden_topics = if name.is_none() { cluster.hidden_topics().await?.unwrap_or(left_out) } else { 0 };
    let plan = plan(&layout, name, factor)?;
    report.set("name", name);
    report.set("replication_factor", factor);
    plan.show(report, options.throttle)?;
    if plan.moves.is_empty() && plan.followed.is_empty() {
        let scope = if hidden_topics > 0 { " that this user may describe" } else { "" };
        let replicas = count_with_noun(factor, "replica");
        report.line(format_args!("Each partition{scope} has {replicas} already."))?;
    }
    let lowered = topics_of(plan.moves.iter().map(|it| it.partition).filter(|it| it.replicas.len() > factor));
    if !lowered.is_empty() {
        report.warn(format!("These topics lose replicas, whose logs are deleted: {}.", some_of(lowered)))?;
    }
    warn_of_min_isr(cluster, report, &plan, factor).await?;
    // The advice about voters is no part of the change, so a failure to get it is ignored.
    if name.is_none()
        && factor >= 3
        && let Ok(roster) = cluster.quorum_roster().await
        && let [voter] = roster.voters.as_slice()
    {
        report.warn(format!(
            "Node {} is the only voter, so the cluster cannot replace a failed leader without it. Give two \
             more controllers a vote with `ottla cluster voter add ID`.",
            voter.id
        ))?;
    }
    confirm_and_run(cluster, report, &plan, options).await?;
    if hidden_topics == 0 {
        return Ok(());
    }
    report.set("finished", false);
    let shortfall = format!(
        "--all leaves out {} that this user may not describe, whose replication factor may not be {factor}; \
         have an administrator allow it with `ottla acl add`, and run this command again",
        count_with_noun(hidden_topics, "topic")
    );
    if options.execute || report.is_applied() {
        Err(shortfall.into())
    } else {
        report.warn(format!("{shortfall}."))
    }
}

/// Plans `factor` replicas for the topic `name`, or for all topics. Fails unless every partition can get
/// them.
pub fn plan<'a>(layout: &'a Layout, name: Option<&str>, factor: usize) -> Result<MovePlan<'a>, String> {
    let is_selected = |partition: &Partition| name.is_none_or(|name| name == partition.topic());
    let differing = || layout.partitions.iter().filter(|it| is_selected(it) && it.target().len() != factor);
    let moving: Vec<_> = differing().filter(|it| it.moving_to.is_some()).collect();
    if !moving.is_empty() {
        return Err(format!(
            "these partitions are moving: {}; wait with `ottla cluster moves --wait`, or use \
             `ottla cluster moves --cancel`",
            some_of(moving)
        ));
    }
    // Without a leader there is nothing to copy from, and no way to tell which replicas are safe to drop.
    let leaderless: Vec<_> = differing().filter(|it| it.leader.is_none()).collect();
    if !leaderless.is_empty() {
        return Err(format!(
            "these partitions have no leader: {}; start their brokers first, or see `ottla cluster check`",
            some_of(leaderless)
        ));
    }
    let plan = MovePlan::new(layout, Goal::Repair, |partition| match () {
        () if !is_selected(partition) => Treatment::Ignore,
        () if partition.moving_to.is_some() => Treatment::Follow,
        () if partition.replicas.len() == factor => Treatment::Ignore,
        () => Treatment::Place(factor),
    });
    if !plan.unplaceable.is_empty() {
        return Err(format!(
            "a replication factor of {factor} cannot be met: {}; add a broker, or choose a lower factor",
            plan.shortage()
        ));
    }
    Ok(plan)
}

fn topics_of<'a>(partitions: impl Iterator<Item = &'a Partition>) -> Vec<&'a str> {
    let mut topics: Vec<_> = partitions.map(Partition::topic).collect();
    topics.sort_unstable();
    topics.dedup();
    topics
}

async fn warn_of_min_isr(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    plan: &MovePlan<'_>,
    factor: usize,
) -> CliResult {
    let topics = topics_of(plan.moves.iter().map(|it| it.partition));
    let settings = cluster.settings_of_topics(&topics, &[MIN_ISR]).await?;
    let is_ottla = cluster.runs_ottla().await?;
    let mut topics_by_risk = BTreeMap::<String, Vec<&String>>::new();
    for (topic, settings) in &settings {
        let Some(setting) = settings.get(MIN_ISR) else { continue };
        let follows_factor = is_ottla && setting.is_from(ConfigSource::Default);
        if let Some(risk) = setting.text.parse().ok().and_then(|it| min_isr_risk(it, follows_factor, factor))
        {
            topics_by_risk.entry(risk).or_default().push(topic);
        }
    }
    for (risk, topics) in topics_by_risk {
        report.warn(format!("In {}, {MIN_ISR} {risk}", some_of(topics)))?;
    }
    Ok(())
}

/// Says what is wrong with a `min.insync.replicas` once its topic has `factor` replicas. `follows_factor`
/// means that it is ottla's default, which is 2 from three replicas on, and otherwise 1.
pub fn min_isr_risk(min_isr: usize, follows_factor: bool, factor: usize) -> Option<String> {
    if follows_factor {
        let text = "falls from 2 to 1, so a write with acks=all may be on one broker only.";
        return (min_isr > 1 && factor < 3).then(|| text.into());
    }
    let risk = match () {
        () if min_isr > factor => format!(
            "which {} cannot meet. A write with acks=all then needs every replica, and older releases of \
             Kafka refuse it",
            count_with_noun(factor, "replica")
        ),
        () if min_isr == factor && factor > 1 => "so one stopped broker blocks writes with acks=all".into(),
        () if min_isr == 1 && factor >= 3 => "so a write with acks=all may be on one broker only".into(),
        () => return None,
    };
    let advised = if factor >= 3 { 2 } else { 1 };
    Some(format!(
        "is {min_isr}, {risk}. Change it with `ottla topic alter NAME --config {MIN_ISR}={advised}`."
    ))
}
