//! IncrementalAlterConfigs changes only the settings that it names (KIP-339).

use kafka_protocol::messages::incremental_alter_configs_request::*;
use kafka_protocol::messages::incremental_alter_configs_response::*;
use kafka_protocol::protocol::StrBytes;

use super::config_routing::{self, AlterRequest};
use super::{config_resource, required_value};
use crate::api::prelude::*;
use crate::broker::operations::ConfigAlteration;
use crate::controller::{ConfigChange, ConfigOperation};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(
    resources: [kind: I8, name: STRING, configs: [name: STRING, operation: I8, value: STRING]],
    validate_only: BOOL,
);

pub async fn handle(call: &Call, mut request: IncrementalAlterConfigsRequest) -> ResponseAction {
    let results = config_routing::alter(call, &request).await;
    let responses = request.resources.drain(..).zip(results).map(|(resource, result)| {
        AlterConfigsResourceResponse::default()
            .with_error_code(result.code())
            .with_error_message(result.message())
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
    });
    call.reply(IncrementalAlterConfigsResponse::default().with_responses(responses.collect()))
}

impl AlterRequest for IncrementalAlterConfigsRequest {
    const REPLACES: bool = false;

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

    fn errors(response: IncrementalAlterConfigsResponse) -> Vec<(i16, Option<StrBytes>)> {
        response.responses.into_iter().map(|it| (it.error_code, it.error_message)).collect()
    }
}

fn change(config: &AlterableConfig) -> Result<ConfigChange, ApiError> {
    let operation = match config.config_operation {
        0 => ConfigOperation::Set(required_value(&config.value)?),
        1 => ConfigOperation::Delete,
        2 => ConfigOperation::Append(required_value(&config.value)?),
        3 => ConfigOperation::Subtract(required_value(&config.value)?),
        _ => return Err(ApiError::new(ErrorCode::InvalidRequest, "The operation on a setting is unknown.")),
    };
    Ok(ConfigChange { name: config.name.to_string(), operation })
}
