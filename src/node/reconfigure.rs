//! Owns the task that applies dynamic settings to a running node's sockets and log: the limits on
//! connections, TLS and SASL, and the log level.
//!
//! The task wakes only when the metadata changes or an operation asks it something, so it adds nothing to a
//! request. A stored value that this node cannot use is logged, and the node goes on as it was.

use std::sync::Arc;

use super::dynamic_security::DynamicSecurity;
use crate::api::KafkaApis;
use crate::broker::{DynamicSettings, ReconfigureRequest};
use crate::config::{Config, ConfigValues, DynamicEffect, DynamicSetting, LOG_LEVEL};
use crate::network::{SocketServer, TcpTransport};
use crate::platform::{LogLevel, blocking};

/// Everything of a node that dynamic settings replace.
pub(super) struct Reconfigurer {
    pub config: Arc<Config>,
    pub settings: Arc<DynamicSettings>,
    pub security: DynamicSecurity,
    pub socket_servers: [Arc<SocketServer<KafkaApis>>; 2],
    pub to_brokers: Arc<TcpTransport>,
    pub to_controllers: Arc<TcpTransport>,
}

impl Reconfigurer {
    /// Returns the task, which must be spawned. It follows the dynamic settings for as long as the node runs.
    pub fn into_task(self) -> impl Future<Output = ()> + Send + 'static {
        // Subscribe before the task first runs, so that no request finds the node without it.
        let (mut requests, mut changes) = self.settings.subscribe();
        let mut this = self;
        let mut applied: Option<ConfigValues> = None;
        async move {
            loop {
                let request = tokio::select! {
                    Some(request) = requests.recv() => Some(request),
                    Ok(()) = changes.changed() => None,
                    else => return,
                };
                let current = this.settings.current();
                if request.is_none() && current == applied {
                    continue;
                }
                let before = std::mem::replace(&mut applied, current.clone());
                // Reading stores and resolving host names both block.
                this = blocking(move || {
                    if let Some(current) = current.filter(|current| Some(current) != before.as_ref()) {
                        this.apply(&before.unwrap_or_default(), &current);
                    }
                    if let Some(request) = request {
                        this.respond(request);
                    }
                    this
                })
                .await;
            }
        }
    }

    fn respond(&mut self, request: ReconfigureRequest) {
        match request {
            ReconfigureRequest::Validate { proposed, named, reply } => {
                let _ = reply.send(self.validate(&proposed, &named));
            }
            ReconfigureRequest::Apply { reloads_stores, reply } => {
                if reloads_stores {
                    self.load_security(true);
                }
                let _ = reply.send(());
            }
        }
    }

    /// Checks only the kinds of setting that the client names. So a store that has gone missing does not
    /// block a change to a limit.
    fn validate(&self, proposed: &ConfigValues, named: &[String]) -> Result<(), String> {
        let named_with = |effect: DynamicEffect| -> Vec<&str> {
            let names = named.iter().map(String::as_str);
            names.filter(|name| DynamicSetting::effect_of(name) == Some(effect)).collect()
        };
        let sets_log_level = named.iter().any(|name| name == LOG_LEVEL) && proposed.contains_key(LOG_LEVEL);
        if sets_log_level && LogLevel::installed().is_none() {
            return Err("it is embedded in a program that owns the log; set the level there".into());
        }
        let limits = named_with(DynamicEffect::ConnectionLimits);
        if !limits.is_empty() {
            let values = DynamicSetting::select(proposed, DynamicEffect::ConnectionLimits);
            self.config.connection_limits_with(&values)?;
            let exempt = limits.iter().find(|name| values.contains_key(**name) && self.is_for_nodes(name));
            if let Some(name) = exempt {
                return Err(format!("{name:?} would limit a listener that is only for the cluster's nodes"));
            }
        }
        let security = named_with(DynamicEffect::Security);
        if security.is_empty() {
            return Ok(());
        }
        let values = DynamicSetting::select(proposed, DynamicEffect::Security);
        self.security.validate(&self.config, &values, &security)
    }

    /// Whether a setting has the prefix of a listener that is meant only for other nodes.
    fn is_for_nodes(&self, name: &str) -> bool {
        let Some(listener) = DynamicSetting::listener_of(name) else { return false };
        self.config.cluster.is_controller_listener(&listener)
            || self.config.listeners.iter().any(|it| it.name == listener && self.config.is_for_nodes(it))
    }

    fn apply(&mut self, before: &ConfigValues, current: &ConfigValues) {
        self.log_changes(before, current);
        if self.security.store(&self.config, DynamicSetting::select(current, DynamicEffect::Security)) {
            self.load_security(false);
        }
        let limits = DynamicSetting::select(current, DynamicEffect::ConnectionLimits);
        if limits != DynamicSetting::select(before, DynamicEffect::ConnectionLimits)
            && self.config.broker.applies_listener_settings
        {
            match self.config.connection_limits_with(&limits) {
                Ok(limits) => self.socket_servers.iter().for_each(|server| server.set_limits(&limits)),
                Err(why) => tracing::warn!("the limits on connections stay as they were: {why}"),
            }
        }
        let level = current.get(LOG_LEVEL).unwrap_or(&self.config.broker.log_level);
        if let (Some(log_level), Ok(level)) = (LogLevel::installed(), level.parse()) {
            log_level.set_configured(level);
        }
    }

    /// Gives the listeners and the connections to other nodes the stored TLS and SASL settings.
    fn load_security(&mut self, reloads_stores: bool) {
        let Some(loaded) = self.security.load(&self.config, reloads_stores) else { return };
        for (listener, security) in loaded.listeners {
            let security = Arc::new(security);
            self.socket_servers.iter().for_each(|server| server.set_security(&listener, security.clone()));
        }
        self.to_brokers.set_security(loaded.to_brokers);
        self.to_controllers.set_security(loaded.to_controllers);
    }

    /// Names the settings that have changed, and those among them that have no effect. It shows no value,
    /// because any of them may be a secret.
    fn log_changes(&self, before: &ConfigValues, current: &ConfigValues) {
        let mut changed = Vec::new();
        let mut ignored = Vec::new();
        let mut unknown = Vec::new();
        let mut unapplied = Vec::new();
        for name in current.keys().filter(|name| before.get(*name) != current.get(*name)) {
            let listener = DynamicSetting::listener_of(name);
            let lacks_listener = listener.is_some_and(|listener| !self.config.has_listener_name(&listener));
            let list = match DynamicSetting::effect_of(name) {
                Some(DynamicEffect::Ignored) => &mut ignored,
                None => &mut unknown,
                _ if lacks_listener => &mut unknown,
                _ if name == LOG_LEVEL && LogLevel::installed().is_none() => &mut ignored,
                Some(DynamicEffect::Other) => &mut changed,
                _ if self.config.broker.applies_listener_settings => &mut changed,
                _ => &mut unapplied,
            };
            list.push(name);
        }
        let deleted: Vec<_> = before.keys().filter(|name| !current.contains_key(*name)).collect();
        for (names, what) in [
            (changed, "have new values"),
            (deleted, "have been deleted"),
            (ignored, "have no meaning here and are ignored"),
        ] {
            if !names.is_empty() {
                tracing::info!("these dynamic settings {what}: {}", join(&names));
            }
        }
        if !unknown.is_empty() {
            tracing::warn!(
                "these dynamic settings are ignored, because this node has no such setting or listener: {}; \
                 check their spelling, or delete them",
                join(&unknown)
            );
        }
        if !unapplied.is_empty() {
            tracing::warn!(
                "these dynamic settings are not applied, because dynamic.listener.settings.enable is \
                 false: {}",
                join(&unapplied)
            );
        }
    }
}

fn join(names: &[&String]) -> String {
    names.iter().map(|name| name.escape_debug().to_string()).collect::<Vec<_>>().join(", ")
}
