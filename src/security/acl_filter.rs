//! Selects the ACLs that a DescribeAcls or DeleteAcls request refers to.

use crate::metadata::{Acl, Operation, Pattern, Permission, ResourceKind, WILDCARD};

/// The code that matches every value of a field.
const ANY: i8 = 1;
/// The pattern type that selects every ACL which applies to the name: literal, wildcard or prefixed.
const MATCH: i8 = 2;

/// An ACL filter as a client sent it. The codes are those of Kafka's protocol, and `None` matches anything.
#[derive(Debug, Clone)]
pub struct AclFilter {
    pub kind: i8,
    pub pattern: i8,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission: i8,
}

impl AclFilter {
    /// Returns the resource type, the pattern type, the operation and the permission type, in that order.
    pub fn codes(&self) -> [i8; 4] {
        [self.kind, self.pattern, self.operation, self.permission]
    }

    /// Whether every code in the filter is one that the protocol defines.
    pub fn is_known(&self) -> bool {
        (self.kind == ANY || ResourceKind::from_code(self.kind).is_some())
            && ([ANY, MATCH].contains(&self.pattern) || Pattern::from_code(self.pattern).is_some())
            && (self.operation == ANY || Operation::from_code(self.operation).is_some())
            && (self.permission == ANY || Permission::from_code(self.permission).is_some())
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let has_name = |name: &String| match (self.pattern, acl.pattern) {
            (MATCH, Pattern::Literal) => *name == acl.name || acl.name == WILDCARD,
            (MATCH, Pattern::Prefixed) => name.starts_with(&acl.name),
            _ => *name == acl.name,
        };
        [ANY, acl.kind as i8].contains(&self.kind)
            && [ANY, MATCH, acl.pattern as i8].contains(&self.pattern)
            && [ANY, acl.operation as i8].contains(&self.operation)
            && [ANY, acl.permission as i8].contains(&self.permission)
            && self.name.as_ref().is_none_or(has_name)
            && self.principal.as_ref().is_none_or(|principal| *principal == acl.principal)
            && self.host.as_ref().is_none_or(|host| *host == acl.host)
    }
}
