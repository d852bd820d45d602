//! Gives Apache Kafka and ottla the same work in turn, and prints what it costs them side by side.
//! `docs/performance.md` describes the method.

mod chart;
mod costs;
mod floor;
mod java;
mod latency;
mod report;
#[path = "../support/mod.rs"]
mod support;
mod throughput;
mod tls;

use std::time::Duration;

use clap::Parser;
use report::{Report, Row};
use support::Options;
use support::broker::{Cluster, Program, free_address};

/// A JVM counts as warm once its JIT compilers use less CPU time than this fraction of its other threads'
/// time.
const WARM_SHARE: f64 = 0.03;
const MAX_WARM_UPS: usize = 12;

#[derive(Debug, Parser)]
struct Arguments {
    /// The parts to run. Default: all.
    parts: Vec<Part>,
    /// How long each measurement of latency lasts.
    #[arg(long, default_value_t = 60)]
    latency_seconds: u64,
    /// In MB/s, in place of half of Kafka's top rate.
    #[arg(long)]
    latency_rate: Option<f64>,
    /// Measure ottla alone, as for a profile.
    #[arg(long)]
    without_kafka: bool,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Start,
    Requests,
    Bulk,
    Compressed,
    Tls,
    Latency,
    Durable,
    Java,
    Replicated,
}

/// Running brokers, and what has been measured on them.
struct Contest<'a> {
    brokers: Vec<Cluster>,
    rounds: u8,
    report: &'a Report,
}

impl Contest<'_> {
    /// Repeats `work` on each broker until its JIT compilers are nearly idle, up to `MAX_WARM_UPS` times.
    fn warm_up(&self, work: impl Fn(&Cluster)) {
        for broker in &self.brokers {
            for _ in 0..MAX_WARM_UPS {
                let ((), share) = compiling(broker, || work(broker));
                eprintln!("  warming {} up: compilers took {:.0}%", broker.name(), share * 100.0);
                if share < WARM_SHARE {
                    break;
                }
            }
        }
    }

    /// In each round, runs `work` on each broker and then `floor`, the bare system calls. Each returns one
    /// value for each of `rows`.
    fn measure<const N: usize>(
        &self,
        rows: [Row; N],
        work: impl Fn(&Cluster) -> [f64; N],
        floor: impl Fn() -> Option<[f64; N]>,
    ) {
        for _ in 0..self.rounds {
            for broker in &self.brokers {
                let (values, share) = compiling(broker, || work(broker));
                rows.iter().zip(values).for_each(|(row, value)| self.report.add(row, broker.name(), value));
                self.report.note_compiling(&rows[0], share);
            }
            rows.iter()
                .zip(floor().into_iter().flatten())
                .for_each(|(row, value)| self.report.add(row, report::FLOOR, value));
        }
    }

    fn warm_up_and_measure<const N: usize>(
        &self,
        rows: [Row; N],
        work: impl Fn(&Cluster) -> [f64; N],
        floor: impl Fn() -> Option<[f64; N]>,
    ) {
        self.warm_up(|broker| _ = work(broker));
        self.measure(rows, work, floor);
    }
}

/// Runs `work`. Returns its result, and the CPU time of the broker's JIT compilers as a fraction of the
/// broker's other CPU time.
fn compiling<T>(broker: &Cluster, work: impl FnOnce() -> T) -> (T, f64) {
    let compiling = broker.compiler_seconds();
    let working = broker.cpu_seconds();
    let value = work();
    (value, (broker.compiler_seconds() - compiling) / (broker.cpu_seconds() - working))
}

fn main() {
    let Arguments { parts, latency_seconds, latency_rate, without_kafka, options } = Arguments::parse();
    let wants = |part| parts.is_empty() || parts.contains(&part);
    let programs = &[Program::Kafka, Program::Ottla(&options.ottla)][usize::from(without_kafka)..];
    let report = &Report::default();
    let rounds = options.rounds;

    for program in (0..rounds).flat_map(|_| programs).filter(|_| wants(Part::Start)) {
        let broker = Cluster::single(*program, None);
        std::thread::sleep(Duration::from_secs(3));
        report.add(
            &Row::cost("Start to first response", "ms", 50.0),
            broker.name(),
            broker.start_time.as_secs_f64() * 1e3,
        );
        report.add(&Row::cost("Memory, idle", "MB", 25.0), broker.name(), broker.resident_megabytes());
    }
    if parts.is_empty() || parts.iter().any(|part| ![Part::Start, Part::Replicated].contains(part)) {
        let identity = tls::Identity::new();
        let secured = programs.iter().map(|_| free_address()).collect::<Vec<_>>();
        let start = |(program, address): (&Program<'_>, &_)| {
            Cluster::new(*program, 1, Some((*address, &identity.settings)))
        };
        let contest = Contest { brokers: programs.iter().zip(&secured).map(start).collect(), rounds, report };
        let of_one_node: [(_, &dyn Fn()); _] = [
            (Part::Requests, &|| costs::requests(&contest)),
            (Part::Bulk, &|| costs::bulk(&contest)),
            (Part::Compressed, &|| costs::compressed(&contest)),
            (Part::Tls, &|| costs::secured(&contest, &secured, &identity.client)),
            (Part::Latency, &|| {
                latency::measure(&contest, Duration::from_secs(latency_seconds), latency_rate)
            }),
            (Part::Durable, &|| throughput::durable(&contest)),
            (Part::Java, &|| java::defaults(&contest)),
        ];
        of_one_node.iter().filter(|(part, _)| wants(*part)).for_each(|(_, run)| run());
    }
    if wants(Part::Replicated) {
        let brokers = programs.iter().map(|program| Cluster::new(*program, 3, None)).collect();
        throughput::replicated(&Contest { brokers, rounds, report });
    }

    println!("{}", report.tables());
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/versus-kafka.svg");
    std::fs::write(path, chart::draw(&report.ratios())).unwrap();
    println!("The chart is in {path}");
}
