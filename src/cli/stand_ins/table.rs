//! Prints tables as Kafka's tools lay them out.

use crate::cli::output::{CliResult, CommandOutput, escape};

/// A table whose cells are padded with spaces. A column is as wide as its widest cell.
pub struct Table {
    /// The least width of each column. A column with 0 is not padded.
    widths: Vec<usize>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// Each column has a heading and a least width.
    pub fn new(columns: &[(&str, usize)]) -> Self {
        Self {
            widths: columns.iter().map(|(_, width)| *width).collect(),
            rows: vec![columns.iter().map(|(heading, _)| heading.to_string()).collect()],
        }
    }

    pub fn push(&mut self, cells: &[&dyn ToString]) {
        self.rows.push(cells.iter().map(|cell| escape(&cell.to_string())).collect());
    }

    pub fn print(&self, output: &mut CommandOutput) -> CliResult {
        self.print_with(output, " ", "")
    }

    /// Prints `separator` between the cells of a row, and `end` after the last.
    pub fn print_with(&self, output: &mut CommandOutput, separator: &str, end: &str) -> CliResult {
        let width = |(column, least): (usize, &usize)| match least {
            0 => 0,
            _ => self.rows.iter().map(|row| row[column].chars().count()).fold(*least, usize::max),
        };
        let widths: Vec<_> = self.widths.iter().enumerate().map(width).collect();
        for row in &self.rows {
            let cells: Vec<_> =
                row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
            output.write_raw(format!("{}{end}\n", cells.join(separator)).as_bytes())?;
        }
        Ok(())
    }
}

/// Returns a cell's text, or `-` if it has no value.
pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or("-".into())
}

/// Prints a line of fields with tabs between them.
pub fn print_fields(output: &mut CommandOutput, fields: &[&str]) -> CliResult {
    let fields: Vec<_> = fields.iter().map(|field| escape(field)).collect();
    output.write_raw(format!("{}\n", fields.join("\t")).as_bytes())
}
