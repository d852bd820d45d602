//! Admin requests for groups: listing, describing and deleting them, and reading and committing their
//! offsets.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;

use super::versions::ClientRequest;
use super::{ClientResult, ClusterClient, Offsets, PartitionKey, check_error_code, group_by_topic};
use crate::config::Address;
use crate::group::{LAST_REBALANCE_TAG, LastRebalance};
use crate::protocol::wire::{Malformed, Reader};
use crate::protocol::{ErrorCode, Wire, text};

/// A group of any type, as its coordinator describes it.
#[derive(Debug)]
pub struct GroupDescription {
    /// The group's type: `classic`, `consumer` for the KIP-848 protocol, `share` or `streams`.
    pub group_type: &'static str,
    pub state: String,
    /// The assignor's name. It is empty for a classic group that has no members.
    pub assignor: String,
    pub members: Vec<MemberDescription>,
    /// Whether the members are consumers. The assignments of other members cannot be read, and are empty.
    pub has_readable_assignments: bool,
    /// `None` if the coordinator has seen no rebalance of the group, or is Apache Kafka.
    pub last_rebalance: Option<LastRebalance>,
}

/// One member of a group, with its assigned partitions.
#[derive(Debug)]
pub struct MemberDescription {
    pub id: String,
    pub client_id: String,
    pub host: String,
    pub assignment: Vec<PartitionKey>,
    /// Only a member of a streams group has these.
    pub tasks: Option<MemberTasks>,
}

/// The tasks of a streams group's member, named as Kafka Streams names them: `0_3` is partition 3 of
/// subtopology 0.
#[derive(Debug)]
pub struct MemberTasks {
    pub active: Vec<String>,
    pub standby: Vec<String>,
}

/// Gives `None` for the errors that mean "no such group of this type", also from a broker that lacks the type.
pub(super) fn unless_absent(
    described: ClientResult<GroupDescription>,
) -> ClientResult<Option<GroupDescription>> {
    match described {
        Err(error)
            if matches!(error.code, Some(ErrorCode::GroupIdNotFound | ErrorCode::UnsupportedVersion)) =>
        {
            Ok(None)
        }
        described => described.map(Some),
    }
}

/// Decodes a classic consumer's assignment (ConsumerProtocolAssignment), and ignores its user data.
pub(super) fn read_assignment(bytes: &[u8]) -> Result<Vec<PartitionKey>, Malformed> {
    let reader = &mut Reader::new(bytes);
    let topics: Vec<(String, Vec<i32>)> =
        reader.i16().and_then(|_version| reader.array(|it| Ok((it.string()?, it.array(Reader::i32)?))))?;
    Ok(topics
        .iter()
        .flat_map(|(topic, indexes)| indexes.iter().map(|index| (topic.clone(), *index)))
        .collect())
}

fn read_last_rebalance(tagged_fields: &BTreeMap<i32, Bytes>) -> Option<LastRebalance> {
    LastRebalance::from_wire(tagged_fields.get(&LAST_REBALANCE_TAG)?).ok()
}

pub(super) fn check_group_error(code: i16, group: &str) -> ClientResult<()> {
    check_error_code(code, None, format_args!("group {group:?}"))
}

impl ClusterClient {
    /// Finds the group's coordinator, in one attempt.
    pub(super) async fn find_coordinator(&self, group: &str) -> ClientResult<Address> {
        self.find_coordinator_node(group).await.map(|(_, address)| address)
    }

    /// As [`Self::find_coordinator`], with the coordinator's broker id.
    pub async fn find_coordinator_node(&self, group: &str) -> ClientResult<(i32, Address)> {
        let response = self.call_any(&FindCoordinatorRequest::default().with_key(text(group))).await?;
        // The message says why `__consumer_offsets` cannot be created, if that is the cause.
        check_error_code(
            response.error_code,
            response.error_message.as_ref(),
            format_args!("group {group:?}"),
        )
        .map(|()| {
            (response.node_id.0, Address { host: response.host.to_string(), port: response.port as u16 })
        })
    }

    /// Sends `request` to the group's coordinator and passes the response to `read`. After a retriable error,
    /// from the request or from `read`, it finds the coordinator again and retries.
    pub(super) async fn send_to_coordinator<R: ClientRequest, T>(
        &self,
        group: &str,
        request: &R,
        read: impl Fn(R::Response) -> ClientResult<T>,
    ) -> ClientResult<T> {
        self.retry(async || read(self.call_listed(&self.find_coordinator(group).await?, request).await?))
            .await
    }

    /// Lists the groups of every broker, sorted by group id.
    pub async fn list_groups(&self) -> ClientResult<Vec<list_groups_response::ListedGroup>> {
        let list = async || {
            let mut groups = Vec::new();
            for broker in self.metadata(Some(&[]), false).await?.brokers {
                let listed = self.call_broker(broker.node_id.0, &ListGroupsRequest::default()).await?;
                check_error_code(listed.error_code, None, "listing groups")?;
                groups.extend(listed.groups);
            }
            groups.sort_by(|a, b| a.group_id.cmp(&b.group_id));
            Ok(groups)
        };
        self.retry(list).await
    }

