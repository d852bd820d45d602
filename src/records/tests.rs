//! Tests of batch validation and of the codecs' framings, with valid, inconsistent and damaged batches.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::config::TopicConfig;
use crate::types::{Codec, Offset};

const NOW_MS: i64 = 1_000_000_000;

fn rules() -> ValidationRules {
    ValidationRules::new(&TopicConfig::default(), 1 << 24, NOW_MS)
}

fn batch(codec: Codec, timestamps: &[i64], value: &[u8]) -> RecordBatch {
    let mut builder = BatchBuilder::new(BatchHeader::PLAIN.with_codec(codec));
    timestamps.iter().for_each(|timestamp| builder.add(*timestamp, None, Some(value)));
    builder.finish(CompressionLevels::default())
}

/// Encodes a batch that a test has altered, with its length and CRC made to match.
fn sealed(mut batch: RecordBatch) -> Bytes {
    batch.header.body_len = batch.body.len();
    batch.header.crc = batch.header.checksum(&batch.body);
    batch.to_bytes()
}

fn values(batch: &RecordBatch) -> Vec<Vec<u8>> {
    batch
        .decompress_stored()
        .unwrap()
        .records()
        .map(|record| record.unwrap().value.unwrap().to_vec())
        .collect()
}

#[test]
fn a_good_batch_is_stored_as_sent_in_every_codec() {
    // The value is large enough that records span the decompressors' chunks.
    let value: Vec<u8> = (0..50_000u32).map(|n| (n % 251) as u8).collect();
    for codec in Codec::ALL {
        let sent = batch(codec, &[5, 9, 7], &value).to_bytes();
        let stored = validate(&sent, &rules()).unwrap();
        assert_eq!(stored.to_bytes(), sent);
        assert_eq!(stored.body.as_ptr(), sent[HEADER_LEN..].as_ptr(), "the records are not copied");
        assert_eq!(values(&stored), [&value[..]; 3]);
    }
}

#[test]
fn a_topic_can_demand_any_codec() {
    for (sent, wanted) in Codec::ALL.into_iter().flat_map(|sent| Codec::ALL.map(|wanted| (sent, wanted))) {
        let stored = validate(
            &batch(sent, &[1, 2], b"value").to_bytes(),
            &ValidationRules { codec: Some(wanted), ..rules() },
        )
        .unwrap();
        assert_eq!((stored.header.codec(), stored.crc_matches()), (Some(wanted), true));
        assert_eq!(values(&stored), [b"value"; 2]);
    }
}

#[test]
fn a_wrong_max_timestamp_is_corrected_even_when_compressed() {
    for codec in Codec::ALL {
        let mut sent = batch(codec, &[5, 9, 7], b"");
        sent.header.max_timestamp = NO_TIMESTAMP;
        let stored = validate(&sealed(sent), &rules()).unwrap();
        assert_eq!((stored.header.max_timestamp, stored.crc_matches()), (9, true));
    }
}

#[test]
fn an_inconsistent_header_is_invalid() {
    let faults: [fn(&mut BatchHeader); 7] = [
        |header| header.base_offset = Offset(1),
        |header| *header = BatchHeader { record_count: 0, last_offset_delta: -1, ..*header },
        |header| header.last_offset_delta = 5,
        |header| *header = BatchHeader { record_count: 3, last_offset_delta: 2, ..*header },
        |header| *header = BatchHeader { record_count: 1, last_offset_delta: 0, ..*header },
        |header| header.attributes |= 0x20,
        |header| header.producer = ProducerIdAndEpoch::new(1, 0),
    ];
    for (fault, codec) in faults.into_iter().flat_map(|fault| Codec::ALL.map(|codec| (fault, codec))) {
        let mut sent = batch(codec, &[1, 2], b"value");
        fault(&mut sent.header);
        assert!(
            matches!(validate(&sealed(sent.clone()), &rules()), Err(BatchError::Invalid(_))),
            "{:?}",
            sent.header
        );
    }
}

