//! Builds the rustls configuration for both ends of a connection from Kafka's `ssl.*` settings. When a key
//! store or trust store file changes, new connections use it without a restart.

mod jks;
mod libcrypto;
mod pem;
mod principal_mapping;
mod rotation;
pub(super) mod stores;
mod trust;

use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig, SupportedProtocolVersion};
use tokio::sync::Mutex;

pub use self::principal_mapping::PrincipalMappingRules;
pub use self::rotation::{check_certificate_is_current, check_nodes_can_connect, check_trusts_someone};
use self::trust::CertificateVerifier;
use super::ANONYMOUS;
use crate::config::SecuritySettings;
use crate::platform::blocking;

/// The least time between two checks for changed files.
const RECHECK_AFTER: Duration = Duration::from_secs(1);

/// The server side of one listener's TLS.
#[derive(Debug)]
pub struct Acceptor {
    pub config: Arc<Reloading<ServerConfig>>,
    rules: PrincipalMappingRules,
}

impl Acceptor {
    pub fn new(settings: &SecuritySettings) -> Result<Self, String> {
        Ok(Self {
            config: Reloading::new(settings, server_config)?,
            rules: PrincipalMappingRules::parse(&settings.mapping_rules)?,
        })
    }

    /// Returns the user name for a certificate chain that the handshake has verified, or `ANONYMOUS` if the
    /// client sent none. Returns `None` if no rule in `ssl.principal.mapping.rules` matches.
    pub fn principal_name(&self, chain: Option<&[CertificateDer<'_>]>) -> Option<String> {
        let Some(certificate) = chain.and_then(<[_]>::first) else { return Some(ANONYMOUS.into()) };
        self.rules.apply(&principal_mapping::distinguished_name(certificate)?)
    }

    pub fn asks_for_certificates(&self) -> bool {
        self.config.settings.client_auth != "none"
    }

    /// Returns the user name that this node's own certificate maps to on a listener with these settings.
    pub fn own_principal(&self) -> Option<String> {
        self.principal_name(Some(&stores::chain_and_key(&self.config.settings).ok()??.0))
    }
}

/// The client side of TLS.
#[derive(Debug)]
pub struct Connector(pub Arc<Reloading<ClientConfig>>);

impl Connector {
    pub fn new(settings: &SecuritySettings) -> Result<Self, String> {
        Reloading::new(settings, client_config).map(Self)
    }
}

type Build<T> = fn(&SecuritySettings) -> Result<T, String>;
/// The version of each store file, or `None` for a file that cannot be found.
type FileVersions = Vec<Option<FileVersion>>;

/// The metadata that changes when a file is rewritten or replaced.
#[derive(Debug, PartialEq, Eq)]
struct FileVersion {
    inode: u64,
    len: u64,
    ctime_seconds: i64,
    ctime_nanos: i64,
}

/// A TLS configuration that is rebuilt when its files change. The files are checked only when a connection
/// needs the configuration, so an idle listener costs nothing.
#[derive(Debug)]
pub struct Reloading<T> {
    settings: SecuritySettings,
    build: Build<T>,
    current: ArcSwap<T>,
    /// When the files were last checked, and their versions at that time.
    checked: Arc<Mutex<(Instant, FileVersions)>>,
}

impl<T: Send + Sync + 'static> Reloading<T> {
    fn new(settings: &SecuritySettings, build: Build<T>) -> Result<Arc<Self>, String> {
        let checked = Arc::new(Mutex::new((Instant::now(), file_versions(settings))));
        Ok(Arc::new(Self {
            settings: settings.clone(),
            build,
            current: ArcSwap::from_pointee(build(settings)?),
            checked,
        }))
    }

    /// Returns the configuration for a new connection. If changed files cannot be loaded, the previous
    /// configuration stays in use.
    pub async fn current(self: &Arc<Self>) -> Arc<T> {
        let mut checked = self.checked.clone().lock_owned().await;
        if checked.0.elapsed() >= RECHECK_AFTER {
            let this = self.clone();
            blocking(move || {
                let stamps = file_versions(&this.settings);
                if stamps != checked.1 {
                    this.reload();
                }
                *checked = (Instant::now(), stamps);
            })
            .await;
        }
        self.current.load_full()
    }

    fn reload(&self) {
        match check_trusts_someone(&self.settings).and_then(|()| (self.build)(&self.settings)) {
            Ok(config) => {
                self.current.store(Arc::new(config));
                tracing::info!("the key store or the trust store has changed, and new connections use it");
            }
            Err(why) => tracing::warn!("the certificates stay as they were: {why}"),
        }
    }
}

