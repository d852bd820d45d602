//! Turns the result of an operation into its audit line, and describes the changes that several operations
//! share.
//!
//! A line is written by the node that makes the change, after the change has committed. For a forwarded
//! request that is the active controller, which knows the client's principal and address.

use std::fmt;

use crate::config::{BrokerConfig, GroupConfig, SubscriptionConfig, TopicConfig};
use crate::controller::{CreatedTopic, NewTopic};
use crate::platform::{Actor, AuditEvent, AuditLog, AuditOutcome, off_workers_if};
use crate::protocol::{ApiError, ApiResult, ErrorCode, kafka_name};
use crate::types::NodeId;

/// More lines than this are written off the async workers, because each is a system call.
const MAX_INLINE_LINES: usize = 100;

/// Writes the line for one attempted change, whose result has the Kafka error code `code`.
///
/// A change that has been made is always written, and a refused one is limited. A refusal gives only its
/// error code, because its message may quote a secret.
pub(super) fn record(log: &AuditLog, actor: &Actor, event: AuditEvent, code: i16) {
    let Some(error) = ErrorCode::try_from_code(code) else { return log.record_change(actor, &event) };
    if let Some(outcome) = outcome_of(error) {
        log.record_limited(actor, &event.with_first(format_args!("error={}", kafka_name(error))), outcome);
    }
}

/// As [`record`], for the `count` or fewer changes of one request.
pub(super) fn record_all(
    log: &AuditLog,
    actor: &Actor,
    count: usize,
    changes: impl Iterator<Item = (AuditEvent, i16)>,
) {
    off_workers_if(count > MAX_INLINE_LINES, || {
        changes.for_each(|(event, code)| record(log, actor, event, code));
    });
}

/// The outcome of a change that has ended with `error`, or `None` if it needs no line.
pub(super) fn outcome_of(error: ErrorCode) -> Option<AuditOutcome> {
    match error {
        // The ACL check has written the denial.
        ErrorCode::TopicAuthorizationFailed
        | ErrorCode::GroupAuthorizationFailed
        | ErrorCode::TransactionalIdAuthorizationFailed
        | ErrorCode::DelegationTokenAuthorizationFailed
        | ErrorCode::ClusterAuthorizationFailed => None,
        // Things are already as the client wants them. Applications cause these at each start.
        ErrorCode::TopicAlreadyExists | ErrorCode::ElectionNotNeeded => None,
        // The records may have been appended before the leadership was lost or the time was up.
        ErrorCode::NotController
        | ErrorCode::NotCoordinator
        | ErrorCode::CoordinatorNotAvailable
        | ErrorCode::RequestTimedOut => Some(AuditOutcome::Unknown),
        _ => Some(AuditOutcome::Failed),
    }
}

/// Describes the creation of a topic, before the controller has decided it.
pub(super) fn topic_creation(topic: &NewTopic) -> AuditEvent {
    let mut event = AuditEvent::new("CreateTopic", "Topic", &topic.name);
    for (name, value) in &topic.config {
        event.add(format_args!("{name}={}", shown_value(name, value.as_deref().unwrap_or("null"))));
    }
    event
}

/// Writes the lines of [`topic_creation`], with the layout that the controller has given each topic.
pub(super) fn record_topic_creations(
    log: &AuditLog,
    actor: &Actor,
    events: Vec<AuditEvent>,
    results: &[Result<CreatedTopic, ApiError>],
) {
    let changes = events.into_iter().zip(results).map(|(event, result)| match result {
        Ok(CreatedTopic { id, partitions, replication_factor, .. }) => {
            let layout = format!("id={id}, partitions={partitions}, replication_factor={replication_factor}");
            (event.with_first(layout), 0)
        }
        Err(_) => (event, result.code()),
    });
    record_all(log, actor, results.len(), changes);
}

/// A setting's value as an audit line may show it. Only the value of a setting that is known to be no secret
/// is shown, because an unknown name may be a misspelt password's.
pub(super) fn shown_value<'a>(name: &str, value: &'a str) -> &'a str {
    let for_listener = name.strip_prefix("listener.name.").and_then(|rest| rest.split_once('.'));
    let name = for_listener.map_or(name, |(_, setting)| setting);
    let mut known = TopicConfig::SETTINGS
        .iter()
        .chain(GroupConfig::SETTINGS)
        .chain(SubscriptionConfig::SETTINGS)
        .chain(BrokerConfig::all_settings());
    if known.any(|setting| setting.name == name && !setting.is_secret()) { value } else { "[hidden]" }
}

/// Displays node ids as `[1,2,3]`.
pub(super) struct NodeList<'a>(pub &'a [NodeId]);

impl fmt::Display for NodeList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[")?;
        for (position, node) in self.0.iter().enumerate() {
            write!(f, "{}{node}", if position == 0 { "" } else { "," })?;
        }
        f.write_str("]")
    }
}

#[cfg(test)]
mod tests {
    use super::shown_value;

    #[test]
    fn only_the_values_of_known_and_harmless_settings_are_shown() {
        for name in ["retention.ms", "log.retention.ms", "listener.name.ssl.ssl.keystore.location"] {
            assert_eq!(shown_value(name, "value"), "value", "{name}");
        }
        let secrets = [
            "ssl.keystore.password",
            "ssl.keystore.pasword",
            "ssl.keystore.key",
            "listener.name.ssl.ssl.key.password",
            "listener.name.sasl.plain.sasl.jaas.config",
        ];
        for name in secrets {
            assert_eq!(shown_value(name, "value"), "[hidden]", "{name}");
        }
    }
}
