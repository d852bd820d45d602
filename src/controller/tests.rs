//! Decisions, with no quorum behind them.

use std::collections::{BTreeMap, BTreeSet};

use super::elections::Reports;
use super::*;
use crate::metadata::{PartitionState, Process, Standing};
use crate::replication::Proposal;
use crate::types::{LeaderEpoch, NodeId, Offset};

struct World {
    image: Image,
    config: Config,
    ids: Ids,
    reports: Reports,
}

fn nodes(ids: &[i32]) -> Vec<NodeId> {
    ids.iter().copied().map(NodeId).collect()
}

impl World {
    /// One broker for each rack, and topic `t` on the first three.
    fn new(racks: &[&str]) -> Self {
        let mut world = Self {
            image: Image::default(),
            config: Config::with(&[]),
            ids: Ids::seeded(1),
            reports: Reports::new(),
        };
        for (id, rack) in (1..).zip(racks) {
            world.register(id, rack, false);
            world.heartbeat(id, None);
        }
        world.create("t", -1, -1, vec![(0, nodes(&[1, 2, 3]))]);
        world
    }

    fn decide<T>(&mut self, decide: impl FnOnce(&mut Decider<'_>) -> T) -> T {
        let (image, config, ids, reports) = (self.image.clone(), &self.config, &mut self.ids, &self.reports);
        let mut decider = Decider { image, config, ids, reports, is_forming: false, records: Vec::new() };
        let answer = decide(&mut decider);
        self.image = decider.image;
        self.image.index += 1;
        answer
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

    fn epoch(&self, id: i32) -> i64 {
        self.image.brokers[&NodeId(id)].epoch
    }

    fn register(&mut self, id: i32, rack: &str, is_clean: bool) {
        let (incarnation, directory) = (self.ids.draw(), Ids::seeded(id as u64).draw());
        let process = Process {
            incarnation,
            directory,
            rack: Some(rack.into()),
            endpoints: Vec::new(),
            peer_listener: String::new(),
        };
        let clean_stop = is_clean.then(|| self.epoch(id));
        self.decide(|decider| decider.register(NodeId(id), process, clean_stop)).unwrap();
    }

    /// With the epoch and the end of its copy of `t`.
    fn heartbeat(&mut self, id: i32, log: Option<(i32, i64)>) {
        let end = log.map(|(epoch, end)| {
            let end = LogEnd {
                leader_epoch: self.state().leader_epoch,
                last_epoch: LeaderEpoch(epoch),
                end: Offset(end),
            };
            ((self.image.topics["t"].id, 0), end)
        });
        self.report(id, Report { ends: end.into_iter().collect(), ..Report::default() });
    }

    fn report(&mut self, id: i32, report: Report) {
        let epoch = self.epoch(id);
        self.reports.insert(NodeId(id), (epoch, Arc::new(report.clone())));
        self.decide(|decider| decider.activate(NodeId(id), epoch, &report));
    }

    fn fence(&mut self, id: i32) {
        let epoch = self.epoch(id);
        self.decide(|decider| decider.fence(NodeId(id), epoch, Standing::Silent));
    }

    fn state(&self) -> PartitionState {
        self.image.topics["t"].partitions[0].clone()
    }

    fn proposal(&self, joining: &[i32]) -> Proposal {
        let PartitionState { leader_epoch, partition_epoch, .. } = self.state();
        let joining = joining.iter().map(|id| (NodeId(*id), self.epoch(*id))).collect();
        Proposal { leader_epoch, partition_epoch, joining, leaving: Vec::new(), releases: true }
    }

    fn propose(&mut self, proposal: &Proposal) -> Result<(), ErrorCode> {
        let (leader, id) = (self.state().leader, self.image.topics["t"].id);
        self.decide(|decider| decider.alter_in_sync(leader, (id, 0), proposal))
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ErrorCode> {
        self.decide(|decider| decider.reassign("t", 0, target.map(nodes), true))
            .map_err(|refusal| refusal.code)
    }
}

#[test]
fn a_replica_that_crashed_does_not_lead_while_another_may_have_more() {
    let mut world = World::new(&["a"; 3]);
    [3, 2, 1].into_iter().for_each(|id| world.fence(id));
    for (id, log) in [(1, (0, 90)), (2, (1, 50))] {
        world.register(id, "a", false);
        world.heartbeat(id, Some(log));
        assert_eq!(world.state().leader, NodeId::NONE);
    }
    world.register(3, "a", false);
    world.heartbeat(3, None);
    assert_eq!(world.state().leader, NodeId::NONE);
    world.heartbeat(3, Some((1, 40)));
    assert_eq!((world.state().leader, world.state().unsure), (NodeId(2), nodes(&[1, 3])));
}

#[test]
fn a_replica_that_stopped_cleanly_leads_at_once_unless_it_was_released() {
    let mut world = World::new(&["a"; 3]);
    world.fence(3);
    world.propose(&world.proposal(&[])).unwrap();
    [2, 1].into_iter().for_each(|id| world.fence(id));
    for (id, leader) in [(3, -1), (2, 2)] {
        world.register(id, "a", true);
        world.heartbeat(id, None);
        assert_eq!(world.state().leader, NodeId(leader));
    }
}

#[test]
fn an_unclean_election_needs_the_setting_or_a_request() {
    for by_setting in [true, false] {
        let mut world = World::new(&["a"; 3]);
        world.fence(3);
        world.propose(&world.proposal(&[])).unwrap();
        [2, 1].into_iter().for_each(|id| world.fence(id));
        let elect = |decider: &mut Decider<'_>| decider.hold_election("t", 0, Election::Unclean);
        assert_eq!(world.decide(elect), Err(ErrorCode::EligibleLeadersNotAvailable));
        world.heartbeat(3, None);
        assert_eq!(world.state().leader, NodeId::NONE);
        let change = ConfigChange {
            name: "unclean.leader.election.enable".into(),
            operation: ConfigOperation::Set("true".into()),
        };
        match by_setting {
            true => world
                .decide(|decider| {
                    decider.alter_config(crate::metadata::Resource::AllBrokers, &[change], false)
                })
                .unwrap(),
            false => world.decide(elect).unwrap(),
        }
        assert_eq!((world.state().leader, world.state().awaits_release()), (NodeId(3), false));
    }
}

#[test]
fn a_proposal_is_refused_if_it_is_stale_or_its_follower_has_restarted() {
    let mut world = World::new(&["a"; 3]);
    world.fence(3);
    let while_fenced = world.proposal(&[3]);
    assert_eq!(world.propose(&while_fenced), Err(ErrorCode::IneligibleReplica));
    world.heartbeat(3, None);
    // A late copy of what was refused must not get in now.
    assert_eq!(world.propose(&while_fenced), Err(ErrorCode::InvalidUpdateVersion));
    let joining = world.proposal(&[3]).joining;
    world.register(3, "a", false);
    world.heartbeat(3, None);
    assert_eq!(
        world.propose(&Proposal { joining, ..world.proposal(&[]) }),
        Err(ErrorCode::IneligibleReplica)
    );
    let before_failover = world.proposal(&[3]);
    world.fence(1);
    assert_eq!(world.propose(&before_failover), Err(ErrorCode::FencedLeaderEpoch));
    assert_eq!((world.propose(&world.proposal(&[3])), world.state().in_sync), (Ok(()), nodes(&[2, 3])));
}

#[test]
fn leadership_leaves_a_log_that_is_offline() {
    let mut world = World::new(&["a"; 3]);
    world.report(1, Report { offline: [(world.image.topics["t"].id, 0)].into(), ..Report::default() });
    assert_eq!((world.state().leader, world.state().in_sync), (NodeId(2), nodes(&[2, 3])));
}

#[test]
fn a_second_broker_with_the_same_id_is_refused_while_the_first_lives() {
    let mut world = World::new(&["a"; 3]);
    let process = Process {
        incarnation: world.ids.draw(),
        directory: world.ids.draw(),
        ..world.image.brokers[&NodeId(1)].process.clone()
    };
    let register = |decider: &mut Decider<'_>| decider.register(NodeId(1), process.clone(), None);
    assert_eq!(world.decide(register), Err(ErrorCode::DuplicateBrokerRegistration));
    world.fence(1);
    assert_eq!(world.decide(register), world.decide(register));
}

#[test]
fn a_blank_disk_is_not_elected_in_place_of_the_last_in_sync_replica() {
    let mut world = World::new(&["a"; 3]);
    [3, 2].into_iter().for_each(|id| world.fence(id));
    world.propose(&world.proposal(&[])).unwrap();
    world.fence(1);
    let process = Process {
        incarnation: world.ids.draw(),
        directory: world.ids.draw(),
        ..world.image.brokers[&NodeId(1)].process.clone()
    };
    world.decide(|decider| decider.register(NodeId(1), process, None)).unwrap();
    for (id, log) in [(1, (-1, 0)), (2, (0, 80)), (3, (0, 90))] {
        world.heartbeat(id, Some(log));
    }
    assert_eq!(world.state().leader, NodeId::NONE);
    world.decide(|decider| decider.hold_election("t", 0, Election::Unclean)).unwrap();
    assert_eq!(world.state().leader, NodeId(3));
}

#[test]
fn a_log_that_was_emptied_outranks_one_that_ends_before_it() {
    let mut world = World::new(&["a"; 3]);
    (1..=3).for_each(|id| world.register(id, "a", false));
    for (id, log) in [(1, (5, 90)), (2, (-1, 100)), (3, (-1, 0))] {
        world.heartbeat(id, Some(log));
    }
    assert_eq!(world.state().leader, NodeId(2));
}

#[test]
fn a_move_ends_when_the_new_replicas_are_in_sync_and_the_old_keep_their_logs_until_released() {
    let mut world = World::new(&["a"; 5]);
    assert_eq!(world.reassign(None), Err(ErrorCode::NoReassignmentInProgress));
    world.reassign(Some(&[5, 2, 3])).unwrap();
    world.reassign(Some(&[4, 2, 3])).unwrap();
    let state = world.state();
    assert_eq!(
        (state.replicas, state.adding, state.removing),
        (nodes(&[4, 2, 3, 1]), nodes(&[4]), nodes(&[1]))
    );
    world.propose(&world.proposal(&[4])).unwrap();
    let state = world.state();
    assert_eq!((state.leader, state.is_moving(), state.is_hosted_by(NodeId(1))), (NodeId(4), false, true));
    world.propose(&world.proposal(&[])).unwrap();
    assert!(!world.state().is_hosted_by(NodeId(1)));

    world.reassign(Some(&[4, 2, 5])).and_then(|()| world.reassign(None)).unwrap();
    assert_eq!((world.state().replicas, world.state().is_moving()), (nodes(&[4, 2, 3]), false));
}

#[test]
fn a_move_does_not_drop_in_sync_replicas_for_ones_that_are_not() {
    let mut world = World::new(&["a"; 3]);
    world.fence(3);
    world.reassign(Some(&[2, 3])).unwrap();
    assert_eq!(world.state().removing, nodes(&[1]));
    world.heartbeat(3, None);
    world.propose(&world.proposal(&[3])).unwrap();
    assert_eq!((world.state().replicas, world.state().leader), (nodes(&[2, 3]), NodeId(2)));
}

#[test]
fn replicas_are_spread_over_racks_and_evenly_over_brokers() {
    for racks in [&["a"; 3][..], &["a"; 5], &["a", "a", "b", "b", "c", "c"], &["a", "a", "b", "b"]] {
        let mut world = World::new(racks);
        world.create("spread", 60, 3, Vec::new());
        let (mut leads, mut holds, mut heirs) = (BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for state in &world.image.topics["spread"].partitions {
            let used: BTreeSet<_> = state.replicas.iter().map(|node| racks[node.0 as usize - 1]).collect();
            assert_eq!(
                (used.len(), BTreeSet::from_iter(&state.replicas).len()),
                (BTreeSet::from_iter(racks).len(), 3)
            );
            *leads.entry(state.leader).or_insert(0) += 1;
            state.replicas.iter().for_each(|node| *holds.entry(node).or_insert(0usize) += 1);
            heirs.extend((state.leader == NodeId(1)).then_some(state.replicas[1]));
        }
        assert!(leads.values().all(|count| *count == 60 / racks.len()), "{leads:?}");
        assert!(holds.values().all(|count| count.abs_diff(180 / racks.len()) <= 3), "{holds:?}");
        assert!(heirs.len() > 1, "{racks:?}");
    }
}

#[test]
fn a_fenced_broker_counts_for_the_default_factor_but_neither_leads_nor_is_in_sync() {
    let mut world = World::new(&["a"; 3]);
    world.fence(2);
    world.create("new", 4, -1, Vec::new());
    for state in &world.image.topics["new"].partitions {
        assert_eq!((state.replicas.len(), state.in_sync.len(), state.replicas[2]), (3, 2, NodeId(2)));
    }
}
