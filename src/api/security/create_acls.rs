//! CreateAcls. One that exists already counts as created.

use kafka_protocol::messages::create_acls_request::*;
use kafka_protocol::messages::create_acls_response::*;

use super::invalid;
use crate::api::prelude::*;
use crate::metadata::{Acl, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind};
use crate::security::is_host;

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(creations: {Kind::Structs(super::ACL)});

pub async fn handle(call: &Call, request: CreateAclsRequest, alter: Right) -> Reply {
    if request
        .creations
        .iter()
        .any(|it| [it.resource_type, it.resource_pattern_type, it.operation, it.permission_type].contains(&0))
    {
        return super::unknown_code();
    }
    let allowed = call.check_acl_request(alter);
    let parts =
        request.creations.iter().map(|creation| allowed.clone().and_then(|()| acl(creation))).collect();
    let results = call.decide_each(parts, false, |decider, acl| decider.create_acl(acl));
    let answer = |result: Result<(), Refusal>| {
        AclCreationResult::default().with_error_code(result.code()).with_error_message(result.message())
    };
    call.reply(CreateAclsResponse::default().with_results(results.await.into_iter().map(answer).collect()))
}

fn acl(creation: &AclCreation) -> Result<Acl, Refusal> {
    let AclCreation { resource_name: name, principal, host, .. } = creation;
    let (Some(kind), Some(pattern), Some(operation), Some(permission)) = (
        ResourceKind::from_code(creation.resource_type),
        Pattern::from_code(creation.resource_pattern_type),
        Operation::from_code(creation.operation),
        Permission::from_code(creation.permission_type),
    ) else {
        return invalid("An ACL needs one particular resource type, pattern type, operation and permission.");
    };
    if name.is_empty() || (kind == ResourceKind::Cluster && **name != *CLUSTER_NAME) {
        invalid("A resource needs a name, and the cluster's is kafka-cluster.")
    } else if !principal.contains(':') {
        invalid("A principal is written as User:name.")
    } else if host.is_empty() || (host.contains('/') && !is_host(host)) {
        invalid("A host is an address, a range such as 10.0.0.0/8, or *.")
    } else {
        let [name, principal, host] = [name, principal, host].map(ToString::to_string);
        Ok(Acl { kind, pattern, name, principal, host, operation, permission })
    }
}
