//! Fuzzes the recovery of a corrupted log. The target's body is in `src/fuzzing/recovery.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ottla::fuzzing::recovery(bytes));
