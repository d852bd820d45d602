//! Kafka's ACL model: a super user may do anything, a denial beats a permission, and the rest is refused.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ANONYMOUS;
use crate::config::BrokerConfig;
use crate::metadata::{Acl, Acls, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
use crate::protocol::{ErrorCode, message, variants};

/// An operation on a kind of resource.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Right(pub ResourceKind, pub Operation);

impl Right {
    pub const ACT_AS_NODE: Self = Self(ResourceKind::Cluster, Operation::ClusterAction);

    pub fn refusal(self) -> ErrorCode {
        match self.0 {
            ResourceKind::Topic => ErrorCode::TopicAuthorizationFailed,
            ResourceKind::Group => ErrorCode::GroupAuthorizationFailed,
            ResourceKind::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
            _ => ErrorCode::ClusterAuthorizationFailed,
        }
    }
}

/// How far a subject is held to the ACLs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// There is no authorizer.
    Unchecked,
    Super,
    Checked,
    /// A resource with no ACL is open to it.
    Lenient,
}

variants!(Standing { 0 => Unchecked, 1 => Super, 2 => Checked, 3 => Lenient });

message! {
    /// Who asks, and from where. It travels with a forwarded request.
    #[derive(PartialEq, Eq)]
    pub struct Subject {
        pub user: String,
        pub host: IpAddr,
        standing: Standing,
    }
}

/// A node's settings for authorization.
#[derive(Debug)]
pub struct Policy {
    super_users: BTreeSet<String>,
    others: Standing,
}

impl Policy {
    pub fn new(config: &BrokerConfig) -> Self {
        let listed = config.super_users.iter().flat_map(|users| users.split(';'));
        let super_users = listed.filter_map(|it| it.trim().strip_prefix("User:")).map(Into::into).collect();
        let others = match (&config.authorizer, config.allow_without_acl) {
            (None, _) => Standing::Unchecked,
            (Some(_), false) => Standing::Checked,
            (Some(_), true) => Standing::Lenient,
        };
        Self { super_users, others }
    }

    pub fn subject(&self, user: &str, host: IpAddr) -> Subject {
        let standing = if self.super_users.contains(user) { Standing::Super } else { self.others };
        Subject { user: user.into(), host: host.to_canonical(), standing }
    }

    /// For a subject from another node, whose lack of an authorizer must not undo ours.
    pub fn adopt(&self, subject: Subject) -> Subject {
        if subject.standing == Standing::Unchecked {
            self.subject(&subject.user, subject.host)
        } else {
            subject
        }
    }
}

impl Subject {
    /// The node, acting for itself.
    pub fn node() -> Self {
        Self { user: ANONYMOUS.into(), host: [127, 0, 0, 1].into(), standing: Standing::Super }
    }

    pub fn is_super(&self) -> bool {
        self.standing == Standing::Super
    }

    /// Whether ACLs can refuse it anything.
    pub fn is_checked(&self) -> bool {
        matches!(self.standing, Standing::Checked | Standing::Lenient)
    }

    pub fn may(&self, acls: &Acls, right: Right, name: &str) -> bool {
        let is_open = || self.standing == Standing::Lenient && acls.covering(right.0, name).next().is_none();
        !self.is_checked()
            || self.is_permitted(acls.covering_for(right.0, name, &self.user), right.1)
            || is_open()
    }

    /// Whether it is named as a node. Neither the lack of an authorizer nor that of ACLs makes it one.
    pub fn is_named_node(&self, acls: &Acls) -> bool {
        let Right(kind, operation) = Right::ACT_AS_NODE;
        self.is_super()
            || (self.is_checked() && self.is_permitted(acls.covering(kind, CLUSTER_NAME), operation))
    }

    /// Whether there could be a resource that it has this right to.
    pub fn may_some(&self, acls: &Acls, right: Right) -> bool {
        let is_usable = |acl: &Acl| {
            // A literal denial does not take away a whole prefix.
            let is_as_wide = |other: &&Acl| {
                acl.pattern == Pattern::Literal
                    || other.pattern == Pattern::Prefixed
                    || other.name == WILDCARD
            };
            self.is_permitted(acls.covering_for(right.0, &acl.name, &self.user).filter(is_as_wide), right.1)
        };
        let mut permissions =
            acls.all().filter(|acl| acl.kind == right.0 && acl.permission == Permission::Allow);
        // No resource has an empty name, so only the wildcard covers it.
        self.may(acls, right, "") || permissions.any(|acl| self.is_meant(acl, right.1) && is_usable(acl))
    }

    fn is_permitted<'a>(&self, covering: impl Iterator<Item = &'a Acl>, operation: Operation) -> bool {
        // A denial is the lesser.
        covering.filter(|acl| self.is_meant(acl, operation)).map(|acl| acl.permission).min()
            == Some(Permission::Allow)
    }

    fn is_meant(&self, acl: &Acl, wanted: Operation) -> bool {
        use Operation::*;
        let is_implied = matches!(
            (acl.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        (acl.operation == All
            || acl.operation == wanted
            || (is_implied && acl.permission == Permission::Allow))
            && acl.principal.strip_prefix("User:").is_some_and(|user| user == WILDCARD || user == self.user)
            && (acl.host == WILDCARD
                || network(&acl.host).is_some_and(|network| contains(network, self.host)))
    }
}

/// Whether an ACL's host can match anyone.
pub fn is_host(text: &str) -> bool {
    text == WILDCARD || network(text).is_some()
}

/// An address, and how many of its last bits are free.
fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, length) =
        text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    Some((address, width.checked_sub(length.map_or(Some(width), |length| length.parse().ok())?)?))
}

fn contains((network, free_bits): (IpAddr, u32), address: IpAddr) -> bool {
    let differing = match (network, address) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).into(),
        (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
        _ => return false,
    };
    differing.checked_shr(free_bits).unwrap_or(0) == 0
}
