//! ListConfigResources lists the topics, groups and brokers whose settings can be described (KIP-1142).
//!
//! v0 lists only client metrics subscriptions. v1 lets the request choose the resource types.

use kafka_protocol::messages::{
    ListConfigResourcesRequest, ListConfigResourcesResponse, list_config_resources_response,
};

use crate::api::prelude::*;
use crate::broker::operations::ConfigResourceType;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(kinds: {FieldType::Array(&I8)} since 1);

pub async fn handle(call: &Call, request: ListConfigResourcesRequest) -> ResponseAction {
    let kinds = &request.resource_types;
    let are_known = kinds.iter().all(|kind| ConfigResourceType::ALL.contains(&ConfigResourceType(*kind)));
    let all = match call.context.list_config_resources() {
        Ok(all) if are_known => all,
        Ok(_) => return call.reply_error::<ListConfigResourcesResponse>(ErrorCode::UnsupportedVersion),
        Err(code) => return call.reply_error::<ListConfigResourcesResponse>(code),
    };
    let wanted = all.into_iter().filter(|(kind, _)| match call.version {
        0 => *kind == ConfigResourceType::CLIENT_METRICS,
        _ => kinds.is_empty() || kinds.contains(&kind.0),
    });
    let resources = wanted.map(|(kind, name)| {
        list_config_resources_response::ConfigResource::default()
            .with_resource_type(kind.0)
            .with_resource_name(name.into())
    });
    call.reply(ListConfigResourcesResponse::default().with_config_resources(resources.collect()))
}
