//! A one-way flag that any number of tasks can wait for. It has nothing to do with Unix signals.

use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::Notify;

/// A flag that stays raised once it has been raised.
#[derive(Debug, Default)]
pub struct Signal {
    raised: AtomicBool,
    notify: Notify,
}

impl Signal {
    pub fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.notify.notify_waiters();
    }

    pub fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    /// Waits until the flag is raised. Returns at once if it already is.
    pub async fn raised(&self) {
        // Create the future before checking the flag. It receives `notify_waiters` from the moment that it
        // exists, so a raise between the check and the await is not missed.
        let notified = self.notify.notified();
        if !self.is_raised() {
            notified.await;
        }
    }
}
