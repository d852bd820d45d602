//! A member's side of the consumer rebalance protocol (KIP-848), in which ConsumerGroupHeartbeat joins,
//! reports the owned partitions, and leaves.
//!
//! Every heartbeat carries all fields, so every response carries the member's whole assignment.

use std::collections::BTreeSet;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions as OwnedTopic;
use kafka_protocol::messages::consumer_group_heartbeat_response::Assignment;

use super::member::GroupMember;
use super::{REBALANCE_TIMEOUT_MS, indexes_in};
use crate::protocol::{ErrorCode, text};
use crate::simulation::audit::BROKEN_GUARANTEE;
use crate::simulation::history::ConfirmedRevocation;
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PartitionId, partitions_of};
use crate::simulation::workload::now;

/// The member epoch with which a member leaves.
const LEAVE_EPOCH: i32 = -1;

impl GroupMember<'_> {
    /// Sends one heartbeat, and takes on the assignment in its response. The next heartbeat reports the
    /// partitions that were revoked.
    pub(super) async fn consumer_group_heartbeat(&mut self) -> Result<(), ErrorCode> {
        let request = self
            .heartbeat_request(self.epoch)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(APPEND_ONLY_TOPICS.into_iter().map(text).collect()))
            .with_topic_partitions(Some(self.owned_topics()));
        let reported_as_revoked = std::mem::take(&mut self.revoked);
        let sent_at = now();
        let response = match self.call_coordinator(1, &request, |response| response.error_code).await {
            Ok(response) => response,
            Err(code) if code.is_retriable() => return Err(code),
            Err(code) => {
                self.drop_assignment();
                return Err(code);
            }
        };
        let assignment = response.assignment.as_ref().expect("a full heartbeat gets the assignment");
        let assigned = self.partitions_in(assignment);
        self.revoked = self.assignment.difference(&assigned).copied().collect();

        // A late copy of an earlier heartbeat would tell the coordinator that the member lacks partitions
        // which it has been given since. So revocations are checked only while no request has gone astray.
        if response.member_epoch > self.epoch && !self.has_lost_coordinator {
            assert!(
                self.revoked.is_empty(),
                "{BROKEN_GUARANTEE}: {} got epoch {} before it had revoked {:?}",
                self.member_id,
                response.member_epoch,
                self.revoked
            );
            if !reported_as_revoked.is_empty() {
                let revocation = ConfirmedRevocation {
                    member_id: self.member_id.clone(),
                    epoch: self.epoch,
                    partitions: reported_as_revoked,
                    reported_at: sent_at,
                };
                self.update_history(|group| group.revocations.push(revocation));
            }
        }
        self.accept_assignment(response.member_epoch, assigned);
        self.fetch_missing_positions().await
    }

    pub(super) async fn leave_consumer_group(&mut self) -> Result<(), ErrorCode> {
        let request = self.heartbeat_request(LEAVE_EPOCH);
        self.call_coordinator(1, &request, |response| response.error_code).await.map(drop)
    }

    fn heartbeat_request(&self, member_epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(text(self.protocol.group_id()))
            .with_member_id(text(&self.member_id))
            .with_member_epoch(member_epoch)
    }

    /// Leaves out the topics of which the member owns nothing, because a joining member must send an empty
    /// list.
    fn owned_topics(&self) -> Vec<OwnedTopic> {
        let topics = APPEND_ONLY_TOPICS.into_iter().map(|topic| {
            OwnedTopic::default()
                .with_topic_id(self.state.topic_ids[topic].0)
                .with_partitions(indexes_in(topic, &self.assignment))
        });
        topics.filter(|topic| !topic.partitions.is_empty()).collect()
    }

    fn partitions_in(&self, assignment: &Assignment) -> BTreeSet<PartitionId> {
        let is_assigned = |partition: &PartitionId| {
            let topic_id = self.state.topic_ids[partition.topic].0;
            let mut topics = assignment.topic_partitions.iter();
            topics.any(|topic| topic.topic_id == topic_id && topic.partitions.contains(&partition.index))
        };
        partitions_of(&APPEND_ONLY_TOPICS).into_iter().filter(is_assigned).collect()
    }
}
