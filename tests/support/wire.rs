//! A blocking client that sends exactly the requests that it is given.

use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

pub struct Connection {
    pub stream: TcpStream,
}

pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}

pub fn frame<R: Request>(version: i16, correlation_id: i32, request: &R) -> Vec<u8> {
    let header = RequestHeader::default().with_request_api_key(R::KEY).with_request_api_version(version);
    let mut bytes = vec![0; 4];
    header
        .with_correlation_id(correlation_id)
        .with_client_id(None)
        .encode(&mut bytes, R::header_version(version))
        .unwrap();
    request.encode(&mut bytes, version).unwrap();
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_be_bytes());
    bytes
}

impl Connection {
    pub fn open(address: SocketAddr) -> std::io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true).and_then(|()| stream.set_read_timeout(Some(Duration::from_secs(60))))?;
        Ok(Self { stream })
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.stream.write_all(&frame(version, 0, request)).unwrap();
        self.receive::<R>(version).1
    }

    /// The next response, with its correlation id.
    pub fn receive<R: Request>(&mut self, version: i16) -> (i32, R::Response) {
        let mut bytes = self.next_frame().expect("the broker closed the connection");
        let correlation_id = bytes.get_i32();
        bytes.advance(R::Response::header_version(version) as usize);
        let response = R::Response::decode(&mut bytes, version).unwrap();
        assert!(bytes.is_empty(), "bytes follow the response");
        (correlation_id, response)
    }

    /// `None` if the broker has closed the connection.
    pub fn next_frame(&mut self) -> Option<Bytes> {
        let mut length = [0; 4];
        match self.stream.read_exact(&mut length) {
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {
                return None;
            }
            read => read.unwrap(),
        }
        let length = u32::from_be_bytes(length) as usize;
        // Read into uninitialised capacity. Zeroing it first would cost a benchmark's client as much as the
        // read.
        let mut frame = Vec::with_capacity(length);
        while frame.len() < length {
            assert_ne!(
                rustix::io::read(&self.stream, rustix::buffer::spare_capacity(&mut frame)).unwrap(),
                0
            );
        }
        assert_eq!(frame.len(), length);
        Some(frame.into())
    }
}

/// A record: its timestamp, key and value.
pub type Record<'a> = (i64, Option<&'a [u8]>, Option<&'a [u8]>);

/// Encodes a v2 batch without compressing it. `producer` is the producer id, the epoch and the base sequence.
pub fn batch(attributes: i16, producer: (i64, i16, i32), records: &[Record<'_>]) -> Vec<u8> {
    fn varint(out: &mut Vec<u8>, value: i64) {
        let mut rest = ((value << 1) ^ (value >> 63)) as u64;
        while rest >= 0x80 {
            out.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        out.push(rest as u8);
    }

    let mut bytes = vec![0; 21];
    bytes[16] = 2;
    bytes.put_i16(attributes);
    bytes.put_i32(records.len() as i32 - 1);
    bytes.put_i64(records[0].0);
    bytes.put_i64(records.iter().map(|record| record.0).max().unwrap());
    bytes.put_i64(producer.0);
    bytes.put_i16(producer.1);
    bytes.put_i32(producer.2);
    bytes.put_i32(records.len() as i32);
    for (delta, (timestamp, key, value)) in (0..).zip(records) {
        let mut record = vec![0];
        varint(&mut record, timestamp - records[0].0);
        varint(&mut record, delta);
        for part in [key, value] {
            varint(&mut record, part.map_or(-1, |bytes| bytes.len() as i64));
            record.extend(part.unwrap_or_default());
        }
        record.push(0);
        varint(&mut bytes, record.len() as i64);
        bytes.extend(record);
    }
    let length = bytes.len() as u32 - 12;
    let crc = crc_fast::crc32_iscsi(&bytes[21..]);
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes
}

/// Returns the base offset and the next offset of each whole batch in fetched bytes.
pub fn spans(mut records: &[u8]) -> Vec<(i64, i64)> {
    let mut spans = Vec::new();
    while let Some(batch) =
        records.get(8..12).and_then(|mut length| records.split_off(..12 + length.get_u32() as usize))
    {
        let base = (&batch[..8]).get_i64();
        spans.push((base, base + i64::from((&batch[23..]).get_i32()) + 1));
    }
    spans
}
