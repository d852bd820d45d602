//! Decides whether a principal is authorized, by the rules of Kafka's `StandardAuthorizer`.
//!
//! A super user may do anything. For other principals a matching DENY ACL wins over any ALLOW ACL, and
//! whatever no ACL allows is denied. `allow.everyone.if.no.acl.found` opens the resources that have no ACL at
//! all.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ANONYMOUS;
use crate::config::BrokerConfig;
use crate::metadata::{Acl, Acls, CLUSTER_NAME, Operation, Pattern, Permission, ResourceKind, WILDCARD};
use crate::protocol::{ErrorCode, message, variants};

/// An ACL operation on a type of resource, such as READ on a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Right(pub ResourceKind, pub Operation);

impl Right {
    /// CLUSTER_ACTION on the cluster, which requests between nodes need.
    pub const ACT_AS_NODE: Self = Self(ResourceKind::Cluster, Operation::ClusterAction);

    /// Returns the error code that a client gets when this action is denied.
    pub fn refusal(self) -> ErrorCode {
        match self.0 {
            ResourceKind::Topic => ErrorCode::TopicAuthorizationFailed,
            ResourceKind::Group => ErrorCode::GroupAuthorizationFailed,
            ResourceKind::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
            _ => ErrorCode::ClusterAuthorizationFailed,
        }
    }
}

/// How ACLs apply to a principal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// No authorizer is configured, so everything is allowed.
    Unchecked,
    /// The principal is in `super.users`, so everything is allowed.
    Super,
    /// The principal needs an ALLOW ACL for every resource.
    Checked,
    /// As `DenyIfNoAcl`, except that a resource with no ACL at all is open
    /// (`allow.everyone.if.no.acl.found`).
    Lenient,
}

variants!(Standing { 0 => Unchecked, 1 => Super, 2 => Checked, 3 => Lenient });

message! {
    /// An authenticated user and the address that it connects from. A request that is forwarded to the
    /// controller carries its client's principal.
    #[derive(PartialEq, Eq)]
    pub struct Subject {
        /// The name, without the `User:` prefix.
        pub user: String,
        pub host: IpAddr,
        standing: Standing,
    }
}

/// This node's authorization settings, from which it creates each connection's principal.
#[derive(Debug)]
pub struct Policy {
    super_users: BTreeSet<String>,
    /// How ACLs apply to every principal that is not a super user.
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

    /// Returns the principal for a user that has authenticated from `host`.
    pub fn subject(&self, user: &str, host: IpAddr) -> Subject {
        let standing = if self.super_users.contains(user) { Standing::Super } else { self.others };
        Subject { user: user.into(), host: host.to_canonical(), standing }
    }

    /// Returns the principal to use for a request that another node has forwarded. If that node has no
    /// authorizer, this node's settings apply, so that forwarding cannot bypass the ACLs.
    pub fn adopt(&self, forwarded: Subject) -> Subject {
        if forwarded.standing == Standing::Unchecked {
            self.subject(&forwarded.user, forwarded.host)
        } else {
            forwarded
        }
    }
}

impl Subject {
    /// Returns the principal for what this node does on its own behalf. It is a super user.
    pub fn node() -> Self {
        Self { user: ANONYMOUS.into(), host: [127, 0, 0, 1].into(), standing: Standing::Super }
    }

    pub fn is_super(&self) -> bool {
        self.standing == Standing::Super
    }

    /// Whether ACLs apply to this principal, which they do if there is an authorizer and it is not a super
    /// user.
    pub fn is_checked(&self) -> bool {
        matches!(self.standing, Standing::Checked | Standing::Lenient)
    }

    /// Whether this principal is authorized for `action` on the resource called `name`.
    pub fn may(&self, acls: &Acls, action: Right, name: &str) -> bool {
        let is_open = || self.standing == Standing::Lenient && acls.covering(action.0, name).next().is_none();
        !self.is_checked()
            || self.is_permitted(acls.covering_for(action.0, name, &self.user), action.1)
            || is_open()
    }

    /// Whether this principal is a super user, or an ACL explicitly allows it CLUSTER_ACTION. Access that
    /// comes only from having no authorizer, or from `allow.everyone.if.no.acl.found`, does not count.
    pub fn is_named_node(&self, acls: &Acls) -> bool {
        let Right(kind, operation) = Right::ACT_AS_NODE;
        self.is_super()
            || (self.is_checked() && self.is_permitted(acls.covering(kind, CLUSTER_NAME), operation))
    }

    /// Whether this principal is authorized for `action` on at least one possible resource of that type, like
    /// Kafka's `authorizeByResourceType`.
    pub fn may_some(&self, acls: &Acls, action: Right) -> bool {
        let is_usable = |acl: &Acl| {
            // A DENY for one literal name does not cancel an ALLOW for a whole prefix.
            let is_as_wide = |other: &&Acl| {
                acl.pattern == Pattern::Literal
                    || other.pattern == Pattern::Prefixed
                    || other.name == WILDCARD
            };
            self.is_permitted(acls.covering_for(action.0, &acl.name, &self.user).filter(is_as_wide), action.1)
        };
        let mut permissions =
            acls.all().filter(|acl| acl.kind == action.0 && acl.permission == Permission::Allow);
        // Only a wildcard ACL covers the empty name, so the first check finds access to all resources.
        self.may(acls, action, "") || permissions.any(|acl| self.is_meant(acl, action.1) && is_usable(acl))
    }

    /// Whether at least one of these ACLs allows this principal the operation, and none denies it.
    fn is_permitted<'a>(&self, covering: impl Iterator<Item = &'a Acl>, operation: Operation) -> bool {
        // `Deny` sorts before `Allow`, so the minimum is `Allow` only if no matching ACL denies.
        covering.filter(|acl| self.is_meant(acl, operation)).map(|acl| acl.permission).min()
            == Some(Permission::Allow)
    }

    /// Whether an ACL applies to this principal, its host and the operation. An ALLOW also covers the
    /// operations that it implies, as READ implies DESCRIBE. A DENY does not.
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

/// Whether `text` is valid as an ACL's host: `*`, an IP address or a CIDR range.
pub fn is_host(text: &str) -> bool {
    text == WILDCARD || network(text).is_some()
}

/// Parses an IP address or a CIDR range. Returns the address and the number of host bits, which may have any
/// value.
fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, length) =
        text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    Some((address, width.checked_sub(length.map_or(Some(width), |length| length.parse().ok())?)?))
}

fn contains((network, host_bits): (IpAddr, u32), address: IpAddr) -> bool {
    let differing = match (network, address) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).into(),
        (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
        _ => return false,
    };
    differing.checked_shr(host_bits).unwrap_or(0) == 0
}
