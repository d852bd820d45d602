//! Owns a connection's read buffer, and cuts its bytes into request frames with few system calls and little
//! copying.
//!
//! A connection holds a buffer only while it has unhandled bytes. Otherwise the buffer goes back to its
//! thread as the spare, so an idle connection costs almost nothing and a busy one reuses warm memory. A
//! buffer grows as bytes arrive, never to the size that a length prefix merely claims, and is charged to the
//! memory budget. A connection that sends only small requests reads into a second spare, which is too small
//! to be charged, so its requests do not contend for the budget with those on other threads.

use std::cell::Cell;
use std::io::ErrorKind;

use bytes::{Buf, BufMut, Bytes, BytesMut};

use super::CloseReason;
use super::budget::{self, MemoryBudget, MemoryCharge, MemoryPool, TransferPace};
use super::stream::ByteSource;

const LENGTH_BYTES: usize = 4;
/// How much to read from the socket at once when frames are small.
const READ_BYTES: usize = 128 << 10;
/// A buffer of up to this size is not charged, so heartbeats and offset commits get through a full budget.
const UNCHARGED_BYTES: usize = 4 << 10;
/// The largest buffer that a thread keeps as its spare.
const SPARE_BYTES: usize = 2 << 20;
/// After a read that leaves no more than this in the buffer, the next one uses an uncharged buffer. It is
/// well below that buffer's size, because a request that does not fit costs one more read.
const SMALL_READ_BYTES: usize = UNCHARGED_BYTES / 2;

thread_local! {
    static SPARE: Cell<Option<BytesMut>> = const { Cell::new(None) };
    static UNCHARGED_SPARE: Cell<Option<BytesMut>> = const { Cell::new(None) };
}

/// Reads request frames from one connection.
#[derive(Debug)]
pub(super) struct RequestReader<'a> {
    buffer: BytesMut,
    /// The size of the buffer's allocation, including the part that earlier frames were split from.
    allocated: usize,
    budget: &'a MemoryBudget,
    charge: MemoryCharge<'a>,
    pace: TransferPace,
    /// Whether the last read left at most `SMALL_READ_BYTES` in the buffer.
    was_last_read_small: bool,
    /// The largest frame that is accepted, and the name of the setting that gives the limit.
    pub frame_limit: (usize, &'static str),
    /// Whether the connection is from another node. Its buffer is then not charged, so that it never waits
    /// for memory that clients hold.
    pub is_exempt: bool,
    /// Whether the client has closed its side, so that no more bytes will arrive.
    pub ended: bool,
}

