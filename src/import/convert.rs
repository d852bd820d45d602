//! Converts Kafka's metadata into the metadata records that an ottla cluster starts from.
//!
//! Every imported partition starts without a leader and with an empty ISR. Each replica that may hold all
//! committed records goes into the last known ELR. Once all of those replicas are back, the one with the
//! longest log is elected, whether Kafka shut down cleanly or not.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::ImportFindings;
use super::cluster::{KafkaCluster, KafkaPartition, TOPIC_RESOURCE_TYPE};
use crate::config::{
    BrokerConfig, CONSUMER_OFFSETS, ConfigValues, GroupConfig, Setting, SubscriptionConfig, TopicConfig,
};
use crate::metadata::{
    BrokerRegistration, ConfigResource, GROUP_IMPORT_MARK, MetadataRecord, NodeIds, PartitionState,
    QuotaEntity, QuotaEntityName, QuotaKind, QuotaValues,
};
use crate::types::{LeaderEpoch, NodeId, TopicName};

const BROKER_RESOURCE_TYPE: i8 = 4;
const CLIENT_METRICS_RESOURCE_TYPE: i8 = 16;
const GROUP_RESOURCE_TYPE: i8 = 32;

/// Returns the records in the order in which they must be replayed. Whatever blocks the import or cannot be
/// carried over is added to `findings`.
pub(super) fn to_metadata_records(
    kafka: &KafkaCluster,
    findings: &mut ImportFindings,
) -> Vec<MetadataRecord> {
    if kafka.is_migrating {
        findings
            .blockers
            .push("the cluster is still moving from ZooKeeper; finish that migration first".into());
    }
    let mut records = vec![MetadataRecord::ProducerIds { next: kafka.next_producer_id }];
    records.extend(
        kafka.brokers.iter().map(|node| MetadataRecord::Broker(*node, BrokerRegistration::imported())),
    );
    for (id, (name, partitions)) in &kafka.topics {
        if partitions.is_empty() || !partitions.keys().copied().eq(0..partitions.len() as i32) {
            findings.blockers.push(format!(
                "the metadata lacks partitions of topic {name}; use another controller's with --metadata-from"
            ));
        } else {
            records.push(MetadataRecord::Topic { name: name.clone(), id: *id });
            records.extend(partitions.iter().map(|(index, it)| MetadataRecord::Partition {
                topic_id: *id,
                index: *index,
                state: initial_partition_state(it),
            }));
        }
    }
    let mut configs = convert_configs(kafka, findings);
    if let Some((name, _)) = kafka.topics.values().find(|(name, _)| &**name == CONSUMER_OFFSETS) {
        configs
            .entry(ConfigResource::Topic(name.clone()))
            .or_default()
            .insert(GROUP_IMPORT_MARK.into(), "true".into());
    }
    records.extend(configs.into_iter().map(|(resource, values)| MetadataRecord::Config(resource, values)));
    let tokens = kafka.delegation_tokens.iter();
    records
        .extend(tokens.map(|(id, token)| MetadataRecord::DelegationToken(id.clone(), Some(token.clone()))));
    records.extend(kafka.acls.values().map(|acl| MetadataRecord::Acl(acl.clone(), true)));
    records.extend(
        kafka
            .credentials
            .iter()
            .map(|((user, scram), it)| MetadataRecord::Credential(user.clone(), *scram, Some(it.clone()))),
    );
    records.extend(
        convert_quotas(kafka, findings)
            .into_iter()
            .map(|(entity, values)| MetadataRecord::Quotas(entity, values)),
    );
    records
}

/// Returns a partition's initial state. Kafka's ISR, ELR and last known ELR together become the last known
/// ELR, or all replicas do if those three are empty.
fn initial_partition_state(partition: &KafkaPartition) -> PartitionState {
    let candidates: BTreeSet<_> =
        [&partition.isr, &partition.elr, &partition.last_known_elr].into_iter().flatten().copied().collect();
    PartitionState {
        replicas: partition.replicas.clone().into(),
        isr: NodeIds::default(),
        elr: NodeIds::default(),
        last_known_elr: if candidates.is_empty() {
            partition.replicas.clone().into()
        } else {
            candidates.into_iter().collect()
        },
        adding_replicas: partition.adding_replicas.clone().into(),
        removing_replicas: partition.removing_replicas.clone().into(),
        leader: NodeId::NONE,
        leader_epoch: LeaderEpoch(partition.leader_epoch.0.saturating_add(1)),
        partition_epoch: 0,
    }
}

