//! Helpers that the unit tests of several modules share.

use std::ops::Range;
use std::path::Path;

const BEGIN: &str = "<!-- generated: OTTLA_UPDATE_DOCS=1 cargo test --lib documented -->\n";
const END: &str = "\n<!-- end of generated -->";

/// Asserts that the generated part of `document` equals `expected`. With `OTTLA_UPDATE_DOCS` set, it rewrites
/// that part instead. `document` is relative to the repository's root.
pub fn check_generated(document: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(document);
    let text = std::fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(BEGIN).unwrap();
    let (found, after) = rest.split_once(END).unwrap();
    if std::env::var_os("OTTLA_UPDATE_DOCS").is_some() {
        std::fs::write(&path, [before, BEGIN, expected, END, after].concat()).unwrap();
    } else {
        assert_eq!(found, expected, "{document} is out of date: {BEGIN}");
    }
}

/// The seeds that a random test should run. `OTTLA_TEST_FIRST_SEED` replaces the start of `default`, and
/// `OTTLA_TEST_SEEDS` its length.
pub fn seeds(default: Range<u64>) -> Range<u64> {
    let number = |variable| {
        std::env::var(variable).ok().map(|text| text.parse::<u64>().expect("the variable holds a number"))
    };
    let first = number("OTTLA_TEST_FIRST_SEED").unwrap_or(default.start);
    first..first + number("OTTLA_TEST_SEEDS").unwrap_or(default.end - default.start)
}
