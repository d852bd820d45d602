//! Resolves the TLS and SASL settings of each listener, and those with which this node connects to other
//! nodes. A security setting stops the start if going on without it would leave a listener more open than its
//! owner meant.

mod images;
pub mod jaas;
pub(super) mod names;
mod stray;
mod table;
#[cfg(test)]
mod tests;
mod web;

use std::collections::BTreeMap;

pub(super) use self::images::ImageVariables;
use self::jaas::{LoginModule, Sections};
pub(super) use self::stray::StraySetting;
use self::table::CLIENT_AUTH_VALUES;
pub use self::table::{Secret, SecuritySettings};
pub use self::web::{TokenRequest, WebAccess};
use super::{BrokerConfig, ClusterConfig, ConfigValues, Listener, SecurityProtocol};
use crate::types::ScramMechanism;

/// The section of a JAAS file that configures a broker.
const SERVER_SECTION: &str = "KafkaServer";
/// The JAAS option that names the password which the nodes had before `password`.
const PREVIOUS_PASSWORD: &str = "previous_password";

/// A SASL mechanism that ottla supports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    Scram(ScramMechanism),
    OAuth,
}

impl SaslMechanism {
    pub const ALL: [Self; 4] =
        [Self::Plain, Self::Scram(ScramMechanism::Sha256), Self::Scram(ScramMechanism::Sha512), Self::OAuth];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::Scram(ScramMechanism::Sha256) => "SCRAM-SHA-256",
            Self::Scram(ScramMechanism::Sha512) => "SCRAM-SHA-512",
            Self::OAuth => "OAUTHBEARER",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|mechanism| mechanism.name() == name)
    }

    /// Returns the class of the JAAS login module that configures this mechanism in Kafka.
    fn module(self) -> &'static str {
        match self {
            Self::Plain => "org.apache.kafka.common.security.plain.PlainLoginModule",
            Self::Scram(_) => "org.apache.kafka.common.security.scram.ScramLoginModule",
            Self::OAuth => "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule",
        }
    }
}

/// A node's validated security settings. The key stores and trust stores that they name have not been read
/// yet.
#[derive(Debug, Clone, Default)]
pub struct SecurityConfig {
    /// The settings of each listener, by the listener's name.
    pub listeners: BTreeMap<String, ListenerSecurityConfig>,
    /// How this node connects to other brokers' inter-broker listener.
    pub to_brokers: ClientSecurityConfig,
    /// How this node connects to the controller listener.
    pub to_controllers: ClientSecurityConfig,
}

/// The TLS and SASL settings of one listener.
#[derive(Debug, Clone, Default)]
pub struct ListenerSecurityConfig {
    pub tls: Option<SecuritySettings>,
    /// The enabled SASL mechanisms. The list is empty for a listener without SASL.
    pub mechanisms: Vec<MechanismConfig>,
    /// The SASL user as which this node logs in on this listener, or would if it connected to other nodes
    /// there.
    pub node_user: Option<String>,
}

/// The settings of one SASL mechanism on one listener.
#[derive(Debug, Clone)]
pub struct MechanismConfig {
    pub mechanism: SaslMechanism,
    pub settings: SecuritySettings,
    /// The options of the mechanism's JAAS login module.
    pub options: BTreeMap<String, Secret>,
    /// The module's own credentials, if the nodes depend on them to reach each other. Their passwords are
    /// accepted whatever else is declared or stored for that user, so that changing a stored credential
    /// cannot split the cluster.
    pub node_credentials: Option<SaslCredentials>,
    /// How the issuer's keys are fetched, if the mechanism is OAUTHBEARER.
    pub web: WebAccess,
}

/// The TLS settings and SASL credentials for connecting to a listener.
#[derive(Debug, Clone, Default)]
pub struct ClientSecurityConfig {
    pub tls: Option<SecuritySettings>,
    pub sasl: Option<SaslCredentials>,
    /// Where the token comes from, if a command logs in with OAUTHBEARER. `sasl` is then `None`.
    pub token: Option<TokenRequest>,
}

