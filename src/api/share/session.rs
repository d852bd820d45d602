//! Translates what ShareFetch and ShareAcknowledge have in common: acknowledgements, and results by partition.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::prelude::*;
use crate::broker::operations::SharePartitionOutcome;
use crate::group::TopicIdPartition;
use crate::protocol::declared::share::{
    AcknowledgedTopic, AcknowledgementBatch, LeaderIdAndEpoch, NodeEndpoint,
};
use crate::share::{AcknowledgeType, Acknowledgement};
use crate::types::TopicId;

/// No window has more offsets than this, so no member needs more ranges for one partition.
const MAX_RANGES: usize = 32_768;

pub(super) type Outcomes = BTreeMap<TopicIdPartition, SharePartitionOutcome>;

/// Each partition that has acknowledgements, with them or with why they are invalid. A partition is parsed only when
/// its turn comes, because one byte on the wire can become a range.
pub(super) fn acknowledgements(
    topics: &[AcknowledgedTopic],
    may_renew: bool,
) -> impl Iterator<Item = (TopicIdPartition, Result<Vec<Acknowledgement>, ApiError>)> + Send {
    let partitions = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|it| ((topic.topic_id, it.partition_index), it)));
    let acknowledged: Vec<_> = partitions.filter(|(_, it)| !it.acknowledgement_batches.is_empty()).collect();
    let mut acknowledged = acknowledged.into_iter();
    std::iter::from_fn(move || {
        let (key, partition) = acknowledged.next()?;
        let parsed = parse(&partition.acknowledgement_batches, may_renew);
        Some((key, parsed.map_err(|why| ApiError::new(ErrorCode::InvalidRequest, why))))
    })
}

fn parse(batches: &[AcknowledgementBatch], may_renew: bool) -> Result<Vec<Acknowledgement>, &'static str> {
    let mut ranges = Vec::new();
    let mut previous_last = -1;
    for AcknowledgementBatch { first_offset, last_offset, acknowledge_types } in batches {
        let types = &acknowledge_types.0;
        if *first_offset < previous_last.max(0) || first_offset > last_offset || *last_offset == i64::MAX {
            return Err("The ranges must be in order, and must not overlap.");
        }
        previous_last = *last_offset;
        let len = last_offset - first_offset + 1;
        if types.len() != 1 && types.len() as i64 != len {
            return Err("A range needs one type of acknowledgement, or one for each offset.");
        }
        let mut next = *first_offset;
        for same in types.chunk_by(|a, b| a == b) {
            let kind = *AcknowledgeType::ALL
                .get(usize::from(same[0]))
                .ok_or("A type of acknowledgement is unknown.")?;
            if kind == AcknowledgeType::Renew && !may_renew {
                return Err("A request that renews a lock must set IsRenewAck.");
            }
            if ranges.len() == MAX_RANGES {
                return Err("There are more ranges than a member can hold.");
            }
            let end = next + if types.len() == 1 { len } else { same.len() as i64 };
            ranges.push(Acknowledgement { offsets: std::mem::replace(&mut next, end)..end, kind });
        }
    }
    Ok(ranges)
}

/// Where the client can reach the leaders that the outcomes name (KIP-951).
pub(super) fn leader_endpoints(call: &Call, outcomes: &Outcomes) -> Vec<NodeEndpoint> {
    let leaders: BTreeSet<_> = outcomes.values().filter_map(|outcome| Some(outcome.leader?.0)).collect();
    let brokers = leaders.into_iter().filter_map(|leader| call.context.describe_cluster().broker(leader));
    let endpoints = brokers.map(|broker| NodeEndpoint {
        node_id: broker.node.0,
        host: broker.address.host,
        port: broker.address.port.into(),
        rack: broker.rack,
    });
    endpoints.collect()
}

pub(super) fn current_leader(outcome: &SharePartitionOutcome) -> LeaderIdAndEpoch {
    let hint =
        outcome.leader.map(|(leader, epoch)| LeaderIdAndEpoch { leader_id: leader.0, leader_epoch: epoch.0 });
    hint.unwrap_or_default()
}

/// Turns each outcome into a partition of a response, and groups those by topic.
pub(super) fn by_topic<P>(
    outcomes: Outcomes,
    convert: impl Fn(i32, SharePartitionOutcome) -> P,
) -> BTreeMap<TopicId, Vec<P>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for ((topic_id, index), outcome) in outcomes {
        topics.entry(topic_id).or_default().push(convert(index, outcome));
    }
    topics
}
