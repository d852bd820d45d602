//! Writes the metrics of the share groups that this node coordinates.

use std::collections::HashMap;

use super::lag::{CommittedPosition, Lag};
use crate::group::GroupMetrics;
use crate::metadata::MetadataImage;
use crate::platform::{MetricFamily, MetricsPage};
use crate::share::ShareSnapshot;
use crate::types::TopicPartition;

/// One share group in one partition.
pub(super) struct Queue {
    group_id: String,
    /// The partition, and the group's start offset in it.
    pub position: CommittedPosition,
    progress: ShareSnapshot,
}

/// Takes the share groups' progress out of `groups`.
pub(super) fn take_queues(groups: &mut [GroupMetrics], image: &MetadataImage) -> Vec<Queue> {
    let mut queues = Vec::new();
    for group in groups {
        queues.extend(group.queues.drain(..).filter_map(|((topic_id, partition), progress)| {
            let name = TopicPartition { topic: image.topic_by_id(topic_id)?.name.clone(), partition };
            Some(Queue { group_id: group.id.clone(), position: (name, progress.start_offset), progress })
        }));
    }
    queues
}

/// A partition whose leader has not measured the lag gets only the series that need none.
pub(super) fn write(page: &mut MetricsPage, queues: &[Queue], lags: &HashMap<CommittedPosition, Lag>) {
    let add = |mut family: MetricFamily<'_>, value_of: fn(&ShareSnapshot, Option<&Lag>) -> Option<f64>| {
        for Queue { group_id, position: position @ (name, _), progress } in queues {
            if let Some(value) = value_of(progress, lags.get(position)) {
                family.add(
                    &[("group", group_id), ("topic", &name.topic), ("partition", &name.partition)],
                    value,
                );
            }
        }
    };
    let depth = page
        .gauges("ottla_share_group_lag", "Records that a share group has not finished: the queue's depth.");
    add(depth, |progress, lag| Some(lag?.queue_depth(progress) as f64));
    let age = page.gauges(
        "ottla_share_group_oldest_record_age_seconds",
        "Age of a share group's oldest unfinished record.",
    );
    add(age, |_, lag| Some(lag?.age_ms as f64 / 1e3));
    let redeliveries =
        page.counters("ottla_share_group_redeliveries_total", "Deliveries of a record after its first.");
    add(redeliveries, |progress, _| Some(progress.redeliveries as f64));
    let letters =
        page.counters("ottla_share_group_dead_letters_total", "Dead letters that a share group has written.");
    add(letters, |progress, _| Some(progress.dead_letters as f64));
    let dropped = page.counters(
        "ottla_share_group_dropped_records_total",
        "Records that reached the delivery limit in a share group without a dead-letter topic.",
    );
    add(dropped, |progress, _| Some(progress.dropped as f64));
    let waiting = page
        .gauges("ottla_share_group_waiting_dead_letters", "Records whose dead letters are not written yet.");
    add(waiting, |progress, _| Some(progress.waiting_dead_letters() as f64));
}