impl<'a> RequestReader<'a> {
    pub fn new(budget: &'a MemoryBudget, frame_limit: (usize, &'static str)) -> Self {
        Self {
            buffer: BytesMut::new(),
            allocated: 0,
            budget,
            charge: budget.small.empty_charge(),
            pace: TransferPace::default(),
            was_last_read_small: false,
            frame_limit,
            is_exempt: false,
            ended: false,
        }
    }

    fn claimed_len(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
    }

    /// Returns the next frame if all of it has arrived. Fails if the frame's length prefix exceeds the limit.
    pub fn peek(&self) -> Result<Option<&[u8]>, CloseReason> {
        match self.claimed_len() {
            Some(len) if len > self.frame_limit.0 => Err(match self.buffer[..] {
                [0x16, 0x03, ..] => {
                    CloseReason::Refused("it speaks TLS, and this listener is plaintext".into())
                }
                [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', ..] => {
                    CloseReason::Refused("it speaks HTTP, and this listener speaks Kafka".into())
                }
                _ => CloseReason::LimitExceeded(self.frame_limit.1, format!("a request of {len} bytes")),
            }),
            len => Ok(len.and_then(|len| self.buffer.get(LENGTH_BYTES..LENGTH_BYTES + len))),
        }
    }

    /// Takes the frame that `peek` returned, as a slice of the read buffer. The caller must drop the frame
    /// before the next read.
    pub fn take_borrowed(&mut self) -> Bytes {
        self.pace = TransferPace::default();
        let len = self.buffer.get_u32() as usize;
        self.buffer.split_to(len).freeze()
    }

    /// Takes the frame that `peek` returned, for the caller to keep as long as it needs. A large frame comes
    /// with the charge for its memory, which the caller must hold as long as the frame.
    pub fn take_owned(&mut self) -> (Bytes, Option<MemoryCharge<'a>>) {
        let frame = self.take_borrowed();
        if frame.len() >= READ_BYTES {
            // At most the next length prefix follows a large frame, so the frame keeps the allocation and the
            // few remaining bytes are copied.
            self.buffer = BytesMut::from(&self.buffer[..]);
            self.allocated = self.buffer.capacity();
            return (frame, Some(std::mem::replace(&mut self.charge, self.budget.small.empty_charge())));
        }
        // A small frame is copied. The handler charges the copy together with the decoded request.
        let copy = Bytes::copy_from_slice(&frame);
        drop(frame);
        self.shrink();
        (copy, None)
    }

    /// Releases the buffer if it is nearly empty. Returns the pool that the buffer is charged to, or `None`
    /// if it is not charged.
    pub fn shrink_and_get_pool(&mut self) -> Option<&'a MemoryPool> {
        self.shrink();
        (self.allocated > UNCHARGED_BYTES && !self.is_exempt).then_some(self.charge.pool)
    }

    /// Resolves once the buffer has been held too long while others wait for its memory. Never resolves for a
    /// buffer that is too small to be charged.
    pub async fn await_held_too_long(&self) {
        if self.allocated > UNCHARGED_BYTES {
            self.charge.await_held_too_long().await
        } else {
            std::future::pending().await
        }
    }

    /// Reads more bytes into the buffer, or sets `ended`. Fails if the client sends too slowly while others
    /// wait for its memory. Cancelling the future loses no bytes.
    pub async fn fill(&mut self, stream: &mut impl ByteSource) -> Result<(), CloseReason> {
        loop {
            self.shrink();
            // A client that does not read its responses gets no memory for a large request, because handling
            // that request would only add to the unread responses.
            let is_large_next =
                self.allocated <= UNCHARGED_BYTES && self.claimed_len().is_some_and(|len| len > READ_BYTES);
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
                () = pace.await_too_slow(charge.pool, || charge.blocks_others()), if *allocated > UNCHARGED_BYTES => {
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
                    self.was_last_read_small = self.buffer.len() <= SMALL_READ_BYTES;
                    self.ended = read == 0;
                    return Ok(());
                }
            }
        }
    }

    /// Grows the buffer if necessary, and returns how many bytes to read. The read of a large frame stops
    /// just after the next length prefix, so that almost nothing has to be moved when the frame is taken.
    async fn make_room(&mut self) -> Result<usize, CloseReason> {
        if self.allocated == 0 && self.was_last_read_small {
            self.buffer = UNCHARGED_SPARE.take().unwrap_or_else(|| BytesMut::with_capacity(UNCHARGED_BYTES));
            self.allocated = UNCHARGED_BYTES;
            return Ok(UNCHARGED_BYTES);
        }
        let len = self.buffer.len();
        let end = self.claimed_len().map_or(READ_BYTES, |claimed| claimed + 2 * LENGTH_BYTES);
        if self.allocated <= UNCHARGED_BYTES && !self.borrow_spare() && len < UNCHARGED_BYTES {
            self.resize(UNCHARGED_BYTES);
            return Ok(UNCHARGED_BYTES - len);
        }
        let space = self.buffer.capacity() - len;
        if space < end - len && (space == 0 || self.buffer.capacity() < self.allocated) {
            let size = end
                .min(len * if end <= MemoryBudget::SMALL_FRAME_BYTES { 4 } else { 2 })
                .max(self.allocated)
                .max(READ_BYTES);
            if !self.is_exempt && size > self.allocated {
                self.charge_for_buffer(size, end).await?;
            }
            self.resize(size);
        }
        let space = self.buffer.capacity() - len;
        Ok(space.min(if end > READ_BYTES / 2 { end - len } else { READ_BYTES }))
    }

    /// Grows the charge to cover a buffer of `size` bytes for a frame that ends at `end`. A frame that is too
    /// large for the small pool moves its charge to the large pool.
    async fn charge_for_buffer(&mut self, size: usize, end: usize) -> Result<(), CloseReason> {
        if end <= MemoryBudget::SMALL_FRAME_BYTES || std::ptr::eq(self.charge.pool, &self.budget.large) {
            if !self.charge.try_grow_to(size) {
                let pool = self.charge.pool;
                tokio::select! {
                    biased;
                    () = self.charge.grow_to(size, size >= end) => {}
                    () = pool.await_stalled_queue() => return Err(stalled()),
                }
                // The wait for memory was not the client's fault, so its pace is measured afresh.
                self.pace = TransferPace::default();
            }
            return Ok(());
        }
        let mut large = self.budget.large.empty_charge();
        tokio::select! {
            biased;
            () = large.grow_to(size, false) => {}
            () = self.charge.await_held_too_long() => return Err(stalled()),
            () = self.budget.large.await_stalled_queue() => return Err(stalled()),
        }
        self.charge = large;
        self.pace = TransferPace::default();
        Ok(())
    }

    /// Switches to the thread's spare buffer. Returns false if the pool has no room for that buffer.
    fn borrow_spare(&mut self) -> bool {
        let mut spare = SPARE.take().unwrap_or_else(|| BytesMut::with_capacity(READ_BYTES));
        if !self.is_exempt && !self.charge.try_grow_to(spare.capacity()) {
            SPARE.set(Some(spare));
            return false;
        }
        spare.extend_from_slice(&self.buffer);
        self.allocated = spare.capacity();
        self.buffer = spare;
        true
    }

    /// Moves the unhandled bytes to the front, and grows the buffer to `size`. Going through a `Vec` lets the
    /// allocator grow a buffer of this size in place.
    fn resize(&mut self, size: usize) {
        let mut bytes = Vec::from(std::mem::take(&mut self.buffer));
        bytes.reserve_exact(size - bytes.len());
        self.buffer = Bytes::from(bytes).into();
        self.allocated = self.buffer.capacity();
    }

    /// If the buffer is nearly empty, copies its bytes out, releases its charge, and offers it to the thread
    /// as the spare.
    fn shrink(&mut self) {
        if self.allocated == 0
            || self.buffer.len() >= UNCHARGED_BYTES
            || (self.allocated <= UNCHARGED_BYTES && !self.buffer.is_empty())
        {
            return;
        }
        let rest = BytesMut::from(&self.buffer[..]);
        let mut spare = std::mem::replace(&mut self.buffer, rest);
        spare.clear();
        if (READ_BYTES..=SPARE_BYTES).contains(&self.allocated) && spare.try_reclaim(self.allocated) {
            SPARE.set(Some(spare));
        } else if self.allocated == UNCHARGED_BYTES && spare.try_reclaim(UNCHARGED_BYTES) {
            UNCHARGED_SPARE.set(Some(spare));
        }
        self.allocated = self.buffer.capacity();
        self.charge = self.budget.small.empty_charge();
    }
}

