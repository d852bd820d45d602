//! The commands that take a broker's settings: `serve`, `config check` and `health`.
//!
//! Flags override the environment, which overrides the settings file. `serve` prints its banner on standard
//! output and its log on standard error.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use sd_notify::NotifyState;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::reload;

use super::output::{CliError, CliResult, CommandOutput};
use super::setting_units::parse_setting;
use super::{health, report};
use crate::config::{Address, CONTAINER_HTTP_ADDRESS, Config, ConfigError, ConfigInput, References};
use crate::node::{self, DynamicSecurity, Node};
use crate::platform::{AUDIT_TARGET, IdGenerator, LogLevel, Meter, Signal, sys};
use crate::remote::Store;

#[derive(Debug, Args)]
#[command(after_help = "Examples:\n  ottla\n  \
                  ottla serve --data-dir /var/lib/ottla --listen 0.0.0.0:9092 --set num.partitions=3")]
pub struct Serve {
    #[command(flatten)]
    settings: NodeSettings,
    /// Stop when standard input closes, so that a test's broker ends with the test
    #[arg(long)]
    stop_with_stdin: bool,
}

#[derive(Debug, Args)]
pub struct Health {
    #[command(flatten)]
    settings: NodeSettings,
    /// For a node that has peers, ask only whether it is alive. It may be unready for lack of the others
    #[arg(long)]
    live_in_cluster: bool,
}

// The flags that give a node's settings.
#[derive(Debug, Args)]
pub struct NodeSettings {
    /// A file of settings, as Kafka's server.properties
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where to keep the data [default: ./ottla-data]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<String>,
    /// Where to serve Kafka; port 0 picks a free one [default: 127.0.0.1:9092]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where clients are told to connect [default: the address that they came in on]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// Where to serve /metrics, /healthz and /readyz [default: 127.0.0.1:9404]
    #[arg(long, value_name = "HOST:PORT")]
    http_listen: Option<String>,
    /// One setting, by Kafka's name; times and sizes take units, such as 7d and 10GB; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
}

impl Serve {
    /// Runs the broker until it is signalled to stop or it fails.
    pub fn run(&self) -> CliResult {
        run(self.settings.config_or_usage_error()?, self.stop_with_stdin)
    }
}

impl Health {
    /// Even bad settings exit with 1 here, because Docker reserves a health check's exit code 2.
    pub fn run(&self) -> CliResult {
        let address = match self.settings.config() {
            Ok(config) => node::http_address_of(&config),
            // A wrapper may have completed the broker's settings in a way that this process cannot see.
            Err(_) if self.live_in_cluster => Address::parse(CONTAINER_HTTP_ADDRESS).expect("it is valid"),
            Err(error) => return Err(error.to_string().into()),
        };
        Ok(health::check(&address, self.live_in_cluster)?)
    }
}

impl NodeSettings {
    /// Validates the settings and the key files and the store that they name, prints a report, and starts nothing.
    pub fn check(&self) -> CliResult {
        let config = self.config_or_usage_error()?;
        let mut output = CommandOutput::new(false);
        DynamicSecurity::start(&config).map_err(CliError::Usage)?;
        let dirs = [vec![config.data_dir.clone()], config.other_log_dirs()].concat();
        crate::storage::DataDir::check_apart(&dirs)
            .map_err(|error| CliError::Usage(config.references.hide_in(&error.to_string())))?;
        if config.has_store() {
            check_store(&config).map_err(|why| CliError::Usage(config.references.hide_in(&why)))?;
        }
        output
            .write_raw(report::config_report(&config, self.config_file().as_deref()).as_bytes())
            .and(output.flush())
    }

    /// Loads the settings, and reports invalid ones as a usage error.
    fn config_or_usage_error(&self) -> CliResult<Config> {
        self.config().map_err(|error| CliError::Usage(error.to_string()))
    }

    fn config(&self) -> Result<Config, ConfigError> {
        let input = ConfigInput::with_file_first(self.config_file().as_deref(), &environment())?;
        self.apply_flags(input).check()
    }

    /// Returns the settings file: `--config` or, in a container, the default file.
    fn config_file(&self) -> Option<PathBuf> {
        self.config.clone().or_else(|| {
            let mut input = ConfigInput::default();
            input.read_environment(environment().into_iter());
            self.apply_flags(input).default_file()
        })
    }

