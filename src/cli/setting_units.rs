//! Turns a setting's value with a unit, such as `7d` or `10GB`, into the plain number that a broker takes.
//!
//! The setting's name says what it measures, so this works for any broker's settings. A value that is not a
//! number with a unit stays as it is, for the broker to judge.

use super::connect::parse_key_value;
use super::units::parse_bytes;

/// Parses `KEY=VALUE`, and converts the value's unit.
pub fn parse_setting(text: &str) -> Result<(String, String), String> {
    let (name, value) = parse_key_value(text)?;
    let value = plain_value(&name, &value)?;
    Ok((name, value))
}

/// Returns `value` as a number in the unit that `name` implies.
pub fn plain_value(name: &str, value: &str) -> Result<String, String> {
    let text = value.trim();
    let has_unit = text.starts_with(|c: char| c.is_ascii_digit())
        && text.contains(char::is_alphabetic)
        && text.parse::<f64>().is_err();
    let number = match unit_in_ms(name) {
        _ if !has_unit => return Ok(value.into()),
        Some(unit_ms) => parse_time(text, unit_ms),
        None if is_byte_rate(name) => parse_size(text.trim_end_matches("/s")),
        None if is_size(name) => parse_size(text),
        None => return Ok(value.into()),
    };
    number.map(|number| number.to_string()).map_err(|why| format!("{name} cannot be {text:?}: {why}"))
}

/// For the name of a time, how many milliseconds its unit has.
pub fn unit_in_ms(name: &str) -> Option<u32> {
    match name.rsplit('.').next()? {
        "ms" => Some(1),
        "seconds" | "secs" => Some(1000),
        "minutes" => Some(60_000),
        "hours" => Some(3_600_000),
        _ => None,
    }
}

/// Whether the name is that of a number of bytes a second.
pub fn is_byte_rate(name: &str) -> bool {
    [".bytes.per.second", ".throttled.rate", "_byte_rate"].iter().any(|suffix| name.ends_with(suffix))
}

fn is_size(name: &str) -> bool {
    name.split('.').any(|word| word == "bytes")
        || name.ends_with(".buffer.size")
        || name.ends_with(".receive.size")
}

fn parse_time(text: &str, unit_ms: u32) -> Result<u64, &'static str> {
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit == "M" || unit.starts_with("month") || unit.starts_with('y')) {
        return Err("months and years have no fixed length; write m for minutes, or days as in 30d");
    }
    let time = humantime::parse_duration(text)
        .map_err(|_| "it is a time; write a number with ms, s, m, h, d or w, as in 7d or 1h30m")?;
    let unit_ns = u128::from(unit_ms) * 1_000_000;
    if !time.as_nanos().is_multiple_of(unit_ns) {
        return Err("that is not a whole number in the setting's own unit; round it");
    }
    let number = i64::try_from(time.as_nanos() / unit_ns).map_err(|_| "that is too long; shorten it")?;
    Ok(number.unsigned_abs())
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    // `10m` may mean minutes, or either kind of megabyte, and `10Mb` may mean bits.
    let names_bytes = text.ends_with('B') || (text.ends_with('b') && !text.contains(char::is_uppercase));
    parse_bytes(text).ok().filter(|_| names_bytes).ok_or(
        "it counts bytes; write a number with KB, MB, GB or TB for powers of 1000, or with KiB, MiB, \
         GiB or TiB for powers of 1024",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_unit_is_converted_to_that_of_the_name() {
        for (given, plain) in [
            ("retention.ms=7d", "604800000"),
            ("retention.ms=10m", "600000"),
            ("segment.ms=1h30m", "5400000"),
            ("log.retention.hours=7d", "168"),
            ("offsets.retention.minutes=2w", "20160"),
            ("quota.window.size.seconds=1m", "60"),
            ("retention.bytes=10GB", "10000000000"),
            ("segment.bytes=64 MiB", "67108864"),
            ("log.cleaner.dedupe.buffer.size=1gb", "1000000000"),
            ("leader.replication.throttled.rate=10MB/s", "10000000"),
            ("producer_byte_rate=1KiB", "1024"),
        ] {
            assert_eq!(parse_setting(given).unwrap().1, plain, "{given}");
        }
    }

    #[test]
    fn any_other_value_stays_as_it_is() {
        for given in [
            "retention.ms=-1",
            "retention.ms=1000",
            "retention.ms=${env:TIME}",
            "log.cleaner.io.max.bytes.per.second=1.5E308",
            "broker.rack=1a",
            "ssl.key.password=7d",
        ] {
            let (name, value) = parse_setting(given).unwrap();
            assert_eq!(format!("{name}={value}"), given);
        }
    }

    #[test]
    fn a_wrong_or_ambiguous_unit_is_refused() {
        for (given, why) in [
            ("retention.ms=1M", "months"),
            ("retention.ms=1y", "years"),
            ("retention.ms=10GB", "a time"),
            ("retention.ms=900000000000w", "too long"),
            ("log.retention.hours=90m", "whole number"),
            ("retention.bytes=7d", "bytes"),
            ("retention.bytes=10m", "bytes"),
            ("retention.bytes=10MB/s", "bytes"),
            ("consumer_byte_rate=10Mb/s", "bytes"),
        ] {
            assert!(parse_setting(given).unwrap_err().contains(why), "{given}");
        }
    }
}
