//! Works out which value a setting has and where it comes from, now or once the target's own value is gone.
//!
//! DescribeConfigs lists for the cluster only what is set there, so the rest is read from the brokers.

use std::collections::{BTreeMap, BTreeSet};

use super::setting_units::unit_in_ms;
use crate::client::{ClientResult, ClusterClient, DescribedSettings, SettingsTarget};
use crate::config::{BrokerConfig, ConfigSource, DynamicSetting, TopicConfig};

const TOPIC: i8 = ConfigSource::DynamicTopic as i8;
const GROUP: i8 = ConfigSource::DynamicGroup as i8;
const SUBSCRIPTION: i8 = ConfigSource::DynamicClientMetrics as i8;
const BROKER: i8 = ConfigSource::DynamicBroker as i8;
const CLUSTER: i8 = ConfigSource::DynamicDefaultBroker as i8;
const STATIC: i8 = ConfigSource::StaticBroker as i8;
const DEFAULT: i8 = ConfigSource::Default as i8;

/// The endings of the names of Kafka's secret settings, which also hold under a listener's prefix.
const SECRET_SUFFIXES: [&str; 7] = [
    "password",
    "secret",
    "secret.key",
    "sasl.jaas.config",
    "ssl.keystore.key",
    "ssl.keystore.certificate.chain",
    "ssl.truststore.certificates",
];

/// A setting's value, with its source.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SourcedValue {
    /// `None` if the setting has no value, or is a secret.
    pub value: Option<String>,
    source: i8,
}

impl SourcedValue {
    const UNSET: Self = Self { value: None, source: DEFAULT };

    pub fn source_name(&self) -> &'static str {
        match self.source {
            TOPIC => "topic",
            GROUP => "group",
            SUBSCRIPTION => "subscription",
            BROKER => "broker",
            CLUSTER => "cluster",
            STATIC => "static",
            DEFAULT => "default",
            _ => "unknown",
        }
    }

    pub fn is_default(&self) -> bool {
        self.source == DEFAULT
    }
}

/// One target's settings, as they were read at one moment.
#[derive(Debug)]
pub struct SettingsView {
    target: SettingsTarget,
    own: DescribedSettings,
    /// For the cluster, the settings of each broker that responded. Otherwise empty.
    brokers: BTreeMap<i32, DescribedSettings>,
}

impl SettingsView {
    pub async fn read(cluster: &ClusterClient, target: &SettingsTarget) -> ClientResult<Self> {
        let own = cluster.describe_target_settings(target).await?;
        let brokers = match target {
            SettingsTarget::Cluster => cluster.describe_settings_by_broker().await?,
            _ => BTreeMap::new(),
        };
        Ok(Self { target: target.clone(), own, brokers })
    }

    /// The source of a value that is set on the target itself.
    fn own_source(&self) -> i8 {
        match self.target {
            SettingsTarget::Cluster => CLUSTER,
            SettingsTarget::Broker(_) => BROKER,
            SettingsTarget::Topic(_) => TOPIC,
            SettingsTarget::Group(_) => GROUP,
            SettingsTarget::ClientMetrics(_) => SUBSCRIPTION,
        }
    }

    /// Every setting of the target. For the cluster, those of the broker with the lowest id stand in.
    fn complete(&self) -> &DescribedSettings {
        self.brokers.values().next().unwrap_or(&self.own)
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.own.keys().chain(self.complete().keys()).map(String::as_str).collect()
    }

    pub fn is_set_on_target(&self, name: &str) -> bool {
        self.own.get(name).is_some_and(|setting| setting.config_source == self.own_source())
    }

    pub fn is_secret(&self, name: &str) -> bool {
        let described = self.complete().get(name).or(self.own.get(name));
        described.is_some_and(|setting| setting.is_sensitive)
            || SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
    }

    pub fn is_read_only(&self, name: &str) -> bool {
        self.complete().get(name).is_some_and(|setting| setting.read_only)
    }

    /// Fails, and names the nearest setting, if the target has no setting of this name.
    pub fn check_name(&self, name: &str) -> Result<(), String> {
        let names = self.names();
        // A broker describes a throttle, a listener's own setting or one that it ignores only
        // while it is set.
        let is_undescribed = matches!(self.target, SettingsTarget::Cluster | SettingsTarget::Broker(_))
            && (name.starts_with("listener.name.")
                || BrokerConfig::find_setting(name).is_some()
                || DynamicSetting::effect_of(name).is_some());
        if is_undescribed || names.contains(name) {
            return Ok(());
        }
        if matches!(self.target, SettingsTarget::Topic(_))
            && let Some(setting) = TopicConfig::SETTINGS.iter().find(|setting| setting.fallback == Some(name))
        {
            return Err(format!("{name} is a broker's setting, which on a topic is called {}", setting.name));
        }
        let nearest = names.iter().min_by_key(|known| strsim::levenshtein(name, known));
        let hint = nearest.map(|nearest| format!("; the nearest is {nearest}")).unwrap_or_default();
        Err(format!("{} has no setting {name:?}{hint}", self.target))
    }

