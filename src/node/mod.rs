//! One node: its threads and sockets, and the order in which they start and stop.
//!
//! Start: lock the directory, bind the ports, join the quorum, register, recover the logs, and only then accept
//! clients. Stop: hand leadership over, answer what has been read, and sync.

mod embedded;
mod error;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder as RuntimeBuilder, Handle, Runtime};

pub use self::embedded::{Broker, Builder};
use self::error::Cause;
pub use self::error::Error;
use crate::api::KafkaApis;
use crate::broker::{BrokerServer, Environment};
use crate::config::{Address, Config, Durability, Listener};
use crate::http::{self, Status};
use crate::network::{self, Bound, Server, Tcp};
use crate::platform::{Meter, Scoped, Space, blocking, spawn, sys};
use crate::security::{Gate, Keys};
use crate::storage::DataDir;

/// How long requests get to finish at a stop. Only a client that does not read its answers needs it all.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How often the node looks whether its data directory is still there.
const PRESENCE_INTERVAL: Duration = Duration::from_millis(500);

pub struct Node {
    /// In the order of the settings' listeners.
    pub addresses: Vec<SocketAddr>,
    pub controller_address: Option<SocketAddr>,
    pub http_address: SocketAddr,
    pub data_path: PathBuf,
    status: Arc<Status>,
    broker: Arc<BrokerServer>,
    /// For clients, and for the quorum.
    servers: [Arc<Server<KafkaApis>>; 2],
    /// Until the node is ready.
    unopened: Vec<(Gate, Bound)>,
    readiness: Option<Scoped<()>>,
    _control: Option<ControlThread>,
    /// Released last.
    data_dir: Arc<DataDir>,
}

fn runtime() -> Result<Runtime, Error> {
    let runtime = RuntimeBuilder::new_multi_thread()
        .enable_all()
        .thread_name("ottla")
        .max_blocking_threads(128)
        .build();
    Ok(runtime.map_err(Cause::Threads)?)
}

/// Calls `run`, which starts a node and stops it, and calls it once more if the node must start again as a blank one.
pub fn with_restart(mut run: impl FnMut(&Runtime) -> Result<(), Error>) -> Result<(), Error> {
    // The first node's tasks end with its runtime.
    let first = run(&runtime()?);
    match first {
        Err(error) if error.calls_for_restart() => {
            tracing::warn!(
                "{error}; the node starts again as if its disk were blank, and catches up from the others"
            );
            run(&runtime()?)
        }
        ended => ended,
    }
}

/// Runs the quorum and the heartbeats, so that a busy broker causes no election and is not fenced.
struct ControlThread(Option<Runtime>);

impl ControlThread {
    fn start() -> Result<(Self, Handle), Cause> {
        let runtime = RuntimeBuilder::new_multi_thread()
            .enable_all()
            .thread_name("ottla-quorum")
            .worker_threads(1)
            .build();
        let runtime = runtime.map_err(Cause::Threads)?;
        let handle = runtime.handle().clone();
        Ok((Self(Some(runtime)), handle))
    }
}

impl Drop for ControlThread {
    /// Waits for its writes, which a runtime may not do from within another. A name lookup can take longer.
    fn drop(&mut self) {
        let runtime = self.0.take().expect("it is dropped once");
        std::thread::scope(|scope| drop(scope.spawn(|| runtime.shutdown_timeout(DRAIN_TIMEOUT))));
    }
}

