//! Matches topic names against the patterns of `ottla restore --topic`.

use crate::config::is_internal_topic;
use crate::types::TopicName;

/// Whether `patterns` choose the topic `name`. No pattern at all chooses every topic.
pub fn is_chosen(patterns: &[String], name: &str) -> bool {
    patterns.is_empty() || patterns.iter().any(|pattern| is_match(pattern, name))
}

/// Fails if one of `patterns` matches none of `names`.
pub fn check_patterns<'a>(
    patterns: &[String],
    names: impl Iterator<Item = &'a TopicName> + Clone,
) -> Result<(), String> {
    let is_used =
        |pattern: &&String| names.clone().any(|name| !is_internal_topic(name) && is_match(pattern, name));
    patterns.iter().find(|pattern| !is_used(pattern)).map_or(Ok(()), |pattern| {
        Err(format!(
            "no topic in the backup matches {pattern:?}; give a whole name, in which * stands for any text and ? for \
             one character"
        ))
    })
}

/// Whether all of `name` matches `pattern`, in which `*` stands for any text and `?` for one character. A
/// topic's name is ASCII.
fn is_match(pattern: &str, name: &str) -> bool {
    let name = name.as_bytes();
    // For each length, whether the pattern so far matches that much of the name.
    let mut matches = vec![false; name.len() + 1];
    matches[0] = true;
    for symbol in pattern.bytes() {
        if symbol == b'*' {
            let shortest = matches.iter().position(|is_match| *is_match).unwrap_or(matches.len());
            matches[shortest..].fill(true);
        } else {
            for (position, byte) in name.iter().enumerate().rev() {
                matches[position + 1] = matches[position] && (symbol == b'?' || symbol == *byte);
            }
            matches[0] = false;
        }
    }
    matches[name.len()]
}

#[test]
fn a_pattern_must_match_the_whole_name() {
    for pattern in ["orders.eu", "*", "orders.*", "*.eu", "o*r*u", "orders.??", "**orders.eu*"] {
        assert!(is_match(pattern, "orders.eu"), "{pattern}");
    }
    for pattern in ["", "orders", "rders.*", "orders.?", "orders.eu?", "*.us", "orders_eu"] {
        assert!(!is_match(pattern, "orders.eu"), "{pattern}");
    }
}
