//! Tests of the controller's decisions. They run a `Decider` directly on an image, with no quorum and no
//! sessions.

use std::collections::{BTreeMap, BTreeSet};

use super::elections::ReplicaReports;
use super::*;
use crate::metadata::{BrokerProcess, BrokerState, PartitionState};
use crate::replication::IsrChange;
use crate::types::{LeaderEpoch, NodeId, Offset};

/// A cluster's metadata and replica reports, on which each decision takes effect at once.
struct ControllerFixture {
    image: MetadataImage,
    config: Config,
    ids: IdGenerator,
    reports: ReplicaReports,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl ControllerFixture {
    /// A cluster with one unfenced broker for each entry of `racks`, numbered from 1, and a topic `t` with
    /// one partition on brokers 1 to 3.
    fn new(racks: &[&str]) -> Self {
        let mut cluster = Self {
            image: MetadataImage::default(),
            config: Config::with(&[]),
            ids: IdGenerator::seeded(1),
            reports: ReplicaReports::new(),
        };
        for (id, rack) in (1..).zip(racks) {
            cluster.register(id, rack, false);
            cluster.heartbeat(id, None);
        }
        cluster.create("t", -1, -1, vec![(0, nodes(&[1, 2, 3]))]);
        cluster
    }

    fn decide<T>(&mut self, decide: impl FnOnce(&mut Decider<'_>) -> T) -> T {
        let mut decider = Decider {
            image: self.image.clone(),
            config: &self.config,
            topology: self.image.config_layers(&self.config).topology(),
            ids: &mut self.ids,
            reports: &self.reports,
            is_forming: false,
            records: Vec::new(),
        };
        let result = decide(&mut decider);
        self.image = decider.image;
        self.image.index += 1;
        result
    }

    fn create(
        &mut self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
        assignments: Vec<(i32, Vec<NodeId>)>,
    ) {
        let topic =
            NewTopic { name: name.into(), partitions, replication_factor, assignments, config: Vec::new() };
        self.decide(|decider| decider.create_topics(&[topic])).remove(0).unwrap();
    }

    fn broker_epoch(&self, id: i32) -> i64 {
        self.image.brokers[&NodeId(id)].epoch
    }

    /// Registers a new process of broker `id` on its usual directory, after a clean or an unclean shutdown.
    fn register(&mut self, id: i32, rack: &str, is_clean: bool) {
        let process = BrokerProcess {
            incarnation_id: self.ids.next_id(),
            directory_id: IdGenerator::seeded(id as u64).next_id(),
            rack: Some(rack.into()),
            endpoints: Vec::new(),
            inter_broker_listener: String::new(),
            release: None,
        };
        let clean_shutdown_epoch = is_clean.then(|| self.broker_epoch(id));
        self.decide(|decider| decider.register_broker(NodeId(id), process, clean_shutdown_epoch)).unwrap();
    }

    /// Sends a heartbeat. `log` is the last leader epoch and the log end offset of the broker's replica of
    /// `t`.
    fn heartbeat(&mut self, id: i32, log: Option<(i32, i64)>) {
        let end = log.map(|(epoch, end)| {
            let end = ReplicaLogEnd {
                leader_epoch: self.state().leader_epoch,
                last_epoch: LeaderEpoch(epoch),
                log_end_offset: Offset(end),
            };
            ((self.image.topics["t"].id, 0), end)
        });
        self.report(id, ReplicaReport { log_ends: end.into_iter().collect(), ..ReplicaReport::default() });
    }

    fn report(&mut self, id: i32, report: ReplicaReport) {
        let epoch = self.broker_epoch(id);
        self.reports.insert(NodeId(id), (epoch, Arc::new(report.clone())));
        self.decide(|decider| decider.unfence_and_apply_report(NodeId(id), epoch, &report));
    }

    fn fence(&mut self, id: i32) {
        let epoch = self.broker_epoch(id);
        self.decide(|decider| decider.fence_broker(NodeId(id), epoch, BrokerState::Fenced));
    }

    fn state(&self) -> PartitionState {
        self.image.topics["t"].partitions[0].clone()
    }

    /// An ISR change for `t` at its current epochs, which adds `joining` and releases the ELR.
    fn isr_change(&self, joining: &[i32]) -> IsrChange {
        let PartitionState { leader_epoch, partition_epoch, .. } = self.state();
        let joining = joining.iter().map(|id| (NodeId(*id), self.broker_epoch(*id))).collect();
        IsrChange { leader_epoch, partition_epoch, joining, leaving: Vec::new(), releases_elr: true }
    }

    fn alter_partition(&mut self, isr_change: &IsrChange) -> Result<(), ErrorCode> {
        let leader = self.state().leader;
        let id = self.image.topics["t"].id;
        self.decide(|decider| decider.alter_partition(leader, (id, 0), isr_change))
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ErrorCode> {
        self.decide(|decider| decider.alter_reassignment("t", 0, target.map(nodes), true))
            .map_err(|error| error.code)
    }
}

#[test]
fn a_replica_that_crashed_does_not_lead_while_another_may_have_more() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    [3, 2, 1].into_iter().for_each(|id| cluster.fence(id));
    for (id, log) in [(1, (0, 90)), (2, (1, 50))] {
        cluster.register(id, "a", false);
        cluster.heartbeat(id, Some(log));
        assert_eq!(cluster.state().leader, NodeId::NONE);
    }
    cluster.register(3, "a", false);
    cluster.heartbeat(3, None);
    assert_eq!(cluster.state().leader, NodeId::NONE);
    cluster.heartbeat(3, Some((1, 40)));
    assert_eq!(
        (cluster.state().leader, cluster.state().last_known_elr.to_vec()),
        (NodeId(2), nodes(&[1, 3]))
    );
}

#[test]
fn a_replica_that_stopped_cleanly_leads_at_once_unless_it_was_released() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    cluster.fence(3);
    cluster.alter_partition(&cluster.isr_change(&[])).unwrap();
    [2, 1].into_iter().for_each(|id| cluster.fence(id));
    for (id, leader) in [(3, -1), (2, 2)] {
        cluster.register(id, "a", true);
        cluster.heartbeat(id, None);
        assert_eq!(cluster.state().leader, NodeId(leader));
    }
}

#[test]
fn an_unclean_election_needs_the_setting_or_a_request() {
    for by_setting in [true, false] {
        let mut cluster = ControllerFixture::new(&["a"; 3]);
        cluster.fence(3);
        cluster.alter_partition(&cluster.isr_change(&[])).unwrap();
        [2, 1].into_iter().for_each(|id| cluster.fence(id));
        let elect =
            |decider: &mut Decider<'_>| decider.elect_leader_on_request("t", 0, ElectionType::Unclean);
        assert_eq!(cluster.decide(elect), Err(ErrorCode::EligibleLeadersNotAvailable));
        cluster.heartbeat(3, None);
        assert_eq!(cluster.state().leader, NodeId::NONE);
        let change = ConfigChange {
            name: "unclean.leader.election.enable".into(),
            operation: ConfigOperation::Set("true".into()),
        };
        match by_setting {
            true => cluster
                .decide(|decider| {
                    decider.alter_config(crate::metadata::ConfigResource::AllBrokers, &[change], false)
                })
                .unwrap(),
            false => cluster.decide(elect).unwrap(),
        }
        assert_eq!((cluster.state().leader, cluster.state().awaits_elr_release()), (NodeId(3), false));
    }
}

#[test]
fn an_isr_change_is_refused_if_it_is_stale_or_its_follower_has_restarted() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    cluster.fence(3);
    let while_fenced = cluster.isr_change(&[3]);
    assert_eq!(cluster.alter_partition(&while_fenced), Err(ErrorCode::IneligibleReplica));
    cluster.heartbeat(3, None);
    // A late copy of the refused request must not succeed, although broker 3 is unfenced by then.
    assert_eq!(cluster.alter_partition(&while_fenced), Err(ErrorCode::InvalidUpdateVersion));
    let joining = cluster.isr_change(&[3]).joining;
    cluster.register(3, "a", false);
    cluster.heartbeat(3, None);
    assert_eq!(
        cluster.alter_partition(&IsrChange { joining, ..cluster.isr_change(&[]) }),
        Err(ErrorCode::IneligibleReplica)
    );
    let before_failover = cluster.isr_change(&[3]);
    cluster.fence(1);
    assert_eq!(cluster.alter_partition(&before_failover), Err(ErrorCode::FencedLeaderEpoch));
    assert_eq!(
        (cluster.alter_partition(&cluster.isr_change(&[3])), cluster.state().isr.to_vec()),
        (Ok(()), nodes(&[2, 3]))
    );
}

