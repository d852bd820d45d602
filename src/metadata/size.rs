//! Accounts for the metadata whose size clients choose: ACLs, SCRAM credentials, delegation tokens, quotas and
//! dynamic configs.
//!
//! Every node holds these in memory, so the controller limits their total to `max.metadata.bytes`. The total
//! is an estimate, and depends only on the content of the image.

use super::{
    ConfigResource, DelegationToken, MetadataImage, MetadataRecord, QuotaEntity, QuotaEntityName,
    ScramCredential,
};
use crate::config::ConfigValues;

/// The estimated memory that one entry takes in addition to its text.
const ENTRY_BYTES: usize = 256;

impl MetadataImage {
    /// Returns what [`MetadataImage::client_metadata_bytes`] would be after replaying `record`.
    pub fn client_metadata_bytes_after(&self, record: &MetadataRecord) -> usize {
        let (before, after) = match record {
            MetadataRecord::Config(resource, values) => {
                (config_bytes(resource, self.config(resource)), config_bytes(resource, values))
            }
            MetadataRecord::RemoveTopic(id) => {
                let resource = self.topic_by_id(*id).map(|topic| ConfigResource::Topic(topic.name.clone()));
                (resource.map_or(0, |resource| config_bytes(&resource, self.config(&resource))), 0)
            }
            MetadataRecord::Acl(acl, exists) => {
                let bytes = ENTRY_BYTES + acl.resource_name.len() + acl.text_bytes();
                (bytes * usize::from(self.acls.contains(acl)), bytes * usize::from(*exists))
            }
            MetadataRecord::Credential(user, scram, credential) => {
                let bytes = |stored: &ScramCredential| {
                    2 * (ENTRY_BYTES + user.len())
                        + stored.salt.len()
                        + stored.stored_key.len()
                        + stored.server_key.len()
                };
                (
                    self.credentials.get(&(user.clone(), *scram)).map_or(0, bytes),
                    credential.as_ref().map_or(0, bytes),
                )
            }
            MetadataRecord::Quotas(entity, values) => {
                let bytes = entity_bytes(entity);
                (
                    bytes * usize::from(self.quotas.contains_key(entity)),
                    bytes * usize::from(!values.is_empty()),
                )
            }
            MetadataRecord::DelegationToken(id, token) => {
                (self.tokens.get(id).map_or(0, token_bytes), token.as_ref().map_or(0, token_bytes))
            }
            _ => (0, 0),
        };
        self.client_metadata_bytes - before + after
    }
}

fn config_bytes(resource: &ConfigResource, values: &ConfigValues) -> usize {
    let name_bytes = match resource {
        ConfigResource::Group(id) | ConfigResource::ClientMetrics(id) if !values.is_empty() => {
            3 * ENTRY_BYTES + id.len()
        }
        _ => 0,
    };
    name_bytes + values.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>()
}

pub fn token_bytes(token: &DelegationToken) -> usize {
    ENTRY_BYTES + token.principals().map(|name| size_of::<String>() + name.len()).sum::<usize>()
}

fn entity_bytes(entity: &QuotaEntity) -> usize {
    let len = |part: &QuotaEntityName| if let QuotaEntityName::Named(name) = part { name.len() } else { 0 };
    2 * (ENTRY_BYTES + len(&entity.user) + len(&entity.client_id))
}
