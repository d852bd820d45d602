//! Writes responses. Those that are ready together share a write, and without TLS records go from the
//! page cache to the socket without a copy.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;

use super::End;
use super::budget::{self, Charge, Pace, Pool};
use super::stream::Stream;
use crate::platform::{FileSlice, Wait, blocking, sys};
use crate::protocol::Response;

/// Gathered responses are sent once they reach this size, so that they are bounded too.
const GATHER_BYTES: usize = 64 << 10;
/// An unsent answer of this size is not charged.
const FREE_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub(super) struct Outbound<'a> {
    gathered: Vec<u8>,
    waits: Waits<'a>,
    pub sent_bytes: u64,
}

/// What holds while a client takes no bytes.
#[derive(Debug)]
struct Waits<'a> {
    pool: &'a Pool,
    /// How long it may do so.
    patience: Duration,
    /// The memory of the answer that is being sent, which is charged once it has to wait.
    held_bytes: usize,
    charge: Option<Charge<'a>>,
    pace: Pace,
    /// The pool in which the connection holds unhandled requests meanwhile.
    inbound: Option<&'a Pool>,
}

impl<'a> Outbound<'a> {
    pub fn new(pool: &'a Pool, patience: Duration) -> Self {
        let waits =
            Waits { pool, patience, held_bytes: 0, charge: None, pace: Pace::default(), inbound: None };
        Self { gathered: Vec::new(), waits, sent_bytes: 0 }
    }

    pub fn note_inbound(&mut self, pool: Option<&'a Pool>) {
        self.waits.inbound = pool;
    }

    /// Queues a response, and sends whatever cannot wait for [`Outbound::flush`].
    pub async fn push(&mut self, stream: &mut Stream, response: Response) -> Result<(), End> {
        if response.slices.is_empty() && self.gathered.is_empty() {
            self.gathered = response.bytes;
        } else {
            let (mut done, Response { bytes, slices }) = (0, response);
            self.waits.held_bytes = bytes.capacity();
            for (at, slice) in &slices {
                self.gathered.extend_from_slice(&bytes[done..*at]);
                self.send_slice(stream, slice).await?;
                done = *at;
            }
            self.gathered.extend_from_slice(&bytes[done..]);
            self.waits.held_bytes = 0;
        }
        if self.gathered.len() >= GATHER_BYTES { self.flush(stream).await } else { Ok(()) }
    }

    pub async fn flush(&mut self, stream: &mut Stream) -> Result<(), End> {
        if !self.gathered.is_empty() {
            self.send_gathered(stream, false).await?;
            self.gathered = Vec::new();
        }
        (self.waits.charge, self.waits.pace) = (None, Pace::default());
        Ok(())
    }

    async fn send_gathered(&mut self, stream: &mut Stream, more: bool) -> Result<(), End> {
        let (bytes, waits) = (&self.gathered, &mut self.waits);
        match stream {
            Stream::Plain(socket) => {
                let send = |done| sys::send(socket.as_fd(), &bytes[done..], more);
                waits.send_all(socket, bytes.len(), bytes.capacity(), send).await?;
            }
            Stream::Tls(tls) => {
                let mut done = 0;
                while done < bytes.len() {
                    let sent = waits.wait_for(tls.write(&bytes[done..]), bytes.capacity()).await?;
                    waits.pace.advance(sent);
                    done += Some(sent).filter(|sent| *sent > 0).ok_or(End::Io)?;
                }
                waits.wait_for(tls.flush(), bytes.capacity()).await?;
            }
        }
        self.sent_bytes += bytes.len() as u64;
        self.gathered.clear();
        Ok(())
    }

    async fn send_slice(&mut self, stream: &mut Stream, slice: &FileSlice) -> Result<(), End> {
        let file = slice.file.descriptor().filter(|_| matches!(stream, Stream::Plain(_)));
        if file.is_some() {
            self.send_gathered(stream, true).await?;
        }
        if let (Some(file), Stream::Plain(socket)) = (file, &*stream) {
            let send =
                |done| sys::send_file(socket.as_fd(), file, slice.position + done as u64, slice.len - done);
            self.waits.send_all(socket, slice.len, self.gathered.capacity(), send).await?;
            self.sent_bytes += slice.len as u64;
            return Ok(());
        }
        for start in (0..slice.len).step_by(GATHER_BYTES) {
            let (position, len) = (slice.position + start as u64, GATHER_BYTES.min(slice.len - start));
            let from = self.gathered.len();
            self.gathered.resize(from + len, 0);
            if slice.file.read_at(&mut self.gathered[from..], position, Wait::Never).is_err() {
                let piece = FileSlice { position, len, ..slice.clone() };
                self.gathered[from..].copy_from_slice(&blocking(move || piece.to_vec(Wait::Allowed)).await?);
            }
            if self.gathered.len() >= GATHER_BYTES {
                self.send_gathered(stream, true).await?;
            }
        }
        Ok(())
    }
}

impl Waits<'_> {
    async fn send_all(
        &mut self,
        socket: &TcpStream,
        len: usize,
        buffer_bytes: usize,
        send: impl Fn(usize) -> io::Result<usize>,
    ) -> Result<(), End> {
        let mut done = 0;
        while done < len {
            match socket.try_io(Interest::WRITABLE, || send(done)) {
                // The file is shorter than the frame's length promised, so the stream cannot go on.
                Ok(0) => return Err(End::Io),
                Ok(sent) => {
                    self.pace.advance(sent);
                    done += sent;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.wait_for(socket.writable(), buffer_bytes).await?
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => return Err(End::Io),
            }
        }
        Ok(())
    }

    async fn wait_for<T>(
        &mut self,
        progress: impl Future<Output = io::Result<T>>,
        buffer_bytes: usize,
    ) -> Result<T, End> {
        let (bytes, Self { pool, patience, charge, pace, inbound, .. }) =
            (self.held_bytes + buffer_bytes, self);
        let may_be_evicted = bytes > FREE_BYTES || inbound.is_some();
        // The answer exists already, so one that the pool has no room for cannot wait for any.
        let evicted = async {
            let charge = charge.get_or_insert_with(|| pool.charge());
            let is_paid = bytes <= FREE_BYTES || charge.try_raise(bytes);
            pace.lapsed(|| !is_paid || charge.is_wanted() || inbound.is_some_and(Pool::is_wanted)).await;
        };
        tokio::select! {
            biased;
            done = progress => Ok(done?),
            () = evicted, if may_be_evicted => Err(End::Limit(budget::SETTING, "to keep an unread answer".into())),
            () = async { tokio::time::sleep(*patience).await } => Err(End::Io),
        }
    }
}
