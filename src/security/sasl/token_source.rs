//! Gets the token with which a command logs in with OAUTHBEARER: from a file, or from the issuer with the client
//! credentials grant (RFC 6749, section 4.4).

use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use super::web::{self, WebClient};
use crate::config::{Secret, TokenRequest};

/// How long a token is used if the issuer does not say when it expires.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(30);
const FORM_ENCODED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'*');

#[derive(Debug)]
pub(super) struct TokenSource {
    request: TokenRequest,
    web: WebClient,
    /// The last token, and until when it is used.
    cached: Mutex<Option<(Secret, Instant)>>,
}

impl TokenSource {
    pub fn new(request: TokenRequest) -> Result<Self, String> {
        Ok(Self { web: WebClient::new(&request.url, &request.web)?, request, cached: Mutex::default() })
    }

    /// Returns the client's first SASL message (RFC 7628), with a current token. It blocks.
    pub fn first_message(&self) -> Result<String, String> {
        let token = self
            .token()
            .map_err(|why| format!("cannot get a token from sasl.oauthbearer.token.endpoint.url: {why}"))?;
        let extensions: String =
            self.request.extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
        Ok(format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.trim()))
    }

    fn token(&self) -> Result<String, String> {
        if let Some(path) = web::file_path(&self.request.url) {
            return std::fs::read_to_string(path).map_err(|error| error.to_string());
        }
        let mut cached = self.cached.lock();
        if let Some((Secret(token), _)) = cached.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(token.clone());
        }
        let (id, Secret(secret)) = self.request.client.clone().unwrap_or_default();
        let encode = |text: String| match self.request.encodes_client {
            true => utf8_percent_encode(&text, FORM_ENCODED).to_string(),
            false => text,
        };
        let authorization = format!("Basic {}", BASE64.encode(format!("{}:{}", encode(id), encode(secret))));
        let scope = self.request.scope.as_deref().map(|scope| ("scope", scope));
        let form = [("grant_type", "client_credentials")].into_iter().chain(scope);
        let body = self.web.call(|agent| {
            agent.post(&self.request.url).header("Authorization", &authorization).send_form(form.clone())
        })?;
        let response: Value = serde_json::from_slice(&body).unwrap_or_default();
        let token = response["access_token"].as_str().ok_or("its response has no access_token")?;
        let lifetime =
            response["expires_in"].as_u64().map(|seconds| Duration::from_secs(seconds.min(86_400)));
        *cached = Some((Secret(token.into()), Instant::now() + lifetime.unwrap_or(DEFAULT_LIFETIME) / 2));
        Ok(token.into())
    }
}
