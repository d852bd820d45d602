//! Collects the measurements of all rounds, and formats them as Markdown tables.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::WARM_SHARE;
use crate::support::{cell, figure, spread};

pub const FLOOR: &str = "System calls";
pub const OTTLA_DEFAULT: &str = "ottla, default";

/// One measured quantity.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub label: String,
    unit: &'static str,
    /// Whether a lower value is better.
    is_cost: bool,
    /// How many times better than Kafka's the figure should be.
    pub target: Option<f64>,
}

impl Row {
    pub fn cost(label: impl Into<String>, unit: &'static str, target: impl Into<Option<f64>>) -> Self {
        Self { label: label.into(), unit, is_cost: true, target: target.into() }
    }

    pub fn rate(label: impl Into<String>, unit: &'static str, target: impl Into<Option<f64>>) -> Self {
        Self { is_cost: false, ..Self::cost(label, unit, target) }
    }
}

/// A row's figures, by column.
type Columns = BTreeMap<&'static str, Vec<f64>>;

#[derive(Debug, Default)]
pub struct Report {
    rows: RefCell<Vec<(Row, Columns)>>,
    /// By row label, the largest fraction of CPU time that a JVM's JIT compilers used in any round.
    compiling: RefCell<BTreeMap<String, f64>>,
}

impl Report {
    pub fn add(&self, row: &Row, column: &'static str, value: f64) {
        eprintln!("{}: {column} {} {}", row.label, figure(value), row.unit);
        let mut rows = self.rows.borrow_mut();
        if rows.iter().all(|(known, _)| known != row) {
            rows.push((row.clone(), Columns::new()));
        }
        let (_, columns) = rows.iter_mut().find(|(known, _)| known == row).unwrap();
        columns.entry(column).or_default().push(value);
    }

    pub fn note_compiling(&self, row: &Row, share: f64) {
        self.compiling
            .borrow_mut()
            .entry(row.label.clone())
            .and_modify(|most| *most = share.max(*most))
            .or_insert(share);
    }

    /// Returns, for each row that has a target, how many times better ottla's median is than Kafka's.
    pub fn ratios(&self) -> Vec<(Row, f64)> {
        let rows = self.rows.borrow();
        let with_targets = rows.iter().filter(|(row, _)| row.target.is_some());
        with_targets.filter_map(|(row, columns)| Some((row.clone(), ratio(row, columns)?))).collect()
    }

    pub fn tables(&self) -> String {
        let mut targets = format!(
            "| Work | Unit | Kafka 4.4 | ottla | {FLOOR} | Ratio | Target |\n|---|---|---|---|---|---|---|\n"
        );
        let mut others = format!(
            "| Work | Unit | Kafka 4.4 | ottla, `buffered` | {OTTLA_DEFAULT} |\n|---|---|---|---|---|\n"
        );
        for (row, columns) in self.rows.borrow().iter() {
            let column = |name| columns.get(name).map(|values| cell(values)).unwrap_or_default();
            let start =
                format!("| {} | {} | {} | {} |", row.label, row.unit, column("Kafka"), column("ottla"));
            match (row.target, ratio(row, columns)) {
                (None, _) => others += &format!("{start} {} |\n", column(OTTLA_DEFAULT)),
                (Some(target), ratio) => {
                    let verdict = if ratio.is_some_and(|ratio| ratio < target) { ", **missed**" } else { "" };
                    let ratio = ratio.map(figure).unwrap_or_default();
                    targets += &format!("{start} {} | {ratio} | {target}{verdict} |\n", column(FLOOR));
                }
            }
        }
        let compiling = self.compiling.borrow();
        let notes = compiling.iter().filter(|(_, share)| **share >= WARM_SHARE).map(|(label, share)| {
            format!("{label}: Kafka's compilers still took up to {:.0}%\n", share * 100.0)
        });
        format!("\n{targets}\n{others}\n{}", notes.collect::<String>())
    }
}

fn ratio(row: &Row, columns: &Columns) -> Option<f64> {
    let kafka = spread(columns.get("Kafka")?)[0];
    let ottla = spread(columns.get("ottla")?)[0];
    Some(if row.is_cost { kafka / ottla } else { ottla / kafka })
}
