//! Changing ACLs, SCRAM credentials and quotas.

use std::sync::Arc;

use super::Decider;
use crate::metadata::{Acl, Credential, QuotaEntity, QuotaKind, Record};
use crate::protocol::{ErrorCode, Refusal};
use crate::security::AclFilter;
use crate::types::Scram;

/// What an ACL in a response counts for beside its text, since a short filter can match them all.
const LISTED_ACL_BYTES: usize = 512;

type Matched = Vec<Arc<Acl>>;

impl Decider<'_> {
    pub fn create_acl(&mut self, acl: Acl) -> Result<(), Refusal> {
        if self.image.acls.contains(&acl) { Ok(()) } else { self.record_if_room(Record::Acl(acl, true)) }
    }

    /// Returns what each filter matched. Several may match the same ACL.
    pub fn delete_acls(
        &mut self,
        filters: &[AclFilter],
        max_bytes: usize,
    ) -> Result<Vec<Result<Matched, Refusal>>, Refusal> {
        /// Each filter is compared with each ACL, which must not keep the controller for long.
        const BYTES_PER_COMPARISON: usize = 16;

        let too_costly =
            |what| Refusal::new(ErrorCode::InvalidRequest, format!("{what} request.max.decoded.bytes."));
        if filters.len().saturating_mul(self.image.acls.all().count()) > max_bytes / BYTES_PER_COMPARISON {
            return Err(too_costly("The filters and the ACLs are too many for"));
        }
        let (mut matched, mut bytes) = (Vec::new(), 0);
        for filter in filters {
            let found: Vec<_> = self.image.acls.shared().filter(|acl| filter.matches(acl)).cloned().collect();
            // Each is copied into the result, a record and the response.
            bytes += found.iter().map(|acl| LISTED_ACL_BYTES + 3 * acl.text_bytes()).sum::<usize>();
            let unknown = Refusal::new(ErrorCode::InvalidRequest, "The filter has an unknown code.");
            matched.push(if filter.is_known() { Ok(found) } else { Err(unknown) });
            if bytes > max_bytes {
                return Err(too_costly("The answer exceeds"));
            }
        }
        for acl in matched.iter().flatten().flatten() {
            if self.image.acls.contains(acl) {
                self.record(Record::Acl(Acl::clone(acl), false));
            }
        }
        Ok(matched)
    }

    /// `None` deletes it.
    pub fn set_credential(
        &mut self,
        user: String,
        scram: Scram,
        credential: Option<Credential>,
    ) -> Result<(), Refusal> {
        if credential.is_none() && !self.image.credentials.contains_key(&(user.clone(), scram)) {
            return Err(Refusal::new(ErrorCode::ResourceNotFound, "The user has no such credential."));
        }
        self.record_if_room(Record::Credential(user, scram, credential))
    }

    /// `None` removes a quota.
    pub fn alter_quotas(
        &mut self,
        entity: QuotaEntity,
        changes: &[(QuotaKind, Option<f64>)],
    ) -> Result<(), Refusal> {
        let before = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut values = before.clone();
        for (kind, value) in changes {
            match value {
                Some(value) => values.insert(*kind, *value),
                None => values.remove(kind),
            };
        }
        if values == before { Ok(()) } else { self.record_if_room(Record::Quotas(entity, values)) }
    }
}
