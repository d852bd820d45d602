//! Records arrive as they were sent: their keys, headers, nulls and timestamps in every codec, and their
//! order within a partition.

use std::collections::HashMap;

use rdkafka::message::{Header, Headers, OwnedHeaders, Timestamp};

use super::*;

#[test]
fn keys_headers_nulls_and_timestamps_arrive_intact_in_each_codec() {
    let long = "compressible ".repeat(500);
    let parts = [None, Some(""), Some(&*long)];
    let sent: Vec<_> = (1_700_000_000_000..)
        .step_by(7)
        .zip(parts.iter().flat_map(|key| parts.map(|value| (*key, value))))
        .collect();
    let headers = [("same", Some("1")), ("same", None), ("", Some(""))];
    for (code, codec) in ["none", "gzip", "snappy", "lz4", "zstd"].into_iter().enumerate() {
        let mut server = Server::start(&[]);
        let producer = server.producer(&[
            ("compression.type", codec),
            ("batch.num.messages", "9"),
            ("linger.ms", "60000"),
        ]);
        for (timestamp, (key, value)) in &sent {
            let headers = headers
                .iter()
                .fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value: *value }));
            let record =
                BaseRecord::<str, str>::to(TOPIC).partition(0).timestamp(*timestamp).headers(headers);
            producer.send(BaseRecord { key: *key, payload: *value, ..record }).unwrap();
        }
        acknowledged(&producer);
        server.restart(Signal::KILL);

        let segment =
            std::fs::read(server.dir.path().join("ottla-data/topic-0/00000000000000000000.log")).unwrap();
        assert_eq!(usize::from(segment[22] & 7), code, "the batch is stored in {codec}");
        let read = server.read_all();
        assert_eq!(read.len(), sent.len());
        for (message, (timestamp, (key, value))) in read.iter().zip(&sent) {
            assert_eq!(
                (message.key(), message.payload()),
                (key.map(str::as_bytes), value.map(str::as_bytes))
            );
            assert_eq!(message.timestamp(), Timestamp::CreateTime(*timestamp));
            let read_headers = message.headers().unwrap().iter().map(|header| (header.key, header.value));
            assert!(read_headers.eq(headers.map(|(key, value)| (key, value.map(str::as_bytes)))));
        }
    }
}

#[test]
fn a_key_keeps_to_one_partition_and_each_partition_keeps_its_order() {
    let mut server = Server::start(&[]);
    for (acks, numbers) in [("all", 0..1000), ("1", 1000..2000), ("0", 2000..3000)] {
        let producer = server.producer(&[("acks", acks), ("batch.num.messages", "20")]);
        for number in numbers.clone() {
            let key = format!("key {}", number % 25);
            let payload = number.to_string();
            let record = BaseRecord::to(TOPIC).key(&key).payload(&payload);
            producer.send(if number % 25 == 0 { record.partition(3) } else { record }).unwrap();
        }
        acknowledged(&producer);
        retry(|| (server.read_all().len() == numbers.end).then_some(()));
        server.restart(Signal::TERM);
    }
    let mut by_key = HashMap::<_, Vec<_>>::new();
    let read = server.read_all();
    read.iter().for_each(|message| {
        by_key.entry(message.key().unwrap()).or_default().push((message.partition(), number(message)))
    });
    for records in by_key.values() {
        let (partition, first) = records[0];
        assert_eq!(*records, (first..3000).step_by(25).map(|number| (partition, number)).collect::<Vec<_>>());
    }
    assert_eq!(by_key[&b"key 0"[..]][0].0, 3);
    assert_eq!(read.iter().map(Message::partition).collect::<BTreeSet<_>>().len(), PARTITIONS as usize);
}
