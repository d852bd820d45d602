//! Finding a coordinator, and joining, staying in and leaving a group under the classic protocol and the
//! consumer protocol (KIP-848).

use std::sync::Arc;

use super::cluster_view::Endpoint;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{CLASSIC_GROUP_MEMBERSHIP, CONSUMER_GROUP_HEARTBEAT, FIND_COORDINATOR};
use crate::broker::server::BrokerServer;
use crate::config::{CONSUMER_OFFSETS, TRANSACTION_STATE};
use crate::coordinator::{ShardHandle, partition_for};
use crate::group::{
    ConsumerHeartbeatParams, ConsumerHeartbeatResult, GroupShard, JoinGroupParams, JoinGroupResult,
    MAX_PROTOCOLS, MemberIdentity, SyncGroupParams, SyncGroupResult,
};
use crate::metadata::{Feature, MetadataImage};
use crate::protocol::{ApiError, ErrorCode};
use crate::types::ClusterLevel;

/// Which coordinator FindCoordinator looks for.
#[derive(Debug, Clone, Copy)]
pub enum CoordinatorType {
    Group,
    Transaction,
}

/// The coordinator shard of a group, or INVALID_GROUP_ID if the id is empty. The group with the empty id may
/// hold committed offsets, but no members.
pub(super) fn named_group_shard(
    server: &BrokerServer,
    group_id: &str,
) -> Result<ShardHandle<GroupShard>, ErrorCode> {
    if group_id.is_empty() { Err(ErrorCode::InvalidGroupId) } else { server.groups.shard_for(group_id) }
}

/// Fails unless the cluster serves share groups or streams groups, whichever `feature` stands for.
pub(super) fn check_serves(image: &MetadataImage, feature: Feature) -> Result<(), ApiError> {
    let unsupported = |why| Err(ApiError::new(ErrorCode::UnsupportedVersion, why));
    if image.cluster_level() < ClusterLevel::NEW_GROUP_TYPES {
        unsupported(ClusterLevel::NEW_GROUP_TYPES.needed_for("This type of group"))
    } else if image.feature_level(feature) == 0 {
        unsupported(format!("This type of group needs the feature {} at level 1 or above.", feature.name))
    } else if image.has_groups_to_import() {
        Err(ApiError::new(
            ErrorCode::CoordinatorLoadInProgress,
            "The groups of an import are still being read.",
        ))
    } else {
        Ok(())
    }
}

impl RequestContext {
    /// The broker that coordinates a group or a transactional id. The first call creates the coordinator's
    /// internal topic.
    pub async fn find_coordinator(&self, kind: CoordinatorType, key: &str) -> Result<Endpoint, ApiError> {
        let (server, [describe_group, describe_transactional_id]) = self.begin(FIND_COORDINATOR);
        let (describe, topic) = match kind {
            CoordinatorType::Group => (describe_group, CONSUMER_OFFSETS),
            CoordinatorType::Transaction => (describe_transactional_id, TRANSACTION_STATE),
        };
        self.authorize(describe, key)?;
        if !server.view().image.topics.contains_key(topic) {
            let created =
                server.auto_create.create(&[topic], self.principal(), &self.client_id).await.remove(0);
            created.map_err(|error| ApiError { code: ErrorCode::CoordinatorNotAvailable, ..error })?;
        }
        let cluster = self.describe_cluster();
        let index =
            cluster.view.image.topics.get(topic).map(|topic| partition_for(key, topic.partitions.len()));
        let leader = index.and_then(|index| cluster.view.leader(topic, index));
        Ok(leader.and_then(|leader| cluster.broker(leader)).ok_or(ErrorCode::CoordinatorNotAvailable)?)
    }

    /// Joins a classic group. It returns when the rebalance has gathered all members, which can take minutes.
    pub async fn join_group(&self, group_id: &str, join: JoinGroupParams) -> JoinGroupResult {
        let (server, [read]) = self.begin(CLASSIC_GROUP_MEMBERSHIP);
        if let Err(code) = self.authorize(read, group_id) {
            return JoinGroupResult::failed(code, "");
        }
        let member_id = join.member_id.clone();
        let joined = self.await_unless_interrupted(async {
            let shard = named_group_shard(server, group_id)?;
            let config = &server.config.broker;
            if !(config.min_session_timeout..=config.max_session_timeout).contains(&join.session_timeout) {
                return Err(ErrorCode::InvalidSessionTimeout);
            }
            if join.protocols.len() > MAX_PROTOCOLS {
                return Err(ErrorCode::InconsistentGroupProtocol);
            }
            let group_id = group_id.to_owned();
            shard
                .run_with_responder(move |shard, step, responder| {
                    shard.join_group(step, &group_id, join, responder)
                })
                .await
        });
        joined.await.unwrap_or_else(|code| match code {
            // Kafka returns the member id only with the errors that it finds in the request itself.
            ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable => {
                JoinGroupResult::failed(code, "")
            }
            _ => JoinGroupResult::failed(code, &member_id),
        })
    }

