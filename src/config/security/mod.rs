//! How each listener is guarded, and how this node gets past the guards of others.

mod images;
pub mod jaas;
pub(super) mod names;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub(super) use self::images::ImageVariables;
use self::jaas::{Module, Sections};
use self::table::DEMANDS;
pub use self::table::{Secret, SecuritySettings};
use super::{BrokerConfig, ClusterConfig, Listener, Protocol, Values};
use crate::types::Scram;

const SERVER_SECTION: &str = "KafkaServer";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
    OAuth,
}

impl Mechanism {
    pub const ALL: [Self; 4] =
        [Self::Plain, Self::Scram(Scram::Sha256), Self::Scram(Scram::Sha512), Self::OAuth];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(Scram::Sha256) => "SCRAM-SHA-256",
            Self::Scram(Scram::Sha512) => "SCRAM-SHA-512",
            Self::OAuth => "OAUTHBEARER",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    fn module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::Scram(_) => "org.apache.kafka.common.security.scram.ScramLoginModule",
            Self::OAuth => "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct SecurityConfig {
    /// By the listener's name.
    pub guards: BTreeMap<String, Guard>,
    pub to_brokers: Approach,
    pub to_controllers: Approach,
}

/// What a listener demands.
#[derive(Debug, Clone, Default)]
pub struct Guard {
    pub tls: Option<SecuritySettings>,
    /// Empty without SASL.
    pub mechanisms: Vec<Offer>,
}

/// One way to log in to a listener.
#[derive(Debug, Clone)]
pub struct Offer {
    pub mechanism: Mechanism,
    pub settings: SecuritySettings,
    /// The options of its login module.
    pub options: BTreeMap<String, Secret>,
}

/// How to connect to a listener.
#[derive(Debug, Clone, Default)]
pub struct Approach {
    pub tls: Option<SecuritySettings>,
    pub login: Option<Login>,
}

#[derive(Debug, Clone)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: Secret,
}

impl Guard {
    pub fn identifies_everyone(&self) -> bool {
        !self.mechanisms.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == "required")
    }
}

impl Offer {
    /// Names and passwords. SCRAM also admits the node's own, since a new cluster has stored none.
    pub fn users(&self) -> BTreeMap<String, Secret> {
        let listed =
            self.options.iter().filter_map(|(key, it)| Some((key.strip_prefix("user_")?.into(), it.clone())));
        let own = self.login().filter(|_| self.mechanism != Mechanism::Plain);
        own.map(|own| (own.user, own.password)).into_iter().chain(listed).collect()
    }

    fn login(&self) -> Option<Login> {
        let (user, password) =
            (self.options.get("username")?.0.clone(), self.options.get("password")?.clone());
        (self.mechanism != Mechanism::OAuth).then_some(Login { mechanism: self.mechanism, user, password })
    }
}

struct Resolver<'a> {
    values: &'a Values,
    images: &'a ImageVariables,
    controller_listener: Option<&'a str>,
}

