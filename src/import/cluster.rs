//! Kafka's metadata records, and the cluster that they add up to.
//!
//! A record is three varints, for its frame's version, its type and its version, and then a flexible body.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

use crate::metadata::{Acl, Credential};
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader};
use crate::types::{Id, LeaderEpoch, NodeId, ProducerId, Scram, TopicId, TopicName};

const UNKNOWN: Malformed = Malformed("its type or its version is unknown");
const UNKNOWN_PARTITION: Malformed = Malformed("it names a partition that does not exist");
pub(super) const TOPIC_SETTINGS: i8 = 2;

#[derive(Debug, Default)]
pub(super) struct KafkaCluster {
    pub brokers: BTreeSet<NodeId>,
    pub controllers: BTreeSet<NodeId>,
    pub topics: BTreeMap<TopicId, (TopicName, BTreeMap<i32, KafkaPartition>)>,
    pub removed: BTreeSet<TopicId>,
    /// By the resource's type and name, and the setting's name.
    pub settings: BTreeMap<(i8, String, String), String>,
    pub acls: BTreeMap<Id, Acl>,
    pub credentials: BTreeMap<(String, Scram), Credential>,
    /// By the entity's name for each of its types, and the quota's name.
    pub quotas: BTreeMap<(BTreeMap<String, Option<String>>, String), f64>,
    pub tokens: BTreeSet<String>,
    pub next_producer_id: ProducerId,
    /// ZooKeeper still has the last word.
    pub is_migrating: bool,
    /// The records of a transaction that has not ended.
    pending: Option<Vec<Vec<u8>>>,
}

#[derive(Debug, Clone)]
pub(super) struct KafkaPartition {
    pub replicas: Vec<NodeId>,
    pub in_sync: Vec<NodeId>,
    pub removing: Vec<NodeId>,
    pub adding: Vec<NodeId>,
    pub eligible: Vec<NodeId>,
    pub last_eligible: Vec<NodeId>,
    pub leader_epoch: LeaderEpoch,
}

impl KafkaCluster {
    pub fn take(&mut self, value: &[u8]) -> Result<(), Malformed> {
        let reader = &mut Reader::new(value).flexible(true);
        let (1, kind, version) =
            (reader.unsigned_varint()?, reader.unsigned_varint()?, reader.unsigned_varint()?)
        else {
            return Err(UNKNOWN);
        };
        match (kind, &mut self.pending) {
            (23, _) => self.pending = Some(Vec::new()),
            (24, _) => {
                return self.pending.take().into_iter().flatten().try_for_each(|value| self.take(&value));
            }
            (25, _) => self.pending = None,
            (_, Some(pending)) => pending.push(value.into()),
            (_, None) => return self.apply(kind, version, reader),
        }
        Ok(())
    }

    /// Whether they differ only in what a running cluster changes by itself.
    pub fn has_the_content_of(&self, other: &Self) -> bool {
        let sizes = |it: &Self| {
            it.topics.iter().map(|(id, (_, partitions))| (*id, partitions.len())).collect::<Vec<_>>()
        };
        sizes(self) == sizes(other)
            && (&self.settings, &self.acls, &self.credentials, &self.quotas, self.next_producer_id)
                == (&other.settings, &other.acls, &other.credentials, &other.quotas, other.next_producer_id)
    }

