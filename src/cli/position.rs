//! Keeps a position that the user gives as a number from meaning something else without a word.
//!
//! `--json` prints times in milliseconds since the Unix epoch, and people paste those where an offset goes.

use std::ops::Range;
use std::time::{Duration, UNIX_EPOCH};

use super::output::{CliResult, note};
use super::partition_list::name_partitions;
use crate::client::{ClusterClient, OffsetSpec, Offsets, PartitionKey};
use crate::types::Isolation;

/// The numbers of 13 digits, which as milliseconds are the years 2001 to 2286.
const PLAUSIBLE_TIMES_MS: Range<i64> = 1_000_000_000_000..10_000_000_000_000;
/// The same years in seconds.
const PLAUSIBLE_TIMES_S: Range<i64> = 1_000_000_000..10_000_000_000;

/// Returns `position`, or the time that it stands for if it is a plausible time and beyond the end offset of
/// each of `partitions`. The user is told of that, and also of a number that looks like a time in seconds.
/// `flag` is the option that gave the position.
pub async fn offset_or_time(
    cluster: &ClusterClient,
    partitions: &[PartitionKey],
    position: OffsetSpec,
    flag: &str,
) -> CliResult<OffsetSpec> {
    let number = match position {
        OffsetSpec::Offset(number)
            if PLAUSIBLE_TIMES_MS.contains(&number) || PLAUSIBLE_TIMES_S.contains(&number) =>
        {
            number
        }
        _ => return Ok(position),
    };
    let ends = cluster.resolve_offsets(partitions, OffsetSpec::Latest, Isolation::ReadUncommitted).await?;
    if ends.values().any(|end| number <= *end) {
        return Ok(position);
    }
    if PLAUSIBLE_TIMES_S.contains(&number) {
        note(format_args!(
            "{flag} {number} is taken as an offset, but looks like seconds. For that time, write \
             @{number}000."
        ));
        return Ok(position);
    }
    let time = humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(number.unsigned_abs()));
    note(format_args!(
        "{flag} {number} is beyond every end offset, so it is taken as the time {time}. \
         Write @{number} to say so."
    ));
    Ok(OffsetSpec::Timestamp(number))
}

/// Tells the user where `resolved` differs from an offset that `position` names, because the log lacks it.
pub fn note_if_out_of_range(position: OffsetSpec, resolved: &Offsets, flag: &str) {
    if let OffsetSpec::Offset(offset) = position {
        note_clamped(|_| offset, resolved, &format!("{flag} {offset}"));
    }
}

/// Tells the user of each partition whose `resolved` offset is not the `wanted` one. `what` is the option
/// with its value.
pub fn note_clamped(wanted: impl Fn(&PartitionKey) -> i64, resolved: &Offsets, what: &str) {
    let mut too_low = Vec::new();
    let mut too_high = Vec::new();
    for (partition, offset) in resolved {
        match wanted(partition).cmp(offset) {
            std::cmp::Ordering::Less => too_low.push(partition.clone()),
            std::cmp::Ordering::Greater => too_high.push(partition.clone()),
            std::cmp::Ordering::Equal => {}
        }
    }
    if !too_low.is_empty() {
        note(format_args!(
            "{what} is before the start of {}, so the start is used.",
            name_partitions(&too_low)
        ));
    }
    if !too_high.is_empty() {
        note(format_args!("{what} is beyond the end of {}, so the end is used.", name_partitions(&too_high)));
    }
}
