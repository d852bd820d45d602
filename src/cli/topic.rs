//! `ottla topic`: lists, creates, describes, alters and deletes topics.

use clap::{ArgGroup, Subcommand};
use kafka_protocol::messages::BrokerId;
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput, note};
use super::setting_units::parse_setting;
use super::settings_view::SettingsView;
use crate::client::{ClusterClient, OffsetSpec, SettingsTarget, topic_name};
use crate::config::{CONSUMER_OFFSETS, TRANSACTION_STATE};
use crate::types::{Id, Isolation};

#[derive(Debug, Subcommand)]
pub enum TopicCommand {
    /// List the topics
    #[command(after_help = "Examples:\n  ottla topic list\n  ottla topic list -b broker:9092 --json")]
    List {
        /// Include the internal topics
        #[arg(long)]
        internal: bool,
    },
    /// Create a topic
    #[command(after_help = "Examples:\n  ottla topic create orders --partitions 6\n  \
                      ottla topic create users --config cleanup.policy=compact --if-not-exists")]
    Create {
        name: String,
        /// [default: the broker's]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// [default: the broker's]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
        replication_factor: Option<i16>,
        /// One of the topic's settings; times and sizes take units, such as 7d and 10GB; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
        config: Vec<(String, String)>,
        /// Succeed if the topic exists, even with other partitions or settings
        #[arg(long)]
        if_not_exists: bool,
    },
    /// Show topics' settings, replicas and offsets
    #[command(after_help = "Examples:\n  ottla topic describe orders")]
    Describe {
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Add partitions to a topic, or change its settings or its replication factor
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    #[command(after_help = "Examples:\n  ottla topic alter orders --partitions 12\n  \
                      ottla topic alter --all --replication-factor 3 --execute --wait\n  \
                      ottla topic alter orders --config retention.ms=1d --delete-config segment.bytes")]
    Alter {
        #[arg(required_unless_present = "all")]
        name: Option<String>,
        /// The new partition count. Keys then map to different partitions than before
        #[arg(long, value_name = "N", group = "change")]
        partitions: Option<i32>,
        /// A setting to change; times and sizes take units, such as 7d and 10GB; may be repeated
        #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting, group = "change")]
        config: Vec<(String, String)>,
        /// A setting to reset to its default; may be repeated
        #[arg(long, value_name = "KEY", group = "change")]
        delete_config: Vec<String>,
        #[command(flatten)]
        replicas: super::topology::ReplicationFactorArgs,
    },
    /// Delete topics, with all their records
    #[command(after_help = "Examples:\n  ottla topic delete orders")]
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
        /// Succeed if a topic does not exist
        #[arg(long)]
        if_exists: bool,
        /// Delete an internal topic without asking
        #[arg(long)]
        execute: bool,
    },
}

impl TopicCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::List { internal } => {
                let topics = cluster
                    .all_metadata()
                    .await?
                    .topics
                    .into_iter()
                    .filter(|topic| internal || !topic.is_internal);
                let rows = topics.map(|topic| {
                    let factor = topic.partitions.first().map(|it| it.replica_nodes.len());
                    json!({
                        "name": topic_name(&topic),
                        "partitions": topic.partitions.len(),
                        "replication_factor": factor,
                    })
                });
                output.show(Value::from_iter(rows), |output, rows| {
                    output.table(rows, &["name", "partitions", "replication_factor"])
                })
            }
            Self::Create { name, partitions, replication_factor, config, if_not_exists } => {
                let created = cluster
                    .create_topic(&name, partitions, replication_factor, &config, if_not_exists)
                    .await?;
                let text = if created {
                    format!("Created topic {name}")
                } else {
                    format!("Topic {name} exists already")
                };
                output.show(json!({ "name": name, "created": created }), |output, _| output.line(text))
            }
            Self::Describe { names } => {
                let mut topics = Vec::new();
                for name in &names {
                    topics.push(describe(cluster, name).await?);
                }
                output.show(topics.clone(), |output, _| {
                    topics.iter().enumerate().try_for_each(|(index, topic)| {
                        output.write_raw(&b"\n"[..index.min(1)])?;
                        output.fields(topic, &["name", "id", "configs"])?;
                        output.table(
                            &topic["partitions"],
                            &[
                                "partition",
                                "leader",
                                "replicas",
                                "isr",
                                "start_offset",
                                "end_offset",
                                "last_stable_offset",
                            ],
                        )
                    })
                })
            }
            Self::Alter { name: Some(name), partitions, config, delete_config, replicas }
                if !replicas.is_given() =>
            {
                let set = config.iter().map(|(name, value)| (&**name, Some(&**value)));
                let settings: Vec<_> = set.chain(delete_config.iter().map(|name| (&**name, None))).collect();
                let deletes_any = check_deletions(cluster, &name, &delete_config).await?;
                let altered = deletes_any || partitions.is_some() || !config.is_empty();
                // Added partitions cannot be removed, so add them last. Validate that request first, so that
                // a bad partition count fails the command before any setting has changed.
                if let Some(partitions) = partitions.filter(|_| !settings.is_empty()) {
                    cluster.create_partitions(&name, partitions, true).await?;
                }
                if !settings.is_empty() {
                    cluster.alter_topic_configs(&name, &settings).await?;
                }
                if let Some(partitions) = partitions {
                    cluster.create_partitions(&name, partitions, false).await?;
                }
                output.show(json!({ "name": name, "altered": altered }), |output, _| {
                    output.line(if altered {
                        format!("Altered topic {name}")
                    } else {
                        format!("Topic {name} is unchanged")
                    })
                })
            }
            Self::Alter { name, replicas, .. } => replicas.run(name.as_deref(), cluster, output).await,
            Self::Delete { names, if_exists, execute } => {
                let warnings: Vec<_> = names.iter().filter_map(|name| deletion_warning(name)).collect();
                warnings.iter().for_each(note);
                if !warnings.is_empty() && output.can_ask() && !output.confirm(execute)? {
                    return Ok(());
                }
                let mut rows = Vec::new();
                for name in names {
                    let deleted = cluster.delete_topic(&name, if_exists).await?;
                    if !output.is_json {
                        output.line(if deleted {
                            format!("Deleted topic {name}")
                        } else {
                            format!("Topic {name} does not exist")
                        })?;
                    }
                    rows.push(json!({ "name": name, "deleted": deleted }));
                }
                output.show(rows, |_, _| Ok(()))
            }
        }
    }
}

