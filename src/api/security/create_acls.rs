//! CreateAcls adds ACLs to the cluster. An ACL that exists already counts as created.

use kafka_protocol::messages::create_acls_request::*;
use kafka_protocol::messages::create_acls_response::*;

use super::invalid;
use crate::api::prelude::*;
use crate::metadata::{Acl, AclOperation, AclPermission, PatternType, ResourceType};

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(creations: {FieldType::Structs(super::ACL)});

pub async fn handle(call: &Call, request: CreateAclsRequest) -> ResponseAction {
    let has_unknown_code = |creation: &AclCreation| {
        let AclCreation { resource_type, resource_pattern_type, operation, permission_type, .. } = *creation;
        [resource_type, resource_pattern_type, operation, permission_type].contains(&0)
    };
    if request.creations.iter().any(has_unknown_code) {
        return super::close_for_unknown_code();
    }
    let results = call.context.create_acls(request.creations.iter().map(acl).collect());
    // The decoded request is larger than its ACLs, so free it before the metadata grows by them.
    drop(request);
    let to_response = |result: Result<(), ApiError>| {
        AclCreationResult::default().with_error_code(result.code()).with_error_message(result.message())
    };
    call.reply(
        CreateAclsResponse::default().with_results(results.await.into_iter().map(to_response).collect()),
    )
}

fn acl(creation: &AclCreation) -> Result<Acl, ApiError> {
    let AclCreation { resource_name: name, principal, host, .. } = creation;
    let (Some(resource_type), Some(pattern_type), Some(operation), Some(permission)) = (
        ResourceType::from_code(creation.resource_type),
        PatternType::from_code(creation.resource_pattern_type),
        AclOperation::from_code(creation.operation),
        AclPermission::from_code(creation.permission_type),
    ) else {
        return invalid("An ACL needs one particular resource type, pattern type, operation and permission.");
    };
    Ok(Acl {
        resource_type,
        pattern_type,
        resource_name: name.to_string(),
        principal: principal.to_string(),
        host: host.to_string(),
        operation,
        permission,
    })
}
