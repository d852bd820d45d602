//! Holds who is making a request: the principal, the connection and the client id. Every operation is a
//! method of [`RequestContext`].
//!
//! The context's handle on the node is private to this file. An operation gets at it through
//! [`RequestContext::begin`], together with the ACLs that it must check. The public methods in this file
//! neither reveal nor change any data.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::audit;
use super::controller_gateway::ControllerResponse;
use super::required_acls::RequiredAcls;
use super::server::BrokerServer;
use crate::config::Config;
use crate::group::ClientInfo;
use crate::metadata::{AclOperation, CLUSTER_NAME, QuotaKind, ResourceType};
use crate::network::ClientConnection;
use crate::platform::{Actor, AuditEvent, AuditOutcome, Meter};
use crate::protocol::{ApiResult, ClientId, ErrorCode};
use crate::security::{AclAction, ClientQuota, Principal};
use crate::types::NodeId;

/// The caller of one request, and its only access to the broker's operations.
#[derive(Clone)]
pub struct RequestContext {
    server: Arc<BrokerServer>,
    /// The connection, which holds the principal.
    pub client: Arc<ClientConnection>,
    /// The id that the client gives itself. Quotas and group descriptions use it.
    pub client_id: ClientId,
    /// The node that the client sent the request to. It differs from this node if the request was forwarded.
    pub(super) origin: NodeId,
}

impl RequestContext {
    /// The context of a request that has arrived on one of this node's connections. Its client id is empty.
    pub fn new(server: Arc<BrokerServer>, client: Arc<ClientConnection>) -> Self {
        Self { origin: server.config.broker.node_id, server, client, client_id: ClientId::default() }
    }

    /// The context of a request that `origin` has forwarded for `principal`, over the connection `forwarder`.
    pub(super) fn forwarded(
        server: Arc<BrokerServer>,
        forwarder: &ClientConnection,
        origin: NodeId,
        principal: Principal,
    ) -> Self {
        let peer = (principal.host, 0).into();
        let client =
            ClientConnection::new(peer, &forwarder.listener, forwarder.advertised.clone(), principal);
        Self { origin, ..Self::new(server, Arc::new(client)) }
    }

    /// Begins an operation. Returns the node, and the ACLs that the operation must check before it uses the
    /// node.
    pub(super) fn begin<const N: usize>(&self, required: RequiredAcls<N>) -> (&BrokerServer, [AclAction; N]) {
        (&self.server, required.0)
    }

    pub fn config(&self) -> &Config {
        &self.server.config
    }

    pub fn meter(&self) -> &Meter {
        &self.server.meter
    }

    pub fn is_on_controller_listener(&self) -> bool {
        self.config().cluster.is_controller_listener(&self.client.listener)
    }

    /// The client id and host, as a group shows them for a member.
    pub fn client_info(&self) -> ClientInfo {
        ClientInfo {
            id: self.client_id.to_text(),
            host: format!("/{}", self.client.peer.ip().to_canonical()),
        }
    }
}

/// Authorization.
impl RequestContext {
    pub(super) fn principal(&self) -> &Principal {
        self.client.principal.get().expect("only a request that needs no ACL is served before authentication")
    }

    /// Checks an ACL without logging a denial. Use it to filter a listing, or where another ACL would do as
    /// well.
    pub(super) fn is_authorized(&self, acl: AclAction, name: &str) -> bool {
        self.server.authorizer.is_authorized(self.principal(), acl, name)
    }

    pub(super) fn is_authorized_on_cluster(&self, acl: AclAction) -> bool {
        self.is_authorized(acl, CLUSTER_NAME)
    }

    /// Checks an ACL. A denial is audited, and becomes the authorization error for that kind of resource.
    pub(super) fn authorize(&self, acl: AclAction, name: &str) -> Result<(), ErrorCode> {
        self.server.authorizer.authorize(self.principal(), &self.client_id, acl, name)
    }

    pub(super) fn authorize_on_cluster(&self, acl: AclAction) -> Result<(), ErrorCode> {
        self.authorize(acl, CLUSTER_NAME)
    }

    /// The operations that the principal may perform on a resource, with one bit for each operation's code
    /// (KIP-430).
    pub fn authorized_operations(&self, kind: ResourceType, name: &str) -> i32 {
        use AclOperation::*;
        let possible: &[_] = match kind {
            ResourceType::Topic => {
                &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs]
            }
            ResourceType::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            _ if !self.is_authorized_on_cluster(AclAction(kind, Describe)) => &[],
            _ => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
        };
        let allowed =
            possible.iter().filter(|operation| self.is_authorized(AclAction(kind, **operation), name));
        allowed.map(|operation| 1 << *operation as i32).sum()
    }
}

/// The audit log. An operation that changes or copies something on an administrator's request ends with one
/// of these calls. A denial needs none, because [`Self::authorize`] writes it.
impl RequestContext {
    /// Writes the audit line of one change, with the outcome that `result` gives, as in
    /// `self.audit(AuditEvent::new("DeleteGroup", "Group", group_id), &result)`.
    pub(super) fn audit(&self, event: AuditEvent, result: &impl ApiResult) {
        audit::record(&self.server.meter.audit, &self.actor(), event, result.code());
    }

