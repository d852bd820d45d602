//! The directories of a node: those in `log.dirs`, the one of them that is the node's own, and the cordoned ones.

use std::path::{Path, PathBuf};

use super::{BrokerConfig, Config, ConfigLayers, split_list};

pub const CORDONED_LOG_DIRS: &str = "cordoned.log.dirs";
pub const MOVE_RATE: &str = "replica.alter.log.dirs.io.max.bytes.per.second";
/// The file that marks a directory as one of a node's further ones.
pub const LOG_DIR_MARKER: &str = "ottla-log-dir";

/// Returns the node's own directory, which has its identity and its metadata log. A directory that has these already
/// stays the node's own, however `log.dirs` is reordered.
pub(super) fn own_directory(broker: &BrokerConfig) -> Result<PathBuf, String> {
    let first = broker.log_dirs.first().ok_or("log.dirs must name at least one directory")?;
    let has = |dir: &String, file: &str| Path::new(dir).join(file).exists();
    let is_own = |dir: &&String| has(dir, "meta.properties") && has(dir, "ottla.version");
    let chosen = broker.metadata_log_dir.as_ref().filter(|dir| !dir.is_empty());
    let own = (broker.log_dirs.iter().chain(chosen).find(is_own))
        .or(chosen.filter(|_| broker.log_dirs.len() > 1 || has(first, LOG_DIR_MARKER)))
        .or_else(|| broker.log_dirs.iter().find(|dir| !has(dir, LOG_DIR_MARKER)));
    Ok(own.unwrap_or(first).into())
}

impl Config {
    /// The entries of `log.dirs` but for the node's own directory.
    pub fn other_log_dirs(&self) -> Vec<PathBuf> {
        let mut dirs: Vec<PathBuf> = self.broker.log_dirs.iter().map(Into::into).collect();
        dirs.iter().position(|dir| *dir == self.data_dir).map(|own| dirs.remove(own));
        dirs
    }
}

impl ConfigLayers<'_> {
    fn cordoned_entries(&self) -> impl Iterator<Item = &str> {
        split_list(self.broker_value(CORDONED_LOG_DIRS).map_or("", String::as_str))
    }

    /// Whether this entry of `log.dirs` is to get no new replicas (KIP-1066).
    pub fn is_cordoned(&self, log_dir: &Path) -> bool {
        self.cordoned_entries().any(|entry| entry == "*" || Path::new(entry) == log_dir)
    }

    pub fn are_all_log_dirs_cordoned(&self) -> bool {
        self.static_config.broker.log_dirs.iter().all(|dir| self.is_cordoned(dir.as_ref()))
    }

    /// Fails unless `cordoned.log.dirs` is `*`, or names only entries of this node's `log.dirs`.
    pub fn check_cordoned_log_dirs(&self) -> Result<(), String> {
        let is_known = |entry: &&str| self.static_config.broker.log_dirs.iter().any(|dir| dir == *entry);
        match self.cordoned_entries().find(|entry| !is_known(entry)) {
            Some("*") if self.cordoned_entries().count() == 1 => Ok(()),
            Some(entry) => {
                Err(format!("{CORDONED_LOG_DIRS} must be * or entries of log.dirs, and {entry:?} is not one"))
            }
            None => Ok(()),
        }
    }

    /// The most bytes a second that this broker copies between its directories.
    pub fn move_rate(&self) -> u64 {
        self.broker_value(MOVE_RATE).and_then(|rate| rate.parse().ok()).unwrap_or(u64::MAX)
    }
}
