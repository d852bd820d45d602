//! `ottla cluster drain` and `ottla cluster resume`: put a node into `drained.nodes`, and take it out again.
//! The controller moves the leaderships, so both need an ottla cluster at level 2.

use std::collections::BTreeMap;
use std::time::Instant;

use super::NodeChange;
use super::execution::elect_preferred;
use super::layout::{Layout, Partition};
use super::moves::cancel_moves;
use super::remove::check_known;
use super::replication_factor::MIN_ISR;
use super::report::{Report, some_of};
use super::tracker::METADATA_LAG;
use super::waiter::Waiter;
use crate::cli::output::{CliResult, count_with_noun};
use crate::client::{ClientResult, ClusterClient, QuorumRoster, SettingEdit};
use crate::config::{DRAINED_NODES, REMOVING_NODES};

/// What depends on one node.
#[derive(Debug)]
pub struct Dependents<'a> {
    /// The partitions that it leads, and that another replica can lead.
    pub transferable: Vec<&'a Partition>,
    /// The partitions that it leads, and that have no other replica in sync on a node that is not drained.
    pub irreplaceable: Vec<&'a Partition>,
    /// The other partitions whose ISR would be too small without it.
    pub below_min_isr: Vec<&'a Partition>,
}

impl<'a> Dependents<'a> {
    /// `min_isr` has each topic's `min.insync.replicas`, where it is known.
    pub fn of(layout: &'a Layout, id: i32, min_isr: &BTreeMap<String, usize>) -> Self {
        let mut found =
            Self { transferable: Vec::new(), irreplaceable: Vec::new(), below_min_isr: Vec::new() };
        for partition in layout.partitions.iter().filter(|it| it.isr.contains(&id)) {
            if partition.leader == Some(id) {
                if partition.isr.iter().all(|it| *it == id || layout.is_drained(*it)) {
                    found.irreplaceable.push(partition);
                    continue;
                }
                found.transferable.push(partition);
            }
            let required = min_isr.get(partition.topic()).copied().unwrap_or(1).min(partition.replicas.len());
            if partition.isr.len() <= required {
                found.below_min_isr.push(partition);
            }
        }
        found
    }
}

pub async fn drain(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    node: &NodeChange,
    wait: bool,
) -> CliResult {
    let id = node.id;
    let (layout, roster) = read_managed(cluster, id).await?;
    let dependents = Dependents::of(&layout, id, &min_isr_by_topic(cluster, &layout, id).await?);
    let other_voters_up = roster.voters.iter().filter(|it| it.id != id && it.is_up).count();
    let is_needed_for_quorum =
        roster.voters.iter().any(|it| it.id == id) && 2 * other_voters_up <= roster.voters.len();
    let names = |partitions: &[&Partition]| Vec::from_iter(partitions.iter().map(ToString::to_string));
    report.set("id", id);
    report.set("leaderships", dependents.transferable.len());
    report.set("only_leader_of", names(&dependents.irreplaceable));
    report.set("below_min_isr", names(&dependents.below_min_isr));
    report.set("needed_for_quorum", is_needed_for_quorum);
    report.set("finished", false);
    report.line(format_args!(
        "Node {id} hands over {}{}, and keeps its replicas. It stays drained, also over a restart, until \
         `ottla cluster resume {id}`.",
        count_with_noun(dependents.transferable.len(), "leadership"),
        if can_hand_over_control(&layout, &roster, id) { " and the role of active controller" } else { "" }
    ))?;
    if !dependents.irreplaceable.is_empty() {
        report.warn(format!(
            "Node {id} goes on leading these partitions, because no other replica is both in sync and not \
             drained: {}. Those with no other replica in sync are offline while it is stopped.",
            some_of(&dependents.irreplaceable)
        ))?;
    }
    if !dependents.below_min_isr.is_empty() {
        report.warn(format!(
            "If node {id} stops now, these partitions fall below {MIN_ISR} and refuse writes with acks=all: \
             {}.",
            some_of(&dependents.below_min_isr)
        ))?;
    }
    if is_needed_for_quorum {
        report.warn(format!("If node {id} stops now, the quorum has no majority, and so no controller."))?;
    }
    let hidden_topics = cluster.hidden_topics().await?.unwrap_or(0);
    if hidden_topics > 0 {
        report.warn(format!(
            "The plan leaves out {} that this user may not describe. The controller drains those too, but \
             this command cannot tell whether they stay available if node {id} stops.",
            count_with_noun(hidden_topics, "topic")
        ))?;
    }
    if !report.confirm(node.execute)? {
        return Ok(());
    }
    cluster.edit_broker_settings(None, &[SettingEdit::Append(DRAINED_NODES, id.to_string())]).await?;
    if !wait {
        return report.line(format_args!("The controller is draining node {id}."));
    }
    await_drained(cluster, id).await?;
    report.set("finished", true);
    let scope = if hidden_topics > 0 { " of the topics that this user may describe" } else { "" };
    report.line(format_args!("Node {id} is drained{scope}."))
}

