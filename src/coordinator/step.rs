//! What one operation on a shard is given, and the records and effects that it produces.
//!
//! A step performs nothing itself. The driver appends the step's batches in order, and runs its effects in
//! order once those batches have committed.

use tokio::sync::oneshot;

use crate::metadata::MetadataImage;
use crate::platform::Now;
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, RecordBatch};

/// A step starts a new batch at this size, so that each batch fits the smallest segment that can be
/// configured.
const MAX_BATCH_BYTES: usize = 1_000_000;

/// Sends one response to a waiting request. If it is dropped unused, the client gets NOT_COORDINATOR and
/// looks for its coordinator again.
pub type Responder<T> = oneshot::Sender<T>;

/// Something to do once the records that were written before it have committed.
pub struct DeferredEffect {
    pub run: Box<dyn FnOnce() + Send>,
    /// Whether the effect sends a response. The driver drops a response whose commit times out, and keeps any
    /// other effect.
    pub is_response: bool,
}

impl DeferredEffect {
    pub(super) fn response<T: Send + 'static>(responder: Responder<T>, response: T) -> Self {
        Self { run: Box::new(move || drop(responder.send(response))), is_response: true }
    }
}

/// The inputs and outputs of one operation on a shard. The time and the metadata image stay the same
/// throughout the operation.
pub struct CoordinatorStep<'a> {
    pub now: Now,
    pub image: &'a MetadataImage,
    /// The batch that records are being added to.
    open_batch: Option<BatchBuilder>,
    /// Whether the open batch may grow beyond `BATCH_BYTES`.
    is_atomic: bool,
    batches: Vec<RecordBatch>,
    effects: Vec<DeferredEffect>,
}

impl<'a> CoordinatorStep<'a> {
    pub fn new(now: Now, image: &'a MetadataImage) -> Self {
        Self { now, image, open_batch: None, is_atomic: false, batches: Vec::new(), effects: Vec::new() }
    }

    /// Adds a record to the log, or a tombstone if `value` is `None`. A step's records survive a crash all
    /// together or not at all, unless they fill more than one batch.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let len = key.len() + value.map_or(0, <[u8]>::len);
        if !self.is_atomic
            && self.open_batch.as_ref().is_some_and(|builder| builder.records_len() + len > MAX_BATCH_BYTES)
        {
            self.close_batch();
        }
        self.open_batch.get_or_insert_with(|| BatchBuilder::new(BatchHeader::PLAIN)).add(
            self.now.wall_ms,
            Some(key),
            value,
        );
    }

    /// Puts all the step's further records into one batch, so that they survive a crash together however many
    /// they are. The caller must check that they fit a segment.
    pub fn make_atomic(&mut self) {
        self.is_atomic = true;
    }

    fn close_batch(&mut self) {
        self.batches
            .extend(self.open_batch.take().map(|builder| builder.finish(CompressionLevels::default())));
    }

    /// Sends a response once everything written so far has committed.
    pub fn respond<T: Send + 'static>(&mut self, responder: Responder<T>, response: T) {
        self.effects.push(DeferredEffect::response(responder, response));
    }

    /// Runs `effect` once everything written so far has committed, and never if it does not.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.effects.push(DeferredEffect { run: Box::new(effect), is_response: false });
    }

    /// The batches to append, and the effects to run after they commit.
    pub fn finish(mut self) -> (Vec<RecordBatch>, Vec<DeferredEffect>) {
        self.close_batch();
        (self.batches, self.effects)
    }
}
