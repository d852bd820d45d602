//! Gathers the settings that a broker starts with. Later input wins: file, environment, flags.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::layers::suggestion;
use super::providers::{Providers, Reference, References};
use super::security::ImageVariables;
use super::security::names::{self, Prefixed};
use super::{
    Address, BrokerConfig, ClusterConfig, DeclaredTopic, Layers, Listener, SecurityConfig, Values, container,
    declared, environment, foreign, listener, parse_properties, zookeeper,
};

/// Kafka's older names, which count only where the newer one is not set beside them.
const ALIASES: [(&str, &str); 2] = [("broker.id", "node.id"), ("log.dir", "log.dirs")];

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

/// Settings as they were given, unchecked.
#[derive(Debug, Default, Clone)]
pub struct Input {
    given: BTreeMap<String, Given>,
    advertise: Option<String>,
    images: ImageVariables,
    /// Every variable, for references to them.
    environment: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
struct Given {
    value: String,
    /// Where a person would look to change it.
    place: String,
    /// An unknown name is an error, and not a warning.
    strict: bool,
}

#[derive(Default)]
struct Sorted {
    values: Values,
    ignored: Vec<String>,
    warnings: Vec<String>,
}

/// Settings that were checked, together and apart.
#[derive(Debug, Clone)]
pub struct Config {
    pub broker: BrokerConfig,
    /// Those that were set, in their usual spelling.
    pub values: Values,
    pub data_dir: PathBuf,
    /// Those that serve clients.
    pub listeners: Vec<Listener>,
    pub cluster: ClusterConfig,
    pub security: SecurityConfig,
    pub connections_per_host: Vec<(String, usize)>,
    pub http: Address,
    pub declared: Vec<DeclaredTopic>,
    /// What the log should say about them.
    pub warnings: Vec<String>,
    pub ignored: Vec<String>,
    pub references: References,
}

impl Input {
    pub fn read_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        let name = path.display().to_string();
        self.read_text(&std::fs::read(path).map_err(|error| unreadable(&name, &error))?, &name)
    }

    pub fn read_text(&mut self, bytes: &[u8], file: &str) -> Result<(), ConfigError> {
        let properties = parse_properties(bytes).map_err(|error| unreadable(file, &error))?;
        self.add(
            false,
            properties.into_iter().map(|it| (it.key, it.value, format!("{file}, line {}", it.line))),
        );
        Ok(())
    }

    /// `KAFKA_LOG_RETENTION_MS`, `KAFKA_CFG_LOG_RETENTION_MS` and `OTTLA_LOG_RETENTION_MS` set `log.retention.ms`.
    pub fn read_environment(&mut self, variables: impl Iterator<Item = (String, String)>) {
        let mut ranks = BTreeMap::<_, Vec<_>>::new();
        for (name, value) in variables {
            self.environment.insert(name.clone(), value.clone());
            if !self.images.take(&name, &value)
                && let Some(variable) = environment::interpret(&name, &value)
            {
                let place = format!("the variable {}", name.escape_debug());
                ranks.entry(variable.rank).or_default().push((variable.setting, value, place));
            }
        }
        ranks.into_values().for_each(|settings| self.add(false, settings.into_iter()));
    }

    /// The file to read if none is named, which only a container has.
    pub fn default_file(&self) -> Option<PathBuf> {
        self.in_container().then(container::mounted_file)?
    }

