//! `ottla restore`: the arguments and the summary of a restore. The `backup` module does the work.

use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use serde_json::json;

use super::backup::{show_summary, with_progress_line};
use super::output::{CliError, CliResult, note};
use super::store::{StoreArgs, find_cluster, list_clusters};
use crate::backup::{BackupSummary, ByteProgress, RestorePlan, StoreMedium, TieredRestore, holds_backup};
use crate::platform::{Disk, shell_quote};
use crate::remote::Store;
use crate::types::NodeId;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ottla restore --from /mnt/backups/ottla --data-dir /var/lib/ottla
  ottla restore --from /mnt/backups/ottla --data-dir /tmp/drill --topic orders --topic 'billing.*'
  ottla restore --from s3://kafka/production --data-dir /var/lib/ottla")]
pub struct Restore {
    /// A directory or s3://bucket/prefix that `ottla backup` wrote, or a lost cluster's remote.storage.url
    #[arg(long, value_name = "DIR")]
    from: PathBuf,
    /// A new or empty directory for the restored node
    #[arg(long, value_name = "DIR", value_parser = parse_one_dir)]
    data_dir: PathBuf,
    /// Restore only the topics that match, where * is any text and ? is one character; may be repeated
    #[arg(long, value_name = "PATTERN")]
    topic: Vec<String>,
    /// The node.id with which the restored node will run
    #[arg(long, value_name = "ID", default_value_t = 1, value_parser = clap::value_parser!(i32).range(0..))]
    node_id: i32,
    /// The cluster's id in `ottla store list`, if its tiered storage has several
    #[arg(long, value_name = "ID")]
    cluster: Option<String>,
    #[command(flatten)]
    store: StoreArgs,
    /// JSON in place of text
    #[arg(long)]
    json: bool,
}

fn parse_one_dir(text: &str) -> Result<PathBuf, &'static str> {
    match text.contains(',') {
        true => Err("a restore fills one directory; add the others to log.dirs afterwards"),
        false => Ok(text.into()),
    }
}

impl Restore {
    pub fn run(self) -> CliResult {
        let Some(store) = self.store.open_if_url(&self.from)? else { return self.restore_backup() };
        let medium = StoreMedium::new(store.clone());
        let names = medium.list(&medium.root()).map_err(|error| format!("cannot read {error}"))?;
        if holds_backup(&names) { self.restore_backup() } else { self.restore_tiered_topics(&store) }
    }

    fn restore_backup(&self) -> CliResult {
        if self.cluster.is_some() {
            return Err(CliError::Usage(
                "--cluster is for a restore from tiered storage, and not from a backup".into(),
            ));
        }
        let (medium, path) = self.store.open_medium(&self.from)?;
        let plan = RestorePlan::prepare(medium, &path, &self.topic, NodeId(self.node_id))?;
        let progress = ByteProgress::default();
        let report = with_progress_line(&progress, || plan.execute(&self.data_dir, &progress))?;
        self.show(&plan.summary(), report.group_offsets, report.abort_markers)?;
        note(
            "Retention applies as soon as the node runs, and deletes the records that are too old by then. \
             The original's configuration file is not in the backup: give the node its security settings and \
             its log.* settings.",
        );
        self.say_how_to_start("");
        Ok(())
    }

    fn restore_tiered_topics(&self, store: &Arc<Store>) -> CliResult {
        let clusters = list_clusters(store)?;
        let cluster = match (&self.cluster, &clusters[..]) {
            (Some(id), _) => find_cluster(&clusters, id, store)?,
            (None, [only]) => only.clone(),
            (None, []) => {
                return Err(format!(
                    "{store} holds no backup and no tiered records; name what `ottla backup --to` wrote, or the lost \
                     cluster's remote.storage.url"
                )
                .into());
            }
            (None, several) => {
                let count = several.len();
                return Err(format!(
                    "{store} has {count} clusters; see `ottla store list {store}`, and add --cluster ID"
                )
                .into());
            }
        };
        let id = cluster.id;
        let plan =
            store.wait_for(TieredRestore::prepare(cluster, self.topic.clone(), NodeId(self.node_id)))?;
        plan.execute(&self.data_dir)?;
        self.show(&plan.summary, 0, 0)?;
        for name in &plan.incomplete {
            note(format_args!(
                "Warning: the store lacks objects of {name}, unless its first upload was interrupted. Put them back and \
                 restore again, before `ottla store forget` lets the rest be deleted."
            ));
        }
        note(format_args!(
            "The tiered topics are restored as far as they had been uploaded, and their records stay in the store. Other \
             topics, group offsets, users and ACLs are only in a backup. Once the node runs and the original is gone for \
             good, let retention free the old objects: ottla store forget {store} {id}. An original that still runs \
             takes a new id, which `ottla store list` shows."
        ));
        let url = shell_quote(&format!("remote.storage.url={store}"));
        self.say_how_to_start(&format!(" --set remote.log.storage.system.enable=true --set {url}"));
        Ok(())
    }

    fn show(&self, summary: &BackupSummary, group_offsets: usize, abort_markers: usize) -> CliResult {
        let more = [
            ("group_offsets", json!(group_offsets)),
            ("abort_markers", json!(abort_markers)),
            ("node_id", json!(self.node_id)),
        ];
        show_summary(self.json, summary, &more, &[])
    }

    fn say_how_to_start(&self, more_flags: &str) {
        let node_id =
            if self.node_id == 1 { String::new() } else { format!(" --set node.id={}", self.node_id) };
        note(format_args!(
            "Start the node by itself: ottla --data-dir {}{node_id}{more_flags}",
            shell_quote(&self.data_dir.to_string_lossy())
        ));
    }
}
