//! Verifies the other side's certificate as Java does, in three cases where rustls alone would be stricter.
//!
//! A certificate that is itself in the trust store is trusted, even if it is marked as a certificate
//! authority. A server's certificate that has no subject alternative names may name its host in its common
//! name. And an empty `ssl.endpoint.identification.algorithm` switches the host name check off.

use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme,
};
use x509_parser::asn1_rs::FromDer;
use x509_parser::certificate::X509Certificate;

use super::stores::Certificates;

/// Wraps a rustls verifier of client or server certificates, and adds Java's exceptions.
#[derive(Debug)]
pub(super) struct CertificateVerifier<V: ?Sized> {
    trusted: Certificates,
    /// For client certificates, whether one is required. For server certificates, whether the host name is
    /// checked.
    is_strict: bool,
    /// The rustls verifier, which checks certificate chains and handshake signatures.
    chains: Arc<V>,
}

fn roots(trusted: &Certificates) -> Arc<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    roots.into()
}

/// Returns a verifier of client certificates, or `None` if `trusted` has no usable certificate.
pub(super) fn client_verifier(
    trusted: Certificates,
    are_required: bool,
    provider: Arc<CryptoProvider>,
) -> Option<impl ClientCertVerifier> {
    let chains = WebPkiClientVerifier::builder_with_provider(roots(&trusted), provider).build().ok()?;
    Some(CertificateVerifier { trusted, is_strict: are_required, chains })
}

/// Returns a verifier of server certificates, or `None` if `trusted` has no usable certificate.
pub(super) fn server_verifier(
    trusted: Certificates,
    checks_host: bool,
    provider: Arc<CryptoProvider>,
) -> Option<impl ServerCertVerifier> {
    let chains = WebPkiServerVerifier::builder_with_provider(roots(&trusted), provider).build().ok()?;
    Some(CertificateVerifier { trusted, is_strict: checks_host, chains })
}

impl<V: ?Sized> CertificateVerifier<V> {
    /// Whether this very certificate is in the trust store, and is valid at `now`.
    fn is_in_trust_store(&self, certificate: &CertificateDer<'_>, now: UnixTime) -> bool {
        let is_current = |(_, parsed): (_, X509Certificate<'_>)| {
            let validity = parsed.validity();
            (validity.not_before.timestamp()..=validity.not_after.timestamp())
                .contains(&(now.as_secs() as i64))
        };
        self.trusted.iter().any(|it| it == certificate)
            && X509Certificate::from_der(certificate).is_ok_and(is_current)
    }
}

/// Leaves the handshake signature checks to rustls. Even with a trusted certificate, the other side must
/// prove that it has the private key.
macro_rules! signatures {
    ($($method:ident)*) => {
        $(fn $method(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.chains.$method(message, certificate, signature)
        })*

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            self.chains.supported_verify_schemes()
        }
    };
}

impl ClientCertVerifier for CertificateVerifier<dyn ClientCertVerifier> {
    signatures!(verify_tls12_signature verify_tls13_signature);

    fn client_auth_mandatory(&self) -> bool {
        self.is_strict
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.chains.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        match self.is_in_trust_store(certificate, now) {
            true => Ok(ClientCertVerified::assertion()),
            false => self.chains.verify_client_cert(certificate, intermediates, now),
        }
    }
}

impl ServerCertVerifier for CertificateVerifier<WebPkiServerVerifier> {
    signatures!(verify_tls12_signature verify_tls13_signature);

    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // rustls checks the host name last, so an error about the name means that everything else is valid.
        let checked = match self.is_in_trust_store(certificate, now) {
            true => rustls::client::verify_server_name(&ParsedCertificate::try_from(certificate)?, host),
            false => self.chains.verify_server_cert(certificate, intermediates, host, ocsp, now).map(drop),
        };
        match checked {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.is_strict || has_only_common_name(certificate, host) => {}
            checked => checked?,
        }
        Ok(ServerCertVerified::assertion())
    }
}

/// Whether the certificate has no subject alternative names, and its common name is `host`.
fn has_only_common_name(certificate: &[u8], host: &ServerName<'_>) -> bool {
    let (Ok((_, parsed)), ServerName::DnsName(host)) = (X509Certificate::from_der(certificate), host) else {
        return false;
    };
    let common_name = parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
    matches!(parsed.subject_alternative_name(), Ok(None))
        && common_name.is_some_and(|name| name.eq_ignore_ascii_case(host.as_ref()))
}
