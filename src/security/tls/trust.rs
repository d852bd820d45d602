//! Verifies the other side's certificate by Java's rules, so that the certificates that work with Kafka work
//! here. `docs/security.md` lists the rules, and the few cases in which ottla is stricter.
//!
//! [`libcrypto`] verifies the certification path. This file adds what Java checks beside the path: weak
//! algorithms, what the certificate may be used for, the host name, and that the other side has the private key.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, OtherError, PeerMisbehaved,
    SignatureScheme,
};
use x509_parser::asn1_rs::FromDer;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree, ParsedExtension, X509Extension};
use x509_parser::oid_registry::{OID_X509_EXT_EXTENDED_KEY_USAGE, OID_X509_EXT_KEY_USAGE};
use x509_parser::public_key::PublicKey;

use super::libcrypto::{self, Certificate};
use super::stores::Certificates;

/// The most certificates that the other side may send after its own.
const MAX_SENT_CERTIFICATES: usize = 16;
/// The shortest RSA key of a certificate authority, as in Java.
const MIN_RSA_BITS: usize = 1024;
/// The signature algorithms with MD2, MD4 and MD5.
const BROKEN_SIGNATURES: [&str; 3] = ["1.2.840.113549.1.1.2", "1.2.840.113549.1.1.3", "1.2.840.113549.1.1.4"];

/// Verifies the certificates of clients or of servers against a trust store.
#[derive(Debug)]
pub(super) struct CertificateVerifier {
    anchors: Vec<Certificate>,
    /// The anchors' names, by which a client chooses its certificate.
    subjects: Vec<DistinguishedName>,
    /// For client certificates, whether one is required. For server certificates, whether the host name is
    /// checked.
    is_strict: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

/// What the other side is in the handshake.
#[derive(Debug, Clone, Copy)]
enum Role {
    Client,
    Server,
}

impl Role {
    /// Whether one extension of a certificate lets it be used in this role.
    fn is_allowed_by(self, extension: &X509Extension<'_>) -> bool {
        match (extension.parsed_extension(), self) {
            (ParsedExtension::ParseError { .. }, _) => {
                ![OID_X509_EXT_KEY_USAGE, OID_X509_EXT_EXTENDED_KEY_USAGE].contains(&extension.oid)
            }
            (ParsedExtension::KeyUsage(usage), _) => usage.digital_signature(),
            (ParsedExtension::ExtendedKeyUsage(purposes), Self::Client) => {
                purposes.any || purposes.client_auth
            }
            (ParsedExtension::ExtendedKeyUsage(purposes), Self::Server) => {
                purposes.any || purposes.server_auth
            }
            (ParsedExtension::NSCertType(types), Self::Client) => types.ssl_client(),
            (ParsedExtension::NSCertType(types), Self::Server) => types.ssl_server(),
            _ => true,
        }
    }
}

impl CertificateVerifier {
    pub fn new(trusted: &Certificates, is_strict: bool, provider: &CryptoProvider) -> Arc<Self> {
        let subject = |der| Some(parse(der).ok()?.subject().as_raw().to_vec().into());
        Arc::new(Self {
            anchors: trusted.iter().filter_map(Certificate::parse).collect(),
            subjects: trusted.iter().filter_map(subject).collect(),
            is_strict,
            algorithms: provider.signature_verification_algorithms,
        })
    }

    fn verify(
        &self,
        leaf: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        now: UnixTime,
        role: Role,
    ) -> Result<(), CertificateError> {
        // A certificate that is itself in the trust store is an anchor, and is trusted until it is taken out.
        if self.anchors.iter().any(|anchor| anchor.der == *leaf) {
            return Ok(());
        } else if sent.len() > MAX_SENT_CERTIFICATES {
            return Err(refusal("the chain has too many certificates"));
        }
        let parsed = Certificate::parse(leaf).ok_or(CertificateError::BadEncoding)?;
        let sent: Option<Vec<_>> = sent.iter().map(Certificate::parse).collect();
        self.verify_path(&parsed, &sent.ok_or(CertificateError::BadEncoding)?, now)?;

        let leaf = parse(leaf)?;
        let fits = leaf.extensions().iter().all(|extension| role.is_allowed_by(extension));
        if fits { Ok(()) } else { Err(CertificateError::InvalidPurpose) }
    }

