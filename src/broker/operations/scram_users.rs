//! Describing and altering the SCRAM credentials that are stored in the cluster's metadata (KIP-554).
//!
//! The client salts the password, so the broker never sees it. No operation returns a salt or a key.

use std::collections::BTreeMap;

use imbl::OrdMap;

use super::decisions::decide_each;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_SCRAM_USERS, DESCRIBE_SCRAM_USERS};
use crate::config::SaslMechanism;
use crate::metadata::{MetadataImage, ScramCredential};
use crate::platform::{AuditEvent, AuditOutcome};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::sasl::scram;
use crate::types::ScramMechanism;

const MAX_SALT_BYTES: usize = 1024;

/// Sets or deletes one user's credential for one mechanism.
#[derive(Debug)]
pub struct ScramAlteration<'a> {
    pub user: &'a str,
    /// `None` if the request names an unknown mechanism.
    pub mechanism: Option<ScramMechanism>,
    /// `None` deletes the credential.
    pub credential: Option<NewScramCredential<'a>>,
}

/// A password as the client has salted it.
#[derive(Debug)]
pub struct NewScramCredential<'a> {
    pub iterations: i32,
    pub salt: &'a [u8],
    pub salted_password: &'a [u8],
}

/// The stored users at one moment.
pub struct ScramUsers(OrdMap<(String, ScramMechanism), ScramCredential>);

impl ScramUsers {
    /// The users' names, in order. A name comes once for each mechanism that the user has a credential for.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|(user, _)| user.as_str())
    }

    /// The mechanisms for which `user` has a credential, each with its number of iterations.
    pub fn mechanisms(&self, user: &str) -> Vec<(ScramMechanism, i32)> {
        let own = self
            .0
            .range((user.to_owned(), ScramMechanism::Sha256)..=(user.to_owned(), ScramMechanism::Sha512));
        own.map(|((_, mechanism), credential)| (*mechanism, credential.iterations)).collect()
    }
}

impl RequestContext {
    pub fn describe_scram_users(&self) -> Result<ScramUsers, ErrorCode> {
        let (server, [describe]) = self.begin(DESCRIBE_SCRAM_USERS);
        self.authorize_on_cluster(describe)?;
        Ok(ScramUsers(server.view().image.credentials.clone()))
    }

    /// Returns one result for each user, in the order of their names. One request can change a user only
    /// once.
    pub async fn alter_scram_users(
        &self,
        alterations: &[ScramAlteration<'_>],
    ) -> Vec<(String, Result<(), ApiError>)> {
        let (server, [alter]) = self.begin(ALTER_SCRAM_USERS);
        let authorized = self.authorize_on_cluster(alter);
        let principal = self.principal();
        let image = server.view().image.clone();
        let mut changes = BTreeMap::<&str, Result<_, ApiError>>::new();
        for alteration @ ScramAlteration { user, .. } in alterations {
            // Without an authorizer anyone may set a password, but not that of a user who may act as a node.
            let can_act_as_node = server.authorizer.is_node_user(user)
                || server.authorizer.policy.principal(user, principal.host).is_super_user();
            let is_entitled = !can_act_as_node
                || principal.is_subject_to_acls()
                || principal.is_super_user()
                || principal.user == *user;
            if authorized.is_ok() && !is_entitled {
                let event = credential_event(user, alteration.credential.is_some());
                self.audit_limited(&event.with("the user may act as a node"), AuditOutcome::Denied);
            }
            let why =
                "This user may act as a node, so only the user itself or one in super.users may change it.";
            let entitled = if is_entitled { Ok(()) } else { Err(ApiError::new(alter.error_code(), why)) };
            let authorized = authorized.map_err(ApiError::from).and(entitled);
            changes
                .entry(user)
                .and_modify(|earlier| {
                    *earlier = earlier.clone().and(Err(ErrorCode::DuplicateResource.into()))
                })
                .or_insert_with(|| authorized.and_then(|()| validate(alteration, &image)));
        }
        let users: Vec<_> = changes.keys().map(|user| user.to_string()).collect();
        let events = changes.iter().map(|(user, change)| {
            let (mechanism, credential) = change.as_ref().ok()?;
            let mechanism = SaslMechanism::Scram(*mechanism).name();
            Some(credential_event(user, credential.is_some()).with(format_args!("mechanism={mechanism}")))
        });
        let events: Vec<_> = events.collect();
        let parts = changes
            .into_iter()
            .map(|(user, change)| change.map(|change| (user.to_owned(), change)))
            .collect();
        let results =
            decide_each(server, &self.client, parts, false, |decider, (user, (mechanism, credential))| {
                decider.set_credential(user, mechanism, credential)
            });
        let results = results.await;
        self.audit_each(events, &results);
        users.into_iter().zip(results).collect()
    }
}

fn credential_event(user: &str, is_set: bool) -> AuditEvent {
    AuditEvent::new(if is_set { "SetCredential" } else { "DeleteCredential" }, "User", user)
}

/// Returns the mechanism, and the credential to store for it or `None` to delete it.
fn validate(
    alteration: &ScramAlteration<'_>,
    image: &MetadataImage,
) -> Result<(ScramMechanism, Option<ScramCredential>), ApiError> {
    let unacceptable = |why| Err(ApiError::new(ErrorCode::UnacceptableCredential, why));
    if alteration.user.is_empty() {
        return unacceptable("The user's name is empty.");
    }
    let mechanism = alteration.mechanism.ok_or(ErrorCode::UnsupportedSaslMechanism)?;
    let Some(NewScramCredential { iterations, salt, salted_password }) = alteration.credential else {
        let exists = image.credentials.contains_key(&(alteration.user.to_owned(), mechanism));
        return if exists { Ok((mechanism, None)) } else { Err(ErrorCode::ResourceNotFound.into()) };
    };
    if !scram::ITERATIONS.contains(&iterations) {
        unacceptable("The iterations must be from 4096 to 16384.")
    } else if salted_password.is_empty() || salt.len() > MAX_SALT_BYTES {
        unacceptable("The salted password is empty, or the salt is longer than 1024 bytes.")
    } else {
        Ok((mechanism, Some(scram::credential(mechanism, salted_password, salt, iterations))))
    }
}
