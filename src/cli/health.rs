//! `ottla health`: a readiness probe for container images that have no HTTP client.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use crate::config::Address;

const TIMEOUT: Duration = Duration::from_secs(3);

/// Succeeds if `GET /readyz` returns 200 from the node whose HTTP listener is bound to `http`. A wildcard
/// address is reached through loopback.
pub(super) fn check(http: &Address) -> Result<(), String> {
    let host = match &*http.host {
        "" | "0.0.0.0" => "127.0.0.1",
        "::" => "::1",
        host => host,
    };
    let address = Address { host: host.into(), port: http.port };
    match status(&address) {
        Ok(line) if line.ends_with(b" 200") => Ok(()),
        Ok(_) => Err(format!("the node at {address} is not ready; see its log")),
        Err(error) => Err(format!("no node answers at {address}: {error}; check http.listen")),
    }
}

/// Sends the request, and returns the start of the status line, such as `HTTP/1.0 200`.
fn status(address: &Address) -> io::Result<[u8; 12]> {
    let resolved = (&*address.host, address.port).to_socket_addrs()?.next();
    let mut stream = TcpStream::connect_timeout(&resolved.ok_or(io::ErrorKind::AddrNotAvailable)?, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n")?;
    let mut line = [0; 12];
    stream.read_exact(&mut line).map(|()| line)
}
