//! Applies the cluster's current ACLs to a connection's principal, and tells other nodes from clients.
//!
//! The rules themselves are in `security`. This file adds what needs a running node: the latest ACLs, the
//! audit line for a denial, and the users as which the nodes authenticate.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::config::Config;
use crate::metadata::CLUSTER_NAME;
use crate::network::{ClientConnection, SenderIdentity};
use crate::platform::{Actor, AuditEvent, AuditOutcome, Meter};
use crate::protocol::{ClientId, ErrorCode};
use crate::replication::MetadataCache;
use crate::security::{ANONYMOUS, AclAction, AuthorizationPolicy, Principal};

/// Checks principals against the ACLs in the latest metadata image.
#[derive(Debug)]
pub(super) struct Authorizer {
    pub policy: AuthorizationPolicy,
    /// For each listener that authenticates, the user that this node would authenticate as on it.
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

    /// As [`Self::is_authorized`], but a denial is audited and becomes the error code for that kind of
    /// resource.
    pub fn authorize(
        &self,
        principal: &Principal,
        client_id: &ClientId,
        acl: AclAction,
        name: &str,
    ) -> Result<(), ErrorCode> {
        if self.is_authorized(principal, acl, name) {
            return Ok(());
        }
        self.audit_denial(principal, client_id.as_bytes(), &denial(acl, name));
        Err(acl.error_code())
    }

    fn audit_denial(&self, principal: &Principal, client_id: &[u8], event: &AuditEvent) {
        let actor = Actor::new(Some(&principal.user), principal.host, client_id);
        self.meter.audit.record_limited(&actor, event, AuditOutcome::Denied);
    }

    /// Whether this node authenticates to other nodes as `user`.
    pub fn is_node_user(&self, user: &str) -> bool {
        let mut users = self.node_users.iter();
        users.any(|(listener, own)| own.as_deref() == Some(user) && self.is_used_by_nodes(listener))
    }

    /// Whether `principal` may change what decides who counts as a node. With an authorizer, the ACLs decide
    /// that. Without one, nodes that authenticate to each other still do not trust every client.
    pub fn may_change_node_security(&self, principal: &Principal) -> bool {
        let nodes_authenticate = !self.config.cluster.is_standalone()
            && self.node_users.keys().any(|listener| self.is_used_by_nodes(listener));
        !nodes_authenticate
            || principal.is_subject_to_acls()
            || principal.is_super_user()
            || self.is_node_user(&principal.user)
    }

    /// Whether `listener` is a controller listener, or the inter-broker listener of this or another broker.
    fn is_used_by_nodes(&self, listener: &str) -> bool {
        let cluster = &self.config.cluster;
        let is_used_by_a_broker = || {
            let view = self.metadata_cache.view();
            view.image.brokers.values().any(|broker| broker.process.inter_broker_listener == listener)
        };
        cluster.is_controller_listener(listener)
            || listener == cluster.inter_broker_listener
            || is_used_by_a_broker()
    }

    /// Whether `sender` may send a broker's requests on the connection's listener. That is true of this
    /// node's inter-broker listener. It is true of another listener only for the registered process of a
    /// broker that has it as its own inter-broker listener, as happens while the brokers change listeners.
    pub fn is_on_inter_broker_listener(
        &self,
        client: &ClientConnection,
        sender: Option<&SenderIdentity>,
    ) -> bool {
        let is_senders_listener = |sender: &SenderIdentity| {
            let view = self.metadata_cache.view();
            view.image.brokers.get(&sender.node).is_some_and(|broker| {
                broker.process.incarnation_id == sender.incarnation
                    && broker.process.inter_broker_listener == client.listener
            })
        };
        client.listener == self.config.cluster.inter_broker_listener
            || sender.is_some_and(is_senders_listener)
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
        let is_node =
            match self.node_users.get(&client.listener).filter(|_| self.is_used_by_nodes(&client.listener)) {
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
            || (self.is_on_inter_broker_listener(client, sender)
                && SenderIdentity::is_registered(sender, image));
        let is_exempt =
            is_node && is_node_connection && image.brokers.len() + cluster.bootstrap_controllers.len() > 1;
        client.is_node.store(is_exempt, Ordering::Relaxed);
        let is_known = is_exempt && (sender.is_some() || is_on_controller_listener);
        client.is_known_node.store(is_known, Ordering::Relaxed);
        if !is_node {
            self.audit_denial(
                principal,
                b"",
                &denial(cluster_action, CLUSTER_NAME).with("it acts as a node"),
            );
        }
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

/// The action and the object of a denial are the operation and the resource of the ACL that would allow it.
fn denial(AclAction(kind, operation): AclAction, name: &str) -> AuditEvent {
    AuditEvent::new(format!("{operation:?}"), format_args!("{kind:?}"), name)
}
