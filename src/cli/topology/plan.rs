//! Asks the balancer for the moves that a command needs, and shows them with their effect on each broker.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::layout::{Layout, Partition};
use super::report::{Report, some_of};
use super::tracker::Targets;
use crate::cli::output::{CliResult, count_with_noun};
use crate::cli::units::format_bytes;
use crate::client::ClusterClient;
use crate::controller::balancer::{self, Availability, BrokerSlot, Goal, PartitionLoad};
use crate::types::NodeId;

/// What a command wants for one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Treatment {
    /// It only counts as load on its brokers.
    Ignore,
    /// Its move in progress is part of what the command wants, so `--wait` waits for it.
    Follow,
    /// The balancer may move it, and gives it this many replicas.
    Place(usize),
}

#[derive(Debug)]
pub struct PlannedMove<'a> {
    pub partition: &'a Partition,
    pub target: Vec<i32>,
}

impl PlannedMove<'_> {
    pub fn copies(&self) -> usize {
        self.partition.added_by(&self.target).len()
    }

    fn bytes_to_copy(&self) -> u64 {
        self.partition.bytes() * self.copies() as u64
    }
}

#[derive(Debug)]
pub struct MovePlan<'a> {
    pub layout: &'a Layout,
    /// The move that copies the most comes first.
    pub moves: Vec<PlannedMove<'a>>,
    pub followed: Vec<&'a Partition>,
    /// The partitions that keep their replicas, and only go back to their preferred leader.
    pub elections: Vec<&'a Partition>,
    /// The partitions that too few brokers can take.
    pub unplaceable: Vec<&'a Partition>,
}

/// What one broker holds.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub struct BrokerLoad {
    pub replicas: usize,
    pub bytes: u64,
    pub leaders: usize,
}

impl BrokerLoad {
    fn to_json(self) -> Value {
        json!({ "replicas": self.replicas, "bytes": self.bytes, "leaders": self.leaders })
    }
}

/// Reads the whole cluster with the size of every partition, and warns of what a plan cannot know.
pub async fn read_for_planning(cluster: &ClusterClient, report: &mut Report<'_>) -> CliResult<Layout> {
    Ok(read_and_count_left_out(cluster, report).await?.0)
}

/// As [`read_for_planning`], and also counts the topics that have logs but are not in the layout.
pub async fn read_and_count_left_out(
    cluster: &ClusterClient,
    report: &mut Report<'_>,
) -> CliResult<(Layout, u64)> {
    let mut layout = Layout::read(cluster, None).await?;
    let unmeasured = layout.measure(cluster, false).await?;
    if !unmeasured.brokers.is_empty() {
        report.warn(format!(
            "These brokers did not give the sizes of their replicas, so the plan may count too few bytes: \
             {}.",
            some_of(&unmeasured.brokers)
        ))?;
    }
    if !unmeasured.topics.is_empty() {
        report.warn(format!(
            "The plan leaves out logs of these topics, which are being created or deleted, or which this \
             user may not describe: {}.",
            some_of(&unmeasured.topics)
        ))?;
    }
    Ok((layout, unmeasured.topics.len() as u64))
}