#[test]
fn leadership_leaves_a_log_that_is_offline() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    cluster.report(
        1,
        ReplicaReport { offline: [(cluster.image.topics["t"].id, 0)].into(), ..ReplicaReport::default() },
    );
    assert_eq!((cluster.state().leader, cluster.state().isr.to_vec()), (NodeId(2), nodes(&[2, 3])));
}

#[test]
fn a_second_broker_with_the_same_id_is_refused_while_the_first_lives() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    let process = BrokerProcess {
        incarnation_id: cluster.ids.next_id(),
        directory_id: cluster.ids.next_id(),
        ..cluster.image.brokers[&NodeId(1)].process.clone()
    };
    let register = |decider: &mut Decider<'_>| decider.register_broker(NodeId(1), process.clone(), None);
    assert_eq!(cluster.decide(register), Err(ErrorCode::DuplicateBrokerRegistration));
    cluster.fence(1);
    assert_eq!(cluster.decide(register), cluster.decide(register));
}

#[test]
fn a_blank_disk_is_not_elected_in_place_of_the_last_in_sync_replica() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    [3, 2].into_iter().for_each(|id| cluster.fence(id));
    cluster.alter_partition(&cluster.isr_change(&[])).unwrap();
    cluster.fence(1);
    let process = BrokerProcess {
        incarnation_id: cluster.ids.next_id(),
        directory_id: cluster.ids.next_id(),
        ..cluster.image.brokers[&NodeId(1)].process.clone()
    };
    cluster.decide(|decider| decider.register_broker(NodeId(1), process, None)).unwrap();
    for (id, log) in [(1, (-1, 0)), (2, (0, 80)), (3, (0, 90))] {
        cluster.heartbeat(id, Some(log));
    }
    assert_eq!(cluster.state().leader, NodeId::NONE);
    cluster.decide(|decider| decider.elect_leader_on_request("t", 0, ElectionType::Unclean)).unwrap();
    assert_eq!(cluster.state().leader, NodeId(3));
}

