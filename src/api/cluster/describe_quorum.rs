//! DescribeQuorum returns the controller quorum's leader, and how far each voter and observer has replicated
//! the metadata log.
//!
//! v1 adds the time of each member's last contact, and v2 adds directory ids and addresses.
//!
//! Where Kafka gives an offset in its metadata log, ottla gives the index of an entry. Brokers that are not
//! controllers are listed as observers, as in Kafka.

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_response::*;

use crate::api::prelude::*;
use crate::broker::operations::QuorumDescription;
use crate::controller::CLUSTER_METADATA_TOPIC;
use crate::platform::Now;
use crate::quorum::MemberProgress;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(topics: [name: STRING, partitions: [index: I32]]);

pub async fn handle(call: &Call, request: DescribeQuorumRequest) -> ResponseAction {
    let names_metadata_log = matches!(&request.topics[..], [topic] if **topic.topic_name == *CLUSTER_METADATA_TOPIC
        && matches!(&topic.partitions[..], [partition] if partition.partition_index == 0));
    let failed = |code: ErrorCode| (PartitionData::default().with_error_code(code.code()), Vec::new());
    let (description, nodes) = match call.context.describe_quorum() {
        Err(code) => return call.reply_error::<DescribeQuorumResponse>(code),
        Ok(_) if !names_metadata_log => failed(ErrorCode::UnknownTopicOrPartition),
        Ok(None) => failed(ErrorCode::NotLeaderOrFollower),
        Ok(Some(quorum)) => (describe(&quorum, call.version), voter_addresses(call, &quorum)),
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic
            .partitions
            .iter()
            .map(|partition| description.clone().with_partition_index(partition.partition_index));
        TopicData::default().with_partitions(partitions.collect()).with_topic_name(topic.topic_name)
    });
    call.reply(DescribeQuorumResponse::default().with_topics(topics.collect()).with_nodes(nodes))
}

fn describe(quorum: &QuorumDescription, version: i16) -> PartitionData {
    let now_ms = Now::wall_ms();
    let replica_state = |progress: &MemberProgress| {
        let last_contact_ms =
            progress.since_response.map_or(-1, |silence| now_ms - silence.as_millis() as i64);
        let state = ReplicaState::default()
            .with_replica_id(progress.member.node.0.into())
            .with_log_end_offset(progress.log_end_offset as i64)
            .with_last_fetch_timestamp(last_contact_ms)
            .with_last_caught_up_timestamp(if progress.log_end_offset >= quorum.high_watermark {
                last_contact_ms
            } else {
                -1
            });
        if version >= 2 { state.with_replica_directory_id(progress.member.directory.0) } else { state }
    };
    PartitionData::default()
        .with_leader_id(quorum.leader.0.into())
        .with_leader_epoch(quorum.leader_epoch as i32)
        .with_high_watermark(quorum.high_watermark as i64)
        .with_current_voters(quorum.voters.iter().map(replica_state).collect())
        .with_observers(quorum.observers.iter().map(replica_state).collect())
}

fn voter_addresses(call: &Call, quorum: &QuorumDescription) -> Vec<Node> {
    // Kafka's tools pick out a controller's address by the name of the controller listener.
    let listener = call.context.config().cluster.controller_listener.as_ref();
    let listener_name = listener.map_or("CONTROLLER", |listener| &listener.name);
    let nodes = quorum.voters.iter().filter(|_| call.version >= 2).map(|voter| {
        let named = voter.info.endpoints.iter().map(|(name, address)| (name.as_str(), address));
        let unnamed = voter.info.address.iter().filter(|_| voter.info.endpoints.is_empty());
        let listeners =
            named.chain(unnamed.map(|address| (listener_name, address))).map(|(name, address)| {
                Listener::default()
                    .with_name(text(name))
                    .with_host(text(&address.host))
                    .with_port(address.port)
            });
        Node::default().with_node_id(voter.member.node.0.into()).with_listeners(listeners.collect())
    });
    nodes.collect()
}
