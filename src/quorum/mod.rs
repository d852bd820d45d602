//! The metadata log, and the controllers that keep it. No other module names openraft.
//!
//! A sole voter commits an entry by syncing it, and never pays for starting Raft. Once there is a second
//! member, openraft drives the same files.

mod contacts;
mod forks;
mod founding;
mod journal;
mod machine;
mod members;
mod seed;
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
use openraft::storage::{RaftLogStorage, RaftSnapshotBuilder};
use openraft::{Instant as _, RaftMetrics, SnapshotPolicy};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use self::contacts::Profile;
pub use self::contacts::{Contacts, Probe};
pub use self::founding::{identify, verify};
use self::journal::{Journal, Step};
use self::machine::Machine;
pub use self::members::{Join, Progress};
pub use self::seed::Seed;
use self::types::{Entry, LogId, Membership, Payload, Raft, Types, Vote};
pub use self::types::{Member, Seat};
pub use self::verifier::{Presence, Verifier};
use crate::config::{Address, Config};
use crate::metadata::{Change, Image, Record};
use crate::network::{Incoming, Reply, Sender};
use crate::platform::{Disk, DiskError, Signal, spawn};
use crate::protocol::Wire;
use crate::protocol::wire::Malformed;
use crate::storage::{DataDirError, LogError};
use crate::types::{Id, Level, NodeId};

/// Why a node cannot take part in its cluster.
#[derive(Debug, thiserror::Error)]
pub enum QuorumError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error("{} cannot be read, because {why}; restore the data directory from a backup, or in a cluster empty it", path.display())]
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
        "this node's cluster has the id {found}, and cluster.id is {set}; set cluster.id={found} or unset it, or check the data directory"
    )]
    OtherName { found: String, set: String },
    #[error("the controllers do not have the ids that are listed, or two share one; check each node.id")]
    MisnumberedVoters,
    #[error(
        "this node was imported from another metadata snapshot than the cluster; import it again with the same --metadata-from"
    )]
    OtherImport,
    #[error(
        "the cluster was imported from Kafka, and this node's directory was not; run `ottla import` for it, or unregister the broker to do without its replicas"
    )]
    NotImported,
    #[error(
        "another process is running as node {0} of this cluster; give each node its own node.id and data directory, \
         and start a copy of a cluster only with controller.quorum settings that name the copies"
    )]
    Doubled(NodeId),
    #[error("the data directory is an old copy, and the node has run since it was made")]
    Outdated,
    #[error(
        "the data directory has changes that the cluster lacks: the voters were restored from older copies, or it has run in a copy \
         of the cluster, or it is a very old copy itself. It may hold the only copy of some records, so do not delete it. To go \
         on without them, move it aside, and start this node with an empty directory or from the voters' backup"
    )]
    Diverged,
    #[error("the cluster is at level {0}, and this release supports up to {newest}; run a newer ottla", newest = Level::NEWEST)]
    NewerLevel(Level),
    #[error("the controller's metadata cannot be read, because {0}; run the same release on all nodes")]
    Unreadable(Malformed),
    #[error("cannot tidy the data directory: {0}; check that it can be written")]
    Sweep(LogError),
}

#[derive(Debug)]
pub struct Quorum {
    pub member: Member,
    /// Set while this node is the active controller: it leads, has applied all before its term, and is heard.
    pub term: watch::Sender<Option<u64>>,
    /// Raised once this node votes, if it is meant to.
    pub seated: Signal,
    pub contacts: Arc<Contacts>,
    pub verifier: Arc<Verifier>,
    /// What an imported cluster begins with. It is needless once there is a snapshot.
    pub seed: Option<Seed>,
    seat: Seat,
    config: Arc<Config>,
    journal: Journal,
    machine: Machine,
    raft: OnceLock<Raft>,
    raft_started: Signal,
    /// Held to write without Raft, and to start it.
    engine: Mutex<()>,
    /// Held while the membership changes. It has the time at which each learner last asked to join.
    reconfiguring: Mutex<BTreeMap<Member, Instant>>,
    closed: Signal,
}

