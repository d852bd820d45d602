//! Finds out why a group lags, for `ottla group describe`.
//!
//! Only causes that the cluster shows are named. A consumer that is merely slow has none.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::partition_list::{name_partitions, partitions_as_json};
use super::units::format_age;
use crate::client::{
    ClientResult, ClusterClient, GroupDescription, OffsetSpec, Offsets, PartitionKey, SettingsTarget,
    TransactionOwner,
};
use crate::group::LastRebalance;
use crate::protocol::ErrorCode;
use crate::types::Isolation;

/// The most transactions that are named. Those that hold back the most offsets come first.
const MAX_TRANSACTIONS: usize = 10;

/// Where a group stands in its partitions.
pub struct GroupProgress<'a> {
    pub name: &'a str,
    pub group: &'a GroupDescription,
    /// For a share group, its start offsets.
    pub committed: &'a Offsets,
    /// The log start offset of each of the group's partitions that has a leader.
    pub starts: &'a Offsets,
    /// The high watermark of the same partitions.
    pub ends: &'a Offsets,
    pub leaderless: &'a [PartitionKey],
}

/// Says when and why a rebalance began: `5s ago, because member "a" left`.
pub fn rebalance_text(rebalance: &LastRebalance) -> String {
    let subject = if rebalance.member_id.is_some() { "member " } else { "" };
    format!("{} ago, because {subject}{rebalance}", format_age(rebalance.started_ms))
}

fn cause(kind: &str, partitions: &[PartitionKey], message: String) -> Value {
    json!({ "cause": kind, "message": message, "partitions": partitions_as_json(partitions) })
}

/// Names the partitions whose committed offset is past their end, although their lag shows as 0.
fn past_end_cause(committed: &Offsets, ends: &Offsets) -> Option<Value> {
    let mut past_end = Vec::new();
    for (partition, offset) in committed {
        if ends.get(partition).is_some_and(|end| offset > end) {
            past_end.push(partition.clone());
        }
    }
    let (topic, index) = past_end.first()?;
    let message = format!(
        "The committed offset is past the end of {}, so records that the group had read were lost, and it \
         can skip new ones. Stop its consumers, and move each such offset back with \
         `ottla group reset GROUP --topic {topic}:{index} --to TIME`, where TIME is just before the loss.",
        name_partitions(&past_end)
    );
    Some(cause("committed_past_end", &past_end, message))
}

/// Says so if a share group's dead-letter topic cannot take letters. A user who may not read the settings learns
/// nothing.
async fn dead_letter_cause(cluster: &ClusterClient, group: &str, read: &Offsets) -> Option<Value> {
    const ENABLE: &str = "errors.deadletterqueue.group.enable";
    let settings = cluster.describe_target_settings(&SettingsTarget::Group(group.into())).await.ok()?;
    let topic =
        settings.get("errors.deadletterqueue.topic.name")?.value.as_deref().filter(|it| !it.is_empty())?;
    let (fault, command) = match cluster.describe_target_settings(&SettingsTarget::Topic(topic.into())).await
    {
        Err(error) if error.code == Some(ErrorCode::UnknownTopicOrPartition) => {
            ("does not exist", format!("topic create {topic} --config"))
        }
        Ok(settings) if settings.get(ENABLE)?.value.as_deref() != Some("true") => {
            ("takes no dead letters", format!("config set --topic {topic}"))
        }
        _ if read.keys().any(|(name, _)| name == topic) => {
            let message = format!(
                "The group reads its own dead-letter topic {topic}, so the letters for that topic's records are not \
                 written. Give the group another errors.deadletterqueue.topic.name."
            );
            return Some(cause("dead_letter_topic", &[], message));
        }
        _ => return None,
    };
    let message = format!(
        "The group's dead-letter topic {topic} {fault}. A record that is rejected or has had its last delivery waits \
         for its letter, and stops the partition once the window is full. Run `ottla {command} {ENABLE}=true`."
    );
    Some(cause("dead_letter_topic", &[], message))
}

