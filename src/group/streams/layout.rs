//! Works out what a topology needs of the cluster's topics: the partitions of each internal topic, the tasks of each
//! subtopology, and what is missing before the application can run. It is a pure function of the topology and a
//! metadata image.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::hash::Hasher;

use siphasher::sip::SipHasher13;

use super::topology::{inputs_of, invalid_topology, topics_of};
use crate::metadata::MetadataImage;
use crate::protocol::ApiError;
use crate::protocol::declared::streams::{Status, Subtopology, TopicInfo, Topology};

// The codes of the statuses that keep a group from being ready.
const MISSING_SOURCE_TOPICS: i8 = 1;
const INCORRECTLY_PARTITIONED_TOPICS: i8 = 2;
pub(super) const MISSING_INTERNAL_TOPICS: i8 = 3;

/// The most topics that a topology's tasks may read, counted once for each task. Many subtopologies can read one
/// large topic, so the partitions of the cluster are no bound.
const MAX_TASK_INPUTS: i64 = 200_000;
/// How many topics a status names.
const NAMED_TOPICS: usize = 3;

/// A topology in one metadata image.
#[derive(Debug, Default)]
pub(in crate::group) struct TopologyLayout {
    /// Why the group is not ready. If there is a reason, no task is assigned.
    pub problem: Option<Status>,
    /// The number of tasks of each subtopology, in their order. It is empty unless the group is ready.
    pub task_counts: Vec<i32>,
    /// The number of partitions of each internal topic. It is empty unless the group is ready.
    pub internal_partitions: BTreeMap<String, i32>,
    /// The internal topics to create, with their numbers of partitions.
    pub missing_topics: Vec<TopicInfo>,
    /// A hash of the ids and partition counts of the topics that exist.
    pub topics_hash: u64,
}

/// The number of partitions of each topic.
type Partitions<'a> = BTreeMap<&'a str, i32>;

impl TopologyLayout {
    /// The topology must have passed [`super::topology::check`].
    pub fn of(topology: &Topology, image: &MetadataImage) -> Result<Self, ApiError> {
        let mut hasher = SipHasher13::new();
        for topic in topics_of(topology).filter_map(|name| image.topics.get(name)) {
            hasher.write(topic.id.0.as_bytes());
            hasher.write(&(topic.partitions.len() as u64).to_be_bytes());
        }
        let topics_hash = hasher.finish();
        let not_ready = |problem| Ok(Self { problem: Some(problem), topics_hash, ..Self::default() });

        let sources = topology.subtopologies.iter().flat_map(|it| &it.source_topics).map(String::as_str);
        let missing: BTreeSet<_> = sources.clone().filter(|name| !image.topics.contains_key(*name)).collect();
        if !missing.is_empty() {
            return not_ready(status(MISSING_SOURCE_TOPICS, "Source topics are missing", missing));
        }
        let existing = |name: &str| image.topics.get(name).map(|topic| topic.partitions.len() as i32);
        let mut partitions: Partitions<'_> =
            sources.filter_map(|name| Some((name, existing(name)?))).collect();
        size_repartition_topics(topology, &mut partitions)?;
        if let Err(problem) =
            topology.subtopologies.iter().try_for_each(|it| copartition(it, &mut partitions))
        {
            return not_ready(problem);
        }

        let tasks_of = |subtopology| inputs_of(subtopology).map(|name| partitions[name]).max().unwrap_or(0);
        let task_counts: Vec<i32> = topology.subtopologies.iter().map(tasks_of).collect();
        let inputs = topology
            .subtopologies
            .iter()
            .zip(&task_counts)
            .map(|(it, tasks)| inputs_of(it).count() as i64 * i64::from(*tasks));
        if inputs.sum::<i64>() > MAX_TASK_INPUTS {
            return Err(invalid_topology(format!(
                "The topology's tasks have more than {MAX_TASK_INPUTS} inputs together."
            )));
        }
        let internal = internal_topics(topology, &partitions, &task_counts);
        let misfit =
            internal.values().find(|it| existing(&it.name).is_some_and(|found| found != it.partitions));
        if let Some(TopicInfo { name, partitions, .. }) = misfit {
            let what = format!("An internal topic exists, and must have {partitions} partition(s)");
            return not_ready(status(INCORRECTLY_PARTITIONED_TOPICS, &what, [&**name]));
        }
        let missing_topics: Vec<_> =
            internal.values().filter(|it| existing(&it.name).is_none()).cloned().collect();
        if !missing_topics.is_empty() {
            let names = missing_topics.iter().map(|topic| &*topic.name);
            let problem = Some(status(MISSING_INTERNAL_TOPICS, "Internal topics are missing", names));
            return Ok(Self { problem, missing_topics, topics_hash, ..Self::default() });
        }
        let internal_partitions =
            internal.into_values().map(|topic| (topic.name, topic.partitions)).collect();
        Ok(Self { problem: None, task_counts, internal_partitions, missing_topics, topics_hash })
    }

