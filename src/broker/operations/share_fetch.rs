//! Acquiring and acknowledging records as a member of a share group (KIP-932).

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::group_membership::check_serves;
use crate::broker::context::RequestContext;
use crate::broker::queues::{FetchedRecords, ShareFetchLimits, SharePartition, ShareSession};
use crate::broker::required_acls::SHARE_FETCH;
use crate::broker::server::BrokerServer;
use crate::group::TopicIdPartition;
use crate::metadata::{Feature, QuotaKind};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::AclAction;
use crate::share::Acknowledgement;
use crate::types::{LeaderEpoch, NodeId};

/// The longest that a fetch is held before it is told that there is no room for its session. The client would
/// otherwise ask again at once.
const MAX_REFUSAL_WAIT: Duration = Duration::from_secs(1);

/// One request in a share session.
#[derive(Debug)]
pub struct ShareRequest<'a> {
    pub group_id: &'a str,
    pub member_id: &'a str,
    /// 0 opens the session and -1 closes it. The requests in between count from 1.
    pub session_epoch: i32,
    /// The result of the front end's own checks.
    pub validation: Result<(), ErrorCode>,
    /// `None` if the request only acknowledges.
    pub fetch: Option<ShareFetchQuery>,
}

/// What a request changes of its session's partitions, and what it wants from them.
#[derive(Debug)]
pub struct ShareFetchQuery {
    pub added: Vec<TopicIdPartition>,
    pub forgotten: Vec<TopicIdPartition>,
    pub limits: ShareFetchLimits,
}

#[derive(Debug)]
pub struct ShareResponse {
    /// How long the member holds the records that it has acquired or renewed.
    pub lock_duration: Duration,
    /// The partitions that have records, have failed, or were acknowledged.
    pub partitions: BTreeMap<TopicIdPartition, SharePartitionOutcome>,
}

#[derive(Debug)]
pub struct SharePartitionOutcome {
    pub acknowledged: Result<(), ApiError>,
    pub fetched: Result<FetchedRecords, ErrorCode>,
    /// The partition's leader, if an error says that this broker is not it (KIP-951).
    pub leader: Option<(NodeId, LeaderEpoch)>,
}

impl Default for SharePartitionOutcome {
    fn default() -> Self {
        Self { acknowledged: Ok(()), fetched: Ok(FetchedRecords::default()), leader: None }
    }
}

/// A partition's acknowledgements, or why they are invalid.
type PartitionAcknowledgements = (TopicIdPartition, Result<Vec<Acknowledgement>, ApiError>);

impl RequestContext {
    /// Applies `acknowledgements`, and then fetches. It returns once the acknowledgements have committed, and the
    /// fetch has records or has waited long enough.
    pub async fn share_fetch(
        &self,
        request: ShareRequest<'_>,
        acknowledgements: impl Iterator<Item = PartitionAcknowledgements>,
    ) -> Result<ShareResponse, ErrorCode> {
        let (server, [read_group, read_topic]) = self.begin(SHARE_FETCH);
        let ShareRequest { group_id, member_id, session_epoch, validation, fetch } = request;
        check_serves(&server.view().image, Feature::SHARE).or_else(|error| match error.code {
            // No partition loads before the import is done, so the fetch simply finds nothing.
            ErrorCode::CoordinatorLoadInProgress => Ok(()),
            code => Err(code),
        })?;
        self.authorize(read_group, group_id)?;
        validation?;
        let session = match self.enter_session(server, group_id, member_id, session_epoch, fetch.as_ref()) {
            Err(code @ ErrorCode::ShareSessionLimitReached) => {
                let wait = fetch.map_or(Duration::ZERO, |fetch| fetch.limits.max_wait.min(MAX_REFUSAL_WAIT));
                let _ = tokio::time::timeout(wait, self.client.stop_waiting.raised()).await;
                return Err(code);
            }
            entered => entered?,
        };

        let apply =
            |(key, parsed)| (key, self.acknowledge(server, read_topic, group_id, &session, key, parsed));
        let pending: Vec<_> = acknowledgements.map(apply).collect();
        let mut partitions = BTreeMap::<_, SharePartitionOutcome>::new();
        if session_epoch == -1 {
            server.shares.close_session(&session);
        } else if let Some(ShareFetchQuery { limits, .. }) = fetch {
            for (key, fetched) in self.acquire(server, read_topic, &session, limits).await {
                partitions.entry(key).or_default().fetched = fetched;
            }
        }
        let deadline = Instant::now() + server.config.broker.commit_timeout;
        for (key, applied) in pending {
            let committed = match applied {
                Ok(Some((share, version))) => {
                    share.await_acknowledged(version, deadline).await.map_err(explain_lost_write)
                }
                not_pending => not_pending.map(drop),
            };
            let outcome = partitions.entry(key).or_default();
            outcome.acknowledged = outcome.acknowledged.clone().and(committed);
        }

        let view = server.view();
        for ((topic_id, index), outcome) in &mut partitions {
            let codes = [
                outcome.fetched.as_ref().err().copied(),
                outcome.acknowledged.as_ref().err().map(|it| it.code),
            ];
            let hint = |code| view.leader_hint(&view.image.topic_by_id(*topic_id)?.name, *index, code);
            outcome.leader = codes.into_iter().flatten().find_map(hint);
        }
        Ok(ShareResponse {
            lock_duration: view.image.record_lock_duration(&server.config, group_id),
            partitions,
        })
    }

