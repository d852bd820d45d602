//! Gives Apache Kafka and ottla the same work in turn, and prints what it costs them side by side.
//! `docs/performance.md` describes the method.

mod chart;
mod contest;
mod coordinators;
mod costs;
mod floor;
mod java;
mod kernel;
mod latency;
mod partitions;
mod queues;
mod report;
mod slow_disk;
#[path = "../support/mod.rs"]
mod support;
mod sync_filter;
mod throughput;
mod tls;
mod transactions;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use contest::Contest;
use report::{Report, Row};
use support::broker::{Cluster, Program, free_address};
use support::{Options, allow_all_files};

#[derive(Debug, Parser)]
struct Arguments {
    /// The parts to run. Default: all.
    parts: Vec<Part>,
    /// Skip each workload that has no row with this text in its label.
    #[arg(long, default_value = "")]
    only: String,
    /// How long each measurement lasts, for the workloads that run for a fixed time.
    #[arg(long, alias = "latency-seconds", value_parser = clap::value_parser!(u64).range(1..))]
    seconds: Option<u64>,
    /// The most times that a workload is run as a warm-up.
    #[arg(long, default_value_t = 12)]
    warm_ups: usize,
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
    /// The time to start, and idle memory.
    Start,
    /// The CPU time of small requests.
    Requests,
    /// The CPU time of producing and fetching.
    Bulk,
    /// The CPU time of compressed batches.
    Compressed,
    /// The CPU time of fetching over TLS.
    Tls,
    /// The latency from producer to consumer.
    Latency,
    /// The throughput when both brokers sync.
    Durable,
    /// Kafka's own performance tools.
    Java,
    /// The CPU time of a share group, and the time to its first record.
    Queues,
    /// The throughput with default settings, for 1 to 1,000 partitions in a request.
    Defaults,
    /// Offset commits on one node and on three.
    Commits,
    /// Transactions on one node and on three.
    Transactions,
    /// The throughput and the latency of three nodes.
    Replicated,
    /// ottla's latency on a slow disk, for 256 partitions in a request against 1.
    SlowDisk,
    /// ottla's CPU time for a replicated record, beside idle partitions against none.
    IdlePartitions,
}

impl Arguments {
    fn wants(&self, part: Part) -> bool {
        self.parts.is_empty() || self.parts.contains(&part)
    }

    fn wants_any(&self, parts: &[Part]) -> bool {
        parts.iter().any(|part| self.wants(*part))
    }

    /// Returns Kafka, unless the user has left it out.
    fn kafka(&self) -> Option<Program<'static>> {
        (!self.without_kafka).then_some(Program::Kafka)
    }
}

fn main() -> ExitCode {
    allow_all_files();
    let arguments = Arguments::parse();
    let ottla = arguments.options.program();
    let report = Report::default();
    let contest = Contest { brokers: Vec::new(), arguments: &arguments, report: &report };

    contest.run(Part::Start, |contest| start(contest, &ottla));
    one_node(&contest, &ottla);
    three_nodes(&contest, &ottla);
    contest.run(Part::SlowDisk, |contest| partitions::on_slow_disk(contest, &ottla));
    contest.run(Part::IdlePartitions, |contest| partitions::beside_idle(contest, &ottla));

    println!("{}", report.tables());
    let ratios = report.charted_ratios();
    if !ratios.is_empty() {
        let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/versus-kafka.svg");
        std::fs::write(path, chart::draw(&ratios)).unwrap();
        println!("The chart is in {path}");
    }
    if report.has_failures() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn start(contest: &Contest<'_>, ottla: &Path) {
    for _ in contest.rounds() {
        for program in contest.arguments.kafka().into_iter().chain([Program::Ottla(ottla)]) {
            let broker = Cluster::single(program, None);
            std::thread::sleep(Duration::from_secs(3));
            let start_ms = broker.start_time.as_secs_f64() * 1e3;
            contest.report.add(&Row::cost("Start to first response", "ms", 50.0), broker.name(), start_ms);
            contest.report.add(
                &Row::cost("Memory, idle", "MB", 25.0),
                broker.name(),
                broker.resident_megabytes(),
            );
        }
    }
}

/// Runs the parts for one node. They share one Kafka, so that each profits from the warm-ups before it.
fn one_node(contest: &Contest<'_>, ottla: &Path) {
    use Part::{
        Bulk, Commits, Compressed, Defaults, Durable, Java, Latency, Queues, Requests, Tls, Transactions,
    };
    let arguments = contest.arguments;
    let wants_buffered =
        arguments.wants_any(&[Requests, Bulk, Compressed, Tls, Latency, Durable, Java, Queues]);
    let wants_default = arguments.wants_any(&[Defaults, Commits, Transactions]);
    if !wants_buffered && !wants_default {
        return;
    }
    let identity = tls::Identity::new();
    let kafka_tls = free_address();
    let kafka = arguments.kafka().map(|kafka| Cluster::new(kafka, 1, Some((kafka_tls, &identity.settings))));
    if wants_buffered {
        let ottla_tls = free_address();
        let buffered = Cluster::new(Program::Buffered(ottla), 1, Some((ottla_tls, &identity.settings)));
        let tls_address = |broker: &Cluster| if broker.is_kafka { kafka_tls } else { ottla_tls };
        let contest = contest.between(kafka.as_ref(), &buffered);
        contest.run(Requests, costs::requests);
        contest.run(Bulk, costs::bulk);
        contest.run(Compressed, costs::compressed);
        contest.run(Tls, |contest| costs::secured(contest, tls_address, &identity.client));
        contest.run(Latency, latency::measure);
        contest.run(Durable, throughput::durable);
        contest.run(Java, java::defaults);
        contest.run(Queues, queues::measure);
    }
    if wants_default {
        let default = Cluster::new(Program::Ottla(ottla), 1, None);
        let contest = contest.between(kafka.as_ref(), &default);
        contest.run(Defaults, partitions::with_defaults);
        contest.run(Transactions, coordinators::transactions);
        contest.run(Commits, coordinators::offset_commits);
    }
}

fn three_nodes(contest: &Contest<'_>, ottla: &Path) {
    if contest.arguments.wants_any(&[Part::Replicated, Part::Transactions, Part::Commits]) {
        let kafka = contest.arguments.kafka().map(|kafka| Cluster::new(kafka, 3, None));
        let default = Cluster::new(Program::Ottla(ottla), 3, None);
        let contest = contest.between(kafka.as_ref(), &default);
        contest.run(Part::Replicated, throughput::replicated);
        contest.run(Part::Transactions, coordinators::transactions);
        contest.run(Part::Commits, coordinators::offset_commits);
    }
}
