//! Collects the figures of one run at one size, and prints those of all runs as rows of a Markdown table.

use std::time::Instant;

use crate::support::{cell, figure, spread, verdict};

pub const TABLE_HEADER: &str = "| | Small | Ten times that | Growth | Target |\n|---|---|---|---|---|";

/// The label and the value of each measurement.
#[derive(Debug, Default)]
pub struct Figures(Vec<(&'static str, f64)>);

/// What a row must reach.
#[derive(Debug, Clone, Copy)]
pub enum Target {
    /// The figure at the larger size is at most this.
    AtMost(f64),
    /// The figure grows no more than tenfold with the size.
    Linear,
}

impl Figures {
    pub fn add(&mut self, label: &'static str, value: f64) {
        eprintln!("{label}: {}", figure(value));
        self.0.push((label, value));
    }

    /// Adds the milliseconds that have passed since `began`.
    pub fn add_since(&mut self, label: &'static str, began: Instant) {
        self.add(label, began.elapsed().as_secs_f64() * 1e3);
    }

    /// Runs `work`, and adds the milliseconds that it took.
    pub fn time<T>(&mut self, label: &'static str, work: impl FnOnce() -> T) -> T {
        let began = Instant::now();
        let value = work();
        self.add_since(label, began);
        value
    }
}

/// Returns the value that each round has for `label`.
pub fn values(rounds: &[Figures], label: &str) -> Vec<f64> {
    let all = rounds.iter().flat_map(|round| &round.0);
    all.filter(|(known, _)| *known == label).map(|(_, value)| *value).collect()
}

/// Prints a row for each label. `small` is empty if only one size was measured.
pub fn print_rows(small: &[Figures], large: &[Figures], targets: impl Fn(&str) -> Vec<Target>) {
    for (label, _) in &large[0].0 {
        let larger = values(large, label);
        let smaller = Some(values(small, label)).filter(|values| !values.is_empty());
        let median = spread(&larger)[0];
        let growth = smaller.as_ref().map(|smaller| median / spread(smaller)[0]);
        let judge = |target: Target| match target {
            Target::AtMost(limit) => verdict(&format!("at most {limit:.0}"), Some(median <= limit)),
            Target::Linear => verdict("growth of at most 10", growth.map(|growth| growth <= 10.0)),
        };
        let verdicts: Vec<_> = targets(label).into_iter().map(judge).collect();
        println!(
            "| {label} | {} | {} | {} | {} |",
            smaller.as_deref().map(cell).unwrap_or_default(),
            cell(&larger),
            growth.map(figure).unwrap_or_default(),
            verdicts.join("; ")
        );
    }
}
