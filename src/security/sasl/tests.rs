//! Tests of the SCRAM exchange and of token validation.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{self, EcdsaKeyPair, KeyPair, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD as URL};
use serde_json::{Value, json};
use x509_parser::asn1_rs::FromDer;

use super::token::KeySet;
use super::*;
use crate::config::Config;
use crate::metadata::MetadataRecord;

fn mechanism_configs(settings: &[(&str, &str)]) -> Vec<MechanismConfig> {
    let jaas = "org.apache.kafka.common.security.scram.ScramLoginModule required user_ann=\"declared\";";
    let usual = [
        ("listeners", "SASL_PLAINTEXT://:1"),
        ("sasl.enabled.mechanisms", "SCRAM-SHA-256"),
        ("sasl.jaas.config", jaas),
    ];
    Config::with(&[&usual, settings].concat()).security.listeners.remove("SASL_PLAINTEXT").unwrap().mechanisms
}

/// Builds the server's state for the example exchange in section 3 of RFC 7677.
fn challenge(own_nonce: &str) -> ScramChallenge {
    let salt = STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap();
    let credential = scram::credential(
        ScramMechanism::Sha256,
        &scram::salted_password(ScramMechanism::Sha256, "pencil", &salt, 4096),
        &salt,
        4096,
    );
    ScramChallenge::new(
        ScramMechanism::Sha256,
        ClientFirstMessage::parse("n,,n=user,r=rOprNGfwEbeRWgbNEkqO").unwrap(),
        credential,
        own_nonce,
    )
}

#[test]
fn a_proof_holds_for_its_own_exchange_only() {
    let nonce = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let proof = "dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
    let message = |nonce: &str, proof: &str| format!("c=biws,r=rOprNGfwEbeRWgbNEkqO{nonce},p={proof}");
    assert_eq!(
        challenge(nonce).check(&message(nonce, proof)).unwrap(),
        "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
    );
    assert_eq!(
        challenge("new").check(&message(nonce, proof)),
        Err(AuthenticationError("the proof is for another exchange"))
    );
    assert_eq!(challenge("new").check(&message("new", proof)), Err(WRONG_PASSWORD));
    for wrong in ["", &proof[..40], &proof.replace('d', "e"), &proof.replace('=', "AAAAA")] {
        assert_eq!(challenge(nonce).check(&message(nonce, wrong)), Err(WRONG_PASSWORD), "{wrong}");
    }
}

#[test]
fn only_the_clients_own_nonce_may_come_twice() {
    let challenge = challenge("own");
    let check = |before: &str| {
        // The proof signs the final message as the client sends it, and the challenge as the server sent it.
        let unproven = format!("c=biws,r={before}rOprNGfwEbeRWgbNEkqOown");
        let transcript = format!("n=user,r=rOprNGfwEbeRWgbNEkqO,{},{unproven}", challenge.message);
        let salted = scram::salted_password(
            ScramMechanism::Sha256,
            "pencil",
            &STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap(),
            4096,
        );
        let signature = scram::sign(
            ScramMechanism::Sha256,
            &scram::credential(ScramMechanism::Sha256, &salted, b"", 0).stored_key,
            transcript.as_bytes(),
        );
        let proof: Vec<_> = scram::sign(ScramMechanism::Sha256, &salted, b"Client Key")
            .iter()
            .zip(signature)
            .map(|(a, b)| a ^ b)
            .collect();
        challenge.check(&format!("{unproven},p={}", STANDARD.encode(proof))).is_ok()
    };
    assert_eq!(["", "rOprNGfwEbeRWgbNEkqO", "other"].map(check), [true, true, false]);
}

#[tokio::test]
async fn a_stored_password_replaces_a_declared_one_and_an_unknown_user_looks_known() {
    let offers = EnabledMechanisms::new(&mechanism_configs(&[])).unwrap();
    let mut image = MetadataImage::default();
    let authenticate = async |image: &MetadataImage, user: &str, password: &str| {
        let greeting = scram::client_first_message(user, "nonce");
        let (challenge, SaslStep::Continue(exchange)) =
            offers.begin("SCRAM-SHA-256").unwrap().evaluate(greeting.as_bytes(), image, None).await?
        else {
            panic!("nothing was proven");
        };
        let salt = |salt: &[u8], iterations| {
            scram::salted_password(ScramMechanism::Sha256, password, salt, iterations)
        };
        let (proof, expected) =
            scram::client_final_message(ScramMechanism::Sha256, &greeting, &challenge, salt)?;
        let (message, step) = exchange.evaluate(proof.as_bytes(), image, None).await?;
        Ok(message == expected
            && matches!(step, SaslStep::Authenticated { user: found, lasts: None, .. } if found == user))
    };
    assert_eq!(authenticate(&image, "ann", "declared").await, Ok(true));
    assert_eq!(authenticate(&image, "nobody", "declared").await, Err(WRONG_PASSWORD));
    for user in ["ann", "a=,b"] {
        let salted = scram::salted_password(ScramMechanism::Sha256, "stored", b"salt", 4096);
        let credential = scram::credential(ScramMechanism::Sha256, &salted, b"salt", 4096);
        image
            .replay(MetadataRecord::Credential(user.into(), ScramMechanism::Sha256, Some(credential)))
            .unwrap();
        assert_eq!(authenticate(&image, user, "stored").await, Ok(true));
        assert_eq!(authenticate(&image, user, "declared").await, Err(WRONG_PASSWORD));
    }
}

