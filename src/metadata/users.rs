//! The values that the metadata holds about clients: SCRAM credentials, delegation tokens and quotas.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;

use crate::protocol::{fields, message, variants};
use crate::types::ScramMechanism;

/// A SCRAM credential, which verifies a password without revealing it (RFC 5802). `Debug` hides its content.
#[derive(Clone, PartialEq, Eq)]
pub struct ScramCredential {
    pub salt: Bytes,
    pub iterations: i32,
    pub stored_key: Bytes,
    pub server_key: Bytes,
}

fields!(ScramCredential { salt, iterations, stored_key, server_key });
variants!(ScramMechanism { 1 => Sha256, 2 => Sha512 });

impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

message! {
    /// A delegation token (KIP-48). Its password is not stored: each node derives that from the token's id and
    /// `delegation.token.secret.key`. Users are named without the `User:` prefix.
    #[derive(PartialEq, Eq)]
    pub struct DelegationToken {
        /// The user as which a client with this token acts.
        pub owner: String,
        /// The user who has asked for the token.
        pub requester: String,
        pub renewers: Vec<String>,
        pub issued_ms: i64,
        pub expires_ms: i64,
        /// No renewal can move `expires_ms` past this time.
        pub max_expires_ms: i64,
    }
}

impl DelegationToken {
    /// The users who may describe the token without any ACL.
    pub fn principals(&self) -> impl Iterator<Item = &String> {
        [&self.owner, &self.requester].into_iter().chain(&self.renewers)
    }

    pub fn is_expired(&self, now_ms: i64) -> bool {
        self.expires_ms < now_ms
    }
}

/// One part of a quota entity: the user, the client id or the address to which a quota applies.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaEntityName {
    Named(String),
    /// Kafka's `<default>`: applies separately to each user or client id that has no quota of its own.
    Default,
    /// The entity does not have this part, so all users, or all client ids, share the quota.
    #[default]
    Unspecified,
}

variants!(QuotaEntityName { 0 => Named(name), 1 => Default, 2 => Unspecified });

message! {
    /// The clients to which a set of quotas applies (KIP-546).
    #[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
    pub struct QuotaEntity {
        pub user: QuotaEntityName,
        pub client_id: QuotaEntityName,
    } + tagged {
        /// An entity with an address has neither of the other parts.
        0 => pub ip: QuotaEntityName,
    }
}

/// What a quota limits: bytes produced, bytes fetched, the time spent on requests, partitions created and
/// deleted (KIP-599), or new connections (KIP-612).
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaKind {
    Produce,
    Fetch,
    Request,
    Mutation,
    Connection,
}

variants!(QuotaKind { 0 => Produce, 1 => Fetch, 2 => Request, 3 => Mutation, 4 => Connection });

impl QuotaKind {
    pub const ALL: [Self; 5] = [Self::Produce, Self::Fetch, Self::Request, Self::Mutation, Self::Connection];

    /// The quota's key in Kafka's requests.
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
            Self::Mutation => "controller_mutation_rate",
            Self::Connection => "connection_creation_rate",
        }
    }
}

/// The quotas of one entity.
pub type QuotaValues = BTreeMap<QuotaKind, f64>;
