//! Sends the `object_store` crate's requests with ureq, which ottla has anyway. The crate's own client would add a
//! second HTTP stack to the program, and would need the system's certificates, which the image lacks.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::BodyExt;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use ureq::Agent;
use ureq::http::{Method, Request, Response};
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};

use crate::config::RemoteConfig;
use crate::platform::blocking;

const MAX_IDLE_CONNECTIONS: usize = 32;
/// The most memory that is reserved for a body on the strength of its `Content-Length`.
const MAX_RESERVED_BYTES: u64 = 16 << 20;
/// No object is larger than the largest batch that a broker can take.
const MAX_BODY_BYTES: u64 = i32::MAX as u64;

#[derive(Debug, Clone)]
pub(super) struct Connector(Agent);

impl Connector {
    pub fn new(config: &RemoteConfig) -> Result<Self, String> {
        let roots = match config.ca_location.clone().or_else(|| std::env::var("AWS_CA_BUNDLE").ok()) {
            Some(path) => read_roots(&path)
                .map_err(|why| format!("the certificates in {path:?} are unusable: {why}"))?,
            None => RootCerts::WebPki,
        };
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let agent = Agent::config_builder()
            .tls_config(
                TlsConfig::builder().unversioned_rustls_crypto_provider(provider).root_certs(roots).build(),
            )
            .timeout_global(Some(config.request_timeout))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_connections(MAX_IDLE_CONNECTIONS)
            .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS);
        Ok(Self(agent.build().new_agent()))
    }

    fn exchange(&self, request: Request<Bytes>) -> Result<Response<Vec<u8>>, ureq::Error> {
        let (head, body) = request.into_parts();
        let response = match head.method {
            Method::PUT | Method::POST => self.0.run(Request::from_parts(head, &*body)),
            _ => self.0.run(Request::from_parts(head, ())),
        };
        let (head, body) = response?.into_parts();
        let mut bytes =
            Vec::with_capacity(body.content_length().unwrap_or(0).min(MAX_RESERVED_BYTES) as usize);
        body.into_with_config().limit(MAX_BODY_BYTES).reader().read_to_end(&mut bytes)?;
        Ok(Response::from_parts(head, bytes))
    }
}

fn read_roots(path: &str) -> io::Result<RootCerts> {
    let pem = std::fs::read(path)?;
    let certificates: Vec<_> = parse_pem(&pem)
        .filter_map(
            |item| if let Ok(PemItem::Certificate(certificate)) = item { Some(certificate) } else { None },
        )
        .collect();
    if certificates.is_empty() {
        Err(io::Error::other("it has no PEM certificate"))
    } else {
        Ok(certificates.into())
    }
}

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

#[async_trait::async_trait]
impl HttpService for Connector {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let connector = self.clone();
        match blocking(move || connector.exchange(request)).await {
            Ok(response) => Ok(response.map(Into::into)),
            // The crate repeats any request after this kind of error. That is safe, because no name is used twice.
            Err(error) => Err(HttpError::new(HttpErrorKind::Request, error)),
        }
    }
}
