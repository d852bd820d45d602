//! Kafka's settings that are not ours: those that mean nothing here, and those that promise
//! something which we would not deliver.

/// A name that ends in a dot stands for all that begin with it.
const MEANINGLESS: &str = "\
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms \
    allow.everyone.if.no.acl.found alter.config.policy.class.name \
    alter.log.dirs.replication.quota.window.num alter.log.dirs.replication.quota.window.size.seconds \
    authorizer.class.name background.threads broker.id.generation.enable client.quota.callback.class \
    config.providers config.providers. confluent. connection.failed.authentication.delay.ms \
    connections.max.reauth.ms \
    controlled.shutdown.max.retries controlled.shutdown.retry.backoff.ms \
    controller.quorum.append.linger.ms controller.quorum.election.backoff.max.ms \
    controller.quorum.fetch.max.bytes controller.quorum.fetch.snapshot.max.bytes \
    controller.quorum.fetch.timeout.ms controller.quorum.request.timeout.ms \
    controller.quorum.retry.backoff.ms controller.quota.window.num controller.quota.window.size.seconds \
    controller.socket.timeout.ms cordoned.log.dirs create.topic.policy.class.name delegation.token. \
    delete.records.purgatory.purge.interval.requests early.start.listeners errors.deadletterqueue. \
    fetch.purgatory.purge.interval.requests follower.fetch.last.tiered.offset.enable \
    group.coordinator.append.linger.ms group.coordinator.background.threads \
    group.coordinator.cached.buffer.max.bytes group.coordinator.rebalance.protocols \
    group.coordinator.threads group.share. group.streams. initial.broker.registration.timeout.ms \
    inter.broker.protocol.version kafka.metrics.polling.interval.secs kafka.metrics.reporters \
    leader.imbalance.per.broker.percentage listener.name. log.cleaner.io.buffer.load.factor \
    log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second log.cleaner.threads \
    log.dir.failure.timeout.ms log.flush.scheduler.interval.ms \
    log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms log.message.format.version \
    max.connection.creation.rate max.connections.per.ip max.connections.per.ip.overrides metadata.log.dir \
    metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes metadata.log.segment.ms \
    metadata.max.idle.interval.ms metadata.max.retention.bytes metadata.max.retention.ms metric.reporters \
    metrics.num.samples metrics.recording.level metrics.sample.window.ms num.io.threads \
    num.network.threads num.recovery.threads.per.data.dir num.replica.alter.log.dirs.threads \
    num.replica.fetchers offsets.commit.required.acks offsets.load.buffer.size \
    offsets.topic.compression.codec principal.builder.class producer.purgatory.purge.interval.requests \
    queued.max.request.bytes queued.max.requests quota.window.num quota.window.size.seconds remote. \
    replica.fetch.min.bytes replica.high.watermark.checkpoint.interval.ms replica.selector.class \
    replica.socket.receive.buffer.bytes replica.socket.timeout.ms replication.quota.window.num \
    replication.quota.window.size.seconds request.timeout.ms reserved.broker.max.id sasl. \
    security.inter.broker.protocol security.providers share. socket.connection.setup.timeout.max.ms \
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes \
    socket.send.buffer.bytes ssl. super.users telemetry.max.bytes \
    transaction.abort.timed.out.transaction.cleanup.interval.ms transaction.state.log.load.buffer.size \
    transaction.two.phase.commit.enable zookeeper.";

pub(super) fn is_meaningless(name: &str) -> bool {
    MEANINGLESS
        .split_whitespace()
        .any(|known| known == name || (known.ends_with('.') && name.starts_with(known)))
}

/// Refuses a setting that would leave data less safe or less guarded than its owner believes.
pub(super) fn check_honoured(name: &str, value: &str) -> Result<(), &'static str> {
    match name {
        "authorizer.class.name" if !value.is_empty() => Err("this release has no access control"),
        "create.topic.policy.class.name" | "alter.config.policy.class.name" if !value.is_empty() => {
            Err("Java policy classes cannot be run")
        }
        "security.inter.broker.protocol" if !value.eq_ignore_ascii_case("PLAINTEXT") => {
            Err("this release has only PLAINTEXT")
        }
        "ssl.client.auth" if !value.eq_ignore_ascii_case("none") => Err("this release has no TLS"),
        "remote.log.storage.system.enable" if value.eq_ignore_ascii_case("true") => {
            Err("there is no tiered storage")
        }
        _ => Ok(()),
    }
}
