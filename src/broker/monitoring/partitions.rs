//! Writes the metrics of the topics, of the replicas on this broker, and of the cluster as this node's
//! metadata shows it.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::platform::Page;
use crate::replication::{Replica, Traffic, View};
use crate::storage::Bounds;
use crate::types::NodeId;

pub(super) fn write(page: &mut Page, view: &View) {
    write_cluster(page, view);
    write_counts(page, view);
    write_traffic(page, view);
    write_replicas(page, view);
}

fn write_cluster(page: &mut Page, view: &View) {
    let image = &view.image;
    page.gauge(
        "ottla_metadata_index",
        "The last change to the metadata that this node has applied.",
        image.index,
    );
    let unfenced = image.brokers.values().filter(|broker| broker.is_active()).count();
    let mut brokers = page.gauges("ottla_brokers", "Registered brokers in the cluster.");
    brokers.add(&[("state", &"active")], unfenced);
    brokers.add(&[("state", &"fenced")], image.brokers.len() - unfenced);
    let partitions = image.topics.values().flat_map(|topic| &topic.partitions);
    let leaderless = partitions.filter(|state| state.leader == NodeId::NONE).count();
    page.gauge("ottla_leaderless_partitions", "Partitions in the cluster that have no leader.", leaderless);
}

fn write_counts(page: &mut Page, view: &View) {
    let (all, offline) = view.health();
    page.gauge("ottla_partitions", "Partitions on this broker.", all);
    page.gauge(
        "ottla_offline_partitions",
        "Partitions out of service after a disk error or damage.",
        offline,
    );
    let is_damaged = |replica: &Replica<'_>| {
        replica.damaged_in.is_some() || replica.partition.is_some_and(|partition| partition.is_damaged())
    };
    page.gauge(
        "ottla_damaged_partitions",
        "Partitions in which damage has been found.",
        view.replicas().filter(is_damaged).count(),
    );
    let led = || view.replicas().filter(|replica| replica.state.leader == view.node);
    page.gauge("ottla_leader_partitions", "Partitions that this broker leads.", led().count());
    // A replica that a reassignment is still adding does not make its partition under-replicated.
    let is_under_replicated = |Replica { state, .. }: &Replica<'_>| {
        state.replicas.iter().any(|node| !state.in_sync.contains(node) && !state.adding.contains(node))
    };
    let help = "Partitions led here that have a replica out of sync.";
    page.gauge("ottla_under_replicated_partitions", help, led().filter(is_under_replicated).count());
    let under_min_isr =
        led().filter(|replica| replica.state.in_sync.len() < view.min_in_sync(replica)).count();
    page.gauge("ottla_under_min_isr_partitions", "Partitions led here that refuse acks=all.", under_min_isr);
}

fn write_traffic(page: &mut Page, view: &View) {
    let mut write = |name, help, counter: fn(&Traffic) -> &AtomicU64| {
        let mut family = page.counters(name, help);
        for topic in view.image.topics.keys() {
            if let Some(traffic) = view.traffic(topic) {
                family.add(&[("topic", topic)], counter(traffic).load(Ordering::Relaxed));
            }
        }
    };
    write("ottla_topic_received_bytes_total", "Bytes of batches from producers.", |traffic| {
        &traffic.received_bytes
    });
    write("ottla_topic_received_records_total", "Records from producers.", |traffic| {
        &traffic.received_records
    });
    write("ottla_topic_sent_bytes_total", "Bytes of batches sent to consumers.", |traffic| {
        &traffic.sent_bytes
    });
}

/// One replica's offsets and size. They are read once, so that the series of a scrape agree with each other.
struct Reading<'a> {
    replica: Replica<'a>,
    bounds: Bounds,
    size_bytes: u64,
}

fn write_replicas(page: &mut Page, view: &View) {
    let readings = view.replicas().filter_map(|replica| {
        let partition = replica.partition?;
        Some(Reading { replica, bounds: partition.offsets().ok()?, size_bytes: partition.size_bytes() })
    });
    let readings: Vec<_> = readings.collect();
    let mut write = |name, help, value: &dyn Fn(&Reading<'_>) -> i64| {
        let mut family = page.gauges(name, help);
        for reading @ Reading { replica, .. } in &readings {
            family.add(&[("topic", &replica.topic.name), ("partition", &replica.index)], value(reading));
        }
    };
    write("ottla_partition_start_offset", "The first offset of a replica.", &|reading| {
        reading.bounds.start.0
    });
    write("ottla_partition_high_watermark", "The offset after a replica's committed records.", &|reading| {
        reading.bounds.high_watermark.0
    });
    write("ottla_partition_end_offset", "The offset after a replica's last record.", &|reading| {
        reading.bounds.end.0
    });
    write("ottla_partition_size_bytes", "Size of a replica's segments.", &|reading| {
        reading.size_bytes as i64
    });
    write("ottla_partition_leader", "Whether this replica is the leader.", &|reading| {
        (reading.replica.state.leader == view.node).into()
    });
}
