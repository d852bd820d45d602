//! Decodes Kafka's KRaft metadata records, and replays them into the cluster state that they describe.
//!
//! A record starts with three unsigned varints: the frame version, the record type and the record version. A
//! body in the flexible encoding follows. An unknown record type is an error, so that no metadata is dropped
//! unnoticed.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::metadata::{Acl, DelegationToken, ScramCredential};
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader};
use crate::types::{Id, LeaderEpoch, NodeId, ProducerId, ScramMechanism, TopicId, TopicName};

const UNKNOWN_RECORD: Malformed = Malformed("its type or its version is unknown");
const UNKNOWN_PARTITION: Malformed = Malformed("it names a partition that does not exist");
/// The config resource type of a topic.
pub(super) const TOPIC_RESOURCE_TYPE: i8 = 2;

/// The type ids of Kafka's metadata records. `REGISTER_BROKER` is that of RegisterBrokerRecord, and so on.
mod record_type {
    pub const REGISTER_BROKER: u32 = 0;
    pub const UNREGISTER_BROKER: u32 = 1;
    pub const TOPIC: u32 = 2;
    pub const PARTITION: u32 = 3;
    pub const CONFIG: u32 = 4;
    pub const PARTITION_CHANGE: u32 = 5;
    pub const FENCE_BROKER: u32 = 7;
    pub const UNFENCE_BROKER: u32 = 8;
    pub const REMOVE_TOPIC: u32 = 9;
    pub const DELEGATION_TOKEN: u32 = 10;
    pub const USER_SCRAM_CREDENTIAL: u32 = 11;
    pub const FEATURE_LEVEL: u32 = 12;
    pub const CLIENT_QUOTA: u32 = 14;
    pub const PRODUCER_IDS: u32 = 15;
    pub const BROKER_REGISTRATION_CHANGE: u32 = 17;
    pub const ACCESS_CONTROL_ENTRY: u32 = 18;
    pub const REMOVE_ACCESS_CONTROL_ENTRY: u32 = 19;
    pub const NO_OP: u32 = 20;
    pub const ZK_MIGRATION_STATE: u32 = 21;
    pub const REMOVE_USER_SCRAM_CREDENTIAL: u32 = 22;
    pub const BEGIN_TRANSACTION: u32 = 23;
    pub const END_TRANSACTION: u32 = 24;
    pub const ABORT_TRANSACTION: u32 = 25;
    pub const REMOVE_DELEGATION_TOKEN: u32 = 26;
    pub const REGISTER_CONTROLLER: u32 = 27;
    pub const CLEAR_ELR: u32 = 28;
    pub const UNREGISTER_CONTROLLER: u32 = 29;
}

/// The part of a Kafka cluster's metadata that the import carries over or checks.
#[derive(Debug, Default)]
pub(super) struct KafkaCluster {
    pub brokers: BTreeSet<NodeId>,
    pub controllers: BTreeSet<NodeId>,
    pub topics: BTreeMap<TopicId, (TopicName, BTreeMap<i32, KafkaPartition>)>,
    /// The ids of deleted topics, by which their leftover directories are recognised.
    pub removed_topics: BTreeSet<TopicId>,
    /// Dynamic configs, by resource type, resource name and config name.
    pub settings: BTreeMap<(i8, String, String), String>,
    pub acls: BTreeMap<Id, Acl>,
    pub credentials: BTreeMap<(String, ScramMechanism), ScramCredential>,
    /// Client quotas, by entity and quota name. An entity maps each entity type, such as `user`, to a name,
    /// or to `None` for the default.
    pub quotas: BTreeMap<(BTreeMap<String, Option<String>>, String), f64>,
    /// The delegation tokens, by their ids.
    pub delegation_tokens: BTreeMap<String, DelegationToken>,
    pub next_producer_id: ProducerId,
    /// Whether a migration from ZooKeeper is unfinished, so that this metadata may be incomplete.
    pub is_migrating: bool,
    /// The records of the open metadata transaction (KIP-868). They are applied only when it ends.
    open_transaction: Option<Vec<Vec<u8>>>,
}

/// One partition's state in Kafka's metadata.
#[derive(Debug, Clone)]
pub(super) struct KafkaPartition {
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    pub removing_replicas: Vec<NodeId>,
    pub adding_replicas: Vec<NodeId>,
    pub elr: Vec<NodeId>,
    pub last_known_elr: Vec<NodeId>,
    pub leader_epoch: LeaderEpoch,
}

