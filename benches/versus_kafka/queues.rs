//! Measures share groups: the broker's CPU time for each record of a queue, and how soon a new group gets its
//! first record. The clients are franz-go's, in the program `compat-tests/clients/crowd`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use crate::contest::Contest;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::topic::Topic;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/compat-tests/clients/crowd");
const CROWD: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/crowd");
const BATCHES: usize = 10_000;
const BATCH_RECORDS: usize = 10;

pub fn measure(contest: &Contest<'_>) {
    let built = Command::new("go").args(["build", "-o", CROWD, "."]).current_dir(SOURCE).status();
    assert!(built.expect("the part `queues` needs Go").success(), "cannot build {SOURCE}");
    for workers in [1, 10, 100] {
        let plural = if workers == 1 { "" } else { "s" };
        let row = Row::cost(format!("Queue, {workers} worker{plural}"), "CPU µs/record", 2.0);
        contest.warm_up_and_measure([row], |broker| [microseconds_per_record(broker, workers)], || None);
    }
    // Kafka's figure is mostly one heartbeat interval.
    let first = [Row::cost("Queue, from a new group's start to its first record", "ms", 10.0).uncharted()];
    if contest.wants(&first) {
        contest.warm_up_briefly(|broker| _ = milliseconds_to_first_record(broker));
        contest.measure(first, |broker| [milliseconds_to_first_record(broker)], || None);
    }
}

/// Returns the CPU time that the broker takes to store a record, hand it to a worker and note its acceptance.
/// The workers have joined their group before the count begins.
fn microseconds_per_record(broker: &Cluster, workers: usize) -> f64 {
    let topic = new_topic(broker);
    let mut child = crowd(broker, &topic)
        .arg(format!("-workers={workers}"))
        .arg(format!("-batches={BATCHES}"))
        .arg(format!("-batch-size={BATCH_RECORDS}"))
        .arg("work")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), Some("ready"));
    let before = broker.cpu_seconds();
    writeln!(input, "go").unwrap();
    assert_eq!(lines.next().as_deref(), Some("done"));
    let seconds = broker.cpu_seconds() - before;
    drop(input);
    assert!(child.wait().unwrap().success(), "the workers have failed");
    topic.delete(broker);
    seconds * 1e6 / (BATCHES * BATCH_RECORDS) as f64
}

fn milliseconds_to_first_record(broker: &Cluster) -> f64 {
    let topic = new_topic(broker);
    let output = crowd(broker, &topic).arg("first-record").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    topic.delete(broker);
    String::from_utf8_lossy(&output.stdout).trim().parse().unwrap()
}

fn new_topic(broker: &Cluster) -> Topic {
    Topic::create(broker, &Batches::new(0, 0, Codec::None), 1, &[])
}

fn crowd(broker: &Cluster, topic: &Topic) -> Command {
    let mut command = Command::new(CROWD);
    command.arg(format!("-bootstrap={}", broker.address())).arg(format!("-topic={}", topic.name));
    command
}