    pub fn task_count(&self) -> usize {
        self.task_counts.iter().map(|count| *count as usize).sum()
    }

    pub fn has_task(&self, (subtopology, partition): super::Task) -> bool {
        let count = usize::try_from(subtopology).ok().and_then(|position| self.task_counts.get(position));
        count.is_some_and(|count| (0..*count).contains(&partition))
    }
}

fn status<'a>(status_code: i8, what: &str, topics: impl IntoIterator<Item = &'a str>) -> Status {
    let mut topics = topics.into_iter();
    let named: Vec<_> = topics.by_ref().take(NAMED_TOPICS).collect();
    let more = Some(topics.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
    Status {
        status_code,
        status_detail: format!("{what}: {}{}.", named.join(", "), more.unwrap_or_default()),
    }
}

/// Adds the repartition topics to `partitions`, which has the source topics. Unless the topology fixes its size, a
/// repartition topic is as large as the largest input of the subtopologies that write it.
fn size_repartition_topics<'a>(
    topology: &'a Topology,
    partitions: &mut Partitions<'a>,
) -> Result<(), ApiError> {
    let repartitioned = || topology.subtopologies.iter().flat_map(|it| &it.repartition_source_topics);
    partitions
        .extend(repartitioned().filter(|topic| topic.partitions > 0).map(|it| (&*it.name, it.partitions)));
    let mut readers = BTreeMap::<&str, Vec<usize>>::new();
    for (position, subtopology) in topology.subtopologies.iter().enumerate() {
        inputs_of(subtopology).for_each(|name| readers.entry(name).or_default().push(position));
    }
    // The largest topic goes first. So a subtopology is first reached through its largest input, and once is enough.
    let mut sized: BinaryHeap<_> = partitions.iter().map(|(name, count)| (*count, *name)).collect();
    let mut reached = BTreeSet::new();
    while let Some((count, name)) = sized.pop() {
        let readers = readers.get(name).into_iter().flatten().filter(|position| reached.insert(**position));
        for sink in readers.flat_map(|position| &topology.subtopologies[*position].repartition_sink_topics) {
            if !partitions.contains_key(sink.as_str()) {
                partitions.insert(sink, count);
                sized.push((count, sink));
            }
        }
    }
    match repartitioned().find(|topic| !partitions.contains_key(&*topic.name)) {
        Some(topic) => {
            Err(invalid_topology(format!("No source topic leads to the repartition topic {}.", topic.name)))
        }
        None => Ok(()),
    }
}

/// Gives the topics of each copartition group one size, by resizing the repartition topics that the topology leaves
/// open. Fails if the others differ.
fn copartition<'a>(subtopology: &'a Subtopology, partitions: &mut Partitions<'a>) -> Result<(), Status> {
    for group in &subtopology.copartition_groups {
        let sources = group.source_topics.iter().map(|index| &*subtopology.source_topics[*index as usize]);
        let repartitioned = group
            .repartition_source_topics
            .iter()
            .map(|index| &subtopology.repartition_source_topics[*index as usize]);
        let (fixed, open): (Vec<_>, Vec<_>) = repartitioned.partition(|topic| topic.partitions > 0);
        let given = sources.chain(fixed.iter().map(|topic| &*topic.name));
        let by_size: BTreeMap<i32, &str> = given.map(|name| (partitions[name], name)).collect();
        if by_size.len() > 1 {
            let what = "Topics that are joined have different numbers of partitions";
            return Err(status(INCORRECTLY_PARTITIONED_TOPICS, what, by_size.into_values()));
        }
        let largest_open = open.iter().map(|topic| partitions[&*topic.name]).max();
        if let Some(size) = by_size.into_keys().next().or(largest_open) {
            partitions.extend(open.iter().map(|topic| (&*topic.name, size)));
        }
    }
    Ok(())
}

/// The repartition topics and the changelog topics, with their sizes. A changelog has a partition for each task.
fn internal_topics<'a>(
    topology: &'a Topology,
    partitions: &Partitions<'_>,
    task_counts: &[i32],
) -> BTreeMap<&'a str, TopicInfo> {
    let mut internal = BTreeMap::<_, TopicInfo>::new();
    for (subtopology, tasks) in topology.subtopologies.iter().zip(task_counts) {
        let sources: BTreeSet<_> = subtopology.source_topics.iter().collect();
        let repartitioned =
            subtopology.repartition_source_topics.iter().map(|it| (it, partitions[&*it.name]));
        for (topic, size) in
            repartitioned.chain(subtopology.state_changelog_topics.iter().map(|it| (it, *tasks)))
        {
            // An application may use a source topic as a changelog. That topic is not the broker's to create.
            if !sources.contains(&topic.name) {
                let sized = internal.entry(&*topic.name).or_insert_with(|| topic.clone());
                sized.partitions = sized.partitions.max(size);
            }
        }
    }
    internal
}
