//! A topic that lasts for one measurement, and keeps a tally of the batches that were acknowledged in it.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use parking_lot::{Mutex, MutexGuard};

use super::batches::{Batches, VARIANTS};
use super::broker::Cluster;
use super::link::Link;
use super::wire::text;
use super::{retry, wait_until};

/// How many batches of each variant a partition has.
pub type Tally = [usize; VARIANTS];

pub struct Topic {
    pub name: String,
    pub batches: Batches,
    /// Each leader, with its partitions.
    pub leaders: Vec<(SocketAddr, Vec<i32>)>,
    acknowledged: Mutex<Vec<Tally>>,
}

impl Topic {
    /// Creates a topic with a replica on every node. Returns once every partition's leader serves it.
    pub fn create(cluster: &Cluster, batches: &Batches, partitions: i32, settings: &[(&str, &str)]) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("t{}", NEXT.fetch_add(1, Ordering::Relaxed));
        let mut admin = Link::open(cluster.address());
        let setting = |(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
        };
        let new = CreatableTopic::default()
            .with_name(text(&name))
            .with_num_partitions(partitions)
            .with_replication_factor(cluster.nodes.len() as i16)
            .with_configs(settings.iter().map(setting).collect());
        let created =
            admin.call(7, &CreateTopicsRequest::default().with_timeout_ms(120_000).with_topics(vec![new]));
        assert_eq!(created.topics[0].error_code, 0, "{:?}", created.topics[0].error_message);
        let acknowledged = Mutex::new(vec![Tally::default(); partitions as usize]);
        let mut topic = Self { name, batches: batches.clone(), leaders: Vec::new(), acknowledged };
        wait_until("the topic is served", || {
            topic.leaders = topic.find_leaders(&mut admin);
            topic.is_served()
        });
        topic
    }

    /// Waits until every partition has a leader other than `dead`, and that leader serves it.
    pub fn await_failover(&mut self, admin: &mut Link, dead: SocketAddr) {
        retry("every partition has a live leader", || {
            self.leaders = self.find_leaders(admin);
            (self.leaders.iter().all(|(leader, _)| *leader != dead) && self.is_served()).then_some(())
        });
    }

    /// Waits until every replica is in its partition's ISR.
    pub fn await_full_isr(&self, admin: &mut Link) {
        retry("every replica is in the ISR", || {
            let partitions = self.describe(admin).topics.remove(0).partitions;
            let in_sync = partitions.iter().filter(|it| it.isr_nodes.len() == it.replica_nodes.len());
            (in_sync.count() == self.acknowledged().len()).then_some(())
        });
    }

    fn describe(&self, admin: &mut Link) -> MetadataResponse {
        let topic = MetadataRequestTopic::default().with_name(Some(text(&self.name)));
        let request = MetadataRequest::default().with_allow_auto_topic_creation(false);
        admin.call(12, &request.with_topics(Some(vec![topic])))
    }

    fn find_leaders(&self, admin: &mut Link) -> Vec<(SocketAddr, Vec<i32>)> {
        let response = self.describe(admin);
        let leaders = response.brokers.iter().map(|broker| {
            let led = response.topics[0].partitions.iter().filter(|it| it.leader_id == broker.node_id);
            let mut led: Vec<_> = led.map(|it| it.partition_index).collect();
            led.sort();
            (([127, 0, 0, 1], broker.port as u16).into(), led)
        });
        leaders.filter(|(_, led)| !led.is_empty()).collect()
    }

    pub fn is_served(&self) -> bool {
        self.end_offsets().len() == self.acknowledged().len()
    }

    /// Returns the latest offset of each partition that is being served, and omits the others.
    pub fn end_offsets(&self) -> Vec<i64> {
        self.list_offsets(-1)
    }

    /// The share of the topic's records that have left the disks of their leaders.
    pub fn share_off_disk(&self) -> f64 {
        const EARLIEST_LOCAL: i64 = -4;
        self.list_offsets(EARLIEST_LOCAL).iter().sum::<i64>() as f64
            / self.end_offsets().iter().sum::<i64>() as f64
    }

    /// The share of the topic's records that are in the store.
    pub fn share_uploaded(&self) -> f64 {
        const LATEST_TIERED: i64 = -5;
        let uploaded: i64 = self.list_offsets(LATEST_TIERED).iter().map(|last| last + 1).sum();
        uploaded as f64 / self.end_offsets().iter().sum::<i64>() as f64
    }

    /// Gives every partition these replicas, and waits until that is done.
    pub fn reassign(&mut self, admin: &mut Link, replicas: &[i32]) {
        let replicas: Vec<_> = replicas.iter().map(|id| BrokerId(*id)).collect();
        let partition = |index| {
            ReassignablePartition::default().with_partition_index(index).with_replicas(Some(replicas.clone()))
        };
        let partitions = (0..self.acknowledged().len() as i32).map(partition).collect();
        let topic = ReassignableTopic::default().with_name(text(&self.name)).with_partitions(partitions);
        assert_eq!(
            admin.call(0, &AlterPartitionReassignmentsRequest::default().with_topics(vec![topic])).error_code,
            0
        );
        wait_until("the replicas have moved", || {
            let partitions = self.describe(admin).topics.remove(0).partitions;
            partitions.iter().all(|it| it.replica_nodes == replicas && it.isr_nodes.len() == replicas.len())
        });
        wait_until("the topic is served", || {
            self.leaders = self.find_leaders(admin);
            self.is_served()
        });
    }

    fn list_offsets(&self, timestamp: i64) -> Vec<i64> {
        let responses = self.leaders.iter().flat_map(|(address, partitions)| {
            let query = |index: &i32| {
                ListOffsetsPartition::default().with_partition_index(*index).with_timestamp(timestamp)
            };
            let topic = ListOffsetsTopic::default()
                .with_name(text(&self.name))
                .with_partitions(partitions.iter().map(query).collect());
            let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
            Link::open(*address).call(9, &request).topics.remove(0).partitions
        });
        responses.filter(|it| it.error_code == 0).map(|it| it.offset).collect()
    }

    pub fn acknowledged(&self) -> MutexGuard<'_, Vec<Tally>> {
        self.acknowledged.lock()
    }

    pub fn batch_count(&self) -> usize {
        self.acknowledged().iter().flatten().sum()
    }

    /// Drops the topic's files from the page cache. They must have been synced, because dirty pages stay.
    pub fn evict(&self, cluster: &Cluster) {
        for entry in cluster.partition_dirs(&self.name).iter().flat_map(|dir| std::fs::read_dir(dir).unwrap())
        {
            if let Ok(file) = File::open(entry.unwrap().path()) {
                rustix::fs::fadvise(file, 0, None, rustix::fs::Advice::DontNeed).unwrap();
            }
        }
    }

    /// Deletes the topic, and waits until its files are gone, so that the next measurement does not pay for
    /// the deletion.
    pub fn delete(self, cluster: &Cluster) {
        let request = DeleteTopicsRequest::default().with_topic_names(vec![text(&self.name)]);
        assert_eq!(
            Link::open(cluster.address()).call(5, &request.with_timeout_ms(120_000)).responses[0].error_code,
            0
        );
        wait_until("the topic's files are gone", || cluster.partition_dirs(&self.name).is_empty());
        rustix::fs::sync();
    }
}
