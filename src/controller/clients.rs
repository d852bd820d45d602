//! Changing ACLs, SCRAM credentials and quotas.

use super::Decider;
use crate::metadata::{Acl, Credential, QuotaEntity, QuotaKind, Record};
use crate::protocol::{ErrorCode, Refusal};
use crate::security::AclFilter;
use crate::types::Scram;

impl Decider<'_> {
    pub fn create_acl(&mut self, acl: Acl) {
        if !self.image.acls.contains(&acl) {
            self.record(Record::Acl(acl, true));
        }
    }

    /// Returns what each filter matched. Several may match the same ACL.
    pub fn delete_acls(
        &mut self,
        filters: &[AclFilter],
        most: usize,
    ) -> Result<Vec<Result<Vec<Acl>, Refusal>>, Refusal> {
        let (mut matched, mut count) = (Vec::new(), 0);
        for filter in filters {
            let found: Vec<_> = self.image.acls.all().filter(|acl| filter.matches(acl)).cloned().collect();
            count += found.len();
            let unknown = Refusal::new(ErrorCode::InvalidRequest, "The filter has an unknown code.");
            matched.push(if filter.is_known() { Ok(found) } else { Err(unknown) });
            if count > most {
                return Err(Refusal::new(
                    ErrorCode::InvalidRequest,
                    "The answer exceeds request.max.decoded.bytes.",
                ));
            }
        }
        for acl in matched.iter().flatten().flatten() {
            if self.image.acls.contains(acl) {
                self.record(Record::Acl(acl.clone(), false));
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
        self.record(Record::Credential(user, scram, credential));
        Ok(())
    }

    /// `None` removes a quota.
    pub fn alter_quotas(&mut self, entity: QuotaEntity, changes: &[(QuotaKind, Option<f64>)]) {
        let before = self.image.quotas.get(&entity).cloned().unwrap_or_default();
        let mut values = before.clone();
        for (kind, value) in changes {
            match value {
                Some(value) => values.insert(*kind, *value),
                None => values.remove(kind),
            };
        }
        if values != before {
            self.record(Record::Quotas(entity, values));
        }
    }
}
