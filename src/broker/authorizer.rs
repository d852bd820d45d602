//! Applies the cluster's current ACLs to a connection's principal, and tells other nodes from clients.
//!
//! The rules themselves are in `security`. This file adds what needs a running node: the latest ACLs, the log
//! line for a denial, and the users as which the nodes authenticate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::config::Config;
use crate::metadata::CLUSTER_NAME;
use crate::network::{ClientConnection, SenderIdentity};
use crate::platform::Meter;
use crate::protocol::ErrorCode;
use crate::replication::MetadataCache;
use crate::security::{ANONYMOUS, AclAction, AuthorizationPolicy, Principal};

/// Checks principals against the ACLs in the latest metadata image.
#[derive(Debug)]
pub(super) struct Authorizer {
    pub policy: AuthorizationPolicy,
    /// For each listener on which nodes authenticate, the user that this node authenticates as.
    node_users: BTreeMap<String, Option<String>>,
    config: Arc<Config>,
    metadata_cache: Arc<MetadataCache>,
    meter: Arc<Meter>,
}

impl Authorizer {
    pub fn new(
        config: Arc<Config>,
        node_users: BTreeMap<String, Option<String>>,
        metadata_cache: Arc<MetadataCache>,
        meter: Arc<Meter>,
    ) -> Self {
        Self { policy: AuthorizationPolicy::new(&config.broker), node_users, config, metadata_cache, meter }
    }

    /// Whether the ACLs allow `principal` this operation on the resource called `name`. Nothing is logged.
    pub fn is_authorized(&self, principal: &Principal, acl: AclAction, name: &str) -> bool {
        !principal.is_subject_to_acls()
            || principal.is_authorized(&self.metadata_cache.view().image.acls, acl, name)
    }

    /// As [`Self::is_authorized`], but a denial is logged and becomes the error code for that kind of
    /// resource.
    pub fn authorize(&self, principal: &Principal, acl: AclAction, name: &str) -> Result<(), ErrorCode> {
        if self.is_authorized(principal, acl, name) {
            return Ok(());
        }
        if self.meter.may_log("denial") {
            let Principal { user, host, .. } = principal;
            let name = &name[..name.floor_char_boundary(255)];
            tracing::info!("no ACL lets {user:?} at {host} {:?} {:?} {name:?}", acl.1, acl.0);
        }
        Err(acl.error_code())
    }

    /// Whether this node authenticates to other nodes as `user`.
    pub fn is_node_user(&self, user: &str) -> bool {
        self.node_users.values().flatten().any(|own| own == user)
    }

    /// Whether a connection may act as a follower or as another node. If so, it may also be marked as exempt
    /// from the quotas and limits on clients.
    ///
    /// On a listener where nodes authenticate, the principal must be this node's own user, a super user, or
    /// have ClusterAction by an explicit ACL. On any other listener, only the ordinary ACL check tells nodes
    /// from clients.
    pub fn authorize_as_node(
        &self,
        client: &ClientConnection,
        sender: Option<&SenderIdentity>,
        cluster_action: AclAction,
    ) -> bool {
        let Some(principal) = client.principal.get() else { return false };
        let image = &self.metadata_cache.view().image;
        let is_node = match self.node_users.get(&client.listener) {
            Some(own_user) => {
                (own_user.as_ref() == Some(&principal.user) && principal.user != ANONYMOUS)
                    || principal.has_explicit_cluster_action(&image.acls)
            }
            None => principal.is_authorized(&image.acls, cluster_action, CLUSTER_NAME),
        };
        // The inter-broker listener is often the clients' listener too, and open to all. So a connection
        // there is exempt from the limits on clients only if it names the process of a registered broker.
        let cluster = &self.config.cluster;
        let is_on_controller_listener = cluster.is_controller_listener(&client.listener);
        let is_node_connection = is_on_controller_listener
            || (client.listener == cluster.inter_broker_listener
                && SenderIdentity::is_registered(sender, image));
        let is_exempt =
            is_node && is_node_connection && image.brokers.len() + cluster.bootstrap_controllers.len() > 1;
        client.is_node.store(is_exempt, Ordering::Relaxed);
        let is_known = is_exempt && (sender.is_some() || is_on_controller_listener);
        client.is_known_node.store(is_known, Ordering::Relaxed);
        if !is_node && self.meter.may_log("impostor") {
            let user = &principal.user;
            tracing::warn!(
                "{user:?} at {} is refused as a node; if it is one, add it to super.users",
                client.peer
            );
        }
        is_node
    }
}
