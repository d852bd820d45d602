//! Administering the logs on this broker: deleting old records, and describing their producers.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::partition_audit::PartitionChanges;
use super::topic_ref::PartitionRef;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{DELETE_RECORDS, DESCRIBE_PRODUCERS};
use crate::config::is_internal_topic;
use crate::controller::{AlterTieredLogs, TieredLogChange, TieredLogEdit};
use crate::protocol::ErrorCode;
use crate::replication::{Partition, log_error_code};
use crate::storage::ProducerStateEntry;
use crate::types::{Offset, ProducerId, TopicName};

/// Followers learn of a new log start offset from their next fetch, and report it in the fetch after that.
const LOW_WATERMARK_POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A request's timeout is meant for the followers, so even one of 0 leaves the controller this long.
const MIN_CONTROLLER_WAIT: Duration = Duration::from_millis(500);

impl RequestContext {
    /// Deletes each partition's records below the given offset, or below the high watermark for -1 (KIP-107).
    /// Returns each partition's new low watermark, in order, once it is durable on every replica in the ISR.
    pub async fn delete_records(
        &self,
        partitions: &[(PartitionRef<'_>, Offset)],
        timeout: Duration,
    ) -> Vec<Result<Offset, ErrorCode>> {
        let (server, [delete]) = self.begin(DELETE_RECORDS);
        let deadline = Instant::now() + timeout;
        let mut checked = Vec::with_capacity(partitions.len());
        let mut tiered_changes = Vec::new();
        for (PartitionRef { topic, index }, before) in partitions {
            let check = async {
                self.authorize(delete, topic)?;
                let partition = server.view().leader_partition(topic, *index)?.clone();
                check_deletable(&partition, *before)?;
                let old_log_start_offset = partition.offsets().ok().map(|offsets| offsets.log_start_offset);
                let mut before = Some(*before).filter(|offset| offset.0 >= 0);
                if partition.tiered_log().is_some() {
                    before = Some(plan_tiered_deletion(&partition, before, &mut tiered_changes).await?);
                }
                Ok((partition, before, old_log_start_offset))
            };
            checked.push(check.await);
        }
        let mut uncommitted = ErrorCode::NotLeaderOrFollower;
        if !tiered_changes.is_empty() {
            let request = AlterTieredLogs { node: server.config.broker.node_id, changes: tiered_changes };
            let deadline = deadline.max(Instant::now() + MIN_CONTROLLER_WAIT);
            if tokio::time::timeout_at(deadline, server.membership.commit(request)).await.is_err() {
                uncommitted = ErrorCode::RequestTimedOut;
            }
        }
        let mut deletions = Vec::with_capacity(partitions.len());
        let mut changes = PartitionChanges::new("DeleteRecords");
        for ((PartitionRef { topic, index }, before), checked) in partitions.iter().zip(checked) {
            let old_log_start_offset = checked.as_ref().ok().and_then(|(.., offset)| *offset);
            let deleted = async {
                let (partition, before, _) = checked?;
                if partition.tiered_log().is_some_and(|log| before.is_none_or(|it| log.start_offset < it)) {
                    return Err(uncommitted);
                }
                let log_start_offset = partition.delete_records(before).await?;
                Ok((partition, log_start_offset))
            };
            let deleted: Result<_, ErrorCode> = deleted.await;
            let offset = deleted.as_ref().map_or(*before, |(_, log_start_offset)| *log_start_offset);
            // Kafka Streams repeats its request whether or not there is anything new to delete.
            if deleted.is_err() || old_log_start_offset != Some(offset) {
                changes.add(topic, format_args!("partition {index} before offset {offset}"), &deleted);
            }
            deletions.push(deleted);
        }
        // The records are gone from here on, even if the wait for the followers times out.
        changes.audit(self);
        // Wait only now, so that the followers of all partitions catch up at the same time.
        let mut results = Vec::with_capacity(deletions.len());
        for deletion in deletions {
            results.push(match deletion {
                Ok((partition, offset)) => self.await_low_watermark(&partition, offset, deadline).await,
                Err(code) => Err(code),
            });
        }
        results
    }

    /// Waits until the partition's low watermark has reached `offset`, and returns that offset.
    async fn await_low_watermark(
        &self,
        partition: &Arc<Partition>,
        offset: Offset,
        deadline: Instant,
    ) -> Result<Offset, ErrorCode> {
        while partition.low_watermark()? < offset {
            if Instant::now() >= deadline || self.client.stop_waiting.is_raised() {
                return Err(ErrorCode::RequestTimedOut);
            }
            tokio::time::sleep(LOW_WATERMARK_POLL_INTERVAL).await;
        }
        Ok(offset)
    }

    /// The producers that this broker's replica of a partition remembers, whether it leads or follows
    /// (KIP-664).
    pub fn describe_producers(
        &self,
        partition: PartitionRef<'_>,
    ) -> Result<Vec<(ProducerId, ProducerStateEntry)>, ErrorCode> {
        let (server, [read]) = self.begin(DESCRIBE_PRODUCERS);
        TopicName::new(partition.topic).map_err(|_| ErrorCode::InvalidTopicException)?;
        self.authorize(read, partition.topic)?;
        Ok(server.view().local_partition(partition.topic, partition.index)?.producers())
    }
}

/// Adds to `changes` what raises a tiered partition's log start offset in the metadata to `before`, or to the high
/// watermark if that is `None`. Returns that offset. The leader deletes the objects later.
async fn plan_tiered_deletion(
    partition: &Arc<Partition>,
    before: Option<Offset>,
    changes: &mut Vec<TieredLogChange>,
) -> Result<Offset, ErrorCode> {
    partition.await_sync_if_sole_isr_member().await?;
    let leader_epoch = partition.leader_epoch()?;
    let high_watermark = partition.offsets().map_err(|error| log_error_code(&error))?.high_watermark;
    let offset = Some(before.unwrap_or(high_watermark))
        .filter(|it| *it <= high_watermark)
        .ok_or(ErrorCode::OffsetOutOfRange)?;
    if partition.tiered_log().is_some_and(|log| log.start_offset < offset) {
        let edit = TieredLogEdit::RaiseStart(offset);
        changes.push(TieredLogChange {
            partition: (partition.topic_id, partition.name.partition),
            leader_epoch,
            edit,
        });
    }
    Ok(offset)
}

fn check_deletable(partition: &Partition, before: Offset) -> Result<(), ErrorCode> {
    let policy = partition.config().cleanup_policy;
    if is_internal_topic(&partition.name.topic) {
        Err(ErrorCode::InvalidTopicException)
    } else if policy.compact && !policy.delete {
        Err(ErrorCode::PolicyViolation)
    } else if before.0 < -1 {
        Err(ErrorCode::OffsetOutOfRange)
    } else {
        Ok(())
    }
}
