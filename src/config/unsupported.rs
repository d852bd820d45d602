//! Lists the Kafka settings that ottla does not implement. Those that make no difference here are ignored.
//! Those that promise something which ottla would not deliver stop the start.

/// The Kafka settings that are accepted and ignored. A name that ends in a dot stands for all names that
/// begin with it.
const IGNORED: &str = "\
    add.partitions.to.txn.retry.backoff.max.ms add.partitions.to.txn.retry.backoff.ms \
    alter.config.policy.class.name alter.log.dirs.replication.quota.window.num \
    alter.log.dirs.replication.quota.window.size.seconds background.threads broker.id.generation.enable \
    client.quota.callback.class confluent. controlled.shutdown.max.retries \
    controlled.shutdown.retry.backoff.ms controller.performance. controller.quorum.append.linger.ms \
    controller.quorum.election.backoff.max.ms controller.quorum.fetch.max.bytes \
    controller.quorum.fetch.snapshot.max.bytes controller.quorum.fetch.timeout.ms \
    controller.quorum.request.timeout.ms controller.quorum.retry.backoff.ms controller.socket.timeout.ms \
    create.topic.policy.class.name delete.records.purgatory.purge.interval.requests \
    early.start.listeners fetch.purgatory.purge.interval.requests \
    group.consumer.assignor.offload.enable group.consumer.regex.refresh.interval.ms \
    group.coordinator.append.linger.ms group.coordinator.background.threads \
    group.coordinator.cached.buffer.max.bytes group.coordinator.rebalance.protocols \
    group.coordinator.threads group.share.assignor.offload.enable group.share.assignors \
    group.share.dlq.manager.class.name group.share.enable group.share.initialize.retry.interval.ms \
    group.share.max.groups group.share.persister.class.name group.streams.acceptable.recovery.lag \
    group.streams.assignor.offload.enable group.streams.assignors group.streams.max.warmup.replicas \
    group.streams.min.task.offset.interval.ms group.streams.num.warmup.replicas \
    group.streams.task.offset.interval.ms group.streams.topology.description.plugin.class \
    initial.broker.registration.timeout.ms inter.broker.protocol.version internal.metadata. \
    kafka.metrics.polling.interval.secs kafka.metrics.reporters leader.imbalance.per.broker.percentage \
    log.cleaner.io.buffer.load.factor log.cleaner.io.buffer.size log.cleaner.io.max.bytes.per.second \
    log.cleaner.threads log.dir.failure.timeout.ms log.flush.scheduler.interval.ms \
    log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms log.message.format.version \
    metadata.log.max.snapshot.interval.ms metadata.log.segment.bytes \
    metadata.log.segment.ms metadata.max.idle.interval.ms metadata.max.retention.bytes \
    metadata.max.retention.ms metric.reporters metrics.num.samples metrics.recording.level \
    metrics.sample.window.ms num.io.threads num.network.threads num.recovery.threads.per.data.dir \
    num.replica.alter.log.dirs.threads num.replica.fetchers offsets.commit.required.acks \
    offsets.load.buffer.size offsets.topic.compression.codec principal.builder.class \
    producer.purgatory.purge.interval.requests queued.max.requests remote.list. \
    remote.fetch. remote.log. rlmm.config. rsm.config. \
    replica.fetch.min.bytes \
    replica.high.watermark.checkpoint.interval.ms replica.socket.receive.buffer.bytes \
    replica.socket.timeout.ms replication.quota.window.num replication.quota.window.size.seconds \
    request.timeout.ms reserved.broker.max.id sasl.client.callback.handler.class sasl.kerberos. sasl.login. \
    sasl.mechanism sasl.oauthbearer.assertion. sasl.oauthbearer.client.credentials. \
    sasl.oauthbearer.jwks.endpoint.retry. sasl.oauthbearer.jwt.retriever.class \
    sasl.oauthbearer.jwt.validator.class sasl.oauthbearer.scope sasl.oauthbearer.scope.claim.name \
    sasl.oauthbearer.token.endpoint.url sasl.server.callback.handler.class security.protocol \
    security.providers server.max.startup.time.ms share. socket.connection.setup.timeout.max.ms \
    socket.connection.setup.timeout.ms socket.listen.backlog.size socket.receive.buffer.bytes \
    socket.send.buffer.bytes ssl.allow.dn.changes ssl.allow.san.changes ssl.engine.factory.class \
    ssl.keymanager.algorithm ssl.provider ssl.secure.random.implementation ssl.trustmanager.algorithm \
    transaction.abort.timed.out.transaction.cleanup.interval.ms transaction.state.log.load.buffer.size \
    transaction.two.phase.commit.enable unclean.leader.election.interval.ms unstable. zookeeper.";

pub(super) fn is_ignored(name: &str) -> bool {
    IGNORED.split_whitespace().any(|known| known == name || (known.ends_with('.') && name.starts_with(known)))
}

/// Fails for a setting that, if ignored, would leave the data less durable or less protected than the
/// operator believes.
pub(super) fn check_honoured(name: &str, value: &str) -> Result<(), &'static str> {
    if let Some(checked) = super::security::names::check_class(name, value) {
        return checked;
    }
    match name {
        _ if value.is_empty() => Ok(()),
        "create.topic.policy.class.name" | "alter.config.policy.class.name" => {
            Err("Java policy classes cannot be run")
        }
        "client.quota.callback.class"
        | "security.providers"
        | "ssl.engine.factory.class"
        | "ssl.provider" => Err("Java classes cannot be run"),
        // `security.protocol` is a client setting. An operator who sets it believes that it secures the broker.
        "security.protocol" if !value.eq_ignore_ascii_case("PLAINTEXT") => {
            Err("a listener's protocol is set in listener.security.protocol.map")
        }
        _ => Ok(()),
    }
}