/// Returns whether the topic has a value of its own for any of `settings`, and tells the user of those for
/// which it has none. Fails for a name that is no topic setting, which a broker would accept without a word.
async fn check_deletions(cluster: &ClusterClient, topic: &str, settings: &[String]) -> CliResult<bool> {
    if settings.is_empty() {
        return Ok(false);
    }
    let view = SettingsView::read(cluster, &SettingsTarget::Topic(topic.into())).await?;
    settings.iter().try_for_each(|name| view.check_name(name))?;
    for name in settings.iter().filter(|name| !view.is_set_on_target(name)) {
        note(format_args!("{name} is not set on topic {topic}."));
    }
    Ok(settings.iter().any(|name| view.is_set_on_target(name)))
}

/// Says what is lost with an internal topic. Returns `None` for any other topic.
fn deletion_warning(topic: &str) -> Option<String> {
    let loss = match topic {
        CONSUMER_OFFSETS => {
            "every group loses its committed offsets, and its consumers skip or repeat records"
        }
        TRANSACTION_STATE => {
            "open transactions hang, and transactional producers fail until they are restarted"
        }
        _ => return None,
    };
    Some(format!("Warning: {topic} is an internal topic. If it is deleted, {loss}."))
}

pub fn broker_ids(brokers: &[BrokerId]) -> Vec<i32> {
    brokers.iter().map(|id| id.0).collect()
}

/// Returns a topic's settings, replicas and offsets, as JSON. A partition without a leader has no offsets.
async fn describe(cluster: &ClusterClient, name: &str) -> CliResult<Value> {
    let topic = cluster.topic_metadata(name).await?;
    let online: Vec<_> = topic
        .partitions
        .iter()
        .filter(|it| it.leader_id.0 >= 0)
        .map(|it| (name.to_owned(), it.partition_index))
        .collect();
    let starts = cluster.resolve_offsets(&online, OffsetSpec::Earliest, Isolation::ReadUncommitted).await?;
    let stable = cluster.resolve_offsets(&online, OffsetSpec::Latest, Isolation::ReadCommitted).await?;
    let ends = cluster.resolve_offsets(&online, OffsetSpec::Latest, Isolation::ReadUncommitted).await?;
    let partitions = topic.partitions.iter().map(|it| {
        let key = (name.to_owned(), it.partition_index);
        json!({
            "partition": key.1,
            "leader": Some(it.leader_id.0).filter(|id| *id >= 0),
            "replicas": broker_ids(&it.replica_nodes),
            "isr": broker_ids(&it.isr_nodes),
            "start_offset": starts.get(&key),
            "end_offset": ends.get(&key),
            "last_stable_offset": stable.get(&key),
        })
    });
    let configs = cluster.describe_topic_configs(name).await?;
    Ok(json!({
        "name": name,
        "id": Id(topic.topic_id).to_string(),
        "configs": configs,
        "partitions": Value::from_iter(partitions),
    }))
}
