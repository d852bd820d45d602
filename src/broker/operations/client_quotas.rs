//! Describing and altering the quotas of users, client ids and addresses (KIP-546).

use std::net::IpAddr;

use imbl::OrdMap;

use super::decisions::decide_each;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_CLIENT_QUOTAS, DESCRIBE_CLIENT_QUOTAS};
use crate::metadata::{QuotaEntity, QuotaEntityName, QuotaKind, QuotaValues};
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ErrorCode};

/// The changes to one entity's quotas.
#[derive(Debug)]
pub struct QuotaAlteration {
    pub entity: QuotaEntity,
    /// The new value of each kind of quota. `None` removes that quota.
    pub changes: Vec<(QuotaKind, Option<f64>)>,
}

impl RequestContext {
    /// All quotas that are set.
    pub fn describe_client_quotas(&self) -> Result<OrdMap<QuotaEntity, QuotaValues>, ErrorCode> {
        let (server, [describe_configs]) = self.begin(DESCRIBE_CLIENT_QUOTAS);
        self.authorize_on_cluster(describe_configs)?;
        Ok(server.view().image.quotas.clone())
    }

    /// Returns one result for each alteration, in order.
    pub async fn alter_client_quotas(
        &self,
        alterations: Vec<Result<QuotaAlteration, ApiError>>,
        validate_only: bool,
    ) -> Vec<Result<(), ApiError>> {
        let (server, [alter_configs]) = self.begin(ALTER_CLIENT_QUOTAS);
        let authorized = self.authorize_on_cluster(alter_configs).map_err(ApiError::from);
        let parts: Vec<_> = alterations
            .into_iter()
            .map(|alteration| authorized.clone().and(alteration).and_then(validate))
            .collect();
        let audited = parts.iter().filter(|_| !validate_only);
        let events: Vec<_> = audited.map(|part| part.as_ref().ok().map(quota_event)).collect();
        let results = decide_each(
            server,
            &self.client,
            parts,
            validate_only,
            |decider, alteration: QuotaAlteration| {
                decider.alter_quotas(alteration.entity, &alteration.changes)
            },
        )
        .await;
        self.audit_each(events, &results);
        results
    }
}

/// The object of the event is the entity's user or, if it has none, its client id or its address.
fn quota_event(QuotaAlteration { entity, changes }: &QuotaAlteration) -> AuditEvent {
    let action = "AlterQuotas";
    let mut event = match (entity_name(&entity.user), entity_name(&entity.client_id)) {
        (Some(user), Some(id)) => AuditEvent::new(action, "User", user).with(format_args!("client-id={id}")),
        (Some(user), None) => AuditEvent::new(action, "User", user),
        (None, Some(id)) => AuditEvent::new(action, "ClientId", id),
        (None, None) => AuditEvent::new(action, "Ip", entity_name(&entity.ip).unwrap_or_default()),
    };
    for (kind, value) in changes {
        match value {
            Some(value) => event.add(format_args!("{}={value}", kind.name())),
            None => event.add(format_args!("{} is unset", kind.name())),
        }
    }
    event
}

fn entity_name(name: &QuotaEntityName) -> Option<&str> {
    match name {
        QuotaEntityName::Named(name) => Some(name.as_str()),
        QuotaEntityName::Default => Some("<default>"),
        QuotaEntityName::Unspecified => None,
    }
}

/// Refuses an entity that matches no client, and a quota that could not be enforced. An address is brought
/// into the form in which connections are looked up.
fn validate(mut alteration: QuotaAlteration) -> Result<QuotaAlteration, ApiError> {
    let invalid = |why| Err(ApiError::new(ErrorCode::InvalidRequest, why));
    let QuotaEntity { user, client_id, ip } = &mut alteration.entity;
    let is_for_address = *ip != QuotaEntityName::Unspecified;
    let names = [&*user, &*client_id];
    if names.iter().all(|name| **name == QuotaEntityName::Unspecified) != is_for_address
        || names.iter().any(|name| matches!(name, QuotaEntityName::Named(name) if name.is_empty()))
    {
        return invalid(
            "A quota is for an address, or for a user, a client id or both. A name cannot be empty.",
        );
    }
    if let QuotaEntityName::Named(name) = ip {
        let Ok(address) = name.parse::<IpAddr>() else {
            return invalid("An ip entity must be an IP address.");
        };
        *name = address.to_canonical().to_string();
    }
    for (kind, value) in alteration.changes.iter().filter_map(|(kind, value)| Some((*kind, (*value)?))) {
        let is_integer_up_to = |max: f64| value.fract() <= 1e-6 && value <= max;
        match kind {
            _ if (kind == QuotaKind::Connection) != is_for_address => {
                return invalid("An address takes connection_creation_rate, and no other entity does.");
            }
            _ if !value.is_finite() || value <= 0.0 => return invalid("A quota must be above 0."),
            QuotaKind::Produce | QuotaKind::Fetch if !is_integer_up_to(i64::MAX as f64) => {
                return invalid("A byte rate must be a 64-bit integer.");
            }
            QuotaKind::Connection if !is_integer_up_to(i32::MAX.into()) => {
                return invalid("A connection rate must be a 32-bit integer.");
            }
            _ => {}
        }
    }
    Ok(alteration)
}
