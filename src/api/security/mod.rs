//! Handles the requests about SASL authentication, ACLs, SCRAM users, delegation tokens and quotas.

pub mod alter_client_quotas;
pub mod alter_user_scram_credentials;
pub mod create_acls;
pub mod create_delegation_token;
pub mod delete_acls;
pub mod describe_acls;
pub mod describe_client_quotas;
pub mod describe_delegation_token;
pub mod describe_user_scram_credentials;
pub mod expire_delegation_token;
pub mod renew_delegation_token;
pub mod sasl_authenticate;
pub mod sasl_gate;
pub mod sasl_handshake;

use super::prelude::*;

/// The fields of an ACL in a request. A filter for ACLs has the same layout.
const ACL: Shape = shape!(
    resource_type: I8,
    resource_name: STRING,
    pattern_type: I8,
    principal: STRING,
    host: STRING,
    operation: I8,
    permission: I8,
);

/// The type of every principal.
const USER_PRINCIPAL: &str = "User";

/// Kafka's names for the entity types of a quota.
const USER: &str = "user";
const CLIENT_ID: &str = "client-id";
const IP: &str = "ip";

/// Closes the connection of a request in which a resource type, pattern type, operation or permission has the
/// code 0, which means UNKNOWN. Kafka treats such a request as malformed too.
fn close_for_unknown_code() -> ResponseAction {
    ResponseAction::Close("an ACL request has the code 0".into())
}

fn invalid<T>(why: &'static str) -> Result<T, ApiError> {
    Err(ApiError::new(ErrorCode::InvalidRequest, why))
}

/// The expiry time in a response about a token. After an error it has the values that Kafka gives it.
fn expiry_timestamp(changed: Result<i64, ErrorCode>) -> i64 {
    changed.unwrap_or_else(|code| if code == ErrorCode::DelegationTokenRequestNotAllowed { -1 } else { 0 })
}
