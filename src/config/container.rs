//! Supplies the defaults that differ in a container: the data directory and the listeners.
//! They follow the Kafka images of Apache, Confluent and Bitnami, so that a deployment written for those
//! images works unchanged.

use std::path::{Path, PathBuf};

use super::{Address, BrokerConfig, ConfigValues, split_list};
use crate::platform::sys;

/// The default of `http.listen` in a container.
pub const CONTAINER_HTTP_ADDRESS: &str = ":9404";

const USUAL_DATA: &str = "/var/lib/kafka/data";
const BITNAMI_DATA: &str = "/bitnami/kafka/data";
/// Where other images, and Kafka's sample settings, keep their data.
const OTHER_DATA: [&str; 5] = [
    "/tmp/kafka-logs",
    "/tmp/kraft-combined-logs",
    "/tmp/kraft-broker-logs",
    "/tmp/kraft-controller-logs",
    "/kafka/data",
];

/// Returns the data directory, which is `configured` if `log.dirs` is set. Warns about each volume that looks
/// meant for data but would get none.
///
/// ottla's image contains all the candidate directories, so that a new volume on any of them is writable. So
/// only a mount, and not a directory's existence, shows which one the operator means.
fn choose_data_dir(
    configured: Option<&str>,
    mounts: &[PathBuf],
    usual_has_data: bool,
    warnings: &mut Vec<String>,
) -> String {
    let is_mounted = |path: &str| mounts.iter().any(|mount| mount == Path::new(path));
    let holds_bitnami =
        |mount: &PathBuf| mount.starts_with("/bitnami") && Path::new(BITNAMI_DATA).starts_with(mount);
    let others: Vec<_> = OTHER_DATA.into_iter().filter(|path| is_mounted(path)).collect();
    let chosen = match (configured, others.first()) {
        (Some(configured), _) => configured,
        _ if mounts.iter().any(holds_bitnami) => BITNAMI_DATA,
        (None, Some(other)) if !usual_has_data => other,
        _ => USUAL_DATA,
    };
    let why = if configured.is_none() && chosen == USUAL_DATA { ", which has data already" } else { "" };
    for unused in
        others.into_iter().filter(|path| !split_list(chosen).any(|dir| Path::new(dir).starts_with(path)))
    {
        warnings.push(format!(
            "the volume at {unused} is not used, and the records are in {chosen}{why}; mount the volume \
             there, or set log.dirs={unused}"
        ));
    }
    if is_mounted("/var/lib/kafka") && is_mounted(USUAL_DATA) && Path::new(chosen).starts_with(USUAL_DATA) {
        warnings.push(format!(
            "the volume at /var/lib/kafka does not get the records, because another volume at {USUAL_DATA} \
             hides it. Unless you mounted that one, it goes with the container; mount your volume at \
             {USUAL_DATA}"
        ));
    }
    chosen.into()
}

/// Sets the names and protocols of listeners that some images supply, unless they are set already. Those of
/// Debezium and `confluent-local` start from a file that has them.
pub(super) fn add_listener_names(values: &mut ConfigValues, config: &BrokerConfig) {
    let mentions = |wanted: &str| {
        let mut entries = config.listeners.iter().chain(&config.advertised_listeners);
        entries
            .any(|entry| entry.split_once("://").is_some_and(|(name, _)| name.eq_ignore_ascii_case(wanted)))
    };
    let is_controller = config.roles.iter().any(|role| role == "controller");
    let needs_controller_listener = is_controller && (config.voters.len() > 1 || config.roles.len() == 1);
    let is_mapped = config.listener_protocols.iter().any(|entry| entry.starts_with("CONTROLLER:"));
    if mentions("CONTROLLER") || needs_controller_listener || (!is_controller && is_mapped) {
        values.entry("controller.listener.names".into()).or_insert("CONTROLLER".into());
    }
    if mentions("PLAINTEXT_HOST") {
        values.entry("listener.security.protocol.map".into()).or_insert("PLAINTEXT_HOST:PLAINTEXT".into());
    }
}

/// Sets `log.dirs`, `http.listen` and `listeners` to their container defaults, unless they are set already.
pub(super) fn add_defaults(values: &mut ConfigValues, config: &BrokerConfig, warnings: &mut Vec<String>) {
    let usual_has_data = Path::new(USUAL_DATA).join("meta.properties").exists();
    let configured = values.get("log.dirs").map(String::as_str);
    let defaults = [
        ("log.dirs", choose_data_dir(configured, &sys::mount_points(), usual_has_data, warnings)),
        ("http.listen", CONTAINER_HTTP_ADDRESS.into()),
        ("listeners", listeners(config).join(",")),
    ];
    for (name, value) in defaults {
        values.entry(name.into()).or_insert(value);
    }
}

/// Returns the default `listeners`: each advertised listener and the controller listener, bound on all
/// interfaces. A broker that advertises none gets `PLAINTEXT` on port 9092.
fn listeners(config: &BrokerConfig) -> Vec<String> {
    let has_role = |role: &str| config.roles.iter().any(|it| it == role);
    let port = |address: &str| Address::parse(address).ok().map(|address| address.port);
    let advertised = config.advertised_listeners.iter().filter_map(|entry| entry.split_once("://"));
    let mut ports: Vec<_> = advertised.filter_map(|(name, address)| Some((name, port(address)?))).collect();

    let controller = config.controller_listener_names.first();
    let is_controllers = |name: &str| controller.is_some_and(|it| it.eq_ignore_ascii_case(name));
    if has_role("broker") && ports.iter().all(|(name, _)| is_controllers(name)) {
        ports.insert(0, ("PLAINTEXT", 9092));
    }
    let own_entry = format!("{}@", config.node_id);
    let as_voter = config.voters.iter().find_map(|voter| port(voter.strip_prefix(&own_entry)?));
    if has_role("controller") && !ports.iter().any(|(name, _)| is_controllers(name)) {
        ports.extend(controller.map(String::as_str).zip(as_voter));
    }
    ports.into_iter().map(|(name, port)| format!("{name}://:{port}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_volume_that_is_meant_for_data_is_used_or_warned_of() {
        let choose = |configured, mount: &str, usual_has_data| {
            let mut warnings = Vec::new();
            let chosen = choose_data_dir(
                configured,
                &[USUAL_DATA.into(), mount.into()],
                usual_has_data,
                &mut warnings,
            );
            (chosen, warnings.len())
        };
        assert_eq!(choose(None, "/tmp/kafka-logs", false), ("/tmp/kafka-logs".into(), 0));
        assert_eq!(choose(None, "/tmp/kafka-logs", true), (USUAL_DATA.into(), 1));
        assert_eq!(choose(Some("/data"), "/tmp/kafka-logs", false), ("/data".into(), 1));
        assert_eq!(choose(None, "/var/lib/kafka", false), (USUAL_DATA.into(), 1));
        assert_eq!(choose(None, "/bitnami", true), (BITNAMI_DATA.into(), 0));
        assert_eq!(choose(None, "/tmp", false), (USUAL_DATA.into(), 0));
    }
}
