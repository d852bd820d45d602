//! CreateAcls adds ACLs to the cluster. An ACL that exists already counts as created.

use kafka_protocol::messages::create_acls_request::*;
use kafka_protocol::messages::create_acls_response::*;

use super::invalid;
use crate::api::prelude::*;
use crate::metadata::{Acl, Operation, Pattern, Permission, ResourceKind};

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(creations: {Kind::Structs(super::ACL)});

pub async fn handle(call: &Call, request: CreateAclsRequest) -> Reply {
    let has_unknown_code = |creation: &AclCreation| {
        let AclCreation { resource_type, resource_pattern_type, operation, permission_type, .. } = *creation;
        [resource_type, resource_pattern_type, operation, permission_type].contains(&0)
    };
    if request.creations.iter().any(has_unknown_code) {
        return super::unknown_code();
    }
    let results = call.context.create_acls(request.creations.iter().map(acl).collect());
    let to_response = |result: Result<(), Refusal>| {
        AclCreationResult::default().with_error_code(result.code()).with_error_message(result.message())
    };
    call.reply(
        CreateAclsResponse::default().with_results(results.await.into_iter().map(to_response).collect()),
    )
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
    Ok(Acl {
        kind,
        pattern,
        name: name.to_string(),
        principal: principal.to_string(),
        host: host.to_string(),
        operation,
        permission,
    })
}
