//! ACLs, and an index that finds the ACLs which cover a resource without scanning the others. The enums are
//! numbered as in Kafka's requests. The `security` module decides what the ACLs allow.

use std::collections::BTreeMap;
use std::sync::Arc;

use imbl::OrdMap;

use crate::protocol::wire::{Malformed, Reader, Writer};
use crate::protocol::{FROM_NEWER_RELEASE, Wire, message};

/// The literal resource name that covers every resource of its type.
pub const WILDCARD: &str = "*";
/// The name of the only resource of the type `Cluster`.
pub const CLUSTER_NAME: &str = "kafka-cluster";

/// Declares enums that are encoded as Kafka's `i8` codes.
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
                Self::from_code(reader.i8()?).ok_or(FROM_NEWER_RELEASE)
            }
        }
    )*};
}

numbered! {
    ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 }
    PatternType { Literal = 3, Prefixed = 4 }
    AclPermission { Deny = 2, Allow = 3 }
    AclOperation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15
    }
}

message! {
    /// A resource pattern with one access control entry, as in Kafka's `AclBinding`.
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    pub struct Acl {
        pub resource_type: ResourceType,
        pub pattern_type: PatternType,
        pub resource_name: String,
        /// `User:name`, or `User:*` for every user.
        pub principal: String,
        /// The client's IP address, a range of addresses, or `*`.
        pub host: String,
        pub operation: AclOperation,
        pub permission: AclPermission,
    }
}

impl Acl {
    /// The total length of the ACL's strings.
    pub fn text_bytes(&self) -> usize {
        self.resource_name.len() + self.principal.len() + self.host.len()
    }
}

/// The ACLs of one resource pattern, sorted and never empty. Images share these lists, so a change copies
/// only one.
type ResourceAcls = Arc<Vec<Arc<Acl>>>;

/// All of the cluster's ACLs, by resource type, pattern type and resource name.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Acls(BTreeMap<(ResourceType, PatternType), OrdMap<Arc<str>, ResourceAcls>>);

impl Acls {
    /// Adds `acl` if `exists`, and removes it otherwise. Doing either twice has no further effect.
    pub(super) fn set(&mut self, acl: Acl, exists: bool) {
        let key = (acl.resource_type, acl.pattern_type);
        let name = Arc::<str>::from(&*acl.resource_name);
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
        self.all_shared().map(Arc::as_ref)
    }

    /// Like [`Self::all`], for a caller that keeps ACLs without copying them.
    pub fn all_shared(&self) -> impl Iterator<Item = &Arc<Acl>> {
        self.0.values().flat_map(OrdMap::values).flat_map(|entries| entries.iter())
    }

    pub fn contains(&self, acl: &Acl) -> bool {
        let same = self
            .0
            .get(&(acl.resource_type, acl.pattern_type))
            .and_then(|by_name| by_name.get(&*acl.resource_name));
        same.is_some_and(|same| same.binary_search_by(|entry| (**entry).cmp(acl)).is_ok())
    }

    /// The ACLs that cover the resource `name`: literal ACLs for that name or the wildcard, and prefixed ACLs
    /// for any prefix of the name.
    pub fn covering<'a>(&'a self, kind: ResourceType, name: &'a str) -> impl Iterator<Item = &'a Acl> {
        self.resources_covering(kind, name).flat_map(|entries| entries.iter().map(Arc::as_ref))
    }

    /// The ACLs of [`Self::covering`] whose principal is `user` or `User:*`. A binary search skips the ACLs
    /// of other principals.
    pub fn covering_for_user<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
        user: &'a str,
    ) -> impl Iterator<Item = &'a Acl> {
        let of_user = |entries: &'a ResourceAcls, user: &'a str| {
            let order = move |acl: &Acl| acl.principal.bytes().cmp("User:".bytes().chain(user.bytes()));
            let first = entries.partition_point(|acl| order(acl).is_lt());
            entries[first..].iter().map(Arc::as_ref).take_while(move |acl| order(acl).is_eq())
        };
        self.resources_covering(kind, name)
            .flat_map(move |entries| of_user(entries, user).chain(of_user(entries, WILDCARD)))
    }

    fn resources_covering<'a>(
        &'a self,
        kind: ResourceType,
        name: &'a str,
    ) -> impl Iterator<Item = &'a ResourceAcls> {
        let literals = self.0.get(&(kind, PatternType::Literal));
        let literals =
            literals.into_iter().flat_map(|by_name| [by_name.get(name), by_name.get(WILDCARD)]).flatten();
        let prefixed = self.0.get(&(kind, PatternType::Prefixed));
        let mut rest = name;
        // Visit the prefixed patterns from the longest match to the shortest. Take the nearest pattern that
        // sorts at or before `rest`. Any further match is no longer than the start that the two have in
        // common, so `rest` can be cut to that.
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
