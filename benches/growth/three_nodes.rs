//! Measures three nodes that each hold a replica of every partition: what the partitions cost while they are
//! idle, and how long the cluster takes to get over the loss of a node.

use std::time::{Duration, Instant};

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};

use crate::await_checkpoints;
use crate::figures::{Figures, Target};
use crate::support::batches::{Batches, Codec};
use crate::support::broker::{Cluster, Node, Program};
use crate::support::link::Link;
use crate::support::load::{Producers, Writers};
use crate::support::reader::verify;
use crate::support::topic::Topic;
use crate::support::wire::text;

const TOPIC_PARTITIONS: usize = 1000;
const MEMORY_EMPTY: &str = "Memory of a node with empty partitions, MB";
const MEMORY_WRITTEN: &str = "Memory of a node after the writes, MB";
const MEMORY_AFTER_KILL: &str = "Memory of a node after the kill, MB";
const MEMORY_AFTER_RESTART: &str = "Memory of a node after the restart, MB";
const IDLE_CPU: &str = "CPU of an idle node, % of a core";
const FAILOVER: &str = "From a kill until every partition has a live leader, ms";

pub fn targets(label: &str) -> Vec<Target> {
    let limit = match label {
        MEMORY_EMPTY | MEMORY_WRITTEN | MEMORY_AFTER_KILL | MEMORY_AFTER_RESTART => 400.0,
        IDLE_CPU => 3.0,
        FAILOVER => 5000.0,
        _ => return vec![Target::Linear],
    };
    vec![Target::AtMost(limit), Target::Linear]
}

/// Only `written_percent` of the topics get records. The nodes are watched for `idle_time` while idle.
pub fn partitions(ottla: Program<'_>, count: usize, written_percent: u8, idle_time: Duration) -> Figures {
    let mut cluster = Cluster::new(ottla, 3, None);
    let mut figures = Figures::default();
    let batches = Batches::new(1024, 0, Codec::None);
    let mut topics: Vec<_> = figures.time("Create, ms", || {
        let create = |_| Topic::create(&cluster, &batches, TOPIC_PARTITIONS as i32, &[]);
        (0..count.div_ceil(TOPIC_PARTITIONS)).map(create).collect()
    });
    let written = (topics.len() * usize::from(written_percent)).div_ceil(100);
    cluster.await_quiet(Duration::from_millis(500));
    figures.add(MEMORY_EMPTY, most_megabytes(&cluster));

    figures.time("Write a first record to each, ms", || topics[..written].iter().for_each(write_to_each));
    await_checkpoints(&cluster, idle_time);
    figures.add(IDLE_CPU, most_idle_percent(&cluster, idle_time));
    figures.add(MEMORY_WRITTEN, most_megabytes(&cluster));

    // The active controller is the worst node to lose: its successor must be elected first.
    let victim = active_controller(&cluster);
    let dead = cluster.nodes[victim].address;
    let killed = Instant::now();
    cluster.nodes[victim].kill();
    let mut admin = Link::open(cluster.address());
    topics.iter_mut().for_each(|topic| topic.await_failover(&mut admin, dead));
    figures.add_since(FAILOVER, killed);
    topics[..written].iter().for_each(write_to_each);
    figures.add_since("From a kill until every partition has taken a write, ms", killed);
    figures.add(MEMORY_AFTER_KILL, most_megabytes(&cluster));
    topics.iter().for_each(verify);

    figures.time("Restart the killed node until it is in every ISR, ms", || {
        cluster.start();
        topics.iter().for_each(|topic| topic.await_full_isr(&mut admin));
    });
    figures.add(MEMORY_AFTER_RESTART, most_megabytes(&cluster));
    figures
}

/// Writes one record to each partition, with one request to each leader.
fn write_to_each(topic: &Topic) {
    let producer = Producers { count: 1, in_flight: 1, batches_per_request: TOPIC_PARTITIONS };
    Writers::connect(topic, producer).produce(1);
}

/// Returns the resident memory of the node that has the most.
fn most_megabytes(cluster: &Cluster) -> f64 {
    cluster.running().map(Node::resident_megabytes).fold(0.0, f64::max)
}

/// Waits for `time`, and returns the share of a core that the busiest node used meanwhile.
fn most_idle_percent(cluster: &Cluster, time: Duration) -> f64 {
    let before: Vec<_> = cluster.running().map(Node::cpu_seconds).collect();
    std::thread::sleep(time);
    let used = cluster.running().zip(before).map(|(node, before)| node.cpu_seconds() - before);
    used.fold(0.0, f64::max) / time.as_secs_f64() * 100.0
}

/// Returns the active controller's index in the cluster's nodes.
fn active_controller(cluster: &Cluster) -> usize {
    let topic = TopicData::default()
        .with_topic_name(text("__cluster_metadata"))
        .with_partitions(vec![PartitionData::default()]);
    let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
    let response = Link::open(cluster.address()).call(1, &request);
    let node_id = response.topics[0].partitions[0].leader_id.0;
    usize::try_from(node_id - 1).expect("there is an active controller")
}
