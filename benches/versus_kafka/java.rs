//! Measures what users get with default client settings, by running Kafka's own performance tools on the Java
//! clients.

use std::process::Command;

use crate::contest::Contest;
use crate::report::{OTTLA_DEFAULT, Row, Table};
use crate::support::batches::{Batches, Codec};
use crate::support::broker::{Cluster, KAFKA};
use crate::support::topic::Topic;

const RECORDS: usize = 400_000;
const ROUND_TRIPS: usize = 3_000;

/// Runs a tool on a new topic of one partition, and checks that it wrote `records` records. Returns the
/// number before the last occurrence of `unit` in the tool's output.
fn figure_of(broker: &Cluster, settings: &[(&str, &str)], (tool, records, unit): (&str, usize, &str)) -> f64 {
    let topic = Topic::create(broker, &Batches::new(0, 0, Codec::None), 1, settings);
    let target = ["--topic", &topic.name, "--bootstrap-server", &broker.address().to_string()];
    let output = Command::new(KAFKA).arg("tool").args(tool.split(' ')).args(target).output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    let figure =
        text.rsplit_once(unit).and_then(|(before, _)| before.rsplit([' ', '(']).next()?.parse().ok());
    assert_eq!(topic.end_offsets(), [records as i64], "{output:?}");
    topic.delete(broker);
    figure.filter(|_| output.status.success()).unwrap_or_else(|| panic!("{output:?}"))
}

pub fn defaults(contest: &Contest<'_>) {
    let flood = format!(
        "producer-perf-test --num-records {RECORDS} --warmup-records {} --record-size 1024 --throughput -1",
        RECORDS / 2
    );
    let one_by_one =
        format!("e2e-latency --num-records {ROUND_TRIPS} --producer-acks all --record-size 1024");
    let rows = [
        (
            Row::rate("1 KiB records, as fast as the producer can", "MiB/s", None).in_table(Table::Java),
            (&*flood, RECORDS, " MB/sec"),
        ),
        (
            Row::cost("One record at a time, until the consumer has it", "ms, mean", None)
                .in_table(Table::Java),
            (&*one_by_one, ROUND_TRIPS, " ms\n"),
        ),
    ];
    for (row, tool) in rows {
        if !contest.wants(std::slice::from_ref(&row)) {
            continue;
        }
        contest.warm_up_briefly(|broker| _ = figure_of(broker, &[], tool));
        for broker in contest.rounds().flat_map(|_| &contest.brokers) {
            contest.report.add(&row, broker.name(), figure_of(broker, &[], tool));
            if !broker.is_kafka {
                contest.report.add(&row, OTTLA_DEFAULT, figure_of(broker, &[("durability", "auto")], tool));
            }
        }
    }
}
