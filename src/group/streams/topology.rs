//! Reads the topology that an application sends when it joins, and refuses one that makes no sense whatever the
//! topics are.

use std::collections::BTreeSet;

use super::{Task, TaskSets};
use crate::protocol::declared::streams::{Subtopology, TaskIds, Topology};
use crate::protocol::{ApiError, ErrorCode, duplicates};

/// A subtopology's id is repeated for each member and task in a description. Kafka Streams uses small numbers.
const MAX_ID_BYTES: usize = 255;

/// Every topic that a topology names, in any role. A topic may come more than once.
pub fn topics_of(topology: &Topology) -> impl Iterator<Item = &str> {
    topology.subtopologies.iter().flat_map(|subtopology| {
        let changelogs = subtopology.state_changelog_topics.iter().map(|topic| &*topic.name);
        inputs_of(subtopology)
            .chain(changelogs)
            .chain(subtopology.repartition_sink_topics.iter().map(String::as_str))
    })
}

/// The topics that a subtopology reads.
pub(super) fn inputs_of(subtopology: &Subtopology) -> impl Iterator<Item = &str> {
    let repartitioned = subtopology.repartition_source_topics.iter().map(|topic| &*topic.name);
    subtopology.source_topics.iter().map(String::as_str).chain(repartitioned)
}

pub(super) fn invalid_topology(why: String) -> ApiError {
    ApiError::new(ErrorCode::StreamsInvalidTopology, why)
}

pub(in crate::group) fn check(topology: &Topology) -> Result<(), ApiError> {
    let subtopologies = &topology.subtopologies;
    if topology.epoch < 0 {
        return Err(invalid_topology("The topology's epoch is negative.".into()));
    }
    if subtopologies.iter().any(|it| it.subtopology_id.len() > MAX_ID_BYTES) {
        return Err(invalid_topology(format!("A subtopology's id has more than {MAX_ID_BYTES} bytes.")));
    }
    if let Some(id) = duplicates(subtopologies.iter().map(|it| &it.subtopology_id)).into_iter().min() {
        return Err(invalid_topology(format!("Two subtopologies have the id {id:?}.")));
    }
    let sinks: BTreeSet<_> = subtopologies.iter().flat_map(|it| &it.repartition_sink_topics).collect();
    for subtopology in subtopologies {
        let Subtopology { source_topics, repartition_source_topics: repartitioned, .. } = subtopology;
        let is_in = |indexes: &[i16], len: usize| {
            indexes.iter().all(|index| (0..len as i64).contains(&(*index).into()))
        };
        let problem = if !duplicates(subtopology.state_changelog_topics.iter().map(|it| &it.name)).is_empty()
        {
            "names a changelog topic twice"
        } else if repartitioned.iter().any(|topic| topic.partitions < 0) {
            "gives a repartition topic a negative number of partitions"
        } else if repartitioned.iter().any(|topic| topic.partitions == 0 && !sinks.contains(&topic.name)) {
            "reads a repartition topic that no subtopology writes"
        } else if inputs_of(subtopology).next().is_none() {
            "reads no topic"
        } else if !subtopology.copartition_groups.iter().all(|group| {
            is_in(&group.source_topics, source_topics.len())
                && is_in(&group.repartition_source_topics, repartitioned.len())
        }) {
            "has a copartition group that names a topic which it does not read"
        } else {
            continue;
        };
        return Err(invalid_topology(format!("Subtopology {:?} {problem}.", subtopology.subtopology_id)));
    }
    Ok(())
}

/// The position of a subtopology in a stored topology.
pub(super) fn position_of(topology: &Topology, subtopology_id: &str) -> Option<i32> {
    let found = topology.subtopologies.binary_search_by(|it| it.subtopology_id.as_str().cmp(subtopology_id));
    found.ok().map(|position| position as i32)
}

/// Tasks in their order, as the protocol lists them.
pub(super) fn task_ids<'a>(topology: &Topology, tasks: impl IntoIterator<Item = &'a Task>) -> Vec<TaskIds> {
    let tasks: Vec<Task> = tasks.into_iter().copied().collect();
    let by_subtopology = tasks.chunk_by(|a, b| a.0 == b.0).filter_map(|tasks| {
        Some(TaskIds {
            subtopology_id: topology.subtopologies.get(tasks[0].0 as usize)?.subtopology_id.clone(),
            partitions: tasks.iter().map(|(_, partition)| *partition).collect(),
        })
    });
    by_subtopology.collect()
}

/// The tasks that a member says it has. A task of an unknown subtopology gets the position -1.
pub(super) fn owned_tasks(topology: &Topology, active: &[TaskIds], standby: &[TaskIds]) -> TaskSets {
    let parse = |listed: &[TaskIds]| {
        let tasks = listed.iter().flat_map(|ids| {
            let position = position_of(topology, &ids.subtopology_id).unwrap_or(-1);
            ids.partitions.iter().map(move |partition| (position, *partition))
        });
        tasks.collect()
    };
    TaskSets { active: parse(active), standby: parse(standby) }
}
