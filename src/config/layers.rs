//! Resolves a setting's value through Kafka's order of precedence, and describes it for DescribeConfigs.
//!
//! The first of these wins: the topic's or group's own value, the dynamic value for this broker, the dynamic
//! default for all brokers, the static value that this broker started with, and the built-in default.

use super::broker::unit_synonyms;
use super::{BrokerConfig, Config, ConfigValues, GroupConfig, Setting, ThrottleSide, TopicConfig};

const MIN_ISR: &str = "min.insync.replicas";

/// Where a value comes from. The numbers are the `config_source` codes of DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConfigSource {
    DynamicTopic = 1,
    DynamicBroker = 2,
    DynamicDefaultBroker = 3,
    StaticBroker = 4,
    Default = 5,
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

/// One place that gives a setting a value, as listed in the `synonyms` of DescribeConfigs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: ConfigSource,
}

/// One setting as DescribeConfigs reports it.
#[derive(Debug, Clone)]
pub struct DescribedConfig {
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub is_secret: bool,
    pub read_only: bool,
    /// Every place that gives the setting a value, in order of precedence.
    pub synonyms: Vec<Synonym>,
}

impl DescribedConfig {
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

    /// Returns a topic's `min.insync.replicas` if any layer sets it. The caller supplies the default, which
    /// depends on the partition's number of replicas.
    pub fn min_isr(&self, overrides: &ConfigValues) -> Option<usize> {
        overrides.get(MIN_ISR).or_else(|| self.broker_value(MIN_ISR))?.parse().ok()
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
        self.group(&overrides).check(&self.static_config.broker).map(|()| overrides)
    }

    /// Validates a full set of dynamic broker settings, and returns them normalised. They are the defaults
    /// for all brokers if `for_all` is set, and otherwise this broker's.
    pub fn check_broker(&self, overrides: &ConfigValues, for_all: bool) -> Result<ConfigValues, String> {
        let overrides = check_each(overrides, BrokerConfig::all_settings(), "broker")?;
        let layers = if for_all {
            ConfigLayers { all_brokers: &overrides, ..*self }
        } else {
            ConfigLayers { broker: &overrides, ..*self }
        };
        layers.check_topic(&ConfigValues::new())?;
        Ok(overrides)
    }

    /// Describes every topic setting. `default_min_isr` is the default of `min.insync.replicas` for this
    /// topic's number of replicas.
    pub fn describe_topic(&self, overrides: &ConfigValues, default_min_isr: usize) -> Vec<DescribedConfig> {
        let describe = |setting: &'static Setting| {
            let mut described = self.describe(setting, overrides, ConfigSource::DynamicTopic);
            if setting.name == MIN_ISR {
                let defaults = described.synonyms.iter_mut().filter(|it| it.source == ConfigSource::Default);
                defaults.for_each(|default| default.value = default_min_isr.to_string());
                described.value = described.synonyms.first().map(|synonym| synonym.value.clone());
            }
            described
        };
        TopicConfig::SETTINGS.iter().map(describe).collect()
    }

    pub fn describe_group(&self, overrides: &ConfigValues) -> Vec<DescribedConfig> {
        GroupConfig::SETTINGS
            .iter()
            .map(|setting| self.describe(setting, overrides, ConfigSource::DynamicGroup))
            .collect()
    }

    pub fn describe_broker(&self) -> Vec<DescribedConfig> {
        let describe = |setting: &'static Setting| {
            let mut synonyms = self.synonyms(setting.name);
            let is_secret = self.is_secret(setting);
            synonyms.iter_mut().filter(|_| is_secret).for_each(|synonym| synonym.value.clear());
            let value = synonyms.first().filter(|_| !is_secret).map(|synonym| synonym.value.clone());
            DescribedConfig {
                setting,
                value,
                is_secret,
                read_only: !BrokerConfig::is_dynamic(setting.name),
                synonyms,
            }
        };
        // As in Kafka, a throttle rate that is not set is left out.
        let is_shown =
            |it: &DescribedConfig| it.value.is_some() || !it.setting.name.ends_with(".throttled.rate");
        BrokerConfig::all_settings().iter().map(describe).filter(is_shown).collect()
    }

    fn describe(
        &self,
        setting: &'static Setting,
        overrides: &ConfigValues,
        source: ConfigSource,
    ) -> DescribedConfig {
        let own_value = overrides.get(setting.name).map(|value| Synonym {
            name: setting.name,
            value: value.clone(),
            source,
        });
        let synonyms =
            own_value.into_iter().chain(setting.fallback.into_iter().flat_map(|name| self.synonyms(name)));
        let value = self.value(setting, overrides).or(setting.default.map(Into::into));
        DescribedConfig {
            setting,
            value,
            is_secret: setting.is_secret(),
            read_only: false,
            synonyms: synonyms.collect(),
        }
    }

    /// Whether a value must be hidden. That includes one from a config provider, because an operator who
    /// keeps a value out of the settings file may not want it shown either.
    fn is_secret(&self, setting: &Setting) -> bool {
        setting.is_secret() || self.static_config.references.given(setting.name).is_some()
    }

    /// Returns the broker-level layers, in order of precedence.
    fn broker_layers(&self) -> [(&ConfigValues, ConfigSource); 3] {
        [
            (self.broker, ConfigSource::DynamicBroker),
            (self.all_brokers, ConfigSource::DynamicDefaultBroker),
            (&self.static_config.values, ConfigSource::StaticBroker),
        ]
    }

    fn broker_value(&self, name: &str) -> Option<&String> {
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
        let mut add = |source, value: &dyn Fn(&str) -> Option<String>| {
            synonyms.extend(
                names.iter().filter_map(|&(name, _)| Some(Synonym { name, value: value(name)?, source })),
            );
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

/// Returns a clause for the end of an error message, which names the known setting that is spelled most like
/// `name`.
pub(super) fn suggestion(name: &str, table: &[Setting]) -> String {
    let name = &name[..name.floor_char_boundary(100)];
    let nearest = table.iter().min_by_key(|setting| strsim::levenshtein(name, setting.name));
    nearest.map(|setting| format!("; the nearest is {}", setting.name)).unwrap_or_default()
}
