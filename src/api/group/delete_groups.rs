//! DeleteGroups, which takes their offsets too.

use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::*;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape = shape!(groups: STRINGS);

pub async fn handle(call: &Call, mut request: DeleteGroupsRequest, delete: Right) -> Reply {
    keep_first(&mut request.groups_names, Clone::clone);
    let results = ask_each(request.groups_names, |name| async move {
        let deleted = async {
            call.check(delete, &name)?;
            let (shard, group_id) = call.group(&name)?;
            shard.run(move |shard, step| shard.delete_group(step, &group_id)).await?
        };
        let code = deleted.await.code();
        DeletableGroupResult::default().with_group_id(name).with_error_code(code)
    });
    call.reply(DeleteGroupsResponse::default().with_results(results.await))
}
