//! The metadata quorum: the metadata log, and the controllers that replicate it with Raft. It takes the place
//! of KRaft (KIP-595), and is the only module that names openraft.
//!
//! An entry is committed once a majority of the voters have synced it to disk, and only committed entries
//! reach the [`MetadataImage`]. A member without a vote is an observer, which openraft calls a learner.
//! Unlike in KRaft, the leader pushes entries to the members, and brokers are not members: they poll the
//! active controller.
//!
//! A sole voter commits an entry just by syncing it, and saves the memory that starting openraft costs. Once
//! there is a second member, openraft takes over the same files.

mod bootstrap;
mod diagnosis;
mod endpoints;
mod forks;
mod locator;
mod members;
mod metadata_log;
mod predecessor;
mod recovery;
mod seed;
mod state_machine;
mod succession;
#[cfg(test)]
mod tests;
mod transport;
mod types;
mod verifier;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use openraft::async_runtime::WatchReceiver;
use openraft::storage::RaftLogStorage;
use openraft::{Instant as _, RaftMetrics, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

pub use self::bootstrap::{load_or_create_identity, verify_metadata_files};
use self::locator::ProbeResponse;
pub use self::locator::{ControllerLocator, Probe};
pub use self::members::{JoinQuorum, MemberProgress};
use self::metadata_log::{LogOperation, MetadataLog};
use self::predecessor::Predecessor;
pub use self::recovery::{Recovery, StoredMetadata};
pub use self::seed::ImportSeed;
use self::state_machine::MetadataStateMachine;
use self::types::{LogId, Payload, QuorumMembership, Raft, RaftEntry, Types, Vote};
pub use self::types::{QuorumMember, QuorumMemberInfo};
pub use self::verifier::{MemberVerifier, ProcessVerification};
use crate::config::{Address, Config};
use crate::metadata::{MetadataBatch, MetadataImage, MetadataRecord};
use crate::network::{IncomingRpc, ResponseAction, SenderIdentity};
use crate::platform::{Disk, DiskError, Signal, spawn};
use crate::protocol::Wire;
use crate::protocol::wire::Malformed;
use crate::storage::{DataDirError, LogError};
use crate::types::{ClusterLevel, Id, NodeId};

/// Why a node cannot take part in its cluster.
#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(
        "{} cannot be read, because {why}; restore the data directory from a backup, or in a cluster empty \
         it",
        path.display()
    )]
    Damaged { path: PathBuf, why: Malformed },
    #[error("{0}; check the disk")]
    Unwritable(#[from] io::Error),
    #[error("this node is not the active controller")]
    NotActive,
    #[error(
        "the controller at {address} is in another cluster, {other}, and this node's data is from {own}; \
         check the controller.quorum settings, and empty a data directory only if its records are not needed"
    )]
    OtherCluster { own: Id, other: Id, address: Address },
    #[error(
        "this node's cluster has the id {found}, and cluster.id is {set}; set cluster.id={found} or unset \
         it, or check the data directory"
    )]
    ClusterIdMismatch { found: String, set: String },
    #[error("the controllers do not have the ids that are listed, or two share one; check each node.id")]
    MisnumberedVoters,
    #[error(
        "this node was restored from a backup, or imported from another metadata snapshot than the cluster. \
         Start a restored node with controller.quorum settings that name only itself. Import an imported one \
         again with the same --metadata-from"
    )]
    OtherImport,
    #[error(
        "the cluster was imported from Kafka, and this node's directory was not; run `ottla import` for it, \
         or unregister the broker to do without its replicas"
    )]
    NotImported,
    #[error(
        "another process is running as node {0} of this cluster; give each node its own node.id and data \
         directory, and start a copy of a cluster only with controller.quorum settings that name the copies"
    )]
    DuplicateNode(NodeId),
    #[error("the data directory is an old copy, and the node has run since it was made")]
    OutdatedDirectory,
    #[error(
        "the data directory has changes that the cluster lacks: the voters were restored from older copies, \
         or it has run in a copy of the cluster, or it is a very old copy itself. It may hold the only copy \
         of some records, so do not delete it. To go on without them, move it aside, and start this node \
         with an empty directory or from the voters' backup"
    )]
    DivergedDirectory,
    #[error(
        "this node was removed from its cluster by `ottla cluster remove`, and holds no replica; leave it \
         stopped, or start it with an empty data directory to add it again"
    )]
    Removed,
    #[error(
        "the controller at {0} has been made the only voter of this node's cluster by `ottla recover`. This \
         data directory may hold records that the recovered cluster lacks, so move it aside, and start the \
         node with an empty one. If the recovery named this node in --keep, run `ottla recover --rejoin` for \
         it instead"
    )]
    Superseded(Address),
    #[error("the data directory holds a recovery that did not finish; run `ottla recover` again")]
    HalfRecovered,
    #[error(
        "the cluster is at level {0}, and this release supports up to {newest}; run a newer ottla",
        newest = ClusterLevel::NEWEST
    )]
    NewerLevel(ClusterLevel),
    #[error("the controller's metadata cannot be read, because {0}; run the same release on all nodes")]
    Unreadable(Malformed),
    #[error("cannot tidy the data directory: {0}; check that it can be written")]
    Sweep(LogError),
    #[error(
        "cannot read the journal, which may hold acknowledged records: {0}; check the disk, and start again"
    )]
    Journal(LogError),
}

