//! Cuts a connection's bytes into frames, with few system calls and little copying.
//!
//! A connection holds a buffer only while it has unhandled bytes. Otherwise the buffer goes back to
//! its thread, so an idle connection costs almost nothing and a busy one reuses warm memory.

use std::cell::Cell;
use std::io::{self, ErrorKind};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::net::TcpStream;

const LENGTH_BYTES: usize = 4;
/// How much to ask for when frames are small.
const READ_BYTES: usize = 128 << 10;
/// The most to set aside for bytes that a length has only promised.
const TRUSTED_BYTES: usize = 2 << 20;

thread_local! {
    static SPARE: Cell<Option<BytesMut>> = const { Cell::new(None) };
}

#[derive(Debug)]
pub(super) struct Inbound {
    buffer: BytesMut,
    max_frame_bytes: usize,
    pub ended: bool,
}

impl Inbound {
    pub fn new(max_frame_bytes: usize) -> Self {
        Self { buffer: BytesMut::new(), max_frame_bytes, ended: false }
    }

    fn claimed_len(&self) -> Option<usize> {
        self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize)
    }

    /// The next frame, if all of it is here.
    pub fn peek(&self) -> Result<Option<&[u8]>, String> {
        match self.claimed_len() {
            Some(len) if len > self.max_frame_bytes => Err(match self.buffer[..] {
                [0x16, 0x03, ..] => "it speaks TLS, and this listener is plaintext".into(),
                [b'A'..=b'Z', b'A'..=b'Z', b'A'..=b'Z', ..] => {
                    "it speaks HTTP, and this listener speaks Kafka".into()
                }
                _ => format!("a request of {len} bytes exceeds socket.request.max.bytes"),
            }),
            len => Ok(len.and_then(|len| self.buffer.get(LENGTH_BYTES..LENGTH_BYTES + len))),
        }
    }

    /// Takes the frame that was peeked at. Unless `shared`, it is a copy that can be kept for long.
    pub fn take(&mut self, shared: bool) -> Bytes {
        let len = self.buffer.get_u32() as usize;
        let frame = self.buffer.split_to(len);
        if shared { frame.freeze() } else { Bytes::copy_from_slice(&frame) }
    }

    /// Waits for more bytes, or for their end. It loses nothing when cancelled.
    pub async fn fill(&mut self, stream: &TcpStream) -> io::Result<()> {
        loop {
            self.release_if_empty();
            stream.readable().await?;
            let wanted = self.make_room();
            match stream.try_read_buf(&mut (&mut self.buffer).limit(wanted)) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read.map(|read| self.ended = read == 0),
            }
        }
    }

    fn make_room(&mut self) -> usize {
        if self.buffer.capacity() == 0 && !self.buffer.try_reclaim(1) {
            self.buffer = SPARE.take().unwrap_or_default();
        }
        // Stopping just past the next length leaves almost nothing to move when the buffer is reused.
        let missing =
            self.claimed_len().map_or(0, |len| (len + 2 * LENGTH_BYTES).saturating_sub(self.buffer.len()));
        let large = self.claimed_len().is_some_and(|len| len > READ_BYTES / 2);
        let wanted = if large { missing.min(TRUSTED_BYTES.max(self.buffer.len())) } else { READ_BYTES };
        self.buffer.reserve(wanted);
        wanted
    }

    fn release_if_empty(&mut self) {
        if self.buffer.is_empty() {
            let mut buffer = std::mem::take(&mut self.buffer);
            if buffer.try_reclaim(READ_BYTES) && !buffer.try_reclaim(2 * TRUSTED_BYTES + 1) {
                SPARE.set(Some(buffer));
            }
        }
    }
}
