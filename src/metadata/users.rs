//! What the cluster keeps about its clients: SCRAM credentials and quotas.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;

use crate::protocol::{fields, message, variants};
use crate::types::Scram;

/// What proves a password, without being one (RFC 5802).
#[derive(Clone, PartialEq, Eq)]
pub struct Credential {
    pub salt: Bytes,
    pub iterations: i32,
    pub stored_key: Bytes,
    pub server_key: Bytes,
}

fields!(Credential { salt, iterations, stored_key, server_key });
variants!(Scram { 1 => Sha256, 2 => Sha512 });

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// Which users, or which client ids, a quota is for.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Whom {
    Named(String),
    /// Each that has no quota of its own.
    Default,
    /// They are not told apart, and share the quota.
    Unspecified,
}

variants!(Whom { 0 => Named(name), 1 => Default, 2 => Unspecified });

message! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct QuotaEntity {
        pub user: Whom,
        pub client_id: Whom,
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum QuotaKind {
    Produce,
    Fetch,
    Request,
}

variants!(QuotaKind { 0 => Produce, 1 => Fetch, 2 => Request });

impl QuotaKind {
    pub const ALL: [Self; 3] = [Self::Produce, Self::Fetch, Self::Request];

    pub fn name(self) -> &'static str {
        match self {
            Self::Produce => "producer_byte_rate",
            Self::Fetch => "consumer_byte_rate",
            Self::Request => "request_percentage",
        }
    }
}

pub type QuotaValues = BTreeMap<QuotaKind, f64>;
