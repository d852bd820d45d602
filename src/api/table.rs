//! Every API that we advertise, in the order of their keys, with the rights that it checks.
//!
//! A row cannot leave its rights out, and its handler is given each as an argument. So a handler that forgets to
//! check one has an unused argument, which fails the build's lints.

use std::ops::RangeInclusive;
use std::pin::Pin;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::answer::Answer;
use super::call::Call;
use super::{admin, api_versions, cluster, group, log, metadata, security, transaction};
use crate::metadata::{Operation, ResourceKind};
use crate::network::Reply;
use crate::protocol::shape::Shape;
use crate::protocol::{ErrorCode, Response};
use crate::security::Right;

pub(super) type Running = Pin<Box<dyn Future<Output = Reply> + Send>>;

/// Who answers. A controller's listener serves all but the first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    Broker,
    AnyNode,
    ActiveController,
}

pub(super) struct Api {
    pub name: &'static str,
    pub key: i16,
    pub place: Place,
    pub versions: RangeInclusive<i16>,
    pub shape: Shape,
    pub is_flexible: fn(i16) -> bool,
    /// Decodes a body that has passed the shape check.
    pub run: fn(Call, &mut Bytes) -> Option<Running>,
    /// A response with nothing but this code, if the version has a place for it.
    pub refuse: fn(&Call, ErrorCode) -> Option<Response>,
    #[cfg(test)]
    pub rights: &'static [Right],
    #[cfg(any(test, fuzzing))]
    pub decodes: fn(&mut Bytes, i16) -> bool,
    #[cfg(test)]
    pub decoder_versions: RangeInclusive<i16>,
}

impl Api {
    /// These are free of quotas.
    pub fn is_for_login(&self) -> bool {
        [ApiKey::SaslHandshake, ApiKey::SaslAuthenticate].iter().any(|key| *key as i16 == self.key)
    }

    /// Whether a short request can have a response that grows with what the broker holds. Metadata and OffsetFetch are
    /// on every client's path, and so decide that request by request.
    pub fn is_listing(&self) -> bool {
        use ApiKey::*;
        [
            DescribeGroups,
            ListGroups,
            ConsumerGroupDescribe,
            DescribeAcls,
            DescribeConfigs,
            DescribeLogDirs,
            DescribeClientQuotas,
            DescribeUserScramCredentials,
            DescribeProducers,
            DescribeTransactions,
            ListTransactions,
            ListConfigResources,
            DescribeTopicPartitions,
            ListPartitionReassignments,
        ]
        .iter()
        .any(|key| *key as i16 == self.key)
    }

    /// librdkafka before 2.11.1 compresses only for a broker that claims Produce v0. Kafka 4 claims
    /// it too, and refuses it.
    pub fn advertised_min(&self) -> i16 {
        if self.key == ApiKey::Produce as i16 { 0 } else { *self.versions.start() }
    }
}

fn refuse<R: Answer>(call: &Call, code: ErrorCode) -> Option<Response> {
    let encode = |response: R| Response::encode(call.header.correlation_id, &response, call.version()).ok();
    encode(R::refused(code))
        .filter(|refused| encode(R::default()).is_some_and(|empty| empty.bytes != refused.bytes))
}

macro_rules! table {
    ($($name:literal $place:ident $request:ident $($module:ident)::+ [$($kind:ident $operation:ident),*];)*) => {
        pub(super) const APIS: &[Api] = &[$(Api {
            name: $name,
            key: $request::KEY,
            place: Place::$place,
            versions: $($module)::+::VERSIONS,
            shape: $($module)::+::SHAPE,
            is_flexible: |version| $request::header_version(version) >= 2,
            run: |call, body| {
                let request = $request::decode(body, call.version()).ok()?;
                Some(Box::pin(async move {
                    $($module)::+::handle(&call, request $(, Right(ResourceKind::$kind, Operation::$operation))*).await
                }))
            },
            refuse: refuse::<<$request as Request>::Response>,
            #[cfg(test)]
            rights: &[$(Right(ResourceKind::$kind, Operation::$operation)),*],
            #[cfg(any(test, fuzzing))]
            decodes: |body, version| $request::decode(body, version).is_ok(),
            #[cfg(test)]
            decoder_versions: {
                let range = <$request as kafka_protocol::protocol::Message>::VERSIONS;
                range.min..=range.max
            },
        }),*];
    };
}