impl GroupProgress<'_> {
    /// Returns each cause as a JSON object, with a message for people.
    pub async fn lag_causes(&self, cluster: &ClusterClient) -> Vec<Value> {
        let group = self.group;
        let lagging: Vec<PartitionKey> =
            self.ends.keys().filter(|key| self.position(key) < self.ends[*key]).cloned().collect();
        let mut causes = Vec::from_iter(past_end_cause(self.committed, self.ends));
        if group.members.is_empty() {
            if !lagging.is_empty() {
                let message = match group.group_type {
                    "share" => "The group has no members. Start its workers.",
                    "streams" => "The group has no members. Start the application.",
                    _ => {
                        "The group has no members. Start its consumers, unless they assign themselves their \
                          partitions and only commit offsets here."
                    }
                };
                causes.push(cause("no_members", &lagging, message.into()));
            }
        } else if group.state == "NotReady" {
            let message = "No task is assigned, because a topic of the application is missing or has the wrong \
                           number of partitions. The application's log names the topic.";
            causes.push(cause("not_ready", &[], message.into()));
        } else if group.state != "Stable" {
            let began = group.last_rebalance.as_ref().map(|it| format!(" It began {}.", rebalance_text(it)));
            let message = format!(
                "A rebalance is in progress, and partitions are not read while they change hands.{}",
                began.unwrap_or_default()
            );
            causes.push(cause("rebalance", &[], message));
        } else if group.has_readable_assignments {
            let assigned: BTreeSet<_> = group.members.iter().flat_map(|member| &member.assignment).collect();
            let unassigned: Vec<_> = lagging.iter().filter(|key| !assigned.contains(key)).cloned().collect();
            if !unassigned.is_empty() {
                let message = format!(
                    "No member is assigned {}. Check that the consumers still subscribe to the topic.",
                    name_partitions(&unassigned)
                );
                causes.push(cause("unassigned", &unassigned, message));
            }
        }
        if group.group_type == "share" {
            causes.extend(dead_letter_cause(cluster, self.name, self.committed).await);
        }
        if !self.leaderless.is_empty() {
            let message = format!(
                "There is no leader to serve {}. See `ottla cluster status`.",
                name_partitions(self.leaderless)
            );
            causes.push(cause("no_leader", self.leaderless, message));
        }
        match self.transaction_causes(cluster, &lagging).await {
            Ok(found) => causes.extend(found),
            Err(error) => causes.push(cause(
                "unknown",
                &[],
                format!("Open transactions could not be looked up: {error}."),
            )),
        }
        causes
    }

    /// The next offset that the group would read in a partition that has a leader.
    fn position(&self, partition: &PartitionKey) -> i64 {
        self.committed.get(partition).copied().unwrap_or(0).max(self.starts[partition])
    }

    /// Returns a cause for each transaction that holds back the last stable offset of a lagging partition.
    async fn transaction_causes(
        &self,
        cluster: &ClusterClient,
        lagging: &[PartitionKey],
    ) -> ClientResult<Vec<Value>> {
        let mut stable =
            cluster.resolve_offsets(lagging, OffsetSpec::Latest, Isolation::ReadCommitted).await?;
        // A group that is past the last stable offset reads uncommitted records, and is not held back.
        stable.retain(|key, offset| (self.position(key)..self.ends[key]).contains(&*offset));
        let held: BTreeSet<_> = stable.keys().cloned().collect();
        let mut scan = cluster.scan_open_transactions(Some(&held)).await?;
        scan.open
            .retain(|open| stable.get(&open.partition).is_some_and(|offset| open.first_offset <= *offset));
        let mut by_producer = BTreeMap::new();
        for (open, owner) in cluster.find_transaction_owners(scan.open).await? {
            let hangs = matches!(owner, TransactionOwner::Nobody { .. });
            let (_, partitions) = by_producer.entry((open.producer_id, hangs)).or_insert((owner, Vec::new()));
            partitions.push(open.partition);
        }
        let held_offsets = |partitions: &[PartitionKey]| {
            partitions.iter().map(|key| self.ends[key] - stable[key]).sum::<i64>()
        };
        let mut holders = Vec::from_iter(by_producer);
        holders.sort_by_cached_key(|(_, (_, partitions))| -held_offsets(partitions));
        let mut causes = Vec::new();
        for ((producer_id, _), (owner, partitions)) in holders.iter().take(MAX_TRANSACTIONS) {
            causes.push(transaction_cause(*producer_id, owner, partitions, held_offsets(partitions)));
        }
        if !scan.skipped.is_empty() {
            let message = format!(
                "An open transaction holds back read_committed consumers of {}. To learn which, this user \
                 needs the right to read the topic.",
                name_partitions(&scan.skipped)
            );
            causes.push(cause("open_transaction", &scan.skipped, message));
        }
        Ok(causes)
    }
}

fn transaction_cause(
    producer_id: i64,
    owner: &TransactionOwner,
    partitions: &[PartitionKey],
    held_offsets: i64,
) -> Value {
    let effect = format!(
        "holds back the last stable offset of {}, so read_committed consumers stay at least \
         {held_offsets} behind",
        name_partitions(partitions)
    );
    let (kind, id, message) = match owner {
        TransactionOwner::Coordinator { id, started_ms } => {
            let age = format_age(*started_ms);
            let remedy = "If its producer is stuck, see `ottla transaction abort`.";
            ("open_transaction", Some(id), format!("Transaction {id:?}, open for {age}, {effect}. {remedy}"))
        }
        TransactionOwner::Nobody { id } => {
            let (topic, index) = &partitions[0];
            let remedy =
                format!("End it with `ottla transaction abort --topic {topic} --partition {index}`.");
            let message = format!("A hanging transaction of producer {producer_id} {effect}. {remedy}");
            ("hanging_transaction", id.as_ref(), message)
        }
        TransactionOwner::Unknown(why) => {
            let message = format!(
                "A transaction of producer {producer_id} {effect}. Its id is unknown, because {why}."
            );
            ("open_transaction", None, message)
        }
    };
    let mut described = cause(kind, partitions, message);
    described["transactional_id"] = json!(id);
    described["producer_id"] = producer_id.into();
    described
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_offset_past_a_known_end_is_a_cause() {
        let offsets = |values: &[i64]| -> Offsets {
            (0..).zip(values).map(|(index, offset)| (("orders".to_owned(), index), *offset)).collect()
        };
        let found = past_end_cause(&offsets(&[4, 56, 9]), &offsets(&[4, 0])).unwrap();
        assert_eq!(found["partitions"], json!({ "orders": [1] }));
        assert!(past_end_cause(&offsets(&[4, 0]), &offsets(&[4, 7])).is_none());
    }
}
