//! A share group's stored progress: who may write it, where a partition starts, and what a reload keeps.

use super::*;
use crate::share::{ShareSnapshot, StoredState};

impl GroupFixture {
    fn share_heartbeat(&mut self, member_epoch: i32) {
        let topics = Some(["b".into()].into());
        let heartbeat =
            ShareHeartbeatParams { member_id: "worker".into(), member_epoch, topics, ..Default::default() };
        self.run(|shard, step| shard.share_group_heartbeat(step, GROUP, heartbeat)).unwrap();
    }

    fn change_state(
        &mut self,
        index: i32,
        change: ShareStateChange,
    ) -> Result<Option<LoadedShareState>, ErrorCode> {
        let request =
            ShareStateRequest { group_id: GROUP.into(), partition: (self.topic("b"), index), change };
        self.run(|shard, step| shard.change_share_state(step, request))
    }

    /// Loads a partition of topic `b` as a leader whose log ends at offset 50.
    fn load_state(&mut self, index: i32, epoch: i32) -> Result<LoadedShareState, ErrorCode> {
        self.change_state(index, ShareStateChange::Load(LeaderEpoch(epoch), Offset(50))).map(Option::unwrap)
    }

    fn write_state(&mut self, loaded: &LoadedShareState, version: u64, start: i64) -> Result<(), ErrorCode> {
        self.change_state(0, ShareStateChange::Write(loaded.owner, version, progress_from(start))).map(drop)
    }
}

fn progress_from(start: i64) -> ShareSnapshot {
    let mut snapshot = ShareSnapshot::default().reset_to(Offset(start));
    snapshot.push(2, StoredState::Available, 1);
    snapshot.push(3, StoredState::Finished, 0);
    snapshot
}

#[test]
fn only_the_last_leader_to_load_may_write_and_a_late_write_changes_nothing() {
    let mut fixture = GroupFixture::new(&[]);
    fixture.share_heartbeat(0);
    let first = fixture.load_state(0, 1).unwrap();
    assert_eq!(fixture.write_state(&first, 2, 70), Ok(()));
    assert_eq!(fixture.write_state(&first, 1, 60), Ok(()));
    fixture.restart(true);
    // A load that is repeated still learns in which epoch the snapshot was written.
    fixture.load_state(0, 2).unwrap();
    let second = fixture.load_state(0, 2).unwrap();
    assert_eq!((&second.snapshot, second.written_in), (&progress_from(70), LeaderEpoch(1)));
    assert_eq!(fixture.write_state(&first, 3, 80), Err(FencedStateEpoch));
    assert_eq!(fixture.load_state(0, 1).err(), Some(FencedLeaderEpoch));
}

#[test]
fn a_reset_needs_an_empty_group_and_fences_the_leader() {
    let mut fixture = GroupFixture::new(&[]);
    fixture.share_heartbeat(0);
    let loaded = fixture.load_state(0, 1).unwrap();
    let offsets = [((fixture.topic("b"), 0), Offset(7))];
    let reset = |fixture: &mut GroupFixture| {
        fixture
            .run(|shard, step| shard.reset_share_offsets(step, GROUP, &offsets))
            .map_err(|error| error.code)
    };
    assert_eq!(reset(&mut fixture), Err(NonEmptyGroup));
    fixture.share_heartbeat(-1);
    assert_eq!(reset(&mut fixture), Ok(()));
    assert_eq!(fixture.write_state(&loaded, 1, 60), Err(FencedStateEpoch));
    assert_eq!(fixture.load_state(0, 1).unwrap().snapshot.start_offset, Offset(7));
}

#[test]
fn a_partition_that_is_added_to_a_queue_starts_at_its_beginning() {
    let mut fixture = GroupFixture::new(&[]);
    fixture.share_heartbeat(0);
    fixture.load_state(0, 0).unwrap();
    fixture.grow_topic("b", 4);
    // Neither a report nor a reset of another partition may overlook the new ones.
    fixture.share_heartbeat(-1);
    let offsets = [((fixture.topic("b"), 0), Offset(7))];
    fixture.run(|shard, step| shard.reset_share_offsets(step, GROUP, &offsets)).unwrap();
    let progress = fixture.shard.share_progress(&fixture.image, GROUP);
    assert_eq!(
        Vec::from_iter(progress.iter().map(|it| (it.0.1, it.2.start_offset.0))),
        [(0, 7), (2, 0), (3, 0)]
    );
    fixture.share_heartbeat(0);
    let starts = [3, 1, 2].map(|index| fixture.load_state(index, 0).unwrap().snapshot.start_offset.0);
    assert_eq!(starts, [0, 50, 0]);
}

/// An earlier import has left such records in `__consumer_offsets`.
#[test]
fn kafkas_records_of_share_and_streams_groups_make_no_group() {
    let mut fixture = GroupFixture::new(&[]);
    for record_type in (10..=15).chain(17..=23) {
        let key = encode(false, |writer| _ = writer.i16(record_type).str(GROUP).str("member"));
        fixture.shard.replay(&key, Some(&[0; 16]), None).unwrap();
    }
    assert_eq!(fixture.state(), "Dead");
}

#[test]
fn a_group_id_that_is_blank_or_too_long_makes_no_group() {
    let mut fixture = GroupFixture::new(&[]);
    let mut join = |group_id: &str| {
        let topics = Some(["b".into()].into());
        let heartbeat = ShareHeartbeatParams { member_id: "worker".into(), topics, ..Default::default() };
        let result = fixture.run(|shard, step| shard.share_group_heartbeat(step, group_id, heartbeat));
        result.err().map(|error| error.code)
    };
    assert_eq!(join(&"g".repeat(1024)), None);
    assert_eq!(join(&"g".repeat(1025)), Some(InvalidGroupId));
    assert_eq!(join("  "), Some(InvalidGroupId));
}
