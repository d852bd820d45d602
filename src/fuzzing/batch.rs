//! The fuzz target for the validation of a produced batch.
//!
//! For about half of the inputs, the batch's length, magic byte and CRC are corrected first, because a fuzzer
//! would never guess them.

use std::io::Write;

use bytes::Bytes;

use crate::config::{Config, ConfigValues};
use crate::records::{self, HEADER_LEN, RecordBatch, ValidationRules};
use crate::types::Codec;

const CODECS: [Codec; 5] = [Codec::None, Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

/// Asserts that any batch which validation accepts can be read back in its stored form. The first input byte
/// says whether to correct and compress the batch, and the second chooses the topic's settings.
pub fn batch(bytes: &[u8]) {
    let Some((&[mode, topic], bytes)) = bytes.split_first_chunk() else { return };
    let mut bytes = bytes.to_vec();
    if mode & 1 == 0 && bytes.len() >= HEADER_LEN {
        if mode & 2 == 0 {
            let records = bytes.split_off(HEADER_LEN);
            bytes.extend(compress(bytes[22] & 7, records));
        }
        let len = bytes.len() as u32 - 12;
        bytes[8..12].copy_from_slice(&len.to_be_bytes());
        bytes[16] = 2;
        let crc = crc_fast::crc32_iscsi(&bytes[21..]);
        bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    }
    thread_local! {
        static RULES: [ValidationRules; 4] = {
            let config = Config::with(&[]);
            let settings = [
                ("flush.ms", "1"),
                ("cleanup.policy", "compact"),
                ("message.timestamp.type", "LogAppendTime"),
                ("message.timestamp.before.max.ms", "5"),
            ];
            settings.map(|(name, value)| {
                let values = ConfigValues::from([(name.into(), value.into())]);
                ValidationRules::new(&config.layers().topic(&values), 1 << 20, 1000)
            })
        };
    }
    let rules = RULES.with(|rules| ValidationRules {
        codec: CODECS.get(usize::from(topic >> 4)).copied(),
        ..rules[usize::from(topic & 3)].clone()
    });
    if let Ok(accepted) = records::validate(&Bytes::from(bytes), &rules) {
        let stored = RecordBatch::take(&mut accepted.to_bytes()).expect("it is a whole batch");
        assert!(stored.crc_matches());
        let opened = stored.decompress_stored().expect("it can be opened");
        let offsets: Vec<_> = opened.records().map(|record| record.expect("it can be read").offset).collect();
        assert_eq!(offsets.len(), stored.header.record_count as usize);
        assert!(offsets.is_sorted_by(|a, b| a < b));
    }
}

/// Compresses the records with the batch's codec, so that the fuzzer's mutations reach the record parser and
/// do not just break decompression.
fn compress(codec: u8, records: Vec<u8>) -> Vec<u8> {
    let compressed = match codec {
        1 => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(&records).and_then(|()| encoder.finish()).ok()
        }
        2 => snap::raw::Encoder::new().compress_vec(&records).ok(),
        3 => {
            let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
            encoder.write_all(&records).ok().and_then(|()| encoder.finish().ok())
        }
        4 => zstd::bulk::compress(&records, 1).ok(),
        _ => None,
    };
    compressed.unwrap_or(records)
}
