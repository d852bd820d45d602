//! Starts Apache Kafka and ottla in turn, moves the same records through each, and prints the results
//! side by side. `docs/performance.md` describes the method.
//!
//! Run it with `cargo bench --bench versus_kafka`. It needs Linux, a JDK and Maven.

mod broker;
mod load;
#[path = "../../tests/support/wire.rs"]
mod wire;

use std::time::{Duration, Instant};

use broker::{Broker, Kind};
use load::Workload;

const RUNS: usize = 3;
const WORKLOADS: [Workload; 2] = [
    Workload { name: "16 kB batches of 1 kB", record_bytes: 1000, batch_records: 16, total_bytes: 2 << 30 },
    Workload {
        name: "256 kB batches of 100 B",
        record_bytes: 100,
        batch_records: 2400,
        total_bytes: 2 << 30,
    },
];

type Row = (String, f64);

fn main() {
    let kinds = [Kind::Kafka, Kind::Ottla("buffered"), Kind::Ottla("auto")];
    let mut runs: [Vec<Vec<Row>>; 3] = Default::default();
    for run in 1..=RUNS {
        for (kind, runs) in kinds.iter().zip(&mut runs) {
            eprintln!("run {run} of {RUNS}: {kind:?}");
            runs.push(measure(*kind));
        }
    }
    println!(
        "\n| Median of {RUNS} runs (range) | Kafka 4.4 | ottla `buffered` | ottla `auto` |\n|---|---|---|---|"
    );
    for (row, (label, _)) in runs[0][0].iter().enumerate() {
        let cells = runs.each_ref().map(|runs| {
            let mut values: Vec<_> = runs.iter().map(|rows| rows[row].1).collect();
            values.sort_by(f64::total_cmp);
            let (median, decimals) = (values[RUNS / 2], if values[RUNS / 2] < 10.0 { 2 } else { 0 });
            format!("{median:.decimals$} ({:.decimals$}-{:.decimals$})", values[0], values[RUNS - 1])
        });
        println!("| {label} | {} |", cells.join(" | "));
    }
}

fn measure(kind: Kind) -> Vec<Row> {
    let broker = Broker::start(kind);
    std::thread::sleep(Duration::from_secs(3));
    let mut rows = vec![
        ("Start to first answer, ms".into(), broker.start_time.as_secs_f64() * 1e3),
        ("Idle memory, MB".into(), broker.megabytes("VmRSS")),
    ];
    for (index, workload) in WORKLOADS.iter().enumerate() {
        // The JVM compiles its hot paths during this.
        let warm_up = Workload { total_bytes: 512 << 20, ..*workload };
        load::on_new_topic(broker.address, &format!("warm-{index}"), |topic| {
            _ = (warm_up.produce(topic), warm_up.fetch(topic))
        });
        load::on_new_topic(broker.address, &format!("load-{index}"), |topic| {
            for (verb, phase) in [("Produce", Workload::produce as fn(_, _) -> _), ("Fetch", Workload::fetch)]
            {
                // Neither phase pays for writing back what came before it.
                rustix::fs::sync();
                let (started, cpu_before) = (Instant::now(), broker.cpu_seconds());
                let bytes = phase(workload, topic) as f64;
                rows.push((
                    format!("{verb}, {}: MB/s", workload.name),
                    bytes / 1e6 / started.elapsed().as_secs_f64(),
                ));
                rows.push((
                    format!("{verb}, {}: broker CPU s/GB", workload.name),
                    (broker.cpu_seconds() - cpu_before) / (bytes / 1e9),
                ));
            }
        });
    }
    rows.push(("Peak memory, MB".into(), broker.megabytes("VmHWM")));
    rows
}
