//! `ottla cluster elect`: gives partitions back to their preferred leaders, or holds unclean elections for
//! partitions that have no leader (KIP-460).

use serde_json::json;

use super::layout::{Layout, Partition};
use super::report::{Report, check_refusals, some_of};
use crate::cli::output::{CliResult, count_with_noun};
use crate::client::ClusterClient;
use crate::controller::ElectionType;

pub async fn run(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
    is_unclean: bool,
    selection: &[(String, Vec<i32>)],
    execute: bool,
) -> CliResult {
    let layout = Layout::read_selection(cluster, selection).await?;
    let election = if is_unclean { ElectionType::Unclean } else { ElectionType::Preferred };
    let (electable, skipped) = plan(&layout, election);
    let rows = electable.iter().map(|it| {
        json!({
            "topic": it.topic(),
            "partition": it.key.1,
            "leader": it.leader,
            "candidates": candidates(&layout, it, election),
        })
    });
    report.set("unclean", is_unclean);
    report.list("elections", rows.collect(), &["topic", "partition", "leader", "candidates"])?;
    report.set("skipped", Vec::from_iter(skipped.iter().map(ToString::to_string)));
    let count = count_with_noun(electable.len(), "partition");
    match (electable.is_empty(), is_unclean) {
        (true, _) if !skipped.is_empty() => report.line("No election can be held.")?,
        (true, true) => report.line("Each partition has a leader.")?,
        (true, false) => report.line("Each partition is led by its preferred leader.")?,
        (false, true) => report.warn(format!(
            "The plan elects a replica that is not in sync for {count}. Acknowledged records that it lacks \
             are lost for good, also if the old leader comes back."
        ))?,
        (false, false) => report.line(format_args!("The plan elects the preferred leader of {count}."))?,
    }
    if !skipped.is_empty() {
        let why = match election {
            ElectionType::Preferred => "Their preferred leader is out of sync, down or drained",
            ElectionType::Unclean => "None of their replicas is online",
        };
        report.warn(format!("These partitions get no election: {}. {why}.", some_of(&skipped)))?;
    }
    let is_applied = !electable.is_empty() && report.confirm(execute)?;
    if is_applied {
        let keys: Vec<_> = electable.iter().map(|it| &it.key).collect();
        check_refusals(&cluster.hold_elections(election, &keys).await?, keys.len(), "election")?;
        report.line(format_args!("Elected the leader of {count}."))?;
    }
    if is_unclean && (execute || is_applied) && !skipped.is_empty() {
        return Err(format!(
            "these partitions still have no leader: {}; start one of their brokers, or give them new \
             replicas with `ottla cluster remove ID` and elect again",
            some_of(&skipped)
        )
        .into());
    }
    Ok(())
}

/// Splits the partitions that need this kind of election into those that can have it, and those that cannot.
pub fn plan(layout: &Layout, election: ElectionType) -> (Vec<&Partition>, Vec<&Partition>) {
    let needing = layout.partitions.iter().filter(|it| match election {
        ElectionType::Preferred => it.leader != it.preferred_leader(),
        ElectionType::Unclean => it.leader.is_none(),
    });
    needing.partition(|it| !candidates(layout, it, election).is_empty())
}

/// The brokers among which the controller chooses.
fn candidates(layout: &Layout, partition: &Partition, election: ElectionType) -> Vec<i32> {
    match election {
        ElectionType::Preferred => {
            Vec::from_iter(partition.preferred_leader().filter(|_| layout.can_elect_preferred(partition)))
        }
        ElectionType::Unclean => {
            let replicas = partition.replicas.iter().copied().chain(partition.added_by(partition.target()));
            replicas.filter(|id| layout.is_up(*id) && !partition.offline.contains(id)).collect()
        }
    }
}
