//! Listing, describing and deleting the groups that this broker coordinates.

use std::collections::HashMap;

use super::group_membership::named_group_shard;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{
    DELETE_GROUP, DESCRIBE_CLASSIC_GROUP, DESCRIBE_CONSUMER_GROUP, LIST_GROUPS,
};
use crate::group::{ClassicGroupDescription, ConsumerGroupDescription, GroupListing, by_topic};
use crate::metadata::Feature;
use crate::platform::AuditEvent;
use crate::protocol::ErrorCode;
use crate::types::{TopicId, TopicName};

/// A group of the consumer protocol, with the names of the topics that its assignments give by id.
#[derive(Debug)]
pub struct DescribedConsumerGroup {
    pub group: ConsumerGroupDescription,
    /// The name of each topic in the members' assignments. A topic that has been deleted is missing.
    pub topic_names: HashMap<TopicId, TopicName>,
}

impl RequestContext {
    /// Calls `visit` with each group that the principal may describe, one coordinator shard after another.
    /// Fails if any of this broker's shards is unavailable, because the list would be incomplete.
    pub async fn list_groups(&self, mut visit: impl FnMut(GroupListing)) -> Result<(), ErrorCode> {
        let (server, [describe, describe_all]) = self.begin(LIST_GROUPS);
        let may_describe_all = self.is_authorized_on_cluster(describe_all);
        for shard in server.groups.active_shards() {
            let groups = async { shard?.run(|shard, _| shard.list_groups()).await };
            let groups = groups.await.map_err(|_| ErrorCode::CoordinatorNotAvailable)?;
            let visible = groups
                .into_iter()
                .filter(|group| may_describe_all || self.is_authorized(describe, &group.group_id));
            visible.for_each(&mut visit);
        }
        Ok(())
    }

    /// Returns `None` if there is no group with this id, or if it is of another type.
    pub async fn describe_classic_group(
        &self,
        group_id: &str,
    ) -> Result<Option<ClassicGroupDescription>, ErrorCode> {
        let (server, [describe]) = self.begin(DESCRIBE_CLASSIC_GROUP);
        self.authorize(describe, group_id)?;
        let shard = server.groups.shard_for(group_id)?;
        let group_id = group_id.to_owned();
        shard.run(move |shard, _| shard.describe_classic(&group_id)).await
    }

    /// Describes a group that uses the consumer protocol. The principal must also be allowed to describe
    /// every topic in its members' assignments.
    pub async fn describe_consumer_group(&self, group_id: &str) -> Result<DescribedConsumerGroup, ErrorCode> {
        let (server, [describe, describe_topic]) = self.begin(DESCRIBE_CONSUMER_GROUP);
        let image = server.view().image.clone();
        if image.feature_level(Feature::GROUP) == 0 {
            return Err(ErrorCode::UnsupportedVersion);
        }
        self.authorize(describe, group_id)?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        let group = shard.run(move |shard, _| shard.describe_consumer(&group_id)).await?;
        let group = group.ok_or(ErrorCode::GroupIdNotFound)?;
        let assigned = group
            .members
            .iter()
            .flat_map(|member| by_topic(&member.assigned).chain(by_topic(&member.target)));
        let topics = assigned.filter_map(|(id, _)| image.topic_by_id(id));
        let topic_names: HashMap<_, _> = topics.map(|topic| (topic.id, topic.name.clone())).collect();
        topic_names.values().try_for_each(|name| self.authorize(describe_topic, name))?;
        Ok(DescribedConsumerGroup { group, topic_names })
    }

    /// Deletes a group that has no members, and its committed offsets or its progress as a share group.
    pub async fn delete_group(&self, group_id: &str) -> Result<(), ErrorCode> {
        let (server, [delete]) = self.begin(DELETE_GROUP);
        self.authorize(delete, group_id)?;
        let shard = server.groups.shard_for(group_id)?;
        let event = AuditEvent::new("DeleteGroup", "Group", group_id);
        let id = group_id.to_owned();
        let deleted = shard.run(move |shard, step| {
            let had_progress = shard.has_share_progress(&id);
            shard.delete_group(step, &id).map(|()| had_progress)
        });
        let result = deleted.await.flatten();
        if result == Ok(true) {
            server.shares.recheck_everywhere(group_id);
        }
        self.audit(event, &result);
        result.map(drop)
    }
}
