//! Lets a backup find a moment at which none of this coordinator's transactions is half marked.
//!
//! A transaction passes the gate before its first marker, and leaves after its last. A hold waits until the
//! gate is empty, and then keeps it closed. Producers go on writing and ending transactions meanwhile, and
//! only the markers wait. A hold ends by itself, so a backup that dies cannot stall the coordinator.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::backup_requests::{BackupRefusal, MARKER_HOLD_LEASE};
use crate::config::TRANSACTION_STATE;
use crate::network::ClientConnection;
use crate::platform::spawn;
use crate::replication::PartitionView;
use crate::transaction::{TransactionCoordinator, TransactionMetadata, TransactionState};
use crate::types::{Id, LeaderEpoch, ProducerIdAndEpoch};

/// How long a backup waits for markers that are being written. They usually take a few milliseconds.
const MARKER_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Debug, Default)]
pub(super) struct MarkerGate {
    /// Each transaction whose markers are being written holds this for reading.
    lock: Arc<RwLock<()>>,
    /// The hold that keeps the gate closed, with its id.
    hold: Mutex<Option<(Id, OwnedRwLockWriteGuard<()>)>>,
}

impl MarkerGate {
    /// Waits until the gate is open. Keep the result until the transaction has every marker.
    pub async fn enter(&self) -> OwnedRwLockReadGuard<()> {
        #[cfg(test)]
        if crate::platform::sim::is_planted(crate::platform::sim::Bug::IgnoreMarkerHold) {
            return Arc::<RwLock<()>>::default().read_owned().await;
        }
        self.lock.clone().read_owned().await
    }

    /// Closes the gate once it is empty. It opens again on [`Self::release`], when `client` disconnects, or
    /// at the end of the lease.
    pub async fn hold(self: &Arc<Self>, id: Id, client: Arc<ClientConnection>) -> Result<(), BackupRefusal> {
        let closing = timeout(MARKER_WAIT, self.lock.clone().write_owned());
        let closed = closing.await.map_err(|_| BackupRefusal::MarkersBusy)?;
        *self.hold.lock() = Some((id, closed));
        let gate = self.clone();
        spawn(async move {
            let _ = timeout(MARKER_HOLD_LEASE, client.closed.raised()).await;
            gate.release(id);
        });
        Ok(())
    }

    /// Ends the hold `id`. Returns false if it had already ended.
    pub fn release(&self, id: Id) -> bool {
        self.hold.lock().take_if(|(held, _)| *held == id).is_some()
    }
}

/// The partitions of `__transaction_state` that this broker leads, with their leader epochs.
pub(super) fn led_shards(view: &PartitionView) -> Vec<(i32, LeaderEpoch)> {
    let count = view.image.topics.get(TRANSACTION_STATE).map_or(0, |topic| topic.partitions.len());
    let with_epoch = |index: i32| {
        let partition = view.leader_partition(TRANSACTION_STATE, index).ok().filter(|it| it.is_online())?;
        Some((index, partition.leader_epoch().ok()?))
    };
    (0..count as i32).filter_map(with_epoch).collect()
}

/// Waits until each transaction that is prepared now in one of `shards` is complete.
///
/// The gate alone would not do. A transaction may have been acknowledged and not have reached the gate yet,
/// and an earlier coordinator may have written some of its markers.
pub(super) async fn await_prepared(
    transactions: &TransactionCoordinator,
    view: &PartitionView,
    shards: &[(i32, LeaderEpoch)],
) -> Result<(), BackupRefusal> {
    let deadline = Instant::now() + MARKER_WAIT;
    let mut waits = Vec::new();
    for (index, _) in shards {
        // The shard of an empty partition has no transaction, and need not be started.
        if view.leader_partition(TRANSACTION_STATE, *index).is_ok_and(|it| it.size_bytes() > 0) {
            waits.push(await_prepared_in(transactions, *index, deadline));
        }
    }
    try_join_all(waits).await.map(drop)
}

async fn await_prepared_in(
    transactions: &TransactionCoordinator,
    index: i32,
    deadline: Instant,
) -> Result<(), BackupRefusal> {
    let unavailable = || BackupRefusal::CoordinatorUnavailable(index);
    let handle = transactions.coordinator.shard(index).map_err(|_| unavailable())?;
    let listing = handle.run(|shard, _| {
        let prepared = shard.all().filter_map(|(id, it)| Some((id.clone(), identity_if_prepared(it)?)));
        prepared.collect::<Vec<_>>()
    });
    let mut prepared =
        timeout_at(deadline, listing).await.ok().and_then(Result::ok).ok_or_else(unavailable)?;
    while let Some((id, _)) = prepared.first() {
        if Instant::now() >= deadline {
            return Err(BackupRefusal::MarkersMissing(id.clone()));
        }
        sleep(POLL_INTERVAL).await;
        let checking = handle.run(move |shard, _| {
            let is_unchanged = |(id, identity): &(String, TransactionIdentity)| {
                shard.get(id).and_then(identity_if_prepared) == Some(*identity)
            };
            prepared.into_iter().filter(is_unchanged).collect::<Vec<_>>()
        });
        prepared = timeout(MARKER_WAIT, checking).await.ok().and_then(Result::ok).ok_or_else(unavailable)?;
    }
    Ok(())
}

/// What tells a transaction from the next of the same transactional id: its producer and its start time.
type TransactionIdentity = (ProducerIdAndEpoch, i64);

fn identity_if_prepared(transaction: &TransactionMetadata) -> Option<TransactionIdentity> {
    let is_prepared = matches!(transaction.state, TransactionState::Prepare(_));
    is_prepared.then_some((transaction.producer, transaction.started_ms))
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::config::Address;
    use crate::platform::IdGenerator;
    use crate::security::Principal;

    fn client() -> Arc<ClientConnection> {
        let address = Address { host: "localhost".into(), port: 9092 };
        Arc::new(ClientConnection::new(([127, 0, 0, 1], 1).into(), "PLAINTEXT", address, Principal::node()))
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_waits_for_markers_and_then_keeps_new_ones_back() {
        let gate = Arc::<MarkerGate>::default();
        let mut ids = IdGenerator::seeded(1);
        let id = ids.next_id();
        let writing = gate.enter().await;
        assert_eq!(gate.hold(id, client()).await, Err(BackupRefusal::MarkersBusy));
        drop(writing);
        assert_eq!(gate.hold(id, client()).await, Ok(()));
        assert!(!gate.release(ids.next_id()));
        assert!(gate.enter().now_or_never().is_none());
        assert!(gate.release(id));
        assert!(gate.enter().now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_ends_with_its_lease_or_its_connection() {
        let gate = Arc::<MarkerGate>::default();
        for (disconnects, lasts) in [(false, MARKER_HOLD_LEASE), (true, Duration::ZERO)] {
            let id = IdGenerator::seeded(disconnects.into()).next_id();
            let client = client();
            let began = Instant::now();
            gate.hold(id, client.clone()).await.unwrap();
            if disconnects {
                client.closed.raise();
            }
            drop(gate.enter().await);
            assert_eq!(began.elapsed().as_secs(), lasts.as_secs());
            assert!(!gate.release(id));
        }
    }
}
