//! Writes one partition of a restored node.
//!
//! The batches are appended as a follower appends its leader's, so the log gets its indexes, leader epochs
//! and list of aborted transactions from the everyday code.

use crate::platform::{Now, Wait};
use crate::records::{BatchBuilder, BatchHeader, CompressionLevels, EndTxnMarker, RecordBatch};
use crate::storage::{Log, LogResult};
use crate::types::{LeaderEpoch, Offset, ProducerIdAndEpoch, TransactionResult};

/// A new log that is being filled.
#[derive(Debug)]
pub struct RestoredLog {
    log: Log,
    /// No batch has a higher leader epoch. The batches that the restore adds have this one.
    leader_epoch: LeaderEpoch,
    log_start_offset: Offset,
    has_begun: bool,
    now_ms: i64,
}

impl RestoredLog {
    /// `log` must be blank.
    pub fn new(log: Log, leader_epoch: LeaderEpoch, log_start_offset: Offset) -> Self {
        log.become_follower(leader_epoch);
        Self { log, leader_epoch, log_start_offset, has_begun: false, now_ms: Now::wall_ms() }
    }

    /// Appends a batch at its own offset.
    pub fn append(&mut self, batch: &RecordBatch) -> LogResult<()> {
        // The log start offset may lie inside the first batch.
        self.begin_at(self.log_start_offset.min(batch.header.base_offset))?;
        if self.log.append_as_follower(self.leader_epoch, batch, self.now_ms, Wait::Allowed)? {
            self.commit()?;
            if self.log.write_back()? {
                self.log.store_progress()?;
            }
        }
        Ok(())
    }

    /// Appends a new batch at the log end offset.
    pub fn append_new(&mut self, batch: RecordBatch) -> LogResult<()> {
        let base_offset = self.log.offsets()?.log_end_offset;
        self.append_new_at(base_offset, batch)
    }

    fn append_new_at(&mut self, base_offset: Offset, batch: RecordBatch) -> LogResult<()> {
        let header = BatchHeader { base_offset, leader_epoch: self.leader_epoch, ..batch.header };
        self.append(&RecordBatch { header, body: batch.body })
    }

    /// Makes the log reach `end_offset`, aborts the transactions that are open there, and syncs everything.
    /// Returns the number of abort markers.
    pub fn finish(mut self, end_offset: Offset) -> LogResult<usize> {
        self.begin_at(self.log_start_offset)?;
        if self.log.offsets()?.log_end_offset < end_offset {
            // The source ends in a gap. A batch without records keeps those offsets from being used again.
            let empty = BatchBuilder::new(BatchHeader::PLAIN).finish(CompressionLevels::default());
            self.append_new_at(end_offset + -1, empty)?;
        }
        let mut open = self.log.active_producers();
        open.retain(|(_, state)| state.current_txn_first_offset.is_some());
        for (id, state) in &open {
            let marker = EndTxnMarker {
                producer: ProducerIdAndEpoch { id: *id, epoch: state.epoch },
                outcome: TransactionResult::Abort,
                coordinator_epoch: state.coordinator_epoch.max(0),
            };
            self.append_new(marker.to_batch(self.now_ms))?;
        }
        self.commit()?;
        self.log.delete_records_before(self.log_start_offset)?;
        self.log.close().map(|()| open.len())
    }

    fn begin_at(&mut self, offset: Offset) -> LogResult<()> {
        if !std::mem::replace(&mut self.has_begun, true) && offset > Offset(0) {
            self.log.discard_and_start_at(self.leader_epoch, offset)?;
        }
        Ok(())
    }

    /// Raises the high watermark to the log end offset, and forgets the producers that have no open
    /// transaction. Their sequence numbers mean nothing in a new cluster, and would take ever more memory.
    fn commit(&self) -> LogResult<()> {
        self.log.follow_high_watermark(self.leader_epoch, Offset(i64::MAX))?;
        self.log.expire_producers(i64::MAX);
        Ok(())
    }
}
