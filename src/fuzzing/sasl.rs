//! The fuzz target for SASL. It feeds a client's messages to each mechanism, and asserts that authentication
//! never succeeds without the password or a signed token.

use std::sync::LazyLock;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use crate::config::{Config, SaslMechanism};
use crate::metadata::MetadataImage;
use crate::security::sasl::{EnabledMechanisms, SaslStep};
use crate::security::tls::PrincipalMappingRules;

const JAAS: &str = "\
    org.apache.kafka.common.security.plain.PlainLoginModule required user_a=\"pw\"; \
    org.apache.kafka.common.security.scram.ScramLoginModule required user_a=\"pw\";";

/// The server's mechanisms, and the key that signs valid tokens. Built once for all inputs.
struct SaslFixture {
    offers: EnabledMechanisms,
    key: Ed25519KeyPair,
    runtime: tokio::runtime::Runtime,
}

static FIXTURE: LazyLock<SaslFixture> = LazyLock::new(|| {
    let key = Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap();
    let path = std::env::temp_dir().join(format!("ottla-fuzz-{}.json", std::process::id()));
    let x = BASE64.encode(key.public_key());
    std::fs::write(
        &path,
        serde_json::json!({ "keys": [{ "kty": "OKP", "crv": "Ed25519", "x": x }] }).to_string(),
    )
    .unwrap();
    let config = Config::with(&[
        ("listeners", "SASL_PLAINTEXT://127.0.0.1:0"),
        ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER"),
        ("sasl.jaas.config", JAAS),
        ("sasl.oauthbearer.jwks.endpoint.url", &format!("file:{}", path.display())),
    ]);
    let offers = EnabledMechanisms::new(&config.security.listeners["SASL_PLAINTEXT"].mechanisms).unwrap();
    std::fs::remove_file(path).unwrap();
    SaslFixture { offers, key, runtime: tokio::runtime::Builder::new_current_thread().build().unwrap() }
});

/// The first byte chooses the mechanism. In the rest, 0xff separates messages, and 0xfe stands for the nonce
/// from the server's previous message.
pub fn sasl(bytes: &[u8]) {
    let Some((mode, bytes)) = bytes.split_first() else { return };
    let SaslFixture { offers, key, runtime } = &*FIXTURE;
    let mechanism = SaslMechanism::ALL[usize::from(mode & 3)];
    let mut messages: Vec<_> = bytes.split(|byte| *byte == 0xff).map(<[u8]>::to_vec).collect();
    let is_signed = mechanism == SaslMechanism::OAuth && mode & 4 == 0;
    if let (SaslMechanism::OAuth, [header, claims]) = (mechanism, &messages[..]) {
        let header = if header.is_empty() { br#"{"alg":"EdDSA"}"# } else { &header[..] };
        let text = format!("{}.{}", BASE64.encode(header), BASE64.encode(claims));
        let signature =
            if is_signed { BASE64.encode(key.sign(text.as_bytes())) } else { BASE64.encode(claims) };
        messages = vec![format!("n,,\x01auth=Bearer {text}.{signature}\x01\x01").into(), vec![1]];
    }
    if mode & 0xf0 == 0xf0 {
        let _ = PrincipalMappingRules::parse(&String::from_utf8_lossy(&messages[0]))
            .map(|rules| rules.apply("CN=a,O=b"));
    }
    let mut exchange = offers.begin(mechanism.name()).unwrap();
    let mut nonce = Vec::new();
    for message in messages {
        let message = message.split(|byte| *byte == 0xfe).collect::<Vec<_>>().join(&nonce[..]);
        match runtime.block_on(exchange.evaluate(&message, &MetadataImage::default(), None)) {
            Ok((challenge, SaslStep::Continue(next))) => {
                exchange = next;
                nonce = challenge.split(',').next().unwrap().into();
            }
            Ok((_, SaslStep::Authenticated { .. })) => {
                return assert!(
                    is_signed || (mechanism == SaslMechanism::Plain && message.ends_with(b"\0a\0pw"))
                );
            }
            Err(_) => return,
        }
    }
}