    fn apply(&mut self, kind: u32, version: u32, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let node = |reader: &mut Reader<'_>| reader.i32().map(NodeId);
        let user =
            |reader: &mut Reader<'_>| Ok((reader.string()?, Scram::from_wire(reader.i8()?).ok_or(UNKNOWN)?));
        match (kind, version) {
            (0, _) => drop(self.brokers.insert(node(reader)?)),
            (1, _) => drop(self.brokers.remove(&node(reader)?)),
            (2, 0) => {
                let name = TopicName::get(reader)?;
                self.topics.insert(reader.id()?, (name, BTreeMap::new()));
            }
            (3, ..=2) => self.add_partition(version, reader)?,
            (4, 0) => set(
                &mut self.settings,
                (reader.i8()?, reader.string()?, reader.string()?),
                reader.nullable_string()?,
            ),
            (5, ..=2) => self.change_partition(reader)?,
            (9, 0) => {
                let id = reader.id()?;
                let (name, _) = self.topics.remove(&id).ok_or(UNKNOWN_PARTITION)?;
                self.settings.retain(|(kind, resource, _), _| *kind != TOPIC_SETTINGS || **resource != *name);
                self.removed.insert(id);
            }
            (10, 0) => {
                let _before_the_id =
                    (reader.str()?, reader.str()?, Vec::<String>::get(reader)?, reader.take(24)?);
                self.tokens.insert(reader.string()?);
            }
            (11, 0) => {
                let (user, salt, stored_key, server_key) =
                    (user(reader)?, Bytes::get(reader)?, Bytes::get(reader)?, Bytes::get(reader)?);
                self.credentials
                    .insert(user, Credential { salt, stored_key, server_key, iterations: reader.i32()? });
            }
            (14, 0) => {
                let key =
                    (reader.structs(|part| Ok((part.string()?, part.nullable_string()?)))?, reader.string()?);
                let (value, removes) = (f64::get(reader)?, bool::get(reader)?);
                set(&mut self.quotas, key, (!removes).then_some(value));
            }
            (15, 0) => self.next_producer_id = reader.take(12).and_then(|_broker| ProducerId::get(reader))?,
            (18, 0) => {
                let (id, kind, name, pattern) =
                    (reader.id()?, Wire::get(reader)?, reader.string()?, Wire::get(reader)?);
                let (principal, host, operation, permission) =
                    (reader.string()?, reader.string()?, Wire::get(reader)?, Wire::get(reader)?);
                self.acls.insert(id, Acl { kind, pattern, name, principal, host, operation, permission });
            }
            (19, 0) => drop(self.acls.remove(&reader.id()?)),
            // The states before the migration, and during it.
            (21, 0) => self.is_migrating = [1, 2].contains(&reader.i8()?),
            (22, 0) => drop(self.credentials.remove(&user(reader)?)),
            (26, 0) => drop(self.tokens.remove(reader.str()?)),
            (27, _) => drop(self.controllers.insert(node(reader)?)),
            (28, 0) => {
                let name = reader.str()?;
                let topics =
                    self.topics.values_mut().filter(|(topic, _)| name.is_empty() || **topic == *name);
                topics
                    .flat_map(|(_, partitions)| partitions.values_mut())
                    .for_each(|it| (it.eligible, it.last_eligible) = Default::default());
            }
            (29, _) => drop(self.controllers.remove(&node(reader)?)),
            // Fencing, feature levels and records that only mark time.
            (7 | 8 | 12 | 17 | 20, _) => {}
            _ => return Err(UNKNOWN),
        }
        Ok(())
    }

    fn add_partition(&mut self, version: u32, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let (index, topic) = (reader.i32()?, reader.id()?);
        let (replicas, in_sync, removing, adding) =
            (Wire::get(reader)?, Wire::get(reader)?, Wire::get(reader)?, Wire::get(reader)?);
        let (_leader, leader_epoch, _partition_epoch) =
            (reader.i32()?, LeaderEpoch::get(reader)?, reader.i32()?);
        let _directories: Vec<Id> = if version >= 1 { Wire::get(reader)? } else { Vec::new() };
        let mut it = KafkaPartition {
            replicas,
            in_sync,
            removing,
            adding,
            eligible: Vec::new(),
            last_eligible: Vec::new(),
            leader_epoch,
        };
        reader.tags(|tag, field| match tag {
            1 => replace(&mut it.eligible, field),
            2 => replace(&mut it.last_eligible, field),
            _ => Ok(()),
        })?;
        self.topics.get_mut(&topic).ok_or(UNKNOWN_PARTITION)?.1.insert(index, it);
        Ok(())
    }

    fn change_partition(&mut self, reader: &mut Reader<'_>) -> Result<(), Malformed> {
        let (index, topic) = (reader.i32()?, reader.id()?);
        let it = self
            .topics
            .get_mut(&topic)
            .and_then(|(_, partitions)| partitions.get_mut(&index))
            .ok_or(UNKNOWN_PARTITION)?;
        reader.tags(|tag, field| match tag {
            0 => replace(&mut it.in_sync, field),
            // Any leader, even the same or none, begins an epoch. -2 says that there is no change.
            1 => field.i32().map(|leader| it.leader_epoch.0 += i32::from(leader != -2)),
            2 => replace(&mut it.replicas, field),
            3 => replace(&mut it.removing, field),
            4 => replace(&mut it.adding, field),
            6 => replace(&mut it.eligible, field),
            7 => replace(&mut it.last_eligible, field),
            _ => Ok(()),
        })
    }
}

/// A null list changes nothing.
fn replace(nodes: &mut Vec<NodeId>, field: &mut Reader<'_>) -> Result<(), Malformed> {
    if let Some(count) = field.length()? {
        *nodes = (0..count).map(|_| NodeId::get(field)).collect::<Result<_, _>>()?;
    }
    Ok(())
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}
