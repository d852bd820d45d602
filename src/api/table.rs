//! Lists every API that ottla advertises, in the order of their keys.
//!
//! A row gives the API's name, the node that handles it, its request type and its handler's file. It ends
//! with the rows of `broker::required_acls` for the operations that the handler calls, from which
//! docs/compatibility.md lists the ACLs. If the newest version has a request type of its own, that type follows
//! a `+`, and the file's `handle_newest` takes it.

use std::pin::Pin;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{HeaderVersion, Message, Request};

use super::api_info::{ApiInfo, HandledBy};
use super::call::Call;
use super::request_body::RequestBody;
use super::response::ApiResponse;
use super::{
    admin, api_versions, cluster, group, log, metadata, security, share, streams, telemetry, transaction,
};
use crate::network::ResponseAction;
use crate::protocol::declared::newest::*;
use crate::protocol::declared::share::{
    DescribeShareGroupOffsetsRequest, ShareAcknowledgeRequest, ShareFetchRequest,
};
use crate::protocol::declared::streams::*;
use crate::protocol::shape::Shape;
use crate::protocol::{ErrorCode, Response};

/// A decoded request's handler. It does nothing until it is awaited.
pub(super) type Handler = Pin<Box<dyn Future<Output = ResponseAction> + Send>>;

/// How to check, decode and handle one API's requests.
pub(super) struct Api {
    #[cfg(any(test, fuzzing))]
    pub info: ApiInfo,
    codec: RequestCodec,
    /// The newest version and its codec, if that version has a request type of its own.
    newest: Option<(i16, RequestCodec)>,
    /// Whether a version uses compact lengths and tagged fields (KIP-482).
    pub is_flexible: fn(i16) -> bool,
    /// An empty response with this top-level error code. It is `None` if the response has no such field in
    /// that version.
    pub error_response: fn(&Call, ErrorCode) -> Option<Response>,
    /// The ACLs of each operation that the handler calls.
    #[cfg(test)]
    pub acls: &'static [&'static [crate::security::AclAction]],
    /// The versions that the row's first request type can decode.
    #[cfg(test)]
    pub decoder_versions: std::ops::RangeInclusive<i16>,
}

/// The shape, the decoder and the handler of one request type.
pub(super) struct RequestCodec {
    pub shape: Shape,
    /// Decodes a body that has passed the shape check, and returns the request's handler.
    pub decode: fn(Call, &mut Bytes) -> Option<Handler>,
    /// Decodes a body without handling it, and returns whether that succeeded.
    #[cfg(any(test, fuzzing))]
    pub decodes: fn(&mut Bytes, i16) -> bool,
}

impl Api {
    pub fn codec(&self, version: i16) -> &RequestCodec {
        match &self.newest {
            Some((newest, codec)) if version == *newest => codec,
            _ => &self.codec,
        }
    }
}

fn error_response<R: ApiResponse>(call: &Call, code: ErrorCode) -> Option<Response> {
    let encode = |response: R| Response::encode(call.correlation_id, &response, call.version).ok();
    // If the encoding is the same with the code as without it, this version has no field for the code.
    encode(R::with_only_error(code))
        .filter(|failed| encode(R::default()).is_some_and(|empty| empty.bytes != failed.bytes))
}

