//! Defines the topic settings. Nearly all take their default from a broker setting, which this table
//! therefore defines too.

use super::setting::ConfigType::{Bool, Choice, Int, List, Long, Ratio};
use super::setting::{ConfigValues, Setting, Typed, int, settings, split_list};
use crate::types::{Codec, NodeId};

settings! {
    /// The settings in force for one topic.
    TopicConfig {
        /// When records count as committed, and so when an `acks=all` write is acknowledged. With `fsync`,
        /// every in-sync replica has synced them to disk. With `buffered`, every in-sync replica has them,
        /// perhaps only in memory. `auto` acts as `fsync` while there is only one in-sync replica, and as
        /// `buffered` otherwise.
        durability: Durability = "durability", Choice(&["auto", "fsync", "buffered"]), "auto",
            or "log.durability";
        /// How old records are removed. `delete` removes segments that are past the retention limits, and
        /// `compact` keeps only the latest record of each key. An empty list keeps everything.
        cleanup_policy: CleanupPolicy = "cleanup.policy", List(&["compact", "delete"]), "delete",
            or "log.cleanup.policy";
        /// The compression codec that batches are stored with. `producer` keeps each batch as the producer
        /// sent it.
        compression: Compression = "compression.type",
            Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer",
            or "compression.type";
        /// The compression level when the broker compresses with gzip: 1 to 9, or -1 for gzip's default.
        gzip_level: i32 = "compression.gzip.level", Int(-1, 9), "-1", or "compression.gzip.level";
        /// The compression level when the broker compresses with zstd.
        zstd_level: i32 = "compression.zstd.level", Int(-131_072, 22), "3", or "compression.zstd.level";
        /// How long a tombstone is kept in a compacted topic, counted from the first compaction that reaches
        /// it.
        delete_retention_ms: i64 = "delete.retention.ms", Long(0), "86400000",
            or "log.cleaner.delete.retention.ms";
        /// When this many records of a partition have not been synced to disk, the write waits until they
        /// are.
        flush_messages: i64 = "flush.messages", Long(1), "9223372036854775807",
            or "log.flush.interval.messages";
        /// The longest time after a write before the broker begins to sync it to disk.
        flush_ms: i64 = "flush.ms", Long(0), "9223372036854775807", or "log.flush.interval.ms";
        /// How many bytes of batches are written between two entries of the offset index.
        index_interval_bytes: u64 = "index.interval.bytes", int(0), "4096", or "log.index.interval.bytes";
        /// The age at which a record becomes due for compaction, even if `min.cleanable.dirty.ratio` has not
        /// been reached.
        max_compaction_lag_ms: i64 = "max.compaction.lag.ms", Long(1), "9223372036854775807",
            or "log.cleaner.max.compaction.lag.ms";
        /// The largest size of one record in a compressed batch, after decompression.
        max_decompressed_message_bytes: usize = "max.decompressed.message.bytes",
            Int(1, 2_147_483_639), "2147483639",
            or "max.decompressed.message.bytes";
        /// The largest record batch that a producer may send, measured after compression.
        max_message_bytes: usize = "max.message.bytes", int(0), "1048588", or "message.max.bytes";
        /// How far a record's timestamp may be ahead of the broker's clock.
        timestamp_after_max_ms: i64 = "message.timestamp.after.max.ms", Long(0), "3600000",
            or "log.message.timestamp.after.max.ms";
        /// How far a record's timestamp may be behind the broker's clock.
        timestamp_before_max_ms: i64 = "message.timestamp.before.max.ms", Long(0), "9223372036854775807",
            or "log.message.timestamp.before.max.ms";
        /// Whether records keep the producer's timestamp (`CreateTime`) or get the time at which the broker
        /// appends them (`LogAppendTime`).
        timestamp_type: TimestampType = "message.timestamp.type",
            Choice(&["CreateTime", "LogAppendTime"]), "CreateTime",
            or "log.message.timestamp.type";
        /// The fraction of a partition's log that must be uncompacted before compaction runs on it.
        min_cleanable_dirty_ratio: f64 = "min.cleanable.dirty.ratio", Ratio, "0.5",
            or "log.cleaner.min.cleanable.ratio";
        /// The age below which a record is never compacted.
        min_compaction_lag_ms: i64 = "min.compaction.lag.ms", Long(0), "0",
            or "log.cleaner.min.compaction.lag.ms";
        /// The size above which a partition's oldest segments are deleted. A negative value means no limit.
        retention_bytes: i64 = "retention.bytes", Long(i64::MIN), "-1", or "log.retention.bytes";
        /// How long a segment is kept, counted from the timestamp of its newest record. -1 means no limit.
        retention_ms: i64 = "retention.ms", Long(-1), "604800000", or "log.retention.ms";
        /// The size at which the active segment is closed and a new one begins.
        segment_bytes: u64 = "segment.bytes", int(1 << 20), "1073741824", or "log.segment.bytes";
        /// A new segment also begins when the active segment's index reaches this size.
        segment_index_bytes: u64 = "segment.index.bytes", int(4), "10485760", or "log.index.size.max.bytes";
        /// The largest random amount that is subtracted from `segment.ms`, so that partitions do not all
        /// begin new segments at once.
        segment_jitter_ms: i64 = "segment.jitter.ms", Long(0), "0", or "log.roll.jitter.ms";
        /// A new segment also begins when the record timestamps in the active segment span this much time.
        segment_ms: i64 = "segment.ms", Long(1), "604800000", or "log.roll.ms";
        /// The replicas that `leader.replication.throttled.rate` applies to, as a list of `partition:broker`,
        /// or `*` for all.
        leader_throttled: String = "leader.replication.throttled.replicas", List(&[]), "";
        /// The replicas that `follower.replication.throttled.rate` applies to, as a list of
        /// `partition:broker`, or `*` for all.
        follower_throttled: String = "follower.replication.throttled.replicas", List(&[]), "";
        /// Whether share groups may write their dead letters to this topic.
        takes_dead_letters: bool = "errors.deadletterqueue.group.enable", Bool, "false";
        /// Whether closed segments are uploaded to the broker's `remote.storage.url`. `retention.ms` and
        /// `retention.bytes` then cover both the disk and the store.
        is_tiered: bool = "remote.storage.enable", Bool, "false";
        /// The size above which a tiered partition's uploaded segments are deleted from the disk. -1 means no
        /// limit, and -2 means the same as `retention.bytes`.
        local_retention_bytes: i64 =
            "local.retention.bytes", Long(-2), "-2", or "log.local.retention.bytes";
        /// How long an uploaded segment stays on the disk, counted from the timestamp of its newest record. -1
        /// means no limit, and -2 means the same as `retention.ms`.
        local_retention_ms: i64 = "local.retention.ms", Long(-2), "-2", or "log.local.retention.ms";
        /// A closed segment is uploaded once this many bytes follow it, or once `remote.copy.lag.ms` has
        /// passed. -1 means the local retention in bytes.
        copy_lag_bytes: i64 = "remote.copy.lag.bytes", Long(-1), "-1", or "log.remote.copy.lag.bytes";
        /// A closed segment is uploaded once its newest record is this old, or once `remote.copy.lag.bytes`
        /// follow it. -1 means the local retention time.
        copy_lag_ms: i64 = "remote.copy.lag.ms", Long(-1), "0", or "log.remote.copy.lag.ms";
        /// Whether a tiered topic stops uploading. What is in the store stays readable until it expires.
        is_copy_disabled: bool = "remote.log.copy.disable", Bool, "false";
    }
    others {
        /// Whether a replica that may lack committed records can be elected leader when no safe replica is
        /// available. Such an election can lose acknowledged records.
        "unclean.leader.election.enable", Bool, "false", or "unclean.leader.election.enable";
        /// The fewest in-sync replicas with which a partition commits records and accepts `acks=all` writes.
        /// It is capped at the partition's number of replicas. If it is not set anywhere, it is 2 for a
        /// partition with three or more replicas, and 1 otherwise.
        "min.insync.replicas", int(1), "1", or "min.insync.replicas";
        /// This setting has no effect, because ottla's lz4 encoder has only one level.
        "compression.lz4.level", Int(1, 17), "9", or "compression.lz4.level";
        /// This setting has no effect, because a deleted segment's files are removed at once.
        "file.delete.delay.ms", Long(0), "60000", or "log.segment.delete.delay.ms";
        /// This setting has no effect, because segments are never preallocated.
        "preallocate", Bool, "false", or "log.preallocate";
        /// Must be `true` for `remote.storage.enable` to be turned off again, which deletes the topic's records
        /// in the store.
        "remote.log.delete.on.disable", Bool, "false";
    }
}

