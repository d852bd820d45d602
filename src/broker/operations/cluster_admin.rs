//! Administering the cluster: leader elections, reassignments, feature levels, and unregistering a broker.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::partition_audit::PartitionChanges;
use crate::broker::audit::NodeList;
use crate::broker::context::RequestContext;
use crate::broker::required_acls::{ALTER_CLUSTER, INSPECT_CLUSTER};
use crate::controller::{Decider, ElectionType, FeatureUpdate, SupportedLevels};
use crate::metadata::{CLUSTER_NAME, Feature, PartitionState};
use crate::platform::AuditEvent;
use crate::protocol::{ApiError, ApiResult, ErrorCode};
use crate::types::{ClusterLevel, NodeId, TopicName};

/// The result of an election in each of one topic's partitions, by the partition's index.
#[derive(Debug)]
pub struct ElectionResults {
    pub topic: String,
    pub partitions: Vec<(i32, Result<(), ErrorCode>)>,
}

/// The new replicas for some of one topic's partitions, by the partition's index. `None` cancels a
/// reassignment.
#[derive(Debug)]
pub struct TopicReassignment {
    pub topic: String,
    pub partitions: Vec<(i32, Option<Vec<NodeId>>)>,
}

/// The partitions of one topic that are being reassigned, by their indexes.
#[derive(Debug)]
pub struct OngoingReassignments {
    pub topic: TopicName,
    pub partitions: Vec<(i32, PartitionState)>,
}

/// The result of an UpdateFeatures request as a whole.
#[derive(Debug)]
pub struct FeatureUpdateResult {
    pub result: Result<(), ApiError>,
    /// If the request names the cluster level: the nodes that are fenced or whose release lacks that level.
    pub nodes_behind: Option<BTreeSet<NodeId>>,
}

