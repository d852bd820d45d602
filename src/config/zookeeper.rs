//! Accepts the settings of a ZooKeeper-era broker. It translates the old address settings, and stops a broker
//! that seems to expect ZooKeeper to connect it to others.

use super::BrokerConfig;

/// The old settings that `listeners` and `advertised.listeners` replaced.
pub(super) const ADDRESS_SETTINGS: [&str; 4] =
    ["host.name", "port", "advertised.host.name", "advertised.port"];

const QUORUM_SETTINGS: &str = "On every broker, set controller.listener.names=CONTROLLER and \
    controller.quorum.voters=1@HOST1:9093,2@HOST2:9093,3@HOST3:9093, with your ids, your hosts and a free \
    port. Give listeners a CONTROLLER beside the others, as in PLAINTEXT://:9092,CONTROLLER://:9093, and \
    write any advertised.host.name and advertised.port as advertised.listeners";

/// A current setting that was derived from ZooKeeper-era settings.
pub(super) struct TranslatedSetting {
    pub name: &'static str,
    pub value: String,
    /// The old setting whose origin is quoted in error messages.
    pub old_name: &'static str,
}

/// Translates the old address settings into `listeners` and `advertised.listeners`. Returns nothing if either
/// of those is set.
pub(super) fn addresses<'a>(
    get: impl Fn(&str) -> Option<&'a str>,
    default_host: &str,
) -> Vec<TranslatedSetting> {
    let first_of = |names: &[&'static str]| names.iter().copied().find(|name| get(name).is_some());
    let listener = |host: &str, port: Option<&str>| format!("PLAINTEXT://{host}:{}", port.unwrap_or("9092"));
    let bound = listener(get("host.name").unwrap_or(default_host), get("port"));
    let advertised = listener(
        get("advertised.host.name").or(get("host.name")).unwrap_or(""),
        get("advertised.port").or(get("port")),
    );
    if get("listeners").or(get("advertised.listeners")).is_some() {
        return Vec::new();
    }
    let settings = [
        first_of(&ADDRESS_SETTINGS).map(|old_name| TranslatedSetting {
            name: "listeners",
            value: bound,
            old_name,
        }),
        first_of(&ADDRESS_SETTINGS[2..]).map(|old_name| TranslatedSetting {
            name: "advertised.listeners",
            value: advertised,
            old_name,
        }),
    ];
    settings.into_iter().flatten().collect()
}

/// Checks a broker that has `zookeeper.connect` but no controller quorum. Brokers that found each other
/// through ZooKeeper must not each become a cluster of their own, so any sign of a cluster is an error. One
/// broker's settings do not always reveal a cluster, so with no sign this still returns a warning.
pub(super) fn check_standalone<'a>(
    config: &BrokerConfig,
    mut given: impl Iterator<Item = (&'a str, &'a str)>,
) -> Result<Option<String>, String> {
    if !config.voters.is_empty() || !config.bootstrap_servers.is_empty() {
        return Ok(None);
    }
    let is_sign = |(name, value): &(&str, &str)| {
        let counts_replicas =
            [".replication.factor", ".min.isr", "insync.replicas"].iter().any(|it| name.ends_with(it));
        (counts_replicas && value.parse().is_ok_and(|count: i64| count > 1))
            || (*name == "zookeeper.connect" && value.contains(','))
    };
    let sign = match (given.find(is_sign), config.node_id.0) {
        (Some((name, value)), _) => format!("{}={}", name.escape_debug(), value.escape_debug()),
        // These ids are usual for a first or only broker. Kafka's generated broker ids begin at 1001.
        (None, 0 | 1 | 1001) => {
            return Ok(Some(format!(
                "ottla does not use ZooKeeper, so this broker runs on its own. Is it one of several? \
                 {QUORUM_SETTINGS}"
            )));
        }
        (None, id) => format!("the id {id}"),
    };
    Err(format!(
        "zookeeper.connect: {sign} suggests a cluster, but ottla does not use ZooKeeper, so each broker \
         would be on its own. {QUORUM_SETTINGS}. If this broker is the only one, remove zookeeper.connect"
    ))
}
