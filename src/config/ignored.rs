//! Gives the types of the settings that Kafka lets change on a running broker, and that have no meaning in
//! ottla. Such a setting is checked, stored and described, so that Kafka's tools and scripts work. It changes
//! nothing.

use super::Setting;
use super::dynamic::Scope;
use super::setting::ConfigType::{self, Bool, Double, List, Long, Short, Text, Unknown};
use super::setting::int;

const HELP: &str = "This Kafka setting has no meaning in ottla, and is ignored.";

/// The definition of any setting whose type is not known. Its value may be a secret, so it is never shown.
pub(super) static UNKNOWN: Setting =
    Setting::new("the value", Unknown, "", "ottla does not know this setting, and ignores it.");

static ANYWHERE: &[Setting] = &[
    row("background.threads", int(1)),
    row("group.consumer.assignor.offload.enable", Bool),
    row("group.coordinator.cached.buffer.max.bytes", int(524_288)),
    row("group.share.assignor.offload.enable", Bool),
    row("group.streams.assignor.offload.enable", Bool),
    row("log.cleaner.io.buffer.load.factor", Double),
    row("log.cleaner.io.buffer.size", int(0)),
    row("log.cleaner.io.max.bytes.per.second", Double),
    row("log.cleaner.threads", int(0)),
    row("metric.reporters", List(&[])),
    row("num.io.threads", int(1)),
    row("num.network.threads", int(1)),
    row("num.recovery.threads.per.data.dir", int(1)),
    row("num.replica.fetchers", int(1)),
    row("remote.log.manager.expiration.thread.pool.size", int(1)),
    row("remote.log.manager.follower.thread.pool.size", int(1)),
    row("share.coordinator.cached.buffer.max.bytes", int(524_288)),
];

static FOR_ONE_BROKER: &[Setting] = &[
    row("principal.builder.class", Text),
    row("sasl.kerberos.kinit.cmd", Text),
    row("sasl.kerberos.min.time.before.relogin", Long(i64::MIN)),
    row("sasl.kerberos.principal.to.local.rules", List(&[])),
    row("sasl.kerberos.service.name", Text),
    row("sasl.kerberos.ticket.renew.jitter", Double),
    row("sasl.kerberos.ticket.renew.window.factor", Double),
    row("sasl.login.refresh.buffer.seconds", Short(0)),
    row("sasl.login.refresh.min.period.seconds", Short(0)),
    row("sasl.login.refresh.window.factor", Double),
    row("sasl.login.refresh.window.jitter", Double),
    row("ssl.engine.factory.class", Text),
    row("ssl.keymanager.algorithm", Text),
    row("ssl.provider", Text),
    row("ssl.secure.random.implementation", Text),
    row("ssl.trustmanager.algorithm", Text),
];

const fn row(name: &'static str, kind: ConfigType) -> Setting {
    Setting::new(name, kind, "", HELP)
}

/// Returns one of these settings, and where it may be set.
pub(super) fn find(name: &str) -> Option<(&'static Setting, Scope)> {
    let find_in = |table: &'static [Setting], scope: Scope| {
        table.iter().find(|setting| setting.name == name).map(|setting| (setting, scope))
    };
    find_in(ANYWHERE, Scope::Anywhere).or_else(|| find_in(FOR_ONE_BROKER, Scope::OneBroker))
}
