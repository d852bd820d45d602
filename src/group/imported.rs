//! Reads share groups and streams groups out of the logs that an import has copied from Kafka, and creates them on
//! their coordinators. It happens once, before any such group is served.
//!
//! Members are not carried over. They find that they are unknown, and join again.

use std::collections::BTreeMap;

use super::TopicIdPartition;
use super::record::open_value;
use super::shard::GroupShard;
use super::share::{ShareRecord, ShareState};
use super::streams::{StoredTopology, check_topology};
use crate::config::CONSUMER_OFFSETS;
use crate::coordinator::{CoordinatorStep, for_each_record};
use crate::protocol::declared::group_records::{ShareSnapshotValue, ShareUpdateValue, StateBatch};
use crate::protocol::declared::{Declared, Decoder};
use crate::protocol::variants;
use crate::protocol::wire::{Malformed, Reader};
use crate::records::RecordBatch;
use crate::share::{ShareSnapshot, StoredState};
use crate::types::Offset;

// Kafka's record types in `__consumer_offsets`.
const SHARE_GROUP_METADATA: i16 = 11;
const STREAMS_GROUP_TOPOLOGY: i16 = 23;
// Kafka's record types in `__share_group_state`.
const SHARE_SNAPSHOT: i16 = 0;
const SHARE_UPDATE: i16 = 1;

// Kafka's `RecordState`, apart from "available".
const ACKNOWLEDGED: i8 = 2;
const ARCHIVING: i8 = 3;
const ARCHIVED: i8 = 4;

/// Something that Kafka held about one group.
#[derive(Debug, Clone)]
pub enum ImportedGroupState {
    ShareGroup,
    ShareProgress(TopicIdPartition, ShareSnapshot),
    StreamsGroup(StoredTopology),
}

variants!(ImportedGroupState { 0 => ShareGroup, 1 => ShareProgress(partition, snapshot), 2 => StreamsGroup(topology) });

/// The result of replaying one partition of `__consumer_offsets` or `__share_group_state` as Kafka wrote it.
#[derive(Debug, Default)]
pub struct ImportedLog {
    /// By group id and record type.
    groups: BTreeMap<(String, i16), ImportedGroupState>,
    /// The start offset and the state batches, by group id and partition.
    progress: BTreeMap<(String, TopicIdPartition), (i64, Vec<StateBatch>)>,
}

fn decode<T: Declared>(value: &[u8]) -> Result<T, Malformed> {
    T::get(&mut Decoder::new(open_value(value, 0, 0)?.1.rest(), 0))
}

impl ImportedLog {
    /// Replays a batch of one of the two topics.
    pub fn replay(&mut self, topic: &str, batch: &RecordBatch) -> Result<(), Malformed> {
        if batch.header.is_control() {
            return Ok(());
        }
        let replay =
            if topic == CONSUMER_OFFSETS { Self::replay_group_record } else { Self::replay_share_record };
        for_each_record(batch, |key, value| replay(self, key, value))
    }

    fn replay_group_record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let mut key = Reader::new(key);
        let record_type @ (SHARE_GROUP_METADATA | STREAMS_GROUP_TOPOLOGY) = key.i16()? else { return Ok(()) };
        let key = (key.string()?, record_type);
        match value {
            None => self.groups.remove(&key),
            Some(_) if record_type == SHARE_GROUP_METADATA => {
                self.groups.insert(key, ImportedGroupState::ShareGroup)
            }
            Some(value) => {
                self.groups.insert(key, ImportedGroupState::StreamsGroup(StoredTopology::new(decode(value)?)))
            }
        };
        Ok(())
    }

    /// Replays a record of `__share_group_state`. A snapshot replaces the state, and an update adds to it.
    fn replay_share_record(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Malformed> {
        let mut key = Reader::new(key);
        let record_type = key.i16()?;
        let key = (key.string()?, (key.id()?, key.i32()?));
        match (record_type, value) {
            (SHARE_SNAPSHOT | SHARE_UPDATE, None) => drop(self.progress.remove(&key)),
            (SHARE_SNAPSHOT, Some(value)) => {
                let snapshot: ShareSnapshotValue = decode(value)?;
                self.progress.insert(key, (snapshot.start_offset, snapshot.state_batches));
            }
            (SHARE_UPDATE, Some(value)) => {
                let update: ShareUpdateValue = decode(value)?;
                let (start_offset, batches) = self.progress.entry(key).or_insert((-1, Vec::new()));
                *start_offset = update.start_offset.max(*start_offset);
                batches.extend(update.state_batches);
                batches.retain(|batch| batch.last_offset >= *start_offset);
            }
            _ => return Err(Malformed("a record has an unknown type")),
        }
        Ok(())
    }

    /// Each piece of state, with its group id. A partition that a group has never fetched from has none.
    pub fn into_states(self) -> Vec<(String, ImportedGroupState)> {
        let started = self.progress.into_iter().filter(|(_, (start_offset, _))| *start_offset >= 0);
        let progress = started.map(|((group_id, partition), (start_offset, batches))| {
            (group_id, ImportedGroupState::ShareProgress(partition, to_snapshot(start_offset, &batches)))
        });
        self.groups.into_iter().map(|((group_id, _), state)| (group_id, state)).chain(progress).collect()
    }
}