#[test]
fn a_token_must_be_signed_current_and_meant_for_us() {
    let curve = || EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
    let ec = curve();
    let stranger = curve();
    let rsa = RsaKeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
    let point = &ec.public_key().as_ref()[1..];
    let public = x509_parser::public_key::RSAPublicKey::from_der(rsa.public_key().as_ref()).unwrap().1;
    let keys = json!({ "keys": [
        { "kid": "ec", "kty": "EC", "crv": "P-256", "x": URL.encode(&point[..32]), "y": URL.encode(&point[32..]) },
        { "kid": "rsa", "kty": "RSA", "n": URL.encode(public.modulus), "e": URL.encode(public.exponent) },
        { "kid": "shared", "kty": "oct", "k": URL.encode("secret") },
    ]});
    let keys = KeySet::parse(keys.to_string().as_bytes()).unwrap();
    let settings = mechanism_configs(&[
        ("sasl.oauthbearer.expected.audience", "other,kafka"),
        ("sasl.oauthbearer.expected.issuer", "us"),
    ])
    .remove(0)
    .settings;
    let verify = |algorithm: &str, key: &str, changes: Value| {
        let mut claims = json!({ "sub": "ann", "aud": ["kafka"], "iss": "us", "exp": 1000 });
        changes.as_object().unwrap().iter().for_each(|(name, value)| claims[name] = value.clone());
        let header = json!({ "alg": algorithm, "kid": key.trim_start_matches("not ") });
        let text = format!("{}.{}", URL.encode(header.to_string()), URL.encode(claims.to_string()));
        let random = SystemRandom::new();
        let mut signature = vec![0; rsa.public_modulus_len()];
        match (algorithm, key) {
            ("none", _) => signature.clear(),
            ("HS256", "shared") => {
                signature = scram::sign(ScramMechanism::Sha256, b"secret", text.as_bytes())
            }
            ("HS256", _) => {
                signature = scram::sign(ScramMechanism::Sha256, rsa.public_key().as_ref(), text.as_bytes())
            }
            ("RS256", _) => {
                rsa.sign(&signature::RSA_PKCS1_SHA256, &random, text.as_bytes(), &mut signature).unwrap()
            }
            (_, "ec") => signature = ec.sign(&random, text.as_bytes()).unwrap().as_ref().into(),
            _ => signature = stranger.sign(&random, text.as_bytes()).unwrap().as_ref().into(),
        }
        keys.verify(&format!("{text}.{}", URL.encode(signature)), &settings, 900_000)
            .map_or_else(|why| why.0.into(), |it| it.user)
    };
    for (algorithm, key, changes, expected) in [
        ("ES256", "ec", json!({}), "ann"),
        ("RS256", "rsa", json!({ "aud": "kafka", "exp": 871, "nbf": 930 }), "ann"),
        ("none", "ec", json!({}), "not signed"),
        ("ES256", "not ec", json!({}), "signature is wrong"),
        ("RS256", "ec", json!({}), "signature is wrong"),
        ("HS256", "rsa", json!({}), "signature is wrong"),
        ("HS256", "shared", json!({}), "signature is wrong"),
        ("ES256", "new", json!({}), "not among those published"),
        ("ES256", "ec", json!({ "exp": 870 }), "has expired"),
        ("ES256", "ec", json!({ "exp": null }), "never expires"),
        ("ES256", "ec", json!({ "nbf": 931 }), "not valid yet"),
        ("ES256", "ec", json!({ "aud": "web" }), "audience"),
        ("ES256", "ec", json!({ "aud": null }), "audience"),
        ("ES256", "ec", json!({ "iss": "them" }), "issuer"),
        ("ES256", "ec", json!({ "sub": " " }), "names nobody"),
    ] {
        let outcome: String = verify(algorithm, key, changes.clone());
        assert!(outcome.contains(expected), "{algorithm} {key} {changes}: {outcome}");
    }
}
