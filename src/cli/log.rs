//! `ottla log`: verifies, dumps and repairs the partition logs of a stopped node.
//!
//! Only `repair` changes any log. It shows the damage first, and keeps a copy of the bytes that it drops.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::output::{CliResult, CommandOutput, Progress, count_with_noun, note};
use super::record;
use crate::platform::{Disk, Limit, OsDisk};
use crate::records::{Record, RecordBatch};
use crate::storage::{
    DamagedRange, DataDir, DirList, JournalScan, LogResult, LogStore, NodeIdentity, PartitionSurvey,
    SegmentReader, segments_in,
};
use crate::types::{Offset, TopicPartition};

const DAMAGE_COLUMNS: [&str; 6] = ["file", "position", "bytes", "first_offset", "next_offset", "why"];

#[derive(Debug, Args)]
pub struct LogArgs {
    #[command(subcommand)]
    command: LogCommand,
    /// The stopped node's data
    #[arg(id = "dir", long = "data-dir", global = true, value_name = "DIR", default_value = "./ottla-data")]
    data_dir: PathBuf,
    /// JSON in place of text
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Debug, Subcommand)]
enum LogCommand {
    /// Check every batch of some or all partitions, and change nothing
    #[command(
        after_help = "Examples:\n  ottla log verify --data-dir /var/lib/ottla\n  ottla log verify orders-0"
    )]
    Verify {
        /// Named as their directories are, such as orders-0
        #[arg(value_parser = parse_partition)]
        partitions: Vec<TopicPartition>,
    },
    /// Print the batches or the records of a segment, or of a partition's directory
    #[command(after_help = "Examples:\n  ottla log dump ottla-data/orders-0\n  \
                      ottla log dump ottla-data/orders-0/00000000000000000000.log --records --json")]
    Dump {
        path: PathBuf,
        /// Each record, aborted ones too, in place of each batch
        #[arg(long)]
        records: bool,
    },
    /// Drop the damaged byte ranges of a partition that has no other replica. They are shown first, and a
    /// copy is kept
    #[command(after_help = "Examples:\n  ottla log repair orders-0\n  ottla log repair orders-0 --execute")]
    Repair {
        /// Named as its directory is, such as orders-0
        #[arg(value_parser = parse_partition)]
        partition: TopicPartition,
        /// Drop them without asking
        #[arg(long)]
        execute: bool,
    },
}

fn parse_partition(text: &str) -> Result<TopicPartition, &'static str> {
    TopicPartition::from_dir_name(text.trim_end_matches('/'))
        .ok_or("write it as TOPIC-NUMBER, such as orders-0")
}

impl LogArgs {
    pub fn run(self) -> CliResult {
        let output = &mut CommandOutput::new(self.json);
        let open = || DataDir::open_existing(&self.data_dir).map_err(|error| error.to_string());
        let outcome = match self.command {
            LogCommand::Verify { partitions } => verify(&open()?, partitions, output),
            LogCommand::Dump { path, records } => {
                dump(&if path.exists() { path } else { self.data_dir.join(path) }, records, output)
            }
            LogCommand::Repair { partition, execute } => repair(&open()?, &partition, execute, output),
        };
        outcome.and(output.flush())
    }
}

/// Reads the journal that a crash has left, if any. Returns it with the partitions that have records in it.
fn scan_journal(dir: &DataDir) -> CliResult<(JournalScan, Vec<TopicPartition>)> {
    let failed = |error| format!("cannot read the journal: {error}; check the disk");
    let scan = JournalScan::of_stopped_node(&OsDisk, &dir.path).map_err(failed)?;
    let partitions = scan.end_offsets().map_err(failed)?.into_keys().collect();
    Ok((scan, partitions))
}

/// Scans one partition for damage, with a progress line. The outer error means that the partition does not
/// exist, and the inner error that it could not be scanned.
fn scan_partition(dir: &DataDir, name: &TopicPartition) -> CliResult<LogResult<PartitionSurvey>> {
    let path = dir.path.join(name.to_string());
    let mut progress = Progress::start(true);
    let mut bytes = 0;
    if !path.is_dir() {
        return Err(
            format!("{} has no partition {name}; check the name and --data-dir", dir.path.display()).into()
        );
    }
    Ok(PartitionSurvey::run(&LogStore::new(Arc::new(OsDisk), 16, Limit::unlimited()), path, &mut |more| {
        bytes += more;
        progress.update(|| format!("{name}: {} MB", bytes / 1_000_000));
    }))
}

