//! `kafka-console-producer`. It always waits until every record is acknowledged by all in-sync replicas, and
//! unlike Kafka's tool it exits with 1 if one is not.

use std::io::{BufRead, IsTerminal, stdin};

use clap::Args;

use super::connection::ToolConnection;
use crate::cli::connect::parse_key_value;
use crate::cli::output::{CliResult, note};
use crate::cli::produce::{CODECS, parse_codec, send_lines};
use crate::client::{ProducerRecord, TopicProducer};
use crate::platform::Now;

/// The producer's settings that would change which records are written, or where.
const UNSUPPORTED_SETTINGS: [&str; 3] = ["partitioner.class", "interceptor.classes", "transactional.id"];

#[derive(Debug, Args)]
pub struct ConsoleProducer {
    /// The topic to write to
    #[arg(long)]
    topic: String,
    /// How a line is read: parse.key, key.separator, parse.headers, headers.delimiter, headers.separator,
    /// headers.key.separator, null.marker or ignore.error; may be repeated
    #[arg(long, alias = "property", value_name = "KEY=VALUE", value_parser = parse_key_value)]
    reader_property: Vec<(String, String)>,
    /// How to compress the batches
    #[arg(long, num_args = 0..=1, default_missing_value = "gzip", value_parser = CODECS)]
    compression_codec: Option<String>,
    /// Has no effect, because every record is waited for
    #[arg(long)]
    sync: bool,
    /// Has no effect, because every record is written with acks=all
    #[arg(long, value_name = "ACKS", allow_negative_numbers = true)]
    request_required_acks: Option<String>,
    /// Has no effect, and nor have Kafka's other options for batches and retries
    #[arg(long, value_name = "N", aliases = [
        "timeout", "max-block-ms", "max-memory-bytes", "max-partition-memory-bytes", "message-send-max-retries",
        "metadata-expiry-ms", "request-timeout-ms", "retry-backoff-ms", "socket-buffer-size",
    ])]
    batch_size: Option<u64>,
    #[command(flatten)]
    connect: ToolConnection,
}

/// The properties of Kafka's `LineMessageReader`.
#[derive(Debug)]
struct LineReader {
    has_key: bool,
    has_headers: bool,
    ignores_errors: bool,
    key_separator: String,
    headers_delimiter: String,
    headers_separator: String,
    headers_key_separator: String,
    null_marker: Option<String>,
}

impl ConsoleProducer {
    pub fn run(self) -> CliResult {
        let reader = LineReader::new(&self.reader_property)?;
        let mut values = self.connect.values()?;
        values.retain(|_, value| !value.is_empty());
        if let Some(name) = UNSUPPORTED_SETTINGS.iter().find(|name| values.contains_key(**name)) {
            return Err(format!("{name} cannot be honoured; remove it from the client's settings").into());
        }
        // Like Kafka's tool, create no topic if there is nothing to write.
        if !stdin().is_terminal() && stdin().lock().fill_buf().is_ok_and(<[u8]>::is_empty) {
            return Ok(());
        }
        let codec = self.compression_codec.clone().or(values.remove("compression.type"));
        if codec.as_deref().is_some_and(|name| !CODECS.contains(&name)) {
            return Err(format!("compression.type must be one of {}", CODECS.join(", ")).into());
        }
        self.connect.run(async |cluster, _| {
            let codec = parse_codec(codec.as_deref().unwrap_or_default());
            let mut producer = TopicProducer::start(cluster, &self.topic, codec).await?;
            send_lines(&mut producer, move |line| reader.parse(line).map(Some)).await
        })
    }
}

fn split<'a>(bytes: &'a [u8], separator: &str) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|it| it == separator.as_bytes())?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}

impl LineReader {
    fn new(properties: &[(String, String)]) -> Result<Self, String> {
        let mut reader = Self {
            has_key: false,
            has_headers: false,
            ignores_errors: false,
            key_separator: "\t".into(),
            headers_delimiter: "\t".into(),
            headers_separator: ",".into(),
            headers_key_separator: ":".into(),
            null_marker: None,
        };
        for (name, value) in properties {
            let is_true = value.trim().eq_ignore_ascii_case("true");
            match &**name {
                "parse.key" => reader.has_key = is_true,
                "parse.headers" => reader.has_headers = is_true,
                "ignore.error" => reader.ignores_errors = is_true,
                "null.marker" => reader.null_marker = Some(value.clone()),
                _ if value.is_empty() => return Err(format!("the property {name:?} is empty")),
                "key.separator" => reader.key_separator = value.clone(),
                "headers.delimiter" => reader.headers_delimiter = value.clone(),
                "headers.separator" => reader.headers_separator = value.clone(),
                "headers.key.separator" => reader.headers_key_separator = value.clone(),
                _ => note(format_args!("Warning: as in Kafka, the property {name:?} has no effect.")),
            }
        }
        Ok(reader)
    }

    fn parse(&self, mut line: &[u8]) -> Result<ProducerRecord, String> {
        let mut record = ProducerRecord { timestamp: Now::wall_ms(), ..ProducerRecord::default() };
        if self.has_headers {
            let headers = self.take(&mut line, &self.headers_delimiter, "headers delimiter")?;
            let mut rest = headers.filter(|headers| self.nullable(headers).is_some());
            while let Some(headers) = rest {
                let (mut header, after) = split(headers, &self.headers_separator)
                    .map_or((headers, None), |(first, after)| (first, Some(after)));
                record.headers.push(
                    match self.take(&mut header, &self.headers_key_separator, "header key separator")? {
                        Some(key) => (key.into(), self.nullable(header)),
                        None => (header.into(), None),
                    },
                );
                rest = after;
            }
        }
        if self.has_key {
            record.key =
                self.take(&mut line, &self.key_separator, "key separator")?.and_then(|it| self.nullable(it));
        }
        record.value = self.nullable(line);
        Ok(record)
    }

    /// Takes the part before `separator` off `rest`. Returns `None` if there is no separator and that is ignored.
    fn take<'a>(&self, rest: &mut &'a [u8], separator: &str, what: &str) -> Result<Option<&'a [u8]>, String> {
        let Some((part, after)) = split(rest, separator) else {
            return if self.ignores_errors { Ok(None) } else { Err(format!("it has no {what}")) };
        };
        *rest = after;
        Ok(Some(part))
    }

    fn nullable(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        self.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != bytes).then(|| bytes.into())
    }
}
