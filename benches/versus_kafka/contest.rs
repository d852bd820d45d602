//! Gives running brokers their turns at a workload: first to warm up, and then once in each round.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use crate::report::{BASELINE, Report, Row};
use crate::support::broker::Cluster;
use crate::{Arguments, Part};

/// A JVM counts as warm once its JIT compilers use less CPU time than this fraction of its other threads'
/// time.
pub const WARM_SHARE: f64 = 0.03;

/// Running brokers, and what has been measured on them.
pub struct Contest<'a> {
    /// Kafka comes first, if it takes part.
    pub brokers: Vec<&'a Cluster>,
    pub arguments: &'a Arguments,
    pub report: &'a Report,
}

impl Contest<'_> {
    /// Returns a contest between these brokers, which adds to the same report.
    pub fn between<'b>(&'b self, kafka: Option<&'b Cluster>, ottla: &'b Cluster) -> Contest<'b> {
        let brokers = kafka.into_iter().chain([ottla]).collect();
        Contest { brokers, arguments: self.arguments, report: self.report }
    }

    /// Runs a part, if the user wants it. A failure goes into the report, so that the other parts still run.
    pub fn run(&self, part: Part, measure: impl FnOnce(&Contest<'_>)) {
        if !self.arguments.wants(part) {
            return;
        }
        let began = Instant::now();
        if catch_unwind(AssertUnwindSafe(|| measure(self))).is_err() {
            self.brokers.iter().for_each(|broker| broker.print_logs());
            self.report.note_failure(format!("{part:?}"));
        }
        eprintln!("The part {part:?} took {:.0?}", began.elapsed());
    }

    /// Whether the user wants the workload that yields `rows`.
    pub fn wants(&self, rows: &[Row]) -> bool {
        rows.iter().any(|row| row.label.contains(&self.arguments.only))
    }

    pub fn rounds(&self) -> Range<u8> {
        0..self.arguments.options.rounds
    }

    /// Returns how long a measurement lasts: `seconds`, unless the user has chosen otherwise.
    pub fn time(&self, seconds: u64) -> Duration {
        Duration::from_secs(self.arguments.seconds.unwrap_or(seconds))
    }

    /// Repeats `work` on each broker until its JIT compilers are nearly idle, or `--warm-ups` is reached.
    pub fn warm_up(&self, work: impl Fn(&Cluster)) {
        self.warm_up_at_most(usize::MAX, work);
    }

    /// Warms up for a light workload, whose code a heavier one has run already. The JVM's share of compiling
    /// would stay high for long, only because it has little else to do.
    pub fn warm_up_briefly(&self, work: impl Fn(&Cluster)) {
        self.warm_up_at_most(2, work);
    }

    fn warm_up_at_most(&self, times: usize, work: impl Fn(&Cluster)) {
        for &broker in &self.brokers {
            for _ in 0..times.min(self.arguments.warm_ups) {
                let ((), share) = take_turn(broker, || work(broker));
                eprintln!("  warming {} up: compilers took {:.0}%", broker.name(), share * 100.0);
                if share < WARM_SHARE {
                    break;
                }
            }
        }
    }

    /// In each round, runs `work` on each broker and then `floor`, the bare system calls. Each returns one
    /// value for each of `rows`.
    ///
    /// A virtual machine may give free memory back to its host within seconds, and the next access to it then costs
    /// several times as much as a write to the page cache. Work that fills the page cache should therefore run twice,
    /// and count only the second time, when it finds the memory that the first has freed.
    pub fn measure<const N: usize>(
        &self,
        rows: [Row; N],
        work: impl Fn(&Cluster) -> [f64; N],
        floor: impl Fn() -> Option<[f64; N]>,
    ) {
        for _ in self.rounds() {
            for &broker in &self.brokers {
                let (values, share) = take_turn(broker, || work(broker));
                self.report.add_all(&rows, broker.name(), values);
                self.report.note_compiling(&rows[0], share);
            }
            if let Some(values) = floor() {
                self.report.add_all(&rows, BASELINE, values);
            }
        }
    }

    /// Does nothing unless the user wants one of the rows.
    pub fn warm_up_and_measure<const N: usize>(
        &self,
        rows: [Row; N],
        work: impl Fn(&Cluster) -> [f64; N],
        floor: impl Fn() -> Option<[f64; N]>,
    ) {
        if self.wants(&rows) {
            self.warm_up(|broker| _ = work(broker));
            self.measure(rows, work, floor);
        }
    }
}

/// Runs `work`. Returns its result, and the CPU time of the broker's JIT compilers as a fraction of the
/// broker's other CPU time.
fn take_turn<T>(broker: &Cluster, work: impl FnOnce() -> T) -> (T, f64) {
    let compiling = broker.compiler_seconds();
    let working = broker.cpu_seconds();
    let value = work();
    let share = (broker.compiler_seconds() - compiling) / (broker.cpu_seconds() - working);
    // What this broker still does in the background must not slow the next turn, which may be the other's.
    broker.await_quiet(Duration::from_millis(100));
    (value, share)
}
