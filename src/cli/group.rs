//! `ottla group`: lists, describes and deletes groups of every type, and resets their offsets.
//!
//! A reset shows its plan first, and commits nothing without `--execute` or a confirmation.

use std::collections::{BTreeMap, BTreeSet};

use clap::{ArgGroup, Subcommand};
use serde_json::{Value, json};

use super::connect::parse_offset_spec;
use super::lag_age::{UnreadOffsets, first_unread_ages};
use super::lag_causes::{GroupProgress, rebalance_text};
use super::output::{CliResult, CommandOutput, count_with_noun, note};
use super::position::{note_clamped, note_if_out_of_range, offset_or_time};
use crate::client::{
    ClientResult, ClusterClient, OffsetSpec, Offsets, PartitionKey, check_error_code, topic_name,
};
use crate::protocol::ErrorCode;
use crate::types::Isolation;

#[derive(Debug, Subcommand)]
pub enum GroupCommand {
    /// List the groups
    #[command(after_help = "Examples:\n  ottla group list")]
    List,
    /// Show a group's members, their partitions, its lag in records and in time, and why it lags
    #[command(
        after_help = "Examples:\n  ottla group describe billing\n  ottla group describe billing --json"
    )]
    Describe { name: String },
    /// Move the offsets of a group that has no members. The plan is shown first
    #[command(group(ArgGroup::new("where").required(true)))]
    #[command(after_help = "Examples:\n  ottla group reset billing --to '1h ago'\n  \
                      ottla group reset billing --topic orders:0,1 --shift -100 --execute\n  \
                      ottla group reset workers --share --topic jobs --to beginning")]
    Reset {
        name: String,
        /// beginning, end, an offset, -N for the last N, "10m ago", or a time such as 2026-01-31T12:00:00Z
        /// or @1769860800000
        #[arg(
            long,
            value_name = "WHERE",
            group = "where",
            value_parser = parse_offset_spec,
            allow_negative_numbers = true
        )]
        to: Option<OffsetSpec>,
        /// Move each offset by this much
        #[arg(long, value_name = "N", group = "where", allow_negative_numbers = true)]
        shift: Option<i64>,
        /// A topic, or some of its partitions; may be repeated [default: all that the group has offsets for]
        #[arg(long, value_name = "TOPIC[:N,...]", value_parser = parse_topic_and_partitions)]
        topic: Vec<(String, Vec<i32>)>,
        /// If the group does not exist, make it a share group
        #[arg(long)]
        share: bool,
        /// Apply the plan without asking
        #[arg(long)]
        execute: bool,
    },
    /// Delete groups that have no members, with their offsets
    #[command(after_help = "Examples:\n  ottla group delete billing")]
    Delete {
        #[arg(required = true)]
        names: Vec<String>,
    },
}

pub(super) fn parse_topic_and_partitions(text: &str) -> Result<(String, Vec<i32>), &'static str> {
    let Some((topic, partitions)) = text.split_once(':') else { return Ok((text.into(), Vec::new())) };
    Ok((
        topic.into(),
        partitions
            .split(',')
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map_err(|_| "write it as TOPIC or TOPIC:0,1")?,
    ))
}

