//! DescribeQuorum. v1 adds when each member last answered, and v2 directory ids and addresses.
//!
//! An offset is an entry's index. Brokers that are no controllers are observers, as in Kafka.

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_response::*;

use crate::api::prelude::*;
use crate::controller::Controller;
use crate::platform::Now;
use crate::quorum::Progress;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(topics: [name: STRING, partitions: [index: I32]]);

const TOPIC: &str = "__cluster_metadata";

pub async fn handle(call: &Call, request: DescribeQuorumRequest, see: Right) -> Reply {
    if let Err(code) = call.check_cluster(see) {
        return call.refuse::<DescribeQuorumResponse>(code);
    }
    let is_it = matches!(&request.topics[..], [topic] if **topic.topic_name == *TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let (mut response, mut answer) = (DescribeQuorumResponse::default(), PartitionData::default());
    match call.controller() {
        _ if !is_it => answer.error_code = ErrorCode::UnknownTopicOrPartition.code(),
        Err(_) => answer.error_code = ErrorCode::NotLeaderOrFollower.code(),
        Ok(controller) => (answer, response.nodes) = describe(call, controller),
    }
    let topics = request.topics.into_iter().map(|topic| {
        let partitions =
            topic.partitions.iter().map(|it| answer.clone().with_partition_index(it.partition_index));
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    call.reply(response.with_topics(topics.collect()))
}

fn describe(call: &Call, controller: &Controller) -> (PartitionData, Vec<Node>) {
    let quorum = &controller.quorum;
    let (committed, members, now_ms) = (quorum.committed_end(), quorum.progress(), Now::wall_ms());
    let state = |it: &Progress| {
        let heard_ms = it.silence.map_or(-1, |silence| now_ms - silence.as_millis() as i64);
        let state = ReplicaState::default()
            .with_replica_id(it.member.node.0.into())
            .with_log_end_offset(it.end as i64)
            .with_last_fetch_timestamp(heard_ms)
            .with_last_caught_up_timestamp(if it.end >= committed { heard_ms } else { -1 });
        if call.version() >= 2 { state.with_replica_directory_id(it.member.directory.0) } else { state }
    };
    let mut brokers = controller.observers();
    brokers.retain(|broker| members.iter().all(|it| it.member.node != broker.member.node));
    let answer = PartitionData::default()
        .with_leader_id(quorum.member.node.0.into())
        .with_leader_epoch(quorum.term.borrow().unwrap_or(0) as i32)
        .with_high_watermark(committed as i64)
        .with_current_voters(members.iter().filter(|it| it.is_voter).map(state).collect())
        .with_observers(members.iter().filter(|it| !it.is_voter).chain(&brokers).map(state).collect());
    let node = |it: &Progress| {
        let listeners = it.seat.address.iter().map(|address| {
            Listener::default()
                .with_name(call.controller_listener_name())
                .with_host(text(&address.host))
                .with_port(address.port)
        });
        Node::default().with_node_id(it.member.node.0.into()).with_listeners(listeners.collect())
    };
    (answer, members.iter().filter(|it| it.is_voter && call.version() >= 2).map(node).collect())
}