pub async fn resume(cluster: &ClusterClient, report: &mut Report<'_>, node: &NodeChange) -> CliResult {
    let id = node.id;
    let (layout, _) = read_managed(cluster, id).await?;
    let is_removing = layout.removing.contains(&id);
    let is_leaving =
        |partition: &Partition| is_removing && partition.is_on(id) && !partition.target().contains(&id);
    let moves = layout.moving().filter(|it| is_leaving(it)).count();
    let elections = Vec::from_iter(layout.partitions.iter().filter_map(|it| {
        (it.preferred_leader() == Some(id) && it.leader != Some(id) && it.isr.contains(&id))
            .then_some(&it.key)
    }));
    report.set("id", id);
    report.set("was_drained", layout.drained.contains(&id));
    report.set("was_removing", is_removing);
    report.set("cancelled_moves", moves);
    report.set("elections", elections.len());
    if !layout.is_drained(id) {
        return report.line(format_args!("Node {id} is neither drained nor being removed."));
    }
    if is_removing {
        report.line(format_args!(
            "The removal of node {id} is cancelled, with {} in progress. `ottla cluster balance` gives it \
             replicas again, and `ottla cluster voter add {id}` a vote that it has lost.",
            count_with_noun(moves, "move")
        ))?;
    }
    report.line(format_args!(
        "Node {id} may lead again, and takes back {} now.",
        count_with_noun(elections.len(), "leadership")
    ))?;
    if !report.confirm(node.execute)? {
        return Ok(());
    }
    let edits = [DRAINED_NODES, REMOVING_NODES].map(|list| SettingEdit::Subtract(list, id.to_string()));
    cluster.edit_broker_settings(None, &edits).await?;
    if is_removing {
        // The controller may have started more moves, or finished the removal, since the plan was made.
        let (latest, _) = read_managed(cluster, id).await?;
        cancel_moves(cluster, latest.moving().filter(|it| is_leaving(it)).collect()).await?;
    }
    elect_preferred(cluster, report, &elections).await?;
    report.line(format_args!("Resumed node {id}."))
}

/// Reads the cluster. Fails unless it can drain nodes and has node `id`.
async fn read_managed(cluster: &ClusterClient, id: i32) -> CliResult<(Layout, QuorumRoster)> {
    let layout = Layout::read(cluster, None).await?;
    if !layout.is_managed {
        let why = "only an ottla cluster at level 2 drains nodes; once every node runs this release, raise \
                   the level with `ottla cluster upgrade --execute`. Apache Kafka has no such state";
        return Err(why.to_owned().into());
    }
    let roster = cluster.quorum_roster().await?;
    check_known(&layout, &roster, id)?;
    Ok((layout, roster))
}

async fn min_isr_by_topic(
    cluster: &ClusterClient,
    layout: &Layout,
    id: i32,
) -> ClientResult<BTreeMap<String, usize>> {
    let mut topics: Vec<_> =
        layout.partitions.iter().filter(|it| it.is_on(id)).map(Partition::topic).collect();
    topics.dedup();
    let settings = cluster.settings_of_topics(&topics, &[MIN_ISR]).await?;
    let values =
        settings.into_iter().filter_map(|(topic, it)| Some((topic, it.get(MIN_ISR)?.text.parse().ok()?)));
    Ok(values.collect())
}

/// Whether node `id` is the active controller, and another voter could be.
fn can_hand_over_control(layout: &Layout, roster: &QuorumRoster, id: i32) -> bool {
    roster.leader == id && roster.voters.iter().any(|it| it.id != id && it.is_up && !layout.is_drained(it.id))
}

/// Waits until the node leads nothing that another node can lead. Fails if it is resumed first.
async fn await_drained(cluster: &ClusterClient, id: i32) -> CliResult {
    let mut waiter = Waiter::start();
    let mut last_listed = Instant::now();
    loop {
        let layout = waiter.poll(async || Layout::read(cluster, None).await).await?;
        let roster = waiter.poll(async || cluster.quorum_roster().await).await?;
        if !layout.is_drained(id) {
            if last_listed.elapsed() >= METADATA_LAG {
                return Err(
                    format!("node {id} was resumed meanwhile; run this command again to drain it").into()
                );
            }
            continue;
        }
        last_listed = Instant::now();
        match Dependents::of(&layout, id, &BTreeMap::new()).transferable.len() {
            0 if !can_hand_over_control(&layout, &roster, id) => return Ok(()),
            0 => waiter.show(format!("Node {id} is still the active controller")),
            count => waiter
                .show(format!("Node {id} still has to hand over {}", count_with_noun(count, "leadership"))),
        }
    }
}
