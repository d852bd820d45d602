//! The bytes of a journal file.
//!
//! A file is named `<number in 20 digits>.<salt in 16 hexadecimal digits>`, and holds frames. Each frame starts
//! at a multiple of 4,096 bytes, so that writing one touches no block of an earlier one. Its layout is:
//!
//! ```text
//! salt u64, length u32, CRC-32C u32,    the length and the checksum are those of the rest of the frame
//! version i16 = 1, synced bytes u32,    how much of the file had been synced when the frame was written
//! entries
//! ```
//!
//! The salt is random, and new each time that a file is reused. So neither the frames of an earlier use nor
//! anything that a producer puts into a record can pass for a frame.
//!
//! An entry is `kind i8` and the name of a partition directory, as a string with an i16 length. A forget entry,
//! of kind 0, ends there. A batches entry, of kind 1, goes on with `topic id, segment base offset i64, byte
//! position u64, end offset i64`, and the batches as bytes with an i32 length.

use std::fmt;
use std::io;

use crc_fast::{CrcAlgorithm, checksum};

use crate::platform::{DiskFile, Wait};
use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::types::{Offset, TopicId};

pub const BLOCK_BYTES: u64 = 4096;
const VERSION: i16 = 1;
/// The salt, the length and the checksum.
const PREFIX_BYTES: usize = 16;
const HEADER_BYTES: usize = PREFIX_BYTES + 6;
/// No frame is longer. A longer length is damage, and no memory is allocated for it.
pub const MAX_FRAME_BYTES: usize = 2 << 20;
const FORGET: i8 = 0;
const BATCHES: i8 = 1;

/// The name of a journal file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct FileName {
    pub number: u64,
    pub salt: u64,
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (number, salt) = name.split_once('.')?;
        let parsed = Self { number: number.parse().ok()?, salt: u64::from_str_radix(salt, 16).ok()? };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:020}.{:016x}", self.number, self.salt)
    }
}

/// Where in a log some batches belong.
#[derive(Debug, Clone, Copy)]
pub struct BatchesPlace {
    pub topic_id: TopicId,
    pub segment_base_offset: Offset,
    /// The byte position of the first batch in the segment.
    pub position: u64,
    /// The offset after the last batch.
    pub end_offset: Offset,
}

/// One entry of a frame.
#[derive(Debug)]
pub struct Entry<'a> {
    /// The name of the partition directory.
    pub dir: &'a str,
    /// `None` for a forget entry, which voids all earlier entries of the directory.
    pub batches: Option<(BatchesPlace, &'a [u8])>,
}

impl<'a> Entry<'a> {
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = reader.i8()?;
        let dir = reader.str()?;
        match kind {
            FORGET => Ok(Self { dir, batches: None }),
            BATCHES => {
                let place = BatchesPlace {
                    topic_id: reader.id()?,
                    segment_base_offset: Offset(reader.i64()?),
                    position: reader.u64()?,
                    end_offset: Offset(reader.i64()?),
                };
                Ok(Self { dir, batches: Some((place, reader.bytes()?)) })
            }
            _ => Err(Malformed("an entry is of an unknown kind")),
        }
    }
}

/// Builds frames, one after another, in a buffer that it keeps.
#[derive(Debug, Default)]
pub struct FrameBuilder(Vec<u8>);

impl FrameBuilder {
    /// The size of the frame so far, which is 0 until it has an entry.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add_forget(&mut self, dir: &str) {
        self.writer().i8(FORGET).str(dir);
    }

    /// Adds an entry whose `len` bytes of batches `fill` supplies. Returns `false`, and adds nothing, if `fill`
    /// does.
    pub fn add_batches(
        &mut self,
        dir: &str,
        place: BatchesPlace,
        len: usize,
        fill: impl FnOnce(&mut [u8]) -> bool,
    ) -> bool {
        let len_before = self.0.len();
        let mut writer = self.writer();
        writer.i8(BATCHES).str(dir).id(place.topic_id).i64(place.segment_base_offset.0);
        writer.u64(place.position).i64(place.end_offset.0).length(Some(len));
        let start = self.0.len();
        self.0.resize(start + len, 0);
        let is_filled = fill(&mut self.0[start..]);
        if !is_filled {
            self.0.truncate(len_before);
        }
        is_filled
    }

    /// Completes the frame, and returns it padded to whole blocks. Call [`Self::clear`] before the next entry.
    pub fn finish(&mut self, salt: u64, synced_bytes: u64) -> &[u8] {
        let frame = &mut self.0;
        debug_assert!((HEADER_BYTES..=MAX_FRAME_BYTES).contains(&frame.len()));
        frame[PREFIX_BYTES..][..2].copy_from_slice(&VERSION.to_be_bytes());
        frame[PREFIX_BYTES + 2..HEADER_BYTES].copy_from_slice(&(synced_bytes as u32).to_be_bytes());
        let (prefix, rest) = frame.split_at_mut(PREFIX_BYTES);
        prefix[..8].copy_from_slice(&salt.to_be_bytes());
        prefix[8..12].copy_from_slice(&(rest.len() as u32).to_be_bytes());
        prefix[12..].copy_from_slice(&crc(rest).to_be_bytes());
        frame.resize(frame.len().next_multiple_of(BLOCK_BYTES as usize), 0);
        frame
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn writer(&mut self) -> Writer<'_> {
        self.0.resize(self.0.len().max(HEADER_BYTES), 0);
        Writer::new(&mut self.0, false)
    }
}

fn crc(bytes: &[u8]) -> u32 {
    checksum(CrcAlgorithm::Crc32Iscsi, bytes) as u32
}

/// An intact frame that was read from a file.
pub struct Frame {
    /// What follows the checksum.
    bytes: Vec<u8>,
    position: u64,
}

impl Frame {
    /// Reads the frame at `position` of a file of `size` bytes. Returns `None` if no intact frame starts there.
    pub fn read(file: &dyn DiskFile, size: u64, salt: u64, position: u64) -> io::Result<Option<Self>> {
        let Some(room) = size.checked_sub(position + PREFIX_BYTES as u64) else { return Ok(None) };
        let mut prefix = [0; PREFIX_BYTES];
        file.read_at(&mut prefix, position, Wait::Allowed)?;
        let field =
            |at: usize| u32::from_be_bytes(prefix[at..at + 4].try_into().expect("the length is exact"));
        let len = field(8) as usize;
        let lens = HEADER_BYTES - PREFIX_BYTES..=MAX_FRAME_BYTES.min(room as usize);
        if prefix[..8] != salt.to_be_bytes() || !lens.contains(&len) {
            return Ok(None);
        }
        let mut bytes = vec![0; len];
        file.read_at(&mut bytes, position + PREFIX_BYTES as u64, Wait::Allowed)?;
        Ok((crc(&bytes) == field(12)).then_some(Self { bytes, position }))
    }

    /// The position in the file of the byte after the frame, without its padding.
    pub fn end(&self) -> u64 {
        self.position + (PREFIX_BYTES + self.bytes.len()) as u64
    }

    /// How much of the file had been synced when the frame was written, and a reader of the entries.
    pub fn open(&self) -> Result<(u64, Reader<'_>), Malformed> {
        let mut reader = Reader::new(&self.bytes);
        if reader.i16()? != VERSION {
            return Err(Malformed("it is from a newer release"));
        }
        Ok((reader.u32()?.into(), reader))
    }
}
