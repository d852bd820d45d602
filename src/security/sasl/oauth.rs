//! Implements the server side of OAUTHBEARER (RFC 7628). It checks a client's token against the keys that the
//! issuer publishes at `sasl.oauthbearer.jwks.endpoint.url`, and keeps those keys fresh.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use tokio::sync::Mutex;

use super::token::{Claims, KeySet, UNKNOWN_KEY};
use super::web::{self, WebClient};
use super::{AuthenticationError, MALFORMED, OTHER_USER, scram};
use crate::config::{SecuritySettings, WebAccess};
use crate::platform::{Now, blocking};

/// The least time between two fetches of the keys. A token with an unknown key triggers a fetch, and anyone
/// can send such a token.
const MIN_REFRESH: Duration = Duration::from_secs(1);

/// Validates the tokens of one listener, and caches their issuer's public keys.
#[derive(Debug)]
pub(super) struct TokenValidator {
    settings: SecuritySettings,
    web: WebClient,
    keys: ArcSwap<KeySet>,
    /// This lock is held while the keys are fetched, so only one fetch runs at a time.
    fetched: Arc<Mutex<FetchTimes>>,
}

#[derive(Debug, Default)]
struct FetchTimes {
    last_attempt: Option<Instant>,
    last_success: Option<Instant>,
}

impl TokenValidator {
    /// A key file is checked at once. An HTTP endpoint is first contacted when a client authenticates, so
    /// that an outage of the issuer cannot keep the broker from starting.
    pub fn new(settings: &SecuritySettings, access: &WebAccess) -> Result<Arc<Self>, String> {
        let web = WebClient::new(settings.jwks_url.as_deref().unwrap_or_default(), access)?;
        let issuer =
            Self { settings: settings.clone(), web, keys: ArcSwap::default(), fetched: Arc::default() };
        if !["https://", "http://"].iter().any(|scheme| issuer.url().starts_with(scheme)) {
            issuer.fetch().map_err(|why| format!("cannot use sasl.oauthbearer.jwks.endpoint.url: {why}"))?;
        }
        Ok(Arc::new(issuer))
    }

    fn url(&self) -> &str {
        self.settings.jwks_url.as_deref().unwrap_or_default()
    }

    /// Validates the token in a client's first message, and returns its claims. This may wait for a fetch of
    /// the keys.
    pub async fn check(self: &Arc<Self>, message: &str) -> Result<Claims, AuthenticationError> {
        let (authorization_id, token) = parse(message)?;
        // Refresh keys that are due. If another connection is fetching them already, go on with the cached
        // keys.
        if self.fetched.try_lock().is_ok_and(|times| {
            times.last_success.is_some_and(|at| at.elapsed() >= self.settings.jwks_refresh)
        }) {
            self.refresh().await;
        }
        let verify = || self.keys.load().verify(token, &self.settings, Now::wall_ms());
        let claims = match verify() {
            Err(UNKNOWN_KEY) => {
                self.refresh().await;
                verify()
            }
            verified => verified,
        }?;
        if authorization_id.is_some_and(|user| user != claims.user) { Err(OTHER_USER) } else { Ok(claims) }
    }

    async fn refresh(self: &Arc<Self>) {
        let issuer = self.clone();
        let mut fetched = self.fetched.clone().lock_owned().await;
        if fetched.last_attempt.is_some_and(|attempt| attempt.elapsed() < MIN_REFRESH) {
            return;
        }
        blocking(move || {
            match issuer.fetch() {
                Ok(keys) => {
                    issuer.keys.store(Arc::new(keys));
                    fetched.last_success = Some(Instant::now());
                }
                Err(why) => {
                    tracing::warn!("cannot fetch the keys at sasl.oauthbearer.jwks.endpoint.url: {why}")
                }
            }
            fetched.last_attempt = Some(Instant::now());
        })
        .await;
    }

    fn fetch(&self) -> Result<KeySet, String> {
        let json = match web::file_path(self.url()) {
            Some(path) => std::fs::read(path).map_err(|error| error.to_string())?,
            None if !self.url().starts_with("http") => {
                return Err("it must begin with https:, http: or file:".into());
            }
            None => self.web.call(|agent| agent.get(self.url()).call())?,
        };
        KeySet::parse(&json).ok_or("it does not hold a JSON web key set".into())
    }
}

/// Parses the client's first message into the authorization id, if there is one, and the token. SASL
/// extensions are ignored.
fn parse(message: &str) -> Result<(Option<String>, &str), AuthenticationError> {
    let mut parts = message.strip_suffix("\x01\x01").ok_or(MALFORMED)?.split('\x01');
    let authorization_id =
        parts.next().and_then(|header| header.strip_prefix("n,")?.strip_suffix(',')).ok_or(MALFORMED)?;
    let authorization_id = (!authorization_id.is_empty())
        .then(|| scram::unescape(authorization_id.strip_prefix("a=").ok_or(MALFORMED)?));
    let authorization = parts.find_map(|part| part.strip_prefix("auth=")?.split_once(' '));
    let (_, token) =
        authorization.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or(MALFORMED)?;
    Ok((authorization_id.transpose()?, token.trim_start()))
}
