//! Checks new key stores and trust stores before they replace those of a running listener.

use std::sync::Arc;

use rustls::pki_types::{ServerName, UnixTime};
use rustls::{ClientConnection, Connection, ServerConnection};
use x509_parser::asn1_rs::FromDer;
use x509_parser::certificate::X509Certificate;

use super::{client_config, server_config, stores};
use crate::config::SecuritySettings;

/// Fails if no client would accept the key store's certificate at this time.
pub fn check_certificate_is_current(settings: &SecuritySettings) -> Result<(), String> {
    let chain = stores::chain_and_key(settings)?.map(|(chain, _)| chain).unwrap_or_default();
    let Some(Ok((_, certificate))) = chain.first().map(|first| X509Certificate::from_der(first)) else {
        return Ok(());
    };
    let validity = certificate.validity();
    let now = UnixTime::now().as_secs() as i64;
    if (validity.not_before.timestamp()..=validity.not_after.timestamp()).contains(&now) {
        return Ok(());
    }
    Err(format!(
        "the key store's certificate is valid only from {} to {}; use a current one",
        validity.not_before, validity.not_after
    ))
}

/// Fails if a listener that requires certificates would trust none. As in Kafka, a node can start like that.
pub fn check_trusts_someone(settings: &SecuritySettings) -> Result<(), String> {
    if settings.client_auth == "required" && stores::trusted(settings)?.is_empty() {
        return Err("the trust store has no certificate that can be read; set ssl.truststore.password".into());
    }
    Ok(())
}

/// Fails if a node with the `new` settings and a node with the `old` ones could not connect to each other.
/// The other nodes' stores are not known here, so this node's old ones stand for them, as in Kafka. `host` is
/// the name by which the others reach this node.
pub fn check_nodes_can_connect(
    old: &SecuritySettings,
    new: &SecuritySettings,
    host: &str,
) -> Result<(), String> {
    // Old stores that no longer work, for example because they have expired, must not block their own repair.
    if handshake(old, old, host).is_err() {
        return Ok(());
    }
    handshake(old, new, host).and_then(|()| handshake(new, old, host)).map_err(|why| {
        format!(
            "this node and the others could no longer connect to each other ({why}); first add the new \
             authority to every node's trust store, then change the key stores, and remove the old \
             authority last"
        )
    })
}

/// Performs a TLS handshake in memory.
fn handshake(client: &SecuritySettings, server: &SecuritySettings, host: &str) -> Result<(), String> {
    let host = ServerName::try_from(host.to_owned()).map_err(|error| error.to_string())?;
    let client = ClientConnection::new(Arc::new(client_config(client)?), host);
    let server = ServerConnection::new(Arc::new(server_config(server)?));
    let mut client = Connection::Client(client.map_err(|error| error.to_string())?);
    let mut server = Connection::Server(server.map_err(|error| error.to_string())?);
    while client.wants_write() || server.wants_write() {
        transfer(&mut client, &mut server).map_err(|error| error.to_string())?;
        transfer(&mut server, &mut client).map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// Has `to` process everything that `from` has to send.
fn transfer(from: &mut Connection, to: &mut Connection) -> Result<(), Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes)?;
    }
    let mut unread = &bytes[..];
    while !unread.is_empty() && to.read_tls(&mut unread)? > 0 {
        to.process_new_packets()?;
    }
    Ok(())
}
