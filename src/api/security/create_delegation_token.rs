//! CreateDelegationToken issues a token with which a client can log in for a while (KIP-48).
//!
//! v3 can ask for a token that another user owns (KIP-373).

use kafka_protocol::messages::{CreateDelegationTokenRequest, CreateDelegationTokenResponse};

use super::USER_PRINCIPAL;
use crate::api::prelude::*;
use crate::broker::operations::{IssuedToken, NewToken};

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(
    owner_type: STRING since 3,
    owner_name: STRING since 3,
    renewers: [principal_type: STRING, principal_name: STRING],
    max_lifetime_ms: I64,
);

pub async fn handle(call: &Call, request: CreateDelegationTokenRequest) -> ResponseAction {
    let requester = call.context.user();
    let (owner_type, owner) = match request.owner_principal_name.as_deref().filter(|name| !name.is_empty()) {
        Some(name) => (request.owner_principal_type.as_deref().unwrap_or_default(), name),
        None => (USER_PRINCIPAL, requester),
    };
    let mut types = request.renewers.iter().map(|renewer| &*renewer.principal_type).chain([owner_type]);
    let validation =
        if types.all(|it| it == USER_PRINCIPAL) { Ok(()) } else { Err(ErrorCode::InvalidPrincipalType) };
    let new = NewToken {
        owner: owner.into(),
        renewers: request.renewers.iter().map(|renewer| renewer.principal_name.to_string()).collect(),
        max_lifetime_ms: Some(request.max_lifetime_ms).filter(|lifetime_ms| *lifetime_ms > 0),
    };
    let created = call.context.create_delegation_token(new, validation).await;
    let mut response = CreateDelegationTokenResponse::default()
        .with_error_code(created.code())
        .with_principal_type(text(owner_type))
        .with_principal_name(text(owner));
    if call.version >= 3 {
        response.token_requester_principal_type = text(USER_PRINCIPAL);
        response.token_requester_principal_name = text(requester);
    }
    call.reply(match created {
        Ok(IssuedToken { id, hmac, token }) => response
            .with_issue_timestamp_ms(token.issued_ms)
            .with_expiry_timestamp_ms(token.expires_ms)
            .with_max_timestamp_ms(token.max_expires_ms)
            .with_token_id(id.into())
            .with_hmac(hmac.into()),
        Err(ErrorCode::DelegationTokenAuthDisabled) => response,
        Err(_) => response.with_issue_timestamp_ms(-1).with_expiry_timestamp_ms(-1).with_max_timestamp_ms(-1),
    })
}