/// This controller's part in the metadata quorum.
#[derive(Debug)]
pub struct Quorum {
    /// This controller's own identity in the quorum.
    pub member: QuorumMember,
    /// The Raft term (KRaft's leader epoch), set only while this node is the active controller. That means
    /// that it is the Raft leader, has applied every entry of earlier terms, and has lately heard from a
    /// majority of the voters.
    pub term: watch::Sender<Option<u64>>,
    /// Raised once this node has joined the quorum: as a voter if it is meant to vote, and otherwise as an
    /// observer.
    pub joined: Signal,
    pub locator: Arc<ControllerLocator>,
    pub verifier: Arc<MemberVerifier>,
    /// The metadata with which a cluster imported from Kafka begins. It is not loaded once there is a
    /// snapshot.
    pub seed: Option<ImportSeed>,
    member_info: QuorumMemberInfo,
    config: Arc<Config>,
    log: MetadataLog,
    state_machine: MetadataStateMachine,
    /// Empty for as long as this node is the only member.
    raft: OnceLock<Raft>,
    raft_started: Signal,
    /// Held while a sole voter writes without Raft, and while Raft starts, so that the two never write at
    /// once.
    engine_lock: Mutex<()>,
    /// Held while the membership changes. It holds the time at which each observer last asked to join.
    reconfiguring: Mutex<BTreeMap<QuorumMember, Instant>>,
    predecessor: parking_lot::Mutex<Option<Predecessor>>,
    closed: Signal,
}

