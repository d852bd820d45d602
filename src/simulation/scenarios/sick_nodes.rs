//! Scenarios of how soon a sick node is fenced, and of the nodes that must not be.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{TOPIC, cluster_with_first_record, for_seeds};
use crate::platform::{DiskActivity, Signal};
use crate::records::BatchHeader;
use crate::simulation::batches::single_record_batch;
use crate::simulation::cluster::SimCluster;
use crate::simulation::topics::PartitionId;
use crate::types::NodeId;

const SESSION_TIMEOUT: &str = "broker.session.timeout.ms";

fn is_fenced(cluster: &SimCluster, id: i32) -> bool {
    cluster.latest_image().unfenced_broker(NodeId(id)).is_none()
}

/// The active controller of three voters, or else the node after it.
fn choose_victim(cluster: &SimCluster, is_controller: bool) -> i32 {
    let active = cluster.active_controller().unwrap();
    if is_controller { active } else { active % 3 + 1 }
}

/// Waits until the metadata is at rest, and returns its index. Fencing a broker would raise it.
async fn quiet_index(cluster: &SimCluster) -> u64 {
    sleep(Duration::from_secs(3)).await;
    cluster.latest_image().index
}

/// Freezes the node, and returns how long it takes until the node is fenced.
async fn time_to_fence(cluster: &SimCluster, id: i32) -> Duration {
    sleep(Duration::from_secs(3)).await;
    let began = Instant::now();
    cluster.freeze(id);
    cluster.wait_until("the frozen node is fenced", |it| is_fenced(it, id)).await;
    began.elapsed()
}

/// Has the node watch a disk whose operations the test begins and ends. The node's own probes of that disk
/// return once `disk_responds` is raised.
async fn watch_disk(cluster: &SimCluster, id: i32, disk_responds: Arc<Signal>) -> Arc<DiskActivity> {
    let activity = Arc::<DiskActivity>::default();
    let watched = activity.clone();
    let probe = move || {
        let disk_responds = disk_responds.clone();
        async move { disk_responds.raised().await }
    };
    let process = cluster.process(id).unwrap();
    let server = process.server.clone();
    process.host.spawn(async move { server.inspect_membership().watch_disk(watched, probe) }).await.unwrap();
    activity
}

