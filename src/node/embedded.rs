//! The public API for running a broker inside another Rust program, most often a test.
//!
//! Each [`Broker`] runs a [`Node`] on a thread and a runtime of its own, and stops that node when it is
//! dropped.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::mpsc;
use std::thread::JoinHandle;

use tokio::sync::oneshot;

use super::error::ErrorCause;
use super::{Error, Node, with_restart};
use crate::config::ConfigInput;
use crate::platform::IdGenerator;

/// Where an error message says that a setting came from.
const SETTING_ORIGIN: &str = "the broker's builder";

type NodeThread = JoinHandle<Result<(), Error>>;

/// A running broker. It has its own threads, so it can be used with or without an async runtime.
///
/// ```
/// let broker = ottla::Broker::builder().set("num.partitions", "3").start()?;
/// let bootstrap_servers = broker.address().to_string();
/// # std::net::TcpStream::connect(&bootstrap_servers).unwrap();
/// // Point any Kafka client at `bootstrap_servers`.
/// broker.stop()?;
/// # Ok::<(), ottla::Error>(())
/// ```
///
/// Dropping a `Broker` stops it too.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    http_address: SocketAddr,
    /// The node's thread, and the sender that stops the node when it is dropped. `None` once it has stopped.
    running: Option<(oneshot::Sender<()>, NodeThread)>,
}

/// The settings of a [`Broker`] that is yet to start.
///
/// Unless told otherwise, it listens on free loopback ports and keeps its data in a temporary directory,
/// which is removed when it stops. It reads no file and no environment variable.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    settings: Vec<(String, String)>,
}

impl Builder {
    /// Keeps the data in `path`, where a later broker can find it.
    pub fn data_dir(self, path: impl AsRef<Path>) -> Self {
        self.set("log.dirs", &path.as_ref().to_string_lossy())
    }

    /// Sets one setting, by the name that it has in `server.properties`.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Returns once the broker serves clients. The nodes of a new cluster wait for each other, so start each
    /// on a thread of its own.
    pub fn start(self) -> Result<Broker, Error> {
        let mut input = ConfigInput::default();
        let temporary = std::env::temp_dir().join(format!("ottla-{}", IdGenerator::from_os().next_id()));
        for (name, value) in [
            ("listeners", "PLAINTEXT://127.0.0.1:0"),
            ("http.listen", "127.0.0.1:0"),
            ("log.dirs", &temporary.to_string_lossy()),
        ] {
            input.set(name, value, SETTING_ORIGIN);
        }
        // Data that is thrown away needs no protection from a full disk.
        if self.settings.iter().all(|(name, _)| !["log.dirs", "log.dir"].contains(&&**name)) {
            input.set("log.disk.ballast.bytes", "0", SETTING_ORIGIN);
        }
        self.settings.iter().for_each(|(name, value)| input.set(name, value, SETTING_ORIGIN));
        let config = input.check().map_err(ErrorCause::Config)?;

        let (started, addresses) = mpsc::channel();
        let (stop, mut stopped) = oneshot::channel();
        let run = move || {
            let result = with_restart(|runtime| {
                runtime.block_on(async {
                    let mut node = Node::start(config.clone())?;
                    let served = async {
                        node.open().await?;
                        let address = node.addresses.first().or(node.controller_addresses.first());
                        let _ = started.send((*address.expect("a node has a listener"), node.http_address));
                        tokio::select! {
                            _ = &mut stopped => Ok(()),
                            error = node.failed() => Err(error),
                        }
                    };
                    served.await.and(node.stop().await)
                })
            });
            // Ignore an error: the temporary directory does not exist if the caller chose another data
            // directory.
            let _ = std::fs::remove_dir_all(temporary);
            result
        };
        let thread =
            std::thread::Builder::new().name("ottla".into()).spawn(run).map_err(ErrorCause::Threads)?;
        match addresses.recv() {
            Ok((address, http_address)) => {
                Ok(Broker { address, http_address, running: Some((stop, thread)) })
            }
            // The thread has ended without sending the addresses, so the start failed.
            Err(_) => Err(join(thread).expect_err("a broker that started says so")),
        }
    }
}

impl Broker {
    /// Begins to configure a broker.
    pub fn builder() -> Builder {
        Builder { settings: Vec::new() }
    }

    /// Where Kafka clients connect.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Where `/metrics`, `/healthz` and `/readyz` are served.
    pub fn http_address(&self) -> SocketAddr {
        self.http_address
    }

    /// Finishes the requests in progress, syncs every log to disk, and releases the ports and the data
    /// directory.
    pub fn stop(mut self) -> Result<(), Error> {
        self.shut_down()
    }

    fn shut_down(&mut self) -> Result<(), Error> {
        let Some((stop, thread)) = self.running.take() else { return Ok(()) };
        drop(stop);
        join(thread)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if let Err(error) = self.shut_down() {
            tracing::error!("{error}");
        }
    }
}

/// Waits for the node's thread. If that thread panicked, the panic continues on this one.
fn join(thread: NodeThread) -> Result<(), Error> {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
