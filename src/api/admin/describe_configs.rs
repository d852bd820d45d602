//! DescribeConfigs: every setting with its value and its source. v3 adds types and help.

use kafka_protocol::messages::describe_configs_request::*;
use kafka_protocol::messages::describe_configs_response::*;

use crate::api::prelude::*;
use crate::config::{Described, Layers, Source, Values};
use crate::metadata::{Image, Resource};

pub const VERSIONS: Versions = 1..=4;
pub const SHAPE: Shape = shape!(
    resources: [kind: I8, name: STRING, keys: STRINGS],
    include_synonyms: BOOL,
    include_documentation: BOOL since 3,
);

/// What a described setting counts for, since naming a resource takes only a few bytes.
fn cost(described: &Described, request: &DescribeConfigsRequest) -> usize {
    let value = described.value.as_ref().map_or(0, String::len);
    let synonyms = described.synonyms.iter().filter(|_| request.include_synonyms);
    let help = if request.include_documentation { described.setting.help().len() } else { 0 };
    // A value is copied into the response, and again when that is encoded.
    256 + 2 * value + synonyms.map(|it| 128 + 2 * it.value.len()).sum::<usize>() + help
}

pub async fn handle(
    call: &Call,
    mut request: DescribeConfigsRequest,
    topic: Right,
    group: Right,
    cluster: Right,
) -> Reply {
    let image = &call.replicas.view().image;
    // Each resource has a result, even if it is refused.
    let mut room =
        call.config.broker.request_max_decoded_bytes.saturating_sub(256 * request.resources.len()).max(1);
    let allowed = |asked: &DescribeConfigsResource| {
        call.check_resource([topic, group, cluster], asked.resource_type, &asked.resource_name)
    };
    request.resources.sort_by_cached_key(|asked| allowed(asked).is_err());
    let results = request.resources.iter().map(|asked| {
        let keys = asked.configuration_keys.as_deref().unwrap_or_default();
        let settings = allowed(asked)
            .and_then(|()| call.resource(asked.resource_type, &asked.resource_name))
            .and_then(|resource| {
                if room == 0 {
                    return Err(Refusal::new(
                        ErrorCode::InvalidRequest,
                        "The answer exceeds request.max.decoded.bytes.",
                    ));
                }
                describe(call, image, &resource).inspect(|settings| {
                    room = room.saturating_sub(settings.iter().map(|it| cost(it, &request)).sum())
                })
            });
        let wanted = settings
            .iter()
            .flatten()
            .filter(|it| keys.is_empty() || keys.iter().any(|key| **key == *it.setting.name));
        DescribeConfigsResult::default()
            .with_error_code(settings.code())
            .with_error_message(settings.message())
            .with_resource_type(asked.resource_type)
            .with_resource_name(asked.resource_name.clone())
            .with_configs(wanted.map(|setting| answer(setting, &request)).collect())
    });
    call.reply(DescribeConfigsResponse::default().with_results(results.collect()))
}

fn describe(call: &Call, image: &Image, resource: &Resource) -> Result<Vec<Described>, Refusal> {
    let (layers, own) = (image.layers(&call.config), image.config(resource));
    Ok(match resource {
        Resource::Topic(name) if !image.topics.contains_key(name) => {
            return Err(ErrorCode::UnknownTopicOrPartition.into());
        }
        Resource::Topic(name) => {
            layers.describe_topic(own, image.topics[name].partitions[0].min_in_sync(None))
        }
        Resource::Group(_) => layers.describe_group(own),
        Resource::Broker(_) => layers.describe_broker(),
        Resource::AllBrokers => {
            let mut all = Layers { broker: &Values::new(), ..layers }.describe_broker();
            all.retain(|setting| setting.source() == Source::AllBrokers);
            all.iter_mut().for_each(|setting| setting.synonyms.truncate(1));
            all
        }
    })
}

fn answer(described: &Described, request: &DescribeConfigsRequest) -> DescribeConfigsResourceResult {
    let synonyms = if request.include_synonyms { &described.synonyms[..] } else { &[] };
    let synonyms = synonyms.iter().map(|synonym| {
        DescribeConfigsSynonym::default()
            .with_name(synonym.name.into())
            .with_value((!described.is_secret).then(|| text(&synonym.value)))
            .with_source(synonym.source as i8)
    });
    DescribeConfigsResourceResult::default()
        .with_name(described.setting.name.into())
        .with_value(described.value.as_deref().map(text))
        .with_read_only(described.read_only)
        .with_is_sensitive(described.is_secret)
        .with_config_source(described.source() as i8)
        .with_synonyms(synonyms.collect())
        .with_config_type(described.setting.kind.wire_type())
        .with_documentation(request.include_documentation.then(|| described.setting.help().into()))
}