/// What a client needs to authenticate with PLAIN or SCRAM.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct SaslCredentials {
    pub mechanism: SaslMechanism,
    pub user: String,
    pub password: Secret,
    /// The password to use with a node that does not know `password` yet.
    pub previous_password: Option<Secret>,
    /// Whether `user` and `password` are the id and the HMAC of a delegation token.
    pub is_token: bool,
}

impl Secret {
    /// Returns the password that a Java client sends if it has this one in a properties file in UTF-8, unless
    /// the two are the same. Kafka misreads its own file in the same way, so such a client can log in there.
    pub fn as_java_misreads(&self) -> Option<Self> {
        super::properties::as_java_misreads(&self.0).map(Self)
    }
}

impl ListenerSecurityConfig {
    /// Whether every client must authenticate, by SASL or with a certificate.
    pub fn requires_authentication(&self) -> bool {
        !self.mechanisms.is_empty() || self.tls.as_ref().is_some_and(|tls| tls.client_auth == "required")
    }

    /// Returns this node's credentials for the mechanism called `wanted`, or with `None` for the first
    /// mechanism that has any.
    fn own_credentials(&self, wanted: Option<&str>) -> Option<SaslCredentials> {
        let is_wanted =
            |enabled: &&MechanismConfig| wanted.is_none_or(|wanted| wanted == enabled.mechanism.name());
        self.mechanisms.iter().filter(is_wanted).find_map(MechanismConfig::own_credentials)
    }
}

impl MechanismConfig {
    /// Returns the users in the JAAS options, with their passwords. For SCRAM they include the node's own
    /// `username`, because a new cluster has no stored credentials with which its nodes could authenticate.
    pub fn users(&self) -> BTreeMap<String, Secret> {
        let listed =
            self.options.iter().filter_map(|(key, it)| Some((key.strip_prefix("user_")?.into(), it.clone())));
        let own = self.own_credentials().filter(|_| self.mechanism != SaslMechanism::Plain);
        own.map(|own| (own.user, own.password)).into_iter().chain(listed).collect()
    }

    /// Returns the credentials with which this node authenticates to others, if the login module has any.
    fn own_credentials(&self) -> Option<SaslCredentials> {
        let user = self.options.get("username")?.0.clone();
        let password = self.options.get("password")?.clone();
        (self.mechanism != SaslMechanism::OAuth).then_some(SaslCredentials {
            mechanism: self.mechanism,
            user,
            password,
            previous_password: self.options.get(PREVIOUS_PASSWORD).cloned(),
            is_token: false,
        })
    }
}

/// Finds the value of each security setting for a listener, among the per-listener values, the general values
/// and the container images' variables.
struct Resolver<'a> {
    values: &'a ConfigValues,
    images: &'a ImageVariables,
    cluster: &'a ClusterConfig,
}

