//! Finds coordinators, and commits offsets as the member of a group.

use std::ops::Range;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;

use super::broker::Cluster;
use super::link::Link;
use super::retry;
use super::topic::Topic;
use super::wire::text;

/// The key types of FindCoordinator.
#[derive(Debug, Clone, Copy)]
pub enum KeyType {
    Group = 0,
    Transaction = 1,
}

/// Connects to the coordinator of `key`. Returns `None` if there is none yet.
pub fn find_coordinator(cluster: &Cluster, key_type: KeyType, key: &str) -> Option<Link> {
    let request = FindCoordinatorRequest::default().with_key_type(key_type as i8).with_key(text(key));
    let response = Link::open(cluster.address()).call(3, &request);
    (response.error_code == 0).then(|| Link::open(([127, 0, 0, 1], response.port as u16).into()))
}

/// Connects to a group's coordinator, once that has loaded its groups.
pub fn group_coordinator(cluster: &Cluster, group: &str) -> Link {
    let request = OffsetFetchRequest::default().with_group_id(text(group)).with_topics(None);
    retry("the group has a coordinator", || {
        let mut link = find_coordinator(cluster, KeyType::Group, group)?;
        let response = link.call(7, &request);
        (response.error_code == 0).then_some(link)
    })
}

/// The only member of a classic group.
pub struct Member {
    group: GroupId,
    joined: JoinGroupResponse,
}

impl Member {
    pub fn join(link: &mut Link, group: &str) -> Self {
        let group: GroupId = text(group);
        let request = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(300_000)
            .with_rebalance_timeout_ms(300_000)
            .with_protocol_type(text("benchmark"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("any"))]);
        let joined = link.call(3, &request);
        let assignment = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
        let request = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_assignments(vec![assignment]);
        assert_eq!((joined.error_code, link.call(3, &request).error_code), (0, 0));
        Self { group, joined }
    }

    pub fn leave_and_delete(self, link: &mut Link) {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.joined.member_id);
        assert_eq!(link.call(2, &request).error_code, 0);
        assert_eq!(
            link.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![self.group])).results[0]
                .error_code,
            0
        );
    }

    pub fn committed(&self, link: &mut Link) -> Vec<i64> {
        let response =
            link.call(7, &OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None));
        response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.committed_offset).collect()
    }

    pub fn commit(&self, link: &mut Link, topic: &Topic, partitions: Range<i32>, offset: i64) {
        let partition = |index: i32| {
            OffsetCommitRequestPartition::default().with_partition_index(index).with_committed_offset(offset)
        };
        let offsets = OffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(partitions.map(partition).collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.joined.generation_id)
            .with_member_id(self.joined.member_id.clone())
            .with_topics(vec![offsets]);
        assert!(link.call(8, &request).topics[0].partitions.iter().all(|it| it.error_code == 0));
    }
}
