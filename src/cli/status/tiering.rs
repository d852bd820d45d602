//! The findings about tiered storage, from each broker's report.

use std::time::Duration;

use super::findings::Finding;
use super::picture::ClusterStatus;
use crate::cli::output::count_with_noun;
use crate::membership::TieringReport;
use crate::types::NodeId;

pub(super) fn problems(id: NodeId, report: &TieringReport) -> Vec<Finding> {
    let failing = report.failure.as_ref().map(|why| {
        Finding::new(
            "remote_store_failing",
            format!("tiered storage fails on node {id}: {why}"),
            "mend that cause before the disk fills; `ottla config check` on that node shows whether the store takes \
             requests, but not whether it is the right store or lacks objects",
        )
    });
    let behind = (report.partitions_behind > 0).then(|| {
        let cause = format!(
            "node {id} is behind with the uploads of {}, by up to {}",
            count_with_noun(report.partitions_behind as usize, "partition"),
            humantime::format_duration(Duration::from_secs(report.longest_wait_ms / 1000))
        );
        let remedy = "check the store's speed and remote.log.manager.copy.max.bytes.per.second; an open transaction \
                      also holds uploads back, and `ottla transaction list` shows those";
        Finding::new("remote_copy_behind", cause, remedy)
    });
    failing.into_iter().chain(behind).collect()
}

/// Sharing a store harms no client, and may be meant, so this is advice and not a problem.
pub(super) fn sharing_advice(status: &ClusterStatus) -> Option<Finding> {
    let sharer = status.nodes.values().find_map(|node| node.report.as_ref()?.tiering.sharers.first())?;
    Some(Finding::new(
        "remote_store_shared",
        format!(
            "the cluster {sharer} in the store is a copy of this one or its original, so neither deletes what they share"
        ),
        format!("once that cluster is gone for good, run `ottla store forget URL {sharer}`"),
    ))
}
