//! The right to overdraw a pool of memory, which one holder has at a time.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// A pool counts as crowded with stalled clients for this long after it has evicted one.
const CROWDED_FOR: Duration = Duration::from_secs(2);

/// Those who wait take their turns in order, unless the queue is crowded with clients that have stalled.
///
/// Only a turn shows that a client has stalled, and takes a second. So the newest goes first then, since it is the
/// likeliest to be live.
#[derive(Debug, Default, Clone)]
pub(super) struct Overdraft(Arc<Mutex<Queue>>);

#[derive(Debug, Default)]
struct Queue {
    is_taken: bool,
    waiting: VecDeque<oneshot::Sender<Turn>>,
    evicted_at: Option<Instant>,
}

/// The right itself. Dropping it passes it on.
#[derive(Debug)]
pub(super) struct Turn(Option<Overdraft>);

impl Overdraft {
    pub async fn take(&self) -> Turn {
        let receiver = {
            let mut queue = self.0.lock();
            if !std::mem::replace(&mut queue.is_taken, true) {
                return Turn(Some(self.clone()));
            }
            // Most who wait get their memory from the pool, and leave their place behind.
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

    pub fn is_crowded(&self) -> bool {
        self.0.lock().is_crowded()
    }
}

impl Queue {
    fn is_crowded(&self) -> bool {
        self.evicted_at.is_some_and(|at| at.elapsed() < CROWDED_FOR)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let Some(overdraft) = self.0.take() else { return };
        loop {
            let mut queue = overdraft.0.lock();
            let next = if queue.is_crowded() { queue.waiting.pop_back() } else { queue.waiting.pop_front() };
            queue.is_taken = next.is_some();
            drop(queue);
            match next.map(|sender| sender.send(Self(Some(overdraft.clone())))) {
                // That one has stopped waiting. The turn goes on from here, and not from a nested drop.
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
    async fn turns_go_in_order_until_a_holder_is_evicted() {
        let overdraft = Overdraft::default();
        let turn = overdraft.take().await;
        let mut waiting: Vec<_> = (0..5).map(|_| Box::pin(overdraft.take())).collect();
        assert!(waiting.iter_mut().all(|it| it.now_or_never().is_none()));
        drop((waiting.remove(0), turn));
        let turn = waiting.remove(0).now_or_never().expect("the oldest that still waits is next");
        overdraft.note_eviction();
        drop(turn);
        assert!(waiting[0].as_mut().now_or_never().is_none());
        assert!(waiting.pop().unwrap().now_or_never().is_some());
        drop(waiting);
        assert!(overdraft.take().now_or_never().is_some());
    }
}
