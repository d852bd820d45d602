//! The test fixture for the group shard as a state machine, with a fake clock and a log in memory, and the
//! requests that the tests share.

mod classic;
mod consumer;
mod offsets;
mod rebalance;
mod replay;
mod share;
mod simulation;
mod streams;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot::{self, Receiver};

use super::*;
use crate::config::Config;
use crate::coordinator::{CoordinatorStep, Shard, replay_batch};
use crate::metadata::{MetadataImage, MetadataRecord, PartitionState};
use crate::platform::{IdGenerator, Now};
use crate::protocol::ErrorCode::{self, *};
use crate::protocol::wire::encode;
use crate::records::RecordBatch;
use crate::types::{LeaderEpoch, NodeId, Offset, TopicId, TopicName, TopicPartition};

const GROUP: &str = "group";
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(30);

/// One shard with a clock and a log of its own. Topics `a` and `b` have four and two partitions.
struct GroupFixture {
    shard: GroupShard,
    /// A second shard that runs no operations and only replays the log, as a new leader would.
    loaded: GroupShard,
    image: MetadataImage,
    now: Now,
    log: Vec<RecordBatch>,
    ids: IdGenerator,
}

impl GroupFixture {
    fn new(settings: &[(&str, &str)]) -> Self {
        let defaults = [("group.consumer.assignment.interval.ms", "0"), ("offsets.retention.minutes", "60")];
        let config = Arc::new(Config::with(&[&defaults, settings].concat()));
        let mut fixture = Self {
            shard: GroupShard::new(
                config.clone(),
                crate::group::GroupLimits::unlimited(),
                IdGenerator::seeded(0),
            ),
            loaded: GroupShard::new(config, crate::group::GroupLimits::unlimited(), IdGenerator::seeded(0)),
            image: MetadataImage::default(),
            now: Now::read(),
            log: Vec::new(),
            ids: IdGenerator::seeded(1),
        };
        fixture.run(GroupShard::on_loaded);
        fixture.grow_topic("a", 4);
        fixture.grow_topic("b", 2);
        fixture
    }

    fn replay_metadata(&mut self, record: MetadataRecord) {
        self.image.replay(record).unwrap();
        self.image.index += 1;
        self.run(GroupShard::on_metadata_update);
    }

    fn grow_topic(&mut self, name: &str, count: usize) {
        if !self.image.topics.contains_key(name) {
            let id = self.ids.next_id();
            self.replay_metadata(MetadataRecord::Topic { name: TopicName::new(name).unwrap(), id });
        }
        let topic_id = self.topic(name);
        let nodes = vec![NodeId(1)];
        let state = PartitionState::new(nodes.clone(), nodes);
        (0..count as i32).for_each(|index| {
            self.replay_metadata(MetadataRecord::Partition { topic_id, index, state: state.clone() })
        });
    }

    fn topic(&self, name: &str) -> TopicId {
        self.image.topics[name].id
    }

    /// Runs one step whose records commit at once, and checks that loading them gives the live state.
    fn run<T>(&mut self, operation: impl FnOnce(&mut GroupShard, &mut CoordinatorStep<'_>) -> T) -> T {
        let mut step = CoordinatorStep::new(self.now, &self.image);
        let result = operation(&mut self.shard, &mut step);
        let (batches, effects) = step.finish();
        batches.iter().for_each(|batch| replay_batch(&mut self.loaded, batch).unwrap());
        replay::assert_same_logged_state(&self.shard, &self.loaded);
        self.log.extend(batches);
        effects.into_iter().for_each(|effect| (effect.run)());
        result
    }

    /// Moves the clock, stopping at each deadline on the way.
    fn advance_clock(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(deadline) = self.shard.next_deadline().filter(|deadline| *deadline <= end.instant) {
            self.now = self.now + deadline.saturating_duration_since(self.now.instant);
            self.run(GroupShard::on_deadline);
        }
        self.now = end;
    }

    fn advance_seconds(&mut self, seconds: u64) {
        self.advance_clock(Duration::from_secs(seconds));
    }

    /// Loads a new shard from the log. With `compacted`, only each key's last record is left in it.
    fn restart(&mut self, compacted: bool) {
        let seed = self.ids.next_id().0.as_u128() as u64;
        self.shard = self.load(compacted, seed);
        self.loaded = self.load(compacted, seed);
        self.run(GroupShard::on_loaded);
    }

    fn load(&self, compacted: bool, seed: u64) -> GroupShard {
        let mut shard =
            GroupShard::new(self.shard.config.clone(), self.shard.limits.clone(), IdGenerator::seeded(seed));
        if compacted {
            let bodies: Vec<_> = self.log.iter().map(|batch| batch.decompress_stored().unwrap()).collect();
            let records: Vec<_> = bodies.iter().flat_map(|body| body.records().map(Result::unwrap)).collect();
            let last: HashMap<_, _> =
                records.iter().enumerate().map(|(at, record)| (record.key, at)).collect();
            for (_, record) in records.iter().enumerate().filter(|(at, record)| last[&record.key] == *at) {
                shard.replay(record.key.unwrap(), record.value, None).unwrap();
            }
        } else {
            self.log.iter().for_each(|batch| replay_batch(&mut shard, batch).unwrap());
        }
        shard
    }

    fn state(&self) -> &'static str {
        self.shard.list_groups().first().map_or("Dead", |group| group.state)
    }

