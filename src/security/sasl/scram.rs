//! Implements the client and the server side of SCRAM (RFC 5802, RFC 7677). As in Kafka, passwords are not
//! normalised, and there is no channel binding.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use subtle::ConstantTimeEq;

use super::{AuthenticationError, MALFORMED, WRONG_PASSWORD};
use crate::metadata::ScramCredential;
use crate::platform::IdGenerator;
use crate::types::ScramMechanism;

/// The iteration counts that Kafka allows for a credential.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;

const MAX_CLIENT_FIRST_BYTES: usize = 2048;

fn algorithms(scram: ScramMechanism) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match scram {
        ScramMechanism::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        ScramMechanism::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

/// Returns the HMAC of `text`.
pub(super) fn sign(scram: ScramMechanism, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(scram).0, key), text).as_ref().into()
}

fn hash(scram: ScramMechanism, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(scram).0.digest_algorithm(), bytes).as_ref().into()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

/// Returns RFC 5802's `SaltedPassword`. This takes milliseconds of processor time, by design.
pub fn salted_password(scram: ScramMechanism, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let (hmac, algorithm) = algorithms(scram);
    let mut salted = vec![0; hmac.digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations.max(1) as u32).expect("it is at least 1");
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

/// Derives what a server stores for a user: the salt, the iterations, `StoredKey` and `ServerKey`.
pub fn credential(
    scram: ScramMechanism,
    salted_password: &[u8],
    salt: &[u8],
    iterations: i32,
) -> ScramCredential {
    ScramCredential {
        salt: Bytes::copy_from_slice(salt),
        iterations,
        stored_key: hash(scram, &sign(scram, salted_password, b"Client Key")).into(),
        server_key: sign(scram, salted_password, b"Server Key").into(),
    }
}

pub(super) fn nonce() -> String {
    IdGenerator::from_os().next_id().0.simple().to_string()
}

/// Returns the value of the next attribute. Fails unless that attribute has this name and a value.
fn next_attribute<'a>(
    attributes: &mut impl Iterator<Item = &'a str>,
    name: &str,
) -> Result<&'a str, AuthenticationError> {
    attributes
        .next()
        .and_then(|it| it.strip_prefix(name)?.strip_prefix('='))
        .filter(|it| !it.is_empty())
        .ok_or(MALFORMED)
}

/// Decodes a SASL name, in which `=2C` stands for a comma and `=3D` for an equals sign.
pub(super) fn unescape(name: &str) -> Result<String, AuthenticationError> {
    let is_sound = name.split('=').skip(1).all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "=")).ok_or(MALFORMED)
}

/// RFC 5802's `client-first-message`, parsed.
#[derive(Debug)]
pub(super) struct ClientFirstMessage {
    pub user: String,
    /// Whether `user` is the id of a delegation token.
    pub has_token: bool,
    /// The GS2 header, which the client must repeat in its final message.
    header: String,
    /// The rest of the message, which is part of what both sides sign.
    bare: String,
    nonce: String,
}

impl ClientFirstMessage {
    pub fn parse(message: &str) -> Result<Self, AuthenticationError> {
        // Limit the size, because the server keeps this message while a client that is not yet authenticated
        // takes its time.
        let mut parts =
            Some(message).filter(|it| it.len() <= MAX_CLIENT_FIRST_BYTES).ok_or(MALFORMED)?.splitn(3, ',');
        let (Some("n" | "y"), Some(authorization_id), Some(bare)) =
            (parts.next(), parts.next(), parts.next())
        else {
            return Err(MALFORMED);
        };
        let attributes = &mut bare.split(',');
        let user = unescape(next_attribute(attributes, "n")?)?;
        let nonce = next_attribute(attributes, "r")?;
        if !authorization_id.is_empty()
            && unescape(next_attribute(&mut [authorization_id].into_iter(), "a")?)? != user
        {
            return Err(super::OTHER_USER);
        }
        Ok(Self {
            user,
            has_token: attributes.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")),
            header: message[..message.len() - bare.len()].into(),
            bare: bare.into(),
            nonce: nonce.into(),
        })
    }
}

