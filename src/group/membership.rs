//! Sends each membership request to the protocol that its group is using.

use super::consumer::{Beat, Heartbeat};
use super::shard::{Context, GroupShard, Members};
use super::{Caller, Join, Joined, SyncRequest, SyncResult, max_stored_bytes};
use crate::coordinator::{Responder, Step};
use crate::protocol::{ErrorCode, Refusal};

impl GroupShard {
    pub fn join(&mut self, step: &mut Step<'_>, group_id: &str, join: Join, responder: Responder<Joined>) {
        if !self.has_room_for(group_id) {
            return step.reply(responder, Joined::refused(ErrorCode::GroupMaxSizeReached, ""));
        }
        self.with_group(group_id, step, |group, context| {
            if join.member_id.is_empty()
                && matches!(&group.members, Members::Consumer(group) if group.is_empty())
            {
                group.members.delete(context);
            }
            match &mut group.members {
                Members::Classic(classic) => classic.join(context, join, responder),
                Members::Consumer(consumer) => {
                    let joined = consumer.classic_join(context, &join);
                    context.step.reply(
                        responder,
                        joined.unwrap_or_else(|code| Joined::refused(code, &join.member_id)),
                    );
                    group.members.downgrade_if_all_classic(context);
                }
            }
        });
    }

    pub fn sync(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        sync: SyncRequest,
        responder: Responder<SyncResult>,
    ) {
        self.with_group(group_id, step, |group, context| match &mut group.members {
            Members::Classic(group) => group.sync(context, sync, responder),
            Members::Consumer(group) => {
                let synced = group.classic_sync(context, sync);
                context.step.reply(responder, synced);
            }
        });
    }

    pub fn heartbeat(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        caller: &Caller,
    ) -> Result<(), ErrorCode> {
        self.with_group(group_id, step, |group, context| match &mut group.members {
            Members::Classic(group) => group.heartbeat(context, caller),
            Members::Consumer(group) => group.classic_heartbeat(context, caller),
        })
    }

    /// Removes members, each named by its id, its instance id or both.
    pub fn leave(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        leavers: &[Caller],
    ) -> Vec<Result<(), ErrorCode>> {
        self.with_group(group_id, step, |group, context| {
            let results = match &mut group.members {
                Members::Classic(group) => group.leave(context, leavers),
                Members::Consumer(group) => group.classic_leave(context, leavers),
            };
            group.members.downgrade_if_all_classic(context);
            results
        })
    }

    pub fn consumer_heartbeat(
        &mut self,
        step: &mut Step<'_>,
        group_id: &str,
        heartbeat: Heartbeat,
    ) -> Result<Beat, Refusal> {
        if heartbeat.topics.iter().flatten().map(|name| name.len() + 2).sum::<usize>()
            > max_stored_bytes(&self.config)
        {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                "The subscription is too large for offsets.topic.segment.bytes.",
            ));
        }
        if heartbeat.caller.generation == 0 && !self.has_room_for(group_id) {
            return Err(Refusal::new(
                ErrorCode::GroupMaxSizeReached,
                "The broker has reached max.groups or max.group.member.bytes.",
            ));
        }
        self.with_group(group_id, step, |group, context| {
            if heartbeat.caller.generation == 0 {
                group.members.upgrade(context)?;
            }
            let Members::Consumer(consumer) = &mut group.members else {
                return Err(Refusal::new(
                    ErrorCode::GroupIdNotFound,
                    "No group of this id uses the consumer protocol.",
                ));
            };
            let leaves = heartbeat.caller.generation == -1;
            let beat = consumer.heartbeat(context, heartbeat);
            if leaves {
                group.members.downgrade_if_all_classic(context);
            }
            beat
        })
    }
}

impl Members {
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Classic(group) => group.is_empty(),
            Self::Consumer(group) => group.is_empty(),
        }
    }

    pub(super) fn count(&self) -> usize {
        match self {
            Self::Classic(group) => group.count(),
            Self::Consumer(group) => group.members.len(),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        match self {
            Self::Classic(group) => group.memory_bytes(),
            Self::Consumer(group) => group.memory_bytes(),
        }
    }

    pub(super) fn on_deadline(&mut self, context: &mut Context<'_, '_>) {
        match self {
            Self::Classic(group) => group.on_deadline(context),
            Self::Consumer(group) => group.on_deadline(context),
        }
        self.downgrade_if_all_classic(context);
    }

    /// Removes the membership from memory and from the log.
    pub(super) fn delete(&mut self, context: &mut Context<'_, '_>) {
        match std::mem::take(self) {
            Self::Classic(group) => group.delete(context),
            Self::Consumer(group) => group.delete(context),
        }
    }
}