#[test]
fn a_log_that_was_emptied_outranks_one_that_ends_before_it() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    (1..=3).for_each(|id| cluster.register(id, "a", false));
    for (id, log) in [(1, (5, 90)), (2, (-1, 100)), (3, (-1, 0))] {
        cluster.heartbeat(id, Some(log));
    }
    assert_eq!(cluster.state().leader, NodeId(2));
}

#[test]
fn a_reassignment_ends_when_the_new_replicas_are_in_the_isr_and_the_old_keep_their_logs_until_released() {
    let mut cluster = ControllerFixture::new(&["a"; 5]);
    assert_eq!(cluster.reassign(None), Err(ErrorCode::NoReassignmentInProgress));
    cluster.reassign(Some(&[5, 2, 3])).unwrap();
    cluster.reassign(Some(&[4, 2, 3])).unwrap();
    let state = cluster.state();
    assert_eq!(
        (state.replicas.to_vec(), state.adding_replicas.to_vec(), state.removing_replicas.to_vec()),
        (nodes(&[4, 2, 3, 1]), nodes(&[4]), nodes(&[1]))
    );
    cluster.alter_partition(&cluster.isr_change(&[4])).unwrap();
    let state = cluster.state();
    assert_eq!(
        (state.leader, state.is_reassigning(), state.is_hosted_by(NodeId(1))),
        (NodeId(4), false, true)
    );
    cluster.alter_partition(&cluster.isr_change(&[])).unwrap();
    assert!(!cluster.state().is_hosted_by(NodeId(1)));

    cluster.reassign(Some(&[4, 2, 5])).and_then(|()| cluster.reassign(None)).unwrap();
    assert_eq!(
        (cluster.state().replicas.to_vec(), cluster.state().is_reassigning()),
        (nodes(&[4, 2, 3]), false)
    );
}

#[test]
fn a_reassignment_does_not_drop_in_sync_replicas_for_ones_that_are_not() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    cluster.fence(3);
    cluster.reassign(Some(&[2, 3])).unwrap();
    assert_eq!(cluster.state().removing_replicas.to_vec(), nodes(&[1]));
    cluster.heartbeat(3, None);
    cluster.alter_partition(&cluster.isr_change(&[3])).unwrap();
    assert_eq!((cluster.state().replicas.to_vec(), cluster.state().leader), (nodes(&[2, 3]), NodeId(2)));
}

