//! The decisions behind CreateTopics, CreatePartitions and DeleteTopics. A topic that is refused adds no
//! record, and every new partition starts with an unfenced leader.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Decider, configs, placement, tiering};
use crate::config::{ConfigValues, is_internal_topic};
use crate::metadata::{ConfigResource, MetadataRecord, PartitionState};
use crate::protocol::{ApiError, ErrorCode};
use crate::types::{NodeId, TopicId, TopicName};

/// The name of Kafka's metadata log, which no topic may have.
pub const CLUSTER_METADATA_TOPIC: &str = "__cluster_metadata";

/// One topic of a CreateTopics request, not yet validated.
#[derive(Debug, Clone)]
pub struct NewTopic {
    pub name: String,
    /// The number of partitions, or -1 for `num.partitions`. It must be -1 if there are `assignments`.
    pub partitions: i32,
    /// -1 for the default. It must be -1 if there are `assignments`.
    pub replication_factor: i16,
    /// A manual assignment: each partition's index, with its replicas. Empty to let the controller place
    /// them.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub config: Vec<(String, Option<String>)>,
}

/// What the CreateTopics response says about a topic that was created.
#[derive(Debug, Clone)]
pub struct CreatedTopic {
    pub id: TopicId,
    pub partitions: i32,
    pub replication_factor: i16,
    pub config: ConfigValues,
    /// The topic's effective `min.insync.replicas` if no config sets it, which depends on the replication
    /// factor.
    pub default_min_isr: usize,
}

fn api_error<T>(code: ErrorCode, message: impl Into<String>) -> Result<T, ApiError> {
    Err(ApiError::new(code, message.into()))
}

