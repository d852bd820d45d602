//! Puts the responses of a [`Survey`] together into one picture of the cluster, and notes what it lacks.

use std::collections::BTreeSet;

use super::nodes::{Nodes, list_brokers};
use super::partitions::PartitionSummary;
use super::quorum::{Controller, QuorumStatus};
use super::survey::Survey;
use crate::cli::output::count_with_noun;
use crate::client::{ClientResult, ClusterClient, topic_name};
use crate::types::ClusterLevel;

/// The cluster as both commands see it.
#[derive(Debug)]
pub(super) struct ClusterStatus {
    pub survey: Survey,
    /// `None` if the brokers do not report it.
    pub level: Option<ClusterLevel>,
    pub nodes: Nodes,
    pub quorum: QuorumStatus,
    pub partitions: PartitionSummary,
    /// The throttle of the moves, in bytes a second.
    pub throttle: Option<u64>,
    /// What could not be found out, each with the reason.
    pub unknown: Vec<String>,
}

impl ClusterStatus {
    pub async fn read(cluster: &ClusterClient) -> ClientResult<Self> {
        let mut status = Self::new(Survey::take(cluster).await?);
        let min_isrs = status.survey.min_isrs(cluster, &status.partitions.degraded_topics()).await;
        match min_isrs {
            Ok(min_isrs) => status.partitions.count_under_min_isr(&min_isrs),
            Err(error) => {
                status.unknown.push(format!("which partitions are under their minimum ISR: {error}"))
            }
        }
        let destinations = &status.partitions.moves.nodes;
        let destination =
            destinations.iter().copied().find(|id| status.nodes.get(id).is_some_and(|it| it.is_up()));
        if let Some(destination) = destination.filter(|_| status.throttle.is_none()) {
            status.throttle = status.survey.follower_throttle(cluster, destination).await;
        }
        Ok(status)
    }

    /// Everything but what depends on the settings of topics and brokers.
    pub fn new(survey: Survey) -> Self {
        let report = survey.source.description.report.as_ref();
        let mut nodes = list_brokers(&survey);
        let quorum = QuorumStatus::new(&survey, &nodes);
        quorum.add_controllers(&mut nodes, report.is_some());
        for (id, node) in &mut nodes {
            node.is_drained = report.is_some_and(|report| report.drained_nodes.contains(id));
            node.is_being_removed = report.is_some_and(|report| report.removing_nodes.contains(id));
        }
        let partitions = PartitionSummary::new(&survey, &mut nodes);
        let level = report.map(|report| report.cluster_level);
        let throttle = report.and_then(|report| report.reassignment_rate);
        let unknown = list_unknown(&survey, &quorum);
        Self { survey, level, nodes, quorum, partitions, throttle, unknown }
    }
}

fn list_unknown(survey: &Survey, quorum: &QuorumStatus) -> Vec<String> {
    let mut unknown = Vec::new();
    if let Controller::Unknown(why) = &quorum.controller {
        unknown.push(format!("whether the quorum is sound: {why}"));
    }
    // Without a controller nothing moves, and that is reported for itself.
    if let Err(error) = &survey.moves
        && !quorum.is_lost()
    {
        unknown.push(format!("which partitions are moving: {error}"));
    }
    let mut disk_errors = survey.brokers.values().flatten().filter_map(|it| it.log_dirs.as_ref().err());
    if let Some(error) = disk_errors.next() {
        let brokers = count_with_noun(1 + disk_errors.count(), "broker");
        unknown.push(format!("the health and disk use of {brokers}: {error}"));
    }
    let hidden_topics = count_hidden_topics(survey);
    if hidden_topics > 0 {
        unknown.push(format!(
            "the state of {} that this user may not describe; have an administrator allow it with \
             `ottla acl add`",
            count_with_noun(hidden_topics, "topic")
        ));
    }
    unknown
}

/// The topics that Metadata leaves out for lack of an ACL. Kafka shows them only in its log directories.
fn count_hidden_topics(survey: &Survey) -> u64 {
    if let Some(report) = &survey.source.description.report {
        return report.hidden_topics;
    }
    let log_dirs = survey.brokers.values().flatten().flat_map(|broker| broker.log_dirs.iter().flatten());
    let mut stored: BTreeSet<&str> =
        log_dirs.flat_map(|dir| &dir.topics).map(|it| it.name.as_str()).collect();
    for topic in &survey.metadata.topics {
        stored.remove(topic_name(topic));
    }
    stored.len() as u64
}
