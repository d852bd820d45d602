//! What one operation on a shard is given, and the records and effects that it produces.
//!
//! A step performs nothing itself. The driver appends the step's batches in order, and runs its effects in
//! order once those batches have committed.

use tokio::sync::oneshot;

use crate::metadata::Image;
use crate::platform::Now;
use crate::records::{Batch, Builder, Header, Levels};

/// A step starts a new batch at this size, so that each batch fits the smallest segment that can be
/// configured.
const BATCH_BYTES: usize = 1_000_000;

/// Sends one response to a waiting request. If it is dropped unused, the client gets NOT_COORDINATOR and
/// looks for its coordinator again.
pub type Responder<T> = oneshot::Sender<T>;

/// Something to do once the records that were written before it have committed.
pub struct Effect {
    pub run: Box<dyn FnOnce() + Send>,
    /// Whether the effect sends a response. The driver drops a response whose commit times out, and keeps any
    /// other effect.
    pub is_reply: bool,
}

impl Effect {
    pub(super) fn reply<T: Send + 'static>(responder: Responder<T>, response: T) -> Self {
        Self { run: Box::new(move || drop(responder.send(response))), is_reply: true }
    }
}

/// The inputs and outputs of one operation on a shard. The time and the metadata image stay the same
/// throughout the operation.
pub struct Step<'a> {
    pub now: Now,
    pub image: &'a Image,
    /// The batch that records are being added to.
    open: Option<Builder>,
    /// Whether the open batch may grow beyond `BATCH_BYTES`.
    indivisible: bool,
    batches: Vec<Batch>,
    effects: Vec<Effect>,
}

impl<'a> Step<'a> {
    pub fn new(now: Now, image: &'a Image) -> Self {
        Self { now, image, open: None, indivisible: false, batches: Vec::new(), effects: Vec::new() }
    }

    /// Adds a record to the log, or a tombstone if `value` is `None`. A step's records survive a crash all
    /// together or not at all, unless they fill more than one batch.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let len = key.len() + value.map_or(0, <[u8]>::len);
        if !self.indivisible
            && self.open.as_ref().is_some_and(|builder| builder.records_len() + len > BATCH_BYTES)
        {
            self.cut();
        }
        self.open.get_or_insert_with(|| Builder::new(Header::PLAIN)).add(self.now.wall_ms, Some(key), value);
    }

    /// Puts all the step's further records into one batch, so that they survive a crash together however many
    /// they are. The caller must check that they fit a segment.
    pub fn keep_together(&mut self) {
        self.indivisible = true;
    }

    fn cut(&mut self) {
        self.batches.extend(self.open.take().map(|builder| builder.finish(Levels::default())));
    }

    /// Sends a response once everything written so far has committed.
    pub fn reply<T: Send + 'static>(&mut self, responder: Responder<T>, response: T) {
        self.effects.push(Effect::reply(responder, response));
    }

    /// Runs `effect` once everything written so far has committed, and never if it does not.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.effects.push(Effect { run: Box::new(effect), is_reply: false });
    }

    /// The batches to append, and the effects to run after they commit.
    pub fn finish(mut self) -> (Vec<Batch>, Vec<Effect>) {
        self.cut();
        (self.batches, self.effects)
    }
}
