//! Scenarios of the followers' fetch sessions: their cost, a partition that waits for the disk, a session
//! that is lost, and a follower that stalls.
//!
//! Node 1 is the only controller, node 2 leads every partition, and nodes 3 and 4 follow.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{PARTITION, TOPIC, for_seeds};
use crate::platform::sim;
use crate::records::BatchHeader;
use crate::replication::Partition;
use crate::simulation::batches::single_record_batch;
use crate::simulation::client::{Placement, SimClient};
use crate::simulation::cluster::SimCluster;
use crate::simulation::topics::PartitionId;
use crate::types::{NodeId, Offset};

const REPLICAS: [i32; 3] = [2, 3, 4];
const TOPICS: [&str; 4] = [TOPIC, "b", "c", "d"];

/// Starts a cluster, and waits until every replica of each of [`TOPICS`] has committed the record "first".
async fn cluster_with_topics(settings: &[(&str, &str)]) -> (SimCluster, SimClient) {
    let cluster = SimCluster::new(1, 3, settings);
    cluster.start_all().await;
    let mut client = cluster.client();
    client.timeout = Duration::from_secs(60);
    for topic in TOPICS {
        client.create_topic(topic, &REPLICAS, &[]).await;
        client.produce_value(topic, "first").await;
    }
    cluster.wait_until_settled().await;
    (cluster, client)
}

fn replica(cluster: &SimCluster, node: i32, topic: &str) -> Arc<Partition> {
    cluster.view(node).unwrap().local_partition(topic, 0).unwrap().clone()
}

/// Writes to [`TOPIC`] with `acks=1`, which does not wait for the followers.
async fn produce_uncommitted(client: &SimClient, value: &str) {
    client.produce_at(2, PARTITION, &single_record_batch(BatchHeader::PLAIN, value, value), 1).await.unwrap();
}

/// The bytes that the brokers exchange in five seconds, during which 50 records are written.
async fn replication_bytes(cluster: &SimCluster, client: &mut SimClient) -> usize {
    sleep(Duration::from_secs(2)).await;
    let end = Instant::now() + Duration::from_secs(5);
    cluster.network.lock().bytes_between_brokers = 0;
    for _ in 0..50 {
        client.produce_value(TOPIC, "value").await;
    }
    tokio::time::sleep_until(end).await;
    cluster.network.lock().bytes_between_brokers
}

#[test]
fn idle_partitions_add_nothing_to_the_traffic_between_brokers() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_topics(&[]).await;
        let alone = replication_bytes(&cluster, &mut client).await;
        // These are more partitions than one request has room for.
        client.create_topic_with("idle", Placement::Manual(&vec![REPLICAS.to_vec(); 2500]), &[]).await;
        cluster.wait_until_settled().await;
        let beside_idle = replication_bytes(&cluster, &mut client).await;
        assert!(alone > 0 && beside_idle < alone * 12 / 10, "{alone} bytes, and then {beside_idle}");
        let leader = cluster.view(2).unwrap();
        let fetch_wait = Duration::from_millis(500);
        assert!(leader.open_partitions().all(|partition| partition.check_still_leader(fetch_wait).is_ok()));
    });
}

#[test]
fn a_partition_that_waits_for_the_disk_holds_up_no_other_and_does_not_wait_out_the_poll() {
    for has_sessions in [true, false] {
        for_seeds(3, async || {
            if !has_sessions {
                sim::fetch_without_sessions();
            }
            let settings = [("replica.fetch.wait.max.ms", "20000"), ("replica.lag.time.max.ms", "60000")];
            let (cluster, mut client) = cluster_with_topics(&settings).await;
            let high_watermark = || replica(&cluster, 2, TOPIC).offsets().unwrap().high_watermark;
            let slow = replica(&cluster, 3, TOPIC);
            let hung_disk = slow.hold_up_fetch_responses().await;
            produce_uncommitted(&client, "second").await;
            let began = Instant::now();
            for _ in 0..10 {
                client.produce_value("b", "value").await;
            }
            assert_eq!(high_watermark(), Offset(1));
            drop(hung_disk);
            cluster.wait_until("the slow partition has committed", |_| high_watermark() == Offset(2)).await;
            assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());
        });
    }
}

#[test]
fn a_follower_whose_response_is_lost_starts_a_new_session_with_all_partitions() {
    for_seeds(3, async || {
        let (cluster, mut client) = cluster_with_topics(&[("replica.lag.time.max.ms", "60000")]).await;
        cluster.network.lock().cut_links.insert((2, 3));
        produce_uncommitted(&client, "second").await;
        sleep(Duration::from_secs(15)).await;
        cluster.restore_network();
        for topic in TOPICS {
            client.produce_value(topic, "third").await;
            assert_eq!(cluster.first_partition(topic).isr.len(), 3);
        }
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(3), ["first", "second", "third"]);
    });
}

#[test]
fn a_follower_rejoins_the_isr_of_an_idle_partition_once_it_is_unfenced() {
    for_seeds(3, async || {
        let (cluster, _) = cluster_with_topics(&[]).await;
        // The follower's session lives on, because only its way to the controller is cut.
        cluster.network.lock().cut_links.extend([(3, 1), (1, 3)]);
        cluster.wait_until("node 3 is fenced", |it| it.first_partition(TOPIC).isr.len() == 2).await;
        sleep(Duration::from_secs(5)).await;
        cluster.restore_network();
        cluster.wait_until_settled().await;
        assert!(cluster.first_partition(TOPIC).isr.contains(&NodeId(3)));
    });
}

