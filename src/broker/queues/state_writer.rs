//! Carries the loads and writes of share-partitions to the groups' coordinators.
//!
//! Each partition of `__consumer_offsets` has at most one request in flight from this broker, and the next takes all
//! that has gathered meanwhile. So many groups and partitions share one append and one commit.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::broker::broker_channel::BrokerChannel;
use crate::config::CONSUMER_OFFSETS;
use crate::coordinator::{Coordinator, partition_for};
use crate::group::{GroupShard, LoadedShareState, ShareStateChange, ShareStateRequest};
use crate::network::rpc;
use crate::platform::spawn;
use crate::protocol::{ErrorCode, message};

/// A request takes no further change once it has about this many bytes.
const MAX_REQUEST_BYTES: usize = 512 << 10;
/// What one change counts for, besides its group id and its snapshot. It also bounds the loads in one request.
const CHANGE_BYTES: usize = 1024;

type ChangeResult = Result<Option<LoadedShareState>, ErrorCode>;
type QueuedChange = (ShareStateRequest, oneshot::Sender<ChangeResult>);

message! {
    /// A leader's changes for the groups of one partition of `__consumer_offsets`.
    pub struct ChangeShareState {
        shard: i32,
        changes: Vec<ShareStateRequest>,
    }
}

rpc!(ChangeShareState: ChangeShareState -> Result<Vec<ChangeResult>, ErrorCode>;);

pub(in crate::broker) struct StateWriter {
    channel: Arc<BrokerChannel>,
    groups: Arc<Coordinator<GroupShard>>,
    /// The waiting changes, by partition of `__consumer_offsets`. While there is an entry, a task works it off.
    queues: Mutex<BTreeMap<i32, VecDeque<QueuedChange>>>,
}

impl StateWriter {
    pub fn new(channel: Arc<BrokerChannel>, groups: Arc<Coordinator<GroupShard>>) -> Arc<Self> {
        Arc::new(Self { channel, groups, queues: Mutex::default() })
    }

    /// Makes one attempt to have a change committed.
    pub(super) async fn send(self: &Arc<Self>, change: ShareStateRequest) -> ChangeResult {
        let shards = self
            .channel
            .metadata_cache
            .view()
            .image
            .topics
            .get(CONSUMER_OFFSETS)
            .map(|it| it.partitions.len());
        let shard = partition_for(&change.group_id, shards.ok_or(ErrorCode::GroupIdNotFound)?);
        let (responder, response) = oneshot::channel();
        let start_task = || {
            spawn(self.clone().work_off(shard));
            VecDeque::new()
        };
        self.queues.lock().entry(shard).or_insert_with(start_task).push_back((change, responder));
        response.await.unwrap_or(Err(ErrorCode::CoordinatorNotAvailable))
    }

    async fn work_off(self: Arc<Self>, shard: i32) {
        while let Some(queued) = self.take_next(shard) {
            let (changes, responders): (Vec<_>, Vec<_>) = queued.into_iter().unzip();
            let request = ChangeShareState { shard, changes };
            let response =
                self.channel.call_leader(CONSUMER_OFFSETS, shard, request, |it| self.serve(it)).await;
            match response.flatten() {
                Ok(results) => {
                    responders.into_iter().zip(results).for_each(|(responder, it)| _ = responder.send(it))
                }
                Err(code) => responders.into_iter().for_each(|responder| _ = responder.send(Err(code))),
            }
        }
    }

    /// The changes for the next request. If there are none, the queue is removed, and the task must end.
    fn take_next(&self, shard: i32) -> Option<Vec<QueuedChange>> {
        let mut queues = self.queues.lock();
        let mut queue = queues.remove(&shard).filter(|queue| !queue.is_empty())?;
        let mut bytes = 0;
        let fitting = queue.iter().take_while(|(request, _)| {
            let has_room = bytes < MAX_REQUEST_BYTES;
            bytes += CHANGE_BYTES + request.group_id.len();
            if let ShareStateChange::Write(_, _, snapshot) = &request.change {
                bytes += snapshot.memory_bytes();
            }
            has_room
        });
        let count = fitting.count();
        let taken = queue.drain(..count).collect();
        queues.insert(shard, queue);
        Some(taken)
    }

    /// Applies changes on the coordinator, and returns one result for each once they have committed.
    pub async fn serve(
        &self,
        ChangeShareState { shard, changes }: ChangeShareState,
    ) -> Result<Vec<ChangeResult>, ErrorCode> {
        let shard = self.groups.shard(shard)?;
        let changed = shard.run(|shard, step| match step.image.has_groups_to_import() {
            true => Err(ErrorCode::CoordinatorLoadInProgress),
            false => Ok(changes.into_iter().map(|change| shard.change_share_state(step, change)).collect()),
        });
        changed.await?
    }
}
