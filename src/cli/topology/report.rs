//! What a topology command prints. Text appears as the command goes, with long lists cut short. With `--json`
//! the command prints one object when it ends, whose lists are whole.

use std::fmt::Display;

use serde_json::{Value, json};

use crate::cli::output::{CliResult, CommandOutput, count_with_noun};
use crate::cli::units::format_bytes;
use crate::client::ClientError;

/// The most rows of a list that are printed as text.
const MAX_ROWS: usize = 20;
/// The most items that a sentence names.
const MAX_NAMES: usize = 10;

/// The output of one command. Its JSON object always has `applied` and `warnings`.
#[derive(Debug)]
pub struct Report<'a> {
    output: &'a mut CommandOutput,
    object: Value,
    warnings: Vec<String>,
    is_applied: bool,
}

impl<'a> Report<'a> {
    pub fn new(output: &'a mut CommandOutput) -> Self {
        // The text is short, and `--execute | head` must still make the change.
        output.set_ignore_closed_pipe(true);
        Self { output, object: json!({}), warnings: Vec::new(), is_applied: false }
    }

    /// Sets a key of the JSON object.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.object[key] = value.into();
    }

    /// Prints a line of text at once, so that it keeps its place among the progress on standard error.
    pub fn line(&mut self, text: impl Display) -> CliResult {
        if self.output.is_json {
            return Ok(());
        }
        self.output.line(text)?;
        self.output.flush()
    }

    pub fn warn(&mut self, text: String) -> CliResult {
        self.line(format_args!("Warning: {text}"))?;
        self.warnings.push(text);
        Ok(())
    }

    /// Prints `rows` as a text table, if there are any.
    pub fn table(&mut self, rows: Vec<Value>, fields: &[&str]) -> CliResult {
        if self.output.is_json || rows.is_empty() {
            return Ok(());
        }
        self.output.table(&Value::Array(rows), fields)?;
        self.line("")
    }

    /// Sets `key` of the JSON object to `rows`, and prints the first few as a text table. There, `size` and
    /// `left` are the row's `bytes` and `bytes_left` with a unit.
    pub fn list(&mut self, key: &str, rows: Vec<Value>, fields: &[&str]) -> CliResult {
        let shown: Vec<Value> = rows.iter().take(MAX_ROWS).map(with_units).collect();
        let omitted = rows.len() - shown.len();
        self.set(key, rows);
        if self.output.is_json || shown.is_empty() {
            return Ok(());
        }
        self.output.table(&Value::Array(shown), fields)?;
        if omitted > 0 {
            self.line(format_args!("... and {omitted} more, which --json lists"))?;
        }
        self.line("")
    }

    /// Returns whether to apply the plan that has been printed.
    pub fn confirm(&mut self, execute: bool) -> CliResult<bool> {
        let is_agreed = self.output.confirm(execute)?;
        self.is_applied |= is_agreed;
        Ok(is_agreed)
    }

    pub fn is_applied(&self) -> bool {
        self.is_applied
    }

    /// Prints the JSON object, unless the command has failed before it could change anything.
    pub fn finish(mut self, outcome: CliResult) -> CliResult {
        if self.output.is_json && (outcome.is_ok() || self.is_applied) {
            self.object["applied"] = self.is_applied.into();
            self.object["warnings"] = self.warnings.into();
            self.output.json(&self.object)?;
        }
        outcome
    }
}

fn with_units(row: &Value) -> Value {
    let mut shown = row.clone();
    for (number, text) in [("bytes", "size"), ("bytes_left", "left")] {
        shown[text] = json!(row[number].as_u64().map(format_bytes));
    }
    shown
}

/// Names the first few items, and counts the others: `a, b and 7 more`.
pub fn some_of(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let named: Vec<_> = items.by_ref().take(MAX_NAMES).map(|item| item.to_string()).collect();
    match items.count() {
        0 => named.join(", "),
        others => format!("{} and {others} more", named.join(", ")),
    }
}

/// Fails if the controller has refused any of the `total` changes, each of which is a `noun`.
pub fn check_refusals(refusals: &[ClientError], total: usize, noun: &str) -> CliResult {
    let Some(first) = refusals.first() else { return Ok(()) };
    let total = count_with_noun(total, noun);
    Err(format!("the controller refused {} of {total}, and accepted any others. {first}", refusals.len())
        .into())
}
