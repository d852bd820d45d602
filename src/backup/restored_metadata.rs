//! Turns a backup's metadata into the records from which a restored cluster of one node starts.

use std::collections::BTreeSet;

use super::manifest::Manifest;
use crate::config::{ConfigValues, DRAINED_NODES, DynamicEffect, DynamicSetting, REMOVING_NODES};
use crate::metadata::{BrokerRegistration, ConfigResource, MetadataRecord, NodeIds, PartitionState};
use crate::protocol::Wire;
use crate::types::{LeaderEpoch, NodeId, ProducerId};

/// How many producer ids a restored cluster skips. The original goes on handing out ids after the backup, and
/// one of its producers may be pointed at the restored cluster.
const SKIPPED_PRODUCER_IDS: i64 = 1 << 40;

pub fn decode_settings(manifest: &Manifest) -> Result<Vec<MetadataRecord>, String> {
    Vec::<MetadataRecord>::from_wire(&manifest.settings)
        .map_err(|why| format!("the backup's settings cannot be read, because {why}; run a newer ottla"))
}

/// Returns the records in the order in which they must be replayed. `manifest` has only the topics that are
/// to be restored.
pub fn metadata_records(manifest: &Manifest, node: NodeId) -> Result<Vec<MetadataRecord>, String> {
    let mut records = vec![MetadataRecord::Broker(node, BrokerRegistration::imported())];
    for (id, topic) in &manifest.topics {
        records.push(MetadataRecord::Topic { name: topic.name.clone(), id: *id });
        for (index, copy) in (0..).zip(&topic.partitions) {
            let state = restored_partition(node, copy.source.leader_epoch);
            records.push(MetadataRecord::Partition { topic_id: *id, index, state });
        }
    }
    let topics: BTreeSet<_> = manifest.topics.values().map(|topic| &topic.name).collect();
    for record in decode_settings(manifest)? {
        match record {
            MetadataRecord::ProducerIds { next } => records.push(skipped_producer_ids(next)),
            MetadataRecord::Config(ConfigResource::Topic(name), _) if !topics.contains(&name) => {}
            MetadataRecord::Config(resource, values) => {
                records.push(MetadataRecord::Config(resource, portable_config(values)))
            }
            MetadataRecord::Acl(..)
            | MetadataRecord::Credential(..)
            | MetadataRecord::Quotas(..)
            | MetadataRecord::DelegationToken(..) => records.push(record),
            _ => return Err("the backup has settings of an unknown kind; run a newer ottla".into()),
        }
    }
    Ok(records)
}

/// The state of a partition whose last leader epoch in the original was `leader_epoch`. The node is elected when it has
/// opened its log, as after an import.
pub fn restored_partition(node: NodeId, leader_epoch: LeaderEpoch) -> PartitionState {
    PartitionState {
        isr: NodeIds::default(),
        last_known_elr: vec![node].into(),
        leader: NodeId::NONE,
        leader_epoch: LeaderEpoch(leader_epoch.0.saturating_add(1)),
        ..PartitionState::new(vec![node], vec![node])
    }
}

/// The record of the producer ids, if the original's next one was `next`.
pub fn skipped_producer_ids(next: ProducerId) -> MetadataRecord {
    MetadataRecord::ProducerIds { next: ProducerId(next.0.saturating_add(SKIPPED_PRODUCER_IDS)) }
}

/// The settings among `values` that suit another cluster.
pub fn portable_config(mut values: ConfigValues) -> ConfigValues {
    values.retain(|name, _| !is_about_topology(name) && !is_about_listeners(name));
    values
}

/// Whether a setting names the original's nodes, or governs the moving of replicas between them.
fn is_about_topology(name: &str) -> bool {
    [DRAINED_NODES, REMOVING_NODES].contains(&name)
        || name.starts_with("auto.balance.")
        || name.ends_with(".throttled.rate")
        || name.ends_with(".throttled.replicas")
}

/// Whether a setting belongs to the original's listeners. With it, the restored node would present the
/// original's certificate, or refuse the operator's address.
fn is_about_listeners(name: &str) -> bool {
    matches!(DynamicSetting::effect_of(name), Some(DynamicEffect::Security | DynamicEffect::ConnectionLimits))
}
