//! UnregisterController makes the cluster forget a controller that is no voter and has stopped for good.

use crate::api::prelude::*;
use crate::protocol::declared::newest::{UnregisterControllerRequest, UnregisterControllerResponse};
use crate::types::NodeId;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = UnregisterControllerRequest::SHAPE;

pub async fn handle(call: &Call, request: UnregisterControllerRequest) -> ResponseAction {
    let result = call.context.unregister_controller(NodeId(request.controller_id)).await;
    call.reply(UnregisterControllerResponse {
        error_code: result.code(),
        error_message: result.message(),
        ..Default::default()
    })
}
