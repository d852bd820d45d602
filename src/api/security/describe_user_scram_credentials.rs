//! DescribeUserScramCredentials: the stored users' mechanisms and iterations (KIP-554).

use kafka_protocol::messages::DescribeUserScramCredentialsRequest;
use kafka_protocol::messages::describe_user_scram_credentials_response::*;
use kafka_protocol::protocol::StrBytes;

use crate::api::prelude::*;
use crate::types::Scram;

pub const VERSIONS: Versions = 0..=0;
pub const SHAPE: Shape = shape!(users: [name: STRING]);

pub async fn handle(call: &Call, request: DescribeUserScramCredentialsRequest, describe: Right) -> Reply {
    let mut users: Vec<StrBytes> = request.users.into_iter().flatten().map(|user| user.name).collect();
    if let Err(code) = call.check_cluster(describe) {
        let refused = DescribeUserScramCredentialsResult::default().with_error_code(code.code());
        return call.reply(
            DescribeUserScramCredentialsResponse::refused(code).with_results(vec![refused; users.len()]),
        );
    }
    let (credentials, repeated) = (call.replicas.view().image.credentials.clone(), repeated(users.clone()));
    if users.is_empty() {
        users = credentials.keys().map(|(user, _)| text(user)).collect();
    }
    keep_first(&mut users, Clone::clone);
    let results = users.into_iter().map(|user| {
        let own = credentials.range((user.to_string(), Scram::Sha256)..=(user.to_string(), Scram::Sha512));
        let own = own.map(|((_, scram), it)| {
            CredentialInfo::default().with_mechanism(*scram as i8).with_iterations(it.iterations)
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
