//! `ottla produce`: writes each line of standard input to a topic as one record.
//!
//! A thread reads and parses the input, while the main thread produces. A bad line ends the command, after
//! all the lines before it have been produced.

use std::io::{BufRead, BufReader, IsTerminal};

use clap::Args;
use tokio::sync::mpsc;

use super::connect::{ConnectionArgs, parse_key_value};
use super::output::{CliError, CliResult, Progress, count_with_noun, note};
use super::record;
use crate::client::{ProducerRecord, TopicProducer};
use crate::platform::Now;
use crate::types::Codec;

/// Lines that are already buffered are produced together, up to about this many bytes.
const CHUNK_BYTES: usize = 512 << 10;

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
    #[arg(long, default_value = "none", value_parser = ["none", "gzip", "snappy", "lz4", "zstd"])]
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
        let codecs =
            [("gzip", Codec::Gzip), ("snappy", Codec::Snappy), ("lz4", Codec::Lz4), ("zstd", Codec::Zstd)];
        let codec = codecs
            .into_iter()
            .find(|(name, _)| *name == self.compression)
            .map_or(Codec::None, |(_, codec)| codec);
        self.connect.run(async |cluster, output| {
            let mut producer = TopicProducer::start(cluster, &self.topic, codec).await?;
            let (sender, mut chunks) = mpsc::channel(2);
            let lines = self.lines.clone();
            let is_json = output.is_json;
            let is_interactive = std::io::stdin().is_terminal();
            if is_interactive {
                note("Type one record on each line, and end with Ctrl-D.");
            }
            std::thread::spawn(move || lines.read(is_json, &sender));
            let mut progress = Progress::start(!is_interactive);
            let mut outcome = Ok(());
            while outcome.is_ok()
                && let Some(chunk) = chunks.recv().await
            {
                outcome = async { Ok::<_, CliError>(producer.send(chunk?).await?) }.await;
                progress.update(|| count_with_noun(producer.acknowledged, "record"));
            }
            drop(progress);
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

impl LineFormat {
    /// Reads standard input to its end, and sends the records to `chunks`. A chunk is sent as soon as no
    /// further whole line is buffered, so slow input is not delayed. The records before a bad line are sent
    /// ahead of its error.
    fn read(&self, is_json: bool, chunks: &mpsc::Sender<Chunk>) {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, std::io::stdin());
        let mut chunk = Vec::new();
        let mut bytes = 0;
        for number in 1u64.. {
            let mut line = Vec::new();
            // `Err(None)` is the end of the input, and `Err(Some(_))` is a failure.
            let parsed = match input.read_until(b'\n', &mut line) {
                Ok(0) => Err(None),
                Ok(_) if is_json && line.trim_ascii().is_empty() => Ok(()),
                Ok(_) => self.parse(&line, is_json).map(|record| chunk.push(record)).map_err(|why| {
                    Some(format!("line {number}: {why}; mend it, and send the rest from there"))
                }),
                Err(error) => {
                    Err(Some(format!("cannot read standard input: {error}; check where it comes from")))
                }
            };
            bytes += line.len() + 16;
            if !chunk.is_empty()
                && (parsed.is_err() || bytes >= CHUNK_BYTES || !input.buffer().contains(&b'\n'))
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

    fn parse(&self, line: &[u8], is_json: bool) -> Result<ProducerRecord, String> {
        let line = line.strip_suffix(b"\n").map_or(line, |line| line.strip_suffix(b"\r").unwrap_or(line));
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
