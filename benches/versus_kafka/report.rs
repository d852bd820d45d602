//! Collects the measurements of all rounds, judges them by their targets, and formats them as Markdown
//! tables.

use std::cell::RefCell;
use std::collections::BTreeMap;

use crate::contest::WARM_SHARE;
use crate::support::{cell, figure, spread, verdict};

const KAFKA: &str = "Kafka";
pub const OTTLA: &str = "ottla";
pub const OTTLA_DEFAULT: &str = "ottla, default";
/// The system calls alone or, in [`Table::Itself`], ottla with the easier workload.
pub const BASELINE: &str = "baseline";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Table {
    /// ottla beside Kafka and the system calls.
    Kafka,
    /// ottla with a hard workload, beside itself with an easy one.
    Itself,
    /// Kafka's own tools, on Kafka and on both of ottla's modes.
    Java,
}

impl Table {
    fn headings(self) -> &'static [&'static str] {
        match self {
            Self::Kafka => {
                &["Kafka 4.4", "ottla", "System calls", "Ratio", "Times the system calls", "Target"]
            }
            Self::Itself => &["First case", "Second case", "Times the second", "Target"],
            Self::Java => &["Kafka 4.4", "ottla, `buffered`", OTTLA_DEFAULT],
        }
    }
}

/// One measured quantity.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub label: String,
    unit: &'static str,
    /// Whether a lower value is better.
    is_cost: bool,
    table: Table,
    /// How many times better than Kafka's the figure should be.
    kafka_target: Option<f64>,
    /// How many times worse than the baseline's the figure may be.
    baseline_target: Option<f64>,
    is_charted: bool,
}

impl Row {
    pub fn cost(label: impl Into<String>, unit: &'static str, kafka_target: impl Into<Option<f64>>) -> Self {
        Self {
            label: label.into(),
            unit,
            is_cost: true,
            table: Table::Kafka,
            kafka_target: kafka_target.into(),
            baseline_target: None,
            is_charted: true,
        }
    }

    pub fn rate(label: impl Into<String>, unit: &'static str, kafka_target: impl Into<Option<f64>>) -> Self {
        Self { is_cost: false, ..Self::cost(label, unit, kafka_target) }
    }

    /// Sets the target of being at most `times` worse than the baseline.
    pub fn within(self, times: f64) -> Self {
        Self { baseline_target: Some(times), ..self }
    }

    /// Leaves the row out of the chart, because its ratio says more about the machine's disk or about one of
    /// Kafka's timers than about the brokers.
    pub fn uncharted(self) -> Self {
        Self { is_charted: false, ..self }
    }

    pub fn in_table(self, table: Table) -> Self {
        Self { table, is_charted: false, ..self }
    }

    /// Returns how many times better the median of one column is than that of another.
    fn ratio(&self, columns: &Columns, better: &str, worse: &str) -> Option<f64> {
        let better = spread(columns.get(better)?)[0];
        let worse = spread(columns.get(worse)?)[0];
        Some(if self.is_cost { worse / better } else { better / worse })
    }

    fn line(&self, columns: &Columns) -> String {
        let column = |name: &str| columns.get(name).map(|values| cell(values)).unwrap_or_default();
        let number = |value: Option<f64>| value.map(figure).unwrap_or_default();
        let lead = self.ratio(columns, OTTLA, KAFKA);
        let distance = self.ratio(columns, BASELINE, OTTLA);
        let mut verdicts = Vec::new();
        if let Some(target) = self.kafka_target {
            verdicts.push(verdict(&format!("ratio of {target}"), lead.map(|lead| lead >= target)));
        }
        if let Some(target) = self.baseline_target {
            verdicts.push(verdict(&format!("within {target} times"), distance.map(|times| times <= target)));
        }
        let verdicts = verdicts.join("; ");
        let cells = match self.table {
            Table::Kafka => {
                vec![column(KAFKA), column(OTTLA), column(BASELINE), number(lead), number(distance), verdicts]
            }
            Table::Itself => vec![column(OTTLA), column(BASELINE), number(distance), verdicts],
            Table::Java => vec![column(KAFKA), column(OTTLA), column(OTTLA_DEFAULT)],
        };
        format!("| {} | {} | {} |", self.label, self.unit, cells.join(" | "))
    }
}

/// A row's figures, by column.
type Columns = BTreeMap<&'static str, Vec<f64>>;

#[derive(Debug, Default)]
pub struct Report {
    rows: RefCell<Vec<(Row, Columns)>>,
    /// By row label, the largest fraction of CPU time that a JVM's JIT compilers used in any round.
    compiling: RefCell<BTreeMap<String, f64>>,
    failed_parts: RefCell<Vec<String>>,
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

    pub fn add_all<const N: usize>(&self, rows: &[Row; N], column: &'static str, values: [f64; N]) {
        rows.iter().zip(values).for_each(|(row, value)| self.add(row, column, value));
    }

    pub fn median(&self, row: &Row, column: &str) -> Option<f64> {
        let rows = self.rows.borrow();
        let (_, columns) = rows.iter().find(|(known, _)| known == row)?;
        Some(spread(columns.get(column)?)[0])
    }

    pub fn note_compiling(&self, row: &Row, share: f64) {
        self.compiling
            .borrow_mut()
            .entry(row.label.clone())
            .and_modify(|most| *most = share.max(*most))
            .or_insert(share);
    }

    pub fn note_failure(&self, part: String) {
        self.failed_parts.borrow_mut().push(part);
    }

    pub fn has_failures(&self) -> bool {
        !self.failed_parts.borrow().is_empty()
    }

    /// Returns, for each row of the chart, how many times better ottla's median is than Kafka's.
    pub fn charted_ratios(&self) -> Vec<(Row, f64)> {
        let rows = self.rows.borrow();
        let charted = rows.iter().filter(|(row, _)| row.is_charted);
        charted.filter_map(|(row, columns)| Some((row.clone(), row.ratio(columns, OTTLA, KAFKA)?))).collect()
    }

    pub fn tables(&self) -> String {
        let rows = self.rows.borrow();
        let mut lines = Vec::new();
        for table in [Table::Kafka, Table::Itself, Table::Java] {
            let of_table = rows.iter().filter(|(row, _)| row.table == table);
            let body: Vec<_> = of_table.map(|(row, columns)| row.line(columns)).collect();
            if !body.is_empty() {
                lines.push(format!("\n| Work | Unit | {} |", table.headings().join(" | ")));
                lines.push("|---".repeat(2 + table.headings().len()) + "|");
                lines.extend(body);
            }
        }
        lines.push(String::new());
        for (label, share) in self.compiling.borrow().iter().filter(|(_, share)| **share >= WARM_SHARE) {
            lines.push(format!("{label}: Kafka's compilers still took up to {:.0}%", share * 100.0));
        }
        for part in self.failed_parts.borrow().iter() {
            lines.push(format!(
                "**The part {part} has failed,** so its rows are missing or have too few rounds."
            ));
        }
        lines.join("\n")
    }
}
