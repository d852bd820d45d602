//! Maps environment variables to settings, in the spellings of ottla and of the container images from Apache,
//! Confluent and Bitnami.

/// The prefixes of variables that give settings. A later prefix overrides an earlier one.
const PREFIXES: [&str; 3] = ["KAFKA_", "KAFKA_CFG_", "OTTLA_"];

/// The `KAFKA_` variables, without that prefix, that are meant for the JVM, its logging or an image's own
/// scripts. A name that ends in an underscore stands for all names that begin with it.
const NOT_SETTINGS: &str = "\
    BASE_DIR BROKER CERTS_DIR CLIENT_ CONF_DIR CONF_FILE DAEMON_ DATA DATA_DIR DEBUG ENABLE_KRAFT EXTRA_FLAGS \
    HOME INITIAL_CONTROLLERS INITIAL_CONTROLLERS_FILE INITSCRIPTS_DIR JMX_ KRAFT_BOOTSTRAP_SCRAM_USERS LOG4J_ \
    MOUNTED_CONF_DIR REST_ SKIP_KRAFT_STORAGE_INIT TOOLS_ VERSION VOLUME_DIR";

/// A variable that gives a setting.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Variable {
    /// Of two variables for one setting, the one with the higher rank wins.
    pub rank: usize,
    pub setting: String,
    /// Whether Kafka's images copy the variable into a properties file, so that its value has that file's
    /// escapes.
    pub has_escapes: bool,
}

/// Returns the setting that a variable gives, or `None` if the variable is not meant for the broker's
/// settings. An empty variable counts as unset.
pub(super) fn interpret(name: &str, value: &str) -> Option<Variable> {
    // `ssl.endpoint.identification.algorithm` is the exception: its empty value switches the host name check
    // off.
    if value.trim().is_empty() && !name.ends_with("_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM") {
        return None;
    }
    if matches!(name, "CLUSTER_ID" | "KAFKA_KRAFT_CLUSTER_ID") {
        return Some(Variable { rank: 0, setting: "cluster.id".into(), has_escapes: false });
    }
    let mut prefixes = PREFIXES.iter().enumerate().rev();
    let (rank, rest) = prefixes.find_map(|(rank, prefix)| Some((rank + 1, name.strip_prefix(prefix)?)))?;
    if is_from_kubernetes(name, value) || (rank == 1 && is_for_the_image(rest)) {
        return None;
    }
    let words = rest.to_ascii_lowercase().replace("___", "-");
    let setting = words.split("__").map(|part| part.replace('_', ".")).collect::<Vec<_>>().join("_");
    Some(Variable { rank, setting, has_escapes: name.starts_with("KAFKA_") })
}

fn is_for_the_image(name: &str) -> bool {
    let is_listed = |known: &str| known == name || (known.ends_with('_') && name.starts_with(known));
    name.ends_with("_OPTS") || name.ends_with("_COMMAND") || NOT_SETTINGS.split_whitespace().any(is_listed)
}

/// Whether Kubernetes added this variable. It adds several for each service in the pod's namespace, so a
/// service named `kafka` gives variables such as `KAFKA_PORT`.
fn is_from_kubernetes(name: &str, value: &str) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || name.split("_PORT_").skip(1).any(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        || (name.ends_with("_PORT") && value.contains("://"))
}
