//! Particular stories, with default settings unless they say otherwise. Their times are the simulated clock's.

use std::time::Duration;

use kafka_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestTopic;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use tokio::time::{Instant, sleep};

use super::audit::committed;
use super::client::{Client, batch, outcome};
use super::cluster::Cluster;
use crate::platform::sim;
use crate::protocol::{ErrorCode, text};
use crate::records::Header;
use crate::types::{NodeId, Offset, Producer};

pub(super) const TOPIC: &str = "topic";

pub(super) fn for_seeds(count: u64, story: impl AsyncFn()) {
    let _log = std::env::var_os("OTTLA_TEST_LOG").map(|_| super::cluster::print_logs());
    (0..count).for_each(|seed| sim::run(seed, None, story()));
}

/// A healthy cluster whose topic holds the record "first".
pub(super) async fn running(voters: i32, brokers: i32, replicas: &[i32]) -> (Cluster, Client) {
    let cluster = Cluster::new(voters, brokers, &[]);
    cluster.start_all().await;
    let mut client = cluster.client();
    client.create_topic(TOPIC, replicas, &[]).await;
    client.write(TOPIC, "first").await;
    (cluster, client)
}

impl Cluster {
    pub(super) fn values(&self, node: i32) -> Vec<String> {
        committed(self.view(node).unwrap().replica(TOPIC, 0).unwrap(), Offset(0))
            .into_values()
            .map(|it| it.value)
            .collect()
    }

    fn set(&mut self, node: i32, name: &str, value: &str) {
        self.nodes.get_mut(&node).unwrap().settings.insert(name.into(), value.into());
    }

    pub(super) async fn settle(&self) {
        self.until("the cluster has settled", Self::is_settled).await;
    }
}

#[test]
fn writes_resume_in_time_whichever_way_the_leader_fails() {
    for_seeds(5, async || {
        for (fault, is_controller) in
            ["kill", "freeze", "isolate"].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (mut cluster, mut client) = running(3, 0, &[]).await;
            let victim = (cluster.controller().unwrap() - i32::from(is_controller)) % 3 + 1;
            client.create_topic("led", &[victim, victim % 3 + 1, (victim + 1) % 3 + 1], &[]).await;
            client.timeout = Duration::from_millis(200);
            sleep(Duration::from_millis(fastrand::u64(..2000))).await;
            let began = Instant::now();
            match fault {
                "kill" => cluster.kill(victim),
                "freeze" => cluster.freeze(victim),
                _ => cluster.isolate(victim),
            }
            client.write("led", "second").await;
            let limit = Duration::from_secs(if fault == "kill" { 3 } else { 12 });
            assert!(began.elapsed() < limit, "{fault}, {is_controller}: {:?}", began.elapsed());
        }
    });
}

#[test]
fn a_stop_hands_over_the_partitions_and_the_quorum_before_it_ends() {
    for_seeds(5, async || {
        let (mut cluster, _) = running(3, 0, &[]).await;
        for _ in 0..3 {
            let stopped = cluster.controller().unwrap();
            cluster.stop(stopped).await;
            assert!(!cluster.partition(TOPIC).in_sync.contains(&NodeId(stopped)));
            let ended = Instant::now();
            cluster.until("another node is the controller", |it| it.controller().is_some()).await;
            assert!(ended.elapsed() < Duration::from_millis(500), "it took an election's timeout");
            cluster.start_all().await;
        }
    });
}

