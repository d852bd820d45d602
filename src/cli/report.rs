//! What the program prints about a node: the startup banner, and the report of `ottla config check`.
//!
//! A value that came from a config provider is shown as its reference, because it may be a secret.

use std::path::Path;

use crate::config::{Address, Config, Listener};
use crate::node::Node;

/// Returns the advertised address and the security protocol that follow a listener's address, where it has
/// them.
fn listener_details(listener: &Listener) -> String {
    let is_secured = listener.protocol.has_tls() || listener.protocol.has_sasl();
    let advertised =
        listener.advertised.as_ref().map(|it| format!(", advertised as {it}")).unwrap_or_default();
    if is_secured { format!("{advertised}, with {}", listener.protocol) } else { advertised }
}

/// Returns the text that is printed once the node is ready.
pub(super) fn banner(node: &Node, config: &Config) -> String {
    let mut text = format!("ottla {} is ready\n", env!("CARGO_PKG_VERSION"));
    for (listener, address) in config.listeners.iter().zip(&node.addresses) {
        text += &format!("  Kafka:      {address}{}\n", listener_details(listener));
    }
    for (listener, address) in config.cluster.controller_listeners().zip(&node.controller_addresses) {
        text += &format!(
            "  Controller: {address}{}\n",
            listener_details(&Listener { advertised: None, ..listener.clone() })
        );
    }
    text += &format!(
        "  Metrics:    http://{}/metrics\n  Data:       {}\n  Durability: {}\n",
        node.http_address,
        display_data_dir(&node.data_path, config),
        node.default_durability().name()
    );
    text.extend(other_log_dirs(config).iter().map(|dir| format!("  More data:  {dir}\n")));
    if config.broker.in_container {
        // The lines that Testcontainers' modules wait for.
        text += &format!(
            "For tools that wait for Kafka's log: [KafkaServer id={}] started, Kafka Server started, \
             Transitioning from RECOVERY to RUNNING\n",
            config.broker.node_id
        );
    }
    let text = config.references.hide_in(&text);
    match &*config.broker.log_format {
        "json" => format!("{}\n", serde_json::json!({ "level": "INFO", "message": text })),
        _ => text,
    }
}

/// Returns the report of `ottla config check`. `file` is the settings file that was read.
pub(super) fn config_report(config: &Config, file: Option<&Path>) -> String {
    let bound = |address: &Address| match &*address.host {
        "" => format!("0.0.0.0:{}", address.port),
        _ => address.to_string(),
    };
    let mut lines =
        vec![("Node", format!("{}, as {}", config.broker.node_id, config.broker.roles.join(" and ")))];
    lines.extend(file.map(|path| ("File", path.display().to_string())));
    let labelled = config.listeners.iter().map(|it| ("Kafka", it));
    for (label, it) in labelled.chain(config.cluster.controller_listeners().map(|it| ("Controller", it))) {
        lines.push((
            label,
            format!("{}://{}{}", it.name.escape_debug(), bound(&it.bind), listener_details(it)),
        ));
    }
    let controllers: Vec<_> = config.cluster.bootstrap_controllers.iter().map(ToString::to_string).collect();
    lines.push((
        "Quorum",
        if controllers.is_empty() { "this node alone".into() } else { controllers.join(", ") },
    ));
    lines.push(("Metrics", format!("http://{}/metrics", bound(&config.http))));
    let data = std::path::absolute(&config.data_dir).unwrap_or_else(|_| config.data_dir.clone());
    lines.push(("Data", display_data_dir(&data, config)));
    lines.extend(other_log_dirs(config).into_iter().map(|dir| ("More data", dir)));
    lines.extend(
        config
            .remote
            .url
            .iter()
            .filter(|_| config.has_store())
            .map(|url| ("Store", format!("{url}, which works"))),
    );
    lines.extend(config.declared_topics.iter().map(|topic| ("Topic", topic.name.to_string())));
    lines.extend(config.ignored.iter().map(|name| ("Ignored", name.clone())));
    lines.extend(config.warnings.iter().map(|warning| ("Warning", warning.clone())));
    let line = |(label, value)| format!("  {:<12}{value}\n", format!("{label}:"));
    format!(
        "The settings are valid\n{}",
        config.references.hide_in(&lines.into_iter().map(line).collect::<String>())
    )
}

/// The node's further directories, unless `log.dirs` uses a config provider.
fn other_log_dirs(config: &Config) -> Vec<String> {
    let dirs = config.other_log_dirs().into_iter().filter(|_| config.references.given("log.dirs").is_none());
    dirs.map(|dir| std::path::absolute(&dir).unwrap_or(dir).display().to_string()).collect()
}

/// Returns the data directory for display: as the user wrote it if `log.dirs` uses a config provider, and
/// otherwise `path`.
fn display_data_dir(path: &Path, config: &Config) -> String {
    config.references.given("log.dirs").map_or_else(|| path.display().to_string(), str::to_owned)
}
