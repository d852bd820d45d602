//! Which names are about security. A mistake in one could leave the broker open, so none is passed over.

use super::{Mechanism, SecuritySettings};
use crate::config::{BrokerConfig, Setting, foreign};

const PREFIX: &str = "listener.name.";
const FAMILIES: [&str; 10] = [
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

/// The Java classes that may be named, because ottla does what they do.
const CLASSES: &[(&str, &[&str])] = &[
    ("principal.builder.class", &["DefaultKafkaPrincipalBuilder"]),
    (
        "sasl.server.callback.handler.class",
        &["OAuthBearerValidatorCallbackHandler", "PlainServerCallbackHandler"],
    ),
    ("sasl.oauthbearer.jwt.validator.class", &["BrokerJwtValidator", "DefaultJwtValidator"]),
];

/// What a name with a listener's prefix stands for.
pub enum Prefixed {
    /// Under this name, in its usual spelling.
    Setting(String, &'static Setting),
    Ignored,
}

pub fn is_about_security(name: &str) -> bool {
    let is_family = |name: &str| FAMILIES.iter().any(|family| name.starts_with(family));
    let name = plain(&name[..name.floor_char_boundary(100)]);
    let mut known =
        BrokerConfig::all_settings().iter().filter(|it| is_family(it.name) || it.name.contains("reauth"));
    is_family(&name) || known.any(|setting| strsim::levenshtein(&name, setting.name) <= 3)
}

/// `None` unless the setting names a class.
pub fn check_class(name: &str, value: &str) -> Option<Result<(), &'static str>> {
    let (_, classes) = CLASSES.iter().find(|(known, _)| *known == name)?;
    let class = value.strip_prefix("org.apache.kafka.").and_then(|class| class.rsplit('.').next());
    let is_known = value.is_empty() || class.is_some_and(|class| classes.contains(&class));
    Some(if is_known { Ok(()) } else { Err("Java classes cannot be run") })
}

/// The name under which a listener's own value is kept.
pub fn prefixed(listener: &str, mechanism: Option<Mechanism>, name: &str) -> String {
    let mechanism = mechanism.map(|it| format!("{}.", it.name())).unwrap_or_default();
    format!("{PREFIX}{listener}.{mechanism}{name}").to_ascii_lowercase()
}

/// In a variable, `_`, `-` and `.` are easily confused, so they count as one.
fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], ".")
}

pub fn is_same_prefixed(a: &str, b: &str) -> bool {
    a.starts_with(PREFIX) && plain(a) == plain(b)
}

/// Reads `listener.name.LISTENER.[MECHANISM.]NAME`.
pub fn read_prefixed(name: &str, value: &str, listeners: &[String]) -> Option<Result<Prefixed, String>> {
    let name = plain(name.strip_prefix(PREFIX)?);
    let mechanisms = Mechanism::ALL.map(Some).into_iter().chain([None]);
    let scopes = listeners.iter().flat_map(|listener| mechanisms.clone().map(move |it| (listener, it)));
    let mut readings = scopes.filter_map(|(listener, mechanism)| {
        let rest = name.strip_prefix(&plain(&prefixed(listener, mechanism, "")[PREFIX.len()..]))?;
        match SecuritySettings::SETTINGS.iter().find(|setting| setting.name == rest) {
            Some(_) if mechanism.is_some() && rest.starts_with("ssl.") => None,
            Some(_) if mechanism.is_some() && rest == "sasl.enabled.mechanisms" => None,
            Some(setting) => Some(Ok(Prefixed::Setting(prefixed(listener, mechanism, rest), setting))),
            None if foreign::is_meaningless(rest) => {
                Some(foreign::check_honoured(rest, value).map(|()| Prefixed::Ignored).map_err(Into::into))
            }
            None => None,
        }
    });
    let unknown = || {
        format!(
            "a listener's own settings are for TLS and SASL, and the listeners are {}",
            listeners.join(", ")
        )
    };
    Some(readings.next().unwrap_or_else(|| Err(unknown())))
}
