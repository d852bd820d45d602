//! Times a scrape of 10,000 partitions that all have lag, and a producer's requests beside it.
//! `docs/performance.md` describes the method.

#[path = "../tests/support/http.rs"]
mod http;
#[path = "../tests/support/wire.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod wire;

use std::time::{Duration, Instant, SystemTime};

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FindCoordinatorRequest, OffsetCommitRequest, ProduceRequest};
use ottla::Broker;
use wire::{Connection, batch, text};

const TOPICS: usize = 100;
const PARTITIONS: i32 = 100;
const SCRAPES: usize = 20;

fn main() {
    let topics: Vec<_> = (0..TOPICS).map(|number| format!("topic-{number}")).collect();
    let declared: Vec<_> = topics.iter().map(|name| format!("{name}:{PARTITIONS}")).collect();
    let builder =
        Broker::builder().set("log.durability", "buffered").set("create.topics", &declared.join(","));
    let broker = builder.start().unwrap();
    while !http::get(broker.http_address(), "/readyz").starts_with("HTTP/1.0 200") {
        std::thread::sleep(Duration::from_millis(10));
    }
    let mut connection = Connection::open(broker.address()).unwrap();
    connection.call(3, &FindCoordinatorRequest::default().with_key(text("group")));
    for topic in &topics {
        produce(&mut connection, topic, PARTITIONS);
        commit_start(&mut connection, topic);
    }

    let scrape = || {
        let began = Instant::now();
        let page = http::get(broker.http_address(), "/metrics");
        let took = began.elapsed();
        assert_eq!(page.matches("\nottla_consumer_lag_seconds{").count(), TOPICS * PARTITIONS as usize);
        took
    };
    report("First scrape", vec![scrape()]);
    report("Scrape", (0..SCRAPES).map(|_| scrape()).collect());
    let mut produce_once = || {
        let began = Instant::now();
        produce(&mut connection, &topics[0], 1);
        began.elapsed()
    };
    report("Produce, with no scrape", (0..20_000).map(|_| produce_once()).collect());
    std::thread::scope(|scope| {
        let scraping = scope.spawn(|| (0..SCRAPES).map(|_| scrape()).collect());
        let during = std::iter::from_fn(|| (!scraping.is_finished()).then(&mut produce_once));
        report("Produce, during scrapes", during.collect());
        report("Scrape, during produces", scraping.join().unwrap());
    });
}

/// Produces one batch of 16 kB to each of the topic's first `partitions` partitions.
fn produce(connection: &mut Connection, topic: &str, partitions: i32) {
    let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let records = bytes::Bytes::from(batch(0, (-1, -1, -1), &[(now_ms, None, Some(&[0; 1000][..])); 16]));
    let data = |index| PartitionProduceData::default().with_index(index).with_records(Some(records.clone()));
    let topic = TopicProduceData::default()
        .with_name(text(topic))
        .with_partition_data((0..partitions).map(data).collect());
    let response = connection.call(9, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic]));
    assert!(response.responses[0].partition_responses.iter().all(|it| it.error_code == 0));
}

/// Commits offset 0 in every partition, so that the group has lag in all of them.
fn commit_start(connection: &mut Connection, topic: &str) {
    let partitions =
        (0..PARTITIONS).map(|index| OffsetCommitRequestPartition::default().with_partition_index(index));
    let topic =
        OffsetCommitRequestTopic::default().with_name(text(topic)).with_partitions(partitions.collect());
    let request = OffsetCommitRequest::default().with_group_id(text("group")).with_topics(vec![topic]);
    assert!(connection.call(8, &request).topics[0].partitions.iter().all(|it| it.error_code == 0));
}

fn report(what: &str, mut times: Vec<Duration>) {
    times.sort();
    let ms = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    println!("{what}: median {:.2} ms, 99th percentile {:.2} ms, worst {:.2} ms", ms(0.5), ms(0.99), ms(1.0));
}
