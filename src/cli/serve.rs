//! The commands that take a broker's settings. Where it listens goes to standard output, and its log to standard error.

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::connect::key_and_value;
use super::output::{Failure, Outcome, Output};
use super::{health, report};
use crate::config::{Config, ConfigError, Input, References};
use crate::node::{self, Node};
use crate::platform::sys;
use crate::security::Keys;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  ottla\n  ottla serve --data-dir /var/lib/ottla --listen 0.0.0.0:9092 --set num.partitions=3\n  ottla config check --config server.properties"
)]
pub struct Serve {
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

impl Serve {
    pub fn run(&self) -> Outcome {
        run(self.usable()?).map_err(|error| error.to_string().into())
    }

    pub fn check(&self) -> Outcome {
        let (config, mut output) = (self.usable()?, Output::new(false));
        Keys::read(&config).map_err(Failure::Usage)?;
        output.raw(report::settings(&config, self.file().as_deref()).as_bytes()).and(output.flush())
    }

    /// Docker gives the exit code 2 another meaning.
    pub fn health(&self) -> Outcome {
        Ok(health::check(&self.config().map_err(|error| error.to_string())?.http)?)
    }

    fn usable(&self) -> Outcome<Config> {
        self.config().map_err(|error| Failure::Usage(error.to_string()))
    }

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

/// Standard error, without what the settings' references were resolved to. Each write is a whole line.
struct Log(References);

impl Write for &Log {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        std::io::stderr()
            .write_all(self.0.hide_in(&String::from_utf8_lossy(line)).as_bytes())
            .map(|()| line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn run(config: Config) -> Result<(), Box<dyn std::error::Error>> {
    let level: tracing::Level = config.broker.log_level.parse()?;
    // Libraries report each failed attempt to reach a peer. What matters of that, we say ourselves.
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .with_writer(Arc::new(Log(config.references.for_log())));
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

    let served = node::with_restart(|runtime| runtime.block_on(serve(&config)));
    served.map_err(|error| config.references.for_log().hide_in(&error.to_string()).into())
}

async fn serve(config: &Config) -> Result<(), node::Error> {
    let listen = |kind| signal(kind).expect("the runtime has signals enabled, and these can be caught");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate()), listen(SignalKind::interrupt()));
    let mut node = Node::start(config.clone())?;
    let serve = async {
        node.open().await?;
        // A closed standard output is no reason to stop serving.
        let _ = std::io::stdout().write_all(report::banner(&node, config).as_bytes());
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
}
