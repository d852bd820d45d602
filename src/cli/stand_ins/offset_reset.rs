//! The scenarios of `kafka-consumer-groups --reset-offsets`.

use std::time::Duration;

use clap::Args;

use crate::cli::connect::parse_offset_spec;
use crate::cli::group::plan_reset;
use crate::cli::output::CliResult;
use crate::client::{ClusterClient, OffsetSpec, Offsets, PartitionKey};
use crate::platform::Now;
use crate::types::Isolation;

#[derive(Debug, Args)]
#[group(multiple = false)]
pub struct Scenario {
    /// Reset to the log start offset
    #[arg(long)]
    to_earliest: bool,
    /// Reset to the end
    #[arg(long)]
    to_latest: bool,
    /// Keep the committed offset, or reset to the end if there is none
    #[arg(long)]
    to_current: bool,
    /// Reset to this offset
    #[arg(long, value_name = "OFFSET")]
    to_offset: Option<i64>,
    /// Move the committed offset by this much
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
    /// Reset to a time such as 2026-01-31T12:00:00.000, which is in UTC unless it says otherwise
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    to_datetime: Option<OffsetSpec>,
    /// Reset to this long ago, as in PT1H or P2DT30M
    #[arg(long, value_name = "DURATION", value_parser = crate::config::parse_iso_duration)]
    by_duration: Option<Duration>,
}

fn parse_time(text: &str) -> Result<OffsetSpec, &'static str> {
    let mut spellings = [text.to_owned(), format!("{text}Z")].into_iter().filter(|it| it.contains('T'));
    spellings.find_map(|it| parse_offset_spec(&it).ok()).ok_or("write it as 2026-01-31T12:00:00.000")
}

/// Returns the new offset of each partition.
pub(super) async fn plan(
    cluster: &ClusterClient,
    scenario: &Scenario,
    partitions: &[PartitionKey],
    committed: &Offsets,
) -> CliResult<Offsets> {
    if let Some(shift) = scenario.shift_by {
        return plan_reset(cluster, partitions, committed, None, shift).await;
    }
    let ago = scenario
        .by_duration
        .map(|ago| OffsetSpec::Timestamp(Now::wall_ms().saturating_sub(ago.as_millis() as i64)));
    let position = scenario.to_offset.map(OffsetSpec::Offset).or(scenario.to_datetime).or(ago);
    let position =
        position.unwrap_or(if scenario.to_earliest { OffsetSpec::Earliest } else { OffsetSpec::Latest });
    let mut targets = cluster.resolve_offsets(partitions, position, Isolation::ReadUncommitted).await?;
    for (partition, target) in targets.iter_mut().filter(|_| scenario.to_current) {
        *target = committed.get(partition).copied().unwrap_or(*target);
    }
    Ok(targets)
}
