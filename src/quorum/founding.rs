//! How a cluster begins. There is no format step, so blank nodes must be sure that none exists.
//!
//! One forms only when every listed controller answers that it has none. The one with the lowest id then
//! writes the first entry, which names each with its directory. So a disk that is replaced later has no vote,
//! and two blank disks can neither form a second cluster nor outvote the one that has the data.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use super::contacts::{Profile, SURVEY_INTERVAL};
use super::journal::{self, Journal, Step};
use super::types::{Entry, LeaderId, LogId, Member, Membership, Payload, Seat};
use super::{Quorum, QuorumError, machine, seed};
use crate::config::Address;
use crate::platform::{Disk, Ids, blocking};
use crate::protocol::wire::Malformed;
use crate::storage::Identity;
use crate::types::NodeId;

/// Reads a directory's identity, or gives a new directory one.
///
/// The metadata log is made first, whatever the node's roles. So an identity without one has lost it, and
/// with it promises that it made as a voter.
pub fn identify(disk: &Arc<dyn Disk>, dir: &Path, node: NodeId) -> Result<Identity, QuorumError> {
    if let Some(identity) = Identity::read(disk, dir, node)? {
        return Ok(identity);
    }
    if Journal::is_used(&**disk, dir) || disk.size(&dir.join(machine::FILE)).is_ok() {
        let why = Malformed("the meta.properties beside it is missing");
        return Err(QuorumError::Damaged { path: dir.join(journal::FILE), why });
    }
    Journal::create(&**disk, dir)?;
    Ok(Identity::create(disk, dir, node, None)?)
}

/// Checks a stopped node's metadata files, and changes nothing.
pub fn verify(disk: &dyn Disk, dir: &Path) -> Result<(), QuorumError> {
    let (log, snapshot) = (dir.join(journal::FILE), dir.join(machine::FILE));
    journal::load(&disk.read(&log)?.unwrap_or_default())
        .map_err(|why| QuorumError::Damaged { path: log, why })?;
    let decoded = disk.read(&snapshot)?.map(|bytes| machine::decode(&bytes)).transpose();
    decoded.map(drop).map_err(|why| QuorumError::Damaged { path: snapshot, why })
}

impl Quorum {
    /// Returns once this node belongs to a cluster.
    pub(super) async fn find_cluster(&self) -> Result<(), QuorumError> {
        while self.contacts.identity.cluster().is_none() {
            // Only a founder has entries before it has a cluster, and it may have crashed in between.
            if self.journal.held.lock().last().is_some() {
                return self.name_cluster().await;
            }
            if self.config.cluster.contacts.is_empty() {
                self.found(BTreeMap::from([(self.member, self.seat.clone())])).await?;
            } else if let Some(founders) = self.founders(self.contacts.survey(false).await) {
                self.found(founders).await?;
            } else {
                tokio::time::sleep(SURVEY_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// The first voters, if it falls to this node to begin the cluster.
    fn founders(&self, profiles: BTreeMap<Address, Profile>) -> Option<BTreeMap<Member, Seat>> {
        let cluster = &self.config.cluster;
        let listed: Vec<_> =
            cluster.contacts.iter().map(|address| profiles.get(address)).collect::<Option<_>>()?;
        let all_blank = listed.iter().all(|it| {
            it.cluster.is_none()
                && it.contacts == listed.len() as u64
                && it.origin == self.contacts.identity.origin
        });
        let founders: BTreeMap<_, _> = listed.iter().map(|it| (it.member, it.seat.clone())).collect();
        let nodes: BTreeSet<_> = founders.keys().map(|member| member.node).collect();
        let as_listed = cluster.voters.iter().all(|(node, address)| profiles[address].member.node == *node);
        if !as_listed || nodes.len() < founders.len() {
            self.contacts.fail(QuorumError::MisnumberedVoters);
            return None;
        }
        (all_blank && founders.keys().next() == Some(&self.member)).then_some(founders)
    }

    /// Writes what Raft would for its first entry, whole or not at all.
    async fn found(&self, founders: BTreeMap<Member, Seat>) -> Result<(), QuorumError> {
        let _engine = self.engine.lock().await;
        // Raft runs only if another founder has called, and then that one's cluster is to be joined.
        if self.raft.get().is_some() {
            tokio::time::sleep(SURVEY_INTERVAL).await;
            return Ok(());
        }
        let membership = Membership::new(vec![founders.keys().copied().collect()], founders);
        let payload = Payload::Membership(membership.expect("every founder has a seat"));
        let log_id = LogId::new(LeaderId { term: 0, node_id: self.member }, 0);
        self.journal.write(vec![Step::Append(vec![Entry { log_id, payload }])]).await?;
        self.name_cluster().await
    }

    async fn name_cluster(&self) -> Result<(), QuorumError> {
        let identity = self.contacts.identity.clone();
        let random = Ids::derived_from(identity.directory).draw();
        let cluster = identity.origin.map_or(random, |origin| seed::descend(origin, random));
        let cluster = blocking(move || identity.adopt(cluster)).await?;
        tracing::info!("this node has begun a cluster, whose internal id is {cluster}");
        Ok(())
    }
}
