//! Tests of committing, expiring and deleting offsets, with and without transactions.

use super::*;
use crate::records::EndTxnMarker;
use crate::types::{ProducerIdAndEpoch, TransactionResult};

const MINUTE: Duration = Duration::from_secs(60);
const PRODUCER: ProducerIdAndEpoch =
    ProducerIdAndEpoch { id: crate::types::ProducerId(5), epoch: crate::types::ProducerEpoch(0) };

/// A client that commits offsets without being a member of the group.
fn nobody() -> MemberIdentity {
    member("", -1)
}

impl GroupFixture {
    fn offset(&self, topic: &str, require_stable: bool) -> Result<Option<i64>, ErrorCode> {
        let fetched = self
            .shard
            .fetch_offsets(&self.image, GROUP, None, Some(vec![name(topic, 0)]), require_stable)?
            .pop();
        Ok(fetched.map(|(_, fetched)| fetched).transpose()?.flatten().map(|committed| committed.offset.0))
    }

    fn append(&mut self, batch: RecordBatch) {
        replay_batch(&mut self.shard, &batch).unwrap();
        replay_batch(&mut self.loaded, &batch).unwrap();
        self.log.push(batch);
    }

    fn commit_in_transaction(
        &mut self,
        caller: &MemberIdentity,
        topic: &str,
        offset: i64,
    ) -> Result<(), ErrorCode> {
        let commit = self.new_commit(caller, (topic, 0), offset);
        self.shard
            .commit_transactional_offsets(GROUP, commit, PRODUCER, self.now.wall_ms)
            .map(|batch| self.append(batch))
    }

    fn end_transaction(&mut self, outcome: TransactionResult) {
        self.append(EndTxnMarker { producer: PRODUCER, outcome, coordinator_epoch: 0 }.to_batch(0));
    }
}

#[test]
fn who_may_commit() {
    let mut fixture = GroupFixture::new(&[]);
    assert_eq!(fixture.commit(&member("someone", 1), ("a", 0), 1), Err(GroupIdNotFound));
    assert_eq!(fixture.commit(&nobody(), ("a", 0), 1), Ok(()));
    let current = fixture.stable_classic_group(&[join("")]).remove(0);
    let outdated = MemberIdentity { generation_or_epoch: current.generation_or_epoch - 1, ..current.clone() };
    assert_eq!(
        [nobody(), outdated.clone()].map(|caller| fixture.commit(&caller, ("a", 0), 2)),
        [Err(UnknownMemberId), Err(IllegalGeneration)]
    );
    let in_transaction = [nobody(), outdated, member("stranger", 1)]
        .map(|caller| fixture.commit_in_transaction(&caller, "b", 2));
    assert_eq!(in_transaction, [Ok(()), Err(IllegalGeneration), Err(UnknownMemberId)]);
    fixture.join(join(""));
    assert_eq!((fixture.commit(&current, ("a", 0), 3), fixture.offset("a", false)), (Ok(()), Ok(Some(3))));
}

#[test]
fn a_transactions_offsets_wait_for_its_marker_and_yield_to_a_later_commit() {
    let mut fixture = GroupFixture::new(&[]);
    fixture.commit(&nobody(), ("a", 0), 1).unwrap();
    fixture.commit_in_transaction(&nobody(), "a", 2).unwrap();
    fixture.end_transaction(TransactionResult::Abort);
    ["a", "b"].iter().for_each(|topic| fixture.commit_in_transaction(&nobody(), topic, 3).unwrap());
    fixture.commit(&nobody(), ("b", 0), 4).unwrap();
    fixture.restart(false);
    assert_eq!(
        [false, true].map(|stable| fixture.offset("a", stable)),
        [Ok(Some(1)), Err(UnstableOffsetCommit)]
    );
    fixture.end_transaction(TransactionResult::Commit);
    assert_eq!(["a", "b"].map(|topic| fixture.offset(topic, true)), [Ok(Some(3)), Ok(Some(4))]);
}

#[test]
fn offsets_expire_only_once_no_member_needs_them() {
    let mut fixture = GroupFixture::new(&[("offsets.retention.check.interval.ms", "60000")]);
    let member = fixture
        .stable_classic_group(&[JoinGroupParams { session_timeout: 20 * MINUTE, ..join("") }])
        .remove(0);
    ["a", "b"].iter().for_each(|topic| fixture.commit(&member, (topic, 0), 1).unwrap());
    for _ in 0..7 {
        fixture.advance_clock(10 * MINUTE);
        fixture.heartbeat(&member).unwrap();
    }
    assert_eq!(["a", "b"].map(|topic| fixture.offset(topic, false)), [Ok(Some(1)), Ok(None)]);

    fixture.run(|shard, step| shard.leave_group(step, GROUP, &[member], None));
    fixture.restart(true);
    fixture.advance_clock(59 * MINUTE);
    assert_eq!((fixture.offset("a", false), fixture.state()), (Ok(Some(1)), "Empty"));
    fixture.advance_clock(2 * MINUTE);
    fixture.restart(false);
    assert_eq!((fixture.offset("a", false), fixture.state()), (Ok(None), "Dead"));
}

