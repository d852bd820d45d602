//! Requests about logins, ACLs, SCRAM users and quotas.

pub mod alter_client_quotas;
pub mod alter_user_scram_credentials;
pub mod create_acls;
pub mod delete_acls;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_user_scram_credentials;
pub mod sasl_authenticate;
pub mod sasl_gate;
pub mod sasl_handshake;

use super::prelude::*;

/// An ACL, or a filter for ACLs.
const ACL: Shape = shape!(
    resource_type: I8,
    resource_name: STRING,
    pattern_type: I8,
    principal: STRING,
    host: STRING,
    operation: I8,
    permission: I8,
);

/// The kinds of a quota's entity.
const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

/// Kafka takes the code for "unknown" as a malformed request.
fn unknown_code() -> Reply {
    Reply::Close("an ACL request has the code 0".into())
}

fn invalid<T>(why: &'static str) -> Result<T, Refusal> {
    Err(Refusal::new(ErrorCode::InvalidRequest, why))
}
