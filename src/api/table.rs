//! Every API that we advertise, in the order of their keys.

use std::ops::RangeInclusive;
use std::pin::Pin;

use bytes::Bytes;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::call::Call;
use super::{admin, api_versions, group, log, metadata, transaction};
use crate::network::Reply;
use crate::protocol::shape::Shape;

pub(super) type Running = Pin<Box<dyn Future<Output = Reply> + Send>>;

pub(super) struct Api {
    pub name: &'static str,
    pub key: i16,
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
    ($($name:literal $request:ident $($module:ident)::+;)*) => {
        pub(super) const APIS: &[Api] = &[$(Api {
            name: $name,
            key: $request::KEY,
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
    "Produce" ProduceRequest log::produce;
    "Fetch" FetchRequest log::fetch;
    "ListOffsets" ListOffsetsRequest log::list_offsets;
    "Metadata" MetadataRequest metadata;
    "OffsetCommit" OffsetCommitRequest group::offset_commit;
    "OffsetFetch" OffsetFetchRequest group::offset_fetch;
    "FindCoordinator" FindCoordinatorRequest group::find_coordinator;
    "JoinGroup" JoinGroupRequest group::join_group;
    "Heartbeat" HeartbeatRequest group::heartbeat;
    "LeaveGroup" LeaveGroupRequest group::leave_group;
    "SyncGroup" SyncGroupRequest group::sync_group;
    "DescribeGroups" DescribeGroupsRequest group::describe_groups;
    "ListGroups" ListGroupsRequest group::list_groups;
    "ApiVersions" ApiVersionsRequest api_versions;
    "CreateTopics" CreateTopicsRequest admin::create_topics;
    "DeleteTopics" DeleteTopicsRequest admin::delete_topics;
    "DeleteRecords" DeleteRecordsRequest log::delete_records;
    "InitProducerId" InitProducerIdRequest transaction::init_producer_id;
    "OffsetForLeaderEpoch" OffsetForLeaderEpochRequest log::offset_for_leader_epoch;
    "AddPartitionsToTxn" AddPartitionsToTxnRequest transaction::add_partitions_to_txn;
    "AddOffsetsToTxn" AddOffsetsToTxnRequest transaction::add_offsets_to_txn;
    "EndTxn" EndTxnRequest transaction::end_txn;
    "WriteTxnMarkers" WriteTxnMarkersRequest transaction::write_txn_markers;
    "TxnOffsetCommit" TxnOffsetCommitRequest transaction::txn_offset_commit;
    "DescribeAcls" DescribeAclsRequest admin::acls::describe;
    "CreateAcls" CreateAclsRequest admin::acls::create;
    "DeleteAcls" DeleteAclsRequest admin::acls::delete;
    "DescribeConfigs" DescribeConfigsRequest admin::describe_configs;
    "AlterConfigs" AlterConfigsRequest admin::alter_configs;
    "DescribeLogDirs" DescribeLogDirsRequest admin::describe_log_dirs;
    "CreatePartitions" CreatePartitionsRequest admin::create_partitions;
    "DeleteGroups" DeleteGroupsRequest group::delete_groups;
    "IncrementalAlterConfigs" IncrementalAlterConfigsRequest admin::incremental_alter_configs;
    "ListPartitionReassignments" ListPartitionReassignmentsRequest admin::list_partition_reassignments;
    "OffsetDelete" OffsetDeleteRequest group::offset_delete;
    "UpdateFeatures" UpdateFeaturesRequest admin::update_features;
    "DescribeCluster" DescribeClusterRequest admin::describe_cluster;
    "DescribeProducers" DescribeProducersRequest transaction::describe_producers;
    "DescribeTransactions" DescribeTransactionsRequest transaction::describe_transactions;
    "ListTransactions" ListTransactionsRequest transaction::list_transactions;
    "ConsumerGroupHeartbeat" ConsumerGroupHeartbeatRequest group::consumer_group_heartbeat;
    "ConsumerGroupDescribe" ConsumerGroupDescribeRequest group::consumer_group_describe;
    "ListConfigResources" ListConfigResourcesRequest admin::list_config_resources;
    "DescribeTopicPartitions" DescribeTopicPartitionsRequest admin::describe_topic_partitions;
}