impl Quorum {
    /// Loads the files, and starts taking part on the current runtime.
    pub fn start(disk: Arc<dyn Disk>, dir: &Path, contacts: Arc<Contacts>) -> Result<Arc<Self>, QuorumError> {
        let (machine, journal) = (Machine::open(disk.clone(), dir)?, Journal::open(disk.clone(), dir)?);
        if journal.held.lock().purged > machine.applied().last_log_id {
            let why = Malformed("it is missing, or older than the metadata log");
            return Err(QuorumError::Damaged { path: dir.join(machine::FILE), why });
        }
        let (identity, config) = (&contacts.identity, contacts.config.clone());
        let address = config.cluster.listener.as_ref().map(|it| config.cluster.address_of(identity.node, it));
        let may_begin = identity.origin.is_some() && machine.applied().last_log_id.is_none();
        let seed = may_begin.then(|| Seed::read(&*disk, dir)).transpose()?;
        let (seated, raft, raft_started, engine, reconfiguring, closed) = Default::default();
        let quorum = Arc::new(Self {
            member: Member { node: identity.node, directory: identity.directory },
            seat: Seat { address, is_broker: config.cluster.is_broker },
            term: contacts.own_term.clone(),
            seated,
            seed,
            verifier: Verifier::new(contacts.clone(), machine.clone(), &journal),
            contacts,
            config,
            journal,
            machine,
            raft,
            raft_started,
            engine,
            reconfiguring,
            closed,
        });
        let stored = quorum.logged_membership();
        quorum.contacts.shun_stored_addresses(&stored, &quorum.seat);
        quorum.verifier.set_membership(stored);
        let running = quorum.clone();
        spawn(async move {
            tokio::select! {
                biased;
                () = running.closed.raised() => {}
                () = running.journal.failed.raised() => {
                    running.contacts.fail(std::io::Error::other("the metadata log cannot be written").into())
                }
                Err(error) = running.run() => running.contacts.fail(error),
            }
        });
        Ok(quorum)
    }

    async fn run(&self) -> Result<(), QuorumError> {
        self.find_cluster().await?;
        if self.is_alone() {
            self.check_alone().await;
            if self.contacts.fatal.borrow().is_some() {
                return Ok(());
            }
            self.lead_alone().await?;
        } else {
            self.raft().await?;
        }
        if self.config.cluster.listener.is_some() || self.raft.get().is_some() {
            tokio::join!(self.keep_joining(), self.watch_raft());
        }
        Ok(())
    }

    pub fn image(&self) -> Arc<Image> {
        self.machine.images().borrow().clone()
    }

