//! Groups from the outside: their members and their committed offsets.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::versions::Spoken;
use super::{ClientResult, Cluster, Offsets, Partition, check, per_topic};
use crate::config::Address;
use crate::protocol::wire::{Malformed, Reader};
use crate::protocol::{ErrorCode, text};

#[derive(Debug)]
pub struct GroupDescription {
    pub kind: &'static str,
    pub state: String,
    pub members: Vec<MemberDescription>,
}

#[derive(Debug)]
pub struct MemberDescription {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<Partition>,
}

pub(super) fn read_assignment(bytes: &[u8]) -> Result<Vec<Partition>, Malformed> {
    let reader = &mut Reader::new(bytes);
    let topics: Vec<(String, Vec<i32>)> =
        reader.i16().and_then(|_version| reader.array(|it| Ok((it.string()?, it.array(Reader::i32)?))))?;
    Ok(topics
        .iter()
        .flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)))
        .collect())
}

pub(super) fn check_group(code: i16, group: &str) -> ClientResult<()> {
    check(code, None, format_args!("group {group:?}"))
}

impl Cluster {
    pub(super) async fn coordinator(&self, group: &str) -> ClientResult<Address> {
        let found = self.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        check_group(found.error_code, group)
            .map(|()| Address { host: found.host.to_string(), port: found.port as u16 })
    }

    /// Asks a group's coordinator until `read` takes the answer.
    async fn ask_coordinator<R: Spoken, T>(
        &self,
        group: &str,
        request: &R,
        read: impl Fn(R::Response) -> ClientResult<T>,
    ) -> ClientResult<T> {
        self.retry(async || read(self.call(&self.coordinator(group).await?, request).await?)).await
    }

    pub async fn list_groups(&self) -> ClientResult<Vec<list_groups_response::ListedGroup>> {
        let list = async || {
            let mut groups = Vec::new();
            for broker in self.metadata(Some(&[]), false).await?.brokers {
                let listed = self.call_broker(broker.node_id.0, &ListGroupsRequest::default()).await?;
                check(listed.error_code, None, "listing groups")?;
                groups.extend(listed.groups);
            }
            groups.sort_by(|a, b| a.group_id.cmp(&b.group_id));
            Ok(groups)
        };
        self.retry(list).await
    }

    /// `None` if there is no such group.
    pub async fn describe_group(&self, group: &str) -> ClientResult<Option<GroupDescription>> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group)]);
        let described = self.ask_coordinator(group, &request, |mut answer| {
            let found = answer.groups.pop().unwrap_or_default();
            check_group(found.error_code, group)?;
            let members = found.members.into_iter().map(|it| {
                let topics = it.assignment.topic_partitions.iter();
                let assignment = topics
                    .flat_map(|topic| {
                        topic.partitions.iter().map(|index| (topic.topic_name.to_string(), *index))
                    })
                    .collect();
                MemberDescription {
                    id: it.member_id.to_string(),
                    client_id: it.client_id.to_string(),
                    host: it.client_host.to_string(),
                    assignment,
                }
            });
            Ok(GroupDescription {
                kind: "consumer",
                state: found.group_state.to_string(),
                members: members.collect(),
            })
        });
        match described.await {
            Err(error)
                if matches!(error.code, Some(ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion)) => {
            }
            described => return described.map(Some),
        }
        let request = DescribeGroupsRequest::default().with_groups(vec![text(group)]);
        let classic = self.ask_coordinator(group, &request, |mut answer| {
            let found = answer.groups.pop().unwrap_or_default();
            check_group(found.error_code, group)?;
            let members = found.members.iter().map(|it| {
                let assignment = read_assignment(&it.member_assignment)
                    .ok()
                    .filter(|_| &*found.protocol_type == "consumer")
                    .unwrap_or_default();
                MemberDescription {
                    id: it.member_id.to_string(),
                    client_id: it.client_id.to_string(),
                    host: it.client_host.to_string(),
                    assignment,
                }
            });
            Ok((&*found.group_state != "Dead").then(|| GroupDescription {
                kind: "classic",
                state: found.group_state.to_string(),
                members: members.collect(),
            }))
        });
        classic.await
    }

    /// With `is_stable`, it waits for transactions that would change them.
    pub async fn committed(&self, group: &str, is_stable: bool) -> ClientResult<Offsets> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics(None)
            .with_require_stable(is_stable);
        let committed = self.ask_coordinator(group, &request, |answer| {
            check_group(answer.error_code, group)?;
            let mut offsets = Offsets::new();
            for (topic, it) in
                answer.topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)))
            {
                check_group(it.error_code, group)?;
                offsets.extend(
                    (it.committed_offset >= 0)
                        .then(|| ((topic.name.to_string(), it.partition_index), it.committed_offset)),
                );
            }
            Ok(offsets)
        });
        committed.await
    }

    /// `member` is its id and generation, for a group that has members.
    pub async fn commit(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
        offsets: &Offsets,
    ) -> ClientResult<()> {
        let topics = per_topic(
            offsets,
            |index, offset| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(index)
                    .with_committed_offset(*offset)
            },
            |name, partitions| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
            },
        );
        let (id, generation) = member.unwrap_or(("", -1));
        let request = OffsetCommitRequest::default()
            .with_group_id(text(group))
            .with_member_id(text(id))
            .with_generation_id_or_member_epoch(generation);
        let all_taken = |answer: OffsetCommitResponse| {
            answer
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .try_for_each(|it| check_group(it.error_code, group))
        };
        self.ask_coordinator(group, &request.with_topics(topics), all_taken).await
    }

    pub async fn delete_group(&self, group: &str) -> ClientResult<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
        self.ask_coordinator(group, &request, |answer| {
            answer.results.iter().try_for_each(|it| check_group(it.error_code, group))
        })
        .await
    }
}
