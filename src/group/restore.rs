//! Reduces a shard to what a restored cluster keeps of its groups: committed offsets, share groups with their
//! progress, and streams groups with their topologies. No member is kept.

use super::record::GroupRecord;
use super::share::{ShareRecord, ShareState};
use super::state::GroupMembers;
use super::streams::{StreamsEpochs, StreamsRecord};
use super::{GroupShard, OffsetAndMetadata, TopicIdPartition};
use crate::types::{Offset, TopicPartition};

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

    /// The keys and the values of the records that make each share group and streams group again, without members.
    /// `end_offset_of` returns where a restored partition ends, or `None` if it is not restored.
    pub fn empty_group_records(
        &self,
        end_offset_of: impl Fn(TopicIdPartition) -> Option<Offset>,
    ) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut encoded = Vec::new();
        for (group_id, group) in self.groups.iter() {
            let mut add = |record: GroupRecord| {
                encoded.extend(record.value().map(|value| (record.key(group_id), value)))
            };
            match group.membership() {
                GroupMembers::Classic(_) | GroupMembers::Consumer(_) => {}
                GroupMembers::Share(share) => {
                    add(GroupRecord::Share(ShareRecord::Group(Some(share.epoch()))));
                    for (partition, state) in share.partitions() {
                        let state = end_offset_of(*partition).map(|end| {
                            ShareState::unowned(
                                state.snapshot.truncated(end),
                                state.topic_partitions as usize,
                            )
                        });
                        add(GroupRecord::Share(ShareRecord::Partition(*partition, state)));
                    }
                }
                GroupMembers::Streams(streams) => {
                    let epochs =
                        StreamsEpochs { assignment_epoch: streams.epochs().group_epoch, ..streams.epochs() };
                    add(GroupRecord::Streams(StreamsRecord::Group(Some(epochs))));
                    add(GroupRecord::Streams(StreamsRecord::Topology(Some(
                        streams.stored_topology().clone(),
                    ))));
                }
            }
        }
        encoded
    }
}
