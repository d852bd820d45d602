//! Fuzzes the parsing and validation of settings. The target's body is in `src/fuzzing/settings.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ottla::fuzzing::settings(bytes));
