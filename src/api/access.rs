//! Checks the rights that the table hands to each handler.

use std::sync::atomic::Ordering;

use super::Services;
use super::prelude::*;
use crate::metadata::{CLUSTER_NAME, Operation, ResourceKind};
use crate::network::{Client, Sender};
use crate::security::{ANONYMOUS, Subject};

impl Call {
    pub fn subject(&self) -> &Subject {
        self.client.subject.get().expect("only a request that needs no rights is served before the login")
    }

    /// For leaving things out, or where another right would do as well.
    pub fn may(&self, right: Right, name: &str) -> bool {
        !self.subject().is_checked() || self.subject().may(&self.replicas.view().image.acls, right, name)
    }

    pub fn may_cluster(&self, right: Right) -> bool {
        self.may(right, CLUSTER_NAME)
    }

    /// A refusal is logged.
    pub fn check(&self, right: Right, name: &str) -> Result<(), ErrorCode> {
        if self.may(right, name) {
            return Ok(());
        }
        if self.meter.may_log("denial") {
            let (user, name) = (&self.subject().user, &name[..name.floor_char_boundary(255)]);
            tracing::info!(
                "no ACL lets {user:?} at {} {:?} {:?} {name:?}",
                self.client.peer.ip(),
                right.1,
                right.0
            );
        }
        Err(right.refusal())
    }

    pub fn check_cluster(&self, right: Right) -> Result<(), ErrorCode> {
        self.check(right, CLUSTER_NAME)
    }

    /// What the client may do with a resource, as bits by the operations' codes.
    pub fn operations_if(&self, requested: bool, kind: ResourceKind, name: &str) -> i32 {
        use Operation::*;
        let possible: &[_] = match kind {
            _ if !requested => return i32::MIN,
            ResourceKind::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceKind::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ if !self.may_cluster(Right(kind, Describe)) => &[],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        possible.iter().filter(|it| self.may(Right(kind, **it), name)).map(|it| 1 << *it as i32).sum()
    }

    /// Answers with the code alone, at the top of the response.
    pub fn refuse<R: Answer>(&self, code: ErrorCode) -> Reply {
        self.reply(R::refused(code))
    }
}

impl Services {
    /// Whether a client may act as a replica or a controller. Where nodes say who they are, it must be this node's own
    /// user, or be named as a node. Elsewhere nothing tells nodes from clients but the ACLs.
    pub(super) fn admits_as_node(&self, client: &Client, sender: Option<&Sender>, right: Right) -> bool {
        let (Some(subject), view) = (client.subject.get(), self.replicas.view()) else { return false };
        let is_node = match self.own_users.get(&client.listener) {
            Some(own) => {
                (own.as_ref() == Some(&subject.user) && subject.user != ANONYMOUS)
                    || subject.is_named_node(&view.image.acls)
            }
            None => subject.may(&view.image.acls, right, CLUSTER_NAME),
        };
        // A node is exempt from the limits on clients. The brokers' listener is often the clients' too, and open to all.
        let is_usual_way = self.is_controller_listener(client)
            || (client.listener == self.config.cluster.peer_listener
                && Sender::is_registered(sender, &view.image));
        let is_exempt =
            is_node && is_usual_way && view.image.brokers.len() + self.config.cluster.contacts.len() > 1;
        client.is_node.store(is_exempt, Ordering::Relaxed);
        let is_known = is_exempt && (sender.is_some() || self.is_controller_listener(client));
        client.is_known_node.store(is_known, Ordering::Relaxed);
        if !is_node && self.meter.may_log("impostor") {
            let (user, peer) = (&subject.user, client.peer);
            tracing::warn!("{user:?} at {peer} is refused as a node; if it is one, add it to super.users");
        }
        is_node
    }
}
