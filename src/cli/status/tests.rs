//! Tests what the commands make of the responses of a cluster of three nodes.

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::describe_quorum_response::{PartitionData as QuorumData, ReplicaState};
use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, DescribeClusterResponse, MetadataResponse};
use serde_json::json;

use super::picture::ClusterStatus;
use super::survey::{BrokerResponse, Source, Survey};
use super::{advice, display, findings};
use crate::client::{ClientError, NodeDescription, check_error_code};
use crate::config::Address;
use crate::membership::{DiskUse, NodeReport};
use crate::metadata::Release;
use crate::protocol::{ErrorCode, text};
use crate::types::{ClusterLevel, Id, NodeId};

const NOW_MS: i64 = 1_000_000;

fn ids(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().copied().map(BrokerId).collect()
}

fn description(id: i32) -> NodeDescription {
    let brokers = (1..=3).map(|id| DescribeClusterBroker::default().with_broker_id(BrokerId(id)));
    let report = NodeReport {
        node: NodeId(id),
        release: Release::current(),
        is_controller: true,
        has_controller: true,
        cluster_level: ClusterLevel::NEWEST,
        voters: (1..=3).map(NodeId).collect(),
        voter_timeout_ms: 2000,
        ..NodeReport::default()
    };
    NodeDescription {
        cluster: DescribeClusterResponse::default().with_brokers(brokers.collect()),
        lists_fenced_brokers: true,
        report: Some(report),
    }
}

/// A topic whose partitions are fully in sync, and each led by its first replica.
fn topic(name: &str, assignment: &[&[i32]]) -> MetadataResponseTopic {
    let partitions = (0..).zip(assignment).map(|(index, replicas)| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(BrokerId(replicas[0]))
            .with_replica_nodes(ids(replicas))
            .with_isr_nodes(ids(replicas))
    });
    MetadataResponseTopic::default()
        .with_name(Some(text(name)))
        .with_is_internal(name.starts_with("__"))
        .with_partitions(partitions.collect())
}

/// Node 1 is the source and the active controller. Each node leads one partition of `orders`.
fn healthy() -> Survey {
    let address = Address { host: "host".into(), port: 9092 };
    let response = |id: i32| BrokerResponse {
        address: address.clone(),
        description: description(id),
        log_dirs: Ok(Vec::new()),
    };
    let brokers = (1..=3).map(|id| (NodeId(id), Ok(response(id)))).collect();
    let voters = (1..=3)
        .map(|id| ReplicaState::default().with_replica_id(BrokerId(id)).with_last_fetch_timestamp(NOW_MS));
    let orders = topic("orders", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]]);
    Survey {
        source: Source { address, description: description(1) },
        brokers,
        metadata: MetadataResponse::default().with_topics(vec![orders]),
        quorum: Ok(QuorumData::default().with_leader_id(BrokerId(1)).with_current_voters(voters.collect())),
        is_controller_slow: false,
        moves: Ok(BTreeMap::new()),
    }
}

/// Makes a node silent, and leaves the metadata as it was.
fn kill(survey: &mut Survey, id: i32) {
    survey.brokers.insert(NodeId(id), Err(ClientError::new("the connection is refused")));
    if let Ok(quorum) = &mut survey.quorum {
        quorum.current_voters[id as usize - 1].last_fetch_timestamp = NOW_MS - 1500;
    }
}

fn report_of(survey: &mut Survey, id: i32) -> &mut NodeReport {
    survey.brokers.get_mut(&NodeId(id)).unwrap().as_mut().unwrap().description.report.as_mut().unwrap()
}

fn status_of(survey: Survey) -> ClusterStatus {
    let mut status = ClusterStatus::new(survey);
    status.partitions.count_under_min_isr(&BTreeMap::from([("orders".to_owned(), 2)]));
    status
}

fn problem_codes(status: &ClusterStatus) -> Vec<&'static str> {
    findings::problems(status).iter().map(|finding| finding.code).collect()
}

#[test]
fn a_healthy_cluster_has_no_findings() {
    let status = status_of(healthy());
    assert!(problem_codes(&status).is_empty() && advice::advice(&status).is_empty());
    let shown = display::to_json(&status);
    assert_eq!(shown["controller"], 1);
    assert_eq!(shown["nodes"][2]["roles"], json!(["broker", "controller"]));
    assert_eq!([&shown["nodes"][2]["replicas"], &shown["nodes"][2]["leaders"]], [&json!(3), &json!(1)]);
}

#[test]
fn two_dead_nodes_count_although_the_metadata_and_the_leader_have_not_noticed() {
    for has_leader_noticed in [false, true] {
        let mut survey = healthy();
        kill(&mut survey, 2);
        kill(&mut survey, 3);
        if has_leader_noticed {
            survey.quorum = Err(ClientError::new("timed out"));
            survey.moves = Err(ClientError::new("timed out"));
        }
        let status = status_of(survey);
        let shown = display::to_json(&status);
        assert!(status.quorum.is_lost() && shown["controller"].is_null());
        assert_eq!(
            ["offline", "under_replicated", "under_min_isr"].map(|key| shown[key].as_u64()),
            [2, 1, 1].map(Some)
        );
        assert_eq!(shown["nodes"][1]["state"], "unreachable");
        assert_eq!(
            problem_codes(&status),
            [
                "no_controller",
                "node_down",
                "node_down",
                "offline_partitions",
                "under_min_isr",
                "under_replicated"
            ]
        );
        assert!(findings::problems(&status)[0].cause.ends_with("voters 2, 3"));
    }
}