    /// Describes a group of any type. Returns `None` if the group does not exist.
    pub async fn describe_group(&self, group: &str) -> ClientResult<Option<GroupDescription>> {
        if let Some(described) = self.describe_consumer_group(group).await? {
            return Ok(Some(described));
        }
        match self.describe_share_group(group).await? {
            None => self.describe_streams_group(group).await,
            described => Ok(described),
        }
    }

    /// Describes a classic or a KIP-848 group. Returns `None` if there is no such group.
    pub async fn describe_consumer_group(&self, group: &str) -> ClientResult<Option<GroupDescription>> {
        let request = ConsumerGroupDescribeRequest::default()
            .with_group_ids(vec![text(group)])
            .with_unknown_tagged_field(LAST_REBALANCE_TAG, Bytes::new());
        let described = self.send_to_coordinator(group, &request, |mut response| {
            let description = response.groups.pop().unwrap_or_default();
            check_group_error(description.error_code, group)?;
            let members = description.members.into_iter().map(|member| {
                let topics = member.assignment.topic_partitions.iter();
                let assignment = topics
                    .flat_map(|topic| {
                        topic.partitions.iter().map(|index| (topic.topic_name.to_string(), *index))
                    })
                    .collect();
                MemberDescription {
                    id: member.member_id.to_string(),
                    client_id: member.client_id.to_string(),
                    host: member.client_host.to_string(),
                    assignment,
                    tasks: None,
                }
            });
            Ok(GroupDescription {
                group_type: "consumer",
                assignor: description.assignor_name.to_string(),
                state: description.group_state.to_string(),
                members: members.collect(),
                has_readable_assignments: true,
                last_rebalance: read_last_rebalance(&description.unknown_tagged_fields),
            })
        });
        if let Some(described) = unless_absent(described.await)? {
            return Ok(Some(described));
        }
        // The group does not use the KIP-848 protocol, or the broker lacks that API. Try it as a classic
        // group.
        let request = DescribeGroupsRequest::default()
            .with_groups(vec![text(group)])
            .with_unknown_tagged_field(LAST_REBALANCE_TAG, Bytes::new());
        let classic = self.send_to_coordinator(group, &request, |mut response| {
            let description = response.groups.pop().unwrap_or_default();
            check_group_error(description.error_code, group)?;
            let members = description.members.iter().map(|member| {
                let assignment = read_assignment(&member.member_assignment)
                    .ok()
                    .filter(|_| &*description.protocol_type == "consumer")
                    .unwrap_or_default();
                MemberDescription {
                    id: member.member_id.to_string(),
                    client_id: member.client_id.to_string(),
                    host: member.client_host.to_string(),
                    assignment,
                    tasks: None,
                }
            });
            Ok((&*description.group_state != "Dead").then(|| GroupDescription {
                group_type: "classic",
                assignor: description.protocol_data.to_string(),
                state: description.group_state.to_string(),
                members: members.collect(),
                has_readable_assignments: &*description.protocol_type == "consumer",
                last_rebalance: read_last_rebalance(&description.unknown_tagged_fields),
            }))
        });
        classic.await
    }

    /// Returns all of the group's committed offsets. With `require_stable`, it retries while an open
    /// transaction has pending offsets for the group (KIP-447).
    pub async fn committed_offsets(&self, group: &str, require_stable: bool) -> ClientResult<Offsets> {
        let request = OffsetFetchRequest::default()
            .with_group_id(text(group))
            .with_topics(None)
            .with_require_stable(require_stable);
        let committed = self.send_to_coordinator(group, &request, |response| {
            check_group_error(response.error_code, group)?;
            let mut offsets = Offsets::new();
            for (topic, partition) in response
                .topics
                .iter()
                .flat_map(|topic| topic.partitions.iter().map(move |partition| (topic, partition)))
            {
                check_group_error(partition.error_code, group)?;
                offsets.extend((partition.committed_offset >= 0).then(|| {
                    ((topic.name.to_string(), partition.partition_index), partition.committed_offset)
                }));
            }
            Ok(offsets)
        });
        committed.await
    }

    /// Commits offsets. `member` is the committer's member id and generation. With `None`, the coordinator
    /// accepts the commit only if the group has no members.
    pub async fn commit_offsets(
        &self,
        group: &str,
        member: Option<(&str, i32)>,
        offsets: &Offsets,
    ) -> ClientResult<()> {
        let topics = group_by_topic(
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
        let check_partitions = |response: OffsetCommitResponse| {
            response
                .topics
                .iter()
                .flat_map(|topic| &topic.partitions)
                .try_for_each(|partition| check_group_error(partition.error_code, group))
        };
        self.send_to_coordinator(group, &request.with_topics(topics), check_partitions).await
    }

    pub async fn delete_group(&self, group: &str) -> ClientResult<()> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![text(group)]);
        self.send_to_coordinator(group, &request, |response| {
            response.results.iter().try_for_each(|it| check_group_error(it.error_code, group))
        })
        .await
    }
}
