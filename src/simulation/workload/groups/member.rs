//! The life of one group member, under either protocol: it heartbeats, fetches its partitions and commits,
//! and in the end it leaves or crashes.
//!
//! The member sends one request at a time. It keeps its partitions while it cannot reach the coordinator,
//! however long that lasts, so some of its commits come from an old epoch and must be rejected.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::{JoinGroupRequest, SyncGroupRequest};
use kafka_protocol::protocol::Request;
use tokio::time::{Instant, sleep};

use super::REBALANCE_TIMEOUT_MS;
use crate::protocol::ErrorCode;
use crate::simulation::client::{CoordinatorKey, SimClient, to_result};
use crate::simulation::history::{GroupHistory, GroupProtocol, ReceivedAssignment};
use crate::simulation::topics::PartitionId;
use crate::simulation::workload::{WorkloadState, now};
use crate::types::Offset;

/// The epoch of a member that has to join. Generations and member epochs both begin at 1.
pub(super) const JOIN_EPOCH: i32 = 0;
/// JoinGroup and SyncGroup wait for the other members, for up to the rebalance timeout.
const REBALANCE_REQUEST_TIMEOUT: Duration = Duration::from_millis(REBALANCE_TIMEOUT_MS as u64 + 1000);

pub(super) struct GroupMember<'a> {
    pub state: &'a WorkloadState,
    client: &'a mut SimClient,
    pub protocol: GroupProtocol,
    /// The broker that sent the last response. A retriable error clears it.
    coordinator: Option<i32>,
    /// Whether any request to the coordinator has timed out or got a retriable error. Until then, one broker
    /// has handled all of this member's requests in order, and the member has seen every response.
    pub has_lost_coordinator: bool,
    /// Empty until the coordinator has issued one, under the classic protocol.
    pub member_id: String,
    /// The generation or the member epoch of the current assignment, or [`JOIN_EPOCH`].
    pub epoch: i32,
    pub assignment: BTreeSet<PartitionId>,
    /// The next offset to fetch, for each assigned partition whose committed offset the member has read.
    pub positions: BTreeMap<PartitionId, Offset>,
    /// The partitions that the member has given up since its last ConsumerGroupHeartbeat request.
    pub revoked: BTreeSet<PartitionId>,
}

impl<'a> GroupMember<'a> {
    pub fn new(state: &'a WorkloadState, client: &'a mut SimClient, protocol: GroupProtocol) -> Self {
        let member_id = match protocol {
            GroupProtocol::Classic => String::new(),
            GroupProtocol::Consumer => format!("member-{:x}", fastrand::u64(..)),
        };
        Self {
            state,
            client,
            protocol,
            coordinator: None,
            has_lost_coordinator: false,
            member_id,
            epoch: JOIN_EPOCH,
            assignment: BTreeSet::new(),
            positions: BTreeMap::new(),
            revoked: BTreeSet::new(),
        }
    }

    /// Takes part in the group for a random time. Once the faults are over, it never returns.
    pub async fn run(mut self) {
        let ends_at = Instant::now() + Duration::from_millis(fastrand::u64(3000..20_000));
        while Instant::now() < ends_at || self.state.ending.is_raised() {
            // After any error, the next round tries again.
            let _may_fail = match self.protocol {
                GroupProtocol::Classic => self.heartbeat_or_rejoin().await,
                GroupProtocol::Consumer => self.consumer_group_heartbeat().await,
            };
            sleep(Duration::from_millis(fastrand::u64(200..900))).await;
            self.consume().await;
            // Now and then a member stalls for longer than its session, and then commits as if it had not.
            if !self.state.ending.is_raised() && fastrand::u8(..60) == 0 {
                self.has_lost_coordinator = true;
                sleep(Duration::from_secs(6)).await;
            }
            self.commit_positions().await;
        }
        self.drop_assignment();
        let crashes = fastrand::bool();
        if !crashes {
            let _may_fail = match self.protocol {
                GroupProtocol::Classic => self.leave_classic_group().await,
                GroupProtocol::Consumer => self.leave_consumer_group().await,
            };
        }
    }

    /// Fetches each partition once, in random order. It stops at the first error, because several timeouts in
    /// a row would outlast the member's session.
    async fn consume(&mut self) {
        let mut positions: Vec<(PartitionId, Offset)> = self.positions.clone().into_iter().collect();
        fastrand::shuffle(&mut positions);
        for (partition, position) in positions {
            let Ok(records) = self.client.fetch(partition, position).await else { return };
            if let Some(last) = records.last() {
                self.positions.insert(partition, last.offset + 1);
            }
            self.update_history(|group| group.consumed.entry(partition).or_default().extend(records));
        }
    }

    /// Sends one request to the coordinator, and fails if `error_code` finds an error in the response. After
    /// a success, the next request goes to the same broker.
    pub async fn call_coordinator<R: Request>(
        &mut self,
        version: i16,
        request: &R,
        error_code: impl FnOnce(&R::Response) -> i16,
    ) -> Result<R::Response, ErrorCode> {
        let coordinator = match self.coordinator {
            Some(coordinator) => coordinator,
            None => self.client.find_coordinator(CoordinatorKey::Group(self.protocol.group_id())).await?,
        };
        self.coordinator = Some(coordinator);
        let waits_for_others = [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY);
        let timeout = if waits_for_others { REBALANCE_REQUEST_TIMEOUT } else { self.client.timeout };
        let response = self.client.call_with_timeout(coordinator, version, request, timeout).await;
        let result = response.and_then(|response| to_result(error_code(&response)).map(|()| response));
        if let Err(code) = &result {
            self.update_history(|group| group.last_error = Some(*code));
            if code.is_retriable() {
                self.coordinator = None;
                self.has_lost_coordinator = true;
            }
        }
        result
    }

    /// Takes an assignment from the coordinator, and notes it in the history unless nothing has changed.
    pub fn accept_assignment(&mut self, epoch: i32, partitions: BTreeSet<PartitionId>) {
        if epoch == self.epoch && partitions == self.assignment {
            return;
        }
        self.epoch = epoch;
        self.positions.retain(|partition, _| partitions.contains(partition));
        self.assignment.clone_from(&partitions);
        let received =
            ReceivedAssignment { member_id: self.member_id.clone(), epoch, partitions, received_at: now() };
        self.update_history(|group| {
            group.current_assignments.insert(received.member_id.clone(), received.clone());
            group.assignments.push(received);
        });
    }

    /// Gives up all partitions. The member has to join again.
    pub fn drop_assignment(&mut self) {
        self.epoch = JOIN_EPOCH;
        self.assignment.clear();
        self.positions.clear();
        self.revoked.clear();
        self.update_history(|group| _ = group.current_assignments.remove(&self.member_id));
    }

    pub fn update_history<T>(&self, update: impl FnOnce(&mut GroupHistory) -> T) -> T {
        let mut history = self.state.history.lock();
        update(history.groups.entry(self.protocol).or_default())
    }
}
