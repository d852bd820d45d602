//! Writes a connection's responses. Responses that are ready together share one write, and without TLS
//! records go from the page cache to the socket with no copy.
//!
//! A response refers to its records by their position in a segment file. The files are opened, or the records
//! copied, one piece at a time. So a client that reads slowly holds no file handles, and its memory does not
//! grow with the size of its response.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::CloseReason;
use super::budget::{self, MemoryCharge, MemoryPool, TransferPace};
use super::stream::Stream;
use crate::platform::{FileSlice, Wait, blocking, sys};
use crate::protocol::Response;

/// Buffered responses are sent once they reach this size, which bounds the buffer.
const WRITE_BUFFER_BYTES: usize = 64 << 10;
/// Up to this size, copying records costs less than the extra system calls of `sendfile`.
const COPY_BYTES: usize = 16 << 10;
/// An unsent response of up to this size is not charged to the memory budget.
const UNCHARGED_BYTES: usize = 4 << 10;

/// Buffers and sends the responses of one connection.
#[derive(Debug)]
pub(super) struct ResponseWriter<'a> {
    /// The bytes of responses that are queued for the next write.
    buffer: Vec<u8>,
    blocked_write: BlockedWrite<'a>,
    /// The bytes sent since the connection last added this count to the metrics.
    pub sent_bytes: u64,
}

/// The state that decides how long a write may stay blocked on a client that is not reading.
#[derive(Debug)]
struct BlockedWrite<'a> {
    pool: &'a MemoryPool,
    /// How long one write may stay blocked before the connection is closed.
    timeout: Duration,
    /// The memory of the response that is being sent, apart from the write buffer. It is charged only if a
    /// write blocks.
    held_bytes: usize,
    charge: Option<MemoryCharge<'a>>,
    pace: TransferPace,
    /// The pool that the connection's unhandled requests are charged to, if any. A blocked write holds up
    /// that memory too.
    read_buffer_pool: Option<&'a MemoryPool>,
}

impl<'a> ResponseWriter<'a> {
    pub fn new(pool: &'a MemoryPool, timeout: Duration) -> Self {
        let blocked_write = BlockedWrite {
            pool,
            timeout,
            held_bytes: 0,
            charge: None,
            pace: TransferPace::default(),
            read_buffer_pool: None,
        };
        Self { buffer: Vec::new(), blocked_write, sent_bytes: 0 }
    }

    /// Records the pool that the connection's read buffer is charged to, or that the buffer is not charged.
    pub fn set_read_buffer_pool(&mut self, pool: Option<&'a MemoryPool>) {
        self.blocked_write.read_buffer_pool = pool;
    }

    /// Queues a response. Large responses and records are sent at once, and the rest waits for
    /// [`ResponseWriter::flush`].
    pub async fn push(&mut self, stream: &mut Stream, response: Response) -> Result<(), CloseReason> {
        let Response { bytes, slices } = response;
        if slices.is_empty() && bytes.len() >= WRITE_BUFFER_BYTES {
            self.flush(stream).await?;
        }
        if slices.is_empty() && self.buffer.is_empty() {
            self.buffer = bytes;
        } else {
            self.blocked_write.held_bytes = bytes.capacity() + size_of_val(&slices[..]);
            let mut done = 0;
            for (at, slice) in &slices {
                self.buffer.extend_from_slice(&bytes[done..*at]);
                match stream {
                    Stream::Plain(_) if slice.len > COPY_BYTES => self.send_from_file(stream, slice).await?,
                    _ => self.send_copy(stream, slice).await?,
                }
                done = *at;
            }
            self.buffer.extend_from_slice(&bytes[done..]);
            self.blocked_write.held_bytes = 0;
        }
        if self.buffer.len() >= WRITE_BUFFER_BYTES { self.flush(stream).await } else { Ok(()) }
    }

    /// Sends everything that is queued, and releases its memory.
    pub async fn flush(&mut self, stream: &mut Stream) -> Result<(), CloseReason> {
        if !self.buffer.is_empty() {
            self.send_buffer(stream, false).await?;
            self.buffer = Vec::new();
        }
        self.blocked_write.charge = None;
        self.blocked_write.pace = TransferPace::default();
        Ok(())
    }

