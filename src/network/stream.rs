//! A socket, with or without TLS.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::platform::sys;

/// A client that leaves more than this in the socket is behind with its reading.
const UNREAD_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Where bytes come from: a socket, or a fuzzer.
pub(super) trait Source {
    /// Resolves when a read may bring something, so that no buffer is held until then.
    async fn readable(&self) -> io::Result<()>;
    /// Resolves once the client has taken most of what was sent to it, or has gone.
    async fn drained(&self) {}

    /// Reads what has arrived, or fails with `WouldBlock`. Returns 0 at the end.
    fn try_read(&mut self, buffer: &mut impl BufMut) -> io::Result<usize>;
}

impl Source for Stream {
    async fn readable(&self) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.readable().await,
            Self::Tls(tls) if tls.get_ref().1.wants_read() => tls.get_ref().0.readable().await,
            Self::Tls(_) => Ok(()),
        }
    }

    async fn drained(&self) {
        let socket = match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.get_ref().0,
        };
        // No event tells of it.
        let mut pause = Duration::from_millis(1);
        while sys::undelivered_bytes(socket.as_raw_fd()) > UNREAD_BYTES && socket.peer_addr().is_ok() {
            tokio::time::sleep(pause).await;
            pause = (pause * 5 / 4).min(Duration::from_secs(1));
        }
    }

    fn try_read(&mut self, buffer: &mut impl BufMut) -> io::Result<usize> {
        let tls = match self {
            Self::Plain(socket) => return read_plain(socket, buffer),
            Self::Tls(tls) => tls,
        };
        let mut total = 0;
        while buffer.has_remaining_mut() {
            match read_now(tls, buffer) {
                Some(Ok(read @ 1..)) => total += read,
                _ if total > 0 => break,
                None => return Err(ErrorKind::WouldBlock.into()),
                // Many clients close without a word, and a frame's length shows whether it was cut short.
                Some(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
                Some(ended) => return ended,
            }
        }
        Ok(total)
    }
}

/// Unlike `try_read_buf`, this takes a short read to have drained the socket, which saves the read that would say so.
fn read_plain(socket: &mut TcpStream, buffer: &mut impl BufMut) -> io::Result<usize> {
    read_now(socket, buffer).unwrap_or(Err(ErrorKind::WouldBlock.into()))
}

fn read_now(stream: &mut (impl AsyncRead + Unpin), buffer: &mut impl BufMut) -> Option<io::Result<usize>> {
    // Pending must mean that the socket is drained, and not that the task has had its turn.
    tokio::task::unconstrained(stream.read_buf(buffer)).now_or_never()
}

impl Stream {
    pub async fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::Plain(socket) => socket.write_all(bytes).await,
            Self::Tls(tls) => {
                tls.write_all(bytes).await?;
                tls.flush().await
            }
        }
    }

    /// Tells a TLS client that nothing was cut off, if that takes no waiting.
    pub fn close(self) {
        if let Self::Tls(mut tls) = self {
            let _ = tls.shutdown().now_or_never();
        }
    }
}
