//! Registering, and staying registered.

use std::sync::Arc;
use std::time::Duration;

use super::{Membership, TIMEOUT};
use crate::controller::{Heartbeat, Register};
use crate::metadata::Process;
use crate::protocol::ErrorCode;
use crate::quorum::QuorumError;

/// After this, the controller may be frozen, and the others are asked who is active.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

impl Membership {
    pub(super) async fn stay_registered(self: Arc<Self>, clean_stop: Option<i64>) {
        let mut request = Register { node: self.config.broker.node_id, process: self.process(), clean_stop };
        let stay = async {
            while let Some(epoch) = self.register(&request).await {
                self.send_heartbeats(epoch).await;
                // The logs may have changed since that stop.
                request.clean_stop = None;
            }
            self.contacts.fail(QuorumError::Doubled(request.node));
        };
        tokio::select! {
            biased;
            () = self.leaving.raised() => {}
            () = stay => {}
        }
    }

    fn process(&self) -> Process {
        let (node, cluster) = (self.config.broker.node_id, &self.config.cluster);
        let endpoints =
            self.config.listeners.iter().map(|it| (it.name.clone(), cluster.address_of(node, it)));
        Process {
            incarnation: self.contacts.identity.incarnation,
            directory: self.contacts.identity.directory,
            rack: self.config.broker.rack.clone(),
            endpoints: endpoints.collect(),
            peer_listener: cluster.peer_listener.clone(),
        }
    }

    /// `None` if another process keeps the id for longer than a dead one could.
    async fn register(self: &Arc<Self>, request: &Register) -> Option<i64> {
        let (config, mut active) = (&self.config.broker, self.contacts.active.subscribe());
        let (pause, mut refused_for) = (config.heartbeat_interval / 4, Duration::ZERO);
        let mut has_warned = false;
        while refused_for <= 3 * config.session_timeout {
            match self.insist(request.clone(), TIMEOUT).await {
                Ok(epoch) => return Some(epoch),
                Err(ErrorCode::InvalidRegistration) => self.contacts.fail(QuorumError::NotImported),
                Err(_) if std::mem::replace(&mut has_warned, true) => {}
                Err(_) => tracing::warn!(
                    "another process is registered with node.id {}, so this one waits. If that one has died, its session \
                     ends after broker.session.timeout.ms. If it runs, give each node its own node.id and data directory",
                    request.node
                ),
            }
            // No session runs out without a controller, and a new one begins each again.
            if active.borrow_and_update().has_changed() {
                refused_for = Duration::ZERO;
            }
            tokio::time::sleep(pause).await;
            refused_for += pause;
        }
        None
    }

    /// Returns when the controller no longer knows this registration.
    async fn send_heartbeats(self: &Arc<Self>, epoch: i64) {
        let (config, mut reports, mut active) =
            (&self.config.broker, self.report.subscribe(), self.contacts.active.subscribe());
        let mut term = self.controller.as_ref().map(|controller| controller.quorum.term.subscribe());
        loop {
            let heartbeat =
                Heartbeat { node: config.node_id, epoch, report: reports.borrow_and_update().clone() };
            match self.ask(heartbeat, HEARTBEAT_TIMEOUT.min(config.session_timeout / 3)).await {
                None => continue,
                Some(Err(code)) => {
                    return tracing::warn!(
                        "this broker registers again, because the controller says: {code}"
                    );
                }
                Some(Ok(())) => {}
            }
            // A new controller has to hear from this broker before it can tell when it dies.
            tokio::select! {
                biased;
                _ = reports.changed() => {}
                _ = active.changed() => {}
                Some(_) = async { Some(term.as_mut()?.changed().await) } => {}
                () = tokio::time::sleep(config.heartbeat_interval) => {}
            }
        }
    }
}
