//! Encodes a whole image as a snapshot: its index, and then records whose replay into an empty image rebuilds
//! it. The records of the topics are made and replayed one at a time, so they are never all in memory.

use std::sync::Arc;

use super::batch::for_each_record;
use super::{MetadataImage, MetadataRecord, TieredLog};
use crate::config::ConfigValues;
use crate::protocol::Wire;
use crate::protocol::wire::{Malformed, Reader, Writer};

impl Wire for Arc<MetadataImage> {
    fn put(&self, writer: &mut Writer<'_>) {
        let first = cluster_records(self);
        let last = client_records(self);
        let topic_records: usize = self.topics.values().map(|topic| 1 + topic.partitions.len()).sum();
        writer.u64(self.index).length(Some(first.len() + topic_records + last.len()));
        first.iter().for_each(|record| record.put(writer));
        for topic in self.topics.values() {
            MetadataRecord::Topic { name: topic.name.clone(), id: topic.id }.put(writer);
            for (index, state) in (0..).zip(&topic.partitions) {
                MetadataRecord::Partition { topic_id: topic.id, index, state: state.clone() }.put(writer);
            }
        }
        last.iter().for_each(|record| record.put(writer));
    }

    fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
        let mut image = MetadataImage::at_index(reader.u64()?);
        for_each_record(reader, |record| image.replay(record))?;
        Ok(Arc::new(image))
    }
}

/// The records that come before the topics: the cluster, its nodes and its deleted topics.
fn cluster_records(image: &MetadataImage) -> Vec<MetadataRecord> {
    let mut records = vec![
        MetadataRecord::Cluster { id: image.cluster_id, name: image.cluster_name.clone() },
        MetadataRecord::ProducerIds { next: image.next_producer_id },
    ];
    let features = image.features.iter();
    records
        .extend(features.map(|(name, level)| MetadataRecord::Feature { name: name.clone(), level: *level }));
    records.extend(image.brokers.iter().map(|(id, broker)| MetadataRecord::Broker(*id, broker.clone())));
    let lineages = image.lineages.iter();
    records.extend(lineages.map(|(node, lineage)| MetadataRecord::Lineage(*node, lineage.clone())));
    let removed = image.removed_directories.iter();
    records.extend(removed.map(|(node, directory)| MetadataRecord::RemovedDirectory(*node, *directory)));
    records.extend(image.removed_topics.iter().copied().map(MetadataRecord::RemoveTopic));
    records
}

/// The records that come after the topics: configs, ACLs, credentials, quotas, delegation tokens and tiered storage.
fn client_records(image: &MetadataImage) -> Vec<MetadataRecord> {
    let mut records = Vec::new();
    let configs = image.configs.iter();
    records.extend(
        configs
            .map(|(resource, values)| MetadataRecord::Config(resource.clone(), ConfigValues::clone(values))),
    );
    records.extend(image.acls.all().map(|acl| MetadataRecord::Acl(acl.clone(), true)));
    records.extend(image.credentials.iter().map(|((user, mechanism), credential)| {
        MetadataRecord::Credential(user.clone(), *mechanism, Some(credential.clone()))
    }));
    let quotas = image.quotas.iter();
    records.extend(quotas.map(|(entity, values)| MetadataRecord::Quotas(entity.clone(), values.clone())));
    let tokens = image.tokens.iter();
    records
        .extend(tokens.map(|(id, token)| MetadataRecord::DelegationToken(id.clone(), Some(token.clone()))));
    let tiered = image.tiered_logs.iter();
    records.extend(tiered.map(|(key, log)| MetadataRecord::TieredLog(*key, Box::new(TieredLog::clone(log)))));
    records.extend(image.store_ownership.as_deref().cloned().map(MetadataRecord::StoreOwnership));
    records
}
