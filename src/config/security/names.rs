//! Recognises the names of security settings, and parses per-listener names.

use super::{SaslMechanism, SecuritySettings};
use crate::config::{BrokerConfig, Setting, unsupported};

const PREFIX: &str = "listener.name.";
/// The prefixes of security settings' names.
const SECURITY_PREFIXES: [&str; 10] = [
    "allow.everyone",
    "authorizer.",
    "delegation.token.",
    "listener.",
    "principal.",
    "sasl.",
    "security.",
    "ssl.",
    "super.",
    "tls.",
];

/// For each setting that names a Java class, the Kafka classes that are accepted because ottla has their
/// behaviour built in.
const BUILT_IN_CLASSES: &[(&str, &[&str])] = &[
    ("principal.builder.class", &["DefaultKafkaPrincipalBuilder"]),
    (
        "sasl.server.callback.handler.class",
        &["OAuthBearerValidatorCallbackHandler", "PlainServerCallbackHandler"],
    ),
    ("sasl.oauthbearer.jwt.validator.class", &["BrokerJwtValidator", "DefaultJwtValidator"]),
];

/// What a given setting name stands for, once any listener prefix has been parsed.
pub enum ParsedName {
    /// A known setting, with the normalised name under which its value is stored.
    Setting(String, &'static Setting),
    /// A Kafka setting that has no effect in ottla.
    Ignored,
}

/// Why a name with a listener's prefix cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum PrefixError {
    /// The listener or the setting does not exist. Kafka ignores such a name.
    #[error("{0}")]
    Unknown(String),
    /// The setting exists, and ottla cannot do what it asks for.
    #[error("{0}")]
    NotHonoured(&'static str),
}

/// Whether a name has the prefix of a security setting, or is within three edits of such a setting's name.
pub fn is_about_security(name: &str) -> bool {
    let is_family = |name: &str| SECURITY_PREFIXES.iter().any(|family| name.starts_with(family));
    let name = comparable(&name[..name.floor_char_boundary(100)]);
    let mut known =
        BrokerConfig::all_settings().iter().filter(|it| is_family(it.name) || it.name.contains("reauth"));
    is_family(&name) || known.any(|setting| strsim::levenshtein(&name, setting.name) <= 3)
}

/// Checks the class that a setting in `BUILT_IN_CLASSES` names. Returns `None` for any other setting.
pub fn check_class(name: &str, value: &str) -> Option<Result<(), &'static str>> {
    let (_, classes) = BUILT_IN_CLASSES.iter().find(|(known, _)| *known == name)?;
    let class = value.strip_prefix("org.apache.kafka.").and_then(|class| class.rsplit('.').next());
    let is_known = value.is_empty() || class.is_some_and(|class| classes.contains(&class));
    Some(if is_known { Ok(()) } else { Err("Java classes cannot be run") })
}

/// Returns the normalised name of a per-listener setting: `listener.name.LISTENER.[MECHANISM.]NAME` in lower
/// case.
pub fn prefixed(listener: &str, mechanism: Option<SaslMechanism>, name: &str) -> String {
    let mechanism = mechanism.map(|it| format!("{}.", it.name())).unwrap_or_default();
    format!("{PREFIX}{listener}.{mechanism}{name}").to_ascii_lowercase()
}

/// Returns a name in a form for comparison. `_`, `-` and `.` are easily confused in an environment variable,
/// so they count as the same character.
pub(super) fn comparable(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], ".")
}

/// Whether two names are spellings of the same per-listener setting.
pub fn is_same_prefixed(a: &str, b: &str) -> bool {
    a.starts_with(PREFIX) && comparable(a) == comparable(b)
}

/// Parses `listener.name.LISTENER.[MECHANISM.]NAME`. Returns `None` if the name lacks that prefix, and an
/// error if the listener or the setting is unknown.
pub fn read_prefixed(
    name: &str,
    value: &str,
    listeners: &[String],
) -> Option<Result<ParsedName, PrefixError>> {
    let name = comparable(name.strip_prefix(PREFIX)?);
    let mechanisms = SaslMechanism::ALL.map(Some).into_iter().chain([None]);
    let scopes = listeners.iter().flat_map(|listener| mechanisms.clone().map(move |it| (listener, it)));
    let mut readings = scopes.filter_map(|(listener, mechanism)| {
        let rest = name.strip_prefix(&comparable(&prefixed(listener, mechanism, "")[PREFIX.len()..]))?;
        match SecuritySettings::SETTINGS.iter().find(|setting| setting.name == rest) {
            Some(_) if mechanism.is_some() && rest.starts_with("ssl.") => None,
            Some(_) if mechanism.is_some() && rest == "sasl.enabled.mechanisms" => None,
            Some(setting) => Some(Ok(ParsedName::Setting(prefixed(listener, mechanism, rest), setting))),
            None if unsupported::is_ignored(rest) => Some(
                unsupported::check_honoured(rest, value)
                    .map(|()| ParsedName::Ignored)
                    .map_err(PrefixError::NotHonoured),
            ),
            None => None,
        }
    });
    let unknown = || {
        format!(
            "a listener's own settings are for TLS, SASL and connection limits, and the listeners are {}",
            listeners.join(", ")
        )
    };
    Some(readings.next().unwrap_or_else(|| Err(PrefixError::Unknown(unknown()))))
}
