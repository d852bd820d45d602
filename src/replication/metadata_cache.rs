//! The broker's current picture of the cluster: the latest [`PartitionView`], and a way to wait for the next.
//!
//! Reading takes no lock. Only the replica manager publishes a view, and only after the logs have taken the
//! roles that the view gives them. So a partition that a view shows as led here can be written at once.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::PartitionView;

/// Holds the latest view. Until the first metadata arrives, that is an empty one.
#[derive(Debug, Default)]
pub struct MetadataCache {
    view: ArcSwap<PartitionView>,
    changes: watch::Sender<()>,
}

impl MetadataCache {
    /// The latest view. It never changes, so a caller that waits for long should read a new one afterwards.
    pub fn view(&self) -> Arc<PartitionView> {
        self.view.load_full()
    }

    /// Whether any client quota is set. Unlike [`Self::view`], this writes to no memory that threads share.
    pub fn has_quotas(&self) -> bool {
        !self.view.load().image.quotas.is_empty()
    }

    /// A receiver that is marked as changed each time a new view is published.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Waits for the first view, from the current one on, that `is_wanted` accepts.
    pub async fn view_where(&self, is_wanted: impl Fn(&PartitionView) -> bool) -> Arc<PartitionView> {
        let mut changes = self.changes();
        loop {
            match self.view() {
                view if is_wanted(&view) => return view,
                _ => changes.changed().await.expect("the sender is borrowed"),
            }
        }
    }

    /// Replaces the view, calls `before_waking`, and only then wakes the tasks that wait for a change.
    pub(super) fn publish(&self, view: PartitionView, before_waking: impl FnOnce()) {
        debug_assert!(view.image.index >= self.view.load().image.index, "the metadata went back in time");
        self.view.store(Arc::new(view));
        before_waking();
        self.changes.send_replace(());
    }
}
