//! DescribeUserScramCredentials returns the SCRAM mechanisms and iteration counts of stored users (KIP-554).

use kafka_protocol::messages::DescribeUserScramCredentialsRequest;
use kafka_protocol::messages::describe_user_scram_credentials_response::*;
use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(users: [name: STRING]);

pub async fn handle(call: &Call, request: DescribeUserScramCredentialsRequest) -> ResponseAction {
    let mut users: Vec<StrBytes> = request.users.into_iter().flatten().map(|user| user.name).collect();
    let stored = match call.context.describe_scram_users() {
        Ok(stored) => stored,
        Err(code) => {
            let results =
                vec![DescribeUserScramCredentialsResult::default().with_error_code(code.code()); users.len()];
            return call
                .reply(DescribeUserScramCredentialsResponse::with_only_error(code).with_results(results));
        }
    };
    let repeated = duplicates(users.clone());
    if users.is_empty() {
        users = stored.names().map(text).collect();
    }
    keep_first(&mut users, Clone::clone);
    let results = users.into_iter().map(|user| {
        let own = stored.mechanisms(&user).into_iter().map(|(mechanism, iterations)| {
            CredentialInfo::default().with_mechanism(mechanism as i8).with_iterations(iterations)
        });
        let found = match own.collect::<Vec<_>>() {
            _ if repeated.contains(&user) => Err(ErrorCode::DuplicateResource),
            own if own.is_empty() => Err(ErrorCode::ResourceNotFound),
            own => Ok(own),
        };
        DescribeUserScramCredentialsResult::default()
            .with_user(user)
            .with_error_code(found.code())
            .with_error_message(found.message())
            .with_credential_infos(found.unwrap_or_default())
    });
    call.reply(
        DescribeUserScramCredentialsResponse::default()
            .with_error_message(None)
            .with_results(results.collect()),
    )
}
