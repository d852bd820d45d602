//! Validates the static settings that a node starts with, each by itself and as a whole. An error says where the
//! offending value was set.

use std::path::{Path, PathBuf};

use super::input::{ConfigInput, GivenValue};
use super::layers::suggestion;
use super::providers::{Providers, Reference, References};
use super::security::names::{self, ParsedName};
use super::security::{ImageVariables, StraySetting};
use super::setting::RawSetting;
use super::{
    Address, BrokerConfig, ClusterConfig, ConfigLayers, ConfigValues, ConnectionLimits, DeclaredTopic,
    Listener, NODE_LISTS, RemoteConfig, SecurityConfig, connection_limits, container, debezium, declared,
    ignored, listener, log_dirs, split_list, unsupported, values, zookeeper,
};

/// Why the settings cannot be used, as a message for the operator.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// The given settings, divided into those that take effect, those that are ignored, and warnings about the
/// rest.
#[derive(Default)]
struct ClassifiedSettings {
    values: ConfigValues,
    ignored: Vec<String>,
    ignored_values: ConfigValues,
    warnings: Vec<String>,
    /// The settings that are unknown or misplaced, and so have no effect.
    strays: Vec<StraySetting>,
}

/// A node's static configuration. Each setting is valid, and so is their combination.
#[derive(Debug, Clone)]
pub struct Config {
    pub broker: BrokerConfig,
    /// The settings that are not left at their built-in default, as normalised text.
    pub values: ConfigValues,
    /// The node's own directory. It is one of `log.dirs`, unless `metadata.log.dir` names another.
    pub data_dir: PathBuf,
    /// The static settings of tiered storage. [`ConfigLayers::remote`] adds the dynamic ones.
    pub remote: RemoteConfig,
    /// The broker's listeners. The controller listener is in `cluster`.
    pub listeners: Vec<Listener>,
    pub cluster: ClusterConfig,
    pub security: SecurityConfig,
    /// What container images' variables say about security, for when a security setting changes.
    pub(super) images: ImageVariables,
    pub connection_limits: ConnectionLimits,
    pub http: Address,
    /// Whether the user has chosen `http`. The default port is given up if it is taken.
    pub is_http_chosen: bool,
    /// The parsed `create.topics`.
    pub declared_topics: Vec<DeclaredTopic>,
    /// The warnings about the settings, to be logged at startup.
    pub warnings: Vec<String>,
    /// The names of the Kafka settings that were given but have no effect in ottla.
    pub ignored: Vec<String>,
    /// The values of those among them whose type is known, for DescribeConfigs.
    pub(super) ignored_values: ConfigValues,
    pub references: References,
}

impl ConfigInput {
    /// Resolves config provider references, and validates the settings. Errors and warnings show a reference
    /// in place of the value that it resolved to.
    pub fn check(&self) -> Result<Config, ConfigError> {
        if let Some(why) = &self.bad_variable {
            return Err(ConfigError(why.clone()));
        }
        let (input, references) = self.resolve_references().map_err(ConfigError)?;
        let mut config =
            input.check_resolved().map_err(|ConfigError(why)| ConfigError(references.hide_in(&why)))?;
        // The first release did not resolve references, and used one in `log.dirs` as a directory's name.
        // Refuse to start on an empty directory while the data is still under that name.
        let has_data = |path: &str| Path::new(path).join("meta.properties").exists();
        let data = config.values.get("log.dirs").map_or("", String::as_str);
        if let Some(literal) =
            references.given("log.dirs").filter(|literal| has_data(literal) && !has_data(data))
        {
            return Err(ConfigError(format!(
                "log.dirs has a reference, and an earlier release has put this node's data in a directory that \
                 is really named {literal:?}; move that directory to the path that the reference stands for"
            )));
        }
        if data.contains("${") {
            config.warnings.push(
                "log.dirs has a \"${\" that is taken as it stands; a reference is written as ${env:NAME}"
                    .into(),
            );
        }
        config.warnings.extend(self.unread_files());
        config.warnings.extend(config.broker.replica_selector_warning());
        config.warnings.iter_mut().for_each(|warning| *warning = references.hide_in(warning));
        Ok(Config { references, ..config })
    }