impl GroupCommand {
    pub async fn run(self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        match self {
            Self::List => {
                let rows = cluster.list_groups().await?.into_iter().map(|it| {
                    let kind = if it.group_type.is_empty() {
                        "classic".into()
                    } else {
                        it.group_type.to_lowercase()
                    };
                    json!({ "name": it.group_id.as_str(), "type": kind, "state": it.group_state.as_str() })
                });
                output.show(Value::from_iter(rows), |output, rows| {
                    output.table(rows, &["name", "type", "state"])
                })
            }
            Self::Describe { name } => output.show(describe(cluster, &name).await?, |output, group| {
                output.fields(group, &["name", "type", "state"])?;
                if let Some(text) = group["last_rebalance"]["message"].as_str() {
                    output.line(format_args!("The last rebalance began {text}."))?;
                }
                if group["members"].get(0).is_some() {
                    let columns: &[_] = match group["type"].as_str() {
                        Some("streams") => &["id", "client_id", "host", "active_tasks", "standby_tasks"],
                        _ => &["id", "client_id", "host", "assignment"],
                    };
                    output.line("").and_then(|()| output.table(&group["members"], columns))?;
                }
                output.line("")?;
                let [position, readers] =
                    if group["type"] == "share" { ["start", "workers"] } else { ["committed", "member"] };
                let columns = ["topic", "partition", position, "end", "lag", "lag_seconds", readers];
                output.table(&group["offsets"], &columns)?;
                let causes = group["lag_causes"].as_array().into_iter().flatten();
                for (index, message) in causes.filter_map(|cause| cause["message"].as_str()).enumerate() {
                    if index == 0 {
                        output.write_raw(b"\nWhy it lags:\n")?;
                    }
                    output.line(format_args!("- {message}"))?;
                }
                Ok(())
            }),
            Self::Reset { name, to, shift, topic, share, execute } => {
                output.set_ignore_closed_pipe(execute);
                let group = cluster.describe_group(&name).await?;
                let is_share = group.as_ref().map_or(share, |group| group.group_type == "share");
                if share && !is_share {
                    return Err(
                        format!("group {name:?} exists, and is no share group; leave out --share").into()
                    );
                }
                if let Some(count @ 1..) = group.as_ref().map(|group| group.members.len()) {
                    return Err(format!(
                        "group {name:?} has {}; stop its consumers first",
                        count_with_noun(count, "member")
                    )
                    .into());
                }
                let committed = match is_share {
                    true => cluster.share_progress(&name).await?.start_offsets,
                    false => cluster.committed_offsets(&name, false).await?,
                };
                let targets = plan_reset(
                    cluster,
                    &partitions_to_reset(cluster, &topic, &committed, &name).await?,
                    &committed,
                    to,
                    shift.unwrap_or(0),
                )
                .await?;
                let row = |(key, to): (&PartitionKey, &i64)| {
                    let from = committed.get(key);
                    json!({ "topic": key.0, "partition": key.1, "from": from, "to": to })
                };
                let rows = Value::from_iter(targets.iter().map(row));
                if !output.is_json {
                    output.table(&rows, &["topic", "partition", "from", "to"])?;
                }
                let applied = output.confirm(execute)?;
                if applied {
                    match is_share {
                        true => cluster.reset_share_offsets(&name, &targets).await?,
                        false => cluster.commit_offsets(&name, None, &targets).await?,
                    }
                    note(format_args!("Reset {} of group {name}", count_with_noun(targets.len(), "offset")));
                }
                output.show(json!({ "applied": applied, "plan": rows }), |_, _| Ok(()))
            }
            Self::Delete { names } => {
                for name in &names {
                    cluster.delete_group(name).await?;
                    if !output.is_json {
                        output.line(format_args!("Deleted group {name}"))?;
                    }
                }
                output.show(
                    Value::from_iter(names.iter().map(|name| json!({ "name": name, "deleted": true }))),
                    |_, _| Ok(()),
                )
            }
        }
    }
}

/// Returns the partitions that the `--topic` options name or, without any, all that the group has committed
/// offsets for.
pub(super) async fn partitions_to_reset(
    cluster: &ClusterClient,
    topics: &[(String, Vec<i32>)],
    committed: &Offsets,
    group: &str,
) -> CliResult<Vec<PartitionKey>> {
    let mut partitions: Vec<_> = committed.keys().filter(|_| topics.is_empty()).cloned().collect();
    for (topic, indexes) in topics {
        let all = 0..cluster.topic_metadata(topic).await?.partitions.len() as i32;
        partitions.extend(
            all.filter(|_| indexes.is_empty())
                .chain(indexes.iter().copied())
                .map(|index| (topic.clone(), index)),
        );
    }
    if partitions.is_empty() {
        Err(format!("group {group:?} has no offsets; name a topic with --topic").into())
    } else {
        Ok(partitions)
    }
}

/// Returns each partition's new offset: the position `to` if given, and otherwise the committed offset plus
/// `shift`, clamped to the log.
pub(super) async fn plan_reset(
    cluster: &ClusterClient,
    partitions: &[PartitionKey],
    committed: &Offsets,
    to: Option<OffsetSpec>,
    shift: i64,
) -> CliResult<Offsets> {
    let offsets =
        async |position| cluster.resolve_offsets(partitions, position, Isolation::ReadUncommitted).await;
    if let Some(to) = to {
        let to = offset_or_time(cluster, partitions, to, "--to").await?;
        let targets = offsets(to).await?;
        note_if_out_of_range(to, &targets, "--to");
        return Ok(targets);
    }
    let starts = offsets(OffsetSpec::Earliest).await?;
    let ends = offsets(OffsetSpec::Latest).await?;
    let shifted = |key @ (topic, index): &PartitionKey| {
        let from = committed
            .get(key)
            .ok_or(format!("the group has no offset to shift in {topic}-{index}; use --to"))?;
        Ok((key.clone(), from.saturating_add(shift).min(ends[key]).max(starts[key])))
    };
    let targets = partitions.iter().map(shifted).collect::<CliResult<Offsets>>()?;
    note_clamped(|key| committed[key].saturating_add(shift), &targets, &format!("--shift {shift}"));
    Ok(targets)
}

