//! AlterConfigs replaces all of a resource's settings: those that it does not name go back to their defaults.

use kafka_protocol::messages::alter_configs_request::*;
use kafka_protocol::messages::alter_configs_response::*;
use kafka_protocol::protocol::StrBytes;

use super::config_routing::{self, AlterRequest};
use super::{config_resource, required_value};
use crate::api::prelude::*;
use crate::broker::operations::ConfigAlteration;
use crate::controller::{ConfigChange, ConfigOperation};

pub const VERSIONS: Versions = 0..=2;
pub const SHAPE: Shape =
    shape!(resources: [kind: I8, name: STRING, configs: [name: STRING, value: STRING]], validate_only: BOOL);

pub async fn handle(call: &Call, mut request: AlterConfigsRequest) -> ResponseAction {
    let results = config_routing::alter(call, &request).await;
    let responses = request.resources.drain(..).zip(results).map(|(resource, result)| {
        AlterConfigsResourceResponse::default()
            .with_error_code(result.code())
            .with_error_message(result.message())
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    call.reply(AlterConfigsResponse::default().with_responses(responses.collect()))
}

impl AlterRequest for AlterConfigsRequest {
    const REPLACES: bool = true;

    fn validate_only(&self) -> bool {
        self.validate_only
    }

    fn alterations(&self) -> Vec<ConfigAlteration<'_>> {
        let alterations = self.resources.iter().map(|resource| ConfigAlteration {
            resource: config_resource(resource.resource_type, &resource.resource_name),
            changes: resource.configs.iter().map(change).collect(),
        });
        alterations.collect()
    }

    fn with_only(&self, positions: &[usize]) -> Self {
        let resources = positions.iter().map(|position| self.resources[*position].clone());
        Self::default().with_resources(resources.collect()).with_validate_only(self.validate_only)
    }

    fn errors(response: AlterConfigsResponse) -> Vec<(i16, Option<StrBytes>)> {
        response.responses.into_iter().map(|it| (it.error_code, it.error_message)).collect()
    }
}

fn change(config: &AlterableConfig) -> Result<ConfigChange, ApiError> {
    let operation = ConfigOperation::Set(required_value(&config.value)?);
    Ok(ConfigChange { name: config.name.to_string(), operation })
}
