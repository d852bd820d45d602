//! The audit log: one line for each administrative change, failed login and denial.
//!
//! Every line has the message `audit` and the same fields, in the text format and in JSON. A change that has
//! been made is always written. What a client can cause at will goes through a limiter, which counts what it
//! leaves out. Each count is written within a minute, or when the node stops.
//!
//! A broker operation writes its line with `RequestContext::audit`.

mod event;
mod limiter;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

pub use self::event::{Actor, AuditEvent, AuditOutcome};
use self::event::{Line, Particulars, Subject};
use self::limiter::Limiter;

/// The `tracing` target of the audit lines, by which a subscriber can pass them whatever its log level.
pub const AUDIT_TARGET: &str = "ottla::audit";

/// How often the limiters are searched for counts that are due, while they hold anything.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

/// One node's audit log.
#[derive(Debug, Default)]
pub struct AuditLog {
    /// Each outcome has its own limiter, so that a flood of denials cannot hide a failed login.
    limiters: Mutex<BTreeMap<AuditOutcome, Limiter>>,
    has_limited: Notify,
}

impl AuditLog {
    /// Writes a change that has been made. Details that are too long for one line continue on further lines.
    pub fn record_change(&self, actor: &Actor, event: &AuditEvent) {
        for detail in event.detail_lines() {
            write(&Line::new(actor, event, AuditOutcome::Ok, detail));
        }
    }

    /// Writes something that a client can repeat at will, or only counts it if it is a repetition. It gets at
    /// most one line.
    pub fn record_limited(&self, actor: &Actor, event: &AuditEvent, outcome: AuditOutcome) {
        let line = Line::new(actor, event, outcome, &event.abridged_detail());
        let admitted = self.limiters.lock().entry(outcome).or_default().admit(line, Instant::now());
        if let Some(line) = admitted {
            write(&line);
            self.has_limited.notify_one();
        }
    }

    /// Writes the counts of what has been left out as they fall due, until it is dropped. It has no timer
    /// while nothing is being limited.
    pub async fn run(&self) {
        loop {
            self.has_limited.notified().await;
            while self.is_limiting() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                self.write_counts(Limiter::take_due);
            }
        }
    }

    /// Writes every count at once. Call it when the node stops, after its last request.
    pub fn flush(&self) {
        self.write_counts(Limiter::take_all);
    }

    fn is_limiting(&self) -> bool {
        self.limiters.lock().values().any(|limiter| !limiter.is_empty())
    }

    fn write_counts(&self, take: fn(&mut Limiter, Instant) -> Vec<Line>) {
        let now = Instant::now();
        let lines: Vec<_> =
            self.limiters.lock().values_mut().flat_map(|limiter| take(limiter, now)).collect();
        lines.iter().for_each(write);
    }
}

fn write(line: &Line) {
    let Subject { action, principal, address, object } = &line.subject;
    let Particulars { client_id, detail } = &line.particulars;
    let action: &str = action;
    let address = address.map_or_else(|| Subject::ANY.to_owned(), |address| address.to_string());
    tracing::info!(
        target: AUDIT_TARGET,
        action = action,
        outcome = line.outcome.name(),
        principal = principal.as_str(),
        address = address.as_str(),
        client_id = client_id.as_str(),
        object = object.as_str(),
        detail = detail.as_str(),
        count = line.count,
        "audit"
    );
}
