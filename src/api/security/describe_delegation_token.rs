//! DescribeDelegationToken lists the tokens that the principal may see, with their passwords (KIP-48).
//!
//! v3 adds who has asked for each token (KIP-373).

use kafka_protocol::messages::DescribeDelegationTokenRequest;
use kafka_protocol::messages::describe_delegation_token_response::*;

use super::USER_PRINCIPAL;
use crate::api::prelude::*;
use crate::broker::operations::IssuedToken;

pub const VERSIONS: Versions = 1..=3;
pub const SHAPE: Shape = shape!(owners: [principal_type: STRING, principal_name: STRING]);

pub async fn handle(call: &Call, request: DescribeDelegationTokenRequest) -> ResponseAction {
    let owners = request.owners.as_ref().map(|owners| {
        let users = owners.iter().filter(|owner| &*owner.principal_type == USER_PRINCIPAL);
        users.map(|owner| &*owner.principal_name).collect()
    });
    match call.context.describe_delegation_tokens(owners.as_ref()) {
        Ok(tokens) => {
            let tokens = tokens.into_iter().map(|token| describe(token, call.version));
            call.reply(DescribeDelegationTokenResponse::default().with_tokens(tokens.collect()))
        }
        Err(code) => call.reply_error::<DescribeDelegationTokenResponse>(code),
    }
}

fn describe(IssuedToken { id, hmac, token }: IssuedToken, version: i16) -> DescribedDelegationToken {
    let renewers = token.renewers.into_iter().map(|renewer| {
        DescribedDelegationTokenRenewer::default()
            .with_principal_type(text(USER_PRINCIPAL))
            .with_principal_name(renewer.into())
    });
    let described = DescribedDelegationToken::default()
        .with_principal_type(text(USER_PRINCIPAL))
        .with_principal_name(token.owner.into())
        .with_issue_timestamp(token.issued_ms)
        .with_expiry_timestamp(token.expires_ms)
        .with_max_timestamp(token.max_expires_ms)
        .with_token_id(id.into())
        .with_hmac(hmac.into())
        .with_renewers(renewers.collect());
    match version {
        ..3 => described,
        _ => described
            .with_token_requester_principal_type(text(USER_PRINCIPAL))
            .with_token_requester_principal_name(token.requester.into()),
    }
}
