//! Scenarios of `ottla recover`, after a majority of the voters have lost their disks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{PARTITION, TOPIC, cluster_with_first_record, for_seeds};
use crate::platform::{Disk, SimDisk};
use crate::quorum::{QuorumError, load_or_create_identity};
use crate::recover::{RecoveryPlan, RecoveryRequest};
use crate::simulation::cluster::SimCluster;
use crate::types::{Id, NodeId};

/// Recovers the directory on `disk`, and returns the successor's id unless there was nothing to do.
fn recover(disk: &SimDisk, kept: &[i32], rejoin: Option<Id>) -> Result<Option<Id>, String> {
    let request = RecoveryRequest { kept: kept.iter().copied().map(NodeId).collect(), rejoin };
    let plan = RecoveryPlan::prepare(Arc::new(disk.clone()), Path::new("/"), request)?;
    plan.map(|plan| plan.execute().map(|()| plan.successor().0)).transpose()
}

impl SimCluster {
    fn kill_all(&mut self) {
        self.node_ids().into_iter().for_each(|id| self.kill(id));
    }
}

#[test]
fn a_survivor_serves_alone_refuses_the_old_nodes_and_grows_again() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[2, 3, 1]).await;
        client.create_topic("elsewhere", &[2, 3], &[]).await;
        client.produce_value("elsewhere", "lost").await;
        let before = cluster.latest_image();
        cluster.kill_all();
        recover(&cluster.nodes[&1].disk, &[], None).unwrap().unwrap();

        cluster.start(1).await;
        assert_eq!(client.produce_value(TOPIC, "second").await, 1);
        assert_eq!(client.produce_value("elsewhere", "anew").await, 0);
        let after = cluster.latest_image();
        assert_eq!(after.cluster_name, before.cluster_name);
        assert!(after.next_producer_id > before.next_producer_id);

        // Together the two old nodes would be a majority of the old cluster.
        cluster.heal().await;
        sleep(Duration::from_secs(20)).await;
        for old in [2, 3] {
            assert!(cluster.fatal_error(old).unwrap().contains("ottla recover"));
            cluster.wipe_disk(old);
        }
        assert_eq!(cluster.fatal_error(1), None);

        cluster.start_all().await;
        client.reassign(PARTITION, Some(&[1, 2, 3])).await.unwrap();
        cluster
            .wait_until("the topic has three replicas", |it| it.first_partition(TOPIC).isr.len() == 3)
            .await;
        cluster.kill(1);
        client.produce_value(TOPIC, "third").await;
        cluster.start_all().await;
        cluster.wait_until_settled().await;
        assert_eq!(cluster.committed_values(3), ["first", "second", "third"]);
    });
}

#[test]
fn a_recovery_that_is_cut_short_at_any_step_starts_no_node_and_can_be_repeated() {
    for_seeds(2, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        cluster.kill_all();
        let original = cluster.nodes[&1].disk.after_kill();
        // The node itself has not lost power, so what it wrote reaches its disk in the end.
        original.sync_all();
        let mut half_done = 0;
        for steps in 0.. {
            let disk = original.after_kill();
            disk.fail_after(steps);
            let is_done = recover(&disk, &[], None).is_ok();
            for disk in [disk.after_kill(), disk.after_power_cut(0), disk.after_power_cut(fastrand::u64(1..))]
            {
                let as_disk: Arc<dyn Disk> = Arc::new(disk.clone());
                let start = load_or_create_identity(&as_disk, Path::new("/"), NodeId(1));
                half_done += usize::from(matches!(start, Err(QuorumError::HalfRecovered)));
                recover(&disk, &[], None).unwrap();
                cluster.nodes.get_mut(&1).unwrap().disk = disk;
                cluster.start(1).await;
                client.produce_value(TOPIC, "second").await;
                assert_eq!(cluster.committed_values(1), ["first", "second"], "after {steps} steps");
                cluster.kill(1);
            }
            if is_done {
                break;
            }
        }
        assert!(half_done > 10);
    });
}

#[test]
fn a_kept_broker_rejoins_with_its_replicas_and_the_longest_log_leads() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 1, &[1, 2, 4]).await;
        // The other two voters can commit the topic before node 1 has written it to its own metadata log.
        sleep(Duration::from_secs(1)).await;
        cluster.kill(1);
        client.produce_value(TOPIC, "second").await;
        cluster.kill_all();
        let disk = |id| &cluster.nodes[&id].disk;
        assert!(recover(disk(4), &[], None).unwrap_err().contains("only a broker"));
        assert!(recover(disk(1), &[5], None).unwrap_err().contains("no broker 5"));
        let successor = recover(disk(1), &[4], None).unwrap();
        assert!(recover(disk(2), &[4], successor).unwrap_err().contains("--keep does not name"));
        assert_eq!(recover(disk(4), &[4], successor), Ok(successor));
        assert_eq!(recover(disk(4), &[4], successor), Ok(None));

        cluster.start(1).await;
        sleep(Duration::from_secs(10)).await;
        assert_eq!(cluster.first_partition(TOPIC).leader, NodeId::NONE);
        cluster.start(4).await;
        cluster.wait_until("both are in sync", |it| it.first_partition(TOPIC).isr.len() == 2).await;
        client.produce_value(TOPIC, "third").await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.committed_values(1), ["first", "second", "third"]);
    });
}

#[test]
fn a_replica_that_the_survivor_never_heard_of_is_set_aside_and_not_deleted() {
    for_seeds(2, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 1, &[2, 3]).await;
        cluster.kill(1);
        client.retry(async |client| client.reassign(PARTITION, Some(&[4])).await).await.unwrap();
        cluster
            .wait_until("the partition has moved", |it| it.first_partition(TOPIC).isr[..] == [NodeId(4)])
            .await;
        cluster.kill_all();
        let successor = recover(&cluster.nodes[&1].disk, &[4], None).unwrap();
        recover(&cluster.nodes[&4].disk, &[4], successor).unwrap();
        cluster.start(1).await;
        cluster.start(4).await;
        cluster.wait_until("the broker is back", |it| it.view(4).unwrap().is_unfenced()).await;
        let names = cluster.nodes[&4].disk.list(Path::new("/")).unwrap();
        assert!(
            names.iter().any(|name| name.starts_with("topic-0.") && name.ends_with("-stray")),
            "{names:?}"
        );
    });
}

#[test]
fn recovering_one_node_of_a_healthy_cluster_by_mistake_does_not_stop_the_others() {
    for_seeds(3, async || {
        let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[1, 2, 3]).await;
        sleep(Duration::from_secs(10)).await;
        let node = cluster.active_controller().unwrap();
        cluster.kill(node);
        recover(&cluster.nodes[&node].disk, &[], None).unwrap();
        cluster.start(node).await;
        sleep(Duration::from_secs(30)).await;
        assert!(cluster.node_ids().into_iter().all(|id| cluster.fatal_error(id).is_none()));
        cluster.kill(node);
        client.produce_value(TOPIC, "second").await;
    });
}
