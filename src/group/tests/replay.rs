//! The check that the test fixture makes after every step of every test, including the seeded simulation: the
//! live shard has the same logged state as a shard that has only read the log.

use std::collections::BTreeSet;

use crate::group::GroupShard;
use crate::group::state::{ConsumerGroup, Group, GroupMembers, ShareGroup, StreamsGroup};

pub(super) fn assert_same_logged_state(live_shard: &GroupShard, loaded_shard: &GroupShard) {
    let all_groups = live_shard.groups.iter().chain(loaded_shard.groups.iter());
    let group_ids: BTreeSet<&String> = all_groups.map(|(group_id, _)| group_id).collect();
    // A vacant group may or may not have an entry.
    let vacant = Group::default();
    for group_id in group_ids {
        let live = live_shard.groups.get(group_id).unwrap_or(&vacant);
        let loaded = loaded_shard.groups.get(group_id).unwrap_or(&vacant);
        assert_eq!(Vec::from_iter(live.offsets().committed()), Vec::from_iter(loaded.offsets().committed()));
        assert_eq!(Vec::from_iter(live.offsets().all()), Vec::from_iter(loaded.offsets().all()));
        match (live.membership(), loaded.membership()) {
            (GroupMembers::Consumer(live), GroupMembers::Consumer(loaded)) => {
                assert_same_consumer_group(live, loaded)
            }
            (GroupMembers::Classic(live), GroupMembers::Classic(loaded))
                if live.is_stable() || live.is_empty() =>
            {
                assert_eq!(live.encode(), loaded.encode(), "live: {live:?}, loaded: {loaded:?}");
            }
            (GroupMembers::Share(live), GroupMembers::Share(loaded)) => {
                let logged = |group: &ShareGroup| {
                    let members =
                        group.members().iter().map(|(id, it)| (id, &it.subscription, &it.assignment));
                    format!("{:?}", (group.epoch(), group.partitions(), Vec::from_iter(members)))
                };
                assert_eq!(logged(live), logged(loaded));
            }
            (GroupMembers::Streams(live), GroupMembers::Streams(loaded)) => {
                let logged = |group: &StreamsGroup| {
                    let members = group.members().iter().map(|(id, it)| (id, &it.metadata, &it.current));
                    format!("{:?}", (group.epochs(), group.topology(), Vec::from_iter(members)))
                };
                assert_eq!(logged(live), logged(loaded));
            }
            // A classic rebalance in progress is not logged.
            (GroupMembers::Classic(_), GroupMembers::Classic(_)) => {}
            (live, loaded) => panic!("the protocols differ; live: {live:?}, loaded: {loaded:?}"),
        }
    }
}

fn assert_same_consumer_group(live: &ConsumerGroup, loaded: &ConsumerGroup) {
    assert_eq!(live.group_epoch(), loaded.group_epoch());
    assert_eq!(live.assignment_epoch(), loaded.assignment_epoch());
    assert_eq!(live.metadata_hash(), loaded.metadata_hash());
    assert_eq!(Vec::from_iter(live.members().keys()), Vec::from_iter(loaded.members().keys()));
    // The coordinator cannot assert this order of an imported log, but it holds of every log that we wrote.
    assert!(live.assignment_epoch() <= live.group_epoch());
    for (member_id, live_member) in live.members() {
        assert!(live_member.current.member_epoch <= live.assignment_epoch());
        let loaded_member = &loaded.members()[member_id];
        assert_eq!(live_member.metadata, loaded_member.metadata);
        assert_eq!(live_member.current, loaded_member.current);
        assert_eq!(live.target_of(member_id), loaded.target_of(member_id));
    }
}
