//! Bootstraps a cluster. There is no step like `kafka-storage format`, so nodes with empty directories must
//! make sure for themselves that no cluster exists yet.
//!
//! A cluster forms only when every listed controller responds that it has none. The controller with the
//! lowest node id then writes the first entry, which names each voter with its directory id. So a disk that
//! is replaced later has no vote, and two empty disks can neither form a second cluster nor outvote the disk
//! that has the data.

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

/// Reads a data directory's identity, or creates the identity of a new directory.
///
/// The metadata log is created before the identity, whatever the node's roles. So a directory with an
/// identity and no metadata log has lost that log, and with it any votes and entries that the node
/// acknowledged.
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

/// Checks that a stopped node's metadata log and snapshot can be read. It changes nothing.
pub fn verify(disk: &dyn Disk, dir: &Path) -> Result<(), QuorumError> {
    let log = dir.join(journal::FILE);
    let snapshot = dir.join(machine::FILE);
    journal::load(&disk.read(&log)?.unwrap_or_default())
        .map_err(|why| QuorumError::Damaged { path: log, why })?;
    let decoded = disk.read(&snapshot)?.map(|bytes| machine::decode(&bytes)).transpose();
    decoded.map(drop).map_err(|why| QuorumError::Damaged { path: snapshot, why })
}

impl Quorum {
    /// Returns once this node belongs to a cluster, which it has either found or bootstrapped.
    pub(super) async fn find_cluster(&self) -> Result<(), QuorumError> {
        while self.contacts.identity.cluster().is_none() {
            // Only the node that bootstraps a cluster has an entry before it has a cluster id. It crashed
            // between the two, so finish the job.
            if self.journal.held.lock().last().is_some() {
                return self.name_cluster().await;
            }
            if self.config.cluster.contacts.is_empty() {
                self.found(BTreeMap::from([(self.member, self.seat.clone())])).await?;
            } else if let Some(voters) = self.founders(self.contacts.survey(false).await) {
                self.found(voters).await?;
            } else {
                tokio::time::sleep(SURVEY_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// Returns the initial voters if this node should bootstrap the cluster. For that, every listed
    /// controller must have responded, have no cluster, list equally many controllers and have the same
    /// import origin, and this node must have the lowest id. Stops the node if the controllers' ids
    /// contradict the settings.
    fn founders(&self, responses: BTreeMap<Address, Profile>) -> Option<BTreeMap<Member, Seat>> {
        let cluster = &self.config.cluster;
        let listed: Vec<_> =
            cluster.contacts.iter().map(|address| responses.get(address)).collect::<Option<_>>()?;
        let all_blank = listed.iter().all(|it| {
            it.cluster.is_none()
                && it.contacts == listed.len() as u64
                && it.origin == self.contacts.identity.origin
        });
        let voters: BTreeMap<_, _> = listed.iter().map(|it| (it.member, it.seat.clone())).collect();
        let nodes: BTreeSet<_> = voters.keys().map(|member| member.node).collect();
        let as_listed = cluster.voters.iter().all(|(node, address)| responses[address].member.node == *node);
        if !as_listed || nodes.len() < voters.len() {
            self.contacts.fail(QuorumError::MisnumberedVoters);
            return None;
        }
        (all_blank && voters.keys().next() == Some(&self.member)).then_some(voters)
    }

    /// Writes the first entry, which is the initial membership as Raft would write it, and then sets the
    /// cluster id. A crash keeps the whole entry or none of it.
    async fn found(&self, voters: BTreeMap<Member, Seat>) -> Result<(), QuorumError> {
        let _engine = self.engine.lock().await;
        // Raft is running only if another node has bootstrapped a cluster and contacted this one. Join that
        // cluster instead.
        if self.raft.get().is_some() {
            tokio::time::sleep(SURVEY_INTERVAL).await;
            return Ok(());
        }
        let membership = Membership::new(vec![voters.keys().copied().collect()], voters);
        let payload = Payload::Membership(membership.expect("every voter is a member"));
        let log_id = LogId::new(LeaderId { term: 0, node_id: self.member }, 0);
        self.journal.write(vec![Step::Append(vec![Entry { log_id, payload }])]).await?;
        self.name_cluster().await
    }

    /// Gives the new cluster its id, and stores the id in this node's identity. The id derives from the
    /// random directory id, so a second attempt after a crash gives the same id.
    async fn name_cluster(&self) -> Result<(), QuorumError> {
        let identity = self.contacts.identity.clone();
        let random = Ids::derived_from(identity.directory).draw();
        let cluster = identity.origin.map_or(random, |origin| seed::descend(origin, random));
        let cluster = blocking(move || identity.adopt(cluster)).await?;
        tracing::info!("this node has begun a cluster, whose internal id is {cluster}");
        Ok(())
    }
}
