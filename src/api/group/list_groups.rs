//! ListGroups. v4 filters by state, and v5 by protocol.

use std::collections::HashSet;

use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::*;
use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(states: STRINGS since 4, types: STRINGS since 5);

pub async fn handle(call: &Call, request: ListGroupsRequest, see: Right, see_all: Right) -> Reply {
    let normalize =
        |filter: &[StrBytes]| filter.iter().map(|it| it.trim().to_ascii_lowercase()).collect::<HashSet<_>>();
    let (states, types) = (normalize(&request.states_filter), normalize(&request.types_filter));
    let passes = |filter: &HashSet<String>, value: &str| {
        filter.is_empty() || filter.contains(&value.to_ascii_lowercase())
    };
    let (sees_all, mut groups) = (call.may_cluster(see_all), Vec::new());
    for shard in call.groups.used_shards() {
        let Ok(listed) = async { shard?.run(|shard, _| shard.list()).await }.await else {
            return call.reply(
                ListGroupsResponse::default().with_error_code(ErrorCode::CoordinatorNotAvailable.code()),
            );
        };
        let wanted = listed.into_iter().filter(|it| {
            (sees_all || call.may(see, &it.group_id))
                && passes(&states, it.state)
                && passes(&types, it.group_type)
        });
        groups.extend(wanted.map(|group| {
            ListedGroup::default()
                .with_group_id(text(&group.group_id))
                .with_protocol_type(group.protocol_type.into())
                .with_group_state(group.state.into())
                .with_group_type(group.group_type.into())
        }));
    }
    call.reply(ListGroupsResponse::default().with_groups(groups))
}
