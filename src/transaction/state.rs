//! The metadata of one transactional id, its legal changes, and its encoding as Kafka's
//! `TransactionLogValue`.
//!
//! The key is the record type 0 as an `i16`, and the transactional id. The value's tagged fields are 0 for
//! the previous producer id, 1 for the next producer id, and 2 for the client's transaction version. Tag
//! 10000 is our own: it holds the previous producer epoch, which Kafka forgets in a restart.

use std::collections::BTreeSet;

use crate::protocol::wire::{Malformed, Reader, encode};
use crate::types::{
    ProducerEpoch, ProducerId, ProducerIdAndEpoch, TopicName, TopicPartition, TransactionResult,
};

const PREVIOUS_EPOCH_TAG: u32 = 10_000;
const FROM_NEWER_RELEASE: Malformed = Malformed("a record is from a newer release");

/// Where a transactional id is in the two-phase commit.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionState {
    /// No transaction has begun since InitProducerId.
    Empty,
    /// A transaction has partitions, and has not been ended.
    Ongoing,
    /// PrepareCommit or PrepareAbort: the outcome is decided, and the markers are still to be written.
    Prepare(TransactionResult),
    /// CompleteCommit or CompleteAbort: every marker has been written.
    Complete(TransactionResult),
}

impl TransactionState {
    /// Every state, at the index that stands for it in the log.
    const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::Prepare(TransactionResult::Commit),
        Self::Prepare(TransactionResult::Abort),
        Self::Complete(TransactionResult::Commit),
        Self::Complete(TransactionResult::Abort),
    ];
    /// The states' names in Kafka's protocol. A client may filter by the last two, but no id here is ever in
    /// those states.
    pub const NAMES: [&str; 8] = [
        "Empty",
        "Ongoing",
        "PrepareCommit",
        "PrepareAbort",
        "CompleteCommit",
        "CompleteAbort",
        "Dead",
        "PrepareEpochFence",
    ];

    /// Whether a transactional id may go from this state to `next`.
    fn may_become(self, next: Self) -> bool {
        match (self, next) {
            // Under transaction version 2, a producer may abort although no transaction has begun.
            (
                Self::Empty | Self::Complete(_),
                Self::Empty | Self::Ongoing | Self::Prepare(TransactionResult::Abort),
            )
            | (Self::Ongoing, Self::Ongoing | Self::Prepare(_)) => true,
            (Self::Prepare(prepared), Self::Complete(completed)) => prepared == completed,
            _ => false,
        }
    }

    fn number(self) -> usize {
        Self::ALL.iter().position(|state| *state == self).expect("every state is listed")
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.number()]
    }
}

/// What the log holds for one transactional id: its producer, and its present or latest transaction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TransactionMetadata {
    pub producer: ProducerIdAndEpoch,
    pub timeout_ms: i32,
    pub state: TransactionState,
    pub partitions: BTreeSet<TopicPartition>,
    /// When the transaction began, or -1 if none has begun since InitProducerId.
    pub started_ms: i64,
    /// When this metadata last changed. An idle id expires by this time.
    pub(super) updated_ms: i64,
    /// The producer epoch before the last bump, if the producer may still retry with it (Kafka's
    /// `lastProducerEpoch`).
    pub(super) last_producer_epoch: ProducerEpoch,
    /// The producer id before the last change of producer id.
    pub(super) previous_producer_id: ProducerId,
    /// The producer id that takes over when this transaction completes, because the present id has run out of
    /// epochs.
    pub(super) next_producer_id: ProducerId,
    /// The transaction version that the client uses (KIP-890). From version 2, ending a transaction bumps the
    /// producer epoch.
    pub(super) transaction_version: i16,
}

pub(super) fn encode_key(id: &str) -> Vec<u8> {
    encode(false, |writer| {
        writer.i16(0).str(id);
    })
}

pub(super) fn decode_key(bytes: &[u8]) -> Result<&str, Malformed> {
    let mut reader = Reader::new(bytes);
    if reader.i16()? == 0 { reader.str() } else { Err(FROM_NEWER_RELEASE) }
}

impl TransactionMetadata {
    pub(super) fn new(producer: ProducerIdAndEpoch, timeout_ms: i32) -> Self {
        Self {
            producer,
            timeout_ms,
            state: TransactionState::Empty,
            partitions: BTreeSet::new(),
            started_ms: -1,
            updated_ms: -1,
            last_producer_epoch: ProducerEpoch::NONE,
            previous_producer_id: ProducerId::NONE,
            next_producer_id: ProducerId::NONE,
            transaction_version: 0,
        }
    }

