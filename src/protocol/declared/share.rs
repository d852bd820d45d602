//! The requests of share groups (KIP-932) that have a version which `kafka-protocol` lacks. Each is declared
//! with all its versions, so that one handler serves them.

use kafka_protocol::protocol::StrBytes;

use super::{Declared, Decoder, Encoder, Int8s, Records, declare, messages};
use crate::types::Id;

messages! {
    ShareFetchRequest 1..=2 => 78, ShareFetchResponse;
    ShareFetchResponse 1..=2;
    ShareAcknowledgeRequest 1..=2 => 79, ShareAcknowledgeResponse;
    ShareAcknowledgeResponse 1..=2;
    DescribeShareGroupOffsetsRequest 0..=1 => 90, DescribeShareGroupOffsetsResponse;
    DescribeShareGroupOffsetsResponse 0..=1;
}

declare! {
    struct ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [since 2],
        is_renew_ack: bool [since 2],
        topics: Vec<AcknowledgedTopic>,
        forgotten_topics_data: Vec<TopicPartitions>,
    }

    struct ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [since 2],
        topics: Vec<AcknowledgedTopic>,
    }

    struct AcknowledgedTopic { topic_id: Id, partitions: Vec<AcknowledgedPartition> }
    struct AcknowledgedPartition { partition_index: i32, acknowledgement_batches: Vec<AcknowledgementBatch> }
    /// A range of offsets with one type of acknowledgement for all of them, or with one for each.
    struct AcknowledgementBatch { first_offset: i64, last_offset: i64, acknowledge_types: Int8s }
    struct TopicPartitions { topic_id: Id, partitions: Vec<i32> }

    struct ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<FetchedTopic>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    struct FetchedTopic { topic_id: Id, partitions: Vec<FetchedPartition> }

    struct FetchedPartition {
        partition_index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acknowledge_error_code: i16,
        acknowledge_error_message: Option<StrBytes>,
        current_leader: LeaderIdAndEpoch,
        records: Records,
        acquired_records: Vec<AcquiredRecords>,
    }

    /// A range of offsets that a member has been given, and how often they have been delivered by now.
    #[derive(Copy, PartialEq, Eq)]
    struct AcquiredRecords { first_offset: i64, last_offset: i64, delivery_count: i16 }
    struct LeaderIdAndEpoch { leader_id: i32, leader_epoch: i32 }
    struct NodeEndpoint { node_id: i32, host: String, port: i32, rack: Option<String> }

    struct ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        acquisition_lock_timeout_ms: i32 [since 2],
        responses: Vec<AcknowledgeTopicResult>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    struct AcknowledgeTopicResult { topic_id: Id, partitions: Vec<AcknowledgePartitionResult> }

    struct AcknowledgePartitionResult {
        partition_index: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        current_leader: LeaderIdAndEpoch,
    }

    struct DescribeShareGroupOffsetsRequest { groups: Vec<OffsetsOfGroup> }
    struct OffsetsOfGroup { group_id: String, topics: Option<Vec<OffsetsOfTopic>> }
    struct OffsetsOfTopic { topic_name: String, partitions: Vec<i32> }

    struct DescribeShareGroupOffsetsResponse { throttle_time_ms: i32, groups: Vec<GroupStartOffsets> }

    struct GroupStartOffsets {
        group_id: String,
        topics: Vec<TopicStartOffsets>,
        error_code: i16,
        error_message: Option<StrBytes>,
    }

    struct TopicStartOffsets { topic_name: String, topic_id: Id, partitions: Vec<PartitionStartOffset> }

    struct PartitionStartOffset {
        partition_index: i32,
        start_offset: i64,
        leader_epoch: i32,
        lag: i64 [since 1] = -1,
        error_code: i16,
        error_message: Option<StrBytes>,
    }
}
