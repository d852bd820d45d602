//! What a connection with SASL may send, at each stage of its login.

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;
use tokio::time::Instant;

use crate::api::Services;
use crate::api::prelude::*;
use crate::network::{Client, Sasl, Stage};
use crate::protocol::Response;
use crate::security::sasl::{Refused, Step};

pub enum Admission {
    Request,
    /// The frame is a SASL message with no header.
    BareMessage,
    /// A request in the middle of an exchange.
    OutOfTurn,
    Refused(&'static str),
}

pub fn admission(sasl: &Sasl, frame: &[u8]) -> Admission {
    let is = |key: ApiKey| frame.starts_with(&(key as i16).to_be_bytes());
    match &*sasl.stage.lock() {
        Stage::In { until: Some(until), .. } if Instant::now() >= *until && !is(ApiKey::SaslHandshake) => {
            Admission::Refused("its login has expired, and it did not log in again")
        }
        Stage::In { .. } => Admission::Request,
        Stage::Out if is(ApiKey::ApiVersions) || is(ApiKey::SaslHandshake) => Admission::Request,
        Stage::Out => Admission::Refused("it has not logged in, and this listener uses SASL"),
        Stage::Exchanging { bare: true, .. } => Admission::BareMessage,
        Stage::Exchanging { .. } if is(ApiKey::SaslAuthenticate) => Admission::Request,
        Stage::Exchanging { .. } => Admission::OutOfTurn,
    }
}

impl Services {
    /// Takes one message of the exchange that is under way. Returns the answer, and how long the login lasts.
    pub(super) async fn continue_login(
        &self,
        client: &Client,
        sasl: &Sasl,
        message: &[u8],
    ) -> Result<(String, i64), Refused> {
        let Stage::Exchanging { exchange, bare } = std::mem::take(&mut *sasl.stage.lock()) else {
            unreachable!("the caller has seen the exchange");
        };
        let (mechanism, image) = (exchange.mechanism(), self.replicas.view().image.clone());
        let outcome = exchange.step(message, &image).await.and_then(|(answer, step)| {
            let (stage, lasts) = match step {
                Step::More(exchange) => (Stage::Exchanging { exchange, bare }, None),
                Step::Done { user, lasts } => {
                    if client.subject.get_or_init(|| self.policy.subject(&user, client.peer.ip())).user
                        != user
                    {
                        return Err(Refused("a connection cannot change its user"));
                    }
                    (Stage::In { mechanism, until: lasts.map(|lasts| Instant::now() + lasts) }, lasts)
                }
            };
            *sasl.stage.lock() = stage;
            Ok((answer, lasts.map_or(0, |lasts| lasts.as_millis() as i64)))
        });
        if outcome.is_err() {
            self.meter.failed_logins(mechanism.name()).increment(1);
            tokio::time::sleep(self.config.broker.failed_login_delay).await;
        }
        outcome
    }

    pub(in crate::api) async fn continue_bare_login(
        &self,
        client: &Client,
        sasl: &Sasl,
        message: &[u8],
    ) -> Reply {
        match self.continue_login(client, sasl, message).await {
            Ok((answer, _)) => {
                let mut bytes = Vec::new();
                bytes.put_u32(answer.len() as u32);
                bytes.put_slice(answer.as_bytes());
                Reply::Ready(Response { bytes, slices: Vec::new() })
            }
            Err(why) => Reply::Close(failed(why)),
        }
    }
}

pub(super) fn failed(why: Refused) -> String {
    format!("its login failed: {why}")
}
