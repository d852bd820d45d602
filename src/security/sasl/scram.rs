//! SCRAM (RFC 5802, RFC 7677), on both sides. As in Kafka, passwords are not normalised, and channels are not bound.

use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use aws_lc_rs::{digest, hmac, pbkdf2};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use subtle::ConstantTimeEq;

use super::{MALFORMED, Refused, WRONG_PASSWORD};
use crate::metadata::Credential;
use crate::platform::Ids;
use crate::types::Scram;

/// What Kafka allows.
pub const ITERATIONS: RangeInclusive<i32> = 4096..=16_384;

const MAX_GREETING_BYTES: usize = 2048;

fn algorithms(scram: Scram) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match scram {
        Scram::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Scram::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub(super) fn sign(scram: Scram, key: &[u8], text: &[u8]) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(scram).0, key), text).as_ref().into()
}

fn hash(scram: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(scram).0.digest_algorithm(), bytes).as_ref().into()
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

pub fn salted_password(scram: Scram, password: &str, salt: &[u8], iterations: i32) -> Vec<u8> {
    let (hmac, algorithm) = algorithms(scram);
    let mut salted = vec![0; hmac.digest_algorithm().output_len()];
    let iterations = NonZeroU32::new(iterations.max(1) as u32).expect("it is at least 1");
    pbkdf2::derive(algorithm, iterations, salt, password.as_bytes(), &mut salted);
    salted
}

pub fn credential(scram: Scram, salted_password: &[u8], salt: &[u8], iterations: i32) -> Credential {
    Credential {
        salt: Bytes::copy_from_slice(salt),
        iterations,
        stored_key: hash(scram, &sign(scram, salted_password, b"Client Key")).into(),
        server_key: sign(scram, salted_password, b"Server Key").into(),
    }
}

pub(super) fn nonce() -> String {
    Ids::from_os().draw().0.simple().to_string()
}

/// The next attribute's value, if it has this name.
fn next<'a>(attributes: &mut impl Iterator<Item = &'a str>, name: &str) -> Result<&'a str, Refused> {
    attributes
        .next()
        .and_then(|it| it.strip_prefix(name)?.strip_prefix('='))
        .filter(|it| !it.is_empty())
        .ok_or(MALFORMED)
}

pub(super) fn unescape(name: &str) -> Result<String, Refused> {
    let is_sound = name.split('=').skip(1).all(|rest| rest.starts_with("2C") || rest.starts_with("3D"));
    is_sound.then(|| name.replace("=2C", ",").replace("=3D", "=")).ok_or(MALFORMED)
}

/// The client's first message.
#[derive(Debug)]
pub(super) struct Greeting {
    pub user: String,
    header: String,
    bare: String,
    nonce: String,
}

impl Greeting {
    pub fn parse(message: &str) -> Result<Self, Refused> {
        // It is kept while the client, whom nobody knows yet, takes its time.
        let mut parts =
            Some(message).filter(|it| it.len() <= MAX_GREETING_BYTES).ok_or(MALFORMED)?.splitn(3, ',');
        let (Some("n" | "y"), Some(acts_as), Some(bare)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(MALFORMED);
        };
        let attributes = &mut bare.split(',');
        let (user, nonce) = (unescape(next(attributes, "n")?)?, next(attributes, "r")?);
        if !acts_as.is_empty() && unescape(next(&mut [acts_as].into_iter(), "a")?)? != user {
            return Err(super::OTHER_USER);
        }
        if attributes.any(|extension| extension.eq_ignore_ascii_case("tokenauth=true")) {
            return Err(Refused("there are no delegation tokens"));
        }
        Ok(Self {
            user,
            header: message[..message.len() - bare.len()].into(),
            bare: bare.into(),
            nonce: nonce.into(),
        })
    }
}

/// The server, waiting for a proof.
#[derive(Debug)]
pub(super) struct Challenge {
    pub greeting: Greeting,
    scram: Scram,
    credential: Credential,
    nonce: String,
    pub message: String,
}

impl Challenge {
    pub fn new(scram: Scram, greeting: Greeting, credential: Credential, own_nonce: &str) -> Self {
        let nonce = format!("{}{own_nonce}", greeting.nonce);
        let message = format!("r={nonce},s={},i={}", BASE64.encode(&credential.salt), credential.iterations);
        Self { greeting, scram, credential, nonce, message }
    }

    /// Returns the server's own proof.
    pub fn check(&self, answer: &str) -> Result<String, Refused> {
        let Self { greeting, scram, credential, .. } = self;
        let (unproven, proof) = answer.rsplit_once(",p=").ok_or(MALFORMED)?;
        let attributes = &mut unproven.split(',');
        let (binding, nonce) = (next(attributes, "c")?, next(attributes, "r")?);
        // librdkafka before 2.6.1 puts its own nonce in front once more.
        if nonce != self.nonce && nonce.strip_prefix(&greeting.nonce) != Some(&self.nonce) {
            return Err(Refused("the proof is for another exchange"));
        }
        let proof = BASE64.decode(proof).map_err(|_| MALFORMED)?;
        if binding != BASE64.encode(&greeting.header) {
            return Err(MALFORMED);
        }
        let transcript = format!("{},{},{unproven}", greeting.bare, self.message);
        let signature = sign(*scram, &credential.stored_key, transcript.as_bytes());
        let is_right = proof.len() == signature.len()
            && hash(*scram, &xor(&proof, &signature)).ct_eq(&credential.stored_key).into();
        let own_proof = || BASE64.encode(sign(*scram, &credential.server_key, transcript.as_bytes()));
        if is_right { Ok(format!("v={}", own_proof())) } else { Err(WRONG_PASSWORD) }
    }
}

/// The client's first message.
pub(super) fn greet(user: &str, nonce: &str) -> String {
    format!("n,,n={},r={nonce}", user.replace('=', "=3D").replace(',', "=2C"))
}

/// The client's proof, and the one that the server must answer with.
pub(super) fn prove(
    scram: Scram,
    greeting: &str,
    challenge: &str,
    salted_password: impl FnOnce(&[u8], i32) -> Vec<u8>,
) -> Result<(String, String), Refused> {
    let (greeting, attributes) = (Greeting::parse(greeting)?, &mut challenge.split(','));
    let (nonce, salt, iterations) = (next(attributes, "r")?, next(attributes, "s")?, next(attributes, "i")?);
    let iterations = iterations
        .parse()
        .ok()
        .filter(|count| ITERATIONS.contains(count) && nonce.starts_with(&greeting.nonce));
    let (salt, iterations) = BASE64.decode(salt).ok().zip(iterations).ok_or(MALFORMED)?;
    let salted = salted_password(&salt, iterations);
    let unproven = format!("c={},r={nonce}", BASE64.encode(&greeting.header));
    let transcript = format!("{},{challenge},{unproven}", greeting.bare);
    let Credential { stored_key, server_key, .. } = credential(scram, &salted, &salt, iterations);
    let proof = xor(&sign(scram, &salted, b"Client Key"), &sign(scram, &stored_key, transcript.as_bytes()));
    let expected = BASE64.encode(sign(scram, &server_key, transcript.as_bytes()));
    Ok((format!("{unproven},p={}", BASE64.encode(proof)), format!("v={expected}")))
}
