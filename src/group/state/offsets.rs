//! One group's committed offsets, and the pending offsets that wait for a transaction to end (KIP-447).
//!
//! Only replay changes them. If a partition gets both a plain commit and a transactional one, the commit that
//! is later in the log wins, whenever the transaction ends.

use std::collections::BTreeMap;

use crate::group::record;
use crate::protocol::wire::Malformed;
use crate::types::{LeaderEpoch, Offset, ProducerId, TopicId, TopicPartition, TransactionResult};

/// The fixed memory that one offset counts for, in addition to its metadata.
const OFFSET_OVERHEAD_BYTES: usize = 160;

/// One partition's committed offset: Kafka's `OffsetCommitValue`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OffsetAndMetadata {
    pub offset: Offset,
    pub leader_epoch: LeaderEpoch,
    pub metadata: String,
    /// The wall-clock time of the commit.
    pub commit_timestamp_ms: i64,
    /// When the offset expires, if the client chose its own retention, as OffsetCommit allows up to version
    /// 4.
    pub expire_timestamp_ms: Option<i64>,
    /// The id of the topic at the time of the commit, or `NONE` if the stored record has no topic id.
    pub topic_id: TopicId,
}

impl OffsetAndMetadata {
    /// Encodes version 4 of the value, or version 1 if the offset has its own expiry, which only that version
    /// can hold. Version 1 has no leader epoch and no topic id.
    pub(in crate::group) fn encode(&self) -> Vec<u8> {
        let version = if self.expire_timestamp_ms.is_some() { 1 } else { 4 };
        record::value(version, version == 4, |writer| {
            writer.i64(self.offset.0);
            match self.expire_timestamp_ms {
                Some(expires_ms) => writer.str(&self.metadata).i64(self.commit_timestamp_ms).i64(expires_ms),
                None => writer.i32(self.leader_epoch.0).str(&self.metadata).i64(self.commit_timestamp_ms),
            };
            writer.tags(&[(0, Some(self.topic_id.0.as_bytes()))]);
        })
    }

    pub(in crate::group) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let (version, mut reader) = record::open_value(bytes, 4, 4)?;
        let mut committed = Self {
            offset: Offset(reader.i64()?),
            leader_epoch: LeaderEpoch(if version >= 3 { reader.i32()? } else { -1 }),
            metadata: reader.string()?,
            commit_timestamp_ms: reader.i64()?,
            expire_timestamp_ms: if version == 1 { Some(reader.i64()?).filter(|ms| *ms != -1) } else { None },
            topic_id: TopicId::NONE,
        };
        reader.tags(
            |tag, field| if tag == 0 { field.id().map(|id| committed.topic_id = id) } else { Ok(()) },
        )?;
        Ok(committed)
    }
}

/// Offsets by partition. Each has a sequence number that follows the order of the log, because the later
/// write wins.
type OffsetTable = BTreeMap<TopicPartition, (u64, OffsetAndMetadata)>;

/// The committed and the pending offsets of one group.
#[derive(Debug, Default)]
pub(in crate::group) struct GroupOffsets {
    committed: OffsetTable,
    /// The offsets that each producer has written in its open transaction.
    pending: BTreeMap<ProducerId, OffsetTable>,
    /// How many offsets have been replayed, which is the latest sequence number.
    last_sequence: u64,
    /// The number of committed and pending offsets together.
    count: usize,
    /// The total length of those offsets' metadata.
    metadata_bytes: usize,
}

impl GroupOffsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    pub fn memory_bytes(&self, group_id: &str) -> usize {
        self.count * Self::offset_memory_bytes(group_id, "") + self.metadata_bytes
    }

    /// The memory that one offset counts for. It includes the group id, because deleting the group writes
    /// that id once for each offset.
    pub fn offset_memory_bytes(group_id: &str, metadata: &str) -> usize {
        OFFSET_OVERHEAD_BYTES + group_id.len() + metadata.len()
    }

    /// The partition's committed offset. A pending offset is not visible.
    pub fn get(&self, name: &TopicPartition) -> Option<&OffsetAndMetadata> {
        self.committed.get(name).map(|(_, committed)| committed)
    }

    pub fn committed(&self) -> impl Iterator<Item = (&TopicPartition, &OffsetAndMetadata)> {
        self.committed.iter().map(|(name, (_, committed))| (name, committed))
    }

    /// The committed offsets, and then the pending offsets. A partition may appear more than once.
    pub fn all(&self) -> impl Iterator<Item = (&TopicPartition, &OffsetAndMetadata)> {
        self.committed()
            .chain(self.pending.values().flatten().map(|(name, (_, committed))| (name, committed)))
    }

    /// Whether an open transaction has written an offset for the partition.
    pub fn is_pending(&self, name: &TopicPartition) -> bool {
        self.pending.values().any(|table| table.contains_key(name))
    }

    /// Replays an offset commit. With a `transaction`, the offset is pending until that producer's marker.
    pub(super) fn put(
        &mut self,
        name: TopicPartition,
        committed: OffsetAndMetadata,
        transaction: Option<ProducerId>,
    ) {
        self.last_sequence += 1;
        self.count += 1;
        self.metadata_bytes += committed.metadata.len();
        let table =
            transaction.map_or(&mut self.committed, |producer| self.pending.entry(producer).or_default());
        let replaced = table.insert(name, (self.last_sequence, committed));
        self.subtract_from_counts(replaced);
    }

    fn subtract_from_counts(&mut self, removed: impl IntoIterator<Item = (u64, OffsetAndMetadata)>) {
        for (_, committed) in removed {
            self.count -= 1;
            self.metadata_bytes -= committed.metadata.len();
        }
    }

    /// Replays a tombstone. It deletes the partition's pending offsets too, because compaction would remove
    /// their records in favour of the tombstone.
    pub(super) fn delete(&mut self, name: &TopicPartition) {
        let mut removed = Vec::from_iter(self.committed.remove(name));
        self.pending.retain(|_, table| {
            removed.extend(table.remove(name));
            !table.is_empty()
        });
        self.subtract_from_counts(removed);
        self.debug_assert_counts();
    }

    /// Replays a marker. On a commit, each of the producer's pending offsets becomes committed, unless its
    /// partition has a committed offset that was written later.
    pub(super) fn end_transaction(&mut self, producer: ProducerId, outcome: TransactionResult) {
        for (name, written) in self.pending.remove(&producer).unwrap_or_default() {
            let wins = outcome == TransactionResult::Commit
                && self.committed.get(&name).is_none_or(|(order, _)| *order < written.0);
            let loser = if wins { self.committed.insert(name, written) } else { Some(written) };
            self.subtract_from_counts(loser);
        }
        self.debug_assert_counts();
    }

    fn debug_assert_counts(&self) {
        debug_assert_eq!(self.count == 0, self.is_empty(), "every offset is counted once");
        debug_assert!(self.count > 0 || self.metadata_bytes == 0, "only offsets have metadata to count");
    }
}
