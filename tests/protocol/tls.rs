//! Tests TLS: which client certificates are accepted, which principal each gives, and replacing the key store
//! while the broker runs.

mod rotation;

use std::io::{Read, Write};
use std::sync::Arc;

use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::*;

type Authority = CertifiedIssuer<'static, KeyPair>;
type Identity = (rcgen::Certificate, KeyPair);

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new(["localhost".into()]).unwrap();
    params.distinguished_name = Default::default();
    params.distinguished_name.push(DnType::OrganizationName, "A, B");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

fn authority() -> Authority {
    let mut params = named("authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Authority, params: CertificateParams) -> Identity {
    let key = KeyPair::generate().unwrap();
    (params.signed_by(&key, authority).unwrap(), key)
}

struct Secured(StreamOwned<ClientConnection, std::net::TcpStream>);

impl Secured {
    fn open(broker: &Broker, trusted: &Authority, identity: Option<&Identity>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(trusted.der().clone()).unwrap();
        let builder =
            ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some((certificate, key)) => {
                let key = PrivatePkcs8KeyDer::from(key.serialize_der());
                builder.with_client_auth_cert(vec![certificate.der().clone()], key.into()).unwrap()
            }
        };
        let tls = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        Self(StreamOwned::new(tls, Connection::open(broker.address()).unwrap().stream))
    }

    /// `None` if either side refuses the other.
    fn call<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        let mut length = [0; 4];
        self.0.write_all(&frame(version, 0, request)).and_then(|()| self.0.read_exact(&mut length)).ok()?;
        let mut bytes = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut bytes).unwrap();
        Some(
            R::Response::decode(&mut &bytes[4 + R::Response::header_version(version) as usize..], version)
                .unwrap(),
        )
    }

    fn create(&mut self) -> Option<i16> {
        Some(
            self.call(7, &CreateTopicsRequest::default().with_topics(vec![topic(TOPIC, 2, &[])]))?.topics[0]
                .error_code,
        )
    }
}

#[test]
fn only_a_current_certificate_from_a_trusted_authority_names_a_user() {
    let trusted = authority();
    let other = authority();
    let (certificate, key) = issue(&trusted, named("broker"));
    let mut expired = named("admin");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let clients = [
        issue(&other, named("admin")),
        issue(&trusted, expired),
        issue(&trusted, named("guest")),
        issue(&trusted, named("admin")),
    ];
    for (demand, without) in [("required", None), ("requested", Some(29))] {
        let (broker, mut plain) = start(&[
            ("listeners", "SSL://127.0.0.1:0"),
            // The key is on one line, as it is after a properties file's continuation lines are joined.
            ("ssl.keystore.key", &key.serialize_pem().replace('\n', " ")),
            ("ssl.keystore.certificate.chain", &certificate.pem()),
            ("ssl.truststore.certificates", &trusted.pem()),
            ("ssl.client.auth", demand),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
            ("super.users", r"User:CN=admin,O=A\, B"),
        ]);
        assert_eq!(Secured::open(&broker, &trusted, None).create(), without);
        assert_eq!(
            clients.each_ref().map(|it| Secured::open(&broker, &trusted, Some(it)).create()),
            [None, None, Some(29), Some(0)]
        );
        plain.stream.write_all(&frame(0, 0, &ApiVersionsRequest::default())).unwrap();
        assert!(plain.stream.read_to_end(&mut Vec::new()).unwrap_or(0) < 10);
    }
}

#[test]
fn a_new_key_store_serves_new_connections_and_leaves_the_old_alone() {
    let old = authority();
    let new = authority();
    let file = tempfile::NamedTempFile::new().unwrap();
    let install = |authority| {
        let (certificate, key) = issue(authority, named("broker"));
        std::fs::write(&file, key.serialize_pem() + &certificate.pem()).unwrap();
    };
    install(&old);
    let (broker, _) = start(&[
        ("listeners", "SSL://127.0.0.1:0"),
        ("ssl.keystore.location", file.path().to_str().unwrap()),
    ]);
    let mut first = Secured::open(&broker, &old, None);
    assert_eq!([first.create(), Secured::open(&broker, &new, None).create()], [Some(0), None]);
    install(&new);
    eventually(|| Secured::open(&broker, &new, None).create().is_some());

    // Each batch is larger than the chunk that the broker encrypts at once.
    let batches = [0, 1].map(|index| {
        (
            index,
            batch(
                0,
                NO_PRODUCER,
                &[(0, None, Some(&(0..700_000).map(|n| (n % 251) as u8).collect::<Vec<_>>()))],
            ),
        )
    });
    first.call(9, &produce_request(-1, batches.to_vec())).unwrap();
    let fetched = first.call(12, &fetch_request(&[(0, 0), (1, 0)])).unwrap().responses.remove(0).partitions;
    assert!(
        fetched.iter().zip(batches).all(|(got, (_, sent))| got.records.as_ref().unwrap()[16..] == sent[16..])
            && fetched.len() == 2
    );
}
