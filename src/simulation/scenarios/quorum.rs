//! Scenarios of the metadata quorum: forming a cluster, changing its voters, replacing their disks, and
//! finding the active controller.

use std::time::Duration;

use kafka_protocol::messages::DescribeQuorumRequest;
use tokio::time::sleep;

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::protocol::ErrorCode;
use crate::simulation::cluster::SimCluster;
use crate::types::NodeId;

#[test]
fn a_quorum_follower_that_returns_causes_no_election() {
    for_seeds(3, async || {
        let (cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        let leader = cluster.active_controller().unwrap();
        let term = *cluster.quorum(leader).unwrap().term.borrow();
        cluster.isolate(leader % 3 + 1);
        sleep(Duration::from_secs(20)).await;
        cluster.start_all().await;
        assert_eq!(*cluster.quorum(leader).unwrap().term.borrow(), term);
    });
}

#[test]
fn a_voter_keeps_its_vote_if_another_has_just_died() {
    for_seeds(3, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        let leader = cluster.active_controller().unwrap();
        let (dead, leaving) = (leader % 3 + 1, (leader + 1) % 3 + 1);
        cluster.cut_power(dead, 0);
        let leaving = cluster.quorum(leaving).unwrap().member;
        let refusal = cluster.quorum(leader).unwrap().remove_voter(leaving).await.unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidRequest);
        assert_eq!(cluster.quorum(leader).unwrap().status().voters, 3);
    });
}

#[test]
fn a_cluster_forms_only_when_every_voter_has_responded() {
    for_seeds(3, async || {
        let cluster = SimCluster::new(3, 0, &[]);
        cluster.start(1).await;
        cluster.start(2).await;
        sleep(Duration::from_secs(15)).await;
        cluster.network.lock().unresolvable.insert(3);
        cluster.start(3).await;
        sleep(Duration::from_secs(15)).await;
        assert_eq!((cluster.active_controller(), cluster.quorum(1).unwrap().high_watermark()), (None, 0));
        cluster.network.lock().unresolvable.clear();
        // The first topic gets three replicas, even if it is requested before all brokers have registered.
        cluster.client().create_topic(TOPIC, &[], &[]).await;
        assert_eq!(cluster.first_partition(TOPIC).replicas.len(), 3);
    });
}

#[test]
fn two_empty_disks_neither_form_a_cluster_nor_outvote_the_third() {
    for_seeds(3, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        let cluster_id = cluster.latest_image().cluster_id;
        let old_disk = cluster.nodes[&1].disk.clone();
        cluster.kill(3);
        for id in [1, 2] {
            cluster.wipe_disk(id);
        }
        for id in [1, 2, 3] {
            cluster.start(id).await;
            sleep(Duration::from_secs(20)).await;
            assert_eq!(cluster.active_controller(), None);
        }
        // With its old disk back, node 1 forms a majority with node 3. Node 2 then joins with its empty disk.
        cluster.kill(1);
        cluster.nodes.get_mut(&1).unwrap().disk = old_disk.after_kill();
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.latest_image().cluster_id, cluster_id);
        assert_eq!(cluster.committed_values(2), ["first"]);
    });
}

#[test]
fn a_node_from_another_cluster_is_refused_whatever_it_was_there() {
    for_seeds(1, async || {
        // The disk of node `theirs`, from a cluster with `voters` voters, goes into node `ours` of this
        // cluster.
        for (voters, theirs, ours) in [(3, 3, 3), (1, 1, 1), (3, 4, 4)] {
            let (mut other, _) = cluster_with_first_record(voters, 1, &[]).await;
            other.kill(theirs);
            let (mut cluster, mut client) = cluster_with_first_record(3, 1, &[1, 2, 3]).await;
            cluster.kill(ours);
            cluster.nodes.get_mut(&ours).unwrap().disk = other.nodes[&theirs].disk.clone();
            cluster.start(ours).await;
            cluster
                .wait_until("the node with the foreign disk has a fatal error", |it| {
                    it.fatal_error(ours).is_some_and(|why| why.contains("another cluster"))
                })
                .await;
            client.produce_value(TOPIC, "second").await;
            assert!(!cluster.view(ours).unwrap().is_unfenced());
            assert!(cluster.node_ids().into_iter().all(|id| id == ours || cluster.fatal_error(id).is_none()));
        }
    });
}

#[test]
fn one_node_grows_into_three_and_can_then_be_lost() {
    for_seeds(5, async || {
        let mut alone = SimCluster::new(1, 0, &[("listeners", "PLAINTEXT://n1:9092")]);
        let mut cluster = SimCluster::new(3, 0, &[]);
        alone.start_all().await;
        alone.client().create_topic(TOPIC, &[], &[]).await;
        alone.client().produce_value(TOPIC, "first").await;
        alone.shut_down(1).await;
        cluster.nodes.get_mut(&1).unwrap().disk = alone.nodes[&1].disk.clone();
        cluster.start_all().await;
        let mut client = cluster.client();
        client.retry(async |client| client.reassign(PARTITION, Some(&[1, 2, 3])).await).await.unwrap();
        cluster.wait_until_settled().await;
        cluster.wipe_disk(1);
        client.produce_value(TOPIC, "second").await;
        cluster.heal().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(1), ["first", "second"]);
    });
}

