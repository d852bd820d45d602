//! Starts and stops this broker's replica fetchers, and passes each the changes to its partitions.
//!
//! A fetcher serves the partitions that one broker leads. Those that are synced before each fetch get a
//! second fetcher, so that the small writes of transactions do not queue behind bulk records. Throttled
//! partitions have fetchers of their own too, which pause as a whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::sync::mpsc;

use super::fetcher_assignment::{Assignment, AssignmentChange, FetcherId, LeaderRoutes, leader_routes};
use super::leader_client::LeaderClient;
use super::replica_fetcher::ReplicaFetcher;
use super::{LeaderLinks, MetadataCache, PartitionView, ReplicationThrottles};
use crate::config::Config;
use crate::network::{NodeClient, SenderIdentity};
use crate::platform::spawn;

/// Owns a broker's replica fetchers, and holds what they share.
#[derive(Debug)]
pub struct ReplicaFetcherManager {
    pub config: Arc<Config>,
    pub metadata_cache: Arc<MetadataCache>,
    pub throttles: Arc<ReplicationThrottles>,
    pub node_client: Arc<NodeClient>,
    pub leader_links: Arc<LeaderLinks>,
    /// How this process identifies itself to leaders.
    pub sender: SenderIdentity,
}

/// A running fetcher, which stops when this is dropped.
struct FetcherHandle {
    /// A fetcher never waits for anything without also reading this channel.
    changes: mpsc::UnboundedSender<AssignmentChange>,
    partition_count: usize,
}

impl ReplicaFetcherManager {
    /// Starts, updates and stops the fetchers as the metadata changes. Runs until it is dropped.
    pub async fn run(self) {
        let mut metadata_changes = self.metadata_cache.changes();
        let mut fetchers = BTreeMap::<FetcherId, FetcherHandle>::new();
        let mut fetchers_started: u32 = 0;
        let mut old_view = Arc::<PartitionView>::default();
        let mut old_routes = LeaderRoutes::new();
        loop {
            let view = self.metadata_cache.view();
            let routes = leader_routes(&view);
            old_routes.retain(|leader, route| routes.get(leader) == Some(&*route));
            fetchers.retain(|id, _| old_routes.contains_key(&id.leader));
            let old = Assignment { view: &old_view, routes: &old_routes };
            let new = Assignment { view: &view, routes: &routes };
            for (id, change) in new.changes_since(old) {
                let fetcher = fetchers.entry(id).or_insert_with(|| {
                    fetchers_started = fetchers_started.wrapping_add(1);
                    self.start_fetcher(id, &routes, fetchers_started)
                });
                fetcher.partition_count += change.added.len();
                fetcher.partition_count -= change.removed.len();
                if routes[&id.leader].uses_session {
                    for (partition, _) in &change.added {
                        partition.inner.lock().fetcher = Some(fetcher.changes.downgrade());
                    }
                }
                // A fetcher ends early only when the runtime shuts down.
                let _ = fetcher.changes.send(change);
            }
            fetchers.retain(|_, fetcher| fetcher.partition_count > 0);
            old_view = view;
            old_routes = routes;
            metadata_changes.changed().await.expect("the metadata cache has the sender");
        }
    }

    fn start_fetcher(&self, id: FetcherId, routes: &LeaderRoutes, serial: u32) -> FetcherHandle {
        let client = LeaderClient {
            node_client: self.node_client.clone(),
            sender: self.sender,
            link: self.leader_links.open(id.leader),
            route: routes[&id.leader].clone(),
        };
        let fetcher = ReplicaFetcher::new(id, serial, client, self.config.clone(), self.throttles.clone());
        let (changes, receiver) = mpsc::unbounded_channel();
        spawn(fetcher.run(receiver));
        FetcherHandle { changes, partition_count: 0 }
    }
}
