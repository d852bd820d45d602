//! Keeps an idempotent producer's batches in order when one is rejected and the next ones are already in
//! flight.
//!
//! Kafka gives those later batches OUT_OF_ORDER_SEQUENCE_NUMBER. librdkafka then bumps its producer epoch,
//! and may store another partition's retried batch twice. If the partition does not know the producer yet,
//! Kafka even accepts the later batches ahead of the rejected one (KAFKA-15591). Here they get the same
//! retriable error as the rejected batch, so the client sends all of them again, in order.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::topic_ref::TopicRef;
use crate::network::ClientConnection;
use crate::protocol::ErrorCode;
use crate::records::BatchHeader;
use crate::replication::Partition;

/// The most rejected batches that one connection remembers. At this limit all of them are forgotten, and the
/// batches that follow those are treated as Kafka treats them.
const MAX_TRACKED_PARTITIONS: usize = 4096;

/// One of the batches that an idempotent producer sends to a partition on one connection.
pub(super) struct PipelinedBatch<'a> {
    pub client: &'a ClientConnection,
    pub topic: TopicRef<'a>,
    pub partition: i32,
    pub header: BatchHeader,
}

impl PipelinedBatch<'_> {
    /// If this batch directly follows a rejected batch that is still not in `partition`'s log, fails with the
    /// rejected batch's error.
    ///
    /// The retry of a rejected batch has an earlier sequence number than the one that is watched for, and so
    /// passes. That includes the retry of a batch that has failed this check.
    pub fn check_predecessor(&self, partition: &Partition) -> Result<(), ErrorCode> {
        let refused = self.client.refused_batches.lock();
        let Some(&(next_sequence, code)) = (!refused.is_empty()).then(|| refused.get(&self.key())).flatten()
        else {
            return Ok(());
        };
        // Sequence numbers wrap around, so a number that is less than half their range ahead counts as later.
        let has_reached =
            |last: i32| last.wrapping_add(1).wrapping_sub(next_sequence) & i32::MAX < i32::MAX / 2;
        let is_in_order = || partition.last_sequence(self.header.producer).is_some_and(has_reached);
        if self.header.base_sequence == next_sequence && !is_in_order() { Err(code) } else { Ok(()) }
    }

    /// Records the batch's result for the check of the next batch. `error` is `None` if the batch is in the
    /// log.
    pub fn record_result(&self, error: Option<ErrorCode>) {
        // Kafka lists CORRUPT_MESSAGE as retriable, but clients do not send a corrupt batch again.
        let will_be_retried = |code: &ErrorCode| {
            (code.is_retriable() && *code != ErrorCode::CorruptMessage)
                || [ErrorCode::ConcurrentTransactions, ErrorCode::OutOfOrderSequenceNumber].contains(code)
        };
        // The Java producer splits a batch that is too large, and sends the parts under the same sequence
        // numbers. The batches behind it get OUT_OF_ORDER_SEQUENCE_NUMBER, as they do from Kafka when it
        // knows the producer.
        let error = error.map(|code| match code {
            ErrorCode::MessageTooLarge => ErrorCode::OutOfOrderSequenceNumber,
            code => code,
        });
        let mut refused = self.client.refused_batches.lock();
        if !refused.is_empty() {
            refused.remove(&self.key());
        }
        if let Some(code) = error.filter(will_be_retried) {
            // The entries may be for partitions that moved to other brokers long ago, and nothing else
            // removes those.
            if refused.len() >= MAX_TRACKED_PARTITIONS {
                refused.clear();
            }
            refused.insert(self.key(), (self.header.last_sequence().wrapping_add(1) & i32::MAX, code));
        }
    }

    /// The key in the connection's `refused_batches`: a hash of the producer's id and epoch, and of the
    /// partition.
    fn key(&self) -> u64 {
        let producer = (self.header.producer.id, self.header.producer.epoch);
        BuildHasherDefault::<DefaultHasher>::new().hash_one((producer, self.topic.clipped(), self.partition))
    }
}
