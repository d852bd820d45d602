//! Looking up offsets in the partitions that this broker leads: by position, by timestamp, and by leader
//! epoch.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::broker::context::RequestContext;
use crate::broker::decompression::Decompression;
use crate::broker::required_acls::{END_OFFSET_FOR_EPOCH, LIST_OFFSETS};
use crate::broker::tiering::{TimestampQuery, search_by_timestamp};
use crate::protocol::ErrorCode;
use crate::replication::{PartitionView, log_error_code};
use crate::storage::TimestampAndOffset;
use crate::types::{Isolation, LeaderEpoch, Offset};

/// Which offset of a partition is wanted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OffsetQuery {
    /// The high watermark, or the last stable offset under `read_committed`.
    Latest,
    /// The log start offset.
    Earliest,
    /// The first offset on this broker's disk.
    EarliestLocal,
    /// The last offset that has been uploaded to tiered storage.
    LatestTiered,
    /// The first offset of a tiered partition that has not been uploaded.
    EarliestPendingUpload,
    /// The record with the highest timestamp.
    MaxTimestamp,
    /// The first record whose timestamp is at least this.
    Timestamp(i64),
}

/// A topic whose offsets the principal may list.
pub struct TopicOffsets<'a> {
    topic: &'a str,
    view: Arc<PartitionView>,
    decompression: &'a Decompression,
}

/// A topic whose leader epochs the principal may look up.
pub struct TopicEpochs<'a> {
    topic: &'a str,
    view: Arc<PartitionView>,
    replica_fetch_wait: Duration,
}

impl RequestContext {
    /// Checks that the principal may describe `topic`. [`TopicOffsets::find`] then does the lookups.
    pub fn topic_offsets<'a>(&'a self, topic: &'a str) -> Result<TopicOffsets<'a>, ErrorCode> {
        let (server, [describe]) = self.begin(LIST_OFFSETS);
        self.authorize(describe, topic)?;
        Ok(TopicOffsets { topic, view: server.view(), decompression: &server.decompression })
    }

    /// How long a lookup by timestamp waits for tiered storage by default. `None` if this broker has no store.
    pub fn store_lookup_timeout(&self) -> Option<Duration> {
        let (server, [_]) = self.begin(LIST_OFFSETS);
        server.tiering.as_ref().map(|tiering| tiering.reader.config().list_offsets_timeout)
    }

    /// Checks that the principal may describe `topic`, or has ClusterAction.
    /// [`TopicEpochs::end_offset_for_epoch`] then does the lookups.
    pub fn topic_epochs<'a>(&self, topic: &'a str) -> Result<TopicEpochs<'a>, ErrorCode> {
        let (server, [describe, cluster_action]) = self.begin(END_OFFSET_FOR_EPOCH);
        if !self.is_authorized_on_cluster(cluster_action) {
            self.authorize(describe, topic)?;
        }
        Ok(TopicEpochs {
            topic,
            view: server.view(),
            replica_fetch_wait: server.config.broker.replica_fetch_wait,
        })
    }
}

impl TopicOffsets<'_> {
    /// Finds an offset in partition `index`. Returns `None` if no record that the consumer may see matches.
    /// `current_leader_epoch` is the epoch that the client believes to be current, or -1.
    ///
    /// With [`Isolation::Replica`], a follower responds too, and the whole log is searched. A search that
    /// needs tiered storage fails at `store_deadline`.
    pub async fn find(
        &self,
        index: i32,
        spec: OffsetQuery,
        current_leader_epoch: LeaderEpoch,
        isolation: Isolation,
        store_deadline: Instant,
    ) -> Result<Option<TimestampAndOffset>, ErrorCode> {
        let is_for_any_replica = isolation == Isolation::Replica;
        let (partition, leader_epoch) = if is_for_any_replica {
            let partition = self.view.local_partition(self.topic, index)?;
            (partition, partition.check_replica_epoch(current_leader_epoch)?)
        } else {
            let partition = self.view.leader_partition(self.topic, index)?;
            let leader_epoch = partition.check_leader_epoch(current_leader_epoch)?;
            partition.await_sync_if_sole_isr_member().await?;
            (partition, leader_epoch)
        };
        let offsets = partition.offsets().map_err(|error| log_error_code(&error))?;
        let visible_end = offsets.visible_end_offset(isolation);
        // A new leader's high watermark may be lower than the last leader's was. Until it has caught up, the
        // leader gives no result that a later request could contradict (KIP-207).
        let caught_up = if is_for_any_replica || partition.is_high_watermark_current(offsets) {
            Ok(())
        } else {
            Err(ErrorCode::OffsetNotAvailable)
        };
        let at = |offset: Offset| {
            let leader_epoch = partition.leader_epoch_at(offset).unwrap_or(LeaderEpoch::NONE);
            TimestampAndOffset { offset, timestamp: -1, leader_epoch }
        };
        let search = |query| search_by_timestamp(partition, self.decompression, query, store_deadline);
        let found = match spec {
            OffsetQuery::Latest => {
                return caught_up
                    .map(|()| Some(TimestampAndOffset { offset: visible_end, timestamp: -1, leader_epoch }));
            }
            OffsetQuery::Earliest => return Ok(Some(at(offsets.log_start_offset))),
            OffsetQuery::EarliestLocal => return Ok(Some(at(offsets.local_log_start_offset))),
            OffsetQuery::LatestTiered => partition
                .tiered_log()
                .filter(|log| log.end_offset > Offset(0))
                .map(|log| at(log.end_offset + -1)),
            OffsetQuery::EarliestPendingUpload => {
                partition.tiered_log().map(|log| at(log.end_offset.max(offsets.log_start_offset)))
            }
            OffsetQuery::MaxTimestamp => search(TimestampQuery::Largest).await?,
            OffsetQuery::Timestamp(timestamp) => search(TimestampQuery::AtLeast(timestamp)).await?,
        };
        let found = found.filter(|found| found.offset < visible_end);
        if found.is_some() { Ok(found) } else { caught_up.map(|()| None) }
    }
}

impl TopicEpochs<'_> {
    /// The highest leader epoch of partition `index` that is not above `epoch`, and the offset at which it
    /// ends. With it a consumer checks that the log was not truncated behind its position (KIP-320).
    pub fn end_offset_for_epoch(
        &self,
        index: i32,
        epoch: LeaderEpoch,
        current_leader_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ErrorCode> {
        let partition = self.view.leader_partition(self.topic, index)?;
        // A client that knows a later epoch than this leader may have it from this leader's successor, so
        // check that this broker has not been replaced.
        if epoch > partition.check_leader_epoch(current_leader_epoch)? {
            partition.check_still_leader(self.replica_fetch_wait)?;
        }
        Ok(partition.end_offset_for_epoch(epoch))
    }
}