/// Where batches overlap, Kafka takes the one with the higher delivery count, and then that with the later state. An
/// offset that no batch covers has not been finished.
fn to_snapshot(start_offset: i64, batches: &[StateBatch]) -> ShareSnapshot {
    // At each offset where a batch begins or ends, the change in how many batches of its rank cover the offsets.
    let mut edges = BTreeMap::<i64, Vec<((i16, i8), i32)>>::new();
    for batch in batches.iter().filter(|batch| batch.last_offset >= start_offset.max(batch.first_offset)) {
        let rank = (batch.delivery_count, batch.delivery_state);
        edges.entry(batch.first_offset.max(start_offset)).or_default().push((rank, 1));
        edges.entry(batch.last_offset.saturating_add(1)).or_default().push((rank, -1));
    }
    let mut snapshot = ShareSnapshot::default().reset_to(Offset(start_offset));
    let mut covering = BTreeMap::<(i16, i8), i32>::new();
    let mut previous = start_offset;
    for (offset, changes) in edges {
        let (count, state) = covering.last_key_value().map_or((0, 0), |(rank, _)| *rank);
        let state = match state {
            ACKNOWLEDGED | ARCHIVED => StoredState::Finished,
            ARCHIVING => StoredState::Rejected,
            _ => StoredState::Available,
        };
        snapshot.push(offset - std::mem::replace(&mut previous, offset), state, count.clamp(0, 100) as u8);
        changes.into_iter().for_each(|(rank, change)| *covering.entry(rank).or_default() += change);
        covering.retain(|_, batches| *batches > 0);
    }
    snapshot
}

impl GroupShard {
    /// Adds imported state to a group. Doing so twice changes nothing more. No limit applies, because the
    /// state could not be had again. A group whose id has been taken for another type is left out with a warning.
    pub fn adopt_imported(
        &mut self,
        step: &mut CoordinatorStep<'_>,
        group_id: &str,
        state: ImportedGroupState,
    ) {
        let progress = match state {
            ImportedGroupState::StreamsGroup(topology) => {
                return self.with_group(group_id, step, |group, context| {
                    if group.may_become_streams_group() && check_topology(&topology.topology).is_ok() {
                        group.create_streams_group(context, topology);
                    }
                });
            }
            ImportedGroupState::ShareGroup => None,
            ImportedGroupState::ShareProgress(partition, snapshot) => Some((partition, snapshot)),
        };
        self.with_group(group_id, step, |group, context| group.create_share_group_if_vacant(context));
        let adopted = self.with_share_group(group_id, step, false, |mut group, context| {
            if let Some((partition, snapshot)) = progress
                && let Some(topic) = context.step.image.topic_by_id(partition.0)
                && !group.partitions().contains_key(&partition)
            {
                let state = ShareState::unowned(snapshot, topic.partitions.len());
                group.append(context, ShareRecord::Partition(partition, Some(state)));
            }
            Ok(())
        });
        if let Err(error) = adopted {
            tracing::warn!("the imported share group {group_id:?} is left out. {}", error.message);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlapping_batches_are_ranked_as_kafka_ranks_them() {
        let batch = |first_offset, last_offset, delivery_state, delivery_count| StateBatch {
            first_offset,
            last_offset,
            delivery_state,
            delivery_count,
        };
        let batches = [
            batch(0, 19, 0, 1),
            batch(5, 11, ACKNOWLEDGED, 2),
            batch(14, 14, ARCHIVED, 1),
            batch(30, 39, 2, 1),
        ];
        let mut expected = ShareSnapshot::default().reset_to(Offset(12));
        expected.push(2, StoredState::Available, 1);
        expected.push(1, StoredState::Finished, 0);
        expected.push(5, StoredState::Available, 1);
        expected.push(10, StoredState::Available, 0);
        expected.push(10, StoredState::Finished, 0);
        assert_eq!(to_snapshot(10, &batches), expected);
    }
}