#[test]
fn a_leader_that_was_replaced_unawares_denies_no_offset_or_sequence() {
    for_seeds(1, async || {
        let (cluster, client) = running(1, 3, &[2, 3, 4]).await;
        let numbered = |base_sequence| {
            batch(Header { producer: Producer::new(1, 0), base_sequence, ..Header::PLAIN }, "key", "value")
        };
        client.produce_at(2, TOPIC, &numbered(0), -1).await.unwrap();
        let ask = async || {
            let partition = OffsetForLeaderPartition::default().with_leader_epoch(9);
            let topic =
                OffsetForLeaderTopic::default().with_topic(text(TOPIC)).with_partitions(vec![partition]);
            let ends = client
                .call(2, 4, &OffsetForLeaderEpochRequest::default().with_topics(vec![topic]))
                .await
                .unwrap();
            let topic = FetchTopic::default()
                .with_topic(text(TOPIC))
                .with_partitions(vec![FetchPartition::default().with_fetch_offset(9)]);
            let fetched =
                client.call(2, 12, &FetchRequest::default().with_topics(vec![topic])).await.unwrap();
            [
                outcome(ends.topics[0].partitions[0].error_code),
                outcome(fetched.responses[0].partitions[0].error_code),
                client.produce_at(2, TOPIC, &numbered(9), -1).await.map(drop),
            ]
        };
        assert_eq!(
            ask().await,
            [Ok(()), Err(ErrorCode::OffsetOutOfRange), Err(ErrorCode::OutOfOrderSequenceNumber)]
        );
        cluster.isolate(2);
        cluster.until("another leads", |it| it.partition(TOPIC).leader != NodeId(2)).await;
        assert_eq!(ask().await, [Err(ErrorCode::NotLeaderOrFollower); 3]);
    });
}

#[test]
fn a_follower_that_returns_causes_no_election() {
    for_seeds(3, async || {
        let (cluster, _) = running(3, 0, &[]).await;
        let leader = cluster.controller().unwrap();
        let term = *cluster.quorum(leader).unwrap().term.borrow();
        cluster.isolate(leader % 3 + 1);
        sleep(Duration::from_secs(20)).await;
        cluster.start_all().await;
        assert_eq!(*cluster.quorum(leader).unwrap().term.borrow(), term);
    });
}

#[test]
fn too_few_in_sync_replicas_refuse_acks_all_and_hold_back_the_rest() {
    for_seeds(1, async || {
        let (mut cluster, mut client) = running(1, 3, &[2, 3, 4]).await;
        let record = |value| batch(Header::PLAIN, value, value);
        cluster.freeze(3);
        cluster.kill(4);
        assert_eq!(
            client.produce_at(2, TOPIC, &record("timed out"), -1).await,
            Err(ErrorCode::RequestTimedOut)
        );
        client.timeout = Duration::from_secs(60);
        assert_eq!(
            client.produce_at(2, TOPIC, &record("waited"), -1).await,
            Err(ErrorCode::NotEnoughReplicasAfterAppend)
        );
        assert_eq!(
            client.produce_at(2, TOPIC, &record("refused"), -1).await,
            Err(ErrorCode::NotEnoughReplicas)
        );
        assert_eq!(client.produce_at(2, TOPIC, &record("acks=1"), 1).await, Ok(3));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(cluster.values(2), ["first"]);
        cluster.heal().await;
        cluster.settle().await;
        assert_eq!(cluster.values(4), ["first", "timed out", "waited", "acks=1"]);
        assert_eq!(
            client.produce_at(3, TOPIC, &record("misdirected"), -1).await,
            Err(ErrorCode::NotLeaderOrFollower)
        );
    });
}

#[test]
fn a_new_leader_reports_no_latest_offset_until_it_knows_what_is_committed() {
    for_seeds(1, async || {
        let (mut cluster, mut client) = running(1, 3, &[2, 3, 4]).await;
        client.write(TOPIC, "second").await;
        cluster.freeze(4);
        cluster.kill(2);
        cluster.until("node 3 leads", |it| it.view(3).unwrap().leader(TOPIC, 0) == Some(NodeId(3))).await;
        let topic = ListOffsetsTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(-1)]);
        let request = ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(vec![topic]);
        let latest = async |version| {
            let answer = &client.call(3, version, &request).await?.topics[0].partitions[0];
            outcome(answer.error_code).map(|()| answer.offset)
        };
        assert_eq!(
            (latest(4).await, latest(5).await),
            (Err(ErrorCode::LeaderNotAvailable), Err(ErrorCode::OffsetNotAvailable))
        );
        cluster.heal().await;
        cluster.settle().await;
        assert_eq!(latest(5).await, Ok(2));
    });
}

