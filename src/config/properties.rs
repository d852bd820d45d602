//! Parses Java's `.properties` format, in the encodings and line endings that editors really save it with.

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Property {
    pub key: String,
    pub value: String,
    /// The line on which the property begins, counted from 1.
    pub line: usize,
}

impl Property {
    /// Whether one of `others` has this key and this value, on whichever line.
    pub(super) fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.key == self.key && other.value == self.value)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {0} has a \\u escape that is not four hexadecimal digits")]
pub struct BadEscape(usize);

/// Returns the properties in file order, including repeated keys. Unlike Java, this drops a byte-order mark
/// and the spaces at the end of a value. As in Java, only a backslash that is the very last character of its
/// line continues that line.
pub fn parse_properties(bytes: &[u8]) -> Result<Vec<Property>, BadEscape> {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let mut lines = text.lines().map(str::trim_start).zip(1..);
    let mut properties = Vec::new();
    while let Some((first, line)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut logical = first.to_owned();
        while is_continued(&logical) {
            logical.pop();
            logical += lines.next().map_or("", |(next, _)| next);
        }
        let (key, value) = split(&logical);
        let unescape = |text| unescape(text).ok_or(BadEscape(line));
        let value = unescape(value)?.trim_end().to_owned();
        properties.push(Property { key: unescape(key)?, value, line });
    }
    Ok(properties)
}

/// Reads the value of a `KAFKA_` variable as Kafka gets it from its images, which copy the variable into a
/// properties file: a backslash escapes a character, or continues the line. Returns `None` for a bad escape.
///
/// A line break without a backslash stays. Kafka would lose the rest of the value there.
pub(super) fn parse_value(text: &str) -> Option<String> {
    let mut joined = String::new();
    for (index, line) in text.lines().enumerate() {
        if is_continued(&joined) {
            joined.pop();
            joined += line.trim_start();
        } else {
            joined += if index == 0 { "" } else { "\n" };
            joined += line;
        }
    }
    if is_continued(&joined) {
        joined.pop();
    }
    unescape(&joined)
}

/// Whether a line ends in a backslash that is not itself escaped.
fn is_continued(line: &str) -> bool {
    line.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 1
}

/// Returns what Java makes of `text` when it is saved in a properties file as UTF-8, if that is something else.
/// Java reads such a file as Latin-1, so that `ä` becomes `Ã¤`.
pub(super) fn as_java_misreads(text: &str) -> Option<String> {
    (!text.is_ascii()).then(|| text.bytes().map(char::from).collect())
}

/// Decodes a file as UTF-16 if it has that byte-order mark, as UTF-8 if it is valid UTF-8, and as Latin-1
/// otherwise.
pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            str::from_utf8(rest).map_or_else(|_| rest.iter().copied().map(char::from).collect(), Into::into)
        }
    }
}

/// Splits a line into its key and value. The key ends at the first `=`, `:` or space that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c: char| {
        let ends = !escaped && (c == '=' || c == ':' || c.is_whitespace());
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start();
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start())
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match if c == '\\' { chars.next() } else { None } {
            Some('u') => {
                units.push(
                    (0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?,
                );
                continue;
            }
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            other => other.unwrap_or(c),
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
