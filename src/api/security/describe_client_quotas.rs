//! DescribeClientQuotas returns the quotas of the users, client ids and addresses that match a filter
//! (KIP-546).

use std::collections::BTreeMap;

use kafka_protocol::messages::describe_client_quotas_request::*;
use kafka_protocol::messages::describe_client_quotas_response::*;

use super::{CLIENT_ID, IP, USER, invalid};
use crate::api::prelude::*;
use crate::metadata::{QuotaEntity, QuotaEntityName};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape =
    shape!(components: [entity_type: STRING, match_type: I8, name: STRING], strict: BOOL);

/// For each entity type that the request names, the entity name that must match. `None` matches any name.
type EntityFilter<'a> = BTreeMap<&'a str, Option<QuotaEntityName>>;

pub async fn handle(call: &Call, request: DescribeClientQuotasRequest) -> ResponseAction {
    let quotas = call.context.describe_client_quotas().map_err(ApiError::from);
    let query = quotas.and_then(|quotas| Ok((quotas, filter(&request.components)?)));
    let response = DescribeClientQuotasResponse::default()
        .with_error_code(query.code())
        .with_error_message(query.message());
    let entries = query.ok().map(|(quotas, filter)| {
        let found = quotas.iter().filter(|(entity, _)| {
            let parts = entity_components(entity);
            let has = |(kind, wanted): (&&str, &Option<QuotaEntityName>)| {
                parts
                    .get(kind)
                    .is_some_and(|entity_name| wanted.as_ref().is_none_or(|wanted| wanted == *entity_name))
            };
            filter.iter().all(has) && (!request.strict || parts.len() == filter.len())
        });
        found
            .map(|(entity, values)| {
                let part = |(kind, entity_name): (&'static str, &QuotaEntityName)| {
                    let name =
                        if let QuotaEntityName::Named(name) = entity_name { Some(text(name)) } else { None };
                    EntityData::default().with_entity_type(kind.into()).with_entity_name(name)
                };
                let values = values.iter().map(|(kind, value)| {
                    ValueData::default().with_key(kind.name().into()).with_value(*value)
                });
                EntryData::default()
                    .with_entity(entity_components(entity).into_iter().map(part).collect())
                    .with_values(values.collect())
            })
            .collect()
    });
    call.reply(response.with_entries(entries))
}

/// The entity types that a quota is set for, each with its entity name.
fn entity_components(entity: &QuotaEntity) -> BTreeMap<&'static str, &QuotaEntityName> {
    [(USER, &entity.user), (CLIENT_ID, &entity.client_id), (IP, &entity.ip)]
        .into_iter()
        .filter(|(_, entity_name)| **entity_name != QuotaEntityName::Unspecified)
        .collect()
}

fn filter(components: &[ComponentData]) -> Result<EntityFilter<'_>, ApiError> {
    let mut filter = EntityFilter::new();
    for ComponentData { entity_type: kind, match_type, _match: name, .. } in components {
        if kind.is_empty() || filter.contains_key(&**kind) {
            return invalid("Each entity type must be named, and only once.");
        }
        if ![USER, CLIENT_ID, IP].contains(&&**kind) {
            return Err(ApiError::new(ErrorCode::UnsupportedVersion, "The entity type is unknown."));
        }
        let entity_name = match (match_type, owned(name)) {
            (0, Some(name)) => Some(QuotaEntityName::Named(name)),
            (1, None) => Some(QuotaEntityName::Default),
            (2, None) => None,
            _ => return invalid("An exact match needs a name, and the others must have none."),
        };
        filter.insert(kind, entity_name);
    }
    if filter.contains_key(IP) && filter.len() > 1 {
        invalid("An address cannot be combined with a user or a client id.")
    } else {
        Ok(filter)
    }
}
