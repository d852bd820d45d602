//! `ottla restore`: the arguments and the summary of a restore. The `backup` module does the work.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde_json::json;

use super::backup::{show_summary, with_progress_line};
use super::output::{CliResult, note};
use crate::backup::{ByteProgress, RestorePlan};
use crate::platform::{OsDisk, shell_quote};
use crate::types::NodeId;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla restore --from /mnt/backups/ottla --data-dir /var/lib/ottla
  ottla restore --from /mnt/backups/ottla --data-dir /tmp/drill --topic orders --topic 'billing.*'")]
pub struct Restore {
    /// A directory that `ottla backup` wrote
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A new or empty directory for the restored node
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// Restore only the topics that match, where * is any text and ? is one character; may be repeated
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// The node.id with which the restored node will run
    #[arg(long, value_name = "ID", default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..))]
    node_id: i32,
    /// JSON in place of text
    #[arg(long)]
    json: bool,
}

impl Restore {
    pub fn run(self) -> CliResult {
        let plan = RestorePlan::prepare(Arc::new(OsDisk), &self.from, &self.topic, NodeId(self.node_id))?;
        let progress = ByteProgress::default();
        let report = with_progress_line(&progress, || plan.execute(&self.data_dir, &progress))?;
        let more = [
            ("group_offsets", json!(report.group_offsets)),
            ("abort_markers", json!(report.abort_markers)),
            ("node_id", json!(self.node_id)),
        ];
        show_summary(self.json, &plan.summary(), &more, &[])?;
        note(
            "Retention applies as soon as the node runs, and deletes the records that are too old by then. \
             The original's configuration file is not in the backup: give the node its security settings and \
             its log.* settings.",
        );
        let node_id =
            if self.node_id == 1 { String::new() } else { format!(" --set node.id={}", self.node_id) };
        note(format_args!(
            "Start the node by itself: ottla --data-dir {}{node_id}",
            shell_quote(&self.data_dir.to_string_lossy())
        ));
        Ok(())
    }
}
