//! `ottla import`: the arguments, progress line and summary of an import. The `import` module does the work.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::output::{CliResult, CommandOutput, Progress, note};
use crate::config::split_list;
use crate::import::ImportPlan;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla import --from /var/lib/kafka/data --data-dir /var/lib/ottla --dry-run
  ottla import --from /var/lib/kafka/data --data-dir /var/lib/ottla --metadata-from /tmp/controller-1")]
pub struct Import {
    /// The stopped node's log directory; repeat it for each of its log.dirs
    #[arg(long, value_name = "KAFKA_LOG_DIR", required = true)]
    from: Vec<PathBuf>,
    /// A new or empty directory for ottla. Several, with commas between them, keep the layout: one for each --from
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// For a cluster: one caught-up controller's log directory, the same for every node
    #[arg(long, value_name = "KAFKA_LOG_DIR")]
    metadata_from: Option<PathBuf>,
    /// Say what would be carried over, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// JSON in place of text
    #[arg(long)]
    json: bool,
}

impl Import {
    pub fn run(self) -> CliResult {
        let mut targets: Vec<_> = split_list(&self.data_dir.to_string_lossy()).map(PathBuf::from).collect();
        if targets.len() <= 1 {
            targets = vec![self.data_dir.clone()];
        }
        let plan = ImportPlan::prepare(&self.from, self.metadata_from.as_deref(), &targets)?;
        let mut output = CommandOutput::new(self.json);
        plan.left_behind.iter().for_each(|what| note(format_args!("Left behind: {what}")));
        if !self.dry_run {
            copy(&plan)?.iter().for_each(note);
        }
        let summary = json!({
            "cluster_id": plan.seed.cluster_name,
            "node_id": plan.node.0,
            "snapshot": plan.metadata_hash.to_string(),
            "topics": plan.topics,
            "partitions": plan.partitions(),
            "bytes": plan.bytes(),
            "left_behind": plan.left_behind,
            "dry_run": self.dry_run,
        });
        output.show(summary, |output, summary| {
            output.fields(summary, &["cluster_id", "node_id", "snapshot", "topics", "partitions", "bytes"])
        })?;
        output.flush()?;
        note(match self.dry_run {
            true => "Nothing was written.".into(),
            false => format!(
                "Start ottla with Kafka's server.properties, which holds its retention and its security: \
                 ottla --config FILE --data-dir {}",
                crate::platform::shell_quote(&self.data_dir.to_string_lossy())
            ),
        });
        Ok(())
    }
}

/// Executes the plan while a second thread shows its progress. Returns the import's notes about individual
/// partitions.
fn copy(plan: &ImportPlan) -> Result<Vec<String>, String> {
    let copied = &AtomicU64::new(0);
    let total = plan.bytes();
    let (working, done) = mpsc::channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut progress = Progress::start(true);
            while done.recv_timeout(Duration::from_millis(100)) == Err(mpsc::RecvTimeoutError::Timeout) {
                progress.update(|| {
                    format!("{} of {} MB", copied.load(Ordering::Relaxed) / 1_000_000, total / 1_000_000)
                });
            }
        });
        // Dropping the sender, on return or on a panic, ends the progress thread.
        let _working = working;
        plan.execute(copied)
    })
}
