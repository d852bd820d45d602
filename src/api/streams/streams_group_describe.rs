//! StreamsGroupDescribe returns the state, topology, members and tasks of streams groups.
//!
//! v1 adds the assignor's name, and can ask for a description of the topology's processors. None is ever stored.

use crate::api::prelude::*;
use crate::broker::query_each;
use crate::metadata::ResourceType;
use crate::protocol::declared::streams::{
    DescribedStreamsGroup, StreamsGroupDescribeRequest, StreamsGroupDescribeResponse,
};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = StreamsGroupDescribeRequest::SHAPE;

/// The status of a topology description that has been asked for, and is not stored.
const NOT_STORED: i8 = 1;

pub async fn handle(call: &Call, mut request: StreamsGroupDescribeRequest) -> ResponseAction {
    keep_first(&mut request.group_ids, Clone::clone);
    let groups = query_each(request.group_ids, |group_id| async move {
        match call.context.describe_streams_group(&group_id).await {
            Ok(group) => DescribedStreamsGroup {
                authorized_operations: call.authorized_operations(
                    request.include_authorized_operations,
                    ResourceType::Group,
                    &group_id,
                ),
                topology_description_status: if request.include_topology_description {
                    NOT_STORED
                } else {
                    0
                },
                ..group
            },
            failed => DescribedStreamsGroup {
                error_code: failed.code(),
                error_message: failed.message(),
                group_id,
                ..Default::default()
            },
        }
    });
    // Kafka lists the groups that the principal may not describe first. `sort_by_key` would copy half of them.
    let mut groups = groups.await;
    groups.sort_by_cached_key(|group| group.error_code != ErrorCode::GroupAuthorizationFailed.code());
    call.reply(StreamsGroupDescribeResponse { groups, ..Default::default() })
}
