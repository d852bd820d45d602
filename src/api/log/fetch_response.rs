//! Encodes a Fetch response by hand, so that records can stay in their files until they are sent.

use std::collections::BTreeSet;

use super::fetch::Answer;
use super::fetch_session::{TopicKey, Wanted};
use crate::api::call::Call;
use crate::platform::FileSlice;
use crate::protocol::wire::{Writer, encode};
use crate::protocol::{ErrorCode, PURGES_TAG, Response};

pub(super) fn write(
    call: &Call,
    error_code: i16,
    session_id: i32,
    answers: Vec<(&Wanted, Answer)>,
) -> Response {
    let errors = answers.iter().filter_map(|(_, answer)| Some(answer.error?.code()));
    call.count_errors(&errors.chain((error_code != 0).then_some(error_code)).collect::<Vec<_>>()[..]);
    let (version, flexible) = (call.version(), call.version() >= 12);
    let mut response = Response::begin(call.header.correlation_id, flexible);
    let (writer, slices) = (&mut Writer::new(&mut response.bytes, flexible), &mut response.slices);
    writer.i32(call.throttle_time_ms());
    if version >= 7 {
        writer.i16(error_code).i32(session_id);
    }
    let topics: Vec<_> = answers.chunk_by(|(a, _), (b, _)| a.topic == b.topic).collect();
    writer.structs(topics, |writer, answers| {
        match &answers[0].0.topic {
            TopicKey::Name(name) => writer.str(name),
            TopicKey::Id(id) => writer.id(*id),
        };
        writer.array(answers, |writer, (wanted, answer)| {
            write_partition(call, writer.i32(wanted.index), answer, slices)
        })
    });
    let leaders: BTreeSet<_> = answers.iter().filter_map(|(_, answer)| Some(answer.leader?.0)).collect();
    let endpoints = (version >= 16 && !leaders.is_empty()).then(|| {
        let endpoints: Vec<_> =
            leaders.into_iter().filter_map(|node| call.endpoint(&call.replicas.view(), node)).collect();
        encode(true, |writer| {
            writer.structs(endpoints, |writer, it| {
                writer.i32(it.id.0).str(&it.host).i32(it.port).nullable_str(it.rack.as_deref())
            });
        })
    });
    writer.tags(&[(0, endpoints.as_deref())]);
    response.finish()
}

fn write_partition<'w, 'a>(
    call: &Call,
    writer: &'w mut Writer<'a>,
    answer: &Answer,
    slices: &mut Vec<(usize, FileSlice)>,
) -> &'w mut Writer<'a> {
    let version = call.version();
    writer.i16(match answer.error {
        None => 0,
        Some(ErrorCode::KafkaStorageError) if version <= 5 => ErrorCode::NotLeaderOrFollower.code(),
        Some(code) => code.code(),
    });
    let offsets = answer
        .bounds
        .map_or([-1; 3], |bounds| [bounds.high_watermark.0, bounds.last_stable.0, bounds.start.0]);
    offsets[..if version >= 5 { 3 } else { 2 }]
        .iter()
        .fold(&mut *writer, |writer, offset| writer.i64(*offset));
    match &answer.aborted {
        Some(aborted) => writer.structs(aborted, |writer, aborted| {
            writer.i64(aborted.producer_id.0).i64(aborted.first_offset.0)
        }),
        None => writer.length(None),
    };
    if version >= 11 {
        // No preferred read replica.
        writer.i32(-1);
    }
    // Never null, which librdkafka cannot parse.
    writer.length(Some(answer.record_bytes()));
    slices.extend(answer.records.clone().map(|slice| (writer.position(), slice)));
    let diverging = answer
        .diverging
        .map(|(epoch, end)| encode(true, |writer| _ = writer.i32(epoch.0).i64(end.0).tags(&[])));
    let leader = answer.leader.filter(|_| version >= 16);
    let leader =
        leader.map(|(node, epoch)| encode(true, |writer| _ = writer.i32(node.0).i32(epoch.0).tags(&[])));
    let purges =
        answer.purges.map(|it| encode(true, |writer| _ = writer.i64(it.end.0).u64(it.count).tags(&[])));
    writer.tags(&[(0, diverging.as_deref()), (1, leader.as_deref()), (PURGES_TAG, purges.as_deref())])
}
