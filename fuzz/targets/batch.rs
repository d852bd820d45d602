//! Fuzzes the validation of produced batches. The target's body is in `src/fuzzing/batch.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ottla::fuzzing::batch(bytes));
