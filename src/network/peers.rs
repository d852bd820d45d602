//! Remembers how the nodes at other addresses have treated this node's new connections, and logs why one
//! does not accept them, with the remedy.
//!
//! A refused login or certificate names its cause, and is logged at once. A connection that is only closed
//! does not: the other node may just be stopping. So that is logged only if it happens several times in a
//! row.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::config::Address;
use crate::platform::Meter;
use crate::security::ClientSecurity;
use crate::security::sasl::AuthenticationError;

/// How many new connections in a row a node must close before that is logged.
const CLOSURES_BEFORE_WARNING: u32 = 10;
/// The error of a login whose user or password the other node does not know.
pub(super) const REFUSED_PASSWORD: AuthenticationError =
    AuthenticationError("it refuses the user name or the password");
/// How often the warning about one address is repeated while that address accepts no connection.
const WARNING_INTERVAL: Duration = Duration::from_secs(300);

/// What one transport knows about the nodes that it connects to.
#[derive(Debug)]
pub(super) struct Peers {
    /// The name and the security protocol of the listener that the transport connects on.
    listener: String,
    protocol: &'static str,
    meter: Arc<Meter>,
    /// How many new connections in a row each address has closed without a response.
    closures: Mutex<BTreeMap<Address, u32>>,
    /// When each address was last warned about, unless it has responded since.
    warned_at: Mutex<BTreeMap<Address, Instant>>,
    /// The addresses that last accepted the previous password, and not the current one.
    on_previous_password: Mutex<BTreeSet<Address>>,
}

/// Whether an error of this kind means that the other end has closed the connection.
pub(super) fn is_closure(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

pub(super) fn is_refused_password(error: &io::Error) -> bool {
    error.get_ref().and_then(|cause| cause.downcast_ref::<AuthenticationError>()) == Some(&REFUSED_PASSWORD)
}

impl Peers {
    pub fn new(security: &ClientSecurity, meter: Arc<Meter>) -> Self {
        let protocol = match (security.sasl.is_some(), security.tls.is_some()) {
            (false, false) => "PLAINTEXT",
            (false, true) => "SSL",
            (true, false) => "SASL_PLAINTEXT",
            (true, true) => "SASL_SSL",
        };
        Self {
            listener: security.listener.clone(),
            protocol,
            meter,
            closures: Mutex::default(),
            warned_at: Mutex::default(),
            on_previous_password: Mutex::default(),
        }
    }

    pub fn takes_previous_password(&self, address: &Address) -> bool {
        self.on_previous_password.lock().contains(address)
    }

    /// Notes that `address` has refused one of this node's two passwords, and accepted the other.
    pub fn on_other_password_accepted(&self, address: &Address, is_previous: bool) {
        let mut addresses = self.on_previous_password.lock();
        if !is_previous {
            addresses.remove(address);
        } else if addresses.insert(address.clone()) {
            tracing::info!("{address} refuses the new password, so this node uses previous_password there");
        }
    }

    /// Notes that `address` has responded to the first request of a connection.
    pub fn on_response(&self, address: &Address) {
        self.warned_at.lock().remove(address);
        self.closures.lock().remove(address);
    }

    /// Notes that a connection to `address` could not be opened, or failed at its first request.
    pub fn on_failure(&self, address: &Address, error: &io::Error) {
        let is_due = self.warned_at.lock().get(address).is_none_or(|at| at.elapsed() >= WARNING_INTERVAL);
        if let Some(warning) = self.explain(address, error)
            && is_due
            && self.meter.may_log("peer")
        {
            self.warned_at.lock().insert(address.clone(), Instant::now());
            tracing::warn!("cannot connect to {address}: {warning}");
        }
    }

    /// Counts the failure. Returns its cause and remedy if the two nodes' security settings may be to blame.
    fn explain(&self, address: &Address, error: &io::Error) -> Option<String> {
        let Self { listener, protocol, .. } = self;
        let same_listener = format!(
            "this node connects with {protocol}, as on its listener {listener:?}, so that address must be \
             the other node's listener {listener:?}, with the same protocol"
        );
        if is_closure(error.kind()) {
            let mut closures = self.closures.lock();
            let count = closures.entry(address.clone()).or_default();
            *count = count.saturating_add(1);
            let has_cause = error.get_ref().is_some_and(|cause| cause.is::<ClosedBecause>());
            return (*count >= CLOSURES_BEFORE_WARNING).then(|| match has_cause {
                true => format!("{error}; {same_listener}"),
                false => format!(
                    "it closes each connection without a response, and its log says why; {same_listener}, \
                     and this node's principal must be the one that it uses itself, or be in its super.users"
                ),
            });
        }
        self.closures.lock().remove(address);
        match error.kind() {
            // An operating system's error, such as a firewall's, says nothing about the other node.
            _ if error.raw_os_error().is_some() => None,
            ErrorKind::PermissionDenied if is_refused_password(error) => Some(format!(
                "{error}; on listener {listener:?}, give this node a username and a password that the others \
                 know. To change the nodes' password, name the old one as previous_password"
            )),
            ErrorKind::PermissionDenied => Some(format!("{error}; {same_listener} and SASL mechanism")),
            ErrorKind::InvalidData => Some(format!(
                "{error}; {same_listener}. With TLS, each node's trust store must have the authority of the \
                 other's certificate, and that certificate must be valid for the host name"
            )),
            _ => None,
        }
    }
}

/// What is known about why the other end closed a connection.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct ClosedBecause(pub &'static str);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closed_connections_are_explained_only_if_they_go_on() {
        let security = ClientSecurity { listener: "INTERNAL".into(), ..ClientSecurity::default() };
        let peers = Peers::new(&security, Arc::new(Meter::new()));
        let address = Address::parse("two.test:9092").unwrap();
        let fail = |kind: ErrorKind| peers.explain(&address, &kind.into());
        // A node that stops closes a few connections, and then refuses them.
        for _ in 0..2 {
            assert!((1..CLOSURES_BEFORE_WARNING).all(|_| fail(ErrorKind::ConnectionReset).is_none()));
            assert_eq!(fail(ErrorKind::ConnectionRefused), None);
        }
        let last = (0..CLOSURES_BEFORE_WARNING).fold(None, |_, _| fail(ErrorKind::UnexpectedEof));
        assert!(last.unwrap().contains("with PLAINTEXT, as on its listener \"INTERNAL\""));
        peers.on_response(&address);
        assert_eq!(fail(ErrorKind::UnexpectedEof), None);
    }

    #[test]
    fn only_a_refused_password_is_blamed_on_the_password() {
        let peers = Peers::new(&ClientSecurity::default(), Arc::new(Meter::new()));
        let address = Address::parse("two.test:9092").unwrap();
        let blames_password =
            |error: io::Error| peers.explain(&address, &error).map(|it| it.contains("previous_password"));
        assert_eq!(blames_password(REFUSED_PASSWORD.into()), Some(true));
        assert_eq!(
            blames_password(AuthenticationError("its listener does not use SASL").into()),
            Some(false)
        );
        assert_eq!(blames_password(rustix::io::Errno::PERM.into()), None);
    }
}
