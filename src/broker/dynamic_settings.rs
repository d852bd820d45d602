//! Connects the operations on settings with the task that reconfigures this node's sockets and log.
//!
//! The broker has no sockets, so that task belongs to `node`. Every other dynamic setting is read from the
//! metadata image where it is used.

use std::sync::{Arc, OnceLock};

use tokio::sync::{mpsc, oneshot, watch};

use crate::config::{Config, ConfigValues};
use crate::replication::MetadataCache;

/// This node's dynamic settings, and the way to the task that applies them.
#[derive(Debug)]
pub struct DynamicSettings {
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    /// It stays unset in a node without sockets, such as a simulated one.
    reconfigurer: OnceLock<mpsc::Sender<ReconfigureRequest>>,
}

/// A request to the task that reconfigures the node. The task applies the current settings before it looks at
/// a request.
#[derive(Debug)]
pub enum ReconfigureRequest {
    /// Say whether the node could run with `proposed` as its dynamic settings. `named` are the settings that
    /// the client sets or deletes.
    Validate { proposed: ConfigValues, named: Vec<String>, reply: oneshot::Sender<Result<(), String>> },
    /// Reply once the current settings apply. With `reloads_stores`, read the key stores and trust stores
    /// again even if no setting has changed.
    Apply { reloads_stores: bool, reply: oneshot::Sender<()> },
}

impl DynamicSettings {
    pub(super) fn new(config: Arc<Config>, metadata_cache: Arc<MetadataCache>) -> Arc<Self> {
        Arc::new(Self { config, metadata_cache, reconfigurer: OnceLock::new() })
    }

    /// This broker's dynamic values, over the defaults for all brokers. `None` until the first metadata has
    /// arrived.
    pub fn current(&self) -> Option<ConfigValues> {
        let view = self.metadata_cache.view();
        (view.image.index > 0).then(|| view.image.config_layers(&self.config).dynamic_values())
    }

    /// Makes the caller the task that reconfigures the node. Returns its requests, and a receiver that is
    /// marked whenever [`Self::current`] may have changed.
    pub fn subscribe(&self) -> (mpsc::Receiver<ReconfigureRequest>, watch::Receiver<()>) {
        let (sender, requests) = mpsc::channel(1);
        self.reconfigurer.set(sender).expect("one task reconfigures a node");
        let mut changes = self.metadata_cache.changes();
        changes.mark_changed();
        (requests, changes)
    }

    /// See [`ReconfigureRequest::Validate`].
    pub(super) async fn validate(&self, proposed: ConfigValues, named: Vec<String>) -> Result<(), String> {
        self.ask(|reply| ReconfigureRequest::Validate { proposed, named, reply }).await.unwrap_or(Ok(()))
    }

    /// See [`ReconfigureRequest::Apply`].
    pub async fn await_applied(&self, reloads_stores: bool) {
        self.ask(|reply| ReconfigureRequest::Apply { reloads_stores, reply }).await;
    }

    /// Returns `None` if no task reconfigures this node.
    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> ReconfigureRequest) -> Option<T> {
        let (reply, response) = oneshot::channel();
        self.reconfigurer.get()?.send(request(reply)).await.ok()?;
        response.await.ok()
    }
}
