//! Calls an OAuth issuer over HTTP, for its keys or for a token. Every call blocks, and is bounded in time and
//! in size.

use std::sync::Arc;
use std::time::Duration;

use ureq::http::Response;
use ureq::tls::{Certificate, RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

use crate::config::{Secret, WebAccess};
use crate::security::tls::stores;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: u64 = 1 << 20;
const MAX_REDIRECTS: u32 = 5;

/// The HTTP client for one URL.
#[derive(Debug)]
pub(super) struct WebClient {
    /// The ways to reach the URL, in the order in which they are tried.
    routes: Vec<Agent>,
}

impl WebClient {
    /// Reads the trust store, if `url` needs one. It connects to nothing.
    pub fn new(url: &str, access: &WebAccess) -> Result<Self, String> {
        let is_https = url.starts_with("https:");
        let roots = match access.trust.as_ref().filter(|_| is_https) {
            None => RootCerts::WebPki,
            Some(store) => {
                stores::trusted(store)?.iter().map(|it| Certificate::from_der(it).to_owned()).into()
            }
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build();
        let agent = |proxy| {
            let config = Agent::config_builder().tls_config(tls.clone()).timeout_global(Some(TIMEOUT));
            // A redirect must not lead from HTTPS to HTTP, where anyone could respond.
            config.https_only(is_https).max_redirects(MAX_REDIRECTS).proxy(proxy).build().new_agent()
        };
        let routes = match access.proxy.as_ref().map(|Secret(url)| proxy(url, &access.direct_hosts)) {
            // Kafka ignores the usual variables, so a deployment may have one that does not lead to its issuer.
            Some(Ok(proxy)) if access.is_proxy_optional => vec![agent(Some(proxy)), agent(None)],
            Some(proxy) if !access.is_proxy_optional => {
                vec![agent(Some(
                    proxy.map_err(|_| "the proxy's host or port in the JVM's options is not valid")?,
                ))]
            }
            _ => vec![agent(None)],
        };
        Ok(Self { routes })
    }

    /// Sends a request by each route until one succeeds, and returns the response's body.
    pub fn call(
        &self,
        send: impl Fn(&Agent) -> Result<Response<Body>, ureq::Error>,
    ) -> Result<Vec<u8>, String> {
        let mut errors = Vec::new();
        for agent in &self.routes {
            let read = |mut response: Response<Body>| {
                response.body_mut().with_config().limit(MAX_BODY_BYTES).read_to_vec()
            };
            match send(agent).and_then(read) {
                Ok(body) => return Ok(body),
                Err(ureq::Error::RequireHttpsOnly(_)) => {
                    errors.push("it redirects from HTTPS to HTTP".into())
                }
                Err(error) if agent.config().proxy().is_some() => {
                    errors.push(format!("{error} (with the proxy)"))
                }
                Err(error) => errors.push(error.to_string()),
            }
        }
        Err(errors.join(", and then "))
    }
}

fn proxy(url: &str, direct_hosts: &[String]) -> Result<Proxy, ureq::Error> {
    let parsed = Proxy::new(url)?;
    let mut proxy = Proxy::builder(parsed.protocol()).host(parsed.host()).port(parsed.port());
    if let Some(user) = parsed.username() {
        proxy = proxy.username(user).password(parsed.password().unwrap_or_default());
    }
    direct_hosts.iter().fold(proxy, |proxy, host| proxy.no_proxy(host)).build()
}

/// Returns the path in a `file:` URL, or `None` for another kind of URL.
pub(super) fn file_path(url: &str) -> Option<&str> {
    url.strip_prefix("file:").map(|path| path.strip_prefix("//").unwrap_or(path))
}
