//! Scenarios of tiered storage: what stays in the store after faults, and what a new or a returning replica copies.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use tokio::time::sleep;

use super::{PARTITION, TOPIC, for_seeds};
use crate::platform::Now;
use crate::protocol::text;
use crate::remote::StoreFaults;
use crate::simulation::client::SimClient;
use crate::simulation::cluster::SimCluster;
use crate::simulation::tiering::TIERED_TOPIC;
use crate::types::Offset;

const STORE_DOWN: StoreFaults = StoreFaults { max_delay: Duration::ZERO, failures: 1.0, corruptions: 0.0 };

async fn tiered_cluster(replicas: &[i32], topic_settings: &[(&str, &str)]) -> (SimCluster, SimClient) {
    let mut cluster = SimCluster::new(3, 1, &[]);
    cluster.enable_tiering();
    cluster.start_all().await;
    let mut client = cluster.client();
    let settings = BTreeMap::from_iter([&TIERED_TOPIC, topic_settings].concat());
    client.create_topic(TOPIC, replicas, &Vec::from_iter(settings)).await;
    (cluster, client)
}

impl SimCluster {
    /// The offset from which the node's disk has records.
    fn local_start(&self, node: i32) -> Option<Offset> {
        Some(self.view(node)?.local_partition(TOPIC, 0).ok()?.offsets().ok()?.local_log_start_offset)
    }

    async fn wait_until_off_disk(&self, node: i32, end_offset: i64) {
        self.wait_until("the records have left the disk", |it| {
            it.local_start(node) == Some(Offset(end_offset))
        })
        .await;
    }

    /// Whether the partition has just the objects that its manifest lists.
    fn has_no_garbage(&self) -> bool {
        let needed = self.stored_log(&self.latest_image(), PARTITION).map(|log| log.keys.len());
        needed
            == self
                .store
                .as_ref()
                .map(|store| store.keys().iter().filter(|key| key.contains("/topic.")).count())
    }
}

async fn consume_values(client: &mut SimClient, count: usize) -> Vec<String> {
    let mut values = Vec::new();
    let mut offset = Offset(0);
    while values.len() < count {
        let records = client.retry(async |client| client.fetch(PARTITION, offset).await).await.unwrap();
        offset = records.last().map_or(offset, |last| last.offset + 1);
        values.extend(records.into_iter().map(|record| record.contents.key));
        sleep(Duration::from_millis(50)).await;
    }
    values
}

#[test]
fn interrupted_uploads_and_replaced_leaders_leave_no_objects_behind() {
    for_seeds(4, async || {
        let (mut cluster, mut client) = tiered_cluster(&[1, 2, 3], &[]).await;
        let mut last_offset = 0;
        for round in 0..12 {
            cluster.disturb_store();
            last_offset = client.produce_value(TOPIC, &round.to_string()).await;
            sleep(Duration::from_millis(fastrand::u64(1000..4000))).await;
            let leader = cluster.first_partition(TOPIC).leader.0;
            if fastrand::bool() {
                cluster.kill(leader)
            } else {
                cluster.isolate(leader)
            }
            sleep(Duration::from_millis(fastrand::u64(..5000))).await;
            cluster.recover().await;
        }
        cluster.set_store_faults(StoreFaults::default());
        cluster.wait_until_off_disk(1, last_offset + 1).await;
        cluster.wait_until("the garbage is gone", SimCluster::has_no_garbage).await;
        let mut values = consume_values(&mut client, last_offset as usize + 1).await;
        values.dedup();
        assert_eq!(values, Vec::from_iter((0..12).map(|round| round.to_string())));
    });
}

