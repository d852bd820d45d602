//! The four compression codecs (gzip, snappy, lz4 and zstd), in the framings that Kafka's clients use.
//!
//! Decompression is streamed and capped. A framing that some consumers could not read is rejected, even if
//! our own decoder could read it.

use std::cell::RefCell;
use std::io::{self, BufRead, BufReader, Read, Write};

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use zstd::zstd_safe::{DCtx, ResetDirective};

use super::BatchError;
use crate::config::TopicConfig;
use crate::types::Codec;

pub(super) const UNREADABLE: BatchError = BatchError::Invalid("the records cannot be decompressed");

/// The Java client frames snappy as the xerial library does: this header, and then blocks that each start
/// with their length. librdkafka sends one bare block. Neither is snappy's own stream format.
const XERIAL_HEADER: &[u8; 16] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const XERIAL_MAGIC_LEN: usize = 8;
/// Snappy's densest element turns 3 bytes into 64, so a block that claims a higher ratio is malformed.
const SNAPPY_MAX_RATIO: usize = 22;
const LZ4_MAGIC: [u8; 4] = 0x184d_2204_u32.to_le_bytes();
const LZ4_INDEPENDENT_BLOCKS: u8 = 0x20;
const LZ4_BLOCK_CHECKSUMS: u8 = 0x10;
const LZ4_CONTENT_SIZE: u8 = 0x08;
const LZ4_CONTENT_CHECKSUM: u8 = 0x04;
const IN_MEMORY: &str = "compressing into memory cannot fail";
const CHUNK_BYTES: usize = 32 << 10;

/// The compression levels for batches that the broker compresses itself. The lz4 encoder has only one level.
#[derive(Debug, Clone, Copy)]
pub struct CompressionLevels {
    /// The gzip level, or -1 for the library's default.
    pub gzip: i32,
    pub zstd: i32,
}

impl CompressionLevels {
    pub fn of(config: &TopicConfig) -> Self {
        Self { gzip: config.gzip_level, zstd: config.zstd_level }
    }
}

impl Default for CompressionLevels {
    fn default() -> Self {
        Self { gzip: -1, zstd: 3 }
    }
}

thread_local! {
    /// Each thread reuses one zstd context, because setting one up costs more than decoding a small batch.
    static ZSTD: RefCell<Option<DCtx<'static>>> = const { RefCell::new(None) };
}

/// Passes the decompressed bytes to `read` as a stream, so that memory does not grow with their size. If
/// `read` consumes more than `limit` bytes, the stream ends and the result is `DecompressesTooLarge`,
/// whatever `read` returned.
pub(super) fn decompress<T>(
    codec: Codec,
    body: &[u8],
    limit: usize,
    read: impl FnOnce(&mut io::Take<&mut dyn BufRead>) -> Result<T, BatchError>,
) -> Result<T, BatchError> {
    let capped = |stream: &mut dyn BufRead| {
        let mut once = UntilEnd { stream, ended: false };
        let mut stream = (&mut once as &mut dyn BufRead).take(limit as u64 + 1);
        let result = read(&mut stream);
        if stream.limit() == 0 { Err(BatchError::DecompressesTooLarge(limit)) } else { result }
    };
    let mut rest = body;
    let value = match codec {
        Codec::None => capped(&mut rest),
        Codec::Gzip => {
            capped(&mut BufReader::with_capacity(CHUNK_BYTES, flate2::bufread::GzDecoder::new(&mut rest)))
        }
        Codec::Snappy => {
            let mut blocks = SnappyBlocks::new(std::mem::take(&mut rest), limit);
            let result = capped(&mut blocks);
            if blocks.too_large { Err(BatchError::DecompressesTooLarge(limit)) } else { result }
        }
        // A Java consumer could not read linked blocks, so they must not get into the log.
        Codec::Lz4 if body.get(4).is_none_or(|flags| flags & LZ4_INDEPENDENT_BLOCKS == 0) => Err(UNREADABLE),
        Codec::Lz4 => capped(&mut FrameDecoder::new(&mut rest)),
        Codec::Zstd => ZSTD.with_borrow_mut(|kept| {
            let mut context = kept.take().unwrap_or_else(DCtx::create);
            context.reset(ResetDirective::SessionOnly).map_err(|_| UNREADABLE)?;
            let decoder = zstd::stream::read::Decoder::with_context(&mut rest, &mut context);
            let result = capped(&mut BufReader::with_capacity(CHUNK_BYTES, decoder));
            // Keep the context only if it is small. A frame may ask for a window of up to 128 MiB, which no
            // thread should hold on to.
            *kept = (context.sizeof() <= 4 << 20).then_some(context);
            result
        }),
    }?;
    // Reject bytes after the end of a gzip member or an lz4 frame. Consumers disagree on what they mean, and
    // some would be stuck at this batch for ever.
    if rest.is_empty() { Ok(value) } else { Err(UNREADABLE) }
}

