//! Describing topics, and creating a missing topic on its first use. A principal sees only the topics that it
//! may describe.

use std::collections::HashMap;
use std::ops::Bound;

use super::cluster_view::ClusterView;
use super::mutation_quota::{MutationQuota, OverMutationQuota};
use super::topic_ref::TopicRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{AUTO_CREATE_TOPICS, DESCRIBE_TOPICS};
use crate::metadata::TopicImage;
use crate::protocol::ErrorCode;
use crate::security::AclAction;
use crate::types::{NodeId, TopicName};

/// The topics at one moment, as one principal may see them. Nothing is copied until it is asked for.
pub struct TopicCatalog<'a> {
    /// The brokers at the same moment.
    pub cluster: ClusterView<'a>,
    context: &'a RequestContext,
    describe: AclAction,
}

/// Which of a partition's replicas a client can use.
#[derive(Debug)]
pub struct Availability {
    /// `None` if there is no leader, or if the client cannot reach it.
    pub leader: Option<NodeId>,
    /// The replicas whose brokers are fenced or lack the client's listener, and this broker's if its log is
    /// offline.
    pub offline_replicas: Vec<NodeId>,
}

impl RequestContext {
    /// The topics as of the latest metadata image. The catalog checks the ACL for each topic that is looked
    /// up.
    pub fn describe_topics(&self) -> TopicCatalog<'_> {
        let (_, [describe]) = self.begin(DESCRIBE_TOPICS);
        TopicCatalog { cluster: self.describe_cluster(), context: self, describe }
    }

    /// Creates those of `names` that do not exist, if `auto.create.topics.enable` is on. The names must be
    /// distinct. Returns the error to report for each of those topics, which is UNKNOWN_TOPIC_OR_PARTITION
    /// if it has been created. An illegal name, and a topic that the principal may not describe, are passed
    /// over: describing them gives their errors.
    pub async fn auto_create_topics<'n>(&self, mut names: Vec<&'n str>) -> HashMap<&'n str, ErrorCode> {
        let (server, [describe, create, create_any]) = self.begin(AUTO_CREATE_TOPICS);
        let mut errors = HashMap::new();
        if !server.config.broker.auto_create_topics {
            return errors;
        }
        let image = server.view().image.clone();
        names.retain(|name| !image.topics.contains_key(*name) && self.is_authorized(describe, name));
        if !names.is_empty() && !self.is_authorized_on_cluster(create_any) {
            errors.extend(names.iter().filter_map(|name| Some((*name, self.authorize(create, name).err()?))));
        }
        names.retain(|name| !errors.contains_key(name) && TopicName::new(name).is_ok());
        if !names.is_empty() {
            let results = server.auto_create.create(&names, self.principal(), &self.client_id).await;
            let created = results.iter().filter(|result| result.is_ok()).count();
            let quota = MutationQuota::new(self, &server.quotas, OverMutationQuota::Throttle);
            quota.charge(created * server.config.broker.num_partitions as usize);
            let codes = results
                .into_iter()
                .map(|result| result.err().map_or(ErrorCode::UnknownTopicOrPartition, |error| error.code));
            errors.extend(names.into_iter().zip(codes));
        }
        errors
    }
}

impl TopicCatalog<'_> {
    /// Looks up one topic. By name, TOPIC_AUTHORIZATION_FAILED does not reveal whether the topic exists.
    pub fn get(&self, topic: TopicRef<'_>) -> Result<&TopicImage, ErrorCode> {
        let image = &self.cluster.view.image;
        let name = topic.name_in(image)?;
        self.context.authorize(self.describe, name)?;
        match image.topics.get(name) {
            Some(topic) => Ok(topic),
            None if TopicName::new(name).is_err() => Err(ErrorCode::InvalidTopicException),
            None => Err(ErrorCode::UnknownTopicOrPartition),
        }
    }

    /// The topics that the principal may describe, in the order of their names, from `first_name` on.
    pub fn list_from(&self, first_name: &str) -> impl Iterator<Item = &TopicImage> {
        let topics = &self.cluster.view.image.topics;
        let from_first = topics.range::<_, str>((Bound::Included(first_name), Bound::Unbounded));
        from_first
            .map(|(_, topic)| &**topic)
            .filter(|topic| self.context.is_authorized(self.describe, &topic.name))
    }

    /// The number of partitions in all topics that are not internal, which tells how much work a list of all
    /// topics can be.
    pub fn user_partition_count(&self) -> usize {
        self.cluster.view.image.user_partitions
    }

    /// Which replicas of partition `index` this client can use. The partition must exist in `topic`.
    pub fn availability(&self, topic: &TopicImage, index: i32) -> Availability {
        let view = &self.cluster.view;
        let listener = &self.context.client.listener;
        let is_reachable = |node: NodeId| {
            view.image.unfenced_broker(node).is_some_and(|broker| broker.endpoint(listener).is_some())
        };
        let is_own_log_offline =
            || !view.local_partition(&topic.name, index).is_ok_and(|partition| partition.is_online());
        let is_offline = |node: &NodeId| !is_reachable(*node) || (*node == view.node && is_own_log_offline());
        Availability {
            leader: view.leader(&topic.name, index).filter(|leader| is_reachable(*leader)),
            offline_replicas: topic.partitions[index as usize]
                .replicas
                .iter()
                .copied()
                .filter(is_offline)
                .collect(),
        }
    }
}
