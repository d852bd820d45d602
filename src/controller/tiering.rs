//! The decisions about tiered storage. The controller never touches the store: it records what the brokers have put
//! there, and refuses what a replaced leader asks.

use std::sync::Arc;

use super::configs::invalid_config;
use super::{Controller, ControllerCaller, ControllerRpc, Decider};
use crate::config::{ConfigValues, is_internal_topic, is_tiered};
use crate::metadata::{ConfigResource, MetadataImage, MetadataRecord, StoreOwnership, TieredLog};
use crate::network::{RpcRejection, rpc};
use crate::protocol::{ApiError, message, variants};
use crate::types::{ClusterLevel, LeaderEpoch, NodeId, Offset, TopicId, TopicName};

message! {
    /// A leader's request to change the tiered state of its partitions. It learns the outcome from the metadata.
    pub struct AlterTieredLogs {
        pub node: NodeId,
        pub changes: Vec<TieredLogChange>,
    }

    pub struct TieredLogChange {
        /// The topic id and the partition index.
        pub partition: (TopicId, i32),
        pub leader_epoch: LeaderEpoch,
        pub edit: TieredLogEdit,
    }

    /// Replaces the cluster's [`StoreOwnership`], if the count of the present one is one lower.
    pub struct AlterStoreOwnership {
        pub next: StoreOwnership,
    }
}

/// A change to a [`TieredLog`]. A repeated or late copy of either kind has no effect.
#[derive(Debug, Clone)]
pub enum TieredLogEdit {
    /// Raises the log start offset. It leaves the sequence as it is, so it spoils no upload that is under way.
    RaiseStart(Offset),
    /// Replaces the state if it has this sequence. The log start offset never falls.
    Replace(u64, TieredLog),
}

variants!(TieredLogEdit { 0 => RaiseStart(offset), 1 => Replace(sequence, log) });

// Each response is the index of an image that includes the request's outcome.
rpc! {
    AlterTieredLogs: AlterTieredLogs -> u64;
    AlterStoreOwnership: AlterStoreOwnership -> u64;
}

impl ControllerRpc for AlterTieredLogs {
    async fn serve(
        self,
        controller: &Arc<Controller>,
        caller: ControllerCaller,
    ) -> Result<u64, RpcRejection> {
        let decide = move |decider: &mut Decider<'_>| {
            if decider.may_record_tiering(&caller) {
                self.changes.into_iter().for_each(|change| _ = decider.alter_tiered_log(self.node, change));
            }
        };
        controller.decide_or_decline(decide).await.map(|()| controller.quorum.image().index)
    }
}

impl ControllerRpc for AlterStoreOwnership {
    async fn serve(
        self,
        controller: &Arc<Controller>,
        caller: ControllerCaller,
    ) -> Result<u64, RpcRejection> {
        let decide = move |decider: &mut Decider<'_>| {
            let count = decider.image.store_ownership.as_ref().map_or(0, |ownership| ownership.count);
            if decider.may_record_tiering(&caller) && self.next.count == count + 1 {
                decider.add_record(MetadataRecord::StoreOwnership(self.next));
            }
        };
        controller.decide_or_decline(decide).await.map(|()| controller.quorum.image().index)
    }
}

impl Decider<'_> {
    fn may_record_tiering(&self, caller: &ControllerCaller) -> bool {
        caller.is_registered(&self.image) && self.image.cluster_level() >= ClusterLevel::TIERED_STORAGE
    }

    /// Returns `None` if the change is refused.
    pub(super) fn alter_tiered_log(&mut self, leader: NodeId, change: TieredLogChange) -> Option<()> {
        let (topic_id, index) = change.partition;
        let name = self.image.topic_by_id(topic_id)?.name.clone();
        let state = self.image.partition(&name, index)?;
        if (state.leader, state.leader_epoch) != (leader, change.leader_epoch) {
            return None;
        }
        let old = self
            .image
            .tiered_logs
            .get(&change.partition)
            .map(|log| TieredLog::clone(log))
            .unwrap_or_default();
        let new = match change.edit {
            TieredLogEdit::RaiseStart(offset) => {
                TieredLog { start_offset: old.start_offset.max(offset), ..old }
            }
            TieredLogEdit::Replace(sequence, new) if sequence == old.sequence && new.sequence > sequence => {
                TieredLog { start_offset: old.start_offset.max(new.start_offset), ..new }
            }
            TieredLogEdit::Replace(..) => return None,
        };
        // Once tiering is off, only the sequence may rise, which lets the leader delete what is left in the store.
        let is_allowed =
            is_tiered(self.image.config(&ConfigResource::Topic(name))) || new == blank_at(new.sequence);
        (is_allowed && new != old)
            .then(|| self.add_record(MetadataRecord::TieredLog(change.partition, new.into())))
    }

    /// Forgets the tiered records of a topic for which tiering has been turned off. The leaders then delete them.
    pub(super) fn clear_tiered_logs(&mut self, name: &TopicName) {
        let topic = self.image.topics[name].clone();
        for index in 0..topic.partitions.len() as i32 {
            let sequence = self.image.tiered_logs.get(&(topic.id, index)).map_or(0, |log| log.sequence);
            // Skip a sequence, so that an upload which is under way counts as garbage and is never adopted.
            self.add_record(MetadataRecord::TieredLog((topic.id, index), blank_at(sequence + 2).into()));
        }
    }
}

fn blank_at(sequence: u64) -> TieredLog {
    TieredLog { sequence, ..TieredLog::default() }
}

/// Fails if the settings `new` of the topic `name` turn tiering on or off, and must not. `has_store` is the
/// controller's own `remote.log.storage.system.enable`.
pub(super) fn check_tiering_switch(
    name: &TopicName,
    new: &ConfigValues,
    image: &MetadataImage,
    has_store: bool,
) -> Result<(), ApiError> {
    let may_delete = new.get("remote.log.delete.on.disable").is_some_and(|value| value == "true");
    let why = match (is_tiered(image.config(&ConfigResource::Topic(name.clone()))), is_tiered(new)) {
        (false, true) if !has_store => {
            "remote.storage.enable needs remote.log.storage.system.enable=true on every node".into()
        }
        (false, true) if image.cluster_level() < ClusterLevel::TIERED_STORAGE => {
            ClusterLevel::TIERED_STORAGE.needed_for("remote.storage.enable").trim_end_matches('.').into()
        }
        (false, true) if is_internal_topic(name) => "an internal topic cannot be tiered".into(),
        (true, false) if !may_delete => {
            "turning remote.storage.enable off deletes the topic's records in the \
                                         store, so also set remote.log.delete.on.disable=true; to keep them \
                                         and only stop uploading, set remote.log.copy.disable=true instead"
                .into()
        }
        _ => return Ok(()),
    };
    Err(invalid_config(why))
}
