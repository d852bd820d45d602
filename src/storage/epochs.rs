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
            self.forget_from(offset);
            self.0.push((epoch, offset));
        }
    }

    pub fn forget_from(&mut self, offset: Offset) {
        self.0.truncate(self.0.partition_point(|(_, start)| *start < offset));
    }

    pub fn forget_before(&mut self, offset: Offset) {
        if let Some(first) = self.0.partition_point(|(_, start)| *start <= offset).checked_sub(1) {
            self.0.drain(..first);
            self.0[0].1 = offset;
        }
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
