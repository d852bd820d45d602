//! Knows where each kind of response keeps its error codes and its throttle time, so that all responses can
//! be treated alike.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message};

use crate::protocol::ErrorCode;
use crate::protocol::declared::newest::*;
use crate::protocol::declared::share::{
    DescribeShareGroupOffsetsResponse, ShareAcknowledgeResponse, ShareFetchResponse,
};
use crate::protocol::declared::streams::*;
pub use crate::protocol::kafka_name;

/// Anything whose error codes can be counted for the metrics.
pub trait ErrorCodes {
    /// Calls `visit` with every error code in the response, including each topic's and partition's, and
    /// including zeros.
    fn each_code(&self, visit: &mut impl FnMut(i16));
}

/// A response to one of the APIs in the table.
pub trait ApiResponse: ErrorCodes + Encodable + HeaderVersion + Message + Default {
    /// An empty response with `code` as its top-level error. If it has no such field, it is just empty.
    fn with_only_error(code: ErrorCode) -> Self;
    /// Does nothing for a response that has no `throttle_time_ms`.
    fn set_throttle_time(&mut self, time_ms: i32);
}

/// Implements both traits from a list of each response's error fields. A name with braces is an array of
/// structures, and a name without is an error code. A top-level code must come first. `-throttle` marks a
/// response with no throttle time.
macro_rules! codes {
    ($($response:ident $(- $unthrottled:ident)? $({ $($fields:tt)* })?;)*) => {$(
        impl ApiResponse for $response {
            fn with_only_error(code: ErrorCode) -> Self {
                codes!(@top code $($($fields)*)?)
            }

            fn set_throttle_time(&mut self, time_ms: i32) {
                codes!(@throttle self time_ms $($unthrottled)?);
            }
        }

        impl ErrorCodes for $response {
            fn each_code(&self, visit: &mut impl FnMut(i16)) {
                codes!(@in self visit { $($($fields)*)? });
            }
        }
    )*};
    (@top $code:ident $field:ident $(, $($rest:tt)*)?) => {{
        let mut response = Self::default();
        response.$field = $code.code();
        response
    }};
    (@top $code:ident $($fields:tt)*) => {{
        let _ = $code;
        Self::default()
    }};
    (@throttle $response:ident $time:ident) => { $response.throttle_time_ms = $time };
    (@throttle $response:ident $time:ident $none:ident) => { let _ = $time; };
    (@in $parent:ident $visit:ident { $($field:ident $({ $($inner:tt)* })?),* }) => {
        $(codes!(@field $parent $visit $field $({ $($inner)* })?);)*
    };
    (@field $parent:ident $visit:ident $code:ident) => { $visit($parent.$code) };
    (@field $parent:ident $visit:ident $list:ident $fields:tt) => {
        for item in &$parent.$list {
            codes!(@in item $visit $fields);
        }
    };
}

