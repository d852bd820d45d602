//! The three ACL requests. There is no authorizer, and they say so as Kafka does without one. Tools
//! expect that answer, and kafka-python 2.0 guesses the broker's release from DescribeAcls' versions.

use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;

const FILTER: Shape = shape!(
    resource_type: I8,
    resource_name: STRING,
    pattern_type: I8,
    principal: STRING,
    host: STRING,
    operation: I8,
    permission: I8,
);

fn disabled() -> (i16, Option<StrBytes>) {
    (ErrorCode::SecurityDisabled.code(), Some("This broker has no authorizer.".into()))
}

pub mod describe {
    use kafka_protocol::messages::{DescribeAclsRequest, DescribeAclsResponse};

    use super::*;

    pub const VERSIONS: Versions = 1..=3;
    pub const SHAPE: Shape = FILTER;

    pub async fn handle(call: &Call, _request: DescribeAclsRequest) -> Reply {
        let (code, message) = disabled();
        call.reply(DescribeAclsResponse::default().with_error_code(code).with_error_message(message))
    }
}

pub mod create {
    use kafka_protocol::messages::CreateAclsRequest;
    use kafka_protocol::messages::create_acls_response::*;

    use super::*;

    pub const VERSIONS: Versions = 1..=3;
    pub const SHAPE: Shape = shape!(creations: {Kind::Structs(FILTER)});

    pub async fn handle(call: &Call, request: CreateAclsRequest) -> Reply {
        let (code, message) = disabled();
        let result = AclCreationResult::default().with_error_code(code).with_error_message(message);
        call.reply(CreateAclsResponse::default().with_results(vec![result; request.creations.len()]))
    }
}

pub mod delete {
    use kafka_protocol::messages::DeleteAclsRequest;
    use kafka_protocol::messages::delete_acls_response::*;

    use super::*;

    pub const VERSIONS: Versions = 1..=3;
    pub const SHAPE: Shape = shape!(filters: {Kind::Structs(FILTER)});

    pub async fn handle(call: &Call, request: DeleteAclsRequest) -> Reply {
        let (code, message) = disabled();
        let result = DeleteAclsFilterResult::default().with_error_code(code).with_error_message(message);
        call.reply(DeleteAclsResponse::default().with_filter_results(vec![result; request.filters.len()]))
    }
}
