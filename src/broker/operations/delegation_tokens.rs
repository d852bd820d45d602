//! Creating, renewing, expiring and describing delegation tokens (KIP-48, KIP-373).
//!
//! Only a client that has authenticated, and not with a token, may ask. So a stolen token cannot be used to
//! extend its own life.

use std::collections::HashSet;

use subtle::ConstantTimeEq;

use crate::broker::context::RequestContext;
use crate::broker::required_acls::{
    CHANGE_DELEGATION_TOKEN, CREATE_DELEGATION_TOKEN, DESCRIBE_DELEGATION_TOKENS,
};
use crate::config::Secret;
use crate::metadata::DelegationToken;
use crate::platform::{AuditEvent, Now, off_workers};
use crate::protocol::ErrorCode;
use crate::security::ANONYMOUS;
use crate::security::sasl::token_hmac;
use crate::types::ClusterLevel;

/// What a client asks of a new token.
#[derive(Debug)]
pub struct NewToken {
    pub owner: String,
    pub renewers: Vec<String>,
    /// `None` asks for `delegation.token.max.lifetime.ms`, which is also the most that is granted.
    pub max_lifetime_ms: Option<i64>,
}

/// A token with its id and its secret.
pub struct IssuedToken {
    pub id: String,
    pub hmac: Vec<u8>,
    pub token: DelegationToken,
}

/// A change to when a token expires.
#[derive(Debug, Clone, Copy)]
pub enum TokenChange {
    /// The token lasts for this many more milliseconds, and at most for `delegation.token.expiry.time.ms`.
    Renew(i64),
    /// The token lasts for this many more milliseconds.
    ExpireIn(i64),
    Remove,
}

impl RequestContext {
    /// The name of the user who makes this request, without the `User:` prefix.
    pub fn user(&self) -> &str {
        &self.principal().user
    }

    /// `validation` is the result of the front end's own checks.
    pub async fn create_delegation_token(
        &self,
        new: NewToken,
        validation: Result<(), ErrorCode>,
    ) -> Result<IssuedToken, ErrorCode> {
        let (server, [create_tokens]) = self.begin(CREATE_DELEGATION_TOKEN);
        self.check_may_ask_about_tokens()?;
        if new.owner != self.user() {
            let resource = format!("User:{}", new.owner);
            self.authorize(create_tokens, &resource)?;
            // `allow.everyone.if.no.acl.found` must not be a way to act as another user. Without an authorizer every ACL
            // check passes, and a token must not be a way to act as a node.
            let owner = server.authorizer.policy.principal(&new.owner, self.principal().host);
            let may_act_as_node = |principal| server.authorizer.may_change_node_security(principal);
            if !self.principal().is_explicitly_authorized(&server.view().image.acls, create_tokens, &resource)
                || (may_act_as_node(&owner) && !may_act_as_node(self.principal()))
            {
                return Err(create_tokens.error_code());
            }
        }
        validation?;
        let key = self.token_key()?;
        if server.view().image.cluster_level() < ClusterLevel::CLIENT_METADATA {
            // The response has no field for a message.
            if server.meter.may_log("token level") {
                tracing::warn!("{}", ClusterLevel::CLIENT_METADATA.needed_for("a delegation token"));
            }
            return Err(ErrorCode::UnsupportedVersion);
        }
        let config = &server.config.broker;
        let issued_ms = Now::wall_ms();
        let lifetime_ms = new.max_lifetime_ms.unwrap_or(i64::MAX).min(config.token_max_lifetime_ms);
        let token = DelegationToken {
            owner: new.owner,
            requester: self.user().into(),
            renewers: new.renewers,
            issued_ms,
            expires_ms: issued_ms.saturating_add(lifetime_ms.min(config.token_expiry_ms)),
            max_expires_ms: issued_ms.saturating_add(lifetime_ms),
        };
        let stored = token.clone();
        let id = server.controller.decide(move |decider| decider.create_token(stored)).await.flatten();
        let event =
            AuditEvent::new("CreateDelegationToken", "DelegationToken", id.as_deref().unwrap_or_default());
        self.audit(event.with(format_args!("owner={}", token.owner)), &id);
        let id = id.map_err(|error| error.code);
        if id == Err(ErrorCode::PolicyViolation) {
            server.meter.record_refusal("max.metadata.bytes", format_args!("a delegation token"));
        }
        let id = id?;
        Ok(IssuedToken { hmac: token_hmac(key, &id), id, token })
    }

