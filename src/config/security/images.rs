//! Translates the environment variables with which the Kafka container images of Apache, Confluent and
//! Bitnami set up TLS and SASL, and keeps those that name a proxy or an option of the JVM.

use std::collections::BTreeMap;
use std::path::Path;

use super::jaas::{self, LoginModule, Sections};
use super::{SERVER_SECTION, SaslMechanism, Secret};
use crate::config::setting::RawSetting;
use crate::config::split_list;

const SECRETS: &str = "/etc/kafka/secrets";
const BITNAMI_CERTIFICATES: [&str; 2] = ["/opt/bitnami/kafka/config/certs", "/bitnami/kafka/config/certs"];
const BITNAMI_JAAS_FILES: [&str; 2] =
    ["/bitnami/kafka/config/kafka_jaas.conf", "/opt/bitnami/kafka/config/kafka_jaas.conf"];

/// Variables that name a file in the secrets directory, each with the setting that gets the file's path.
const FILE_NAMES: [(&str, &str); 2] = [
    ("KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"),
    ("KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"),
];
/// Variables that name a file in the secrets directory, each with the setting that gets the file's content.
const CREDENTIALS: [(&str, &str); 3] = [
    ("KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"),
    ("KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"),
    ("KAFKA_SSL_TRUSTSTORE_CREDENTIALS", "ssl.truststore.password"),
];
/// Bitnami's variables. Each has a twin that ends in `_FILE`, and names a file with the value.
const BITNAMI: &str = "\
    KAFKA_OPTS KAFKA_CERTIFICATE_PASSWORD KAFKA_CLIENT_USERS KAFKA_CLIENT_PASSWORDS KAFKA_BROKER_USER \
    KAFKA_BROKER_PASSWORD KAFKA_CONTROLLER_USER KAFKA_CONTROLLER_PASSWORD KAFKA_INTER_BROKER_USER \
    KAFKA_INTER_BROKER_PASSWORD KAFKA_TLS_TYPE KAFKA_TLS_TRUSTSTORE_FILE KAFKA_TLS_CLIENT_AUTH";
