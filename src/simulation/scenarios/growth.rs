//! Scenarios of a large cluster: many brokers, and decisions that change many partitions at once.

use super::{TOPIC, for_seeds};
use crate::simulation::client::Placement;
use crate::simulation::cluster::SimCluster;
use crate::types::NodeId;

/// Starts three voters and `brokers` more brokers, and waits until [`TOPIC`] holds the record "first".
async fn cluster_with_partitions(brokers: i32, partitions: i32) -> SimCluster {
    let cluster = SimCluster::new(3, brokers, &[]);
    cluster.start_all().await;
    let mut client = cluster.client();
    client.create_topic_with(TOPIC, Placement::ByController { partitions }, &[]).await;
    client.produce_value(TOPIC, "first").await;
    cluster.wait_until_settled().await;
    cluster
}

/// Kills `victim`, and waits until every other node has seen each partition go on without it.
async fn fail_over(cluster: &mut SimCluster, victim: i32) {
    cluster.kill(victim);
    let has_failed_over = |cluster: &SimCluster| {
        cluster.node_ids().into_iter().filter_map(|id| cluster.view(id)).all(|view| {
            view.image.topics[TOPIC].partitions.iter().all(|state| {
                state.leader != NodeId::NONE
                    && !state.isr.contains(&NodeId(victim))
                    && !state.awaits_elr_release()
            })
        })
    };
    cluster.wait_until("every partition has failed over", has_failed_over).await;
}

#[test]
fn a_hundred_brokers_form_a_cluster_and_survive_the_kill_of_the_active_controller() {
    for_seeds(1, async || {
        let mut cluster = cluster_with_partitions(97, 200).await;
        let before = cluster.latest_image();
        let victim = cluster.active_controller().unwrap();
        fail_over(&mut cluster, victim).await;

        let after = cluster.latest_image();
        let old_states = &before.topics[TOPIC].partitions;
        let changed = Vec::from_iter(after.topics[TOPIC].partitions.changed_since(old_states));
        let hosted = (0..old_states.len()).filter(|index| old_states[*index].is_hosted_by(NodeId(victim)));
        assert_eq!(changed, Vec::from_iter(hosted));
        assert_eq!(after.brokers.values().filter(|broker| broker.is_unfenced()).count(), 99);

        cluster.client().produce_value(TOPIC, "second").await;
        cluster.start_all().await;
    });
}

#[test]
fn every_node_follows_a_failover_of_many_partitions_and_replays_it_after_a_restart() {
    for_seeds(2, async || {
        let mut cluster = cluster_with_partitions(0, 300).await;
        let victim = cluster.active_controller().unwrap();
        fail_over(&mut cluster, victim).await;
        cluster.client().produce_value(TOPIC, "second").await;
        cluster.start_all().await;
        for id in cluster.node_ids() {
            cluster.kill(id);
        }
        cluster.start_all().await;
        cluster.wait_until_settled().await;
        for id in cluster.node_ids() {
            assert_eq!(cluster.committed_values(id), ["first", "second"]);
        }
    });
}
