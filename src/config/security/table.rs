//! Defines the TLS and SASL settings. A listener can override each of them with the prefix
//! `listener.name.<name>.`.

use std::fmt;
use std::time::Duration;

use crate::config::setting::ConfigType::{Bool, Choice, List, Long, Password, Text};
use crate::config::setting::{Setting, Typed, int, settings};

/// The values of `ssl.client.auth`, from the least strict to the strictest.
pub(super) const CLIENT_AUTH_VALUES: &[&str] = &["none", "requested", "required"];
const STORE_TYPES: &[&str] = &["JKS", "PKCS12", "PEM"];
const VERSIONS: &[&str] = &["TLSv1.2", "TLSv1.3"];

settings! {
    /// The effective TLS and SASL settings of one listener, or of one SASL mechanism on a listener.
    SecuritySettings {
        /// The file with this node's private key and certificate chain, in PEM, PKCS#12 or JKS format. It is read
        /// again when it changes.
        keystore_location: Option<String> = "ssl.keystore.location", Text, "";
        /// The password of a PKCS#12 or JKS key store.
        keystore_password: Option<Secret> = "ssl.keystore.password", Password, "";
        /// The password of the private key in a PEM or JKS file. If unset, `ssl.keystore.password` is tried.
        key_password: Option<Secret> = "ssl.key.password", Password, "";
        /// This node's private key as PEM text, instead of `ssl.keystore.location`.
        keystore_key: Option<Secret> = "ssl.keystore.key", Password, "";
        /// This node's certificate chain as PEM text, for use with `ssl.keystore.key`.
        keystore_chain: Option<Secret> = "ssl.keystore.certificate.chain", Password, "";
        /// The file with the trusted certificates, in PEM, PKCS#12 or JKS format. The certificates of clients and
        /// of other nodes are verified against them. It is read again when it changes.
        truststore_location: Option<String> = "ssl.truststore.location", Text, "";
        /// The password of a PKCS#12 or JKS trust store. Without it, as in Java, the store's integrity
        /// is not checked, and its encrypted certificates are not trusted.
        truststore_password: Option<Secret> = "ssl.truststore.password", Password, "";
        /// The trusted certificates as PEM text, instead of `ssl.truststore.location`.
        truststore_certificates: Option<Secret> = "ssl.truststore.certificates", Password, "";
        /// Whether clients must present a certificate (`required`), may present one (`requested`), or are not
        /// asked (`none`). As in Kafka, it applies to a `SASL_SSL` listener only when set with that
        /// listener's prefix, `listener.name.NAME.`.
        client_auth: String = "ssl.client.auth", Choice(CLIENT_AUTH_VALUES), "none";
        /// The TLS versions that are enabled. Older versions in the list are left out, with a warning.
        versions: Vec<String> = "ssl.enabled.protocols", List(VERSIONS), "TLSv1.2,TLSv1.3";
        /// The newest TLS version to use. `TLSv1.2` switches TLS 1.3 off.
        newest_version: String = "ssl.protocol", Choice(&["TLS", "TLSv1.2", "TLSv1.3"]), "TLSv1.3";
        /// The cipher suites that are enabled, by their standard names. If unset, all that ottla's TLS
        /// library, rustls, supports are enabled.
        cipher_suites: Vec<String> = "ssl.cipher.suites", List(&[]), "";
        /// With `https`, this node checks that another node's certificate matches the host name that it
        /// connected to. An empty value switches that check off.
        identification: String = "ssl.endpoint.identification.algorithm", Choice(&["https", ""]), "https";
        /// The rules that turn the subject of a client's certificate into a user name. Each is
        /// `RULE:pattern/replacement/[LU]`, or `DEFAULT` for the whole subject. The first rule that matches
        /// is used.
        mapping_rules: String = "ssl.principal.mapping.rules", Text, "DEFAULT";

        /// The SASL mechanisms that clients may authenticate with.
        mechanisms: Vec<String> = "sasl.enabled.mechanisms",
            List(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"]), "";
        /// The JAAS login module. Its `user_NAME="password"` options define users, and its `username` and
        /// `password` are what this node uses to authenticate to other nodes. While that password is being
        /// [changed](security.md#rotating-the-nodes-password), `previous_password` names the old one.
        jaas: Option<Secret> = "sasl.jaas.config", Password, "";
        /// How long a SASL session lasts before the client must authenticate again. With 0 there is no limit.
        /// An OAUTHBEARER session also ends when its token expires.
        max_session: Duration = "connections.max.reauth.ms", Long(0), "0";
        /// The URL of the JSON web key set with which OAUTHBEARER tokens are verified. It begins with
        /// `https:`, `http:` or `file:`.
        jwks_url: Option<String> = "sasl.oauthbearer.jwks.endpoint.url", Text, "";
        /// How long the JSON web key set is cached before it is fetched again. A token signed with an unknown
        /// key causes an earlier fetch.
        jwks_refresh: Duration = "sasl.oauthbearer.jwks.endpoint.refresh.ms", Long(0), "3600000";
        /// The accepted audiences. A token's `aud` claim must name one of them. If unset, only tokens with no
        /// audience are accepted, unless `sasl.oauthbearer.allow.unverified.audience` is `true`.
        audiences: Vec<String> = "sasl.oauthbearer.expected.audience", List(&[]), "";
        /// The value that a token's `iss` claim must have. If unset, the issuer is not checked.
        issuer: Option<String> = "sasl.oauthbearer.expected.issuer", Text, "";
        /// What happens when `sasl.oauthbearer.expected.audience` is not set. With `true`, tokens for any
        /// audience are accepted. With `false`, the node does not start. If unset, the node starts with a
        /// warning.
        allows_any_audience: Option<bool> = "sasl.oauthbearer.allow.unverified.audience", Bool, "";
        /// What happens when `sasl.oauthbearer.expected.issuer` is not set. With `true`, the node starts.
        /// With `false`, it does not. If unset, it starts with a warning.
        allows_any_issuer: Option<bool> = "sasl.oauthbearer.allow.unverified.issuer", Bool, "";
        /// The claim of a token that holds the user name.
        subject_claim: String = "sasl.oauthbearer.sub.claim.name", Text, "sub";
        /// How far the token issuer's clock may differ from this node's when a token's validity period is
        /// checked.
        clock_skew_seconds: i64 = "sasl.oauthbearer.clock.skew.seconds", int(0), "30";
    }
    others {
        /// This setting has no effect, because the key store's format is detected from its content.
        "ssl.keystore.type", Choice(STORE_TYPES), "JKS";
        /// This setting has no effect, because the trust store's format is detected from its content.
        "ssl.truststore.type", Choice(STORE_TYPES), "JKS";
    }
}

/// A password or key. Its `Debug` output hides the text.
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