    fn apply_flags(&self, mut input: ConfigInput) -> ConfigInput {
        self.set.iter().for_each(|(name, value)| input.set(name, value, "--set"));
        let listeners = self.listen.as_ref().map(|address| format!("PLAINTEXT://{address}"));
        let flags = [
            ("log.dirs", &self.data_dir, "--data-dir"),
            ("listeners", &listeners, "--listen"),
            ("http.listen", &self.http_listen, "--http-listen"),
        ];
        for (name, value, flag) in flags {
            value.iter().for_each(|value| input.set(name, value, flag));
        }
        self.advertise.iter().for_each(|address| input.advertise(address));
        input
    }
}

/// Returns this process's variables, but for those that are not text.
pub(super) fn environment() -> Vec<(String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

/// The log's writer. It writes to standard error, and replaces values that came from a config provider with
/// their references, because they may be secrets. Each write must be a whole line.
struct RedactingStderr(References);

impl Write for &RedactingStderr {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr()
            .write_all(self.0.hide_in(&String::from_utf8_lossy(line)).as_bytes())
            .map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Runs a node until it is told to stop or it fails.
pub(super) fn run(config: Config, stops_with_stdin: bool) -> CliResult {
    let level: tracing::Level = config.broker.log_level.parse().expect("each choice is a level");
    // Log only this crate's events. Libraries log every failed attempt to reach a peer, and ottla reports the
    // failures that matter itself.
    // The audit lines are written whatever the level.
    let audit_level = config.broker.log_audit.then_some(tracing::Level::INFO);
    let filter_at = move |level: tracing::Level| {
        Targets::new().with_target(env!("CARGO_CRATE_NAME"), level).with_target(AUDIT_TARGET, audit_level)
    };
    let (filter, filter_handle) = reload::Layer::new(filter_at(level));
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(Arc::new(RedactingStderr(config.references.for_log())));
    let lines = lines.log_internal_errors(false);
    let lines = match &*config.broker.log_format {
        "json" => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
        _ => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    LogLevel::install(level, move |level| {
        filter_handle.reload(filter_at(level)).expect("the global subscriber is never dropped");
    });
    // A broken invariant must stop the process. Tokio alone would lose only the one task.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
    sys::raise_open_file_limit();
    sys::return_large_buffers();

    let stdin_closed = Arc::new(Signal::default());
    if stops_with_stdin {
        let closed = stdin_closed.clone();
        std::thread::spawn(move || {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            closed.raise();
        });
    }
    let served = node::with_restart(|runtime| runtime.block_on(serve(&config, &stdin_closed)));
    served.map_err(|error| config.references.for_log().hide_in(&error.to_string()).into())
}

async fn serve(config: &Config, stdin_closed: &Signal) -> Result<(), node::Error> {
    let listen = |kind| signal(kind).expect("the runtime has signals enabled, and these can be caught");
    let mut terminate = listen(SignalKind::terminate());
    let mut interrupt = listen(SignalKind::interrupt());
    // As in the JVM, a closed terminal stops the node cleanly, unless it was started under `nohup`.
    let mut hangup = (!sys::is_hangup_ignored()).then(|| listen(SignalKind::hangup()));
    let mut node = Node::start(config.clone())?;
    let serve = async {
        node.open().await?;
        // A closed standard output is no reason to stop serving.
        let _ = std::io::stdout().write_all(report::banner(&node, config).as_bytes());
        // This does nothing unless systemd has started the node as a service of the type `notify`.
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        Err(node.failed().await)
    };
    let served = tokio::select! {
        served = serve => served,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        Some(()) = async { hangup.as_mut()?.recv().await } => Ok(()),
        () = stdin_closed.raised() => Ok(()),
    };
    if served.is_ok() {
        let _ = sd_notify::notify(&[NotifyState::Stopping]);
        tracing::info!("stopping");
    }
    served.and(node.stop().await)?;
    tracing::info!("stopped, with everything synced");
    Ok(())
}

/// Writes, reads, lists and deletes a small object in the store for tiered records.
fn check_store(config: &Config) -> Result<(), String> {
    let store = Store::open(&config.remote, &Meter::new())?;
    let checked = store.clone();
    let result = store.wait_for(async move { checked.check(IdGenerator::from_os().next_id()).await });
    result.map_err(|error| {
        format!("the store {store} does not work; check it and the remote.storage settings: {error}")
    })
}
