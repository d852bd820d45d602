//! Broker registration and heartbeats, from the broker's side (KIP-631).
//!
//! The broker registers, and then sends heartbeats under its broker epoch until it shuts down. If the
//! controller no longer knows that epoch, the broker registers again. If another live process holds the node
//! id, the node stops.

use std::sync::Arc;
use std::time::Duration;

use super::{LifecycleManager, REQUEST_TIMEOUT, RegistrationStep};
use crate::controller::{BrokerHeartbeat, RegisterBroker};
use crate::metadata::{BrokerProcess, Release};
use crate::protocol::ErrorCode;
use crate::quorum::QuorumError;

/// The longest wait for a heartbeat's response. After it the controller may be frozen, so the broker asks the
/// other controllers which of them is active.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

impl LifecycleManager {
    /// Registers and sends heartbeats, until the shutdown begins or the node id turns out to be taken.
    pub(super) async fn stay_registered(self: Arc<Self>, clean_shutdown_epoch: Option<i64>) {
        let mut request = RegisterBroker {
            node: self.config.broker.node_id,
            process: self.process(),
            clean_shutdown_epoch,
        };
        let stay = async {
            while let Some(epoch) = self.register(&request).await {
                tokio::select! {
                    biased;
                    () = self.send_heartbeats(epoch) => {}
                    () = self.send_keep_alives(epoch) => {}
                }
                // The logs may have been written to since the clean shutdown, so a second registration must
                // not claim it.
                request.clean_shutdown_epoch = None;
            }
            self.locator.fail(QuorumError::DuplicateNode(request.node));
        };
        tokio::select! {
            biased;
            () = self.shutting_down.raised() => {}
            () = stay => {}
        }
    }

    /// Describes this process for its registration.
    fn process(&self) -> BrokerProcess {
        let node = self.config.broker.node_id;
        let cluster = &self.config.cluster;
        let endpoints =
            self.config.listeners.iter().map(|it| (it.name.clone(), cluster.address_of(node, it)));
        BrokerProcess {
            incarnation_id: self.locator.identity.incarnation_id,
            directory_id: self.locator.identity.directory_id,
            rack: self.config.broker.rack.clone(),
            endpoints: endpoints.collect(),
            inter_broker_listener: cluster.inter_broker_listener.clone(),
            release: Some(Release::current()),
        }
    }

    /// Registers this broker, and returns its broker epoch. Returns `None` if the controller refuses for
    /// three session timeouts, by which time a dead process with the same node id would have been fenced.
    async fn register(self: &Arc<Self>, request: &RegisterBroker) -> Option<i64> {
        let config = &self.config.broker;
        let mut active_controller = self.locator.active.subscribe();
        let pause = config.heartbeat_interval / 4;
        let mut refused_for = Duration::ZERO;
        let mut has_warned = false;
        while refused_for <= 3 * config.session_timeout {
            let registered = self.request_with_retries(request.clone(), REQUEST_TIMEOUT).await;
            *self.registration_step.lock() =
                if registered.is_ok() { RegistrationStep::Accepted } else { RegistrationStep::Refused };
            match registered {
                Ok(epoch) => return Some(epoch),
                Err(ErrorCode::InvalidRegistration) => self.locator.fail(QuorumError::NotImported),
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(_) => tracing::warn!(
                    "another process is registered with node.id {}, so this one waits. If that one has \
                     died, its session ends after broker.session.timeout.ms. If it runs, give each node its \
                     own node.id and data directory",
                    request.node
                ),
            }
            // A new active controller starts every session anew, and none expires while there is no
            // controller. So start counting again when the controller changes.
            if active_controller.borrow_and_update().has_changed() {
                refused_for = Duration::ZERO;
            }
            tokio::time::sleep(pause).await;
            refused_for += pause;
        }
        None
    }

    /// Sends a heartbeat at each `broker.heartbeat.interval.ms`, and at once when the replica report or the
    /// active controller changes. Returns when the controller no longer knows the broker epoch `epoch`.
    async fn send_heartbeats(self: &Arc<Self>, broker_epoch: i64) {
        let config = &self.config.broker;
        let mut reports = self.report.subscribe();
        let mut active_controller = self.locator.active.subscribe();
        let mut term = self.controller.as_ref().map(|controller| controller.quorum.term.subscribe());
        loop {
            // A report asks for unfencing, which a broker whose disk hangs must not do.
            let is_disk_hung = self.is_disk_hung();
            let report = reports.borrow_and_update().clone().filter(|_| !is_disk_hung);
            let heartbeat = BrokerHeartbeat { node: config.node_id, broker_epoch, report };
            match self.try_request(heartbeat, HEARTBEAT_TIMEOUT.min(config.session_timeout / 3)).await {
                None => continue,
                Some(Err(code)) => {
                    return tracing::warn!(
                        "this broker registers again, because the controller says: {code}"
                    );
                }
                Some(Ok(())) => {}
            }
            // A new controller gets a heartbeat at once: it needs this broker's replica report for elections,
            // and the heartbeat's connection to notice when this broker dies.
            tokio::select! {
                biased;
                _ = reports.changed() => {}
                _ = active_controller.changed() => {}
                Some(_) = async { Some(term.as_mut()?.changed().await) } => {}
                () = tokio::time::sleep(config.heartbeat_interval) => {}
            }
        }
    }
}
