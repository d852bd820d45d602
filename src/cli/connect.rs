//! The connection options that every client command has, and parsers for arguments that several commands
//! share.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::runtime::Runtime;

use super::output::{CliError, CliResult, CommandOutput};
use crate::client::{ClientResult, ClusterClient, FirstContact, OffsetSpec};
use crate::config::{Address, ClientConfig, split_list};
use crate::platform::Now;
use crate::security::ClientSecurity;

#[derive(Debug, Args)]
#[command(next_help_heading = "Connection and output")]
pub struct ConnectionArgs {
    /// The brokers to try first [default: localhost:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT,...")]
    bootstrap_server: Option<String>,
    /// A Kafka client.properties with the TLS and SASL settings
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to wait for an answer, and to try again
    #[arg(
        long,
        global = true,
        value_name = "DURATION",
        default_value = "15s",
        value_parser = humantime::parse_duration
    )]
    timeout: Duration,
    /// JSON in place of text
    #[arg(long, global = true)]
    pub(super) json: bool,
}

impl ConnectionArgs {
    /// Connects to the cluster, runs `command`, and flushes its output.
    pub fn run(
        &self,
        command: impl AsyncFnOnce(&ClusterClient, &mut CommandOutput) -> CliResult,
    ) -> CliResult {
        let config = self.command_config.as_deref().map(ClientConfig::read).transpose();
        let mut config = config.map_err(CliError::Usage)?.unwrap_or_default();
        config.servers = self.bootstrap_server.clone().or(config.servers);
        Destination { config, timeout: self.timeout, first_contact: FirstContact::Broker }
            .run(self.json, command)
    }
}

/// Where and how a command connects.
pub struct Destination {
    pub config: ClientConfig,
    pub timeout: Duration,
    pub first_contact: FirstContact,
}

impl Destination {
    /// Connects, runs `command` on a single-threaded runtime, and flushes its output.
    pub fn run(
        self,
        is_json: bool,
        command: impl AsyncFnOnce(&ClusterClient, &mut CommandOutput) -> CliResult,
    ) -> CliResult {
        let (runtime, cluster) = self.connect()?;
        let mut output = CommandOutput::new(is_json);
        let outcome = cluster.map_err(Into::into).and_then(|it| runtime.block_on(command(&it, &mut output)));
        // Do not wait for blocking threads: a DNS lookup that timed out may still be running.
        runtime.shutdown_background();
        outcome.and(output.flush())
    }

    fn connect(self) -> CliResult<(Runtime, ClientResult<ClusterClient>)> {
        let config = self.config;
        let servers = config.servers.as_deref().unwrap_or("localhost:9092");
        // Kafka's clients accept a prefix such as `PLAINTEXT://` on a bootstrap server, and ignore it.
        let servers =
            split_list(servers).map(|server| Address::parse(server.rsplit("://").next().unwrap_or(server)));
        let mut servers: Vec<_> = servers
            .collect::<Result<_, _>>()
            .map_err(|why| CliError::Usage(format!("--bootstrap-server: {why}")))?;
        for server in servers.iter_mut().filter(|server| server.host.is_empty()) {
            server.host = "localhost".into();
        }
        if servers.is_empty() {
            return Err(CliError::Usage("--bootstrap-server is empty; give HOST:PORT".into()));
        }
        let credentials = ClientSecurity::new(&config.security)
            .map_err(|why| CliError::Usage(format!("{why}; check the file given to --command-config")))?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime =
            runtime.map_err(|error| format!("cannot start: {error}; raise the limit on open files"))?;
        let timeout = self.timeout.min(Duration::from_secs(86_400));
        let cluster =
            runtime.block_on(ClusterClient::connect(&servers, credentials, timeout, self.first_contact));
        Ok((runtime, cluster))
    }
}

pub fn parse_key_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

/// Parses the value of `--from`, `--until` or `--to`.
pub fn parse_offset_spec(text: &str) -> Result<OffsetSpec, &'static str> {
    if let Some(number) = text.strip_prefix('@') {
        return match number.parse::<i64>() {
            Ok(1_000_000_000..10_000_000_000) => Err("that looks like seconds; append 000 for milliseconds"),
            Ok(time_ms @ 0..) => Ok(OffsetSpec::Timestamp(time_ms)),
            _ => Err("write the milliseconds since 1970 after the @, as in @1769860800000"),
        };
    }
    let ago = || {
        Some(
            Now::wall_ms()
                - i64::try_from(humantime::parse_duration(text.strip_suffix("ago")?).ok()?.as_millis())
                    .ok()?,
        )
    };
    let moment =
        || Some((OffsetDateTime::parse(text, &Rfc3339).ok()?.unix_timestamp_nanos() / 1_000_000) as i64);
    match (text, text.parse::<i64>()) {
        ("beginning" | "earliest", _) => Ok(OffsetSpec::Earliest),
        ("end" | "latest", _) => Ok(OffsetSpec::Latest),
        (_, Ok(count)) if text.starts_with('-') => Ok(OffsetSpec::BeforeLatest(count.saturating_neg())),
        (_, Ok(offset)) => Ok(OffsetSpec::Offset(offset)),
        _ => ago()
            .or_else(moment)
            .map(OffsetSpec::Timestamp)
            .ok_or("write beginning, end, an offset, -N, \"10m ago\", 2026-01-31T12:00:00Z or @MILLISECONDS"),
    }
}
