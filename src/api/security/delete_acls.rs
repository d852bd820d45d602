//! DeleteAcls deletes the ACLs that match any of its filters. For each filter, the response lists the ACLs
//! that it matched before anything was deleted.

use kafka_protocol::messages::DeleteAclsRequest;
use kafka_protocol::messages::delete_acls_response::*;

use crate::api::prelude::*;
use crate::metadata::Acl;
use crate::security::AclFilter;

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(filters: {FieldType::Structs(super::ACL)});

pub async fn handle(call: &Call, request: DeleteAclsRequest) -> ResponseAction {
    let filters = request.filters.iter().map(|filter| AclFilter {
        resource_type: filter.resource_type_filter,
        pattern_type: filter.pattern_type_filter,
        name: owned(&filter.resource_name_filter),
        principal: owned(&filter.principal_filter),
        host: owned(&filter.host_filter),
        operation: filter.operation,
        permission: filter.permission_type,
    });
    let filters: Vec<_> = filters.collect();
    if filters.iter().any(|filter| filter.codes().contains(&0)) {
        return super::close_for_unknown_code();
    }
    let results = call.context.delete_acls(filters).await.into_iter().map(|result| {
        let response = DeleteAclsFilterResult::default()
            .with_error_code(result.code())
            .with_error_message(result.message());
        response
            .with_matching_acls(result.into_iter().flatten().map(|acl| describe(Acl::clone(&acl))).collect())
    });
    call.context
        .run_listing(async {
            call.reply(DeleteAclsResponse::default().with_filter_results(results.collect()))
        })
        .await
}

fn describe(acl: Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.resource_name.into())
        .with_pattern_type(acl.pattern_type as i8)
        .with_principal(acl.principal.into())
        .with_host(acl.host.into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
