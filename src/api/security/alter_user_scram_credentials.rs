//! AlterUserScramCredentials sets and deletes SCRAM users' salted passwords (KIP-554).

use kafka_protocol::messages::AlterUserScramCredentialsRequest;
use kafka_protocol::messages::alter_user_scram_credentials_response::*;

use crate::api::prelude::*;
use crate::broker::operations::{NewScramCredential, ScramAlteration};
use crate::types::ScramMechanism;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(
    deletions: [name: STRING, mechanism: I8],
    upsertions: [name: STRING, mechanism: I8, iterations: I32, salt: BYTES, salted_password: BYTES],
);

pub async fn handle(call: &Call, request: AlterUserScramCredentialsRequest) -> ResponseAction {
    let deletions = request.deletions.iter().map(|deletion| ScramAlteration {
        user: &deletion.name,
        mechanism: ScramMechanism::from_wire(deletion.mechanism),
        credential: None,
    });
    let upsertions = request.upsertions.iter().map(|upsertion| ScramAlteration {
        user: &upsertion.name,
        mechanism: ScramMechanism::from_wire(upsertion.mechanism),
        credential: Some(NewScramCredential {
            iterations: upsertion.iterations,
            salt: &upsertion.salt,
            salted_password: &upsertion.salted_password,
        }),
    });
    let alterations: Vec<_> = deletions.chain(upsertions).collect();
    let results = call.context.alter_scram_users(&alterations).await.into_iter().map(|(user, result)| {
        AlterUserScramCredentialsResult::default()
            .with_user(user.into())
            .with_error_code(result.code())
            .with_error_message(result.message())
    });
    call.reply(AlterUserScramCredentialsResponse::default().with_results(results.collect()))
}
