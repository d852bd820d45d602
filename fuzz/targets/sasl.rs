//! Fuzzes the SASL mechanisms. The target's body is in `src/fuzzing/sasl.rs`.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| ottla::fuzzing::sasl(bytes));