#[test]
fn nothing_leaves_the_disk_while_the_store_is_down_and_clients_go_on() {
    for_seeds(3, async || {
        let (cluster, mut client) = tiered_cluster(&[1, 2, 3], &[]).await;
        client.produce_value(TOPIC, "tiered").await;
        cluster.wait_until_off_disk(1, 1).await;
        cluster.set_store_faults(STORE_DOWN);
        client.produce_value(TOPIC, "local").await;
        sleep(Duration::from_secs(30)).await;

        assert_eq!([1, 2, 3].map(|node| cluster.committed_values(node)), [["local"]; 3]);
        assert_eq!(client.fetch(PARTITION, Offset(0)).await, Ok(Vec::new()));
        assert_eq!(client.fetch(PARTITION, Offset(1)).await.unwrap().len(), 1);
        cluster.set_store_faults(StoreFaults::default());
        cluster.wait_until_off_disk(1, 2).await;
        assert_eq!(consume_values(&mut client, 2).await, ["tiered", "local"]);
    });
}

#[test]
fn a_new_and_a_returning_replica_copy_only_the_local_part_and_need_no_store() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = tiered_cluster(&[1, 2, 3], &[]).await;
        client.produce_value(TOPIC, "first").await;
        cluster.shut_down(3).await;
        client.produce_value(TOPIC, "second").await;
        cluster.wait_until_off_disk(1, 2).await;
        cluster.set_store_faults(STORE_DOWN);
        client.produce_value(TOPIC, "local").await;

        cluster.start(3).await;
        client.retry(async |client| client.reassign(PARTITION, Some(&[4, 3])).await).await.unwrap();
        cluster
            .wait_until("the replicas have moved", |it| it.first_partition(TOPIC).replicas.len() == 2)
            .await;
        cluster.wait_until_settled().await;
        assert_eq!([3, 4].map(|node| cluster.committed_values(node)), [["local"]; 2]);
        cluster.set_store_faults(StoreFaults::default());
        assert_eq!(consume_values(&mut client, 3).await, ["first", "second", "local"]);
    });
}

#[test]
fn an_unclean_leader_goes_on_after_the_uploaded_records() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = tiered_cluster(
            &[4, 1],
            &[("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")],
        )
        .await;
        client.produce_value(TOPIC, "first").await;
        cluster.shut_down(1).await;
        client.produce_value(TOPIC, "second").await;
        cluster.wait_until_off_disk(4, 2).await;
        cluster.kill(4);
        cluster.start(1).await;

        assert_eq!(client.produce_value(TOPIC, "third").await, 2);
        assert_eq!(consume_values(&mut client, 3).await, ["first", "second", "third"]);
    });
}

#[test]
fn a_search_by_time_for_a_record_on_the_disk_needs_no_store() {
    for_seeds(1, async || {
        let (cluster, mut client) = tiered_cluster(&[1], &[("local.retention.ms", "60000")]).await;
        client.produce_value(TOPIC, "tiered").await;
        cluster.wait_until_off_disk(1, 1).await;
        let between = Now::wall_ms();
        client.produce_value(TOPIC, "in both tiers").await;
        let is_uploaded =
            |it: &SimCluster| it.latest_image().tiered_logs.values().all(|log| log.end_offset == Offset(2));
        cluster.wait_until("the second record is uploaded", is_uploaded).await;
        cluster.set_store_faults(STORE_DOWN);

        // The timestamp -3 asks for the record with the largest one.
        for timestamp in [between, -3] {
            let partition = ListOffsetsPartition::default().with_timestamp(timestamp);
            let topic = ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(vec![partition]);
            let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
            assert_eq!(client.call(1, 7, &request).await.unwrap().topics[0].partitions[0].offset, 1);
        }
    });
}

#[test]
fn brokers_that_each_have_a_store_of_their_own_upload_nothing() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(3, 0, &[]);
        for node in cluster.node_ids() {
            cluster.enable_tiering();
            cluster.start(node).await;
        }
        let mut client = cluster.client();
        client.create_topic(TOPIC, &[1, 2, 3], &TIERED_TOPIC).await;
        client.produce_value(TOPIC, "local").await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!([1, 2, 3].map(|node| cluster.committed_values(node)), [["local"]; 3]);
    });
}
