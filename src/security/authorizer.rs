//! Decides whether a principal is authorized, by the rules of Kafka's `StandardAuthorizer`.
//!
//! A super user may do anything. For other principals a matching DENY ACL wins over any ALLOW ACL, and
//! whatever no ACL allows is denied. `allow.everyone.if.no.acl.found` opens the resources that have no ACL at
//! all.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::ANONYMOUS;
use crate::config::BrokerConfig;
use crate::metadata::{
    Acl, AclOperation, AclPermission, Acls, CLUSTER_NAME, PatternType, ResourceType, WILDCARD,
};
use crate::protocol::{ErrorCode, message, variants};

/// An ACL operation on a type of resource, such as READ on a topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AclAction(pub ResourceType, pub AclOperation);

impl AclAction {
    /// CLUSTER_ACTION on the cluster, which requests between nodes need.
    pub const CLUSTER_ACTION: Self = Self(ResourceType::Cluster, AclOperation::ClusterAction);

    /// Returns the error code that a client gets when this action is denied.
    pub fn error_code(self) -> ErrorCode {
        match self.0 {
            ResourceType::Topic => ErrorCode::TopicAuthorizationFailed,
            ResourceType::Group => ErrorCode::GroupAuthorizationFailed,
            ResourceType::TransactionalId => ErrorCode::TransactionalIdAuthorizationFailed,
            ResourceType::DelegationToken | ResourceType::User => {
                ErrorCode::DelegationTokenAuthorizationFailed
            }
            ResourceType::Cluster => ErrorCode::ClusterAuthorizationFailed,
        }
    }
}

/// How ACLs apply to a principal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum AclMode {
    /// No authorizer is configured, so everything is allowed.
    NoAuthorizer,
    /// The principal is in `super.users`, so everything is allowed.
    SuperUser,
    /// The principal needs an ALLOW ACL for every resource.
    DenyIfNoAcl,
    /// As `DenyIfNoAcl`, except that a resource with no ACL at all is open
    /// (`allow.everyone.if.no.acl.found`).
    AllowIfNoAcl,
}

variants!(AclMode { 0 => NoAuthorizer, 1 => SuperUser, 2 => DenyIfNoAcl, 3 => AllowIfNoAcl });

message! {
    /// An authenticated user and the address that it connects from. A request that is forwarded to the
    /// controller carries its client's principal.
    #[derive(PartialEq, Eq)]
    pub struct Principal {
        /// The name, without the `User:` prefix.
        pub user: String,
        pub host: IpAddr,
        acl_mode: AclMode,
    } + tagged {
        /// Whether the client has logged in with a delegation token that `user` owns.
        0 => pub has_token: bool,
    }
}

/// This node's authorization settings, from which it creates each connection's principal.
#[derive(Debug)]
pub struct AuthorizationPolicy {
    super_users: BTreeSet<String>,
    /// How ACLs apply to every principal that is not a super user.
    default_mode: AclMode,
}

impl AuthorizationPolicy {
    pub fn new(config: &BrokerConfig) -> Self {
        let listed = config.super_users.iter().flat_map(|users| users.split(';'));
        let super_users = listed.filter_map(|it| it.trim().strip_prefix("User:")).map(Into::into).collect();
        let default_mode = match (&config.authorizer, config.allow_without_acl) {
            (None, _) => AclMode::NoAuthorizer,
            (Some(_), false) => AclMode::DenyIfNoAcl,
            (Some(_), true) => AclMode::AllowIfNoAcl,
        };
        Self { super_users, default_mode }
    }

    /// Whether `principal` has a super user's rights. Everyone has them only where there is neither an
    /// authorizer nor any super user.
    pub fn has_all_rights(&self, principal: &Principal) -> bool {
        principal.is_super_user() || (!principal.is_subject_to_acls() && self.super_users.is_empty())
    }

    /// Returns the principal for a user that has authenticated from `host`.
    pub fn principal(&self, user: &str, host: IpAddr) -> Principal {
        let acl_mode = if self.super_users.contains(user) { AclMode::SuperUser } else { self.default_mode };
        Principal { user: user.into(), host: host.to_canonical(), acl_mode, has_token: false }
    }

    /// Returns the principal to use for a request that another node has forwarded. If that node has no
    /// authorizer, this node's settings apply, so that forwarding cannot bypass the ACLs.
    pub fn forwarded_principal(&self, forwarded: Principal) -> Principal {
        if forwarded.acl_mode == AclMode::NoAuthorizer {
            Principal { has_token: forwarded.has_token, ..self.principal(&forwarded.user, forwarded.host) }
        } else {
            forwarded
        }
    }
}

impl Principal {
    /// Returns the principal for what this node does on its own behalf. It is a super user.
    pub fn node() -> Self {
        Self {
            user: ANONYMOUS.into(),
            host: [127, 0, 0, 1].into(),
            acl_mode: AclMode::SuperUser,
            has_token: false,
        }
    }

