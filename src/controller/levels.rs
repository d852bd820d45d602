//! Finds out whether the cluster level may rise, which it may only if every node supports the new level.
//!
//! Kafka stores each node's supported features in its registration. Here the nodes are asked each time, and
//! nothing is stored, because a node may have gone back to an earlier release since it registered.

use std::collections::{BTreeMap, BTreeSet};

use super::Controller;
use crate::metadata::MetadataImage;
use crate::types::{ClusterLevel, NodeId};

/// The highest cluster level that each node has said it supports.
#[derive(Debug, Default)]
pub struct SupportedLevels {
    /// Each broker's level, with the broker epoch under which the broker reported it.
    brokers: BTreeMap<NodeId, (i64, ClusterLevel)>,
    /// Each quorum member's level. `None` for a voter that does not respond.
    controllers: BTreeMap<NodeId, Option<ClusterLevel>>,
}

impl SupportedLevels {
    /// The nodes that keep the cluster from rising to `level`: those whose release lacks it, and those that
    /// are fenced or do not respond, since they may come back with such a release.
    pub fn nodes_lacking(&self, image: &MetadataImage, level: ClusterLevel) -> BTreeSet<NodeId> {
        let brokers = image.brokers.iter().filter(|(node, broker)| {
            !broker.is_unfenced()
                || self
                    .brokers
                    .get(node)
                    .is_none_or(|(epoch, newest)| *epoch != broker.epoch || *newest < level)
        });
        let controllers = self.controllers.iter().filter(|(_, newest)| **newest < Some(level));
        brokers.map(|(node, _)| *node).chain(controllers.map(|(node, _)| *node)).collect()
    }
}

impl Controller {
    /// Probes the quorum's members for their levels, and takes the brokers' levels from their last
    /// heartbeats.
    pub async fn supported_levels(&self) -> SupportedLevels {
        let controllers = self.quorum.supported_levels().await;
        SupportedLevels { brokers: self.sessions.supported_levels(), controllers }
    }
}
