//! Scripted tests on the simulated cluster, one file for each subject, and the helpers that they share.
//!
//! A scenario uses the default settings unless it names others. All times are on the simulated clock.

mod coordinators;
mod disks;
mod follower_reads;
mod follower_sessions;
mod growth;
mod health;
mod outdated_data;
mod quorum;
mod recovery;
mod replication;
mod sick_nodes;
mod tiering;
mod topology;

use super::audit::committed_records;
use super::client::SimClient;
use super::cluster::{SimCluster, print_logs};
use super::seeds::run_seed;
use super::topics::PartitionId;
use crate::platform::sim;
use crate::types::Offset;

const TOPIC: &str = "topic";
/// The only partition of [`TOPIC`].
const PARTITION: PartitionId = PartitionId { topic: TOPIC, index: 0 };

/// Runs `scenario` once for each seed below `count`. A failure names its seed.
fn for_seeds(count: u64, scenario: impl AsyncFn()) {
    let _log = std::env::var_os("OTTLA_TEST_LOG").map(|_| print_logs());
    for seed in 0..count {
        if let Err(failure) = run_seed(seed, || sim::run(seed, None, scenario())) {
            panic!("{failure}");
        }
    }
}

/// Starts a cluster, and waits until [`TOPIC`] holds the record "first". If `replicas` is empty, the
/// controller chooses the topic's replicas.
async fn cluster_with_first_record(voters: i32, brokers: i32, replicas: &[i32]) -> (SimCluster, SimClient) {
    let cluster = SimCluster::new(voters, brokers, &[]);
    cluster.start_all().await;
    let mut client = cluster.client();
    client.create_topic(TOPIC, replicas, &[]).await;
    client.produce_value(TOPIC, "first").await;
    (cluster, client)
}

impl SimCluster {
    /// The values of the committed records in the node's replica of [`PARTITION`]. A tombstone gives "".
    fn committed_values(&self, node: i32) -> Vec<String> {
        let view = self.view(node).unwrap();
        let records = committed_records(view.local_partition(TOPIC, 0).unwrap(), Offset(0));
        records.into_values().map(|record| record.contents.value.unwrap_or_default()).collect()
    }

    /// Changes one of the node's settings, with effect from its next start.
    fn set_setting(&mut self, node: i32, name: &str, value: &str) {
        self.nodes.get_mut(&node).unwrap().settings.insert(name.into(), value.into());
    }

    /// Waits until the cluster is healthy, and every replica has committed all records.
    async fn wait_until_settled(&self) {
        self.wait_until("the cluster has settled", Self::is_settled).await;
    }
}