    /// Tries each anchor by itself, because several may have one name, as they do while an authority's key is
    /// being changed.
    fn verify_path(
        &self,
        leaf: &Certificate,
        sent: &[Certificate],
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        let mut error = CertificateError::UnknownIssuer;
        for anchor in &self.anchors {
            if ![leaf].into_iter().chain(sent).any(|it| anchor.may_have_issued(it)) {
                continue;
            }
            match libcrypto::verify_path(leaf, sent, anchor, now).and_then(|path| {
                check_strength(&path, anchor)?;
                check_common_name(&path, anchor)
            }) {
                Ok(()) => return Ok(()),
                Err(why) => error = why,
            }
        }
        Err(error)
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // In TLS 1.2 a scheme does not name the curve, so it may stand for several algorithms.
        let scheme = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let (_, algorithms) = scheme.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        match algorithms.iter().any(|it| key.verify_signature(*it, message, signed.signature()).is_ok()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }
}

/// Returns an error for which rustls has no name.
pub(super) fn refusal(why: &str) -> CertificateError {
    CertificateError::Other(OtherError(Arc::from(Box::<dyn std::error::Error + Send + Sync>::from(why))))
}

fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, CertificateError> {
    X509Certificate::from_der(certificate)
        .map(|(_, parsed)| parsed)
        .map_err(|_| CertificateError::BadEncoding)
}

pub(super) fn public_key<'a>(
    certificate: &'a CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'a>, CertificateError> {
    Ok(parse(certificate)?.tbs_certificate.subject_pki.raw.into())
}

/// Refuses the algorithms that Java's `jdk.certpath.disabledAlgorithms` does. An anchor's own signature proves
/// nothing, so only its key counts.
fn check_strength(path: &[&Certificate], anchor: &Certificate) -> Result<(), CertificateError> {
    for (index, certificate) in path.iter().chain([&anchor]).enumerate() {
        let parsed = parse(&certificate.der)?;
        let signature = parsed.signature_algorithm.algorithm.to_id_string();
        if index < path.len() && BROKEN_SIGNATURES.contains(&&*signature) {
            return Err(refusal("a certificate is signed with MD5 or an older digest"));
        } else if matches!(parsed.public_key().parsed(), Ok(PublicKey::RSA(key)) if key.key_size() < MIN_RSA_BITS)
        {
            return Err(refusal("a certificate has an RSA key of less than 1024 bits"));
        }
    }
    Ok(())
}

/// Applies the authorities' constraints on DNS names to a common name that stands for the host. AWS-LC does so
/// only if that name has a dot, and a broker's often has none.
fn check_common_name(path: &[&Certificate], anchor: &Certificate) -> Result<(), CertificateError> {
    let leaf = parse(&path[0].der)?;
    let names = host_names(&leaf);
    let is_host_name =
        |name: &&&str| name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.*".contains(&it));
    for authority in path[1..].iter().chain([&anchor]) {
        let authority = parse(&authority.der)?;
        let Some(constraints) = authority.name_constraints().map_err(|_| CertificateError::BadEncoding)?
        else {
            continue;
        };
        let domains = |subtrees: &Option<Vec<GeneralSubtree<'_>>>| -> Vec<_> {
            subtrees
                .iter()
                .flatten()
                .filter_map(|it| dns_name(&it.base))
                .map(str::to_ascii_lowercase)
                .collect()
        };
        let permitted = domains(&constraints.value.permitted_subtrees);
        let excluded = domains(&constraints.value.excluded_subtrees);
        for name in names.iter().filter(is_host_name).map(|name| format!(".{}", name.to_ascii_lowercase())) {
            let covers = |domain: &String| {
                domain.is_empty() || name.ends_with(&format!(".{}", domain.trim_start_matches('.')))
            };
            if excluded.iter().any(covers) || !(permitted.is_empty() || permitted.iter().any(covers)) {
                return Err(refusal("its authority may not issue a certificate for that name"));
            }
        }
    }
    Ok(())
}

fn dns_name<'a>(name: &GeneralName<'a>) -> Option<&'a str> {
    if let GeneralName::DNSName(name) = name { Some(name) } else { None }
}

