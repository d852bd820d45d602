//! The values of `replica.selector.class` (KIP-392). Kafka loads a Java class by that name, and ottla knows
//! the two that the KIP describes.

use super::BrokerConfig;

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
/// The KIP's name for what a broker does when the setting is unset.
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";

/// Fails for a class whose choices ottla cannot make. An empty name means that the setting is unset.
pub(super) fn check_class(class: &str) -> Result<(), &'static str> {
    match class.trim() {
        "" | RACK_AWARE_SELECTOR | LEADER_SELECTOR => Ok(()),
        _ => Err("Java classes cannot be run, and the one selector that reads from followers is \
                  org.apache.kafka.common.replica.RackAwareReplicaSelector"),
    }
}

impl BrokerConfig {
    /// Whether this broker, as a leader, sends consumers to the followers in their racks.
    pub fn reads_from_followers(&self) -> bool {
        self.replica_selector.as_deref() == Some(RACK_AWARE_SELECTOR)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::from_file;

    #[test]
    fn only_the_rack_aware_selector_reads_from_followers_and_an_unknown_class_stops_the_start() {
        let reads_from_followers = |class: &str| {
            let config = from_file(format!("replica.selector.class={class}").as_bytes()).check();
            config.map(|config| config.broker.reads_from_followers()).map_err(|error| error.to_string())
        };
        assert_eq!(reads_from_followers(RACK_AWARE_SELECTOR), Ok(true));
        assert_eq!(reads_from_followers(LEADER_SELECTOR), Ok(false));
        assert_eq!(reads_from_followers(""), Ok(false));
        assert!(reads_from_followers("com.example.Selector").unwrap_err().contains(RACK_AWARE_SELECTOR));
    }
}