macro_rules! table {
    ($(
        $name:literal $handled_by:ident $request:ident $($module:ident)::+ [$($operation:ident),+]
        $(+ $newest:ident)?;
    )*) => {
        pub(super) const API_INFOS: &[ApiInfo] =
            &[$(table!(@info $name $handled_by $request $($module)::+)),*];

        /// In the same order as [`API_INFOS`].
        pub(super) const APIS: &[Api] = &[$(Api {
            #[cfg(any(test, fuzzing))]
            info: table!(@info $name $handled_by $request $($module)::+),
            codec: table!(@codec $request, $($module)::+::SHAPE, $($module)::+::handle),
            newest: table!(@newest [$($module)::+] $($newest)?),
            is_flexible: |version| $request::header_version(version) >= 2,
            error_response: error_response::<<$request as Request>::Response>,
            #[cfg(test)]
            acls: &[$(crate::broker::required_acls::$operation.as_slice()),+],
            #[cfg(test)]
            decoder_versions: $request::VERSIONS.min..=$request::VERSIONS.max,
        }),*];
    };
    (@newest [$($module:ident)::+]) => { None };
    (@newest [$($module:ident)::+] $request:ident) => {
        Some(($request::VERSIONS.max, table!(@codec $request, $request::SHAPE, $($module)::+::handle_newest)))
    };
    (@codec $request:ident, $shape:expr, $handle:expr) => {
        RequestCodec {
            shape: $shape,
            decode: |call, body| {
                let request = RequestBody::take(body, call.version)?;
                Some(Box::pin(async move { $handle(&call, request).await }))
            },
            #[cfg(any(test, fuzzing))]
            decodes: |body, version| <$request as RequestBody>::take(body, version).is_some(),
        }
    };
    (@info $name:literal $handled_by:ident $request:ident $($module:ident)::+) => {
        ApiInfo {
            name: $name,
            key: $request::KEY,
            handled_by: HandledBy::$handled_by,
            versions: $($module)::+::VERSIONS,
        }
    };
}

