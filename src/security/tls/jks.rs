//! Reads Java's older key store format, JKS.
//!
//! All numbers are big-endian, and a text has a length of two bytes. A file is:
//!
//! ```text
//! magic: u32, version: u32 (1 or 2), number of entries: u32
//! entry:       kind: u32, alias: text, time: u64, and then
//!   kind 1:    length: u32, encrypted private key, number of certificates: u32, certificates
//!   kind 2:    one trusted certificate
//! certificate: its type as text (only in version 2), length: u32, DER
//! SHA-1 of the store's password, a fixed phrase and all of the above
//! ```
//!
//! The `jks` crate is not used, because it panics on a damaged file, and a client can name the file in a dynamic
//! setting.

use pkcs8::der::Decode;
use pkcs8::der::asn1::{AnyRef, OctetStringRef};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use sha1::{Digest, Sha1};

use super::stores::Certificates;
use crate::protocol::wire::{Malformed, Reader};

pub(super) const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const INTEGRITY_PHRASE: &[u8] = b"Mighty Aphrodite";
const DIGEST_BYTES: usize = 20;

/// One entry of a store.
pub(super) struct Entry<'a> {
    /// `None` for a trusted certificate.
    encrypted_key: Option<&'a [u8]>,
    /// The key's certificate chain, or the trusted certificate.
    pub certificates: Certificates,
}

/// Returns a store's entries. As in Java, its integrity is checked only if there is a password.
pub(super) fn read<'a>(file: &'a [u8], password: Option<&str>) -> Result<Vec<Entry<'a>>, &'static str> {
    const DAMAGED: &str = "it is a JKS file that is cut short or damaged";
    let mut reader = Reader::new(file);
    let entries = read_entries(&mut reader).map_err(|_| DAMAGED)?;
    let content = &file[..file.len() - reader.rest().len()];
    let digest = reader.take(DIGEST_BYTES).map_err(|_| DAMAGED)?;
    match password {
        Some(password) if *digest != *digest_with(password, &[INTEGRITY_PHRASE, content]) => {
            Err("the store's password is wrong, or the file is damaged")
        }
        _ => Ok(entries),
    }
}

fn read_entries<'a>(reader: &mut Reader<'a>) -> Result<Vec<Entry<'a>>, Malformed> {
    reader.take(MAGIC.len())?;
    let has_types = reader.u32()? >= 2;
    let certificate = |reader: &mut Reader<'a>| {
        if has_types {
            reader.nullable_string_bytes()?;
        }
        Ok(CertificateDer::from(reader.bytes()?.to_vec()))
    };
    reader.array(|reader| {
        let kind = reader.u32()?;
        let _alias = reader.nullable_string_bytes()?;
        let _time = reader.u64()?;
        match kind {
            1 => Ok(Entry { encrypted_key: Some(reader.bytes()?), certificates: reader.array(certificate)? }),
            2 => Ok(Entry { encrypted_key: None, certificates: vec![certificate(reader)?] }),
            _ => Err(Malformed("an entry is of an unknown kind")),
        }
    })
}

impl Entry<'_> {
    pub fn has_key(&self) -> bool {
        self.encrypted_key.is_some()
    }

    /// Decrypts the private key. Returns `None` if the entry has none, or if the password is wrong.
    ///
    /// The key is in an EncryptedPrivateKeyInfo, as a salt, the key XORed with a stream of digests, and a digest
    /// of the password and the key. Each digest of the stream is of the password and the digest before it,
    /// starting with the salt.
    pub fn key(&self, password: &str) -> Option<PrivatePkcs8KeyDer<'static>> {
        let fields = Vec::<AnyRef<'_>>::from_der(self.encrypted_key?).ok()?;
        let protected = fields.get(1)?.decode_as::<&OctetStringRef>().ok()?.as_bytes();
        let (salt, rest) = protected.split_at_checked(DIGEST_BYTES)?;
        let (encrypted, check) = rest.split_at(rest.len().checked_sub(DIGEST_BYTES)?);
        let digests = std::iter::successors(Some(salt.to_vec()), |last| Some(digest_with(password, &[last])));
        let key: Vec<u8> = encrypted.iter().zip(digests.skip(1).flatten()).map(|(a, b)| a ^ b).collect();
        (*check == *digest_with(password, &[&key])).then(|| key.into())
    }
}

/// Returns the SHA-1 of a password in UTF-16, followed by `parts`.
fn digest_with(password: &str, parts: &[&[u8]]) -> Vec<u8> {
    let mut digest = Sha1::new();
    password.encode_utf16().for_each(|unit| digest.update(unit.to_be_bytes()));
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize().to_vec()
}

#[test]
fn a_store_needs_its_password_only_for_its_integrity_and_damage_is_an_error() {
    let mut file = crate::protocol::wire::encode(false, |writer| {
        writer.raw(&MAGIC).u32(2).u32(1).u32(2).str("ca").u64(0).str("X.509").bytes(b"certificate");
    });
    file.extend(digest_with("pässword", &[INTEGRITY_PHRASE, &file]));
    for password in [Some("pässword"), None] {
        assert_eq!(*read(&file, password).unwrap()[0].certificates[0], *b"certificate");
    }
    assert!(read(&file, Some("password")).is_err());
    for at in 0..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 0x7f;
        assert!(read(&changed, Some("pässword")).is_err() && read(&file[..at], None).is_err(), "byte {at}");
    }
}
