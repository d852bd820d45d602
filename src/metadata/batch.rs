//! Compresses the records of a large decision, and replays a batch of the metadata log.
//!
//! A failover changes every partition of a broker in one batch, whose records are nearly all alike.
//! Compressed, the batch is quick to replicate and sync, and small enough to keep in memory for the brokers.
//! Records are decoded one at a time, so a replay takes little memory beyond the image.

use super::{MetadataBatch, MetadataImage, MetadataRecord};
use crate::protocol::Wire;
use crate::protocol::wire::{self, Malformed, Reader};
use crate::types::ClusterLevel;

/// A decision with fewer records is not worth compressing.
const MIN_COMPRESSED_RECORDS: usize = 100;
/// How many records go into one [`MetadataRecord::Compressed`].
const RECORDS_PER_BLOCK: usize = 2048;
/// No LZ4 block expands by more than this factor.
const MAX_LZ4_RATIO: u64 = 255;

/// Returns records whose replay as a batch has the effect of `records`. They are compressed if there are
/// many, and if every node of a cluster at `level` can read that.
pub fn compress_records(records: Vec<MetadataRecord>, level: ClusterLevel) -> Vec<MetadataRecord> {
    // A controller looks for lineages in entries that it has not applied, and does not decompress those.
    let has_lineage = || records.iter().any(|record| matches!(record, MetadataRecord::Lineage(..)));
    if records.len() < MIN_COMPRESSED_RECORDS || level < ClusterLevel::COMPRESSED_METADATA || has_lineage() {
        return records;
    }
    let compress = |records: &[MetadataRecord]| {
        let plain = wire::encode(true, |writer| {
            writer.length(Some(records.len()));
            records.iter().for_each(|record| record.put(writer));
        });
        MetadataRecord::Compressed {
            size: plain.len() as u64,
            block: lz4_flex::block::compress(&plain).into(),
        }
    };
    records.chunks(RECORDS_PER_BLOCK).map(compress).collect()
}

fn decompress(size: u64, block: &[u8]) -> Result<Vec<u8>, Malformed> {
    const CORRUPT: Malformed = Malformed("compressed records are corrupt");
    if size > MAX_LZ4_RATIO * block.len() as u64 {
        return Err(CORRUPT);
    }
    let plain = lz4_flex::block::decompress(block, size as usize);
    plain.ok().filter(|plain| plain.len() as u64 == size).ok_or(CORRUPT)
}

/// Decodes a list of records, and passes each to `visit` before it decodes the next.
pub(super) fn for_each_record(
    reader: &mut Reader<'_>,
    mut visit: impl FnMut(MetadataRecord) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    reader.array(|reader| visit(MetadataRecord::get(reader)?))
}

impl MetadataImage {
    /// Replays the batch in the log entry at `index`, and returns the size of its records without
    /// compression. The caller must have checked that the batch's `base_index` is this image's index. After
    /// an error the image is partly changed, and must be thrown away.
    pub fn replay_batch(&mut self, index: u64, batch: &MetadataBatch) -> Result<usize, Malformed> {
        self.index = index;
        let mut plain_bytes = batch.records.len();
        let mut replay = |record: MetadataRecord| {
            record.debug_assert_consistent();
            self.replay(record)
        };
        for_each_record(&mut Reader::new(&batch.records).flexible(true), |record| match record {
            MetadataRecord::Compressed { size, block } => {
                let plain = decompress(size, &block)?;
                plain_bytes = plain_bytes + plain.len() - block.len();
                for_each_record(&mut Reader::new(&plain).flexible(true), &mut replay)
            }
            record => replay(record),
        })?;
        Ok(plain_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metadata::PartitionState;
    use crate::platform::IdGenerator;
    use crate::types::{NodeId, TopicName};

    /// The records that create a topic on three brokers.
    fn new_topic(partitions: i32) -> Vec<MetadataRecord> {
        let id = IdGenerator::seeded(1).next_id();
        let mut records = vec![MetadataRecord::Topic { name: TopicName::new("t").unwrap(), id }];
        for index in 0..partitions {
            let replicas = Vec::from_iter((index..index + 3).map(|turn| NodeId(turn % 3)));
            let state = PartitionState::new(replicas.clone(), replicas);
            records.push(MetadataRecord::Partition { topic_id: id, index, state });
        }
        records
    }

    fn replayed(records: Vec<MetadataRecord>) -> Result<(MetadataImage, usize), Malformed> {
        let mut image = MetadataImage::default();
        let batch = MetadataBatch { base_index: 0, records: records.to_wire().into() };
        let plain_bytes = image.replay_batch(1, &batch)?;
        Ok((image, plain_bytes))
    }

    #[test]
    fn a_large_decision_is_several_times_smaller_and_gives_the_same_image() {
        let records = new_topic(5000);
        let compressed = compress_records(records.clone(), ClusterLevel::NEWEST);
        assert!(compressed.to_wire().len() < records.to_wire().len() / 4);
        let (expected, plain_bytes) = replayed(records).unwrap();
        let (image, counted_bytes) = replayed(compressed).unwrap();
        assert_eq!(image, expected);
        assert!(counted_bytes.abs_diff(plain_bytes) < 100, "{counted_bytes} and {plain_bytes}");
    }

    #[test]
    fn nothing_is_compressed_while_the_first_release_may_have_to_read_it() {
        assert_eq!(compress_records(new_topic(5000), ClusterLevel::FIRST), new_topic(5000));
    }

    #[test]
    fn a_block_with_a_wrong_size_or_inside_another_is_refused() {
        let compressed = compress_records(new_topic(200), ClusterLevel::NEWEST).remove(0);
        let MetadataRecord::Compressed { size, block } = compressed.clone() else {
            panic!("the records are not compressed")
        };
        for size in [0, size - 1, size + 1, u64::MAX] {
            assert!(replayed(vec![MetadataRecord::Compressed { size, block: block.clone() }]).is_err());
        }
        let nested = compress_records(vec![compressed; MIN_COMPRESSED_RECORDS], ClusterLevel::NEWEST);
        assert!(replayed(nested).is_err());
    }
}
