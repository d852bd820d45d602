//! StreamsGroupTopologyDescriptionUpdate offers a description of a topology's processors. A client sends it only
//! when a heartbeat's response asks for one, which none does here.

use crate::api::prelude::*;
use crate::protocol::declared::streams::{
    StreamsGroupTopologyDescriptionUpdateRequest, StreamsGroupTopologyDescriptionUpdateResponse,
};

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = StreamsGroupTopologyDescriptionUpdateRequest::SHAPE;

pub async fn handle(call: &Call, request: StreamsGroupTopologyDescriptionUpdateRequest) -> ResponseAction {
    let result = call.context.update_topology_description(&request.group_id);
    call.reply(StreamsGroupTopologyDescriptionUpdateResponse {
        error_code: result.code(),
        error_message: result.message(),
        ..Default::default()
    })
}
