//! A member's side of the classic rebalance protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
//!
//! Rebalancing is eager: the member gives up all of its partitions before it joins.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition as AssignedTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, JoinGroupRequest,
    JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};

use super::member::{GroupMember, JOIN_EPOCH};
use super::{REBALANCE_TIMEOUT_MS, indexes_in};
use crate::protocol::{ErrorCode, text};
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PartitionId, partitions_of};

const SESSION_TIMEOUT_MS: i32 = 4000;
/// The version of the subscriptions and assignments that are embedded in JoinGroup and SyncGroup.
const EMBEDDED_VERSION: i16 = 0;

impl GroupMember<'_> {
    /// Sends a heartbeat. If the member has no generation, or the heartbeat ends it, the member joins the
    /// next.
    pub(super) async fn heartbeat_or_rejoin(&mut self) -> Result<(), ErrorCode> {
        if self.epoch != JOIN_EPOCH {
            match self.heartbeat().await {
                Err(code) if !code.is_retriable() => self.drop_assignment(),
                result => return result,
            }
        }
        let result = self.rejoin().await;
        if result.is_err() {
            self.drop_assignment();
        }
        if result == Err(ErrorCode::UnknownMemberId) {
            self.member_id.clear();
        }
        result
    }

    async fn heartbeat(&mut self) -> Result<(), ErrorCode> {
        let request = HeartbeatRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_member_id(text(&self.member_id))
            .with_generation_id(self.epoch);
        self.call_coordinator(3, &request, |response| response.error_code).await.map(drop)
    }

    /// Joins, syncs and reads the committed offsets, all at one broker. A generation is stored only when its
    /// leader syncs, so two coordinators can each form one with the same number, and their responses must not
    /// be mixed.
    async fn rejoin(&mut self) -> Result<(), ErrorCode> {
        let joined = self.join().await?;
        let request = SyncGroupRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_member_id(text(&self.member_id))
            .with_generation_id(joined.generation_id)
            .with_assignments(assign(&joined));
        let synced = self.call_coordinator(3, &request, |response| response.error_code).await?;
        self.accept_assignment(joined.generation_id, decode_assignment(synced.assignment));
        self.fetch_missing_positions().await
    }

    async fn join(&mut self) -> Result<JoinGroupResponse, ErrorCode> {
        let topics: Vec<StrBytes> = APPEND_ONLY_TOPICS.into_iter().map(text).collect();
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("shuffled"))
            .with_metadata(encode_embedded(&ConsumerProtocolSubscription::default().with_topics(topics)));
        let mut request = JoinGroupRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        // A first join gets only a member id, with which the member joins again (KIP-394).
        let member_id_required = ErrorCode::MemberIdRequired.code();
        let other_error = |response: &JoinGroupResponse| {
            if response.error_code == member_id_required { 0 } else { response.error_code }
        };
        loop {
            request.member_id = text(&self.member_id);
            let response = self.call_coordinator(5, &request, other_error).await?;
            self.member_id = response.member_id.as_str().to_owned();
            if response.error_code != member_id_required {
                return Ok(response);
            }
        }
    }

    pub(super) async fn leave_classic_group(&mut self) -> Result<(), ErrorCode> {
        let request = LeaveGroupRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_member_id(text(&self.member_id));
        self.call_coordinator(2, &request, |response| response.error_code).await.map(drop)
    }
}

/// Deals the partitions out in random order, so that two assignments for one generation would conflict. Only
/// the group's leader is told the members, so for any other member the result is empty.
fn assign(joined: &JoinGroupResponse) -> Vec<SyncGroupRequestAssignment> {
    let mut partitions = partitions_of(&APPEND_ONLY_TOPICS);
    fastrand::shuffle(&mut partitions);
    let mut assignments = Vec::new();
    for (rank, member) in joined.members.iter().enumerate() {
        let share: BTreeSet<_> =
            partitions.iter().copied().skip(rank).step_by(joined.members.len()).collect();
        let assignment = SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(encode_assignment(&share));
        assignments.push(assignment);
    }
    assignments
}

fn encode_embedded(message: &impl Encodable) -> Bytes {
    let mut bytes = EMBEDDED_VERSION.to_be_bytes().to_vec();
    message.encode(&mut bytes, EMBEDDED_VERSION).unwrap();
    bytes.into()
}

fn encode_assignment(partitions: &BTreeSet<PartitionId>) -> Bytes {
    let topics = APPEND_ONLY_TOPICS.map(|topic| {
        AssignedTopic::default().with_topic(text(topic)).with_partitions(indexes_in(topic, partitions))
    });
    encode_embedded(&ConsumerProtocolAssignment::default().with_assigned_partitions(topics.to_vec()))
}

/// A member that the group's leader left out gets no bytes at all.
fn decode_assignment(mut bytes: Bytes) -> BTreeSet<PartitionId> {
    if bytes.is_empty() {
        return BTreeSet::new();
    }
    let version = bytes.get_i16();
    let topics = ConsumerProtocolAssignment::decode(&mut bytes, version).unwrap().assigned_partitions;
    let is_assigned = |partition: &PartitionId| {
        topics
            .iter()
            .any(|it| it.topic.as_str() == partition.topic && it.partitions.contains(&partition.index))
    };
    partitions_of(&APPEND_ONLY_TOPICS).into_iter().filter(is_assigned).collect()
}
