//! The table of operations, with the ACLs that each one checks.
//!
//! An operation can reach the node's state only through `RequestContext::begin`, which takes a row of this
//! table and returns each of the row's ACLs as a value. An operation that forgets to check one has an unused
//! variable, which fails the build's lints. The API table names these rows, and docs/compatibility.md is
//! generated from the two.

use crate::metadata::{AclOperation, ResourceType};
use crate::security::AclAction;

/// The ACL operations that one broker operation checks.
#[derive(Debug, Clone, Copy)]
pub struct RequiredAcls<const N: usize>(pub(super) [AclAction; N]);

impl<const N: usize> RequiredAcls<N> {
    #[cfg(test)]
    pub const fn as_slice(&self) -> &[AclAction] {
        &self.0
    }
}

macro_rules! required_acls {
    ($($(#[$doc:meta])* $name:ident [$($kind:ident $operation:ident),*];)*) => {$(
        $(#[$doc])*
        pub const $name: RequiredAcls<{ <[&str]>::len(&[$(stringify!($kind)),*]) }> =
            RequiredAcls([$(AclAction(ResourceType::$kind, AclOperation::$operation)),*]);
    )*};
}

required_acls! {
    /// Any client may authenticate.
    AUTHENTICATE [];
    /// Any authenticated client may learn the brokers' addresses and the feature levels.
    DESCRIBE_CLUSTER [];

    PRODUCE [TransactionalId Write, Topic Write];
    FETCH [Topic Read, Cluster ClusterAction];
    LIST_OFFSETS [Topic Describe];
    END_OFFSET_FOR_EPOCH [Topic Describe, Cluster ClusterAction];
    DELETE_RECORDS [Topic Delete];
    DESCRIBE_PRODUCERS [Topic Read];
    DESCRIBE_LOG_DIR [Cluster Describe];
    ALTER_REPLICA_LOG_DIRS [Cluster Alter];

    DESCRIBE_TOPICS [Topic Describe];
    AUTO_CREATE_TOPICS [Topic Describe, Topic Create, Cluster Create];
    CREATE_TOPICS [Topic Create, Cluster Create];
    DESCRIBE_CREATED_TOPIC [Topic DescribeConfigs];
    CREATE_PARTITIONS [Topic Alter];
    DELETE_TOPICS [Topic Describe, Topic Delete, Cluster Delete];

    DESCRIBE_CONFIGS [Topic DescribeConfigs, Group DescribeConfigs, Cluster DescribeConfigs];
    ALTER_CONFIGS [Topic AlterConfigs, Group AlterConfigs, Cluster AlterConfigs];
    LIST_CONFIG_RESOURCES [Cluster DescribeConfigs];

    FIND_COORDINATOR [Group Describe, TransactionalId Describe];
    /// JoinGroup, SyncGroup, Heartbeat and LeaveGroup.
    CLASSIC_GROUP_MEMBERSHIP [Group Read];
    CONSUMER_GROUP_HEARTBEAT [Group Read, Topic Describe];
    SHARE_GROUP_HEARTBEAT [Group Read, Topic Describe];
    /// ShareFetch and ShareAcknowledge.
    SHARE_FETCH [Group Read, Topic Read];
    /// The group, and its progress.
    DESCRIBE_SHARE_GROUP [Group Describe, Topic Describe];
    RESET_SHARE_OFFSETS [Group Read, Topic Read];
    DELETE_SHARE_OFFSETS [Group Delete, Topic Read];
    /// The last two are for creating the internal topics of a topology.
    STREAMS_GROUP_HEARTBEAT [Group Read, Topic Describe, Topic Create, Cluster Create];
    DESCRIBE_STREAMS_GROUP [Group Describe, Topic Describe];
    UPDATE_TOPOLOGY_DESCRIPTION [Group Read];
    DESCRIBE_CLASSIC_GROUP [Group Describe];
    DESCRIBE_CONSUMER_GROUP [Group Describe, Topic Describe];
    LIST_GROUPS [Group Describe, Cluster Describe];
    DELETE_GROUP [Group Delete];
    COMMIT_OFFSETS [Group Read, Topic Read];
    COMMIT_OFFSETS_IN_TRANSACTION [TransactionalId Write, Group Read, Topic Read];
    FETCH_OFFSETS [Group Describe, Topic Describe];
    DELETE_OFFSETS [Group Delete, Topic Read];

    INIT_PRODUCER_ID [TransactionalId Write, Topic Write, Cluster IdempotentWrite];
    ADD_PARTITIONS_TO_TXN [TransactionalId Write, Topic Write];
    ADD_PARTITIONS_TO_TXN_AS_BROKER [Cluster ClusterAction];
    ADD_OFFSETS_TO_TXN [TransactionalId Write, Group Read];
    END_TXN [TransactionalId Write];
    WRITE_TXN_MARKER [Cluster Alter, Cluster ClusterAction];
    DESCRIBE_TRANSACTION [TransactionalId Describe, Topic Describe];
    LIST_TRANSACTIONS [TransactionalId Describe];

    /// Elections, reassignments, feature levels, voters and unregistering a node.
    ALTER_CLUSTER [Cluster Alter];
    /// Reassignments in progress and the state of the controller quorum.
    INSPECT_CLUSTER [Cluster Describe];
    /// No ACL allows a backup. Its operations check that the principal is a super user.
    BACK_UP [];
    /// Requests between nodes.
    ACT_AS_NODE [Cluster ClusterAction];

    DESCRIBE_ACLS [Cluster Describe];
    ALTER_ACLS [Cluster Alter];
    DESCRIBE_CLIENT_QUOTAS [Cluster DescribeConfigs];
    ALTER_CLIENT_QUOTAS [Cluster AlterConfigs];
    DESCRIBE_SCRAM_USERS [Cluster Describe];
    ALTER_SCRAM_USERS [Cluster Alter];
    /// The ACL is needed only for a token that another user is to own.
    CREATE_DELEGATION_TOKEN [User CreateTokens];
    /// No ACL allows renewing or expiring a token. The principal must be one that the token names.
    CHANGE_DELEGATION_TOKEN [];
    DESCRIBE_DELEGATION_TOKENS [DelegationToken Describe, User DescribeTokens];
    /// Any authenticated client may send the metrics that an operator has subscribed to.
    CLIENT_TELEMETRY [];
}
