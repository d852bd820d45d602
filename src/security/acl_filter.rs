//! Selects the ACLs that a DescribeAcls or DeleteAcls request refers to.

use crate::metadata::{Acl, AclOperation, AclPermission, PatternType, ResourceType, WILDCARD};

/// The code that matches every value of a field.
const ANY: i8 = 1;
/// The pattern type that selects every ACL which applies to the name: literal, wildcard or prefixed.
const MATCH: i8 = 2;

/// An ACL filter as a client sent it. The codes are those of Kafka's protocol, and `None` matches anything.
#[derive(Debug, Clone)]
pub struct AclFilter {
    pub resource_type: i8,
    pub pattern_type: i8,
    pub name: Option<String>,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: i8,
    pub permission: i8,
}

impl AclFilter {
    /// The filter that matches every ACL.
    pub const ANY: Self = Self {
        resource_type: ANY,
        pattern_type: ANY,
        name: None,
        principal: None,
        host: None,
        operation: ANY,
        permission: ANY,
    };

    /// Returns the resource type, the pattern type, the operation and the permission type, in that order.
    pub fn codes(&self) -> [i8; 4] {
        [self.resource_type, self.pattern_type, self.operation, self.permission]
    }

    /// Whether every code in the filter is one that the protocol defines.
    pub fn has_known_codes(&self) -> bool {
        (self.resource_type == ANY || ResourceType::from_code(self.resource_type).is_some())
            && ([ANY, MATCH].contains(&self.pattern_type)
                || PatternType::from_code(self.pattern_type).is_some())
            && (self.operation == ANY || AclOperation::from_code(self.operation).is_some())
            && (self.permission == ANY || AclPermission::from_code(self.permission).is_some())
    }

    pub fn matches(&self, acl: &Acl) -> bool {
        let has_name = |name: &String| match (self.pattern_type, acl.pattern_type) {
            (MATCH, PatternType::Literal) => *name == acl.resource_name || acl.resource_name == WILDCARD,
            (MATCH, PatternType::Prefixed) => name.starts_with(&acl.resource_name),
            _ => *name == acl.resource_name,
        };
        [ANY, acl.resource_type as i8].contains(&self.resource_type)
            && [ANY, MATCH, acl.pattern_type as i8].contains(&self.pattern_type)
            && [ANY, acl.operation as i8].contains(&self.operation)
            && [ANY, acl.permission as i8].contains(&self.permission)
            && self.name.as_ref().is_none_or(has_name)
            && self.principal.as_ref().is_none_or(|principal| *principal == acl.principal)
            && self.host.as_ref().is_none_or(|host| *host == acl.host)
    }
}
