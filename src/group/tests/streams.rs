//! Drives a streams group through random joins, departures, lost responses and reloads, and up to its limits.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::protocol::declared::streams::{
    StreamsGroupHeartbeatRequest, Subtopology, TaskIds, TopicInfo, Topology,
};

/// What one instance of the application believes.
#[derive(Default)]
struct Instance {
    epoch: i32,
    active: Vec<TaskIds>,
    standby: Vec<TaskIds>,
}

/// One subtopology reads topic `a` and has a state store. The other reads `b`.
fn topology() -> Topology {
    let part = |topic: &str| Subtopology {
        subtopology_id: topic.into(),
        source_topics: vec![topic.into()],
        ..Default::default()
    };
    let state_changelog_topics = vec![TopicInfo { name: "changelog".into(), ..Default::default() }];
    Topology { epoch: 0, subtopologies: vec![Subtopology { state_changelog_topics, ..part("a") }, part("b")] }
}

fn tasks<'a>(lists: impl Iterator<Item = &'a Vec<TaskIds>>) -> Vec<(&'a str, i32)> {
    lists.flatten().flat_map(|it| it.partitions.iter().map(|index| (&*it.subtopology_id, *index))).collect()
}

impl Instance {
    /// Has every field, as a client's request does after a failure.
    fn request(&self, id: u8) -> StreamsGroupHeartbeatRequest {
        StreamsGroupHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: id.to_string(),
            member_epoch: self.epoch,
            rebalance_timeout_ms: REBALANCE.as_millis() as i32,
            topology: (self.epoch == 0).then(topology),
            active_tasks: Some(self.active.clone()),
            standby_tasks: Some(self.standby.clone()),
            warmup_tasks: Some(Vec::new()),
            process_id: Some(format!("process-{id}")),
            ..Default::default()
        }
    }

    /// With `is_lost`, the instance does not get the response.
    fn heartbeat(&mut self, fixture: &mut GroupFixture, id: u8, is_lost: bool) {
        let request = self.request(id);
        match fixture.run(|shard, step| shard.streams_group_heartbeat(step, request, ClientInfo::default())) {
            Ok(_) if is_lost => {}
            Ok(StreamsHeartbeatResult { response, .. }) => {
                self.epoch = response.member_epoch;
                self.active = response.active_tasks.unwrap_or(self.active.clone());
                self.standby = response.standby_tasks.unwrap_or(self.standby.clone());
            }
            Err(error) => {
                assert!([FencedMemberEpoch, UnknownMemberId].contains(&error.code), "{error:?}");
                *self = Self::default();
            }
        }
    }
}

#[test]
fn no_task_ever_has_two_owners_and_every_task_gets_one() {
    for seed in crate::testing::seeds(0..30) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut fixture = GroupFixture::new(&[
            ("group.streams.assignment.interval.ms", "0"),
            ("group.streams.initial.rebalance.delay.ms", "0"),
            ("group.streams.num.standby.replicas", "1"),
        ]);
        fixture.grow_topic("changelog", 4);
        let mut instances = BTreeMap::<u8, Instance>::new();
        for _ in 0..150 {
            let id = random.u8(..5);
            match random.u8(..20) {
                0 => fixture.restart(random.bool()),
                1 | 2 if instances.remove(&id).is_some() => {
                    Instance { epoch: -1, ..Default::default() }.heartbeat(&mut fixture, id, true)
                }
                action => instances.entry(id).or_default().heartbeat(&mut fixture, id, action < 7),
            }
            let active = tasks(instances.values().map(|it| &it.active));
            assert_eq!(BTreeSet::from_iter(&active).len(), active.len(), "seed {seed}: {active:?}");
        }

        (0..2).for_each(|id| _ = instances.entry(id).or_default());
        for _ in 0..10 {
            instances.iter_mut().for_each(|(id, instance)| instance.heartbeat(&mut fixture, *id, false));
        }
        assert_eq!(fixture.state(), "Stable", "seed {seed}");
        assert_eq!(tasks(instances.values().map(|it| &it.active)).len(), 6, "seed {seed}");
        assert_eq!(tasks(instances.values().map(|it| &it.standby)).len(), 4, "seed {seed}");
    }
}

#[test]
fn a_topology_past_a_limit_is_refused() {
    // Topic `a` has four partitions, so each subtopology has four tasks with one input each.
    let join = |subtopologies: usize, id_bytes: usize| {
        let subtopology = |index| Subtopology {
            subtopology_id: format!("{index:0id_bytes$}"),
            source_topics: vec!["a".into()],
            ..Default::default()
        };
        let topology = Topology { epoch: 0, subtopologies: (0..subtopologies).map(subtopology).collect() };
        let request =
            StreamsGroupHeartbeatRequest { topology: Some(topology), ..Instance::default().request(0) };
        let result = GroupFixture::new(&[])
            .run(|shard, step| shard.streams_group_heartbeat(step, request, ClientInfo::default()));
        result.err().map(|error| error.code)
    };
    assert_eq!(join(1, 255), None);
    assert_eq!(join(1, 256), Some(StreamsInvalidTopology));
    assert_eq!(join(50_000, 5), None);
    assert_eq!(join(50_001, 5), Some(StreamsInvalidTopology));
}
