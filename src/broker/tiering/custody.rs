//! Checks the store at each interval, and decides from the clusters' descriptions there what this broker may write and
//! delete. [`crate::remote::OwnershipWatch`] has the rules.
//!
//! Any broker may renew the cluster's description, and the controller lets one win. The broker with the lowest id does
//! so at once, and each other waits some intervals longer, so usually only one tries.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use siphasher::sip::SipHasher13;
use tokio::time::{Instant, sleep};

use super::state::Tiering;
use crate::config::{Config, is_tiered};
use crate::controller::AlterStoreOwnership;
use crate::metadata::{ConfigResource, MetadataImage, StoreOwnership};
use crate::platform::{AbortOnDrop, IdGenerator, Now, spawn};
use crate::remote::{
    Access, ClusterDescription, DescribedTopic, Family, OwnershipWatch, StoreError, StoreResult,
    StoreStanding,
};
use crate::replication::PartitionView;
use crate::types::{ClusterLevel, Id, TopicId};

/// A description is renewed this often although nothing has changed, to show that its cluster still runs.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1800);
/// How many intervals a broker leaves to each broker with a lower id.
const INTERVALS_PER_RANK: usize = 3;
/// A broker uploads and deletes nothing for this many intervals after the first description since its start. If it runs
/// on a copy of a disk, that gives the original the time to notice, and to say that it still needs its objects.
const GRACE_INTERVALS: u32 = 3;
/// The brokers together look for the objects of deleted topics about once in this many intervals.
const TOPIC_SWEEP_INTERVALS: usize = 20;

pub(super) struct Custodian {
    tiering: Arc<Tiering>,
    watch: OwnershipWatch,
    /// The count of a description that is due for renewal, and for how many intervals it has been.
    overdue: (u64, usize),
    /// When this process first saw a description from after its registration.
    described_at: Option<Instant>,
    /// When another cluster was last seen to need each owner's objects. A listing can miss a description while it is
    /// renewed, so they stay for the grace period after that.
    shared_at: BTreeMap<Id, Instant>,
    has_seen_other_broker: bool,
    /// For how many intervals a topic has been tiered while this broker has seen no other in the store.
    intervals_unshared: u32,
    intervals_since_topic_sweep: usize,
    /// The last deleted topic and the deletable owners, at the last sweep for deleted topics.
    topics_swept_at: (Option<TopicId>, Vec<Id>),
    topic_deletion: Option<AbortOnDrop<()>>,
}

impl Custodian {
    pub fn new(tiering: Arc<Tiering>) -> Self {
        Self {
            tiering,
            watch: OwnershipWatch::default(),
            overdue: (0, 0),
            described_at: None,
            shared_at: BTreeMap::new(),
            has_seen_other_broker: false,
            intervals_unshared: 0,
            intervals_since_topic_sweep: 0,
            topics_swept_at: (None, Vec::new()),
            topic_deletion: None,
        }
    }

    pub async fn run(mut self) {
        let tiering = self.tiering.clone();
        let store = &tiering.reader.store;
        let mut was_working = None;
        loop {
            // Only a request of the same kind shows that a failure is over, and the check sends one of each.
            let mut failure = None;
            if was_working != Some(true) || store.failure().is_some() {
                failure = store.check(tiering.membership.locator.identity.directory_id).await.err();
            }
            let view = tiering.metadata_cache.view();
            let is_ready = |view: &PartitionView| {
                view.is_unfenced() && view.image.cluster_level() >= ClusterLevel::TIERED_STORAGE
            };
            let was_ready = is_ready(&view);
            drop(view);
            let access = if was_ready { self.check().await.unwrap_or_default() } else { None };
            tiering.access.send_if_modified(|old| std::mem::replace(old, access) != *old);

            let failure = failure.map(|error| error.to_string()).or_else(|| tiering.failure());
            match &failure {
                None if was_working != Some(true) => tracing::info!("the store {store} works"),
                Some(why) if was_working != Some(false) => tracing::warn!(
                    "the store {store} does not work, so tiered records cannot be read and new ones stay on the disk; \
                     check the store and the remote.storage settings: {why}"
                ),
                _ => {}
            }
            was_working = Some(failure.is_none());
            tokio::select! {
                biased;
                () = sleep(tiering.interval()) => {}
                _ = tiering.metadata_cache.view_where(is_ready), if !was_ready => {}
            }
        }
    }