    fn join(&mut self, join: JoinGroupParams) -> Receiver<JoinGroupResult> {
        let (responder, response) = oneshot::channel();
        self.run(|shard, step| shard.join_group(step, GROUP, join, responder));
        response
    }

    fn sync(
        &mut self,
        member: MemberIdentity,
        assignments: Vec<(String, Bytes)>,
    ) -> Receiver<SyncGroupResult> {
        let (responder, response) = oneshot::channel();
        self.run(|shard, step| {
            shard.sync_group(
                step,
                GROUP,
                SyncGroupParams { member, assignments, ..SyncGroupParams::default() },
                responder,
            )
        });
        response
    }

    fn heartbeat(&mut self, caller: &MemberIdentity) -> Result<(), ErrorCode> {
        self.run(|shard, step| shard.heartbeat(step, GROUP, caller))
    }

    fn consumer_heartbeat(
        &mut self,
        heartbeat: ConsumerHeartbeatParams,
    ) -> Result<ConsumerHeartbeatResult, ErrorCode> {
        self.run(|shard, step| shard.consumer_group_heartbeat(step, GROUP, heartbeat))
            .map_err(|error| error.code)
    }

    fn new_commit(
        &self,
        caller: &MemberIdentity,
        (topic, partition): (&str, i32),
        offset: i64,
    ) -> OffsetCommitParams {
        let name = name(topic, partition);
        let topic_id = self.topic(topic);
        let offsets = vec![PartitionCommit {
            topic_partition: name,
            topic_id,
            offset: Offset(offset),
            leader_epoch: LeaderEpoch(3),
            metadata: "note".into(),
        }];
        OffsetCommitParams {
            member: caller.clone(),
            supports_member_epoch: true,
            retention_ms: None,
            offsets,
        }
    }

    fn commit(
        &mut self,
        caller: &MemberIdentity,
        partition: (&str, i32),
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let commit = self.new_commit(caller, partition, offset);
        self.run(|shard, step| shard.commit_offsets(step, GROUP, commit))
    }

    /// Forms a stable classic group from `joins`, and returns its members. The first member is the leader.
    fn stable_classic_group(&mut self, joins: &[JoinGroupParams]) -> Vec<MemberIdentity> {
        let first = self.join(joins[0].clone()).try_recv().unwrap();
        let mut others: Vec<_> = joins[1..].iter().map(|join| self.join(join.clone())).collect();
        let leader =
            self.join(JoinGroupParams { member_id: first.member_id, ..joins[0].clone() }).try_recv().unwrap();
        let joined =
            [leader].into_iter().chain(others.iter_mut().map(|response| response.try_recv().unwrap()));
        let callers: Vec<_> = joined
            .zip(joins)
            .map(|(joined, join)| MemberIdentity { instance_id: join.instance_id.clone(), ..caller(&joined) })
            .collect();
        let shares = (0..)
            .zip(&callers)
            .map(|(index, caller)| (caller.member_id.clone(), share(index)))
            .collect::<Vec<_>>();
        callers
            .iter()
            .for_each(|caller| _ = self.sync(caller.clone(), shares.clone()).try_recv().unwrap().unwrap());
        callers
    }
}

fn name(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition { topic: TopicName::new(topic).unwrap(), partition }
}

/// A classic assignment of one partition of topic `a`.
fn share(index: i32) -> Bytes {
    embedded::write_assignment(1, &vec![("a".into(), vec![index])])
}

/// A classic consumer's metadata.
fn subscription(topics: &[&str], owned: &embedded::PartitionsByTopicName) -> Bytes {
    Bytes::from(encode(false, |writer| {
        writer.i16(1).array(topics, |writer, topic| writer.str(topic)).length(None);
        writer.array(owned, |writer, (topic, indexes)| {
            writer.str(topic).array(indexes, |writer, index| writer.i32(*index))
        });
    }))
}

/// The JoinGroup of a classic consumer of topic `a`, which is admitted without MEMBER_ID_REQUIRED.
fn join(member_id: &str) -> JoinGroupParams {
    JoinGroupParams {
        member_id: member_id.into(),
        instance_id: None,
        client: ClientInfo { id: "client".into(), host: "/host".into() },
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), subscription(&["a"], &Vec::new()))],
        requires_known_member_id: false,
        can_skip_assignment: true,
        reason: None,
    }
}

fn caller(joined: &JoinGroupResult) -> MemberIdentity {
    MemberIdentity {
        member_id: joined.member_id.clone(),
        instance_id: None,
        generation_or_epoch: joined.generation,
    }
}

fn member(member_id: &str, generation_or_epoch: i32) -> MemberIdentity {
    MemberIdentity { member_id: member_id.into(), instance_id: None, generation_or_epoch }
}

/// A ConsumerGroupHeartbeat that is a full request, with no field left out as unchanged.
fn full_heartbeat(
    member_id: &str,
    epoch: i32,
    topics: &[&str],
    owned: &PartitionSet,
) -> ConsumerHeartbeatParams {
    let topics = Some(topics.iter().map(|topic| topic.to_string()).collect());
    ConsumerHeartbeatParams {
        member: member(member_id, epoch),
        rebalance_timeout: Some(REBALANCE),
        topics,
        owned_partitions: Some(owned.clone()),
        ..ConsumerHeartbeatParams::default()
    }
}
