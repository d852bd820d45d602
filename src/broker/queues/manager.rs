//! The share-partitions that are in use on this broker. The other files add the methods of their own subjects.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::partition::{Attachment, SharePartition};
use super::session::ShareSessions;
use super::state_writer::StateWriter;
use crate::broker::auto_create::AutoTopicCreator;
use crate::broker::broker_channel::BrokerChannel;
use crate::broker::decompression::Decompression;
use crate::config::Config;
use crate::group::TopicIdPartition;
use crate::network::rpc;
use crate::platform::{Limit, Meter, spawn};
use crate::protocol::{ErrorCode, message};
use crate::replication::{MetadataCache, Partition};

/// How many share-partitions of this broker may write letters at once.
const MAX_WRITERS: usize = 8;

message! {
    /// Tells a broker that an operator has changed or deleted a group's progress. The broker would learn that from
    /// its next write too, but an idle partition has none.
    pub struct RecheckShareState {
        group_id: String,
    }
}

rpc!(RecheckShareState: RecheckShareState -> (););

type PartitionsByGroup = BTreeMap<Arc<str>, BTreeMap<TopicIdPartition, Arc<SharePartition>>>;

pub(in crate::broker) struct ShareManager {
    pub config: Arc<Config>,
    pub meter: Arc<Meter>,
    pub metadata_cache: Arc<MetadataCache>,
    pub channel: Arc<BrokerChannel>,
    pub decompression: Decompression,
    pub state_writer: Arc<StateWriter>,
    pub dead_letters: DeadLetterWriter,
    pub sessions: ShareSessions,
    /// `max.share.bytes`. Each session and each share-partition has its own clone.
    pub memory: Limit,
    /// A thread that needs a share-partition's lock as well must take this lock first.
    pub partitions: Mutex<PartitionsByGroup>,
}

/// What the writing of dead letters needs.
pub(in crate::broker) struct DeadLetterWriter {
    pub(super) auto_create: AutoTopicCreator,
    pub(super) writers: Semaphore,
}

impl DeadLetterWriter {
    pub fn new(auto_create: AutoTopicCreator) -> Self {
        Self { auto_create, writers: Semaphore::new(MAX_WRITERS) }
    }
}

impl ShareManager {
    /// The share-partition of a group and a partition, if it is in use on this broker.
    pub fn find(&self, group_id: &str, key: TopicIdPartition) -> Option<Arc<SharePartition>> {
        self.partitions.lock().get(group_id)?.get(&key).cloned()
    }

    /// Attaches a session to a partition that this broker leads, and starts to load the group's progress in it if
    /// need be. Returns `None` if `max.share.bytes` leaves no room for that.
    pub(super) fn attach(
        self: &Arc<Self>,
        group_id: &Arc<str>,
        partition: &Arc<Partition>,
    ) -> Result<Option<Attachment>, ErrorCode> {
        let key = (partition.topic_id, partition.name.partition);
        let leader_epoch = partition.leader_epoch()?;
        let mut groups = self.partitions.lock();
        let current = groups.get(group_id).and_then(|partitions| partitions.get(&key));
        if let Some(current) =
            current.filter(|it| Arc::ptr_eq(&it.partition, partition) && it.check_is_current().is_ok())
        {
            current.attach();
            return Ok(Some(Attachment(current.clone())));
        }
        if !self
            .memory
            .admits_more(SharePartition::FIXED_BYTES, "a share group's fetch from another partition")
        {
            return Ok(None);
        }
        let new = SharePartition::new(
            self.config.clone(),
            self.metadata_cache.clone(),
            self.memory.clone(),
            group_id.clone(),
            partition.clone(),
            leader_epoch,
        );
        new.attach();
        if let Some(replaced) = groups.entry(group_id.clone()).or_default().insert(key, new.clone()) {
            replaced.retire(ErrorCode::NotLeaderOrFollower);
        }
        spawn(self.clone().keep(new.clone()));
        Ok(Some(Attachment(new)))
    }

    /// Takes a share-partition out of use if it has been retired or has nothing left to do. Returns whether it did.
    pub(super) fn remove_if_done(&self, done: &Arc<SharePartition>) -> bool {
        let mut groups = self.partitions.lock();
        if !done.retire_if_idle() {
            return false;
        }
        if let Some(partitions) = groups.get_mut(&done.group_id) {
            if partitions.get(&done.key()).is_some_and(|listed| Arc::ptr_eq(listed, done)) {
                partitions.remove(&done.key());
            }
            if partitions.is_empty() {
                groups.remove(&done.group_id);
            }
        }
        true
    }

    /// Makes every broker check its ownership of the group's progress. It does not wait for the other brokers.
    pub fn recheck_everywhere(&self, group_id: &str) {
        let request = RecheckShareState { group_id: group_id.into() };
        let view = self.metadata_cache.view();
        for node in view.image.brokers.keys().copied().filter(|node| *node != view.node) {
            let channel = self.channel.clone();
            let request = request.clone();
            spawn(async move { channel.call(node, &request).await });
        }
        self.recheck(&request);
    }

    pub fn recheck(&self, RecheckShareState { group_id }: &RecheckShareState) {
        let groups = self.partitions.lock();
        groups
            .get(group_id.as_str())
            .into_iter()
            .flat_map(BTreeMap::values)
            .for_each(|it| _ = it.force_write());
    }
}