impl SecurityConfig {
    pub(super) fn new(
        broker: &BrokerConfig,
        values: &Values,
        images: &ImageVariables,
        (listeners, cluster): (&[Listener], &ClusterConfig),
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let first_name = broker.controller_listener_names.first();
        let controller_listener =
            cluster.listener.as_ref().map(|it| &it.name).or(first_name).map(String::as_str);
        let (resolver, mut security) = (Resolver { values, images, controller_listener }, Self::default());
        for Listener { name, protocol, bind, .. } in listeners.iter().chain(&cluster.listener) {
            let guard = resolver.guard(name, *protocol)?;
            if guard
                .tls
                .as_ref()
                .is_some_and(|it| it.keystore_location.is_none() && it.keystore_key.is_none())
            {
                return Err(format!("listener {name:?} uses {protocol}; set ssl.keystore.location"));
            }
            if !guard.identifies_everyone() && !bind.is_loopback() {
                warnings.push(format!(
                    "listener {name:?} is open beyond this machine and asks nobody who they are; docs/security.md \
                     shows how to add SASL or client certificates"
                ));
            }
            let asks_none = guard.tls.as_ref().is_some_and(|it| it.client_auth == "none");
            if asks_none
                && protocol.has_sasl()
                && values.get("ssl.client.auth").is_some_and(|it| it != "none")
            {
                let own = names::prefixed(name, None, "ssl.client.auth");
                if !values.contains_key(&own) {
                    warnings.push(format!(
                        "as in Kafka, ssl.client.auth leaves out SASL_SSL listeners; set {own:?}"
                    ));
                }
            }
            for offer in guard.mechanisms.iter().filter(|offer| offer.mechanism == Mechanism::OAuth) {
                check_expected_claims(name, &offer.settings, warnings)?;
            }
            security.guards.insert(name.clone(), guard);
        }
        // A node that names no other may never meet one.
        let is_needed = !cluster.contacts.is_empty();
        if let Some(guard) = security.guards.get(&cluster.peer_listener) {
            let setting = ("sasl.mechanism.inter.broker.protocol", &broker.peer_mechanism);
            security.to_brokers = approach(&cluster.peer_listener, guard, setting, is_needed)?;
        }
        if let Some(name) = controller_listener.filter(|_| !cluster.is_alone()) {
            let guard = resolver.guard(name, Protocol::of(name, broker)?)?;
            let setting = ("sasl.mechanism.controller.protocol", &broker.controller_mechanism);
            security.to_controllers = approach(name, &guard, setting, is_needed)?;
        }
        Ok(security)
    }
}

/// Kafka does not start without an expected issuer and audience, unless it is told to. The first release did.
fn check_expected_claims(
    listener: &str,
    settings: &SecuritySettings,
    warnings: &mut Vec<String>,
) -> Result<(), String> {
    let claims = [
        ("audience", !settings.audiences.is_empty(), settings.allows_any_audience),
        ("issuer", settings.issuer.is_some(), settings.allows_any_issuer),
    ];
    for (claim, _, is_allowed) in claims.into_iter().filter(|(_, is_expected, _)| !is_expected) {
        let why = format!(
            "listener {listener:?} expects no {claim} in a token, so one that was issued for something else may log in; set \
             sasl.oauthbearer.expected.{claim}, or sasl.oauthbearer.allow.unverified.{claim}=true"
        );
        match is_allowed {
            Some(true) => {}
            Some(false) => return Err(why),
            None => warnings.push(why),
        }
    }
    Ok(())
}

fn approach(
    listener: &str,
    guard: &Guard,
    (setting, wanted): (&str, &Option<String>),
    is_needed: bool,
) -> Result<Approach, String> {
    let is_wanted = |offer: &&Offer| wanted.as_ref().is_none_or(|wanted| wanted == offer.mechanism.name());
    let login = guard.mechanisms.iter().filter(is_wanted).find_map(Offer::login);
    if is_needed && login.is_none() && !guard.mechanisms.is_empty() {
        return Err(format!(
            "this node cannot log in to others on listener {listener:?}; set {setting} to PLAIN or a SCRAM mechanism \
             that it enables, and give that login module a username and a password"
        ));
    }
    let trusts =
        |tls: &SecuritySettings| tls.truststore_location.is_some() || tls.truststore_certificates.is_some();
    if is_needed && guard.tls.as_ref().is_some_and(|tls| !trusts(tls)) {
        return Err(format!(
            "other nodes' certificates on listener {listener:?} cannot be checked; set ssl.truststore.location"
        ));
    }
    Ok(Approach { tls: guard.tls.clone(), login })
}

