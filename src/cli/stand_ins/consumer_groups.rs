//! `kafka-consumer-groups`.
//!
//! Kafka's tool reports a group that is missing or in use on standard output, and still exits with 0. Scripts
//! rely on that, so this one does the same. Any other failure exits with 1.

use std::collections::{BTreeMap, BTreeSet};

use clap::{ArgGroup, Args};
use kafka_protocol::messages::list_groups_response::ListedGroup;

use super::connection::ToolConnection;
use super::offset_reset::{self, Scenario};
use super::table::{Table, or_dash};
use crate::cli::group::{parse_topic_and_partitions, partitions_to_reset, read_log_bounds};
use crate::cli::output::{CliResult, CommandOutput, note};
use crate::client::{ClusterClient, GroupDescription, Offsets};
use crate::protocol::ErrorCode;

const STATES: [&str; 7] =
    ["Empty", "Stable", "Dead", "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling"];
const EXCEPTIONS: &str = "org.apache.kafka.common.errors";

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("action").required(true)), group(ArgGroup::new("groups")))]
#[command(group(ArgGroup::new("scope").args(["topic", "all_topics"])))]
pub struct ConsumerGroups {
    /// List the groups
    #[arg(long, group = "action")]
    list: bool,
    /// Describe the groups' offsets, or their members or state
    #[arg(long, group = "action", requires = "groups")]
    describe: bool,
    /// Delete the groups
    #[arg(long, group = "action", requires = "groups", conflicts_with = "scope")]
    delete: bool,
    /// Show the groups' new offsets, and with --execute commit them
    #[arg(long, group = "action", requires_all = ["groups", "scope", "Scenario"])]
    reset_offsets: bool,
    /// A group; may be repeated
    #[arg(long, group = "groups")]
    group: Vec<String>,
    /// Every group
    #[arg(long, group = "groups")]
    all_groups: bool,
    /// With --describe, the offsets, which is the default
    #[arg(long, conflicts_with_all = ["members", "state"])]
    offsets: bool,
    /// With --describe, the members
    #[arg(long, conflicts_with = "state")]
    members: bool,
    /// With --describe, the state. With --list, the states too, or only the groups in these
    #[arg(long, num_args = 0..=1, value_delimiter = ',', value_parser = STATES, ignore_case = true)]
    state: Option<Vec<String>>,
    /// With --list, the types too, or only the groups of these
    #[arg(long = "type", num_args = 0..=1, value_delimiter = ',', value_parser = ["Classic", "Consumer"], ignore_case = true)]
    group_type: Option<Vec<String>>,
    /// A topic to reset, or some of its partitions as in orders:0,1; may be repeated
    #[arg(long, value_parser = parse_topic_and_partitions)]
    topic: Vec<(String, Vec<i32>)>,
    /// Reset every topic for which the group has offsets
    #[arg(long)]
    all_topics: bool,
    #[command(flatten)]
    scenario: Scenario,
    /// Commit the new offsets
    #[arg(long, conflicts_with = "dry_run")]
    execute: bool,
    /// Only show the new offsets, which is the default
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for a broker and for an answer
    #[arg(long, value_name = "MS", default_value = "30000")]
    timeout: u64,
    #[command(flatten)]
    connect: ToolConnection,
}

/// Kafka's tool leaves out share groups, streams groups and those of Kafka Connect.
async fn list_consumer_groups(cluster: &ClusterClient) -> CliResult<Vec<ListedGroup>> {
    let mut groups = cluster.list_groups().await?;
    groups.retain(|it| ["", "consumer"].contains(&it.protocol_type.as_str()));
    Ok(groups)
}

impl ConsumerGroups {
    pub fn run(self) -> CliResult {
        let mut destination = self.connect.destination()?;
        destination.timeout = std::time::Duration::from_millis(self.timeout);
        destination.run(false, async |cluster, output| {
            if self.list {
                return self.list(cluster, output).await;
            }
            let mut groups = BTreeSet::from_iter(self.group.iter().cloned());
            if self.all_groups {
                groups.extend(list_consumer_groups(cluster).await?.iter().map(|it| it.group_id.to_string()));
            }
            if self.delete {
                delete(cluster, output, &groups).await
            } else if self.reset_offsets {
                self.reset(cluster, output, &groups).await
            } else {
                self.describe(cluster, output, &groups).await
            }
        })
    }

