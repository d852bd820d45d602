//! Audits a consumer group from what its members saw: ownership, committed offsets and consumed records.
//!
//! Two members may believe at the same time that they own a partition, because a member that is cut off does
//! not learn that it was removed. The checks therefore compare epochs, and use times only where that is safe.

use std::collections::{BTreeMap, BTreeSet};

use super::BROKEN_GUARANTEE;
use super::replica::RecordsByOffset;
use crate::simulation::history::{CommitAttempt, CommitResult, FetchedOffset, GroupHistory, GroupProtocol};
use crate::simulation::progress::Progress;
use crate::simulation::topics::PartitionId;
use crate::types::Offset;

pub(super) fn check_group(
    protocol: GroupProtocol,
    group: &GroupHistory,
    committed: &BTreeMap<PartitionId, RecordsByOffset>,
    progress: &mut Progress,
) {
    let group_id = protocol.group_id();
    check_one_owner_per_epoch(group_id, group);
    check_revoked_before_reassigned(group);
    for fetched in &group.fetched_offsets {
        check_fetched_offset(protocol, group, fetched);
    }
    check_consumed_records(group_id, group, committed);
    assert!(
        group.has_settled,
        "{BROKEN_GUARANTEE}: {group_id} did not settle. Its last error was {:?}, and its members have {:#?}",
        group.last_error, group.current_assignments
    );

    let resumed = group.fetched_offsets.iter().filter(|it| it.committed.is_some() && it.epoch < i32::MAX);
    progress.count(&format!("a member of {group_id} resumed at a committed offset"), resumed.count());
    let rejected = group.commits.iter().filter(|commit| commit.result == CommitResult::Rejected);
    progress.count("a commit of a fenced member was rejected", rejected.count());
    progress.count("a member revoked partitions for another", group.revocations.len());
}

/// No partition is assigned to two members in one generation or member epoch.
fn check_one_owner_per_epoch(group_id: &str, group: &GroupHistory) {
    let mut owners = BTreeMap::new();
    for assignment in &group.assignments {
        let epoch = assignment.epoch;
        let member_id = assignment.member_id.as_str();
        for partition in &assignment.partitions {
            let owner = *owners.entry((epoch, *partition)).or_insert(member_id);
            assert_eq!(
                owner, member_id,
                "{BROKEN_GUARANTEE}: {partition} has two owners in epoch {epoch} of {group_id}"
            );
        }
    }
}

/// Under the consumer protocol, a partition goes to its next owner only after the previous owner has reported
/// that it gave the partition up.
fn check_revoked_before_reassigned(group: &GroupHistory) {
    for revocation in &group.revocations {
        let premature = group.assignments.iter().find(|assignment| {
            assignment.member_id != revocation.member_id
                && assignment.epoch > revocation.epoch
                && assignment.received_at < revocation.reported_at
                && !assignment.partitions.is_disjoint(&revocation.partitions)
        });
        assert_eq!(premature, None, "{BROKEN_GUARANTEE}: a partition was reassigned before {revocation:?}");
    }
}

/// OffsetFetch returns an offset that a member committed, and never one from before an acknowledged commit of
/// an earlier epoch.
fn check_fetched_offset(protocol: GroupProtocol, group: &GroupHistory, fetched: &FetchedOffset) {
    let group_id = protocol.group_id();
    let mut stored: Option<&CommitAttempt> = None;
    if let Some((offset, number)) = fetched.committed {
        let commit = &group.commits[number];
        assert!(
            commit.offsets.get(&fetched.partition) == Some(&offset)
                && commit.result != CommitResult::Rejected,
            "{BROKEN_GUARANTEE}: {group_id} got {fetched:?} from {commit:?}"
        );
        stored = Some(commit);
    }

    let acknowledged = group.commits.iter().filter(|commit| {
        commit.offsets.contains_key(&fetched.partition)
            && commit.epoch < fetched.epoch
            && commit.is_acknowledged_before(fetched.sent_at)
    });
    for commit in acknowledged {
        // A commit whose result is unknown may have arrived late and replaced `commit`. Under the classic
        // protocol it can do so only within its own generation.
        let is_lost = stored.is_none_or(|stored| {
            stored.is_acknowledged_before(commit.sent_at)
                || (protocol == GroupProtocol::Classic && stored.epoch < commit.epoch)
        });
        assert!(
            !is_lost,
            "{BROKEN_GUARANTEE}: {group_id} has lost {commit:?}: {fetched:?} is from {stored:?}"
        );
    }
}

/// The group has consumed only records that stayed committed, and has skipped none.
fn check_consumed_records(
    group_id: &str,
    group: &GroupHistory,
    committed: &BTreeMap<PartitionId, RecordsByOffset>,
) {
    for (partition, records) in &group.consumed {
        for record in records {
            assert_eq!(
                Some(record),
                committed[partition].get(&record.offset),
                "{BROKEN_GUARANTEE}: {group_id} has consumed a record that {partition} does not hold"
            );
        }
        let offsets: BTreeSet<Offset> = records.iter().map(|record| record.offset).collect();
        let skipped = (0..offsets.len() as i64).find(|offset| !offsets.contains(&Offset(*offset)));
        assert_eq!(skipped, None, "{BROKEN_GUARANTEE}: {group_id} has skipped an offset of {partition}");
    }
}