/// Returns one JSON row for each damaged byte range.
fn damage_rows<'a>(damage: impl IntoIterator<Item = &'a DamagedRange>) -> Value {
    let row = |DamagedRange { file, bytes, offsets, why, .. }: &DamagedRange| {
        let position = bytes.start;
        let first_offset = offsets.start.0;
        let next_offset = offsets.end.0;
        json!({
            "file": file.to_string_lossy(),
            "position": position,
            "bytes": bytes.end - position,
            "first_offset": first_offset,
            "next_offset": next_offset,
            "why": why,
        })
    };
    damage.into_iter().map(row).collect()
}

/// Verifies `partitions` or, if none are named, every partition and the metadata log. Fails if anything is
/// damaged.
fn verify(dir: &DataDir, mut partitions: Vec<TopicPartition>, output: &mut CommandOutput) -> CliResult {
    let mut metadata_result = Ok(());
    if partitions.is_empty() {
        let names =
            OsDisk.list(&dir.path).map_err(|error| format!("cannot read {error}; check --data-dir"))?;
        partitions = names
            .iter()
            .filter(|name| dir.path.join(name).is_dir())
            .filter_map(|name| TopicPartition::from_dir_name(name))
            .collect();
        partitions.sort();
        for other in DirList::read(&OsDisk, &dir.path)
            .map_err(|error| error.to_string())?
            .iter()
            .flat_map(DirList::paths)
        {
            note(format_args!(
                "The node also has the directory {}, which needs a run of its own.",
                other.display()
            ));
        }
        // Only the node's own directory has metadata.
        if !dir.path.join(crate::config::LOG_DIR_MARKER).exists() {
            metadata_result =
                crate::quorum::verify_metadata_files(&OsDisk, &dir.path).map_err(|error| error.to_string());
        }
    }
    let (journal, journaled) = scan_journal(dir)?;
    if !journaled.is_empty() {
        note(format_args!(
            "The node did not stop cleanly. The journal has records of {} that the segments may lack, and the \
             next start writes them there.",
            count_with_noun(journaled.len(), "partition")
        ));
    }
    let mut rows = Vec::new();
    for name in &partitions {
        rows.push(match scan_partition(dir, name)? {
            Ok(it) => {
                let torn_bytes: u64 = it.torn_writes.iter().map(|it| it.bytes.end - it.bytes.start).sum();
                json!({
                    "partition": name.to_string(),
                    "batches": it.batches,
                    "records": it.records,
                    "bytes": it.bytes,
                    "torn_bytes": torn_bytes,
                    "damage": damage_rows(&it.damage),
                })
            }
            Err(error) => {
                let path = dir.path.join(name.to_string());
                let damage = json!({ "file": path.to_string_lossy(), "why": error.to_string() });
                json!({ "partition": name.to_string(), "damage": [damage] })
            }
        });
    }
    let damaged: Vec<_> = rows.iter().filter(|row| row["damage"].get(0).is_some()).cloned().collect();
    output.show(rows, |output, rows| {
        output.table(rows, &["partition", "batches", "records", "bytes", "torn_bytes"])?;
        let damage =
            Value::from_iter(damaged.iter().filter_map(|row| row["damage"].as_array()).flatten().cloned());
        if damaged.is_empty() {
            Ok(())
        } else {
            output.line("").and_then(|()| output.table(&damage, &DAMAGE_COLUMNS))
        }
    })?;
    metadata_result?;
    journal.problems().next().map_or(Ok(()), Err)?;
    let Some(first) = damaged.first().and_then(|row| row["partition"].as_str()) else { return Ok(()) };
    let count = count_with_noun(damaged.len(), "partition");
    Err(format!(
        "found damage in {count}; a replica copies its leader again by itself, \
         and for the only copy there is `ottla log repair {first}`"
    )
    .into())
}

