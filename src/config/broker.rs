//! Defines the broker settings. The broker settings that give defaults for topics and groups are defined in
//! the topic and group tables.

use std::sync::LazyLock;
use std::time::Duration;

use super::setting::ConfigType::{Bool, Choice, Int, List, Long, Password, Short, Text};
use super::setting::{Setting, Typed, int, settings};
use super::{
    DynamicEffect, DynamicSetting, GroupConfig, RemoteConfig, Secret, SecuritySettings, TopicConfig,
};
use crate::types::NodeId;

/// The SASL mechanisms with which a node can authenticate to another node.
const NODE_MECHANISMS: &[&str] = &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
/// The accepted values of `authorizer.class.name`. The second is the ZooKeeper-era class, and means the same
/// here.
const AUTHORIZERS: &[&str] =
    &["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];

settings! {
    /// The settings that a broker started with.
    BrokerConfig {
        /// This node's id, which must be unique in its cluster. `broker.id` is another name for this setting.
        node_id: NodeId = "node.id", int(0), "1";
        /// The directories for the replicas, usually one for each disk. `log.dir` is another name for this
        /// setting.
        log_dirs: Vec<String> = "log.dirs", List(&[]), "./ottla-data";
        /// The node's own directory, for its identity and its metadata log. It counts only for a new node with
        /// several `log.dirs`, and the default is the first of those.
        metadata_log_dir: Option<String> = "metadata.log.dir", Text, "";
        /// The addresses on which this node accepts Kafka connections, each as `NAME://host:port`. An empty
        /// host means all interfaces, and port 0 means any free port.
        listeners: Vec<String> = "listeners", List(&[]), "PLAINTEXT://127.0.0.1:9092";
        /// The addresses that clients are told to connect to, each as `NAME://host:port`. A listener with no
        /// entry advertises its own address, or, if it listens on all interfaces, the address that the client
        /// connected to.
        advertised_listeners: Vec<String> = "advertised.listeners", List(&[]), "";
        /// The security protocol of each listener, as `NAME:PROTOCOL`. The protocols are `PLAINTEXT`, `SSL`,
        /// `SASL_PLAINTEXT` and `SASL_SSL`.
        listener_protocols: Vec<String> = "listener.security.protocol.map", List(&[]), "";
        /// The names of the listeners on which controllers accept connections from other nodes. This node
        /// connects to controllers on the first. A single node needs none.
        controller_listener_names: Vec<String> = "controller.listener.names", List(&[]), "";
        /// The HTTP address that serves `/metrics`, `/healthz` and `/readyz`. If it is unset and the default
        /// port is taken, the node takes a free port and logs it.
        http_listen: String = "http.listen", Text, "127.0.0.1:9404";
        /// This broker's rack. The replicas of a new partition are spread over different racks.
        rack: Option<String> = "broker.rack", Text, "";
        /// The least severe level of log messages that is printed.
        log_level: String = "logging.level", Choice(&["error", "warn", "info", "debug"]), "info";
        /// The format of log messages. With `json`, each line is one JSON object.
        log_format: String = "logging.format", Choice(&["text", "json"]), "text";
        /// Whether the log has an audit line for each administrative change, failed login and denial. They
        /// are printed whatever `logging.level` is.
        log_audit: bool = "logging.audit.enable", Bool, "true";
        /// Whether the defaults for [containers](deployment.md) apply. ottla's container image sets this to
        /// `true`.
        in_container: bool = "in.container", Bool, "false";
        /// The cluster id that clients see. It is fixed when the cluster first forms, and is random if unset.
        /// A node refuses to run if its cluster has a different id.
        cluster_id: Option<String> = "cluster.id", Text, "";

        /// This node's roles. A `broker` stores partitions and serves clients. A `controller` takes part in
        /// the metadata quorum. A node can be both.
        roles: Vec<String> = "process.roles", List(&["broker", "controller"]), "broker,controller";
        /// The controllers, each as `id@host:port`. A new cluster forms only once all of them are running.
        voters: Vec<String> = "controller.quorum.voters", List(&[]), "";
        /// The controllers to contact, each as `host:port`. It is used only if `controller.quorum.voters` is
        /// not set.
        bootstrap_servers: Vec<String> = "controller.quorum.bootstrap.servers", List(&[]), "";
        /// Whether a controller adds itself to the quorum's voters when it starts. A controller that is
        /// listed in `controller.quorum.voters` always does.
        auto_join: bool = "controller.quorum.auto.join.enable", Bool, "false";
        /// How long the voters wait without hearing from the active controller before they elect another. A
        /// random extra of up to a fifth is added.
        election_timeout: Duration = "controller.quorum.election.timeout.ms", int(100), "1000";
        /// The name of the listener that brokers use to reach each other. If unset, it is the listener named
        /// `PLAINTEXT`, or else the first one.
        inter_broker_listener: Option<String> = "inter.broker.listener.name", Text, "";
        /// Another way to choose the inter-broker listener, if that listener is named after its security
        /// protocol. It cannot be set together with `inter.broker.listener.name`.
        inter_broker_protocol: Option<String> = "security.inter.broker.protocol",
            Choice(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"]), "";
        /// How often a broker sends a heartbeat to the active controller. Unless this is set, the broker also
        /// sends a keep-alive every 250 ms.
        heartbeat_interval: Duration = "broker.heartbeat.interval.ms", int(1), "2000";
        /// How long the controller waits for a broker's heartbeat before it fences the broker and elects
        /// other leaders for its partitions. A broker whose port refuses connections is fenced at once.
        /// Unless this is set on the broker or on the active controller, a broker is also fenced after 2 s
        /// without a keep-alive, or after 4.5 times `broker.heartbeat.interval.ms` if that is set and is
        /// longer.
        session_timeout: Duration = "broker.session.timeout.ms", int(1), "9000";
        /// Whether a broker has the leadership of its partitions moved to other replicas before it stops.
        controlled_shutdown: bool = "controlled.shutdown.enable", Bool, "true";
        /// Whether the controller periodically moves each partition's leadership back to its preferred
        /// replica, which is the first in its list of replicas.
        balance_leaders: bool = "auto.leader.rebalance.enable", Bool, "true";
        /// How soon leadership goes back to a preferred replica that has rejoined the ISR, if
        /// `auto.leader.rebalance.enable` is `true`. Kafka's default is 300.
        balance_interval_seconds: u64 = "leader.imbalance.check.interval.seconds", int(1), "5";
        /// How long a follower may go without catching up with its leader before it is removed from the
        /// in-sync replicas (ISR). From cluster level 2 on, unless this is set, a follower that holds up a
        /// write for 2 s without any progress is removed too.
        replica_lag_time: Duration = "replica.lag.time.max.ms", int(1), "30000";
        /// How long a follower's fetch waits at the leader when there are no new records. It is also the
        /// longest that a follower goes without hearing of a new high watermark.
        replica_fetch_wait: Duration = "replica.fetch.wait.max.ms", int(1), "500";
        /// The longest that a follower waits before it fetches a partition again after an error. The wait
        /// starts at 10 ms and doubles with each error in a row.
        replica_fetch_backoff: Duration = "replica.fetch.backoff.ms", int(0), "1000";
        /// The most bytes that a follower fetches from one partition in one request. A first batch that is
        /// larger is still returned.
        replica_fetch_max_bytes: i32 = "replica.fetch.max.bytes", int(0), "1048576";
        /// The most bytes that a follower fetches in one request, over all partitions. A first batch that is
        /// larger is still returned.
        replica_fetch_response_max_bytes: i32 = "replica.fetch.response.max.bytes", int(0), "10485760";
        /// Set this to `org.apache.kafka.common.replica.RackAwareReplicaSelector` on every broker, and a
        /// consumer reads from a replica whose `broker.rack` is its `client.rack`. If it is unset, or is
        /// `org.apache.kafka.common.replica.LeaderSelector`, a leader sends no consumer to a follower.
        replica_selector: Option<String> = "replica.selector.class", Text, "";

        /// Whether a topic is created automatically when a client requests its metadata and it does not
        /// exist.
        auto_create_topics: bool = "auto.create.topics.enable", Bool, "true";
        /// The topics to create at startup if they do not exist, each as
        /// `name[:partitions[:replicas[:cleanup.policy]]]`.
        create_topics: Vec<String> = "create.topics", List(&[]), "";
        /// Whether topics can be deleted.
        delete_topics: bool = "delete.topic.enable", Bool, "true";
        /// The number of partitions of a topic that is created without specifying one.
        num_partitions: i32 = "num.partitions", Int(1, 10_000), "1";
        /// The replication factor of a topic that is created without specifying one. If unset, it is the
        /// number of brokers, up to 3.
        default_replication_factor: Option<i16> = "default.replication.factor", Short(1), "";
        /// The most partitions in one DescribeTopicPartitions response.
        describe_partitions_limit: usize = "max.request.partition.size.limit", int(1), "2000";

        /// The SASL mechanism with which this node authenticates to other brokers. If unset, it is the first
        /// enabled mechanism whose login module has a `username` and a `password`.
        inter_broker_mechanism: Option<String> = "sasl.mechanism.inter.broker.protocol", Choice(NODE_MECHANISMS), "";
        /// The SASL mechanism with which this node authenticates to controllers. If unset, it is chosen in
        /// the same way as `sasl.mechanism.inter.broker.protocol`.
        controller_mechanism: Option<String> = "sasl.mechanism.controller.protocol",
            Choice(NODE_MECHANISMS), "";
        /// Set this to `org.apache.kafka.metadata.authorizer.StandardAuthorizer` to enforce ACLs. If unset,
        /// no ACLs are checked.
        authorizer: Option<String> = "authorizer.class.name", Choice(AUTHORIZERS), "";
        /// The principals that bypass all ACLs and may also act as nodes of the cluster, as `User:a;User:b`.
        super_users: Option<String> = "super.users", Text, "";
        /// Whether every user may access a resource that has no ACL. With `false`, only super users may.
        allow_without_acl: bool = "allow.everyone.if.no.acl.found", Bool, "false";
        /// The number of quota windows, which sets how large a burst may be. A client that has been idle may
        /// use its quota for this many windows, less one, at once without being throttled.
        quota_windows: u32 = "quota.window.num", Int(1, 10_000), "11";
        /// The length of one quota window. See `quota.window.num`.
        quota_window_seconds: u64 = "quota.window.size.seconds", Int(1, 86_400), "1";
        /// As `quota.window.num`, for `controller_mutation_rate`.
        mutation_quota_windows: u32 = "controller.quota.window.num", int(1), "11";
        /// As `quota.window.size.seconds`, for `controller_mutation_rate`.
        mutation_quota_window_seconds: u64 = "controller.quota.window.size.seconds", int(1), "1";
        /// The key from which the passwords of delegation tokens are derived. It must be the same on every
        /// node, and changing it voids all tokens. If it is unset, there are no delegation tokens.
        token_secret: Option<Secret> = "delegation.token.secret.key", Password, "";
        /// How long a delegation token lasts after its creation or a renewal.
        token_expiry_ms: i64 = "delegation.token.expiry.time.ms", Long(1), "86400000";
        /// How long a delegation token can be kept alive by renewals.
        token_max_lifetime_ms: i64 = "delegation.token.max.lifetime.ms", Long(1), "604800000";
        /// How often expired delegation tokens are removed from the metadata.
        token_check_interval: Duration = "delegation.token.expiry.check.interval.ms", Long(1), "3600000";
        /// The largest push of a client's metrics, before and after decompression.
        telemetry_max_bytes: usize = "telemetry.max.bytes", int(1), "1048576";
        /// The most series of clients' metrics that this broker keeps for `/metrics`. Further ones are dropped.
        max_telemetry_series: usize = "max.telemetry.series", int(0), "10000";
        /// How long the broker delays its response when SASL authentication fails.
        failed_authentication_delay: Duration = "connection.failed.authentication.delay.ms", int(0), "100";
        /// How long a new connection may take to complete its TLS handshake and SASL authentication before it
        /// is closed.
        authentication_timeout: Duration = "connection.login.timeout.ms", int(1), "10000";
        /// The largest request that a client may send before it has authenticated with SASL.
        sasl_max_receive_bytes: usize = "sasl.server.max.receive.size", int(1), "524288";

        /// How long a connection may be idle before the broker closes it. A negative value means no limit.
        connections_max_idle_ms: i64 = "connections.max.idle.ms", Long(i64::MIN), "600000";
        /// Whether this node applies dynamic connection limits and dynamic TLS and SASL settings. If such a
        /// setting has locked you out, start the node with `false`, and delete the setting.
        applies_listener_settings: bool = "dynamic.listener.settings.enable", Bool, "true";
        /// The most memory for requests in progress and unsent responses, over all connections. If unset, it
        /// is a quarter of the container's or machine's memory, up to 256 MiB.
        queued_bytes: Option<i64> = "queued.max.request.bytes", Long(-1), "";
        /// The most partitions in the cluster, not counting those of internal topics. The value on the active
        /// controller applies.
        max_partitions: usize = "max.partitions", int(1), "200000";
        /// The most partitions that one request may create. The value on the active controller applies.
        max_new_partitions: usize = "max.new.partitions", int(1), "10000";
        /// The most groups that this broker coordinates.
        max_groups: usize = "max.groups", int(1), "100000";
        /// The most members in all the groups that this broker coordinates, taken together.
        max_members: usize = "max.group.members", int(1), "100000";
        /// The most memory for the metadata, subscriptions and assignments of the members of all groups that
        /// this broker coordinates.
        max_member_bytes: usize = "max.group.member.bytes", Long(1), "134217728";
        /// The most memory for the committed offsets of all groups that this broker coordinates. Each offset
        /// counts as 160 bytes plus the length of its group id and its metadata.
        max_offset_bytes: usize = "max.group.offset.bytes", Long(1), "134217728";
        /// The most memory that compiling a client's regular expression may take.
        max_regex_bytes: usize = "max.regex.bytes", Long(1 << 16), "8388608";
        /// The most bytes that ACLs, SCRAM credentials, quotas and dynamic settings may take in the cluster's
        /// metadata.
        max_metadata_bytes: usize = "max.metadata.bytes", Long(1), "33554432";
        /// The most memory for the transactional ids that this broker coordinates and for their open
        /// transactions. A fixed 200 bytes for each id is not counted. New ids are refused once half of this
        /// is in use.
        max_transaction_bytes: usize = "max.transaction.bytes", Long(1), "134217728";
        /// The most transactional ids that this broker coordinates.
        max_transactional_ids: usize = "max.transactional.ids", int(1), "1000000";
        /// The most idempotent or transactional producers whose state this broker keeps. A producer counts
        /// once for each partition that it writes to.
        max_producer_ids: usize = "max.producer.ids", int(1), "2000000";
        /// The largest request that a client may send, in bytes. A larger one closes the connection.
        request_max_bytes: usize = "socket.request.max.bytes", int(1), "104857600";
        /// The most memory that one request may take once decoded. Each array element counts as 256 bytes,
        /// and each string as three times its length. A request over the limit closes the connection.
        request_max_decoded_bytes: usize = "request.max.decoded.bytes", Long(1 << 16), "134217728";
        /// The largest size that one compressed batch may have after decompression.
        max_decompressed_bytes: usize = "message.max.decompressed.bytes", int(1), "268435456";
        /// The most bytes of records in one Fetch response. A first batch that is larger is still returned.
        fetch_max_bytes: usize = "fetch.max.bytes", int(1024), "57671680";
        /// The most incremental fetch sessions that this broker keeps. A client that gets no session still
        /// works, with full Fetch requests and responses.
        fetch_session_slots: usize = "max.incremental.fetch.session.cache.slots", int(0), "1000";
        /// The most memory for incremental fetch sessions. Each partition in a session counts as 128 bytes
        /// plus the length of its topic's name.
        fetch_session_bytes: usize = "max.incremental.fetch.session.cache.bytes", Long(0), "33554432";

        /// The most segment and index files that are kept open. At most a quarter of the process's limit on
        /// open files is used for them.
        max_open_files: usize = "log.max.open.files", int(1), "10000";
        /// Produce requests are refused while the disk has less free space than this. If unset, it is 5% of
        /// the disk, but at least 8 MiB and at most 1 GiB.
        disk_reserve_bytes: Option<u64> = "log.disk.reserve.bytes", Long(0), "";
        /// The size of the file `ballast`, which the node shrinks when another program has filled the disk.
        /// If unset, it is an eighth of the reserve, but at least 4 MiB and at most 32 MiB. Only a broker for
        /// tests should do without it.
        ballast_bytes: Option<u64> = "log.disk.ballast.bytes", Long(0), "";
        /// About the most disk space that the journal takes, through which partitions share their syncs. If
        /// unset, it is 1/64 of the disk, but at most 256 MiB. With 0, each partition is synced by itself.
        journal_bytes: Option<u64> = "log.journal.bytes", Long(0), "";
        /// The pause between two scrubs. A scrub is a background scan that verifies the checksum of every
        /// stored batch.
        scrub_interval: Duration = "log.scrub.interval.ms", Long(1), "604800000";
        /// How long after startup the first scrub begins.
        scrub_delay: Duration = "log.scrub.initial.delay.ms", Long(0), "60000";
        /// How many bytes a second a scrub reads.
        scrub_bytes_per_second: u64 = "log.scrub.bytes.per.second", Long(1 << 16), "16777216";
        /// How long a replica that a disk error has taken offline waits before its log is opened again. The
        /// wait doubles with each failure, up to 64 times this value.
        reopen_backoff: Duration = "log.reopen.backoff.ms", int(1), "5000";
        /// How often segments that are past their retention limits are deleted. The first check is one
        /// interval after startup.
        retention_check_interval: Duration = "log.retention.check.interval.ms", Long(1), "300000";
        /// How often each partition's recovery point is advanced. After a crash, the broker has to scan only
        /// the part of each log that follows its recovery point.
        checkpoint_interval: Duration = "log.flush.offset.checkpoint.interval.ms", int(0), "60000";
        /// Whether log compaction runs on this broker.
        cleaner_enabled: bool = "log.cleaner.enable", Bool, "true";
        /// How long the log cleaner waits before it looks again for partitions that need compaction.
        cleaner_backoff: Duration = "log.cleaner.backoff.ms", Long(0), "15000";
        /// The most memory for keys in one pass of compaction, at 27 bytes per key. At most an eighth of the
        /// container's or machine's memory is used.
        cleaner_memory_bytes: usize = "log.cleaner.dedupe.buffer.size", Long(1024), "134217728";
        /// How long a partition keeps a producer's state, counted from the timestamp of that producer's last
        /// batch.
        producer_expiration_ms: i64 = "producer.id.expiration.ms", int(1), "86400000";
        /// How often the state of expired producers is removed.
        producer_expiration_interval: Duration = "producer.id.expiration.check.interval.ms", int(1), "600000";
        /// How many bytes are written to the metadata log before they are replaced by a snapshot. Records
        /// count with their size before compression.
        metadata_snapshot_bytes: u64 = "metadata.log.max.record.bytes.between.snapshots", Long(1), "20971520";

        /// How long the first rebalance of an empty classic group waits for more members to join. The default
        /// is 3000 if the settings name other nodes.
        initial_rebalance_delay: Duration = "group.initial.rebalance.delay.ms", int(0), "0";
        /// The shortest session timeout that a member of a classic group may request.
        min_session_timeout: Duration = "group.min.session.timeout.ms", int(0), "6000";
        /// The longest session timeout that a member of a classic group may request.
        max_session_timeout: Duration = "group.max.session.timeout.ms", int(0), "1800000";
        /// The most members of a classic group.
        group_max_size: usize = "group.max.size", int(1), "2147483647";
        /// The most members of a consumer-protocol group.
        consumer_group_max_size: usize = "group.consumer.max.size", int(1), "2147483647";
        /// The server-side assignors that members of a consumer-protocol group may choose. The first is the
        /// default. Kafka's class names for these two work as well.
        assignors: Vec<String> = "group.consumer.assignors", List(&["uniform", "range"]), "uniform,range";
        /// Whether a group with members may convert from the classic protocol to the consumer protocol
        /// (`upgrade`), the other way (`downgrade`), both ways (`bidirectional`) or not at all (`disabled`).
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
        /// The most members that one share group may have.
        share_group_max_size: usize = "group.share.max.size", Int(1, 1000), "200";
        /// The most share sessions on this broker. Each member of a share group has one on each broker that it
        /// fetches from.
        max_share_sessions: usize = "group.share.max.share.sessions", int(1), "2000";
        /// The most memory for share sessions and records in flight on this broker. At the limit, a session
        /// gets no further partitions, and a share group no new records until it has finished others.
        max_share_bytes: usize = "max.share.bytes", Long(1), "134217728";
        /// The lower bound of a group's `share.assignment.interval.ms`.
        share_min_assignment_interval: Duration = "group.share.min.assignment.interval.ms", int(0), "0";
        /// The upper bound of a group's `share.assignment.interval.ms`.
        share_max_assignment_interval: Duration = "group.share.max.assignment.interval.ms", int(0), "15000";
        /// The lower bound of a group's `share.heartbeat.interval.ms`.
        share_min_heartbeat_interval: Duration = "group.share.min.heartbeat.interval.ms", int(1), "5000";
        /// The upper bound of a group's `share.heartbeat.interval.ms`.
        share_max_heartbeat_interval: Duration = "group.share.max.heartbeat.interval.ms", int(1), "15000";
        /// The lower bound of a group's `share.session.timeout.ms`.
        share_min_session_timeout: Duration = "group.share.min.session.timeout.ms", int(1), "45000";
        /// The upper bound of a group's `share.session.timeout.ms`.
        share_max_session_timeout: Duration = "group.share.max.session.timeout.ms", int(1), "60000";
        /// The lower bound of a group's `share.record.lock.duration.ms`.
        min_record_lock_duration: Duration = "group.share.min.record.lock.duration.ms", Int(1000, 30_000), "15000";
        /// The upper bound of a group's `share.record.lock.duration.ms`.
        max_record_lock_duration: Duration = "group.share.max.record.lock.duration.ms",
            Int(30_000, 3_600_000), "60000";
        /// The lower bound of a group's `share.delivery.count.limit`.
        min_delivery_count_limit: i32 = "group.share.min.delivery.count.limit", Int(2, 5), "2";
        /// The upper bound of a group's `share.delivery.count.limit`.
        max_delivery_count_limit: i32 = "group.share.max.delivery.count.limit", Int(5, 25), "10";
        /// The lower bound of a group's `share.partition.max.record.locks`.
        min_record_locks: i64 = "group.share.min.partition.max.record.locks", Int(100, 2000), "100";
        /// The upper bound of a group's `share.partition.max.record.locks`.
        max_record_locks: i64 = "group.share.max.partition.max.record.locks", Int(2000, 10_000), "4000";
        /// What the name of a dead-letter topic must begin with. It may be empty.
        dead_letter_prefix: String = "errors.deadletterqueue.topic.name.prefix", Text, "dlq.";
        /// Whether a share group's dead-letter topic is created when its first dead letter is due.
        creates_dead_letter_topics: bool = "errors.deadletterqueue.auto.create.topics.enable", Bool, "false";
        /// The most members that one streams group may have.
        streams_group_max_size: usize = "group.streams.max.size", int(1), "2147483647";
        /// The upper bound of a group's `streams.num.standby.replicas`.
        max_standby_replicas: usize = "group.streams.max.standby.replicas", int(0), "2";
        /// The lower bound of a group's `streams.assignment.interval.ms`.
        streams_min_assignment_interval: Duration = "group.streams.min.assignment.interval.ms", int(0), "0";
        /// The upper bound of a group's `streams.assignment.interval.ms`.
        streams_max_assignment_interval: Duration = "group.streams.max.assignment.interval.ms", int(0), "15000";
        /// The lower bound of a group's `streams.heartbeat.interval.ms`.
        streams_min_heartbeat_interval: Duration = "group.streams.min.heartbeat.interval.ms", int(1), "5000";
        /// The upper bound of a group's `streams.heartbeat.interval.ms`.
        streams_max_heartbeat_interval: Duration = "group.streams.max.heartbeat.interval.ms", int(1), "15000";
        /// The lower bound of a group's `streams.session.timeout.ms`.
        streams_min_session_timeout: Duration = "group.streams.min.session.timeout.ms", int(1), "45000";
        /// The upper bound of a group's `streams.session.timeout.ms`.
        streams_max_session_timeout: Duration = "group.streams.max.session.timeout.ms", int(1), "60000";
        /// The longest metadata string that a client may commit with an offset, in bytes.
        offset_metadata_max_bytes: usize = "offset.metadata.max.bytes", int(0), "4096";
        /// How long a group or transaction coordinator waits for its write to be committed. After that, the
        /// client gets an error that it can retry.
        commit_timeout: Duration = "offsets.commit.timeout.ms", int(1), "5000";
        /// How long a group's committed offsets are kept once no member of the group subscribes to their
        /// topic.
        offsets_retention_minutes: i64 = "offsets.retention.minutes", int(1), "10080";
        /// How often expired committed offsets are removed.
        offsets_retention_interval: Duration = "offsets.retention.check.interval.ms", Long(1), "600000";
        /// The number of partitions that `__consumer_offsets` is created with.
        offsets_partitions: i32 = "offsets.topic.num.partitions", Int(1, 10_000), "50";
        /// The replication factor of `__consumer_offsets`. If unset, it is the number of brokers, up to 3.
        offsets_replication_factor: Option<i16> = "offsets.topic.replication.factor", Short(1), "";
        /// The `segment.bytes` that `__consumer_offsets` is created with.
        offsets_segment_bytes: u64 = "offsets.topic.segment.bytes", int(1 << 20), "104857600";

        /// The longest `transaction.timeout.ms` that a producer may request.
        transaction_max_timeout_ms: i32 = "transaction.max.timeout.ms", int(1), "900000";
        /// How long the coordinator keeps a transactional id that is not being used.
        transactional_id_expiration_ms: i64 = "transactional.id.expiration.ms", int(1), "604800000";
        /// How often expired transactional ids are removed.
        transactional_id_expiration_interval: Duration =
            "transaction.remove.expired.transaction.cleanup.interval.ms",
            int(1), "3600000";
        /// The number of partitions that `__transaction_state` is created with.
        transaction_partitions: i32 = "transaction.state.log.num.partitions", Int(1, 10_000), "50";
        /// The replication factor of `__transaction_state`. If unset, it is the number of brokers, up to 3.
        transaction_replication_factor: Option<i16> = "transaction.state.log.replication.factor",
            Short(1), "";
        /// The `min.insync.replicas` that `__transaction_state` is created with. If unset, it is the same as
        /// for any other topic.
        transaction_min_isr: Option<usize> = "transaction.state.log.min.isr", int(1), "";
        /// The `segment.bytes` that `__transaction_state` is created with.
        transaction_segment_bytes: u64 = "transaction.state.log.segment.bytes", int(1 << 20), "104857600";
    }
    others {
        /// The most connections that may be open at once. The process's limit on open files may lower this.
        /// With the prefix `listener.name.NAME.`, it is a further limit on that listener.
        "max.connections", int(1), "2147483647";
        /// The most new connections that are accepted in a second. Further ones wait, and 0 counts as 1. With
        /// the prefix `listener.name.NAME.`, it is a further limit on that listener.
        "max.connection.creation.rate", int(0), "2147483647";
        /// The most connections that may be open at once from one IP address.
        "max.connections.per.ip", int(0), "2147483647";
        /// The limits that replace `max.connections.per.ip` for particular IP addresses or host names, each
        /// as `host:count`.
        "max.connections.per.ip.overrides", List(&[]), "";
        /// Whether a partition's leader checks with the transaction coordinator that the partition has been
        /// added to the transaction, before it accepts a transactional write (KIP-890). It applies to
        /// producers that use version 1 of the transaction protocol.
        "transaction.partition.verification.enable", Bool, "true";
        /// The most bytes a second that this broker, as a leader, sends to followers that are not in sync. It
        /// applies to the replicas in a topic's `leader.replication.throttled.replicas`.
        "leader.replication.throttled.rate", Long(0), "";
        /// The most bytes a second that this broker, as a follower, fetches for replicas that are not in
        /// sync. It applies to the replicas in a topic's `follower.replication.throttled.replicas`.
        "follower.replication.throttled.rate", Long(0), "";
        /// The most bytes a second that a broker sends, and the most that it receives, for replicas that a
        /// reassignment is adding. `--throttle` sets it as a dynamic default for all brokers, and the
        /// controller deletes that default when the last reassignment ends.
        "reassignment.throttled.rate", Long(1), "";
        /// The ids of the nodes that are to lead no partition that another replica can lead. It is only a
        /// dynamic default for all brokers, which `ottla cluster drain` and `ottla cluster resume` change.
        "drained.nodes", List(&[]), "";
        /// The ids of the nodes that the controller is emptying and then removes from the cluster. It is only
        /// a dynamic default for all brokers, which `ottla cluster remove` changes.
        "removing.nodes", List(&[]), "";
        /// Whether the controller balances the cluster when a broker joins, and replaces the replicas of a
        /// broker that stays down. Give it the same value on every node.
        "auto.balance.enable", Bool, "false";
        /// How long a broker must be down before `auto.balance.enable` replaces its replicas.
        "auto.balance.dead.broker.timeout.ms", Long(1), "900000";
        /// The `reassignment.throttled.rate` of the moves that `auto.balance.enable` starts.
        "auto.balance.throttled.rate", Long(1), "50000000";
        /// The entries of `log.dirs` that get no new replicas, or `*` for all. The replicas that they have stay.
        "cordoned.log.dirs", List(&[]), "";
        /// The most bytes a second that a broker copies when it moves replicas between its `log.dirs`.
        "replica.alter.log.dirs.io.max.bytes.per.second", Long(0), "9223372036854775807";
        /// The default retention time in minutes. It is used only if `log.retention.ms` is not set.
        "log.retention.minutes", int(-1), "";
        /// The default retention time in hours. It is used only if neither `log.retention.ms` nor
        /// `log.retention.minutes` is set.
        "log.retention.hours", int(-1), "168";
        /// The default for `segment.ms`, in hours. It is used only if `log.roll.ms` is not set.
        "log.roll.hours", int(1), "168";
        /// The default for `segment.jitter.ms`, in hours. It is used only if `log.roll.jitter.ms` is not set.
        "log.roll.jitter.hours", int(0), "0";
    }
}

/// The broker settings in milliseconds that have no default of their own. Each is listed with its synonyms in
/// coarser units, in order of precedence, and the milliseconds in each unit.
const UNIT_SYNONYMS: &[(&str, &[(&str, i64)])] = &[
    ("log.retention.ms", &[("log.retention.minutes", 60_000), ("log.retention.hours", 3_600_000)]),
    ("log.roll.ms", &[("log.roll.hours", 3_600_000)]),
    ("log.roll.jitter.ms", &[("log.roll.jitter.hours", 3_600_000)]),
    ("log.flush.interval.ms", &[]),
];

/// Returns every name that can give this broker setting its value, in order of precedence. Each comes with
/// the factor that converts its unit to the finest one.
pub(super) fn unit_synonyms(name: &'static str) -> Vec<(&'static str, i64)> {
    let family = UNIT_SYNONYMS
        .iter()
        .find(|(finest, coarser)| *finest == name || coarser.iter().any(|(n, _)| *n == name));
    family.map_or(vec![(name, 1)], |(finest, coarser)| [&[(*finest, 1)], *coarser].concat())
}

impl BrokerConfig {
    /// `delegation.token.secret.key`, or `None` if delegation tokens are off.
    pub fn token_key(&self) -> Option<&Secret> {
        self.token_secret.as_ref().filter(|secret| !secret.0.is_empty())
    }

    /// Returns every broker setting, sorted by name. That includes the security settings and the defaults for
    /// topics and groups.
    pub fn all_settings() -> &'static [Setting] {
        static ALL: LazyLock<Vec<Setting>> = LazyLock::new(|| {
            let fallbacks = TopicConfig::SETTINGS.iter().chain(GroupConfig::SETTINGS).filter_map(|setting| {
                let mut fallback = *setting;
                fallback.name = fallback.fallback.take()?;
                fallback.default =
                    setting.default.filter(|_| UNIT_SYNONYMS.iter().all(|(name, _)| *name != fallback.name));
                Some(fallback)
            });
            let own =
                BrokerConfig::SETTINGS.iter().chain(SecuritySettings::SETTINGS).chain(RemoteConfig::SETTINGS);
            let mut all: Vec<_> = own.copied().chain(fallbacks).collect();
            all.sort_by_key(|setting| setting.name);
            all
        });
        &ALL
    }

    pub fn find_setting(name: &str) -> Option<&'static Setting> {
        let all = Self::all_settings();
        all.binary_search_by_key(&name, |setting| setting.name).ok().map(|index| &all[index])
    }

    /// Whether a dynamic value of this setting takes effect on any broker, whatever files and listeners that
    /// broker has.
    pub fn is_dynamic(name: &str) -> bool {
        let effect = DynamicSetting::find_known(name).map(|found| found.effect);
        matches!(effect, Some(DynamicEffect::Other | DynamicEffect::ConnectionLimits))
    }
}

/// The parsed `group.consumer.migration.policy`. An upgrade converts a classic group to the consumer
/// protocol, and a downgrade converts it back.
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
