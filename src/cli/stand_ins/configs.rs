//! `kafka-configs`, and its part for the settings of topics, brokers, groups and subscriptions to clients' metrics.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{ArgGroup, ArgMatches, Args, FromArgMatches};
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult;

use super::connection::ToolConnection;
use super::user_configs;
use crate::cli::output::{CliResult, CommandOutput};
use crate::client::{ClusterClient, SettingsTarget, topic_name};
use crate::config::{ClientConfig, ConfigSource};

/// Kafka's entity types, each with the option that is short for it and a name.
const ENTITY_TYPES: [(&str, &str); 7] = [
    ("topics", "topic"),
    ("brokers", "broker"),
    ("groups", "group"),
    ("clients", "client"),
    ("users", "user"),
    ("ips", "ip"),
    ("client-metrics", "client-metrics"),
];
/// The names of DescribeConfigs' sources, from the code 1 on.
const SOURCES: [&str; 8] = [
    "DYNAMIC_TOPIC_CONFIG",
    "DYNAMIC_BROKER_CONFIG",
    "DYNAMIC_DEFAULT_BROKER_CONFIG",
    "STATIC_BROKER_CONFIG",
    "DEFAULT_CONFIG",
    "DYNAMIC_BROKER_LOGGER_CONFIG",
    "DYNAMIC_CLIENT_METRICS_CONFIG",
    "DYNAMIC_GROUP_CONFIG",
];

/// The changes to make, by the setting's name. `None` deletes a setting.
pub(super) type Changes = BTreeMap<String, Option<String>>;

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").required(true)))]
#[command(group(ArgGroup::new("change").multiple(true).conflicts_with("describe")))]
pub struct Configs {
    /// Describe the settings
    #[arg(long, group = "action")]
    describe: bool,
    /// Change the settings
    #[arg(long, group = "action", requires = "change")]
    alter: bool,
    /// Describe every setting, and not only those that have been changed
    #[arg(long)]
    all: bool,
    /// The settings to set, as in a=1,b=[x,y]
    #[arg(long, group = "change", value_name = "LIST")]
    add_config: Vec<String>,
    /// A properties file with the settings to set
    #[arg(long, group = "change", value_name = "FILE")]
    add_config_file: Option<PathBuf>,
    /// The settings to delete, with commas between them
    #[arg(long, group = "change", value_name = "LIST", value_delimiter = ',')]
    delete_config: Vec<String>,
    #[command(flatten)]
    entities: Entities,
    #[command(flatten)]
    connect: ToolConnection,
}

/// Which entities of a type are meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum EntityName {
    All,
    Default,
    Named(String),
}

