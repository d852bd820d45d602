//! Reduces a shard to its committed offsets, which are all that a restored cluster keeps of its groups.

use super::record::GroupRecord;
use super::{GroupShard, OffsetAndMetadata};
use crate::types::TopicPartition;

impl GroupShard {
    /// The key and the value of a record for each committed offset. `adjust` returns the offset to store, or
    /// `None` to drop it. The offsets of open transactions are dropped too.
    pub fn committed_offset_records(
        &self,
        adjust: impl Fn(&TopicPartition, &OffsetAndMetadata) -> Option<OffsetAndMetadata>,
    ) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut records = Vec::new();
        for (group_id, group) in self.groups.iter() {
            for (partition, committed) in group.offsets().committed() {
                let record = GroupRecord::OffsetCommit(partition.clone(), adjust(partition, committed));
                records.extend(record.value().map(|value| (record.key(group_id), value)));
            }
        }
        records
    }
}
