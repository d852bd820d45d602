//! StreamsGroupHeartbeat, with which a member joins, reports its tasks and leaves, and the timeouts that remove a
//! member.
//!
//! Every check of a member comes before its first record, so a refused heartbeat changes no member and no epoch.

use std::collections::BTreeMap;
use std::time::Duration;

use super::layout::MISSING_INTERNAL_TOPICS;
use super::topology::{self, owned_tasks, position_of, task_ids};
use super::{
    CurrentTasks, STATIC_MEMBER_LEAVE_EPOCH, StoredStreamsMember, StoredTopology, StreamsEpochs,
    StreamsMemberMetadata, StreamsRecord, TaskSets, TopologyLayout,
};
use crate::config::GroupConfig;
use crate::coordinator::CoordinatorStep;
use crate::group::ClientInfo;
use crate::group::membership::no_room_for_group;
use crate::group::rebalance::RebalanceCause;
use crate::group::shard::{GroupContext, GroupShard};
use crate::group::state::{
    GroupMembersMut, MemberDeadlines, StreamsGroup, StreamsGroupMember, StreamsGroupMut,
};
use crate::protocol::declared::streams::{
    Status, StreamsGroupHeartbeatRequest as Heartbeat, StreamsGroupHeartbeatResponse, TopicInfo, Topology,
};
use crate::protocol::{ApiError, ErrorCode};

// The codes of the statuses that do not come from the topology's layout.
const STALE_TOPOLOGY: i8 = 0;
const SHUTDOWN_APPLICATION: i8 = 4;
const ASSIGNMENT_DELAYED: i8 = 5;
const MISSING_CLIENT_TAGS: i8 = 6;

// Kafka's values for two settings of warm-up tasks, which a client expects although none is assigned.
const TASK_OFFSET_INTERVAL_MS: i32 = 60_000;
const ACCEPTABLE_RECOVERY_LAG: i64 = 10_000;

/// What a successful StreamsGroupHeartbeat leads to.
#[derive(Debug)]
pub struct StreamsHeartbeatResult {
    pub response: StreamsGroupHeartbeatResponse,
    /// The internal topics that the caller is to create with the client's rights.
    pub missing_topics: Vec<TopicInfo>,
}

impl StreamsHeartbeatResult {
    /// Tells the client why the missing topics have not been created.
    pub fn explain_missing_topics(&mut self, why: &str) {
        let mut statuses = self.response.status.iter_mut().flatten();
        if let Some(status) = statuses.find(|status| status.status_code == MISSING_INTERNAL_TOPICS) {
            status.status_detail =
                format!("{} {}", status.status_detail, &why[..why.floor_char_boundary(2000)]);
        }
    }

    /// Removes the status that version 0 of the response does not have.
    pub fn drop_missing_tags_status(&mut self) {
        self.response
            .status
            .iter_mut()
            .for_each(|all| all.retain(|status| status.status_code != MISSING_CLIENT_TAGS));
    }
}

impl GroupShard {
    /// Handles StreamsGroupHeartbeat. A member that joins creates the group, in place of an empty classic one. The
    /// heartbeat must have a topology exactly if it joins.
    pub fn streams_group_heartbeat(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        mut heartbeat: Heartbeat,
        client: ClientInfo,
    ) -> Result<StreamsHeartbeatResult, ApiError> {
        let group_id = std::mem::take(&mut heartbeat.group_id);
        let topology = heartbeat.topology.take().map(StoredTopology::new);
        if topology.is_some() && !self.has_room_for(&group_id) {
            return Err(no_room_for_group());
        }
        self.with_group(&group_id, step, |group, context| {
            if let Some(topology) = topology.as_ref().filter(|_| group.may_become_streams_group()) {
                topology::check(&topology.topology)?;
                topology.layout(context.step.image)?;
                check_room(context, topology.memory_bytes(), 0, "a topology")?;
                group.create_streams_group(context, topology.clone());
            }
            let GroupMembersMut::Streams(mut streams) = group.membership_mut() else {
                let why = "There is no group of this id, or it is not a streams group.";
                return Err(ApiError::new(ErrorCode::GroupIdNotFound, why));
            };
            match heartbeat.member_epoch {
                ..0 => streams.leave(context, heartbeat),
                _ => streams.heartbeat(context, heartbeat, topology.as_ref().map(|it| &*it.topology), client),
            }
        })
    }
}