    /// Changes the token that has this HMAC, and returns when it now expires.
    pub async fn change_delegation_token(&self, hmac: &[u8], change: TokenChange) -> Result<i64, ErrorCode> {
        let (server, []) = self.begin(CHANGE_DELEGATION_TOKEN);
        self.check_may_ask_about_tokens()?;
        let key = self.token_key()?;
        if server.view().image.cluster_level() < ClusterLevel::CLIENT_METADATA {
            return Err(ErrorCode::DelegationTokenNotFound);
        }
        let image = server.controller.active().map_err(|error| error.code)?.quorum.image();
        let found =
            off_workers(|| image.tokens.iter().find(|(id, _)| token_hmac(key, id).ct_eq(hmac).into()));
        let (id, token) = found.ok_or(ErrorCode::DelegationTokenNotFound)?;
        let now_ms = Now::wall_ms();
        let is_named = token.owner == self.user() || token.renewers.iter().any(|user| user == self.user());
        let period_ms = match change {
            TokenChange::Renew(_) if token.is_expired(now_ms) => Err(ErrorCode::DelegationTokenExpired),
            TokenChange::Remove if self.principal().is_super_user() => Ok(None),
            _ if !is_named => Err(ErrorCode::DelegationTokenOwnerMismatch),
            TokenChange::Remove => Ok(None),
            _ if token.is_expired(now_ms) => Err(ErrorCode::DelegationTokenExpired),
            TokenChange::Renew(period_ms) => Ok(Some(period_ms.min(server.config.broker.token_expiry_ms))),
            TokenChange::ExpireIn(period_ms) => Ok(Some(period_ms)),
        };
        let is_renewal = matches!(change, TokenChange::Renew(_));
        let action = if is_renewal { "RenewDelegationToken" } else { "ExpireDelegationToken" };
        let event = AuditEvent::new(action, "DelegationToken", id);
        let id = id.clone();
        let decide = async |period_ms: Option<i64>| {
            let decided = server.controller.decide(move |decider| match period_ms {
                Some(period_ms) => decider.set_token_expiry(id, now_ms.saturating_add(period_ms)),
                None => {
                    decider.remove_token(id);
                    Ok(now_ms)
                }
            });
            decided.await.flatten().map_err(|error| error.code)
        };
        let result = match period_ms {
            Ok(period_ms) => decide(period_ms).await,
            Err(code) => Err(code),
        };
        self.audit(event, &result);
        result
    }

    /// The tokens that the principal may describe. With `owners`, only those that name one of these users.
    pub fn describe_delegation_tokens(
        &self,
        owners: Option<&HashSet<&str>>,
    ) -> Result<Vec<IssuedToken>, ErrorCode> {
        let (server, [describe, describe_tokens]) = self.begin(DESCRIBE_DELEGATION_TOKENS);
        self.check_may_ask_about_tokens()?;
        let key = self.token_key()?;
        let is_wanted = |token: &DelegationToken| {
            owners.is_none_or(|owners| token.principals().any(|user| owners.contains(&**user)))
        };
        // The description holds the token's password, so it must not be a way to act as a node either.
        let may_act_as_node = |user: &str| {
            server
                .authorizer
                .may_change_node_security(&server.authorizer.policy.principal(user, self.principal().host))
        };
        let view = server.view();
        let is_allowed =
            |action, name: &str| self.principal().is_explicitly_authorized(&view.image.acls, action, name);
        let may_describe = |id: &str, token: &DelegationToken| {
            let is_allowed =
                is_allowed(describe, id) || is_allowed(describe_tokens, &format!("User:{}", token.owner));
            token.principals().any(|user| user == self.user())
                || (is_allowed && (may_act_as_node(self.user()) || !may_act_as_node(&token.owner)))
        };
        let tokens =
            view.image.tokens.iter().filter(|(id, token)| is_wanted(token) && may_describe(id, token));
        Ok(tokens
            .map(|(id, token)| IssuedToken {
                id: id.clone(),
                hmac: token_hmac(key, id),
                token: token.clone(),
            })
            .collect())
    }

    fn check_may_ask_about_tokens(&self) -> Result<(), ErrorCode> {
        let principal = self.principal();
        match principal.has_token || principal.user == ANONYMOUS {
            true => Err(ErrorCode::DelegationTokenRequestNotAllowed),
            false => Ok(()),
        }
    }

    fn token_key(&self) -> Result<&Secret, ErrorCode> {
        self.config().broker.token_key().ok_or(ErrorCode::DelegationTokenAuthDisabled)
    }
}