/// The variables from which a JVM that runs Kafka gets its options. A later one overrides an earlier one.
const JAVA_OPTIONS: [&str; 4] = ["JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "KAFKA_OPTS", "EXTRA_ARGS"];

/// The security variables of those images that are set, by name.
#[derive(Debug, Default, Clone)]
pub struct ImageVariables(BTreeMap<String, Secret>);

impl ImageVariables {
    /// Stores the variable if it is one of the images' security variables, and returns whether it is.
    pub fn take(&mut self, name: &str, value: &str) -> bool {
        let listed = FILE_NAMES.iter().chain(&CREDENTIALS).map(|(variable, _)| *variable);
        let is_bitnamis = |name: &str| BITNAMI.split_whitespace().any(|it| it == name);
        let is_image_variable = listed.chain(JAVA_OPTIONS).chain(super::web::VARIABLES).any(|it| it == name)
            || is_bitnamis(name)
            || name.strip_suffix("_FILE").is_some_and(is_bitnamis)
            || listener_in(name).is_some();
        if is_image_variable && !value.trim().is_empty() {
            self.0.insert(name.into(), Secret(value.trim().into()));
        }
        is_image_variable
    }

    /// Returns the variables of this process, for a command that is not a broker.
    pub fn of_this_process() -> Self {
        let mut variables = Self::default();
        for (name, value) in std::env::vars_os() {
            variables.take(&name.to_string_lossy(), &value.to_string_lossy());
        }
        variables
    }

    /// Gives each of Bitnami's variables the content of the file that its `_FILE` twin names.
    pub fn read_files(&mut self) -> Result<(), String> {
        for name in BITNAMI.split_whitespace() {
            if let Some(path) = self.get(&format!("{name}_FILE")) {
                let value = std::fs::read_to_string(path)
                    .map_err(|error| format!("cannot read the file that {name}_FILE names: {error}"))?;
                self.0.insert(name.into(), Secret(value.trim().into()));
            }
        }
        Ok(())
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        Some(&self.0.get(name)?.0)
    }

    /// Returns the value that an option `-Dname=value` of the JVM gives to a system property.
    pub(super) fn system_property(&self, name: &str) -> Option<&str> {
        let options = JAVA_OPTIONS.iter().filter_map(|variable| self.get(variable));
        let mut values = options.flat_map(str::split_whitespace).filter_map(|option| {
            option.trim_matches(['"', '\'']).strip_prefix("-D")?.strip_prefix(name)?.strip_prefix('=')
        });
        values.next_back().map(|value| value.trim_start_matches(['"', '\'']))
    }

    /// Returns the sections of the JAAS file that the JVM's options name, if they name one.
    pub fn jaas_file(&self) -> Result<Option<Sections>, String> {
        let Some(path) = self.system_property("java.security.auth.login.config") else { return Ok(None) };
        let path = path.trim_start_matches(['=', '"', '\'']).trim_start_matches("file:");
        // Bitnami's image used to write this file from its variables, or to copy it from its other directory.
        if BITNAMI_JAAS_FILES.contains(&path) && !Path::new(path).exists() {
            return Ok(None);
        }
        read_jaas_file(path).map(Some)
    }

    /// Returns the name and the password of each user in Bitnami's variables for clients.
    pub(super) fn client_users(&self) -> Result<Vec<(String, String)>, String> {
        let list = |variable, older| {
            let text = self.get(variable).or(self.get(older)).unwrap_or_default().replace(';', ",");
            split_list(&text).map(String::from).collect::<Vec<_>>()
        };
        let mut users = list("KAFKA_CLIENT_USERS", "KAFKA_BROKER_USER");
        let passwords = list("KAFKA_CLIENT_PASSWORDS", "KAFKA_BROKER_PASSWORD");
        if users.is_empty() && !passwords.is_empty() {
            users.push("user".into());
        }
        if users.len() != passwords.len() {
            return Err(
                "KAFKA_CLIENT_USERS and KAFKA_CLIENT_PASSWORDS must be lists of the same length".into()
            );
        }
        Ok(users.into_iter().zip(passwords).collect())
    }

    /// Returns the settings that the variables imply. Each applies only if no other source sets it. As in
    /// those images, the files with passwords need to exist only if the node `uses_tls`.
    pub(in crate::config) fn settings(
        &self,
        in_container: bool,
        uses_tls: bool,
    ) -> Result<Vec<RawSetting>, String> {
        let mut settings = Vec::new();
        let mut imply = |name: &str, value: &str, variable: &str| {
            let origin = format!("the variable {}", variable.escape_debug());
            settings.push(RawSetting { name: name.into(), value: value.into(), origin });
        };
        let in_secrets = |variable| Some(Path::new(SECRETS).join(self.get(variable)?));
        for (variable, name) in FILE_NAMES {
            in_secrets(variable).inspect(|path| imply(name, &path.to_string_lossy(), variable));
        }
        for (variable, name) in CREDENTIALS {
            if let Some(path) = in_secrets(variable).filter(|path| uses_tls || path.exists()) {
                // The error leaves out the file's name, because the variable may hold the password itself by
                // mistake.
                let unread =
                    |error| format!("cannot read the file in {SECRETS} that {variable} names: {error}");
                imply(name, &std::fs::read_to_string(path).map_err(unread)?, variable);
            }
            self.get("KAFKA_CERTIFICATE_PASSWORD")
                .inspect(|it| imply(name, it, "KAFKA_CERTIFICATE_PASSWORD"));
        }
        for (variable, Secret(value)) in &self.0 {
            if let Some(listener) = listener_in(variable) {
                imply(&super::names::prefixed(listener, None, "ssl.client.auth"), value, variable);
            }
        }
        self.get("KAFKA_TLS_TRUSTSTORE_FILE")
            .inspect(|path| imply("ssl.truststore.location", path, "KAFKA_TLS_TRUSTSTORE_FILE"));
        if self.get("KAFKA_CLIENT_PASSWORDS").or(self.get("KAFKA_BROKER_PASSWORD")).is_some() {
            imply("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512", "KAFKA_CLIENT_PASSWORDS");
        }
        if in_container {
            settings.extend(self.bitnami_stores());
        }
        Ok(settings)
    }

    /// Returns the `ssl.client.auth` that Bitnami's image would use on every TLS listener. It is
    /// `KAFKA_TLS_CLIENT_AUTH`, or else `required` if the key store is in Bitnami's directory.
    pub fn client_auth(&self, keystore: Option<&str>) -> Option<&str> {
        let is_bitnamis =
            |path: &str| BITNAMI_CERTIFICATES.iter().any(|directory| path.starts_with(directory));
        self.get("KAFKA_TLS_CLIENT_AUTH").or(keystore.is_some_and(is_bitnamis).then_some("required"))
    }

    fn bitnami_stores(&self) -> Vec<RawSetting> {
        let is_pem = self.get("KAFKA_TLS_TYPE").is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
        let find = |name: &str, store: &str| {
            let file = format!("kafka.{store}.{}", if is_pem { "pem" } else { "jks" });
            let path = BITNAMI_CERTIFICATES
                .iter()
                .map(|it| format!("{it}/{file}"))
                .find(|it| Path::new(it).exists())?;
            Some(RawSetting { name: name.into(), value: path.clone(), origin: path })
        };
        [find("ssl.keystore.location", "keystore"), find("ssl.truststore.location", "truststore")]
            .into_iter()
            .flatten()
            .collect()
    }

    /// Returns the sections of the JAAS file that `KAFKA_OPTS` names, or of one in Bitnami's directory. With no
    /// such file, it builds equivalent sections from Bitnami's variables for users and passwords.
    pub fn sections(&self, controller_listener: Option<&str>) -> Result<Sections, String> {
        if let Some(sections) = self.jaas_file()? {
            return Ok(sections);
        }
        if let Some(path) = BITNAMI_JAAS_FILES.into_iter().find(|path| Path::new(path).exists()) {
            return read_jaas_file(path);
        }
        let own = |role: &str, default| {
            let user = self.get(&format!("KAFKA_{role}_USER")).unwrap_or(default);
            Some((user, self.get(&format!("KAFKA_{role}_PASSWORD"))?))
        };
        let clients = self.client_users()?;
        let clients = clients.iter().map(|(user, password)| (&**user, &**password)).collect();
        let mut sections =
            Sections::from([(SERVER_SECTION.into(), modules(own("INTER_BROKER", "user"), clients))]);
        if let Some(listener) = controller_listener {
            let name = format!("{}.{SERVER_SECTION}", listener.to_ascii_lowercase());
            sections.insert(name, modules(own("CONTROLLER", "controller_user"), Vec::new()));
        }
        Ok(sections)
    }
}

fn read_jaas_file(path: &str) -> Result<Sections, String> {
    let unread = |why: &dyn ToString| {
        format!("cannot read {path:?}: {}; check the JAAS file in KAFKA_OPTS", why.to_string())
    };
    let bytes = std::fs::read(path).map_err(|error| unread(&error))?;
    jaas::parse_sections(&crate::config::properties::decode(&bytes)).map_err(|why| unread(&why))
}

/// Returns the listener's name in a variable of the form `KAFKA_TLS_<LISTENER>_CLIENT_AUTH`.
fn listener_in(variable: &str) -> Option<&str> {
    variable.strip_prefix("KAFKA_TLS_")?.strip_suffix("_CLIENT_AUTH")
}

/// Builds PLAIN and SCRAM login modules from this node's own user name and password, and those of its
/// clients.
fn modules(own: Option<(&str, &str)>, clients: Vec<(&str, &str)>) -> Vec<LoginModule> {
    let users = clients.into_iter().chain(own).map(|(user, password)| (format!("user_{user}"), password));
    let own = own
        .into_iter()
        .flat_map(|(user, password)| [("username".into(), user), ("password".into(), password)]);
    let options: BTreeMap<_, _> = users.chain(own).map(|(key, value)| (key, Secret(value.into()))).collect();
    let module =
        |mechanism: SaslMechanism| LoginModule { class: mechanism.module().into(), options: options.clone() };
    vec![module(SaslMechanism::Plain), module(SaslMechanism::Scram(crate::types::ScramMechanism::Sha256))]
}
