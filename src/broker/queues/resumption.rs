//! Has waiting dead letters written while their group has no workers.
//!
//! A leader loads a group's progress only for a fetch. So after a restart or a change of leader, the group's
//! coordinator asks it to load each partition that still owes letters.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

use super::manager::ShareManager;
use crate::coordinator::Coordinator;
use crate::group::GroupShard;
use crate::metadata::ConfigResource;
use crate::network::rpc;
use crate::protocol::message;
use crate::types::TopicPartition;

const CHECK_INTERVAL: Duration = Duration::from_secs(5);

message! {
    pub struct ResumeDeadLetters {
        group_id: String,
        partition: TopicPartition,
    }
}

rpc!(ResumeDeadLetters: ResumeDeadLetters -> (););

impl ShareManager {
    /// Watches the groups that this broker coordinates, until it is dropped.
    pub async fn watch_dead_letters(self: Arc<Self>, groups: Arc<Coordinator<GroupShard>>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            let image = self.metadata_cache.view().image.clone();
            let with_letters = image.configs.iter().filter_map(|(resource, values)| match resource {
                ConfigResource::Group(id) if values.contains_key("errors.deadletterqueue.topic.name") => {
                    Some(id.clone())
                }
                _ => None,
            });
            for group_id in with_letters.collect::<Vec<_>>() {
                let Ok(shard) = groups.shard_for(&group_id) else { continue };
                let id = group_id.clone();
                let mut progress = shard
                    .run(move |shard, step| shard.share_progress(step.image, &id))
                    .await
                    .unwrap_or_default();
                progress.retain(|(_, _, snapshot)| snapshot.waiting_dead_letters() > 0);
                let calls = progress.into_iter().filter_map(|((topic_id, index), ..)| {
                    let topic = &image.topic_by_id(topic_id)?.name;
                    let partition = TopicPartition { topic: topic.clone(), partition: index };
                    let request = ResumeDeadLetters { group_id: group_id.clone(), partition };
                    Some(
                        self.channel
                            .call_leader(topic, index, request, async |it| self.resume_dead_letters(&it)),
                    )
                });
                join_all(calls).await;
            }
        }
    }

    /// Loads a share-partition unless it is loaded. It then stays for as long as it has letters to write.
    pub fn resume_dead_letters(
        self: &Arc<Self>,
        ResumeDeadLetters { group_id, partition }: &ResumeDeadLetters,
    ) {
        if let Ok(partition) =
            self.metadata_cache.view().leader_partition(&partition.topic, partition.partition)
        {
            let _ = self.attach(&Arc::from(group_id.as_str()), partition);
        }
    }
}
