//! A blocking Kafka connection, plain or over TLS, that reuses one buffer for the frames that it reads.

use std::io::{BufReader, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::PATIENCE;
use super::wire::{Connection, frame};

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub struct Link {
    stream: BufReader<Box<dyn Stream>>,
    /// Starts with the last frame read. It is reused once the caller has dropped that frame.
    buffer: Bytes,
}

impl Link {
    pub fn open(address: SocketAddr) -> Self {
        Self::try_open(address).unwrap()
    }

    pub fn try_open(address: SocketAddr) -> std::io::Result<Self> {
        let stream = Connection::open(address)?.stream;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self::over(stream))
    }

    pub fn secured(address: SocketAddr, config: &Arc<ClientConfig>) -> Self {
        let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
        Self::over(StreamOwned::new(tls, Connection::open(address).unwrap().stream))
    }

    pub fn over(stream: impl Read + Write + Send + 'static) -> Self {
        Self { stream: BufReader::new(Box::new(stream)), buffer: Bytes::new() }
    }

    pub fn send(&mut self, frame: &[u8]) {
        self.stream.get_mut().write_all(frame).unwrap();
    }

    pub fn next_frame(&mut self) -> Bytes {
        let mut length = [0; 4];
        self.stream.read_exact(&mut length).unwrap();
        let length = u32::from_be_bytes(length) as usize;
        let mut buffer = std::mem::take(&mut self.buffer).try_into_mut().unwrap_or_default();
        buffer.resize(length.max(buffer.len()), 0);
        self.stream.read_exact(&mut buffer[..length]).unwrap();
        self.buffer = buffer.freeze();
        self.buffer.slice(..length)
    }

    pub fn receive<R: Request>(&mut self, version: i16) -> R::Response {
        let mut body = self.next_frame().split_off(4 + R::Response::header_version(version) as usize);
        R::Response::decode(&mut body, version).unwrap()
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(&frame(version, 0, request));
        self.receive::<R>(version)
    }
}
