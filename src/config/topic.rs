//! A topic's settings. Each falls back on a broker setting, which this table therefore defines too.

use super::setting::Kind::{Bool, Choice, Int, List, Long, Ratio};
use super::setting::{Setting, Typed, Values, int, settings, split_list};
use crate::types::{Codec, NodeId};

settings! {
    /// The settings in force for one topic.
    TopicConfig {
        /// What an acknowledgement means: `auto`, `fsync` or `buffered`.
        durability: Durability = "durability", Choice(&["auto", "fsync", "buffered"]), "auto", or "log.durability";
        /// `delete` removes old segments, and `compact` keeps each key's latest record. Empty keeps everything.
        cleanup_policy: CleanupPolicy = "cleanup.policy", List(&["compact", "delete"]), "delete", or "log.cleanup.policy";
        /// The codec to store batches in. `producer` keeps them as sent.
        compression: Compression = "compression.type",
            Choice(&["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"]), "producer", or "compression.type";
        /// The level when the broker compresses with gzip: 1 to 9, or -1 for the default.
        gzip_level: i32 = "compression.gzip.level", Int(-1, 9), "-1", or "compression.gzip.level";
        /// The level when the broker compresses with zstd.
        zstd_level: i32 = "compression.zstd.level", Int(-131_072, 22), "3", or "compression.zstd.level";
        /// How long a tombstone stays after the compaction that first keeps it.
        delete_retention_ms: i64 = "delete.retention.ms", Long(0), "86400000", or "log.cleaner.delete.retention.ms";
        /// An append that leaves this many records unsynced waits for a sync.
        flush_messages: i64 = "flush.messages", Long(1), "9223372036854775807", or "log.flush.interval.messages";
        /// A sync begins at most this long after an append.
        flush_ms: i64 = "flush.ms", Long(0), "9223372036854775807", or "log.flush.interval.ms";
        /// The bytes of batches between two index entries.
        index_interval_bytes: u64 = "index.interval.bytes", int(0), "4096", or "log.index.interval.bytes";
        /// The age at which a record is compacted whatever the dirty ratio.
        max_compaction_lag_ms: i64 = "max.compaction.lag.ms", Long(1), "9223372036854775807",
            or "log.cleaner.max.compaction.lag.ms";
        /// The largest record inside a compressed batch, once decompressed.
        max_decompressed_message_bytes: usize = "max.decompressed.message.bytes", Int(1, 2_147_483_639), "2147483639",
            or "max.decompressed.message.bytes";
        /// The largest batch, as sent.
        max_message_bytes: usize = "max.message.bytes", int(0), "1048588", or "message.max.bytes";
        /// How far a record's timestamp may be ahead of the broker's clock.
        timestamp_after_max_ms: i64 = "message.timestamp.after.max.ms", Long(0), "3600000",
            or "log.message.timestamp.after.max.ms";
        /// How far a record's timestamp may be behind the broker's clock.
        timestamp_before_max_ms: i64 = "message.timestamp.before.max.ms", Long(0), "9223372036854775807",
            or "log.message.timestamp.before.max.ms";
        /// Whether records keep the producer's timestamp or get the broker's.
        timestamp_type: TimestampType = "message.timestamp.type", Choice(&["CreateTime", "LogAppendTime"]), "CreateTime",
            or "log.message.timestamp.type";
        /// The share of a log that must be uncompacted before a pass runs.
        min_cleanable_dirty_ratio: f64 = "min.cleanable.dirty.ratio", Ratio, "0.5", or "log.cleaner.min.cleanable.ratio";
        /// The age below which a record is never compacted.
        min_compaction_lag_ms: i64 = "min.compaction.lag.ms", Long(0), "0", or "log.cleaner.min.compaction.lag.ms";
        /// The size that a partition is cut back to, by whole segments. Negative means no limit.
        retention_bytes: i64 = "retention.bytes", Long(i64::MIN), "-1", or "log.retention.bytes";
        /// How long a segment stays after its newest record's timestamp. -1 means for ever.
        retention_ms: i64 = "retention.ms", Long(-1), "604800000", or "log.retention.ms";
        /// The size at which a new segment begins.
        segment_bytes: u64 = "segment.bytes", int(1 << 20), "1073741824", or "log.segment.bytes";
        /// The size of an index at which a new segment begins.
        segment_index_bytes: u64 = "segment.index.bytes", int(4), "10485760", or "log.index.size.max.bytes";
        /// Up to this much is taken off `segment.ms`, so that partitions do not roll together.
        segment_jitter_ms: i64 = "segment.jitter.ms", Long(0), "0", or "log.roll.jitter.ms";
        /// The span of timestamps at which a new segment begins.
        segment_ms: i64 = "segment.ms", Long(1), "604800000", or "log.roll.ms";
        /// Whether a replica that may lack committed records is elected when no other can be. That loses records.
        unclean_election: bool = "unclean.leader.election.enable", Bool, "false", or "unclean.leader.election.enable";
        /// The replicas, as `partition:broker` or `*`, that `leader.replication.throttled.rate` holds for.
        leader_throttled: String = "leader.replication.throttled.replicas", List(&[]), "";
        /// The replicas, as `partition:broker` or `*`, that `follower.replication.throttled.rate` holds for.
        follower_throttled: String = "follower.replication.throttled.replicas", List(&[]), "";
    }
    others {
        /// The fewest in-sync replicas that can commit, capped at the number of replicas. Unset, it is 2 for a partition with three or more.
        "min.insync.replicas", int(1), "1", or "min.insync.replicas";
        /// No effect: the lz4 encoder has one level.
        "compression.lz4.level", Int(1, 17), "9", or "compression.lz4.level";
        /// No effect: a response keeps its files open, so they are unlinked at once.
        "file.delete.delay.ms", Long(0), "60000", or "log.segment.delete.delay.ms";
        /// No effect: segments are never preallocated.
        "preallocate", Bool, "false", or "log.preallocate";
        /// No effect without share groups.
        "errors.deadletterqueue.group.enable", Bool, "false";
        /// Must be false: there is no tiered storage.
        "remote.storage.enable", Bool, "false";
        /// No effect without tiered storage.
        "local.retention.bytes", Long(-2), "-2", or "log.local.retention.bytes";
        /// No effect without tiered storage.
        "local.retention.ms", Long(-2), "-2", or "log.local.retention.ms";
        /// No effect without tiered storage.
        "remote.copy.lag.bytes", Long(-1), "-1", or "log.remote.copy.lag.bytes";
        /// No effect without tiered storage.
        "remote.copy.lag.ms", Long(-1), "0", or "log.remote.copy.lag.ms";
        /// No effect without tiered storage.
        "remote.log.copy.disable", Bool, "false";
        /// No effect without tiered storage.
        "remote.log.delete.on.disable", Bool, "false";
    }
}

