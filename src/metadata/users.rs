//! The values that the metadata holds about clients: SCRAM credentials and client quotas.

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

/// One half of a quota entity: the user, or the client id, to which a quota applies.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum QuotaEntityName {
    Named(String),
    /// Kafka's `<default>`: applies separately to each user or client id that has no quota of its own.
    Default,
    /// The entity does not have this half, so all users, or all client ids, share the quota.
    Unspecified,
}

variants!(QuotaEntityName { 0 => Named(name), 1 => Default, 2 => Unspecified });

message! {
    /// The clients to which a set of quotas applies (KIP-546).
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct QuotaEntity {
        pub user: QuotaEntityName,
        pub client_id: QuotaEntityName,
    }
}

/// What a quota limits: bytes produced, bytes fetched, or the time spent on requests.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaKind {
    Produce,
    Fetch,
    Request,
}

variants!(QuotaKind { 0 => Produce, 1 => Fetch, 2 => Request });

impl QuotaKind {
    pub const ALL: [Self; 3] = [Self::Produce, Self::Fetch, Self::Request];

    /// The quota's key in Kafka's requests.
    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
        }
    }
}

/// The quotas of one entity.
pub type QuotaValues = BTreeMap<QuotaKind, f64>;
