//! Tells a node that refuses this one from a node that is down, by the error of a connection to it.

use std::io::{self, ErrorKind};

/// Says how the other node refuses this one, and what to check, as the rest of a sentence that begins with
/// that node's name. Returns `None` if the error shows only that the node is down or cannot be reached.
///
/// A process that dies also closes its connections, so the caller must see a refusal last before it reports
/// one.
pub fn describe_refusal(error: &io::Error) -> Option<String> {
    match error.kind() {
        // With an operating system's error code, it is a firewall on this machine that forbids the
        // connection.
        ErrorKind::PermissionDenied if error.raw_os_error().is_none() => {
            Some(format!("refuses this node's login ({error}), so check the SASL settings of both"))
        }
        ErrorKind::InvalidData => Some(format!(
            "and this node cannot agree on TLS ({error}), so check the security protocol, key store and \
             trust store of both"
        )),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => Some(
            "closes this node's connections, as it does if the listener has another security protocol or \
             this node's principal is not in super.users, and its log says why"
                .into(),
        ),
        _ => None,
    }
}