impl SecurityConfig {
    pub(super) fn new(
        broker: &BrokerConfig,
        values: &ConfigValues,
        images: &ImageVariables,
        (listeners, cluster): (&[Listener], &ClusterConfig),
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let resolver = Resolver { values, images, cluster };
        let mut security = Self::default();
        for Listener { name, protocol, bind, .. } in listeners.iter().chain(cluster.controller_listeners()) {
            let mut listener_config = resolver.listener_config(name, *protocol, warnings)?;
            let node_mechanism = match cluster.is_controller_listener(name) {
                true => broker.controller_mechanism.as_deref(),
                false => broker.inter_broker_mechanism.as_deref(),
            };
            // The setting names the mechanism for the listener that this node connects on. A listener that
            // the nodes are moving to or from may not enable that mechanism.
            let credentials =
                listener_config.own_credentials(node_mechanism).or(listener_config.own_credentials(None));
            listener_config.node_user = credentials.map(|credentials| credentials.user);
            if listener_config
                .tls
                .as_ref()
                .is_some_and(|it| it.keystore_location.is_none() && it.keystore_key.is_none())
            {
                return Err(format!("listener {name:?} uses {protocol}; set ssl.keystore.location"));
            }
            if !listener_config.requires_authentication() && !bind.is_loopback() {
                warnings.push(format!(
                    "listener {name:?} is open beyond this machine and asks nobody who they are; \
                     docs/security.md shows how to add SASL or client certificates"
                ));
            }
            let asks_for_no_certificate =
                listener_config.tls.as_ref().is_some_and(|it| it.client_auth == "none");
            if asks_for_no_certificate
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
            for enabled in
                listener_config.mechanisms.iter().filter(|enabled| enabled.mechanism == SaslMechanism::OAuth)
            {
                check_expected_claims(name, &enabled.settings, warnings)?;
            }
            security.listeners.insert(name.clone(), listener_config);
        }
        // A node whose settings name no other node may never connect to one, so it needs no credentials or
        // trust store for that.
        let connects_to_others = !cluster.bootstrap_controllers.is_empty();
        if let Some(listener_config) = security.listeners.get(&cluster.inter_broker_listener) {
            let setting = ("sasl.mechanism.inter.broker.protocol", &broker.inter_broker_mechanism);
            security.to_brokers = client_security_config(
                &cluster.inter_broker_listener,
                listener_config,
                setting,
                connects_to_others,
            )?;
        }
        let name = &cluster.controller_listener_name;
        if !name.is_empty() && !cluster.is_standalone() {
            let listener_config =
                resolver.listener_config(name, SecurityProtocol::of(name, broker)?, &mut Vec::new())?;
            let setting = ("sasl.mechanism.controller.protocol", &broker.controller_mechanism);
            security.to_controllers =
                client_security_config(name, &listener_config, setting, connects_to_others)?;
        }
        security.mark_node_credentials(connects_to_others, warnings);
        Ok(security)
    }

    /// Sets [`MechanismConfig::node_credentials`] wherever a login module has the credentials with which this
    /// node connects to others, or has a previous password. Any other `username` only declares a first user,
    /// whose password a stored credential must be able to replace.
    fn mark_node_credentials(&mut self, connects_to_others: bool, warnings: &mut Vec<String>) {
        let in_use = [&self.to_brokers.sasl, &self.to_controllers.sasl];
        let mut has_previous_password = false;
        for enabled in self.listeners.values_mut().flat_map(|listener| &mut listener.mechanisms) {
            let own = enabled.own_credentials();
            let is_changing = own.as_ref().is_some_and(|own| own.previous_password.is_some());
            if is_changing || (connects_to_others && in_use.contains(&&own)) {
                enabled.node_credentials = own;
            }
            has_previous_password |= is_changing;
        }
        if has_previous_password {
            warnings.push(format!(
                "this node still accepts the nodes' previous password; once every node has the new one, \
                 remove {PREVIOUS_PASSWORD} from the JAAS configuration"
            ));
        }
    }
}

/// Checks that an OAUTHBEARER listener expects an issuer and an audience. Kafka does not start without them
/// unless `sasl.oauthbearer.allow.unverified.*` is true. ottla's first release did start, so while that
/// setting is unset this only warns.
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
            "listener {listener:?} expects no {claim} in a token, so one that was issued for something else \
             may log in; set sasl.oauthbearer.expected.{claim}, or \
             sasl.oauthbearer.allow.unverified.{claim}=true"
        );
        match is_allowed {
            Some(true) => {}
            Some(false) => return Err(why),
            None => warnings.push(why),
        }
    }
    Ok(())
}

/// Returns how this node connects to other nodes on `listener`, assuming that they configure it as this node
/// does. `setting` is the name of the setting that picks the mechanism, and `wanted` is its value.
fn client_security_config(
    listener: &str,
    listener_config: &ListenerSecurityConfig,
    (setting, wanted): (&str, &Option<String>),
    connects_to_others: bool,
) -> Result<ClientSecurityConfig, String> {
    let sasl = listener_config.own_credentials(wanted.as_deref());
    if connects_to_others && sasl.is_none() && !listener_config.mechanisms.is_empty() {
        return Err(format!(
            "this node cannot log in to others on listener {listener:?}; set {setting} to PLAIN or a SCRAM \
             mechanism that it enables, and give that login module a username and a password"
        ));
    }
    let trusts =
        |tls: &SecuritySettings| tls.truststore_location.is_some() || tls.truststore_certificates.is_some();
    if connects_to_others && listener_config.tls.as_ref().is_some_and(|tls| !trusts(tls)) {
        return Err(format!(
            "other nodes' certificates on listener {listener:?} cannot be checked; set \
             ssl.truststore.location"
        ));
    }
    Ok(ClientSecurityConfig { tls: listener_config.tls.clone(), sasl, token: None })
}

