//! DescribeAcls returns the ACLs that match a filter, grouped by their resources.

use kafka_protocol::messages::DescribeAclsRequest;
use kafka_protocol::messages::describe_acls_response::*;

use crate::api::prelude::*;
use crate::security::AclFilter;

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = super::ACL;

pub async fn handle(call: &Call, request: DescribeAclsRequest) -> ResponseAction {
    let filter = AclFilter {
        resource_type: request.resource_type_filter,
        pattern_type: request.pattern_type_filter,
        name: owned(&request.resource_name_filter),
        principal: owned(&request.principal_filter),
        host: owned(&request.host_filter),
        operation: request.operation,
        permission: request.permission_type,
    };
    if filter.codes().contains(&0) {
        return super::close_for_unknown_code();
    }
    let acls = call.context.describe_acls();
    let found: Vec<_> = acls.iter().flat_map(|acls| acls.all()).filter(|acl| filter.matches(acl)).collect();
    let resources = found
        .chunk_by(|a, b| {
            (a.resource_type, a.pattern_type, &a.resource_name)
                == (b.resource_type, b.pattern_type, &b.resource_name)
        })
        .map(|resource_acls| {
            let entries = resource_acls.iter().map(|acl| {
                AclDescription::default()
                    .with_principal(text(&acl.principal))
                    .with_host(text(&acl.host))
                    .with_operation(acl.operation as i8)
                    .with_permission_type(acl.permission as i8)
            });
            DescribeAclsResource::default()
                .with_resource_type(resource_acls[0].resource_type as i8)
                .with_resource_name(text(&resource_acls[0].resource_name))
                .with_pattern_type(resource_acls[0].pattern_type as i8)
                .with_acls(entries.collect())
        });
    let response =
        DescribeAclsResponse::default().with_error_code(acls.code()).with_error_message(acls.message());
    call.reply(response.with_resources(resources.collect()))
}