impl Node {
    /// Waits for the disk, so it must run in `block_on`. Clients are served after [`Node::open`].
    pub fn start(mut config: Config) -> Result<Self, Error> {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !config.ignored.is_empty() {
            tracing::info!(
                "these Kafka settings have no meaning here and are ignored: {}",
                config.ignored.join(", ")
            );
        }
        let mut keys = Keys::read(&config).map_err(Cause::Security)?;
        let data_dir =
            DataDir::open(&config.data_dir).map_err(|error| Cause::of_data_dir(error, &config.data_dir))?;
        let has_peers = config.cluster.listener.is_some() || !config.cluster.is_controller;
        let (thread, control) = has_peers.then(ControlThread::start).transpose()?.unzip();
        let control = control.unwrap_or_else(Handle::current);

        let unopened = config
            .listeners
            .iter_mut()
            .map(|it| bind_listener(it, "--listen"))
            .collect::<Result<Vec<_>, _>>()?;
        let for_quorum = config.cluster.listener.as_mut().map(|listener| {
            let _inside = control.enter();
            bind_listener(listener, "listeners")
        });
        let (for_quorum, http) = (for_quorum.transpose()?, bind(&config.http, "--http-listen")?);
        let addresses = unopened.iter().map(|bound| bound.address).collect();
        let (controller_address, http_address) =
            (for_quorum.as_ref().map(|bound| bound.address), http.address);

        // Connections must never leave the logs without descriptors.
        let (config, descriptors) = (Arc::new(config), sys::open_file_limit() as usize);
        let (max_open_files, spare) =
            (config.broker.max_open_files.min(descriptors / 4), (descriptors / 4).min(1024));
        let max_connections = descriptors - max_open_files - spare;
        let (meter, root) = (Arc::new(Meter::new()), data_dir.path.clone());
        let space = Space::new(&root, config.broker.disk_reserve_bytes);
        let environment = Environment {
            disk: space.disk(),
            space: Some(space),
            data_dir: root.clone(),
            max_open_files,
            to_brokers: Tcp::new(keys.to_brokers, meter.clone()),
            to_controllers: Tcp::new(keys.to_controllers, meter.clone()),
            node_users: keys.own_users,
            control_runtime: control.clone(),
            meter: meter.clone(),
        };
        let broker = BrokerServer::start(config.clone(), environment)
            .map_err(|error| Cause::of_start(error, &root))?;
        let apis = KafkaApis::new(broker.clone());
        let servers = [max_connections, spare * 3 / 4]
            .map(|limit| Server::new(apis.clone(), config.clone(), limit, meter.clone()));
        let mut gate =
            |listener: &Listener| keys.gates.remove(&listener.name).expect("each listener has one");
        if let Some((listener, bound)) = config.cluster.listener.as_ref().zip(for_quorum) {
            let _inside = control.enter();
            servers[1].listen(listener, gate(listener), bound);
        }
        let status = Arc::new(Status::new(meter, broker.monitor()));
        http::serve(http, &status);
        Ok(Self {
            addresses,
            controller_address,
            http_address,
            data_path: root,
            status,
            broker,
            servers,
            unopened: config.listeners.iter().map(gate).zip(unopened).collect(),
            readiness: None,
            _control: thread,
            data_dir: data_dir.into(),
        })
    }

    /// Returns once clients are served, which in a cluster takes an active controller.
    pub async fn open(&mut self) -> Result<(), Error> {
        tokio::select! {
            biased;
            error = self.failed() => return Err(error),
            () = self.broker.ready() => {}
        }
        for (listener, (gate, bound)) in self.broker.config().listeners.iter().zip(self.unopened.drain(..)) {
            self.servers[0].listen(listener, gate, bound);
        }
        // With other brokers to wait for, that is left to the readiness check.
        if self.broker.config().cluster.contacts.is_empty() {
            self.broker.create_declared_topics().await;
        }
        let (status, broker) = (self.status.clone(), self.broker.clone());
        let mut becoming_ready = Box::pin(async move {
            // A rolling restart must not go on to the next node before this one has caught up.
            broker.caught_up().await;
            broker.await_declared_topics().await;
            status.ready.store(true, Ordering::Relaxed);
        });
        if (&mut becoming_ready).now_or_never().is_none() {
            self.readiness = Some(Scoped(spawn(becoming_ready)));
        }
        Ok(())
    }

    /// Of a topic that does not say.
    pub fn durability(&self) -> Durability {
        self.broker.default_durability()
    }

    /// Resolves if the node cannot go on, and should be stopped.
    pub async fn failed(&self) -> Error {
        let gone = async {
            loop {
                tokio::time::sleep(PRESENCE_INTERVAL).await;
                let data_dir = self.data_dir.clone();
                if let Err(error) = blocking(move || data_dir.check_present()).await {
                    return error;
                }
            }
        };
        tokio::select! {
            error = self.broker.failed() => Cause::Quorum(error).into(),
            error = gone => Cause::DataDir(error).into(),
        }
    }

    /// Hands leadership over, answers the requests that have been read, and syncs every log.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.readiness = None;
        self.status.ready.store(false, Ordering::Relaxed);
        self.broker.hand_over().await;
        let drain = async {
            for server in &self.servers {
                server.stop().await;
            }
        };
        if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
            tracing::warn!("some requests could not be answered in time");
        }
        match self.broker.close().await {
            0 => Ok(()),
            unsynced => Err(Cause::Unsynced(unsynced).into()),
        }
    }
}

fn bind(address: &Address, flag: &'static str) -> Result<Bound, Cause> {
    network::bind(address).map_err(|error| Cause::Bind { address: address.clone(), flag, error })
}

/// Other nodes must be told the port that was picked.
fn bind_listener(listener: &mut Listener, flag: &'static str) -> Result<Bound, Cause> {
    bind(&listener.bind, flag).inspect(|bound| listener.bind.port = bound.address.port())
}
