//! The offsets that the copies are to reach next, and whether a cut can still be reached.

use std::collections::BTreeMap;

use super::copier::CopyTask;
use super::manifest::{Manifest, TopicCopy};
use super::partition_copy::PartitionCopy;
use super::survey::Survey;
use crate::broker::backup_requests::LogStatus;
use crate::types::{LeaderEpoch, Offset, TopicId};

/// The high watermarks of one survey. They stay fixed, so that a run ends however fast the logs grow.
#[derive(Debug)]
pub struct Goal {
    /// Whether the survey was a cut. The copies must then end exactly at their targets.
    pub is_cut: bool,
    targets: BTreeMap<TopicId, Vec<Target>>,
}

/// One partition's part of a goal.
#[derive(Debug, Clone, Copy)]
pub struct Target {
    end_offset: Offset,
    last_stable_offset: Offset,
    leader_epoch: LeaderEpoch,
}

impl Goal {
    pub fn new(survey: &Survey, is_cut: bool) -> Self {
        let targets = survey.logs.iter().map(|(id, logs)| (*id, logs.iter().map(Target::of).collect()));
        Self { is_cut, targets: targets.collect() }
    }

    pub fn target(&self, topic_id: TopicId, index: usize) -> Option<&Target> {
        self.targets.get(&topic_id)?.get(index)
    }

    /// The partitions that have yet to reach their targets. `manifest` must be reconciled with `survey`.
    pub fn tasks<'a>(&self, manifest: &'a mut Manifest, survey: &'a Survey) -> Vec<CopyTask<'a>> {
        let mut tasks = Vec::new();
        for (topic_id, TopicCopy { name, partitions }) in &mut manifest.topics {
            let Some((targets, logs)) = self.targets.get(topic_id).zip(survey.logs.get(topic_id)) else {
                continue;
            };
            let topic = &*name;
            for ((copy, target), log) in partitions.iter_mut().zip(targets).zip(logs) {
                // A log that has lost records cannot give them any more.
                let end_offset = target.end_offset.min(log.high_watermark);
                if !copy.has_reached(end_offset, target.leader_epoch.min(log.leader_epoch)) {
                    tasks.push(CopyTask { key: (*topic_id, log.index), topic, copy, log, end_offset });
                }
            }
        }
        tasks
    }
}

impl Target {
    pub fn of(log: &LogStatus) -> Self {
        Self {
            end_offset: log.high_watermark,
            last_stable_offset: log.last_stable_offset,
            leader_epoch: log.leader_epoch,
        }
    }

    pub fn is_reached_by(&self, copy: &PartitionCopy) -> bool {
        copy.has_reached(self.end_offset, self.leader_epoch)
    }

    /// Whether what `copy` has read since the cut, and has yet to read, is the log as it was at the cut. Call
    /// this before `copy` is reconciled with `log`.
    ///
    /// The cleaner removes a record for the sake of a later one with its key. If that one is beyond the cut,
    /// or in a transaction that is open at the cut, the backup would have no value for the key at all.
    pub fn is_intact(&self, copy: &PartitionCopy, log: &LogStatus) -> bool {
        log.cleaner_reach <= self.last_stable_offset
            && !copy.has_other_cleaner(log)
            && log.log_start_offset <= copy.end_offset
            && log.high_watermark >= self.end_offset
            && copy.last_batch_epoch <= self.leader_epoch
    }
}
