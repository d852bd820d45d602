//! Says how an OAuth issuer is reached over HTTP: through which proxy, and trusting which certificate
//! authorities. Kafka's ways of giving those come first, and then the variables that most programs read.

use std::collections::BTreeMap;

use super::{ImageVariables, Secret, SecuritySettings};

/// The usual variables.
pub(super) const VARIABLES: [&str; 7] =
    ["https_proxy", "HTTPS_PROXY", "http_proxy", "HTTP_PROXY", "no_proxy", "NO_PROXY", "SSL_CERT_FILE"];
/// Java's default for `http.nonProxyHosts`.
const LOOPBACK_HOSTS: &str = "localhost|127.*|[::1]";

/// How one URL is fetched.
#[derive(Debug, Clone, Default)]
pub struct WebAccess {
    /// The proxy's URL, which may hold a password.
    pub proxy: Option<Secret>,
    /// The hosts that are reached without the proxy. Each may begin or end with `*`.
    pub direct_hosts: Vec<String>,
    /// Whether the proxy is from a variable that Kafka does not read, and that may be meant for other programs.
    pub is_proxy_optional: bool,
    /// The settings of a trust store, if there is one to use in place of the public certificate authorities.
    pub trust: Option<SecuritySettings>,
}

/// How a command gets its OAUTHBEARER token.
#[derive(Debug, Clone)]
pub struct TokenRequest {
    /// The issuer's token endpoint, or a `file:` URL of a file that holds the token.
    pub url: String,
    /// The client id and the client secret.
    pub client: Option<(String, Secret)>,
    /// Whether those two are URL-encoded in the Authorization header, as RFC 6749 asks and not every issuer expects.
    pub encodes_client: bool,
    pub scope: Option<String>,
    /// The SASL extensions to send with the token (KIP-342).
    pub extensions: Vec<(String, String)>,
    pub web: WebAccess,
}

impl WebAccess {
    /// `options` are those of the OAUTHBEARER login module.
    pub(in crate::config) fn new(
        url: &str,
        options: &BTreeMap<String, Secret>,
        variables: &ImageVariables,
    ) -> Self {
        let trust = trust_store(options, variables);
        let is_https = url.starts_with("https:");
        let (scheme, default_port) = if is_https { ("https", "443") } else { ("http", "80") };
        let property = |name: &str| variables.system_property(&format!("{scheme}.{name}"));
        if let Some(host) = property("proxyHost").filter(|host| !host.is_empty()) {
            let hosts = variables.system_property("http.nonProxyHosts").unwrap_or(LOOPBACK_HOSTS);
            return Self {
                proxy: Some(Secret(format!(
                    "http://{host}:{}",
                    property("proxyPort").unwrap_or(default_port)
                ))),
                direct_hosts: hosts.split('|').map(Into::into).collect(),
                is_proxy_optional: false,
                trust,
            };
        }
        let either_case = |name: &str| variables.get(name).or(variables.get(&name.to_ascii_uppercase()));
        // In `no_proxy`, a name stands for its subdomains too.
        let hosts = crate::config::split_list(either_case("no_proxy").unwrap_or_default());
        let hosts = hosts.map(|host| host.trim_start_matches("*.").trim_start_matches('.'));
        Self {
            proxy: either_case(&format!("{scheme}_proxy")).map(|url| Secret(url.into())),
            direct_hosts: hosts.flat_map(|host| [host.into(), format!("*.{host}")]).collect(),
            is_proxy_optional: true,
            trust,
        }
    }
}

fn trust_store(options: &BTreeMap<String, Secret>, variables: &ImageVariables) -> Option<SecuritySettings> {
    let option = |name: &str| options.get(name).map(|value| &*value.0);
    let property = |name: &str| variables.system_property(name);
    let sources = [
        (option("ssl.truststore.location"), option("ssl.truststore.password")),
        (property("javax.net.ssl.trustStore"), property("javax.net.ssl.trustStorePassword")),
        (variables.get("SSL_CERT_FILE"), None),
    ];
    let certificates = option("ssl.truststore.certificates");
    let (location, password) = sources.into_iter().find(|(path, _)| path.is_some()).unwrap_or_default();
    certificates.or(location)?;
    Some(SecuritySettings::build(|setting| {
        let value = match setting.name {
            "ssl.truststore.certificates" => certificates,
            "ssl.truststore.location" => location,
            "ssl.truststore.password" => password,
            _ => None,
        };
        value.map(Into::into)
    }))
}
