//! Gathers the audit lines of an action on many partitions, so that each topic gets one event, and not each
//! partition.

use std::collections::BTreeMap;
use std::fmt;

use crate::broker::audit::outcome_of;
use crate::broker::context::RequestContext;
use crate::platform::AuditEvent;
use crate::protocol::{ApiResult, ErrorCode};
use crate::types::TopicName;

/// What one request has done to partitions.
pub(super) struct PartitionChanges<'a> {
    action: &'static str,
    /// By the topic's name and the error code.
    events: BTreeMap<(&'a str, i16), AuditEvent>,
}

impl<'a> PartitionChanges<'a> {
    pub fn new(action: &'static str) -> Self {
        Self { action, events: BTreeMap::new() }
    }

    /// Adds one partition of `topic`. `change` names the partition, and says what was asked for it.
    pub fn add(&mut self, topic: &'a str, change: impl fmt::Display, result: &impl ApiResult) {
        let code = result.code();
        if ErrorCode::try_from_code(code).is_some_and(|error| outcome_of(error).is_none()) {
            return;
        }
        let action = self.action;
        let topic = TopicName::truncate_if_too_long(topic);
        self.events
            .entry((topic, code))
            .or_insert_with(|| AuditEvent::new(action, "Topic", topic))
            .add(change);
    }

    /// Writes the lines.
    pub fn audit(self, context: &RequestContext) {
        context.audit_all(self.events.len(), self.events.into_iter().map(|((_, code), event)| (event, code)));
    }
}
