//! Writes responses. Those that are ready together share a write, and records go from the page cache
//! to the socket without a copy.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::time::Duration;

use tokio::io::Interest;
use tokio::net::TcpStream;

use crate::platform::{FileSlice, Wait, sys};
use crate::protocol::Response;

/// Gathered responses are sent once they reach this size, so that they are bounded too.
const GATHER_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(super) struct Outbound<'a> {
    stream: &'a TcpStream,
    /// How long the client may take no byte.
    patience: Duration,
    gathered: Vec<u8>,
    pub sent_bytes: u64,
}

impl<'a> Outbound<'a> {
    pub fn new(stream: &'a TcpStream, patience: Duration) -> Self {
        Self { stream, patience, gathered: Vec::new(), sent_bytes: 0 }
    }

    /// Queues a response, and sends whatever cannot wait for [`Outbound::flush`].
    pub async fn push(&mut self, response: Response) -> io::Result<()> {
        if response.slices.is_empty() && self.gathered.is_empty() {
            self.gathered = response.bytes;
        } else {
            let mut done = 0;
            for (at, slice) in &response.slices {
                self.gathered.extend_from_slice(&response.bytes[done..*at]);
                self.send_gathered(true).await?;
                self.send_slice(slice).await?;
                done = *at;
            }
            self.gathered.extend_from_slice(&response.bytes[done..]);
        }
        if self.gathered.len() >= GATHER_BYTES { self.flush().await } else { Ok(()) }
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.send_gathered(false).await
    }

    async fn send_gathered(&mut self, more: bool) -> io::Result<()> {
        let (bytes, socket) = (std::mem::take(&mut self.gathered), self.stream.as_fd());
        self.send_all(bytes.len(), |done| sys::send(socket, &bytes[done..], more)).await
    }

    async fn send_slice(&mut self, slice: &FileSlice) -> io::Result<()> {
        let Some(file) = slice.file.descriptor() else {
            self.gathered = slice.to_vec(Wait::Allowed)?;
            return Ok(());
        };
        let socket = self.stream.as_fd();
        self.send_all(slice.len, |done| {
            sys::send_file(socket, file, slice.position + done as u64, slice.len - done)
        })
        .await
    }

    async fn send_all(&mut self, len: usize, send: impl Fn(usize) -> io::Result<usize>) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            match self.stream.try_io(Interest::WRITABLE, || send(done)) {
                // The file is shorter than the frame's length promised, so the stream cannot go on.
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(sent) => done += sent,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    tokio::time::timeout(self.patience, self.stream.writable()).await??;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        self.sent_bytes += len as u64;
        Ok(())
    }
}
