//! Tests the transaction APIs over TCP. The transaction coordinator's state machine has its own tests.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::write_txn_markers_request::*;

use super::*;

const ID: &str = "id";
/// A producer id and its epoch.
type Producer = (i64, i16);

fn init_request() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(Some(text(ID))).with_transaction_timeout_ms(60_000)
}

fn with_producer() -> (Broker, Connection, Producer) {
    let (broker, mut connection) = with_topic(&[("segment.ms", "9000000000000")]);
    connection.find_coordinator(1);
    let response = connection.call(4, &init_request());
    (broker, connection, (response.producer_id.0, response.producer_epoch))
}

impl Connection {
    fn add_partitions_to_txn(
        &mut self,
        version: i16,
        (id, epoch): Producer,
        partitions: Vec<i32>,
    ) -> Vec<i16> {
        let topic = AddPartitionsToTxnTopic::default().with_name(text(TOPIC)).with_partitions(partitions);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(ID))
            .with_v3_and_below_topics(vec![topic]);
        let response = self.call(
            version,
            &request.with_v3_and_below_producer_id(id.into()).with_v3_and_below_producer_epoch(epoch),
        );
        response.results_by_topic_v3_and_below[0]
            .results_by_partition
            .iter()
            .map(|it| it.partition_error_code)
            .collect()
    }

    fn produce_transactional(&mut self, version: i16, (id, epoch): Producer, sequence: i32) -> i16 {
        let request = produce_request(-1, vec![(0, batch(0x10, (id, epoch, sequence), &[record(50)]))]);
        self.call(version, &request.with_transactional_id(Some(text(ID)))).responses[0].partition_responses[0]
            .error_code
    }

    fn end_txn(&mut self, version: i16, (id, epoch): Producer, committed: bool) -> EndTxnResponse {
        let request = EndTxnRequest::default().with_transactional_id(text(ID)).with_committed(committed);
        self.call(version, &request.with_producer_id(id.into()).with_producer_epoch(epoch))
    }

    fn list_committed(&mut self, timestamp: i64) -> i64 {
        self.call(9, &list_offsets_request_at(timestamp).with_isolation_level(1)).topics[0].partitions[0]
            .offset
    }
}

#[test]
fn a_bad_id_or_timeout_is_refused() {
    let (_broker, mut connection, _) = with_producer();
    let requests = [
        init_request().with_transactional_id(Some(text(""))),
        init_request().with_transaction_timeout_ms(900_001),
    ];
    assert_eq!(requests.map(|request| connection.call(4, &request).error_code), [42, 50]);
}

#[test]
fn a_fenced_producer_gets_the_code_that_its_version_knows() {
    let (_broker, mut connection, old) = with_producer();
    assert_eq!(
        [
            connection.add_partitions_to_txn(3, old, vec![0, 9]),
            connection.add_partitions_to_txn(3, (old.0 + 1, 0), vec![0])
        ],
        [vec![55, 3], vec![49]]
    );
    connection.call(4, &init_request());
    assert_eq!([1, 2].map(|version| connection.add_partitions_to_txn(version, old, vec![0])), [[47], [90]]);
    assert_eq!([1, 2].map(|version| connection.end_txn(version, old, true).error_code), [47, 90]);
    let recover = init_request().with_producer_id(old.0.into()).with_producer_epoch(old.1);
    assert_eq!([3, 4].map(|version| connection.call(version, &recover).error_code), [47, 90]);
    assert_eq!([11, 12].map(|version| connection.produce_transactional(version, old, 0)), [47; 2]);
}