    /// Looks at the descriptions in the store, and renews this cluster's if that is due.
    async fn check(&mut self) -> StoreResult<Option<Access>> {
        if self.tiering.metadata_cache.view().image.store_ownership.is_none() {
            self.record_renewal(&StoreOwnership::default(), true).await;
        }
        let Some((mut ownership, mut standing)) = self.look().await? else { return Ok(None) };
        let image = self.tiering.metadata_cache.view().image.clone();
        let shares_store = self.shares_store(&ownership, &image).await?;
        let is_unwritten = !standing.own.contains(&ownership.description_name());
        let age_ms = Now::wall_ms().abs_diff(ownership.described_at_ms);
        let is_outdated =
            ownership.digest != digest(&image) || Duration::from_millis(age_ms) > RENEWAL_INTERVAL;
        if self.is_turn_to_renew(
            &image,
            ownership.count,
            standing.must_take_new_owner || is_unwritten || is_outdated,
        ) {
            // A description that could not be written is tried again, so a failing store adds nothing to the metadata.
            if standing.must_take_new_owner || !is_unwritten {
                self.record_renewal(&ownership, standing.must_take_new_owner).await;
            }
            self.write_description(&standing).await?;
            let Some(renewed) = self.look().await? else { return Ok(None) };
            (ownership, standing) = renewed;
        }
        self.note_sharers(&standing.sharers);
        let shared = ownership.owners.iter().filter(|owner| !standing.exclusive.contains(owner));
        self.shared_at.extend(shared.map(|owner| (*owner, Instant::now())));
        if standing.must_take_new_owner || !standing.own.iter().any(|name| name.owner == ownership.owner()) {
            return Ok(None);
        }
        let broker_epoch = self.tiering.metadata_cache.view().broker_epoch;
        if standing.own.contains(&ownership.description_name())
            && broker_epoch.is_some_and(|it| it <= ownership.index as i64)
        {
            self.described_at.get_or_insert_with(Instant::now);
        }
        let grace = self.tiering.interval() * GRACE_INTERVALS;
        if !shares_store || self.described_at.is_none_or(|at| at.elapsed() < grace) {
            return Ok(None);
        }
        let is_deletable = |owner: &Id| self.shared_at.get(owner).is_none_or(|at| at.elapsed() >= grace);
        let deletable: Vec<_> = standing.exclusive.into_iter().filter(is_deletable).collect();
        // The store keeps the failure, and a later sweep tries again.
        let _ = self.sweep_deleted_topics(&ownership, &deletable).await;
        Ok(Some(Access { owner: ownership.owner(), deletable }))
    }

    /// Compares the descriptions in the store with the metadata. Returns `None` if this is not the cluster's store.
    async fn look(&mut self) -> StoreResult<Option<(Arc<StoreOwnership>, StoreStanding)>> {
        let tiering = &self.tiering;
        let recorded = || tiering.metadata_cache.view().image.store_ownership.clone();
        let Some(ownership) = recorded() else { return Ok(None) };
        let family = Family::of(&tiering.reader.store, &ownership);
        let names = family.list_descriptions().await?;
        let count = recorded().map_or(0, |ownership| ownership.count);
        if names.iter().any(|name| name.count > count && name.owner == ownership.owner()) {
            // Another broker may have renewed the description a moment ago.
            tiering.membership.catch_up_with_controller().await;
        }
        let image = tiering.metadata_cache.view().image.clone();
        let is_foreign = names.is_empty() && lacks_objects_of(&family, &image).await?;
        *tiering.refusal.lock() = is_foreign.then(|| {
            format!(
                "it has none of the cluster's objects, which are below {}/; name the store that has them",
                family.id
            )
        });
        let Some(ownership) = image.store_ownership.clone().filter(|_| !is_foreign) else { return Ok(None) };
        let standing = self.watch.judge(&family, &names, &ownership, image.cluster_id).await;
        if let Err(error @ StoreError::Damaged(..)) = &standing {
            *tiering.refusal.lock() = Some(error.to_string());
        }
        Ok(Some((ownership, standing?)))
    }

