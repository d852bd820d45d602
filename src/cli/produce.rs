//! `ottla produce`: writes each line of standard input to a topic as one record.
//!
//! A thread reads and parses the input, while the main thread produces. A bad line ends the command, after
//! all the lines before it have been produced.

use std::io::{BufRead, BufReader, IsTerminal};

use clap::Args;
use tokio::sync::mpsc;

use super::connect::{ConnectionArgs, parse_key_value};
use super::output::{CliResult, Progress, count_with_noun, note};
use super::record;
use crate::client::{ProducerRecord, TopicProducer};
use crate::platform::Now;
use crate::types::Codec;

/// Lines that are already buffered are produced together, up to about this many bytes.
const CHUNK_BYTES: usize = 512 << 10;
pub(super) const CODECS: [&str; 5] = ["none", "gzip", "snappy", "lz4", "zstd"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const UTF_16_MARKS: [[u8; 2]; 2] = [[0xff, 0xfe], [0xfe, 0xff]];

#[derive(Debug, Args)]
#[command(after_help = "With --json each line is a whole record, as `ottla consume --json` prints it.

Examples:
  echo hello | ottla produce orders
  printf 'ann:1\\nbob:2\\n' | ottla produce orders --key-separator : --header source=shell
  ottla consume orders --json | ottla produce copy --json")]
pub struct Produce {
    /// It is created if the broker creates topics by itself
    topic: String,
    #[command(flatten)]
    lines: LineFormat,
    /// How to compress the batches
    #[arg(long, default_value = "none", value_parser = CODECS)]
    compression: String,
    #[command(flatten)]
    connect: ConnectionArgs,
}

// The options that say how a line of input becomes a record.
#[derive(Debug, Clone, Args)]
struct LineFormat {
    /// The key of every record
    #[arg(long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// Each line is a key, this text, and a value
    #[arg(
        long,
        value_name = "TEXT",
        conflicts_with = "json",
        value_parser = clap::builder::NonEmptyStringValueParser::new()
    )]
    key_separator: Option<String>,
    /// A header for every record; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_key_value)]
    header: Vec<(String, String)>,
    /// The partition for every record [default: by the key, as Kafka's Java client chooses]
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Send each JSON record to the partition that it names
    #[arg(long, requires = "json", conflicts_with = "partition")]
    keep_partitions: bool,
}

/// Records to produce together, or the error that ended the input.
type Chunk = Result<Vec<ProducerRecord>, String>;

impl Produce {
    pub fn run(self) -> CliResult {
        self.connect.run(async |cluster, output| {
            let mut producer =
                TopicProducer::start(cluster, &self.topic, parse_codec(&self.compression)).await?;
            let lines = self.lines.clone();
            let is_json = output.is_json;
            // With a separator of blanks, a blank line is a record with an empty key.
            let skips_blank_lines =
                is_json || lines.key_separator.as_ref().is_some_and(|it| !it.trim().is_empty());
            let outcome = send_lines(&mut producer, move |line| {
                match skips_blank_lines && line.trim_ascii().is_empty() {
                    true => Ok(None),
                    false => lines.parse(line, is_json).map(Some),
                }
            })
            .await;
            let acknowledged = count_with_noun(producer.acknowledged, "record");
            match producer.in_doubt {
                0 => note(format_args!("Produced {acknowledged}")),
                count => note(format_args!(
                    "Produced {acknowledged} for certain. {count} more may or may not be stored, because no \
                     acknowledgement came. Read the end of the topic before you send them again."
                )),
            }
            outcome
        })
    }
}