#[test]
fn read_committed_stops_at_an_open_transaction_and_is_told_of_an_aborted_one() {
    let (_broker, mut connection, producer) = with_producer();
    connection.produce(0, at(&[1])).unwrap();
    assert_eq!(
        (
            connection.add_partitions_to_txn(3, producer, vec![0]),
            connection.produce_transactional(11, producer, 0)
        ),
        (vec![0], 0)
    );
    connection.produce(0, at(&[60])).unwrap();
    let committed = fetch_request(&[(0, 0)]).with_isolation_level(1);
    let response = connection.fetch(&committed).remove(0);
    assert_eq!(
        (response.last_stable_offset, response.high_watermark, spans_of(&response)),
        (1, 3, vec![(0, 1)])
    );
    assert_eq!(
        [connection.list_committed(LATEST), connection.list_committed(50), connection.list_offsets(50).0],
        [1, -1, 1]
    );

    assert_eq!(connection.end_txn(3, producer, false).error_code, 0);
    eventually(|| connection.list_committed(LATEST) == 4);
    let response = connection.fetch(&committed).remove(0);
    assert_eq!(
        spans_of(&response),
        [(0, 1), (1, 2), (2, 3), (3, 4)],
        "the marker takes one offset, and is served"
    );
    assert_eq!(
        response
            .aborted_transactions
            .unwrap()
            .iter()
            .map(|it| (it.producer_id.0, it.first_offset))
            .collect::<Vec<_>>(),
        [(producer.0, 1)]
    );
    assert_eq!(connection.fetch(&fetch_request(&[(0, 0)]))[0].aborted_transactions, None);
}

#[test]
fn a_write_outside_its_transaction_is_refused_and_hangs_nothing() {
    let (_broker, mut connection, producer) = with_producer();
    assert_eq!([10, 11].map(|version| connection.produce_transactional(version, producer, 0)), [48, 120]);
    connection.add_partitions_to_txn(3, producer, vec![0]);
    assert_eq!(connection.produce_transactional(10, producer, 0), 0);
    assert_eq!(connection.produce(0, batch(0, (producer.0, producer.1, 1), &[record(1)])), Err(48));
    connection.end_txn(3, producer, true);
    eventually(|| connection.list_committed(LATEST) == 2);
    assert_eq!(
        (connection.produce_transactional(10, producer, 1), connection.list_offsets(LATEST).0),
        (48, 2)
    );
}

#[test]
fn under_version_2_a_write_adds_its_partition_and_each_end_raises_the_epoch() {
    let (_broker, mut connection, (id, epoch)) = with_producer();
    connection.produce(0, at(&[1])).unwrap();
    assert_eq!([3, 0].map(|sequence| connection.produce_transactional(12, (id, epoch), sequence)), [45, 0]);
    assert_eq!([(); 2].map(|()| connection.end_txn(5, (id, epoch), true).producer_epoch), [epoch + 1; 2]);
    assert_eq!([epoch, epoch + 1].map(|epoch| connection.produce_transactional(12, (id, epoch), 0)), [47, 0]);
}

#[test]
fn a_marker_can_be_sent_again_but_not_by_an_older_coordinator() {
    let (_broker, mut connection, (id, epoch)) = with_producer();
    let codes = [5, 5, 4].map(|coordinator_epoch| {
        let topic = WritableTxnMarkerTopic::default().with_name(text(TOPIC)).with_partition_indexes(vec![0]);
        let marker = WritableTxnMarker::default()
            .with_producer_id(id.into())
            .with_producer_epoch(epoch)
            .with_topics(vec![topic]);
        let request = WriteTxnMarkersRequest::default()
            .with_markers(vec![marker.with_coordinator_epoch(coordinator_epoch)]);
        connection.call(1, &request).markers[0].topics[0].partitions[0].error_code
    });
    assert_eq!(codes, [0, 0, 52]);
}

#[test]
fn an_open_transaction_is_counted_and_its_marker_is_no_lag() {
    let (broker, mut connection, producer) = with_producer();
    assert_eq!(connection.produce_transactional(12, producer, 0), 0);
    assert_eq!(metrics::metric(&broker, "ottla_open_transactions"), Some(1.0));
    assert_eq!(connection.end_txn(5, producer, true).error_code, 0);
    eventually(|| metrics::metric(&broker, "ottla_open_transactions") == Some(0.0));
    connection.commit_offset("group", 1);
    assert_eq!((connection.list_offsets(LATEST).0, metrics::lag(&broker)), (2, Some((0.0, 0.0))));
}
