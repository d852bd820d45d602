//! Admin requests for the quotas of users, client ids and addresses (KIP-546).

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::{ClientResult, ClusterClient};
use crate::protocol::text;

/// Whom a quota is for: each of Kafka's entity types, such as `user`, with a name or with `None` for the
/// default.
pub type QuotaOwner = BTreeMap<String, Option<String>>;

/// The quotas of one owner, by their names.
pub type QuotaValues = BTreeMap<String, f64>;

impl ClusterClient {
    /// Returns the quotas of each owner that has every part of `filter`.
    pub async fn quotas_by_owner(
        &self,
        filter: &QuotaOwner,
    ) -> ClientResult<BTreeMap<QuotaOwner, QuotaValues>> {
        let components = filter.iter().map(|(entity_type, name)| {
            // Match type 0 asks for a name, and 1 for the default.
            ComponentData::default()
                .with_entity_type(text(entity_type))
                .with_match_type(name.is_none().into())
                .with_match(name.as_deref().map(text))
        });
        let request = DescribeClientQuotasRequest::default().with_components(components.collect());
        let response = self
            .send_admin_request(&request, "listing quotas", |it| vec![(it.error_code, &it.error_message)])
            .await?;
        let mut quotas = BTreeMap::new();
        for entry in response.entries.into_iter().flatten() {
            let parts = entry.entity.iter();
            let owner: QuotaOwner = parts
                .map(|part| (part.entity_type.to_string(), part.entity_name.as_deref().map(str::to_owned)))
                .collect();
            let values: QuotaValues = entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect();
            quotas.insert(owner, values);
        }
        Ok(quotas)
    }

    /// Changes one owner's quotas. A value of `None` removes the quota.
    pub async fn alter_owner_quotas(
        &self,
        owner: &QuotaOwner,
        changes: &BTreeMap<String, Option<f64>>,
        validate_only: bool,
    ) -> ClientResult<()> {
        let entity = owner.iter().map(|(entity_type, name)| {
            EntityData::default()
                .with_entity_type(text(entity_type))
                .with_entity_name(name.as_deref().map(text))
        });
        let operations = changes.iter().map(|(name, value)| {
            OpData::default()
                .with_key(text(name))
                .with_value(value.unwrap_or(0.0))
                .with_remove(value.is_none())
        });
        let entry = EntryData::default().with_entity(entity.collect()).with_ops(operations.collect());
        let request =
            AlterClientQuotasRequest::default().with_entries(vec![entry]).with_validate_only(validate_only);
        self.send_admin_request(&request, "changing quotas", |response| {
            response.entries.iter().map(|it| (it.error_code, &it.error_message)).collect()
        })
        .await
        .map(drop)
    }
}
