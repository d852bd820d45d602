//! The leader epoch cache: the start offset of each leader epoch in a log (KIP-101).
//!
//! A follower and its leader compare these to find where their logs diverge. The `leader-epoch-checkpoint`
//! file is text: a line `0`, a line with the number of entries, and then `<epoch> <start offset>` lines in
//! rising order. The file is written at checkpoints, and recovery takes any later epochs from the batches.

use std::fmt::Write;

use crate::types::{LeaderEpoch, Offset};

pub(super) const FILE: &str = "leader-epoch-checkpoint";

/// Each leader epoch with its start offset, oldest first.
#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct LeaderEpochCache(Vec<(LeaderEpoch, Offset)>);

impl LeaderEpochCache {
    /// A value that equals no log's real cache. It stands for a file whose content is unknown, so that the
    /// next checkpoint writes the file again.
    pub fn unknown() -> Self {
        Self(vec![(LeaderEpoch::NONE, Offset::NONE)])
    }

    /// The start offset of the oldest epoch.
    pub fn first_start_offset(&self) -> Option<Offset> {
        self.0.first().map(|(_, offset)| *offset)
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    /// Notes that `epoch` starts at `offset`, unless it is no newer than the latest epoch. An earlier epoch
    /// in which nothing was written is dropped.
    pub fn assign(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.latest().is_none_or(|latest| latest < epoch) {
            let was_rising = cfg!(debug_assertions) && self.is_rising();
            self.truncate_from_end(offset);
            self.0.push((epoch, offset));
            debug_assert!(!was_rising || self.is_rising(), "leader epochs must rise: {self:?}");
        }
    }

    /// Drops the epochs that start at or after `offset`.
    pub fn truncate_from_end(&mut self, offset: Offset) {
        self.0.truncate(self.0.partition_point(|(_, start)| *start < offset));
    }

    /// Drops the epochs that end at or before `offset`, and makes the epoch that holds `offset` start there.
    pub fn truncate_from_start(&mut self, offset: Offset) {
        if let Some(first) = self.0.partition_point(|(_, start)| *start <= offset).checked_sub(1) {
            let was_rising = cfg!(debug_assertions) && self.is_rising();
            self.0.drain(..first);
            self.0[0].1 = offset;
            debug_assert!(!was_rising || self.is_rising(), "leader epochs must rise: {self:?}");
        }
    }

    /// Whether both the epochs and their start offsets rise from entry to entry. Every change must keep this
    /// true. It can be false from the start, because the file has no checksum and may be damaged.
    fn is_rising(&self) -> bool {
        self.0.is_sorted_by(|earlier, later| earlier.0 < later.0 && earlier.1 < later.1)
    }

    /// The epoch that holds `offset`.
    pub fn epoch_at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|(_, start)| *start <= offset).map(|(epoch, _)| *epoch)
    }

    /// The largest epoch that is not above `requested`, and its end offset. If all known epochs are above
    /// `requested`, that is `requested` itself with the first start offset. `None` if `requested` is
    /// undefined or above the latest epoch.
    pub fn end_offset_for(
        &self,
        requested: LeaderEpoch,
        log_end_offset: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        if requested == LeaderEpoch::NONE {
            return None;
        }
        if self.latest() == Some(requested) {
            return Some((requested, log_end_offset));
        }
        let (earlier, later) = self.0.split_at(self.0.partition_point(|(epoch, _)| *epoch <= requested));
        Some((earlier.last().map_or(requested, |(epoch, _)| *epoch), later.first()?.1))
    }

    pub fn encode(&self) -> String {
        self.0.iter().fold(format!("0\n{}\n", self.0.len()), |mut text, (epoch, offset)| {
            let _ = writeln!(text, "{epoch} {offset}");
            text
        })
    }

    /// `None` if the file is malformed.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut lines = str::from_utf8(bytes).ok()?.strip_prefix("0\n")?.lines();
        let count: usize = lines.next()?.parse().ok()?;
        let entries = lines.map(|line| {
            let (epoch, offset) = line.split_once(' ')?;
            Some((LeaderEpoch(epoch.parse().ok()?), Offset(offset.parse().ok()?)))
        });
        entries.collect::<Option<Vec<_>>>().filter(|entries| entries.len() == count).map(Self)
    }
}
