//! `ottla config get`, `set` and `unset`: the settings of a running cluster, broker, topic or group.
//!
//! A change is validated by the broker and shown before it is applied. A secret is never printed.

use std::collections::BTreeMap;

use clap::Args;
use serde_json::{Value, json};

use super::connect::{ConnectionArgs, parse_key_value};
use super::output::{CliError, CliResult, CommandOutput, comma_separated, count_with_noun, note};
use super::secret::read_secret;
use super::setting_units::plain_value;
use super::settings_view::{SettingsView, SourcedValue};
use crate::client::{ClusterClient, SettingsTarget};
use crate::config::{DRAINED_NODES, DynamicEffect, DynamicSetting, REMOVING_NODES, is_internal_topic};

/// What a table shows in place of a secret. JSON has a null there.
const HIDDEN: &str = "(hidden)";

// The options that say whose settings are meant. Without any, they are the defaults for all brokers.
#[derive(Debug, Args)]
#[group(multiple = false)]
struct TargetOptions {
    /// One broker's settings [default: the cluster's, which are the defaults for all brokers]
    #[arg(long, value_name = "ID")]
    broker: Option<i32>,
    /// A topic's settings
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// A group's settings
    #[arg(long, value_name = "NAME")]
    group: Option<String>,
    /// The settings of a subscription to clients' metrics, which exists while it has any
    #[arg(long, value_name = "NAME")]
    client_metrics: Option<String>,
}

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla config get
  ottla config get log.retention.ms
  ottla config get --topic orders --all")]
pub struct GetSettings {
    /// The settings to show [default: those that have been changed]
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// Also show the settings that have not been changed
    #[arg(long, conflicts_with = "keys")]
    all: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    connect: ConnectionArgs,
}

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla config set log.retention.ms=7d --execute
  ottla config set --topic orders retention.bytes=10GB
  ottla config set --client-metrics producers metrics=org.apache.kafka.producer.
  ottla config set --broker 2 logging.level=debug
  ottla config set --broker 2 listener.name.ssl.ssl.keystore.password")]
pub struct SetSettings {
    /// Times and sizes take units, such as 7d and 10GB. Give a secret's KEY alone: it is then asked for, or
    /// is a line of standard input
    #[arg(value_name = "KEY=VALUE", required_unless_present = "from_file")]
    settings: Vec<String>,
    /// A setting whose value is the content of a file; may be repeated
    #[arg(long, value_name = "KEY=FILE", value_parser = parse_key_value)]
    from_file: Vec<(String, String)>,
    /// Also set a name that the broker does not describe, such as that of a Kafka plugin's setting
    #[arg(long)]
    allow_unknown: bool,
    /// Apply the plan without asking
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    connect: ConnectionArgs,
}

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla config unset log.retention.ms
  ottla config unset --topic orders retention.bytes --execute")]
pub struct UnsetSettings {
    #[arg(value_name = "KEY", required = true)]
    keys: Vec<String>,
    /// Apply the plan without asking
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    target: TargetOptions,
    #[command(flatten)]
    connect: ConnectionArgs,
}

/// New values by the settings' names. `None` removes the target's own value.
type Changes = BTreeMap<String, Option<String>>;

impl TargetOptions {
    fn target(&self) -> SettingsTarget {
        let topic = self.topic.clone().map(SettingsTarget::Topic);
        let group = self.group.clone().map(SettingsTarget::Group);
        let subscription = self.client_metrics.clone().map(SettingsTarget::ClientMetrics);
        self.broker
            .map(SettingsTarget::Broker)
            .or(topic)
            .or(group)
            .or(subscription)
            .unwrap_or(SettingsTarget::Cluster)
    }
}

impl GetSettings {
    pub fn run(self) -> CliResult {
        self.connect.run(async |cluster, output| self.show(cluster, output).await)
    }

