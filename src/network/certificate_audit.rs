//! Writes the audit line for a client whose TLS certificate is refused, which is a failed login.

use std::fmt;
use std::io;

use super::ClientConnection;
use crate::platform::{Actor, AuditEvent, AuditOutcome, Meter};

/// Audits a failed handshake, if the client's certificate, or the lack of one, has caused the failure.
pub(super) fn audit_handshake(meter: &Meter, client: &ClientConnection, error: &io::Error) {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::NoCertificatesPresented) => audit(meter, client, "the client has no certificate"),
        Some(refusal @ rustls::Error::InvalidCertificate(_)) => audit(meter, client, refusal),
        _ => {}
    }
}

/// Audits a trusted certificate that gives no principal.
pub(super) fn audit_unmapped_certificate(meter: &Meter, client: &ClientConnection) {
    audit(meter, client, "no rule in ssl.principal.mapping.rules matches the certificate");
}

fn audit(meter: &Meter, client: &ClientConnection, why: impl fmt::Display) {
    let actor = Actor::new(None, client.peer.ip(), b"");
    let event = AuditEvent::new("Login", "Listener", &client.listener).with("mechanism=TLS").with(why);
    meter.audit.record_limited(&actor, &event, AuditOutcome::Unauthenticated);
}
