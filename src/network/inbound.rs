//! Cuts a connection's bytes into frames, with few system calls and little copying.
//!
//! A connection holds a buffer only while it has unhandled bytes. Otherwise the buffer goes back to
//! its thread, so an idle connection costs almost nothing and a busy one reuses warm memory. A buffer
//! grows as bytes arrive, never for what a length has only promised, and is charged to the budget.

use std::cell::Cell;
use std::io::ErrorKind;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::End;
use super::budget::{self, Budget, Charge, Pace, Pool};
use super::stream::Source;

const LENGTH_BYTES: usize = 4;
/// How much to ask for when frames are small.
const READ_BYTES: usize = 128 << 10;
/// A buffer of this size is not charged, so heartbeats and commits get through a full budget.
const FREE_BYTES: usize = 4 << 10;
/// The largest buffer that a thread keeps.
const SPARE_BYTES: usize = 2 << 20;

thread_local! {
    static SPARE: Cell<Option<BytesMut>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct Inbound<'a> {
    buffer: BytesMut,
    /// The buffer's whole size, including what frames were taken from.
    allocated: usize,
    budget: &'a Budget,
    charge: Charge<'a>,
    pace: Pace,
    /// The largest frame, and the setting that says so.
    pub limit: (usize, &'static str),
    /// Another node's requests never wait for clients'.
    pub is_exempt: bool,
    pub ended: bool,
}

impl<'a> Inbound<'a> {
    pub fn new(budget: &'a Budget, limit: (usize, &'static str)) -> Self {
        let (buffer, charge, pace) = (BytesMut::new(), budget.small.charge(), Pace::default());
        Self { buffer, allocated: 0, budget, charge, pace, limit, is_exempt: false, ended: false }
    }

    fn claimed_len(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
    }

    /// The next frame, if all of it is here.
    pub fn peek(&self) -> Result<Option<&[u8]>, End> {
        match self.claimed_len() {
            Some(len) if len > self.limit.0 => Err(match self.buffer[..] {
                [0x16, 0x03, ..] => End::Refused("it speaks TLS, and this listener is plaintext".into()),
                [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', ..] => {
                    End::Refused("it speaks HTTP, and this listener speaks Kafka".into())
                }
                _ => End::Limit(self.limit.1, format!("a request of {len} bytes")),
            }),
            len => Ok(len.and_then(|len| self.buffer.get(LENGTH_BYTES..LENGTH_BYTES + len))),
        }
    }

    /// Takes the frame that was peeked at, as a slice of the buffer. It must be dropped before the next read.
    pub fn lend(&mut self) -> Bytes {
        self.pace = Pace::default();
        let len = self.buffer.get_u32() as usize;
        self.buffer.split_to(len).freeze()
    }

    /// Takes it for as long as it is needed, with whatever charge it carries.
    pub fn take(&mut self) -> (Bytes, Option<Charge<'a>>) {
        let frame = self.lend();
        if frame.len() >= READ_BYTES {
            // Only the next length follows it, so it can have the buffer.
            self.buffer = BytesMut::from(&self.buffer[..]);
            self.allocated = self.buffer.capacity();
            return (frame, Some(std::mem::replace(&mut self.charge, self.budget.small.charge())));
        }
        // A smaller one is charged with what it decodes to.
        let copy = Bytes::copy_from_slice(&frame);
        drop(frame);
        self.shrink();
        (copy, None)
    }

    /// Gives up what it need not hold, and returns the pool that the rest is from.
    pub fn held_in(&mut self) -> Option<&'a Pool> {
        self.shrink();
        (self.allocated > FREE_BYTES && !self.is_exempt).then_some(self.charge.pool)
    }

    /// Resolves once others have waited for the buffer's memory.
    pub async fn overstayed(&self) {
        if self.allocated > FREE_BYTES {
            self.charge.overstayed().await
        } else {
            std::future::pending().await
        }
    }

    /// Waits for more bytes, or for their end. It loses nothing when cancelled.
    pub async fn fill(&mut self, stream: &mut impl Source) -> Result<(), End> {
        loop {
            self.shrink();
            // A client that does not read its responses gets no memory for a large request, which would only add to them.
            let is_large_next =
                self.allocated <= FREE_BYTES && self.claimed_len().is_some_and(|len| len > READ_BYTES);
            let must_drain = is_large_next && !self.is_exempt;
            let readable = async {
                if must_drain {
                    stream.drained().await;
                }
                stream.readable().await
            };
            let Self { pace, charge, allocated, .. } = self;
            tokio::select! {
                biased;
                readable = readable => readable?,
                () = pace.lapsed(charge.pool, || charge.is_wanted()), if *allocated > FREE_BYTES => {
                    charge.pool.note_eviction();
                    return Err(stalled());
                }
            }
            let wanted = self.make_room().await?;
            match stream.try_read(&mut (&mut self.buffer).limit(wanted)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => {
                    let read = read?;
                    self.pace.advance(read);
                    self.ended = read == 0;
                    return Ok(());
                }
            }
        }
    }

    /// Returns how much to read. Stopping just past the next length leaves almost nothing to move afterwards.
    async fn make_room(&mut self) -> Result<usize, End> {
        let len = self.buffer.len();
        let end = self.claimed_len().map_or(READ_BYTES, |claimed| claimed + 2 * LENGTH_BYTES);
        if self.allocated <= FREE_BYTES && !self.borrow_spare() && len < FREE_BYTES {
            self.resize(FREE_BYTES);
            return Ok(FREE_BYTES - len);
        }
        let space = self.buffer.capacity() - len;
        if space < end - len && (space == 0 || self.buffer.capacity() < self.allocated) {
            let size = end
                .min(len * if end <= Budget::SMALL_BYTES { 4 } else { 2 })
                .max(self.allocated)
                .max(READ_BYTES);
            if !self.is_exempt && size > self.allocated {
                self.pay(size, end).await?;
            }
            self.resize(size);
        }
        let space = self.buffer.capacity() - len;
        Ok(space.min(if end > READ_BYTES / 2 { end - len } else { READ_BYTES }))
    }

    async fn pay(&mut self, size: usize, end: usize) -> Result<(), End> {
        if end <= Budget::SMALL_BYTES || std::ptr::eq(self.charge.pool, &self.budget.large) {
            if !self.charge.try_raise(size) {
                let pool = self.charge.pool;
                tokio::select! {
                    biased;
                    () = self.charge.raise(size, size >= end) => {}
                    () = pool.is_hopeless() => return Err(stalled()),
                }
                // That wait was not the client's doing.
                self.pace = Pace::default();
            }
            return Ok(());
        }
        let mut large = self.budget.large.charge();
        tokio::select! {
            biased;
            () = large.raise(size, false) => {}
            () = self.charge.overstayed() => return Err(stalled()),
            () = self.budget.large.is_hopeless() => return Err(stalled()),
        }
        (self.charge, self.pace) = (large, Pace::default());
        Ok(())
    }

    fn borrow_spare(&mut self) -> bool {
        let mut spare = SPARE.take().unwrap_or_else(|| BytesMut::with_capacity(READ_BYTES));
        if !self.is_exempt && !self.charge.try_raise(spare.capacity()) {
            SPARE.set(Some(spare));
            return false;
        }
        spare.extend_from_slice(&self.buffer);
        (self.allocated, self.buffer) = (spare.capacity(), spare);
        true
    }

    /// Moves the bytes to the front. A vector of this size grows in place.
    fn resize(&mut self, size: usize) {
        let mut bytes = Vec::from(std::mem::take(&mut self.buffer));
        bytes.reserve_exact(size - bytes.len());
        self.buffer = Bytes::from(bytes).into();
        self.allocated = self.buffer.capacity();
    }

    /// Gives up a buffer that holds next to nothing.
    fn shrink(&mut self) {
        if self.buffer.len() >= FREE_BYTES || (self.allocated <= FREE_BYTES && !self.buffer.is_empty()) {
            return;
        }
        let rest = BytesMut::from(&self.buffer[..]);
        let mut spare = std::mem::replace(&mut self.buffer, rest);
        spare.clear();
        if (READ_BYTES..=SPARE_BYTES).contains(&self.allocated) && spare.try_reclaim(self.allocated) {
            SPARE.set(Some(spare));
        }
        (self.allocated, self.charge) = (self.buffer.capacity(), self.budget.small.charge());
    }
}

fn stalled() -> End {
    End::Limit(budget::SETTING, "the rest of a slow request".into())
}
