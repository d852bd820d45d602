//! The values of `replica.selector.class` (KIP-392). Kafka loads a Java class by that name, and ottla knows
//! the two that the KIP describes.

use super::BrokerConfig;

const RACK_AWARE_SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
/// The KIP's name for what a broker does when the setting is unset.
const LEADER_SELECTOR: &str = "org.apache.kafka.common.replica.LeaderSelector";

impl BrokerConfig {
    /// Whether this broker, as a leader, sends consumers to the followers in their racks.
    pub fn reads_from_followers(&self) -> bool {
        self.replica_selector.as_deref() == Some(RACK_AWARE_SELECTOR)
    }

    /// The warning for a class whose choices ottla cannot make. It stops no start, because the first release ran
    /// with any class.
    pub(super) fn replica_selector_warning(&self) -> Option<String> {
        let class = self.replica_selector.as_deref()?;
        (!["", RACK_AWARE_SELECTOR, LEADER_SELECTOR].contains(&class)).then(|| {
            format!(
                "replica.selector.class names a Java class that cannot be run, so consumers read from the leader; \
                 the one selector that reads from followers is {RACK_AWARE_SELECTOR}"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::from_file;

    #[test]
    fn only_the_rack_aware_selector_reads_from_followers_and_an_unknown_class_gets_a_warning() {
        let reads_and_warns = |class: &str| {
            let config = from_file(format!("replica.selector.class={class}").as_bytes()).check().unwrap();
            let warns = config.warnings.iter().any(|warning| warning.contains(RACK_AWARE_SELECTOR));
            (config.broker.reads_from_followers(), warns)
        };
        assert_eq!(reads_and_warns(RACK_AWARE_SELECTOR), (true, false));
        assert_eq!(reads_and_warns(LEADER_SELECTOR), (false, false));
        assert_eq!(reads_and_warns(""), (false, false));
        assert_eq!(reads_and_warns("com.example.Selector"), (false, true));
    }
}
