//! Gives plaintext and TLS sockets one interface. Waiting for bytes is separate from reading them, so that a
//! connection needs no buffer while it waits.

use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::BufMut;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsStream;

use crate::platform::sys;

/// A client that leaves more than this in the socket's send queue is behind with reading its responses.
const UNREAD_BYTES: usize = 256 << 10;

/// A connected socket, with or without TLS.
#[derive(Debug)]
pub(super) enum Stream {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

/// Where request bytes come from: a socket, or a fuzzer.
pub(super) trait ByteSource {
    /// Resolves when a read may return something. The caller needs no buffer until then.
    async fn readable(&self) -> io::Result<()>;
    /// Resolves once the client has received nearly all that was sent to it, or has disconnected.
    async fn drained(&self) {}

    /// Reads what has arrived, or fails with `WouldBlock`. Returns 0 at the end of the stream.
    fn try_read(&mut self, buffer: &mut impl BufMut) -> io::Result<usize>;
}

impl ByteSource for Stream {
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
        // The kernel has no event for a send queue that is nearly empty, so poll with a growing pause.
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
                // Many clients close without a TLS `close_notify`. Treating that as a normal end is safe,
                // because a frame's length prefix shows whether the frame was cut short.
                Some(Err(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
                Some(ended) => return ended,
            }
        }
        Ok(total)
    }
}

/// Reads without waiting. Unlike `try_read_buf`, this takes a short read to mean that the socket is empty,
/// which saves the extra read that would return `WouldBlock`.
fn read_plain(socket: &mut TcpStream, buffer: &mut impl BufMut) -> io::Result<usize> {
    read_now(socket, buffer).unwrap_or(Err(ErrorKind::WouldBlock.into()))
}

fn read_now(stream: &mut (impl AsyncRead + Unpin), buffer: &mut impl BufMut) -> Option<io::Result<usize>> {
    // Switch off tokio's cooperative budget, so that `Pending` can only mean that the socket is empty.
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

    /// Closes the socket. A TLS client is first sent `close_notify`, if that can be done without waiting.
    pub fn close(self) {
        if let Self::Tls(mut tls) = self {
            let _ = tls.shutdown().now_or_never();
        }
    }
}