#[test]
fn deleted_records_are_gone_from_every_replica_also_from_one_that_was_away() {
    for_seeds(2, async || {
        let (mut cluster, mut client) = running(3, 0, &[1, 2, 3]).await;
        cluster.stop(3).await;
        for value in ["second", "third", "fourth"] {
            client.write(TOPIC, value).await;
        }
        let topic = DeleteRecordsTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![DeleteRecordsPartition::default().with_offset(3)]);
        client.timeout = Duration::from_secs(10);
        let response = client
            .call(1, 2, &DeleteRecordsRequest::default().with_timeout_ms(5000).with_topics(vec![topic]))
            .await
            .unwrap();
        assert_eq!(response.topics[0].partitions[0].low_watermark, 3);
        assert_eq!(cluster.values(2), ["fourth"]);
        cluster.heal().await;
        cluster.settle().await;
        assert_eq!(cluster.values(3), ["fourth"]);
    });
}

#[test]
fn a_cluster_forms_only_when_every_voter_has_answered() {
    for_seeds(3, async || {
        let cluster = Cluster::new(3, 0, &[]);
        cluster.start(1).await;
        cluster.start(2).await;
        sleep(Duration::from_secs(15)).await;
        cluster.network.lock().unnamed.insert(3);
        cluster.start(3).await;
        sleep(Duration::from_secs(15)).await;
        assert_eq!((cluster.controller(), cluster.quorum(1).unwrap().committed_end()), (None, 0));
        cluster.network.lock().unnamed.clear();
        // The first topic gets three replicas, however early it is asked for.
        cluster.client().create_topic(TOPIC, &[], &[]).await;
        assert_eq!(cluster.partition(TOPIC).replicas.len(), 3);
    });
}

#[test]
fn two_blank_disks_neither_form_a_cluster_nor_outvote_the_third() {
    for_seeds(3, async || {
        let (mut cluster, _) = running(3, 0, &[]).await;
        let (id, disks) = (cluster.image().cluster_id, [1, 2].map(|id| cluster.nodes[&id].disk.clone()));
        cluster.kill(3);
        for id in [1, 2] {
            cluster.wipe(id);
        }
        for id in [1, 2, 3] {
            cluster.start(id).await;
            sleep(Duration::from_secs(20)).await;
            assert_eq!(cluster.controller(), None);
        }
        // With one of the old disks back there is a majority, and the other blank one is let in.
        cluster.kill(1);
        cluster.nodes.get_mut(&1).unwrap().disk = disks[0].after_kill();
        cluster.heal().await;
        cluster.settle().await;
        assert_eq!((cluster.image().cluster_id, cluster.values(2)), (id, vec!["first".into()]));
    });
}

#[test]
fn a_node_from_another_cluster_is_refused_whatever_it_was_there() {
    for_seeds(1, async || {
        for (voters, theirs, ours) in [(3, 3, 3), (1, 1, 1), (3, 4, 4)] {
            let (mut other, _) = running(voters, 1, &[]).await;
            other.kill(theirs);
            let (mut cluster, mut client) = running(3, 1, &[1, 2, 3]).await;
            cluster.kill(ours);
            cluster.nodes.get_mut(&ours).unwrap().disk = other.nodes[&theirs].disk.clone();
            cluster.start(ours).await;
            cluster
                .until("the stranger gives up", |it| {
                    it.failure(ours).is_some_and(|why| why.contains("another cluster"))
                })
                .await;
            client.write(TOPIC, "second").await;
            assert!(!cluster.view(ours).unwrap().is_active());
            assert!(cluster.ids().into_iter().all(|id| id == ours || cluster.failure(id).is_none()));
        }
    });
}

