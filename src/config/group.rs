//! Defines the settings of a consumer group (KIP-848), a share group (KIP-932) or a streams group (KIP-1071),
//! and the broker settings that give their defaults.

use std::fmt::Display;
use std::time::Duration;

use super::BrokerConfig;
use super::setting::ConfigType::{Bool, Choice, List, Text};
use super::setting::{Setting, Typed, int, settings};
use crate::types::{Isolation, TopicName};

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
        /// The least time between two computations of a share group's assignment.
        share_assignment_interval: Duration = "share.assignment.interval.ms", int(0), "1000",
            or "group.share.assignment.interval.ms";
        /// How often the coordinator tells a share group's members to send a heartbeat.
        share_heartbeat_interval: Duration = "share.heartbeat.interval.ms", int(1), "5000",
            or "group.share.heartbeat.interval.ms";
        /// How long a member may go without a heartbeat before it is removed from a share group.
        share_session_timeout: Duration = "share.session.timeout.ms", int(1), "45000",
            or "group.share.session.timeout.ms";
        /// How long a member of a share group holds a record. If it has neither acknowledged nor renewed the
        /// record by then, the record is delivered again.
        record_lock_duration: Duration = "share.record.lock.duration.ms", int(1000), "30000",
            or "group.share.record.lock.duration.ms";
        /// How often a share group delivers a record before it gives up on it.
        delivery_count_limit: i32 = "share.delivery.count.limit", int(2), "5",
            or "group.share.delivery.count.limit";
        /// How far past a partition's oldest unfinished record a share group may deliver, in offsets.
        max_record_locks: i64 = "share.partition.max.record.locks", int(100), "2000",
            or "group.share.partition.max.record.locks";
        /// Where a share group starts in a partition that it has never read: `latest`, `earliest`, or
        /// `by_duration:` and an age such as `PT2H`.
        share_offset_reset: String = "share.auto.offset.reset", Text, "latest";
        /// With `read_committed`, a share group delivers no record of an open or aborted transaction.
        share_isolation: Isolation = "share.isolation.level", Choice(&["read_committed", "read_uncommitted"]),
            "read_uncommitted";
        /// Whether a member of a share group may renew its lock on a record.
        allows_renewal: bool = "share.renew.acknowledge.enable", Bool, "true";
        /// The topic that gets a dead letter for each record that a share group rejects or gives up on. If this
        /// is unset or empty, such a record is finished without one.
        dead_letter_topic: Option<String> = "errors.deadletterqueue.topic.name", Text, "";
        /// Whether a dead letter has the record's key, value and headers, and not only its place.
        copies_dead_letters: bool = "errors.deadletterqueue.copy.record.enable", Bool, "false";
        /// The least time between two computations of a streams group's target assignment.
        streams_assignment_interval: Duration = "streams.assignment.interval.ms", int(0), "1000",
            or "group.streams.assignment.interval.ms";
        /// How often the coordinator tells a streams group's members to send a heartbeat.
        streams_heartbeat_interval: Duration = "streams.heartbeat.interval.ms", int(1), "5000",
            or "group.streams.heartbeat.interval.ms";
        /// How long a member may go without a heartbeat before it is removed from a streams group.
        streams_session_timeout: Duration = "streams.session.timeout.ms", int(1), "45000",
            or "group.streams.session.timeout.ms";
        /// How long a new or empty streams group waits for more members before it assigns any task.
        streams_initial_delay: Duration = "streams.initial.rebalance.delay.ms", int(0), "3000",
            or "group.streams.initial.rebalance.delay.ms";
        /// How many standby tasks a streams group keeps for each task that has a state store.
        standby_replicas: usize = "streams.num.standby.replicas", int(0), "0",
            or "group.streams.num.standby.replicas";
        /// The client tags, such as a zone, in which the instances of a task and of its standby tasks should
        /// differ.
        rack_aware_tags: Vec<String> = "streams.rack.aware.assignment.tags", List(&[]), "",
            or "group.streams.rack.aware.assignment.tags";
    }
    others {
        /// The assignor of a streams group. There is one.
        "streams.assignor.name", Choice(&["sticky"]), "sticky";
    }
}

/// The parsed `share.auto.offset.reset`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ShareOffsetReset {
    Earliest,
    Latest,
    /// At the first record that is no older than this.
    ByDuration(Duration),
}

impl Typed for Isolation {
    fn parse(text: &str) -> Option<Self> {
        Some(if text == "read_committed" { Self::ReadCommitted } else { Self::ReadUncommitted })
    }
}

impl GroupConfig {
    /// Returns `None` if the value is invalid, which a stored one never is.
    pub fn offset_reset(&self) -> Option<ShareOffsetReset> {
        Some(match &*self.share_offset_reset {
            "earliest" => ShareOffsetReset::Earliest,
            "latest" => ShareOffsetReset::Latest,
            other => {
                ShareOffsetReset::ByDuration(parse_iso_duration(other.strip_prefix("by_duration:")?).ok()?)
            }
        })
    }

    /// The name of the group's dead-letter topic, if it has one.
    pub fn dead_letter_topic(&self) -> Option<&str> {
        self.dead_letter_topic.as_deref().filter(|name| !name.is_empty())
    }

