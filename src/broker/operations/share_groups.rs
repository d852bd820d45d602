//! Joining and describing share groups, and reading, resetting and deleting their progress (KIP-932).

use std::collections::{BTreeMap, HashMap};

use super::group_membership::{check_serves, named_group_shard};
use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{
    DELETE_SHARE_OFFSETS, DESCRIBE_SHARE_GROUP, RESET_SHARE_OFFSETS, SHARE_GROUP_HEARTBEAT,
};
use crate::group::{ConsumerHeartbeatResult, ShareGroupDescription, ShareHeartbeatParams, by_topic};
use crate::metadata::Feature;
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ErrorCode};
use crate::types::{LeaderEpoch, Offset, TopicId, TopicName, TopicPartition};

/// How many offsets of a reset are named for its audit line, which has room for no more.
const MAX_AUDITED_OFFSETS: usize = 200;

/// A share group, with the names of the topics that its assignments give by id.
#[derive(Debug)]
pub struct DescribedShareGroup {
    pub group: ShareGroupDescription,
    /// A topic that has been deleted is missing.
    pub topic_names: HashMap<TopicId, TopicName>,
}

/// How far a share group is in one partition.
#[derive(Debug, Clone, Copy)]
pub struct ShareOffset {
    pub start_offset: Offset,
    pub leader_epoch: LeaderEpoch,
    /// How many records are not finished. It is `None` if the partition's leader does not respond.
    pub lag: Option<i64>,
}

impl RequestContext {
    /// The id of a topic that the principal may describe, which is none if the topic does not exist.
    pub fn describable_topic_id(&self, name: &str) -> Result<TopicId, ErrorCode> {
        let (server, [_, describe_topic]) = self.begin(DESCRIBE_SHARE_GROUP);
        self.authorize(describe_topic, name)?;
        Ok(server.view().image.topics.get(name).map_or(TopicId::NONE, |topic| topic.id))
    }

    /// Joins, stays in or leaves a share group. `validation` is the result of the front end's own checks.
    pub async fn share_group_heartbeat(
        &self,
        group_id: &str,
        heartbeat: ShareHeartbeatParams,
        validation: Result<(), ApiError>,
    ) -> Result<ConsumerHeartbeatResult, ApiError> {
        let (server, [read, describe_topic]) = self.begin(SHARE_GROUP_HEARTBEAT);
        check_serves(&server.view().image, Feature::SHARE)?;
        self.authorize(read, group_id)?;
        // As in Kafka, a missing member id is reported before a forbidden topic, and any other fault after it.
        if !heartbeat.member_id.is_empty() {
            heartbeat.topics.iter().flatten().try_for_each(|topic| self.authorize(describe_topic, topic))?;
        }
        validation?;
        let shard = server.groups.shard_for(group_id)?;
        let group_id = group_id.to_owned();
        shard.run(move |shard, step| shard.share_group_heartbeat(step, &group_id, heartbeat)).await?
    }

    /// The principal must also be allowed to describe every topic in the members' assignments.
    pub async fn describe_share_group(&self, group_id: &str) -> Result<DescribedShareGroup, ApiError> {
        let (server, [describe, describe_topic]) = self.begin(DESCRIBE_SHARE_GROUP);
        let image = server.view().image.clone();
        check_serves(&image, Feature::SHARE)?;
        self.authorize(describe, group_id)?;
        let shard = named_group_shard(server, group_id)?;
        let group_id = group_id.to_owned();
        let group = shard.run(move |shard, _| shard.describe_share_group(&group_id)).await??;
        let assigned = group.members.iter().flat_map(|member| by_topic(&member.assigned));
        let topics = assigned.filter_map(|(id, _)| image.topic_by_id(id));
        let topic_names: HashMap<_, _> = topics.map(|topic| (topic.id, topic.name.clone())).collect();
        topic_names.values().try_for_each(|name| self.authorize(describe_topic, name))?;
        Ok(DescribedShareGroup { group, topic_names })
    }