#[test]
fn one_node_grows_into_three_and_can_then_be_lost() {
    for_seeds(5, async || {
        let (mut alone, mut cluster) =
            (Cluster::new(1, 0, &[("listeners", "PLAINTEXT://n1:9092")]), Cluster::new(3, 0, &[]));
        alone.start_all().await;
        alone.client().create_topic(TOPIC, &[], &[]).await;
        alone.client().write(TOPIC, "first").await;
        alone.stop(1).await;
        cluster.nodes.get_mut(&1).unwrap().disk = alone.nodes[&1].disk.clone();
        cluster.start_all().await;
        let mut client = cluster.client();
        client.retrying(async |client| client.reassign(TOPIC, Some(&[1, 2, 3])).await).await.unwrap();
        cluster.settle().await;
        cluster.wipe(1);
        client.write(TOPIC, "second").await;
        cluster.heal().await;
        cluster.settle().await;
        assert_eq!(cluster.values(1), ["first", "second"]);
    });
}

#[test]
fn with_bootstrap_servers_a_controller_votes_only_once_it_is_added() {
    for_seeds(3, async || {
        let mut cluster = Cluster::new(4, 0, &[("controller.quorum.voters", "")]);
        for id in cluster.ids() {
            cluster.set(id, "controller.quorum.bootstrap.servers", "n1:9093,n2:9093,n3:9093");
        }
        cluster.start_all().await;
        let voters = |cluster: &Cluster| {
            let members = cluster.quorum(cluster.controller()?)?.progress();
            Some(members.iter().filter(|it| it.is_voter).map(|it| it.member.node.0).collect::<Vec<_>>())
        };
        assert_eq!(voters(&cluster), Some(vec![1, 2, 3]));
        let (leader, newcomer) = (cluster.controller().unwrap(), cluster.quorum(4).unwrap().member);
        let quorum = cluster.quorum(leader).unwrap();
        quorum.add_voter(newcomer, Duration::from_secs(10)).await.unwrap();
        assert_eq!(
            quorum.add_voter(newcomer, Duration::ZERO).await.unwrap_err().code,
            ErrorCode::DuplicateVoter
        );
        quorum.remove_voter(quorum.member).await.unwrap();
        cluster
            .until("the others go on", |it| {
                it.controller() != Some(leader) && voters(it).is_some_and(|it| it.len() == 3)
            })
            .await;

        // Once it has stopped, the quorum forgets it.
        cluster.stop(leader).await;
        cluster
            .until("it is forgotten", |it| {
                it.controller().is_some_and(|id| it.quorum(id).unwrap().progress().len() == 3)
            })
            .await;
    });
}

#[test]
fn a_sole_voter_stays_in_charge_when_its_learner_is_gone() {
    for_seeds(1, async || {
        let settings = [("controller.quorum.voters", ""), ("controller.quorum.bootstrap.servers", "n1:9093")];
        let mut cluster = Cluster::new(2, 0, &settings);
        cluster.start_all().await;
        cluster.until("node 2 learns", |it| it.quorum(1).unwrap().progress().len() == 2).await;
        cluster.kill(2);
        sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.controller(), Some(1));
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
        let mut cluster = Cluster::new(3, 0, &settings);
        cluster.start_all().await;
        cluster
            .until("all vote", |it| {
                it.quorum(3).unwrap().progress().iter().filter(|it| it.is_voter).count() == 3
            })
            .await;
        let id = cluster.image().cluster_id;
        cluster.wipe(1);
        cluster.start(1).await;
        sleep(Duration::from_secs(20)).await;
        for node in [2, 3] {
            let view = cluster.view(node).unwrap();
            assert_eq!((cluster.failure(node), view.image.cluster_id, view.is_active()), (None, id, true));
        }
    });
}

