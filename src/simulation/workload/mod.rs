//! The clients of a seeded run. Each is a task of its own, which goes on through the faults and writes what
//! it sent and received into the [`History`].

mod delete_records;
mod groups;
mod producers;
mod queue_workers;
mod rack_consumers;
mod standalone_commits;
mod transactions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{sleep, timeout};

use super::client::SimClient;
use super::cluster::SimCluster;
use super::history::{GroupProtocol, History};
use super::topics::{APPEND_ONLY_TOPICS, QUEUE_PARTITIONS, TOPICS, create_topics, partitions_of};
use crate::platform::{Signal, sim};
use crate::types::TopicId;

/// How long a client may need to finish once the cluster has recovered.
const FINISH_TIMEOUT: Duration = Duration::from_secs(60);

/// What all clients of a run share.
struct WorkloadState {
    history: Mutex<History>,
    /// Raised once the faults are over and the cluster has recovered.
    ending: Signal,
    topic_ids: BTreeMap<&'static str, TopicId>,
}

/// The running clients.
pub struct Workload {
    state: Arc<WorkloadState>,
    /// The tasks that end by themselves once `ending` is raised.
    clients: Vec<JoinHandle<()>>,
    /// The tasks that run group members until they are aborted.
    group_members: Vec<JoinHandle<()>>,
    admin: SimClient,
}

impl Workload {
    /// Creates the topics, and starts the clients. The cluster must be healthy.
    pub async fn start(cluster: &SimCluster) -> Self {
        let mut admin = cluster.client();
        // Every broker then has the group's settings by the time that it has the topics.
        queue_workers::prepare(&mut admin).await;
        create_topics(&mut admin, cluster.store.is_some()).await;
        let has_topics = |cluster: &SimCluster| {
            let image = cluster.latest_image();
            TOPICS.iter().all(|topic| image.topics.contains_key(*topic))
        };
        cluster.wait_until("the topics exist", has_topics).await;
        let image = cluster.latest_image();
        let state = Arc::new(WorkloadState {
            history: Mutex::default(),
            ending: Signal::default(),
            topic_ids: TOPICS.into_iter().map(|topic| (topic, image.topics[topic].id)).collect(),
        });

        let mut clients = vec![
            spawn_local(transactions::run(state.clone(), cluster.client())),
            spawn_local(standalone_commits::run(state.clone(), cluster.client())),
            spawn_local(delete_records::run(state.clone(), cluster.client(), cluster.network.clone())),
        ];
        for partition in partitions_of(&TOPICS) {
            clients.push(spawn_local(producers::run_acks_all(state.clone(), cluster.client(), partition)));
        }
        for topic in TOPICS {
            clients.push(spawn_local(producers::run_acks_one(state.clone(), cluster.client(), topic)));
        }
        if cluster.has_follower_reads() || cluster.store.is_some() {
            for partition in partitions_of(&APPEND_ONLY_TOPICS) {
                let consumer =
                    rack_consumers::run(state.clone(), cluster.client(), partition, cluster.node_ids());
                clients.push(spawn_local(consumer));
            }
        }
        let mut group_members = Vec::new();
        for protocol in GroupProtocol::ALL {
            for _ in 0..groups::MEMBERS_PER_GROUP {
                group_members.push(spawn_local(groups::run_members(
                    state.clone(),
                    cluster.client(),
                    protocol,
                )));
            }
        }
        for partition in QUEUE_PARTITIONS {
            for number in 0..queue_workers::WORKERS_PER_PARTITION {
                group_members.push(spawn_local(queue_workers::run(
                    state.clone(),
                    cluster.client(),
                    partition,
                    number,
                )));
            }
        }
        Self { state, clients, group_members, admin }
    }

    /// The history so far. The guard must not be held across an `await`.
    pub fn history(&self) -> MutexGuard<'_, History> {
        self.state.history.lock()
    }

    /// Ends the clients, and returns the whole history. The cluster must have recovered: each producer has to
    /// succeed once more, and each group gets time to settle. A client's panic is passed on from here.
    pub async fn finish(mut self) -> History {
        self.state.ending.raise();
        let finished = timeout(FINISH_TIMEOUT, try_join_all(self.clients)).await.expect("a client is stuck");
        if let Err(error) = finished {
            std::panic::resume_unwind(error.into_panic());
        }

        groups::await_settled(&self.state).await;
        timeout(FINISH_TIMEOUT, queue_workers::await_drained(&self.admin))
            .await
            .expect("the share group is stuck");
        self.group_members.iter().for_each(JoinHandle::abort);
        for member in self.group_members {
            if let Err(error) = member.await
                && error.is_panic()
            {
                std::panic::resume_unwind(error.into_panic());
            }
        }
        let final_offsets = groups::fetch_final_offsets(&self.state, &mut self.admin);
        timeout(FINISH_TIMEOUT, final_offsets).await.expect("the group coordinator is stuck");
        self.state.history.lock().clone()
    }
}

/// The simulated time since the run began.
fn now() -> Duration {
    sim::elapsed().expect("a simulation is running")
}

async fn pause_up_to(longest_ms: u64) {
    sleep(Duration::from_millis(fastrand::u64(..longest_ms))).await;
}