    fn resolve_references(&self) -> Result<(Self, References), String> {
        let providers = Providers { setting: &|name| self.value(name), environment: &self.environment };
        providers.check_declared().map_err(|why| self.with_origin(why))?;
        let mut input = self.clone();
        let mut references = References::default();
        // Resolve references only in settings that take effect, so that a broken one in an ignored setting
        // does not stop the start.
        let takes_effect = |name: &str| {
            BrokerConfig::find_setting(name).is_some()
                || name.starts_with("listener.name.")
                || zookeeper::ADDRESS_SETTINGS.contains(&name)
        };
        for (name, GivenValue { value, origin, .. }) in
            input.given.iter_mut().filter(|(name, _)| takes_effect(name))
        {
            let resolved = providers
                .resolve(value)
                .map_err(|why| format!("{}: {why} ({origin})", name.escape_debug()))?;
            if let Some(resolved) = resolved {
                let given = std::mem::replace(value, resolved.clone());
                references.0.insert(name.clone(), Reference { given, resolved });
            }
        }
        Ok((input, references))
    }

    /// Adds the settings that ZooKeeper-era names and container images' variables imply, and then validates
    /// them all.
    fn check_resolved(&self) -> Result<Config, ConfigError> {
        let mut input = self.clone();
        let default_host = if self.in_container() { "" } else { "127.0.0.1" };
        for translated in zookeeper::addresses(|name| self.value(name), default_host) {
            let given = GivenValue { value: translated.value, ..self.given[translated.old_name].clone() };
            input.given.insert(translated.name.into(), given);
            input.given.retain(|name, _| !zookeeper::ADDRESS_SETTINGS.contains(&&**name));
        }
        input.images.read_files().map_err(ConfigError)?;
        let mut implied =
            input.images.settings(self.in_container(), self.may_use_tls()).map_err(ConfigError)?;
        if self.in_container() {
            implied.extend(debezium::settings(&self.environment, |name| input.value(name)));
        }
        for RawSetting { name, value, origin } in implied {
            if !input.given.keys().any(|set| names::is_same_prefixed(set, &name)) {
                input.given.entry(name).or_insert(GivenValue { value, origin, strict: true });
            }
        }
        input.try_check().map_err(|why| ConfigError(input.with_origin(why)))
    }

    /// Whether a listener's protocol has TLS, as far as that shows before the settings are validated.
    fn may_use_tls(&self) -> bool {
        let entries =
            |name| split_list(self.value(name).unwrap_or_default()).filter_map(|it| it.split_once(':'));
        entries("listeners").chain(entries("advertised.listeners")).any(|(listener, _)| {
            let mapped =
                entries("listener.security.protocol.map").find(|(key, _)| key.eq_ignore_ascii_case(listener));
            mapped.map_or(listener, |(_, protocol)| protocol).to_ascii_uppercase().ends_with("SSL")
        })
    }

    /// Appends to an error message where the first setting that it names was set, unless the message already
    /// says so.
    fn with_origin(&self, why: String) -> String {
        let mut words = why.split([' ', ':', ';', ',', '=']);
        match words.find_map(|word| self.given.get_key_value(word)) {
            Some((name, GivenValue { origin, .. }))
                if !self.given.values().any(|it| why.contains(&it.origin)) =>
            {
                format!("{why} ({} is from {origin})", name.escape_debug())
            }
            _ => why,
        }
    }

