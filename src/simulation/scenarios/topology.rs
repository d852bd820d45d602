//! Scenarios of changing which nodes hold and lead partitions: leadership after a restart, draining, removing,
//! throttled moves and automatic balancing.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{TOPIC, cluster_with_first_record, for_seeds};
use crate::config::{DRAINED_NODES, REASSIGNMENT_RATE, REMOVING_NODES};
use crate::metadata::PartitionState;
use crate::records::BatchHeader;
use crate::simulation::batches::single_record_batch;
use crate::simulation::client::Placement;
use crate::simulation::cluster::SimCluster;
use crate::simulation::topics::PartitionId;
use crate::types::NodeId;

impl SimCluster {
    fn partitions(&self) -> Vec<PartitionState> {
        self.latest_image().topics.values().flat_map(|topic| topic.partitions.iter().cloned()).collect()
    }

    /// How many replicas each broker has that has any, once the moves in progress have ended.
    fn replica_counts(&self) -> BTreeMap<i32, usize> {
        let mut counts = BTreeMap::new();
        for node in self.partitions().iter().flat_map(PartitionState::target_replicas) {
            *counts.entry(node.0).or_default() += 1;
        }
        counts
    }

    fn is_moving(&self) -> bool {
        self.partitions().iter().any(PartitionState::is_reassigning)
    }

    fn voter_ids(&self) -> Vec<i32> {
        let quorum = self.active_controller().and_then(|id| self.quorum(id));
        quorum
            .iter()
            .flat_map(|it| it.membership().voter_ids().collect::<Vec<_>>())
            .map(|it| it.node.0)
            .collect()
    }
}

#[test]
fn leadership_returns_within_seconds_of_a_restart() {
    for_seeds(2, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 0, &[2, 3, 1]).await;
        cluster.shut_down(2).await;
        assert_eq!(cluster.first_partition(TOPIC).leader, NodeId(3));
        cluster.start_all().await;
        sleep(Duration::from_secs(6)).await;
        assert_eq!(cluster.first_partition(TOPIC).leader, NodeId(2));
    });
}

#[test]
fn a_drained_node_leads_nothing_that_another_can_even_after_a_restart() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1]).await;
        client.create_topic_with("before", Placement::ByController { partitions: 6 }, &[]).await;
        let node = cluster.active_controller().unwrap();
        let leads_shared = |it: &SimCluster| {
            it.partitions().iter().any(|state| state.leader.0 == node && state.replicas.len() > 1)
        };
        client.set_cluster_default(DRAINED_NODES, Some(&node.to_string())).await;
        let is_drained =
            |it: &SimCluster| !leads_shared(it) && it.active_controller().is_some_and(|id| id != node);
        cluster.wait_until("the node is drained", is_drained).await;

        cluster.shut_down(node).await;
        cluster.start_all().await;
        client.create_topic_with("after", Placement::ByController { partitions: 6 }, &[]).await;
        assert!(is_drained(&cluster));
        sleep(Duration::from_secs(20)).await;
        assert!(is_drained(&cluster));
        client.produce_value(TOPIC, "the only replica still leads").await;

        client.set_cluster_default(DRAINED_NODES, None).await;
        cluster.wait_until("the node leads again", leads_shared).await;
    });
}

#[test]
fn a_removed_node_loses_its_replicas_and_its_vote_and_is_refused_whether_it_runs_or_not() {
    for_seeds(3, async || {
        for is_dead in [false, true] {
            let (mut cluster, mut client) = cluster_with_first_record(3, 1, &[1, 2, 3]).await;
            client.create_topic_with("more", Placement::ByController { partitions: 8 }, &[]).await;
            let node = cluster.active_controller().unwrap();
            if is_dead {
                cluster.kill(node);
            }
            client.set_cluster_default(REMOVING_NODES, Some(&node.to_string())).await;
            let is_gone = |it: &SimCluster| !it.latest_image().brokers.contains_key(&NodeId(node));
            cluster.wait_until("the node is unregistered", is_gone).await;

            assert!(
                cluster.partitions().iter().all(|it| it.isr.len() == 3 && !it.is_hosted_by(NodeId(node)))
            );
            assert_eq!(cluster.voter_ids(), Vec::from_iter((1..=3).filter(|id| *id != node)));
            assert_eq!(cluster.cluster_default(REMOVING_NODES), None);
            cluster.start(node).await;
            cluster.wait_until("the node exits", |it| it.fatal_error(node).is_some()).await;
            assert!(cluster.fatal_error(node).unwrap().contains("was removed"));
            assert!(is_gone(&cluster));

            cluster.wipe_disk(node);
            cluster.start_all().await;
            client.produce_value(TOPIC, "second").await;
            cluster.wait_until_settled().await;
            assert_eq!(cluster.committed_values(4), ["first", "second"]);
        }
    });
}