    /// Whether this broker is alone, or has seen the sign of another broker in its store. If each had a directory of its
    /// own, the followers would drop records of which only the leader's machine has a copy.
    async fn shares_store(&mut self, ownership: &StoreOwnership, image: &MetadataImage) -> StoreResult<bool> {
        let node = self.tiering.config.broker.node_id;
        let is_alone = image.brokers.iter().all(|(other, broker)| *other == node || !broker.is_unfenced());
        if !is_alone && !self.has_seen_other_broker {
            self.has_seen_other_broker =
                Family::of(&self.tiering.reader.store, ownership).exchange_signs(node).await?;
        }
        let is_shared = is_alone || self.has_seen_other_broker;
        // The other brokers get time to leave their signs, and need no store until a topic is tiered.
        let is_late = !is_shared && tiered_topics(image).next().is_some();
        self.intervals_unshared = if is_late { self.intervals_unshared + 1 } else { 0 };
        *self.tiering.mismatch.lock() = (self.intervals_unshared > GRACE_INTERVALS)
            .then(|| "no other broker has written to it; every broker must reach the same store".into());
        Ok(is_shared)
    }

    fn is_turn_to_renew(&mut self, image: &MetadataImage, count: u64, is_due: bool) -> bool {
        self.overdue = (count, if is_due && self.overdue.0 == count { self.overdue.1 + 1 } else { 0 });
        is_due && self.overdue.1 >= self.rank(image) * INTERVALS_PER_RANK
    }

    /// How many unfenced brokers have a lower id than this one.
    fn rank(&self, image: &MetadataImage) -> usize {
        image
            .brokers
            .range(..self.tiering.config.broker.node_id)
            .filter(|(_, broker)| broker.is_unfenced())
            .count()
    }

    /// Records the next description in the metadata, unless another broker is quicker. Returns whether this one was.
    async fn record_renewal(&self, ownership: &StoreOwnership, takes_new_owner: bool) -> bool {
        let image = self.tiering.metadata_cache.view().image.clone();
        let mut ids = IdGenerator::from_os();
        let next = StoreOwnership {
            index: image.index,
            digest: digest(&image),
            described_at_ms: Now::wall_ms(),
            ..ownership.renewed(image.cluster_id, ids.next_id(), takes_new_owner.then(|| ids.next_id()))
        };
        drop(image);
        let mark = next.description_name().mark;
        self.tiering.membership.commit(AlterStoreOwnership { next }).await;
        self.tiering
            .metadata_cache
            .view()
            .image
            .store_ownership
            .as_ref()
            .is_some_and(|it| it.marks.contains(&mark))
    }

    /// Writes the latest recorded description, and deletes the earlier ones in `standing`.
    async fn write_description(&self, standing: &StoreStanding) -> StoreResult<()> {
        let image = self.tiering.metadata_cache.view().image.clone();
        let Some(ownership) = &image.store_ownership else { return Ok(()) };
        let family = Family::of(&self.tiering.reader.store, ownership);
        let name = ownership.description_name();
        family.write_description(name, &describe(&image, ownership, &self.tiering.config)).await?;
        let earlier: Vec<_> =
            standing.own.iter().copied().filter(|earlier| earlier.count < name.count).collect();
        // A later renewal deletes them, and uploads must go on even without the right to delete.
        let _ = family.delete_descriptions(&earlier).await;
        Ok(())
    }

    fn note_sharers(&self, sharers: &[Id]) {
        let mut known = self.tiering.sharers.lock();
        for sharer in sharers.iter().filter(|sharer| !known.contains(sharer)) {
            let store = &self.tiering.reader.store;
            tracing::warn!(
                "the cluster {sharer} in {store} is a copy of this one, or its original, so neither deletes the objects \
                 that they share; once that cluster is gone for good, run `ottla store forget {store} {sharer}`"
            );
        }
        *known = sharers.to_vec();
    }