    /// Classifies one setting as effective, ignored or unknown, and records it in `into`. Fails if the value
    /// is invalid or cannot be honoured, or if the name is unknown and strict.
    fn classify(
        &self,
        name: &str,
        given: &GivenValue,
        listeners: &[String],
        into: &mut ClassifiedSettings,
    ) -> Result<(), String> {
        let GivenValue { value, origin, strict } = given;
        let shown = name.escape_debug();
        let remove = |why: &dyn std::fmt::Display| format!("{why}; remove {shown} from {origin}");
        let stray = |message: String| StraySetting { name: name.into(), value: value.trim().into(), message };
        if name.ends_with("security.protocol") && !value.trim().eq_ignore_ascii_case("PLAINTEXT") {
            into.strays.push(stray(format!(
                "{shown} is a client's setting, and has no effect ({origin}); a listener's protocol is set in \
                 listener.security.protocol.map"
            )));
            return Ok(());
        }
        unsupported::check_honoured(name, value.trim()).map_err(|why| remove(&why))?;
        if NODE_LISTS.contains(&name) {
            return Err(remove(&"nodes are drained and removed with `ottla cluster drain` and `remove`"));
        }
        let limit = connection_limits::read_prefixed(name, listeners).map(Ok);
        let known = match limit.or_else(|| names::read_prefixed(name, value.trim(), listeners)) {
            Some(Err(names::PrefixError::Unknown(why))) if !strict => {
                into.strays.push(stray(format!("{name:?} has no effect ({origin}): {why}")));
                return Ok(());
            }
            Some(prefixed) => prefixed.map_err(|why| remove(&why))?,
            None if let Some(setting) = BrokerConfig::find_setting(name) => {
                ParsedName::Setting(name.into(), setting)
            }
            None if name.starts_with("config.providers") => return Ok(()),
            None if unsupported::is_ignored(name) || zookeeper::ADDRESS_SETTINGS.contains(&name) => {
                ParsedName::Ignored
            }
            // This name may really be a line of a key or password whose previous line lost its trailing
            // backslash, so the warning does not repeat it.
            None if !strict
                && !name.contains('.')
                && (name.len() > 40 || name.contains(|c: char| !c.is_ascii_lowercase()))
                && !names::is_about_security(name) =>
            {
                into.warnings.push(format!("{origin} is not a setting"));
                return Ok(());
            }
            None => {
                let nearest = suggestion(name, BrokerConfig::all_settings());
                let unknown = format!("{name:?} is not a setting ({origin}){nearest}");
                if *strict {
                    return Err(unknown);
                }
                into.strays.push(stray(unknown));
                return Ok(());
            }
        };
        match known {
            ParsedName::Ignored => {
                into.ignored.push(shown.to_string());
                let checked = ignored::find(name).and_then(|(setting, _)| setting.check(value).ok());
                into.ignored_values.extend(checked.map(|value| (name.to_owned(), value)));
            }
            // Kafka's own files switch a security setting off by leaving it empty, so that counts as unset.
            ParsedName::Setting(_, setting)
                if value.trim().is_empty() && setting.default.is_none() && names::is_about_security(name) => {
            }

            ParsedName::Setting(name, setting) => {
                let left_out = values::translate(setting, value).map(|it| it.left_out).unwrap_or_default();
                if !left_out.is_empty() {
                    into.warnings.push(format!(
                        "{shown} names {}, which ottla does not have; the rest of the list applies ({origin})",
                        left_out.join(" and ").escape_debug()
                    ));
                }
                if into
                    .values
                    .insert(name, setting.check(value).map_err(|why| format!("{why} ({origin})"))?)
                    .is_some()
                {
                    return Err(remove(&"it is set twice, in two spellings"));
                }
            }
        }
        Ok(())
    }

