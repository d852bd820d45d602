//! What commands print: tables for people, JSON for scripts, and notes beside them.

use std::fmt::Display;
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Stdout, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

/// Why a command ends early.
#[derive(Debug)]
pub enum Failure {
    /// Whoever read the output has had enough.
    ClosedPipe,
    /// The cause and the remedy.
    Error(String),
    Usage(String),
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self::Error(why)
    }
}

impl From<crate::client::ClientError> for Failure {
    fn from(error: crate::client::ClientError) -> Self {
        Self::Error(error.to_string())
    }
}

fn unwritten(error: io::Error) -> Failure {
    if error.kind() == ErrorKind::BrokenPipe {
        Failure::ClosedPipe
    } else {
        format!("cannot write the output: {error}; check where it goes").into()
    }
}

/// Text from others, made harmless to a terminal.
pub fn escape(text: &str) -> String {
    let is_harmful =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.chars().flat_map(|c| if is_harmful(c) { c.escape_default().collect() } else { vec![c] }).collect()
}

pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", escape(&text.to_string()));
}

/// `1 record`, `2 records`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn joined(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

#[derive(Debug)]
pub struct Output {
    pub is_json: bool,
    is_terminal: bool,
    outlives_reader: bool,
    stdout: BufWriter<Stdout>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self {
            is_json,
            outlives_reader: false,
            is_terminal: io::stdout().is_terminal(),
            stdout: BufWriter::with_capacity(64 << 10, io::stdout()),
        }
    }

    pub fn raw(&mut self, bytes: &[u8]) -> Outcome {
        let written = self.stdout.write_all(bytes);
        self.judge(written)
    }

    /// With `is_acting`, a closed pipe does not end the command: its change is still to be made.
    pub fn outlive_reader(&mut self, is_acting: bool) {
        self.outlives_reader = is_acting;
    }

    fn judge(&self, written: io::Result<()>) -> Outcome {
        match written.map_err(unwritten) {
            Err(Failure::ClosedPipe) if self.outlives_reader => Ok(()),
            outcome => outcome,
        }
    }

    /// A record's bytes, which a pipe gets as they are.
    pub fn data(&mut self, bytes: &[u8]) -> Outcome {
        if !self.is_terminal {
            return self.raw(bytes);
        }
        let chunks = bytes
            .utf8_chunks()
            .map(|chunk| escape(chunk.valid()) + &chunk.invalid().escape_ascii().to_string());
        self.raw(chunks.collect::<String>().as_bytes())
    }

    pub fn line(&mut self, text: impl Display) -> Outcome {
        self.raw(format!("{}\n", escape(&text.to_string())).as_bytes())
    }

    /// JSON itself escapes only the first 32 control characters.
    pub fn json(&mut self, value: &Value) -> Outcome {
        let mut text = value.to_string();
        if text.contains(char::is_control) {
            text = text
                .chars()
                .map(|c| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() })
                .collect();
        }
        self.raw(text.as_bytes()).and_then(|()| self.raw(b"\n"))
    }

    /// Prints `value`, or else whatever `for_people` makes of it.
    pub fn show(
        &mut self,
        value: impl Into<Value>,
        for_people: impl FnOnce(&mut Self, &Value) -> Outcome,
    ) -> Outcome {
        let value = value.into();
        if self.is_json { self.json(&value) } else { for_people(self, &value) }
    }

    /// A list of objects, with one column for each of the fields named.
    pub fn table(&mut self, rows: &Value, fields: &[&str]) -> Outcome {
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

    /// One line for each of the fields named.
    pub fn fields(&mut self, object: &Value, fields: &[&str]) -> Outcome {
        let width = fields.iter().map(|field| field.len() + 2).max().unwrap_or(0);
        fields.iter().try_for_each(|field| {
            let label = format!("{}{}:", field[..1].to_uppercase(), field[1..].replace('_', " "));
            self.line(format_args!("{label:width$}{}", cell(&object[field])))
        })
    }

    pub fn flush(&mut self) -> Outcome {
        let written = self.stdout.flush();
        self.judge(written)
    }

    /// Whether the plan that was just printed is to be carried out. Only a person at a terminal is asked.
    pub fn confirm(&mut self, execute: bool) -> Outcome<bool> {
        self.flush()?;
        let (asks, mut answer) =
            (!execute && !self.is_json && self.is_terminal && io::stdin().is_terminal(), String::new());
        if asks {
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

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Object(fields) if fields.is_empty() => "-".into(),
        Value::String(text) => text.clone(),
        Value::Array(items) => joined(items.iter().map(cell)),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| format!("{name}={}", cell(value))).collect::<Vec<_>>().join(" ")
        }
        other => other.to_string(),
    }
}

/// One line on a terminal that is rewritten while work goes on, and is gone afterwards.
#[derive(Debug)]
pub struct Progress {
    /// `None` without a terminal.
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
            (self.due, self.is_shown) = (Some(Instant::now() + Self::INTERVAL), true);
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
