//! Fuzzes request framing, decoding and handling. The target's body is in `src/fuzzing/mod.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ottla::fuzzing::request(bytes));
