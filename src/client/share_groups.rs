//! Admin requests for share groups (KIP-932): describing them, and reading and resetting their start offsets.

use kafka_protocol::messages::alter_share_group_offsets_request::{
    AlterShareGroupOffsetsRequestPartition, AlterShareGroupOffsetsRequestTopic,
};
use kafka_protocol::messages::{AlterShareGroupOffsetsRequest, ShareGroupDescribeRequest};

use super::groups::{MemberDescription, check_group_error, unless_absent};
use super::{ClientResult, ClusterClient, GroupDescription, Offsets, check_error_code, group_by_topic};
use crate::protocol::declared::share::{DescribeShareGroupOffsetsRequest, OffsetsOfGroup};
use crate::protocol::text;

/// How far a share group is in the partitions that it has fetched from.
#[derive(Debug, Default)]
pub struct ShareProgress {
    /// Every record before its partition's start offset is finished.
    pub start_offsets: Offsets,
    /// How many records are not finished. A partition is missing if the coordinator does not know.
    pub lags: Offsets,
}

impl ClusterClient {
    /// Returns `None` if there is no such share group.
    pub(super) async fn describe_share_group(&self, group: &str) -> ClientResult<Option<GroupDescription>> {
        let request = ShareGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
        let described = self.send_to_coordinator(group, &request, |mut response| {
            let description = response.groups.pop().unwrap_or_default();
            check_group_error(description.error_code, group)?;
            let members = description.members.iter().map(|member| {
                let topics = member.assignment.topic_partitions.iter();
                let assignment = topics
                    .flat_map(|it| it.partitions.iter().map(|index| (it.topic_name.to_string(), *index)));
                MemberDescription {
                    id: member.member_id.to_string(),
                    client_id: member.client_id.to_string(),
                    host: member.client_host.to_string(),
                    assignment: assignment.collect(),
                    tasks: None,
                }
            });
            Ok(GroupDescription {
                group_type: "share",
                assignor: description.assignor_name.to_string(),
                state: description.group_state.to_string(),
                members: members.collect(),
                has_readable_assignments: true,
                last_rebalance: None,
            })
        });
        unless_absent(described.await)
    }

    pub async fn share_progress(&self, group: &str) -> ClientResult<ShareProgress> {
        let groups = vec![OffsetsOfGroup { group_id: group.into(), topics: None }];
        self.send_to_coordinator(group, &DescribeShareGroupOffsetsRequest { groups }, |mut response| {
            let described = response.groups.pop().unwrap_or_default();
            check_group_error(described.error_code, group)?;
            let mut progress = ShareProgress::default();
            for topic in &described.topics {
                for partition in &topic.partitions {
                    check_group_error(partition.error_code, group)?;
                    let key = (topic.topic_name.clone(), partition.partition_index);
                    progress.lags.extend((partition.lag >= 0).then(|| (key.clone(), partition.lag)));
                    progress
                        .start_offsets
                        .extend((partition.start_offset >= 0).then_some((key, partition.start_offset)));
                }
            }
            Ok(progress)
        })
        .await
    }

    /// Sets the start offsets of a share group that has no members, and creates the group if there is none.
    pub async fn reset_share_offsets(&self, group: &str, offsets: &Offsets) -> ClientResult<()> {
        let topics = group_by_topic(
            offsets,
            |index, offset| {
                AlterShareGroupOffsetsRequestPartition::default()
                    .with_partition_index(index)
                    .with_start_offset(*offset)
            },
            |name, partitions| {
                AlterShareGroupOffsetsRequestTopic::default()
                    .with_topic_name(name)
                    .with_partitions(partitions)
            },
        );
        let request = AlterShareGroupOffsetsRequest::default().with_group_id(text(group)).with_topics(topics);
        self.send_to_coordinator(group, &request, |response| {
            check_error_code(
                response.error_code,
                response.error_message.as_ref(),
                format_args!("group {group:?}"),
            )?;
            response.responses.iter().try_for_each(|topic| {
                let subject = format_args!("topic {:?}", topic.topic_name.as_str());
                topic.partitions.iter().try_for_each(|it| check_error_code(it.error_code, None, subject))
            })
        })
        .await
    }
}
