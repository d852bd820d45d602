//! A cluster's description of itself in the store. With the manifests, it is enough to rebuild the tiered topics. It is
//! JSON, so that a person can read it too.

use serde_json::{Value, json};

use super::layout::Family;
use super::store::{StoreError, StoreResult};
use crate::config::ConfigValues;
use crate::types::{Id, ProducerId, TopicId, TopicName};

const VERSION: u64 = 1;

/// The name of a description: `OWNER.COUNT.MARK.json`. Each one that a cluster writes has a higher count and a new
/// random mark, and the cluster then deletes the earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DescriptionName {
    pub owner: Id,
    pub count: u64,
    pub mark: Id,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ClusterDescription {
    pub cluster_name: String,
    pub described_at_ms: i64,
    /// As in [`StoreOwnership`](crate::metadata::StoreOwnership). No other cluster deletes an object of these owners.
    pub owners: Vec<Id>,
    pub next_producer_id: ProducerId,
    pub topics: Vec<DescribedTopic>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct DescribedTopic {
    pub name: TopicName,
    pub id: TopicId,
    pub partitions: i32,
    pub config: ConfigValues,
}

impl DescriptionName {
    fn parse(name: &str) -> Option<Self> {
        let [owner, count, mark, "json"] = name.split('.').collect::<Vec<_>>()[..] else { return None };
        Some(Self { owner: Id::parse(owner)?, count: count.parse().ok()?, mark: Id::parse(mark)? })
    }
}

impl ClusterDescription {
    fn encode(&self) -> String {
        let topic = |topic: &DescribedTopic| json!({ "name": &*topic.name, "id": topic.id.to_string(), "partitions": topic.partitions, "config": topic.config });
        let mut object = json!({
            "version": VERSION,
            "cluster_name": self.cluster_name,
            "described_at_ms": self.described_at_ms,
            "owners": Vec::from_iter(self.owners.iter().map(Id::to_string)),
            "next_producer_id": self.next_producer_id.0,
            "topics": Vec::from_iter(self.topics.iter().map(topic)),
        });
        object["crc"] = checksum(&object).into();
        format!("{object:#}\n")
    }

    fn decode(bytes: &[u8]) -> Result<Self, &'static str> {
        let mut object: Value = serde_json::from_slice(bytes).map_err(|_| "it is not JSON")?;
        let crc = object.as_object_mut().and_then(|fields| fields.shift_remove("crc"));
        if crc != Some(checksum(&object).into()) {
            return Err("its checksum is wrong");
        }
        if object["version"] != VERSION {
            return Err("it is from a newer release");
        }
        Self::from_json(&object).filter(|it| !it.owners.is_empty()).ok_or("a field is missing or illegal")
    }

    fn from_json(object: &Value) -> Option<Self> {
        let id = |value: &Value| Id::parse(value.as_str()?);
        let topic = |topic: &Value| {
            let config = topic["config"].as_object()?.iter();
            Some(DescribedTopic {
                name: TopicName::new(topic["name"].as_str()?).ok()?,
                id: id(&topic["id"])?,
                partitions: i32::try_from(topic["partitions"].as_u64()?).ok()?,
                config: config
                    .map(|(name, value)| Some((name.clone(), value.as_str()?.into())))
                    .collect::<Option<_>>()?,
            })
        };
        Some(Self {
            cluster_name: object["cluster_name"].as_str()?.into(),
            described_at_ms: object["described_at_ms"].as_i64()?,
            owners: object["owners"].as_array()?.iter().map(id).collect::<Option<_>>()?,
            next_producer_id: ProducerId(object["next_producer_id"].as_i64()?),
            topics: object["topics"].as_array()?.iter().map(topic).collect::<Option<_>>()?,
        })
    }
}

/// The CRC-32C of the compact form of the object without its `crc`.
fn checksum(object: &Value) -> u32 {
    crc_fast::crc32_iscsi(object.to_string().as_bytes())
}

impl Family {
    fn description_key(&self, name: DescriptionName) -> String {
        format!("{}/{}.{}.{}.json", self.descriptions_dir(), name.owner, name.count, name.mark)
    }

    /// The descriptions of all clusters of the family, by owner id and then by count.
    pub async fn list_descriptions(&self) -> StoreResult<Vec<DescriptionName>> {
        let objects = self.store.list(self.descriptions_dir()).await?.objects;
        let mut names: Vec<_> = objects.iter().filter_map(|(name, _)| DescriptionName::parse(name)).collect();
        names.sort_unstable();
        Ok(names)
    }

    pub async fn read_description(&self, name: DescriptionName) -> StoreResult<ClusterDescription> {
        let key = self.description_key(name);
        let bytes = self.store.get(key.clone(), None).await?;
        ClusterDescription::decode(&bytes).map_err(|why| StoreError::Damaged(key, why))
    }

    pub async fn write_description(
        &self,
        name: DescriptionName,
        description: &ClusterDescription,
    ) -> StoreResult<()> {
        self.store.put(self.description_key(name), description.encode().into()).await
    }

    pub async fn delete_descriptions(&self, names: &[DescriptionName]) -> StoreResult<()> {
        self.store.delete(names.iter().map(|name| self.description_key(*name)).collect()).await
    }

    /// Deletes every object that was written under `owner`.
    pub async fn delete_objects_of(&self, owner: Id) -> StoreResult<()> {
        self.store.delete_dir(self.owner_dir(owner)).await
    }
}
