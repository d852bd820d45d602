//! Tests ottla's delivery guarantees as an application sees them through librdkafka. This file holds the
//! broker process and the client helpers that the tests share.

mod crash;
mod delivery;
mod groups;
#[path = "../../tests/support/process.rs"]
mod process;
mod records;

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use process::{Process, ottla};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::message::OwnedMessage;
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, TopicPartitionList};
use rustix::process::Signal;

const TOPIC: &str = "topic";
const PARTITIONS: i32 = 4;
const TIMEOUT: Duration = Duration::from_secs(90);

/// The `ottla` program, on a port and in a directory that outlast a restart.
struct Server {
    address: String,
    settings: Vec<String>,
    process: Option<Process>,
    dir: tempfile::TempDir,
}

impl Server {
    fn start(settings: &[&str]) -> Self {
        // Choose a port below the ephemeral range, so that no outgoing connection takes it during a restart.
        static LAST_PORT: Mutex<u16> = Mutex::new(0);
        let mut port = LAST_PORT.lock().unwrap();
        let first = if *port == 0 { fastrand::u16(10_000..30_000) } else { *port + 1 };
        *port = (first..).find(|port| std::net::TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap();
        let defaults = ["num.partitions=4", "group.min.session.timeout.ms=1000", "logging.level=warn"];
        let settings = defaults.iter().chain(settings).map(|setting| format!("--set={setting}")).collect();
        let mut server = Self {
            address: format!("127.0.0.1:{port}"),
            settings,
            process: None,
            dir: tempfile::tempdir().unwrap(),
        };
        server.restart(Signal::TERM);
        server
    }

    fn restart(&mut self, signal: Signal) {
        if let Some(process) = self.process.take() {
            assert_eq!(process.signal(signal).success(), signal == Signal::TERM);
        }
        let flags = ["--listen", &self.address, "--http-listen", "127.0.0.1:0"];
        let process = self
            .process
            .insert(Process::start(ottla().current_dir(&self.dir).args(flags).args(&self.settings)));
        assert_eq!(process.printed("Kafka"), self.address);
    }

    fn producer(&self, settings: &[(&str, &str)]) -> ThreadedProducer<Deliveries> {
        config(&self.address, settings).create_with_context(Deliveries::default()).unwrap()
    }

    /// Writes each number as a record, to the partition given by the number modulo the partition count.
    fn produce(&self, numbers: std::ops::Range<u32>) {
        let producer = self.producer(&[]);
        for number in numbers.clone() {
            producer
                .send(
                    BaseRecord::<(), _>::to(TOPIC)
                        .partition(number as i32 % PARTITIONS)
                        .payload(&number.to_string()),
                )
                .unwrap();
        }
        assert_eq!(acknowledged(&producer).len(), numbers.len());
    }

    fn member(&self, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
        member(&self.address, group, settings)
    }

    /// Returns a consumer that joins no group, and is assigned every partition at the offset that `offset`
    /// gives.
    fn reader(&self, offset: impl Fn(i32) -> Offset) -> BaseConsumer {
        let consumer = consumer(&self.address, "unused", &[]);
        let mut partitions = TopicPartitionList::new();
        (0..PARTITIONS).for_each(|partition| {
            partitions.add_partition_offset(TOPIC, partition, offset(partition)).unwrap()
        });
        consumer.assign(&partitions).unwrap();
        consumer
    }

    /// Every record of the topic.
    fn read_all(&self) -> Vec<OwnedMessage> {
        let reader = self.reader(|_| Offset::Beginning);
        let end = |partition| retry(|| reader.fetch_watermarks(TOPIC, partition, TIMEOUT).ok()).1 as usize;
        take(&reader, (0..PARTITIONS).map(end).sum())
    }
}

fn config(address: &str, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    let quick_reconnects =
        [("bootstrap.servers", address), ("reconnect.backoff.ms", "10"), ("reconnect.backoff.max.ms", "100")];
    quick_reconnects.iter().chain(settings).for_each(|(name, value)| _ = config.set(*name, *value));
    config
}

fn consumer(address: &str, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
    let defaults = [
        ("group.id", group),
        ("auto.offset.reset", "earliest"),
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
        ("fetch.wait.max.ms", "50"),
        ("heartbeat.interval.ms", "100"),
    ];
    config(address, &[&defaults, settings].concat()).create().unwrap()
}

fn member(address: &str, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
    let consumer = consumer(address, group, settings);
    consumer.subscribe(&[TOPIC]).unwrap();
    consumer
}

/// The partition, offset and payload of each record that the broker acknowledged, or the error.
#[derive(Default)]
struct Deliveries(Mutex<Vec<Result<Stored, String>>>);

/// A record's partition, offset and payload.
type Stored = (i32, i64, Vec<u8>);

fn stored(message: &impl Message) -> Stored {
    (message.partition(), message.offset(), message.payload().unwrap_or_default().to_vec())
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        self.0.lock().unwrap().push(result.as_ref().map(stored).map_err(|(error, _)| error.to_string()));
    }
}

/// Waits for every record that was sent, none of which may have failed.
fn acknowledged(producer: &ThreadedProducer<Deliveries>) -> Vec<Stored> {
    retry(|| (producer.in_flight_count() == 0).then_some(()));
    producer.context().0.lock().unwrap().iter().cloned().map(Result::unwrap).collect()
}

fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(value) = attempt() {
            return value;
        }
        assert!(Instant::now() < deadline, "it never succeeded");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Polls once and ignores errors. They only report a lost connection, and the client reconnects by itself.
fn poll(consumer: &BaseConsumer) -> Option<OwnedMessage> {
    consumer.poll(Duration::from_millis(5))?.ok().map(|message| message.detach())
}

fn take(consumer: &BaseConsumer, count: usize) -> Vec<OwnedMessage> {
    (0..count).map(|_| retry(|| poll(consumer))).collect()
}

fn number(message: &OwnedMessage) -> u32 {
    message.payload_view::<str>().unwrap().unwrap().parse().unwrap()
}

fn sorted_numbers<'a>(messages: impl IntoIterator<Item = &'a OwnedMessage>) -> Vec<u32> {
    let mut numbers: Vec<_> = messages.into_iter().map(number).collect();
    numbers.sort();
    numbers
}

fn commit(consumer: &BaseConsumer) {
    retry(|| consumer.commit_consumer_state(CommitMode::Sync).ok());
}
