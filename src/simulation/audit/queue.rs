//! Checks the share group: no record is lost, none comes back once it is finished, and none has two holders.

use std::collections::{BTreeMap, BTreeSet};

use super::BROKEN_GUARANTEE;
use super::replica::RecordsByOffset;
use crate::share::AcknowledgeType;
use crate::simulation::history::{History, QueueAcknowledgement, QueueDelivery};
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
///
/// As in Kafka, a late acknowledgement of a record that has been finished meanwhile may succeed, and changes nothing.
/// So a confirmation proves that the worker held the record only if nothing else can have finished it.
fn check_deliveries(deliveries: &[&QueueDelivery], has_letter: bool, progress: &mut Progress) {
    progress.count("a share group delivered a record again", deliveries.len() - 1);
    for (position, held) in deliveries.iter().enumerate() {
        let QueueAcknowledgement { kind, sent_at, confirmed_at } = held.acknowledgement;
        progress.count("a worker's acknowledgement failed", confirmed_at.is_none().into());
        let Some(confirmed_at) = confirmed_at else { continue };
        let others =
            || deliveries.iter().enumerate().filter(|(at, _)| *at != position).map(|(_, other)| other);
        for later in others().filter(|other| other.requested_at > confirmed_at) {
            assert!(
                kind == AcknowledgeType::Release && later.delivery_count > held.delivery_count,
                "{BROKEN_GUARANTEE}: an acknowledgement was forgotten: {held:?}, {later:?}"
            );
        }

        let finishes =
            |it: &QueueAcknowledgement| it.kind != AcknowledgeType::Release && it.sent_at <= confirmed_at;
        if !APPEND_ONLY_TOPICS.contains(&held.partition.topic)
            || others().any(|it| finishes(&it.acknowledgement))
        {
            continue;
        }
        assert!(
            has_letter || kind != AcknowledgeType::Reject,
            "{BROKEN_GUARANTEE}: {held:?} has no dead letter"
        );
        // A record that has had its last delivery is finished too.
        for other in others().filter(|_| !has_letter) {
            assert!(
                other.requested_at <= held.received_at || other.received_at >= sent_at,
                "{BROKEN_GUARANTEE}: two workers held one record: {held:?}, {other:?}"
            );
        }
    }
}
