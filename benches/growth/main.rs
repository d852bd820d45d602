//! Gives ottla ten times the partitions, connections, groups and log, and prints how its costs grow.
//! `docs/performance.md` describes the method.

mod figures;
mod one_node;
#[path = "../support/mod.rs"]
mod support;
mod three_nodes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Parser;
use figures::{Figures, TABLE_HEADER, Target, print_rows, values};
use support::broker::{Cluster, Program};
use support::{Options, allow_all_files, cell, figure, spread, verdict};

/// Long enough to include a run of the periodic tasks that run once a minute, such as checkpoints.
const PERIOD: Duration = Duration::from_secs(65);
/// For two rows of 10,000 partitions: the milliseconds that the first release takes on the machine of
/// `docs/performance.md`, and how many times faster they must be.
const SPEED_UPS: [(&str, f64, f64); 2] =
    [(one_node::FIRST_WRITE, 25_000.0, 10.0), (one_node::STOP, 12_000.0, 5.0)];

#[derive(Debug, Parser)]
struct Arguments {
    /// The parts to run. Default: all.
    parts: Vec<Part>,
    /// Measure only this size, in place of a part's two sizes.
    #[arg(long)]
    size: Option<usize>,
    /// An earlier build of ottla, to compare the first writes and the stop of `partitions` with in this run.
    #[arg(long)]
    earlier: Option<PathBuf>,
    /// The share of the topics that `cluster` writes to.
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u8).range(1..=100))]
    written_percent: u8,
    /// How long `cluster` waits for checkpoints, and how long it then watches the idle nodes.
    #[arg(long, default_value_t = PERIOD.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    idle_seconds: u64,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Partitions,
    Connections,
    Groups,
    Log,
    Cluster,
    Idle,
}

fn main() {
    allow_all_files();
    let arguments = Arguments::parse();
    let path = arguments.options.program();
    let wants = |part| arguments.parts.is_empty() || arguments.parts.contains(&part);
    let buffered = Program::Buffered(&path);
    let no_targets = |_: &str| Vec::new();

    println!("{TABLE_HEADER}");
    if wants(Part::Partitions) {
        let measure = |count| one_node::partitions(buffered, count);
        let rounds = arguments.run(1000, "partitions", measure, speed_up_targets);
        if let Some(earlier) = &arguments.earlier {
            compare(earlier, arguments.size.unwrap_or(10_000), &rounds);
        }
    }
    if wants(Part::Connections) {
        arguments.run(500, "connections", |count| one_node::connections(buffered, count), no_targets);
    }
    if wants(Part::Groups) {
        arguments.run(100, "groups", |count| one_node::groups(buffered, count), no_targets);
    }
    if wants(Part::Log) {
        arguments.run(1, "GB of log", |count| one_node::log(buffered, count), no_targets);
    }
    if wants(Part::Cluster) {
        let idle_time = Duration::from_secs(arguments.idle_seconds);
        let measure = |count| {
            three_nodes::partitions(Program::Ottla(&path), count, arguments.written_percent, idle_time)
        };
        arguments.run(10_000, "partitions on three nodes", measure, three_nodes::targets);
    }
    if wants(Part::Idle) {
        one_node::idle(buffered);
    }
}

impl Arguments {
    /// Measures the size `small` and ten times that in turn, and prints the rows. Returns the rounds of the
    /// larger size.
    fn run(
        &self,
        small: usize,
        noun: &str,
        measure: impl Fn(usize) -> Figures,
        targets: impl Fn(&str) -> Vec<Target>,
    ) -> Vec<Figures> {
        let large = self.size.unwrap_or(small * 10);
        let mut smaller = Vec::new();
        let mut larger = Vec::new();
        for _ in 0..self.options.rounds {
            if self.size.is_none() {
                smaller.push(measure(small));
            }
            larger.push(measure(large));
        }
        let from = if self.size.is_none() { format!("{small} to ") } else { String::new() };
        println!("| **{from}{large} {noun}** | | | | |");
        print_rows(&smaller, &larger, targets);
        larger
    }
}

fn speed_up_targets(label: &str) -> Vec<Target> {
    let rows = SPEED_UPS.iter().filter(|(known, ..)| *known == label);
    rows.map(|(_, earlier_ms, times)| Target::AtMost(earlier_ms / times)).collect()
}

/// Measures an earlier build with `count` partitions, and prints how many times faster `rounds` were.
fn compare(earlier: &Path, count: usize, rounds: &[Figures]) {
    let earlier_rounds: Vec<_> =
        rounds.iter().map(|_| one_node::partitions(Program::Buffered(earlier), count)).collect();
    for (label, _, target) in SPEED_UPS {
        let before = values(&earlier_rounds, label);
        let times = spread(&before)[0] / spread(&values(rounds, label))[0];
        let goal = format!("now {} times faster, and at least {target}", figure(times));
        let outcome = verdict(&goal, Some(times >= target));
        println!("| The earlier build: {label} | | {} | | {outcome} |", cell(&before));
    }
}

/// Waits for `period`, and then until the nodes are quiet. The checkpoints that follow a write are a cost of
/// that write, and not of being idle.
fn await_checkpoints(cluster: &Cluster, period: Duration) {
    std::thread::sleep(period);
    cluster.await_quiet(period / 10);
}
