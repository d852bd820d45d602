//! Writes the metrics of the groups and the transactions that this node coordinates.

use std::time::Duration;

use futures_util::future::join_all;

use crate::coordinator::{Coordinator, Shard};
use crate::group::{GroupMetrics, GroupShard};
use crate::metadata::MetadataImage;
use crate::platform::{MetricsPage, Now, off_workers};
use crate::transaction::{TransactionCoordinator, TransactionState};

/// How long a scrape waits for a coordinator shard. A shard that takes longer, because it is loading
/// or cannot commit, is left out of the scrape.
const SHARD_TIMEOUT: Duration = Duration::from_secs(2);

/// Calls `read` on all active shards at once, and joins the results of those that respond in time.
async fn read_all_shards<S: Shard, T: Send + 'static>(
    coordinator: &Coordinator<S>,
    read: fn(&S, &MetadataImage) -> Vec<T>,
) -> Vec<T> {
    let shards: Vec<_> = coordinator.active_shards().into_iter().flatten().collect();
    let reads = shards.iter().map(|handle| {
        tokio::time::timeout(
            SHARD_TIMEOUT,
            handle.run(move |shard, step| off_workers(|| read(shard, step.image))),
        )
    });
    join_all(reads).await.into_iter().flatten().flatten().flatten().collect()
}

pub(super) async fn group_metrics(groups: &Coordinator<GroupShard>) -> Vec<GroupMetrics> {
    read_all_shards(groups, GroupShard::metrics).await
}

/// The start time of each open transaction, in milliseconds since the Unix epoch. A transaction in
/// PrepareCommit or PrepareAbort counts as open, because its markers are still being written.
pub(super) async fn open_transaction_start_times(transactions: &TransactionCoordinator) -> Vec<i64> {
    read_all_shards(&transactions.coordinator, |shard, _| {
        let open = shard.all().filter(|(_, transaction)| {
            matches!(transaction.state, TransactionState::Ongoing | TransactionState::Prepare(_))
        });
        open.map(|(_, transaction)| transaction.started_ms).collect()
    })
    .await
}

/// Writes the group and transaction metrics. `open_since_ms` has the start time of each open transaction.
pub(super) fn write(page: &mut MetricsPage, groups: &[GroupMetrics], open_since_ms: &[i64]) {
    let mut members = page.gauges("ottla_group_members", "Members of a group.");
    groups.iter().for_each(|group| members.add(&[("group", &group.id)], group.members));
    let mut rebalances = page.counters("ottla_rebalances_total", "Rebalances that a group has begun here.");
    groups.iter().for_each(|group| rebalances.add(&[("group", &group.id)], group.rebalances));

    page.gauge(
        "ottla_open_transactions",
        "Transactions that have begun and not completed.",
        open_since_ms.len(),
    );
    let oldest = open_since_ms.iter().filter(|since| **since >= 0).min();
    let age_ms = oldest.map_or(0, |since| (Now::wall_ms() - since).max(0));
    page.gauge(
        "ottla_oldest_transaction_age_seconds",
        "Age of the oldest open transaction.",
        age_ms as f64 / 1e3,
    );
}