impl Resolver<'_> {
    fn settings(&self, listener: &str, mechanism: Option<Mechanism>) -> SecuritySettings {
        SecuritySettings::build(|setting| {
            let own = |mechanism| self.values.get(&names::prefixed(listener, mechanism, setting.name));
            own(mechanism).or(own(None)).or(self.values.get(setting.name)).cloned()
        })
    }

    fn guard(&self, listener: &str, protocol: Protocol) -> Result<Guard, String> {
        let mut settings = self.settings(listener, None);
        if !self.values.contains_key(&names::prefixed(listener, None, "ssl.client.auth")) {
            let general = self.values.get("ssl.client.auth").map(String::as_str);
            let image =
                self.images.client_auth(settings.keystore_location.as_deref().filter(|_| general.is_none()));
            // Where both speak, the stricter holds.
            let ranks =
                [image, general.filter(|_| !protocol.has_sasl())].into_iter().flatten().map(|demand| {
                    DEMANDS
                        .iter()
                        .position(|known| known.eq_ignore_ascii_case(demand))
                        .ok_or("KAFKA_TLS_CLIENT_AUTH must be none, requested or required")
                });
            settings.client_auth =
                DEMANDS[ranks.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(0)].into();
        }
        let named = settings
            .mechanisms
            .iter()
            .filter_map(|name| Mechanism::named(name))
            .filter(|_| protocol.has_sasl());
        let mechanisms: Vec<_> = named.map(|it| self.offer(listener, it)).collect::<Result<_, _>>()?;
        if protocol.has_sasl() && mechanisms.is_empty() {
            return Err(format!("listener {listener:?} uses {protocol}; set sasl.enabled.mechanisms"));
        }
        if let [only] = &mechanisms[..]
            && only.mechanism == Mechanism::Plain
            && only.users().is_empty()
        {
            let name = names::prefixed(listener, Some(Mechanism::Plain), "sasl.jaas.config");
            return Err(format!(
                "listener {listener:?} has no users; add user_NAME=\"password\" to {name:?}"
            ));
        }
        Ok(Guard { tls: protocol.has_tls().then_some(settings), mechanisms })
    }

    fn offer(&self, listener: &str, mechanism: Mechanism) -> Result<Offer, String> {
        let settings = self.settings(listener, Some(mechanism));
        let place = format!("the JAAS configuration for {} on listener {listener:?}", mechanism.name());
        let modules = match &settings.jaas {
            Some(Secret(text)) => jaas::parse_modules(text).map_err(|why| format!("{place}: {why}"))?,
            None => section(self.images.sections(self.controller_listener)?, listener),
        };
        let mut options = BTreeMap::new();
        for module in modules {
            check_module(&module).map_err(|why| format!("{place}: {why}"))?;
            if module.class == mechanism.module() {
                options.extend(module.options);
            }
        }
        if mechanism == Mechanism::OAuth && settings.jwks_url.is_none() {
            return Err("unsigned tokens are never accepted; set sasl.oauthbearer.jwks.endpoint.url".into());
        }
        if settings.jwks_url.as_ref().is_some_and(|url| {
            url.starts_with("http") && url.split('/').nth(2).is_some_and(|host| host.contains('@'))
        }) {
            return Err("a password would show in DescribeConfigs; take the user out of sasl.oauthbearer.jwks.endpoint.url".into());
        }
        Ok(Offer { mechanism, settings, options })
    }
}

fn section(mut sections: Sections, listener: &str) -> Vec<Module> {
    let own = sections.remove(&format!("{}.{SERVER_SECTION}", listener.to_ascii_lowercase()));
    own.or_else(|| sections.remove(SERVER_SECTION)).unwrap_or_default()
}

fn check_module(Module { class, options }: &Module) -> Result<(), &'static str> {
    let is_understood = |key: &String| match Mechanism::ALL.into_iter().find(|it| it.module() == class) {
        // The others are for obtaining tokens, which a node never does.
        Some(Mechanism::OAuth) => !key.starts_with("unsecuredValidator"),
        _ => key.starts_with("user_") || ["username", "password", "serviceName", "debug"].contains(&&**key),
    };
    if Mechanism::ALL.iter().all(|mechanism| mechanism.module() != class) {
        Err("the login module must be Kafka's PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule")
    } else if !options.keys().all(is_understood) {
        Err("an option is not understood; those for users are username, password and user_NAME")
    } else if options
        .iter()
        .any(|(key, value)| (key.starts_with("user_") || key == "password") && value.0.is_empty())
    {
        Err("a user's password is empty")
    } else {
        Ok(())
    }
}