    async fn list(&self, cluster: &ClusterClient, output: &mut CommandOutput) -> CliResult {
        let is_chosen = |chosen: &Option<Vec<String>>, own: &str| {
            chosen
                .as_ref()
                .is_none_or(|all| all.is_empty() || all.iter().any(|it| it.eq_ignore_ascii_case(own)))
        };
        let mut groups = list_consumer_groups(cluster).await?;
        groups.retain(|it| {
            is_chosen(&self.state, &it.group_state) && is_chosen(&self.group_type, &it.group_type)
        });
        if self.state.is_none() && self.group_type.is_none() {
            return groups.iter().try_for_each(|group| output.line(group.group_id.as_str()));
        }
        let longest = groups.iter().map(|group| group.group_id.chars().count()).fold(15, usize::max);
        let mut columns = vec![("GROUP", longest + 10)];
        columns.extend(self.group_type.as_ref().map(|_| ("TYPE", 20)));
        columns.extend(self.state.as_ref().map(|_| ("STATE", 20)));
        let mut table = Table::new(&columns);
        for group in &groups {
            let group_type =
                if group.group_type.eq_ignore_ascii_case("consumer") { "Consumer" } else { "Classic" };
            let mut cells = vec![group.group_id.as_str()];
            cells.extend(self.group_type.as_ref().map(|_| group_type));
            cells.extend(self.state.as_ref().map(|_| group.group_state.as_str()));
            table.push(&Vec::from_iter(cells.iter().map(|cell| cell as &dyn ToString)));
        }
        table.print(output)
    }

    async fn describe(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        groups: &BTreeSet<String>,
    ) -> CliResult {
        for name in groups {
            let Some(group) = cluster.describe_consumer_group(name).await? else {
                let exception = format!("{EXCEPTIONS}.GroupIdNotFoundException: Group {name} not found.");
                output.line("")?;
                output.line(format_args!(
                    "Error: Executing consumer group command failed due to {exception}"
                ))?;
                continue;
            };
            match &*group.state {
                "Empty" => note(format_args!("Consumer group '{name}' has no active members.")),
                "Stable" => {}
                _ => note(format_args!("Warning: Consumer group '{name}' is rebalancing.")),
            }
            let table = if self.state.is_some() {
                Some(state_table(cluster, name, &group).await?)
            } else if self.members {
                Some(members_table(name, &group))
            } else {
                offsets_table(cluster, name, &group).await?
            };
            if let Some(table) = table {
                output.line("")?;
                table.print_with(output, " ", if self.members { " " } else { "" })?;
            }
        }
        Ok(())
    }

    async fn reset(
        &self,
        cluster: &ClusterClient,
        output: &mut CommandOutput,
        groups: &BTreeSet<String>,
    ) -> CliResult {
        if !self.execute && !self.dry_run {
            note("Nothing is changed, because --execute is missing.");
        }
        let mut table = Table::new(&[("GROUP", 15), ("TOPIC", 15), ("PARTITION", 10), ("NEW-OFFSET", 0)]);
        for name in groups {
            if let Some(group) = cluster.describe_consumer_group(name).await?.filter(|it| it.state != "Empty")
            {
                output.line("")?;
                output.line(format_args!(
                    "Error: Assignments can only be reset if the group '{name}' is inactive, but the current \
                     state is {}.",
                    group.state
                ))?;
                continue;
            }
            let committed = cluster.committed_offsets(name, false).await?;
            let mut targets = Offsets::new();
            if !self.topic.is_empty() || !committed.is_empty() {
                let partitions = partitions_to_reset(cluster, &self.topic, &committed, name).await?;
                targets = offset_reset::plan(cluster, &self.scenario, &partitions, &committed).await?;
            }
            if self.execute && !targets.is_empty() {
                cluster.commit_offsets(name, None, &targets).await?;
            }
            targets.iter().for_each(|((topic, index), offset)| table.push(&[name, topic, index, offset]));
        }
        output.line("")?;
        table.print(output)
    }
}

