//! Writes the metrics of the topics, of the replicas on this broker, and of the cluster as this node's
//! metadata shows it.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};

use super::partition_health::PartitionHealth;
use crate::platform::MetricsPage;
use crate::replication::{LocalReplica, PartitionView, TopicTraffic};
use crate::storage::LogOffsets;
use crate::types::NodeId;

/// `dead_nodes` count as down, although the metadata may still show them as leaders and in the ISRs.
pub(super) fn write(page: &mut MetricsPage, view: &PartitionView, dead_nodes: &BTreeSet<NodeId>) {
    write_cluster(page, view, dead_nodes);
    write_partition_counts(page, view, dead_nodes);
    write_traffic(page, view);
    write_replicas(page, view);
}

fn write_cluster(page: &mut MetricsPage, view: &PartitionView, dead_nodes: &BTreeSet<NodeId>) {
    let image = &view.image;
    page.gauge(
        "ottla_metadata_index",
        "The last change to the metadata that this node has applied.",
        image.index,
    );
    let unfenced = image
        .brokers
        .iter()
        .filter(|(node, broker)| broker.is_unfenced() && !dead_nodes.contains(node))
        .count();
    let mut brokers = page.gauges("ottla_brokers", "Registered brokers in the cluster.");
    brokers.add(&[("state", &"active")], unfenced);
    brokers.add(&[("state", &"fenced")], image.brokers.len() - unfenced);
    let partitions = image.topics.values().flat_map(|topic| &topic.partitions);
    let is_down = |node: NodeId| dead_nodes.contains(&node);
    let leaderless = partitions.filter(|state| PartitionHealth::of(state, is_down).is_offline).count();
    // The only replica of a partition stays its leader in the metadata when its log goes offline.
    let unserved = view.replicas().filter(|it| it.state.leader == view.node && it.is_offline()).count();
    let help = "Partitions in the cluster that have no leader, or one that cannot serve them.";
    page.gauge("ottla_leaderless_partitions", help, leaderless + unserved);
}

fn write_partition_counts(page: &mut MetricsPage, view: &PartitionView, dead_nodes: &BTreeSet<NodeId>) {
    let (all, offline) = view.replica_counts();
    page.gauge("ottla_partitions", "Partitions on this broker.", all);
    page.gauge(
        "ottla_offline_partitions",
        "Partitions out of service after a disk error or damage.",
        offline,
    );
    page.gauge(
        "ottla_damaged_partitions",
        "Partitions in which damage has been found.",
        view.replicas().filter(LocalReplica::is_damaged).count(),
    );
    let led = || view.replicas().filter(|replica| replica.state.leader == view.node);
    page.gauge("ottla_leader_partitions", "Partitions that this broker leads.", led().count());
    let health = |replica: &LocalReplica<'_>| {
        let is_down =
            |node: NodeId| dead_nodes.contains(&node) || (node == view.node && replica.is_offline());
        PartitionHealth::of(replica.state, is_down)
    };
    let under_replicated = led().filter(|replica| health(replica).is_under_replicated).count();
    let help = "Partitions led here that have a replica out of sync.";
    page.gauge("ottla_under_replicated_partitions", help, under_replicated);
    let under_min_isr =
        led().filter(|replica| health(replica).is_under_min_isr(view.min_isr(replica))).count();
    page.gauge("ottla_under_min_isr_partitions", "Partitions led here that refuse acks=all.", under_min_isr);
}

fn write_traffic(page: &mut MetricsPage, view: &PartitionView) {
    let mut write = |name, help, counter: fn(&TopicTraffic) -> &AtomicU64| {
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
struct ReplicaMetrics<'a> {
    replica: LocalReplica<'a>,
    offsets: LogOffsets,
    size_bytes: u64,
}

fn write_replicas(page: &mut MetricsPage, view: &PartitionView) {
    let readings = view.replicas().filter_map(|replica| {
        let partition = replica.partition?;
        Some(ReplicaMetrics {
            replica,
            offsets: partition.offsets().ok()?,
            size_bytes: partition.size_bytes(),
        })
    });
    let readings: Vec<_> = readings.collect();
    let mut write = |name, help, value: &dyn Fn(&ReplicaMetrics<'_>) -> i64| {
        let mut family = page.gauges(name, help);
        for reading @ ReplicaMetrics { replica, .. } in &readings {
            family.add(&[("topic", &replica.topic.name), ("partition", &replica.index)], value(reading));
        }
    };
    write("ottla_partition_start_offset", "The first offset of a replica.", &|reading| {
        reading.offsets.log_start_offset.0
    });
    write("ottla_partition_high_watermark", "The offset after a replica's committed records.", &|reading| {
        reading.offsets.high_watermark.0
    });
    let help = "The offset at which read_committed consumers of a replica stop.";
    write("ottla_partition_last_stable_offset", help, &|reading| reading.offsets.last_stable_offset.0);
    write("ottla_partition_end_offset", "The offset after a replica's last record.", &|reading| {
        reading.offsets.log_end_offset.0
    });
    write("ottla_partition_size_bytes", "Size of a replica's segments.", &|reading| {
        reading.size_bytes as i64
    });
    write("ottla_partition_leader", "Whether this replica is the leader.", &|reading| {
        (reading.replica.state.leader == view.node).into()
    });
}
