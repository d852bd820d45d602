//! Resolves a setting's value through Kafka's order of precedence, and describes it for DescribeConfigs.
//!
//! The first of these wins: the topic's or group's own value, the dynamic value for this broker, the dynamic
//! default for all brokers, the static value that this broker started with, and the built-in default.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::time::Duration;

use super::broker::unit_synonyms;
use super::dynamic::{self, PrefixedName};
use super::security::names;
use super::setting::Typed;
use super::{
    BrokerConfig, Config, ConfigType, ConfigValues, DynamicSetting, GroupConfig, RemoteConfig, Setting,
    SubscriptionConfig, ThrottleSide, TopicConfig, ignored,
};

const MIN_ISR: &str = "min.insync.replicas";
/// The name of the only logger that a BROKER_LOGGER resource has.
pub const ROOT_LOGGER: &str = "root";

/// Where a value comes from. The numbers are the `config_source` codes of DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigSource {
    DynamicTopic = 1,
    DynamicBroker = 2,
    DynamicDefaultBroker = 3,
    StaticBroker = 4,
    Default = 5,
    DynamicBrokerLogger = 6,
    DynamicClientMetrics = 7,
    DynamicGroup = 8,
}

/// The broker-level values that a topic's or group's own settings fall back on.
#[derive(Debug, Clone, Copy)]
pub struct ConfigLayers<'a> {
    /// The dynamic values for this broker.
    pub broker: &'a ConfigValues,
    /// The dynamic defaults for all brokers.
    pub all_brokers: &'a ConfigValues,
    /// The static configuration that this broker started with.
    pub static_config: &'a Config,
}

/// The defaults that depend on the size of the cluster, as they are at present.
#[derive(Debug, Clone, Copy)]
pub struct ReplicationDefaults {
    /// The replication factor of a new topic, unless a setting gives one.
    pub factor: usize,
    /// Returns the default of `min.insync.replicas` for a replication factor.
    pub min_isr: fn(usize) -> usize,
}

/// One place that gives a setting a value, as listed in the `synonyms` of DescribeConfigs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub name: Cow<'static, str>,
    pub value: String,
    pub source: ConfigSource,
}

/// One setting as DescribeConfigs reports it.
#[derive(Debug, Clone)]
pub struct DescribedConfig {
    /// The name in full. It differs from that of `setting` if it has a listener's prefix, or is unknown.
    pub name: Cow<'static, str>,
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub is_secret: bool,
    pub read_only: bool,
    /// Every place that gives the setting a value, in order of precedence.
    pub synonyms: Vec<Synonym>,
}

impl DescribedConfig {
    /// Describes the `root` logger, which is at `level`.
    pub fn root_logger(level: &str) -> Self {
        static LOGGER: Setting =
            Setting::new(ROOT_LOGGER, ConfigType::Text, "", "The level of this node's log.");
        let source = ConfigSource::DynamicBrokerLogger;
        Self {
            name: ROOT_LOGGER.into(),
            setting: &LOGGER,
            value: Some(level.into()),
            is_secret: false,
            read_only: false,
            synonyms: vec![Synonym { name: ROOT_LOGGER.into(), value: level.into(), source }],
        }
    }

    /// Replaces the built-in default with the one that is in force.
    fn set_default(&mut self, default: usize) {
        let source = ConfigSource::Default;
        self.synonyms.retain(|synonym| synonym.source != source);
        self.synonyms.push(Synonym { name: self.name.clone(), value: default.to_string(), source });
        self.value = self.synonyms.first().filter(|_| !self.is_secret).map(|synonym| synonym.value.clone());
    }

    pub fn source(&self) -> ConfigSource {
        self.synonyms.first().map_or(ConfigSource::Default, |synonym| synonym.source)
    }
}

