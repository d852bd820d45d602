//! Reading records or waiting for them, for a consumer or for a follower.
//!
//! This operation applies the ACLs, the consumer's quota and the fetch session, on a leader and on a follower
//! alike. `replication` does the reading.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::broker::context::RequestContext;
use crate::broker::fetch_sessions::SessionRequest;
use crate::broker::required_acls::FETCH;
use crate::broker::server::BrokerServer;
use crate::metadata::QuotaKind;
use crate::network::SenderIdentity;
use crate::protocol::ErrorCode;
use crate::replication::{
    ClientLocation, FetchLimits, FetchPartition, FollowerClaim, FollowerReads, PartitionFetchResult,
    TopicAuthorizer,
};
use crate::types::{Isolation, NodeId};

/// A Fetch request in plain values.
#[derive(Debug)]
pub struct FetchQuery {
    /// The node id and the broker epoch, if the fetch says that it is from a follower.
    pub follower: Option<(NodeId, i64)>,
    /// A follower reads up to the log end offset, whatever this says.
    pub isolation: Isolation,
    /// The consumer's `client.rack`, which may be empty. It is `None` for a client that does not know of
    /// fetching from followers, and only a leader serves that client.
    pub client_rack: Option<String>,
    pub max_wait: Duration,
    pub min_bytes: usize,
    pub max_bytes: usize,
    pub session: SessionRequest,
}

/// What a fetch returns.
#[derive(Debug, Default)]
pub struct FetchOutcome {
    /// The session in which the client should send its next fetch, or 0 for none.
    pub session_id: i32,
    requested: Arc<[FetchPartition]>,
    /// Each result with its partition's position in `requested`.
    results: Vec<(usize, PartitionFetchResult)>,
}

impl FetchOutcome {
    /// The partitions for the response. In a session, those with nothing new are left out.
    pub fn partitions(&self) -> impl Iterator<Item = (&FetchPartition, &PartitionFetchResult)> {
        self.results.iter().map(|(position, result)| (&self.requested[*position], result))
    }
}

impl RequestContext {
    /// Returns once `min_bytes` of records are there, a partition has an error, or `max_wait` has passed. The
    /// fetch as a whole fails only with a fetch session error.
    pub async fn fetch(&self, query: FetchQuery) -> Result<FetchOutcome, ErrorCode> {
        let (server, [read, cluster_action]) = self.begin(FETCH);
        let FetchQuery { follower, isolation, client_rack, max_wait, min_bytes, max_bytes, session } = query;
        let quota = follower.is_none().then(|| self.quota(QuotaKind::Fetch)).flatten();
        // A client that is over its quota gets no records, even on a new connection. It is not given a new
        // session, but one that it has must stay usable, so that session's epoch still advances.
        let is_throttled = quota.is_some_and(|quota| self.charge_quota(quota, 0.0));
        if is_throttled && session.session_epoch <= 0 && session.session_id == 0 {
            return Ok(FetchOutcome::default());
        }
        let fetch_context = server.fetch_sessions.new_context(session, Instant::now().into_std())?;
        if is_throttled {
            return Ok(FetchOutcome { session_id: fetch_context.session_id, ..FetchOutcome::default() });
        }

        let max_bytes = max_bytes.min(server.config.broker.fetch_max_bytes);
        let max_bytes = quota.map_or(max_bytes, |quota| max_bytes.min(server.quotas.burst_size(quota)));
        let min_bytes = if max_wait.is_zero() { 0 } else { min_bytes.min(max_bytes) };
        let limits = FetchLimits { min_bytes, max_bytes, deadline: Instant::now() + max_wait };
        let stop_waiting = &self.client.stop_waiting;
        let results = if let Some((node, broker_epoch)) = follower {
            let sender = SenderIdentity::read(&self.client_id);
            if server.authorizer.authorize_as_node(&self.client, sender.as_ref(), cluster_action) {
                let is_on_inter_broker_listener =
                    server.authorizer.is_on_inter_broker_listener(&self.client, sender.as_ref());
                let claim = FollowerClaim { node, broker_epoch, sender, is_on_inter_broker_listener };
                server
                    .reader
                    .fetch_for_follower(&fetch_context.partitions, limits, &claim, stop_waiting)
                    .await
            } else {
                fetch_context
                    .partitions
                    .iter()
                    .map(|_| PartitionFetchResult::failed(ErrorCode::TopicAuthorizationFailed))
                    .collect()
            }
        } else {
            let authorizer = self.principal().is_subject_to_acls().then(|| {
                let context = self.clone();
                Arc::new(move |topic: &str| context.authorize(read, topic)) as TopicAuthorizer
            });
            let follower_reads = client_rack.map(|rack| self.follower_reads(server, rack));
            let partitions = &fetch_context.partitions;
            server
                .reader
                .fetch_for_consumer(partitions, limits, isolation, authorizer, follower_reads, stop_waiting)
                .await
        };
        if let Some(quota) = quota {
            self.charge_quota(
                quota,
                results.iter().map(PartitionFetchResult::record_bytes).sum::<usize>() as f64,
            );
        }
        let results = server.fetch_sessions.update_session(&fetch_context, results);
        Ok(FetchOutcome {
            session_id: fetch_context.session_id,
            requested: fetch_context.partitions,
            results,
        })
    }

    fn follower_reads(&self, server: &BrokerServer, rack: String) -> FollowerReads {
        let config = &server.config.broker;
        let silence = server.membership.controller_silence();
        let has_current_metadata = silence.is_some_and(|silence| silence <= config.session_timeout)
            && !server.membership.is_disk_hung();
        let client = (config.reads_from_followers() && !rack.is_empty())
            .then(|| Arc::new(ClientLocation { rack, listener: self.client.listener.clone() }));
        FollowerReads { has_current_metadata, client }
    }
}