impl Resolver<'_> {
    /// Returns the effective settings. A value with the mechanism's prefix wins over one with only the
    /// listener's prefix, which wins over the general value.
    fn settings(&self, listener: &str, mechanism: Option<SaslMechanism>) -> SecuritySettings {
        SecuritySettings::build(|setting| {
            let own = |mechanism| self.values.get(&names::prefixed(listener, mechanism, setting.name));
            own(mechanism).or(own(None)).or(self.values.get(setting.name)).cloned()
        })
    }

    fn listener_config(
        &self,
        listener: &str,
        protocol: SecurityProtocol,
        warnings: &mut Vec<String>,
    ) -> Result<ListenerSecurityConfig, String> {
        let mut settings = self.settings(listener, None);
        if !self.values.contains_key(&names::prefixed(listener, None, "ssl.client.auth")) {
            let general = self.values.get("ssl.client.auth").map(String::as_str);
            // Bitnami's default becomes the general setting there, and so leaves out SASL_SSL listeners too.
            let image = self.images.client_auth(
                settings.keystore_location.as_deref().filter(|_| general.is_none() && !protocol.has_sasl()),
            );
            // If both Bitnami's variable and the general `ssl.client.auth` apply, the stricter one wins.
            let ranks =
                [image, general.filter(|_| !protocol.has_sasl())].into_iter().flatten().map(|client_auth| {
                    CLIENT_AUTH_VALUES
                        .iter()
                        .position(|known| known.eq_ignore_ascii_case(client_auth))
                        .ok_or("KAFKA_TLS_CLIENT_AUTH must be none, requested or required")
                });
            settings.client_auth = CLIENT_AUTH_VALUES
                [ranks.collect::<Result<Vec<_>, _>>()?.into_iter().max().unwrap_or(0)]
            .into();
        }
        let mut named: Vec<_> =
            settings.mechanisms.iter().filter_map(|name| SaslMechanism::named(name)).collect();
        named.retain(|_| protocol.has_sasl());
        let has_keys = self.settings(listener, Some(SaslMechanism::OAuth)).jwks_url.is_some();
        if !has_keys && named.len() > 1 && named.contains(&SaslMechanism::OAuth) {
            named.retain(|mechanism| *mechanism != SaslMechanism::OAuth);
            warnings.push(format!(
                "listener {listener:?} does not offer OAUTHBEARER, because unsigned tokens are never accepted; \
                 set sasl.oauthbearer.jwks.endpoint.url"
            ));
        }
        let mechanisms: Vec<_> = named
            .into_iter()
            .map(|it| self.mechanism_config(listener, it, warnings))
            .collect::<Result<_, _>>()?;
        if protocol.has_sasl() && mechanisms.is_empty() {
            return Err(format!("listener {listener:?} uses {protocol}; set sasl.enabled.mechanisms"));
        }
        if let [only] = &mechanisms[..]
            && only.mechanism == SaslMechanism::Plain
            && only.users().is_empty()
        {
            let name = names::prefixed(listener, Some(SaslMechanism::Plain), "sasl.jaas.config");
            return Err(format!(
                "listener {listener:?} has no users; add user_NAME=\"password\" to {name:?}"
            ));
        }
        Ok(ListenerSecurityConfig {
            tls: protocol.has_tls().then_some(settings),
            mechanisms,
            node_user: None,
        })
    }

    fn mechanism_config(
        &self,
        listener: &str,
        mechanism: SaslMechanism,
        warnings: &mut Vec<String>,
    ) -> Result<MechanismConfig, String> {
        let settings = self.settings(listener, Some(mechanism));
        let place = format!("the JAAS configuration for {} on listener {listener:?}", mechanism.name());
        let is_for_controllers = self.cluster.is_controller_listener(listener)
            || self.cluster.controller_listener_name == listener;
        let modules = match &settings.jaas {
            Some(Secret(text)) => jaas::parse_modules(text).map_err(|why| format!("{place}: {why}"))?,
            None => section(self.images.sections(is_for_controllers.then_some(listener))?, listener),
        };
        let mut options = BTreeMap::new();
        // Bitnami's image stores its client users as SCRAM credentials, whatever the JAAS configuration is.
        if matches!(mechanism, SaslMechanism::Scram(_)) && !is_for_controllers {
            let users = self.images.client_users()?.into_iter();
            options.extend(users.map(|(user, password)| (format!("user_{user}"), Secret(password))));
        }
        for module in modules {
            // A section of a JAAS file has the modules of all mechanisms, also of one that is not offered.
            if SaslMechanism::ALL.iter().any(|it| it.module() == module.class)
                && module.class != mechanism.module()
            {
                continue;
            }
            check_module(&module).map_err(|why| format!("{place}: {why}"))?;
            // The warning does not name the option, because it may be a piece of a password.
            if mechanism != SaslMechanism::OAuth && !module.options.keys().all(|key| is_user_option(key)) {
                warnings.push(format!(
                    "{place} has an option that is ignored; those for users are username, password, \
                     previous_password and user_NAME"
                ));
            }
            options.extend(module.options);
        }
        if mechanism == SaslMechanism::OAuth && settings.jwks_url.is_none() {
            return Err("unsigned tokens are never accepted; set sasl.oauthbearer.jwks.endpoint.url".into());
        }
        if settings.jwks_url.as_ref().is_some_and(|url| {
            url.starts_with("http") && url.split('/').nth(2).is_some_and(|host| host.contains('@'))
        }) {
            return Err("a password would show in DescribeConfigs; take the user out of \
                sasl.oauthbearer.jwks.endpoint.url"
                .into());
        }
        let web = WebAccess::new(settings.jwks_url.as_deref().unwrap_or_default(), &options, self.images);
        Ok(MechanismConfig { mechanism, settings, options, node_credentials: None, web })
    }
}