    async fn show(&self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let target = self.target.target();
        let view = SettingsView::read(cluster, &target).await?;
        self.keys.iter().try_for_each(|name| view.check_name(name))?;
        // What a broker was started with belongs to that broker, and is no change to the cluster.
        let is_changed = |name: &str| match target {
            SettingsTarget::Cluster => view.is_set_on_target(name),
            _ => !view.effective(name).is_default(),
        };
        let names: Vec<&str> = if self.keys.is_empty() {
            view.names().into_iter().filter(|name| self.all || is_changed(name)).collect()
        } else {
            self.keys.iter().map(String::as_str).collect()
        };
        let is_json = output.is_json;
        let mut rows = Vec::new();
        let mut has_differences = false;
        for name in names {
            let effective = view.effective(name);
            let is_secret = view.is_secret(name);
            let differing = if is_secret { BTreeMap::new() } else { view.differing_brokers(name) };
            if let Some(in_ms) = view.namesake_in_ms(name).filter(|in_ms| view.is_set_on_target(in_ms)) {
                note(format_args!("{name} has no effect while {in_ms} is set."));
            }
            has_differences |= !differing.is_empty();
            rows.push(json!({
                "name": name,
                "value": shown(&effective, is_secret, is_json),
                "source": effective.source_name(),
                "secret": is_secret,
                "read_only": view.is_read_only(name),
                "differs_on_brokers": differing,
            }));
        }
        if rows.is_empty() && !is_json {
            note(format_args!("No setting of {target} has been changed. Add --all to see every setting."));
        }
        let columns = ["name", "source", "value", "differs_on_brokers"];
        output.show(rows, |output, rows| output.table(rows, &columns[..3 + usize::from(has_differences)]))
    }
}

/// Returns a value for the output, unless it is a secret.
fn shown(value: &SourcedValue, is_secret: bool, is_json: bool) -> Value {
    match is_secret {
        false => json!(value.value),
        true if is_json || value.is_default() => Value::Null,
        true => HIDDEN.into(),
    }
}

impl SetSettings {
    pub fn run(self) -> CliResult {
        self.connect.run(async |cluster, output| {
            let target = self.target.target();
            let view = SettingsView::read(cluster, &target).await?;
            let changes = self.changes(&view)?;
            // A broker stores a setting of any name, so it would accept a misspelt one without a word.
            if !self.allow_unknown {
                let checked = changes.keys().try_for_each(|name| view.check_name(name));
                checked.map_err(|why| format!("{why}; mend the name, or add --allow-unknown"))?;
            }
            apply(cluster, output, &target, &view, &changes, self.execute).await
        })
    }

    /// Collects the new values from the arguments, the files and standard input.
    fn changes(&self, view: &SettingsView) -> CliResult<Changes> {
        let mut values = Vec::new();
        for (index, setting) in self.settings.iter().enumerate() {
            let (name, value) = match setting.split_once('=') {
                Some((name, value)) => {
                    if view.is_secret(name) {
                        note(format_args!(
                            "Other users of this machine can see arguments. Next time give {name} without a \
                             value, or use --from-file."
                        ));
                    }
                    (name, value.to_owned())
                }
                None if view.is_secret(setting) => (setting.as_str(), read_secret(setting)?),
                // The argument is not quoted, because it may be a secret that lacks its `=`.
                None => {
                    return Err(CliError::Usage(format!("write setting number {} as KEY=VALUE", index + 1)));
                }
            };
            values.push((name, value));
        }
        for (name, path) in &self.from_file {
            let content = std::fs::read_to_string(path).map_err(|error| {
                CliError::Usage(format!("cannot read {path}: {error}; check --from-file"))
            })?;
            values.push((name.as_str(), content.trim_end_matches(['\r', '\n']).to_owned()));
        }
        let mut changes = Changes::new();
        for (name, value) in values {
            let value = plain_value(name, &value).map_err(CliError::Usage)?;
            if changes.insert(name.into(), Some(value)).is_some() {
                return Err(CliError::Usage(format!("{name} is given twice; give it once")));
            }
        }
        Ok(changes)
    }
}

impl UnsetSettings {
    pub fn run(self) -> CliResult {
        self.connect.run(async |cluster, output| {
            let target = self.target.target();
            let view = SettingsView::read(cluster, &target).await?;
            self.keys.iter().try_for_each(|name| view.check_name(name))?;
            let mut changes = Changes::new();
            for name in &self.keys {
                if view.is_set_on_target(name) {
                    changes.insert(name.clone(), None);
                } else {
                    let source = view.effective(name).source_name();
                    note(format_args!(
                        "{name} is not set on {target}. The source of its value is: {source}."
                    ));
                }
            }
            if changes.is_empty() {
                return output.show(json!({ "applied": false, "plan": [] }), |_, _| Ok(()));
            }
            apply(cluster, output, &target, &view, &changes, self.execute).await
        })
    }
}

