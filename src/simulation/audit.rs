//! Holds the replicas' logs to each other, and to what the clients were told.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use super::workload::{COMPACTED, FILLER, History, TOPICS};
use crate::replication::Partition;
use crate::types::{Id, LeaderEpoch, Offset, Outcome, TopicName};

/// Begins the message of each failure that means a broken promise.
pub const VERDICT: &str = "a promise is broken";

/// A batch, as far as compaction leaves it the same.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Stored {
    pub epoch: LeaderEpoch,
    pub key: String,
    pub value: String,
    is_transactional: bool,
    marker: Option<Outcome>,
}

#[derive(Default)]
pub struct Audit {
    /// Everything that any replica has ever had below its high watermark.
    committed: BTreeMap<&'static str, BTreeMap<Offset, Stored>>,
    /// How far each process's replicas have been compared with that.
    compared: BTreeMap<(Id, TopicName), Offset>,
}

/// The batches from `from` up to the high watermark. Each has one record.
pub fn committed(partition: &Partition, from: Offset) -> BTreeMap<Offset, Stored> {
    let (mut found, Ok(bounds)) = (BTreeMap::new(), partition.offsets()) else { return BTreeMap::new() };
    let text = |bytes: Option<&[u8]>| String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned();
    let scanned = partition.scan(from, |batch| {
        let header = batch.header;
        if let Some(record) = batch
            .open_stored()
            .unwrap()
            .records()
            .next()
            .filter(|_| header.base_offset < bounds.high_watermark)
        {
            let (record, marker) = (record.unwrap(), batch.marker().map(|marker| marker.outcome));
            let (key, value, is_transactional) =
                (text(record.key), text(record.value), header.is_transactional());
            found.insert(
                header.base_offset,
                Stored { epoch: header.leader_epoch, key, value, is_transactional, marker },
            );
        }
        Ok(header.base_offset < bounds.high_watermark)
    });
    scanned.map(|()| found).unwrap()
}

impl Audit {
    /// No two replicas, now or earlier, differ below their high watermarks.
    pub fn check_agreement(&mut self, cluster: &Cluster) {
        for (id, process) in cluster.ids().into_iter().filter_map(|id| Some((id, cluster.process(id)?))) {
            let incarnation = process.server.inspect_membership().contacts.identity.incarnation;
            let view = process.server.inspect_view();
            assert_eq!(view.health().1, 0, "node {id} has a log offline");
            for (topic, partition) in
                TOPICS.into_iter().filter_map(|topic| Some((topic, view.replica(topic, 0).ok()?)))
            {
                let compared = self.compared.entry((incarnation, partition.name.topic.clone())).or_default();
                for (offset, stored) in committed(partition, *compared) {
                    let known = self
                        .committed
                        .entry(topic)
                        .or_default()
                        .entry(offset)
                        .or_insert_with(|| stored.clone());
                    assert_eq!(*known, stored, "{VERDICT}: node {id} differs in {topic} at {offset}");
                    *compared = offset + 1;
                }
            }
        }
    }

    /// Every replica of a settled cluster holds all that was ever committed or acknowledged, once and in order.
    pub fn check_survival(&mut self, cluster: &Cluster, history: &History) {
        self.compared.clear();
        self.check_agreement(cluster);
        let mut visible = BTreeMap::new();
        for (topic, node) in TOPICS
            .into_iter()
            .flat_map(|topic| cluster.partition(topic).replicas.into_iter().map(move |node| (topic, node)))
        {
            let log = committed(cluster.view(node.0).unwrap().replica(topic, 0).unwrap(), Offset(0));
            for (offset, stored) in
                self.committed[topic].iter().filter(|(_, it)| topic != COMPACTED || it.key != FILLER)
            {
                assert_eq!(
                    log.get(offset),
                    Some(stored),
                    "{VERDICT}: node {node} has lost {topic} at {offset}"
                );
            }
            let acknowledged = history
                .acknowledged
                .iter()
                .filter(|it| it.0 == topic)
                .map(|(_, offset, value, _)| (*offset, value));
            let written = log
                .iter()
                .filter(|(_, it)| it.key.starts_with(topic))
                .map(|(offset, it)| (offset.0, &it.value));
            let (acknowledged, written): (Vec<_>, Vec<_>) = (acknowledged.collect(), written.collect());
            let difference = (0..=acknowledged.len())
                .map(|at| (acknowledged.get(at), written.get(at)))
                .find(|(a, b)| a != b);
            assert_eq!(
                difference, None,
                "{VERDICT}: node {node} does not hold {topic} as it was acknowledged"
            );
            visible.insert(topic, read_committed(&log));
        }
        assert_eq!(visible[TOPICS[0]], visible[TOPICS[1]], "{VERDICT}: a transaction is committed in part");
        assert_eq!(history.refused, []);
        for (value, outcome) in &history.transactions {
            let is_visible = visible[TOPICS[0]].contains(value);
            assert!(
                outcome.is_none_or(|committed| committed == is_visible),
                "{VERDICT}: {value} ended as {outcome:?}"
            );
        }
    }
}

/// There is one transactional producer.
fn read_committed(log: &BTreeMap<Offset, Stored>) -> BTreeSet<String> {
    let (mut open, mut visible) = (Vec::new(), BTreeSet::new());
    for stored in log.values().filter(|stored| stored.is_transactional) {
        match stored.marker {
            None => open.push(stored.value.clone()),
            Some(Outcome::Abort) => open.clear(),
            Some(Outcome::Commit) => open
                .drain(..)
                .for_each(|value| assert!(visible.insert(value), "{VERDICT}: a record is doubled")),
        }
    }
    visible
}