    /// Looks for the objects of topics that the metadata does not have, if that is due, and begins to delete them.
    async fn sweep_deleted_topics(
        &mut self,
        ownership: &StoreOwnership,
        deletable: &[Id],
    ) -> StoreResult<()> {
        let tiering = self.tiering.clone();
        let image = tiering.metadata_cache.view().image.clone();
        let reason = (image.removed_topics.back().copied(), deletable.to_vec());
        self.intervals_since_topic_sweep += 1;
        let is_due = (self.rank(&image) == 0 && reason != self.topics_swept_at)
            || self.intervals_since_topic_sweep >= TOPIC_SWEEP_INTERVALS * (self.rank(&image) + 1);
        drop(image);
        if !is_due || self.topic_deletion.as_ref().is_some_and(|task| !task.0.is_finished()) {
            return Ok(());
        }
        let family = Family::of(&tiering.reader.store, ownership);
        let mut found = Vec::new();
        for owner in deletable {
            found.extend(family.list_topics(*owner).await?.into_iter().map(|(id, dir)| (*owner, id, dir)));
        }
        let image = tiering.metadata_cache.view().image.clone();
        found.retain(|(_, id, _)| image.topic_by_id(*id).is_none());
        // A topic may be unknown because this broker's metadata is behind. A commit of its own rules that out.
        if found.iter().any(|(_, id, _)| !image.removed_topics.contains(id)) {
            if !self.record_renewal(ownership, false).await {
                return Ok(());
            }
            let image = tiering.metadata_cache.view().image.clone();
            found.retain(|(_, id, _)| image.topic_by_id(*id).is_none());
        }
        self.intervals_since_topic_sweep = 0;
        self.topics_swept_at = reason;
        self.topic_deletion = Some(AbortOnDrop(spawn(async move {
            for (owner, _, dir) in found {
                if tiering.access().is_some_and(|access| access.deletable.contains(&owner))
                    && family.store.delete_dir(dir.clone()).await.is_ok()
                {
                    tracing::info!(
                        "deleted the objects below {dir} from tiered storage, because their topic is gone"
                    );
                }
            }
        })));
        Ok(())
    }
}

/// Whether the metadata refers to objects, and the first of them is not in the store.
async fn lacks_objects_of(family: &Family, image: &MetadataImage) -> StoreResult<bool> {
    let first =
        image.tiered_logs.iter().filter(|(_, log)| !log.is_empty()).find_map(|((topic_id, index), log)| {
            Some((family.partition(&image.topic_by_id(*topic_id)?.name, *topic_id, *index), log.manifest?.id))
        });
    let Some((objects, id)) = first else { return Ok(false) };
    match objects.read_manifest(id).await {
        Err(StoreError::Missing(_)) => Ok(true),
        read => read.map(|_| false),
    }
}

fn tiered_topics(image: &MetadataImage) -> impl Iterator<Item = DescribedTopic> {
    image.configs.iter().filter(|(_, values)| is_tiered(values)).filter_map(|(resource, values)| {
        let ConfigResource::Topic(name) = resource else { return None };
        let topic = image.topics.get(name)?;
        let partitions = topic.partitions.len() as i32;
        Some(DescribedTopic { name: name.clone(), id: topic.id, partitions, config: (**values).clone() })
    })
}

/// A hash of whatever calls for a new description. That includes each start of a broker and each upload, so a copy of
/// the disks from before either finds a mark in the store that it does not know.
fn digest(image: &MetadataImage) -> u64 {
    let mut hasher = SipHasher13::new();
    image.brokers.iter().for_each(|(node, broker)| (node, broker.epoch).hash(&mut hasher));
    tiered_topics(image).for_each(|topic| (topic.id, topic.partitions, topic.config).hash(&mut hasher));
    image.tiered_logs.values().for_each(|log| log.sequence.hash(&mut hasher));
    hasher.finish()
}

fn describe(image: &MetadataImage, ownership: &StoreOwnership, config: &Config) -> ClusterDescription {
    // A restored cluster may have other defaults, which must not delete what this one would keep.
    let with_retention = |mut topic: DescribedTopic| {
        let effective = image.config_layers(config).topic(&topic.config);
        topic.config.insert("retention.ms".into(), effective.retention_ms.to_string());
        topic.config.insert("retention.bytes".into(), effective.retention_bytes.to_string());
        topic.config.insert(
            "cleanup.policy".into(),
            if effective.cleanup_policy.delete { "delete" } else { "" }.into(),
        );
        topic
    };
    ClusterDescription {
        cluster_name: image.cluster_name.clone(),
        described_at_ms: Now::wall_ms(),
        owners: ownership.owners.clone(),
        next_producer_id: image.next_producer_id,
        topics: tiered_topics(image).map(with_retention).collect(),
    }
}