#[test]
fn a_consumer_groups_offsets_expire_from_when_it_became_empty_until_a_restart() {
    for (restarts, left) in [(false, Some(1)), (true, None)] {
        let mut fixture = GroupFixture::new(&[("offsets.retention.check.interval.ms", "60000")]);
        let epoch = fixture
            .consumer_heartbeat(full_heartbeat("one", 0, &["a"], &PartitionSet::new()))
            .unwrap()
            .member_epoch;
        ["a", "b"].iter().for_each(|topic| fixture.commit(&member("one", epoch), (topic, 0), 1).unwrap());
        for _ in 0..140 {
            fixture.advance_clock(MINUTE / 2);
            fixture
                .consumer_heartbeat(ConsumerHeartbeatParams {
                    member: member("one", epoch),
                    ..ConsumerHeartbeatParams::default()
                })
                .unwrap();
        }
        assert_eq!(["a", "b"].map(|topic| fixture.offset(topic, false)), [Ok(Some(1)), Ok(None)]);

        fixture
            .consumer_heartbeat(ConsumerHeartbeatParams {
                member: member("one", -1),
                ..ConsumerHeartbeatParams::default()
            })
            .unwrap();
        if restarts {
            fixture.restart(true);
        }
        fixture.advance_clock(59 * MINUTE);
        assert_eq!(fixture.offset("a", false), Ok(left));
        fixture.advance_clock(2 * MINUTE);
        assert_eq!((fixture.offset("a", false), fixture.state()), (Ok(None), "Dead"));
    }
}

#[test]
fn a_pending_offset_keeps_the_committed_one_from_expiring() {
    let mut fixture = GroupFixture::new(&[]);
    ["a", "b"].iter().for_each(|topic| fixture.commit(&nobody(), (topic, 0), 1).unwrap());
    fixture.commit_in_transaction(&nobody(), "a", 2).unwrap();
    fixture.advance_clock(100 * MINUTE);
    assert_eq!(["a", "b"].map(|topic| fixture.offset(topic, false)), [Ok(Some(1)), Ok(None)]);
}

#[test]
fn a_deleted_topic_takes_its_offsets_even_if_the_deletion_was_missed() {
    for missed in [false, true] {
        let mut fixture = GroupFixture::new(&[]);
        ["a", "b"].iter().for_each(|topic| fixture.commit(&nobody(), (topic, 0), 1).unwrap());
        let before = fixture.log.clone();
        fixture.replay_metadata(MetadataRecord::RemoveTopic(fixture.topic("a")));
        fixture.grow_topic("a", 1);
        if missed {
            fixture.log = before;
        }
        fixture.restart(false);
        assert_eq!(
            fixture
                .shard
                .groups
                .get(GROUP)
                .unwrap()
                .offsets()
                .committed()
                .map(|(name, _)| name.clone())
                .collect::<Vec<_>>(),
            [name("b", 0)]
        );
    }
}

#[test]
fn what_a_live_group_uses_cannot_be_deleted() {
    let mut fixture = GroupFixture::new(&[]);
    assert_eq!(fixture.run(|shard, step| shard.delete_group(step, GROUP)), Err(GroupIdNotFound));
    let member = fixture.stable_classic_group(&[join("")]).remove(0);
    ["a", "b"].iter().for_each(|topic| fixture.commit(&member, (topic, 0), 1).unwrap());
    let deleted = fixture.run(|shard, step| shard.delete_offsets(step, GROUP, &[name("a", 0), name("b", 0)]));
    assert_eq!(deleted, Ok(vec![Err(GroupSubscribedToTopic), Ok(())]));
    assert_eq!(fixture.run(|shard, step| shard.delete_group(step, GROUP)), Err(NonEmptyGroup));

    fixture.run(|shard, step| shard.leave_group(step, GROUP, &[member], None));
    assert_eq!(fixture.run(|shard, step| shard.delete_group(step, GROUP)), Ok(()));
    fixture.restart(false);
    assert_eq!((fixture.offset("a", false), fixture.state()), (Ok(None), "Dead"));
}
