//! The options with which Kafka's tools connect, and how long they wait for a broker.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::cli::connect::{Destination, parse_key_value};
use crate::cli::output::{CliError, CliResult, CommandOutput};
use crate::client::{ClusterClient, FirstContact};
use crate::config::{ClientConfig, ConfigValues};

/// The default of `default.api.timeout.ms` in Kafka's admin client.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection")]
pub struct ToolConnection {
    /// The brokers to try first [default: localhost:9092]
    #[arg(short, long, alias = "broker-list", global = true, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A Kafka client.properties with the TLS and SASL settings
    #[arg(long, aliases = ["consumer.config", "producer.config"], global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// One setting of that file; may be repeated
    #[arg(long, aliases = ["consumer-property", "producer-property"], global = true, value_name = "KEY=VALUE")]
    #[arg(value_parser = parse_key_value)]
    command_property: Vec<(String, String)>,
}

impl ToolConnection {
    /// Returns the client's settings.
    pub fn values(&self) -> CliResult<ConfigValues> {
        let file = self.command_config.as_deref().map(ClientConfig::read_values).transpose()?;
        Ok(file.into_iter().flatten().chain(self.command_property.iter().cloned()).collect())
    }

    /// Returns where the tool connects. Like Kafka's tools, it waits for a broker that is still starting.
    pub fn destination(&self) -> CliResult<Destination> {
        let values = self.values()?;
        let timeout = values.get("default.api.timeout.ms").and_then(|ms| ms.parse().ok());
        let mut config = ClientConfig::new(values)
            .map_err(|why| CliError::Usage(format!("{why}; check the client's settings")))?;
        config.servers = self.bootstrap_server.clone().or(config.servers);
        Ok(Destination {
            config,
            timeout: timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis),
            first_contact: FirstContact::AwaitBroker,
        })
    }

    pub fn run(
        &self,
        command: impl AsyncFnOnce(&ClusterClient, &mut CommandOutput) -> CliResult,
    ) -> CliResult {
        self.destination()?.run(false, command)
    }
}