#[test]
fn the_leaders_retention_reaches_the_followers_of_an_idle_partition() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 3, &[("log.retention.check.interval.ms", "3600000")]);
        cluster.set_setting(2, "log.retention.check.interval.ms", "1000");
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &REPLICAS, &[("retention.ms", "5000")]).await;
        client.produce_value(TOPIC, "first").await;
        let has_deleted =
            |it: &SimCluster| replica(it, 3, TOPIC).offsets().unwrap().log_start_offset > Offset(0);
        cluster.wait_until("the follower has deleted the record", has_deleted).await;
    });
}

#[test]
fn a_follower_tells_its_leader_when_its_own_retention_has_raised_its_log_start_offset() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 3, &[("log.retention.check.interval.ms", "3600000")]);
        cluster.set_setting(3, "log.retention.check.interval.ms", "1000");
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &REPLICAS, &[("retention.ms", "5000")]).await;
        client.produce_value(TOPIC, "first").await;
        let leader = replica(&cluster, 2, TOPIC);
        let has_heard = |_: &SimCluster| leader.follower_log_start_offset(NodeId(3)) == Some(Offset(1));
        cluster.wait_until("the leader knows the follower's log start offset", has_heard).await;
        assert_eq!(leader.offsets().unwrap().log_start_offset, Offset(0));
    });
}

#[test]
fn a_follower_that_never_fetches_an_idle_partition_leaves_its_isr_after_the_lag_time() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_topics(&[]).await;
        cluster.network.lock().cut_links.extend([(2, 3), (3, 2)]);
        let began = Instant::now();
        client.create_topic("new", &REPLICAS, &[]).await;
        cluster.wait_until("node 3 has left the ISR", |it| it.first_partition("new").isr.len() == 2).await;
        assert!((30..32).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}

#[test]
fn a_stalled_follower_stops_the_writes_to_all_partitions_for_less_than_three_seconds() {
    for fault in ["full disk", "hung disk", "cut off", "frozen"] {
        for_seeds(3, async || {
            let (cluster, mut client) = cluster_with_topics(&[]).await;
            let replicas = TOPICS.map(|topic| replica(&cluster, 3, topic));
            let mut hung = Vec::new();
            match fault {
                "full disk" => cluster.space_limits[&3].fill_after(0),
                "hung disk" => {
                    for replica in &replicas {
                        hung.push(replica.hold_up_fetch_responses().await);
                    }
                }
                "cut off" => cluster.network.lock().cut_links.extend([(2, 3), (3, 2)]),
                _ => cluster.freeze(3),
            }
            let began = Instant::now();
            for topic in TOPICS.into_iter().cycle().take(20) {
                client.produce_value(topic, "value").await;
            }
            assert!(began.elapsed() < Duration::from_secs(3), "{fault}: {:?}", began.elapsed());
            assert!(!cluster.first_partition(TOPIC).isr.contains(&NodeId(3)), "{fault}");

            drop(hung);
            cluster.space_limits[&3].free_space();
            cluster.restore_network();
            cluster.wait_until_settled().await;
            assert_eq!(cluster.committed_values(3).len(), 6, "{fault}");
        });
    }
}

#[test]
fn a_lag_time_that_the_user_has_set_holds_for_a_stalled_follower() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_topics(&[("replica.lag.time.max.ms", "10000")]).await;
        cluster.space_limits[&3].fill_after(0);
        let began = Instant::now();
        client.produce_value(TOPIC, "second").await;
        assert!((9..14).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    });
}

#[test]
fn a_leader_does_not_blame_a_follower_for_time_in_which_it_did_not_run_itself() {
    for_seeds(3, async || {
        let (cluster, client) = cluster_with_topics(&[("broker.session.timeout.ms", "60000")]).await;
        let before = cluster.first_partition(TOPIC);
        let slow = replica(&cluster, 3, TOPIC);
        let busy_disk = slow.hold_up_fetch_responses().await;
        produce_uncommitted(&client, "second").await;
        sleep(Duration::from_millis(300)).await;
        cluster.freeze(2);
        sleep(Duration::from_secs(5)).await;
        cluster.restore_network();
        sleep(Duration::from_millis(500)).await;
        drop(busy_disk);
        cluster.wait_until_settled().await;
        assert_eq!(cluster.first_partition(TOPIC), before);
    });
}

#[test]
fn a_follower_that_works_through_a_backlog_stays_in_the_isr() {
    for_seeds(3, async || {
        let (cluster, client) = cluster_with_topics(&[]).await;
        let before = TOPICS.map(|topic| cluster.first_partition(topic));
        let replicas = TOPICS.map(|topic| replica(&cluster, 3, topic));
        let mut backlog = Vec::new();
        for (topic, replica) in TOPICS.into_iter().zip(&replicas) {
            backlog.push(replica.hold_up_fetch_responses().await);
            let batch = single_record_batch(BatchHeader::PLAIN, "key", "second");
            client.produce_at(2, PartitionId { topic, index: 0 }, &batch, 1).await.unwrap();
        }
        for step in backlog {
            sleep(Duration::from_millis(1200)).await;
            drop(step);
        }
        cluster.wait_until_settled().await;
        assert_eq!(TOPICS.map(|topic| cluster.first_partition(topic)), before);
    });
}
