//! ListConfigResources. v0 lists only client metrics subscriptions, of which there are none.

use kafka_protocol::messages::ListConfigResourcesRequest;
use kafka_protocol::messages::list_config_resources_response::*;

use super::resource::{BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP, TOPIC};
use crate::api::prelude::*;
use crate::metadata::Resource;

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(kinds: {Kind::Array(&I8)} since 1);

pub async fn handle(call: &Call, request: ListConfigResourcesRequest, see: Right) -> Reply {
    if let Err(code) = call.check_cluster(see) {
        return call.refuse::<ListConfigResourcesResponse>(code);
    }
    let kinds = &request.resource_types;
    if kinds.iter().any(|kind| ![TOPIC, BROKER, BROKER_LOGGER, CLIENT_METRICS, GROUP].contains(kind)) {
        return call.reply(
            ListConfigResourcesResponse::default().with_error_code(ErrorCode::UnsupportedVersion.code()),
        );
    }
    let image = &call.replicas.view().image;
    let groups = image.configs.keys().filter_map(|resource| {
        if let Resource::Group(id) = resource { Some((GROUP, id.clone())) } else { None }
    });
    let brokers = image.brokers.keys().map(|id| (BROKER, id.to_string()));
    let all = groups.chain(brokers).chain(image.topics.keys().map(|name| (TOPIC, name.to_string())));
    let wanted = all.filter(|(kind, _)| call.version() >= 1 && (kinds.is_empty() || kinds.contains(kind)));
    let resources = wanted.map(|(kind, name)| {
        ConfigResource::default().with_resource_type(kind).with_resource_name(name.into())
    });
    call.reply(ListConfigResourcesResponse::default().with_config_resources(resources.collect()))
}
