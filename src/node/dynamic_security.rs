//! Decides which dynamic TLS and SASL settings a node uses, and keeps a copy of them in its data directory.
//!
//! A node needs its key store and its password before it can fetch any metadata, and the static ones may have
//! expired or been deleted since they were replaced. So it starts from the copy. The file is JSON,
//! `{"version": 1, "settings": {NAME: VALUE}}`, which only its owner may read. It exists only while there are
//! such settings, and the metadata always overrules it.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::config::{Config, ConfigValues, DynamicEffect, DynamicSetting};
use crate::platform::{Disk, DiskResult, OsDisk};
use crate::security::{NodeSecurity, tls};

const FILE: &str = "dynamic-security.json";
const FILE_VERSION: u64 = 1;

/// The state of a node's dynamic security settings.
pub struct DynamicSecurity {
    /// The settings in the metadata, or in the file until the metadata has arrived.
    stored: ConfigValues,
    /// The settings that the listeners use. They differ from `stored` if some of those are unusable.
    in_use: ConfigValues,
    /// The users as which this node authenticates. They are fixed at the start, because the other nodes
    /// recognise it by them.
    own_principals: BTreeMap<String, Option<String>>,
}

impl DynamicSecurity {
    /// Loads the stores with which a node starts. Fails only if the static settings are unusable, and no
    /// dynamic ones replace them.
    pub fn start(config: &Config) -> Result<(Self, NodeSecurity), String> {
        let path = config.data_dir.join(FILE);
        let stored = read_copy(&path).unwrap_or_else(|why| {
            tracing::warn!(
                "cannot read {path:?}, so the node starts with its static TLS and SASL \
                 settings: {why}; delete the file"
            );
            ConfigValues::new()
        });
        let wanted =
            if config.broker.applies_listener_settings { stored.clone() } else { ConfigValues::new() };
        let read = |values: &ConfigValues| {
            if values.is_empty() {
                NodeSecurity::read(config)
            } else {
                NodeSecurity::read(&config.with_security(values)?)
            }
        };
        let (in_use, security) = read_or_fall_back(config, &wanted, &ConfigValues::new(), read)?;
        Ok((Self { stored, in_use, own_principals: security.own_principals.clone() }, security))
    }

    /// Fails if `proposed` would break a listener, or cut this node off from the others. `named` are the
    /// settings that the client sets or deletes.
    pub(super) fn validate(
        &self,
        config: &Config,
        proposed: &ConfigValues,
        named: &[&str],
    ) -> Result<(), String> {
        let new = config.with_security(proposed)?;
        self.read(&new)?;
        let old = config.with_security(&self.in_use)?;
        let tls_of = |config: &Config, name: &str| config.security.listeners.get(name)?.tls.clone();
        for listener in config.listeners.iter().chain(config.cluster.controller_listeners()) {
            let name = listener.name.as_str();
            let Some((old, new)) = tls_of(&old, name).zip(tls_of(&new, name)) else { continue };
            if !named.iter().any(|setting| setting.contains("ssl.") && applies_to(setting, name)) {
                continue;
            }
            let on_listener = |why: String| format!("on listener {name:?}, {why}");
            tls::check_certificate_is_current(&new).map_err(on_listener)?;
            tls::check_trusts_someone(&new).map_err(on_listener)?;
            if config.is_used_by_nodes(name) {
                let host = config.cluster.address_of(config.broker.node_id, listener).host;
                tls::check_nodes_can_connect(&old, &new, &host).map_err(on_listener)?;
            }
        }
        Ok(())
    }

    /// Takes note of the settings in the metadata, and returns whether they have changed.
    pub(super) fn store(&mut self, config: &Config, stored: ConfigValues) -> bool {
        if stored == self.stored {
            return false;
        }
        if let Err(error) = write_copy(&config.data_dir, &stored) {
            tracing::warn!(
                "cannot save the dynamic TLS and SASL settings, so the next start begins with earlier ones; \
                 check the disk: {error}"
            );
        }
        self.stored = stored;
        true
    }

