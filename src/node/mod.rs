//! Owns one node's threads and sockets, and the order in which they start and stop.
//!
//! A node starts by locking its data directory and binding its ports. It then joins the quorum, registers
//! with the controller and recovers its logs, and only after that accepts clients. It stops with a controlled
//! shutdown: it hands over the leadership of its partitions and of the quorum, responds to the requests that
//! it has read, and syncs every log to disk.

mod directories;
mod dynamic_security;
mod embedded;
mod error;
mod http_port;
mod reconfigure;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::runtime::{Builder as RuntimeBuilder, Handle, Runtime};

pub use self::dynamic_security::DynamicSecurity;
pub use self::embedded::{Broker, Builder};
pub use self::error::Error;
use self::error::ErrorCause;
pub use self::http_port::http_address_of;
use self::reconfigure::Reconfigurer;
use crate::api::KafkaApis;
use crate::broker::{BrokerServer, Environment};
use crate::config::{Address, Config, Durability, Listener};
use crate::http::{self, HttpState};
use crate::network::{self, BoundListener, SocketServer, TcpTransport};
use crate::platform::{AbortOnDrop, Meter, blocking, spawn, sys};
use crate::remote::Store;
use crate::security::ListenerSecurity;
use crate::storage::DataDir;

/// How long the requests in progress get to finish when the node stops. Only a client that does not read its
/// responses takes all of this time.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// How often the node checks that its data directory is still there.
const DATA_DIR_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// A running node, which is a broker, a controller or both. Call [`Node::start`], then [`Node::open`], and in
/// the end [`Node::stop`].
pub struct Node {
    /// The bound address of each broker listener, in the order of the `listeners` setting.
    pub addresses: Vec<SocketAddr>,
    /// The bound address of each controller listener, in the order of `controller.listener.names`.
    pub controller_addresses: Vec<SocketAddr>,
    pub http_address: SocketAddr,
    pub data_path: PathBuf,
    broker: Arc<BrokerServer>,
    /// Serves the broker listeners, to clients and to other brokers.
    broker_socket_server: Arc<SocketServer<KafkaApis>>,
    /// Serves the controller listener. It has its own limit on connections, so clients cannot lock the quorum
    /// out.
    controller_socket_server: Arc<SocketServer<KafkaApis>>,
    /// The broker listeners, which are bound but accept no connection until [`Node::open`].
    unopened_listeners: Vec<(ListenerSecurity, BoundListener)>,
    /// The task that makes `/readyz` succeed once the node has caught up.
    readiness_task: Option<AbortOnDrop<()>>,
    _control: Option<ControlThread>,
    /// Holds the lock on the data directory. It is the last field, so that it is dropped after everything
    /// that writes there.
    data_dir: Arc<DataDir>,
}

/// Builds the node's main runtime.
fn main_runtime() -> Result<Runtime, Error> {
    let runtime = RuntimeBuilder::new_multi_thread()
        .enable_all()
        .thread_name("ottla")
        .max_blocking_threads(128)
        .build();
    Ok(runtime.map_err(ErrorCause::Threads)?)
}

/// Calls `run`, which starts a node and stops it. If the node has found its data directory to be an outdated
/// copy, calls `run` once more, and the node then rejoins the cluster as if its disk were blank.
pub fn with_restart(mut run: impl FnMut(&Runtime) -> Result<(), Error>) -> Result<(), Error> {
    // Each run gets its own runtime. Dropping the first ends all of the first node's tasks before the second
    // node starts.
    let first = run(&main_runtime()?);
    match first {
        Err(error) if error.calls_for_restart() => {
            tracing::warn!(
                "{error}; the node starts again as if its disk were blank, and catches up from the others"
            );
            run(&main_runtime()?)
        }
        ended => ended,
    }
}

/// A runtime with one worker thread, for the quorum and the heartbeats. They are kept off the main runtime,
/// so that a busy broker causes no controller election and is not fenced.
struct ControlThread(Option<Runtime>);

impl ControlThread {
    fn start() -> Result<(Self, Handle), ErrorCause> {
        let runtime = RuntimeBuilder::new_multi_thread()
            .enable_all()
            .thread_name("ottla-quorum")
            .worker_threads(1)
            .build();
        let runtime = runtime.map_err(ErrorCause::Threads)?;
        let handle = runtime.handle().clone();
        Ok((Self(Some(runtime)), handle))
    }
}