    /// For a broker's time in minutes or hours, the name of the same time in milliseconds, which wins.
    pub fn namesake_in_ms(&self, name: &str) -> Option<String> {
        let stem = name.strip_suffix(".hours").or(name.strip_suffix(".minutes"))?;
        Some(format!("{stem}.ms")).filter(|in_ms| self.complete().contains_key(in_ms))
    }

    /// The value that is in force. For the cluster, a broker's own dynamic value does not count.
    pub fn effective(&self, name: &str) -> SourcedValue {
        if self.target != SettingsTarget::Cluster {
            return resolve(&self.own, name, &[]);
        }
        match self.own.get(name) {
            Some(setting) => {
                // Kafka hides the values that it does not know to be harmless, but only in this listing.
                let value = setting.value.as_deref().map(str::to_owned);
                let seen_by_broker = Some(resolve(self.complete(), name, &[BROKER]));
                let seen_by_broker = seen_by_broker.filter(|it| it.source == CLUSTER).and_then(|it| it.value);
                SourcedValue { value: value.or(seen_by_broker), source: CLUSTER }
            }
            None => resolve(self.complete(), name, &[BROKER, CLUSTER]),
        }
    }

    /// The value that would be in force without the target's own.
    pub async fn inherited(&self, cluster: &ClusterClient, name: &str) -> SourcedValue {
        let inherited = match self.target {
            SettingsTarget::Cluster => resolve(self.complete(), name, &[BROKER, CLUSTER]),
            _ => resolve(&self.own, name, &[self.own_source()]),
        };
        // A topic's synonyms leave out a broker setting in another unit, such as `log.retention.hours`.
        let setting = TopicConfig::SETTINGS.iter().find(|setting| setting.name == name);
        if inherited.value.is_none()
            && matches!(self.target, SettingsTarget::Topic(_))
            && let Some(fallback) = setting.and_then(|setting| setting.fallback)
            && let Ok(defaults) = Self::read(cluster, &SettingsTarget::Cluster).await
        {
            return defaults.effective(fallback);
        }
        inherited
    }

    /// For the cluster, the brokers on which another value is in force, each with that value.
    pub fn differing_brokers(&self, name: &str) -> BTreeMap<i32, Option<String>> {
        let common = self.effective(name).value;
        let values = self.brokers.iter().map(|(id, settings)| (*id, resolve(settings, name, &[]).value));
        values.filter(|(_, value)| *value != common).collect()
    }

    /// For the cluster, the brokers that have a dynamic value of their own, which wins over the cluster's.
    pub fn overriding_brokers(&self, name: &str) -> Vec<i32> {
        let overrides =
            |settings: &DescribedSettings| settings.get(name).is_some_and(|it| it.config_source == BROKER);
        self.brokers.iter().filter(|(_, settings)| overrides(settings)).map(|(id, _)| *id).collect()
    }
}

/// Returns a setting's value from the first source that is not in `skipped`. A time in milliseconds that has
/// no value takes that of its namesake in minutes or hours, as it does in the broker.
fn resolve(settings: &DescribedSettings, name: &str, skipped: &[i8]) -> SourcedValue {
    let lookup = |other_name: &str| {
        let setting = settings.get(other_name)?;
        let synonyms = setting.synonyms.iter().map(|it| (it.name.as_str(), &it.value, it.source));
        let mut layers = std::iter::once((other_name, &setting.value, setting.config_source)).chain(synonyms);
        let (layer_name, value, source) = layers.find(|(_, _, source)| !skipped.contains(source))?;
        Some(SourcedValue { value: value.as_deref().map(|value| convert(value, layer_name, name)), source })
    };
    let own = lookup(name).unwrap_or(SourcedValue::UNSET);
    let Some(stem) = name.strip_suffix(".ms").filter(|_| own == SourcedValue::UNSET) else { return own };
    let namesakes = ["minutes", "hours"].map(|unit| lookup(&format!("{stem}.{unit}")));
    namesakes.into_iter().flatten().find(|it| it.value.is_some()).unwrap_or(own)
}

/// Converts the value of the setting `from` to the unit of the setting `to`, if both are times.
fn convert(value: &str, from: &str, to: &str) -> String {
    match (value.parse::<i64>(), unit_in_ms(from), unit_in_ms(to)) {
        (Ok(number @ 0..), Some(from_ms), Some(to_ms)) if from_ms != to_ms => {
            (number.saturating_mul(from_ms.into()) / i64::from(to_ms)).to_string()
        }
        _ => value.into(),
    }
}
