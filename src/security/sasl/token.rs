//! Verifies signed JSON web tokens (RFC 7515, RFC 7519) against a JSON web key set (RFC 7517).
//!
//! Only public-key algorithms are implemented, and a token's algorithm must fit the type of the key. So a
//! token with the algorithm `none`, or one signed with a shared secret, can never pass.
//!
//! The `jsonwebtoken` crate is not used. It would call the same aws-lc-rs functions, so it adds no
//! cryptography, and choosing the key and Kafka's rules for claims would stay here. It also chooses its
//! provider for the whole process, and panics if a program that embeds the broker enables the other provider
//! too.

use aws_lc_rs::signature::{
    self as algorithms, RsaPublicKeyComponents, UnparsedPublicKey, VerificationAlgorithm,
};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::Value;

use super::AuthenticationError;
use crate::config::SecuritySettings;

pub(super) const UNKNOWN_KEY: AuthenticationError =
    AuthenticationError("the token's key is not among those published");
const NOT_A_TOKEN: AuthenticationError = AuthenticationError("the token is not a JWT");

/// The keys of a JWKS document that may be used for signatures.
#[derive(Debug, Default)]
pub(super) struct KeySet(Vec<Value>);

/// What the broker uses from a valid token.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Claims {
    pub user: String,
    pub expires_ms: i64,
}

fn decode(text: &str) -> Option<Vec<u8>> {
    URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()
}

impl KeySet {
    pub fn parse(json: &[u8]) -> Option<Self> {
        let keys = serde_json::from_slice::<Value>(json).ok()?.get("keys")?.as_array()?.clone();
        Some(Self(
            keys.into_iter().filter(|key| key.get("use").is_none_or(|purpose| purpose == "sig")).collect(),
        ))
    }

    /// Checks a token's signature, and then its expiry, audience, issuer and subject. `UNKNOWN_KEY` means
    /// that newer keys might verify the token.
    pub fn verify(
        &self,
        token: &str,
        settings: &SecuritySettings,
        now_ms: i64,
    ) -> Result<Claims, AuthenticationError> {
        let json = |part: &str| serde_json::from_slice::<Value>(&decode(part)?).ok().filter(Value::is_object);
        let (signed, signature) = token.rsplit_once('.').ok_or(NOT_A_TOKEN)?;
        let (header, claims) = signed.split_once('.').ok_or(NOT_A_TOKEN)?;
        let (header, signature) = json(header).zip(decode(signature)).ok_or(NOT_A_TOKEN)?;
        let algorithm =
            header["alg"].as_str().filter(|name| !name.eq_ignore_ascii_case("none") && !signature.is_empty());
        let algorithm = algorithm.ok_or(AuthenticationError("the token is not signed"))?;
        if header.get("crit").is_some() {
            return Err(AuthenticationError("the token has a critical extension"));
        }
        let mut keys =
            self.0.iter().filter(|key| header.get("kid").is_none_or(|id| key["kid"] == *id)).peekable();
        keys.peek().ok_or(UNKNOWN_KEY)?;
        if !keys.any(|key| is_signed(key, algorithm, signed.as_bytes(), &signature) == Some(true)) {
            return Err(AuthenticationError("the token's signature is wrong"));
        }
        check_claims(&json(claims).ok_or(NOT_A_TOKEN)?, settings, now_ms)
    }
}

/// Whether `signature` is this key's signature of `text`. Returns `None` if the key does not fit the
/// algorithm.
fn is_signed(key: &Value, algorithm: &str, text: &[u8], signature: &[u8]) -> Option<bool> {
    let part = |name: &str| decode(key[name].as_str()?);
    let check = |algorithm: &'static dyn VerificationAlgorithm, key: Vec<u8>| {
        Some(UnparsedPublicKey::new(algorithm, key).verify(text, signature).is_ok())
    };
    let point = || Some([vec![4], part("x")?, part("y")?].concat());
    let rsa = match (key["kty"].as_str()?, key["crv"].as_str(), algorithm) {
        _ if key.get("alg").is_some_and(|own| own != algorithm) => return None,
        ("EC", Some("P-256"), "ES256") => return check(&algorithms::ECDSA_P256_SHA256_FIXED, point()?),
        ("EC", Some("P-384"), "ES384") => return check(&algorithms::ECDSA_P384_SHA384_FIXED, point()?),
        ("OKP", Some("Ed25519"), "EdDSA") => return check(&algorithms::ED25519, part("x")?),
        ("RSA", _, "RS256") => &algorithms::RSA_PKCS1_2048_8192_SHA256,
        ("RSA", _, "RS384") => &algorithms::RSA_PKCS1_2048_8192_SHA384,
        ("RSA", _, "RS512") => &algorithms::RSA_PKCS1_2048_8192_SHA512,
        ("RSA", _, "PS256") => &algorithms::RSA_PSS_2048_8192_SHA256,
        ("RSA", _, "PS384") => &algorithms::RSA_PSS_2048_8192_SHA384,
        ("RSA", _, "PS512") => &algorithms::RSA_PSS_2048_8192_SHA512,
        _ => return None,
    };
    // Strip leading zeros, because Java writes a sign byte in front of the modulus and the exponent.
    let number = |name| Some(part(name)?.into_iter().skip_while(|byte| *byte == 0).collect::<Vec<_>>());
    Some(RsaPublicKeyComponents { n: number("n")?, e: number("e")? }.verify(rsa, text, signature).is_ok())
}

fn check_claims(
    claims: &Value,
    settings: &SecuritySettings,
    now_ms: i64,
) -> Result<Claims, AuthenticationError> {
    let time_ms = |time: &Value| Some((time.as_f64()? * 1000.0) as i64);
    let skew_ms = settings.clock_skew_seconds * 1000;
    let expires_ms = time_ms(&claims["exp"]).ok_or(AuthenticationError("the token never expires"))?;
    let audiences = match &claims["aud"] {
        Value::Null => &[],
        Value::Array(all) => &all[..],
        one => std::slice::from_ref(one),
    };
    let is_for_us = match &settings.audiences[..] {
        [] => audiences.is_empty() || settings.allows_any_audience == Some(true),
        expected => expected.iter().any(|expected| audiences.iter().any(|named| named == expected)),
    };
    let user = claims[&settings.subject_claim].as_str().map(str::trim).filter(|user| !user.is_empty());
    Err(AuthenticationError(if expires_ms <= now_ms - skew_ms {
        "the token has expired"
    } else if claims
        .get("nbf")
        .is_some_and(|start| time_ms(start).is_none_or(|start| start > now_ms + skew_ms))
    {
        "the token is not valid yet"
    } else if !is_for_us {
        "the token's audience is not in sasl.oauthbearer.expected.audience"
    } else if settings.issuer.as_ref().is_some_and(|issuer| claims["iss"] != **issuer) {
        "the token's issuer is not sasl.oauthbearer.expected.issuer"
    } else if let Some(user) = user {
        return Ok(Claims { user: user.into(), expires_ms });
    } else {
        "the token names nobody in sasl.oauthbearer.sub.claim.name"
    }))
}