    /// As [`Self::audit`], for each part of a request. A part whose event is `None` gets no line.
    pub(super) fn audit_each(&self, events: Vec<Option<AuditEvent>>, results: &[impl ApiResult]) {
        let changes =
            events.into_iter().zip(results).filter_map(|(event, result)| Some((event?, result.code())));
        self.audit_all(results.len(), changes);
    }

    /// As [`Self::audit`], for up to `count` events that each come with their Kafka error code.
    pub(super) fn audit_all(&self, count: usize, changes: impl Iterator<Item = (AuditEvent, i16)>) {
        audit::record_all(&self.server.meter.audit, &self.actor(), count, changes);
    }

    /// Writes the audit line of something that clients do at will. Repetitions are only counted.
    pub(super) fn audit_limited(&self, event: &AuditEvent, outcome: AuditOutcome) {
        self.server.meter.audit.record_limited(&self.actor(), event, outcome);
    }

    pub(super) fn actor(&self) -> Actor {
        let principal = self.principal();
        Actor::new(Some(&principal.user), principal.host, self.client_id.as_bytes())
    }
}

/// Quotas. A client that is over a quota gets its response at once, with the time for which it is throttled.
/// Its connection is muted for that time, so its next request waits (KIP-219).
impl RequestContext {
    /// The quota of this kind that applies to the principal and the client id, if one is set.
    pub fn quota(&self, kind: QuotaKind) -> Option<ClientQuota> {
        let view = self.server.metadata_cache.has_quotas().then(|| self.server.view())?;
        let quotas = &view.image.quotas;
        self.server.quotas.find(quotas, kind, (&self.client.principal.get()?.user, &self.client_id.to_text()))
    }

    /// Charges `amount` to a quota. If the client is now over it, mutes the connection and returns true.
    pub(super) fn charge_quota(&self, quota: ClientQuota, amount: f64) -> bool {
        let now = Instant::now();
        let wait = self.server.quotas.record_usage(quota, amount, now.into_std());
        let is_over = wait >= Duration::from_millis(1);
        if is_over {
            let mut muted_until = self.client.muted_until.lock();
            *muted_until = (*muted_until).max(Some(now + wait));
        }
        is_over
    }

    /// How much longer the connection is muted, for a response's `throttle_time_ms`.
    pub fn throttle_time_ms(&self) -> i32 {
        let left =
            self.client.muted_until.lock().map(|until| until.saturating_duration_since(Instant::now()));
        left.map_or(0, |left| left.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32)
    }

    /// Runs `handler`, and charges the time that it works, but not the time that it waits, to the
    /// `request_percentage` quota. The charge is known only afterwards, so it throttles the client's next
    /// request.
    pub async fn with_request_quota<F: Future + Unpin>(
        self,
        quota: ClientQuota,
        mut handler: F,
    ) -> F::Output {
        // A follower's fetch is exempt. The connection is marked as a node's only once that fetch runs, so
        // check both before and after.
        let is_client = || !self.client.is_node.load(Ordering::Relaxed);
        if is_client() {
            self.charge_quota(quota, 0.0);
        }
        let mut worked = Duration::ZERO;
        let output = poll_fn(|context| {
            let began = Instant::now();
            let polled = std::pin::Pin::new(&mut handler).poll(context);
            worked += began.elapsed();
            polled
        });
        let output = output.await;
        if is_client() {
            self.server.quotas.record_usage(quota, worked.as_secs_f64() * 100.0, Instant::now().into_std());
        }
        output
    }
}

/// Where a request runs.
impl RequestContext {
    /// Runs the handler of a request that is itself so large that it would hold up an async worker.
    pub async fn run_large<T>(&self, handler: impl Future<Output = T>) -> T {
        self.server.lanes.run_large(handler).await
    }

    /// Runs a handler whose response grows with what the broker holds, such as a list of all groups.
    pub async fn run_listing<T>(&self, handler: impl Future<Output = T>) -> T {
        self.server.lanes.run_listing(&self.client, handler).await
    }

    /// As [`Self::run_listing`], for a large Metadata response. It never waits behind other listings.
    pub async fn run_metadata_listing<T>(&self, handler: impl Future<Output = T>) -> T {
        self.server.lanes.run_metadata_listing(&self.client, handler).await
    }

    /// Runs a request on the active controller. `local` is the request's handler, which is awaited if this
    /// node is the active controller or none can be found. Otherwise `frame`, the same request in Kafka's
    /// encoding, is forwarded.
    pub async fn run_at_controller<T>(
        &self,
        frame: Bytes,
        local: impl Future<Output = T>,
    ) -> ControllerResponse<T> {
        self.server.controller.route(self.principal(), || frame, local).await
    }

    /// Notes that the client has sent more than the requests with which it finds its brokers. So it can reach
    /// the address that this broker advertises.
    pub fn note_past_bootstrap(&self) {
        self.server.referrals.note_past_bootstrap(&self.client);
    }
}
