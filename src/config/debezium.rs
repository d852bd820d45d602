//! Translates the variables of Debezium's Kafka image, which have no prefix. They count only in a container,
//! and only for settings that nothing else sets.

use std::collections::BTreeMap;

use super::setting::RawSetting;

/// Returns the settings that the variables imply. `setting` returns a value that is given in another way.
pub(super) fn settings<'a>(
    environment: &BTreeMap<String, String>,
    setting: impl Fn(&str) -> Option<&'a str>,
) -> Vec<RawSetting> {
    let get = |name: &str| environment.get(name).map(|value| value.trim()).filter(|value| !value.is_empty());
    let mut settings = Vec::new();
    let mut imply = |name: &str, value: &str, variable: &str| {
        let origin = format!("the variable {variable}");
        settings.push(RawSetting { name: name.into(), value: value.into(), origin });
    };
    // Other programs use these names too, and so an id that is not a number is not meant for the broker.
    for variable in ["NODE_ID", "BROKER_ID"] {
        get(variable).filter(|id| id.parse::<u32>().is_ok()).inspect(|id| imply("node.id", id, variable));
    }
    get("CREATE_TOPICS").inspect(|topics| imply("create.topics", topics, "CREATE_TOPICS"));
    let role = get("NODE_ROLE");
    if let Some(role @ ("broker" | "controller")) = role {
        imply("process.roles", role, "NODE_ROLE");
    }
    if role.is_some() {
        imply("listener.security.protocol.map", "CONTROLLER:PLAINTEXT", "NODE_ROLE");
    }
    if let Some(host) = get("ADVERTISED_HOST_NAME").filter(|_| role != Some("controller"))
        && setting("advertised.listeners").is_none()
    {
        let port = get("ADVERTISED_PORT").unwrap_or("9092");
        imply("advertised.listeners", &format!("PLAINTEXT://{host}:{port}"), "ADVERTISED_HOST_NAME");
        // The advertised port is the one on the host, so the listener does not follow it.
        let has_voters = setting("controller.quorum.voters").is_some() && role != Some("broker");
        let listeners = if has_voters { "PLAINTEXT://:9092,CONTROLLER://:9093" } else { "PLAINTEXT://:9092" };
        imply("listeners", listeners, "ADVERTISED_HOST_NAME");
    }
    settings
}
