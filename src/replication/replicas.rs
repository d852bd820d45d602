//! Keeps the hosted partitions in step with the metadata image.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::watch;

use super::partition::{Partition, Syncs};
use crate::config::{Config, TopicConfig};
use crate::metadata::{Image, Resource, Topic};
use crate::platform::{Meter, in_parallel};
use crate::protocol::ErrorCode;
use crate::storage::{self, Log, LogResult, Store};
use crate::types::{TopicId, TopicName, TopicPartition};

#[derive(Debug)]
pub struct Replicas {
    pub root: PathBuf,
    pub(super) config: Arc<Config>,
    store: Arc<Store>,
    syncs: Arc<Syncs>,
    view: ArcSwap<View>,
    changes: watch::Sender<()>,
}

/// An image, and the partitions that it gives this broker. A topic in it can be written at once.
#[derive(Debug, Default)]
pub struct View {
    pub image: Arc<Image>,
    topics: HashMap<TopicName, Arc<Hosted>>,
}

#[derive(Debug)]
struct Hosted {
    topic: Arc<Topic>,
    config: Arc<TopicConfig>,
    /// `None` where the log could not be opened.
    partitions: Vec<Option<Arc<Partition>>>,
}

impl View {
    pub fn partition(&self, topic: &str, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        // A client's name may be long, and is looked up once for each partition.
        let hosted = self
            .topics
            .get(TopicName::clip(topic))
            .and_then(|hosted| hosted.partitions.get(usize::try_from(index).ok()?));
        hosted.ok_or(ErrorCode::UnknownTopicOrPartition)?.as_ref().ok_or(ErrorCode::KafkaStorageError)
    }

    pub fn partition_by_id(&self, topic_id: TopicId, index: i32) -> Result<&Arc<Partition>, ErrorCode> {
        self.partition(&self.image.topic_by_id(topic_id).ok_or(ErrorCode::UnknownTopicId)?.name, index)
    }

    pub fn is_online(&self, topic: &str, index: i32) -> bool {
        self.partition(topic, index).is_ok_and(|partition| partition.log.bounds().is_ok())
    }

    /// Those whose logs could be opened.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.topics.values().flat_map(|hosted| hosted.partitions.iter().flatten())
    }

    /// How many partitions there are, and how many of them are out of service.
    pub fn health(&self) -> (usize, usize) {
        let all = self.topics.values().map(|hosted| hosted.partitions.len()).sum();
        (all, all - self.partitions().filter(|partition| partition.log.bounds().is_ok()).count())
    }
}

impl Replicas {
    /// Hosts nothing until the first [`Replicas::apply`].
    pub fn new(store: Arc<Store>, root: PathBuf, config: Arc<Config>, meter: &Meter) -> Arc<Self> {
        let (view, changes) = (ArcSwap::default(), watch::Sender::default());
        Arc::new(Self { root, config, store, syncs: Syncs::new(meter), view, changes })
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// Tells of each new view.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Clears the data directory of what `image` does not account for. Only for the start.
    pub fn sweep(&self, image: &Image) -> LogResult<()> {
        let known = |name: &TopicPartition| image.topic_with(&name.topic, name.partition).is_some();
        storage::sweep(&self.store, &self.root, known, |id| image.removed.contains(&id))
    }

    /// Deletes, opens and reconfigures logs, and then publishes the new view. Waits for the disk.
    /// Calls must not overlap.
    pub fn apply(&self, image: Arc<Image>) {
        let old = self.view();
        let gone: Vec<_> =
            old.partitions().filter(|partition| image.topic_by_id(partition.topic_id).is_none()).collect();
        in_parallel(&gone, |partition| {
            if let Err(error) = partition.log.delete() {
                tracing::error!("cannot delete {}: {error}", partition.name);
            }
        });

        for hosted in old.topics.values().filter(|hosted| image.topic_by_id(hosted.topic.id).is_none()) {
            for (partition, _) in (0..).zip(&hosted.partitions).filter(|(_, opened)| opened.is_none()) {
                let name = TopicPartition { topic: hosted.topic.name.clone(), partition };
                if let Err(error) =
                    storage::delete_unopened(&self.store, self.root.join(name.to_string()), hosted.topic.id)
                {
                    tracing::error!("cannot delete {name}: {error}");
                }
            }
        }

        let (layers, old_layers) = (image.layers(&self.config), old.image.layers(&self.config));
        let same_defaults =
            (layers.broker, layers.all_brokers) == (old_layers.broker, old_layers.all_brokers);
        let (mut topics, mut changed) = (HashMap::with_capacity(image.topics.len()), Vec::new());
        for (name, topic) in &image.topics {
            let resource = Resource::Topic(name.clone());
            let before = old.topics.get(name).filter(|hosted| hosted.topic.id == topic.id);
            let same_config = same_defaults && image.config(&resource) == old.image.config(&resource);
            match before {
                Some(hosted) if same_config && Arc::ptr_eq(&hosted.topic, topic) => {
                    topics.insert(name.clone(), hosted.clone());
                }
                _ => changed.push(Hosted {
                    topic: topic.clone(),
                    config: Arc::new(layers.topic(image.config(&resource))),
                    partitions: before.map(|hosted| hosted.partitions.clone()).unwrap_or_default(),
                }),
            }
        }
        self.open_missing(&mut changed);
        topics.extend(changed.into_iter().map(|hosted| (hosted.topic.name.clone(), Arc::new(hosted))));

        self.view.store(Arc::new(View { image, topics }));
        gone.iter().for_each(|partition| partition.abandon(ErrorCode::NotLeaderOrFollower));
        self.changes.send_replace(());
    }

    fn open_missing(&self, topics: &mut [Hosted]) {
        let missing: Vec<_> = topics
            .iter()
            .flat_map(|hosted| {
                (hosted.partitions.len()..hosted.topic.partitions.len()).map(move |index| (hosted, index))
            })
            .collect();
        let mut opened =
            in_parallel(&missing, |(hosted, index)| self.open(hosted, *index as i32)).into_iter();
        for hosted in topics {
            hosted
                .partitions
                .extend(opened.by_ref().take(hosted.topic.partitions.len() - hosted.partitions.len()));
            for (partition, state) in hosted.partitions.iter().zip(&hosted.topic.partitions) {
                if let Some(partition) = partition {
                    partition.log.reconfigure(hosted.config.clone());
                    partition.lead(state.leader_epoch);
                }
            }
        }
    }

    fn open(&self, hosted: &Hosted, partition: i32) -> Option<Arc<Partition>> {
        let (name, id) = (TopicPartition { topic: hosted.topic.name.clone(), partition }, hosted.topic.id);
        let log = Log::open(&self.store, self.root.join(name.to_string()), id, hosted.config.clone());
        let log = log.inspect_err(|error| {
            tracing::error!("{name} is offline, and its segments are left as they are: {error}")
        });
        Some(Partition::new(name, id, log.ok()?, self.syncs.clone()))
    }

    /// Syncs and closes every log. Returns how many could not be synced.
    pub fn close(&self) -> usize {
        let view = self.view();
        let closed = in_parallel(&view.partitions().collect::<Vec<_>>(), |partition| {
            let closed = partition.log.close();
            partition.abandon(ErrorCode::NotLeaderOrFollower);
            closed.inspect_err(|error| tracing::error!("cannot sync {}: {error}", partition.name)).is_ok()
        });
        closed.iter().filter(|closed| !**closed).count()
    }
}
