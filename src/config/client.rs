//! Reads the connection settings in a Kafka `client.properties` file, for the command line's
//! `--command-config`. The file's other settings are meant for other programs, and are ignored.

use std::path::Path;

use super::security::jaas;
use super::{
    ClientSecurityConfig, ConfigValues, SaslCredentials, SaslMechanism, Secret, SecurityProtocol,
    SecuritySettings, parse_properties,
};

/// Where Linux distributions and macOS keep the certificates of the public certificate authorities. The first
/// that exists is the default trust store.
const SYSTEM_TRUST: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];

/// Where and how the command line connects to a cluster.
#[derive(Debug, Default)]
pub struct ClientConfig {
    /// The value of `bootstrap.servers`.
    pub servers: Option<String>,
    pub security: ClientSecurityConfig,
}

impl ClientConfig {
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string());
        let properties = bytes.and_then(|bytes| parse_properties(&bytes).map_err(|error| error.to_string()));
        let config =
            properties.and_then(|all| Self::new(all.into_iter().map(|it| (it.key, it.value)).collect()));
        config.map_err(|why| {
            format!("cannot use {}: {why}; check the file given to --command-config", path.display())
        })
    }

    fn new(mut values: ConfigValues) -> Result<Self, String> {
        values.retain(|name, value| !value.is_empty() || name == "ssl.endpoint.identification.algorithm");
        // Drop TLS 1.0 and 1.1 from the list instead of failing: files for Java clients often name them, and
        // no broker picks them.
        values.entry("ssl.enabled.protocols".into()).and_modify(|list| {
            *list = super::split_list(list)
                .filter(|it| !["TLSv1", "TLSv1.1"].contains(it))
                .collect::<Vec<_>>()
                .join(",")
        });
        for setting in SecuritySettings::SETTINGS {
            if let Some(value) = values.get_mut(setting.name) {
                *value = setting.check(value)?;
            }
        }
        let protocol = SecurityProtocol::named(values.get("security.protocol").map_or("PLAINTEXT", |it| it));
        let protocol =
            protocol.ok_or("security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")?;
        let mut settings = SecuritySettings::build(|setting| values.get(setting.name).cloned());
        if settings.truststore_location.is_none() && settings.truststore_certificates.is_none() {
            settings.truststore_location =
                SYSTEM_TRUST.into_iter().find(|path| Path::new(path).exists()).map(Into::into);
        }
        let sasl = protocol
            .has_sasl()
            .then(|| sasl_credentials(values.get("sasl.mechanism"), settings.jaas.as_ref()))
            .transpose()?;
        Ok(Self {
            servers: values.remove("bootstrap.servers"),
            security: ClientSecurityConfig { tls: protocol.has_tls().then_some(settings), sasl },
        })
    }
}

fn sasl_credentials(mechanism: Option<&String>, jaas: Option<&Secret>) -> Result<SaslCredentials, String> {
    let mechanism = mechanism
        .and_then(|name| SaslMechanism::named(&name.to_ascii_uppercase()))
        .filter(|it| *it != SaslMechanism::OAuth);
    let mechanism = mechanism.ok_or("sasl.mechanism must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")?;
    let modules =
        jaas::parse_modules(jaas.map_or("", |it| &it.0)).map_err(|why| format!("sasl.jaas.config: {why}"))?;
    let option = |name| modules.iter().find_map(|module| module.options.get(name).cloned());
    let (Secret(user), password) = option("username")
        .zip(option("password"))
        .ok_or("sasl.jaas.config needs a username and a password")?;
    Ok(SaslCredentials { mechanism, user, password, previous_password: None })
}
