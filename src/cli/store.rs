//! `ottla store`: the clusters in a store for tiered records. Also how any command reaches a store.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::backup::format_time;
use super::output::{CliError, CliResult, CommandOutput, note};
use crate::backup::{Medium, StoreMedium};
use crate::config::RemoteConfig;
use crate::platform::{Meter, Now, OsDisk};
use crate::remote::{Store, StoredCluster};

/// A cluster that runs renews its description twice in this time.
const SIGN_OF_LIFE: Duration = Duration::from_secs(3600);

/// The variables `AWS_*` give a command the keys, the endpoint and the region of a store.
#[derive(Debug, Args)]
pub struct StoreArgs {
    /// Without keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, ask the cloud's metadata service for them
    #[arg(long)]
    instance_credentials: bool,
}

impl StoreArgs {
    /// The store that `place` names, or `None` if it is a path.
    pub fn open_if_url(&self, place: &Path) -> CliResult<Option<Arc<Store>>> {
        place.to_str().filter(|place| Store::is_url(place)).map(|url| self.open(url)).transpose()
    }

    fn open(&self, url: &str) -> CliResult<Arc<Store>> {
        Store::open(&RemoteConfig::for_command(url, self.instance_credentials), &Meter::new())
            .map_err(CliError::Usage)
    }

    /// What holds the backup at `place`, and the backup's path there.
    pub fn open_medium(&self, place: &Path) -> CliResult<(Arc<dyn Medium>, PathBuf)> {
        Ok(match self.open_if_url(place)?.map(StoreMedium::new) {
            Some(medium) => (Arc::new(medium.clone()), medium.root()),
            None => (Arc::new(OsDisk), place.into()),
        })
    }
}

#[derive(Debug, Subcommand)]
pub enum StoreCommand {
    /// List the clusters that have tiered records in a store
    #[command(after_help = "Examples:\n  ottla store list s3://kafka/production")]
    List {
        /// The brokers' remote.storage.url
        url: String,
        #[command(flatten)]
        store: StoreArgs,
        /// JSON in place of text
        #[arg(long)]
        json: bool,
    },
    /// Declare a cluster gone, so that its copies delete the shared objects that they do not need
    #[command(
        after_help = "Examples:\n  ottla store forget s3://kafka/production 5L6g3nShT-eMCtK1X86GaA --execute"
    )]
    Forget(Forget),
}

#[derive(Debug, Args)]
pub struct Forget {
    /// The brokers' remote.storage.url
    url: String,
    /// The cluster's id in `ottla store list`
    id: String,
    /// Also delete the objects that the cluster shares with no other
    #[arg(long)]
    delete_objects: bool,
    /// Go on although the cluster has written to the store in the last hour
    #[arg(long)]
    force: bool,
    /// Do it, and do not only show the plan
    #[arg(long)]
    execute: bool,
    #[command(flatten)]
    store: StoreArgs,
}

impl StoreCommand {
    pub fn run(self) -> CliResult {
        match self {
            Self::List { url, store, json } => show(&list_clusters(&store.open(&url)?)?, json),
            Self::Forget(forget) => forget.run(),
        }
    }
}

pub fn list_clusters(store: &Arc<Store>) -> CliResult<Vec<StoredCluster>> {
    Ok(store
        .wait_for(StoredCluster::list(store.clone()))
        .map_err(|error| format!("cannot read {store}: {error}"))?)
}

pub fn find_cluster(clusters: &[StoredCluster], id: &str, store: &Store) -> CliResult<StoredCluster> {
    let found = clusters.iter().find(|cluster| cluster.id.to_string() == id).cloned();
    Ok(found
        .ok_or_else(|| format!("{store} has no cluster {id:?}; `ottla store list {store}` shows the ids"))?)
}

fn show(clusters: &[StoredCluster], is_json: bool) -> CliResult {
    if clusters.is_empty() {
        note(format_args!(
            "No cluster has tiered records there. The URL must be the brokers' remote.storage.url."
        ));
    }
    let row = |cluster: &StoredCluster| {
        json!({
            "id": cluster.id.to_string(),
            "name": cluster.description.cluster_name,
            "described_at": format_time(cluster.description.described_at_ms),
            "topics": cluster.description.topics.len(),
            "shares_with": Vec::from_iter(cluster.relatives(clusters).map(|other| other.id.to_string())),
        })
    };
    let object = json!({ "clusters": Value::from_iter(clusters.iter().map(row)) });
    let mut output = CommandOutput::new(is_json);
    output.show(object, |output, object| {
        output.table(&object["clusters"], &["id", "name", "described_at", "topics", "shares_with"])
    })?;
    output.flush()
}

impl Forget {
    fn run(self) -> CliResult {
        let store = self.store.open(&self.url)?;
        let clusters = list_clusters(&store)?;
        let cluster = find_cluster(&clusters, &self.id, &store)?;
        let described_at_ms = cluster.description.described_at_ms;
        if Now::wall_ms().saturating_sub(described_at_ms) < SIGN_OF_LIFE.as_millis() as i64 && !self.force {
            return Err(format!(
                "the cluster {} wrote to the store at {}, and may still run; if it is gone for good, add --force",
                cluster.id,
                format_time(described_at_ms)
            )
            .into());
        }
        let relatives: Vec<_> = cluster.relatives(&clusters).collect();
        if relatives.is_empty() && !self.delete_objects {
            return Err(format!(
                "no other cluster shares objects with {}, so forgetting it would only make them unrestorable; start the \
                 restored cluster first, or add --delete-objects to delete all of its tiered records",
                cluster.id
            )
            .into());
        }
        let is_kept =
            |id| relatives.iter().any(|other| other.description.topics.iter().any(|topic| topic.id == id));
        let lost: Vec<&str> =
            cluster.description.topics.iter().filter(|it| !is_kept(it.id)).map(|it| &*it.name).collect();
        if !lost.is_empty() {
            note(format_args!(
                "No other cluster has these topics, so their tiered records are given up: {}",
                lost.join(", ")
            ));
        }
        let objects = if self.delete_objects {
            ", and the objects that it shares with no other are to be deleted"
        } else {
            ""
        };
        note(format_args!("The cluster {} is to be forgotten{objects}.", cluster.id));
        if !CommandOutput::new(false).confirm(self.execute)? {
            return Ok(());
        }
        let forgotten = cluster.clone().forget(clusters.clone(), self.delete_objects);
        store
            .wait_for(forgotten)
            .map_err(|error| format!("cannot delete from {store}: {error}; run the command again"))?;
        note(format_args!("The cluster {} is forgotten.", cluster.id));
        Ok(())
    }
}
