//! AlterUserScramCredentials (KIP-554). The client salts the password, and one request changes a user once.

use std::collections::BTreeMap;

use kafka_protocol::messages::alter_user_scram_credentials_request::*;
use kafka_protocol::messages::alter_user_scram_credentials_response::*;

use crate::api::prelude::*;
use crate::metadata::{Credential, Image};
use crate::security::sasl::scram;
use crate::types::Scram;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    deletions: [name: STRING, mechanism: I8],
    upsertions: [name: STRING, mechanism: I8, iterations: I32, salt: BYTES, salted_password: BYTES],
);

const MAX_SALT_BYTES: usize = 1024;

pub async fn handle(call: &Call, request: AlterUserScramCredentialsRequest, alter: Right) -> Reply {
    let (allowed, subject, image) =
        (call.check_cluster(alter), call.subject(), call.replicas.view().image.clone());
    let deletions = request.deletions.iter().map(|it| (&it.name, deletion(it, &image)));
    let mut changes = BTreeMap::<String, Result<_, Refusal>>::new();
    for (user, change) in deletions.chain(request.upsertions.iter().map(|it| (&it.name, upsertion(it)))) {
        let twice = |earlier: &mut Result<_, _>| {
            *earlier = earlier.clone().and(Err(ErrorCode::DuplicateResource.into()))
        };
        // Without an authorizer anyone may set a password, but not one that would make them a node.
        let is_a_nodes = call.own_users.values().flatten().any(|own| **own == **user)
            || call.policy.subject(user, subject.host).is_super();
        let is_entitled = !is_a_nodes || subject.is_checked() || subject.is_super() || subject.user == **user;
        let allowed = allowed.and(if is_entitled { Ok(()) } else { Err(alter.refusal()) });
        changes.entry(user.to_string()).and_modify(twice).or_insert(allowed.map_err(Into::into).and(change));
    }
    let (users, parts): (Vec<_>, _) =
        changes.into_iter().map(|(user, change)| (user.clone(), change.map(|change| (user, change)))).unzip();
    let results = call.decide_each(parts, false, |decider, (user, (scram, credential))| {
        decider.set_credential(user, scram, credential)
    });
    let answers = results.await.into_iter().zip(users).map(|(result, user)| {
        AlterUserScramCredentialsResult::default()
            .with_user(user.into())
            .with_error_code(result.code())
            .with_error_message(result.message())
    });
    call.reply(AlterUserScramCredentialsResponse::default().with_results(answers.collect()))
}

type Change = (Scram, Option<Credential>);

fn mechanism(user: &str, code: i8) -> Result<Scram, Refusal> {
    if user.is_empty() {
        return Err(Refusal::new(ErrorCode::UnacceptableCredential, "The user's name is empty."));
    }
    Ok(Scram::from_wire(code).ok_or(ErrorCode::UnsupportedSaslMechanism)?)
}

fn deletion(asked: &ScramCredentialDeletion, image: &Image) -> Result<Change, Refusal> {
    let scram = mechanism(&asked.name, asked.mechanism)?;
    let exists = image.credentials.contains_key(&(asked.name.to_string(), scram));
    if exists { Ok((scram, None)) } else { Err(ErrorCode::ResourceNotFound.into()) }
}

fn upsertion(asked: &ScramCredentialUpsertion) -> Result<Change, Refusal> {
    let hash = mechanism(&asked.name, asked.mechanism)?;
    let unacceptable = |why| Err(Refusal::new(ErrorCode::UnacceptableCredential, why));
    if !scram::ITERATIONS.contains(&asked.iterations) {
        unacceptable("The iterations must be from 4096 to 16384.")
    } else if asked.salted_password.is_empty() || asked.salt.len() > MAX_SALT_BYTES {
        unacceptable("The salted password is empty, or the salt is longer than 1024 bytes.")
    } else {
        Ok((hash, Some(scram::credential(hash, &asked.salted_password, &asked.salt, asked.iterations))))
    }
}
