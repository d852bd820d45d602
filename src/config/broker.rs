//! The broker's own settings, which are read at the start. The defaults for topics and groups are
//! defined by their tables.

use std::sync::LazyLock;
use std::time::Duration;

use super::setting::Kind::{Bool, Choice, Int, List, Long, Short, Text};
use super::setting::{Setting, Typed, int, settings};
use super::{GroupConfig, SecuritySettings, Side, TopicConfig};
use crate::types::NodeId;

const NODE_MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The second is the name from ZooKeeper's days.
const AUTHORIZERS: &[&str] =
    &["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

settings! {
    /// The settings that a broker started with.
    BrokerConfig {
        /// This node's id. `broker.id` means the same.
        node_id: NodeId = "node.id", int(0), "1";
        /// The data directory. `log.dir` means the same.
        log_dirs: Vec<String> = "log.dirs", List(&[]), "./ottla-data";
        /// Where to serve Kafka, as `NAME://host:port`. An empty host means all interfaces, and port 0 a free port.
        listeners: Vec<String> = "listeners", List(&[]), "PLAINTEXT://127.0.0.1:9092";
        /// Where clients are told to connect, by listener name. Without one, the address that they came in on.
        advertised_listeners: Vec<String> = "advertised.listeners", List(&[]), "";
        /// Each listener name's protocol, as `NAME:PLAINTEXT`, `SSL`, `SASL_PLAINTEXT` or `SASL_SSL`.
        listener_protocols: Vec<String> = "listener.security.protocol.map", List(&[]), "";
        /// The name of the listener on which a controller serves the quorum. A node on its own needs none.
        controller_listener_names: Vec<String> = "controller.listener.names", List(&[]), "";
        /// Where to serve `/metrics`, `/healthz` and `/readyz`.
        http_listen: String = "http.listen", Text, "127.0.0.1:9404";
        /// This broker's rack. A new partition's replicas are spread over racks.
        rack: Option<String> = "broker.rack", Text, "";
        /// The least severe log lines to print.
        log_level: String = "logging.level", Choice(&["error", "warn", "info", "debug"]), "info";
        /// How log lines are written. With `json`, each is one object.
        log_format: String = "logging.format", Choice(&["text", "json"]), "text";
        /// Whether the defaults for [containers](deployment.md) hold. The image sets it.
        in_container: bool = "in.container", Bool, "false";
        /// The id that a new cluster reports. A node whose cluster has another refuses to run. Unset, it is random.
        cluster_id: Option<String> = "cluster.id", Text, "";

        /// Whether this node holds partitions, takes part in the metadata quorum, or both.
        roles: Vec<String> = "process.roles", List(&["broker", "controller"]), "broker,controller";
        /// The controllers, as `id@host:port`. A new cluster forms once all of them run.
        voters: Vec<String> = "controller.quorum.voters", List(&[]), "";
        /// The controllers, as `host:port`, if `controller.quorum.voters` is not set.
        bootstrap_servers: Vec<String> = "controller.quorum.bootstrap.servers", List(&[]), "";
        /// Whether a controller becomes a voter at its start. One in `controller.quorum.voters` always does.
        auto_join: bool = "controller.quorum.auto.join.enable", Bool, "false";
        /// How long voters wait for a silent controller, plus up to a fifth, before they elect another.
        election_timeout: Duration = "controller.quorum.election.timeout.ms", int(100), "1000";
        /// The listener that other brokers use. Unset, it is `PLAINTEXT`, or else the first.
        peer_listener: Option<String> = "inter.broker.listener.name", Text, "";
        /// The same, for a listener that is named after its protocol.
        peer_protocol: Option<String> = "security.inter.broker.protocol",
            Choice(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "";
        /// How often a broker reports to the controller.
        heartbeat_interval: Duration = "broker.heartbeat.interval.ms", int(1), "2000";
        /// How long a silent broker keeps its partitions. One that refuses connections loses them at once.
        session_timeout: Duration = "broker.session.timeout.ms", int(1), "9000";
        /// Whether a broker hands its partitions over before it stops.
        controlled_shutdown: bool = "controlled.shutdown.enable", Bool, "true";
        /// Whether the controller moves leadership back to each partition's first replica.
        balance_leaders: bool = "auto.leader.rebalance.enable", Bool, "true";
        /// How often it does so.
        balance_interval_seconds: u64 = "leader.imbalance.check.interval.seconds", int(1), "300";
        /// How long a follower may fail to catch up before it leaves the in-sync replicas.
        replica_lag_time: Duration = "replica.lag.time.max.ms", int(1), "30000";
        /// How long a follower's fetch waits for records.
        replica_fetch_wait: Duration = "replica.fetch.wait.max.ms", int(1), "500";
        /// The longest that a follower rests after an error. The first rest is 10 ms.
        replica_fetch_backoff: Duration = "replica.fetch.backoff.ms", int(0), "1000";
        /// The most bytes of one partition in a follower's fetch, unless its first batch is larger.
        replica_fetch_max_bytes: i32 = "replica.fetch.max.bytes", int(0), "1048576";
        /// The most bytes in a follower's fetch, unless its first batch is larger.
        replica_fetch_response_max_bytes: i32 = "replica.fetch.response.max.bytes", int(0), "10485760";

        /// Whether asking for a missing topic's metadata creates it.
        auto_create_topics: bool = "auto.create.topics.enable", Bool, "true";
        /// Topics to create at the start if they are missing, each as `name[:partitions[:replicas[:cleanup.policy]]]`.
        create_topics: Vec<String> = "create.topics", List(&[]), "";
        /// Whether topics can be deleted.
        delete_topics: bool = "delete.topic.enable", Bool, "true";
        /// The partitions of a topic that does not say.
        num_partitions: i32 = "num.partitions", Int(1, 10_000), "1";
        /// The replicas of a topic that does not say. Unset, it is the number of brokers, up to 3.
        default_replication_factor: Option<i16> = "default.replication.factor", Short(1), "";
        /// The most partitions in one DescribeTopicPartitions response.
        describe_partitions_limit: usize = "max.request.partition.size.limit", int(1), "2000";

        /// How this node logs in to other brokers. Unset, it is the first mechanism whose login module has a `username`.
        peer_mechanism: Option<String> = "sasl.mechanism.inter.broker.protocol", Choice(NODE_MECHANISMS), "";
        /// The same, for controllers.
        controller_mechanism: Option<String> = "sasl.mechanism.controller.protocol", Choice(NODE_MECHANISMS), "";
        /// Switches ACLs on.
        authorizer: Option<String> = "authorizer.class.name", Choice(AUTHORIZERS), "";
        /// Who may do everything, and act as a node, as `User:a;User:b`.
        super_users: Option<String> = "super.users", Text, "";
        /// Whether everyone may use a resource that has no ACL.
        allow_without_acl: bool = "allow.everyone.if.no.acl.found", Bool, "false";
        /// A client that has been quiet may use one less than this many windows of its quota at once.
        quota_windows: u32 = "quota.window.num", Int(1, 10_000), "11";
        /// The length of such a window.
        quota_window_seconds: u64 = "quota.window.size.seconds", Int(1, 86_400), "1";
        /// How long the answer to a failed login waits.
        failed_login_delay: Duration = "connection.failed.authentication.delay.ms", int(0), "100";
        /// How long a connection may take for its TLS handshake and its login.
        login_timeout: Duration = "connection.login.timeout.ms", int(1), "10000";
        /// The largest request before a login.
        login_max_bytes: usize = "sasl.server.max.receive.size", int(1), "524288";

        /// How long a connection may stay silent. Negative means for ever.
        connections_max_idle_ms: i64 = "connections.max.idle.ms", Long(i64::MIN), "600000";
        /// The most connections at once, and no more than the limit on open files allows.
        max_connections: usize = "max.connections", int(1), "2147483647";
        /// The most connections from one address.
        max_connections_per_ip: usize = "max.connections.per.ip", int(0), "2147483647";
        /// The same for particular addresses or hosts, as `address:count`.
        max_connections_overrides: Vec<String> = "max.connections.per.ip.overrides", List(&[]), "";
        /// The most memory for requests and unsent answers. Unset, it is a quarter of the memory limit, up to 256 MiB.
        queued_bytes: Option<i64> = "queued.max.request.bytes", Long(-1), "";
        /// The most partitions in the cluster, apart from internal topics'. The active controller's value counts.
        max_partitions: usize = "max.partitions", int(1), "200000";
        /// The most partitions that one request may add. The active controller's value counts.
        max_new_partitions: usize = "max.new.partitions", int(1), "10000";
        /// The most groups that this broker coordinates.
        max_groups: usize = "max.groups", int(1), "100000";
        /// The most members in all of them.
        max_members: usize = "max.group.members", int(1), "100000";
        /// The most memory for those members: their metadata, subscriptions and assignments.
        max_member_bytes: usize = "max.group.member.bytes", Long(1), "134217728";
        /// The most memory for those groups' committed offsets, counting 160 bytes, the group's id and the metadata for each.
        max_offset_bytes: usize = "max.group.offset.bytes", Long(1), "134217728";
        /// The most memory that compiling a client's regular expression may take.
        max_regex_bytes: usize = "max.regex.bytes", Long(1 << 16), "8388608";
        /// The most bytes of ACLs, SCRAM users, quotas and settings in the cluster.
        max_metadata_bytes: usize = "max.metadata.bytes", Long(1), "33554432";
        /// The most memory for this broker's transactional ids and their open transactions, beside 200 bytes for each id. Ids may fill half.
        max_transaction_bytes: usize = "max.transaction.bytes", Long(1), "134217728";
        /// The most transactional ids that this broker coordinates.
        max_transactional_ids: usize = "max.transactional.ids", int(1), "1000000";
        /// The most producers that this broker remembers, counting one for each partition that a producer writes to.
        max_producer_ids: usize = "max.producer.ids", int(1), "2000000";
        /// The largest request.
        request_max_bytes: usize = "socket.request.max.bytes", int(1), "104857600";
        /// The most memory that one request may take once decoded, counting 256 bytes per array element, and its text three times.
        request_max_decoded_bytes: usize = "request.max.decoded.bytes", Long(1 << 16), "134217728";
        /// The most that one batch may decompress to.
        max_decompressed_bytes: usize = "message.max.decompressed.bytes", int(1), "268435456";
        /// The most bytes of records in one Fetch response, unless its first batch is larger.
        fetch_max_bytes: usize = "fetch.max.bytes", int(1024), "57671680";
        /// The most incremental fetch sessions. Clients without one get full responses.
        fetch_session_slots: usize = "max.incremental.fetch.session.cache.slots", int(0), "1000";
        /// The most memory for fetch sessions, counting 128 bytes and the topic's name per partition.
        fetch_session_bytes: usize = "max.incremental.fetch.session.cache.bytes", Long(0), "33554432";

        /// The most segment and index files kept open. Never more than a quarter of the process's limit.
        max_open_files: usize = "log.max.open.files", int(1), "10000";
        /// Writes are refused with less free space than this. Unset, it is 5% of the disk, from 8 MiB to 1 GiB.
        disk_reserve_bytes: Option<u64> = "log.disk.reserve.bytes", Long(0), "";
        /// How long after one scan of all stored batches' checksums the next begins.
        scrub_interval: Duration = "log.scrub.interval.ms", Long(1), "604800000";
        /// How long after the start the first such scan begins.
        scrub_delay: Duration = "log.scrub.initial.delay.ms", Long(0), "60000";
        /// How fast it reads.
        scrub_bytes_per_second: u64 = "log.scrub.bytes.per.second", Long(1 << 16), "16777216";
        /// How often retention is applied. The first check is one interval after the start.
        retention_check_interval: Duration = "log.retention.check.interval.ms", Long(1), "300000";
        /// How often recovery points move up, which bounds what a start after a crash has to scan.
        checkpoint_interval: Duration = "log.flush.offset.checkpoint.interval.ms", int(0), "60000";
        /// Whether compaction runs.
        cleaner_enabled: bool = "log.cleaner.enable", Bool, "true";
        /// How long compaction rests when no log is due.
        cleaner_backoff: Duration = "log.cleaner.backoff.ms", Long(0), "15000";
        /// The most memory for keys in one pass of compaction, at 27 bytes per key. Never more than an eighth of the memory limit.
        cleaner_memory_bytes: usize = "log.cleaner.dedupe.buffer.size", Long(1024), "134217728";
        /// How long a partition remembers a producer after its last batch's timestamp.
        producer_expiration_ms: i64 = "producer.id.expiration.ms", int(1), "86400000";
        /// How often producers are checked for expiry.
        producer_expiration_interval: Duration = "producer.id.expiration.check.interval.ms", int(1), "600000";
        /// The size of the metadata log at which it is replaced by a snapshot.
        metadata_snapshot_bytes: u64 = "metadata.log.max.record.bytes.between.snapshots", Long(1), "20971520";

        /// How long an empty classic group waits for more members before its first assignment. In a cluster, 3000.
        initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms", int(0), "0";
        /// The shortest session that a classic member may ask for.
        min_session_timeout: Duration = "group.min.session.timeout.ms", int(0), "6000";
        /// The longest session that a classic member may ask for.
        max_session_timeout: Duration = "group.max.session.timeout.ms", int(0), "1800000";
        /// The most members of a classic group.
        group_max_size: usize = "group.max.size", int(1), "2147483647";
        /// The most members of a consumer-protocol group.
        consumer_group_max_size: usize = "group.consumer.max.size", int(1), "2147483647";
        /// The assignors that consumer-protocol members may name. The first is the default.
        assignors: Vec<String> = "group.consumer.assignors", List(&["uniform", "range"]), "uniform,range";
        /// Which way a live group may move between the classic and the consumer protocol.
        migration_policy: MigrationPolicy = "group.consumer.migration.policy",
            Choice(&["bidirectional", "upgrade", "downgrade", "disabled"]), "bidirectional";
        /// The lower bound of a group's `consumer.assignment.interval.ms`.
        min_assignment_interval: Duration = "group.consumer.min.assignment.interval.ms", int(0), "0";
        /// The upper bound of a group's `consumer.assignment.interval.ms`.
        max_assignment_interval: Duration = "group.consumer.max.assignment.interval.ms", int(0), "15000";
        /// The lower bound of a group's `consumer.heartbeat.interval.ms`.
        min_heartbeat_interval: Duration = "group.consumer.min.heartbeat.interval.ms", int(1), "5000";
        /// The upper bound of a group's `consumer.heartbeat.interval.ms`.
        max_heartbeat_interval: Duration = "group.consumer.max.heartbeat.interval.ms", int(1), "15000";
        /// The lower bound of a group's `consumer.session.timeout.ms`.
        consumer_min_session_timeout: Duration = "group.consumer.min.session.timeout.ms", int(1), "45000";
        /// The upper bound of a group's `consumer.session.timeout.ms`.
        consumer_max_session_timeout: Duration = "group.consumer.max.session.timeout.ms", int(1), "60000";
        /// The longest metadata beside a committed offset.
        offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", int(0), "4096";
        /// How long a coordinator's answer waits for a commit, before the client is told to ask again.
        commit_timeout: Duration = "offsets.commit.timeout.ms", int(1), "5000";
        /// How long offsets stay once no member subscribes to their topic.
        offsets_retention_minutes: i64 = "offsets.retention.minutes", int(1), "10080";
        /// How often offsets are checked for expiry.
        offsets_retention_interval: Duration = "offsets.retention.check.interval.ms", Long(1), "600000";
        /// The partitions of `__consumer_offsets`, when it is created.
        offsets_partitions: i32 = "offsets.topic.num.partitions", Int(1, 10_000), "50";
        /// The replicas of `__consumer_offsets`. Unset, it is the number of brokers, up to 3.
        offsets_replication_factor: Option<i16> = "offsets.topic.replication.factor", Short(1), "";
        /// The segment size of `__consumer_offsets`, when it is created.
        offsets_segment_bytes: u64 = "offsets.topic.segment.bytes", int(1 << 20), "104857600";

        /// The longest timeout that a transactional producer may ask for.
        transaction_max_timeout_ms: i32 = "transaction.max.timeout.ms", int(1), "900000";
        /// How long an idle transactional id is kept.
        transactional_id_expiration_ms: i64 = "transactional.id.expiration.ms", int(1), "604800000";
        /// How often transactional ids are checked for expiry.
        transactional_id_expiration_interval: Duration = "transaction.remove.expired.transaction.cleanup.interval.ms",
            int(1), "3600000";
        /// Whether a write from a version 1 transaction is checked with its coordinator.
        verify_transactions: bool = "transaction.partition.verification.enable", Bool, "true";
        /// The partitions of `__transaction_state`, when it is created.
        transaction_partitions: i32 = "transaction.state.log.num.partitions", Int(1, 10_000), "50";
        /// The replicas of `__transaction_state`. Unset, it is the number of brokers, up to 3.
        transaction_replication_factor: Option<i16> = "transaction.state.log.replication.factor", Short(1), "";
        /// The `min.insync.replicas` of `__transaction_state`, when it is created.
        transaction_min_in_sync: Option<usize> = "transaction.state.log.min.isr", int(1), "";
        /// The segment size of `__transaction_state`, when it is created.
        transaction_segment_bytes: u64 = "transaction.state.log.segment.bytes", int(1 << 20), "104857600";
    }
    others {
        /// The bytes a second that this broker sends to throttled replicas that are not in sync.
        "leader.replication.throttled.rate", Long(0), "";
        /// The bytes a second that this broker fetches for its throttled replicas that are not in sync.
        "follower.replication.throttled.rate", Long(0), "";
        /// `log.retention.ms` in minutes, if that is unset.
        "log.retention.minutes", int(-1), "";
        /// `log.retention.ms` in hours, if neither it nor the minutes are set.
        "log.retention.hours", int(-1), "168";
        /// `log.roll.ms` in hours, if that is unset.
        "log.roll.hours", int(1), "168";
        /// `log.roll.jitter.ms` in hours, if that is unset.
        "log.roll.jitter.hours", int(0), "0";
    }
}

/// Settings in milliseconds that have no default of their own, and their coarser spellings by rank.
const COARSER: &[(&str, &[(&str, i64)])] = &[
    ("log.retention.ms", &[("log.retention.minutes", 60_000), ("log.retention.hours", 3_600_000)]),
    ("log.roll.ms", &[("log.roll.hours", 3_600_000)]),
    ("log.roll.jitter.ms", &[("log.roll.jitter.hours", 3_600_000)]),
    ("log.flush.interval.ms", &[]),
];

/// Every name that can give a broker setting's value, by rank, each with its unit.
pub(super) fn spellings(name: &'static str) -> Vec<(&'static str, i64)> {
    let family =
        COARSER.iter().find(|(finest, coarser)| *finest == name || coarser.iter().any(|(n, _)| *n == name));
    family.map_or(vec![(name, 1)], |(finest, coarser)| [&[(*finest, 1)], *coarser].concat())
}

impl BrokerConfig {
    /// The broker's own settings, and those that topics and groups fall back on, by name.
    pub fn all_settings() -> &'static [Setting] {
        static ALL: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let fallbacks = TopicConfig::SETTINGS.iter().chain(GroupConfig::SETTINGS).filter_map(|setting| {
                let mut fallback = *setting;
                fallback.name = fallback.fallback.take()?;
                fallback.default =
                    setting.default.filter(|_| COARSER.iter().all(|(name, _)| *name != fallback.name));
                Some(fallback)
            });
            let own = BrokerConfig::SETTINGS.iter().chain(SecuritySettings::SETTINGS);
            let mut all: Vec<_> = own.copied().chain(fallbacks).collect();
            all.sort_by_key(|setting| setting.name);
            all
        });
        &ALL
    }

    pub fn any_setting(name: &str) -> Option<&'static Setting> {
        let all = Self::all_settings();
        all.binary_search_by_key(&name, |setting| setting.name).ok().map(|index| &all[index])
    }

    /// Only the defaults for topics and the replication throttles can change while the broker runs.
    pub fn is_dynamic(name: &str) -> bool {
        [Side::Leader, Side::Follower].iter().any(|side| side.rate_setting() == name)
            || TopicConfig::SETTINGS.iter().any(|setting| setting.fallback == Some(name))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MigrationPolicy {
    pub upgrade: bool,
    pub downgrade: bool,
}

impl Typed for MigrationPolicy {
    fn parse(text: &str) -> Option<Self> {
        let both = text == "bidirectional";
        Some(Self { upgrade: both || text == "upgrade", downgrade: both || text == "downgrade" })
    }
}
