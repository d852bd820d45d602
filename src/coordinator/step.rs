//! What one operation on a shard is given, and the effects that it asks for.

use tokio::sync::oneshot;

use crate::metadata::Image;
use crate::platform::Now;
use crate::records::{Batch, Builder, Header, Levels};

/// Fits the smallest segment that can be set.
const BATCH_BYTES: usize = 1_000_000;

/// Dropping one unanswered tells the client to find its coordinator again.
pub type Responder<T> = oneshot::Sender<T>;

pub struct Effect {
    pub run: Box<dyn FnOnce() + Send>,
    /// A reply is dropped if its commit takes too long.
    pub is_reply: bool,
}

impl Effect {
    pub(super) fn reply<T: Send + 'static>(responder: Responder<T>, answer: T) -> Self {
        Self { run: Box::new(move || drop(responder.send(answer))), is_reply: true }
    }
}

pub struct Step<'a> {
    pub now: Now,
    pub image: &'a Image,
    open: Option<Builder>,
    indivisible: bool,
    batches: Vec<Batch>,
    effects: Vec<Effect>,
}

impl<'a> Step<'a> {
    pub fn new(now: Now, image: &'a Image) -> Self {
        Self { now, image, open: None, indivisible: false, batches: Vec::new(), effects: Vec::new() }
    }

    /// Adds a record to the log. A step's records survive a crash together, unless they fill a batch.
    pub fn write(&mut self, key: &[u8], value: Option<&[u8]>) {
        let len = key.len() + value.map_or(0, <[u8]>::len);
        if !self.indivisible
            && self.open.as_ref().is_some_and(|builder| builder.records_len() + len > BATCH_BYTES)
        {
            self.cut();
        }
        self.open.get_or_insert_with(|| Builder::new(Header::PLAIN)).add(self.now.wall_ms, Some(key), value);
    }

    /// Makes the records from here on survive a crash together, however many they are.
    pub fn keep_together(&mut self) {
        self.indivisible = true;
    }

    fn cut(&mut self) {
        self.batches.extend(self.open.take().map(|builder| builder.finish(Levels::default())));
    }

    pub fn reply<T: Send + 'static>(&mut self, responder: Responder<T>, answer: T) {
        self.effects.push(Effect::reply(responder, answer));
    }

    /// Runs `effect` once everything written so far has committed, and never if it does not.
    pub fn after_commit(&mut self, effect: impl FnOnce() + Send + 'static) {
        self.effects.push(Effect { run: Box::new(effect), is_reply: false });
    }

    pub fn finish(mut self) -> (Vec<Batch>, Vec<Effect>) {
        self.cut();
        (self.batches, self.effects)
    }
}
