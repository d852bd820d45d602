//! What a handler is given beside its request, and what handlers share.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use kafka_protocol::protocol::{Encodable, HeaderVersion, StrBytes};

use super::Services;
use crate::controller::NewTopic;
use crate::group::ClientInfo;
use crate::network::{Client, Reply};
use crate::protocol::{ErrorCode, Refusal, RequestHeader, Response, text};

/// The operations on each kind of resource, as bits by their ACL codes. Without ACLs, all are allowed.
pub(super) const TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;
pub(super) const GROUP_OPERATIONS: i32 = 0b1101_0100_1000;
pub(super) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

pub(super) fn operations_if(requested: bool, operations: i32) -> i32 {
    if requested { operations } else { i32::MIN }
}

pub struct Call {
    pub services: Arc<Services>,
    pub client: Arc<Client>,
    pub header: RequestHeader,
}

impl Deref for Call {
    type Target = Services;

    fn deref(&self) -> &Services {
        &self.services
    }
}

impl Call {
    pub fn version(&self) -> i16 {
        self.header.version
    }

    pub fn reply(&self, response: impl Encodable + HeaderVersion) -> Reply {
        encode(self.header.correlation_id, &response, self.version())
    }

    pub fn client_info(&self) -> ClientInfo {
        ClientInfo { id: self.header.client_id(), host: format!("/{}", self.client.peer.ip().to_canonical()) }
    }

    /// This broker as this client should reach it: id, host, port and rack.
    pub fn endpoint(&self) -> (i32, StrBytes, i32, Option<StrBytes>) {
        let (config, address) = (&self.config.broker, &self.client.advertised);
        (config.node_id.0, text(&address.host), address.port.into(), config.rack.as_deref().map(text))
    }

    /// Waits for an answer that may take minutes, unless the client or the broker is going away.
    pub async fn unless_hurried<T>(
        &self,
        answer: impl Future<Output = Result<T, ErrorCode>>,
    ) -> Result<T, ErrorCode> {
        tokio::select! {
            biased;
            answer = answer => answer,
            () = self.client.hurry.raised() => Err(ErrorCode::NotCoordinator),
        }
    }

    /// Creates topics with the broker's defaults. One that exists by now counts as created.
    pub async fn create_automatically(&self, names: &[&str]) -> Vec<Result<(), Refusal>> {
        let topics: Vec<_> =
            names.iter().map(|name| NewTopic::automatic(name, &self.config.broker)).collect();
        let created = self.controller.decide(move |decider| decider.create_topics(&topics)).await;
        let done = |result| match result {
            Ok(_) | Err(Refusal { code: ErrorCode::TopicAlreadyExists, .. }) => Ok(()),
            Err(refusal) => Err(refusal),
        };
        each(created, names.len()).into_iter().map(done).collect()
    }
}

pub(super) fn encode(
    correlation_id: i32,
    response: &(impl Encodable + HeaderVersion),
    version: i16,
) -> Reply {
    match Response::encode(correlation_id, response, version) {
        Ok(response) => Reply::Ready(response),
        Err(why) => Reply::Close(format!("its answer cannot be encoded: {why}")),
    }
}

/// One result for each of a request's `count` parts, where the whole may have failed.
pub(super) fn each<T, E: Clone>(results: Result<Vec<Result<T, E>>, E>, count: usize) -> Vec<Result<T, E>> {
    results.unwrap_or_else(|error| (0..count).map(|_| Err(error.clone())).collect())
}

/// The keys that occur more than once.
pub(super) fn repeated<K: Eq + Hash + Clone>(keys: impl IntoIterator<Item = K>) -> HashSet<K> {
    let mut seen = HashSet::new();
    keys.into_iter().filter(|key| !seen.insert(key.clone())).collect()
}

/// Drops each item whose key has occurred before, so that a short request cannot multiply a long answer.
pub(super) fn keep_first<T, K: Eq + Hash>(items: &mut Vec<T>, key: impl Fn(&T) -> K) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(key(item)));
}

/// Copies a string out of the request, which a decoded one would keep alive.
pub(super) fn owned(string: &Option<impl Deref<Target = str>>) -> Option<String> {
    string.as_deref().map(str::to_owned)
}
