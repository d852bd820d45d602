//! Keeps an idempotent producer's batches in order when one is refused, and the next are already on their way.
//!
//! Kafka answers those with OUT_OF_ORDER_SEQUENCE_NUMBER, at which librdkafka raises its epoch, and may then store
//! another partition's retried batch twice. If the partition does not know the producer, Kafka even accepts them ahead
//! of the refused one (KAFKA-15591). Here they get the refused batch's own error, so the client sends all again.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::topic_ref::TopicRef;
use crate::network::Client;
use crate::protocol::ErrorCode;
use crate::records::Header;
use crate::replication::Partition;

/// Beyond this many on one connection, further partitions get Kafka's answers.
const MAX_PARTITIONS: usize = 4096;

/// One batch among those that its producer sends to a partition on one connection.
pub(super) struct Pipelined<'a> {
    pub client: &'a Client,
    pub topic: TopicRef<'a>,
    pub partition: i32,
    pub header: Header,
}

impl Pipelined<'_> {
    /// Fails if this batch directly follows a refused one, which `partition` has not got since.
    ///
    /// A retry has an earlier sequence, and so passes. That includes the retry of a batch that failed here.
    pub fn check_predecessor(&self, partition: &Partition) -> Result<(), ErrorCode> {
        let refused = self.client.refused_batches.lock();
        let Some(&(next, code)) = (!refused.is_empty()).then(|| refused.get(&self.key())).flatten() else {
            return Ok(());
        };
        // Sequences wrap, so one that is less than half their range ahead counts as later.
        let has_reached = |last: i32| last.wrapping_add(1).wrapping_sub(next) & i32::MAX < i32::MAX / 2;
        let is_in_order = || partition.last_sequence(self.header.producer).is_some_and(has_reached);
        if self.header.base_sequence == next && !is_in_order() { Err(code) } else { Ok(()) }
    }

    /// Takes note of how the batch fared. `None` means that it is in the log.
    pub fn note(&self, refusal: Option<ErrorCode>) {
        // Clients give up a corrupt batch, although Kafka's table calls the error retriable.
        let will_be_retried = |code: &ErrorCode| {
            (code.is_retriable() && *code != ErrorCode::CorruptMessage)
                || [ErrorCode::ConcurrentTransactions, ErrorCode::OutOfOrderSequenceNumber].contains(code)
        };
        // Java splits a batch that is too large, and sends the parts under the same sequences. Those behind it get what Kafka
        // answers for a producer that it knows.
        let refusal = refusal.map(|code| match code {
            ErrorCode::MessageTooLarge => ErrorCode::OutOfOrderSequenceNumber,
            code => code,
        });
        let mut refused = self.client.refused_batches.lock();
        if !refused.is_empty() {
            refused.remove(&self.key());
        }
        if let Some(code) = refusal.filter(will_be_retried) {
            // What is here may be for partitions that have long moved to other brokers.
            if refused.len() >= MAX_PARTITIONS {
                refused.clear();
            }
            refused.insert(self.key(), (self.header.last_sequence().wrapping_add(1) & i32::MAX, code));
        }
    }

    fn key(&self) -> u64 {
        let producer = (self.header.producer.id, self.header.producer.epoch);
        BuildHasherDefault::<DefaultHasher>::new().hash_one((producer, self.topic.clipped(), self.partition))
    }
}
