//! Measures what tiered storage costs and what it gains. `docs/performance.md` describes the method.

mod parts;
mod store;
#[path = "../support/mod.rs"]
mod support;

use std::path::PathBuf;

use clap::Parser;

use support::{Options, allow_all_files, cell, figure, spread, verdict};

#[derive(Debug, Parser)]
struct Arguments {
    /// The parts to run. Default: all, and `idle` only with `--earlier`.
    parts: Vec<Part>,
    /// A build of ottla without tiered storage, whose idle memory `idle` compares with.
    #[arg(long)]
    earlier: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Produce,
    History,
    Replica,
    Objects,
    Idle,
}

/// What the second figure of a row must reach, compared with the first.
#[derive(Debug, Clone, Copy)]
enum Target {
    None,
    RatioAtLeast(f64),
    RatioAtMost(f64),
    MoreByAtMost(f64),
}

/// One round's two figures for a row of the table.
struct Pair {
    label: String,
    values: [f64; 2],
    target: Target,
}

impl Pair {
    fn new(label: impl Into<String>, values: [f64; 2], target: Target) -> Self {
        let label = label.into();
        eprintln!("{label}: {}", values.map(figure).join(" and "));
        Self { label, values, target }
    }
}

fn main() {
    allow_all_files();
    let arguments = Arguments::parse();
    let ottla = &arguments.options.program();
    let run = |part, title: &str, measure: &dyn Fn() -> Vec<Pair>| {
        if arguments.parts.is_empty() || arguments.parts.contains(&part) {
            print_rows(title, &Vec::from_iter((0..arguments.options.rounds).map(|_| measure())));
        }
    };
    println!("| | First | Second | Second / first | Target |\n|---|---|---|---|---|");
    run(Part::Produce, "Producing, without and with tiering", &|| parts::produce(ottla));
    run(Part::History, "Reading history, with curl and with one consumer", &|| parts::history(ottla));
    run(Part::Replica, "Adding a replica, without and with tiering", &|| parts::add_replica(ottla));
    run(Part::Objects, "1,000 and 10,000 segments in the store", &|| parts::objects(ottla));
    if let Some(earlier) = &arguments.earlier {
        run(Part::Idle, "Tiering off, in the earlier build and in this one", &|| {
            parts::idle([earlier, ottla])
        });
    }
}

fn print_rows(title: &str, rounds: &[Vec<Pair>]) {
    println!("| **{title}** | | | | |");
    for (row, Pair { label, target, .. }) in rounds[0].iter().enumerate() {
        let [first, second] =
            [0, 1].map(|column| Vec::from_iter(rounds.iter().map(|pairs| pairs[row].values[column])));
        let [before, after] = [spread(&first)[0], spread(&second)[0]];
        let ratio = after / before;
        let outcome = match *target {
            Target::None => String::new(),
            Target::RatioAtLeast(limit) => verdict(&format!("at least {limit}"), Some(ratio >= limit)),
            Target::RatioAtMost(limit) => verdict(&format!("at most {limit}"), Some(ratio <= limit)),
            Target::MoreByAtMost(limit) => {
                verdict(&format!("at most {limit} more"), Some(after - before <= limit))
            }
        };
        let ratio = if ratio.is_finite() { figure(ratio) } else { String::new() };
        println!("| {label} | {} | {} | {ratio} | {outcome} |", cell(&first), cell(&second));
    }
}