async fn delete(cluster: &ClusterClient, output: &mut CommandOutput, groups: &BTreeSet<String>) -> CliResult {
    let mut deleted = Vec::new();
    let mut failures = Vec::new();
    for name in groups {
        let exception = match cluster.delete_group(name).await {
            Ok(()) => {
                deleted.push(format!("'{name}'"));
                continue;
            }
            Err(error) if error.code == Some(ErrorCode::NonEmptyGroup) => {
                "GroupNotEmptyException: The group is not empty."
            }
            Err(error) if error.code == Some(ErrorCode::GroupIdNotFound) => {
                "GroupIdNotFoundException: The group id does not exist."
            }
            Err(error) => return Err(error.into()),
        };
        failures.push(format!("* Group '{name}' could not be deleted due to: {EXCEPTIONS}.{exception}"));
    }
    let deleted = deleted.join(", ");
    if failures.is_empty() {
        return output
            .line(format_args!("Deletion of requested consumer groups ({deleted}) was successful."));
    }
    output.write_raw(b"\nError: Deletion of some consumer groups failed:\n")?;
    failures.iter().try_for_each(|line| output.line(line))?;
    if deleted.is_empty() {
        return Ok(());
    }
    output.line("")?;
    output.line(format_args!("These consumer groups were deleted successfully: {deleted}"))
}

async fn state_table(cluster: &ClusterClient, name: &str, group: &GroupDescription) -> CliResult<Table> {
    let (id, address) = cluster.retry(async || cluster.find_coordinator_node(name).await).await?;
    let mut table = Table::new(&[
        ("GROUP", 15),
        ("COORDINATOR (ID)", 25),
        ("ASSIGNMENT-STRATEGY", 20),
        ("STATE", 20),
        ("#MEMBERS", 0),
    ]);
    table.push(&[
        &name,
        &format!("{address}  ({id})"),
        &or_dash(Some(&group.assignor)),
        &group.state,
        &group.members.len(),
    ]);
    Ok(table)
}

fn members_table(name: &str, group: &GroupDescription) -> Table {
    let mut table =
        Table::new(&["GROUP", "CONSUMER-ID", "HOST", "CLIENT-ID", "#PARTITIONS"].map(|it| (it, 15)));
    for member in &group.members {
        table.push(&[&name, &member.id, &member.host, &member.client_id, &member.assignment.len()]);
    }
    table
}

/// Returns `None` if the group has neither an offset nor an assignment.
async fn offsets_table(
    cluster: &ClusterClient,
    name: &str,
    group: &GroupDescription,
) -> CliResult<Option<Table>> {
    let committed = cluster.committed_offsets(name, false).await?;
    let owners: BTreeMap<_, _> = group
        .members
        .iter()
        .flat_map(|member| member.assignment.iter().map(move |it| (it, member)))
        .collect();
    let partitions: BTreeSet<_> = committed.keys().chain(owners.keys().copied()).cloned().collect();
    let ends = cluster.retry(async || read_log_bounds(cluster, &partitions).await).await?.ends;
    let mut table = Table::new(&[
        ("GROUP", 15),
        ("TOPIC", 15),
        ("PARTITION", 10),
        ("CURRENT-OFFSET", 15),
        ("LOG-END-OFFSET", 15),
        ("LAG", 15),
        ("CONSUMER-ID", 15),
        ("HOST", 15),
        ("CLIENT-ID", 0),
    ]);
    for partition @ (topic, index) in &partitions {
        let offset = committed.get(partition);
        let end = ends.get(partition);
        let owner = owners.get(partition);
        table.push(&[
            &name,
            topic,
            index,
            &or_dash(offset),
            &or_dash(end),
            &or_dash(end.zip(offset).map(|(end, offset)| end - offset)),
            &or_dash(owner.map(|it| &it.id)),
            &or_dash(owner.map(|it| &it.host)),
            &or_dash(owner.map(|it| &it.client_id)),
        ]);
    }
    Ok((!partitions.is_empty()).then_some(table))
}
