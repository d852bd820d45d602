//! Times the balancer's plans for 100 brokers and 200,000 partitions of 3 replicas. It fails if a plan takes
//! 2 s, or if planning again on the result gives more moves.
//!
//! The library does not export the balancer, so this benchmark compiles its module itself.

#![allow(dead_code, unused_imports, reason = "the broker and its tests use the rest")]

#[path = "../src/controller/balancer/mod.rs"]
mod balancer;
#[path = "../src/types/number.rs"]
mod types;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use balancer::{Availability, BrokerSlot, Goal, PartitionLoad, plan};
use types::NodeId;

const BROKERS: usize = 100;
const PARTITIONS: usize = 200_000;
const REPLICATION_FACTOR: usize = 3;
const LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
enum Sizes {
    /// Anything up to 1 GiB.
    Uniform,
    /// A Pareto distribution from 10 MiB, in which a few partitions hold much of the data.
    HeavyTailed,
    /// 1 GiB if the first replica is on the first half of the brokers, and otherwise empty.
    Lopsided,
}

#[derive(Clone, Copy)]
struct Case {
    goal: Goal,
    /// Gives the rack of each broker.
    rack: fn(usize) -> usize,
    /// The replicas go round this many brokers, and the other brokers are empty.
    used_brokers: usize,
    leaving_brokers: usize,
    topics: usize,
    /// How many replicas each partition has before the plan.
    replicas: usize,
    sizes: Sizes,
}

fn main() -> ExitCode {
    let even = Case {
        goal: Goal::Balance,
        rack: |broker| broker % 3,
        used_brokers: 99,
        leaving_brokers: 0,
        topics: 1000,
        replicas: REPLICATION_FACTOR,
        sizes: Sizes::Uniform,
    };
    let join = Case { used_brokers: 90, ..even };
    let leave = Case { leaving_brokers: 10, ..even };
    let crowded = Case { used_brokers: 3, ..even };
    let cases = [
        ("1 joins", even),
        ("10 join", join),
        ("10 join, no racks", Case { rack: |_| 0, ..join }),
        ("10 join, 1 topic", Case { topics: 1, ..join }),
        ("10 join, 100,000 topics", Case { topics: PARTITIONS / 2, ..join }),
        ("10 join, 200,000 topics", Case { topics: PARTITIONS, ..join }),
        ("10 join, heavy-tailed sizes", Case { sizes: Sizes::HeavyTailed, ..join }),
        ("10 leave", leave),
        ("10 leave, repair only", Case { goal: Goal::Repair, ..leave }),
        ("all on 3 brokers", crowded),
        ("all on 3 brokers, heavy-tailed sizes", Case { sizes: Sizes::HeavyTailed, ..crowded }),
        ("half of the brokers hold the bytes", Case { sizes: Sizes::Lopsided, ..even }),
        ("new racks of 15, 30 and 55 brokers", Case { rack: |broker| (broker / 15 + 1).min(4) / 2, ..even }),
        ("factor 1 to 3, repair only", Case { goal: Goal::Repair, replicas: 1, ..even }),
    ];
    println!("{:<38} {:>8} {:>8} {:>8}", "Case", "Time", "Moves", "Copies");
    let mut exit_code = ExitCode::SUCCESS;
    for (name, case) in cases {
        if run(name, case) >= LIMIT {
            eprintln!("The plan for \"{name}\" took longer than {LIMIT:?}.");
            exit_code = ExitCode::FAILURE;
        }
    }
    exit_code
}

/// Prints the row of one case, and returns how long its plan took.
fn run(name: &str, case: Case) -> Duration {
    let brokers = brokers(case);
    let mut partitions = partitions(case);
    let start = Instant::now();
    let moves = plan(&brokers, &partitions, case.goal).moves;
    let elapsed = start.elapsed();

    let move_count = moves.len();
    let mut copies = 0;
    for planned in moves {
        let replicas = &mut partitions[planned.partition].replicas;
        copies += planned.replicas.iter().filter(|id| !replicas.contains(id)).count();
        *replicas = planned.replicas;
    }
    println!("{name:<38} {:>5} ms {move_count:>8} {copies:>8}", elapsed.as_millis());
    assert!(plan(&brokers, &partitions, case.goal).moves.is_empty(), "the plan did not converge");
    elapsed
}

fn brokers(case: Case) -> Vec<BrokerSlot> {
    let slot = |index: usize| BrokerSlot {
        id: NodeId(index as i32),
        rack: Some(format!("rack-{}", (case.rack)(index))),
        availability: if index < case.leaving_brokers { Availability::Leaving } else { Availability::Active },
    };
    (0..BROKERS).map(slot).collect()
}

fn partitions(case: Case) -> Vec<PartitionLoad> {
    let mut random = fastrand::Rng::with_seed(1);
    let broker = |turn: usize| NodeId((turn % case.used_brokers) as i32);
    let load = |index: usize| PartitionLoad {
        topic: index / (PARTITIONS / case.topics),
        replicas: (index..index + case.replicas).map(broker).collect(),
        out_of_sync: Vec::new(),
        bytes: match case.sizes {
            Sizes::Uniform => random.u64(..1 << 30),
            Sizes::HeavyTailed => (f64::from(10_u32 << 20) / (1.0 - random.f64())) as u64,
            Sizes::Lopsided => u64::from(index % case.used_brokers < BROKERS / 2) << 30,
        },
        replication_factor: REPLICATION_FACTOR,
        is_pinned: false,
    };
    (0..PARTITIONS).map(load).collect()
}
