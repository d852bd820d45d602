//! AlterConfigs replaces all of a resource's settings: those that it does not name go back to their defaults.

use kafka_protocol::messages::alter_configs_request::*;
use kafka_protocol::messages::alter_configs_response::*;

use super::{config_resource, required_value};
use crate::api::prelude::*;
use crate::broker::operations::ConfigAlteration;
use crate::controller::{ConfigChange, ConfigOperation};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(resources: [kind: I8, name: STRING, configs: [name: STRING, value: STRING]], validate_only: BOOL);

pub async fn handle(call: &Call, mut request: AlterConfigsRequest) -> ResponseAction {
    let change = |config: &AlterableConfig| {
        Ok(ConfigChange {
            name: config.name.to_string(),
            operation: ConfigOperation::Set(required_value(&config.value)?),
        })
    };
    let alterations = request.resources.iter().map(|resource| ConfigAlteration {
        resource: config_resource(resource.resource_type, &resource.resource_name),
        changes: resource.configs.iter().map(change).collect(),
    });
    let results = call.context.alter_configs(alterations.collect(), true, request.validate_only).await;
    let responses = request.resources.drain(..).zip(results).map(|(resource, result)| {
        AlterConfigsResourceResponse::default()
            .with_error_code(result.code())
            .with_error_message(result.message())
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    call.reply(AlterConfigsResponse::default().with_responses(responses.collect()))
}
