//! Takes a cut: a survey in which each transaction has its markers below the high watermark in all of its
//! partitions, or in none.
//!
//! Every transaction coordinator first finishes the transactions that it has decided, and then holds new
//! markers back. The survey is taken while all of them hold. It counts only if every hold lasted throughout,
//! and the controller shows afterwards that no coordinator and no leader had been replaced.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::{join_all, try_join_all};

use super::brokers::Brokers;
use super::patience::retry;
use super::survey::{Survey, refuse_any};
use crate::broker::backup_requests::{
    AwaitMarkers, ClusterLayout, HoldMarkers, MARKER_HOLD_LEASE, ReleaseMarkers, TopicLayout,
};
use crate::client::{ClientError, ClientResult};
use crate::config::TRANSACTION_STATE;
use crate::platform::IdGenerator;
use crate::types::{Id, LeaderEpoch, NodeId, TopicId};

/// The leader epoch in which each partition of `__transaction_state` was held.
type HeldShards = BTreeMap<i32, LeaderEpoch>;

/// Returns a cut, whose layout includes the settings.
pub async fn take_cut(brokers: &mut Brokers<'_>) -> ClientResult<Survey> {
    let mut ids = IdGenerator::from_os();
    retry(brokers.timeout(), async || try_take_cut(brokers, ids.next_id()).await).await
}

async fn try_take_cut(brokers: &mut Brokers<'_>, hold_id: Id) -> ClientResult<Survey> {
    let coordinators = coordinators_in(&brokers.describe_layout(false).await?)?;
    // Find out whether any coordinator is stuck, before the others are made to wait for it.
    try_join_all(coordinators.iter().map(|node| brokers.call::<(), _>(*node, &AwaitMarkers {}))).await?;

    let surveyed = hold_and_survey(brokers, &coordinators, hold_id).await;
    let release = ReleaseMarkers { hold_id };
    let releases = join_all(coordinators.iter().map(|node| brokers.call::<bool, _>(*node, &release))).await;
    let (held, mut survey) = surveyed?;
    for (node, has_lasted) in coordinators.iter().zip(releases) {
        if !has_lasted? {
            return Err(ClientError::retriable(format!(
                "broker {node} pauses transactions for at most {} seconds, and the brokers did not all \
                 describe their logs in that time; see `ottla cluster check`, and try again",
                MARKER_HOLD_LEASE.as_secs()
            )));
        }
    }

    let after = brokers.describe_layout(true).await?;
    // A topic that has been deleted meanwhile is left out. One that is new has no marker yet.
    survey.logs.retain(|topic_id, _| after.topics.contains_key(topic_id));
    let mut replaced = Vec::new();
    if let Some((topic_id, topic)) = transaction_state_in(&after) {
        let epochs = (0..).zip(&topic.leaders);
        let unheld = epochs.filter(|(index, (_, epoch))| held.get(index) != Some(epoch));
        replaced.extend(unheld.map(|(index, _)| (topic_id, index)));
    }
    for (topic_id, logs) in &survey.logs {
        let leaders = logs.iter().zip(&after.topics[topic_id].leaders);
        let changed = leaders.filter(|(log, (_, epoch))| log.leader_epoch != *epoch);
        replaced.extend(changed.map(|(log, _)| (*topic_id, log.index)));
    }
    refuse_any(&after, replaced.into_iter(), "a leader that keeps changing, or is offline")?;
    survey.layout.settings = after.settings;
    Ok(survey)
}

/// The caller must release the holds, also after an error.
async fn hold_and_survey(
    brokers: &mut Brokers<'_>,
    coordinators: &BTreeSet<NodeId>,
    hold_id: Id,
) -> ClientResult<(HeldShards, Survey)> {
    let hold = HoldMarkers { hold_id };
    // Wait for every response, so that no hold begins after its release.
    let responses: Vec<ClientResult<Vec<(i32, LeaderEpoch)>>> =
        join_all(coordinators.iter().map(|node| brokers.call(*node, &hold))).await;
    let mut held = HeldShards::new();
    for shards in responses {
        held.extend(shards?);
    }
    // The survey reads the layout only now, so it has every partition of every marked transaction.
    Ok((held, Survey::try_take(brokers).await?))
}

/// The brokers that lead partitions of `__transaction_state`.
fn coordinators_in(layout: &ClusterLayout) -> ClientResult<BTreeSet<NodeId>> {
    let Some((topic_id, topic)) = transaction_state_in(layout) else { return Ok(BTreeSet::new()) };
    let leaderless = (0..).zip(&topic.leaders).filter(|(_, (leader, _))| *leader == NodeId::NONE);
    refuse_any(layout, leaderless.map(|(index, _)| (topic_id, index)), "no leader")?;
    Ok(topic.leaders.iter().map(|(leader, _)| *leader).collect())
}

fn transaction_state_in(layout: &ClusterLayout) -> Option<(TopicId, &TopicLayout)> {
    layout.topics.iter().find(|(_, topic)| &*topic.name == TRANSACTION_STATE).map(|(id, topic)| (*id, topic))
}
