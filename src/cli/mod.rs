//! The command line: arguments, output and exit codes.
//!
//! The exit code is 0 after a clean stop, 1 if the broker could not start or sync, and 2 for bad
//! arguments or settings. Where it listens goes to standard output, and the log to standard error.

mod health;
mod report;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Config, ConfigError, Input};
use crate::node::{self, Node};
use crate::platform::sys;
use crate::security::Keys;

#[derive(Debug, Parser)]
#[command(version, about, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Serve,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the broker (the default)
    Serve(Serve),
    /// Work with the settings
    #[command(subcommand)]
    Config(ConfigCommand),
    /// Exit with 0 if the node that these settings describe is ready, and otherwise with 1
    Health(Serve),
}

#[derive(Debug, Subcommand)]
enum ConfigCommand {
    /// Print the listeners, the data path and the ignored settings, and start nothing
    Check(Serve),
}

#[derive(Debug, Args)]
struct Serve {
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
    /// One setting, by Kafka's name; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    set: Vec<(String, String)>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("write it as KEY=VALUE")
}

/// Runs the `ottla` program with this process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let bad_settings = |error: ConfigError| (2, error.to_string());
    let outcome = match arguments.command.unwrap_or(Command::Serve(arguments.serve)) {
        Command::Serve(serve) => {
            let config = serve.config().map_err(bad_settings);
            config.and_then(|config| run(config).map_err(|error| (1, error.to_string())))
        }
        Command::Config(ConfigCommand::Check(serve)) => {
            serve.config().map_err(bad_settings).and_then(|config| {
                Keys::read(&config).map_err(|why| (2, why))?;
                let _ = std::io::stdout()
                    .write_all(report::settings(&config, serve.file().as_deref()).as_bytes());
                Ok(())
            })
        }
        // Docker gives 2 another meaning.
        Command::Health(serve) => {
            let config = serve.config().map_err(|error| error.to_string());
            config.and_then(|config| health::check(&config.http)).map_err(|why| (1, why))
        }
    };
    outcome.map_or_else(
        |(code, why)| {
            eprintln!("ottla: {why}");
            ExitCode::from(code)
        },
        |()| ExitCode::SUCCESS,
    )
}

impl Serve {
    fn config(&self) -> Result<Config, ConfigError> {
        let mut input = Input::default();
        if let Some(path) = self.file() {
            input.read_file(&path)?;
        }
        self.over(input).check()
    }

    fn file(&self) -> Option<PathBuf> {
        self.config.clone().or_else(|| self.over(Input::default()).default_file())
    }

    /// Adds the environment and the flags.
    fn over(&self, mut input: Input) -> Input {
        input.read_environment(
            std::env::vars_os()
                .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?))),
        );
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

fn run(config: Config) -> Result<(), Box<dyn std::error::Error>> {
    let level: tracing::Level = config.broker.log_level.parse()?;
    // Libraries report each failed attempt to reach a peer. What matters of that, we say ourselves.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = lines.log_internal_errors(false);
    let lines = match &*config.broker.log_format {
        "json" => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
        _ => lines.boxed(),
    };
    tracing_subscriber::registry().with(lines).with(filter).init();
    // A broken invariant must stop the process. Tokio alone would lose only the one task.
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
    sys::raise_open_file_limit();
    sys::return_large_buffers();

    node::runtime()?.block_on(async {
        let (mut terminate, mut interrupt) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut node = Node::start(config.clone())?;
        let serve = async {
            node.open().await?;
            // A closed standard output is no reason to stop serving.
            let _ = std::io::stdout().write_all(report::banner(&node, &config).as_bytes());
            Err(node.failed().await)
        };
        let served = tokio::select! {
            served = serve => served,
            _ = terminate.recv() => Ok(()),
            _ = interrupt.recv() => Ok(()),
        };
        if served.is_ok() {
            tracing::info!("stopping");
        }
        served.and(node.stop().await)?;
        tracing::info!("stopped, with everything synced");
        Ok(())
    })
}
