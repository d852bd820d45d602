//! A one-way flag that any number of tasks can wait for. It has nothing to do with Unix signals.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Poll, Waker};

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
        let mut notified = pin!(self.notify.notified());
        let mut registered: Option<Waker> = None;
        poll_fn(|context| {
            if self.is_raised() {
                return Poll::Ready(());
            }
            // Polling `notified` takes a lock that all waiters share, and every connection polls the server's
            // stop signal at each request. Once is enough while the waker stays the same.
            if registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                return Poll::Pending;
            }
            registered = Some(context.waker().clone());
            notified.as_mut().poll(context)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::task::{Context, Wake};

    use super::*;

    #[derive(Default)]
    struct Woken(AtomicBool);

    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Ordering::SeqCst);
        }
    }

    #[test]
    fn a_raise_wakes_the_waker_of_the_latest_poll() {
        let signal = Signal::default();
        let mut raised = pin!(signal.raised());
        let woken = Arc::new(Woken::default());
        let latest = Waker::from(woken.clone());
        for waker in [Waker::noop(), &latest, &latest] {
            assert!(raised.as_mut().poll(&mut Context::from_waker(waker)).is_pending());
        }
        signal.raise();
        assert!(woken.0.load(Ordering::SeqCst));
        assert!(raised.as_mut().poll(&mut Context::from_waker(&latest)).is_ready());
    }
}
