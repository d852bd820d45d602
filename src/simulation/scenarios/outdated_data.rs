//! Scenarios of data that is out of date: copies of disks that are restored or started beside their nodes,
//! and replicas that return after an unclean election or after missing a tombstone.

use std::path::Path;
use std::time::Duration;

use tokio::time::sleep;

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::platform::{Disk, Now};
use crate::quorum::QuorumError;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels};
use crate::simulation::client::SimClient;
use crate::simulation::cluster::SimCluster;
use crate::simulation::disk_copies::{DOUBLE_MACHINES, DRILL_MACHINES};
use crate::simulation::network::{CLIENT_MACHINE, SimTransport};
use crate::types::NodeId;

impl SimCluster {
    /// Whether the node has truncated committed records, and saved them in a `-truncated` directory.
    fn has_truncated_dir(&self, node: i32) -> bool {
        self.nodes[&node].disk.list(Path::new("/")).unwrap().iter().any(|name| name.ends_with("-truncated"))
    }

    /// A client that has only `machines` as its bootstrap servers.
    fn client_of(&self, machines: Vec<i32>) -> SimClient {
        let dialer =
            SimTransport { network: self.network.clone(), from: CLIENT_MACHINE, ended: Default::default() };
        SimClient::new(dialer, machines)
    }

    fn client_of_drill(&self) -> SimClient {
        self.client_of(self.node_ids().iter().map(|id| DRILL_MACHINES + id).collect())
    }
}

#[test]
fn a_drill_on_copies_forms_a_cluster_of_its_own() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        cluster.node_ids().into_iter().for_each(|id| cluster.kill(id));
        let copies: Vec<_> = cluster.node_ids().into_iter().map(|id| cluster.copy_disk(id)).collect();
        cluster.start_all().await;
        client.produce_value(TOPIC, "second").await;
        cluster.wait_until_settled().await;
        let before = cluster.latest_image().index;

        cluster.start_drill(&copies).await;
        cluster.client_of_drill().create_topic("only-in-the-drill", &[], &[]).await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(cluster.latest_image().index, before);
        for id in cluster.node_ids() {
            assert_eq!(cluster.committed_values(id), ["first", "second"]);
            assert_eq!(cluster.committed_values(DRILL_MACHINES + id), ["first"]);
        }
    });
}

#[test]
fn a_node_that_is_started_twice_is_told_so_and_changes_nothing() {
    for_seeds(2, async || {
        let (cluster, _) = cluster_with_first_record(3, 1, &[1, 2, 4]).await;
        sleep(Duration::from_secs(2)).await;
        let before = cluster.latest_image().index;
        for id in cluster.node_ids() {
            cluster.start_double(&cluster.copy_disk(id)).await;
        }
        let all_have_exited =
            |it: &SimCluster| it.node_ids().iter().all(|id| it.fatal_error(DOUBLE_MACHINES + id).is_some());
        cluster.wait_until("each double has a fatal error", all_have_exited).await;
        assert!(cluster.is_healthy() && cluster.latest_image().index == before);
    });
}

#[test]
fn a_double_does_not_replace_a_broker_whose_heartbeats_are_late() {
    for_seeds(2, async || {
        let cluster = SimCluster::new(1, 1, &[("broker.session.timeout.ms", "9000")]);
        cluster.start_all().await;
        let registration = || cluster.latest_image().brokers[&NodeId(2)].clone();
        let before = registration();
        cluster.start_double(&cluster.copy_disk(2)).await;
        cluster.network.lock().cut_links.insert((1, 2));
        sleep(Duration::from_secs(6)).await;
        cluster.restore_network();
        cluster
            .wait_until("the double has a fatal error", |it| it.fatal_error(DOUBLE_MACHINES + 2).is_some())
            .await;
        assert_eq!((registration(), cluster.fatal_error(2)), (before, None));
    });
}

#[test]
fn an_old_disk_counts_as_empty_even_if_it_is_the_only_one_to_return() {
    for_seeds(3, async || {
        let mut cluster = SimCluster::new(1, 2, &[("min.insync.replicas", "2")]);
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &[2, 3], &[]).await;
        client.produce_value(TOPIC, "first").await;
        let old = cluster.copy_disk(2);
        client.produce_value(TOPIC, "second").await;
        cluster.shut_down(3).await;
        cluster.shut_down(2).await;
        cluster.restore_disk(&old);
        cluster.start(2).await;
        cluster.wait_until("node 2 finds its disk outdated", |it| it.outdated_node() == Some(2)).await;
        cluster.restart_outdated().await;
        sleep(Duration::from_secs(20)).await;
        cluster.recover().await;
        cluster.wait_until_settled().await;
        assert_eq!([2, 3].map(|id| cluster.committed_values(id)), [["first", "second"]; 2]);
    });
}