    fn enter_session(
        &self,
        server: &BrokerServer,
        group_id: &str,
        member_id: &str,
        epoch: i32,
        fetch: Option<&ShareFetchQuery>,
    ) -> Result<Arc<ShareSession>, ErrorCode> {
        let session = match (epoch, fetch) {
            (0, Some(_)) => server.shares.open_session(group_id, member_id, &self.client)?,
            (0, None) => return Err(ErrorCode::InvalidShareSessionEpoch),
            _ => server.shares.continue_session(group_id, member_id, epoch)?,
        };
        if let Some(fetch) = fetch.filter(|_| epoch != -1) {
            session
                .update(&fetch.added, &fetch.forgotten)
                .inspect_err(|_| server.shares.close_session(&session))?;
        }
        Ok(session)
    }

    /// Applies one partition's acknowledgements, and returns the version that must be stored, if there are any.
    fn acknowledge(
        &self,
        server: &BrokerServer,
        read_topic: AclAction,
        group_id: &str,
        session: &ShareSession,
        key @ (topic_id, index): TopicIdPartition,
        acknowledgements: Result<Vec<Acknowledgement>, ApiError>,
    ) -> Result<Option<(Arc<SharePartition>, u64)>, ApiError> {
        let acknowledgements = acknowledgements?;
        let view = server.view();
        let topic = view.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?;
        self.authorize(read_topic, &topic.name)?;
        view.leader_partition(&topic.name, index)?;
        if acknowledgements.is_empty() {
            return Ok(None);
        }
        let unread = || {
            ApiError::new(
                ErrorCode::UnknownTopicOrPartition,
                "The group has fetched nothing from this leader.",
            )
        };
        let share = server.shares.find(group_id, key).ok_or_else(unread)?;
        share.check_is_current().map_err(explain_lost_write)?;
        let applied = share.with_window(|window, settings, now| {
            window.acknowledge(session.holder, &acknowledgements, now, &settings.rules)
        });
        let (applied, version) = applied.ok_or_else(|| explain_lost_write(ErrorCode::FencedStateEpoch))?;
        applied.map(|()| Some((share, version)))
    }

    /// Fetches within the client's quota.
    async fn acquire(
        &self,
        server: &BrokerServer,
        read_topic: AclAction,
        session: &ShareSession,
        mut limits: ShareFetchLimits,
    ) -> Vec<(TopicIdPartition, Result<FetchedRecords, ErrorCode>)> {
        let quota = self.quota(QuotaKind::Fetch);
        if quota.is_some_and(|quota| self.charge_quota(quota, 0.0)) {
            return Vec::new();
        }
        let burst_bytes = quota.map_or(usize::MAX, |quota| server.quotas.burst_size(quota));
        limits.max_bytes = limits.max_bytes.min(server.config.broker.fetch_max_bytes).min(burst_bytes);
        let authorize = |topic: &str| self.authorize(read_topic, topic);
        let results = server.shares.fetch(session, limits, &authorize, &self.client.stop_waiting).await;
        if let Some(quota) = quota {
            let bytes: usize =
                results.iter().flat_map(|(_, fetched)| fetched).map(FetchedRecords::bytes).sum();
            self.charge_quota(quota, bytes as f64);
        }
        results
    }
}

/// The error for acknowledgements that the coordinator has not committed.
fn explain_lost_write(code: ErrorCode) -> ApiError {
    match code {
        ErrorCode::FencedStateEpoch => ApiError::new(
            ErrorCode::InvalidRecordState,
            "The locks are void: the leader has changed, or the group was reset.",
        ),
        ErrorCode::RequestTimedOut => {
            ApiError::new(code, "The group's coordinator has not committed this in time.")
        }
        code => code.into(),
    }
}