impl RequestContext {
    /// Elects leaders for the partitions in `topics`. With `None` it does so for all partitions, and leaves
    /// those that need no election out of the results.
    pub async fn elect_leaders(
        &self,
        election: Result<ElectionType, ApiError>,
        topics: Option<Vec<(String, Vec<i32>)>>,
    ) -> Result<Vec<ElectionResults>, ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        if topics.as_ref().is_some_and(Vec::is_empty) {
            return Ok(Vec::new());
        }
        let election = election?;
        let action = match election {
            ElectionType::Preferred => "ElectPreferredLeaders",
            ElectionType::Unclean => "ElectUncleanLeaders",
        };
        let results = server.controller.decide(move |decider| elect(decider, topics, election)).await;
        let mut changes = PartitionChanges::new(action);
        for ElectionResults { topic, partitions } in self.audit_if_failed(action, &results)? {
            for (index, result) in partitions {
                changes.add(topic, format_args!("partition {index}"), result);
            }
        }
        changes.audit(self);
        results
    }

    /// Starts or cancels reassignments (KIP-455). Returns one result for each partition, in order.
    pub async fn reassign_partitions(
        &self,
        topics: Vec<TopicReassignment>,
        may_change_replication_factor: bool,
    ) -> Result<Vec<Result<(), ApiError>>, ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let topics = Arc::new(topics);
        let requested = topics.clone();
        let results = server.controller.decide(move |decider| {
            let mut results = Vec::new();
            for TopicReassignment { topic, partitions } in requested.iter() {
                for (index, replicas) in partitions {
                    results.push(decider.alter_reassignment(
                        topic,
                        *index,
                        replicas.clone(),
                        may_change_replication_factor,
                    ));
                }
            }
            results
        });
        let results = results.await;
        let action = "ReassignPartitions";
        let mut decided = self.audit_if_failed(action, &results)?.iter();
        let mut changes = PartitionChanges::new(action);
        for TopicReassignment { topic, partitions } in topics.iter() {
            for ((index, replicas), result) in partitions.iter().zip(&mut decided) {
                match replicas {
                    Some(replicas) => {
                        changes.add(
                            topic,
                            format_args!("partition {index} to {}", NodeList(replicas)),
                            result,
                        );
                    }
                    None => changes.add(topic, format_args!("partition {index} is cancelled"), result),
                }
            }
        }
        changes.audit(self);
        results
    }

    /// Returns what a decision has given for a request's parts. If it has failed as a whole, that is audited.
    fn audit_if_failed<'a, T>(
        &self,
        action: &'static str,
        decided: &'a Result<Vec<T>, ApiError>,
    ) -> Result<&'a [T], ApiError> {
        if decided.is_err() {
            self.audit(AuditEvent::new(action, "Cluster", CLUSTER_NAME), decided);
        }
        decided.as_deref().map_err(ApiError::clone)
    }

    /// The reassignments in progress, as the active controller knows them, for the partitions that
    /// `is_wanted` accepts.
    pub fn list_reassignments(
        &self,
        is_wanted: impl Fn(&str, i32) -> bool,
    ) -> Result<Vec<OngoingReassignments>, ApiError> {
        let (server, [describe]) = self.begin(INSPECT_CLUSTER);
        self.authorize_on_cluster(describe)?;
        let image = server.controller.active()?.quorum.image();
        let topics = image.topics.values().filter_map(|topic| {
            let ongoing = (0..)
                .zip(&topic.partitions)
                .filter(|(index, state)| state.is_reassigning() && is_wanted(&topic.name, *index));
            let partitions: Vec<_> = ongoing.map(|(index, state)| (index, state.clone())).collect();
            (!partitions.is_empty()).then(|| OngoingReassignments { topic: topic.name.clone(), partitions })
        });
        Ok(topics.collect())
    }

    /// Changes feature levels, either all of them or none (KIP-584). The outer error is a failed ACL check.
    pub async fn update_features(
        &self,
        updates: Vec<FeatureUpdate>,
        validate_only: bool,
    ) -> Result<FeatureUpdateResult, ErrorCode> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let cluster_level = updates
            .iter()
            .find(|update| update.name == Feature::CLUSTER_LEVEL.name)
            .map(|update| ClusterLevel(update.level));
        let supported = match server.controller.active() {
            Ok(controller) if cluster_level.is_some() => controller.supported_levels().await,
            _ => SupportedLevels::default(),
        };
        let events: Vec<_> = updates.iter().filter(|_| !validate_only).map(feature_event).collect();
        let decided = server.controller.decide(move |decider| {
            let result = updates.iter().try_for_each(|update| decider.update_feature(update, &supported));
            if validate_only || result.is_err() {
                decider.discard();
            }
            let nodes_behind = cluster_level.map(|level| supported.nodes_lacking(&decider.image, level));
            FeatureUpdateResult { result, nodes_behind }
        });
        let updated = decided
            .await
            .unwrap_or_else(|error| FeatureUpdateResult { result: Err(error), nodes_behind: None });
        self.audit_all(events.len(), events.into_iter().map(|event| (event, updated.result.code())));
        Ok(updated)
    }

    /// Removes the registration of a broker that has stopped for good. A broker that still runs registers
    /// again.
    pub async fn unregister_broker(&self, node: NodeId) -> Result<(), ApiError> {
        let (server, [alter]) = self.begin(ALTER_CLUSTER);
        self.authorize_on_cluster(alter)?;
        let result = server.controller.decide(move |decider| decider.unregister_broker(node)).await.flatten();
        self.audit(AuditEvent::new("UnregisterBroker", "Broker", node), &result);
        result
    }
}

fn feature_event(update: &FeatureUpdate) -> AuditEvent {
    AuditEvent::new("UpdateFeature", "Feature", &update.name).with(format_args!("level={}", update.level))
}

/// Holds the elections of [`RequestContext::elect_leaders`] on the controller.
fn elect(
    decider: &mut Decider<'_>,
    topics: Option<Vec<(String, Vec<i32>)>>,
    election: ElectionType,
) -> Vec<ElectionResults> {
    let is_for_all = topics.is_none();
    let topics = topics.unwrap_or_else(|| {
        let all = decider.image.topics.values();
        all.map(|topic| (topic.name.to_string(), (0..topic.partitions.len() as i32).collect())).collect()
    });
    let elect_in_topic = |(topic, indexes): (String, Vec<i32>)| {
        let results = indexes
            .into_iter()
            .map(|index| (index, decider.elect_leader_on_request(&topic, index, election)));
        let partitions =
            results.filter(|(_, result)| !is_for_all || *result != Err(ErrorCode::ElectionNotNeeded));
        ElectionResults { partitions: partitions.collect(), topic }
    };
    topics.into_iter().map(elect_in_topic).collect()
}
