//! Reads the connection settings in a Kafka `client.properties` file, for the command line's
//! `--command-config`. The file's other settings are meant for other programs, and are ignored.

use std::collections::BTreeMap;
use std::path::Path;

use super::security::{ImageVariables, jaas};
use super::{
    ClientSecurityConfig, ConfigValues, SaslCredentials, SaslMechanism, Secret, SecurityProtocol,
    SecuritySettings, TokenRequest, WebAccess, parse_properties,
};

/// Where Linux distributions and macOS keep the certificates of the public certificate authorities. The first
/// that exists is the default trust store.
const SYSTEM_TRUST: [&str; 3] =
    ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
/// The section of a JAAS file that configures a client.
const CLIENT_SECTION: &str = "KafkaClient";

type LoginOptions = BTreeMap<String, Secret>;

/// Where and how the command line connects to a cluster.
#[derive(Debug, Default)]
pub struct ClientConfig {
    /// The value of `bootstrap.servers`.
    pub servers: Option<String>,
    pub security: ClientSecurityConfig,
}

impl ClientConfig {
    pub fn read(path: &Path) -> Result<Self, String> {
        Self::new(Self::read_values(path)?).map_err(|why| unusable(path, &why))
    }

    /// Returns every setting in a client's properties file.
    pub fn read_values(path: &Path) -> Result<ConfigValues, String> {
        let bytes = std::fs::read(path).map_err(|error| unusable(path, &error))?;
        let properties = parse_properties(&bytes).map_err(|error| unusable(path, &error))?;
        Ok(properties.into_iter().map(|property| (property.key, property.value)).collect())
    }

    pub fn new(mut values: ConfigValues) -> Result<Self, String> {
        values.retain(|name, value| !value.is_empty() || name == "ssl.endpoint.identification.algorithm");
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
        let mut security = ClientSecurityConfig::default();
        if protocol.has_sasl() {
            let variables = ImageVariables::of_this_process();
            let options = login_options(settings.jaas.as_ref(), &variables)?;
            let mechanism = values.get("sasl.mechanism").map(|name| name.to_ascii_uppercase());
            match mechanism.as_deref().and_then(SaslMechanism::named) {
                Some(SaslMechanism::OAuth) => {
                    security.token = Some(token_request(&values, &options, &variables)?);
                }
                Some(mechanism) => security.sasl = Some(credentials(mechanism, options)?),
                None => {
                    return Err(
                        "sasl.mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER".into()
                    );
                }
            }
        }
        security.tls = protocol.has_tls().then_some(settings);
        Ok(Self { servers: values.remove("bootstrap.servers"), security })
    }
}

fn unusable(path: &Path, why: &dyn std::fmt::Display) -> String {
    format!("cannot use {}: {why}; check the file given to --command-config", path.display())
}

/// Returns the options of the login module in `sasl.jaas.config`, or else in the JAAS file that `KAFKA_OPTS`
/// names.
fn login_options(jaas: Option<&Secret>, variables: &ImageVariables) -> Result<LoginOptions, String> {
    let modules = match jaas {
        Some(Secret(text)) => jaas::parse_modules(text).map_err(|why| format!("sasl.jaas.config: {why}"))?,
        None => variables.jaas_file()?.and_then(|mut file| file.remove(CLIENT_SECTION)).unwrap_or_default(),
    };
    Ok(modules.into_iter().rev().flat_map(|module| module.options).collect())
}

fn credentials(mechanism: SaslMechanism, mut options: LoginOptions) -> Result<SaslCredentials, String> {
    let (Secret(user), password) = options
        .remove("username")
        .zip(options.remove("password"))
        .ok_or("sasl.jaas.config needs a username and a password")?;
    let is_token = options.get("tokenauth").is_some_and(|it| it.0.eq_ignore_ascii_case("true"));
    Ok(SaslCredentials { mechanism, user, password, previous_password: None, is_token })
}

fn token_request(
    values: &ConfigValues,
    options: &LoginOptions,
    variables: &ImageVariables,
) -> Result<TokenRequest, String> {
    // Kafka 4.1 added settings for what used to be options of the login module.
    let get = |setting: &str, option: &str| {
        let value = values.get(&format!("sasl.oauthbearer.{setting}"));
        value.or(options.get(option).map(|value| &value.0)).cloned()
    };
    let url = values.get("sasl.oauthbearer.token.endpoint.url").cloned().unwrap_or_default();
    let secret = get("client.credentials.client.secret", "clientSecret").map(Secret);
    let client = get("client.credentials.client.id", "clientId").zip(secret);
    let is_endpoint = ["https://", "http://"].iter().any(|scheme| url.starts_with(scheme));
    if !is_endpoint && !url.starts_with("file:") {
        return Err(
            "OAUTHBEARER needs a sasl.oauthbearer.token.endpoint.url that begins with https:, http: or \
                    file:"
                .into(),
        );
    } else if is_endpoint && client.is_none() {
        return Err("a token endpoint needs sasl.oauthbearer.client.credentials.client.id and .secret, or \
                    clientId and clientSecret in sasl.jaas.config"
            .into());
    }
    let extensions = options
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix("extension_")?.into(), value.0.clone())));
    Ok(TokenRequest {
        web: WebAccess::new(&url, options, variables),
        url,
        client,
        encodes_client: values
            .get("sasl.oauthbearer.header.urlencode")
            .is_some_and(|it| it.eq_ignore_ascii_case("true")),
        scope: get("scope", "scope"),
        extensions: extensions.collect(),
    })
}
