//! DeleteGroups deletes empty groups together with their committed offsets (KIP-229).

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::*;

use crate::api::prelude::*;
use crate::broker::query_each;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(groups: STRINGS);

pub async fn handle(call: &Call, mut request: DeleteGroupsRequest) -> ResponseAction {
    keep_first(&mut request.groups_names, Clone::clone);
    let results = query_each(request.groups_names, |group_id| async move {
        let deleted = call.context.delete_group(&group_id).await;
        DeletableGroupResult::default().with_group_id(group_id).with_error_code(deleted.code())
    });
    call.reply(DeleteGroupsResponse::default().with_results(results.await))
}
