//! AlterClientQuotas sets and removes the quotas of users, client ids and addresses (KIP-546). A quota that
//! ottla would not enforce is refused.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{AlterClientQuotasRequest, EntryData, OpData};
use kafka_protocol::messages::alter_client_quotas_response::{self as response, AlterClientQuotasResponse};
use kafka_protocol::protocol::StrBytes;

use super::{CLIENT_ID, IP, USER, invalid};
use crate::api::prelude::*;
use crate::broker::operations::QuotaAlteration;
use crate::metadata::{QuotaEntity, QuotaEntityName, QuotaKind};

pub const VERSIONS: Versions = 0..=1;
pub const SHAPE: Shape = shape!(
    entries: [entity: [kind: STRING, name: STRING], operations: [key: STRING, value: I64, remove: BOOL]],
    validate_only: BOOL,
);

/// The entity types that an entry names, sorted, each with its entity name. A name of `None` stands for the
/// default of that type.
type EntityComponents = Vec<(StrBytes, Option<StrBytes>)>;

pub async fn handle(call: &Call, mut request: AlterClientQuotasRequest) -> ResponseAction {
    let parts = |entry: &EntryData| -> EntityComponents {
        let by_kind: BTreeMap<_, _> =
            entry.entity.iter().map(|part| (part.entity_type.clone(), part.entity_name.clone())).collect();
        by_kind.into_iter().collect()
    };
    let repeated = duplicates(request.entries.iter().map(parts));
    keep_first(&mut request.entries, parts);
    let changes = request.entries.iter().map(|entry| {
        if repeated.contains(&parts(entry))
            || !duplicates(entry.ops.iter().map(|operation| &operation.key)).is_empty()
        {
            return invalid("The request names an entity, or one of its quotas, more than once.");
        }
        let changes = entry.ops.iter().filter_map(|operation| change(operation).transpose());
        Ok(QuotaAlteration { entity: entity(parts(entry))?, changes: changes.collect::<Result<_, _>>()? })
    });
    let results = call.context.alter_client_quotas(changes.collect(), request.validate_only);
    let entries = results.await.into_iter().zip(&request.entries).map(|(result, entry)| {
        let part =
            |(kind, name)| response::EntityData::default().with_entity_type(kind).with_entity_name(name);
        response::EntryData::default()
            .with_error_code(result.code())
            .with_error_message(result.message())
            .with_entity(parts(entry).into_iter().map(part).collect())
    });
    call.reply(AlterClientQuotasResponse::default().with_entries(entries.collect()))
}

fn entity(parts: EntityComponents) -> Result<QuotaEntity, ApiError> {
    let mut parts: BTreeMap<_, _> = parts.iter().map(|(kind, name)| (kind.as_str(), owned(name))).collect();
    let [user, client_id, ip] = [USER, CLIENT_ID, IP].map(|kind| {
        parts.remove(kind).map_or(QuotaEntityName::Unspecified, |name| {
            name.map_or(QuotaEntityName::Default, QuotaEntityName::Named)
        })
    });
    match parts.is_empty() {
        true => Ok(QuotaEntity { user, client_id, ip }),
        false => invalid("The entity types are user, client-id and ip."),
    }
}

/// The kind of quota that an operation changes and its new value, which is `None` for a removal. Returns
/// `Ok(None)` for the removal of a kind that ottla does not have, because that changes nothing.
fn change(operation: &OpData) -> Result<Option<(QuotaKind, Option<f64>)>, ApiError> {
    match QuotaKind::ALL.into_iter().find(|kind| kind.name() == &*operation.key) {
        kind if operation.remove => Ok(kind.map(|kind| (kind, None))),
        None => invalid(
            "The quotas are producer_byte_rate, consumer_byte_rate, request_percentage, controller_mutation_rate \
             and connection_creation_rate.",
        ),
        Some(kind) => Ok(Some((kind, Some(operation.value)))),
    }
}