#[test]
fn writes_resume_within_three_seconds_after_a_leader_falls_silent() {
    for_seeds(3, async || {
        for fault in ["freeze", "isolate", "vanish"] {
            for is_controller in [false, true] {
                let (mut cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
                let victim = choose_victim(&cluster, is_controller);
                client.create_topic("led", &[victim, victim % 3 + 1, (victim + 1) % 3 + 1], &[]).await;
                client.produce_value("led", "first").await;
                sleep(Duration::from_millis(fastrand::u64(500..2500))).await;
                let began = Instant::now();
                match fault {
                    "freeze" => cluster.freeze(victim),
                    "isolate" => cluster.isolate(victim),
                    _ => {
                        cluster.cut_power(victim, 0);
                        cluster.network.lock().unresolvable.insert(victim);
                    }
                }
                // Ask only the new leader, so that the time holds no wait of the client's for the old one.
                let leader = |it: &SimCluster| it.first_partition("led").leader.0;
                cluster.wait_until("another broker leads", |it| leader(it) != victim).await;
                let partition = PartitionId { topic: "led", index: 0 };
                let batch = single_record_batch(BatchHeader::PLAIN, "second", "second");
                while client.produce_at(leader(&cluster), partition, &batch, -1).await.is_err() {
                    sleep(Duration::from_millis(10)).await;
                }
                let took = began.elapsed();
                assert!(took < Duration::from_secs(3), "{fault}, {is_controller}: {took:?}");
            }
        }
    });
}

#[test]
fn a_short_pause_fences_nobody_even_if_it_costs_the_controller_its_term() {
    for_seeds(5, async || {
        for is_controller in [false, true] {
            let (cluster, _) = cluster_with_first_record(3, 1, &[]).await;
            let before = quiet_index(&cluster).await;
            cluster.freeze(choose_victim(&cluster, is_controller));
            sleep(Duration::from_millis(1400)).await;
            cluster.restore_network();
            sleep(Duration::from_secs(10)).await;
            assert_eq!(cluster.latest_image().index, before);
        }
    });
}

#[test]
fn a_controller_does_not_blame_the_brokers_for_its_own_pause() {
    for_seeds(3, async || {
        // With one other broker, the rule about a silent majority does not help.
        let (cluster, _) = cluster_with_first_record(1, 1, &[]).await;
        let before = quiet_index(&cluster).await;
        for pause_ms in [1800, 2100, 5000] {
            cluster.freeze(1);
            sleep(Duration::from_millis(pause_ms)).await;
            cluster.restore_network();
            assert_eq!(quiet_index(&cluster).await, before);
        }
    });
}

#[test]
fn while_most_brokers_are_silent_each_keeps_its_whole_session() {
    for_seeds(3, async || {
        let (cluster, _) = cluster_with_first_record(1, 3, &[2, 3, 4]).await;
        let before = quiet_index(&cluster).await;
        [2, 3, 4].into_iter().for_each(|id| cluster.freeze(id));
        sleep(Duration::from_secs(4)).await;
        for id in [2, 3, 4] {
            cluster.process(id).unwrap().host.thaw();
            sleep(Duration::from_millis(500)).await;
        }
        assert_eq!(quiet_index(&cluster).await, before);

        [2, 3, 4].into_iter().for_each(|id| cluster.freeze(id));
        let all_are_fenced = |it: &SimCluster| [2, 3, 4].into_iter().all(|id| is_fenced(it, id));
        cluster.wait_until("their sessions have expired", all_are_fenced).await;
    });
}

#[test]
fn a_session_timeout_holds_whether_it_is_set_on_the_broker_or_on_the_controller() {
    for_seeds(2, async || {
        for node_with_setting in [1, 2] {
            let mut cluster = SimCluster::new(1, 2, &[]);
            cluster.set_setting(node_with_setting, SESSION_TIMEOUT, "20000");
            cluster.start_all().await;
            let took = time_to_fence(&cluster, 2).await;
            assert!((17..21).contains(&took.as_secs()), "set on {node_with_setting}: {took:?}");
        }
    });
}

#[test]
fn a_new_controller_keeps_to_the_session_timeout_that_only_its_predecessor_has() {
    for_seeds(2, async || {
        let mut cluster = SimCluster::new(3, 0, &[]);
        cluster.set_setting(1, SESSION_TIMEOUT, "30000");
        cluster.start_all().await;
        let others = BTreeSet::from([NodeId(2), NodeId(3)]);
        while cluster.active_controller() != Some(1) {
            if let Some(active) = cluster.active_controller() {
                cluster.quorum(active).unwrap().transfer_leadership_avoiding(&others).await;
            }
            sleep(Duration::from_secs(1)).await;
        }
        let took = time_to_fence(&cluster, 1).await;
        assert!(took > Duration::from_secs(20), "{took:?}");
    });
}

#[test]
fn a_broker_with_a_slow_heartbeat_is_not_fenced_between_two_of_them() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 2, &[]);
        cluster.set_setting(2, "broker.heartbeat.interval.ms", "4000");
        cluster.start_all().await;
        let before = quiet_index(&cluster).await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(cluster.latest_image().index, before);
    });
}

#[test]
fn a_leader_whose_disk_hangs_is_fenced_until_the_disk_responds() {
    for_seeds(2, async || {
        for is_controller in [false, true] {
            let (cluster, mut client) = cluster_with_first_record(3, 0, &[]).await;
            let victim = choose_victim(&cluster, is_controller);
            let disk_responds = Arc::<Signal>::default();
            let activity = watch_disk(&cluster, victim, disk_responds.clone()).await;
            let sync = activity.syncs.begin();
            sleep(Duration::from_secs(9)).await;
            assert!(!is_fenced(&cluster, victim));
            cluster.wait_until("the node is fenced", |it| is_fenced(it, victim)).await;
            client.produce_value(TOPIC, "second").await;
            for _ in 0..100 {
                sleep(Duration::from_millis(100)).await;
                assert!(is_fenced(&cluster, victim));
            }
            assert_ne!(cluster.active_controller(), Some(victim));

            drop(sync);
            disk_responds.raise();
            cluster.wait_until_settled().await;
        }
    });
}

#[test]
fn one_long_sync_on_a_disk_that_responds_fences_nobody() {
    for_seeds(1, async || {
        let (cluster, _) = cluster_with_first_record(3, 0, &[]).await;
        let before = quiet_index(&cluster).await;
        let disk_responds = Arc::<Signal>::default();
        disk_responds.raise();
        let activity = watch_disk(&cluster, choose_victim(&cluster, false), disk_responds).await;
        let _sync = activity.syncs.begin();
        sleep(Duration::from_secs(60)).await;
        assert_eq!(cluster.latest_image().index, before);
    });
}

#[test]
fn the_session_timeout_of_the_controller_holds_for_a_disk_that_hangs() {
    for_seeds(1, async || {
        let mut cluster = SimCluster::new(1, 2, &[]);
        cluster.set_setting(1, SESSION_TIMEOUT, "30000");
        cluster.start_all().await;
        let activity = watch_disk(&cluster, 2, Arc::default()).await;
        let _sync = activity.syncs.begin();
        sleep(Duration::from_secs(35)).await;
        assert!(!is_fenced(&cluster, 2));
        cluster.wait_until("the node is fenced", |it| is_fenced(it, 2)).await;
    });
}