    pub fn is_super_user(&self) -> bool {
        self.acl_mode == AclMode::SuperUser
    }

    /// Whether ACLs apply to this principal, which they do if there is an authorizer and it is not a super
    /// user.
    pub fn is_subject_to_acls(&self) -> bool {
        matches!(self.acl_mode, AclMode::DenyIfNoAcl | AclMode::AllowIfNoAcl)
    }

    /// Whether this principal is authorized for `action` on the resource called `name`.
    pub fn is_authorized(&self, acls: &Acls, action: AclAction, name: &str) -> bool {
        let is_open =
            || self.acl_mode == AclMode::AllowIfNoAcl && acls.covering(action.0, name).next().is_none();
        self.is_explicitly_authorized(acls, action, name) || is_open()
    }

    /// As [`Self::is_authorized`], but `allow.everyone.if.no.acl.found` does not count.
    pub fn is_explicitly_authorized(&self, acls: &Acls, action: AclAction, name: &str) -> bool {
        !self.is_subject_to_acls()
            || self.is_allowed_by(acls.covering_for_user(action.0, name, &self.user), action.1)
    }

    /// Whether this principal is a super user, or an ACL explicitly allows it CLUSTER_ACTION. Access that
    /// comes only from having no authorizer, or from `allow.everyone.if.no.acl.found`, does not count.
    pub fn has_explicit_cluster_action(&self, acls: &Acls) -> bool {
        let AclAction(kind, operation) = AclAction::CLUSTER_ACTION;
        self.is_super_user()
            || (self.is_subject_to_acls() && self.is_allowed_by(acls.covering(kind, CLUSTER_NAME), operation))
    }

    /// Whether this principal is authorized for `action` on at least one possible resource of that type, like
    /// Kafka's `authorizeByResourceType`.
    pub fn is_authorized_by_resource_type(&self, acls: &Acls, action: AclAction) -> bool {
        let is_usable = |acl: &Acl| {
            // A DENY for one literal name does not cancel an ALLOW for a whole prefix.
            let is_as_wide = |other: &&Acl| {
                acl.pattern_type == PatternType::Literal
                    || other.pattern_type == PatternType::Prefixed
                    || other.resource_name == WILDCARD
            };
            self.is_allowed_by(
                acls.covering_for_user(action.0, &acl.resource_name, &self.user).filter(is_as_wide),
                action.1,
            )
        };
        let mut permissions =
            acls.all().filter(|acl| acl.resource_type == action.0 && acl.permission == AclPermission::Allow);
        // Only a wildcard ACL covers the empty name, so the first check finds access to all resources.
        self.is_authorized(acls, action, "")
            || permissions.any(|acl| self.is_matched_by(acl, action.1) && is_usable(acl))
    }

    /// Whether at least one of these ACLs allows this principal the operation, and none denies it.
    fn is_allowed_by<'a>(&self, covering: impl Iterator<Item = &'a Acl>, operation: AclOperation) -> bool {
        // `Deny` sorts before `Allow`, so the minimum is `Allow` only if no matching ACL denies.
        covering.filter(|acl| self.is_matched_by(acl, operation)).map(|acl| acl.permission).min()
            == Some(AclPermission::Allow)
    }

    /// Whether an ACL applies to this principal, its host and the operation. An ALLOW also covers the
    /// operations that it implies, as READ implies DESCRIBE. A DENY does not.
    fn is_matched_by(&self, acl: &Acl, wanted: AclOperation) -> bool {
        use AclOperation::*;
        let is_implied = matches!(
            (acl.operation, wanted),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        (acl.operation == All
            || acl.operation == wanted
            || (is_implied && acl.permission == AclPermission::Allow))
            && acl.principal.strip_prefix("User:").is_some_and(|user| user == WILDCARD || user == self.user)
            && (acl.host == WILDCARD
                || parse_cidr(&acl.host).is_some_and(|network| cidr_contains(network, self.host)))
    }
}

/// Whether `text` is valid as an ACL's host: `*`, an IP address or a CIDR range.
pub fn is_valid_acl_host(text: &str) -> bool {
    text == WILDCARD || parse_cidr(text).is_some()
}

/// Parses an IP address or a CIDR range. Returns the address and the number of host bits, which may have any
/// value.
fn parse_cidr(text: &str) -> Option<(IpAddr, u32)> {
    let (address, length) =
        text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let address: IpAddr = address.parse().ok()?;
    let width: u32 = if address.is_ipv4() { 32 } else { 128 };
    Some((address, width.checked_sub(length.map_or(Some(width), |length| length.parse().ok())?)?))
}

fn cidr_contains((network, host_bits): (IpAddr, u32), address: IpAddr) -> bool {
    let differing = match (network, address) {
        (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).into(),
        (IpAddr::V6(a), IpAddr::V6(b)) => a.to_bits() ^ b.to_bits(),
        _ => return false,
    };
    differing.checked_shr(host_bits).unwrap_or(0) == 0
}