impl KafkaCluster {
    /// Replays one metadata record, given the value of its log record.
    pub fn replay(&mut self, value: &[u8]) -> Result<(), Malformed> {
        let reader = &mut Reader::new(value).flexible(true);
        let frame_version = reader.unsigned_varint()?;
        let type_id = reader.unsigned_varint()?;
        let version = reader.unsigned_varint()?;
        if frame_version != 1 {
            return Err(UNKNOWN_RECORD);
        }
        match (type_id, &mut self.open_transaction) {
            (record_type::BEGIN_TRANSACTION, _) => self.open_transaction = Some(Vec::new()),
            (record_type::END_TRANSACTION, _) => {
                return self
                    .open_transaction
                    .take()
                    .into_iter()
                    .flatten()
                    .try_for_each(|value| self.replay(&value));
            }
            (record_type::ABORT_TRANSACTION, _) => self.open_transaction = None,
            (_, Some(pending)) => pending.push(value.into()),
            (_, None) => return self.apply(type_id, version, reader),
        }
        Ok(())
    }

    /// Whether both have the same topics, partition counts, configs, ACLs, credentials, quotas and next
    /// producer id. Node registrations and the state of each partition, such as its ISR, are not compared.
    pub fn has_same_content(&self, other: &Self) -> bool {
        let sizes = |it: &Self| {
            it.topics.iter().map(|(id, (_, partitions))| (*id, partitions.len())).collect::<Vec<_>>()
        };
        sizes(self) == sizes(other)
            && self.settings == other.settings
            && self.acls == other.acls
            && self.credentials == other.credentials
            && self.quotas == other.quotas
            && self.next_producer_id == other.next_producer_id
    }

