//! Resolves a setting's value through Kafka's order of precedence, and describes it for DescribeConfigs.
//!
//! The first of these wins: the topic's or group's own value, the dynamic value for this broker, the dynamic
//! default for all brokers, the static value that this broker started with, and the built-in default.

use super::broker::spellings;
use super::{BrokerConfig, Config, GroupConfig, Setting, Side, TopicConfig, Values};

const MIN_IN_SYNC: &str = "min.insync.replicas";

/// Where a value comes from. The numbers are the `config_source` codes of DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    AllBrokers = 3,
    Start = 4,
    Default = 5,
    Group = 8,
}

/// The broker-level values that a topic's or group's own settings fall back on.
#[derive(Debug, Clone, Copy)]
pub struct Layers<'a> {
    /// The dynamic values for this broker.
    pub broker: &'a Values,
    /// The dynamic defaults for all brokers.
    pub all_brokers: &'a Values,
    /// The static configuration that this broker started with.
    pub start: &'a Config,
}

/// One place that gives a setting a value, as listed in the `synonyms` of DescribeConfigs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

/// One setting as DescribeConfigs reports it.
#[derive(Debug, Clone)]
pub struct Described {
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub is_secret: bool,
    pub read_only: bool,
    /// Every place that gives the setting a value, in order of precedence.
    pub synonyms: Vec<Synonym>,
}

impl Described {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

impl Layers<'_> {
    /// Returns the effective settings of a topic, given the validated values that are set on the topic
    /// itself.
    pub fn topic(&self, overrides: &Values) -> TopicConfig {
        TopicConfig::build(|setting| self.value(setting, overrides))
    }

    /// Returns the effective settings of a group, given the validated values that are set on the group
    /// itself.
    pub fn group(&self, overrides: &Values) -> GroupConfig {
        GroupConfig::build(|setting| self.value(setting, overrides))
    }

    /// Returns a topic's `min.insync.replicas` if any layer sets it. The caller supplies the default, which
    /// depends on the partition's number of replicas.
    pub fn min_in_sync(&self, overrides: &Values) -> Option<usize> {
        overrides.get(MIN_IN_SYNC).or_else(|| self.set_value(MIN_IN_SYNC))?.parse().ok()
    }

    /// Returns this side's replication throttle in bytes a second, or `None` if it is not set.
    pub fn throttle(&self, side: Side) -> Option<u64> {
        self.set_value(side.rate_setting())?.parse().ok()
    }

    /// Validates the full set of a topic's own settings, and returns them normalised.
    pub fn check_topic(&self, overrides: &Values) -> Result<Values, String> {
        let overrides = check_each(overrides, TopicConfig::SETTINGS, "topic")?;
        self.topic(&overrides).check(&overrides).map(|()| overrides)
    }

    /// Validates the full set of a group's own settings, and returns them normalised.
    pub fn check_group(&self, overrides: &Values) -> Result<Values, String> {
        let overrides = check_each(overrides, GroupConfig::SETTINGS, "group")?;
        self.group(&overrides).check(&self.start.broker).map(|()| overrides)
    }

    /// Validates a full set of dynamic broker settings, and returns them normalised. They are the defaults
    /// for all brokers if `for_all` is set, and otherwise this broker's.
    pub fn check_broker(&self, overrides: &Values, for_all: bool) -> Result<Values, String> {
        let overrides = check_each(overrides, BrokerConfig::all_settings(), "broker")?;
        let layers = if for_all {
            Layers { all_brokers: &overrides, ..*self }
        } else {
            Layers { broker: &overrides, ..*self }
        };
        layers.check_topic(&Values::new())?;
        Ok(overrides)
    }

    /// Describes every topic setting. `default_min_isr` is the default of `min.insync.replicas` for this
    /// topic's number of replicas.
    pub fn describe_topic(&self, overrides: &Values, default_min_isr: usize) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let mut described = self.describe(setting, overrides, Source::Topic);
            if setting.name == MIN_IN_SYNC {
                let defaults = described.synonyms.iter_mut().filter(|it| it.source == Source::Default);
                defaults.for_each(|default| default.value = default_min_isr.to_string());
                described.value = described.synonyms.first().map(|synonym| synonym.value.clone());
            }
            described
        };
        TopicConfig::SETTINGS.iter().map(describe).collect()
    }

    pub fn describe_group(&self, overrides: &Values) -> Vec<Described> {
        GroupConfig::SETTINGS.iter().map(|setting| self.describe(setting, overrides, Source::Group)).collect()
    }

    pub fn describe_broker(&self) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let mut synonyms = self.synonyms(setting.name);
            let is_secret = self.is_secret(setting);
            synonyms.iter_mut().filter(|_| is_secret).for_each(|synonym| synonym.value.clear());
            let value = synonyms.first().filter(|_| !is_secret).map(|synonym| synonym.value.clone());
            Described {
                setting,
                value,
                is_secret,
                read_only: !BrokerConfig::is_dynamic(setting.name),
                synonyms,
            }
        };
        // As in Kafka, a throttle rate that is not set is left out.
        let is_shown = |it: &Described| it.value.is_some() || !it.setting.name.ends_with(".throttled.rate");
        BrokerConfig::all_settings().iter().map(describe).filter(is_shown).collect()
    }

    fn describe(&self, setting: &'static Setting, overrides: &Values, source: Source) -> Described {
        let own_value = overrides.get(setting.name).map(|value| Synonym {
            name: setting.name,
            value: value.clone(),
            source,
        });
        let synonyms =
            own_value.into_iter().chain(setting.fallback.into_iter().flat_map(|name| self.synonyms(name)));
        let value = self.value(setting, overrides).or(setting.default.map(Into::into));
        Described {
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
        setting.is_secret() || self.start.references.given(setting.name).is_some()
    }

    /// Returns the broker-level layers, in order of precedence.
    fn set_layers(&self) -> [(&Values, Source); 3] {
        [
            (self.broker, Source::Broker),
            (self.all_brokers, Source::AllBrokers),
            (&self.start.values, Source::Start),
        ]
    }

    fn set_value(&self, name: &str) -> Option<&String> {
        self.set_layers().into_iter().find_map(|(values, _)| values.get(name))
    }

    /// Returns a topic's or group's own value, or else that of the broker setting behind it, converted from
    /// minutes or hours if necessary. `None` means that the built-in default applies.
    fn value(&self, setting: &Setting, overrides: &Values) -> Option<String> {
        overrides.get(setting.name).cloned().or_else(|| {
            spellings(setting.fallback?).into_iter().find_map(|(name, unit)| {
                let value = self.set_value(name)?;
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
        let names = spellings(wanted);
        let mut synonyms = Vec::new();
        let mut add = |source, value: &dyn Fn(&str) -> Option<String>| {
            synonyms.extend(
                names.iter().filter_map(|&(name, _)| Some(Synonym { name, value: value(name)?, source })),
            );
        };
        for (values, source) in self.set_layers() {
            add(source, &|name| values.get(name).cloned());
        }
        add(Source::Default, &|name| BrokerConfig::any_setting(name)?.default.map(Into::into));
        // As in Kafka, the list begins at the first entry for the requested name itself, so a value under
        // another unit's name that comes earlier is left out.
        synonyms.into_iter().skip_while(|synonym| synonym.name != wanted).collect()
    }
}

fn check_each(values: &Values, table: &[Setting], what: &str) -> Result<Values, String> {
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
