//! Reads key stores and trust stores, in PEM or PKCS#12 format. The format is detected from the content,
//! because many files that are named `.jks` are really PKCS#12.

use std::path::{Path, PathBuf};

use p12_keystore::{CertificateBag, KeyStore, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::config::{Secret, SecuritySettings};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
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
    let key_password = settings.key_password.as_ref().or(settings.keystore_password.as_ref());
    if let Some(Secret(key)) = &settings.keystore_key {
        let chain = settings.keystore_chain.as_ref().map_or("", |chain| &chain.0);
        let chain =
            pem_certificates(chain).map_err(|why| format!("ssl.keystore.certificate.chain: {why}"))?;
        return Ok(Some((
            chain,
            pem_key(key, key_password).map_err(|why| format!("ssl.keystore.key: {why}"))?,
        )));
    }
    let Some(path) = &settings.keystore_location else { return Ok(None) };
    let read = || match StoreFile::read(path)? {
        StoreFile::Pem(text) if text.contains("PRIVATE KEY-----") => {
            Ok((pem_certificates(&text)?, pem_key(&text, key_password)?))
        }
        StoreFile::Pem(text) => {
            let beside = key_beside(path);
            let key = read_file(&beside)
                .map_err(|_| format!("it holds no private key, and {beside:?} cannot be read"))?;
            Ok((pem_certificates(&text)?, pem_key(&String::from_utf8_lossy(&key), key_password)?))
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
        return pem_certificates(text).map_err(|why| format!("ssl.truststore.certificates: {why}"));
    }
    let password = settings.truststore_password.as_ref();
    settings.truststore_location.as_ref().map_or(Ok(Vec::new()), |path| trusted_in(path, password))
}

/// Reads the trusted certificates in the trust store file at `path`.
pub fn trusted_in(path: &str, password: Option<&Secret>) -> Result<Certificates, String> {
    let read = || match StoreFile::read(path)? {
        StoreFile::Pem(text) => pem_certificates(&text),
        StoreFile::Pkcs12(bytes) => {
            let archive =
                Pkcs12Archive::from_pkcs12(&bytes, text_of(password)).map_err(cannot_open("truststore"))?;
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

enum StoreFile {
    Pem(String),
    Pkcs12(Vec<u8>),
}

impl StoreFile {
    fn read(path: &str) -> Result<Self, String> {
        let bytes = read_file(Path::new(path))?;
        if bytes.starts_with(&JKS_MAGIC) {
            let word = |path: &Path| crate::platform::shell_quote(&path.to_string_lossy());
            let converted =
                Path::new(path).with_extension(if path.ends_with(".p12") { "pfx" } else { "p12" });
            return Err(format!(
                "it is a JKS file; convert it, and name the new file: keytool -importkeystore -srckeystore \
                 {} -destkeystore {} -deststoretype PKCS12",
                word(path.as_ref()),
                word(&converted)
            ));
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
    move |_| format!("it is neither PEM nor PKCS#12, or ssl.{store}.password is wrong")
}

/// Returns the label and the base64 body of each PEM block. Line breaks are removed, whether real or written
/// as `\n`, because a settings file may have joined the lines into one.
fn pem_blocks(text: &str) -> impl Iterator<Item = (&str, String)> {
    text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body: String = rest.split_once("-----END ")?.0.replace("\\n", "").split_whitespace().collect();
        Some((label, body))
    })
}

fn decode<T: PemObject>(label: &str, body: &str) -> Option<T> {
    T::from_pem_slice(format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n").as_bytes()).ok()
}

fn pem_certificates(text: &str) -> Result<Certificates, String> {
    let all = pem_blocks(text)
        .filter(|(label, _)| *label == "CERTIFICATE")
        .map(|(label, body)| decode(label, &body));
    match all.collect::<Option<Certificates>>() {
        None => Err("a certificate is not valid PEM".into()),
        Some(all) if all.is_empty() => Err("it holds no certificate".into()),
        Some(all) => Ok(all),
    }
}

fn pem_key(text: &str, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>, String> {
    let (label, body) = pem_blocks(text)
        .find(|(label, _)| label.ends_with("PRIVATE KEY"))
        .ok_or("it holds no private key")?;
    let remedy = "`openssl pkcs8 -topk8 -v2 aes256` writes a key that can be read";
    if label != "ENCRYPTED PRIVATE KEY" {
        return decode(label, &body).ok_or(format!("its key is not valid PEM; {remedy}"));
    }
    let decrypted = decode::<PrivatePkcs8KeyDer>("PRIVATE KEY", &body).and_then(|encrypted| {
        EncryptedPrivateKeyInfoRef::try_from(encrypted.secret_pkcs8_der())
            .ok()?
            .decrypt(text_of(password))
            .ok()
    });
    let decrypted =
        decrypted.ok_or(format!("ssl.key.password is wrong, or the key's cipher is outdated; {remedy}"))?;
    Ok(PrivatePkcs8KeyDer::from(decrypted.as_bytes().to_vec()).into())
}