/// Has the broker validate `changes`, shows the old and the new values, and applies them if the user agrees.
async fn apply(
    cluster: &ClusterClient,
    output: &mut CommandOutput,
    target: &SettingsTarget,
    view: &SettingsView,
    changes: &Changes,
    execute: bool,
) -> CliResult {
    output.set_ignore_closed_pipe(execute);
    let request: Vec<_> = changes.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect();
    if let Err(error) = cluster.alter_target_settings(target, &request, true).await {
        let hint = changes.keys().find_map(|name| refusal_hint(view, name));
        return Err(format!("{error}{}", hint.unwrap_or_default()).into());
    }
    let is_json = output.is_json;
    let mut rows = Vec::new();
    for (name, value) in changes {
        let is_secret = view.is_secret(name);
        let old = view.effective(name);
        let new = match value {
            None => shown(&view.inherited(cluster, name).await, is_secret, is_json),
            Some(_) if is_secret => json!((!is_json).then_some(HIDDEN)),
            Some(value) => json!(value),
        };
        rows.push(json!({
            "name": name,
            "from": shown(&old, is_secret, is_json),
            "from_source": old.source_name(),
            "to": new,
            "secret": is_secret,
        }));
        warn_if_without_effect(cluster, view, name).await;
        if let Some(consequence) = consequence_of(target, name) {
            note(format_args!("Warning: {consequence}"));
        }
    }
    let rows = Value::from(rows);
    if !is_json {
        output.table(&rows, &["name", "from", "to"])?;
    }
    let applied = output.confirm(execute)?;
    if applied {
        cluster.alter_target_settings(target, &request, false).await?;
        note(format_args!("Changed {} of {target}", count_with_noun(changes.len(), "setting")));
    }
    output.show(json!({ "applied": applied, "plan": rows }), |_, _| Ok(()))
}

/// Returns a further line for the error of a refused change, if this setting's name explains the refusal.
fn refusal_hint(view: &SettingsView, name: &str) -> Option<String> {
    let in_ms = view.namesake_in_ms(name)?;
    let is_alternative = view.is_read_only(name) && !view.is_read_only(&in_ms);
    is_alternative.then(|| format!("\nset {in_ms} instead, which can change while the broker runs"))
}

/// Says what a change does, if that is much more than its row in the plan suggests.
fn consequence_of(target: &SettingsTarget, name: &str) -> Option<&'static str> {
    match target {
        SettingsTarget::Cluster if name == DRAINED_NODES => Some(
            "The controller moves every leadership off the nodes in this list, and lets a node that leaves \
             the list lead again. `ottla cluster drain ID` and `ottla cluster resume ID` show the effects \
             first.",
        ),
        SettingsTarget::Cluster if name == REMOVING_NODES => Some(
            "The controller moves every replica off the nodes in this list, and then removes them from the \
             cluster for good. `ottla cluster remove ID` checks that and shows its plan first, and \
             `ottla cluster resume ID` cancels it.",
        ),
        SettingsTarget::Topic(topic) if name == "cleanup.policy" && is_internal_topic(topic) => Some(
            "This internal topic needs cleanup.policy=compact. With any other policy, committed offsets or \
             the states of transactions can be deleted while they are in use.",
        ),
        _ => None,
    }
}

/// Warns of a change that the broker accepts, and that may not do what the user expects.
async fn warn_if_without_effect(cluster: &ClusterClient, view: &SettingsView, name: &str) {
    if DynamicSetting::effect_of(name) == Some(DynamicEffect::Ignored)
        && cluster.runs_ottla().await.unwrap_or(false)
    {
        note(format_args!("{name} has no meaning in ottla, which stores it and ignores it."));
    }
    let overriding = view.overriding_brokers(name);
    if !overriding.is_empty() {
        note(format_args!(
            "These brokers keep their own {name}: {}. Remove it with \
             `ottla config unset --broker ID {name}`.",
            comma_separated(overriding)
        ));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_that_removes_nodes_or_endangers_an_internal_topic_has_a_warning() {
        let of_topic = |topic: &str| consequence_of(&SettingsTarget::Topic(topic.into()), "cleanup.policy");
        assert!(of_topic("__consumer_offsets").is_some() && of_topic("orders").is_none());
        let removal = consequence_of(&SettingsTarget::Cluster, REMOVING_NODES).unwrap();
        assert!(removal.contains("`ottla cluster remove ID`"));
    }
}