fn repair(dir: &DataDir, name: &TopicPartition, execute: bool, output: &mut CommandOutput) -> CliResult {
    let failed = |error: &dyn std::fmt::Display| {
        format!("cannot repair {name}: {error}; mend that, or restore it from a backup")
    };
    output.set_ignore_closed_pipe(execute);
    // The next start would write the journal's batches over the repaired segment.
    if scan_journal(dir)?.1.contains(name) {
        return Err(format!(
            "the journal has records of {name} that its segments may lack; start the node, which writes them \
             there, and stop it again"
        )
        .into());
    }
    let survey = scan_partition(dir, name)?.map_err(|error| failed(&error))?;
    let dropped = damage_rows(
        survey.damage.iter().chain(survey.torn_writes.iter().filter(|_| !survey.damage.is_empty())),
    );
    if survey.damage.is_empty() {
        note(format_args!("{name} has no damage."));
    } else if !output.is_json {
        output
            .line("These bytes would be dropped, with the records from each first offset up to its next:")?;
        output.table(&dropped, &DAMAGE_COLUMNS)?;
    }
    if !survey.damage.is_empty() {
        output.flush()?;
        note(
            "Do this only to a partition's last copy. \
             A replica mends itself from its leader once it is started.",
        );
    }
    for offset in &survey.undecided_txns {
        note(format_args!(
            "The transaction that holds offset {offset} may lose its marker. \
             It would then end as its producer's next one does."
        ));
    }
    let mut kept = None;
    if !survey.damage.is_empty() && output.confirm(execute)? {
        if std::fs::metadata(dir.path.join(name.to_string()))
            .is_ok_and(|it| it.uid() != rustix::process::geteuid().as_raw())
        {
            return Err(format!(
                "{name} belongs to another user; repair it as that user, \
                 so that the broker can write the new files"
            )
            .into());
        }
        // Remove the clean-shutdown marker first. The repair drops records, so the controller must not go on
        // assuming that this replica has every committed record.
        NodeIdentity::remove_clean_shutdown_marker(&OsDisk, &dir.path).map_err(|error| failed(&error))?;
        let kept_in =
            kept.insert(survey.repair().map_err(|error| failed(&error))?.to_string_lossy().into_owned());
        note(format_args!("Repaired {name}. The dropped bytes are in {kept_in}"));
    }
    output.show(json!({ "applied": kept.is_some(), "damage": dropped, "kept_in": kept }), |_, _| Ok(()))
}

fn dump(path: &Path, prints_records: bool, output: &mut CommandOutput) -> CliResult {
    let unreadable = |error| format!("cannot read {error}; name a .log file or a partition's directory");
    let files = if path.is_dir() {
        segments_in(path).map_err(unreadable)?.into_iter().map(|(_, file)| file).collect()
    } else {
        vec![path.to_owned()]
    };
    let mut damaged_bytes = 0;
    for file in files {
        let mut walk = SegmentReader::open(&file).map_err(unreadable)?;
        while let (position, false) = (walk.position, walk.is_at_end()) {
            match walk.next_batch().map_err(unreadable)? {
                Some(batch) if prints_records => print_records(&batch, output)?,
                Some(batch) => print(&describe_batch(&batch, position), output)?,
                None if walk.is_at_padding().map_err(unreadable)? => break,
                None => {
                    walk.skip_damage(Offset(0)..Offset(i64::MAX)).map_err(unreadable)?;
                    output.flush()?;
                    note(format_args!(
                        "{}: bytes {position} to {} hold no sound batch",
                        file.display(),
                        walk.position
                    ));
                    damaged_bytes += walk.position - position;
                }
            }
        }
    }
    if damaged_bytes == 0 {
        Ok(())
    } else {
        Err(format!(
            "{} could not be read as batches; see `ottla log verify`",
            count_with_noun(damaged_bytes, "byte")
        )
        .into())
    }
}

fn describe_batch(batch: &RecordBatch, position: u64) -> Value {
    let header = &batch.header;
    let lower = |name: &dyn std::fmt::Debug| format!("{name:?}").to_lowercase();
    json!({
        "base_offset": header.base_offset.0,
        "last_offset": header.last_offset().0,
        "records": header.record_count,
        "position": position,
        "bytes": header.size(),
        "max_timestamp": header.max_timestamp,
        "compression": header.codec().map(|codec| lower(&codec)),
        "leader_epoch": header.leader_epoch.0,
        "producer_id": header.producer.id.0,
        "producer_epoch": header.producer.epoch.0,
        "base_sequence": header.base_sequence,
        "transactional": header.is_transactional(),
        "marker": batch.marker().map(|marker| lower(&marker.outcome)),
    })
}

fn print_records(batch: &RecordBatch, output: &mut CommandOutput) -> CliResult {
    let unreadable =
        |error| format!("{error} It is at offset {}; see `ottla log verify`", batch.header.base_offset);
    for stored in
        batch.decompress_stored().map_err(unreadable)?.records().filter(|_| !batch.header.is_control())
    {
        let stored = stored.map_err(unreadable)?;
        print(
            &record::to_json(&Record {
                timestamp: batch.header.log_append_time().unwrap_or(stored.timestamp),
                ..stored
            }),
            output,
        )?;
    }
    Ok(())
}

fn print(object: &Value, output: &mut CommandOutput) -> CliResult {
    if output.is_json {
        return output.json(object);
    }
    let fields = object.as_object().into_iter().flatten().map(|(name, value)| format!("{name}={value}"));
    output.line(fields.collect::<Vec<_>>().join(" "))
}
