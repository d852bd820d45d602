//! Scenarios of fetching from followers (KIP-392): whom the leader sends where, what a follower serves, and
//! how a consumer gets away from a follower that falls behind.
//!
//! Node 1 is the controller and has no replica. Node 2 leads the partition, and nodes 3 and 4 follow it.

use std::time::Duration;

use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};
use tokio::time::{sleep, timeout};

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::protocol::{ErrorCode, text};
use crate::records::BatchHeader;
use crate::simulation::batches::single_record_batch;
use crate::simulation::client::{SimClient, to_result};
use crate::simulation::cluster::SimCluster;
use crate::simulation::rack_consumer::{RackConsumer, ServedFetch, fetch_from_rack};
use crate::types::{NodeId, Offset};

/// Starts a cluster with the rack-aware selector, and waits until every replica has committed "first".
async fn rack_aware_cluster() -> (SimCluster, SimClient) {
    let mut cluster = SimCluster::new(1, 3, &[]);
    cluster.enable_follower_reads();
    cluster.start_all().await;
    let mut client = cluster.client();
    client.create_topic(TOPIC, &[2, 3, 4], &[]).await;
    client.produce_value(TOPIC, "first").await;
    cluster.wait_until_settled().await;
    (cluster, client)
}

async fn fetch_at(client: &SimClient, node: i32, version: i16, request: &FetchRequest) -> PartitionData {
    let mut response = client.call(node, version, request).await.unwrap();
    response.responses.remove(0).partitions.remove(0)
}

/// Whether a response has records.
fn has_records(data: PartitionData) -> Result<bool, ErrorCode> {
    to_result(data.error_code).map(|()| data.records.is_some_and(|records| !records.is_empty()))
}

