//! Describing, creating and deleting ACLs. All three fail with SECURITY_DISABLED while no authorizer is set.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::decisions::decide_each;
use crate::broker::context::RequestContext;
use crate::broker::controller_gateway::result_per_part;
use crate::broker::required_acls::{ALTER_ACLS, DESCRIBE_ACLS};
use crate::metadata::{Acl, Acls, CLUSTER_NAME, ResourceType};
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ApiResult, ErrorCode};
use crate::security::{AclAction, AclFilter, is_valid_acl_host};

impl RequestContext {
    /// All of the cluster's ACLs.
    pub fn describe_acls(&self) -> Result<Arc<Acls>, ApiError> {
        let (server, [describe]) = self.begin(DESCRIBE_ACLS);
        self.authorize_acl_request(describe)?;
        Ok(server.view().image.acls.clone())
    }

    /// Returns one result for each ACL, in order. An ACL that exists already counts as created.
    pub async fn create_acls(&self, acls: Vec<Result<Acl, ApiError>>) -> Vec<Result<(), ApiError>> {
        let (server, [alter]) = self.begin(ALTER_ACLS);
        let authorized = self.authorize_acl_request(alter);
        let parts: Vec<_> =
            acls.into_iter().map(|acl| authorized.clone().and(acl).and_then(validate)).collect();
        // Keep the ACLs for the audit log, and not their events, which take twice the memory.
        let valid: Vec<_> = parts.iter().map(|acl| acl.as_ref().ok().cloned()).collect();
        let results =
            decide_each(server, &self.client, parts, false, |decider, acl| decider.create_acl(acl)).await;
        let changes = valid
            .into_iter()
            .zip(&results)
            .filter_map(|(acl, result)| Some((acl_event("CreateAcl", &acl?), result.code())));
        self.audit_all(results.len(), changes);
        results
    }

    /// Deletes the ACLs that match any filter. Returns, for each filter, the ACLs that it matched before the
    /// request.
    pub async fn delete_acls(&self, filters: Vec<AclFilter>) -> Vec<Result<Vec<Arc<Acl>>, ApiError>> {
        let (server, [alter]) = self.begin(ALTER_ACLS);
        let count = filters.len();
        let max_bytes = server.config.broker.request_max_decoded_bytes;
        let deleted = async {
            self.authorize_acl_request(alter)?;
            server.controller.decide(move |decider| decider.delete_acls(&filters, max_bytes)).await?
        };
        let deleted = deleted.await;
        match &deleted {
            Ok(matched) => {
                // Several filters may match the same ACL.
                let acls: BTreeSet<_> = matched.iter().flatten().flatten().collect();
                self.audit_all(acls.len(), acls.into_iter().map(|acl| (acl_event("DeleteAcl", acl), 0)));
            }
            Err(_) => self.audit(AuditEvent::new("DeleteAcl", "Cluster", CLUSTER_NAME), &deleted),
        }
        result_per_part(deleted, count)
    }

    fn authorize_acl_request(&self, acl: AclAction) -> Result<(), ApiError> {
        self.authorize_on_cluster(acl)?;
        let disabled = ApiError::new(
            ErrorCode::SecurityDisabled,
            "ACLs are off. Set authorizer.class.name on every node.",
        );
        self.config().broker.authorizer.as_ref().map(drop).ok_or(disabled)
    }
}

/// The object of the event is the resource that the ACL covers.
fn acl_event(action: &'static str, acl: &Acl) -> AuditEvent {
    AuditEvent::new(action, format_args!("{:?}", acl.resource_type), &acl.resource_name)
        .with(format_args!("pattern={:?}", acl.pattern_type))
        .with(format_args!("permission={:?}", acl.permission))
        .with(format_args!("operation={:?}", acl.operation))
        .with(format_args!("for={}", acl.principal))
        .with(format_args!("host={}", acl.host))
}

fn validate(acl: Acl) -> Result<Acl, ApiError> {
    let why = if acl.resource_name.is_empty()
        || (acl.resource_type == ResourceType::Cluster && acl.resource_name != CLUSTER_NAME)
    {
        "A resource needs a name, and the cluster's is kafka-cluster."
    } else if !acl.principal.contains(':') {
        "A principal is written as User:name."
    } else if acl.host.is_empty() || (acl.host.contains('/') && !is_valid_acl_host(&acl.host)) {
        "A host is an address, a range such as 10.0.0.0/8, or *."
    } else {
        return Ok(acl);
    };
    Err(ApiError::new(ErrorCode::InvalidRequest, why))
}