#[test]
fn with_bootstrap_servers_a_controller_votes_only_once_it_is_added() {
    for_seeds(3, async || {
        let mut cluster = SimCluster::new(4, 0, &[("controller.quorum.voters", "")]);
        for id in cluster.node_ids() {
            cluster.set_setting(id, "controller.quorum.bootstrap.servers", "n1:9093,n2:9093,n3:9093");
        }
        cluster.start_all().await;
        let voters = |cluster: &SimCluster| {
            let members = cluster.quorum(cluster.active_controller()?)?.progress();
            Some(members.iter().filter(|it| it.is_voter).map(|it| it.member.node.0).collect::<Vec<_>>())
        };
        assert_eq!(voters(&cluster), Some(vec![1, 2, 3]));
        let leader = cluster.active_controller().unwrap();
        let newcomer = cluster.quorum(4).unwrap().member;
        let quorum = cluster.quorum(leader).unwrap();
        quorum.add_voter(newcomer, Duration::from_secs(10)).await.unwrap();
        assert_eq!(
            quorum.add_voter(newcomer, Duration::ZERO).await.unwrap_err().code,
            ErrorCode::DuplicateVoter
        );
        quorum.remove_voter(quorum.member).await.unwrap();
        cluster
            .wait_until("the three remaining voters have a new leader", |it| {
                it.active_controller() != Some(leader) && voters(it).is_some_and(|it| it.len() == 3)
            })
            .await;

        // The removed voter stays a member while it runs. Once it has shut down, the quorum forgets it.
        cluster.shut_down(leader).await;
        cluster
            .wait_until("the quorum has forgotten the removed voter", |it| {
                it.active_controller().is_some_and(|id| it.quorum(id).unwrap().progress().len() == 3)
            })
            .await;
    });
}

#[test]
fn a_sole_voter_stays_in_charge_when_its_learner_is_gone() {
    for_seeds(1, async || {
        let settings = [("controller.quorum.voters", ""), ("controller.quorum.bootstrap.servers", "n1:9093")];
        let mut cluster = SimCluster::new(2, 0, &settings);
        cluster.start_all().await;
        cluster
            .wait_until("node 2 has joined as a learner", |it| it.quorum(1).unwrap().progress().len() == 2)
            .await;
        cluster.kill(2);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.active_controller(), Some(1));
    });
}

#[test]
fn a_cluster_outlives_the_disk_of_its_only_bootstrap_server() {
    for_seeds(2, async || {
        let settings = [
            ("controller.quorum.voters", ""),
            ("controller.quorum.bootstrap.servers", "n1:9093"),
            ("controller.quorum.auto.join.enable", "true"),
        ];
        let mut cluster = SimCluster::new(3, 0, &settings);
        cluster.start_all().await;
        cluster
            .wait_until("all three nodes are voters", |it| {
                it.quorum(3).unwrap().progress().iter().filter(|it| it.is_voter).count() == 3
            })
            .await;
        let cluster_id = cluster.latest_image().cluster_id;
        cluster.wipe_disk(1);
        cluster.start(1).await;
        sleep(Duration::from_secs(20)).await;
        for node in [2, 3] {
            let view = cluster.view(node).unwrap();
            assert_eq!(cluster.fatal_error(node), None);
            assert_eq!(view.image.cluster_id, cluster_id);
            assert!(view.is_unfenced());
        }
    });
}

#[test]
fn a_request_that_was_forwarded_to_a_frozen_controller_gets_a_response_from_either_survivor() {
    for_seeds(2, async || {
        let (cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
        let frozen = cluster.active_controller().unwrap();
        cluster.freeze(frozen);
        client.timeout = Duration::from_secs(8);
        let request = DescribeQuorumRequest::default();
        let (first, second) = tokio::join!(
            client.call(frozen % 3 + 1, 2, &request),
            client.call((frozen + 1) % 3 + 1, 2, &request)
        );
        assert!(first.is_ok() && second.is_ok());
    });
}

#[test]
fn a_broker_with_a_new_disk_waits_for_its_old_session_through_an_outage_of_the_quorum() {
    for_seeds(1, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 1, &[]).await;
        (1..=3).for_each(|id| cluster.kill(id));
        cluster.wipe_disk(4);
        cluster.heal().await;
        cluster.wait_until("there is a controller", |it| it.active_controller().is_some()).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.view(4).unwrap().broker_epoch, None);
        (1..=3).for_each(|id| cluster.kill(id));
        sleep(Duration::from_secs(40)).await;
        cluster.start_all().await;
        assert_eq!(cluster.fatal_error(4), None);
    });
}

#[test]
fn a_broker_finds_an_active_controller_that_it_has_never_heard_of() {
    for_seeds(2, async || {
        let settings = [("controller.quorum.voters", ""), ("controller.quorum.bootstrap.servers", "n1:9093")];
        let cluster = SimCluster::new(2, 1, &settings);
        cluster.start_all().await;
        let quorum = cluster.quorum(1).unwrap();
        quorum.add_voter(cluster.quorum(2).unwrap().member, Duration::from_secs(10)).await.unwrap();
        quorum.remove_voter(quorum.member).await.unwrap();
        cluster.wait_until("the newcomer leads", |it| it.active_controller() == Some(2)).await;
        sleep(Duration::from_secs(20)).await;
        assert!(cluster.quorum(2).unwrap().image().unfenced_broker(NodeId(3)).is_some());
    });
}