    /// The group's progress in the wanted partitions of the topics that the principal may describe. A partition that
    /// the group has never fetched from is missing.
    pub async fn describe_share_offsets(
        &self,
        group_id: &str,
        is_wanted: impl Fn(&str, i32) -> bool,
    ) -> Result<BTreeMap<TopicPartition, ShareOffset>, ApiError> {
        let (server, [describe, describe_topic]) = self.begin(DESCRIBE_SHARE_GROUP);
        let image = server.view().image.clone();
        check_serves(&image, Feature::SHARE)?;
        self.authorize(describe, group_id)?;
        let shard = server.groups.shard_for(group_id)?;
        let group_id = group_id.to_owned();
        let progress = shard.run(move |shard, step| shard.share_progress(step.image, &group_id)).await?;
        let visible = progress.into_iter().filter_map(|((topic_id, partition), leader_epoch, snapshot)| {
            let topic = image.topic_by_id(topic_id)?.name.clone();
            let is_visible = is_wanted(&topic, partition) && self.is_authorized(describe_topic, &topic);
            is_visible.then_some((
                (TopicPartition { topic, partition }, snapshot.start_offset),
                leader_epoch,
                snapshot,
            ))
        });
        let visible: Vec<_> = visible.collect();
        let lags = server.monitor.lag.measure(visible.iter().map(|(position, ..)| position).collect()).await;
        let offsets = visible.into_iter().map(|(position, leader_epoch, snapshot)| {
            let lag = lags.get(&position).map(|lag| lag.queue_depth(&snapshot));
            (position.0, ShareOffset { start_offset: snapshot.start_offset, leader_epoch, lag })
        });
        Ok(offsets.collect())
    }

    /// Sets the start offsets of a group that has no members. Returns one result for each partition, in order.
    pub async fn reset_share_offsets(
        &self,
        group_id: &str,
        offsets: &[(PartitionRef<'_>, Offset)],
    ) -> Result<Vec<Result<(), ErrorCode>>, ApiError> {
        let (server, [read, read_topic]) = self.begin(RESET_SHARE_OFFSETS);
        let image = server.view().image.clone();
        check_serves(&image, Feature::SHARE)?;
        self.authorize(read, group_id)?;
        let mut event = AuditEvent::new("SetOffsets", "Group", group_id);
        let mut known = BTreeMap::new();
        let check = |(PartitionRef { topic, index }, offset): &(PartitionRef<'_>, Offset)| {
            self.authorize(read_topic, topic)?;
            let found =
                image.topic_with_partition(topic, *index).ok_or(ErrorCode::UnknownTopicOrPartition)?;
            if known.insert((found.id, *index), *offset).is_none() && known.len() <= MAX_AUDITED_OFFSETS {
                event.add(format_args!("{topic}-{index}={offset}"));
            }
            Ok(())
        };
        let checks: Vec<_> = offsets.iter().map(check).collect();
        let shard = named_group_shard(server, group_id)?;
        let id = group_id.to_owned();
        let reset =
            shard.run(move |shard, step| shard.reset_share_offsets(step, &id, &Vec::from_iter(known))).await;
        let reset = reset.map_err(ApiError::from).flatten();
        self.audit(event, &reset);
        reset?;
        server.shares.recheck_everywhere(group_id);
        Ok(checks)
    }

    /// Deletes the progress of a group that has no members. Returns each topic's id or error, in order.
    pub async fn delete_share_offsets(
        &self,
        group_id: &str,
        topics: &[&str],
    ) -> Result<Vec<Result<TopicId, ApiError>>, ApiError> {
        let (server, [delete, read_topic]) = self.begin(DELETE_SHARE_OFFSETS);
        let image = server.view().image.clone();
        check_serves(&image, Feature::SHARE)?;
        self.authorize(delete, group_id)?;
        let check = |name: &&str| -> Result<TopicId, ApiError> {
            self.authorize(read_topic, name)?;
            Ok(image.topics.get(*name).ok_or(ErrorCode::UnknownTopicOrPartition)?.id)
        };
        let mut results: Vec<_> = topics.iter().map(check).collect();
        let known: Vec<_> = results.iter().flatten().copied().collect();
        let shard = named_group_shard(server, group_id)?;
        let id = group_id.to_owned();
        let deleted = shard.run(move |shard, step| shard.delete_share_offsets(step, &id, &known)).await;
        let deleted = deleted.map_err(ApiError::from).flatten();
        let mut event = AuditEvent::new("DeleteOffsets", "Group", group_id);
        let checked = results.iter_mut().zip(topics).filter(|(result, _)| result.is_ok());
        for ((result, name), had_progress) in checked.zip(deleted.iter().flatten()) {
            match had_progress {
                true => event.add(name),
                false => {
                    *result = Err(ApiError::new(
                        ErrorCode::UnknownTopicOrPartition,
                        "The group has no offsets in this topic.",
                    ))
                }
            }
        }
        self.audit(event, &deleted);
        deleted?;
        server.shares.recheck_everywhere(group_id);
        Ok(results)
    }
}