    /// Loads the stored settings, as far as they are usable. The result has only the listeners that must
    /// change, so that the others keep their caches. With `reloads_stores` those are all that use TLS.
    pub(super) fn load(&mut self, config: &Config, reloads_stores: bool) -> Option<NodeSecurity> {
        if !config.broker.applies_listener_settings {
            return None;
        }
        let read = |values: &ConfigValues| self.read(&config.with_security(values)?);
        let loaded = read_or_fall_back(config, &self.stored, &self.in_use, read);
        let (in_use, mut security) = loaded
            .inspect_err(|why| tracing::warn!("the TLS and SASL settings stay as they were: {why}"))
            .ok()?;
        security.listeners.retain(|name, listener| {
            let differs = |setting: &String| in_use.get(setting) != self.in_use.get(setting);
            let mut settings = in_use.keys().chain(self.in_use.keys());
            (reloads_stores && listener.tls.is_some())
                || settings.any(|setting| applies_to(setting, name) && differs(setting))
        });
        self.in_use = in_use;
        Some(security)
    }

    /// Reads the stores that `config` names. Fails if this node would then be another user to its peers.
    fn read(&self, config: &Config) -> Result<NodeSecurity, String> {
        let security = NodeSecurity::read(config)?;
        let changed = self.own_principals.keys().chain(security.own_principals.keys()).find(|listener| {
            config.is_used_by_nodes(listener)
                && self.own_principals.get(*listener) != security.own_principals.get(*listener)
        });
        if let Some(listener) = changed {
            return Err(format!(
                "the user as which this node authenticates on listener {listener:?} would change, and the \
                 other nodes know it by that user; keep the user name and the certificate's subject, or \
                 change them in the settings files with a rolling restart"
            ));
        }
        Ok(security)
    }
}

/// Whether a setting has this listener's prefix, or none.
fn applies_to(setting: &str, listener: &str) -> bool {
    DynamicSetting::listener_of(setting).is_none_or(|own| own == listener)
}

/// Reads `wanted`, and returns the settings that were used with the result. If that fails, one listener goes
/// back to its settings in `fallback`, or else they all do, and the reason is logged.
fn read_or_fall_back(
    config: &Config,
    wanted: &ConfigValues,
    fallback: &ConfigValues,
    read: impl Fn(&ConfigValues) -> Result<NodeSecurity, String>,
) -> Result<(ConfigValues, NodeSecurity), String> {
    let why = match read(wanted) {
        Ok(security) => return Ok((wanted.clone(), security)),
        Err(why) => why,
    };
    let mut candidates = Vec::new();
    for listener in config.security.listeners.keys() {
        let is_own = |name: &str| DynamicSetting::listener_of(name).as_ref() == Some(listener);
        let others = wanted.iter().filter(|(name, _)| !is_own(name));
        let own = fallback.iter().filter(|(name, _)| is_own(name));
        let values: ConfigValues =
            others.chain(own).map(|(name, value)| (name.clone(), value.clone())).collect();
        candidates.push((format!("listener {listener:?}"), values));
    }
    candidates.push(("this node".to_owned(), fallback.clone()));
    for (who, values) in candidates.into_iter().filter(|(_, values)| values != wanted) {
        if let Ok(security) = read(&values) {
            let kept = if fallback.is_empty() { "static" } else { "previous" };
            tracing::warn!(
                "{who} keeps its {kept} TLS and SASL settings, because the dynamic ones are unusable: {why}; \
                 set them again, or delete them"
            );
            return Ok((values, security));
        }
    }
    Err(why)
}

fn read_copy(path: &Path) -> Result<ConfigValues, String> {
    // A data directory that is missing or forbidden gets its own, better error when it is opened.
    if !path.exists() {
        return Ok(ConfigValues::new());
    }
    let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
    let file: Value = serde_json::from_slice(&bytes).map_err(|_| "it is damaged")?;
    let settings = file["settings"].as_object().filter(|_| file["version"].as_u64() == Some(FILE_VERSION));
    let settings = settings.ok_or("it has a format that this release does not know")?;
    let values: ConfigValues = settings
        .iter()
        .filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned())))
        .collect();
    Ok(DynamicSetting::select(&values, DynamicEffect::Security))
}

fn write_copy(data_dir: &Path, settings: &ConfigValues) -> DiskResult<()> {
    let path = data_dir.join(FILE);
    if settings.is_empty() {
        return OsDisk.remove(&path).and_then(|()| OsDisk.sync_dir(data_dir));
    }
    let file = json!({ "version": FILE_VERSION, "settings": settings });
    OsDisk.replace_private(&path, format!("{file:#}\n").as_bytes())
}