impl<'a> MovePlan<'a> {
    pub fn new(layout: &'a Layout, goal: Goal, treatment_of: impl Fn(&Partition) -> Treatment) -> Self {
        let spreads_leaders = matches!(goal, Goal::Balance);
        let mut loads = Vec::with_capacity(layout.partitions.len());
        let mut followed = Vec::new();
        for (topic, partitions) in layout.partitions.chunk_by(|a, b| a.topic() == b.topic()).enumerate() {
            for partition in partitions {
                let treatment = treatment_of(partition);
                if treatment == Treatment::Follow {
                    followed.push(partition);
                }
                loads.push(partition_load(topic, partition, treatment));
            }
        }
        let planned = balancer::plan(&broker_slots(layout), &loads, goal);

        let mut is_moved = vec![false; loads.len()];
        let mut moves = Vec::with_capacity(planned.moves.len());
        for change in &planned.moves {
            is_moved[change.partition] = true;
            let target = change.replicas.iter().map(|node| node.0).collect();
            moves.push(PlannedMove { partition: &layout.partitions[change.partition], target });
        }
        moves.sort_by_cached_key(|it| Reverse((it.bytes_to_copy(), it.copies())));
        let unmoved = layout.partitions.iter().zip(is_moved).filter(|(_, is_moved)| !is_moved);
        let elections = unmoved
            .map(|(partition, _)| partition)
            .filter(|it| spreads_leaders && it.moving_to.is_none() && layout.can_elect_preferred(it))
            .collect();
        let unplaceable = planned.unplaceable.iter().map(|index| &layout.partitions[*index]).collect();
        Self { layout, moves, followed, elections, unplaceable }
    }

    /// The replicas that the planned and the followed moves end with.
    pub fn targets(&self) -> Targets {
        let followed = self.followed.iter().map(|it| (it.key.clone(), it.target().to_vec()));
        followed.chain(self.moves.iter().map(|it| (it.partition.key.clone(), it.target.clone()))).collect()
    }

    /// What each broker holds now, and what it holds once the plan and the moves in progress have ended.
    pub fn broker_loads(&self) -> BTreeMap<i32, [BrokerLoad; 2]> {
        let mut changed: BTreeMap<_, &[i32]> =
            self.elections.iter().map(|it| (&it.key, it.target())).collect();
        changed.extend(self.layout.moving().map(|it| (&it.key, it.target())));
        changed.extend(self.moves.iter().map(|it| (&it.partition.key, it.target.as_slice())));
        let mut loads: BTreeMap<i32, [BrokerLoad; 2]> =
            self.layout.brokers.keys().map(|id| (*id, Default::default())).collect();
        for partition in &self.layout.partitions {
            let before = (partition.replicas.as_slice(), partition.leader);
            let after = match changed.get(&partition.key) {
                Some(target) => (*target, self.leader_among(partition, target)),
                None => before,
            };
            let bytes = partition.bytes();
            for (moment, (replicas, leader)) in [before, after].into_iter().enumerate() {
                for id in replicas {
                    let load = &mut loads.entry(*id).or_default()[moment];
                    load.replicas += 1;
                    load.bytes += bytes;
                    load.leaders += usize::from(leader == Some(*id));
                }
            }
        }
        loads
    }

    /// The leader that a partition has after a move to `target` and a preferred election.
    fn leader_among(&self, partition: &Partition, target: &[i32]) -> Option<i32> {
        let preferred = target.first().copied().filter(|id| self.layout.is_active(*id));
        let current = partition.leader.filter(|id| target.contains(id));
        preferred.or(current).or_else(|| target.iter().copied().find(|id| self.layout.is_up(*id)))
    }

    pub fn show(&self, report: &mut Report<'_>, throttle: Option<u64>) -> CliResult {
        self.show_brokers(report)?;
        let rows = self.moves.iter().map(|it| {
            json!({
                "topic": it.partition.topic(),
                "partition": it.partition.key.1,
                "from": it.partition.replicas,
                "to": it.target,
                "bytes": it.bytes_to_copy(),
            })
        });
        report.list("moves", rows.collect(), &["topic", "partition", "from", "to", "size"])?;
        let copies: usize = self.moves.iter().map(PlannedMove::copies).sum();
        let bytes: u64 = self.moves.iter().map(PlannedMove::bytes_to_copy).sum();
        report.set("bytes_to_copy", bytes);
        report.set("moves_in_progress", self.followed.len());
        report.set("elections", self.elections.len());
        report.set("throttle", throttle);
        if !self.moves.is_empty() {
            let pace = match throttle.or(self.layout.throttle) {
                _ if copies == 0 => String::new(),
                Some(rate) => format!(", at up to {}/s for each broker", format_bytes(rate)),
                None => ". --throttle would limit the rate".into(),
            };
            report.line(format_args!(
                "The plan changes {}, and copies {} with {}{pace}.",
                count_with_noun(self.moves.len(), "partition"),
                count_with_noun(copies, "replica"),
                format_bytes(bytes)
            ))?;
        }
        if !self.elections.is_empty() {
            let count = count_with_noun(self.elections.len(), "partition");
            report.line(format_args!("The plan elects the preferred leader of {count}."))?;
        }
        if !self.followed.is_empty() {
            let count = count_with_noun(self.followed.len(), "move");
            report.line(format_args!("The plan keeps {count} in progress."))?;
        }
        Ok(())
    }

