//! Owns the permit to overdraw a memory pool. One holder has the permit at a time, so a full pool always lets
//! one request complete.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// For this long after a pool has evicted a client, its queue is assumed to hold more stalled clients.
const RECENT_EVICTION_PERIOD: Duration = Duration::from_secs(2);

/// The queue for one pool's overdraft permit. Waiters get the permit oldest first, except shortly after an
/// eviction.
///
/// A stalled client is detected only once it has held the permit for a second without progress, so a queue of
/// stalled clients drains slowly. After an eviction the newest waiter therefore goes first, since its client
/// is the likeliest to be alive.
#[derive(Debug, Default, Clone)]
pub(super) struct Overdraft(Arc<Mutex<OverdraftQueue>>);

#[derive(Debug, Default)]
struct OverdraftQueue {
    is_taken: bool,
    waiting: VecDeque<oneshot::Sender<OverdraftPermit>>,
    /// When the pool last evicted a stalled client.
    evicted_at: Option<Instant>,
}

/// Allows its holder to exceed the pool's size. Dropping the permit passes it to the next waiter.
#[derive(Debug)]
pub(super) struct OverdraftPermit(Option<Overdraft>);

impl Overdraft {
    /// Waits for the permit. Dropping the future gives up the place in the queue.
    pub async fn acquire(&self) -> OverdraftPermit {
        let receiver = {
            let mut queue = self.0.lock();
            if !std::mem::replace(&mut queue.is_taken, true) {
                return OverdraftPermit(Some(self.clone()));
            }
            // Waiters usually get their memory from the pool instead, and leave a closed channel in this
            // queue. Remove those channels now and then, so that the queue stays short.
            if queue.waiting.len().is_power_of_two() {
                queue.waiting.retain(|sender| !sender.is_closed());
            }
            let (sender, receiver) = oneshot::channel();
            queue.waiting.push_back(sender);
            receiver
        };
        receiver.await.expect("a place is given up only by its receiver")
    }

    pub fn note_eviction(&self) {
        self.0.lock().evicted_at = Some(Instant::now());
    }

    /// Whether the pool has evicted a stalled client within `RECENT_EVICTION_PERIOD`.
    pub fn has_recent_eviction(&self) -> bool {
        self.0.lock().has_recent_eviction()
    }
}

impl OverdraftQueue {
    fn has_recent_eviction(&self) -> bool {
        self.evicted_at.is_some_and(|at| at.elapsed() < RECENT_EVICTION_PERIOD)
    }
}

impl Drop for OverdraftPermit {
    fn drop(&mut self) {
        let Some(overdraft) = self.0.take() else { return };
        loop {
            let mut queue = overdraft.0.lock();
            let next = if queue.has_recent_eviction() {
                queue.waiting.pop_back()
            } else {
                queue.waiting.pop_front()
            };
            queue.is_taken = next.is_some();
            drop(queue);
            match next.map(|sender| sender.send(Self(Some(overdraft.clone())))) {
                // That waiter has gone. Disarm the returned permit, so that this loop tries the next waiter
                // and `drop` does not recurse.
                Some(Err(mut unwanted)) => unwanted.0 = None,
                Some(Ok(())) | None => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn the_permit_goes_to_the_oldest_waiter_until_a_holder_is_evicted() {
        let overdraft = Overdraft::default();
        let permit = overdraft.acquire().await;
        let mut waiting: Vec<_> = (0..5).map(|_| Box::pin(overdraft.acquire())).collect();
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        drop((waiting.remove(0), permit));
        let permit = waiting.remove(0).now_or_never().expect("the oldest that still waits is next");
        overdraft.note_eviction();
        drop(permit);
        assert!(waiting[0].as_mut().now_or_never().is_none());
        assert!(waiting.pop().unwrap().now_or_never().is_some());
        drop(waiting);
        assert!(overdraft.acquire().now_or_never().is_some());
    }
}