/// Where the logs of the partitions that have a leader start and end, and which partitions have none.
pub(super) struct LogBounds {
    starts: Offsets,
    pub ends: Offsets,
    leaderless: Vec<PartitionKey>,
}

/// Makes one attempt. Each attempt looks anew at which partitions have a leader, so that one that is or goes
/// offline does not fail the whole command.
pub(super) async fn read_log_bounds(
    cluster: &ClusterClient,
    partitions: &BTreeSet<PartitionKey>,
) -> ClientResult<LogBounds> {
    let names: BTreeSet<&str> = partitions.iter().map(|(topic, _)| topic.as_str()).collect();
    let names = Vec::from_iter(names);
    let topics = cluster.metadata(Some(&names), false).await?.topics;
    let mut online = Vec::new();
    let mut leaderless = Vec::new();
    for topic in &topics {
        for partition in &topic.partitions {
            let key = (topic_name(topic).to_owned(), partition.partition_index);
            let list = if partition.leader_id.0 >= 0 { &mut online } else { &mut leaderless };
            list.extend(partitions.contains(&key).then_some(key));
        }
    }
    let (starts, ends) = cluster.log_bounds_once(&online).await?;
    Ok(LogBounds { starts, ends, leaderless })
}

/// Returns a group's members, committed offsets, lag and the causes of its lag, as JSON.
async fn describe(cluster: &ClusterClient, name: &str) -> CliResult<Value> {
    let Some(group) = cluster.describe_group(name).await? else {
        return Err(check_error_code(
            ErrorCode::GroupIdNotFound.code(),
            None,
            format_args!("group {name:?}"),
        )
        .expect_err("it is an error")
        .into());
    };
    let (committed, queue_depths) = if group.group_type == "share" {
        let progress = cluster.share_progress(name).await?;
        (progress.start_offsets, Some(progress.lags))
    } else {
        (cluster.committed_offsets(name, false).await?, None)
    };
    let mut owners = BTreeMap::<_, Vec<_>>::new();
    for member in &group.members {
        member.assignment.iter().for_each(|key| owners.entry(key).or_default().push(&member.id));
    }
    let partitions: BTreeSet<_> = committed.keys().chain(owners.keys().copied()).cloned().collect();
    let LogBounds { starts, ends, leaderless } =
        cluster.retry(async || read_log_bounds(cluster, &partitions).await).await?;
    let mut unread = UnreadOffsets::new();
    for (key, start) in &starts {
        if let Some(offset) = committed.get(key) {
            unread.insert(key.clone(), *offset.max(start)..ends[key]);
        }
    }
    let ages = first_unread_ages(cluster, &unread).await;
    let row = |key: &PartitionKey| {
        let mut row = json!({
            "topic": key.0,
            "partition": key.1,
            "committed": committed.get(key),
            "end": ends.get(key),
            "lag": unread.get(key).map(|unread| (unread.end - unread.start).max(0)),
            "lag_seconds": ages.get(key),
            "member": owners.get(key).and_then(|ids| ids.last()),
        });
        // In a share group, records after the start offset may be finished, and a partition has many readers.
        if let Some(depths) = &queue_depths {
            row["start"] = row["committed"].clone();
            row["lag"] = json!(depths.get(key));
            row["member"] = Value::Null;
            row["workers"] = owners.get(key).map_or(0, Vec::len).into();
        }
        row
    };
    let offsets: Vec<_> = partitions.iter().map(row).collect();
    let members = group.members.iter().map(|member| {
        let mut assignment = BTreeMap::<_, Vec<_>>::new();
        member.assignment.iter().for_each(|(topic, index)| assignment.entry(topic).or_default().push(index));
        let mut row = json!({
            "id": member.id,
            "client_id": member.client_id,
            "host": member.host,
            "assignment": assignment,
        });
        if let Some(tasks) = &member.tasks {
            row["active_tasks"] = json!(tasks.active);
            row["standby_tasks"] = json!(tasks.standby);
        }
        row
    });
    let progress = GroupProgress {
        name,
        group: &group,
        committed: &committed,
        starts: &starts,
        ends: &ends,
        leaderless: &leaderless,
    };
    let lag_causes = progress.lag_causes(cluster).await;
    let last_rebalance = group.last_rebalance.as_ref().map(|rebalance| {
        json!({
            "started_ms": rebalance.started_ms,
            "member": rebalance.member_id,
            "cause": rebalance.cause,
            "client_reason": rebalance.client_reason,
            "message": rebalance_text(rebalance),
        })
    });
    Ok(json!({
        "name": name,
        "type": group.group_type,
        "state": group.state,
        "members": Value::from_iter(members),
        "offsets": offsets,
        "last_rebalance": last_rebalance,
        "lag_causes": lag_causes,
    }))
}