/// Returns the login modules of a JAAS file's `<listener>.KafkaServer` section, or else those of
/// `KafkaServer`.
fn section(mut sections: Sections, listener: &str) -> Vec<LoginModule> {
    let own = sections.remove(&format!("{}.{SERVER_SECTION}", listener.to_ascii_lowercase()));
    own.or_else(|| sections.remove(SERVER_SECTION)).unwrap_or_default()
}

fn is_password(key: &str) -> bool {
    key.starts_with("user_") || ["password", PREVIOUS_PASSWORD].contains(&key)
}

/// Whether an option of the PLAIN or the SCRAM module is one that ottla reads, or one that is known to be
/// harmless.
fn is_user_option(key: &str) -> bool {
    is_password(key) || ["username", "serviceName", "debug"].contains(&key)
}

fn check_module(LoginModule { class, options }: &LoginModule) -> Result<(), &'static str> {
    if SaslMechanism::ALL.iter().all(|mechanism| mechanism.module() != class) {
        Err("the login module must be Kafka's PlainLoginModule, ScramLoginModule or OAuthBearerLoginModule")
    } else if options.keys().any(|key| key.starts_with("unsecuredValidator")) {
        Err("unsigned tokens are never accepted, so the unsecuredValidator options cannot be honoured")
    } else if options.iter().any(|(key, value)| is_password(key) && value.0.is_empty()) {
        Err("a user's password is empty")
    } else if options.contains_key(PREVIOUS_PASSWORD)
        && !(options.contains_key("username") && options.contains_key("password"))
    {
        Err("previous_password belongs to the node's own user; set username and password too")
    } else {
        Ok(())
    }
}