#[test]
fn replicas_are_spread_over_racks_and_evenly_over_brokers() {
    for racks in [&["a"; 3][..], &["a"; 5], &["a", "a", "b", "b", "c", "c"], &["a", "a", "b", "b"]] {
        let mut cluster = ControllerFixture::new(racks);
        cluster.create("spread", 60, 3, Vec::new());
        let mut leader_counts = BTreeMap::new();
        let mut replica_counts = BTreeMap::new();
        let mut failover_targets = BTreeSet::new();
        for state in &cluster.image.topics["spread"].partitions {
            let used: BTreeSet<_> = state.replicas.iter().map(|node| racks[node.0 as usize - 1]).collect();
            assert_eq!(
                (used.len(), BTreeSet::from_iter(&state.replicas).len()),
                (BTreeSet::from_iter(racks).len(), 3)
            );
            *leader_counts.entry(state.leader).or_insert(0) += 1;
            state.replicas.iter().for_each(|node| *replica_counts.entry(node).or_insert(0usize) += 1);
            failover_targets.extend((state.leader == NodeId(1)).then_some(state.replicas[1]));
        }
        assert!(leader_counts.values().all(|count| *count == 60 / racks.len()), "{leader_counts:?}");
        assert!(
            replica_counts.values().all(|count| count.abs_diff(180 / racks.len()) <= 3),
            "{replica_counts:?}"
        );
        assert!(failover_targets.len() > 1, "{racks:?}");
    }
}

#[test]
fn a_fenced_broker_counts_for_the_default_factor_but_neither_leads_nor_is_in_sync() {
    let mut cluster = ControllerFixture::new(&["a"; 3]);
    cluster.fence(2);
    cluster.create("new", 4, -1, Vec::new());
    for state in &cluster.image.topics["new"].partitions {
        assert_eq!((state.replicas.len(), state.isr.len(), state.replicas[2]), (3, 2, NodeId(2)));
    }
}

#[test]
fn only_the_leader_in_its_epoch_replaces_the_tiered_state_that_it_has_seen() {
    let mut cluster = ControllerFixture::new(&["a", "b", "c"]);
    cluster.image.features.insert(
        crate::metadata::Feature::CLUSTER_LEVEL.name.into(),
        crate::types::ClusterLevel::TIERED_STORAGE.0,
    );
    let topic = cluster.image.topics["t"].clone();
    let tiered = [("remote.storage.enable".into(), "true".into())].into();
    cluster
        .image
        .configs
        .insert(crate::metadata::ConfigResource::Topic(topic.name.clone()), Arc::new(tiered));
    let ending_at = |sequence, end| crate::metadata::TieredLog {
        sequence,
        end_offset: Offset(end),
        ..Default::default()
    };
    let alter = |cluster: &mut ControllerFixture, (leader, leader_epoch), edit| {
        let change = TieredLogChange { partition: (topic.id, 0), leader_epoch, edit };
        cluster.decide(|decider| decider.alter_tiered_log(leader, change)).is_some()
    };
    let first = (cluster.state().leader, cluster.state().leader_epoch);

    assert!(!alter(&mut cluster, (NodeId(2), first.1), TieredLogEdit::Replace(0, ending_at(1, 10))));
    assert!(alter(&mut cluster, first, TieredLogEdit::Replace(0, ending_at(1, 10))));
    assert!(!alter(&mut cluster, first, TieredLogEdit::Replace(0, ending_at(1, 20))), "a late request");
    // An upload that began before DeleteRecords does not bring the records back.
    assert!(alter(&mut cluster, first, TieredLogEdit::RaiseStart(Offset(5))));
    assert!(alter(&mut cluster, first, TieredLogEdit::Replace(1, ending_at(2, 20))));
    cluster.fence(1);
    assert!(!alter(&mut cluster, first, TieredLogEdit::Replace(2, ending_at(3, 30))), "a replaced leader");
    let log = &cluster.image.tiered_logs[&(topic.id, 0)];
    assert_eq!((log.sequence, log.start_offset, log.end_offset), (2, Offset(5), Offset(20)));
}

#[test]
fn a_topic_is_tiered_only_with_a_store_and_at_level_2() {
    let mut image = MetadataImage::default();
    let name = crate::types::TopicName::new("t").unwrap();
    let tiered = [("remote.storage.enable".into(), "true".into())].into();
    let check = |image: &MetadataImage, has_store| {
        tiering::check_tiering_switch(&name, &tiered, image, has_store).is_ok()
    };
    assert!(!check(&image, true));
    image.features.insert(crate::metadata::Feature::CLUSTER_LEVEL.name.into(), 2);
    assert_eq!([check(&image, false), check(&image, true)], [false, true]);
}