#[test]
fn a_voter_that_has_applied_what_the_restored_voters_lack_stops_and_keeps_it() {
    // The new quorum leader sends node 3 log entries in the first case, and a snapshot in the second.
    for (snapshot_bytes, changes_since_restore) in [("1000000", 1), ("1", 15)] {
        for_seeds(2, async || {
            let settings = [("metadata.log.max.record.bytes.between.snapshots", snapshot_bytes)];
            let mut cluster = SimCluster::new(3, 0, &settings);
            cluster.start_all().await;
            let old = [1, 2].map(|id| cluster.copy_disk(id));
            for number in 0..50 {
                cluster.client().create_topic(&format!("newer-{number}"), &[3], &[]).await;
            }
            let has_newer =
                |it: &SimCluster| it.quorum(3).unwrap().image().partition("newer-49", 0).is_some();
            cluster.wait_until("node 3 has the newer topics", has_newer).await;

            cluster.isolate(3);
            old.iter().for_each(|snapshot| cluster.restore_disk(snapshot));
            cluster.start(1).await;
            cluster.start(2).await;
            for number in 0..changes_since_restore {
                cluster.client_of(vec![1, 2]).create_topic(&format!("other-{number}"), &[1], &[]).await;
            }
            cluster.restore_network();
            cluster.wait_until("node 3 has a fatal error", |it| it.fatal_error(3).is_some()).await;
            assert_eq!(cluster.fatal_error(3), Some(QuorumError::DivergedDirectory.to_string()));
            sleep(Duration::from_secs(5)).await;
            assert!(has_newer(&cluster));
            assert_eq!([1, 2].map(|id| cluster.fatal_error(id)), [None, None]);
        });
    }
}

#[test]
fn an_unclean_election_keeps_the_committed_records_that_it_truncates() {
    for_seeds(1, async || {
        let cluster = &mut SimCluster::new(
            1,
            2,
            &[("unclean.leader.election.enable", "true"), ("min.insync.replicas", "1")],
        );
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &[2, 3], &[]).await;
        client.produce_value(TOPIC, "first").await;
        cluster.shut_down(3).await;
        client.produce_value(TOPIC, "lost").await;
        cluster.shut_down(2).await;
        cluster.start(3).await;
        client.produce_value(TOPIC, "second").await;
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(2), ["first", "second"]);
        assert_eq!([2, 3].map(|id| cluster.has_truncated_dir(id)), [true, false]);
    });
}

#[test]
fn a_replica_that_missed_a_tombstone_does_not_keep_the_deleted_record() {
    for_seeds(2, async || {
        let cluster = &mut SimCluster::new(3, 0, &[("log.cleaner.backoff.ms", "1000")]);
        cluster.start_all().await;
        let mut client = cluster.client();
        let settings = [
            ("cleanup.policy", "compact"),
            ("delete.retention.ms", "1000"),
            ("segment.ms", "1000"),
            ("min.cleanable.dirty.ratio", "0"),
        ];
        client.create_topic(TOPIC, &[1, 2, 3], &settings).await;
        client.produce_value(TOPIC, "deleted").await;
        cluster.wait_until_settled().await;
        cluster.shut_down(3).await;

        let mut tombstone = BatchBuilder::new(BatchHeader::PLAIN);
        tombstone.add(Now::wall_ms(), Some(b"deleted"), None);
        let tombstone = tombstone.finish(CompressionLevels::default());
        client.retry(async |client| client.produce(PARTITION, &tombstone, -1).await).await.unwrap();
        while cluster.committed_values(1).iter().any(|value| value != "kept") {
            sleep(Duration::from_secs(2)).await;
            client.produce_value(TOPIC, "kept").await;
        }
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert!(cluster.first_partition(TOPIC).isr.contains(&NodeId(3)) && !cluster.has_truncated_dir(3));
        assert!(
            cluster.committed_values(3).iter().all(|value| value == "kept"),
            "{:?}",
            cluster.committed_values(3)
        );
    });
}
