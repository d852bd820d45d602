//! Encodes a Fetch response by hand, so that its records can stay in their segment files until they are sent.
//!
//! The `kafka-protocol` encoder would need the records in memory. Here the frame holds everything else, and a
//! list of file slices says where the records belong in it.

use std::collections::BTreeSet;

use crate::api::call::Call;
use crate::broker::operations::FetchOutcome;
use crate::platform::FileSlice;
use crate::protocol::wire::{Writer, encode};
use crate::protocol::{ApiResult, DOWNLOADS_TAG, ErrorCode, PURGES_TAG, Response};
use crate::replication::{PartitionFetchResult, TopicKey};

/// Encodes the result of a fetch in the request's version, and counts its error codes. An `Err` is a fetch
/// session error.
pub(super) fn encode_response(
    call: &Call,
    outcome: Result<FetchOutcome, ErrorCode>,
    marks_downloads: bool,
) -> Response {
    let error_code = outcome.code();
    let session_id = outcome.as_ref().map_or(0, |outcome| outcome.session_id);
    let partitions: Vec<_> = outcome.iter().flat_map(FetchOutcome::partitions).collect();
    let errors = partitions.iter().filter_map(|(_, fetched)| Some(fetched.error?.code()));
    call.count_errors(&errors.chain((error_code != 0).then_some(error_code)).collect::<Vec<_>>()[..]);

    let is_flexible = call.version >= 12;
    let mut response = Response::begin(call.correlation_id, is_flexible);
    let writer = &mut Writer::new(&mut response.bytes, is_flexible);
    writer.i32(call.context.throttle_time_ms());
    if call.version >= 7 {
        writer.i16(error_code).i32(session_id);
    }
    let topics: Vec<_> = partitions.chunk_by(|(a, _), (b, _)| a.topic == b.topic).collect();
    writer.structs(topics, |writer, partitions| {
        match &partitions[0].0.topic {
            TopicKey::Name(name) => writer.str(name),
            TopicKey::Id(id) => writer.id(*id),
        };
        writer.array(partitions, |writer, (requested, fetched)| {
            write_partition(
                call.version,
                writer.i32(requested.index),
                fetched,
                marks_downloads,
                &mut response.slices,
            )
        })
    });
    // The `node_endpoints` tag has the address of each leader that a partition's error names (KIP-951).
    let leaders: BTreeSet<_> =
        partitions.iter().filter_map(|(_, fetched)| Some(fetched.current_leader?.0)).collect();
    let endpoints = (call.version >= 16 && !leaders.is_empty()).then(|| {
        let cluster = call.context.describe_cluster();
        let brokers: Vec<_> = leaders.into_iter().filter_map(|node| cluster.broker(node)).collect();
        encode(true, |writer| {
            writer.structs(brokers, |writer, broker| {
                writer.i32(broker.node.0).str(&broker.address.host).i32(broker.address.port.into());
                writer.nullable_str(broker.rack.as_deref())
            });
        })
    });
    writer.tags(&[(0, endpoints.as_deref())]);
    response.finish()
}

/// Writes what follows a partition's index. Its records are not copied: `slices` is told where in the frame
/// they belong.
fn write_partition<'w, 'a>(
    version: i16,
    writer: &'w mut Writer<'a>,
    fetched: &PartitionFetchResult,
    marks_downloads: bool,
    slices: &mut Vec<(usize, FileSlice)>,
) -> &'w mut Writer<'a> {
    writer.i16(match fetched.error {
        None => 0,
        // A client before v6 does not know KAFKA_STORAGE_ERROR, and is told to look for another leader
        // instead.
        Some(ErrorCode::KafkaStorageError) if version <= 5 => ErrorCode::NotLeaderOrFollower.code(),
        Some(code) => code.code(),
    });
    writer.i64(fetched.offsets.map_or(-1, |offsets| offsets.high_watermark.0));
    writer.i64(fetched.offsets.map_or(-1, |offsets| offsets.last_stable_offset.0));
    if version >= 5 {
        writer.i64(fetched.offsets.map_or(-1, |offsets| offsets.log_start_offset.0));
    }
    match &fetched.aborted_transactions {
        Some(aborted) => writer.structs(aborted, |writer, aborted| {
            writer.i64(aborted.producer_id.0).i64(aborted.first_offset.0)
        }),
        None => writer.length(None),
    };
    if version >= 11 {
        writer.i32(fetched.preferred_read_replica.map_or(-1, |node| node.0));
    }
    // The records field is empty rather than null if there are no records, because librdkafka cannot parse a
    // null.
    writer.length(Some(fetched.record_bytes()));
    slices.extend(fetched.records.clone().map(|slice| (writer.position(), slice)));
    // The tagged fields are Kafka's `diverging_epoch` and `current_leader`, and a field of our own that tells
    // a follower how far compaction has purged tombstones.
    let diverging = fetched.diverging_epoch.map(|(epoch, end_offset)| {
        encode(true, |writer| _ = writer.i32(epoch.0).i64(end_offset.0).tags(&[]))
    });
    let leader = fetched.current_leader.filter(|_| version >= 16);
    let leader =
        leader.map(|(node, epoch)| encode(true, |writer| _ = writer.i32(node.0).i32(epoch.0).tags(&[])));
    let purges = fetched
        .purges
        .map(|purges| encode(true, |writer| _ = writer.i64(purges.purged_to.0).u64(purges.count).tags(&[])));
    let download = (marks_downloads && fetched.download.is_some()).then_some(&[][..]);
    writer.tags(&[
        (0, diverging.as_deref()),
        (1, leader.as_deref()),
        (PURGES_TAG, purges.as_deref()),
        (DOWNLOADS_TAG, download),
    ])
}
