//! Reads key stores and trust stores, in PEM, PKCS#12 or JKS format. The format is detected from the content,
//! because many files that are named `.jks` are really PKCS#12.

use std::path::{Path, PathBuf};

use p12_keystore::{CertificateBag, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::der::asn1::AnyRef;
use pkcs8::der::{Decode, Encode};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::{jks, pem};
use crate::config::{Secret, SecuritySettings};

/// The largest file that is read as a store. A bundle of every public authority is a fiftieth of this.
const MAX_STORE_BYTES: u64 = 16 << 20;

pub type Certificates = Vec<CertificateDer<'static>>;

/// Returns every file that must be watched, so that the stores are read again when one changes.
pub(super) fn files(settings: &SecuritySettings) -> Vec<PathBuf> {
    let stores = [&settings.keystore_location, &settings.truststore_location].into_iter().flatten();
    stores.map(PathBuf::from).chain(settings.keystore_location.as_deref().map(key_beside)).collect()
}

/// Returns the path of the `.key` file beside a PEM certificate chain. Kubernetes and Bitnami keep the
/// private key there.
fn key_beside(chain: &str) -> PathBuf {
    Path::new(chain).with_extension("key")
}

/// Reads this node's certificate chain and private key. Returns `None` if no key store is configured.
pub(super) fn chain_and_key(
    settings: &SecuritySettings,
) -> Result<Option<(Certificates, PrivateKeyDer<'static>)>, String> {
    let key_password = text_of(settings.key_password.as_ref().or(settings.keystore_password.as_ref()));
    if let Some(Secret(key)) = &settings.keystore_key {
        let chain = settings.keystore_chain.as_ref().map_or("", |chain| &chain.0);
        let chain =
            pem::certificates(chain).map_err(|why| format!("ssl.keystore.certificate.chain: {why}"))?;
        return Ok(Some((
            chain,
            pem::key(key, key_password).map_err(|why| format!("ssl.keystore.key: {why}"))?,
        )));
    }
    let Some(path) = &settings.keystore_location else { return Ok(None) };
    let read = || match StoreFile::read(path)? {
        StoreFile::Pem(text) if text.contains("PRIVATE KEY-----") => {
            Ok((pem::certificates(&text)?, pem::key(&text, key_password)?))
        }
        StoreFile::Pem(text) => {
            let beside = key_beside(path);
            let key = read_file(&beside)
                .map_err(|_| format!("it holds no private key, and {beside:?} cannot be read"))?;
            Ok((pem::certificates(&text)?, pem::key(&String::from_utf8_lossy(&key), key_password)?))
        }
        StoreFile::Jks(bytes) => {
            let mut entries = jks::read(&bytes, settings.keystore_password.as_ref().map(|it| &*it.0))?;
            entries.retain(jks::Entry::has_key);
            let why =
                if entries.is_empty() { "it holds no private key" } else { "ssl.key.password is wrong" };
            let opened = entries.into_iter().find_map(|entry| Some((entry.key(key_password)?, entry)));
            let (key, entry) = opened.ok_or(why)?;
            Ok((entry.certificates, key.into()))
        }
        StoreFile::Pkcs12(bytes) => {
            let password = text_of(settings.keystore_password.as_ref());
            let store = KeyStore::from_pkcs12(&bytes, password, Pkcs12ImportPolicy::Strict)
                .map_err(cannot_open("keystore"))?;
            let (_, chain) = store.private_key_chain().ok_or("it holds no private key with a certificate")?;
            let certificates = chain.certs().iter().map(|it| it.as_der().to_vec().into()).collect();
            Ok((certificates, PrivatePkcs8KeyDer::from(chain.key().as_der().to_vec()).into()))
        }
    };
    read().map(Some).map_err(|why: String| format!("cannot use {path:?} as ssl.keystore.location: {why}"))
}

/// Reads the trusted certificates. The list is empty if no trust store is configured.
pub fn trusted(settings: &SecuritySettings) -> Result<Certificates, String> {
    if let Some(Secret(text)) = &settings.truststore_certificates {
        return pem::certificates(text).map_err(|why| format!("ssl.truststore.certificates: {why}"));
    }
    let password = settings.truststore_password.as_ref();
    settings.truststore_location.as_ref().map_or(Ok(Vec::new()), |path| trusted_in(path, password))
}

/// Reads the trusted certificates in the trust store file at `path`.
fn trusted_in(path: &str, password: Option<&Secret>) -> Result<Certificates, String> {
    let read = || match StoreFile::read(path)? {
        StoreFile::Pem(text) => pem::certificates(&text),
        StoreFile::Jks(bytes) => {
            let entries = jks::read(&bytes, password.map(|it| &*it.0))?;
            Ok(entries.into_iter().filter_map(|entry| entry.certificates.into_iter().next()).collect())
        }
        StoreFile::Pkcs12(bytes) => {
            let archive = match (Pkcs12Archive::from_pkcs12(&bytes, text_of(password)), password) {
                (Err(_), None) if let Some(unsigned) = without_mac(&bytes) => {
                    let Ok(archive) = Pkcs12Archive::from_pkcs12(&unsigned, "") else {
                        tracing::warn!(
                            "{path:?} is encrypted and ssl.truststore.password is not set, so as in Kafka \
                             none of its certificates is trusted"
                        );
                        return Ok(Vec::new());
                    };
                    archive
                }
                (opened, _) => opened.map_err(cannot_open("truststore"))?,
            };
            // As in Java, a private key's own certificate is trusted, and the rest of its chain only if it is
            // marked as trusted. A store with no key and no such mark, as openssl writes it, is a plain list
            // of trusted certificates.
            let is_list = archive.keys.is_empty() && archive.certs.iter().all(|it| !it.trusted);
            let is_trusted = |it: &&CertificateBag| it.trusted || it.local_key_id.is_some() || is_list;
            let all: Certificates =
                archive.certs.iter().filter(is_trusted).map(|it| it.cert.as_der().to_vec().into()).collect();
            if all.is_empty() { Err("it holds no certificate".into()) } else { Ok(all) }
        }
    };
    read().map_err(|why| format!("cannot use {path:?} as ssl.truststore.location: {why}"))
}

/// Returns a PKCS#12 file without its MAC, which Java does not check if it has no password. Returns `None` if the
/// file is not PKCS#12.
fn without_mac(file: &[u8]) -> Option<Vec<u8>> {
    Vec::<AnyRef<'_>>::from_der(file).ok()?.get(..2)?.to_vec().to_der().ok()
}

enum StoreFile {
    Pem(String),
    Pkcs12(Vec<u8>),
    Jks(Vec<u8>),
}

impl StoreFile {
    fn read(path: &str) -> Result<Self, String> {
        let bytes = read_file(Path::new(path))?;
        if bytes.starts_with(&jks::MAGIC) {
            return Ok(Self::Jks(bytes));
        }
        let text = String::from_utf8_lossy(&bytes);
        Ok(if text.contains("-----BEGIN ") { Self::Pem(text.into()) } else { Self::Pkcs12(bytes) })
    }
}

/// Reads a store's file. A client can name the path in a dynamic setting, so a device or a pipe, which could
/// block or never end, is refused unopened. No error quotes the content.
fn read_file(path: &Path) -> Result<Vec<u8>, String> {
    let metadata = std::fs::metadata(path).map_err(|error| error.to_string())?;
    if !metadata.is_file() {
        Err("it is not a regular file".into())
    } else if metadata.len() == 0 {
        Err("it is empty".into())
    } else if metadata.len() > MAX_STORE_BYTES {
        Err("it is too large for a key store or a trust store".into())
    } else {
        std::fs::read(path).map_err(|error| error.to_string())
    }
}

fn text_of(password: Option<&Secret>) -> &str {
    password.map_or("", |password| &password.0)
}

fn cannot_open<E>(store: &str) -> impl Fn(E) -> String {
    move |_| format!("it is not PEM, PKCS#12 or JKS, or ssl.{store}.password is wrong")
}