    fn show_brokers(&self, report: &mut Report<'_>) -> CliResult {
        let mut objects = Vec::new();
        let mut rows = Vec::new();
        for (id, [before, after]) in self.broker_loads() {
            let rack = self.layout.brokers.get(&id).and_then(|broker| broker.rack.as_deref());
            let state = broker_state(self.layout, id);
            objects.push(json!({
                "id": id,
                "rack": rack,
                "state": state,
                "before": before.to_json(),
                "after": after.to_json(),
            }));
            rows.push(json!({
                "broker": id,
                "rack": rack,
                "state": state,
                "replicas": transition(before.replicas.to_string(), after.replicas.to_string()),
                "size": transition(format_bytes(before.bytes), format_bytes(after.bytes)),
                "leaders": transition(before.leaders.to_string(), after.leaders.to_string()),
            }));
        }
        report.set("brokers", objects);
        report.table(rows, &["broker", "rack", "state", "replicas", "size", "leaders"])
    }

    /// Says why the unplaceable partitions have too few brokers, and names those that are down or drained.
    pub fn shortage(&self) -> String {
        let ids = || self.layout.brokers.keys().copied();
        let active = count_with_noun(ids().filter(|id| self.layout.is_active(*id)).count(), "broker");
        let paused: Vec<_> =
            ids().filter(|id| !self.layout.is_active(*id) && !self.layout.removing.contains(id)).collect();
        let mut text = format!("only {active} can take replicas, too few for {}", some_of(&self.unplaceable));
        if !paused.is_empty() {
            text += &format!("; start or resume the brokers that are down or drained ({})", some_of(paused));
        }
        text
    }
}

fn broker_slots(layout: &Layout) -> Vec<BrokerSlot> {
    let slots = layout.brokers.iter().map(|(id, broker)| {
        let availability = match () {
            () if layout.removing.contains(id) => Availability::Leaving,
            () if layout.is_active(*id) => Availability::Active,
            () => Availability::Paused,
        };
        BrokerSlot { id: NodeId(*id), rack: broker.rack.clone(), availability }
    });
    slots.collect()
}

/// A moving partition counts as being where its move takes it.
fn partition_load(topic: usize, partition: &Partition, treatment: Treatment) -> PartitionLoad {
    let replicas: Vec<_> = partition.target().iter().copied().map(NodeId).collect();
    let out_of_sync = replicas.iter().copied().filter(|node| !partition.isr.contains(&node.0)).collect();
    let wanted = if let Treatment::Place(factor) = treatment { Some(factor) } else { None };
    PartitionLoad {
        topic,
        replication_factor: wanted.unwrap_or(replicas.len()),
        replicas,
        out_of_sync,
        bytes: partition.bytes(),
        is_pinned: wanted.is_none(),
    }
}

fn broker_state(layout: &Layout, id: i32) -> &'static str {
    match () {
        () if layout.removing.contains(&id) => "removing",
        () if !layout.brokers.contains_key(&id) => "unregistered",
        () if !layout.is_up(id) => "down",
        () if layout.drained.contains(&id) => "drained",
        () => "up",
    }
}

fn transition(before: String, after: String) -> String {
    if before == after { before } else { format!("{before} -> {after}") }
}
