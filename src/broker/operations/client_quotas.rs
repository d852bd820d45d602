//! Describing and altering the quotas of users and client ids (KIP-546).

use imbl::OrdMap;

use super::decisions::decide_each;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_CLIENT_QUOTAS, DESCRIBE_CLIENT_QUOTAS};
use crate::metadata::{QuotaEntity, QuotaKind, QuotaValues};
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
        let parts = alterations.into_iter().map(|alteration| authorized.clone().and(alteration)).collect();
        decide_each(server, &self.client, parts, validate_only, |decider, alteration: QuotaAlteration| {
            decider.alter_quotas(alteration.entity, &alteration.changes)
        })
        .await
    }
}