    fn in_container(&self) -> bool {
        self.value("in.container").is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn value(&self, name: &str) -> Option<&str> {
        Some(self.given.get(name)?.value.trim()).filter(|value| !value.is_empty())
    }

    /// Sets one setting, whose name must be known.
    pub fn set(&mut self, name: &str, value: &str, place: &str) {
        self.add(true, [(name.trim().into(), value.into(), place.into())].into_iter());
    }

    /// Sets the address to advertise for the first listener, whatever its name.
    pub fn advertise(&mut self, address: &str) {
        self.advertise = Some(address.into());
    }

    fn add(&mut self, strict: bool, settings: impl Iterator<Item = (String, String, String)>) {
        let mut layer: BTreeMap<_, _> =
            settings.map(|(name, value, place)| (name, Given { value, place, strict })).collect();
        // ZooKeeper used to pick the id.
        layer.retain(|name, given| name != "broker.id" || given.value.trim() != "-1");
        for (alias, name) in ALIASES {
            if let Some(given) = layer.remove(alias) {
                layer.entry(name.into()).or_insert(given);
            }
        }
        // A listener's own setting has several spellings.
        self.given.retain(|name, _| !layer.keys().any(|later| names::is_same_prefixed(name, later)));
        self.given.extend(layer);
    }

    pub fn check(&self) -> Result<Config, ConfigError> {
        let (input, references) = self.resolve_references().map_err(ConfigError)?;
        let mut config =
            input.check_resolved().map_err(|ConfigError(why)| ConfigError(references.hide_in(&why)))?;
        // The first release took a reference for a folder's name.
        let has_data = |path: &str| Path::new(path).join("meta.properties").exists();
        let data = config.values.get("log.dirs").map_or("", String::as_str);
        if let Some(literal) =
            references.given("log.dirs").filter(|literal| has_data(literal) && !has_data(data))
        {
            return Err(ConfigError(format!(
                "log.dirs has a reference, and an earlier release has put this node's data in a folder that is really named \
                 {literal:?}; move that folder to the path that the reference stands for"
            )));
        }
        if data.contains("${") {
            config.warnings.push(
                "log.dirs has a \"${\" that is taken as it stands; a reference is written as ${env:NAME}"
                    .into(),
            );
        }
        config.warnings.iter_mut().for_each(|warning| *warning = references.hide_in(warning));
        Ok(Config { references, ..config })
    }

    fn resolve_references(&self) -> Result<(Self, References), String> {
        let providers = Providers { setting: &|name| self.value(name), environment: &self.environment };
        providers.check_declared().map_err(|why| self.with_place(why))?;
        let (mut input, mut references) = (self.clone(), References::default());
        // A reference in a setting that has no meaning here can do no harm.
        let counts = |name: &str| {
            BrokerConfig::any_setting(name).is_some()
                || name.starts_with("listener.name.")
                || zookeeper::ADDRESS_SETTINGS.contains(&name)
        };
        for (name, Given { value, place, .. }) in input.given.iter_mut().filter(|(name, _)| counts(name)) {
            let resolved = providers
                .resolve(value)
                .map_err(|why| format!("{}: {why} ({place})", name.escape_debug()))?;
            if let Some(resolved) = resolved {
                let given = std::mem::replace(value, resolved.clone());
                references.0.insert(name.clone(), Reference { given, resolved });
            }
        }
        Ok((input, references))
    }

    fn check_resolved(&self) -> Result<Config, ConfigError> {
        let (mut input, default_host) = (self.clone(), if self.in_container() { "" } else { "127.0.0.1" });
        for (name, value, source) in zookeeper::addresses(|name| self.value(name), default_host) {
            input.given.insert(name.into(), Given { value, ..self.given[source].clone() });
            input.given.retain(|name, _| !zookeeper::ADDRESS_SETTINGS.contains(&&**name));
        }
        for (name, value, place) in self.images.settings(self.in_container()).map_err(ConfigError)? {
            if !input.given.keys().any(|set| names::is_same_prefixed(set, &name)) {
                input.given.entry(name).or_insert(Given { value, place, strict: true });
            }
        }
        input.try_check().map_err(|why| ConfigError(input.with_place(why)))
    }

    /// Adds the source of the first setting that a complaint names, unless it tells a source already.
    fn with_place(&self, why: String) -> String {
        let mut words = why.split([' ', ':', ';', ',', '=']);
        match words.find_map(|word| self.given.get_key_value(word)) {
            Some((name, Given { place, .. })) if !self.given.values().any(|it| why.contains(&it.place)) => {
                format!("{why} ({} is from {place})", name.escape_debug())
            }
            _ => why,
        }
    }

    /// Sorts one setting into those that count, those that are ignored, and those that are unknown.
    fn sort(&self, name: &str, given: &Given, listeners: &[String], into: &mut Sorted) -> Result<(), String> {
        let (Given { value, place, strict }, shown) = (given, name.escape_debug());
        let remove = |why: &dyn std::fmt::Display| format!("{why}; remove {shown} from {place}");
        foreign::check_honoured(name, value.trim()).map_err(|why| remove(&why))?;
        let known = match names::read_prefixed(name, value.trim(), listeners) {
            Some(prefixed) => prefixed.map_err(|why| remove(&why))?,
            None if let Some(setting) = BrokerConfig::any_setting(name) => {
                Prefixed::Setting(name.into(), setting)
            }
            None if name.starts_with("config.providers") => return Ok(()),
            None if foreign::is_meaningless(name) || zookeeper::ADDRESS_SETTINGS.contains(&name) => {
                Prefixed::Ignored
            }
            // It may be a line of a key or a password that has lost its backslash.
            None if !strict
                && !name.contains('.')
                && (name.len() > 40 || name.contains(|c: char| !c.is_ascii_lowercase()))
                && !names::is_about_security(name) =>
            {
                into.warnings.push(format!("{place} is not a setting"));
                return Ok(());
            }
            None => {
                let nearest = suggestion(name, BrokerConfig::all_settings());
                let unknown = format!("{name:?} is not a setting ({place}){nearest}");
                if *strict || names::is_about_security(name) {
                    return Err(unknown);
                }
                into.warnings.push(unknown);
                return Ok(());
            }
        };
        match known {
            Prefixed::Ignored => into.ignored.push(shown.to_string()),
            // Kafka's own files leave these empty to switch them off.
            Prefixed::Setting(_, setting)
                if value.trim().is_empty() && setting.default.is_none() && names::is_about_security(name) => {
            }

            Prefixed::Setting(name, setting) => {
                if into
                    .values
                    .insert(name, setting.check(value).map_err(|why| format!("{why} ({place})"))?)
                    .is_some()
                {
                    return Err(remove(&"it is set twice, in two spellings"));
                }
            }
        }
        Ok(())
    }

    fn try_check(&self) -> Result<Config, String> {
        // A listener's own settings can be read only once the listeners are known.
        let (mut sorted, is_own) = (Sorted::default(), |name: &str| name.starts_with("listener.name."));
        for (name, given) in self.given.iter().filter(|(name, _)| !is_own(name)) {
            self.sort(name, given, &[], &mut sorted)?;
        }
        let mut broker = BrokerConfig::build(|setting| sorted.values.get(setting.name).cloned());
        if broker.in_container {
            container::add_defaults(&mut sorted.values, &broker, &mut sorted.warnings);
            broker = BrokerConfig::build(|setting| sorted.values.get(setting.name).cloned());
        }
        for (name, given) in self.given.iter().filter(|(name, _)| is_own(name)) {
            self.sort(name, given, &listener::names(&broker), &mut sorted)?;
        }
        let Sorted { mut values, mut warnings, ignored } = sorted;
        let declared =
            declared::parse(&broker.create_topics).map_err(|why| format!("create.topics: {why}"))?;
        if self.value("zookeeper.connect").is_some() {
            let given = self.given.iter().map(|(name, given)| (&**name, given.value.trim()));
            warnings.extend(zookeeper::check_alone(&broker, given)?);
        }
        let is_legal = |id: &String| {
            id.len() <= 63 && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+/=".contains(c))
        };
        if !broker.cluster_id.as_ref().is_none_or(is_legal) {
            return Err("cluster.id must be up to 63 letters, digits and `-_.+/=`".into());
        }
        let [data_dir] = &broker.log_dirs.clone()[..] else {
            return Err("log.dirs must name exactly one directory, with no comma in it".into());
        };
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
            return Err("super.users must be a list such as User:admin;User:CN=node-1".into());
        }
        let mut connections_per_host = Vec::new();
        for entry in &broker.max_connections_overrides {
            let parts = entry
                .rsplit_once(':')
                .and_then(|(host, count)| Some((host.trim(), count.trim().parse().ok()?)));
            let (host, count) =
                parts.ok_or(format!("max.connections.per.ip.overrides: {entry:?} must be HOST:COUNT"))?;
            connections_per_host.push((host.trim_matches(['[', ']']).into(), count));
        }
        if broker.assignors.is_empty() {
            return Err("group.consumer.assignors must name uniform, range or both".into());
        }
        let (mut listeners, controller_listener) = listener::resolve(&broker)?;
        let cluster = ClusterConfig::new(&broker, &listeners, controller_listener)?;
        if let (Some(listener), Some(listed)) = (&cluster.listener, cluster.voters.get(&broker.node_id))
            && ![0, listed.port].contains(&listener.bind.port)
        {
            warnings.push(format!(
"controller.quorum.voters has this node at {listed}, and its controller listener has port {}; unless that port is \
                 mapped, the other voters cannot reach it",
listener.bind.port
));
        }
        if let Some(topic) = declared.iter().find(|it| cluster.contacts.is_empty() && it.replicas > Some(1)) {
            let why = format!(
                "create.topics: no other node is named; give {} one replica, or list more in controller.quorum.voters",
                topic.name
            );
            if cluster.is_alone() {
                return Err(why);
            }
            warnings.push(why);
        }
        if cluster.has_others() {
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
        warnings.extend(cluster.warning(broker.node_id, &listeners));
        let security =
            SecurityConfig::new(&broker, &values, &self.images, (&listeners, &cluster), &mut warnings)?;
        let http = Address::parse(&broker.http_listen).map_err(|why| format!("http.listen: {why}"))?;
        let config = Config {
            data_dir: data_dir.into(),
            broker,
            values,
            listeners,
            cluster,
            security,
            connections_per_host,
            http,
            declared,
            warnings,
            ignored,
            references: References::default(),
        };
        config.layers().check_topic(&Values::new())?;
        config.layers().check_group(&Values::new()).map_err(|why| format!("group.{why}"))?;
        Ok(config)
    }
}

fn unreadable(file: &str, why: &dyn std::fmt::Display) -> ConfigError {
    ConfigError(format!("cannot read {file}: {why}; check the file given to --config"))
}

impl Config {
    /// The layers of a broker on which nothing was set while it ran.
    pub fn layers(&self) -> Layers<'_> {
        static NONE: Values = Values::new();
        Layers { broker: &NONE, all_brokers: &NONE, start: self }
    }

    /// Whether clients have no need of this listener.
    pub fn is_for_nodes(&self, listener: &Listener) -> bool {
        let is_for_brokers = listener.name == self.cluster.peer_listener && self.cluster.has_others();
        self.cluster.listener.as_ref() == Some(listener) || (is_for_brokers && self.listeners.len() > 1)
    }

    #[cfg(any(test, fuzzing))]
    pub fn with(settings: &[(&str, &str)]) -> Self {
        let mut input = Input::default();
        settings.iter().for_each(|(name, value)| input.set(name, value, "a test"));
        input.check().unwrap()
    }
}
