//! Tests replacing a listener's stores with dynamic settings.

use std::path::Path;

use super::{Authority, Secured, authority, issue, named};
use crate::dynamic_settings::alter_request;
use crate::*;

const KEY_STORE: &str = "listener.name.ssl.ssl.keystore.location";
const TRUST_STORE: &str = "listener.name.ssl.ssl.truststore.location";

/// Writes a key store with a certificate from `authority`, and returns its path.
fn key_store(dir: &Path, file: &str, authority: &Authority, params: rcgen::CertificateParams) -> String {
    let (certificate, key) = issue(authority, params);
    write(dir, file, &(key.serialize_pem() + &certificate.pem()))
}

fn write(dir: &Path, file: &str, content: &str) -> String {
    std::fs::write(dir.join(file), content).unwrap();
    dir.join(file).to_str().unwrap().into()
}

/// Sets or deletes one setting of broker 1. The error is the response's message.
fn alter(admin: &mut Secured, setting: &str, value: Option<&str>) -> Result<(), String> {
    let response = admin.call(1, &alter_request(4, "1", &[(setting, value)])).unwrap().responses.remove(0);
    response.error_message.map_or(Ok(()), |why| Err(why.to_string()))
}

fn is_vouched_for_by(broker: &Broker, authority: &Authority) -> bool {
    Secured::open(broker, authority, None).call(1, &MetadataRequest::default()).is_some()
}

#[test]
fn a_key_store_is_replaced_only_by_a_usable_one_and_is_read_again_on_request() {
    let dir = tempfile::tempdir().unwrap();
    let [first, second, third] = [(); 3].map(|()| authority());
    let initial = key_store(dir.path(), "first.pem", &first, named("broker"));
    let (broker, _) = start(&[("listeners", "SSL://127.0.0.1:0"), ("ssl.keystore.location", &initial)]);
    let mut admin = Secured::open(&broker, &first, None);

    let mut expired = named("broker");
    expired.not_after = rcgen::date_time_ymd(2001, 1, 1);
    for (path, reason) in [
        (write(dir.path(), "other", "hunter2"), "not PEM, PKCS#12 or JKS"),
        (dir.path().to_str().unwrap().to_owned(), "not a regular file"),
        (key_store(dir.path(), "expired.pem", &second, expired), "valid only from"),
    ] {
        let why = alter(&mut admin, KEY_STORE, Some(&path)).unwrap_err();
        assert!(why.contains(reason) && !why.contains("hunter2"), "{why}");
        assert!(is_vouched_for_by(&broker, &first));
    }
    for authority in [&second, &third] {
        let path = key_store(dir.path(), "new.pem", authority, named("broker"));
        assert_eq!(alter(&mut admin, KEY_STORE, Some(&path)), Ok(()));
        assert!(is_vouched_for_by(&broker, authority));
    }
    assert_eq!(alter(&mut admin, KEY_STORE, None), Ok(()));
    assert!(is_vouched_for_by(&broker, &first));
}

#[test]
fn a_node_restarts_with_whichever_of_its_key_stores_still_exists() {
    let dir = tempfile::tempdir().unwrap();
    let [old, new] = [(); 2].map(|()| authority());
    let static_store = key_store(dir.path(), "old.pem", &old, named("broker"));
    let dynamic_store = key_store(dir.path(), "new.pem", &new, named("broker"));
    let data = dir.path().join("data");
    let settings = [
        ("listeners", "SSL://127.0.0.1:0"),
        ("ssl.keystore.location", static_store.as_str()),
        ("log.dirs", data.to_str().unwrap()),
    ];
    let (broker, _) = start(&settings);
    assert_eq!(alter(&mut Secured::open(&broker, &old, None), KEY_STORE, Some(&dynamic_store)), Ok(()));
    drop(broker);

    std::fs::remove_file(&static_store).unwrap();
    assert!(is_vouched_for_by(&start(&settings).0, &new));

    key_store(dir.path(), "old.pem", &old, named("broker"));
    std::fs::remove_file(&dynamic_store).unwrap();
    assert!(is_vouched_for_by(&start(&settings).0, &old));
}

#[test]
fn the_nodes_listener_takes_a_new_authority_only_once_it_is_trusted() {
    let dir = tempfile::tempdir().unwrap();
    let [old, new] = [(); 2].map(|()| authority());
    let (broker, _) = start(&[
        ("listeners", "SSL://127.0.0.1:0,CONTROLLER://127.0.0.1:0"),
        ("advertised.listeners", "SSL://localhost:0"),
        ("controller.listener.names", "CONTROLLER"),
        ("listener.security.protocol.map", "CONTROLLER:PLAINTEXT"),
        ("ssl.keystore.location", &key_store(dir.path(), "old.pem", &old, named("broker"))),
        ("ssl.truststore.location", &write(dir.path(), "old-authority.pem", &old.pem())),
        ("ssl.client.auth", "requested"),
        ("super.users", "User:ANONYMOUS"),
    ]);
    let mut admin = Secured::open(&broker, &old, None);
    let renewed = key_store(dir.path(), "new.pem", &new, named("broker"));
    let why = alter(&mut admin, KEY_STORE, Some(&renewed)).unwrap_err();
    assert!(why.contains("first add the new authority"), "{why}");

    let both = write(dir.path(), "both.pem", &(old.pem() + &new.pem()));
    assert_eq!(alter(&mut admin, TRUST_STORE, Some(&both)), Ok(()));
    let renamed = key_store(dir.path(), "renamed.pem", &new, named("another"));
    let why = alter(&mut admin, KEY_STORE, Some(&renamed)).unwrap_err();
    assert!(why.contains("the certificate's subject"), "{why}");
    assert_eq!(alter(&mut admin, KEY_STORE, Some(&renewed)), Ok(()));
    assert!(is_vouched_for_by(&broker, &new));
}
