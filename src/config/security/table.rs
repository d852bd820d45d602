//! The settings for TLS and SASL. Each listener can have its own.

use std::fmt;
use std::time::Duration;

use crate::config::setting::Kind::{Bool, Choice, List, Long, Password, Text};
use crate::config::setting::{Setting, Typed, int, settings};

/// From the least to the most.
pub(super) const DEMANDS: &[&str] = &["none", "requested", "required"];
const STORE_TYPES: &[&str] = &["JKS", "PKCS12", "PEM"];
const VERSIONS: &[&str] = &["TLSv1.2", "TLSv1.3"];

settings! {
    /// What holds for one listener, or for one of its mechanisms.
    SecuritySettings {
        /// The file with this node's private key and certificate chain, as PEM or PKCS#12. It is read again when it changes.
        keystore_location: Option<String> = "ssl.keystore.location", Text, "";
        /// The password of a PKCS#12 key store.
        keystore_password: Option<Secret> = "ssl.keystore.password", Password, "";
        /// The password of an encrypted PEM key.
        key_password: Option<Secret> = "ssl.key.password", Password, "";
        /// The private key as PEM text, in place of a file.
        keystore_key: Option<Secret> = "ssl.keystore.key", Password, "";
        /// The certificate chain as PEM text, in place of a file.
        keystore_chain: Option<Secret> = "ssl.keystore.certificate.chain", Password, "";
        /// The file with the certificates that clients' and other nodes' must be signed by. It is read again when it changes.
        truststore_location: Option<String> = "ssl.truststore.location", Text, "";
        /// The password of a PKCS#12 trust store.
        truststore_password: Option<Secret> = "ssl.truststore.password", Password, "";
        /// The trusted certificates as PEM text, in place of a file.
        truststore_certificates: Option<Secret> = "ssl.truststore.certificates", Password, "";
        /// Whether clients are asked for a certificate. A `SASL_SSL` listener needs its own prefix for this.
        client_auth: String = "ssl.client.auth", Choice(DEMANDS), "none";
        /// The versions of TLS.
        versions: Vec<String> = "ssl.enabled.protocols", List(VERSIONS), "TLSv1.2,TLSv1.3";
        /// The newest version of TLS.
        newest_version: String = "ssl.protocol", Choice(&["TLS", "TLSv1.2", "TLSv1.3"]), "TLSv1.3";
        /// The cipher suites, by their standard names. Unset, they are all that rustls has.
        cipher_suites: Vec<String> = "ssl.cipher.suites", List(&[]), "";
        /// With `https`, another node's certificate must name its host. With an empty value, it need not.
        identification: String = "ssl.endpoint.identification.algorithm", Choice(&["https", ""]), "https";
        /// How a certificate's subject becomes a user's name: `RULE:pattern/replacement/[LU]` or `DEFAULT`, first match first.
        mapping_rules: String = "ssl.principal.mapping.rules", Text, "DEFAULT";

        /// How clients may log in.
        mechanisms: Vec<String> = "sasl.enabled.mechanisms",
            List(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]), "";
        /// A login module, with users as `user_NAME="password"`, and this node's own `username` and `password`.
        jaas: Option<Secret> = "sasl.jaas.config", Password, "";
        /// How long a login lasts before the client must repeat it. With 0, until its token expires, or for ever.
        max_session: Duration = "connections.max.reauth.ms", Long(0), "0";
        /// Where the keys that sign tokens are published, as an `https:`, `http:` or `file:` URL.
        jwks_url: Option<String> = "sasl.oauthbearer.jwks.endpoint.url", Text, "";
        /// How long those keys are used before they are fetched again. A token with an unknown key does so sooner.
        jwks_refresh: Duration = "sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(0), "3600000";
        /// A token must be for one of these audiences. Unset, it must name none.
        audiences: Vec<String> = "sasl.oauthbearer.expected.audience", List(&[]), "";
        /// The issuer that a token must name. Unset, any will do.
        issuer: Option<String> = "sasl.oauthbearer.expected.issuer", Text, "";
        /// Whether the expected audience may be unset. With `true`, any will then do. Unset, the start warns.
        allows_any_audience: Option<bool> = "sasl.oauthbearer.allow.unverified.audience", Bool, "";
        /// Whether the expected issuer may be unset. Unset, the start warns.
        allows_any_issuer: Option<bool> = "sasl.oauthbearer.allow.unverified.issuer", Bool, "";
        /// The claim that holds the user's name.
        subject_claim: String = "sasl.oauthbearer.sub.claim.name", Text, "sub";
        /// How far the issuer's clock may be from this node's.
        clock_skew_seconds: i64 = "sasl.oauthbearer.clock.skew.seconds", int(0), "30";
    }
    others {
        /// The file's content decides how it is read. One that really is JKS must be converted.
        "ssl.keystore.type", Choice(STORE_TYPES), "JKS";
        /// The same, for the trust store.
        "ssl.truststore.type", Choice(STORE_TYPES), "JKS";
    }
}

/// Text that is never printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

impl Typed for Secret {
    fn parse(text: &str) -> Option<Self> {
        Some(Self(text.into()))
    }
}