codes! {
    ProduceResponse { responses { partition_responses { error_code } } };
    ListOffsetsResponse { topics { partitions { error_code } } };
    MetadataResponse { error_code, topics { error_code, partitions { error_code } } };
    OffsetCommitResponse { topics { partitions { error_code } } };
    OffsetFetchResponse {
        error_code,
        topics { partitions { error_code } },
        groups { error_code, topics { partitions { error_code } } }
    };
    FindCoordinatorResponse { error_code, coordinators { error_code } };
    JoinGroupResponse { error_code };
    HeartbeatResponse { error_code };
    LeaveGroupResponse { error_code, members { error_code } };
    SyncGroupResponse { error_code };
    DescribeGroupsResponse { groups { error_code } };
    ListGroupsResponse { error_code };
    ApiVersionsResponse { error_code };
    CreateTopicsResponse { topics { error_code } };
    DeleteTopicsResponse { responses { error_code } };
    DeleteRecordsResponse { topics { partitions { error_code } } };
    InitProducerIdResponse { error_code };
    OffsetForLeaderEpochResponse { topics { partitions { error_code } } };
    AddPartitionsToTxnResponse {
        error_code,
        results_by_transaction { topic_results { results_by_partition { partition_error_code } } },
        results_by_topic_v3_and_below { results_by_partition { partition_error_code } }
    };
    AddOffsetsToTxnResponse { error_code };
    EndTxnResponse { error_code };
    WriteTxnMarkersResponse -throttle { markers { topics { partitions { error_code } } } };
    TxnOffsetCommitResponse { topics { partitions { error_code } } };
    DescribeAclsResponse { error_code };
    CreateAclsResponse { results { error_code } };
    DeleteAclsResponse { filter_results { error_code, matching_acls { error_code } } };
    DescribeConfigsResponse { results { error_code } };
    AlterConfigsResponse { responses { error_code } };
    AlterReplicaLogDirsResponse { results { partitions { error_code } } };
    DescribeLogDirsResponse { error_code, results { error_code } };
    CreatePartitionsResponse { results { error_code } };
    DeleteGroupsResponse { results { error_code } };
    ElectLeadersResponse { error_code, replica_election_results { partition_result { error_code } } };
    IncrementalAlterConfigsResponse { responses { error_code } };
    AlterPartitionReassignmentsResponse { error_code, responses { partitions { error_code } } };
    ListPartitionReassignmentsResponse { error_code };
    OffsetDeleteResponse { error_code, topics { partitions { error_code } } };
    DescribeQuorumResponse -throttle { error_code, topics { partitions { error_code } } };
    UpdateFeaturesResponse { error_code, results { error_code } };
    DescribeClusterResponse { error_code };
    DescribeProducersResponse { topics { partitions { error_code } } };
    UnregisterBrokerResponse { error_code };
    DescribeTransactionsResponse { transaction_states { error_code } };
    ListTransactionsResponse { error_code };
    ConsumerGroupHeartbeatResponse { error_code };
    ConsumerGroupDescribeResponse { groups { error_code } };
    ListConfigResourcesResponse { error_code };
    DescribeTopicPartitionsResponse { topics { error_code, partitions { error_code } } };
    AddRaftVoterResponse { error_code };
    RemoveRaftVoterResponse { error_code };
    SaslHandshakeResponse -throttle { error_code };
    SaslAuthenticateResponse -throttle { error_code };
    DescribeClientQuotasResponse { error_code };
    AlterClientQuotasResponse { entries { error_code } };
    DescribeUserScramCredentialsResponse { error_code, results { error_code } };
    AlterUserScramCredentialsResponse { results { error_code } };
    FetchResponse { error_code };
    CreateDelegationTokenResponse { error_code };
    RenewDelegationTokenResponse { error_code };
    ExpireDelegationTokenResponse { error_code };
    DescribeDelegationTokenResponse { error_code };
    GetTelemetrySubscriptionsResponse { error_code };
    PushTelemetryResponse { error_code };
    ShareGroupHeartbeatResponse { error_code };
    ShareGroupDescribeResponse { groups { error_code } };
    ShareFetchResponse { error_code, responses { partitions { error_code, acknowledge_error_code } } };
    ShareAcknowledgeResponse { error_code, responses { partitions { error_code } } };
    DescribeShareGroupOffsetsResponse { groups { error_code, topics { partitions { error_code } } } };
    AlterShareGroupOffsetsResponse { error_code, responses { partitions { error_code } } };
    DeleteShareGroupOffsetsResponse { error_code, responses { error_code } };
    StreamsGroupHeartbeatResponse { error_code };
    StreamsGroupDescribeResponse { groups { error_code } };
    StreamsGroupTopologyDescriptionUpdateResponse { error_code };
    UnregisterControllerResponse { error_code };
    OffsetCommitResponseV10 { topics { partitions { error_code } } };
    OffsetFetchResponseV10 { groups { error_code, topics { partitions { error_code } } } };
    TxnOffsetCommitResponseV6 { topics { partitions { error_code } } };
    DescribeLogDirsResponseV5 { error_code, results { error_code } };
    DeleteGroupsResponseV3 { results { error_code } };
}

impl ErrorCodes for [i16] {
    fn each_code(&self, visit: &mut impl FnMut(i16)) {
        self.iter().copied().for_each(visit);
    }
}
