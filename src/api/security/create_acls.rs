//! CreateAcls. An ACL that exists already counts as created.

use kafka_protocol::messages::create_acls_request::*;
use kafka_protocol::messages::create_acls_response::*;

use super::invalid;
use crate::api::prelude::*;
use crate::metadata::{Acl, Operation, Pattern, Permission, ResourceKind};

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(creations: {Kind::Structs(super::ACL)});

pub async fn handle(call: &Call, request: CreateAclsRequest) -> Reply {
    if request
        .creations
        .iter()
        .any(|it| [it.resource_type, it.resource_pattern_type, it.operation, it.permission_type].contains(&0))
    {
        return super::unknown_code();
    }
    let results = call.context.create_acls(request.creations.iter().map(acl).collect());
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
    let [name, principal, host] = [name, principal, host].map(ToString::to_string);
    Ok(Acl { kind, pattern, name, principal, host, operation, permission })
}
