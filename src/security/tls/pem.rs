//! Reads certificates and private keys from PEM text, and decrypts the keys.

use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use pkcs8::der::Decode;
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use pkcs8::{AlgorithmIdentifierRef, EncryptedPrivateKeyInfoRef, PrivateKeyInfoRef};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::Pkcs12PbeParams;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{PrivateKeyDer, PrivatePkcs8KeyDer};
use sha1::Sha1;

use super::stores::Certificates;

/// Returns the label and the base64 body of each PEM block. Line breaks are removed, whether real or written
/// as `\n`, because a settings file may have joined the lines into one.
fn blocks(text: &str) -> impl Iterator<Item = (&str, String)> {
    text.split("-----BEGIN ").skip(1).filter_map(|block| {
        let (label, rest) = block.split_once("-----")?;
        let body: String = rest.split_once("-----END ")?.0.replace("\\n", "").split_whitespace().collect();
        Some((label, body))
    })
}

fn decode<T: PemObject>(label: &str, body: &str) -> Option<T> {
    T::from_pem_slice(format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n").as_bytes()).ok()
}

pub(super) fn certificates(text: &str) -> Result<Certificates, String> {
    let all =
        blocks(text).filter(|(label, _)| *label == "CERTIFICATE").map(|(label, body)| decode(label, &body));
    match all.collect::<Option<Certificates>>() {
        None => Err("a certificate is not valid PEM".into()),
        Some(all) if all.is_empty() => Err("it holds no certificate".into()),
        Some(all) => Ok(all),
    }
}

pub(super) fn key(text: &str, password: &str) -> Result<PrivateKeyDer<'static>, String> {
    let (label, body) =
        blocks(text).find(|(label, _)| label.ends_with("PRIVATE KEY")).ok_or("it holds no private key")?;
    let remedy = "`openssl pkcs8 -topk8 -v2 aes256` writes a key that can be read";
    if label != "ENCRYPTED PRIVATE KEY" {
        return decode(label, &body).ok_or(format!("its key is not valid PEM; {remedy}"));
    }
    let decrypted = decode::<PrivatePkcs8KeyDer>("PRIVATE KEY", &body).and_then(|encrypted| {
        match EncryptedPrivateKeyInfoRef::try_from(encrypted.secret_pkcs8_der()) {
            Ok(info) => Some(info.decrypt(password).ok()?.as_bytes().to_vec()),
            Err(_) => decrypt_sha1_3des(encrypted.secret_pkcs8_der(), password),
        }
    });
    let decrypted =
        decrypted.ok_or(format!("ssl.key.password is wrong, or the key's cipher is outdated; {remedy}"))?;
    Ok(PrivatePkcs8KeyDer::from(decrypted).into())
}

/// Decrypts an EncryptedPrivateKeyInfo whose scheme is PBE-SHA1-3DES of PKCS#12. Guides for Kafka use it, because
/// older versions of Java read no better one.
fn decrypt_sha1_3des(info: &[u8], password: &str) -> Option<Vec<u8>> {
    let [scheme, encrypted] = Vec::<AnyRef<'_>>::from_der(info).ok()?[..] else { return None };
    let scheme: AlgorithmIdentifierRef<'_> = scheme.decode_as().ok()?;
    scheme.assert_algorithm_oid(pkcs12::PKCS_12_PBE_WITH_SHAAND3_KEY_TRIPLE_DES_CBC).ok()?;
    let Pkcs12PbeParams { salt, iterations } = scheme.parameters?.decode_as().ok()?;
    let derive =
        |purpose, len| derive_key_utf8::<Sha1>(password, salt.as_bytes(), purpose, iterations, len).ok();
    let key = derive(Pkcs12KeyType::EncryptionKey, 24)?;
    let cipher =
        cbc::Decryptor::<des::TdesEde3>::new_from_slices(&key, &derive(Pkcs12KeyType::Iv, 8)?).ok()?;
    let key =
        cipher.decrypt_padded_vec::<Pkcs7>(encrypted.decode_as::<&OctetStringRef>().ok()?.as_bytes()).ok()?;
    // A wrong password can give valid padding by chance.
    PrivateKeyInfoRef::from_der(&key).is_ok().then_some(key)
}
