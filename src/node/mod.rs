//! One broker: wiring its parts together, and the order in which they start and stop.
//!
//! Start: lock the directory, bind the ports, load the metadata, raise the leader epochs, recover the
//! logs, start the coordinators, and only then accept clients. Stop is the reverse, and ends in a sync.

mod embedded;
mod error;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::runtime::Runtime;

pub use self::embedded::{Broker, Builder};
use self::error::Cause;
pub use self::error::Error;
use crate::api::Services;
use crate::config::{Address, Config};
use crate::controller::{Controller, first_records};
use crate::http::{self, Status};
use crate::network::{self, Bound, Server};
use crate::platform::{Disk, Ids, Meter, OsDisk, blocking, sys};
use crate::quorum::Quorum;
use crate::replication::{Replicas, keep_house};
use crate::storage::{DataDir, Store};

/// How long requests get to finish at a stop. Only a client that does not read its answers needs it all.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Node {
    /// In the order of the settings' listeners.
    pub addresses: Vec<SocketAddr>,
    pub http_address: SocketAddr,
    pub data_path: PathBuf,
    pub status: Arc<Status>,
    services: Arc<Services>,
    server: Arc<Server<Services>>,
    /// Released last.
    _data_dir: DataDir,
}

pub fn runtime() -> Result<Runtime, Error> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .enable_all()
        .thread_name("ottla")
        .max_blocking_threads(128)
        .build()
        .map_err(|error| Cause::Threads(error).into())
}

impl Node {
    /// Returns once clients are served. It waits for the disk, so it must run in `block_on`.
    pub async fn start(config: Config) -> Result<Self, Error> {
        let config = Arc::new(config);
        config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if !config.ignored.is_empty() {
            tracing::info!(
                "these Kafka settings have no meaning here and are ignored: {}",
                config.ignored.join(", ")
            );
        }
        let mut data_dir = DataDir::open(&config.data_dir, config.broker.node_id).map_err(Cause::DataDir)?;
        let listeners = config
            .listeners
            .iter()
            .map(|listener| bind(&listener.bind, "--listen"))
            .collect::<Result<Vec<_>, _>>()?;
        let http = bind(&config.http, "--http-listen")?;
        let (addresses, http_address) = (listeners.iter().map(|bound| bound.address).collect(), http.address);

        let (disk, meter): (Arc<dyn Disk>, _) = (Arc::new(OsDisk), Arc::new(Meter::new()));
        // Connections must never leave the logs without descriptors.
        let descriptors = sys::open_file_limit() as usize;
        let max_open_files = config.broker.max_open_files.min(descriptors / 4);
        let max_connections =
            config.broker.max_connections.min(descriptors - max_open_files - (descriptors / 4).min(1024));
        let replicas = Replicas::new(
            Store::new(disk.clone(), max_open_files),
            data_dir.path.clone(),
            config.clone(),
            &meter,
        );
        let status = Arc::new(Status {
            meter: meter.clone(),
            replicas: replicas.clone(),
            ready: AtomicBool::new(false),
        });
        http::serve(http, &status);

        let quorum = open_quorum(disk, &mut data_dir, &config)?;
        replicas.sweep(quorum.image()).map_err(Cause::Sweep)?;
        let controller = Controller::start(quorum, replicas.clone(), config.clone(), Ids::from_os())
            .map_err(Cause::Quorum)?;
        let services = Services::start(config.clone(), replicas.clone(), controller, meter.clone());
        tokio::spawn(keep_house(replicas));

        let server = Server::new(services.clone(), &config.broker, max_connections, &meter);
        config.listeners.iter().zip(listeners).for_each(|(listener, bound)| server.listen(listener, bound));
        status.ready.store(true, Ordering::Relaxed);
        Ok(Self {
            addresses,
            http_address,
            data_path: data_dir.path.clone(),
            status,
            services,
            server,
            _data_dir: data_dir,
        })
    }

    /// Answers the requests that have been read, and syncs every log.
    pub async fn stop(self) -> Result<(), Error> {
        self.status.ready.store(false, Ordering::Relaxed);
        if tokio::time::timeout(DRAIN_TIMEOUT, self.server.stop()).await.is_err() {
            tracing::warn!("some clients did not take their answers in time");
        }
        let _no_more_decisions = self.services.controller.close().await;
        let replicas = self.status.replicas.clone();
        match blocking(move || replicas.close()).await {
            0 => Ok(()),
            unsynced => Err(Cause::Unsynced(unsynced).into()),
        }
    }
}

fn bind(address: &Address, flag: &'static str) -> Result<Bound, Cause> {
    network::bind(address).map_err(|error| Cause::Bind { address: address.clone(), flag, error })
}

/// There is no format step: a directory with no metadata log becomes a new cluster.
fn open_quorum(disk: Arc<dyn Disk>, data_dir: &mut DataDir, config: &Config) -> Result<Quorum, Cause> {
    let (node_id, path) = (config.broker.node_id, data_dir.path.clone());
    if !Quorum::exists(&*disk, &path) && data_dir.cluster_id.is_none() {
        let mut ids = Ids::from_os();
        Quorum::create(&*disk, &path, (node_id, ids.draw()), first_records(ids.draw()))?;
    }
    let quorum = Quorum::open(disk, &path, config.broker.metadata_snapshot_bytes)?;
    let cluster_id = quorum.image().cluster_id;
    let directory_id =
        quorum.directory_id(node_id).filter(|_| data_dir.cluster_id.is_none_or(|known| known == cluster_id));
    let directory_id = directory_id.ok_or(Cause::ForeignMetadata(path))?;
    if data_dir.cluster_id.is_none() {
        data_dir.adopt(cluster_id, node_id, directory_id)?;
    }
    Ok(quorum)
}
