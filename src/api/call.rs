//! What a handler is given beside its request, and what handlers share.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::ops::Deref;
use std::sync::Arc;

use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::Services;
use super::answer::Answer;
use crate::controller::{Controller, Decider};
use crate::group::ClientInfo;
use crate::network::{Client, Reply};
use crate::protocol::{ErrorCode, Refusal, RequestHeader, Response};
use crate::types::NodeId;

#[derive(Clone)]
pub struct Call {
    pub services: Arc<Services>,
    pub client: Arc<Client>,
    pub header: RequestHeader,
    /// The node that the client sent it to.
    pub origin: NodeId,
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

    pub fn reply(&self, mut response: impl Answer) -> Reply {
        response.throttle(self.throttle_time_ms());
        self.count_errors(&response);
        encode(self.header.correlation_id, &response, self.version())
    }

    pub fn client_info(&self) -> ClientInfo {
        ClientInfo { id: self.header.client_id(), host: format!("/{}", self.client.peer.ip().to_canonical()) }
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

    /// The controller that a forwarded request has reached. There is none if it could not be forwarded.
    pub fn controller(&self) -> Result<&Arc<Controller>, Refusal> {
        let none = || Refusal::new(ErrorCode::RequestTimedOut, "No active controller can be reached.");
        self.membership.active_controller().ok_or_else(none)
    }

    pub async fn decide<T: Send + 'static>(
        &self,
        decide: impl FnOnce(&mut Decider<'_>) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        self.controller()?.decide(decide).await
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

/// Tells whether a request has named a partition. One that has no list of topics means them all.
pub(super) fn partition_filter<'a>(
    topics: Option<impl Iterator<Item = (&'a str, &'a Vec<i32>)>>,
) -> impl Fn(&str, i32) -> bool {
    let named = topics.map(|topics| {
        let mut named = HashMap::<_, HashSet<i32>>::new();
        topics.for_each(|(topic, indexes)| named.entry(topic).or_default().extend(indexes));
        named
    });
    move |topic, index| {
        named.as_ref().is_none_or(|named| named.get(topic).is_some_and(|it| it.contains(&index)))
    }
}

/// Copies a string out of the request, which a decoded one would keep alive.
pub(super) fn owned(string: &Option<impl Deref<Target = str>>) -> Option<String> {
    string.as_deref().map(str::to_owned)
}