#[test]
fn snappy_is_read_with_and_without_javas_framing() {
    let plain = batch(Codec::None, &[1, 2], b"value");
    let body = snap::raw::Encoder::new().compress_vec(&plain.body).unwrap().into();
    let bare =
        validate(&sealed(RecordBatch { header: plain.header.with_codec(Codec::Snappy), body }), &rules())
            .unwrap();
    let framed = batch(Codec::Snappy, &[1, 2], b"value");
    assert!(framed.body.starts_with(b"\x82SNAPPY\0"));
    assert_eq!(values(&bare), values(&framed));
}

#[test]
fn lz4_has_independent_blocks_because_java_reads_no_other() {
    use std::io::Write;

    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};

    assert_eq!(batch(Codec::Lz4, &[1], b"value").body[4] & 0x20, 0x20);
    let plain = batch(Codec::None, &[1], b"value");
    let mut encoder =
        FrameEncoder::with_frame_info(FrameInfo::new().block_mode(BlockMode::Linked), Vec::new());
    encoder.write_all(&plain.body).unwrap();
    let linked =
        RecordBatch { header: plain.header.with_codec(Codec::Lz4), body: encoder.finish().unwrap().into() };
    assert!(matches!(validate(&sealed(linked), &rules()), Err(BatchError::Invalid(_))));
}

#[test]
fn lz4_must_be_one_whole_frame_of_the_current_format() {
    let whole = batch(Codec::Lz4, &[1], b"value");
    let plain = batch(Codec::None, &[1], b"value");
    let block = lz4_flex::block::compress(&plain.body);
    let legacy = [&0x184c_2102_u32.to_le_bytes()[..], &(block.len() as u32).to_le_bytes(), &block].concat();
    for body in [whole.body.slice(..whole.body.len() - 4), legacy.into()] {
        let sent = sealed(RecordBatch { header: whole.header, body });
        assert!(matches!(validate(&sent, &rules()), Err(BatchError::Invalid(_))));
    }
}

#[test]
fn nothing_may_follow_the_compressed_records() {
    let plain = batch(Codec::None, &[1, 1], b"value");
    let compress =
        |codec, records: &[u8]| codec::compress(codec, records.into(), CompressionLevels::default());
    let (first, second) = plain.body.split_at(plain.body.len() / 2);
    let with_junk = Codec::ALL.map(|codec| (codec, [compress(codec, &plain.body), b"some junk".into()]));
    let in_two =
        [Codec::Gzip, Codec::Lz4].map(|codec| (codec, [compress(codec, first), compress(codec, second)]));
    for (codec, parts) in with_junk.into_iter().chain(in_two) {
        let sent =
            sealed(RecordBatch { header: plain.header.with_codec(codec), body: parts.concat().into() });
        assert!(matches!(validate(&sent, &rules()), Err(BatchError::Invalid(_))), "{codec:?}");
    }
}

#[test]
fn decompression_stops_at_the_limits() {
    for codec in &Codec::ALL[1..] {
        let sent = batch(*codec, &[1], &vec![0; 1 << 20]).to_bytes();
        let error =
            validate(&sent, &ValidationRules { max_decompressed_bytes: 100_000, ..rules() }).unwrap_err();
        assert_eq!(error, BatchError::DecompressesTooLarge(100_000));
        assert!(matches!(
            validate(&sent, &ValidationRules { max_compressed_record_bytes: 100_000, ..rules() }),
            Err(BatchError::Invalid(_))
        ));
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    /// The CRC is recomputed after the damage, so that the damage reaches the parsers.
    #[test]
    fn whatever_passes_validation_can_be_read(codec in 0..5usize, damage: Vec<(usize, u8)>) {
        let mut bytes = batch(Codec::ALL[codec], &[1, 2, 3], b"some value").to_bytes().to_vec();
        for (at, byte) in damage.into_iter().take(2) {
            let at = 21 + at % (bytes.len() - 21);
            bytes[at] = byte;
        }
        if let Ok(stored) = validate(&sealed(RecordBatch::take(&mut bytes.into()).unwrap()), &rules()) {
            let body = stored.decompress_stored().unwrap();
            let offsets: Vec<_> = body.records().map(|record| record.unwrap().offset.0).collect();
            prop_assert_eq!(offsets, [0, 1, 2]);
            prop_assert!(stored.crc_matches());
        }
    }
}