impl Decider<'_> {
    fn too_many_new_partitions<T>(&self) -> Result<T, ApiError> {
        let limit = self.config.broker.max_new_partitions;
        api_error(
            ErrorCode::PolicyViolation,
            format!("One request can add at most {limit} partitions, by max.new.partitions."),
        )
    }

    /// Creates each valid topic, and returns a result for each in order. If together they have more
    /// partitions than `max.new.partitions`, all are refused.
    pub fn create_topics(&mut self, topics: &[NewTopic]) -> Vec<Result<CreatedTopic, ApiError>> {
        let count = |topic: &NewTopic| match topic.partitions {
            _ if !topic.assignments.is_empty() => topic.assignments.len(),
            -1 => self.config.broker.num_partitions as usize,
            // A topic with an invalid count is charged one partition, because refusing it takes time too.
            count => count.max(1) as usize,
        };
        let excessive = topics.iter().map(count).sum::<usize>() > self.config.broker.max_new_partitions;
        topics
            .iter()
            .map(|topic| if excessive { self.too_many_new_partitions() } else { self.create_topic(topic) })
            .collect()
    }

    fn create_topic(&mut self, topic: &NewTopic) -> Result<CreatedTopic, ApiError> {
        let name = self.check_name(&topic.name)?;
        let values = topic.config.iter().map(|(name, value)| match value {
            Some(value) => Ok((name.clone(), value.clone())),
            None => Err(format!("{name:?} is null")),
        });
        let values = values
            .collect::<Result<_, _>>()
            .and_then(|values| self.image.config_layers(self.config).check_topic(&values));
        let config = values.map_err(configs::invalid_config)?;
        tiering::check_tiering_switch(&name, &config, &self.image, self.config.remote.is_enabled)?;
        if !is_internal_topic(&name) {
            self.check_metadata_room(&MetadataRecord::Config(
                ConfigResource::Topic(name.clone()),
                config.clone(),
            ))?;
        }
        let id = self.ids.next_id();
        let placement = if topic.assignments.is_empty() {
            self.place_new_topic(id, topic)
        } else {
            self.check_manual_assignment(topic)
        }?;

        if !is_internal_topic(&name) {
            self.check_partition_limit(placement.len())?;
        }
        let partitions = placement.len() as i32;
        let replication_factor = placement[0].len() as i16;
        self.add_record(MetadataRecord::Topic { name: name.clone(), id });
        self.add_record(MetadataRecord::Config(ConfigResource::Topic(name.clone()), config.clone()));
        self.add_partitions(id, 0, placement);
        let default_min_isr = self.image.topics[&name].partitions[0].min_isr(None);
        Ok(CreatedTopic { id, partitions, replication_factor, config, default_min_isr })
    }

    /// Fails if this many new partitions would take the cluster over `max.partitions`.
    fn check_partition_limit(&self, partitions: usize) -> Result<(), ApiError> {
        let limit = self.config.broker.max_partitions;
        if self.image.user_partitions + partitions > limit {
            return api_error(
                ErrorCode::PolicyViolation,
                format!("The cluster would exceed max.partitions, which is {limit}."),
            );
        }

        Ok(())
    }

    /// Fails if `name` is illegal, taken or reserved, or collides with an existing topic's name.
    fn check_name(&self, name: &str) -> Result<TopicName, ApiError> {
        let name = TopicName::new(name)
            .map_err(|why| ApiError::new(ErrorCode::InvalidTopicException, why.to_string()))?;
        if self.image.topics.contains_key(&name) {
            return api_error(ErrorCode::TopicAlreadyExists, format!("Topic '{name}' already exists."));
        }
        if &*name == CLUSTER_METADATA_TOPIC {
            return api_error(ErrorCode::InvalidRequest, "The name __cluster_metadata is reserved.");
        }
        match self.image.colliding_topic(&name) {
            Some(other) => api_error(
                ErrorCode::InvalidTopicException,
                format!("'{name}' differs from '{other}' only in '.' and '_'."),
            ),
            None => Ok(name),
        }
    }

    /// Resolves the default partition count and replication factor, and places the topic's replicas. Without
    /// `default.replication.factor`, the factor is the number of registered brokers, up to three.
    fn place_new_topic(&self, id: TopicId, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, ApiError> {
        let config = &self.config.broker;
        let brokers = self.image.brokers.len();
        let factor = match topic.replication_factor {
            -1 if config.default_replication_factor.is_none() && self.is_forming => {
                return api_error(
                    ErrorCode::RequestTimedOut,
                    "The cluster's brokers have not all registered yet.",
                );
            }
            -1 => config
                .default_replication_factor
                .map_or(self.image.replication_defaults().factor, |factor| factor as usize),
            factor @ 1.. => factor as usize,
            _ => {
                return api_error(
                    ErrorCode::InvalidReplicationFactor,
                    "The replication factor must be positive, or -1.",
                );
            }
        };
        let count = match topic.partitions {
            -1 => config.num_partitions,
            count @ 1.. => count,
            _ => {
                return api_error(
                    ErrorCode::InvalidPartitions,
                    "The number of partitions must be positive, or -1.",
                );
            }
        };
        if factor > brokers {
            let (what, remedy) = match topic.replication_factor {
                -1 => ("default.replication.factor", "lower or unset it on the controllers and restart them"),
                _ => ("The replication factor", "ask for fewer replicas"),
            };
            let missing = factor - brokers;
            let why = format!(
                "{what} is {factor}, and the cluster has {brokers} broker(s). Start {missing} more, \
                 or {remedy}."
            );
            return api_error(ErrorCode::InvalidReplicationFactor, why);
        }
        self.place(id, 0..count as usize, factor)
    }

    /// Places the replicas of `partitions`. The topic's random id chooses the first leader.
    fn place(
        &self,
        id: TopicId,
        partitions: Range<usize>,
        factor: usize,
    ) -> Result<Vec<Vec<NodeId>>, ApiError> {
        let brokers = self.image.brokers.len();
        if factor > brokers {
            let why = format!("The replication factor is {factor}, and the cluster has {brokers} broker(s).");
            return api_error(ErrorCode::InvalidReplicationFactor, why);
        }
        if !self.image.brokers.values().any(|broker| broker.is_unfenced()) {
            return api_error(ErrorCode::InvalidReplicationFactor, "All brokers are fenced.");
        }
        let cordoned = self.image.brokers.keys().filter(|node| self.is_cordoned(**node)).count();
        let unfenced = self.image.brokers.values().filter(|broker| broker.is_unfenced()).count();
        if factor > brokers - cordoned || cordoned == unfenced {
            let why = format!(
                "The replication factor is {factor}, and {cordoned} of the {brokers} broker(s) have all of their log \
                 directories in cordoned.log.dirs."
            );
            return api_error(ErrorCode::InvalidReplicationFactor, why);
        }
        let start = (id.0.as_u128() as u16).into();
        Ok(placement::place(&self.image, &self.topology, partitions, factor, start, |node| {
            self.is_cordoned(node)
        }))
    }

    /// Validates a manual assignment, and returns each partition's replicas in the order of the indexes.
    fn check_manual_assignment(&self, topic: &NewTopic) -> Result<Vec<Vec<NodeId>>, ApiError> {
        if topic.partitions != -1 || topic.replication_factor != -1 {
            return api_error(
                ErrorCode::InvalidRequest,
                "With an assignment, partitions and replication factor must be -1.",
            );
        }
        let mut assignments = topic.assignments.clone();
        assignments.sort();
        if assignments.iter().zip(0..).any(|((index, _), expected)| *index != expected) {
            return api_error(
                ErrorCode::InvalidReplicaAssignment,
                "Partitions must be numbered from 0, each once.",
            );
        }
        let placement: Vec<_> = assignments.into_iter().map(|(_, replicas)| replicas).collect();
        self.check_new_replicas(&placement, placement[0].len()).map(|()| placement)
    }

    /// Like [`Self::check_replicas`], and each partition must also have an unfenced replica to lead it.
    fn check_new_replicas(&self, placement: &[Vec<NodeId>], factor: usize) -> Result<(), ApiError> {
        self.check_replicas(placement, factor)?;
        if let Some(node) = placement.iter().flatten().find(|node| self.is_cordoned(**node)) {
            let why = format!("Broker {node} has all of its log directories in cordoned.log.dirs.");
            return api_error(ErrorCode::InvalidReplicaAssignment, why);
        }
        if placement.iter().any(|replicas| self.unfenced_among(replicas).is_empty()) {
            return api_error(
                ErrorCode::InvalidReplicaAssignment,
                "Each partition needs a broker that is not fenced.",
            );
        }
        Ok(())
    }

    fn unfenced_among(&self, nodes: &[NodeId]) -> Vec<NodeId> {
        nodes.iter().copied().filter(|node| self.image.unfenced_broker(*node).is_some()).collect()
    }

    /// Fails unless each partition has exactly `factor` replicas, on distinct registered brokers.
    pub(super) fn check_replicas(&self, placement: &[Vec<NodeId>], factor: usize) -> Result<(), ApiError> {
        let is_valid = |replicas: &Vec<NodeId>| {
            let known: BTreeSet<_> =
                replicas.iter().filter(|node| self.image.brokers.contains_key(node)).collect();
            factor > 0 && replicas.len() == factor && known.len() == factor
        };
        if placement.iter().all(is_valid) {
            return Ok(());
        }
        api_error(
            ErrorCode::InvalidReplicaAssignment,
            "Each partition needs the same number of distinct, registered brokers.",
        )
    }

    /// Adds partitions from the index `first` on. The ISR of each is its unfenced replicas, and the first of
    /// them leads.
    fn add_partitions(&mut self, topic_id: TopicId, first: i32, placement: Vec<Vec<NodeId>>) {
        for (index, replicas) in (first..).zip(placement) {
            let isr = self.unfenced_among(&replicas);
            let state = PartitionState::new(replicas, isr);
            self.add_record(MetadataRecord::Partition { topic_id, index, state });
        }
    }

    /// Handles CreatePartitions for one topic: grows it to `count` partitions. `placement` is the manual
    /// assignment of the new partitions, if there is one.
    pub fn create_partitions(
        &mut self,
        name: &str,
        count: i32,
        placement: Option<Vec<Vec<NodeId>>>,
    ) -> Result<(), ApiError> {
        let topic = self.image.topics.get(name).ok_or(ErrorCode::UnknownTopicOrPartition)?;
        let id = topic.id;
        let current = topic.partitions.len();
        let factor = topic.partitions[0].replication_factor();
        let Some(count) = usize::try_from(count).ok().filter(|count| *count > current) else {
            return api_error(
                ErrorCode::InvalidPartitions,
                format!("Topic already has {current} partition(s)."),
            );
        };
        if is_internal_topic(name) {
            return api_error(
                ErrorCode::InvalidRequest,
                "More partitions would hide the stored state of groups or transactions.",
            );
        }
        // The limit is for the whole request. Each partition that its earlier topics have added is one
        // record.
        if self.records.len() + count - current > self.config.broker.max_new_partitions {
            return self.too_many_new_partitions();
        }
        let placement = placement.map_or_else(|| self.place(id, current..count, factor), Ok)?;
        if placement.len() != count - current {
            return api_error(
                ErrorCode::InvalidReplicaAssignment,
                "There must be one assignment for each new partition.",
            );
        }
        self.check_new_replicas(&placement, factor)?;
        self.check_partition_limit(placement.len())?;
        self.add_partitions(id, current as i32, placement);
        Ok(())
    }

    /// Deletes a topic from the metadata. Each broker deletes its logs when it applies the record.
    pub fn delete_topic(&mut self, id: TopicId) -> Result<(), ApiError> {
        self.image.topic_by_id(id).ok_or(ErrorCode::UnknownTopicId)?;
        self.add_record(MetadataRecord::RemoveTopic(id));
        Ok(())
    }
}
