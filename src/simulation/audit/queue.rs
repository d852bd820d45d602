//! Checks the share group: no record is lost, none comes back once it is finished, and none has two holders.

use std::collections::{BTreeMap, BTreeSet};

use super::BROKEN_GUARANTEE;
use super::replica::RecordsByOffset;
use crate::share::AcknowledgeType;
use crate::simulation::history::{History, QueueDelivery};
use crate::simulation::progress::Progress;
use crate::simulation::topics::{APPEND_ONLY_TOPICS, PartitionId, QUEUE_PARTITIONS};

/// `letters` is the dead-letter topic's log.
pub(super) fn check_queue(
    committed: &BTreeMap<PartitionId, RecordsByOffset>,
    letters: &RecordsByOffset,
    history: &History,
    progress: &mut Progress,
) {
    let origins: BTreeSet<_> = letters.values().filter_map(|letter| letter.dead_letter_for.clone()).collect();
    progress.count("a share group wrote a dead letter", origins.len());
    let mut by_record = BTreeMap::<_, Vec<_>>::new();
    for delivery in &history.queue_deliveries {
        by_record.entry((delivery.partition, delivery.offset)).or_default().push(delivery);
    }
    for ((partition, offset), deliveries) in &by_record {
        let has_letter = origins.contains(&format!("{partition}-{offset}"));
        check_deliveries(deliveries, has_letter, progress);
        // Compaction or retention may have removed a record before the audit saw it.
        let known = committed[partition].get(offset);
        for record in deliveries.iter().filter_map(|delivery| delivery.record.as_ref()) {
            assert!(
                known.map_or(!APPEND_ONLY_TOPICS.contains(&partition.topic), |known| known == record),
                "{BROKEN_GUARANTEE}: a worker got {record:?} of {partition}, which was not committed"
            );
        }
    }
    for partition in QUEUE_PARTITIONS.iter().filter(|it| APPEND_ONLY_TOPICS.contains(&it.topic)) {
        for offset in committed[partition].values().filter(|it| it.marker.is_none()).map(|it| it.offset) {
            let deliveries = by_record.get(&(*partition, offset)).map(Vec::as_slice).unwrap_or_default();
            let mut sent = deliveries.iter().map(|delivery| delivery.acknowledgement);
            assert!(
                sent.any(|it| it.kind == AcknowledgeType::Accept)
                    || origins.contains(&format!("{partition}-{offset}")),
                "{BROKEN_GUARANTEE}: {partition} at {offset} is neither accepted nor a dead letter: {deliveries:?}"
            );
        }
    }
}

/// Checks all the deliveries of one record against each acknowledgement that the broker has confirmed.
fn check_deliveries(deliveries: &[&QueueDelivery], has_letter: bool, progress: &mut Progress) {
    progress.count("a share group delivered a record again", deliveries.len() - 1);
    for (position, held) in deliveries.iter().enumerate() {
        let acknowledgement = held.acknowledgement;
        progress.count("a worker's acknowledgement failed", acknowledgement.confirmed_at.is_none().into());
        let Some(confirmed_at) = acknowledgement.confirmed_at else { continue };
        let is_finished = acknowledgement.kind != AcknowledgeType::Release;
        for other in deliveries.iter().enumerate().filter(|(at, _)| *at != position).map(|(_, other)| other) {
            // The other delivery was made at some moment between its request and its response.
            if other.requested_at <= held.received_at {
                continue;
            }
            assert!(
                !is_finished,
                "{BROKEN_GUARANTEE}: a finished record was delivered again: {held:?}, {other:?}"
            );
            assert!(
                other.received_at >= acknowledgement.sent_at,
                "{BROKEN_GUARANTEE}: two workers held one record: {held:?}, {other:?}"
            );
            assert!(
                other.requested_at <= confirmed_at || other.delivery_count > held.delivery_count,
                "{BROKEN_GUARANTEE}: a release was not counted: {held:?}, {other:?}"
            );
        }
        match acknowledgement.kind {
            AcknowledgeType::Accept => assert!(!has_letter, "{BROKEN_GUARANTEE}: {held:?} has a dead letter"),
            AcknowledgeType::Reject => assert!(has_letter, "{BROKEN_GUARANTEE}: {held:?} has no dead letter"),
            _ => {}
        }
    }
    let confirmed = deliveries.iter().map(|it| it.acknowledgement).filter(|it| it.confirmed_at.is_some());
    let endings = confirmed.filter(|it| it.kind != AcknowledgeType::Release).count();
    assert!(endings <= 1, "{BROKEN_GUARANTEE}: a record was finished twice: {deliveries:?}");
}