fn stalled() -> CloseReason {
    CloseReason::LimitExceeded(budget::BUDGET_SETTING, "the rest of a slow request".into())
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::config::Config;

    /// Bytes that have all arrived, so that each read takes as many as fit.
    struct Arrived(Bytes);

    impl ByteSource for Arrived {
        async fn readable(&self) -> io::Result<()> {
            Ok(())
        }

        fn try_read(&mut self, buffer: &mut impl BufMut) -> io::Result<usize> {
            let len = self.0.len().min(buffer.remaining_mut());
            buffer.put_slice(&self.0.split_to(len));
            Ok(len)
        }
    }

    /// Passes a frame of `len` bytes through the reader. Returns the number of reads that it took, and
    /// whether its buffer was charged.
    async fn pass_frame(reader: &mut RequestReader<'_>, len: usize) -> (usize, bool) {
        let frame: Vec<_> = (0..len).map(|position| position as u8).collect();
        let mut source = Arrived([&(len as u32).to_be_bytes()[..], &frame[..]].concat().into());
        let mut reads = 0;
        while reader.peek() == Ok(None) {
            reader.fill(&mut source).await.unwrap();
            reads += 1;
        }
        let is_charged = reader.allocated > UNCHARGED_BYTES;
        assert_eq!(reader.take_borrowed(), frame);
        assert!(reader.shrink_and_get_pool().is_none());
        assert_eq!(reader.allocated, 0, "an idle connection holds no buffer");
        (reads, is_charged)
    }

    #[tokio::test]
    async fn small_requests_are_not_charged_and_a_run_of_larger_ones_costs_one_more_read() {
        let budget = MemoryBudget::new(&Config::with(&[]).broker);
        let mut reader = RequestReader::new(&budget, (1 << 20, ""));
        assert_eq!(pass_frame(&mut reader, 200).await, (1, true));
        assert_eq!(pass_frame(&mut reader, 200).await, (1, false));
        assert_eq!(pass_frame(&mut reader, 300).await, (1, false));
        assert_eq!(pass_frame(&mut reader, 16_000).await, (2, true));
        assert_eq!(pass_frame(&mut reader, 16_000).await, (1, true));
        assert_eq!(pass_frame(&mut reader, 200).await, (1, true));
        assert_eq!(pass_frame(&mut reader, UNCHARGED_BYTES - LENGTH_BYTES).await, (1, false));
    }
}