/// Whether a replication throttle limits what a leader sends or what a follower fetches (KIP-73).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ThrottleSide {
    Leader,
    Follower,
}

impl ThrottleSide {
    pub(super) fn rate_setting(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.rate",
            Self::Follower => "follower.replication.throttled.rate",
        }
    }
}

impl TopicConfig {
    /// Whether this side's list of throttled replicas includes the replica of `partition` on `node`.
    pub fn is_throttled(&self, side: ThrottleSide, partition: i32, node: NodeId) -> bool {
        let replicas =
            if side == ThrottleSide::Leader { &self.leader_throttled } else { &self.follower_throttled };
        split_list(replicas).any(|item| {
            item.split_once(':')
                .is_none_or(|(index, id)| (index.parse(), id.parse()) == (Ok(partition), Ok(node.0)))
        })
    }

    /// Checks the rules that a setting's type cannot express. `values` are the topic's own settings, as text.
    pub(super) fn check(&self, values: &ConfigValues) -> Result<(), String> {
        let throttles = ["follower.replication.throttled.replicas", "leader.replication.throttled.replicas"];
        let is_replica = |item: &str| {
            item.split_once(':')
                .is_some_and(|(partition, node)| partition.parse::<u32>().and(node.parse::<u32>()).is_ok())
        };
        if throttles
            .iter()
            .filter_map(|name| values.get(*name))
            .any(|list| list != "*" && !split_list(list).all(is_replica))
        {
            Err("throttled replicas must be * or a list of partition:broker".into())
        } else if self.gzip_level == 0 {
            Err("compression.gzip.level must be from 1 to 9, or -1".into())
        } else if self.min_compaction_lag_ms > self.max_compaction_lag_ms {
            Err("min.compaction.lag.ms must not exceed max.compaction.lag.ms".into())
        } else if self.is_tiered {
            self.check_tiering()
        } else {
            Ok(())
        }
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self::build(|_| None)
    }
}