table! {
    "Produce" Broker ProduceRequest log::produce [PRODUCE];
    "Fetch" Broker FetchRequest log::fetch [FETCH];
    "ListOffsets" Broker ListOffsetsRequest log::list_offsets [LIST_OFFSETS];
    "Metadata" Broker MetadataRequest metadata [DESCRIBE_TOPICS, AUTO_CREATE_TOPICS];
    "OffsetCommit" Broker OffsetCommitRequest group::offset_commit [COMMIT_OFFSETS] + OffsetCommitRequestV10;
    "OffsetFetch" Broker OffsetFetchRequest group::offset_fetch [FETCH_OFFSETS] + OffsetFetchRequestV10;
    "FindCoordinator" Broker FindCoordinatorRequest group::find_coordinator [FIND_COORDINATOR];
    "JoinGroup" Broker JoinGroupRequest group::join_group [CLASSIC_GROUP_MEMBERSHIP];
    "Heartbeat" Broker HeartbeatRequest group::heartbeat [CLASSIC_GROUP_MEMBERSHIP];
    "LeaveGroup" Broker LeaveGroupRequest group::leave_group [CLASSIC_GROUP_MEMBERSHIP];
    "SyncGroup" Broker SyncGroupRequest group::sync_group [CLASSIC_GROUP_MEMBERSHIP];
    "DescribeGroups" Broker DescribeGroupsRequest group::describe_groups [DESCRIBE_CLASSIC_GROUP];
    "ListGroups" Broker ListGroupsRequest group::list_groups [LIST_GROUPS];
    "SaslHandshake" AnyNode SaslHandshakeRequest security::sasl_handshake [AUTHENTICATE];
    "ApiVersions" AnyNode ApiVersionsRequest api_versions [DESCRIBE_CLUSTER] + ApiVersionsRequestV5;
    "CreateTopics" ActiveController CreateTopicsRequest admin::create_topics
        [CREATE_TOPICS, DESCRIBE_CREATED_TOPIC];
    "DeleteTopics" ActiveController DeleteTopicsRequest admin::delete_topics [DELETE_TOPICS];
    "DeleteRecords" Broker DeleteRecordsRequest log::delete_records [DELETE_RECORDS];
    "InitProducerId" Broker InitProducerIdRequest transaction::init_producer_id [INIT_PRODUCER_ID];
    "OffsetForLeaderEpoch" Broker OffsetForLeaderEpochRequest log::offset_for_leader_epoch
        [END_OFFSET_FOR_EPOCH];
    "AddPartitionsToTxn" Broker AddPartitionsToTxnRequest transaction::add_partitions_to_txn
        [ADD_PARTITIONS_TO_TXN, ADD_PARTITIONS_TO_TXN_AS_BROKER];
    "AddOffsetsToTxn" Broker AddOffsetsToTxnRequest transaction::add_offsets_to_txn [ADD_OFFSETS_TO_TXN];
    "EndTxn" Broker EndTxnRequest transaction::end_txn [END_TXN];
    "WriteTxnMarkers" Broker WriteTxnMarkersRequest transaction::write_txn_markers [WRITE_TXN_MARKER]
        + WriteTxnMarkersRequestV2;
    "TxnOffsetCommit" Broker TxnOffsetCommitRequest transaction::txn_offset_commit
        [COMMIT_OFFSETS_IN_TRANSACTION] + TxnOffsetCommitRequestV6;
    "DescribeAcls" AnyNode DescribeAclsRequest security::describe_acls [DESCRIBE_ACLS];
    "CreateAcls" ActiveController CreateAclsRequest security::create_acls [ALTER_ACLS];
    "DeleteAcls" ActiveController DeleteAclsRequest security::delete_acls [ALTER_ACLS];
    "DescribeConfigs" AnyNode DescribeConfigsRequest admin::describe_configs [DESCRIBE_CONFIGS];
    "AlterConfigs" ActiveController AlterConfigsRequest admin::alter_configs [ALTER_CONFIGS];
    "AlterReplicaLogDirs" Broker AlterReplicaLogDirsRequest admin::alter_replica_log_dirs
        [ALTER_REPLICA_LOG_DIRS];
    "DescribeLogDirs" Broker DescribeLogDirsRequest admin::describe_log_dirs [DESCRIBE_LOG_DIR];
    "SaslAuthenticate" AnyNode SaslAuthenticateRequest security::sasl_authenticate [AUTHENTICATE];
    "CreatePartitions" ActiveController CreatePartitionsRequest admin::create_partitions [CREATE_PARTITIONS];
    "CreateDelegationToken" ActiveController CreateDelegationTokenRequest security::create_delegation_token
        [CREATE_DELEGATION_TOKEN];
    "RenewDelegationToken" ActiveController RenewDelegationTokenRequest security::renew_delegation_token
        [CHANGE_DELEGATION_TOKEN];
    "ExpireDelegationToken" ActiveController ExpireDelegationTokenRequest security::expire_delegation_token
        [CHANGE_DELEGATION_TOKEN];
    "DescribeDelegationToken" AnyNode DescribeDelegationTokenRequest security::describe_delegation_token
        [DESCRIBE_DELEGATION_TOKENS];
    "DeleteGroups" Broker DeleteGroupsRequest group::delete_groups [DELETE_GROUP];
    "ElectLeaders" ActiveController ElectLeadersRequest cluster::elect_leaders [ALTER_CLUSTER];
    "IncrementalAlterConfigs" ActiveController IncrementalAlterConfigsRequest
        admin::incremental_alter_configs [ALTER_CONFIGS];
    "AlterPartitionReassignments" ActiveController AlterPartitionReassignmentsRequest
        cluster::alter_partition_reassignments [ALTER_CLUSTER];
    "ListPartitionReassignments" ActiveController ListPartitionReassignmentsRequest
        cluster::list_partition_reassignments [INSPECT_CLUSTER];
    "OffsetDelete" Broker OffsetDeleteRequest group::offset_delete [DELETE_OFFSETS];
    "DescribeClientQuotas" Broker DescribeClientQuotasRequest security::describe_client_quotas
        [DESCRIBE_CLIENT_QUOTAS];
    "AlterClientQuotas" ActiveController AlterClientQuotasRequest security::alter_client_quotas
        [ALTER_CLIENT_QUOTAS];
    "DescribeUserScramCredentials" Broker DescribeUserScramCredentialsRequest
        security::describe_user_scram_credentials [DESCRIBE_SCRAM_USERS];
    "AlterUserScramCredentials" ActiveController AlterUserScramCredentialsRequest
        security::alter_user_scram_credentials [ALTER_SCRAM_USERS];
    "DescribeQuorum" ActiveController DescribeQuorumRequest cluster::describe_quorum [INSPECT_CLUSTER];
    "UpdateFeatures" ActiveController UpdateFeaturesRequest admin::update_features [ALTER_CLUSTER];
    "DescribeCluster" AnyNode DescribeClusterRequest cluster::describe_cluster [DESCRIBE_CLUSTER];
    "DescribeProducers" Broker DescribeProducersRequest transaction::describe_producers [DESCRIBE_PRODUCERS];
    "UnregisterBroker" ActiveController UnregisterBrokerRequest cluster::unregister_broker [ALTER_CLUSTER];
    "DescribeTransactions" Broker DescribeTransactionsRequest transaction::describe_transactions
        [DESCRIBE_TRANSACTION];
    "ListTransactions" Broker ListTransactionsRequest transaction::list_transactions [LIST_TRANSACTIONS];
    "ConsumerGroupHeartbeat" Broker ConsumerGroupHeartbeatRequest group::consumer_group_heartbeat
        [CONSUMER_GROUP_HEARTBEAT];
    "ConsumerGroupDescribe" Broker ConsumerGroupDescribeRequest group::consumer_group_describe
        [DESCRIBE_CONSUMER_GROUP];
    "GetTelemetrySubscriptions" Broker GetTelemetrySubscriptionsRequest telemetry::get_telemetry_subscriptions
        [CLIENT_TELEMETRY];
    "PushTelemetry" Broker PushTelemetryRequest telemetry::push_telemetry [CLIENT_TELEMETRY];
    "ListConfigResources" Broker ListConfigResourcesRequest admin::list_config_resources
        [LIST_CONFIG_RESOURCES];
    "DescribeTopicPartitions" Broker DescribeTopicPartitionsRequest admin::describe_topic_partitions
        [DESCRIBE_TOPICS];
    "ShareGroupHeartbeat" Broker ShareGroupHeartbeatRequest share::share_group_heartbeat [SHARE_GROUP_HEARTBEAT];
    "ShareGroupDescribe" Broker ShareGroupDescribeRequest share::share_group_describe [DESCRIBE_SHARE_GROUP];
    "ShareFetch" Broker ShareFetchRequest share::share_fetch [SHARE_FETCH];
    "ShareAcknowledge" Broker ShareAcknowledgeRequest share::share_acknowledge [SHARE_FETCH];
    "AddRaftVoter" ActiveController AddRaftVoterRequest cluster::add_raft_voter [ALTER_CLUSTER]
        + AddRaftVoterRequestV1;
    "RemoveRaftVoter" ActiveController RemoveRaftVoterRequest cluster::remove_raft_voter [ALTER_CLUSTER];
    "StreamsGroupHeartbeat" Broker StreamsGroupHeartbeatRequest streams::streams_group_heartbeat
        [STREAMS_GROUP_HEARTBEAT];
    "StreamsGroupDescribe" Broker StreamsGroupDescribeRequest streams::streams_group_describe
        [DESCRIBE_STREAMS_GROUP];
    "DescribeShareGroupOffsets" Broker DescribeShareGroupOffsetsRequest share::describe_share_group_offsets
        [DESCRIBE_SHARE_GROUP];
    "AlterShareGroupOffsets" Broker AlterShareGroupOffsetsRequest share::alter_share_group_offsets
        [RESET_SHARE_OFFSETS];
    "DeleteShareGroupOffsets" Broker DeleteShareGroupOffsetsRequest share::delete_share_group_offsets
        [DELETE_SHARE_OFFSETS];
    "StreamsGroupTopologyDescriptionUpdate" Broker StreamsGroupTopologyDescriptionUpdateRequest
        streams::topology_description_update [UPDATE_TOPOLOGY_DESCRIPTION];
    "UnregisterController" ActiveController UnregisterControllerRequest cluster::unregister_controller
        [ALTER_CLUSTER];
}