#[test]
fn a_replica_that_is_being_added_is_not_missing_but_its_move_stalls_on_a_full_disk() {
    let mut survey = healthy();
    survey.metadata.topics[0].partitions[0].isr_nodes = ids(&[1, 2]);
    survey.moves = Ok(BTreeMap::from([("orders".to_owned(), BTreeMap::from([(0, vec![NodeId(3)])]))]));
    report_of(&mut survey, 3).is_disk_full = true;
    report_of(&mut survey, 2).disk = Some(DiskUse { size_bytes: 1000, available_bytes: 99 });
    assert_eq!(problem_codes(&status_of(survey)), ["disk_almost_full", "disk_full", "moves_stalled"]);
}

#[test]
fn an_offline_log_that_only_its_leader_knows_of_makes_its_partition_offline() {
    let mut survey = healthy();
    survey.metadata.topics = vec![topic("single", &[&[2]])];
    report_of(&mut survey, 2).offline_replicas.push((Id::NONE, 0));
    assert_eq!(problem_codes(&status_of(survey)), ["offline_replicas", "offline_partitions"]);
}

#[test]
fn a_cluster_that_has_grown_needs_more_voters_and_replicas_of_its_internal_topics() {
    let mut survey = healthy();
    survey.metadata.topics = vec![topic("__consumer_offsets", &[&[1], &[1], &[1], &[1]])];
    survey.quorum.as_mut().unwrap().current_voters.truncate(1);
    let status = status_of(survey);
    assert_eq!(problem_codes(&status), ["quorum_at_risk", "internal_topic_replicas"]);
    assert!(findings::problems(&status)[0].remedy.contains("`ottla cluster voter add 2`"));
    assert_eq!(advice::advice(&status)[0].code, "replica_imbalance");
}

#[test]
fn what_a_principal_may_not_see_is_unknown_and_never_healthy() {
    let mut survey = healthy();
    let denied = check_error_code(ErrorCode::ClusterAuthorizationFailed.code(), None, "DescribeQuorum");
    survey.quorum = Err(denied.unwrap_err());
    survey.source.description.report.as_mut().unwrap().hidden_topics = 4;
    let status = status_of(survey);
    assert!(!status.quorum.is_lost());
    assert_eq!(problem_codes(&status), ["unknown", "unknown"]);
}

#[test]
fn a_drained_node_fails_the_check_and_an_unfinished_upgrade_does_not() {
    let mut survey = healthy();
    let report = survey.source.description.report.as_mut().unwrap();
    report.drained_nodes.insert(NodeId(2));
    report.cluster_level = ClusterLevel::FIRST;
    let status = status_of(survey);
    assert_eq!(problem_codes(&status), ["node_drained"]);
    assert_eq!(advice::advice(&status)[0].code, "upgrade_unfinished");
}

fn remedy_of(survey: Survey, code: &str) -> String {
    findings::problems(&status_of(survey)).into_iter().find(|finding| finding.code == code).unwrap().remedy
}

#[test]
fn an_unclean_election_is_suggested_only_where_no_replica_is_in_sync() {
    let mut survey = healthy();
    kill(&mut survey, 2);
    let remedy = remedy_of(survey, "offline_partitions");
    assert!(remedy.starts_with("wait for the failover") && !remedy.contains("--unclean"));

    let mut survey = healthy();
    survey.metadata.topics[0].partitions[1].isr_nodes = ids(&[2]);
    kill(&mut survey, 2);
    assert!(remedy_of(survey, "offline_partitions").contains("--unclean"));
}

#[test]
fn a_remedy_does_not_repeat_a_removal_or_overlook_that_no_controller_is_active() {
    let mut survey = healthy();
    kill(&mut survey, 2);
    survey.source.description.report.as_mut().unwrap().removing_nodes.insert(NodeId(2));
    assert!(!remedy_of(survey, "node_down").contains("cluster remove"));

    for code in ["node_down", "offline_partitions"] {
        let mut survey = healthy();
        kill(&mut survey, 2);
        kill(&mut survey, 3);
        assert!(remedy_of(survey, code).contains("back first"));
    }
}

#[test]
fn moves_and_topics_with_one_replica_are_only_advice() {
    let mut survey = healthy();
    survey.metadata.topics.push(topic("single", &[&[2]]));
    survey.moves = Ok(BTreeMap::from([("orders".to_owned(), BTreeMap::from([(0, vec![NodeId(3)])]))]));
    let status = status_of(survey);
    assert!(problem_codes(&status).is_empty());
    let codes: Vec<_> = advice::advice(&status).iter().map(|finding| finding.code).collect();
    assert_eq!(codes, ["moves_in_progress", "single_replica_topics"]);
}