#[test]
fn a_removal_waits_for_a_broker_that_can_take_the_replicas() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(3, 1, &[]);
        let fourth = cluster.nodes.remove(&4).unwrap();
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic(TOPIC, &[1, 2, 3], &[]).await;
        client.set_cluster_default(REMOVING_NODES, Some("3")).await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!((cluster.first_partition(TOPIC).isr.len(), cluster.voter_ids().len()), (3, 3));
        cluster.start_on(4, &fourth).await;
        cluster.wait_until("node 3 is gone", |it| !it.latest_image().brokers.contains_key(&NodeId(3))).await;
    });
}

/// Moves 200 partitions of 20 kB each at 200 kB/s, while half as much is written to them.
#[test]
fn many_small_throttled_moves_end_under_load_at_about_the_rate() {
    for_seeds(1, async || {
        let cluster = SimCluster::new(1, 1, &[]);
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic_with(TOPIC, Placement::Manual(&vec![vec![1]; 200]), &[]).await;
        let partitions = (0..200).map(|index| PartitionId { topic: TOPIC, index });
        let batch = |bytes| single_record_batch(BatchHeader::PLAIN, "key", &"x".repeat(bytes));
        for partition in partitions.clone().cycle().take(800) {
            client.produce(partition, &batch(5000), 1).await.unwrap();
        }
        client.set_cluster_default(REASSIGNMENT_RATE, Some("200000")).await;
        let began = Instant::now();
        for partition in partitions.clone() {
            client.reassign(partition, Some(&[2])).await.unwrap();
        }
        for partition in partitions.cycle() {
            if !cluster.is_moving() {
                break;
            }
            assert!(began.elapsed() < Duration::from_secs(40), "the moves starve");
            let _may_have_moved = client.produce(partition, &batch(2000), 1).await;
            sleep(Duration::from_millis(15)).await;
        }
        assert!(began.elapsed() > Duration::from_secs(18), "the throttle has no effect");
        cluster
            .wait_until("the throttle is lifted", |it| it.cluster_default(REASSIGNMENT_RATE).is_none())
            .await;
    });
}

#[test]
fn automatic_balancing_fills_a_new_broker_ignores_a_restart_and_replaces_a_dead_broker() {
    for_seeds(2, async || {
        let settings = [("auto.balance.enable", "true"), ("auto.balance.dead.broker.timeout.ms", "60000")];
        let mut cluster = SimCluster::new(3, 1, &settings);
        let fourth = cluster.nodes.remove(&4).unwrap();
        cluster.start_all().await;
        let mut client = cluster.client();
        client.create_topic_with(TOPIC, Placement::ByController { partitions: 12 }, &[]).await;
        client.produce_value(TOPIC, "first").await;

        cluster.nodes.insert(4, fourth);
        cluster.start(4).await;
        let is_even = |it: &SimCluster| {
            it.replica_counts() == [(1, 9), (2, 9), (3, 9), (4, 9)].into() && !it.is_moving()
        };
        cluster.wait_until("the replicas are spread", is_even).await;

        let assignment =
            |it: &SimCluster| Vec::from_iter(it.partitions().into_iter().map(|state| state.replicas));
        let before = assignment(&cluster);
        cluster.kill(2);
        sleep(Duration::from_secs(50)).await;
        cluster.start_all().await;
        sleep(Duration::from_secs(90)).await;
        assert_eq!(assignment(&cluster), before);

        cluster.kill(2);
        let is_replaced =
            |it: &SimCluster| it.replica_counts() == [(1, 12), (3, 12), (4, 12)].into() && !it.is_moving();
        cluster.wait_until("the dead broker's replicas are replaced", is_replaced).await;
        cluster.start(2).await;
        cluster.wait_until("the broker has its share again", is_even).await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(cluster.first_partition(TOPIC).leader.0), ["first"]);
    });
}

#[test]
fn nothing_is_balanced_unless_asked() {
    for_seeds(1, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 1, &[1, 2, 3]).await;
        cluster.kill(3);
        sleep(Duration::from_secs(1000)).await;
        assert_eq!(cluster.replica_counts(), [(1, 1), (2, 1), (3, 1)].into());
    });
}