/// Whether `body` is exactly one lz4 frame, including its end mark. Our decoder also accepts a frame without
/// the mark, and the legacy format, but consumers would be stuck at either for ever.
pub(super) fn is_whole_lz4_frame(body: &[u8]) -> bool {
    let after_frame = || {
        let mut rest = body.strip_prefix(&LZ4_MAGIC)?;
        let flags = *rest.first()?;
        let if_set = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
        // Skip the frame descriptor: the flags, the block size, the optional content size and the header's
        // checksum.
        rest.split_off(..3 + if_set(LZ4_CONTENT_SIZE, 8))?;
        loop {
            match u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) {
                0 => return rest.get(if_set(LZ4_CONTENT_CHECKSUM, 4)..),
                // The highest bit only says that the block is not compressed.
                size => {
                    rest.split_off(..(size & i32::MAX as u32) as usize + if_set(LZ4_BLOCK_CHECKSUMS, 4))?
                }
            };
        }
    };
    after_frame().is_some_and(<[u8]>::is_empty)
}

/// A stream that stays ended once it has first ended. Without this, the lz4 decoder would go on into a second
/// frame.
struct UntilEnd<'a> {
    stream: &'a mut dyn BufRead,
    ended: bool,
}

impl BufRead for UntilEnd<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        let bytes = if self.ended { &[] } else { self.stream.fill_buf()? };
        self.ended = bytes.is_empty();
        Ok(bytes)
    }

    fn consume(&mut self, amount: usize) {
        self.stream.consume(amount);
    }
}

impl Read for UntilEnd<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?.read(buffer).inspect(|read| self.consume(*read))
    }
}

/// Decompresses snappy one block at a time, with or without the xerial framing.
struct SnappyBlocks<'a> {
    rest: &'a [u8],
    framed: bool,
    block: io::Cursor<Vec<u8>>,
    limit: usize,
    too_large: bool,
}

impl<'a> SnappyBlocks<'a> {
    fn new(body: &'a [u8], limit: usize) -> Self {
        let framed =
            body.len() >= XERIAL_HEADER.len() && body.starts_with(&XERIAL_HEADER[..XERIAL_MAGIC_LEN]);
        let rest = if framed { &body[XERIAL_HEADER.len()..] } else { body };
        Self { rest, framed, block: io::Cursor::default(), limit, too_large: false }
    }

    fn decode_next(&mut self) -> Option<()> {
        let compressed_len = match self.framed {
            true => u32::from_be_bytes(self.rest.split_off(..4)?.try_into().ok()?) as usize,
            false => self.rest.len(),
        };
        let compressed = self.rest.split_off(..compressed_len)?;
        let len = snap::raw::decompress_len(compressed)
            .ok()
            .filter(|len| *len <= compressed_len * SNAPPY_MAX_RATIO)?;
        if len > self.limit {
            self.too_large = true;
            return None;
        }
        self.block.set_position(0);
        self.block.get_mut().resize(len, 0);
        snap::raw::Decoder::new().decompress(compressed, self.block.get_mut()).ok().map(drop)
    }
}

