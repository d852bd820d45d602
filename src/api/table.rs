//! Every API that we advertise, in the order of their keys.

use std::ops::RangeInclusive;
use std::pin::Pin;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::call::Call;
use super::{admin, api_versions, cluster, group, log, metadata, transaction};
use crate::network::Reply;
use crate::protocol::shape::Shape;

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
    #[cfg(test)]
    pub decodes: fn(&mut Bytes, i16) -> bool,
    #[cfg(test)]
    pub decoder_versions: RangeInclusive<i16>,
}

impl Api {
    /// librdkafka before 2.11.1 compresses only for a broker that claims Produce v0. Kafka 4 claims
    /// it too, and refuses it.
    pub fn advertised_min(&self) -> i16 {
        if self.key == ApiKey::Produce as i16 { 0 } else { *self.versions.start() }
    }
}

macro_rules! table {
    ($($name:literal $place:ident $request:ident $($module:ident)::+;)*) => {
        pub(super) const APIS: &[Api] = &[$(Api {
            name: $name,
            key: $request::KEY,
            place: Place::$place,
            versions: $($module)::+::VERSIONS,
            shape: $($module)::+::SHAPE,
            is_flexible: |version| $request::header_version(version) >= 2,
            run: |call, body| {
                let request = $request::decode(body, call.version()).ok()?;
                Some(Box::pin(async move { $($module)::+::handle(&call, request).await }))
            },
            #[cfg(test)]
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
    "Produce" Broker ProduceRequest log::produce;
    "Fetch" Broker FetchRequest log::fetch;
    "ListOffsets" Broker ListOffsetsRequest log::list_offsets;
    "Metadata" Broker MetadataRequest metadata;
    "OffsetCommit" Broker OffsetCommitRequest group::offset_commit;
    "OffsetFetch" Broker OffsetFetchRequest group::offset_fetch;
    "FindCoordinator" Broker FindCoordinatorRequest group::find_coordinator;
    "JoinGroup" Broker JoinGroupRequest group::join_group;
    "Heartbeat" Broker HeartbeatRequest group::heartbeat;
    "LeaveGroup" Broker LeaveGroupRequest group::leave_group;
    "SyncGroup" Broker SyncGroupRequest group::sync_group;
    "DescribeGroups" Broker DescribeGroupsRequest group::describe_groups;
    "ListGroups" Broker ListGroupsRequest group::list_groups;
    "ApiVersions" AnyNode ApiVersionsRequest api_versions;
    "CreateTopics" ActiveController CreateTopicsRequest admin::create_topics;
    "DeleteTopics" ActiveController DeleteTopicsRequest admin::delete_topics;
    "DeleteRecords" Broker DeleteRecordsRequest log::delete_records;
    "InitProducerId" Broker InitProducerIdRequest transaction::init_producer_id;
    "OffsetForLeaderEpoch" Broker OffsetForLeaderEpochRequest log::offset_for_leader_epoch;
    "AddPartitionsToTxn" Broker AddPartitionsToTxnRequest transaction::add_partitions_to_txn;
    "AddOffsetsToTxn" Broker AddOffsetsToTxnRequest transaction::add_offsets_to_txn;
    "EndTxn" Broker EndTxnRequest transaction::end_txn;
    "WriteTxnMarkers" Broker WriteTxnMarkersRequest transaction::write_txn_markers;
    "TxnOffsetCommit" Broker TxnOffsetCommitRequest transaction::txn_offset_commit;
    "DescribeAcls" Broker DescribeAclsRequest admin::acls::describe;
    "CreateAcls" Broker CreateAclsRequest admin::acls::create;
    "DeleteAcls" Broker DeleteAclsRequest admin::acls::delete;
    "DescribeConfigs" AnyNode DescribeConfigsRequest admin::describe_configs;
    "AlterConfigs" ActiveController AlterConfigsRequest admin::alter_configs;
    "DescribeLogDirs" Broker DescribeLogDirsRequest admin::describe_log_dirs;
    "CreatePartitions" ActiveController CreatePartitionsRequest admin::create_partitions;
    "DeleteGroups" Broker DeleteGroupsRequest group::delete_groups;
    "ElectLeaders" ActiveController ElectLeadersRequest cluster::elect_leaders;
    "IncrementalAlterConfigs" ActiveController IncrementalAlterConfigsRequest admin::incremental_alter_configs;
    "AlterPartitionReassignments" ActiveController AlterPartitionReassignmentsRequest cluster::alter_partition_reassignments;
    "ListPartitionReassignments" ActiveController ListPartitionReassignmentsRequest cluster::list_partition_reassignments;
    "OffsetDelete" Broker OffsetDeleteRequest group::offset_delete;
    "DescribeQuorum" ActiveController DescribeQuorumRequest cluster::describe_quorum;
    "UpdateFeatures" ActiveController UpdateFeaturesRequest admin::update_features;
    "DescribeCluster" AnyNode DescribeClusterRequest cluster::describe_cluster;
    "DescribeProducers" Broker DescribeProducersRequest transaction::describe_producers;
    "UnregisterBroker" ActiveController UnregisterBrokerRequest cluster::unregister_broker;
    "DescribeTransactions" Broker DescribeTransactionsRequest transaction::describe_transactions;
    "ListTransactions" Broker ListTransactionsRequest transaction::list_transactions;
    "ConsumerGroupHeartbeat" Broker ConsumerGroupHeartbeatRequest group::consumer_group_heartbeat;
    "ConsumerGroupDescribe" Broker ConsumerGroupDescribeRequest group::consumer_group_describe;
    "ListConfigResources" Broker ListConfigResourcesRequest admin::list_config_resources;
    "DescribeTopicPartitions" Broker DescribeTopicPartitionsRequest admin::describe_topic_partitions;
    "AddRaftVoter" ActiveController AddRaftVoterRequest cluster::add_raft_voter;
    "RemoveRaftVoter" ActiveController RemoveRaftVoterRequest cluster::remove_raft_voter;
}
