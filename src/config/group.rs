//! The settings of one group that uses the consumer protocol (KIP-848).

use std::time::Duration;

use super::BrokerConfig;
use super::setting::{Setting, Typed, int, settings};

settings! {
    /// The settings in force for one group.
    GroupConfig {
        /// The least time between two computations of the group's assignment.
        assignment_interval: Duration = "consumer.assignment.interval.ms", int(0), "1000",
            or "group.consumer.assignment.interval.ms";
        /// How often members are told to heartbeat.
        heartbeat_interval: Duration = "consumer.heartbeat.interval.ms", int(1), "5000",
            or "group.consumer.heartbeat.interval.ms";
        /// How long a silent member stays in the group.
        session_timeout: Duration = "consumer.session.timeout.ms", int(1), "45000",
            or "group.consumer.session.timeout.ms";
    }
    others {}
}

impl GroupConfig {
    pub(super) fn check(&self, broker: &BrokerConfig) -> Result<(), String> {
        let within = |name: &str, value: Duration, min: Duration, max: Duration| {
            if (min..=max).contains(&value) {
                return Ok(());
            }
            let (min, max) = (min.as_millis(), max.as_millis());
            Err(format!(
                "consumer.{name}.ms must be from {min} to {max}, as group.consumer.min.{name}.ms and its max say"
            ))
        };
        let b = broker;
        within(
            "assignment.interval",
            self.assignment_interval,
            b.min_assignment_interval,
            b.max_assignment_interval,
        )?;
        within(
            "heartbeat.interval",
            self.heartbeat_interval,
            b.min_heartbeat_interval,
            b.max_heartbeat_interval,
        )?;
        within(
            "session.timeout",
            self.session_timeout,
            b.consumer_min_session_timeout,
            b.consumer_max_session_timeout,
        )?;
        if self.heartbeat_interval >= self.session_timeout {
            return Err("consumer.heartbeat.interval.ms must be below consumer.session.timeout.ms".into());
        }
        Ok(())
    }
}