    /// Asserts that an operation may replace `old` with this metadata. Loading a log does not call this,
    /// because compaction removes the states in between.
    pub(super) fn debug_assert_may_follow(&self, old: Option<&Self>) {
        let Some(old) = old else {
            debug_assert_eq!(
                self.state,
                TransactionState::Empty,
                "a new transactional id has no transaction"
            );
            return;
        };
        debug_assert!(old.state.may_become(self.state), "{:?} cannot become {:?}", old.state, self.state);
        debug_assert!(
            self.producer.id != old.producer.id || self.producer.epoch >= old.producer.epoch,
            "a producer epoch never falls, but {:?} follows {:?}",
            self.producer,
            old.producer
        );
        if matches!(self.state, TransactionState::Ongoing | TransactionState::Prepare(_)) {
            debug_assert_eq!(
                self.producer.id, old.producer.id,
                "a producer id changes only between transactions"
            );
            debug_assert!(
                self.partitions.len() >= old.partitions.len(),
                "a transaction keeps its partitions until their markers are written"
            );
        }
    }

    /// The indexes of the transaction's partitions, grouped by topic.
    pub fn partitions_by_topic(&self) -> Vec<(&TopicName, Vec<i32>)> {
        let all: Vec<_> = self.partitions.iter().collect();
        let topics = all.chunk_by(|a, b| a.topic == b.topic);
        topics.map(|names| (&names[0].topic, names.iter().map(|name| name.partition).collect())).collect()
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let previous_id = self.previous_producer_id.0.to_be_bytes();
        let next_id = self.next_producer_id.0.to_be_bytes();
        let version = self.transaction_version.to_be_bytes();
        let previous_epoch = self.last_producer_epoch.0.to_be_bytes();
        encode(true, |writer| {
            writer
                .i16(1)
                .i64(self.producer.id.0)
                .i16(self.producer.epoch.0)
                .i32(self.timeout_ms)
                .i8(self.state.number() as i8);
            writer.structs(self.partitions_by_topic(), |writer, (topic, indexes)| {
                writer.str(topic).array(indexes, |w, index| w.i32(index))
            });
            writer.i64(self.updated_ms).i64(self.started_ms).tags(&[
                (0, (self.previous_producer_id != ProducerId::NONE).then_some(&previous_id[..])),
                (1, (self.next_producer_id != ProducerId::NONE).then_some(&next_id[..])),
                (2, (self.transaction_version != 0).then_some(&version[..])),
                (
                    PREVIOUS_EPOCH_TAG,
                    (self.last_producer_epoch != ProducerEpoch::NONE).then_some(&previous_epoch[..]),
                ),
            ]);
        })
    }

    pub(super) fn decode(bytes: &[u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let version @ (0 | 1) = reader.i16()? else { return Err(FROM_NEWER_RELEASE) };
        let mut reader = reader.flexible(version == 1);
        let mut metadata = Self::new(ProducerIdAndEpoch::new(reader.i64()?, reader.i16()?), reader.i32()?);
        metadata.state = *TransactionState::ALL.get(reader.i8()? as usize).ok_or(FROM_NEWER_RELEASE)?;
        reader.structs::<(), ()>(|reader| {
            let topic = TopicName::new(reader.str()?).map_err(|_| Malformed("a topic's name is illegal"))?;
            let indexes: Vec<_> = reader.array(Reader::i32)?;
            metadata.partitions.extend(
                indexes.into_iter().map(|partition| TopicPartition { topic: topic.clone(), partition }),
            );
            Ok(())
        })?;
        metadata.updated_ms = reader.i64()?;
        metadata.started_ms = reader.i64()?;
        reader.tags(|tag, field| match tag {
            0 => field.i64().map(|id| metadata.previous_producer_id = ProducerId(id)),
            1 => field.i64().map(|id| metadata.next_producer_id = ProducerId(id)),
            2 => field.i16().map(|version| metadata.transaction_version = version),
            PREVIOUS_EPOCH_TAG => {
                field.i16().map(|epoch| metadata.last_producer_epoch = ProducerEpoch(epoch))
            }
            _ => Ok(()),
        })?;
        Ok(metadata)
    }
}
