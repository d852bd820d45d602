//! Matches topic names against the patterns of `ottla restore --topic`.

/// Whether all of `name` matches `pattern`, in which `*` stands for any text and `?` for one character. A
/// topic's name is ASCII.
pub fn is_match(pattern: &str, name: &str) -> bool {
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
