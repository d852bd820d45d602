//! What the metadata log records about tiered storage: one small record for each tiered partition, and one for the
//! cluster. The lists of segments are in the store, so these records do not grow with the data.

use crate::protocol::message;
use crate::types::{Id, LeaderEpoch, Offset};

message! {
    /// The part of one partition's log that is in the store. It is a prefix of the log of every leader.
    #[derive(PartialEq, Eq, Default)]
    pub struct TieredLog {
        /// Rises with each new manifest. An object is written for one value of this number, and is garbage for
        /// good unless the state with that value refers to it.
        pub sequence: u64,
        /// The partition's log start offset. DeleteRecords can raise it past `end_offset`.
        pub start_offset: Offset,
        /// The offset after the last uploaded record.
        pub end_offset: Offset,
        /// The leader epoch of the last uploaded record, or `NONE` if that is not known.
        pub last_epoch: LeaderEpoch,
        pub manifest: Option<ManifestSummary>,
    }

    /// What a broker needs to know of a manifest without reading it.
    #[derive(Copy, PartialEq, Eq)]
    pub struct ManifestSummary {
        pub id: ObjectId,
        /// The log start offset when the manifest was written.
        pub start_offset: Offset,
        /// The oldest segment, and all segments together. `None` if the manifest lists none.
        pub first_and_all: Option<(Extent, Extent)>,
    }

    /// A run of tiered records.
    #[derive(Copy, PartialEq, Eq)]
    pub struct Extent {
        pub base_offset: Offset,
        pub end_offset: Offset,
        pub bytes: u64,
        /// The largest record timestamp, or -1.
        pub max_timestamp: i64,
        /// The time from which retention counts: `max_timestamp`, or the time of the last write if there is none.
        pub newest_ms: i64,
    }

    /// Names a manifest, a page or a segment in the store. No name is ever used twice.
    #[derive(Copy, PartialEq, Eq, PartialOrd, Ord)]
    pub struct ObjectId {
        /// The cluster's owner id when it wrote the object.
        pub owner: Id,
        /// The [`TieredLog::sequence`] that the object was written for.
        pub sequence: u64,
        pub random: u64,
    }

    /// Which objects in the store are this cluster's. See `Access` in `remote`.
    #[derive(PartialEq, Eq, Default)]
    pub struct StoreOwnership {
        /// The cluster that took the last owner id. A restored or recovered cluster has another id.
        pub cluster_id: Id,
        /// The owner ids of the objects that this cluster may refer to, oldest first. It writes under the last.
        pub owners: Vec<Id>,
        /// How many descriptions of itself the cluster has begun to write.
        pub count: u64,
        /// The random marks in the names of the latest of them, oldest first.
        pub marks: Vec<Id>,
        /// The index of the image that the latest describes, a hash of what matters in that image, and the time.
        pub index: u64,
        pub digest: u64,
        pub described_at_ms: i64,
    }
}

impl TieredLog {
    /// Whether the store has no record that can still be read.
    pub fn is_empty(&self) -> bool {
        self.start_offset >= self.end_offset
    }

    /// The first offset that is neither uploaded nor deleted.
    pub fn next_offset(&self) -> Offset {
        self.start_offset.max(self.end_offset)
    }

    /// The oldest segment, and all segments together. `None` if the store has no record that can still be read.
    pub fn first_and_all(&self) -> Option<(Extent, Extent)> {
        self.manifest.filter(|_| !self.is_empty())?.first_and_all
    }

    pub fn size_bytes(&self) -> u64 {
        self.first_and_all().map_or(0, |(_, all)| all.bytes)
    }
}

impl Extent {
    /// This run, followed by `later`.
    pub fn joined(self, later: Self) -> Self {
        Self {
            base_offset: self.base_offset,
            end_offset: later.end_offset,
            bytes: self.bytes + later.bytes,
            max_timestamp: self.max_timestamp.max(later.max_timestamp),
            newest_ms: self.newest_ms.max(later.newest_ms),
        }
    }
}