/// The `durability` setting: what must be true of a record before it counts as committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// Every replica in the ISR has the record. If the ISR is only the leader, the record is also synced to
    /// disk.
    Auto,
    /// Every replica in the ISR has synced the record to disk.
    Fsync,
    /// Every replica in the ISR has the record, perhaps only in the page cache.
    Buffered,
}

impl Durability {
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Fsync => "fsync",
            Self::Buffered => "buffered",
        }
    }
}

impl Typed for Durability {
    fn parse(text: &str) -> Option<Self> {
        [Self::Auto, Self::Fsync, Self::Buffered].into_iter().find(|mode| mode.name() == text)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl Typed for CleanupPolicy {
    fn parse(text: &str) -> Option<Self> {
        Some(Self { delete: text.contains("delete"), compact: text.contains("compact") })
    }
}

/// The codec that batches are stored with, or `None` to keep the producer's.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Compression(pub Option<Codec>);

impl Typed for Compression {
    fn parse(text: &str) -> Option<Self> {
        let position =
            ["uncompressed", "gzip", "snappy", "lz4", "zstd"].iter().position(|name| *name == text);
        Some(Self(position.map(|index| Codec::ALL[index])))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TimestampType {
    CreateTime,
    LogAppendTime,
}

impl Typed for TimestampType {
    fn parse(text: &str) -> Option<Self> {
        Some(if text == "LogAppendTime" { Self::LogAppendTime } else { Self::CreateTime })
    }
}
