//! Learns the status of every partition's log from its leader, with two requests to each broker.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::brokers::Brokers;
use super::patience::retry;
use crate::broker::backup_requests::{ClusterLayout, DescribeLogs, LogStatus};
use crate::client::{ClientError, ClientResult};
use crate::config::{CONSUMER_OFFSETS, TRANSACTION_STATE};
use crate::types::{NodeId, TopicId};

/// How many partitions an error names.
const MAX_NAMED: usize = 3;

/// A layout, and the logs of the leaders that it names.
#[derive(Debug)]
pub struct Survey {
    pub layout: ClusterLayout,
    /// Every partition of every topic but `__transaction_state`, in the order of the indexes.
    pub logs: BTreeMap<TopicId, Vec<LogStatus>>,
}

impl Survey {
    /// Waits until every partition has a leader that serves it.
    pub async fn take(brokers: &mut Brokers<'_>) -> ClientResult<Self> {
        retry(brokers.timeout(), async || Self::try_take(brokers).await).await
    }

    /// Waits until every record that a leader has now is committed, or lost in a change of leader. That
    /// covers the records that were acknowledged with `acks=1`, which a consumer cannot fetch yet.
    pub async fn take_once_committed(brokers: &mut Brokers<'_>) -> ClientResult<Self> {
        let first = Self::take(brokers).await?;
        let mut awaited = Vec::new();
        for (topic_id, logs) in &first.logs {
            let uncommitted = logs.iter().filter(|log| log.high_watermark < log.log_end_offset);
            awaited.extend(uncommitted.map(|log| (*topic_id, *log)));
        }
        if awaited.is_empty() {
            return Ok(first);
        }
        drop(first);
        retry(brokers.timeout(), async || {
            let survey = Self::try_take(brokers).await?;
            let is_uncommitted = |(topic_id, first): &&(TopicId, LogStatus)| {
                let now = survey.logs.get(topic_id).and_then(|logs| logs.get(first.index as usize));
                now.is_some_and(|now| {
                    now.leader_epoch == first.leader_epoch && now.high_watermark < first.log_end_offset
                })
            };
            let uncommitted = awaited.iter().filter(is_uncommitted).map(|(id, log)| (*id, log.index));
            refuse_any(&survey.layout, uncommitted, "acknowledged records that too few replicas have")?;
            Ok(survey)
        })
        .await
    }

    /// Makes one attempt.
    ///
    /// `__consumer_offsets` is read before the other topics. So whatever a consumer had read, or had written,
    /// before one of the commits in the survey is below the other high watermarks.
    pub async fn try_take(brokers: &mut Brokers<'_>) -> ClientResult<Self> {
        let layout = brokers.describe_layout(false).await?;
        let leaderless = layout.topics.iter().flat_map(|(id, topic)| {
            let leaders = (0..).zip(&topic.leaders);
            leaders.filter(|(_, (leader, _))| *leader == NodeId::NONE).map(move |(index, _)| (*id, index))
        });
        refuse_any(&layout, leaderless, "no leader")?;

        let copied = || layout.topics.iter().filter(|(_, topic)| &*topic.name != TRANSACTION_STATE);
        let undescribed = LogStatus { leader: NodeId::NONE, ..LogStatus::default() };
        let mut logs: BTreeMap<TopicId, Vec<LogStatus>> =
            copied().map(|(id, topic)| (*id, vec![undescribed; topic.leaders.len()])).collect();
        for is_for_group_offsets in [true, false] {
            let topics = copied().filter(|(_, it)| (&*it.name == CONSUMER_OFFSETS) == is_for_group_offsets);
            let leaders: BTreeSet<NodeId> =
                topics.flat_map(|(_, topic)| &topic.leaders).map(|(leader, _)| *leader).collect();
            let request = DescribeLogs { is_for_group_offsets };
            // Take each response in as it arrives, so that they are not all in memory at once.
            let mut responses: FuturesUnordered<_> =
                leaders.into_iter().map(|leader| brokers.call::<LogsByTopic, _>(leader, &request)).collect();
            while let Some(response) = responses.next().await {
                take_in(response?, &layout, &mut logs);
            }
        }
        let unserved = logs.iter().flat_map(|(id, slots)| {
            (0..).zip(slots).filter(|(_, log)| log.leader == NodeId::NONE).map(move |(index, _)| (*id, index))
        });
        refuse_any(&layout, unserved, "a leader that is changing, is offline or lacks in-sync replicas")?;
        Ok(Self { layout, logs })
    }
}

/// One broker's response to [`DescribeLogs`].
type LogsByTopic = Vec<(TopicId, Vec<LogStatus>)>;

/// Stores each described log in `logs` if it is from the leader in `layout`. A broker that has been replaced
/// as the leader may not know it yet.
fn take_in(response: LogsByTopic, layout: &ClusterLayout, logs: &mut BTreeMap<TopicId, Vec<LogStatus>>) {
    for (topic_id, described) in response {
        let Some((slots, topic)) = logs.get_mut(&topic_id).zip(layout.topics.get(&topic_id)) else {
            continue;
        };
        for log in described {
            if topic.leaders.get(log.index as usize) == Some(&(log.leader, log.leader_epoch)) {
                slots[log.index as usize] = log;
            }
        }
    }
}

/// Fails with a retriable error that names the first few of `partitions`, if there are any. Each must be in
/// `layout`. The message says that they have `trouble`.
pub fn refuse_any(
    layout: &ClusterLayout,
    mut partitions: impl Iterator<Item = (TopicId, i32)>,
    trouble: &str,
) -> ClientResult<()> {
    let named = partitions.by_ref().take(MAX_NAMED);
    let names: Vec<_> = named.map(|(id, index)| format!("{}-{index}", layout.topics[&id].name)).collect();
    let subject = match (names.len(), partitions.count()) {
        (0, _) => return Ok(()),
        (1, _) => format!("partition {} has", names[0]),
        (_, 0) => format!("partitions {} have", names.join(", ")),
        (_, more) => format!("partitions {} and {more} more have", names.join(", ")),
    };
    Err(ClientError::retriable(format!("{subject} {trouble}; see `ottla cluster check`")))
}
