//! The request versions that this client can send. Kafka 2.8 and later support a version in each range,
//! except for the last few APIs of the table.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::protocol::declared::share::{
    DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest,
};
use crate::protocol::declared::streams::StreamsGroupDescribeRequest;

/// A request that this client can send.
pub trait ClientRequest: Request {
    /// The name of the request's type, for error messages.
    const NAME: &str;
    /// The versions for which the client fills in the request and reads the response correctly.
    const CLIENT_VERSIONS: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ident $versions:expr,)*) => {$(
        impl ClientRequest for $request {
            const NAME: &str = stringify!($request);
            const CLIENT_VERSIONS: RangeInclusive<i16> = $versions;
        }
    )*};
}

spoken! {
    ProduceRequest 8..=9,
    FetchRequest 11..=12,
    ListOffsetsRequest 4..=6,
    MetadataRequest 9..=12,
    OffsetCommitRequest 7..=8,
    OffsetFetchRequest 6..=7,
    FindCoordinatorRequest 2..=3,
    JoinGroupRequest 5..=7,
    HeartbeatRequest 3..=4,
    LeaveGroupRequest 3..=4,
    SyncGroupRequest 3..=4,
    DescribeGroupsRequest 4..=5,
    ListGroupsRequest 4..=5,
    CreateTopicsRequest 4..=5,
    DeleteTopicsRequest 4..=5,
    InitProducerIdRequest 2..=4,
    DescribeAclsRequest 2..=2,
    CreateAclsRequest 2..=2,
    DeleteAclsRequest 2..=2,
    DescribeConfigsRequest 2..=4,
    CreatePartitionsRequest 2..=2,
    DeleteGroupsRequest 2..=2,
    IncrementalAlterConfigsRequest 1..=1,
    DescribeUserScramCredentialsRequest 0..=0,
    AlterUserScramCredentialsRequest 0..=0,
    DescribeLogDirsRequest 2..=4,
    ElectLeadersRequest 2..=2,
    AlterPartitionReassignmentsRequest 0..=0,
    ListPartitionReassignmentsRequest 0..=0,
    DescribeClientQuotasRequest 1..=1,
    AlterClientQuotasRequest 1..=1,
    DescribeProducersRequest 0..=0,
    WriteTxnMarkersRequest 1..=1,
    UnregisterBrokerRequest 0..=0,
    DescribeQuorumRequest 0..=2,
    DescribeTransactionsRequest 0..=0,
    ListTransactionsRequest 0..=1,
    AddRaftVoterRequest 0..=0,
    RemoveRaftVoterRequest 0..=0,
    ApiVersionsRequest 3..=3,
    UpdateFeaturesRequest 1..=1,
    DescribeClusterRequest 0..=2,
    ConsumerGroupDescribeRequest 0..=0,
    ListConfigResourcesRequest 1..=1,
    DescribeTopicPartitionsRequest 0..=0,
    ShareGroupHeartbeatRequest 1..=1,
    ShareGroupDescribeRequest 1..=1,
    ShareFetchRequest 2..=2,
    ShareAcknowledgeRequest 2..=2,
    DescribeShareGroupOffsetsRequest 0..=1,
    AlterShareGroupOffsetsRequest 0..=0,
    StreamsGroupDescribeRequest 0..=1,
}
