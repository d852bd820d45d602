//! `ottla backup`: the arguments, progress line and summary of a backup and of its verification. The `backup`
//! module does the work.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use clap::{ArgGroup, Args};
use serde_json::{Value, json};

use super::connect::ConnectionArgs;
use super::output::{CliResult, CommandOutput, Progress, count_with_noun, note};
use super::store::StoreArgs;
use super::units::{format_bytes, parse_rate};
use crate::backup::{BackupOptions, BackupSummary, ByteProgress, back_up, verify};
use crate::platform::sys;

/// How many damaged partitions a verification lists.
const MAX_LISTED_PROBLEMS: usize = 20;
/// How often the progress is printed where there is no terminal.
const NOTE_INTERVAL: Duration = Duration::from_secs(10);
const SUMMARY_FIELDS: [&str; 5] = ["source_cluster_id", "taken_at", "topics", "partitions", "bytes"];

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("action").required(true).args(["to", "verify"]))]
#[command(after_help = "Examples:
  ottla backup --to /mnt/backups/ottla
  ottla backup --to /mnt/backups/ottla --throttle 50MB --command-config admin.properties
  ottla backup --to s3://backups/ottla
  ottla backup --verify /mnt/backups/ottla")]
pub struct Backup {
    /// A new or empty directory or s3://bucket/prefix, or one with an earlier backup of this cluster
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// The most bytes to copy in a second, such as 50MB
    #[arg(long, value_name = "RATE", value_parser = parse_rate, conflicts_with = "verify")]
    throttle: Option<u64>,
    /// Go on even if the cluster has lost records that the backup has, and drop them from the backup too
    #[arg(long, conflicts_with = "verify")]
    accept_loss: bool,
    /// Check every checksum and offset of this backup, without a cluster
    #[arg(long, value_name = "DIR")]
    verify: Option<PathBuf>,
    #[command(flatten)]
    store: StoreArgs,
    #[command(flatten)]
    connect: ConnectionArgs,
}

impl Backup {
    pub fn run(self) -> CliResult {
        match (&self.to, &self.verify) {
            (Some(path), _) => self.run_backup(path),
            (None, path) => self.run_verify(path.as_deref().expect("one of the two options is required")),
        }
    }

    fn run_backup(&self, path: &Path) -> CliResult {
        sys::reuse_large_buffers();
        let (medium, path) = self.store.open_medium(path)?;
        let progress = ByteProgress::default();
        let options = BackupOptions { rate: self.throttle, accepts_loss: self.accept_loss };
        let mut report = None;
        with_progress_line(&progress, || {
            self.connect.run(async |cluster, _| {
                report = Some(back_up(cluster, medium.clone(), &path, options, &progress).await?);
                Ok(())
            })
        })?;
        let report = report.expect("a backup that succeeds has a report");
        report.notes.iter().for_each(note);
        let more = [("copied_bytes", json!(progress.done()))];
        show_summary(self.connect.json, &report.summary, &more, &[("notes", json!(report.notes))])
    }

    fn run_verify(&self, path: &Path) -> CliResult {
        let progress = ByteProgress::default();
        let (medium, path) = self.store.open_medium(path)?;
        let mut report = with_progress_line(&progress, || verify(medium, &path, &progress))?;
        let damaged = report.problems.len();
        report.problems.truncate(MAX_LISTED_PROBLEMS);
        let more = [("damaged_partitions", json!(damaged))];
        let shown =
            show_summary(self.connect.json, &report.summary, &more, &[("problems", json!(report.problems))]);
        if damaged == 0 {
            return shown;
        }
        let verdict = format!("{} of the backup cannot be restored:", count_with_noun(damaged, "partition"));
        Err(format!("{verdict}\n{}", report.problems.join("\n")).into())
    }
}

/// Prints `summary`, and then the fields in `more`. Those in `json_only` are left out of the text.
pub(super) fn show_summary(
    is_json: bool,
    summary: &BackupSummary,
    more: &[(&str, Value)],
    json_only: &[(&str, Value)],
) -> CliResult {
    let mut object = json!({
        "source_cluster_id": summary.cluster_name,
        "taken_at": format_time(summary.began_ms),
        "topics": summary.topics,
        "partitions": summary.partitions,
        "bytes": summary.bytes,
    });
    for (name, value) in more.iter().chain(json_only) {
        object[*name] = value.clone();
    }
    let fields: Vec<&str> = SUMMARY_FIELDS.into_iter().chain(more.iter().map(|(name, _)| *name)).collect();
    let mut output = CommandOutput::new(is_json);
    output.show(object, |output, object| output.fields(object, &fields))?;
    output.flush()
}

pub(super) fn format_time(time_ms: i64) -> String {
    // The formatter takes only times before the year 10000.
    let time = UNIX_EPOCH + Duration::from_millis(time_ms.clamp(0, 250_000_000_000_000) as u64);
    humantime::format_rfc3339_millis(time).to_string()
}

/// Runs `work` while a second thread shows `progress` on standard error.
pub(super) fn with_progress_line<T>(progress: &ByteProgress, work: impl FnOnce() -> T) -> T {
    let (working, finished) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let began = Instant::now();
            let mut line = Progress::start(true);
            let mut next_note = began + NOTE_INTERVAL;
            while finished.recv_timeout(Duration::from_millis(100)) == Err(mpsc::RecvTimeoutError::Timeout) {
                let text = || describe_progress(progress.done(), progress.total(), began.elapsed());
                line.update(text);
                if !std::io::stderr().is_terminal() && Instant::now() >= next_note {
                    note(text());
                    next_note += NOTE_INTERVAL;
                }
            }
        });
        // Dropping the sender, on return or on a panic, ends the progress thread.
        let _working = working;
        work()
    })
}

fn describe_progress(done: u64, total: u64, elapsed: Duration) -> String {
    let amounts = format!("{} of {}", format_bytes(done), format_bytes(total));
    let rate = (done as f64 / elapsed.as_secs_f64()) as u64;
    if rate == 0 {
        return amounts;
    }
    let left = Duration::from_secs(total.saturating_sub(done).div_ceil(rate));
    format!("{amounts}, {}/s, {} left", format_bytes(rate), humantime::format_duration(left))
}

#[test]
fn progress_gives_the_time_left_once_there_is_a_rate() {
    let elapsed = Duration::from_secs(10);
    assert_eq!(describe_progress(0, 5_000_000, elapsed), "0 B of 5.0 MB");
    assert_eq!(
        describe_progress(20_000_000, 200_000_000, elapsed),
        "20.0 MB of 200.0 MB, 2.0 MB/s, 1m 30s left"
    );
}