    /// Returns a classic member's assignment, once the group's leader has sent the assignments.
    pub async fn sync_group(
        &self,
        group_id: &str,
        sync: Result<SyncGroupParams, ErrorCode>,
    ) -> SyncGroupResult {
        let (server, [read]) = self.begin(CLASSIC_GROUP_MEMBERSHIP);
        self.authorize(read, group_id)?;
        let sync = sync?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        self.await_unless_interrupted(shard.run_with_responder(move |shard, step, responder| {
            shard.sync_group(step, &group_id, sync, responder)
        }))
        .await?
    }

    /// Renews a classic member's session. REBALANCE_IN_PROGRESS tells the member to join again.
    pub async fn classic_heartbeat(&self, group_id: &str, member: MemberIdentity) -> Result<(), ErrorCode> {
        let (server, [read]) = self.begin(CLASSIC_GROUP_MEMBERSHIP);
        self.authorize(read, group_id)?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        shard.run(move |shard, step| shard.heartbeat(step, &group_id, &member)).await?
    }

    /// Removes members from a group, and returns one result for each, in order.
    pub async fn leave_group(
        &self,
        group_id: &str,
        members: Vec<MemberIdentity>,
        reason: Option<String>,
    ) -> Result<Vec<Result<(), ErrorCode>>, ErrorCode> {
        let (server, [read]) = self.begin(CLASSIC_GROUP_MEMBERSHIP);
        self.authorize(read, group_id)?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        shard.run(move |shard, step| shard.leave_group(step, &group_id, &members, reason)).await
    }

    /// Joins, stays in or leaves a group under the consumer protocol. `validation` is the result of the front
    /// end's own checks. This operation compiles the heartbeat's regular expression, and limits it to the
    /// topics that the principal may describe.
    pub async fn consumer_group_heartbeat(
        &self,
        group_id: &str,
        mut heartbeat: ConsumerHeartbeatParams,
        validation: Result<(), ApiError>,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        let (server, [read, describe_topic]) = self.begin(CONSUMER_GROUP_HEARTBEAT);
        let config = &server.config.broker;
        if server.view().image.feature_level(Feature::GROUP) == 0 {
            let why = "The consumer protocol needs the feature group.version at level 1.";
            return Err(ApiError::new(ErrorCode::UnsupportedVersion, why));
        }
        self.authorize(read, group_id)?;
        heartbeat.topics.iter().flatten().try_for_each(|topic| self.authorize(describe_topic, topic))?;
        validation?;
        if heartbeat
            .assignor
            .as_ref()
            .is_some_and(|wanted| !config.assignors.iter().any(|name| **name == **wanted))
        {
            let why = format!("The assignors are {}.", config.assignors.join(" and "));
            return Err(ApiError::new(ErrorCode::UnsupportedAssignor, why));
        }
        if let Some(pattern) = heartbeat.regex.as_deref().filter(|pattern| !pattern.is_empty()) {
            let compiled = server.lanes.compile_regex(pattern, config, &server.meter, &self.client).await;
            let compiled = compiled
                .map_err(|why| ApiError::new(ErrorCode::InvalidRegularExpression, why.to_string()))?;
            heartbeat.compiled_regex = Some(Arc::new(compiled));
        }
        heartbeat.regex_principal =
            config.authorizer.as_ref().map(|_| (self.principal().clone(), describe_topic));
        let shard = server.groups.shard_for(group_id)?;
        let group_id = group_id.to_owned();
        shard.run(move |shard, step| shard.consumer_group_heartbeat(step, &group_id, heartbeat)).await?
    }

    /// Awaits a result that may take minutes. If the client hangs up or the broker is stopping, it gives
    /// NOT_COORDINATOR.
    async fn await_unless_interrupted<T>(
        &self,
        result: impl Future<Output = Result<T, ErrorCode>>,
    ) -> Result<T, ErrorCode> {
        tokio::select! {
            biased;
            result = result => result,
            () = self.client.stop_waiting.raised() => Err(ErrorCode::NotCoordinator),
        }
    }
}
