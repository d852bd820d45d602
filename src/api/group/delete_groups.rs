//! DeleteGroups deletes empty groups together with their committed offsets (KIP-229).
//!
//! v3 adds an error message to each result.

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::*;

use crate::api::prelude::*;
use crate::broker::query_each;
use crate::protocol::declared::newest::{DeleteGroupsResponseV3, DeletedGroup};

pub const VERSIONS: Versions = 0..=3;
pub const SHAPE: Shape = shape!(groups: STRINGS);

pub async fn handle(call: &Call, mut request: DeleteGroupsRequest) -> ResponseAction {
    keep_first(&mut request.groups_names, Clone::clone);
    let results = query_each(request.groups_names, |group_id| async move {
        let deleted = call.context.delete_group(&group_id).await;
        (group_id, deleted)
    });
    let results = results.await.into_iter();
    if call.version < 3 {
        let results = results.map(|(group_id, deleted)| {
            DeletableGroupResult::default().with_group_id(group_id).with_error_code(deleted.code())
        });
        return call.reply(DeleteGroupsResponse::default().with_results(results.collect()));
    }
    let results = results.map(|(group_id, deleted)| DeletedGroup {
        group_id: group_id.to_string(),
        error_code: deleted.code(),
        error_message: None,
    });
    call.reply(DeleteGroupsResponseV3 { results: results.collect(), ..Default::default() })
}