impl Drop for ControlThread {
    /// Shuts the runtime down, and waits for its disk writes. That happens on another thread, because tokio
    /// forbids such a wait inside a runtime. The wait has a timeout, because a DNS lookup could block it for
    /// long.
    fn drop(&mut self) {
        let runtime = self.0.take().expect("it is dropped once");
        std::thread::scope(|scope| drop(scope.spawn(|| runtime.shutdown_timeout(DRAIN_TIMEOUT))));
    }
}

impl Node {
    /// Locks the data directory, binds the ports, and starts the broker, the controller listener and HTTP.
    /// Clients are served only after [`Node::open`].
    ///
    /// It needs a runtime and blocks on the disk, so call it inside `block_on`, and not on a worker thread.
    pub fn start(mut config: Config) -> Result<Self, Error> {
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !config.ignored.is_empty() {
            tracing::info!(
                "these Kafka settings have no meaning here and are ignored: {}",
                config.ignored.join(", ")
            );
        }
        let (dynamic_security, mut security) =
            DynamicSecurity::start(&config).map_err(ErrorCause::Security)?;
        let meter = Arc::new(Meter::new());
        let remote_store = config.has_store().then(|| Store::open(&config.remote, &meter)).transpose();
        let remote_store = remote_store.map_err(|why| ErrorCause::Store(config.references.hide_in(&why)))?;
        let (data_dir, log_dirs) = directories::open(&config)?;
        // A node that is its own only controller, with no controller listener, needs no control thread.
        let has_peers = config.cluster.controller_listener.is_some() || !config.cluster.is_controller;
        let (control_thread, control_runtime) = has_peers.then(ControlThread::start).transpose()?.unzip();
        let control_runtime = control_runtime.unwrap_or_else(Handle::current);

        let broker_listeners = config
            .listeners
            .iter_mut()
            .map(|listener| bind_listener(listener, "--listen"))
            .collect::<Result<Vec<_>, _>>()?;
        let first = config.cluster.controller_listener.iter_mut();
        let controller_listeners =
            first.chain(&mut config.cluster.other_controller_listeners).map(|listener| {
                // A socket belongs to the runtime in which it is created.
                let _entered = control_runtime.enter();
                bind_listener(listener, "listeners")
            });
        let controller_listeners = controller_listeners.collect::<Result<Vec<_>, _>>()?;
        let http_listener = http_port::bind_http(&config)?;
        let addresses = broker_listeners.iter().map(|bound| bound.address).collect();
        let controller_addresses = controller_listeners.iter().map(|bound| bound.address).collect();
        let http_address = http_listener.address;
        let config = Arc::new(config);

        // Share out the file descriptors, so that connections can never leave the logs without any. The spare
        // ones are for the controller listener and for everything else, such as connections to other nodes.
        let descriptors = sys::open_file_limit() as usize;
        let max_open_files = config.broker.max_open_files.min(descriptors / 4);
        let spare = (descriptors / 4).min(1024);
        let max_connections = descriptors - max_open_files - spare;
        let max_controller_connections = spare * 3 / 4;

        let data_path = data_dir.path.clone();
        let to_brokers = TcpTransport::new(security.to_brokers, meter.clone());
        let to_controllers = TcpTransport::new(security.to_controllers, meter.clone());
        let environment = Environment {
            log_dirs,
            max_open_files,
            to_brokers: to_brokers.clone(),
            to_controllers: to_controllers.clone(),
            node_users: security.own_principals,
            control_runtime: control_runtime.clone(),
            meter: meter.clone(),
            remote_store,
        };
        let broker = BrokerServer::start(config.clone(), environment)
            .map_err(|error| ErrorCause::from_start_error(error, &data_path))?;
        let apis = KafkaApis::new(broker.clone());
        let broker_socket_server =
            SocketServer::new(apis.clone(), config.clone(), max_connections, meter.clone());
        let controller_socket_server =
            SocketServer::new(apis, config.clone(), max_controller_connections, meter.clone());
        let reconfigurer = Reconfigurer {
            config: config.clone(),
            settings: broker.dynamic_settings(),
            security: dynamic_security,
            socket_servers: [broker_socket_server.clone(), controller_socket_server.clone()],
            to_brokers,
            to_controllers,
        };
        spawn(reconfigurer.into_task());
        let mut take_security =
            |listener: &Listener| security.listeners.remove(&listener.name).expect("each listener has one");
        // The controller listener opens at once, because the node cannot become ready without the quorum.
        for (listener, bound) in config.cluster.controller_listeners().zip(controller_listeners) {
            let _entered = control_runtime.enter();
            controller_socket_server.listen(listener, take_security(listener), bound);
        }
        let http_state = Arc::new(HttpState::new(
            meter,
            broker.monitor(),
            !config.cluster.bootstrap_controllers.is_empty(),
        ));
        http::serve(http_listener, &http_state);
        broker.health().start_watching();
        Ok(Self {
            addresses,
            controller_addresses,
            http_address,
            data_path,
            broker,
            broker_socket_server,
            controller_socket_server,
            unopened_listeners: config.listeners.iter().map(take_security).zip(broker_listeners).collect(),
            readiness_task: None,
            _control: control_thread,
            data_dir,
        })
    }