impl BufRead for SnappyBlocks<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.block.fill_buf()?.is_empty() && !self.rest.is_empty() {
            self.decode_next().ok_or(io::ErrorKind::InvalidData)?;
        }
        self.block.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.block.consume(amount);
    }
}

impl Read for SnappyBlocks<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.fill_buf()?;
        self.block.read(buffer)
    }
}

/// Compresses a batch's encoded records all at once.
pub(super) fn compress(codec: Codec, records: Vec<u8>, levels: CompressionLevels) -> Vec<u8> {
    match codec {
        Codec::None => records,
        // Compress in one call, so that the frame states its content size and consumers need not guess a
        // buffer size.
        Codec::Zstd => zstd::bulk::compress(&records, levels.zstd).expect(IN_MEMORY),
        _ => {
            let mut compressor = Compressor::new(codec, levels);
            compressor.write(&records);
            compressor.finish()
        }
    }
}

/// Compresses a batch's records piece by piece.
pub(super) enum Compressor {
    None(Vec<u8>),
    Gzip(Box<flate2::write::GzEncoder<Vec<u8>>>),
    Snappy(Vec<u8>),
    Lz4(Box<FrameEncoder<Vec<u8>>>),
    Zstd(zstd::stream::write::Encoder<'static, Vec<u8>>),
}

impl Compressor {
    pub fn new(codec: Codec, levels: CompressionLevels) -> Self {
        match codec {
            Codec::None => Self::None(Vec::new()),
            Codec::Gzip => {
                let level =
                    u32::try_from(levels.gzip).map_or_else(|_| Default::default(), flate2::Compression::new);
                Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), level).into())
            }
            Codec::Snappy => Self::Snappy(XERIAL_HEADER.to_vec()),
            Codec::Lz4 => {
                let frame =
                    FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
                Self::Lz4(FrameEncoder::with_frame_info(frame, Vec::new()).into())
            }
            Codec::Zstd => {
                Self::Zstd(zstd::stream::write::Encoder::new(Vec::new(), levels.zstd).expect(IN_MEMORY))
            }
        }
    }

    pub fn write(&mut self, records: &[u8]) {
        match self {
            Self::None(out) => out.extend_from_slice(records),
            Self::Gzip(encoder) => encoder.write_all(records).expect(IN_MEMORY),
            Self::Snappy(out) => {
                let mut encoder = snap::raw::Encoder::new();
                for chunk in records.chunks(CHUNK_BYTES) {
                    let block = encoder.compress_vec(chunk).expect(IN_MEMORY);
                    out.extend((block.len() as u32).to_be_bytes());
                    out.extend(block);
                }
            }
            Self::Lz4(encoder) => encoder.write_all(records).expect(IN_MEMORY),
            Self::Zstd(encoder) => encoder.write_all(records).expect(IN_MEMORY),
        }
    }

    /// How many compressed bytes have been produced so far.
    pub fn output_len(&self) -> usize {
        match self {
            Self::None(out) | Self::Snappy(out) => out.len(),
            Self::Gzip(encoder) => encoder.get_ref().len(),
            Self::Lz4(encoder) => encoder.get_ref().len(),
            Self::Zstd(encoder) => encoder.get_ref().len(),
        }
    }

    pub fn finish(self) -> Vec<u8> {
        match self {
            Self::None(out) | Self::Snappy(out) => out,
            Self::Gzip(encoder) => encoder.finish().expect(IN_MEMORY),
            Self::Lz4(encoder) => encoder.finish().expect(IN_MEMORY),
            Self::Zstd(encoder) => encoder.finish().expect(IN_MEMORY),
        }
    }
}