table! {
    "Produce" Broker ProduceRequest log::produce [TransactionalId Write, Topic Write];
    "Fetch" Broker FetchRequest log::fetch [Topic Read, Cluster ClusterAction];
    "ListOffsets" Broker ListOffsetsRequest log::list_offsets [Topic Describe];
    "Metadata" Broker MetadataRequest metadata [Topic Describe, Topic Create, Cluster Create];
    "OffsetCommit" Broker OffsetCommitRequest group::offset_commit [Group Read, Topic Read];
    "OffsetFetch" Broker OffsetFetchRequest group::offset_fetch [Group Describe, Topic Describe];
    "FindCoordinator" Broker FindCoordinatorRequest group::find_coordinator
        [Group Describe, TransactionalId Describe];
    "JoinGroup" Broker JoinGroupRequest group::join_group [Group Read];
    "Heartbeat" Broker HeartbeatRequest group::heartbeat [Group Read];
    "LeaveGroup" Broker LeaveGroupRequest group::leave_group [Group Read];
    "SyncGroup" Broker SyncGroupRequest group::sync_group [Group Read];
    "DescribeGroups" Broker DescribeGroupsRequest group::describe_groups [Group Describe];
    "ListGroups" Broker ListGroupsRequest group::list_groups [Group Describe, Cluster Describe];
    "SaslHandshake" AnyNode SaslHandshakeRequest security::sasl_handshake [];
    "ApiVersions" AnyNode ApiVersionsRequest api_versions [];
    "CreateTopics" ActiveController CreateTopicsRequest admin::create_topics
        [Topic Create, Cluster Create, Topic DescribeConfigs];
    "DeleteTopics" ActiveController DeleteTopicsRequest admin::delete_topics
        [Topic Describe, Topic Delete, Cluster Delete];
    "DeleteRecords" Broker DeleteRecordsRequest log::delete_records [Topic Delete];
    "InitProducerId" Broker InitProducerIdRequest transaction::init_producer_id
        [TransactionalId Write, Topic Write, Cluster IdempotentWrite];
    "OffsetForLeaderEpoch" Broker OffsetForLeaderEpochRequest log::offset_for_leader_epoch
        [Topic Describe, Cluster ClusterAction];
    "AddPartitionsToTxn" Broker AddPartitionsToTxnRequest transaction::add_partitions_to_txn
        [TransactionalId Write, Topic Write, Cluster ClusterAction];
    "AddOffsetsToTxn" Broker AddOffsetsToTxnRequest transaction::add_offsets_to_txn
        [TransactionalId Write, Group Read];
    "EndTxn" Broker EndTxnRequest transaction::end_txn [TransactionalId Write];
    "WriteTxnMarkers" Broker WriteTxnMarkersRequest transaction::write_txn_markers
        [Cluster Alter, Cluster ClusterAction];
    "TxnOffsetCommit" Broker TxnOffsetCommitRequest transaction::txn_offset_commit
        [TransactionalId Write, Group Read, Topic Read];
    "DescribeAcls" AnyNode DescribeAclsRequest security::describe_acls [Cluster Describe];
    "CreateAcls" ActiveController CreateAclsRequest security::create_acls [Cluster Alter];
    "DeleteAcls" ActiveController DeleteAclsRequest security::delete_acls [Cluster Alter];
    "DescribeConfigs" AnyNode DescribeConfigsRequest admin::describe_configs
        [Topic DescribeConfigs, Group DescribeConfigs, Cluster DescribeConfigs];
    "AlterConfigs" ActiveController AlterConfigsRequest admin::alter_configs
        [Topic AlterConfigs, Group AlterConfigs, Cluster AlterConfigs];
    "DescribeLogDirs" Broker DescribeLogDirsRequest admin::describe_log_dirs [Cluster Describe];
    "SaslAuthenticate" AnyNode SaslAuthenticateRequest security::sasl_authenticate [];
    "CreatePartitions" ActiveController CreatePartitionsRequest admin::create_partitions [Topic Alter];
    "DeleteGroups" Broker DeleteGroupsRequest group::delete_groups [Group Delete];
    "ElectLeaders" ActiveController ElectLeadersRequest cluster::elect_leaders [Cluster Alter];
    "IncrementalAlterConfigs" ActiveController IncrementalAlterConfigsRequest admin::incremental_alter_configs
        [Topic AlterConfigs, Group AlterConfigs, Cluster AlterConfigs];
    "AlterPartitionReassignments" ActiveController AlterPartitionReassignmentsRequest cluster::alter_partition_reassignments
        [Cluster Alter];
    "ListPartitionReassignments" ActiveController ListPartitionReassignmentsRequest cluster::list_partition_reassignments
        [Cluster Describe];
    "OffsetDelete" Broker OffsetDeleteRequest group::offset_delete [Group Delete, Topic Read];
    "DescribeClientQuotas" Broker DescribeClientQuotasRequest security::describe_client_quotas
        [Cluster DescribeConfigs];
    "AlterClientQuotas" ActiveController AlterClientQuotasRequest security::alter_client_quotas
        [Cluster AlterConfigs];
    "DescribeUserScramCredentials" Broker DescribeUserScramCredentialsRequest security::describe_user_scram_credentials
        [Cluster Describe];
    "AlterUserScramCredentials" ActiveController AlterUserScramCredentialsRequest security::alter_user_scram_credentials
        [Cluster Alter];
    "DescribeQuorum" ActiveController DescribeQuorumRequest cluster::describe_quorum [Cluster Describe];
    "UpdateFeatures" ActiveController UpdateFeaturesRequest admin::update_features [Cluster Alter];
    "DescribeCluster" AnyNode DescribeClusterRequest cluster::describe_cluster [];
    "DescribeProducers" Broker DescribeProducersRequest transaction::describe_producers [Topic Read];
    "UnregisterBroker" ActiveController UnregisterBrokerRequest cluster::unregister_broker [Cluster Alter];
    "DescribeTransactions" Broker DescribeTransactionsRequest transaction::describe_transactions
        [TransactionalId Describe, Topic Describe];
    "ListTransactions" Broker ListTransactionsRequest transaction::list_transactions
        [TransactionalId Describe];
    "ConsumerGroupHeartbeat" Broker ConsumerGroupHeartbeatRequest group::consumer_group_heartbeat
        [Group Read, Topic Describe];
    "ConsumerGroupDescribe" Broker ConsumerGroupDescribeRequest group::consumer_group_describe
        [Group Describe, Topic Describe];
    "ListConfigResources" Broker ListConfigResourcesRequest admin::list_config_resources
        [Cluster DescribeConfigs];
    "DescribeTopicPartitions" Broker DescribeTopicPartitionsRequest admin::describe_topic_partitions
        [Topic Describe];
    "AddRaftVoter" ActiveController AddRaftVoterRequest cluster::add_raft_voter [Cluster Alter];
    "RemoveRaftVoter" ActiveController RemoveRaftVoterRequest cluster::remove_raft_voter [Cluster Alter];
}
