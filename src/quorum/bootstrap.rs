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

use super::locator::{PROBE_RETRY_INTERVAL, ProbeResponse};
use super::metadata_log::{self, LogOperation, MetadataLog};
use super::types::{LeaderId, LogId, Payload, QuorumMember, QuorumMemberInfo, QuorumMembership, RaftEntry};
use super::{Quorum, QuorumError, recovery, seed, state_machine};
use crate::config::Address;
use crate::platform::{Disk, IdGenerator, blocking};
use crate::protocol::wire::Malformed;
use crate::storage::NodeIdentity;
use crate::types::NodeId;

/// Reads a data directory's identity, or creates the identity of a new directory.
///
/// The metadata log is created before the identity, whatever the node's roles. So a directory with an
/// identity and no metadata log has lost that log, and with it any votes and entries that the node
/// acknowledged.
pub fn load_or_create_identity(
    disk: &Arc<dyn Disk>,
    dir: &Path,
    node: NodeId,
) -> Result<NodeIdentity, QuorumError> {
    recovery::check_finished(&**disk, dir)?;
    if let Some(identity) = NodeIdentity::read(disk, dir, node)? {
        return Ok(identity);
    }
    if MetadataLog::is_used(&**disk, dir) || disk.size(&dir.join(state_machine::FILE)).is_ok() {
        let why = Malformed("the meta.properties beside it is missing");
        return Err(QuorumError::Damaged { path: dir.join(metadata_log::FILE), why });
    }
    MetadataLog::create(&**disk, dir)?;
    Ok(NodeIdentity::create(disk, dir, node, None)?)
}

/// Checks that a stopped node's metadata log and snapshot can be read. It changes nothing.
pub fn verify_metadata_files(disk: &dyn Disk, dir: &Path) -> Result<(), QuorumError> {
    let log = dir.join(metadata_log::FILE);
    let snapshot = dir.join(state_machine::FILE);
    metadata_log::load(&disk.read(&log)?.unwrap_or_default())
        .map_err(|why| QuorumError::Damaged { path: log, why })?;
    let decoded = disk.read(&snapshot)?.map(|bytes| state_machine::decode(&bytes)).transpose();
    decoded.map(drop).map_err(|why| QuorumError::Damaged { path: snapshot, why })
}

impl Quorum {
    /// Returns once this node belongs to a cluster, which it has either found or bootstrapped.
    pub(super) async fn find_cluster(&self) -> Result<(), QuorumError> {
        while self.locator.identity.cluster().is_none() {
            // Only the node that bootstraps a cluster has an entry before it has a cluster id. It crashed
            // between the two, so finish the job.
            if self.log.contents.lock().last().is_some() {
                return self.assign_cluster_id().await;
            }
            if self.config.cluster.bootstrap_controllers.is_empty() {
                self.bootstrap(BTreeMap::from([(self.member, self.member_info.clone())])).await?;
            } else if let Some(voters) = self.initial_voters(self.locator.probe_all(false).await) {
                self.bootstrap(voters).await?;
            } else {
                tokio::time::sleep(PROBE_RETRY_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// Returns the initial voters if this node should bootstrap the cluster. For that, every listed
    /// controller must have responded, have no cluster, list equally many controllers and have the same
    /// import origin, and this node must have the lowest id. Stops the node if the controllers' ids
    /// contradict the settings.
    fn initial_voters(
        &self,
        responses: BTreeMap<Address, ProbeResponse>,
    ) -> Option<BTreeMap<QuorumMember, QuorumMemberInfo>> {
        let cluster = &self.config.cluster;
        let listed: Vec<_> = cluster
            .bootstrap_controllers
            .iter()
            .map(|address| responses.get(address))
            .collect::<Option<_>>()?;
        let all_blank = listed.iter().all(|it| {
            it.cluster.is_none()
                && it.listed_controllers == listed.len() as u64
                && it.origin == self.locator.identity.import_id
        });
        let voters: BTreeMap<_, _> = listed.iter().map(|it| (it.member, it.info.clone())).collect();
        let nodes: BTreeSet<_> = voters.keys().map(|member| member.node).collect();
        let as_listed = cluster.voters.iter().all(|(node, address)| responses[address].member.node == *node);
        if !as_listed || nodes.len() < voters.len() {
            self.locator.fail(QuorumError::MisnumberedVoters);
            return None;
        }
        (all_blank && voters.keys().next() == Some(&self.member)).then_some(voters)
    }

    /// Writes the first entry, which is the initial membership as Raft would write it, and then sets the
    /// cluster id. A crash keeps the whole entry or none of it.
    async fn bootstrap(&self, voters: BTreeMap<QuorumMember, QuorumMemberInfo>) -> Result<(), QuorumError> {
        let _engine = self.engine_lock.lock().await;
        // Raft is running only if another node has bootstrapped a cluster and contacted this one. Join that
        // cluster instead.
        if self.raft.get().is_some() {
            tokio::time::sleep(PROBE_RETRY_INTERVAL).await;
            return Ok(());
        }
        let membership = QuorumMembership::new(vec![voters.keys().copied().collect()], voters);
        let payload = Payload::Membership(membership.expect("every voter is a member"));
        let log_id = LogId::new(LeaderId { term: 0, node_id: self.member }, 0);
        self.log.write(vec![LogOperation::Append(vec![RaftEntry { log_id, payload }])]).await?;
        self.assign_cluster_id().await
    }

    /// Gives the new cluster its id, and stores the id in this node's identity. The id derives from the
    /// random directory id, so a second attempt after a crash gives the same id.
    async fn assign_cluster_id(&self) -> Result<(), QuorumError> {
        let identity = self.locator.identity.clone();
        let random = IdGenerator::derived_from(identity.directory_id).next_id();
        let cluster = identity.import_id.map_or(random, |origin| seed::imported_cluster_id(origin, random));
        let cluster = blocking(move || identity.join_cluster(cluster)).await?;
        tracing::info!("this node has begun a cluster, whose internal id is {cluster}");
        Ok(())
    }
}