    pub fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.machine.images().subscribe()
    }

    /// What leads from the image at `index` to the latest, if that is still known.
    pub fn changes_since(&self, index: u64) -> Option<Vec<(u64, Change)>> {
        self.machine.changes_since(index)
    }

    pub fn is_active(&self) -> bool {
        self.term.borrow().is_some()
    }

    pub fn leader(&self) -> Option<Member> {
        self.metrics().map_or(self.is_active().then_some(self.member), |metrics| metrics.current_leader)
    }

    pub fn committed_end(&self) -> u64 {
        self.machine.applied().last_log_id.map_or(0, |last| last.index + 1)
    }

    /// Whether an entry that was committed may have been lost, with no other voter to bring it back.
    pub fn may_have_forgotten(&self) -> bool {
        self.journal.was_cut && self.membership().voter_ids().count() == 1
    }

    /// Commits records that were decided on the image at `base`. After an error they may commit all the same.
    /// It must not be cancelled.
    pub async fn append(&self, base: u64, records: Vec<Record>) -> Result<(), QuorumError> {
        let change = Change { base, records: records.to_wire().into() };
        let (engine, mut term) = (self.engine.lock().await, self.term.subscribe());
        let applied = match self.raft.get() {
            _ if !self.is_active() => false,
            None => self.append_alone(change).await?,
            Some(raft) => {
                drop(engine);
                tokio::select! {
                    biased;
                    written = raft.client_write(change) => written.is_ok_and(|written| written.data),
                    _ = term.changed() => false,
                }
            }
        };
        if applied { Ok(()) } else { Err(QuorumError::NotActive) }
    }

    /// `None` if the request is not the quorum's.
    pub async fn serve(&self, incoming: &Incoming) -> Option<Reply> {
        if incoming.is::<Probe>() {
            Some(incoming.answer(async |_: Probe| Ok(self.profile())).await)
        } else if incoming.is::<Join>() {
            Some(incoming.answer(|join| self.admit(join, incoming.sender.as_ref())).await)
        } else {
            self.serve_raft(incoming).await
        }
    }

    /// Nothing is written after this.
    pub async fn close(&self) {
        let _engine = self.engine.lock().await;
        self.closed.raise();
        self.term.send_replace(None);
        if let Some(raft) = self.raft.get() {
            let _ = raft.shutdown().await;
        }
        // A failure has been logged, and loses nothing.
        let _ = self.journal.close().await;
    }

    fn profile(&self) -> Profile {
        Profile {
            member: self.member,
            seat: self.seat.clone(),
            cluster: self.contacts.identity.cluster(),
            origin: self.contacts.identity.origin,
            is_established: self.image().cluster_id != Id::NONE,
            is_active: self.is_active(),
            contacts: self.config.cluster.contacts.len() as u64,
            voters: self.contacts.voter_addresses(&self.membership()),
            process: Some(Sender::of(&self.contacts.identity)),
        }
    }

    fn is_alone(&self) -> bool {
        self.logged_membership().nodes().map(|(member, _)| *member).eq([self.member])
    }

    /// The latest in the log, without asking Raft.
    fn logged_membership(&self) -> Membership {
        let (held, applied) = (self.journal.held.lock(), self.machine.applied());
        let logged = held.entries.values().rev().find_map(|entry| match &entry.payload {
            Payload::Membership(membership) => Some(membership),
            _ => None,
        });
        logged.unwrap_or(applied.last_membership.membership()).clone()
    }

    /// All that a sole voter has synced is committed.
    async fn lead_alone(&self) -> Result<(), QuorumError> {
        let _engine = self.engine.lock().await;
        if self.raft.get().is_some() {
            return Ok(());
        }
        // Raft may have sent a learner an entry that a crash then took from this log, so no term is used twice.
        let term = self.journal.held.lock().vote.map_or(0, |vote| vote.leader_id.term) + 1;
        let unapplied: Vec<_> = self
            .journal
            .held
            .lock()
            .entries
            .range(self.committed_end()..)
            .map(|(_, it)| it.clone())
            .collect();
        for entry in unapplied {
            self.machine.take(entry).map_err(|why| QuorumError::Damaged {
                path: self.config.data_dir.join(journal::FILE),
                why,
            })?;
        }
        self.term.send_replace(Some(term));
        self.seated.raise();
        Ok(())
    }

    async fn append_alone(&self, change: Change) -> Result<bool, QuorumError> {
        let vote = Vote::new_committed(self.term.borrow().ok_or(QuorumError::NotActive)?, self.member);
        let entry = Entry {
            log_id: LogId::new(vote.leader_id, self.committed_end()),
            payload: Payload::Normal(change),
        };
        self.journal.write(vec![Step::Vote(vote), Step::Append(vec![entry.clone()])]).await?;
        let log_id = entry.log_id;
        let applied = self.machine.take(entry).expect("the controller's records replay");
        if self.machine.take_snapshot_due(self.config.broker.metadata_snapshot_bytes) {
            // The entry is committed whatever happens now.
            match self.machine.clone().build_snapshot().await {
                Ok(_) => self.journal.clone().purge(log_id).await?,
                Err(error) => tracing::error!("cannot snapshot the metadata: {error}"),
            }
        }
        Ok(applied)
    }

    /// Starts Raft, unless it runs.
    async fn raft(&self) -> Result<&Raft, QuorumError> {
        if let Some(raft) = self.raft.get() {
            return Ok(raft);
        }
        let _engine = self.engine.lock().await;
        if self.closed.is_raised() {
            return Err(QuorumError::NotActive);
        }
        if self.raft.get().is_none() {
            self.term.send_replace(None);
            let (config, network) = (raft_config(&self.config), transport::Network(self.verifier.clone()));
            let raft =
                Raft::new(self.member, config, network, self.journal.clone(), self.machine.clone()).await;
            let _ = self.raft.set(raft.map_err(io::Error::other)?);
            self.raft_started.raise();
        }
        Ok(self.raft.get().expect("it has just been set"))
    }

    fn metrics(&self) -> Option<RaftMetrics<Types>> {
        self.raft.get().map(|raft| raft.metrics().borrow_watched().clone())
    }

    async fn watch_raft(&self) {
        self.raft_started.raised().await;
        let raft = self.raft.get().expect("it has started");
        let (mut metrics, timeout) = (raft.metrics(), self.config.broker.election_timeout);
        let mut membership = None;
        loop {
            let term = {
                let now = metrics.borrow_watched();
                let is_heard = now.last_quorum_acked.is_some_and(|acked| acked.elapsed() < 3 * timeout)
                    || now.membership_config.voter_ids().eq([self.member]);
                let is_current = now.last_applied.is_some_and(|last| last.leader_id == now.vote.leader_id);
                (now.state.is_leader() && is_heard && is_current).then_some(now.current_term)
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
            if self.machine.take_snapshot_due(self.config.broker.metadata_snapshot_bytes) {
                let _ = raft.trigger().snapshot().await;
            }
            if let Ok(Err(_)) = tokio::time::timeout(timeout, metrics.changed()).await {
                self.term.send_replace(None);
                let why = metrics.borrow_watched().running_state.clone().err().map(|it| it.to_string());
                return tracing::error!(
                    "this node has left the quorum until its next start: {}",
                    why.unwrap_or_default()
                );
            }
        }
    }
}

fn raft_config(config: &Config) -> Arc<openraft::Config> {
    // A voter waits for the leader's lease, which is the maximum, and then for a time in this range.
    let timeout_ms = config.broker.election_timeout.as_millis() as u64;
    let config = openraft::Config {
        election_timeout_min: timeout_ms * 4 / 10,
        election_timeout_max: timeout_ms * 6 / 10,
        heartbeat_interval: timeout_ms / 5,
        enable_pre_vote: Some(true),
        // A leader that resumed its term after a crash could give one log id to two entries.
        enable_leader_restore: Some(false),
        // Otherwise a follower that was restored from a copy too recent to be noticed would make the leader panic.
        allow_log_reversion: Some(true),
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 10,
        backoff: "50ms 100ms ...200ms".into(),
        ..openraft::Config::default()
    };
    Arc::new(config.validate().expect("the setting's range makes these valid"))
}
