//! From Kafka's cluster to the records that an ottla cluster begins with.
//!
//! No partition has a leader. Each replica that may hold every committed record is unsure, so the longest of them leads
//! once all are back, whether Kafka stopped cleanly or not.

use std::collections::{BTreeMap, BTreeSet};

use super::Findings;
use super::cluster::{KafkaCluster, KafkaPartition, TOPIC_SETTINGS};
use crate::config::{BrokerConfig, GroupConfig, Setting, TopicConfig, Values};
use crate::metadata::{Broker, PartitionState, QuotaEntity, QuotaKind, QuotaValues, Record, Resource, Whom};
use crate::types::{LeaderEpoch, NodeId, TopicName};

/// It holds only the positions of share groups, which ottla does not have.
pub(super) const SHARE_STATE: &str = "__share_group_state";

pub(super) fn records(kafka: &KafkaCluster, findings: &mut Findings) -> Vec<Record> {
    if kafka.is_migrating {
        findings
            .blockers
            .push("the cluster is still moving from ZooKeeper; finish that migration first".into());
    }
    if !kafka.tokens.is_empty() {
        findings.left_behind.insert("delegation tokens".into());
    }
    let mut records = vec![Record::ProducerIds { next: kafka.next_producer_id }];
    records.extend(kafka.brokers.iter().map(|node| Record::Broker(*node, Broker::imported())));
    for (id, (name, partitions)) in &kafka.topics {
        if &**name == SHARE_STATE {
            findings.left_behind.insert("share groups, with their positions".into());
        } else if partitions.is_empty() || !partitions.keys().copied().eq(0..partitions.len() as i32) {
            findings.blockers.push(format!(
                "the metadata lacks partitions of topic {name}; use another controller's with --metadata-from"
            ));
        } else {
            records.push(Record::Topic { name: name.clone(), id: *id });
            records.extend(partitions.iter().map(|(index, it)| Record::Partition {
                topic_id: *id,
                index: *index,
                state: state(it),
            }));
        }
    }
    records.extend(
        settings(kafka, findings).into_iter().map(|(resource, values)| Record::Config(resource, values)),
    );
    records.extend(kafka.acls.values().map(|acl| Record::Acl(acl.clone(), true)));
    records.extend(
        kafka
            .credentials
            .iter()
            .map(|((user, scram), it)| Record::Credential(user.clone(), *scram, Some(it.clone()))),
    );
    records
        .extend(quotas(kafka, findings).into_iter().map(|(entity, values)| Record::Quotas(entity, values)));
    records
}

fn state(it: &KafkaPartition) -> PartitionState {
    let known: BTreeSet<_> =
        [&it.in_sync, &it.eligible, &it.last_eligible].into_iter().flatten().copied().collect();
    PartitionState {
        replicas: it.replicas.clone(),
        in_sync: Vec::new(),
        eligible: Vec::new(),
        unsure: if known.is_empty() { it.replicas.clone() } else { known.into_iter().collect() },
        adding: it.adding.clone(),
        removing: it.removing.clone(),
        leader: NodeId::NONE,
        leader_epoch: LeaderEpoch(it.leader_epoch.0.saturating_add(1)),
        partition_epoch: 0,
    }
}

/// No value is ever repeated, since a broker's may be a password.
fn settings(kafka: &KafkaCluster, findings: &mut Findings) -> BTreeMap<Resource, Values> {
    let mut all = BTreeMap::<_, Values>::new();
    let topics: BTreeSet<_> = kafka.topics.values().map(|(name, _)| name).collect();
    for ((kind, owner, name), value) in &kafka.settings {
        let in_table = |table: &'static [Setting]| table.iter().find(|setting| setting.name == name);
        let for_brokers = BrokerConfig::any_setting(name).filter(|_| BrokerConfig::is_dynamic(name));
        let (resource, setting, whose) = match (*kind, TopicName::new(owner), owner.parse()) {
            (TOPIC_SETTINGS, Ok(topic), _) if topics.contains(&topic) && owner != SHARE_STATE => {
                (Resource::Topic(topic), in_table(TopicConfig::SETTINGS), format!("topic {owner}"))
            }
            (TOPIC_SETTINGS, ..) => continue,
            (4, _, Ok(node)) => (Resource::Broker(NodeId(node)), for_brokers, format!("broker {node}")),
            (4, ..) => (Resource::AllBrokers, for_brokers, "all brokers".into()),
            (32, ..) => {
                (Resource::Group(owner.clone()), in_table(GroupConfig::SETTINGS), format!("group {owner:?}"))
            }
            _ => (Resource::AllBrokers, None, format!("{owner:?}")),
        };
        match setting.map(|setting| setting.kind.check(value)) {
            _ if name == "remote.storage.enable" && value.eq_ignore_ascii_case("true") => {
                findings.blockers.push(format!(
                    "{whose} keeps records in tiered storage; copy it with a client, and delete it"
                ));
            }
            Some(Some(value)) => drop(all.entry(resource).or_default().insert(name.clone(), value)),
            // The default could delete what this keeps.
            Some(None) if name.contains("retention") || name.contains("cleanup.policy") => {
                findings.blockers.push(format!(
                    "{name} of {whose} has a value that ottla does not take; change it in Kafka"
                ));
            }
            _ => drop(findings.left_behind.insert(format!("the setting {name:?} of {whose}"))),
        }
    }
    all
}

fn quotas(kafka: &KafkaCluster, findings: &mut Findings) -> BTreeMap<QuotaEntity, QuotaValues> {
    let mut all = BTreeMap::<_, QuotaValues>::new();
    for ((parts, name), value) in &kafka.quotas {
        let whom = |kind| {
            parts.get(kind).cloned().map_or(Whom::Unspecified, |name| name.map_or(Whom::Default, Whom::Named))
        };
        match QuotaKind::ALL.into_iter().find(|kind| kind.name() == name) {
            Some(kind) => drop(
                all.entry(QuotaEntity { user: whom("user"), client_id: whom("client-id") })
                    .or_default()
                    .insert(kind, *value),
            ),
            None => {
                let whose: Vec<_> = parts
                    .iter()
                    .map(|(kind, name)| format!("{kind} {}", name.as_deref().unwrap_or("<default>")))
                    .collect();
                findings.left_behind.insert(format!("the quota {name} of {}", whose.join(" and ")));
            }
        }
    }
    all
}