    fn try_check(&self) -> Result<Config, String> {
        // Per-listener settings are classified in a second pass, because their names can be parsed only once
        // the listeners are known.
        let mut sorted = ClassifiedSettings::default();
        let is_per_listener = |name: &str| name.starts_with("listener.name.");
        for (name, given) in self.given.iter().filter(|(name, _)| !is_per_listener(name)) {
            self.classify(name, given, &[], &mut sorted)?;
        }
        let mut broker = BrokerConfig::build(|setting| sorted.values.get(setting.name).cloned());
        if broker.in_container {
            container::add_listener_names(&mut sorted.values, &broker);
            broker = BrokerConfig::build(|setting| sorted.values.get(setting.name).cloned());
            container::add_defaults(&mut sorted.values, &broker, &mut sorted.warnings);
            broker = BrokerConfig::build(|setting| sorted.values.get(setting.name).cloned());
        }
        for (name, given) in self.given.iter().filter(|(name, _)| is_per_listener(name)) {
            self.classify(name, given, &listener::names(&broker), &mut sorted)?;
        }
        let ClassifiedSettings { mut values, mut warnings, mut ignored, ignored_values, strays } = sorted;
        let declared_topics =
            declared::parse(&broker.create_topics).map_err(|why| format!("create.topics: {why}"))?;
        if self.value("zookeeper.connect").is_some() {
            let given = self.given.iter().map(|(name, given)| (&**name, given.value.trim()));
            warnings.extend(zookeeper::check_standalone(&broker, given)?);
        }
        let is_legal = |id: &String| {
            id.len() <= 63 && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+/=".contains(c))
        };
        if !broker.cluster_id.as_ref().is_none_or(is_legal) {
            return Err("cluster.id must be up to 63 letters, digits and `-_.+/=`".into());
        }
        let data_dir = log_dirs::own_directory(&broker)?;
        if broker.metadata_log_dir.as_ref().is_some_and(|dir| Path::new(dir) != data_dir) {
            ignored.push("metadata.log.dir".into());
        }
        if broker.min_session_timeout > broker.max_session_timeout {
            return Err("group.min.session.timeout.ms must not exceed group.max.session.timeout.ms".into());
        }
        if broker.replica_fetch_wait >= broker.replica_lag_time {
            return Err("replica.fetch.wait.max.ms must be below replica.lag.time.max.ms".into());
        }
        if broker
            .super_users
            .iter()
            .flat_map(|it| it.split(';'))
            .any(|it| !it.trim().is_empty() && !it.trim().starts_with("User:"))
        {
            let why = "super.users must be a list such as User:admin;User:CN=node-1".to_owned();
            // Kafka reads the list only with an authorizer. An entry in another form grants nothing.
            if broker.authorizer.is_some() {
                return Err(why);
            }
            warnings.push(why);
        }
        let connection_limits = ConnectionLimits::new(&values)?;
        if broker.assignors.is_empty() {
            return Err("group.consumer.assignors must name uniform, range or both".into());
        }
        let (mut listeners, controller_listeners) = listener::resolve(&broker)?;
        let cluster = ClusterConfig::new(&broker, &listeners, controller_listeners)?;
        warnings.extend(cluster.own_entry_warning(broker.node_id));
        if let (Some(listener), Some(listed)) =
            (&cluster.controller_listener, cluster.voters.get(&broker.node_id))
            && ![0, listed.port].contains(&listener.bind.port)
        {
            warnings.push(format!(
                "controller.quorum.voters has this node at {listed}, and its controller listener has \
                 port {}; unless that port is mapped, the other voters cannot reach it",
                listener.bind.port
            ));
        }
        if let Some(topic) = declared_topics
            .iter()
            .find(|it| cluster.bootstrap_controllers.is_empty() && it.replicas > Some(1))
        {
            let why = format!(
                "create.topics: no other node is named; give {} one replica, or list more in \
                 controller.quorum.voters",
                topic.name
            );
            if cluster.is_standalone() {
                return Err(why);
            }
            warnings.push(why);
        }
        if cluster.has_other_nodes() {
            values.entry("group.initial.rebalance.delay.ms".into()).or_insert("3000".into());
            broker = BrokerConfig::build(|setting| values.get(setting.name).cloned());
        }
        if let Some(address) = self.advertise.as_ref().filter(|_| cluster.is_broker) {
            let address = Address::parse(address).map_err(|why| format!("--advertise: {why}"))?;
            if address.is_wildcard() {
                return Err(format!(
                    "clients cannot connect to {address}; give --advertise a host that they can reach"
                ));
            }
            values.insert("advertised.listeners".into(), format!("{}://{address}", listeners[0].name));
            listeners[0].advertised = Some(address);
        }
        warnings.extend(cluster.loopback_warning(broker.node_id, &listeners));
        let security =
            SecurityConfig::new(&broker, &values, &self.images, (&listeners, &cluster), &mut warnings)?;
        for stray in strays {
            warnings.push(stray.check(&broker, &security, &cluster)?);
        }
        let http = Address::parse(&broker.http_listen).map_err(|why| format!("http.listen: {why}"))?;
        let remote = RemoteConfig::build(|setting| values.get(setting.name).cloned());
        warnings.extend(remote.check(cluster.is_broker)?);
        let config = Config {
            remote,
            data_dir,
            broker,
            values,
            listeners,
            cluster,
            security,
            images: self.images.clone(),
            connection_limits,
            http,
            is_http_chosen: self.value("http.listen").is_some(),
            declared_topics,
            warnings,
            ignored,
            ignored_values,
            references: References::default(),
        };
        config.layers().check_topic(&ConfigValues::new())?;
        config.layers().check_cordoned_log_dirs()?;
        if config.remote.is_enabled {
            config
                .layers()
                .topic(&ConfigValues::new())
                .check_tiering()
                .map_err(|why| format!("log.{why}"))?;
        }
        config.layers().check_group(&ConfigValues::new()).map_err(|why| format!("group.{why}"))?;
        Ok(config)
    }
}

impl Config {
    /// Returns the layers with only the static configuration, and no dynamic broker settings.
    pub fn layers(&self) -> ConfigLayers<'_> {
        static NONE: ConfigValues = ConfigValues::new();
        ConfigLayers { broker: &NONE, all_brokers: &NONE, static_config: self }
    }

    /// Whether this node is a broker with tiered storage.
    pub fn has_store(&self) -> bool {
        self.remote.is_enabled && self.cluster.is_broker
    }

    /// Whether a listener is meant only for other nodes. That is true of the controller listener, and of a
    /// cluster's inter-broker listener if clients have another one.
    pub fn is_for_nodes(&self, listener: &Listener) -> bool {
        let is_for_brokers =
            listener.name == self.cluster.inter_broker_listener && self.cluster.has_other_nodes();
        self.cluster.is_controller_listener(&listener.name) || (is_for_brokers && self.listeners.len() > 1)
    }

    /// Whether the settings mention a listener of this name, be it one that only other nodes bind.
    pub fn has_listener_name(&self, name: &str) -> bool {
        listener::names(&self.broker).iter().any(|known| known == name)
    }

    /// Builds a configuration for a test, and panics if it is invalid.
    #[cfg(any(test, fuzzing))]
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut input = ConfigInput::default();
        settings.iter().for_each(|(name, value)| input.set(name, value, "a test"));
        input.check().unwrap()
    }
}