impl Quorum {
    /// Loads the snapshot and the metadata log from `dir`, and starts taking part in the quorum on the
    /// current runtime. Later failures are reported through [`ControllerLocator::fatal`].
    pub fn start(
        disk: Arc<dyn Disk>,
        dir: &Path,
        locator: Arc<ControllerLocator>,
    ) -> Result<Arc<Self>, QuorumError> {
        let state_machine = MetadataStateMachine::open(disk.clone(), dir)?;
        let log = MetadataLog::open(disk.clone(), dir)?;
        if log.contents.lock().purged > state_machine.applied().last_log_id {
            let why = Malformed("it is missing, or older than the metadata log");
            return Err(QuorumError::Damaged { path: dir.join(state_machine::FILE), why });
        }
        let identity = &locator.identity;
        let config = locator.config.clone();
        let is_imported = identity.import_id.is_some();
        let mut seed = None;
        if state_machine.applied().last_log_id.is_none() {
            seed = ImportSeed::read(&*disk, dir, is_imported)?;
        }
        // A node would stop if the id that it was formatted with took the place of the one in its settings.
        if let Some(seed) = seed.as_mut().filter(|_| !is_imported && config.broker.cluster_id.is_some()) {
            seed.cluster_name.clear();
        }
        let quorum = Arc::new(Self {
            member: QuorumMember { node: identity.node, directory: identity.directory_id },
            member_info: QuorumMemberInfo::of(&config),
            term: locator.own_term.clone(),
            joined: Signal::default(),
            seed,
            verifier: MemberVerifier::new(locator.clone(), state_machine.clone(), &log),
            locator,
            config,
            log,
            state_machine,
            raft: OnceLock::new(),
            raft_started: Signal::default(),
            engine_lock: Mutex::default(),
            reconfiguring: Mutex::default(),
            predecessor: parking_lot::Mutex::default(),
            closed: Signal::default(),
        });
        let stored = quorum.logged_membership();
        quorum.locator.block_stored_addresses(&stored, &quorum.member_info);
        quorum.verifier.set_membership(stored);
        let running = quorum.clone();
        spawn(async move {
            tokio::select! {
                biased;
                () = running.closed.raised() => {}
                () = running.log.failed.raised() => {
                    running.locator.fail(std::io::Error::other("the metadata log cannot be written").into())
                }
                Err(error) = running.run() => running.locator.fail(error),
            }
        });
        Ok(quorum)
    }

    /// Finds or bootstraps the cluster, and then leads it alone or takes part in Raft.
    async fn run(&self) -> Result<(), QuorumError> {
        self.find_cluster().await?;
        if self.is_alone() {
            self.check_alone().await;
            if self.locator.fatal.borrow().is_some() {
                return Ok(());
            }
            self.lead_alone().await?;
        } else {
            self.raft().await?;
        }
        if self.config.cluster.controller_listener.is_some() || self.raft.get().is_some() {
            tokio::join!(self.keep_joining(), self.watch_raft());
        }
        Ok(())
    }

