//! Where each object lies in the store, and the envelope of the objects that are in ottla's own encoding.
//!
//! ```text
//! FAMILY/clusters/OWNER.COUNT.MARK.json                       a cluster's description of itself
//! FAMILY/brokers/NODE                                         a sign that this broker reaches the store
//! FAMILY/OWNER/TOPIC.ID/PARTITION/SEQUENCE-RANDOM.manifest    a partition's list of segments
//! FAMILY/OWNER/TOPIC.ID/PARTITION/SEQUENCE-RANDOM.page        an older part of that list
//! FAMILY/OWNER/TOPIC.ID/PARTITION/BASE-SEQUENCE-RANDOM/00000  a segment's pieces, which hold only record batches
//! FAMILY/OWNER/TOPIC.ID/PARTITION/BASE-SEQUENCE-RANDOM/index  the segment's index
//! ```
//!
//! A manifest, a page and an index are each `version i16 = 1, CRC-32C u32`, the [`ObjectId`], and then their fields.

use std::sync::Arc;

use super::store::{Store, StoreError, StoreResult};
use crate::metadata::{ObjectId, StoreOwnership};
use crate::protocol::wire::{self, Malformed, Writer};
use crate::protocol::{FROM_NEWER_RELEASE, Wire};
use crate::types::{Id, NodeId, Offset, TopicId};

const VERSION: i16 = 1;
/// A file's name has at most 255 bytes.
const MAX_TOPIC_NAME_BYTES: usize = 200;

/// The objects of one cluster, and of all that were restored or copied from it. They lie below the first owner id of
/// that cluster, so clusters of different families never look at each other's objects.
#[derive(Debug, Clone)]
pub struct Family {
    pub store: Arc<Store>,
    pub id: Id,
}

/// One partition's objects, under whichever owner id.
#[derive(Debug, Clone)]
pub struct PartitionObjects {
    pub(super) family: Family,
    /// `TOPIC.ID/PARTITION`
    path: String,
}

/// What an entry in a partition's directory is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ObjectKind {
    Manifest,
    Page,
    /// A segment with this base offset.
    Segment(Offset),
}

impl Family {
    pub fn of(store: &Arc<Store>, ownership: &StoreOwnership) -> Self {
        Self { store: store.clone(), id: ownership.owners[0] }
    }

    pub fn partition(&self, topic: &str, topic_id: TopicId, index: i32) -> PartitionObjects {
        let topic = &topic[..topic.len().min(MAX_TOPIC_NAME_BYTES)];
        PartitionObjects { family: self.clone(), path: format!("{topic}.{topic_id}/{index}") }
    }

    pub(super) fn owner_dir(&self, owner: Id) -> String {
        format!("{}/{owner}", self.id)
    }

    pub(super) fn descriptions_dir(&self) -> String {
        format!("{}/clusters", self.id)
    }

    pub(super) fn signs_dir(&self) -> String {
        format!("{}/brokers", self.id)
    }

    /// Leaves the sign of `node` in the store, and returns whether another broker has left one.
    pub async fn exchange_signs(&self, node: NodeId) -> StoreResult<bool> {
        let own = node.to_string();
        let signs = self.store.list(self.signs_dir()).await?.objects;
        if signs.iter().all(|(name, _)| *name != own) {
            self.store.put(format!("{}/{own}", self.signs_dir()), "version=1\n".into()).await?;
        }
        Ok(signs.iter().any(|(name, _)| *name != own))
    }

    /// The id of each topic that has objects of `owner`, with the directory of those objects.
    pub async fn list_topics(&self, owner: Id) -> StoreResult<Vec<(TopicId, String)>> {
        let root = self.owner_dir(owner);
        let names = self.store.list(root.clone()).await?.dirs;
        let parse = |name: &String| Some((Id::parse(name.rsplit_once('.')?.1)?, format!("{root}/{name}")));
        Ok(names.iter().filter_map(parse).collect())
    }
}

impl PartitionObjects {
    pub fn store(&self) -> &Arc<Store> {
        &self.family.store
    }

    fn dir(&self, owner: Id) -> String {
        format!("{}/{}", self.family.owner_dir(owner), self.path)
    }

    /// The key of a manifest or a page, or the directory of a segment.
    pub(super) fn key(&self, kind: ObjectKind, id: ObjectId) -> String {
        let name = format!("{:012}-{:016x}", id.sequence, id.random);
        match kind {
            ObjectKind::Manifest => format!("{}/{name}.manifest", self.dir(id.owner)),
            ObjectKind::Page => format!("{}/{name}.page", self.dir(id.owner)),
            ObjectKind::Segment(base) => format!("{}/{:020}-{name}", self.dir(id.owner), base.0),
        }
    }

    pub(super) fn piece_key(&self, base_offset: Offset, id: ObjectId, piece: i32) -> String {
        format!("{}/{piece:05}", self.key(ObjectKind::Segment(base_offset), id))
    }

    pub(super) fn index_key(&self, base_offset: Offset, id: ObjectId) -> String {
        format!("{}/index", self.key(ObjectKind::Segment(base_offset), id))
    }

    /// The manifests, pages and segments of `owner`, in that order. Any other name is left out.
    pub(super) async fn list(&self, owner: Id) -> StoreResult<Vec<(ObjectKind, ObjectId)>> {
        let listing = self.store().list(self.dir(owner)).await?;
        let id = |name: &str| {
            let (sequence, random) = name.split_once('-')?;
            Some(ObjectId {
                owner,
                sequence: sequence.parse().ok()?,
                random: u64::from_str_radix(random, 16).ok()?,
            })
        };
        let lists = listing.objects.iter().filter_map(|(name, _)| match name.split_once('.')? {
            (name, "manifest") => Some((ObjectKind::Manifest, id(name)?)),
            (name, "page") => Some((ObjectKind::Page, id(name)?)),
            _ => None,
        });
        let segments = listing.dirs.iter().filter_map(|name| {
            let (base, name) = name.split_once('-')?;
            Some((ObjectKind::Segment(Offset(base.parse().ok()?)), id(name)?))
        });
        let mut listed: Vec<_> = lists.chain(segments).collect();
        listed.sort_unstable();
        Ok(listed)
    }

    pub(super) async fn put_sealed(&self, key: String, id: ObjectId, value: &impl Wire) -> StoreResult<()> {
        let mut body = id.to_wire();
        value.put(&mut Writer::new(&mut body, true));
        self.store().put(key, wire::add_checksum_header(VERSION, &body).into()).await
    }

    /// Reads what [`Self::put_sealed`] wrote. It tries twice, because the bytes may have been damaged on their way.
    pub(super) async fn get_sealed<T: Wire>(&self, key: String, id: ObjectId) -> StoreResult<T> {
        if let Ok(value) = unseal(&self.store().get(key.clone(), None).await?, id) {
            return Ok(value);
        }
        unseal(&self.store().get(key.clone(), None).await?, id).map_err(|why| StoreError::Damaged(key, why.0))
    }
}

pub(super) fn unseal<T: Wire>(bytes: &[u8], id: ObjectId) -> Result<T, Malformed> {
    let (VERSION, body) = wire::read_checksum_header(bytes)? else { return Err(FROM_NEWER_RELEASE) };
    let (found, value) = <(ObjectId, T)>::from_wire(body.rest())?;
    if found == id { Ok(value) } else { Err(Malformed("it is another object")) }
}
