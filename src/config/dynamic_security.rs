//! Lays dynamic TLS and SASL settings over a node's static ones. The result passes the same checks as the
//! settings do at the start.

use super::security::names;
use super::{BrokerConfig, Config, ConfigValues, SecurityConfig};

impl Config {
    /// Returns this configuration with the validated security settings in `dynamic` applied. The stores that
    /// they name have not been read yet.
    pub fn with_security(&self, dynamic: &ConfigValues) -> Result<Self, String> {
        let mut config = self.clone();
        config.values.extend(dynamic.clone());
        config.broker = BrokerConfig::build(|setting| config.values.get(setting.name).cloned());
        let listeners = (&config.listeners[..], &config.cluster);
        // The warnings concern the listeners' addresses and the like, and were logged at the start.
        config.security =
            SecurityConfig::new(&config.broker, &config.values, &config.images, listeners, &mut Vec::new())?;
        for (listener, security) in &config.security.listeners {
            let Some(tls) = &security.tls else { continue };
            // PEM text wins over a file, so a new file would be accepted and never read.
            for (file, text, has_text) in [
                ("ssl.keystore.location", "ssl.keystore.key", tls.keystore_key.is_some()),
                (
                    "ssl.truststore.location",
                    "ssl.truststore.certificates",
                    tls.truststore_certificates.is_some(),
                ),
            ] {
                if has_text && dynamic.contains_key(&names::prefixed(listener, None, file)) {
                    return Err(format!(
                        "listener {listener:?} uses {text}, which takes the place of {file}; set {} instead",
                        names::prefixed(listener, None, text)
                    ));
                }
            }
        }
        Ok(config)
    }

    /// Whether other nodes connect to this listener, or may come to.
    pub fn is_used_by_nodes(&self, listener: &str) -> bool {
        let cluster = &self.cluster;
        !cluster.is_standalone()
            && (listener == cluster.inter_broker_listener || cluster.is_controller_listener(listener))
    }
}
