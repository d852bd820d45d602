//! Joining and describing streams groups, and creating their internal topics with the client's rights (KIP-1071).

use super::group_membership::{check_serves, named_group_shard};
use super::mutation_quota::{MutationQuota, OverMutationQuota};
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{
    DESCRIBE_STREAMS_GROUP, STREAMS_GROUP_HEARTBEAT, UPDATE_TOPOLOGY_DESCRIPTION,
};
use crate::broker::server::BrokerServer;
use crate::config::{KAFKA_SHARE_GROUP_STATE, is_internal_topic};
use crate::controller::NewTopic;
use crate::group::{StreamsHeartbeatResult, topics_of};
use crate::metadata::Feature;
use crate::protocol::declared::streams::{DescribedStreamsGroup, StreamsGroupHeartbeatRequest, TopicInfo};
use crate::protocol::{ApiError, ErrorCode};
use crate::security::AclAction;
use crate::types::TopicName;

impl RequestContext {
    /// Joins, stays in or leaves a streams group. `validation` is the result of the front end's own checks.
    pub async fn streams_group_heartbeat(
        &self,
        heartbeat: StreamsGroupHeartbeatRequest,
        validation: Result<(), ApiError>,
    ) -> Result<StreamsHeartbeatResult, ApiError> {
        let (server, [read, describe_topic, create, create_any]) = self.begin(STREAMS_GROUP_HEARTBEAT);
        check_serves(&server.view().image, Feature::STREAMS)?;
        self.authorize(read, &heartbeat.group_id)?;
        let topics = || heartbeat.topology.iter().flat_map(topics_of);
        topics().try_for_each(check_topic_name)?;
        topics().try_for_each(|topic| self.authorize(describe_topic, topic))?;
        validation?;
        let shard = server.groups.shard_for(&heartbeat.group_id)?;
        let client = self.client_info();
        let mut result =
            shard.run(move |shard, step| shard.streams_group_heartbeat(step, heartbeat, client)).await??;
        let missing = std::mem::take(&mut result.missing_topics);
        if !missing.is_empty()
            && let Err(why) = self.create_internal_topics(server, [create, create_any], missing).await
        {
            result.explain_missing_topics(&why);
        }
        Ok(result)
    }

    /// Creates the topics if the principal may create them all. The error is a sentence for the client.
    async fn create_internal_topics(
        &self,
        server: &BrokerServer,
        [create, create_any]: [AclAction; 2],
        topics: Vec<TopicInfo>,
    ) -> Result<(), String> {
        if !self.is_authorized_on_cluster(create_any)
            && let Some(forbidden) = topics.iter().find(|topic| self.authorize(create, &topic.name).is_err())
        {
            return Err(format!("This client may not create {}.", forbidden.name));
        }
        let new_topics = topics.iter().map(|topic| NewTopic {
            name: topic.name.clone(),
            partitions: topic.partitions,
            replication_factor: match topic.replication_factor {
                ..=0 => server.config.broker.default_replication_factor.unwrap_or(-1),
                factor => factor,
            },
            assignments: Vec::new(),
            config: topic.topic_configs.iter().map(|it| (it.key.clone(), Some(it.value.clone()))).collect(),
        });
        let results =
            server.auto_create.create_as_given(new_topics.collect(), self.principal(), &self.client_id).await;
        let created = topics.iter().zip(&results).filter(|(_, result)| result.is_ok());
        let quota = MutationQuota::new(self, &server.quotas, OverMutationQuota::Throttle);
        quota.charge(created.map(|(topic, _)| topic.partitions as usize).sum());
        topics.iter().zip(results).try_for_each(|(topic, result)| {
            result.map_err(|error| format!("{} cannot be created: {}", topic.name, error.message))
        })
    }

    /// The principal must also be allowed to describe every topic in the group's topology.
    pub async fn describe_streams_group(&self, group_id: &str) -> Result<DescribedStreamsGroup, ApiError> {
        let (server, [describe, describe_topic]) = self.begin(DESCRIBE_STREAMS_GROUP);
        check_serves(&server.view().image, Feature::STREAMS)?;
        self.authorize(describe, group_id)?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        let group =
            shard.run(move |shard, step| shard.describe_streams_group(step.image, &group_id)).await??;
        for subtopology in group.topology.iter().flat_map(|topology| topology.subtopologies.iter().flatten())
        {
            let internal =
                subtopology.state_changelog_topics.iter().chain(&subtopology.repartition_source_topics);
            let named = subtopology.source_topics.iter().chain(&subtopology.repartition_sink_topics);
            named
                .chain(internal.map(|topic| &topic.name))
                .try_for_each(|name| self.authorize(describe_topic, name))?;
        }
        Ok(group)
    }

    /// Refuses a description of a topology's processors, as Kafka does unless it has a plug-in that stores them. No
    /// heartbeat asks for one.
    pub fn update_topology_description(&self, group_id: &str) -> Result<(), ApiError> {
        let (_, [read]) = self.begin(UPDATE_TOPOLOGY_DESCRIPTION);
        self.authorize(read, group_id)?;
        Err(ApiError::new(ErrorCode::UnsupportedVersion, "This broker stores no descriptions of topologies."))
    }
}

fn check_topic_name(name: &str) -> Result<(), ApiError> {
    let why = match TopicName::new(name) {
        Err(why) => format!("The topology has an illegal topic name: {why}."),
        Ok(_) if is_internal_topic(name) || name == KAFKA_SHARE_GROUP_STATE => {
            format!("A topology may not use the broker's own topic {name}.")
        }
        Ok(_) => return Ok(()),
    };
    Err(ApiError::new(ErrorCode::StreamsInvalidTopology, why))
}
