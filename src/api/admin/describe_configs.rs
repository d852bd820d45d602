//! DescribeConfigs returns the settings of topics, groups and brokers, each with its value and its source.
//!
//! v3 adds each setting's type and documentation.

use std::borrow::Cow;

use kafka_protocol::messages::describe_configs_request::*;
use kafka_protocol::messages::describe_configs_response::*;
use kafka_protocol::protocol::StrBytes;

use super::config_resource;
use crate::api::prelude::*;
use crate::config::DescribedConfig;

pub const VERSIONS: Versions = 1..=4;
pub const SHAPE: Shape = shape!(
    resources: [kind: I8, name: STRING, keys: STRINGS],
    include_synonyms: BOOL,
    include_documentation: BOOL since 3,
);

/// The memory that one setting takes in the response. It is charged to `request.max.decoded.bytes`, because a
/// request names a resource in a few bytes and gets hundreds of settings back.
fn response_memory_bytes(described: &DescribedConfig, request: &DescribeConfigsRequest) -> usize {
    let value = described.value.as_ref().map_or(0, String::len);
    let synonyms = described.synonyms.iter().filter(|_| request.include_synonyms);
    let help = if request.include_documentation { described.setting.help().len() } else { 0 };
    // A value is copied into the response, and again when that is encoded.
    256 + 2 * value + synonyms.map(|synonym| 128 + 2 * synonym.value.len()).sum::<usize>() + help
}

pub async fn handle(call: &Call, request: DescribeConfigsRequest) -> ResponseAction {
    // Set aside room for each resource's result first, because even a resource that is refused has one.
    let max_bytes = call.context.config().broker.request_max_decoded_bytes;
    let mut room = max_bytes.saturating_sub(256 * request.resources.len()).max(1);
    let results = request.resources.iter().map(|requested| {
        let resource =
            call.context.resource_config(config_resource(requested.resource_type, &requested.resource_name));
        let settings = resource.and_then(|resource| {
            if room == 0 {
                return Err(ApiError::new(
                    ErrorCode::InvalidRequest,
                    "The answer exceeds request.max.decoded.bytes.",
                ));
            }
            let settings = resource.describe()?;
            room = room.saturating_sub(
                settings.iter().map(|setting| response_memory_bytes(setting, &request)).sum(),
            );
            Ok(settings)
        });
        let keys = requested.configuration_keys.as_deref().unwrap_or_default();
        let is_wanted =
            |described: &&DescribedConfig| keys.is_empty() || keys.iter().any(|key| **key == *described.name);
        let configs = settings.iter().flatten().filter(is_wanted).map(|setting| describe(setting, &request));
        DescribeConfigsResult::default()
            .with_error_code(settings.code())
            .with_error_message(settings.message())
            .with_resource_type(requested.resource_type)
            .with_resource_name(requested.resource_name.clone())
            .with_configs(configs.collect())
    });
    // Kafka lists the resources that the principal may not describe last.
    let mut results: Vec<_> = results.collect();
    let forbidden = [
        ErrorCode::TopicAuthorizationFailed,
        ErrorCode::GroupAuthorizationFailed,
        ErrorCode::ClusterAuthorizationFailed,
    ];
    results.sort_by_cached_key(|result| forbidden.iter().any(|code| code.code() == result.error_code));
    call.reply(DescribeConfigsResponse::default().with_results(results))
}

fn describe(described: &DescribedConfig, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = if request.include_synonyms { &described.synonyms[..] } else { &[] };
    let synonyms = synonyms.iter().map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(name(synonym.name.clone()))
            .with_value((!described.is_secret).then(|| text(&synonym.value)))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(name(described.name.clone()))
        .with_value(described.value.as_deref().map(text))
        .with_read_only(described.read_only)
        .with_is_sensitive(described.is_secret)
        .with_config_source(described.source() as i8)
        .with_synonyms(synonyms.collect())
        .with_config_type(described.setting.kind.wire_type())
        .with_documentation(request.include_documentation.then(|| described.setting.help().into()))
}

/// Nearly every name is from a table, and needs no copy.
fn name(name: Cow<'static, str>) -> StrBytes {
    match name {
        Cow::Borrowed(name) => StrBytes::from_static_str(name),
        Cow::Owned(name) => StrBytes::from_string(name),
    }
}
