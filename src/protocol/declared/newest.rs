//! UnregisterController, and the newest version of each API whose earlier versions `kafka-protocol` has.
//!
//! A request or response whose layout is the same as in the version before is not here. The crate's type
//! serves for it, in its own highest version.

use kafka_protocol::messages::{AddRaftVoterResponse, ApiVersionsResponse, WriteTxnMarkersResponse};
use kafka_protocol::protocol::StrBytes;

use super::{Declared, Decoder, Encoder, declare, messages};
use crate::types::Id;

messages! {
    OffsetCommitRequestV10 10..=10 => 8, OffsetCommitResponseV10;
    OffsetCommitResponseV10 10..=10;
    OffsetFetchRequestV10 10..=10 => 9, OffsetFetchResponseV10;
    OffsetFetchResponseV10 10..=10;
    ApiVersionsRequestV5 5..=5 => 18, ApiVersionsResponse;
    WriteTxnMarkersRequestV2 2..=2 => 27, WriteTxnMarkersResponse;
    TxnOffsetCommitRequestV6 6..=6 => 28, TxnOffsetCommitResponseV6;
    TxnOffsetCommitResponseV6 6..=6;
    DescribeLogDirsResponseV5 5..=5;
    DeleteGroupsResponseV3 3..=3;
    AddRaftVoterRequestV1 1..=1 => 80, AddRaftVoterResponse;
    UnregisterControllerRequest 0..=0 => 94, UnregisterControllerResponse;
    UnregisterControllerResponse 0..=0;
}

declare! {
    struct OffsetCommitRequestV10 {
        group_id: String,
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String>,
        topics: Vec<CommittedTopic>,
    }

    struct TxnOffsetCommitRequestV6 {
        transactional_id: String,
        group_id: String,
        producer_id: i64,
        producer_epoch: i16,
        generation_id_or_member_epoch: i32 = -1,
        member_id: String,
        group_instance_id: Option<String>,
        topics: Vec<CommittedTopic>,
    }

    struct CommittedTopic { topic_id: Id, partitions: Vec<CommittedPartition> }

    struct CommittedPartition {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 = -1,
        committed_metadata: Option<String>,
    }

    struct OffsetCommitResponseV10 { throttle_time_ms: i32, topics: Vec<CommitTopicResult> }
    struct TxnOffsetCommitResponseV6 { throttle_time_ms: i32, topics: Vec<CommitTopicResult> }
    struct CommitTopicResult { topic_id: Id, partitions: Vec<CommitPartitionResult> }
    struct CommitPartitionResult { partition_index: i32, error_code: i16 }

    struct OffsetFetchRequestV10 { groups: Vec<RequestedGroup>, require_stable: bool }

    struct RequestedGroup {
        group_id: String,
        member_id: Option<String>,
        member_epoch: i32 = -1,
        topics: Option<Vec<RequestedTopic>>,
    }

    struct RequestedTopic { topic_id: Id, partition_indexes: Vec<i32> }
    struct OffsetFetchResponseV10 { throttle_time_ms: i32, groups: Vec<FetchedGroup> }
    struct FetchedGroup { group_id: String, topics: Vec<FetchedTopicOffsets>, error_code: i16 }
    struct FetchedTopicOffsets { topic_id: Id, partitions: Vec<FetchedOffset> }

    struct FetchedOffset {
        partition_index: i32,
        committed_offset: i64,
        committed_leader_epoch: i32 = -1,
        metadata: Option<String>,
        error_code: i16,
    }

    struct ApiVersionsRequestV5 {
        client_software_name: String,
        client_software_version: String,
        cluster_id: Option<String>,
        node_id: i32 = -1,
    }

    struct WriteTxnMarkersRequestV2 { markers: Vec<Marker> }

    struct Marker {
        producer_id: i64,
        producer_epoch: i16,
        transaction_result: bool,
        topics: Vec<MarkedTopic>,
        coordinator_epoch: i32,
        transaction_version: i8,
    }

    struct MarkedTopic { name: String, partition_indexes: Vec<i32> }

    struct DescribeLogDirsResponseV5 { throttle_time_ms: i32, error_code: i16, results: Vec<DescribedLogDir> }

    struct DescribedLogDir {
        error_code: i16,
        log_dir: String,
        topics: Vec<LogDirTopic>,
        total_bytes: i64 = -1,
        usable_bytes: i64 = -1,
        is_cordoned: bool,
    }

    struct LogDirTopic { name: String, partitions: Vec<LogDirPartition> }
    struct LogDirPartition { partition_index: i32, partition_size: i64, offset_lag: i64, is_future_key: bool }

    struct DeleteGroupsResponseV3 { throttle_time_ms: i32, results: Vec<DeletedGroup> }
    struct DeletedGroup { group_id: String, error_code: i16, error_message: Option<StrBytes> }

    struct AddRaftVoterRequestV1 {
        cluster_id: Option<String>,
        timeout_ms: i32,
        voter_id: i32,
        voter_directory_id: Id,
        listeners: Vec<VoterListener>,
        ack_when_committed: bool = true,
    }

    struct VoterListener { name: String, host: String, port: u16 }

    struct UnregisterControllerRequest { controller_id: i32 }
    struct UnregisterControllerResponse { throttle_time_ms: i32, error_code: i16, error_message: Option<StrBytes> }
}
