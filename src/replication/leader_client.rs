//! Sends a fetcher's requests to its leader, and decodes the responses without copying the records.
//!
//! In a session, a response has only the partitions with news. At cluster level 1 the request is Kafka's
//! Fetch without a fetch session, and the leader responds to every position in it. Both give the same
//! results, so the fetcher treats them alike.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::fetch_wire::{self, ReplicaFetchRequest, ReplicaPartitionResponse};
use super::fetcher_assignment::LeaderRoute;
use super::followed_partitions::Turn;
use super::leader_links::LeaderLink;
use super::session_wire::{FetchPosition, PollLimits, PositionResponse, SessionFetch};
use crate::network::{NodeClient, RpcError, SenderIdentity};

/// How long a request may take beyond its `max_wait_ms`. A request to a leader that is fenced ends sooner,
/// because its fetcher is stopped.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// The response to each position that got one, or the reason why the whole request failed.
pub(super) type FetchResult = Result<Vec<(Turn, ReplicaPartitionResponse)>, String>;

/// One fetcher's way to its leader.
pub(super) struct LeaderClient {
    pub node_client: Arc<NodeClient>,
    pub sender: SenderIdentity,
    pub link: Arc<LeaderLink>,
    pub route: LeaderRoute,
}

impl LeaderClient {
    pub async fn fetch_in_session(self: Arc<Self>, request: SessionFetch) -> FetchResult {
        let address = &self.route.address;
        let timeout = request.poll.map_or(REQUEST_TIMEOUT, timeout_of);
        let cluster_id = self.route.cluster_id;
        let called = self.node_client.call_with_records(address, cluster_id, &self.sender, &request, timeout);
        let (response, mut records) = called.await.map_err(|error| {
            if let RpcError::Io(error) = &error {
                self.link.note_error(error);
            }
            format!("{address}: {error}")
        })?;
        let partitions = response.map_err(|code| format!("the leader responded with {code}"))?;
        self.link.note_served();
        let responses = partitions.into_iter().map(|partition| take_records(&partition, &mut records));
        responses.collect::<Option<Vec<_>>>().ok_or_else(|| "the leader's response ends early".to_owned())
    }

    /// The leader fills its response from the front of `positions`, so the results come in the order for the
    /// next request. A partition that got records is at the back, and busy partitions cannot starve the rest.
    /// If `is_throttled`, the partition that is nearest to catching up is at the front.
    pub async fn fetch_without_session(
        self: Arc<Self>,
        limits: PollLimits,
        positions: Vec<FetchPosition>,
        is_throttled: bool,
    ) -> FetchResult {
        let address = &self.route.address;
        let broker_epoch = self.route.broker_epoch;
        let request = ReplicaFetchRequest { sender: self.sender, broker_epoch, limits, positions };
        let exchanged = self.node_client.exchange(address, request.encode(), timeout_of(limits)).await;
        let frame = exchanged.map_err(|error| {
            self.link.note_error(&error);
            format!("{address}: {error}")
        })?;
        let mut partitions = fetch_wire::decode_response(&frame).map_err(|error| error.to_string())?;
        self.link.note_response(&partitions);
        let mut ranked = Vec::with_capacity(request.positions.len());
        for position in &request.positions {
            let turn = Turn { partition: (position.topic_id, position.index), ticket: position.ticket };
            let response =
                partitions.remove(&turn.partition).ok_or("the leader's response lacks a partition")?;
            let lag = if is_throttled { (response.high_watermark - position.fetch_offset).max(0) } else { 0 };
            ranked.push(((lag, !response.records.is_empty()), turn, response));
        }
        ranked.sort_by_key(|(rank, _, _)| *rank);
        Ok(ranked.into_iter().map(|(_, turn, response)| (turn, response)).collect())
    }
}

fn timeout_of(limits: PollLimits) -> Duration {
    Duration::from_millis(limits.max_wait_ms as u64) + REQUEST_TIMEOUT
}

/// Joins `response` with its records, which are at the front of `records`. Returns `None` if there are too
/// few.
fn take_records(
    response: &PositionResponse,
    records: &mut Bytes,
) -> Option<(Turn, ReplicaPartitionResponse)> {
    let length = usize::try_from(response.record_bytes).ok().filter(|length| *length <= records.len())?;
    let turn = Turn { partition: (response.topic_id, response.index), ticket: response.ticket };
    let response = ReplicaPartitionResponse {
        error: response.error,
        high_watermark: response.high_watermark,
        log_start_offset: response.log_start_offset,
        diverging_epoch: response.diverging_epoch,
        purges: response.purges,
        restart: response.restart.clone().map(Box::new),
        records: records.split_to(length),
    };
    Some((turn, response))
}
