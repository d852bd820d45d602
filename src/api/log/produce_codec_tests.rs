//! Tests that the Produce decoder and encoder agree with those of `kafka-protocol`, in every version.

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_response::*;
use kafka_protocol::protocol::Decodable;
use uuid::Uuid;

use super::produce::{SHAPE, VERSIONS};
use super::produce_request::{DecodedProduce, FIRST_FLEXIBLE_VERSION, RequestedPartition, RequestedTopic};
use super::produce_response::ProduceOutcome;
use crate::broker::operations::{Endpoint, ProduceFailure, ProducedPartition};
use crate::config::Address;
use crate::protocol::{ApiError, ErrorCode, Response, shape, text};
use crate::records::RecordError;
use crate::types::{Id, LeaderEpoch, NodeId, Offset};

fn flatten(request: &ProduceRequest) -> DecodedProduce<'_> {
    let topics = request.topic_data.iter().filter(|topic| !topic.partition_data.is_empty());
    let partitions = topics.clone().flat_map(|topic| &topic.partition_data);
    let partitions =
        partitions.map(|data| RequestedPartition { index: data.index, records: data.records.clone() });
    let topics = topics.map(|topic| RequestedTopic {
        name: topic.name.as_str().into(),
        id: Id(topic.topic_id),
        partition_count: topic.partition_data.len(),
    });
    DecodedProduce {
        transactional_id: request.transactional_id.as_ref().map(|id| id.as_str()),
        acks: request.acks,
        timeout_ms: request.timeout_ms,
        topics: topics.collect(),
        partitions: partitions.collect(),
    }
}

#[test]
fn both_decoders_accept_the_same_requests_and_find_the_same_fields() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut refused = 0;
    for version in VERSIONS {
        let is_flexible = version >= FIRST_FLEXIBLE_VERSION;
        for _ in 0..500 {
            let mut bytes = shape::random_body(SHAPE, version, is_flexible, &mut rng);
            // The first round has the valid body, and each later round corrupts one more byte.
            for _ in 0..4 {
                if shape::check(SHAPE, &bytes, version, is_flexible, 1 << 20).is_ok() {
                    let body = Bytes::from(bytes.clone());
                    let expected = ProduceRequest::decode(&mut body.clone(), version).ok();
                    let decoded = DecodedProduce::read(&body, version).ok();
                    assert_eq!(decoded, expected.as_ref().map(flatten), "v{version}: {bytes:?}");
                    refused += usize::from(decoded.is_none());
                }
                let at = rng.usize(..bytes.len());
                bytes[at] = [0, 0x7f, 0xff, rng.u8(..)][rng.usize(..4)];
            }
        }
    }
    assert!(refused > 0);
}

#[test]
fn both_encoders_write_the_same_bytes() {
    let first_id = Uuid::from_u128(1);
    let second_id = Uuid::from_u128(2);
    let topics = [
        RequestedTopic { name: "first".into(), id: Id(first_id), partition_count: 2 },
        RequestedTopic { name: "second".into(), id: Id(second_id), partition_count: 1 },
    ];
    let result = |failure: Option<ProduceFailure>| ProducedPartition {
        failure: failure.map(Box::new),
        base_offset: Offset(70),
        log_append_time_ms: 1234,
        log_start_offset: Offset(5),
    };
    let invalid = ProduceFailure {
        error: ApiError::new(ErrorCode::InvalidRecord, "invalid"),
        record_errors: vec![(3, RecordError::MissingKey)],
        current_leader: None,
    };
    let misdirected = ProduceFailure {
        error: ApiError::new(ErrorCode::NotLeaderOrFollower, "moved"),
        record_errors: Vec::new(),
        current_leader: Some((NodeId(2), LeaderEpoch(9))),
    };
    let results = [result(None), result(Some(invalid)), result(Some(misdirected))];
    let address = Address { host: "two".into(), port: 50_000 };
    let leaders = [Endpoint { node: NodeId(2), address, rack: Some("east".into()), is_fenced: false }];
    let outcome =
        ProduceOutcome { topics: &topics, results: &results, throttle_time_ms: 40, leaders: &leaders };

    for version in VERSIONS {
        let partition =
            |index| PartitionProduceResponse::default().with_index(index).with_log_start_offset(5);
        let failed = |index, code: ErrorCode, message: &str| {
            partition(index)
                .with_base_offset(-1)
                .with_error_code(code.code())
                .with_error_message(Some(text(message)))
        };
        let appended = partition(4).with_base_offset(70).with_log_append_time_ms(1234);
        let record_error = BatchIndexAndErrorMessage::default()
            .with_batch_index(3)
            .with_batch_index_error_message(Some(text(&RecordError::MissingKey.to_string())));
        let invalid = failed(0, ErrorCode::InvalidRecord, "invalid").with_record_errors(vec![record_error]);
        let mut misdirected = failed(8, ErrorCode::NotLeaderOrFollower, "moved");
        let mut expected = ProduceResponse::default().with_throttle_time_ms(40);
        if version >= 10 {
            misdirected.current_leader =
                LeaderIdAndEpoch::default().with_leader_id(2.into()).with_leader_epoch(9);
            let endpoint = NodeEndpoint::default().with_node_id(2.into()).with_host(text("two"));
            expected.node_endpoints.push(endpoint.with_port(50_000).with_rack(Some(text("east"))));
        }
        let topic = |name: &str, id| TopicProduceResponse::default().with_name(text(name)).with_topic_id(id);
        expected.responses = vec![
            topic("first", first_id).with_partition_responses(vec![appended, invalid]),
            topic("second", second_id).with_partition_responses(vec![misdirected]),
        ];
        assert_eq!(
            outcome.encode([4, 0, 8].into_iter(), 77, version).bytes,
            Response::encode(77, &expected, version).unwrap().bytes,
            "v{version}"
        );
    }
}
