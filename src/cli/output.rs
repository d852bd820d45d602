//! What commands print: tables for people or JSON for scripts on standard output, and notes and progress on
//! standard error.
//!
//! Names and record data come from other clients, so their control characters are escaped before they reach a
//! terminal.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Why a command ends early.
#[derive(Debug)]
pub enum CliError {
    /// The reader of standard output has closed it, as `head` does. The exit code is 0.
    ClosedPipe,
    /// A failure, with its cause and its remedy. The exit code is 1.
    Error(String),
    /// Bad arguments or settings. The exit code is 2.
    Usage(String),
}

pub type CliResult<T = ()> = Result<T, CliError>;

impl From<String> for CliError {
    fn from(why: String) -> Self {
        Self::Error(why)
    }
}

impl From<crate::client::ClientError> for CliError {
    fn from(error: crate::client::ClientError) -> Self {
        Self::Error(error.to_string())
    }
}

fn output_error(error: io::Error) -> CliError {
    if error.kind() == ErrorKind::BrokenPipe {
        CliError::ClosedPipe
    } else {
        format!("cannot write the output: {error}; check where it goes").into()
    }
}

/// Escapes control characters and bidirectional overrides, so that untrusted text cannot manipulate a
/// terminal.
pub fn escape(text: &str) -> String {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_harmful(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

/// Prints a line for the user on standard error.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
}

/// Formats a count with its noun: `1 record`, `2 records`.
pub fn count_with_noun(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Joins items with commas.
pub fn comma_separated(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

/// A command's buffered standard output. Call [`Self::flush`] to learn whether the writes succeeded.
#[derive(Debug)]
pub struct CommandOutput {
    pub is_json: bool,
    is_terminal: bool,
    ignores_closed_pipe: bool,
    stdout: BufWriter<Stdout>,
}

impl CommandOutput {
    pub fn new(is_json: bool) -> Self {
        Self {
            is_json,
            ignores_closed_pipe: false,
            is_terminal: io::stdout().is_terminal(),
            stdout: BufWriter::with_capacity(64 << 10, io::stdout()),
        }
    }

    /// Writes bytes without escaping them.
    pub fn write_raw(&mut self, bytes: &[u8]) -> CliResult {
        let written = self.stdout.write_all(bytes);
        self.check_write(written)
    }

    /// Sets whether a closed pipe is ignored. A command that prints a plan and then applies it sets this, so
    /// that `--execute | head` still makes the change.
    pub fn set_ignore_closed_pipe(&mut self, ignores: bool) {
        self.ignores_closed_pipe = ignores;
    }

    /// Converts the result of a write, and drops a closed-pipe error if such errors are being ignored.
    fn check_write(&self, written: io::Result<()>) -> CliResult {
        match written.map_err(output_error) {
            Err(CliError::ClosedPipe) if self.ignores_closed_pipe => Ok(()),
            outcome => outcome,
        }
    }

    /// Writes a record's key or value: unchanged to a pipe or a file, and escaped to a terminal.
    pub fn write_record_data(&mut self, bytes: &[u8]) -> CliResult {
        if !self.is_terminal {
            return self.write_raw(bytes);
        }
        let chunks = bytes
            .utf8_chunks()
            .map(|chunk| escape(chunk.valid()) + &chunk.invalid().escape_ascii().to_string());
        self.write_raw(chunks.collect::<String>().as_bytes())
    }

    pub fn line(&mut self, text: impl Display) -> CliResult {
        self.write_raw(format!("{}\n", escape(&text.to_string())).as_bytes())
    }

    /// Writes one line of JSON. `serde_json` escapes only U+0000 to U+001F, so the other control characters
    /// are escaped here.
    pub fn json(&mut self, value: &Value) -> CliResult {
        let mut text = value.to_string();
        if text.contains(char::is_control) {
            text = text
                .chars()
                .map(|c| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() })
                .collect();
        }
        self.write_raw(text.as_bytes()).and_then(|()| self.write_raw(b"\n"))
    }

    /// Prints `value` as JSON with `--json`, and otherwise lets `for_people` print it as text.
    pub fn show(
        &mut self,
        value: impl Into<Value>,
        for_people: impl FnOnce(&mut Self, &Value) -> CliResult,
    ) -> CliResult {
        let value = value.into();
        if self.is_json { self.json(&value) } else { for_people(self, &value) }
    }

    /// Prints an array of objects as a table, with one column for each of `fields`.
    pub fn table(&mut self, rows: &Value, fields: &[&str]) -> CliResult {
        let head = fields.iter().map(|field| field.replace('_', " ").to_uppercase()).collect();
        let rows = rows
            .as_array()
            .into_iter()
            .flatten()
            .map(|row| fields.iter().map(|field| escape(&cell(&row[field]))).collect());
        let rows: Vec<Vec<String>> = [head].into_iter().chain(rows).collect();
        let widths: Vec<_> = (0..fields.len())
            .map(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0))
            .collect();
        rows.iter().try_for_each(|row| {
            let cells = row
                .iter()
                .zip(&widths)
                .map(|(cell, width)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count()));
            self.line(cells.collect::<String>().trim_end())
        })
    }

    /// Prints one `Label: value` line for each of an object's `fields`.
    pub fn fields(&mut self, object: &Value, fields: &[&str]) -> CliResult {
        let width = fields.iter().map(|field| field.len() + 2).max().unwrap_or(0);
        fields.iter().try_for_each(|field| {
            let label = format!("{}{}:", field[..1].to_uppercase(), field[1..].replace('_', " "));
            self.line(format_args!("{label:width$}{}", cell(&object[field])))
        })
    }

    pub fn flush(&mut self) -> CliResult {
        let written = self.stdout.flush();
        self.check_write(written)
    }

    /// Whether there is a user to ask: the command runs on a terminal, and without `--json`.
    pub fn can_ask(&self) -> bool {
        !self.is_json && self.is_terminal && io::stdin().is_terminal()
    }

    /// Returns whether to apply the plan that was just printed. With `execute` it is applied. Otherwise the
    /// user is asked, but only on a terminal and without `--json`.
    pub fn confirm(&mut self, execute: bool) -> CliResult<bool> {
        self.flush()?;
        let prompts = !execute && self.can_ask();
        let mut answer = String::new();
        if prompts {
            let _ =
                write!(io::stderr(), "Apply this? [y/N] ").and_then(|()| io::stdin().read_line(&mut answer));
        }
        let is_agreed = execute || ["y", "yes"].contains(&&*answer.trim().to_lowercase());
        if !is_agreed {
            note("Nothing was changed. Add --execute to apply this.");
        }
        Ok(is_agreed)
    }
}

/// Formats a JSON value for a table. A null or an empty collection shows as `-`.
fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Object(fields) if fields.is_empty() => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => comma_separated(items.iter().map(cell)),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", cell(value))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

/// A progress line on standard error, which is rewritten while work goes on and erased on drop.
#[derive(Debug)]
pub struct Progress {
    /// When the line may next be rewritten. `None` if progress is not shown, as without a terminal.
    due: Option<Instant>,
    is_shown: bool,
}

impl Progress {
    const INTERVAL: Duration = Duration::from_millis(250);

    pub fn start(is_wanted: bool) -> Self {
        Self {
            due: (is_wanted && io::stderr().is_terminal()).then(|| Instant::now() + Self::INTERVAL),
            is_shown: false,
        }
    }

    pub fn update(&mut self, text: impl FnOnce() -> String) {
        if self.due.is_some_and(|due| due <= Instant::now()) {
            let _ = write!(io::stderr(), "\r\x1b[K{}", text());
            self.due = Some(Instant::now() + Self::INTERVAL);
            self.is_shown = true;
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            let _ = write!(io::stderr(), "\r\x1b[K");
        }
    }
}
