//! Defines the settings of a subscription to clients' metrics (KIP-714).

use std::time::Duration;

use regex_lite::{Regex, RegexBuilder};

use super::ConfigValues;
use super::layers::suggestion;
use super::setting::ConfigType::List;
use super::setting::{Setting, Typed, int, settings};

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);
/// The most memory that one compiled pattern in `match` may take.
const MAX_PATTERN_BYTES: usize = 64 << 10;

settings! {
    /// The settings of one subscription.
    SubscriptionConfig {
        /// The prefixes of the names of the metrics that clients are to send, or `*` for all.
        metrics: Vec<String> = "metrics", List(&[]), "";
        /// How often clients send their metrics, from 100 ms to an hour.
        interval: Duration = "interval.ms", int(0), "300000";
        /// Which clients the subscription is for, as a list of `SELECTOR=REGEX` that must all match. The
        /// selectors are `client_id`, `client_instance_id`, `client_software_name`, `client_software_version`,
        /// `client_source_address` and `client_source_port`. An empty list matches every client.
        patterns: Vec<String> = "match", List(&[]), "";
    }
    others {}
}

/// Why a subscription's settings are refused. Kafka has one error code for each of the two.
#[derive(Debug)]
pub enum SubscriptionError {
    Unparsable(String),
    NotAllowed(String),
}

/// Something about a client that a subscription can match.
#[derive(Debug, Clone, Copy)]
pub enum ClientSelector {
    ClientId,
    InstanceId,
    SoftwareName,
    SoftwareVersion,
    SourceAddress,
    SourcePort,
}

impl SubscriptionConfig {
    /// Validates a subscription's settings, and returns them in their normal form.
    pub fn check(values: &ConfigValues) -> Result<ConfigValues, SubscriptionError> {
        let mut checked = ConfigValues::new();
        for (name, value) in values {
            let Some(setting) = Self::SETTINGS.iter().find(|setting| setting.name == name) else {
                let why =
                    format!("{name:?} is not a subscription's setting{}", suggestion(name, Self::SETTINGS));
                return Err(SubscriptionError::NotAllowed(why));
            };
            checked.insert(name.clone(), setting.check(value).map_err(SubscriptionError::Unparsable)?);
        }
        let config = Self::of(&checked);
        if !(MIN_INTERVAL..=MAX_INTERVAL).contains(&config.interval) {
            return Err(SubscriptionError::NotAllowed("interval.ms must be from 100 to 3600000".into()));
        }
        match config.patterns.iter().find(|pattern| parse_pattern(pattern).is_none()) {
            Some(pattern) => Err(SubscriptionError::Unparsable(format!(
                "{pattern:?} in match must be a selector such as client_id, `=` and a regular expression"
            ))),
            None => Ok(checked),
        }
    }

    /// The subscription whose settings have passed [`Self::check`].
    pub fn of(values: &ConfigValues) -> Self {
        Self::build(|setting| values.get(setting.name).cloned())
    }

    /// Whether the subscription is for the client that `value_of` describes.
    pub fn matches(&self, value_of: impl Fn(ClientSelector) -> String) -> bool {
        self.patterns.iter().all(|pattern| {
            parse_pattern(pattern).is_some_and(|(selector, regex)| regex.is_match(&value_of(selector)))
        })
    }
}

fn parse_pattern(pattern: &str) -> Option<(ClientSelector, Regex)> {
    let (selector, regex) =
        pattern.split_once('=').filter(|(_, regex)| !regex.is_empty() && !regex.contains('='))?;
    let selector = match selector.trim() {
        "client_id" => ClientSelector::ClientId,
        "client_instance_id" => ClientSelector::InstanceId,
        "client_software_name" => ClientSelector::SoftwareName,
        "client_software_version" => ClientSelector::SoftwareVersion,
        "client_source_address" => ClientSelector::SourceAddress,
        "client_source_port" => ClientSelector::SourcePort,
        _ => return None,
    };
    let whole = RegexBuilder::new(&format!("^(?:{})$", regex.trim())).size_limit(MAX_PATTERN_BYTES).build();
    Some((selector, whole.ok()?))
}