/// The end of a replication stream that a throttle holds for (KIP-73).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Leader,
    Follower,
}

impl Side {
    pub(super) fn rate_setting(self) -> &'static str {
        match self {
            Self::Leader => "leader.replication.throttled.rate",
            Self::Follower => "follower.replication.throttled.rate",
        }
    }
}

impl TopicConfig {
    pub fn throttles(&self, side: Side, partition: i32, node: NodeId) -> bool {
        let replicas = if side == Side::Leader { &self.leader_throttled } else { &self.follower_throttled };
        split_list(replicas).any(|item| {
            item.split_once(':')
                .is_none_or(|(index, id)| (index.parse(), id.parse()) == (Ok(partition), Ok(node.0)))
        })
    }

    /// The rules that a setting's kind cannot express. `values` are those being set.
    pub(super) fn check(&self, values: &Values) -> Result<(), String> {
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
        } else if values.get("remote.storage.enable").is_some_and(|enabled| enabled == "true") {
            Err("remote.storage.enable must be false, because there is no tiered storage".into())
        } else if self.gzip_level == 0 {
            Err("compression.gzip.level must be from 1 to 9, or -1".into())
        } else if self.min_compaction_lag_ms > self.max_compaction_lag_ms {
            Err("min.compaction.lag.ms must not exceed max.compaction.lag.ms".into())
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Durability {
    /// All in-sync replicas hold it; where that is one replica, it is synced.
    Auto,
    /// All in-sync replicas have synced it.
    Fsync,
    /// All in-sync replicas hold it, perhaps only in memory.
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

/// The codec to store, if not the producer's.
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
