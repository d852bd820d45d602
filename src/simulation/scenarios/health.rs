//! Scenarios of what a node says about its own health.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{cluster_with_first_record, for_seeds};
use crate::membership::NodeProblem;
use crate::simulation::cluster::SimCluster;

/// Does for every node what `node` does once a real one has caught up.
async fn watch_health(cluster: &SimCluster) {
    for id in cluster.node_ids() {
        let process = cluster.process(id).unwrap();
        let health = Arc::clone(process.server.health());
        health.started.raise();
        process.host.spawn(async move { health.start_watching() }).await.unwrap();
    }
}

fn problem(cluster: &SimCluster, id: i32) -> Option<NodeProblem> {
    cluster.process(id).unwrap().server.health().problem()
}

#[test]
fn an_election_makes_no_node_unready() {
    for_seeds(3, async || {
        let (cluster, _) = cluster_with_first_record(3, 1, &[]).await;
        watch_health(&cluster).await;
        let frozen = cluster.active_controller().unwrap();
        cluster.freeze(frozen);
        for _ in 0..200 {
            sleep(Duration::from_millis(100)).await;
            for id in cluster.node_ids().into_iter().filter(|id| *id != frozen) {
                assert_eq!(problem(&cluster, id), None);
            }
        }
    });
}

#[test]
fn a_node_that_has_lost_the_quorum_names_the_missing_voters_and_recovers() {
    for_seeds(3, async || {
        let (mut cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        watch_health(&cluster).await;
        cluster.kill(2);
        cluster.freeze(3);
        cluster.wait_until("node 1 has noticed", |cluster| problem(cluster, 1).is_some()).await;
        let lost = problem(&cluster, 1).unwrap();
        assert_eq!((lost.code.as_str(), lost.is_ready), (NodeProblem::NO_CONTROLLER, false));
        let missing = "voter 2 at n2:9093 is not listening; voter 3 at n3:9093 does not respond";
        assert!(lost.text.ends_with(missing), "{}", lost.text);
        cluster.heal().await;
        cluster.wait_until("node 1 is ready again", |cluster| problem(cluster, 1).is_none()).await;
    });
}