/// Checks that something of `bytes` may be stored in place of something of `old_bytes`.
fn check_room(
    context: &GroupContext<'_, '_>,
    bytes: usize,
    old_bytes: usize,
    what: &str,
) -> Result<(), ApiError> {
    if context.fits_in_log(bytes)
        && context.limits.member_bytes.admits_more(bytes.saturating_sub(old_bytes), what)
    {
        return Ok(());
    }
    let why = format!(
        "The broker has no room for {what}: see max.group.member.bytes and offsets.topic.segment.bytes."
    );
    Err(ApiError::new(ErrorCode::GroupMaxSizeReached, why))
}

fn invalid_request<T>(why: &'static str) -> Result<T, ApiError> {
    Err(ApiError::new(ErrorCode::InvalidRequest, why))
}

impl StreamsGroupMut<'_> {
    /// Takes in the member's metadata, reconciles the member by one step, and renews its session.
    fn heartbeat(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        heartbeat: Heartbeat,
        topology: Option<&Topology>,
        client: ClientInfo,
    ) -> Result<StreamsHeartbeatResult, ApiError> {
        let member_id = &heartbeat.member_id;
        let owned = heartbeat.active_tasks.as_deref().zip(heartbeat.standby_tasks.as_deref());
        let owned = owned.map(|(active, standby)| owned_tasks(self.topology(), active, standby));
        let old_id = self.check_member(context, &heartbeat, owned.as_ref())?;
        if topology.is_some_and(|sent| sent.epoch >= self.topology().epoch && *sent != **self.topology()) {
            return invalid_request("The group has another topology, and a topology cannot be updated.");
        }
        let layout = self.current_layout(context.step.image)?;
        self.check_owned_tasks(&heartbeat, &layout)?;
        let old = old_id.as_ref().map(|id| &self.members()[id].metadata);
        let metadata = merged_metadata(old, &heartbeat, topology, client);
        let old_bytes = old.map_or(0, |old| old.memory_bytes(member_id));
        check_room(context, metadata.memory_bytes(member_id), old_bytes, "a member")?;
        let has_new_endpoint = old.and_then(|old| old.endpoint.as_ref()) != metadata.endpoint.as_ref();
        let has_endpoint = metadata.endpoint.is_some();

        let config = context.group_config();
        if self.members().is_empty() && !config.streams_initial_delay.is_zero() {
            self.soft.delayed_until =
                Some(context.schedule_deadline(context.now() + config.streams_initial_delay));
        }
        let needs_rebalance = self.store_member(context, old_id, &heartbeat, metadata);
        self.refresh_group_epoch(context, &config, &layout, needs_rebalance);
        let delay = self.update_target(context, &config, &layout).err();
        let has_changed = self.reconcile(context, member_id, owned.as_ref());
        self.renew_deadlines(context, &config, member_id, has_changed);
        self.note_reports(context, &heartbeat, &layout);
        if has_new_endpoint || (has_changed && has_endpoint) {
            self.soft.endpoint_epoch = self.soft.endpoint_epoch.wrapping_add(1);
        }

        let StreamsGroupMember { metadata, current, .. } = &self.members()[member_id];
        // A member that reports other tasks than it has been given may have lost a response.
        let is_behind = owned.is_some_and(|owned| owned != current.assigned());
        let sends_tasks = heartbeat.member_epoch == 0 || has_changed || is_behind;
        let sends_endpoints = heartbeat.endpoint_information_epoch != self.soft.endpoint_epoch;
        let response = StreamsGroupHeartbeatResponse {
            member_id: member_id.clone(),
            member_epoch: current.member_epoch,
            heartbeat_interval_ms: config.streams_heartbeat_interval.as_millis() as i32,
            task_offset_interval_ms: TASK_OFFSET_INTERVAL_MS,
            acceptable_recovery_lag: ACCEPTABLE_RECOVERY_LAG,
            status: Some(self.statuses(metadata, &config, &layout, delay)),
            active_tasks: sends_tasks.then(|| task_ids(self.topology(), current.active.keys())),
            standby_tasks: sends_tasks.then(|| task_ids(self.topology(), &current.standby)),
            warmup_tasks: sends_tasks.then(Vec::new),
            endpoint_information_epoch: self.soft.endpoint_epoch,
            partitions_by_user_endpoint: sends_endpoints
                .then(|| self.partitions_by_endpoint(context.step.image)),
            ..Default::default()
        };
        Ok(StreamsHeartbeatResult { response, missing_topics: layout.missing_topics.clone() })
    }

    /// Checks that the heartbeat is from a member at a valid epoch, or from one that may join. Returns the id of the
    /// member whose state it goes on with, which for a static member that is back is its earlier id.
    fn check_member(
        &self,
        context: &GroupContext<'_, '_>,
        heartbeat: &Heartbeat,
        owned: Option<&TaskSets>,
    ) -> Result<Option<String>, ApiError> {
        let Heartbeat { member_id, member_epoch: epoch, .. } = heartbeat;
        if *epoch > 0 {
            let current = &self.find_member(heartbeat)?.current;
            // The previous epoch is accepted too if the member has merely lost a response.
            let has_only_its_own = |owned: &TaskSets| {
                owned.active.iter().all(|task| current.active.contains_key(task))
                    && owned.standby.is_subset(&current.standby)
            };
            let is_previous = *epoch < current.member_epoch && *epoch == current.previous_member_epoch;
            if *epoch == current.member_epoch || (is_previous && owned.is_some_and(has_only_its_own)) {
                return Ok(Some(member_id.clone()));
            }
            let why = format!(
                "The member's epoch is {}, not {epoch}. It must give up its tasks and join again.",
                current.member_epoch
            );
            return Err(ApiError::new(ErrorCode::FencedMemberEpoch, why));
        }
        let is_member = self.members().contains_key(member_id);
        match heartbeat.instance_id.as_deref().and_then(|instance_id| self.static_member_id(instance_id)) {
            Some(old_id) => {
                let has_left = self.members()[old_id].current.member_epoch == STATIC_MEMBER_LEAVE_EPOCH;
                let may_replace = has_left && (old_id == member_id || !is_member);
                if may_replace {
                    Ok(Some(old_id.clone()))
                } else {
                    Err(ErrorCode::UnreleasedInstanceId.into())
                }
            }
            None if is_member => Ok(Some(member_id.clone())),
            None if self.members().len() < context.config.broker.streams_group_max_size
                && context.limits.members.admits_one("a new member") =>
            {
                Ok(None)
            }
            None => {
                let why = "The group has reached group.streams.max.size, or the broker max.group.members.";
                Err(ApiError::new(ErrorCode::GroupMaxSizeReached, why))
            }
        }
    }

    fn find_member(&self, heartbeat: &Heartbeat) -> Result<&StreamsGroupMember, ErrorCode> {
        if let Some(instance_id) = &heartbeat.instance_id
            && *self.static_member_id(instance_id).ok_or(ErrorCode::UnknownMemberId)? != heartbeat.member_id
        {
            return Err(ErrorCode::FencedInstanceId);
        }
        self.members().get(&heartbeat.member_id).ok_or(ErrorCode::UnknownMemberId)
    }

    fn check_owned_tasks(&self, heartbeat: &Heartbeat, layout: &TopologyLayout) -> Result<(), ApiError> {
        let lists = [&heartbeat.active_tasks, &heartbeat.standby_tasks, &heartbeat.warmup_tasks];
        let all_exist = lists.into_iter().flatten().flatten().all(|ids| {
            let position = position_of(self.topology(), &ids.subtopology_id);
            position.is_some_and(|position| {
                ids.partitions.iter().all(|partition| layout.has_task((position, *partition)))
            })
        });
        if all_exist || layout.problem.is_some() {
            Ok(())
        } else {
            invalid_request("The topology has no such task.")
        }
    }

    /// Stores the member's metadata if it has changed, and lets a static member that is back take over from its
    /// earlier self. Returns whether the group must rebalance.
    fn store_member(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        old_id: Option<String>,
        heartbeat: &Heartbeat,
        metadata: StreamsMemberMetadata,
    ) -> bool {
        let member_id = &heartbeat.member_id;
        let old = old_id.as_ref().map(|id| &self.members()[id]);
        let is_back = old.is_some_and(|old| old.current.member_epoch == STATIC_MEMBER_LEAVE_EPOCH);
        if !is_back && old.is_some_and(|old| old.metadata == metadata) {
            return false;
        }
        // A static member is meant to restart without a rebalance, perhaps on another host.
        let assignor_inputs = |it: &StreamsMemberMetadata| {
            (it.topology_epoch, it.rack.clone(), it.tags.clone(), it.process_id.clone())
        };
        let needs_rebalance = heartbeat.instance_id.is_none()
            || old.is_none_or(|old| assignor_inputs(&old.metadata) != assignor_inputs(&metadata));
        let mut current = old.map(|old| old.current.clone()).unwrap_or_default();
        if needs_rebalance {
            let deed = if old.is_some() { "changed its settings" } else { "joined" };
            context.record_rebalance(
                "epoch",
                self.epochs().group_epoch,
                RebalanceCause::Member(member_id, deed),
            );
        }
        if let Some(old_id) = old_id.filter(|_| is_back) {
            current = CurrentTasks { member_epoch: 0, previous_member_epoch: 0, ..current };
            let target = self.target_of(&old_id).cloned();
            self.remove_member(context, &old_id);
            self.append(context, StreamsRecord::Target(member_id.clone(), target));
        }
        self.append(
            context,
            StreamsRecord::Member(
                member_id.clone(),
                Some(Box::new(StoredStreamsMember { metadata, current })),
            ),
        );
        needs_rebalance
    }

    fn renew_deadlines(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        config: &GroupConfig,
        member_id: &str,
        has_changed: bool,
    ) {
        let StreamsGroupMember { metadata, current, soft } = &self.members()[member_id];
        let rebalance_timeout = Duration::from_millis(metadata.rebalance_timeout_ms.max(0) as u64);
        let revoke_by =
            soft.deadlines.rebalance.filter(|_| !has_changed).unwrap_or(context.now() + rebalance_timeout);
        let rebalance = current.is_revoking().then(|| context.schedule_deadline(revoke_by));
        let session = Some(context.schedule_deadline(context.now() + config.streams_session_timeout));
        self.member_soft(member_id).deadlines = MemberDeadlines { session, rebalance };
    }

    /// Keeps the member's task offsets, for the group's description, and its wish to shut the application down.
    fn note_reports(
        &mut self,
        context: &GroupContext<'_, '_>,
        heartbeat: &Heartbeat,
        layout: &TopologyLayout,
    ) {
        for (list, reported) in [&heartbeat.task_offsets, &heartbeat.task_end_offsets].into_iter().enumerate()
        {
            let Some(reported) = reported else { continue };
            let offsets = reported.iter().filter_map(|it| {
                Some(((position_of(self.topology(), &it.subtopology_id)?, it.partition), it.offset))
            });
            let offsets: BTreeMap<_, _> = offsets.filter(|(task, _)| layout.has_task(*task)).collect();
            if context
                .limits
                .member_bytes
                .admits_more(offsets.len() * StreamsGroup::TASK_BYTES, "task offsets")
            {
                self.set_task_offsets(&heartbeat.member_id, list, offsets);
            }
        }
        self.note_shutdown_request(context, heartbeat);
    }

    fn note_shutdown_request(&mut self, context: &GroupContext<'_, '_>, heartbeat: &Heartbeat) {
        if heartbeat.shutdown_application && self.soft.shutdown_requester.is_none() {
            let member_id: String = heartbeat.member_id.chars().take(160).collect();
            tracing::info!(
                "group {:?} is told to shut down, because its member {member_id:?} asks for it",
                context.group_id
            );
            self.soft.shutdown_requester = Some(member_id);
        }
    }

    fn statuses(
        &self,
        member: &StreamsMemberMetadata,
        config: &GroupConfig,
        layout: &TopologyLayout,
        delay: Option<&str>,
    ) -> Vec<Status> {
        let status = |status_code, status_detail| Status { status_code, status_detail };
        let group_epoch = self.topology().epoch;
        let stale = (member.topology_epoch < group_epoch).then(|| {
            status(
                STALE_TOPOLOGY,
                format!(
                    "The member's topology epoch is {}, and the group's {group_epoch}.",
                    member.topology_epoch
                ),
            )
        });
        let delayed =
            delay.map(|cause| status(ASSIGNMENT_DELAYED, format!("The next assignment waits for {cause}.")));
        let shutdown = self.soft.shutdown_requester.as_ref().map(|member_id| {
            status(
                SHUTDOWN_APPLICATION,
                format!("Member {member_id} has asked for the whole application to shut down."),
            )
        });
        let untagged = config.rack_aware_tags.iter().find(|key| !member.tags.contains_key(*key)).map(|key| {
            status(
                MISSING_CLIENT_TAGS,
                format!("Set client.tag.{key:.200}, which streams.rack.aware.assignment.tags names."),
            )
        });
        [stale, delayed, layout.problem.clone(), shutdown, untagged].into_iter().flatten().collect()
    }

    /// Removes a member. A static member that is expected back keeps its assigned tasks instead.
    fn leave(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        heartbeat: Heartbeat,
    ) -> Result<StreamsHeartbeatResult, ApiError> {
        let StreamsGroupMember { metadata, current, .. } = self.find_member(&heartbeat)?;
        let away = CurrentTasks {
            member_epoch: STATIC_MEMBER_LEAVE_EPOCH,
            previous_member_epoch: current.previous_member_epoch,
            active: current.active.keys().map(|task| (*task, 0)).collect(),
            standby: current.standby.clone(),
            ..Default::default()
        };
        let away = Box::new(StoredStreamsMember { metadata: metadata.clone(), current: away });
        self.note_shutdown_request(context, &heartbeat);
        let Heartbeat { member_id, member_epoch, .. } = heartbeat;
        if member_epoch == STATIC_MEMBER_LEAVE_EPOCH {
            self.member_soft(&member_id).deadlines.rebalance = None;
            self.append(context, StreamsRecord::Member(member_id.clone(), Some(away)));
        } else {
            self.fence_members(context, std::slice::from_ref(&member_id), "left");
        }
        let response = StreamsGroupHeartbeatResponse { member_id, member_epoch, ..Default::default() };
        Ok(StreamsHeartbeatResult { response, missing_topics: Vec::new() })
    }

    fn remove_member(&mut self, context: &mut GroupContext<'_, '_>, member_id: &str) {
        self.append(context, StreamsRecord::Target(member_id.into(), None));
        self.append(context, StreamsRecord::Member(member_id.into(), None));
    }

    /// Removes members and bumps the group epoch. `deed` is what they did, such as `left`.
    fn fence_members(
        &mut self,
        context: &mut GroupContext<'_, '_>,
        member_ids: &[String],
        deed: &'static str,
    ) {
        let Some(first) = member_ids.first() else { return };
        context.record_rebalance("epoch", self.epochs().group_epoch, RebalanceCause::Member(first, deed));
        context.rebalances += 1;
        member_ids.iter().for_each(|member_id| self.remove_member(context, member_id));
        let mut epochs = StreamsEpochs { group_epoch: self.epochs().group_epoch + 1, ..self.epochs() };
        self.soft.last_left_ms = Some(context.step.now.wall_ms);
        if self.members().is_empty() {
            epochs.assignment_epoch = epochs.group_epoch;
            self.soft.assigned_at = None;
            self.soft.delayed_until = None;
            self.soft.shutdown_requester = None;
        }
        self.append(context, StreamsRecord::Group(Some(epochs)));
    }

    /// Removes the members whose session or rebalance timeout has passed, assigns the tasks at the end of the initial
    /// delay, and sets the group's timer for the next deadline.
    pub fn on_deadline(&mut self, context: &mut GroupContext<'_, '_>) {
        let now = context.now();
        let is_late =
            |member: &StreamsGroupMember| member.soft.deadlines.earliest().is_some_and(|due| due <= now);
        let late: Vec<_> =
            self.members().iter().filter(|(_, member)| is_late(member)).map(|(id, _)| id.clone()).collect();
        self.fence_members(context, &late, "timed out");
        if self.soft.delayed_until.take_if(|until| *until <= now).is_some()
            && let Ok(layout) = self.current_layout(context.step.image)
        {
            let config = context.group_config();
            self.refresh_group_epoch(context, &config, &layout, false);
            // If the assignment must wait for something else, a heartbeat tries again.
            let _ = self.update_target(context, &config, &layout);
        }
        let deadlines = self.members().values().filter_map(|member| member.soft.deadlines.earliest());
        if let Some(next) = deadlines.chain(self.soft.delayed_until).min() {
            context.schedule_deadline(next);
        }
    }

    /// Gives each member of a loaded group its whole timeouts.
    pub fn resume(&mut self, context: &mut GroupContext<'_, '_>) {
        let config = context.group_config();
        for member_id in self.members().keys().cloned().collect::<Vec<_>>() {
            self.renew_deadlines(context, &config, &member_id, true);
        }
        // The members still send the last coordinator's endpoint epoch, which must not match by chance.
        self.soft.endpoint_epoch = (context.ids.next_id().0.as_u128() as i32) & i32::MAX >> 1;
    }
}

/// A member's metadata after a heartbeat. What the heartbeat leaves out stays as it was.
fn merged_metadata(
    old: Option<&StreamsMemberMetadata>,
    heartbeat: &Heartbeat,
    topology: Option<&Topology>,
    client: ClientInfo,
) -> StreamsMemberMetadata {
    let old = old.cloned().unwrap_or_default();
    let tags = heartbeat
        .client_tags
        .as_ref()
        .map(|tags| tags.iter().map(|it| (it.key.clone(), it.value.clone())).collect());
    StreamsMemberMetadata {
        instance_id: heartbeat.instance_id.clone().or(old.instance_id),
        rack: heartbeat.rack_id.clone().or(old.rack),
        client,
        rebalance_timeout_ms: Some(heartbeat.rebalance_timeout_ms)
            .filter(|ms| *ms != -1)
            .unwrap_or(old.rebalance_timeout_ms),
        topology_epoch: topology.map_or(old.topology_epoch, |topology| topology.epoch),
        process_id: heartbeat.process_id.clone().unwrap_or(old.process_id),
        endpoint: heartbeat.user_endpoint.clone().or(old.endpoint.filter(|_| heartbeat.member_epoch != 0)),
        tags: tags.unwrap_or(old.tags),
    }
}
