//! Audits the store: it holds only committed records, and has whatever a replica has dropped from its disk.

use super::replica::RecordsByOffset;
use super::{Audit, BROKEN_GUARANTEE};
use crate::metadata::MetadataImage;
use crate::simulation::batches::decode_records;
use crate::simulation::cluster::SimCluster;
use crate::simulation::progress::Progress;
use crate::simulation::topics::{PartitionId, TOPICS, partitions_of};

impl Audit {
    /// No uploaded record differs from one that a replica has committed, now or earlier.
    pub(super) fn check_uploads(&mut self, cluster: &SimCluster) {
        let image = cluster.latest_image();
        for partition in partitions_of(&TOPICS) {
            let committed = self.committed.entry(partition).or_default();
            for (offset, record) in tiered_records(cluster, &image, partition).unwrap_or_default() {
                let known = committed.entry(offset).or_insert_with(|| record.clone());
                assert_eq!(
                    *known, record,
                    "{BROKEN_GUARANTEE}: the store differs in {partition} at {offset}"
                );
            }
        }
    }
}

/// `None` if an object is missing.
pub(super) fn tiered_records(
    cluster: &SimCluster,
    image: &MetadataImage,
    partition: PartitionId,
) -> Option<RecordsByOffset> {
    let batches = cluster.stored_log(image, partition)?.batches;
    Some(batches.iter().flat_map(decode_records).map(|record| (record.offset, record)).collect())
}

pub(super) fn count_progress(cluster: &SimCluster, progress: &mut Progress) {
    let Some(store) = &cluster.store else { return };
    let downloads = store.downloads.lock().iter().filter(|key| key.ends_with("/00000")).count();
    progress.count("a broker downloaded tiered records", downloads);
    progress.count("a manifest had a page", store.keys().iter().filter(|key| key.ends_with(".page")).count());
    let owners = cluster.latest_image().store_ownership.as_ref().map_or(1, |it| it.owners.len());
    progress.count("the cluster noticed a copy of itself in the store", owners - 1);
}
