//! ListGroups lists the groups that this broker coordinates.
//!
//! v4 filters by state, and v5 by group type.

use std::collections::HashSet;

use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::*;
use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=5;
pub const SHAPE: Shape = shape!(states: STRINGS since 4, types: STRINGS since 5);

pub async fn handle(call: &Call, request: ListGroupsRequest) -> ResponseAction {
    // Kafka compares both filters without regard to case. An empty filter lets every group pass. Kafka
    // spells a streams group's state NotReady in two ways.
    let normalize = |filter: &[StrBytes]| {
        filter
            .iter()
            .map(|name| name.trim().to_ascii_lowercase().replace("not_ready", "notready"))
            .collect::<HashSet<_>>()
    };
    let states = normalize(&request.states_filter);
    let types = normalize(&request.types_filter);
    let passes = |filter: &HashSet<String>, value: &str| {
        filter.is_empty() || filter.contains(&value.to_ascii_lowercase())
    };
    let mut groups = Vec::new();
    let listed = call.context.list_groups(|group| {
        if passes(&states, group.state) && passes(&types, group.group_type) {
            groups.push(
                ListedGroup::default()
                    .with_group_id(text(&group.group_id))
                    .with_protocol_type(group.protocol_type.into())
                    .with_group_state(group.state.into())
                    .with_group_type(group.group_type.into()),
            );
        }
    });
    match listed.await {
        Ok(()) => call.reply(ListGroupsResponse::default().with_groups(groups)),
        Err(code) => call.reply_error::<ListGroupsResponse>(code),
    }
}
