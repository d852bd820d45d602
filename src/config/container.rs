//! The defaults that differ in a container, where they follow the images of Apache, Confluent and Bitnami.

use std::path::{Path, PathBuf};

use super::{Address, BrokerConfig, Values};
use crate::platform::sys;

/// Where those images look for a mounted file, by rank.
const MOUNTED_FILES: [&str; 6] = [
    "/mnt/shared/config/server.properties",
    "/bitnami/kafka/config/server.properties",
    "/opt/bitnami/kafka/config/server.properties",
    "/opt/kafka/config/server.properties",
    "/etc/kafka/server.properties",
    "/etc/kafka/kafka.properties",
];

const BITNAMI_DATA: &str = "/bitnami/kafka/data";

/// The image has these directories, so that a new volume there is writable. Only a mount shows that they are meant.
fn is_bitnami_mounted() -> bool {
    let holds_data =
        |mount: &PathBuf| mount.starts_with("/bitnami") && Path::new(BITNAMI_DATA).starts_with(mount);
    sys::mount_points().iter().any(holds_data)
}

pub(super) fn mounted_file() -> Option<PathBuf> {
    MOUNTED_FILES.iter().map(PathBuf::from).find(|path| path.exists())
}

/// Gives a value to each of these settings that has none.
pub(super) fn add_defaults(values: &mut Values, config: &BrokerConfig) {
    let data = if is_bitnami_mounted() { BITNAMI_DATA } else { "/var/lib/kafka/data" };
    let defaults = [
        ("log.dirs", data.into()),
        ("http.listen", ":9404".into()),
        ("listeners", listeners(config).join(",")),
    ];
    for (name, value) in defaults {
        values.entry(name.into()).or_insert(value);
    }
}

/// Each advertised listener, and the controller's, on all interfaces.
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
