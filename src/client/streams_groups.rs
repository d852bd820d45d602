//! Describes a streams group (KIP-1071). Its offsets are read and committed as those of any consumer group.

use std::collections::HashMap;

use super::groups::{MemberDescription, MemberTasks, check_group_error, unless_absent};
use super::{ClientResult, ClusterClient, GroupDescription};
use crate::protocol::declared::streams::{DescribedStreamsGroup, StreamsGroupDescribeRequest, TaskIds};

impl ClusterClient {
    /// Returns `None` if there is no such streams group.
    pub(super) async fn describe_streams_group(&self, group: &str) -> ClientResult<Option<GroupDescription>> {
        let request = StreamsGroupDescribeRequest { group_ids: vec![group.into()], ..Default::default() };
        let described = self.send_to_coordinator(group, &request, |mut response| {
            let described = response.groups.pop().unwrap_or_default();
            check_group_error(described.error_code, group).map(|()| read_description(described))
        });
        unless_absent(described.await)
    }
}

/// A member's assignment is the partitions that its active tasks read.
fn read_description(group: DescribedStreamsGroup) -> GroupDescription {
    let mut sources = HashMap::new();
    for part in group.topology.and_then(|topology| topology.subtopologies).unwrap_or_default() {
        let repartitioned = part.repartition_source_topics.into_iter().map(|topic| topic.name);
        sources
            .insert(part.subtopology_id, Vec::from_iter(part.source_topics.into_iter().chain(repartitioned)));
    }
    let members = group.members.into_iter().map(|member| {
        let mut assignment = Vec::new();
        for tasks in &member.assignment.active_tasks {
            for topic in sources.get(&tasks.subtopology_id).into_iter().flatten() {
                assignment.extend(tasks.partitions.iter().map(|index| (topic.clone(), *index)));
            }
        }
        let active = task_names(&member.assignment.active_tasks);
        let tasks = Some(MemberTasks { active, standby: task_names(&member.assignment.standby_tasks) });
        MemberDescription {
            id: member.member_id,
            client_id: member.client_id,
            host: member.client_host,
            assignment,
            tasks,
        }
    });
    GroupDescription {
        group_type: "streams",
        state: group.group_state,
        assignor: group.assignor_name.unwrap_or_default(),
        members: members.collect(),
        has_readable_assignments: true,
        last_rebalance: None,
    }
}

fn task_names(tasks: &[TaskIds]) -> Vec<String> {
    let names = tasks
        .iter()
        .flat_map(|it| it.partitions.iter().map(|index| format!("{}_{index}", it.subtopology_id)));
    names.collect()
}
