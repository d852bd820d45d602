//! `ottla health`: a readiness probe for container images that have no HTTP client.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use super::output::note;
use crate::config::Address;
use crate::http::PEERS_HEADER;

const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE_BYTES: u64 = 16 << 10;

/// Succeeds if `GET /readyz` returns 200 from the node whose HTTP listener is bound to `http`, and otherwise
/// fails with the reason that the node gives. A wildcard address is reached through loopback.
///
/// With `live_in_cluster`, any response of a node that has peers is a success, and the reason is only printed.
pub(super) fn check(http: &Address, live_in_cluster: bool) -> Result<(), String> {
    let host = match &*http.host {
        "" | "0.0.0.0" => "127.0.0.1",
        "::" => "::1",
        host => host,
    };
    let address = Address { host: host.into(), port: http.port };
    let response = get_readiness(&address).map_err(|error| match error.kind() {
        // A read that times out gives `WouldBlock`.
        ErrorKind::WouldBlock => {
            format!("{address} accepts connections but does not respond; the node is frozen or overloaded")
        }
        _ => format!("no node answers at {address}: {error}; check that it runs, and its http.listen"),
    })?;
    let response = String::from_utf8_lossy(&response);
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    let reason = body.lines().next().unwrap_or_default();
    match head.split(' ').nth(1) {
        Some("200") => {
            if reason.starts_with("ready, but") {
                note(format_args!("The node at {address} is {reason}."));
            }
            Ok(())
        }
        Some("503") => {
            let why =
                format!("the node at {address} is not ready: {}", reason.trim_start_matches("not ready: "));
            if !live_in_cluster || !head.contains(&format!("\r\n{PEERS_HEADER}: true")) {
                return Err(why);
            }
            note(why);
            Ok(())
        }
        _ => Err(format!("{address} does not answer as a node's HTTP listener does; check http.listen")),
    }
}

/// Sends the request, and returns the response with its status line and headers.
fn get_readiness(address: &Address) -> io::Result<Vec<u8>> {
    let resolved = (&*address.host, address.port).to_socket_addrs()?.next();
    let mut stream = TcpStream::connect_timeout(&resolved.ok_or(ErrorKind::AddrNotAvailable)?, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut response = Vec::new();
    stream.take(MAX_RESPONSE_BYTES).read_to_end(&mut response)?;
    Ok(response)
}
