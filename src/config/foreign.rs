//! Kafka's settings that are not ours: those that mean nothing here, and those that promise
//! something which we would not deliver.

use super::{BrokerConfig, Values, split_list};

/// A name that ends in a dot stands for all that begin with it.
const MEANINGLESS: &str = "\
    add.partitions.to.txn. alter.config.policy.class.name alter.log.dirs. authorizer.class.name \
    allow.everyone.if.no.acl.found auto.leader.rebalance.enable background.threads broker.heartbeat.interval.ms \
    broker.id.generation.enable broker.session.timeout.ms client.quota.callback.class config.providers \
    config.providers. connection.failed.authentication.delay.ms connections.max.reauth.ms controlled.shutdown. \
    controller.quorum. controller.quota. controller.socket.timeout.ms cordoned.log.dirs \
    create.topic.policy.class.name delegation.token. delete.records.purgatory. early.start.listeners \
    errors.deadletterqueue. fetch.purgatory. follower.fetch. group.coordinator. group.share. group.streams. \
    initial.broker.registration.timeout.ms inter.broker. kafka.metrics. leader.imbalance. listener.name. \
    log.cleaner.io. log.cleaner.threads log.dir.failure.timeout.ms log.flush.scheduler.interval.ms \
    log.flush.start.offset.checkpoint.interval.ms log.initial.task.delay.ms log.message.format.version \
    max.connection.creation.rate max.connections.per.ip max.connections.per.ip.overrides metadata.log. \
    metadata.max. metric.reporters metrics. num.io.threads num.network.threads num.recovery.threads.per.data.dir \
    num.replica. offsets.commit. offsets.load.buffer.size offsets.topic.compression.codec \
    principal.builder.class producer.purgatory. queued.max. quota.window. remote. replica. replication.quota. \
    request.timeout.ms reserved.broker.max.id sasl. security. share. socket.connection. \
    socket.listen.backlog.size socket.receive.buffer.bytes socket.send.buffer.bytes ssl. super.users \
    telemetry.max.bytes transaction.abort.timed.out.transaction.cleanup.interval.ms \
    transaction.state.log.load.buffer.size transaction.state.log.min.isr transaction.two.phase.commit.enable \
    zookeeper.";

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
        "remote.log.storage.system.enable" if value.eq_ignore_ascii_case("true") => {
            Err("there is no tiered storage")
        }
        _ => Ok(()),
    }
}

/// Refuses settings that describe a cluster, so that several nodes never become several clusters.
pub(super) fn check_single_node(config: &BrokerConfig, values: &Values) -> Result<(), String> {
    let list = |name: &str| values.get(name).map(|list| split_list(list).collect::<Vec<_>>());
    let this_node = format!("{}@", config.node_id);
    let factors = [
        ("default.replication.factor", config.default_replication_factor),
        ("offsets.topic.replication.factor", config.offsets_replication_factor),
        ("transaction.state.log.replication.factor", config.transaction_replication_factor),
    ];
    let remedy = if list("process.roles").is_some_and(|roles| roles.len() != 2) {
        "set process.roles=broker,controller".into()
    } else if list("controller.quorum.voters")
        .unwrap_or_default()
        .iter()
        .any(|voter| !voter.starts_with(&this_node))
    {
        "remove the other nodes from controller.quorum.voters".into()
    } else if list("controller.quorum.bootstrap.servers").is_some_and(|servers| servers.len() > 1) {
        "remove the other nodes from controller.quorum.bootstrap.servers".into()
    } else if let Some((name, _)) = factors.iter().find(|(_, factor)| factor.is_some_and(|factor| factor > 1))
    {
        format!("set {name}=1")
    } else {
        return Ok(());
    };
    Err(format!("this release runs as a single node; {remedy}"))
}
