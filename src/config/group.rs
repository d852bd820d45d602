//! Defines the settings of a group that uses the consumer protocol (KIP-848), and the broker settings that
//! give their defaults.

use std::time::Duration;

use super::BrokerConfig;
use super::setting::{Setting, Typed, int, settings};

settings! {
    /// The settings in force for one group.
    GroupConfig {
        /// The least time between two computations of the group's target assignment.
        assignment_interval: Duration = "consumer.assignment.interval.ms", int(0), "1000",
            or "group.consumer.assignment.interval.ms";
        /// How often the coordinator tells the group's members to send a heartbeat.
        heartbeat_interval: Duration = "consumer.heartbeat.interval.ms", int(1), "5000",
            or "group.consumer.heartbeat.interval.ms";
        /// How long a member may go without a heartbeat before it is removed from the group.
        session_timeout: Duration = "consumer.session.timeout.ms", int(1), "45000",
            or "group.consumer.session.timeout.ms";
    }
    others {}
}

impl GroupConfig {
    /// Checks that each value is within the broker's bounds, and that heartbeats are more frequent than the
    /// session timeout.
    pub(super) fn check(&self, broker: &BrokerConfig) -> Result<(), String> {
        let within = |name: &str, value: Duration, min: Duration, max: Duration| {
            if (min..=max).contains(&value) {
                return Ok(());
            }
            let min = min.as_millis();
            let max = max.as_millis();
            Err(format!(
                "consumer.{name}.ms must be from {min} to {max}, as group.consumer.min.{name}.ms and its max \
                 say"
            ))
        };
        within(
            "assignment.interval",
            self.assignment_interval,
            broker.min_assignment_interval,
            broker.max_assignment_interval,
        )?;
        within(
            "heartbeat.interval",
            self.heartbeat_interval,
            broker.min_heartbeat_interval,
            broker.max_heartbeat_interval,
        )?;
        within(
            "session.timeout",
            self.session_timeout,
            broker.consumer_min_session_timeout,
            broker.consumer_max_session_timeout,
        )?;
        if self.heartbeat_interval >= self.session_timeout {
            return Err("consumer.heartbeat.interval.ms must be below consumer.session.timeout.ms".into());
        }
        Ok(())
    }
}
