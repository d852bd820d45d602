//! Creates a TLS certificate that both brokers serve, and a client configuration that trusts it.

use std::process::Command;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::support::scratch;

const PASSWORD: &str = "benchmark";

pub struct Identity {
    pub settings: Vec<String>,
    pub client: Arc<ClientConfig>,
    _dir: TempDir,
}

impl Identity {
    pub fn new() -> Self {
        let dir = scratch();
        let store = dir.path().join("broker.p12");
        let keytool = |arguments: &str| {
            let mut command = Command::new("keytool");
            let output = command
                .args(arguments.split(' '))
                .args(["-storepass", PASSWORD, "-keystore"])
                .arg(&store)
                .output()
                .unwrap();
            assert!(output.status.success(), "{output:?}");
            output.stdout
        };
        keytool("-genkeypair -keyalg EC -storetype PKCS12 -dname CN=localhost -ext san=dns:localhost");
        let mut roots = RootCertStore::empty();
        roots.add(keytool("-exportcert").into()).unwrap();
        // Offer only the cipher suite that the Java client prefers.
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384];
        let client = ClientConfig::builder_with_provider(
            CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() }.into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
        let settings = vec![
            "ssl.keystore.type=PKCS12".into(),
            format!("ssl.keystore.location={}", store.display()),
            format!("ssl.keystore.password={PASSWORD}"),
        ];
        Self { settings, client: client.into(), _dir: dir }
    }
}
