//! Derives the pace of a broker's keep-alives, and the silence after which it may be fenced, from the
//! settings for its session.
//!
//! `broker.heartbeat.interval.ms` and `broker.session.timeout.ms` have Kafka's defaults, under which a frozen
//! broker stops writes for nine seconds. Keep-alives are quicker than that only where the user has given no
//! value. A value that was given holds, even if it equals the default.

use std::time::Duration;

use super::Config;

const DEFAULT_INTERVAL: Duration = Duration::from_millis(250);
/// Long enough to lose one keep-alive, time out, and find the controller again. Short enough for writes to
/// resume within three seconds.
const SHORTEST_DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

impl Config {
    /// Whether the user has set `broker.session.timeout.ms` on this node.
    pub fn is_session_timeout_set(&self) -> bool {
        self.values.contains_key("broker.session.timeout.ms")
    }

    /// The pause between this broker's keep-alives.
    pub fn keep_alive_interval(&self) -> Duration {
        let is_given = self.values.contains_key("broker.heartbeat.interval.ms");
        if is_given { self.broker.heartbeat_interval } else { DEFAULT_INTERVAL }
    }

    /// How long this broker's keep-alives may stay away before the controller fences it.
    pub fn keep_alive_timeout(&self) -> Duration {
        if self.is_session_timeout_set() {
            return self.broker.session_timeout;
        }
        // A session lasts four and a half intervals, as it does under Kafka's defaults.
        let timeout = self.keep_alive_interval() * 9 / 2;
        timeout.max(SHORTEST_DEFAULT_TIMEOUT).min(self.broker.session_timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keep_alives_are_quick_only_where_no_setting_is_given() {
        let interval_and_timeout_ms = |settings: &[(&str, &str)]| {
            let config = Config::with(settings);
            (config.keep_alive_interval().as_millis(), config.keep_alive_timeout().as_millis())
        };
        let interval = "broker.heartbeat.interval.ms";
        let timeout = "broker.session.timeout.ms";
        assert_eq!(interval_and_timeout_ms(&[]), (250, 2000));
        assert_eq!(interval_and_timeout_ms(&[(timeout, "9000")]), (250, 9000));
        assert_eq!(interval_and_timeout_ms(&[(interval, "100")]), (100, 2000));
        assert_eq!(interval_and_timeout_ms(&[(interval, "2000")]), (2000, 9000));
        assert_eq!(interval_and_timeout_ms(&[(interval, "5000")]), (5000, 9000));
        assert_eq!(interval_and_timeout_ms(&[(interval, "100"), (timeout, "500")]), (100, 500));
    }
}