impl ConfigLayers<'_> {
    /// Returns the effective settings of a topic, given the validated values that are set on the topic
    /// itself.
    pub fn topic(&self, overrides: &ConfigValues) -> TopicConfig {
        TopicConfig::build(|setting| self.value(setting, overrides))
    }

    /// Returns the effective settings of a group, given the validated values that are set on the group
    /// itself.
    pub fn group(&self, overrides: &ConfigValues) -> GroupConfig {
        GroupConfig::build(|setting| self.value(setting, overrides))
    }

    /// One value of [`Self::group`], which each response to a share group's member carries.
    pub fn record_lock_duration(&self, overrides: &ConfigValues) -> Duration {
        let setting =
            GroupConfig::SETTINGS.iter().find(|setting| setting.name == "share.record.lock.duration.ms");
        let value = setting.and_then(|setting| {
            Duration::parse(self.value(setting, overrides).as_deref().or(setting.default)?)
        });
        value.expect("the setting has a default")
    }

    /// Returns the effective broker settings: those that the node started with, but for the ones that have
    /// been changed since. It builds the whole table, so a request must not call it.
    pub fn broker_config(&self) -> BrokerConfig {
        BrokerConfig::build(|setting| setting.kind.check(self.broker_value(setting.name)?))
    }

    /// As [`Self::broker_config`], for the settings of tiered storage.
    pub fn remote(&self) -> RemoteConfig {
        RemoteConfig::build(|setting| setting.kind.check(self.broker_value(setting.name)?))
    }

    /// Returns the effective `transaction.partition.verification.enable`.
    pub fn verifies_transactions(&self) -> bool {
        self.broker_value("transaction.partition.verification.enable").is_none_or(|value| value == "true")
    }

    /// Returns this broker's dynamic values, over the dynamic defaults for all brokers.
    pub fn dynamic_values(&self) -> ConfigValues {
        self.all_brokers
            .iter()
            .chain(self.broker)
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    }

    /// Returns a topic's `min.insync.replicas` if any layer sets it. The caller supplies the default, which
    /// depends on the partition's number of replicas.
    pub fn min_isr(&self, overrides: &ConfigValues) -> Option<usize> {
        overrides.get(MIN_ISR).or_else(|| self.broker_value(MIN_ISR))?.parse().ok()
    }

    /// Returns a topic's effective `unclean.leader.election.enable`, without building all of its settings.
    pub fn allows_unclean_election(&self, overrides: &ConfigValues) -> bool {
        const NAME: &str = "unclean.leader.election.enable";
        overrides.get(NAME).or_else(|| self.broker_value(NAME)).is_some_and(|value| value == "true")
    }

    /// Returns this side's replication throttle in bytes a second, or `None` if it is not set.
    pub fn throttle(&self, side: ThrottleSide) -> Option<u64> {
        self.broker_value(side.rate_setting())?.parse().ok()
    }

    /// Validates the full set of a topic's own settings, and returns them normalised.
    pub fn check_topic(&self, overrides: &ConfigValues) -> Result<ConfigValues, String> {
        let overrides = check_each(overrides, TopicConfig::SETTINGS, "topic")?;
        self.topic(&overrides).check(&overrides).map(|()| overrides)
    }

    /// Validates the full set of a group's own settings, and returns them normalised.
    pub fn check_group(&self, overrides: &ConfigValues) -> Result<ConfigValues, String> {
        let overrides = check_each(overrides, GroupConfig::SETTINGS, "group")?;
        self.group(&overrides).check(&self.broker_config()).map(|()| overrides)
    }

    /// Validates a full set of dynamic broker settings, and returns them normalised. They are the defaults
    /// for all brokers if `for_all` is set, and otherwise this broker's.
    pub fn check_broker(&self, overrides: &ConfigValues, for_all: bool) -> Result<ConfigValues, String> {
        let overrides = dynamic::check_each(overrides, for_all)?;
        let layers = if for_all {
            ConfigLayers { all_brokers: &overrides, ..*self }
        } else {
            ConfigLayers { broker: &overrides, ..*self }
        };
        layers.check_topic(&ConfigValues::new())?;
        if self.static_config.remote.is_enabled {
            layers.topic(&ConfigValues::new()).check_tiering().map_err(|why| format!("log.{why}"))?;
        }
        layers.check_group(&ConfigValues::new()).map_err(|why| format!("group.{why}"))?;
        Ok(overrides)
    }

    /// Describes every topic setting. `default_min_isr` is the default of `min.insync.replicas` for this
    /// topic's number of replicas.
    pub fn describe_topic(&self, overrides: &ConfigValues, default_min_isr: usize) -> Vec<DescribedConfig> {
        let describe = |setting: &'static Setting| {
            let mut described = self.describe(setting, overrides, ConfigSource::DynamicTopic);
            if setting.name == MIN_ISR {
                described.set_default(default_min_isr);
            }
            described
        };
        TopicConfig::SETTINGS.iter().map(describe).collect()
    }

    pub fn describe_group(&self, overrides: &ConfigValues) -> Vec<DescribedConfig> {
        let describe = |setting: &'static Setting| {
            let mut described = self.describe(setting, overrides, ConfigSource::DynamicGroup);
            // As in Kafka, a setting that no broker setting stands behind has its own default as a synonym.
            if setting.fallback.is_none() {
                let default = setting.default.unwrap_or_default().to_owned();
                described.value.get_or_insert_with(|| default.clone());
                described.synonyms.push(Synonym {
                    name: setting.name.into(),
                    value: default,
                    source: ConfigSource::Default,
                });
            }
            described
        };
        GroupConfig::SETTINGS.iter().map(describe).collect()
    }

    /// Describes every setting of a subscription to clients' metrics.
    pub fn describe_subscription(&self, overrides: &ConfigValues) -> Vec<DescribedConfig> {
        let describe = |setting| self.describe(setting, overrides, ConfigSource::DynamicClientMetrics);
        SubscriptionConfig::SETTINGS.iter().map(describe).collect()
    }

    /// Describes every broker setting of the tables, and then those others that have a value: the listeners'
    /// own settings, the ignored ones and the unknown ones.
    pub fn describe_broker(&self, replication: ReplicationDefaults) -> Vec<DescribedConfig> {
        let describe = |setting: &'static Setting| {
            let mut described =
                self.describe_broker_setting(setting.name.into(), setting, self.synonyms(setting.name));
            if let Some(default) = self.default_in_force(setting.name, replication) {
                described.set_default(default);
            }
            described
        };
        // As in Kafka, a throttle rate that is not set is left out.
        let is_shown = |it: &DescribedConfig| it.value.is_some() || !it.name.ends_with(".throttled.rate");
        let mut described: Vec<_> =
            BrokerConfig::all_settings().iter().map(describe).filter(is_shown).collect();
        let given = self.broker_layers().into_iter().flat_map(|(values, _)| values.keys());
        let others: BTreeSet<_> = given.filter(|name| BrokerConfig::find_setting(name).is_none()).collect();
        described.extend(others.into_iter().map(|name| self.describe_other(name)));
        described
    }

    /// Returns the default of a setting that Kafka always describes with a number, and whose default here
    /// depends on the cluster.
    fn default_in_force(&self, name: &str, replication: ReplicationDefaults) -> Option<usize> {
        let config = &self.static_config.broker;
        let min_isr = |factor: Option<i16>| {
            (replication.min_isr)(factor.map_or(replication.factor, |factor| factor as usize))
        };
        match name {
            "default.replication.factor" => Some(replication.factor),
            // The internal topics are created like any other, unless they have a setting of their own.
            "offsets.topic.replication.factor" | "transaction.state.log.replication.factor" => {
                Some(config.default_replication_factor.map_or(replication.factor, |factor| factor as usize))
            }
            MIN_ISR => Some(min_isr(config.default_replication_factor)),
            "transaction.state.log.min.isr" => {
                Some(self.min_isr(&ConfigValues::new()).unwrap_or_else(|| {
                    min_isr(config.transaction_replication_factor.or(config.default_replication_factor))
                }))
            }
            _ => None,
        }
    }

    /// Describes a setting whose name is in no table. For one with a listener's prefix, the synonyms go on
    /// with the general setting.
    fn describe_other(&self, name: &str) -> DescribedConfig {
        let general = PrefixedName::parse(name).and_then(|parsed| BrokerConfig::find_setting(parsed.base));
        let setting = general.or_else(|| DynamicSetting::find_listed(name).map(|found| found.setting));
        let mut synonyms = Vec::new();
        for (values, source) in self.broker_layers() {
            if let Some(value) = values.get(name) {
                synonyms.push(Synonym { name: name.to_owned().into(), value: value.clone(), source });
            }
        }
        synonyms.extend(general.into_iter().flat_map(|general| self.synonyms(general.name)));
        self.describe_broker_setting(name.to_owned().into(), setting.unwrap_or(&ignored::UNKNOWN), synonyms)
    }

    fn describe_broker_setting(
        &self,
        name: Cow<'static, str>,
        setting: &'static Setting,
        mut synonyms: Vec<Synonym>,
    ) -> DescribedConfig {
        // A value from a config provider is hidden too, because an operator who keeps a value out of the
        // settings file may not want it shown either.
        let is_from_provider = |name: &str| {
            let mut given = self.static_config.references.0.keys();
            given.any(|given| given == name || names::is_same_prefixed(given, name))
        };
        let is_secret = setting.is_secret() || is_from_provider(&name) || is_from_provider(setting.name);
        synonyms.iter_mut().filter(|_| is_secret).for_each(|synonym| synonym.value.clear());
        let value = synonyms.first().filter(|_| !is_secret).map(|synonym| synonym.value.clone());
        // As in Kafka, a store's setting counts as changeable, although that takes a listener's prefix.
        let is_changeable = match BrokerConfig::find_setting(&name) {
            Some(_) => DynamicSetting::find_known(&name).is_some() || dynamic::is_store(&name),
            None => DynamicSetting::find_listed(&name).is_some(),
        };
        DescribedConfig { name, setting, value, is_secret, read_only: !is_changeable, synonyms }
    }

    fn describe(
        &self,
        setting: &'static Setting,
        overrides: &ConfigValues,
        source: ConfigSource,
    ) -> DescribedConfig {
        let own_value = overrides.get(setting.name).map(|value| Synonym {
            name: setting.name.into(),
            value: value.clone(),
            source,
        });
        let synonyms =
            own_value.into_iter().chain(setting.fallback.into_iter().flat_map(|name| self.synonyms(name)));
        let value = self.value(setting, overrides).or(setting.default.map(Into::into));
        DescribedConfig {
            name: setting.name.into(),
            setting,
            value,
            is_secret: setting.is_secret(),
            read_only: false,
            synonyms: synonyms.collect(),
        }
    }

    /// Returns the broker-level layers, in order of precedence.
    fn broker_layers(&self) -> [(&ConfigValues, ConfigSource); 4] {
        [
            (self.broker, ConfigSource::DynamicBroker),
            (self.all_brokers, ConfigSource::DynamicDefaultBroker),
            (&self.static_config.values, ConfigSource::StaticBroker),
            (&self.static_config.ignored_values, ConfigSource::StaticBroker),
        ]
    }

    pub(super) fn broker_value(&self, name: &str) -> Option<&String> {
        self.broker_layers().into_iter().find_map(|(values, _)| values.get(name))
    }

    /// Returns a topic's or group's own value, or else that of the broker setting behind it, converted from
    /// minutes or hours if necessary. `None` means that the built-in default applies.
    fn value(&self, setting: &Setting, overrides: &ConfigValues) -> Option<String> {
        overrides.get(setting.name).cloned().or_else(|| {
            unit_synonyms(setting.fallback?).into_iter().find_map(|(name, unit)| {
                let value = self.broker_value(name)?;
                // A negative time means no limit in any unit, so it becomes -1.
                Some(if unit == 1 {
                    value.clone()
                } else {
                    (value.parse::<i64>().ok()? * unit).max(-1).to_string()
                })
            })
        })
    }

    fn synonyms(&self, wanted: &'static str) -> Vec<Synonym> {
        let names = unit_synonyms(wanted);
        let mut synonyms = Vec::new();
        let mut add =
            |source, value: &dyn Fn(&str) -> Option<String>| {
                synonyms.extend(names.iter().filter_map(|&(name, _)| {
                    Some(Synonym { name: name.into(), value: value(name)?, source })
                }));
            };
        for (values, source) in self.broker_layers() {
            add(source, &|name| values.get(name).cloned());
        }
        add(ConfigSource::Default, &|name| BrokerConfig::find_setting(name)?.default.map(Into::into));
        // As in Kafka, the list begins at the first entry for the requested name itself, so a value under
        // another unit's name that comes earlier is left out.
        synonyms.into_iter().skip_while(|synonym| synonym.name != wanted).collect()
    }
}

fn check_each(values: &ConfigValues, table: &[Setting], what: &str) -> Result<ConfigValues, String> {
    let check = |(name, value): (&String, &String)| {
        let Some(setting) = table.iter().find(|setting| setting.name == name) else {
            return Err(format!("{name:?} is not a {what} setting{}", suggestion(name, table)));
        };
        Ok((name.clone(), setting.check(value)?))
    };
    values.iter().map(check).collect()
}

/// Returns a clause for the end of an error message, which names the known setting whose default comes from
/// the broker setting `name`, or else the one that is spelled most like `name`.
pub(super) fn suggestion(name: &str, table: &[Setting]) -> String {
    let name = &name[..name.floor_char_boundary(100)];
    let counterpart = table.iter().find(|setting| setting.fallback == Some(name));
    let nearest =
        counterpart.or_else(|| table.iter().min_by_key(|setting| strsim::levenshtein(name, setting.name)));
    nearest.map(|setting| format!("; the nearest is {}", setting.name)).unwrap_or_default()
}
