//! The requests of streams groups (KIP-1071). `kafka-protocol` has none of them.

use kafka_protocol::protocol::StrBytes;

use super::{Declared, Decoder, Encoder, declare, messages};

messages! {
    StreamsGroupHeartbeatRequest 0..=1 => 88, StreamsGroupHeartbeatResponse;
    StreamsGroupHeartbeatResponse 0..=1;
    StreamsGroupDescribeRequest 0..=1 => 89, StreamsGroupDescribeResponse;
    StreamsGroupDescribeResponse 0..=1;
    StreamsGroupTopologyDescriptionUpdateRequest 0..=0 => 93, StreamsGroupTopologyDescriptionUpdateResponse;
    StreamsGroupTopologyDescriptionUpdateResponse 0..=0;
}

declare! {
    /// A field that is `None`, or -1, has not changed since the member's last heartbeat.
    struct StreamsGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        endpoint_information_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        topology: Option<Topology>,
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        process_id: Option<String>,
        user_endpoint: Option<Endpoint>,
        client_tags: Option<Vec<KeyValue>>,
        task_offsets: Option<Vec<TaskOffset>>,
        task_end_offsets: Option<Vec<TaskOffset>>,
        shutdown_application: bool,
    }

    /// What an application reads and writes. The group's log stores it in the same form.
    #[derive(PartialEq, Eq)]
    struct Topology { epoch: i32, subtopologies: Vec<Subtopology> }

    /// A part of a topology that has one task for each partition of its source topics.
    #[derive(PartialEq, Eq)]
    struct Subtopology {
        subtopology_id: String,
        source_topics: Vec<String>,
        source_topic_regex: Vec<String>,
        state_changelog_topics: Vec<TopicInfo>,
        repartition_sink_topics: Vec<String>,
        repartition_source_topics: Vec<TopicInfo>,
        copartition_groups: Vec<CopartitionGroup>,
    }

    /// Topics that need the same number of partitions, as indexes into the subtopology's lists.
    #[derive(PartialEq, Eq)]
    struct CopartitionGroup {
        source_topics: Vec<i16>,
        source_topic_regex: Vec<i16>,
        repartition_source_topics: Vec<i16>,
    }

    /// An internal topic of an application. With 0, the broker chooses its partitions or its replicas.
    #[derive(PartialEq, Eq)]
    struct TopicInfo { name: String, partitions: i32, replication_factor: i16, topic_configs: Vec<KeyValue> }
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    struct KeyValue { key: String, value: String }
    #[derive(PartialEq, Eq)]
    struct Endpoint { host: String, port: u16 }
    #[derive(PartialEq, Eq)]
    struct TaskIds { subtopology_id: String, partitions: Vec<i32> }
    struct TaskOffset { subtopology_id: String, partition: i32, offset: i64 }

    struct StreamsGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
        member_id: String,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        acceptable_recovery_lag_legacy: i32 [until 0],
        task_offset_interval_ms: i32,
        acceptable_recovery_lag: i64 [since 1] = -1,
        status: Option<Vec<Status>> = Some(Vec::new()),
        active_tasks: Option<Vec<TaskIds>>,
        standby_tasks: Option<Vec<TaskIds>>,
        warmup_tasks: Option<Vec<TaskIds>>,
        topology_description_required: bool [since 1],
        endpoint_information_epoch: i32,
        partitions_by_user_endpoint: Option<Vec<EndpointPartitions>>,
    }

    struct Status { status_code: i8, status_detail: String }

    struct EndpointPartitions {
        user_endpoint: Endpoint,
        active_partitions: Vec<NamedPartitions>,
        standby_partitions: Vec<NamedPartitions>,
    }

    struct NamedPartitions { topic: String, partitions: Vec<i32> }

    struct StreamsGroupDescribeRequest {
        group_ids: Vec<String>,
        include_authorized_operations: bool,
        include_topology_description: bool [since 1],
    }

    struct StreamsGroupDescribeResponse { throttle_time_ms: i32, groups: Vec<DescribedStreamsGroup> }

    struct DescribedStreamsGroup {
        error_code: i16,
        error_message: Option<StrBytes>,
        group_id: String,
        group_state: String,
        group_epoch: i32,
        assignment_epoch: i32,
        topology: Option<Box<DescribedTopology>>,
        members: Vec<DescribedStreamsMember>,
        authorized_operations: i32 = i32::MIN,
        topology_description: Option<Box<TopologyDescription>> [since 1],
        topology_description_status: i8 [since 1],
        assignor_name: Option<String> [since 1],
    }

    struct DescribedTopology { epoch: i32, subtopologies: Option<Vec<DescribedSubtopology>> }

    struct DescribedSubtopology {
        subtopology_id: String,
        source_topics: Vec<String>,
        repartition_sink_topics: Vec<String>,
        state_changelog_topics: Vec<TopicInfo>,
        repartition_source_topics: Vec<TopicInfo>,
    }

    struct DescribedStreamsMember {
        member_id: String,
        member_epoch: i32,
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        topology_epoch: i32,
        process_id: String,
        user_endpoint: Option<Endpoint>,
        client_tags: Vec<KeyValue>,
        task_offsets: Vec<TaskOffset>,
        task_end_offsets: Vec<TaskOffset>,
        assignment: TaskAssignment,
        target_assignment: TaskAssignment,
        is_classic: bool,
    }

    /// A member's tasks by role.
    struct TaskAssignment { active_tasks: Vec<TaskIds>, standby_tasks: Vec<TaskIds>, warmup_tasks: Vec<TaskIds> }

    struct StreamsGroupTopologyDescriptionUpdateRequest {
        group_id: String,
        member_id: String,
        topology_epoch: i32,
        topology_description: TopologyDescription,
    }

    struct TopologyDescription { subtopologies: Vec<SubtopologyDescription>, global_stores: Vec<GlobalStore> }
    struct SubtopologyDescription { subtopology_id: String, nodes: Vec<ProcessingNode> }
    struct GlobalStore { source: ProcessingNode, processor: ProcessingNode }

    struct ProcessingNode {
        name: String,
        node_type: i8,
        source_topics: Vec<String>,
        sink_topic: Option<String>,
        stores: Vec<String>,
        successors: Vec<String>,
    }

    struct StreamsGroupTopologyDescriptionUpdateResponse {
        throttle_time_ms: i32,
        error_code: i16,
        error_message: Option<StrBytes>,
    }
}
