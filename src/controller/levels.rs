//! Raising the cluster's level, which takes every node's word that it supports the new one.
//!
//! The nodes are asked, and nothing of this is stored: a node may have gone back to an earlier release since.

use std::collections::{BTreeMap, BTreeSet};

use super::Controller;
use crate::metadata::Image;
use crate::types::{Level, NodeId};

/// The highest level that each node has said it supports.
#[derive(Debug, Default)]
pub struct NewestLevels {
    /// With the broker epoch under which each said so.
    brokers: BTreeMap<NodeId, (i64, Level)>,
    /// `None` for a voter that does not answer.
    controllers: BTreeMap<NodeId, Option<Level>>,
}

impl NewestLevels {
    /// The nodes that run a release without `level`, or that do not run and so may come back with one.
    pub fn behind(&self, image: &Image, level: Level) -> BTreeSet<NodeId> {
        let brokers = image.brokers.iter().filter(|(node, broker)| {
            !broker.is_active()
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
    pub async fn newest_levels(&self) -> NewestLevels {
        let controllers = self.quorum.newest_levels().await;
        NewestLevels { brokers: self.sessions.newest_levels(), controllers }
    }
}
