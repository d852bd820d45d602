//! Decisions that change ACLs, SCRAM credentials and client quotas. None of them lets the metadata grow
//! beyond `max.metadata.bytes`.

use std::sync::Arc;

use super::Decider;
use crate::metadata::{Acl, MetadataRecord, QuotaEntity, QuotaKind, ScramCredential};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::AclFilter;
use crate::types::ScramMechanism;

/// The estimated memory that one ACL in a response takes in addition to its text. The response is limited
/// because a short filter can match every ACL.
const LISTED_ACL_BYTES: usize = 512;

/// The ACLs that one filter has matched.
type MatchedAcls = Vec<Arc<Acl>>;

impl Decider<'_> {
    /// Handles CreateAcls for one ACL. Creating an ACL that exists succeeds, and changes nothing.
    pub fn create_acl(&mut self, acl: Acl) -> Result<(), ApiError> {
        if self.image.acls.contains(&acl) {
            Ok(())
        } else {
            self.add_record_if_room(MetadataRecord::Acl(acl, true))
        }
    }

    /// Handles DeleteAcls, and returns what each filter matched. Several filters may match the same ACL. If
    /// the work or the response would exceed `max_bytes`, the whole request fails and nothing is deleted.
    pub fn delete_acls(
        &mut self,
        filters: &[AclFilter],
        max_bytes: usize,
    ) -> Result<Vec<Result<MatchedAcls, ApiError>>, ApiError> {
        /// What comparing one filter with one ACL is charged against `max_bytes`. Every filter is compared
        /// with every ACL, and no other decision runs meanwhile.
        const BYTES_PER_COMPARISON: usize = 16;

        let too_costly =
            |what| ApiError::new(ErrorCode::InvalidRequest, format!("{what} request.max.decoded.bytes."));
        if filters.len().saturating_mul(self.image.acls.all().count()) > max_bytes / BYTES_PER_COMPARISON {
            return Err(too_costly("The filters and the ACLs are too many for"));
        }
        let mut matched = Vec::new();
        let mut bytes = 0;
        for filter in filters {
            let found: Vec<_> =
                self.image.acls.all_shared().filter(|acl| filter.matches(acl)).cloned().collect();
            // The text of each ACL is copied three times: into the result, a record and the response.
            bytes += found.iter().map(|acl| LISTED_ACL_BYTES + 3 * acl.text_bytes()).sum::<usize>();
            let unknown = ApiError::new(ErrorCode::InvalidRequest, "The filter has an unknown code.");
            matched.push(if filter.has_known_codes() { Ok(found) } else { Err(unknown) });
            if bytes > max_bytes {
                return Err(too_costly("The answer exceeds"));
            }
        }
        for acl in matched.iter().flatten().flatten() {
            if self.image.acls.contains(acl) {
                self.add_record(MetadataRecord::Acl(Acl::clone(acl), false));
            }
        }
        Ok(matched)
    }

    /// Sets a user's SCRAM credential, or deletes it if `credential` is `None`.
    pub fn set_credential(
        &mut self,
        user: String,
        scram: ScramMechanism,
        credential: Option<ScramCredential>,
    ) -> Result<(), ApiError> {
        if credential.is_none() && !self.image.credentials.contains_key(&(user.clone(), scram)) {
            return Err(ApiError::new(ErrorCode::ResourceNotFound, "The user has no such credential."));
        }
        self.add_record_if_room(MetadataRecord::Credential(user, scram, credential))
    }

    /// Handles AlterClientQuotas for one entity. A change whose value is `None` removes that quota.
    pub fn alter_quotas(
        &mut self,
        entity: QuotaEntity,
        changes: &[(QuotaKind, Option<f64>)],
    ) -> Result<(), ApiError> {
        let before = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut values = before.clone();
        for (kind, value) in changes {
            match value {
                Some(value) => values.insert(*kind, *value),
                None => values.remove(kind),
            };
        }
        if values == before {
            Ok(())
        } else {
            self.add_record_if_room(MetadataRecord::Quotas(entity, values))
        }
    }
}
