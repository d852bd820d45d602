//! Membership of a classic consumer group, for `ottla consume --group`.
//!
//! The member offers only the range assignor, which every Kafka client supports. It has no background task,
//! so it sends heartbeats only when its owner calls for them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use tokio::time::Instant;

use super::groups::{check_group_error, read_assignment};
use super::{ClientError, ClientResult, ClusterClient, Offsets, PartitionKey, topic_name};
use crate::protocol::wire::{self, Reader};
use crate::protocol::{ErrorCode, text};

const SESSION_TIMEOUT_MS: i32 = 45_000;
/// How long to wait for a JoinGroup or SyncGroup response. The other members may take up to their
/// `max.poll.interval.ms` to rejoin, which is 300 seconds by default in Kafka's Java client.
const JOIN_TIMEOUT: Duration = Duration::from_secs(310);
const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);

/// This process's membership of one group.
#[derive(Debug)]
pub struct GroupMembership<'a> {
    cluster: &'a ClusterClient,
    pub group: &'a str,
    /// The member id. Empty until the coordinator assigns one.
    member_id: String,
    generation: i32,
    /// When the last heartbeat was sent, or the last rebalance finished.
    last_heartbeat_at: Instant,
}

/// Whether the member must join again.
fn must_rejoin(error: &ClientError) -> bool {
    matches!(
        error.code,
        Some(
            ErrorCode::RebalanceInProgress
                | ErrorCode::IllegalGeneration
                | ErrorCode::UnknownMemberId
                | ErrorCode::MemberIdRequired
        )
    )
}

impl<'a> GroupMembership<'a> {
    pub fn new(cluster: &'a ClusterClient, group: &'a str) -> Self {
        Self { cluster, group, member_id: String::new(), generation: -1, last_heartbeat_at: Instant::now() }
    }

    /// Joins or rejoins the group, subscribed to `topics`. Returns the partitions assigned to this member.
    pub async fn join(&mut self, topics: &[&str]) -> ClientResult<Vec<PartitionKey>> {
        let cluster = self.cluster;
        loop {
            match cluster.retry_whole_attempts(async || self.join_once(topics).await).await {
                Err(error) if error.code == Some(ErrorCode::UnknownMemberId) => self.member_id.clear(),
                Err(error) if must_rejoin(&error) => {}
                joined => return joined,
            }
        }
    }

    async fn join_once(&mut self, topics: &[&str]) -> ClientResult<Vec<PartitionKey>> {
        let coordinator = self.cluster.find_coordinator(self.group).await?;
        let subscription = wire::encode(false, |writer| {
            _ = writer.i16(0).array(topics, |writer, topic| writer.str(topic)).length(None)
        });
        let request = JoinGroupRequest::default()
            .with_group_id(text(self.group))
            .with_member_id(text(&self.member_id))
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![
                JoinGroupRequestProtocol::default()
                    .with_name("range".into())
                    .with_metadata(subscription.into()),
            ]);
        let joined = self.cluster.call_listed_with_timeout(&coordinator, &request, JOIN_TIMEOUT).await?;
        if !joined.member_id.is_empty() {
            self.member_id = joined.member_id.to_string();
        }
        check_group_error(joined.error_code, self.group)?;
        self.generation = joined.generation_id;
        let request = SyncGroupRequest::default()
            .with_group_id(text(self.group))
            .with_member_id(text(&self.member_id))
            .with_generation_id(self.generation);
        let request = request.with_assignments(self.assign(joined.members).await?);
        let synced = self.cluster.call_listed_with_timeout(&coordinator, &request, JOIN_TIMEOUT).await?;
        check_group_error(synced.error_code, self.group)?;
        self.last_heartbeat_at = Instant::now();
        Ok(read_assignment(&synced.assignment).unwrap_or_default())
    }

    /// Computes the range assignment for the SyncGroup request. The coordinator lists the members only to the
    /// group leader, so for any other member `members` and the result are empty.
    async fn assign(
        &self,
        mut members: Vec<JoinGroupResponseMember>,
    ) -> ClientResult<Vec<SyncGroupRequestAssignment>> {
        members.sort_by(|a, b| a.member_id.cmp(&b.member_id));
        let topics_of = |member: &JoinGroupResponseMember| -> BTreeSet<String> {
            let reader = &mut Reader::new(&member.metadata);
            reader.i16().and_then(|_version| reader.array(Reader::string)).unwrap_or_default()
        };
        let subscriptions: Vec<_> = members.iter().map(topics_of).collect();
        let names: Vec<_> =
            subscriptions.iter().flatten().map(String::as_str).collect::<BTreeSet<_>>().into_iter().collect();
        let mut ranges_by_member = vec![BTreeMap::new(); members.len()];
        let metadata = self.cluster.metadata(Some(&names), false).await?;
        for topic in &metadata.topics {
            let subscribers: Vec<_> = (0..members.len())
                .filter(|member| subscriptions[*member].contains(topic_name(topic)))
                .collect();
            let range_start =
                |rank: usize| (topic.partitions.len() * rank).div_ceil(subscribers.len()) as i32;
            for (rank, member) in subscribers.iter().enumerate() {
                ranges_by_member[*member].insert(topic_name(topic), range_start(rank)..range_start(rank + 1));
            }
        }
        let assignments = members.iter().zip(ranges_by_member).map(|(member, ranges)| {
            let bytes = wire::encode(false, |writer| {
                writer
                    .i16(0)
                    .array(ranges, |writer, (topic, indexes)| {
                        writer.str(topic).array(indexes, |writer, index| writer.i32(index))
                    })
                    .length(None);
            });
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(bytes.into())
        });
        Ok(assignments.collect())
    }

    /// Sends a heartbeat if one is due. Returns false if the member must rejoin the group.
    pub async fn heartbeat_if_due(&mut self) -> ClientResult<bool> {
        if self.last_heartbeat_at.elapsed() < HEARTBEAT_INTERVAL {
            return Ok(true);
        }
        self.last_heartbeat_at = Instant::now();
        let request = HeartbeatRequest::default()
            .with_group_id(text(self.group))
            .with_member_id(text(&self.member_id))
            .with_generation_id(self.generation);
        let heartbeat = async || {
            check_group_error(
                self.cluster
                    .call_listed(&self.cluster.find_coordinator(self.group).await?, &request)
                    .await?
                    .error_code,
                self.group,
            )
        };
        is_still_member(self.cluster.retry(heartbeat).await)
    }

    /// Commits offsets. Returns false if the member must rejoin the group: the commit was then rejected, and
    /// the partitions' next owners will read the same records again.
    pub async fn commit(&self, offsets: &Offsets) -> ClientResult<bool> {
        is_still_member(
            self.cluster.commit_offsets(self.group, Some((&self.member_id, self.generation)), offsets).await,
        )
    }

    /// Leaves the group. Errors are ignored, because the coordinator removes the member anyway when its
    /// session times out.
    pub async fn leave(self) {
        let identity = MemberIdentity::default().with_member_id(text(&self.member_id));
        let request =
            LeaveGroupRequest::default().with_group_id(text(self.group)).with_members(vec![identity]);
        if !self.member_id.is_empty()
            && let Ok(coordinator) = self.cluster.find_coordinator(self.group).await
        {
            let _ = self.cluster.call_listed(&coordinator, &request).await;
        }
    }
}

/// Maps success to true, and an error that calls for rejoining to false. Other errors are returned.
fn is_still_member(outcome: ClientResult<()>) -> ClientResult<bool> {
    outcome.map(|()| true).or_else(|error| if must_rejoin(&error) { Ok(false) } else { Err(error) })
}