    /// The latest image that this controller has applied. On a standby it may lag behind the active
    /// controller's.
    pub fn image(&self) -> Arc<MetadataImage> {
        self.state_machine.images().borrow().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<MetadataImage>> {
        self.state_machine.images().subscribe()
    }

    /// The batches that lead from the image at `index` to the latest image, or `None` if they are no longer
    /// in memory.
    pub fn batches_since(&self, index: u64) -> Option<Vec<(u64, MetadataBatch)>> {
        self.state_machine.batches_since(index)
    }

    /// Whether this node is the active controller, as far as it knows. Only a commit proves it.
    pub fn is_active(&self) -> bool {
        self.term.borrow().is_some()
    }

    /// The Raft leader, if this node knows of one.
    pub fn leader(&self) -> Option<QuorumMember> {
        self.metrics().map_or(self.is_active().then_some(self.member), |metrics| metrics.current_leader)
    }

    /// The index after the last committed entry that this node has applied.
    pub fn high_watermark(&self) -> u64 {
        self.state_machine.applied().last_log_id.map_or(0, |last| last.index + 1)
    }

    /// Whether a committed entry may have been lost: the log had a bad last frame at this start, and there is
    /// no other voter to bring the entry back.
    pub fn may_have_lost_entries(&self) -> bool {
        self.log.had_torn_tail && self.membership().voter_ids().count() == 1
    }

    /// Commits and applies `records`, which were decided on the image at `base_index`. Fails with `NotActive`
    /// if this node is not the active controller, or if that image is no longer the latest.
    ///
    /// After an error the records may still commit. The caller must not cancel this future.
    pub async fn append(&self, base_index: u64, records: Vec<MetadataRecord>) -> Result<(), QuorumError> {
        let batch = MetadataBatch { base_index, records: records.to_wire().into() };
        let engine = self.engine_lock.lock().await;
        let mut term = self.term.subscribe();
        let applied = match self.raft.get() {
            _ if !self.is_active() => false,
            None => self.append_alone(batch).await?,
            Some(raft) => {
                drop(engine);
                tokio::select! {
                    biased;
                    written = raft.client_write(batch) => written.is_ok_and(|written| written.data),
                    _ = term.changed() => false,
                }
            }
        };
        if applied { Ok(()) } else { Err(QuorumError::NotActive) }
    }

    /// Handles a request that another node has sent to `listener`. Returns `None` if it is not for the
    /// quorum.
    pub async fn serve(&self, incoming: &IncomingRpc, listener: &str) -> Option<ResponseAction> {
        if incoming.is::<Probe>() {
            Some(incoming.respond_with(async |_: Probe| Ok(self.probe_response(listener))).await)
        } else if incoming.is::<JoinQuorum>() {
            Some(incoming.respond_with(|join| self.handle_join(join, incoming.sender.as_ref())).await)
        } else {
            self.serve_raft(incoming).await
        }
    }

    /// Stops taking part in the quorum, and waits for pending writes. Nothing is written afterwards.
    pub async fn close(&self) {
        let _engine = self.engine_lock.lock().await;
        self.closed.raise();
        self.term.send_replace(None);
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
        // A failure here has been logged already. It loses nothing, because every acknowledged write was
        // synced.
        let _ = self.log.close().await;
    }

    fn probe_response(&self, listener: &str) -> ProbeResponse {
        ProbeResponse {
            member: self.member,
            info: self.member_info.clone(),
            cluster: self.locator.identity.cluster(),
            origin: self.locator.identity.import_id,
            is_established: self.image().cluster_id != Id::NONE,
            is_active: self.is_active(),
            listed_controllers: self.config.cluster.bootstrap_controllers.len() as u64,
            voters: self.voter_addresses_on(listener),
            process: Some(SenderIdentity::of(&self.locator.identity)),
        }
    }

    /// Whether this node is the quorum's only member, with no observers either.
    fn is_alone(&self) -> bool {
        self.logged_membership().nodes().map(|(member, _)| *member).eq([self.member])
    }

    /// The latest membership in the log, committed or not. It is read without Raft, which may not be running.
    fn logged_membership(&self) -> QuorumMembership {
        let log = self.log.contents.lock();
        let applied = self.state_machine.applied();
        let logged = log.entries.values().rev().find_map(|entry| match &entry.payload {
            Payload::Membership(membership) => Some(membership),
            _ => None,
        });
        logged.unwrap_or(applied.last_membership.membership()).clone()
    }

    /// Makes a sole voter the active controller without starting Raft. Every entry in its log counts as
    /// committed.
    async fn lead_alone(&self) -> Result<(), QuorumError> {
        let _engine = self.engine_lock.lock().await;
        if self.raft.get().is_some() {
            return Ok(());
        }
        // Always begin a new term. Raft may have sent an observer an entry that a crash then took from this
        // log, and the same term would give that entry's log id to a different entry.
        let term = self.log.contents.lock().vote.map_or(0, |vote| vote.leader_id.term) + 1;
        let unapplied: Vec<_> = self
            .log
            .contents
            .lock()
            .entries
            .range(self.high_watermark()..)
            .map(|(_, it)| it.clone())
            .collect();
        for entry in unapplied {
            self.state_machine.apply_entry(entry).map_err(|why| QuorumError::Damaged {
                path: self.config.data_dir.join(metadata_log::FILE),
                why,
            })?;
        }
        self.term.send_replace(Some(term));
        self.joined.raise();
        Ok(())
    }

    /// Commits `batch` as a sole voter, in the format that Raft would write. Returns whether it changed the
    /// image.
    async fn append_alone(&self, batch: MetadataBatch) -> Result<bool, QuorumError> {
        let vote = Vote::new_committed(self.term.borrow().ok_or(QuorumError::NotActive)?, self.member);
        let entry = RaftEntry {
            log_id: LogId::new(vote.leader_id, self.high_watermark()),
            payload: Payload::Normal(batch),
        };
        self.log.write(vec![LogOperation::Vote(vote), LogOperation::Append(vec![entry.clone()])]).await?;
        let log_id = entry.log_id;
        let applied = self.state_machine.apply_entry(entry).expect("the controller's records replay");
        if self.state_machine.take_snapshot_due(self.config.broker.metadata_snapshot_bytes) {
            // The entry is committed already, so a snapshot that fails is only logged.
            match self.state_machine.save_snapshot().await {
                Ok(_) => self.log.clone().purge(log_id).await?,
                Err(error) => tracing::error!("cannot snapshot the metadata: {error}"),
            }
        }
        Ok(applied)
    }

    /// Returns Raft, and starts it first if it is not running. Starting it ends a sole voter's term.
    async fn raft(&self) -> Result<&Raft, QuorumError> {
        if let Some(raft) = self.raft.get() {
            return Ok(raft);
        }
        let _engine = self.engine_lock.lock().await;
        if self.closed.is_raised() {
            return Err(QuorumError::NotActive);
        }
        if self.raft.get().is_none() {
            self.term.send_replace(None);
            let config = raft_config(&self.config);
            let network = transport::RaftClientFactory(self.verifier.clone());
            let raft =
                Raft::new(self.member, config, network, self.log.clone(), self.state_machine.clone()).await;
            let _ = self.raft.set(raft.map_err(io::Error::other)?);
            self.raft_started.raise();
        }
        Ok(self.raft.get().expect("it has just been set"))
    }

    fn metrics(&self) -> Option<RaftMetrics<Types>> {
        self.raft.get().map(|raft| raft.metrics().borrow_watched().clone())
    }

    /// Follows Raft's state once it runs: keeps `term` up to date, passes membership changes to the verifier,
    /// and triggers snapshots. If Raft stops, which takes a disk error, so does the node.
    async fn watch_raft(&self) {
        self.raft_started.raised().await;
        let raft = self.raft.get().expect("it has started");
        let mut metrics = raft.metrics();
        let timeout = self.config.broker.election_timeout;
        let mut membership = None;
        loop {
            let term = {
                let now = metrics.borrow_watched();
                let has_majority = now.last_quorum_acked.is_some_and(|acked| acked.elapsed() < 3 * timeout)
                    || now.membership_config.voter_ids().eq([self.member]);
                let is_current = now.last_applied.is_some_and(|last| last.leader_id == now.vote.leader_id);
                (now.state.is_leader() && has_majority && is_current).then_some(now.current_term)
            };
            if self.term.send_if_modified(|old| std::mem::replace(old, term) != term) {
                match term {
                    Some(term) => tracing::info!("this node is the active controller, in term {term}"),
                    None => tracing::info!("this node is no longer the active controller"),
                }
            }
            let latest = *metrics.borrow_watched().membership_config.log_id();
            if std::mem::replace(&mut membership, latest) != latest {
                self.verifier.set_membership(self.membership());
            }
            if self.state_machine.take_snapshot_due(self.config.broker.metadata_snapshot_bytes) {
                let _ = raft.trigger().snapshot().await;
            }
            if let Ok(Err(_)) = tokio::time::timeout(timeout, metrics.changed()).await {
                self.term.send_replace(None);
                let why = metrics.borrow_watched().running_state.clone().err().map(|it| it.to_string());
                return self.locator.fail(io::Error::other(why.unwrap_or_default()).into());
            }
        }
    }
}

fn raft_config(config: &Config) -> Arc<openraft::Config> {
    // Before it stands for election, an openraft voter waits out the leader's lease, which equals the maximum
    // below, and then a random time in the range. Together that is 1 to 1.2 times the configured timeout.
    let timeout_ms = config.broker.election_timeout.as_millis() as u64;
    let config = openraft::Config {
        election_timeout_min: timeout_ms * 4 / 10,
        election_timeout_max: timeout_ms * 6 / 10,
        heartbeat_interval: timeout_ms / 5,
        enable_pre_vote: Some(true),
        // A leader that resumed its term after a crash could give one log id to two entries.
        enable_leader_restore: Some(false),
        // A follower may have been restored from a copy too recent for the stamps to notice. Its log then
        // shrinks, which would make the leader panic without this setting.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 10,
        backoff: "50ms 100ms ...200ms".into(),
        ..openraft::Config::default()
    };
    Arc::new(config.validate().expect("the setting's range makes these valid"))
}