    /// Sends the write buffer. `more` tells the kernel that further bytes follow at once.
    async fn send_buffer(&mut self, stream: &mut Stream, more: bool) -> Result<(), CloseReason> {
        let bytes = &self.buffer;
        let waits = &mut self.blocked_write;
        let mut done = 0;
        match stream {
            Stream::Plain(socket) => {
                let send = |done| sys::send(socket.as_fd(), &bytes[done..], more);
                while !waits.send_some(socket, &mut done, bytes.len(), send)? {
                    waits.wait_for(socket.writable(), socket.as_raw_fd(), bytes.capacity()).await?;
                }
            }
            Stream::Tls(tls) => {
                let socket = tls.get_ref().0.as_raw_fd();
                while done < bytes.len() {
                    let sent = waits.wait_for(tls.write(&bytes[done..]), socket, bytes.capacity()).await?;
                    waits.pace.advance(sent);
                    done += Some(sent).filter(|sent| *sent > 0).ok_or(CloseReason::Io)?;
                }
                waits.wait_for(tls.flush(), socket, bytes.capacity()).await?;
            }
        }
        self.sent_bytes += bytes.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    /// Sends records with `sendfile`. The file handle is released whenever the socket is full.
    async fn send_from_file(&mut self, stream: &mut Stream, slice: &FileSlice) -> Result<(), CloseReason> {
        self.send_buffer(stream, true).await?;
        let mut done = 0;
        loop {
            let handle = match slice.file.clone().open(Wait::Never) {
                Ok(handle) => handle,
                Err(_) => {
                    let file = slice.file.clone();
                    blocking(move || file.open(Wait::Allowed)).await?
                }
            };
            let (Some(file), Stream::Plain(socket)) = (handle.descriptor(), &*stream) else {
                return self.send_copy(stream, slice).await;
            };
            let send =
                |done| sys::send_file(socket.as_fd(), file, slice.position + done as u64, slice.len - done);
            if self.blocked_write.send_some(socket, &mut done, slice.len, send)? {
                self.sent_bytes += slice.len as u64;
                return Ok(());
            }
            drop(handle);
            self.blocked_write
                .wait_for(socket.writable(), socket.as_raw_fd(), self.buffer.capacity())
                .await?;
        }
    }

    /// Sends records by copying them through the write buffer, one piece at a time.
    async fn send_copy(&mut self, stream: &mut Stream, slice: &FileSlice) -> Result<(), CloseReason> {
        for start in (0..slice.len).step_by(WRITE_BUFFER_BYTES) {
            let len = WRITE_BUFFER_BYTES.min(slice.len - start);
            let piece = FileSlice { position: slice.position + start as u64, len, file: slice.file.clone() };
            let from = self.buffer.len();
            self.buffer.resize(from + len, 0);
            if piece.read_into(&mut self.buffer[from..], Wait::Never).is_err() {
                self.buffer[from..].copy_from_slice(&blocking(move || piece.to_vec(Wait::Allowed)).await?);
            }
            if self.buffer.len() >= WRITE_BUFFER_BYTES {
                self.send_buffer(stream, true).await?;
                tokio::task::coop::consume_budget().await;
            }
        }
        Ok(())
    }
}

impl BlockedWrite<'_> {
    /// Sends as much as the socket takes now, and counts it in `done`. Returns whether all `len` bytes are
    /// sent.
    fn send_some(
        &mut self,
        socket: &TcpStream,
        done: &mut usize,
        len: usize,
        send: impl Fn(usize) -> io::Result<usize>,
    ) -> Result<bool, CloseReason> {
        while *done < len {
            match socket.try_io(Interest::WRITABLE, || send(*done)) {
                // The file ended before the length that the frame announced, so the connection cannot
                // continue.
                Ok(0) => return Err(CloseReason::Io),
                Ok(sent) => {
                    self.pace.advance(sent);
                    *done += sent;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return Err(CloseReason::Io),
            }
        }
        Ok(true)
    }

    /// Waits for `progress` on a blocked socket. Fails after the timeout, or sooner if the client reads too
    /// slowly while its memory is needed by others or is beyond the pool's size.
    async fn wait_for<T>(
        &mut self,
        progress: impl Future<Output = io::Result<T>>,
        socket: RawFd,
        buffer_bytes: usize,
    ) -> Result<T, CloseReason> {
        let bytes = self.held_bytes + buffer_bytes;
        let Self { pool, timeout, charge, pace, read_buffer_pool, .. } = self;
        let may_be_evicted = bytes > UNCHARGED_BYTES || read_buffer_pool.is_some();
        let evicted = async {
            let charge = charge.get_or_insert_with(|| pool.empty_charge());
            // The response is already in memory, so waiting for the pool would save nothing. If the pool has
            // no room, the response is counted as debt.
            let is_charged = bytes <= UNCHARGED_BYTES || charge.try_grow_to(bytes);
            let _debt = (!is_charged).then(|| pool.add_debt(bytes));
            let blocks_others = || {
                !is_charged || charge.blocks_others() || read_buffer_pool.is_some_and(MemoryPool::has_waiters)
            };
            // A socket becomes writable again only after megabytes have left it, so a steady reader can look
            // stalled. Progress is therefore measured by the bytes left in the kernel's send queue.
            let mut undelivered = sys::undelivered_bytes(socket);
            loop {
                pace.await_too_slow(pool, blocks_others).await;
                let before = std::mem::replace(&mut undelivered, sys::undelivered_bytes(socket));
                if !pace.advance(before.saturating_sub(undelivered)) {
                    return read_buffer_pool.iter().chain([&*pool]).for_each(|pool| pool.note_eviction());
                }
            }
        };
        tokio::select! {
            biased;
            done = progress => Ok(done?),
            () = evicted, if may_be_evicted => {
                Err(CloseReason::LimitExceeded(budget::BUDGET_SETTING, "to keep an unread response".into()))
            }
            () = async { tokio::time::sleep(*timeout).await } => Err(CloseReason::Io),
        }
    }
}