#[test]
fn a_request_that_was_forwarded_to_a_frozen_controller_is_answered_by_either_survivor() {
    for_seeds(2, async || {
        let (cluster, mut client) = running(3, 0, &[]).await;
        let frozen = cluster.controller().unwrap();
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
fn a_coordinator_that_cannot_commit_sends_its_client_away_in_time() {
    for_seeds(1, async || {
        let (cluster, mut client) = running(3, 0, &[]).await;
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(TOPIC))
            .with_partitions(vec![Default::default()]);
        let request = OffsetCommitRequest::default().with_group_id(text("group")).with_topics(vec![topic]);
        let code = |response: OffsetCommitResponse| outcome(response.topics[0].partitions[0].error_code);
        client
            .retrying(async |client| code(client.coordinated((0, "group"), 8, &request).await?))
            .await
            .unwrap();
        let coordinator = cluster.partition("__consumer_offsets").leader.0;
        cluster.isolate(coordinator);
        client.timeout = Duration::from_secs(6);
        for _ in 0..3 {
            assert_eq!(
                client.call(coordinator, 8, &request).await.and_then(code),
                Err(ErrorCode::NotCoordinator)
            );
        }
    });
}

#[test]
fn a_node_whose_disk_fails_during_its_start_gives_up_and_does_not_hang() {
    for_seeds(1, async || {
        let mut cluster = Cluster::new(1, 0, &[]);
        for budget in 0..4 {
            cluster.start(1).await;
            cluster.nodes[&1].disk.fail_after(budget);
            cluster.until("it gives up", |it| it.failure(1).is_some()).await;
            cluster.kill(1);
            cluster.start_all().await;
            cluster.stop(1).await;
        }
    });
}

#[test]
fn a_replaced_coordinator_does_not_refuse_a_producer_that_its_successor_knows() {
    for_seeds(1, async || {
        let (cluster, mut client) = running(3, 0, &[]).await;
        let init = |id| {
            InitProducerIdRequest::default()
                .with_transactional_id(Some(text(id)))
                .with_transaction_timeout_ms(60_000)
        };
        let first = init("earlier");
        let attempt = async |client: &mut Client| {
            outcome(client.coordinated((1, "earlier"), 4, &first).await?.error_code)
        };
        client.retrying(attempt).await.unwrap();
        let replaced = cluster.partition("__transaction_state").leader.0;
        cluster.isolate(replaced);
        cluster.until("it is replaced", |it| it.partition("__transaction_state").leader.0 != replaced).await;
        // The replaced one must not be asked, or a write of its own would hold its answers back.
        let attempt = async |client: &mut Client| {
            let response =
                client.call(cluster.partition("__transaction_state").leader.0, 4, &init("later")).await?;
            outcome(response.error_code).map(|()| response)
        };
        let producer = client.retrying(attempt).await.unwrap();
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(text("later"))
            .with_producer_id(producer.producer_id)
            .with_group_id(text("group"));
        client.timeout = Duration::from_secs(6);
        let answer = client.call(replaced, 3, &request).await.and_then(|it| outcome(it.error_code));
        assert_eq!(answer, Err(ErrorCode::NotCoordinator));
    });
}

#[test]
fn a_broker_with_a_new_disk_waits_for_its_old_session_through_an_outage_of_the_quorum() {
    for_seeds(1, async || {
        let (mut cluster, _) = running(3, 1, &[]).await;
        (1..=3).for_each(|id| cluster.kill(id));
        cluster.wipe(4);
        cluster.heal().await;
        cluster.until("there is a controller", |it| it.controller().is_some()).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.view(4).unwrap().broker_epoch, None);
        (1..=3).for_each(|id| cluster.kill(id));
        sleep(Duration::from_secs(40)).await;
        cluster.start_all().await;
        assert_eq!(cluster.failure(4), None);
    });
}

#[test]
fn a_broker_finds_an_active_controller_that_it_has_never_heard_of() {
    for_seeds(2, async || {
        let settings = [("controller.quorum.voters", ""), ("controller.quorum.bootstrap.servers", "n1:9093")];
        let cluster = Cluster::new(2, 1, &settings);
        cluster.start_all().await;
        let quorum = cluster.quorum(1).unwrap();
        quorum.add_voter(cluster.quorum(2).unwrap().member, Duration::from_secs(10)).await.unwrap();
        quorum.remove_voter(quorum.member).await.unwrap();
        cluster.until("the newcomer leads", |it| it.controller() == Some(2)).await;
        sleep(Duration::from_secs(20)).await;
        assert!(cluster.quorum(2).unwrap().image().active_broker(NodeId(3)).is_some());
    });
}
