//! The bodies of the fuzz targets in `fuzz/`. Each accepts any bytes, and panics only if it finds a bug in
//! ottla.

mod batch;
mod recovery;
mod sasl;
mod settings;

pub use self::batch::batch;
pub use self::recovery::recovery;
pub use self::sasl::sasl;
pub use self::settings::settings;

/// Fuzzes the request path. The first byte chooses between splitting a stream into frames, the shape check
/// with the decoder, and, for the majority of values, the request handlers.
pub fn request(bytes: &[u8]) {
    match bytes {
        [250..=255, script @ ..] => crate::network::fuzzing::cut_frames(script),
        [220..250, frame @ ..] => crate::api::fuzzing::decode_request(frame),
        script => crate::api::fuzzing::handle_requests(script),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_damaged_topic_id_does_not_empty_a_partition() {
        let script = b"\xff\x03\xffc\x92\xf7mm}nmm";
        // Try every file index. For the one that is partition.metadata, the change gives another valid topic
        // id.
        let opened = (0..30).map(|file| {
            std::panic::catch_unwind(|| super::recovery(&[&script[..], &[file, 26, 26, b'h']].concat()))
        });
        assert!(opened.into_iter().all(|it| it.is_ok()));
    }

    #[test]
    fn a_partition_whose_synced_segments_are_gone_is_not_taken_for_a_new_one() {
        let input =
            b"\xff\x92\xff\xff\x92\xff\xff6\x93\x92\xff\xff\x01\xff\xff\x92\x92\xff6/\xff\xff\x12\xff";
        assert!(std::panic::catch_unwind(|| super::recovery(input)).is_ok());
    }

    /// A smoke test that keeps the targets working. It is too short to count as fuzzing.
    #[test]
    fn each_target_takes_random_bytes() {
        let mut rng = fastrand::Rng::with_seed(1);
        for target in [
            crate::network::fuzzing::cut_frames,
            super::request,
            super::batch,
            super::recovery,
            super::sasl,
            super::settings,
        ] {
            for _ in 0..30 {
                let bytes: Vec<_> = (0..rng.usize(..200)).map(|_| rng.u8(..) >> rng.u8(..8)).collect();
                assert!(std::panic::catch_unwind(|| target(&bytes)).is_ok(), "{bytes:?}");
            }
        }
        crate::api::fuzzing::stop_broker();
    }
}