/// Returns the codec that one of [`CODECS`] names.
pub(super) fn parse_codec(name: &str) -> Codec {
    let codecs =
        [("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)];
    codecs.into_iter().find(|(known, _)| *known == name).map_or(Codec::None, |(_, codec)| codec)
}

/// Turns a line without its line break into a record, or into none.
pub(super) trait ParseLine:
    Fn(&[u8]) -> Result<Option<ProducerRecord>, String> + Send + 'static
{
}

impl<T: Fn(&[u8]) -> Result<Option<ProducerRecord>, String> + Send + 'static> ParseLine for T {}

/// Produces the lines of standard input, until it ends or a line is bad.
pub(super) async fn send_lines(producer: &mut TopicProducer<'_>, parse: impl ParseLine) -> CliResult {
    let (sender, mut chunks) = mpsc::channel(2);
    let is_interactive = std::io::stdin().is_terminal();
    if is_interactive {
        note("Type one record on each line, and end with Ctrl-D.");
    }
    std::thread::spawn(move || read_lines(&parse, &sender));
    let mut progress = Progress::start(!is_interactive);
    while let Some(chunk) = chunks.recv().await {
        producer.send(chunk?).await?;
        progress.update(|| count_with_noun(producer.acknowledged, "record"));
    }
    Ok(())
}

/// Reads standard input to its end, and sends the records to `chunks`. A chunk is sent as soon as no
/// further whole line is buffered, so slow input is not delayed. The records before a bad line are sent
/// ahead of its error.
fn read_lines(parse: &dyn ParseLine, chunks: &mpsc::Sender<Chunk>) {
    let mut input = BufReader::with_capacity(CHUNK_BYTES, std::io::stdin());
    let mut chunk = Vec::new();
    let mut bytes = 0;
    for number in 1u64.. {
        let mut line = Vec::new();
        // `Err(None)` is the end of the input, and `Err(Some(_))` is a failure.
        let read = input.read_until(b'\n', &mut line);
        // An editor's byte-order mark belongs to the file, and not to its first record.
        if number == 1 && line.starts_with(BYTE_ORDER_MARK) {
            line.drain(..BYTE_ORDER_MARK.len());
        }
        let parsed = match read {
            Ok(_) if number == 1 && UTF_16_MARKS.iter().any(|mark| line.starts_with(mark)) => {
                Err(Some("the input is in UTF-16, going by its first two bytes; save it as UTF-8".into()))
            }
            Ok(_) if number == 1 && !line.ends_with(b"\n") && line.trim_ascii_end().contains(&b'\r') => Err(Some(
                "the input's lines end in CR alone; convert it with `tr '\\r' '\\n'`, or end it with LF if it \
                 is one record"
                    .into(),
            )),
            Ok(_) if line.is_empty() => Err(None),
            Ok(_) => parse(without_line_break(&line))
                .map(|record| chunk.extend(record))
                .map_err(|why| Some(format!("line {number}: {why}; mend it, and send the rest from there"))),
            Err(error) => {
                Err(Some(format!("cannot read standard input: {error}; check where it comes from")))
            }
        };
        bytes += line.len() + 16;
        if !chunk.is_empty() && (parsed.is_err() || bytes >= CHUNK_BYTES || !input.buffer().contains(&b'\n'))
        {
            bytes = 0;
            if chunks.blocking_send(Ok(std::mem::take(&mut chunk))).is_err() {
                return;
            }
        }
        if let Err(why) = parsed {
            return why.into_iter().for_each(|why| drop(chunks.blocking_send(Err(why))));
        }
    }
}

fn without_line_break(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line))
}

impl LineFormat {
    fn parse(&self, line: &[u8], is_json: bool) -> Result<ProducerRecord, String> {
        let headers =
            self.header.iter().map(|(key, value)| (key.clone().into(), Some(value.clone().into()))).collect();
        let defaults = ProducerRecord {
            partition: self.partition,
            timestamp: Now::wall_ms(),
            key: self.key.clone().map(Into::into),
            value: None,
            headers,
        };
        match self.key_separator.as_ref().map(String::as_bytes) {
            _ if is_json => record::from_json(line, defaults, self.keep_partitions),
            None => Ok(ProducerRecord { value: Some(line.into()), ..defaults }),
            Some(separator) => {
                let at = line
                    .windows(separator.len())
                    .position(|it| it == separator)
                    .ok_or("it lacks the --key-separator")?;
                Ok(ProducerRecord {
                    key: Some(line[..at].into()),
                    value: Some(line[at + separator.len()..].into()),
                    ..defaults
                })
            }
        }
    }
}