/// Polls until a fetch is served in the wanted way, which must take less than `limit_seconds`.
async fn poll_until(
    consumer: &mut RackConsumer,
    limit_seconds: u64,
    is_wanted: impl Fn(&ServedFetch) -> bool,
) {
    let polling = async {
        while !consumer.poll().await.ok().flatten().is_some_and(|fetch| is_wanted(&fetch)) {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(Duration::from_secs(limit_seconds), polling).await.expect("the consumer is stuck");
}

fn has_value(fetch: &ServedFetch, value: &str) -> bool {
    fetch.records.iter().any(|record| record.contents.key == value)
}

#[test]
fn the_leader_names_the_follower_in_the_consumers_rack_at_once_and_sends_no_records() {
    for_seeds(2, async || {
        let (_cluster, client) = rack_aware_cluster().await;
        // Rack 2 is the leader's, rack 1 has no replica, and rack 9 has no broker.
        for (rack, preferred) in [(3, 3), (4, 4), (2, -1), (1, -1), (9, -1)] {
            let request =
                fetch_from_rack(rack, PARTITION, Offset(0)).with_min_bytes(1).with_max_wait_ms(60_000);
            let data = fetch_at(&client, 2, 11, &request).await;
            assert_eq!((data.preferred_read_replica.0, data.high_watermark), (preferred, 1), "rack {rack}");
            assert_eq!(has_records(data), Ok(preferred == -1), "rack {rack}");
        }
        let out_of_range = fetch_at(&client, 2, 11, &fetch_from_rack(3, PARTITION, Offset(2))).await;
        assert_eq!(has_records(out_of_range), Err(ErrorCode::OffsetOutOfRange));

        // A session repeats the preference, although nothing else has changed.
        let first = fetch_from_rack(3, PARTITION, Offset(0)).with_session_epoch(0);
        let session_id = client.call(2, 12, &first).await.unwrap().session_id;
        let next = first.with_session_id(session_id).with_session_epoch(1).with_topics(Vec::new());
        assert_eq!(fetch_at(&client, 2, 12, &next).await.preferred_read_replica.0, 3);
    });
}

#[test]
fn without_a_selector_nobody_is_sent_to_a_follower_but_it_serves_version_11_in_its_leader_epoch() {
    for_seeds(2, async || {
        let (cluster, client) = cluster_with_first_record(1, 3, &[2, 3, 4]).await;
        let first_epoch = cluster.first_partition(TOPIC).leader_epoch;
        client.reassign(PARTITION, Some(&[4, 3])).await.unwrap();
        cluster.wait_until("node 4 leads", |it| it.first_partition(TOPIC).leader == NodeId(4)).await;
        cluster.wait_until_settled().await;
        let epoch = cluster.first_partition(TOPIC).leader_epoch.0;
        let fetch = async |node: i32, version: i16, leader_epoch: i32| {
            let rack = if version >= 11 { "rack-3" } else { "" };
            let mut request = fetch_from_rack(3, PARTITION, Offset(0)).with_rack_id(text(rack));
            request.topics[0].partitions[0].current_leader_epoch = leader_epoch;
            has_records(fetch_at(&client, node, version, &request).await)
        };
        assert_eq!(fetch(4, 11, epoch).await, Ok(true));
        assert_eq!(fetch(3, 11, epoch).await, Ok(true));
        assert_eq!(fetch(3, 11, -1).await, Ok(true));
        assert_eq!(fetch(3, 11, first_epoch.0).await, Err(ErrorCode::FencedLeaderEpoch));
        assert_eq!(fetch(3, 11, epoch + 1).await, Err(ErrorCode::UnknownLeaderEpoch));
        assert_eq!(fetch(3, 10, epoch).await, Err(ErrorCode::NotLeaderOrFollower));
        assert_eq!(fetch(2, 11, epoch).await, Err(ErrorCode::NotLeaderOrFollower));
        // The consumer must not reset its position on the word of a follower that it takes for the leader.
        let beyond = fetch_at(&client, 3, 11, &fetch_from_rack(3, PARTITION, Offset(5))).await;
        assert_eq!(has_records(beyond), Err(ErrorCode::NotLeaderOrFollower));
    });
}

#[test]
fn a_follower_holds_a_record_back_until_it_is_committed_and_then_wakes_the_waiting_consumer() {
    for_seeds(3, async || {
        let (cluster, client) = rack_aware_cluster().await;
        let mut consumer = RackConsumer::new(cluster.client(), PARTITION, 3);
        poll_until(&mut consumer, 1, |fetch| fetch.node == 3 && has_value(fetch, "first")).await;

        cluster.freeze(4);
        let batch = single_record_batch(BatchHeader::PLAIN, "second", "second");
        assert_eq!(client.produce_at(2, PARTITION, &batch, 1).await, Ok(1));
        let has_copied = |it: &SimCluster| {
            let offsets = it.view(3).unwrap().local_partition(TOPIC, 0).unwrap().offsets().unwrap();
            offsets.log_end_offset == Offset(2)
        };
        cluster.wait_until("node 3 has the record", has_copied).await;
        for (offset, expected) in [(1, Ok(false)), (2, Ok(false)), (3, Err(ErrorCode::OffsetOutOfRange))] {
            let data = fetch_at(&client, 3, 12, &fetch_from_rack(3, PARTITION, Offset(offset))).await;
            assert_eq!(has_records(data), expected, "offset {offset}");
        }

        consumer.max_wait = Duration::from_secs(60);
        let commit = async {
            sleep(Duration::from_millis(100)).await;
            cluster.restore_network();
        };
        let waiting = poll_until(&mut consumer, 2, |fetch| fetch.node == 3 && has_value(fetch, "second"));
        tokio::join!(waiting, commit);
    });
}

#[test]
fn only_the_debugging_replica_can_list_offsets_on_a_follower() {
    for_seeds(1, async || {
        let (_cluster, client) = rack_aware_cluster().await;
        for (replica_id, expected) in [(-1, Err(ErrorCode::NotLeaderOrFollower)), (-2, Ok(1))] {
            let latest = ListOffsetsPartition::default().with_timestamp(-1);
            let topic = ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(vec![latest]);
            let mut request = ListOffsetsRequest::default().with_topics(vec![topic]);
            request.replica_id.0 = replica_id;
            let response = client.call(3, 5, &request).await.unwrap();
            let found = &response.topics[0].partitions[0];
            assert_eq!(to_result(found.error_code).map(|()| found.offset), expected);
        }
    });
}

#[test]
fn a_consumer_leaves_a_follower_that_fails_and_returns_when_it_is_in_sync_again() {
    for_seeds(3, async || {
        let faults = [("kill", 3), ("isolate", 4), ("cut from leader", 4), ("cut from controller", 12)];
        for (fault, limit_seconds) in faults {
            let (mut cluster, mut client) = rack_aware_cluster().await;
            let mut consumer = RackConsumer::new(cluster.client(), PARTITION, 3);
            poll_until(&mut consumer, 1, |fetch| fetch.node == 3).await;
            match fault {
                "kill" => cluster.kill(3),
                "isolate" => cluster.isolate(3),
                "cut from leader" => cluster.network.lock().cut_links.extend([(2, 3), (3, 2)]),
                _ => cluster.network.lock().cut_links.extend([(1, 3), (3, 1)]),
            }
            poll_until(&mut consumer, limit_seconds, |fetch| fetch.node == 2).await;
            client.produce_value(TOPIC, "second").await;
            poll_until(&mut consumer, 2, |fetch| fetch.node == 2 && has_value(fetch, "second")).await;

            cluster.start_all().await;
            client.produce_value(TOPIC, "third").await;
            poll_until(&mut consumer, 15, |fetch| fetch.node == 3 && has_value(fetch, "third")).await;
        }
    });
}

#[test]
fn a_replica_that_is_being_copied_serves_nobody_and_one_that_is_moved_away_names_the_leader() {
    for_seeds(2, async || {
        let (cluster, client) = rack_aware_cluster().await;
        let fetch_in_own_rack = async |rack: i32, node: i32| {
            let data = fetch_at(&client, node, 12, &fetch_from_rack(rack, PARTITION, Offset(0))).await;
            (to_result(data.error_code), data.preferred_read_replica.0)
        };
        let refusal = (Err(ErrorCode::NotLeaderOrFollower), 2);
        let has_replica = |it: &SimCluster| it.view(3).unwrap().local_partition(TOPIC, 0).is_ok();
        client.reassign(PARTITION, Some(&[2, 4])).await.unwrap();
        cluster.wait_until("node 3 has no replica", |it| !has_replica(it)).await;
        assert_eq!(fetch_in_own_rack(3, 3).await, refusal);

        cluster.network.lock().cut_links.extend([(2, 3), (3, 2)]);
        client.reassign(PARTITION, Some(&[2, 3, 4])).await.unwrap();
        cluster.wait_until("node 3 has an empty replica", has_replica).await;
        assert_eq!(fetch_in_own_rack(3, 3).await, refusal);
        assert_eq!(fetch_in_own_rack(3, 2).await, (Ok(()), -1));

        cluster.restore_network();
        cluster.wait_until_settled().await;
        assert_eq!(fetch_in_own_rack(3, 2).await, (Ok(()), 3));
        assert_eq!(fetch_in_own_rack(3, 3).await, (Ok(()), -1));
    });
}
