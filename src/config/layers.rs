//! Where a setting's value comes from: the topic or group itself, then what was set for this broker
//! or for all brokers while they ran, then what this broker started with, then the default.

use super::broker::spellings;
use super::{BrokerConfig, Config, GroupConfig, Setting, Side, TopicConfig, Values};

const MIN_IN_SYNC: &str = "min.insync.replicas";

/// Numbered as in DescribeConfigs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    AllBrokers = 3,
    Start = 4,
    Default = 5,
    Group = 8,
}

#[derive(Debug, Clone, Copy)]
pub struct Layers<'a> {
    pub broker: &'a Values,
    pub all_brokers: &'a Values,
    pub start: &'a Config,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Synonym {
    pub name: &'static str,
    pub value: String,
    pub source: Source,
}

#[derive(Debug, Clone)]
pub struct Described {
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub is_secret: bool,
    pub read_only: bool,
    /// Every place that gives the setting a value, with the one that wins first.
    pub synonyms: Vec<Synonym>,
}

impl Described {
    pub fn source(&self) -> Source {
        self.synonyms.first().map_or(Source::Default, |synonym| synonym.source)
    }
}

impl Layers<'_> {
    pub fn topic(&self, own: &Values) -> TopicConfig {
        TopicConfig::build(|setting| self.value(setting, own))
    }

    pub fn group(&self, own: &Values) -> GroupConfig {
        GroupConfig::build(|setting| self.value(setting, own))
    }

    /// `None` unless it is set, because the default depends on the partition.
    pub fn min_in_sync(&self, own: &Values) -> Option<usize> {
        own.get(MIN_IN_SYNC).or_else(|| self.set_value(MIN_IN_SYNC))?.parse().ok()
    }

    /// In bytes a second.
    pub fn throttle(&self, side: Side) -> Option<u64> {
        self.set_value(side.rate_setting())?.parse().ok()
    }

    /// Checks all of a topic's own settings, and returns them in their usual spelling.
    pub fn check_topic(&self, own: &Values) -> Result<Values, String> {
        let own = check_each(own, TopicConfig::SETTINGS, "topic")?;
        self.topic(&own).check(&own).map(|()| own)
    }

    pub fn check_group(&self, own: &Values) -> Result<Values, String> {
        let own = check_each(own, GroupConfig::SETTINGS, "group")?;
        self.group(&own).check(&self.start.broker).map(|()| own)
    }

    /// Checks settings that are to override those that this broker, or all brokers, started with.
    pub fn check_broker(&self, own: &Values, for_all: bool) -> Result<Values, String> {
        let own = check_each(own, BrokerConfig::all_settings(), "broker")?;
        let layers =
            if for_all { Layers { all_brokers: &own, ..*self } } else { Layers { broker: &own, ..*self } };
        layers.check_topic(&Values::new())?;
        Ok(own)
    }

    /// `default_min_in_sync` is what the topic's replicas make of that setting's default.
    pub fn describe_topic(&self, own: &Values, default_min_in_sync: usize) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let mut described = self.describe(setting, own, Source::Topic);
            if setting.name == MIN_IN_SYNC {
                let defaults = described.synonyms.iter_mut().filter(|it| it.source == Source::Default);
                defaults.for_each(|default| default.value = default_min_in_sync.to_string());
                described.value = described.synonyms.first().map(|synonym| synonym.value.clone());
            }
            described
        };
        TopicConfig::SETTINGS.iter().map(describe).collect()
    }

    pub fn describe_group(&self, own: &Values) -> Vec<Described> {
        GroupConfig::SETTINGS.iter().map(|setting| self.describe(setting, own, Source::Group)).collect()
    }

    pub fn describe_broker(&self) -> Vec<Described> {
        let describe = |setting: &'static Setting| {
            let (mut synonyms, is_secret) = (self.synonyms(setting.name), self.is_secret(setting));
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
        // Kafka leaves out a throttle that is not set.
        let is_shown = |it: &Described| it.value.is_some() || !it.setting.name.ends_with(".throttled.rate");
        BrokerConfig::all_settings().iter().map(describe).filter(is_shown).collect()
    }

    fn describe(&self, setting: &'static Setting, own: &Values, source: Source) -> Described {
        let own_value =
            own.get(setting.name).map(|value| Synonym { name: setting.name, value: value.clone(), source });
        let synonyms =
            own_value.into_iter().chain(setting.fallback.into_iter().flat_map(|name| self.synonyms(name)));
        let value = self.value(setting, own).or(setting.default.map(Into::into));
        Described {
            setting,
            value,
            is_secret: setting.is_secret(),
            read_only: false,
            synonyms: synonyms.collect(),
        }
    }

    /// Whoever keeps a value out of the settings file may not want it shown either.
    fn is_secret(&self, setting: &Setting) -> bool {
        setting.is_secret() || self.start.references.given(setting.name).is_some()
    }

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

    fn value(&self, setting: &Setting, own: &Values) -> Option<String> {
        own.get(setting.name).cloned().or_else(|| {
            spellings(setting.fallback?).into_iter().find_map(|(name, unit)| {
                let value = self.set_value(name)?;
                // A negative time means for ever, in any unit.
                Some(if unit == 1 {
                    value.clone()
                } else {
                    (value.parse::<i64>().ok()? * unit).max(-1).to_string()
                })
            })
        })
    }

    fn synonyms(&self, wanted: &'static str) -> Vec<Synonym> {
        let (names, mut synonyms) = (spellings(wanted), Vec::new());
        let mut add = |source, value: &dyn Fn(&str) -> Option<String>| {
            synonyms.extend(
                names.iter().filter_map(|&(name, _)| Some(Synonym { name, value: value(name)?, source })),
            );
        };
        for (values, source) in self.set_layers() {
            add(source, &|name| values.get(name).cloned());
        }
        add(Source::Default, &|name| BrokerConfig::any_setting(name)?.default.map(Into::into));
        // As in Kafka, the list begins where the name itself has a value.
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

/// Names the nearest known setting, as the end of a sentence.
pub(super) fn suggestion(name: &str, table: &[Setting]) -> String {
    let name = &name[..name.floor_char_boundary(100)];
    let nearest = table.iter().min_by_key(|setting| strsim::levenshtein(name, setting.name));
    nearest.map(|setting| format!("; the nearest is {}", setting.name)).unwrap_or_default()
}