    /// Checks the values against each other and against the broker's bounds.
    pub(super) fn check(&self, broker: &BrokerConfig) -> Result<(), String> {
        self.check_consumer_bounds(broker)?;
        self.check_share_bounds(broker)?;
        self.check_streams_bounds(broker)?;
        if self.offset_reset().is_none() {
            return Err("share.auto.offset.reset must be earliest, latest or by_duration:PnDTnHnMnS".into());
        }
        let Some(topic) = self.dead_letter_topic() else { return Ok(()) };
        TopicName::new(topic)
            .map_err(|why| format!("errors.deadletterqueue.topic.name is illegal: {why}"))?;
        broker.check_dead_letter_topic(topic)
    }

    fn check_consumer_bounds(&self, broker: &BrokerConfig) -> Result<(), String> {
        let bounds = [
            (broker.min_assignment_interval, broker.max_assignment_interval),
            (broker.min_heartbeat_interval, broker.max_heartbeat_interval),
            (broker.consumer_min_session_timeout, broker.consumer_max_session_timeout),
        ];
        check_times(
            "consumer",
            [self.assignment_interval, self.heartbeat_interval, self.session_timeout],
            bounds,
        )
    }

    fn check_share_bounds(&self, broker: &BrokerConfig) -> Result<(), String> {
        let times =
            [self.share_assignment_interval, self.share_heartbeat_interval, self.share_session_timeout];
        let bounds = [
            (broker.share_min_assignment_interval, broker.share_max_assignment_interval),
            (broker.share_min_heartbeat_interval, broker.share_max_heartbeat_interval),
            (broker.share_min_session_timeout, broker.share_max_session_timeout),
        ];
        check_times("share", times, bounds)?;
        let lock_bounds =
            (broker.min_record_lock_duration.as_millis(), broker.max_record_lock_duration.as_millis());
        check_within("share", "record.lock.duration.ms", self.record_lock_duration.as_millis(), lock_bounds)?;
        let count_bounds = (broker.min_delivery_count_limit, broker.max_delivery_count_limit);
        check_within("share", "delivery.count.limit", self.delivery_count_limit, count_bounds)?;
        let window_bounds = (broker.min_record_locks, broker.max_record_locks);
        check_within("share", "partition.max.record.locks", self.max_record_locks, window_bounds)
    }

    fn check_streams_bounds(&self, broker: &BrokerConfig) -> Result<(), String> {
        let times =
            [self.streams_assignment_interval, self.streams_heartbeat_interval, self.streams_session_timeout];
        let bounds = [
            (broker.streams_min_assignment_interval, broker.streams_max_assignment_interval),
            (broker.streams_min_heartbeat_interval, broker.streams_max_heartbeat_interval),
            (broker.streams_min_session_timeout, broker.streams_max_session_timeout),
        ];
        check_times("streams", times, bounds)?;
        let max = broker.max_standby_replicas;
        if self.standby_replicas > max {
            return Err(format!(
                "streams.num.standby.replicas must be at most {max}, as group.streams.max.standby.replicas says"
            ));
        }
        Ok(())
    }
}

impl BrokerConfig {
    /// Checks that a topic's name allows it to take dead letters.
    pub fn check_dead_letter_topic(&self, topic: &str) -> Result<(), String> {
        let prefix = &self.dead_letter_prefix;
        if topic.starts_with("__") {
            Err("errors.deadletterqueue.topic.name must not begin with __".into())
        } else if !topic.starts_with(prefix) {
            Err(format!(
                "errors.deadletterqueue.topic.name must begin with {prefix:?}, as \
                 errors.deadletterqueue.topic.name.prefix says"
            ))
        } else {
            Ok(())
        }
    }
}

/// Checks the assignment interval, the heartbeat interval and the session timeout of one type of group, which
/// come in that order.
fn check_times(
    group_type: &str,
    times: [Duration; 3],
    bounds: [(Duration, Duration); 3],
) -> Result<(), String> {
    let names = ["assignment.interval.ms", "heartbeat.interval.ms", "session.timeout.ms"];
    for ((name, time), (min, max)) in names.into_iter().zip(times).zip(bounds) {
        check_within(group_type, name, time.as_millis(), (min.as_millis(), max.as_millis()))?;
    }
    let [_, heartbeat_interval, session_timeout] = times;
    if heartbeat_interval >= session_timeout {
        return Err(format!(
            "{group_type}.heartbeat.interval.ms must be below {group_type}.session.timeout.ms"
        ));
    }
    Ok(())
}

fn check_within<T: PartialOrd + Display>(
    group_type: &str,
    name: &str,
    value: T,
    (min, max): (T, T),
) -> Result<(), String> {
    if min <= value && value <= max {
        return Ok(());
    }
    Err(format!(
        "{group_type}.{name} must be from {min} to {max}, as group.{group_type}.min.{name} and its max say"
    ))
}

/// Parses the durations of ISO 8601 that Java takes, which have no months or years.
pub fn parse_iso_duration(text: &str) -> Result<Duration, &'static str> {
    const MALFORMED: &str = "write it as PnDTnHnMnS";
    let text = text.to_ascii_lowercase();
    let rest = text.strip_prefix('p').ok_or(MALFORMED)?;
    let (days, time) = rest.split_once('t').unwrap_or((rest, ""));
    if !days.is_empty() && days.strip_suffix('d').is_none_or(|count| count.parse::<u32>().is_err()) {
        return Err(MALFORMED);
    }
    humantime::parse_duration(&format!("{days}{time}")).map_err(|_| MALFORMED)
}