/// The entities that the options name, each with its type in the singular. Only a user and a client id go
/// together. The options are parsed by hand, because their order says which name belongs to which type.
#[derive(Debug)]
struct Entities(Vec<(&'static str, EntityName)>);

impl Args for Entities {
    fn augment_args(command: clap::Command) -> clap::Command {
        let option = |name: &'static str| clap::Arg::new(name).long(name).action(clap::ArgAction::Append);
        let flag = |name| option(name).num_args(0).default_missing_value("");
        command
            .arg(
                option("entity-type").value_parser(ENTITY_TYPES.map(|it| it.0)).help("What has the settings"),
            )
            .arg(option("entity-name").help("Which one of that type"))
            .arg(flag("entity-default").help("The default for all of that type"))
            .args(
                ENTITY_TYPES.map(|(_, name)| option(name).help("Short for --entity-type and --entity-name")),
            )
            .args(
                DEFAULT_FLAGS
                    .map(|(_, name)| flag(name).help("Short for --entity-type and --entity-default")),
            )
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

/// The entity types that have a default, each with the option that is short for it.
const DEFAULT_FLAGS: [(&str, &str); 4] = [
    ("broker", "broker-defaults"),
    ("client", "client-defaults"),
    ("user", "user-defaults"),
    ("ip", "ip-defaults"),
];

impl FromArgMatches for Entities {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let values = |option| matches.get_many::<String>(option).into_iter().flatten();
        let places = |option| matches.indices_of(option).into_iter().flatten();
        let named = places("entity-name").zip(values("entity-name").cloned().map(EntityName::Named));
        let names: BTreeMap<_, _> =
            named.chain(places("entity-default").map(|at| (at, EntityName::Default))).collect();
        let mut names = names.into_values();
        let mut entities = Vec::new();
        for given in values("entity-type") {
            let (_, kind) =
                ENTITY_TYPES.iter().find(|(plural, _)| plural == given).expect("clap allows only these");
            entities.push((*kind, names.next().unwrap_or(EntityName::All)));
        }
        for (_, kind) in ENTITY_TYPES {
            entities.extend(values(kind).map(|name| (kind, EntityName::Named(name.clone()))));
        }
        entities.extend(
            DEFAULT_FLAGS.iter().flat_map(|(kind, flag)| values(flag).map(|_| (*kind, EntityName::Default))),
        );
        let kinds: Vec<_> = entities.iter().map(|(kind, _)| *kind).collect();
        match (&kinds[..], names.next()) {
            ([_] | ["user", "client"] | ["client", "user"], None) => Ok(Self(entities)),
            _ => Err(clap::Error::raw(
                clap::error::ErrorKind::ArgumentConflict,
                "give one --entity-type, or users and clients together, and at most one name for each",
            )),
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|parsed| *self = parsed)
    }
}

/// Parses a list such as `a=1,b=[x,y]`, in which brackets enclose a value that has commas. No error quotes the
/// list, because it may hold a password.
pub(super) fn parse_list(mut list: &str) -> Result<Vec<(String, String)>, String> {
    const MALFORMED: &str = "write the settings as KEY=VALUE, or KEY=[A,B] for a value with commas";
    let mut pairs = Vec::new();
    while !list.trim().is_empty() {
        let (name, rest) = list.split_once('=').filter(|(name, _)| !name.contains(',')).ok_or(MALFORMED)?;
        let value;
        (value, list) = match rest.trim_start().strip_prefix('[') {
            Some(inner) => inner
                .split_once("],")
                .or(inner.trim_end().strip_suffix(']').zip(Some("")))
                .ok_or(MALFORMED)?,
            None => rest.split_once(',').unwrap_or((rest, "")),
        };
        pairs.push((name.trim().into(), value.trim().into()));
    }
    Ok(pairs)
}

impl Configs {
    pub fn run(self) -> CliResult {
        let mut changes: Changes = self.delete_config.iter().map(|name| (name.trim().into(), None)).collect();
        let from_file = self.add_config_file.as_deref().map(ClientConfig::read_values).transpose()?;
        let added = from_file.into_iter().flatten().chain(parse_list(&self.add_config.join(","))?);
        changes.extend(added.map(|(name, value)| (name, Some(value))));
        let entities = &self.entities.0;
        let (kind, name) = &entities[0];
        if self.alter && entities.iter().any(|(_, name)| *name == EntityName::All) {
            return Err("--alter needs an --entity-name or --entity-default".to_owned().into());
        }
        self.connect.run(async |cluster, output| {
            match (*kind, self.alter) {
                ("user" | "client" | "ip", false) => {
                    return user_configs::describe(cluster, output, entities).await;
                }
                ("user" | "client" | "ip", true) => user_configs::alter(cluster, entities, changes).await?,
                (_, false) => return self.describe(cluster, output, kind, name).await,
                (_, true) => {
                    let changes: Vec<_> =
                        changes.iter().map(|(name, value)| (&**name, value.as_deref())).collect();
                    cluster.alter_target_settings(&target(kind, name)?, &changes, false).await?;
                }
            }
            let kind = singular(kind);
            match name {
                EntityName::Named(name) => {
                    output.line(format_args!("Completed updating config for {kind} {name}."))
                }
                _ => {
                    output.line(format_args!("Completed updating default config for {kind}s in the cluster."))
                }
            }
        })
    }

    async fn describe(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        kind: &str,
        wanted: &EntityName,
    ) -> CliResult {
        let noun = singular(kind);
        let metadata = cluster.all_metadata().await?;
        let existing: Vec<String> = match kind {
            "topic" => metadata.topics.iter().map(|topic| topic_name(topic).into()).collect(),
            "broker" => metadata.brokers.iter().map(|broker| broker.node_id.0.to_string()).collect(),
            "client-metrics" => {
                Vec::from_iter(cluster.names_with_settings(SettingsTarget::ClientMetrics).await?)
            }
            _ => {
                let mut groups = cluster.names_with_settings(SettingsTarget::Group).await?;
                groups.extend(cluster.list_groups().await?.iter().map(|group| group.group_id.to_string()));
                groups.into_iter().collect()
            }
        };
        let names = match wanted {
            EntityName::All => {
                let default = (kind == "broker").then_some(EntityName::Default);
                existing.iter().cloned().map(EntityName::Named).chain(default).collect()
            }
            one => vec![one.clone()],
        };
        if let EntityName::Named(name) = wanted
            && !existing.contains(name)
        {
            return output
                .line(format_args!("The {noun} '{name}' doesn't exist and doesn't have dynamic config."));
        }
        for name in names {
            let target = target(kind, &name)?;
            let own_source = match target {
                SettingsTarget::Topic(_) => ConfigSource::DynamicTopic,
                SettingsTarget::Broker(_) => ConfigSource::DynamicBroker,
                SettingsTarget::Cluster => ConfigSource::DynamicDefaultBroker,
                SettingsTarget::Group(_) => ConfigSource::DynamicGroup,
                SettingsTarget::ClientMetrics(_) => ConfigSource::DynamicClientMetrics,
            };
            let is_own = |setting: &DescribeConfigsResourceResult| setting.config_source == own_source as i8;
            let settings = cluster.describe_target_settings(&target).await?;
            output.line(match name {
                EntityName::Named(name) if self.all => format!("All configs for {noun} {name} are:"),
                EntityName::Named(name) => format!("Dynamic configs for {noun} {name} are:"),
                _ => "Default configs for brokers in the cluster are:".into(),
            })?;
            settings
                .values()
                .filter(|it| self.all || is_own(it))
                .try_for_each(|it| output.line(setting_line(it)))?;
        }
        Ok(())
    }
}

/// The option for one subscription is in the plural, but Kafka's tool speaks of a client-metric.
fn singular(kind: &str) -> &str {
    kind.trim_end_matches('s')
}

fn target(kind: &str, name: &EntityName) -> Result<SettingsTarget, String> {
    match (kind, name) {
        ("topic", EntityName::Named(name)) => Ok(SettingsTarget::Topic(name.clone())),
        ("group", EntityName::Named(name)) => Ok(SettingsTarget::Group(name.clone())),
        ("client-metrics", EntityName::Named(name)) => Ok(SettingsTarget::ClientMetrics(name.clone())),
        ("broker", EntityName::Named(id)) => {
            id.parse().map(SettingsTarget::Broker).map_err(|_| format!("{id:?} is not a broker's id"))
        }
        ("broker", _) => Ok(SettingsTarget::Cluster),
        _ => Err(format!("there is no --entity-default for {kind}s")),
    }
}

fn setting_line(setting: &DescribeConfigsResourceResult) -> String {
    let synonyms = setting.synonyms.iter().map(|it| {
        let source = SOURCES.get((it.source as usize).wrapping_sub(1)).unwrap_or(&"UNKNOWN");
        format!("{source}:{}={}", it.name.as_str(), it.value.as_deref().unwrap_or("null"))
    });
    format!(
        "  {}={} sensitive={} synonyms={{{}}}",
        setting.name.as_str(),
        setting.value.as_deref().unwrap_or("null"),
        setting.is_sensitive,
        Vec::from_iter(synonyms).join(", ")
    )
}

#[test]
fn brackets_enclose_a_value_that_has_commas() {
    let pairs = parse_list("a=1, b=[x,y],SCRAM-SHA-256=[password=p]q]").unwrap();
    let pairs: Vec<_> = pairs.iter().map(|(name, value)| (&**name, &**value)).collect();
    assert_eq!(pairs, [("a", "1"), ("b", "x,y"), ("SCRAM-SHA-256", "password=p]q")]);
    assert!(["a", "a=1,b", "a=x,y,b=1", "a=[x"].iter().all(|list| parse_list(list).is_err()));
}