/// The server's state between sending its challenge and receiving the client's proof.
#[derive(Debug)]
pub(super) struct ScramChallenge {
    pub client_first: ClientFirstMessage,
    scram: ScramMechanism,
    /// The credentials that a proof may match. All have the salt and the iterations in `message`.
    credentials: Vec<ScramCredential>,
    nonce: String,
    /// The `server-first-message`, which the caller sends to the client.
    pub message: String,
}

impl ScramChallenge {
    pub fn new(
        scram: ScramMechanism,
        client_first: ClientFirstMessage,
        credential: ScramCredential,
        own_nonce: &str,
    ) -> Self {
        let nonce = format!("{}{own_nonce}", client_first.nonce);
        let message = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        Self { client_first, scram, credentials: vec![credential], nonce, message }
    }

    /// Also accepts a proof for any of `others`, which must have the first credential's salt and iterations.
    pub fn or_any_of(mut self, others: Vec<ScramCredential>) -> Self {
        self.credentials.extend(others);
        self
    }

    /// Checks the proof in the `client-final-message`, and returns the `server-final-message`, which proves
    /// that the server knows the credential.
    pub fn check(&self, client_final: &str) -> Result<String, AuthenticationError> {
        let Self { client_first, scram, credentials, .. } = self;
        let (without_proof, proof) = client_final.rsplit_once(",p=").ok_or(MALFORMED)?;
        let attributes = &mut without_proof.split(',');
        let binding = next_attribute(attributes, "c")?;
        let nonce = next_attribute(attributes, "r")?;
        // librdkafka before 2.6.1 puts its own nonce in front of the combined nonce a second time, so accept
        // that form too.
        if nonce != self.nonce && nonce.strip_prefix(&client_first.nonce) != Some(&self.nonce) {
            return Err(AuthenticationError("the proof is for another exchange"));
        }
        let proof = BASE64.decode(proof).map_err(|_| MALFORMED)?;
        if binding != BASE64.encode(&client_first.header) {
            return Err(MALFORMED);
        }
        let auth_message = format!("{},{},{without_proof}", client_first.bare, self.message);
        let is_proven = |credential: &&ScramCredential| {
            let signature = sign(*scram, &credential.stored_key, auth_message.as_bytes());
            proof.len() == signature.len()
                && bool::from(hash(*scram, &xor(&proof, &signature)).ct_eq(&credential.stored_key))
        };
        let proven = credentials.iter().find(is_proven).ok_or(WRONG_PASSWORD)?;
        Ok(format!("v={}", BASE64.encode(sign(*scram, &proven.server_key, auth_message.as_bytes()))))
    }
}

/// Builds the `client-first-message`.
pub(super) fn client_first_message(user: &str, nonce: &str) -> String {
    format!("n,,n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"))
}

/// Returns the `client-final-message` for a server's challenge, and the `server-final-message` that the
/// server must respond with.
pub(super) fn client_final_message(
    scram: ScramMechanism,
    greeting: &str,
    challenge: &str,
    salted_password: impl FnOnce(&[u8], i32) -> Vec<u8>,
) -> Result<(String, String), AuthenticationError> {
    let greeting = ClientFirstMessage::parse(greeting)?;
    let attributes = &mut challenge.split(',');
    let nonce = next_attribute(attributes, "r")?;
    let salt = next_attribute(attributes, "s")?;
    let iterations = next_attribute(attributes, "i")?;
    let iterations = iterations
        .parse()
        .ok()
        .filter(|count| ITERATIONS.contains(count) && nonce.starts_with(&greeting.nonce));
    let (salt, iterations) = BASE64.decode(salt).ok().zip(iterations).ok_or(MALFORMED)?;
    let salted = salted_password(&salt, iterations);
    let without_proof = format!("c={},r={nonce}", BASE64.encode(&greeting.header));
    let auth_message = format!("{},{challenge},{without_proof}", greeting.bare);
    let ScramCredential { stored_key, server_key, .. } = credential(scram, &salted, &salt, iterations);
    let proof = xor(&sign(scram, &salted, b"Client Key"), &sign(scram, &stored_key, auth_message.as_bytes()));
    let expected = BASE64.encode(sign(scram, &server_key, auth_message.as_bytes()));
    Ok((format!("{without_proof},p={}", BASE64.encode(proof)), format!("v={expected}")))
}
