//! Writes well-formed request bodies from a fuzzer's bytes.
//!
//! Random bytes almost never name a topic or a member that exists. So most values are picked from short
//! lists, and the requests get past the first check of their handlers.

use crate::platform::Now;
use crate::protocol::shape::{FieldType, Shape};
use crate::protocol::wire::{Writer, encode};
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels};
use crate::types::{Codec, ProducerIdAndEpoch};

/// The values that integer fields are usually given: small numbers, special negative values and the extremes.
const NUMBERS: [i64; 16] = [0, 0, 1, 1, 2, 3, 4, -1, -1, -2, -3, 32, 1000, 10_000, i64::MAX, i64::MIN];

/// A fuzzer's input, read as a series of choices.
pub struct RequestScript<'a> {
    /// The input that has not been used yet.
    pub bytes: &'a [u8],
    /// The strings to pick from.
    pub words: &'a [String],
    /// The ids of the topics that exist.
    pub topic_ids: &'a [[u8; 16]],
}

impl<'a> RequestScript<'a> {
    /// Takes the next byte of the input. Returns 0 once the input is used up.
    pub fn byte(&mut self) -> u8 {
        self.bytes.split_off_first().copied().unwrap_or(0)
    }

    /// Encodes a structure of this shape, with a chosen value in each field that `version` has.
    pub fn body(&mut self, shape: Shape, version: i16, flexible: bool) -> Vec<u8> {
        encode(flexible, |writer| {
            let mut tagged = Vec::new();
            for field in shape.iter().filter(|field| field.exists_in(version)) {
                let value = encode(flexible, |writer| self.value(writer, &field.kind, version, flexible));
                match field.tag {
                    Some(tag) => tagged.push((tag, value)),
                    None => drop(writer.raw(&value)),
                }
            }
            writer.tags(&tagged.iter().map(|(tag, value)| (*tag, Some(&value[..]))).collect::<Vec<_>>());
        })
    }

    /// Writes one field. One byte of the input decides between a listed value, a null and arbitrary bytes.
    fn value(&mut self, writer: &mut Writer<'_>, kind: &FieldType, version: i16, flexible: bool) {
        let choice = self.byte();
        let count = [1, 1, 1, 0, 2, 3][usize::from(choice) % 6];
        match (*kind, choice) {
            (FieldType::Fixed(size), 240..) => {
                writer.raw(&(0..size).map(|_| self.byte()).collect::<Vec<_>>())
            }
            (FieldType::Fixed(16), _) => {
                writer.raw(self.topic_ids.get(usize::from(choice % 8)).unwrap_or(&[0; 16]))
            }
            (FieldType::Fixed(size), _) => {
                let limit = i64::MAX >> (64 - 8 * size);
                writer.raw(
                    &NUMBERS[usize::from(choice % 16)].clamp(-limit - 1, limit).to_be_bytes()[8 - size..],
                )
            }
            (FieldType::String, 240..) => writer.str(&String::from_utf8_lossy(self.raw_bytes())),
            (FieldType::String, 220..) if !flexible => writer.i16(-1),
            (
                FieldType::String
                | FieldType::Bytes
                | FieldType::BytesInPlace
                | FieldType::Array(_)
                | FieldType::Structs(_),
                220..240,
            ) => {
                if flexible {
                    writer.i8(0)
                } else {
                    writer.i32(-1)
                }
            }
            // The first few words name what exists, and are picked most often.
            (FieldType::String, ..128) => writer.str(&self.words[usize::from(choice % 8)]),
            (FieldType::String, _) => writer.str(&self.words[usize::from(choice) % self.words.len()]),
            (FieldType::BytesInPlace, ..220) => writer.bytes(&self.batch(count)),
            (FieldType::Bytes | FieldType::BytesInPlace, _) => writer.bytes(self.raw_bytes()),
            (FieldType::Array(element), _) => writer.array(0..count, |writer, _| {
                self.value(writer, element, version, flexible);
                writer
            }),
            (FieldType::Structs(shape), _) => {
                writer.array(0..count, |writer, _| writer.raw(&self.body(shape, version, flexible)))
            }
            (FieldType::Struct(shape), _) => writer.raw(&self.body(shape, version, flexible)),
            (FieldType::OptionalStruct(_), 128..) => writer.i8(-1),
            (FieldType::OptionalStruct(shape), _) => writer.i8(1).raw(&self.body(shape, version, flexible)),
        };
    }

    /// Takes up to 31 bytes of the input as they are.
    fn raw_bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte() % 32).min(self.bytes.len());
        self.bytes.split_off(..len).unwrap_or_default()
    }

    /// A valid record batch with at least one record. It is plain, idempotent or transactional, in any codec.
    fn batch(&mut self, records: usize) -> Vec<u8> {
        let [id, epoch, sequence] = [(); 3].map(|()| NUMBERS[usize::from(self.byte() % 16)]);
        let producer = ProducerIdAndEpoch::new(id, epoch as i16);
        let base_sequence = sequence as i32;
        let header = match self.byte() % 3 {
            0 => BatchHeader::PLAIN,
            1 => BatchHeader { producer, base_sequence, ..BatchHeader::PLAIN },
            _ => BatchHeader::transactional(producer, base_sequence),
        };
        let mut builder =
            BatchBuilder::new(header.with_codec(Codec::ALL[usize::from(self.byte()) % Codec::ALL.len()]));
        for _ in 0..records.max(1) {
            let value = Some(self.raw_bytes()).filter(|value| !value.is_empty());
            builder.add(Now::wall_ms() - i64::from(self.byte()), Some(b"key"), value);
        }
        builder.finish(CompressionLevels::default()).to_bytes().into()
    }
}
