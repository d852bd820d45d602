//! Access control entries, numbered as in Kafka's requests, and finding those that cover a resource.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;

use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{UNKNOWN, Wire, message};

/// The literal name that covers every resource of its kind.
pub const WILDCARD: &str = "*";
/// The one resource of its kind.
pub const CLUSTER_NAME: &str = "kafka-cluster";

macro_rules! numbered {
    ($($name:ident { $($variant:ident = $number:literal),* })*) => {$(
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name { $($variant = $number),* }

        impl $name {
            pub const EACH: &[Self] = &[$(Self::$variant),*];

            pub fn from_code(code: i8) -> Option<Self> {
                Self::EACH.iter().copied().find(|it| *it as i8 == code)
            }
        }

        impl Wire for $name {
            fn put(&self, writer: &mut Writer<'_>) {
                writer.i8(*self as i8);
            }

            fn get(reader: &mut Reader<'_>) -> Result<Self, Malformed> {
                Self::from_code(reader.i8()?).ok_or(UNKNOWN)
            }
        }
    )*};
}

numbered! {
    ResourceKind { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
    Pattern { Literal = 3, Prefixed = 4 }
    Permission { Deny = 2, Allow = 3 }
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15
    }
}

message! {
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Acl {
        pub kind: ResourceKind,
        pub pattern: Pattern,
        pub name: String,
        /// As `User:name`, or `User:*`.
        pub principal: String,
        /// An address, a range of them, or `*`.
        pub host: String,
        pub operation: Operation,
        pub permission: Permission,
    }
}

impl Acl {
    pub fn text_bytes(&self) -> usize {
        self.name.len() + self.principal.len() + self.host.len()
    }
}

/// One resource's ACLs, sorted and never empty. Images share them, so a change copies little.
type Entries = Arc<Vec<Arc<Acl>>>;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Acls(BTreeMap<(ResourceKind, Pattern), OrdMap<Arc<str>, Entries>>);

impl Acls {
    pub(super) fn set(&mut self, acl: Acl, exists: bool) {
        let (key, name) = ((acl.kind, acl.pattern), Arc::<str>::from(&*acl.name));
        let by_name = self.0.entry(key).or_default();
        let entries = Arc::make_mut(by_name.entry(name.clone()).or_default());
        match entries.binary_search_by(|entry| (**entry).cmp(&acl)) {
            Err(at) if exists => entries.insert(at, Arc::new(acl)),
            Ok(at) if !exists => drop(entries.remove(at)),
            _ => {}
        }
        if entries.is_empty() {
            by_name.remove(&name);
        }
        if by_name.is_empty() {
            self.0.remove(&key);
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Acl> {
        self.shared().map(Arc::as_ref)
    }

    pub fn shared(&self) -> impl Iterator<Item = &Arc<Acl>> {
        self.0.values().flat_map(OrdMap::values).flat_map(|entries| entries.iter())
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let same = self.0.get(&(acl.kind, acl.pattern)).and_then(|by_name| by_name.get(&*acl.name));
        same.is_some_and(|same| same.binary_search_by(|entry| (**entry).cmp(acl)).is_ok())
    }

    /// Those for this name, for a prefix of it, and for the wildcard.
    pub fn covering<'a>(&'a self, kind: ResourceKind, name: &'a str) -> impl Iterator<Item = &'a Acl> {
        self.resources_covering(kind, name).flat_map(|entries| entries.iter().map(Arc::as_ref))
    }

    /// Those of them that are for this user or for all, found without looking at other users'.
    pub fn covering_for<'a>(
        &'a self,
        kind: ResourceKind,
        name: &'a str,
        user: &'a str,
    ) -> impl Iterator<Item = &'a Acl> {
        let own = |entries: &'a Entries, user: &'a str| {
            let order = move |acl: &Acl| acl.principal.bytes().cmp("User:".bytes().chain(user.bytes()));
            let first = entries.partition_point(|acl| order(acl).is_lt());
            entries[first..].iter().map(Arc::as_ref).take_while(move |acl| order(acl).is_eq())
        };
        self.resources_covering(kind, name)
            .flat_map(move |entries| own(entries, user).chain(own(entries, WILDCARD)))
    }

    fn resources_covering<'a>(
        &'a self,
        kind: ResourceKind,
        name: &'a str,
    ) -> impl Iterator<Item = &'a Entries> {
        let literals = self.0.get(&(kind, Pattern::Literal));
        let literals =
            literals.into_iter().flat_map(|by_name| [by_name.get(name), by_name.get(WILDCARD)]).flatten();
        let (prefixed, mut rest) = (self.0.get(&(kind, Pattern::Prefixed)), name);
        // The next prefix is at most as long as what the name shares with its nearest neighbour below.
        let prefixes = std::iter::from_fn(move || {
            loop {
                let (nearest, acls) = prefixed?.get_prev(rest).filter(|_| !rest.is_empty())?;
                let shared = nearest.bytes().zip(rest.bytes()).take_while(|(a, b)| a == b).count();
                let is_prefix = shared == nearest.len();
                rest = &rest[..rest.floor_char_boundary(shared.saturating_sub(is_prefix.into()))];
                if is_prefix {
                    return Some(acls);
                }
            }
        });
        literals.chain(prefixes)
    }
}
