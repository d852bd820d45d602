//! Describes a streams group: to operators in StreamsGroupDescribe, and to its members as the partitions behind each
//! endpoint, by which they route interactive queries.

use std::collections::BTreeMap;

use super::topology::{inputs_of, task_ids};
use super::{MAX_INLINE_SIZE, Task, TaskSets, TopologyLayout};
use crate::group::shard::GroupShard;
use crate::group::state::{GroupMembers, StreamsGroup, StreamsGroupMember};
use crate::metadata::MetadataImage;
use crate::platform::off_workers_if;
use crate::protocol::declared::streams::{
    DescribedStreamsGroup, DescribedStreamsMember, DescribedSubtopology, DescribedTopology,
    EndpointPartitions, KeyValue, NamedPartitions, Subtopology, TaskAssignment, TaskOffset, TopicInfo,
};
use crate::protocol::{ApiError, ErrorCode};

impl GroupShard {
    /// Fills in all of a description that does not depend on the request.
    pub fn describe_streams_group(
        &self,
        image: &MetadataImage,
        group_id: &str,
    ) -> Result<DescribedStreamsGroup, ApiError> {
        let Some(GroupMembers::Streams(group)) = self.groups.get(group_id).map(|group| group.membership())
        else {
            let why = "There is no group of this id, or it is not a streams group.";
            return Err(ApiError::new(ErrorCode::GroupIdNotFound, why));
        };
        let layout = match &group.soft.layout {
            Some((_, layout)) => layout.clone(),
            None => group.stored_topology().layout(image).unwrap_or_default(),
        };
        let subtopologies = group.topology().subtopologies.iter().map(|it| describe_subtopology(it, &layout));
        Ok(DescribedStreamsGroup {
            group_id: group_id.into(),
            group_state: group.state_name().into(),
            group_epoch: group.epochs().group_epoch,
            assignment_epoch: group.epochs().assignment_epoch,
            topology: Some(Box::new(DescribedTopology {
                epoch: group.topology().epoch,
                subtopologies: Some(subtopologies.collect()),
            })),
            members: group.members().iter().map(|(id, member)| group.describe_member(id, member)).collect(),
            assignor_name: Some("sticky".into()),
            ..Default::default()
        })
    }
}

fn describe_subtopology(subtopology: &Subtopology, layout: &TopologyLayout) -> DescribedSubtopology {
    let sorted = |names: &[String]| {
        let mut names = names.to_vec();
        names.sort();
        names
    };
    let sized = |topics: &[TopicInfo]| {
        let mut topics = topics.to_vec();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        for topic in &mut topics {
            topic.partitions =
                layout.internal_partitions.get(&topic.name).copied().unwrap_or(topic.partitions);
        }
        topics
    };
    DescribedSubtopology {
        subtopology_id: subtopology.subtopology_id.clone(),
        source_topics: sorted(&subtopology.source_topics),
        repartition_sink_topics: sorted(&subtopology.repartition_sink_topics),
        state_changelog_topics: sized(&subtopology.state_changelog_topics),
        repartition_source_topics: sized(&subtopology.repartition_source_topics),
    }
}

impl StreamsGroup {
    fn describe_member(&self, member_id: &str, member: &StreamsGroupMember) -> DescribedStreamsMember {
        let StreamsGroupMember { metadata, current, soft } = member;
        let assignment = |tasks: &TaskSets| TaskAssignment {
            active_tasks: task_ids(self.topology(), &tasks.active),
            standby_tasks: task_ids(self.topology(), &tasks.standby),
            warmup_tasks: Vec::new(),
        };
        let [task_offsets, task_end_offsets] = soft.task_offsets.each_ref().map(|offsets| {
            let offsets = offsets.iter().map(|((position, partition), offset)| TaskOffset {
                subtopology_id: self.topology().subtopologies[*position as usize].subtopology_id.clone(),
                partition: *partition,
                offset: *offset,
            });
            offsets.collect()
        });
        DescribedStreamsMember {
            member_id: member_id.into(),
            member_epoch: current.member_epoch,
            instance_id: metadata.instance_id.clone(),
            rack_id: metadata.rack.clone(),
            client_id: metadata.client.id.clone(),
            client_host: metadata.client.host.clone(),
            topology_epoch: metadata.topology_epoch,
            process_id: metadata.process_id.clone(),
            user_endpoint: metadata.endpoint.clone(),
            client_tags: metadata
                .tags
                .iter()
                .map(|(key, value)| KeyValue { key: key.clone(), value: value.clone() })
                .collect(),
            task_offsets,
            task_end_offsets,
            assignment: assignment(&current.assigned()),
            target_assignment: self.target_of(member_id).map(assignment).unwrap_or_default(),
            is_classic: false,
        }
    }

    /// For each member that has an endpoint, the input partitions of its tasks.
    pub(super) fn partitions_by_endpoint(&self, image: &MetadataImage) -> Vec<EndpointPartitions> {
        let members =
            self.members().values().filter_map(|StreamsGroupMember { metadata, current, .. }| {
                Some(EndpointPartitions {
                    user_endpoint: metadata.endpoint.clone()?,
                    active_partitions: self.input_partitions(current.active.keys(), image),
                    standby_partitions: self.input_partitions(current.standby.iter(), image),
                })
            });
        off_workers_if(self.memory_bytes() > 4 * MAX_INLINE_SIZE * Self::TASK_BYTES, || members.collect())
    }

    fn input_partitions<'a>(
        &self,
        tasks: impl Iterator<Item = &'a Task>,
        image: &MetadataImage,
    ) -> Vec<NamedPartitions> {
        let mut by_topic = BTreeMap::<&str, Vec<i32>>::new();
        for (position, index) in tasks {
            let inputs =
                self.topology().subtopologies.get(*position as usize).into_iter().flat_map(inputs_of);
            for topic in inputs.filter(|topic| image.topic_with_partition(topic, *index).is_some()) {
                by_topic.entry(topic).or_default().push(*index);
            }
        }
        by_topic
            .into_iter()
            .map(|(topic, partitions)| NamedPartitions { topic: topic.into(), partitions })
            .collect()
    }
}
