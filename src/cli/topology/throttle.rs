//! Limits the rate at which moves copy replicas.
//!
//! An ottla cluster at level 2 has one setting for that, which its controller deletes after the last move.
//! Any other cluster gets Kafka's throttle (KIP-73): two rates on each broker, and two lists of replicas on
//! each topic. Those stay until a command removes them.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::layout::{BROKERS_AT_ONCE, Layout, Partition};
use crate::client::{ClientResult, ClusterClient, SettingEdit};
use crate::config::{ConfigSource, REASSIGNMENT_RATE};

const RATES: [&str; 2] = ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const LISTS: [&str; 2] = ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];

/// Tells the user of a throttle that the cluster does not end by itself.
pub const HOW_TO_END: &str = "The throttle stays after the moves, and would slow a replica that has to catch \
                              up. `ottla cluster moves --wait --execute` removes it.";

/// Throttles the moves in progress and `planned`, which gives partitions with their targets.
pub async fn apply(
    cluster: &ClusterClient,
    layout: &Layout,
    planned: &[(&Partition, &[i32])],
    rate: u64,
) -> ClientResult<()> {
    if layout.is_managed {
        let edit = SettingEdit::Set(REASSIGNMENT_RATE, rate.to_string());
        return cluster.edit_broker_settings(None, &[edit]).await;
    }
    let edits = RATES.map(|name| SettingEdit::Set(name, rate.to_string()));
    edit_brokers(cluster, layout.running_brokers().collect(), &edits).await?;
    let mut moves: Vec<_> = layout.moving().map(|it| (it, it.target())).collect();
    moves.extend(planned);
    let topics = replica_lists(&moves).into_iter().map(|(topic, [senders, receivers])| {
        (topic, vec![SettingEdit::Set(LISTS[0], senders), SettingEdit::Set(LISTS[1], receivers)])
    });
    cluster.edit_settings_of_topics(&Vec::from_iter(topics)).await
}

/// For each topic, the list of the replicas that may send for its moves, and the list of those that receive.
pub fn replica_lists<'a>(moves: &[(&'a Partition, &[i32])]) -> BTreeMap<&'a str, [String; 2]> {
    let mut topics = BTreeMap::<&str, [Vec<String>; 2]>::new();
    for &(partition, target) in moves {
        let added = partition.added_by(target);
        if !added.is_empty() {
            let name = |id: &i32| format!("{}:{id}", partition.key.1);
            let [senders, receivers] = topics.entry(partition.topic()).or_default();
            senders.extend(partition.replicas.iter().map(name));
            receivers.extend(added.iter().map(name));
        }
    }
    // A setting's value has at most 32,767 bytes. A longer list becomes `*`, which is every replica.
    let join = |items: Vec<String>| {
        Some(items.join(",")).filter(|list| list.len() <= i16::MAX as usize).unwrap_or_else(|| "*".into())
    };
    topics.into_iter().map(|(topic, lists)| (topic, lists.map(join))).collect()
}

/// The brokers and topics on which Kafka's throttle is set.
#[derive(Debug)]
pub struct KafkaThrottle {
    pub brokers: Vec<i32>,
    pub topics: Vec<String>,
}

impl KafkaThrottle {
    /// Returns the throttle that no move needs any more. Returns `None` if there is none, or if a move is in
    /// progress.
    pub async fn find_unused(cluster: &ClusterClient) -> ClientResult<Option<Self>> {
        let layout = Layout::read(cluster, None).await?;
        if layout.move_count > 0 {
            return Ok(None);
        }
        let mut brokers = Vec::new();
        for id in layout.running_brokers() {
            let rates = cluster.settings_of_broker(Some(id), &RATES).await?;
            if rates.values().any(|rate| rate.is_from(ConfigSource::DynamicBroker)) {
                brokers.push(id);
            }
        }
        let mut names: Vec<_> = layout.partitions.iter().map(Partition::topic).collect();
        names.dedup();
        let mut lists = cluster.settings_of_topics(&names, &LISTS).await?;
        lists.retain(|_, lists| lists.values().any(|list| list.is_from(ConfigSource::DynamicTopic)));
        let topics: Vec<_> = lists.into_keys().collect();
        Ok(Some(Self { brokers, topics }).filter(|it| !it.brokers.is_empty() || !it.topics.is_empty()))
    }

    pub async fn remove(&self, cluster: &ClusterClient) -> ClientResult<()> {
        let topics =
            self.topics.iter().map(|topic| (topic.as_str(), Vec::from(LISTS.map(SettingEdit::Delete))));
        cluster.edit_settings_of_topics(&Vec::from_iter(topics)).await?;
        edit_brokers(cluster, self.brokers.clone(), &RATES.map(SettingEdit::Delete)).await
    }
}

async fn edit_brokers(cluster: &ClusterClient, brokers: Vec<i32>, edits: &[SettingEdit]) -> ClientResult<()> {
    let requests = brokers.into_iter().map(|id| cluster.edit_broker_settings(Some(id), edits));
    stream::iter(requests).buffer_unordered(BROKERS_AT_ONCE).try_collect::<Vec<()>>().await.map(drop)
}