    /// Waits until the node is ready for clients, and then opens the broker listeners. A broker is ready once
    /// it has recovered its logs and is unfenced, so in a cluster this waits for an active controller.
    pub async fn open(&mut self) -> Result<(), Error> {
        tokio::select! {
            biased;
            error = self.failed() => return Err(error),
            () = self.broker.await_ready() => {}
        }
        self.broker.dynamic_settings().await_applied(false).await;
        for (listener, (security, bound)) in
            self.broker.config().listeners.iter().zip(self.unopened_listeners.drain(..))
        {
            self.broker_socket_server.listen(listener, security, bound);
        }
        // A single node creates the topics in `create.topics` before it returns. In a cluster their replicas
        // may need brokers that have not started yet, so the readiness task below creates them.
        if self.broker.config().cluster.bootstrap_controllers.is_empty() {
            self.broker.create_declared_topics().await;
        }
        let broker = self.broker.clone();
        let mut becoming_ready = Box::pin(async move {
            // A rolling restart must not go on to the next node before this one has caught up.
            broker.await_caught_up().await;
            broker.await_declared_topics().await;
            broker.health().started.raise();
        });
        // Poll once here, so that a node with nothing to wait for is ready by the time that this returns.
        if (&mut becoming_ready).now_or_never().is_none() {
            self.readiness_task = Some(AbortOnDrop(spawn(becoming_ready)));
        }
        Ok(())
    }

    /// The durability mode of a topic that does not set its own.
    pub fn default_durability(&self) -> Durability {
        self.broker.default_durability()
    }

    /// Resolves if the node cannot go on, because of a fatal error or because its data directory is gone. The
    /// caller should then stop the node.
    pub async fn failed(&self) -> Error {
        let data_dir_gone = async {
            loop {
                tokio::time::sleep(DATA_DIR_CHECK_INTERVAL).await;
                let data_dir = self.data_dir.clone();
                if let Err(error) = blocking(move || data_dir.check_present()).await {
                    return error;
                }
            }
        };
        tokio::select! {
            error = self.broker.await_fatal_error() => ErrorCause::Quorum(error).into(),
            error = data_dir_gone => ErrorCause::DataDir(error).into(),
        }
    }

    /// The controlled shutdown: hands leadership over, responds to the requests that have been read, and
    /// syncs and closes every log. Fails if a log could not be synced.
    pub async fn stop(mut self) -> Result<(), Error> {
        self.readiness_task = None;
        self.broker.health().stopping.raise();
        self.broker.controlled_shutdown().await;
        let drain = async {
            self.broker_socket_server.stop().await;
            self.controller_socket_server.stop().await;
        };
        if tokio::time::timeout(DRAIN_TIMEOUT, drain).await.is_err() {
            tracing::warn!("some requests could not be answered in time");
        }
        match self.broker.close().await {
            0 => Ok(()),
            unsynced => Err(ErrorCause::Unsynced(unsynced).into()),
        }
    }
}

fn bind(address: &Address, flag: &'static str) -> Result<BoundListener, ErrorCause> {
    network::bind(address).map_err(|error| ErrorCause::Bind { address: address.clone(), flag, error })
}

/// Binds a listener, and writes the bound port back into `listener`. If the setting has port 0, the system
/// picks the port, and other nodes must be told that one.
fn bind_listener(listener: &mut Listener, flag: &'static str) -> Result<BoundListener, ErrorCause> {
    bind(&listener.bind, flag).inspect(|bound| listener.bind.port = bound.address.port())
}
