//! Scenarios of a disk that corrupts stored bytes or fails. A damaged replica is copied again from its
//! leader, unless it is the only one in the ISR.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::platform::{Disk, Limit};
use crate::protocol::ErrorCode;
use crate::records::BatchHeader;
use crate::simulation::batches::single_record_batch;
use crate::simulation::cluster::SimCluster;
use crate::simulation::log_dirs::LOG_DIRS;
use crate::storage::{Log, LogStore};
use crate::types::Offset;

/// The first segment of the test's partition. Its byte 66 lies inside the first record.
const SEGMENT: &str = "/topic-0/00000000000000000000.log";

#[test]
fn a_damaged_replica_is_copied_again_whether_it_leads_or_follows() {
    for_seeds(3, async || {
        for (victim, restarts) in [(1, false), (2, false), (2, true)] {
            let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
            client.produce_value(TOPIC, "second").await;
            let segment = |it: &SimCluster| it.nodes[&victim].disk.open(Path::new(SEGMENT)).unwrap();
            if restarts {
                cluster.shut_down(victim).await;
                segment(&cluster).truncate(70).unwrap();
                cluster.start(victim).await;
            } else {
                segment(&cluster).write_at(b"rot", &[], 66).unwrap();
            }
            // A restart finds the damage at once. Otherwise the first scrub does, a minute after the start.
            sleep(Duration::from_secs(if restarts { 5 } else { 65 })).await;
            client.produce_value(TOPIC, "third").await;
            cluster.wait_until_settled().await;
            assert_eq!(cluster.committed_values(victim), ["first", "second", "third"]);
            assert!(cluster.first_partition(TOPIC).leader_epoch.0 > 0);
            cluster
                .wait_until("the damaged copy is gone", |it| {
                    it.nodes[&victim]
                        .disk
                        .list(Path::new("/"))
                        .unwrap()
                        .iter()
                        .all(|name| !name.ends_with("-damaged"))
                })
                .await;
        }
    });
}

#[test]
fn the_only_in_sync_replica_keeps_its_damaged_log() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[1]).await;
        let disk = &cluster.nodes[&1].disk;
        disk.open(Path::new(SEGMENT)).unwrap().write_at(b"rot", &[], 66).unwrap();
        let before = disk.read(Path::new(SEGMENT)).unwrap().unwrap();
        sleep(Duration::from_secs(65)).await;
        client.produce_value(TOPIC, "second").await;
        assert!(cluster.view(1).unwrap().local_partition(TOPIC, 0).unwrap().is_damaged());
        assert!(disk.read(Path::new(SEGMENT)).unwrap().unwrap().starts_with(&before));
    });
}

#[test]
fn replicas_that_all_find_damage_at_once_still_get_a_leader() {
    for_seeds(3, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        client.produce_value(TOPIC, "second").await;
        for node in cluster.node_ids() {
            cluster.nodes[&node].disk.open(Path::new(SEGMENT)).unwrap().write_at(b"rot", &[], 66).unwrap();
            cluster
                .view(node)
                .unwrap()
                .local_partition(TOPIC, 0)
                .unwrap()
                .log()
                .scrub(Offset(0), 1000)
                .unwrap();
        }
        sleep(Duration::from_secs(20)).await;
        let leader = cluster.first_partition(TOPIC).leader.0;
        assert_eq!(
            cluster
                .view(leader)
                .unwrap()
                .leader_partition(TOPIC, 0)
                .unwrap()
                .offsets()
                .unwrap()
                .log_end_offset,
            Offset(2)
        );
    });
}

#[test]
fn a_node_whose_disk_fails_during_its_start_exits_and_does_not_hang() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 0, &[]);
        for good_operations in 0..4 {
            cluster.start(1).await;
            cluster.nodes[&1].disk.fail_after(good_operations);
            cluster.wait_until("the node has a fatal error", |it| it.fatal_error(1).is_some()).await;
            cluster.kill(1);
            cluster.start_all().await;
            cluster.shut_down(1).await;
        }
    });
}

