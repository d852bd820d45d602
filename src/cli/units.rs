//! Reads and writes sizes, rates and ages as people do, such as `10GB`, `64 MiB/s` and `5m 3s`.

use std::time::Duration;

use bytesize::ByteSize;

use crate::platform::Now;

/// Parses a size in bytes. `KB`, `MB`, `GB` and `TB` are powers of 1000, and `KiB` and so on of 1024.
pub fn parse_bytes(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>().ok().filter(|size| i64::try_from(size.0).is_ok());
    size.map(|size| size.0).ok_or_else(|| "write a size such as 500000, 10MB or 2GiB".into())
}

/// Parses a rate in bytes a second, which is a size above zero with an optional `/s`.
pub fn parse_rate(text: &str) -> Result<u64, String> {
    let rate = parse_bytes(text.trim().trim_end_matches("/s")).ok().filter(|rate| *rate > 0);
    rate.ok_or_else(|| "write a rate above zero, such as 10MB or 10MB/s".into())
}

/// Formats a size with one decimal and a unit that is a power of 1000.
pub fn format_bytes(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// Returns the whole seconds since a time in milliseconds since the Unix epoch. A negative time is Kafka's
/// way to give none.
pub fn seconds_since(time_ms: i64) -> Option<u64> {
    (time_ms >= 0).then(|| (Now::wall_ms() - time_ms).max(0).unsigned_abs() / 1000)
}

/// Formats how long ago a time in milliseconds since the Unix epoch was.
pub fn format_age(time_ms: i64) -> String {
    humantime::format_duration(Duration::from_secs(seconds_since(time_ms).unwrap_or(0))).to_string()
}

#[test]
fn sizes_and_rates_take_decimal_and_binary_units() {
    assert_eq!(["100", "10GB", "1.5 KiB"].map(parse_bytes), [Ok(100), Ok(10_000_000_000), Ok(1536)]);
    assert_eq!(parse_rate("10MB/s"), Ok(10_000_000));
    for bad in ["", "0", "-1", "10 furlongs", "99999PB"] {
        assert!(parse_rate(bad).is_err(), "{bad}");
    }
}