fn file_versions(settings: &SecuritySettings) -> FileVersions {
    let version = |path| {
        let file = std::fs::metadata(path).ok()?;
        Some(FileVersion {
            inode: file.ino(),
            len: file.len(),
            ctime_seconds: file.ctime(),
            ctime_nanos: file.ctime_nsec(),
        })
    };
    stores::files(settings).into_iter().map(version).collect()
}

fn provider(settings: &SecuritySettings) -> Arc<CryptoProvider> {
    let mut provider = rustls::crypto::aws_lc_rs::default_provider();
    let standard_name = |suite: &rustls::SupportedCipherSuite| {
        suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
    };
    provider.cipher_suites.retain(|suite| {
        settings.cipher_suites.is_empty() || settings.cipher_suites.contains(&standard_name(suite))
    });
    provider.into()
}

fn versions(settings: &SecuritySettings) -> Vec<&'static SupportedProtocolVersion> {
    let is_enabled = |name: &str| {
        (settings.versions.is_empty() || settings.versions.iter().any(|it| it == name))
            && (name == "TLSv1.2" || settings.newest_version != "TLSv1.2")
    };
    let all = [("TLSv1.2", &rustls::version::TLS12), ("TLSv1.3", &rustls::version::TLS13)];
    all.into_iter().filter(|(name, _)| is_enabled(name)).map(|(_, version)| version).collect()
}

fn no_usable_cipher_suite(_: rustls::Error) -> String {
    "ssl.cipher.suites and ssl.enabled.protocols leave no suite; use ECDHE with AES-GCM or ChaCha20, or \
     TLSv1.3"
        .into()
}

/// Reads this node's certificate chain and key. rustls's own check that they belong together is not used, because
/// it takes only X.509 version 3.
fn own_certificate(
    settings: &SecuritySettings,
    provider: &CryptoProvider,
) -> Result<Option<Arc<SingleCertAndKey>>, String> {
    let Some((chain, key)) = stores::chain_and_key(settings)? else { return Ok(None) };
    let place =
        settings.keystore_location.as_ref().map_or("ssl.keystore.key".into(), |path| format!("{path:?}"));
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        format!(
            "the key in {place} cannot be used; it must be RSA of at least 2048 bits, a NIST curve or Ed25519"
        )
    })?;
    let certified = chain.first().and_then(|first| trust::public_key(first).ok());
    if certified.is_none() || certified != key.public_key() {
        return Err(format!(
            "the key and the certificate in {place} cannot be used; they must belong together, and that \
             certificate must be the first of the chain"
        ));
    }
    Ok(Some(Arc::new(CertifiedKey::new(chain, key).into())))
}

fn server_config(settings: &SecuritySettings) -> Result<ServerConfig, String> {
    let provider = provider(settings);
    let builder = ServerConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_usable_cipher_suite)?;
    let builder = match &*settings.client_auth {
        "none" => builder.with_no_client_auth(),
        client_auth => {
            let trusted = stores::trusted(settings)?;
            let is_required = client_auth == "required";
            if trusted.is_empty() && settings.truststore_location.is_none() {
                return Err("ssl.client.auth needs certificates to trust; set ssl.truststore.location".into());
            }
            builder.with_client_cert_verifier(CertificateVerifier::new(&trusted, is_required, &provider))
        }
    };
    let own =
        own_certificate(settings, &provider)?.ok_or("a listener with TLS needs ssl.keystore.location")?;
    let mut config = builder.with_cert_resolver(own);
    // Switch off session resumption, so that every connection is checked against the current trust store.
    // Kafka connections last long, so resumption would save little.
    config.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    Ok(config)
}

fn client_config(settings: &SecuritySettings) -> Result<ClientConfig, String> {
    let provider = provider(settings);
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_protocol_versions(&versions(settings)).map_err(no_usable_cipher_suite)?;
    let checks_host = !settings.identification.is_empty();
    let servers = CertificateVerifier::new(&stores::trusted(settings)?, checks_host, &provider);
    let builder = builder.dangerous().with_custom_certificate_verifier(servers);
    match own_certificate(settings, &provider)? {
        Some(own) => Ok(builder.with_client_cert_resolver(own)),
        None => Ok(builder.with_no_client_auth()),
    }
}
