//! Derives the passwords of delegation tokens, with which clients log in through SCRAM (KIP-48).
//!
//! A password is the HMAC-SHA-512 of the token's id under `delegation.token.secret.key`, in base64, as in Kafka.
//! So the metadata holds no secret, and a token that was imported from Kafka stays valid.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::scram;
use crate::config::Secret;
use crate::metadata::ScramCredential;
use crate::platform::off_workers;
use crate::types::ScramMechanism;

/// The HMAC of the token with this id. Whoever has it can log in as the token's owner.
pub fn token_hmac(key: &Secret, token_id: &str) -> Vec<u8> {
    scram::sign(ScramMechanism::Sha512, key.0.as_bytes(), token_id.as_bytes())
}

/// The SCRAM credential that the token's password proves.
pub(super) fn token_credential(
    hash: ScramMechanism,
    key: &Secret,
    token_id: &str,
    salt: &[u8],
) -> ScramCredential {
    let iterations = *scram::ITERATIONS.start();
    let password = BASE64.encode(token_hmac(key, token_id));
    let salted = off_workers(|| scram::salted_password(hash, &password, salt, iterations));
    scram::credential(hash, &salted, salt, iterations)
}