fn alternative_names<'a>(certificate: &'a X509Certificate<'_>) -> &'a [GeneralName<'a>] {
    certificate.subject_alternative_name().ok().flatten().map_or(&[], |it| &it.value.general_names)
}

/// Returns the DNS names among the subject alternative names or, if there are none, the common name.
fn host_names<'a>(certificate: &'a X509Certificate<'_>) -> Vec<&'a str> {
    let mut names: Vec<_> = alternative_names(certificate).iter().filter_map(dns_name).collect();
    if names.is_empty() && certificate.subject_alternative_name().is_ok() {
        names.extend(certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok()));
    }
    names
}

/// Whether a certificate is for `host`. An address must be among the subject alternative names.
fn is_for_host(certificate: &X509Certificate<'_>, host: &ServerName<'_>) -> bool {
    let host = match host {
        ServerName::DnsName(name) => name.as_ref().trim_end_matches('.'),
        ServerName::IpAddress(address) => {
            let octets = match IpAddr::from(*address) {
                IpAddr::V4(address) => address.octets().to_vec(),
                IpAddr::V6(address) => address.octets().to_vec(),
            };
            return alternative_names(certificate)
                .iter()
                .any(|it| matches!(it, GeneralName::IPAddress(own) if *own == octets));
        }
        _ => return false,
    };
    host_names(certificate)
        .iter()
        .any(|name| matches_host(&name.to_ascii_lowercase(), &host.to_ascii_lowercase()))
}

/// A `*` stands for any part of one label, and may not be in the last label.
fn matches_host(pattern: &str, host: &str) -> bool {
    let matches_label = |(pattern, label): (&str, &str)| match pattern.split_once('*') {
        Some((start, end)) => label.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => pattern == label,
    };
    pattern.rsplit('.').next().is_some_and(|last| !last.contains('*'))
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(matches_label)
}

/// Checks the handshake's signature. Even with a trusted certificate, the other side must prove that it has the
/// private key.
macro_rules! signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.verify_tls12(message, certificate, signed)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &public_key(certificate)?, signed, &self.algorithms)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.algorithms.supported_schemes()
        }
    };
}

impl ClientCertVerifier for CertificateVerifier {
    signatures!();

    fn client_auth_mandatory(&self) -> bool {
        self.is_strict
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(certificate, intermediates, now, Role::Client)?;
        Ok(ClientCertVerified::assertion())
    }
}

impl ServerCertVerifier for CertificateVerifier {
    signatures!();

    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(certificate, intermediates, now, Role::Server)?;
        if self.is_strict && !is_for_host(&parse(certificate)?, host) {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }
}

#[test]
fn a_wildcard_stands_for_part_of_one_label() {
    for (pattern, host, expected) in [
        ("*.a.b", "x.a.b", true),
        ("node-*.a.b", "node-1.a.b", true),
        ("*.a.b", "x.y.a.b", false),
        ("*.a.b", "a.b", false),
        ("ab*ba.c", "aba.c", false),
        ("*", "localhost", false),
        ("a.*", "a.b", false),
    ] {
        assert_eq!(matches_host(pattern, host), expected, "{pattern} for {host}");
    }
}
