//! Where each leader epoch began (KIP-101).
//!
//! `leader-epoch-checkpoint` is lines: `0`, the entry count, then `<epoch> <first offset>` in rising
//! order. It is written at checkpoints; recovery takes later epochs from the batches.

use std::fmt::Write;

use crate::types::{LeaderEpoch, Offset};

pub(super) const FILE: &str = "leader-epoch-checkpoint";

#[derive(Debug, Default, Clone, PartialEq, Eq)]
pub(super) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    /// Stands for a file whose content is unknown, and so differs from any log's epochs.
    pub fn unsaved() -> Self {
        Self(vec![(LeaderEpoch::NONE, Offset::NONE)])
    }

    pub fn first_offset(&self) -> Option<Offset> {
        self.0.first().map(|(_, offset)| *offset)
    }

    pub fn latest(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|(epoch, _)| *epoch)
    }

    /// Notes that `epoch` holds from `offset` on. An epoch in which nothing was written is forgotten.
    pub fn begin(&mut self, epoch: LeaderEpoch, offset: Offset) {
        if self.latest().is_none_or(|latest| latest < epoch) {
            let was_rising = cfg!(debug_assertions) && self.is_rising();
            self.forget_from(offset);
            self.0.push((epoch, offset));
            debug_assert!(!was_rising || self.is_rising(), "leader epochs must rise: {self:?}");
        }
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.0.truncate(self.0.partition_point(|(_, start)| *start < offset));
    }

    pub fn forget_before(&mut self, offset: Offset) {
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

    pub fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        self.0.iter().rev().find(|(_, start)| *start <= offset).map(|(epoch, _)| *epoch)
    }

    /// The largest epoch that is not above `wanted`, and the offset at which it ended.
    pub fn end_of(&self, wanted: LeaderEpoch, log_end: Offset) -> Option<(LeaderEpoch, Offset)> {
        if wanted == LeaderEpoch::NONE {
            return None;
        }
        if self.latest() == Some(wanted) {
            return Some((wanted, log_end));
        }
        let (earlier, later) = self.0.split_at(self.0.partition_point(|(epoch, _)| *epoch <= wanted));
        Some((earlier.last().map_or(wanted, |(epoch, _)| *epoch), later.first()?.1))
    }

    pub fn encode(&self) -> String {
        self.0.iter().fold(format!("0\n{}\n", self.0.len()), |mut text, (epoch, offset)| {
            let _ = writeln!(text, "{epoch} {offset}");
            text
        })
    }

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