    fn apply(&mut self, type_id: u32, version: u32, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let node = |reader: &mut Reader<'_>| reader.i32().map(NodeId);
        let user = |reader: &mut Reader<'_>| {
            Ok((reader.string()?, ScramMechanism::from_wire(reader.i8()?).ok_or(UNKNOWN_RECORD)?))
        };
        match (type_id, version) {
            (record_type::REGISTER_BROKER, _) => drop(self.brokers.insert(node(reader)?)),
            (record_type::UNREGISTER_BROKER, _) => drop(self.brokers.remove(&node(reader)?)),
            (record_type::TOPIC, 0) => {
                let resource_name = TopicName::get(reader)?;
                self.topics.insert(reader.id()?, (resource_name, BTreeMap::new()));
            }
            (record_type::PARTITION, ..=2) => self.add_partition(version, reader)?,
            (record_type::CONFIG, 0) => insert_or_remove(
                &mut self.settings,
                (reader.i8()?, reader.string()?, reader.string()?),
                reader.nullable_string()?,
            ),
            (record_type::PARTITION_CHANGE, ..=2) => self.change_partition(reader)?,
            (record_type::REMOVE_TOPIC, 0) => {
                let id = reader.id()?;
                let (resource_name, _) = self.topics.remove(&id).ok_or(UNKNOWN_PARTITION)?;
                self.settings.retain(|(resource_type, resource, _), _| {
                    *resource_type != TOPIC_RESOURCE_TYPE || **resource != *resource_name
                });
                self.removed_topics.insert(id);
            }
            (record_type::DELEGATION_TOKEN, 0) => {
                // A principal is its type, a colon and its name.
                let user = |principal: &str| {
                    principal.split_once(':').map_or(principal, |(_, name)| name).to_owned()
                };
                let token = DelegationToken {
                    owner: user(reader.str()?),
                    requester: user(reader.str()?),
                    renewers: Vec::<String>::get(reader)?.iter().map(|renewer| user(renewer)).collect(),
                    issued_ms: reader.i64()?,
                    max_expires_ms: reader.i64()?,
                    expires_ms: reader.i64()?,
                };
                self.delegation_tokens.insert(reader.string()?, token);
            }
            (record_type::USER_SCRAM_CREDENTIAL, 0) => {
                let user = user(reader)?;
                let salt = Bytes::get(reader)?;
                let stored_key = Bytes::get(reader)?;
                let server_key = Bytes::get(reader)?;
                self.credentials.insert(
                    user,
                    ScramCredential { salt, stored_key, server_key, iterations: reader.i32()? },
                );
            }
            (record_type::CLIENT_QUOTA, 0) => {
                let key =
                    (reader.structs(|part| Ok((part.string()?, part.nullable_string()?)))?, reader.string()?);
                let value = f64::get(reader)?;
                let removes = bool::get(reader)?;
                insert_or_remove(&mut self.quotas, key, (!removes).then_some(value));
            }
            (record_type::PRODUCER_IDS, 0) => {
                self.next_producer_id = reader.take(12).and_then(|_broker| ProducerId::get(reader))?
            }
            (record_type::ACCESS_CONTROL_ENTRY, 0) => {
                let id = reader.id()?;
                let resource_type = Wire::get(reader)?;
                let resource_name = reader.string()?;
                let pattern_type = Wire::get(reader)?;
                let principal = reader.string()?;
                let host = reader.string()?;
                let operation = Wire::get(reader)?;
                let permission = Wire::get(reader)?;
                self.acls.insert(
                    id,
                    Acl {
                        resource_type,
                        pattern_type,
                        resource_name,
                        principal,
                        host,
                        operation,
                        permission,
                    },
                );
            }
            (record_type::REMOVE_ACCESS_CONTROL_ENTRY, 0) => drop(self.acls.remove(&reader.id()?)),
            // 1 and 2 are the states during and before the migration.
            (record_type::ZK_MIGRATION_STATE, 0) => self.is_migrating = [1, 2].contains(&reader.i8()?),
            (record_type::REMOVE_USER_SCRAM_CREDENTIAL, 0) => drop(self.credentials.remove(&user(reader)?)),
            (record_type::REMOVE_DELEGATION_TOKEN, 0) => drop(self.delegation_tokens.remove(reader.str()?)),
            (record_type::REGISTER_CONTROLLER, _) => drop(self.controllers.insert(node(reader)?)),
            (record_type::CLEAR_ELR, 0) => {
                let resource_name = reader.str()?;
                let topics = self
                    .topics
                    .values_mut()
                    .filter(|(topic, _)| resource_name.is_empty() || **topic == *resource_name);
                for partition in topics.flat_map(|(_, partitions)| partitions.values_mut()) {
                    partition.elr.clear();
                    partition.last_known_elr.clear();
                }
            }
            (record_type::UNREGISTER_CONTROLLER, _) => drop(self.controllers.remove(&node(reader)?)),
            // Broker fencing, feature levels and no-op records hold nothing that the import needs.
            (
                record_type::FENCE_BROKER
                | record_type::UNFENCE_BROKER
                | record_type::FEATURE_LEVEL
                | record_type::BROKER_REGISTRATION_CHANGE
                | record_type::NO_OP,
                _,
            ) => {}
            _ => return Err(UNKNOWN_RECORD),
        }
        Ok(())
    }

    fn add_partition(&mut self, version: u32, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let index = reader.i32()?;
        let topic = reader.id()?;
        let replicas = Wire::get(reader)?;
        let isr = Wire::get(reader)?;
        let removing_replicas = Wire::get(reader)?;
        let adding_replicas = Wire::get(reader)?;
        let _leader = reader.i32()?;
        let leader_epoch = LeaderEpoch::get(reader)?;
        let _partition_epoch = reader.i32()?;
        let _directories: Vec<Id> = if version >= 1 { Wire::get(reader)? } else { Vec::new() };
        let mut partition = KafkaPartition {
            replicas,
            isr,
            removing_replicas,
            adding_replicas,
            elr: Vec::new(),
            last_known_elr: Vec::new(),
            leader_epoch,
        };
        reader.tags(|tag, field| match tag {
            1 => replace_nodes(&mut partition.elr, field),
            2 => replace_nodes(&mut partition.last_known_elr, field),
            _ => Ok(()),
        })?;
        self.topics.get_mut(&topic).ok_or(UNKNOWN_PARTITION)?.1.insert(index, partition);
        Ok(())
    }

    fn change_partition(&mut self, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let index = reader.i32()?;
        let topic = reader.id()?;
        let partition = self
            .topics
            .get_mut(&topic)
            .and_then(|(_, partitions)| partitions.get_mut(&index))
            .ok_or(UNKNOWN_PARTITION)?;
        reader.tags(|tag, field| match tag {
            0 => replace_nodes(&mut partition.isr, field),
            // The leader field. Any value bumps the leader epoch, even the same leader or none (-1), except
            // for -2, which means no change.
            1 => field.i32().map(|leader| partition.leader_epoch.0 += i32::from(leader != -2)),
            2 => replace_nodes(&mut partition.replicas, field),
            3 => replace_nodes(&mut partition.removing_replicas, field),
            4 => replace_nodes(&mut partition.adding_replicas, field),
            6 => replace_nodes(&mut partition.elr, field),
            7 => replace_nodes(&mut partition.last_known_elr, field),
            _ => Ok(()),
        })
    }
}

/// Replaces `nodes` with the list in a tagged field. A null list means no change.
fn replace_nodes(nodes: &mut Vec<NodeId>, field: &mut Reader<'_>) -> Result<(), Malformed> {
    if let Some(count) = field.length()? {
        *nodes = (0..count).map(|_| NodeId::get(field)).collect::<Result<_, _>>()?;
    }
    Ok(())
}

fn insert_or_remove<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