/// Returns the dynamic configs that ottla supports. A finding names a config but never quotes its value,
/// because a broker's config may be a password.
fn convert_configs(
    kafka: &KafkaCluster,
    findings: &mut ImportFindings,
) -> BTreeMap<ConfigResource, ConfigValues> {
    let mut all = BTreeMap::<_, ConfigValues>::new();
    let topics: BTreeSet<_> = kafka.topics.values().map(|(name, _)| name).collect();
    for ((kind, resource_name, name), value) in &kafka.settings {
        let in_table = |table: &'static [Setting]| table.iter().find(|setting| setting.name == name);
        let for_brokers = BrokerConfig::find_setting(name).filter(|_| BrokerConfig::is_dynamic(name));
        let (resource, setting, description) =
            match (*kind, TopicName::new(resource_name), resource_name.parse()) {
                (TOPIC_RESOURCE_TYPE, Ok(topic), _) if topics.contains(&topic) => (
                    ConfigResource::Topic(topic),
                    in_table(TopicConfig::SETTINGS),
                    format!("topic {resource_name}"),
                ),
                (TOPIC_RESOURCE_TYPE, ..) => continue,
                (BROKER_RESOURCE_TYPE, _, Ok(node)) => {
                    (ConfigResource::Broker(NodeId(node)), for_brokers, format!("broker {node}"))
                }
                (BROKER_RESOURCE_TYPE, ..) => (ConfigResource::AllBrokers, for_brokers, "all brokers".into()),
                (GROUP_RESOURCE_TYPE, ..) => (
                    ConfigResource::Group(resource_name.clone()),
                    in_table(GroupConfig::SETTINGS),
                    format!("group {resource_name:?}"),
                ),
                (CLIENT_METRICS_RESOURCE_TYPE, ..) => (
                    ConfigResource::ClientMetrics(resource_name.clone()),
                    in_table(SubscriptionConfig::SETTINGS),
                    format!("subscription {resource_name:?}"),
                ),
                _ => (ConfigResource::AllBrokers, None, format!("{resource_name:?}")),
            };
        match setting.map(|setting| setting.kind.check(value)) {
            _ if name == "remote.storage.enable" && value.eq_ignore_ascii_case("true") => {
                findings.blockers.push(format!(
                    "{description} keeps records in tiered storage; copy it with a client, and delete it"
                ));
            }
            Some(Some(value)) => drop(all.entry(resource).or_default().insert(name.clone(), value)),
            // An unsupported retention or cleanup value blocks the import. Falling back to the default could
            // delete records that the value keeps.
            Some(None) if name.contains("retention") || name.contains("cleanup.policy") => {
                findings.blockers.push(format!(
                    "{name} of {description} has a value that ottla does not take; change it in Kafka"
                ));
            }
            _ => drop(findings.left_behind.insert(format!("the setting {name:?} of {description}"))),
        }
    }
    all
}

/// Returns the client quotas that ottla supports, and reports the others as left behind.
fn convert_quotas(kafka: &KafkaCluster, findings: &mut ImportFindings) -> BTreeMap<QuotaEntity, QuotaValues> {
    let mut all = BTreeMap::<_, QuotaValues>::new();
    for ((parts, name), value) in &kafka.quotas {
        let entity_name = |kind| {
            parts.get(kind).cloned().map_or(QuotaEntityName::Unspecified, |name| {
                name.map_or(QuotaEntityName::Default, QuotaEntityName::Named)
            })
        };
        // Kafka stores an address as it was typed, and also takes a host name.
        let ip = match entity_name("ip") {
            QuotaEntityName::Named(text) => {
                text.parse::<IpAddr>().ok().map(|ip| QuotaEntityName::Named(ip.to_canonical().to_string()))
            }
            other => Some(other),
        };
        match QuotaKind::ALL.into_iter().find(|kind| kind.name() == name).zip(ip) {
            Some((kind, ip)) => drop(
                all.entry(QuotaEntity { user: entity_name("user"), client_id: entity_name("client-id"), ip })
                    .or_default()
                    .insert(kind, *value),
            ),
            None => {
                let description: Vec<_> = parts
                    .iter()
                    .map(|(kind, name)| format!("{kind} {}", name.as_deref().unwrap_or("<default>")))
                    .collect();
                findings.left_behind.insert(format!("the quota {name} of {}", description.join(" and ")));
            }
        }
    }
    all
}