#[test]
fn delete_records_waits_until_a_follower_with_a_full_disk_has_stored_the_new_log_start_offset() {
    for_seeds(3, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        client.produce_value(TOPIC, "second").await;
        cluster.wait_until_settled().await;
        cluster.space_limits[&2].fill_after(0);
        assert_eq!(client.delete_records_at(1, PARTITION, Offset(1)).await, Err(ErrorCode::RequestTimedOut));

        cluster.space_limits[&2].free_space();
        while client.delete_records_at(1, PARTITION, Offset(1)).await != Ok(Offset(1)) {}
        let replica = cluster.view(2).unwrap().local_partition(TOPIC, 0).unwrap().clone();
        let store = LogStore::new(Arc::new(cluster.nodes[&2].disk.after_power_cut(0)), 4, Limit::unlimited());
        store.open_data_dir(std::path::Path::new("/")).unwrap();
        let log = Log::open(&store, "/topic-0".into(), replica.topic_id, replica.config()).unwrap();
        assert_eq!(log.offsets().unwrap().log_start_offset, Offset(1));
    });
}

#[test]
fn a_replica_comes_back_in_a_new_leader_epoch_once_its_disk_works_again() {
    for_seeds(3, async || {
        for replicas in [&[4][..], &[4, 1, 2], &[1, 4, 2]] {
            let (cluster, mut client) = cluster_with_first_record(3, 1, replicas).await;
            let epoch = cluster.first_partition(TOPIC).leader_epoch;
            let disk = &cluster.nodes[&4].disk;
            disk.fail_after(0);
            let batch = single_record_batch(BatchHeader::PLAIN, "", "second");
            let _may_fail = client.produce(PARTITION, &batch, -1).await;
            sleep(Duration::from_secs(30)).await;
            assert_eq!(cluster.offline_logs(4), 1);

            disk.stop_failing();
            cluster.wait_until("the log is open again", |it| it.offline_logs(4) == 0).await;
            client.produce_value(TOPIC, "third").await;
            cluster.wait_until_settled().await;
            assert!(cluster.first_partition(TOPIC).leader_epoch > epoch);
            let expected =
                if replicas[0] == 4 { &["first", "third"][..] } else { &["first", "second", "third"] };
            assert_eq!(cluster.committed_values(4), expected);
        }
    });
}

#[test]
fn a_replica_whose_files_were_removed_does_not_come_back_empty() {
    for_seeds(1, async || {
        let (cluster, mut client) = cluster_with_first_record(1, 1, &[2]).await;
        let disk = &cluster.nodes[&2].disk;
        disk.remove(Path::new(SEGMENT)).unwrap();
        disk.fail_after(0);
        let batch = single_record_batch(BatchHeader::PLAIN, "", "second");
        assert_eq!(client.produce(PARTITION, &batch, -1).await, Err(ErrorCode::KafkaStorageError));
        disk.stop_failing();
        sleep(Duration::from_secs(100)).await;
        assert_eq!(client.produce_at(2, PARTITION, &batch, -1).await, Err(ErrorCode::KafkaStorageError));
    });
}

#[test]
fn a_leftover_in_the_other_log_directory_never_takes_a_replicas_place() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 0, &[]);
        cluster.add_second_log_dir();
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &[1], &[]).await;
        client.produce_value(TOPIC, "first").await;
        let has_replica = |cluster: &SimCluster, dir: &str| {
            cluster.view(1).unwrap().local_partition(TOPIC, 0).unwrap().log_dir().path == Path::new(dir)
        };
        assert!(has_replica(&cluster, LOG_DIRS[0]));
        let leftover = Path::new(LOG_DIRS[1]).join("topic-0");

        cluster.shut_down(1).await;
        cluster.nodes[&1].disk.create_dir(&leftover).unwrap();
        cluster.start_all().await;
        assert!(has_replica(&cluster, LOG_DIRS[0]));

        cluster.nodes[&1].disk.create_dir(&leftover).unwrap();
        cluster.move_replicas(1, &[PARTITION], LOG_DIRS[1]);
        cluster.wait_until("the replica has moved", |it| has_replica(it, LOG_DIRS[1])).await;
        let names = cluster.nodes[&1].disk.list(Path::new(LOG_DIRS[1])).unwrap();
        assert_eq!(names.iter().filter(|name| name.ends_with("-stray")).count(), 2);
        assert_eq!(cluster.committed_values(1), ["first"]);
    });
}
