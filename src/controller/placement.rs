//! Replica placement for new partitions, the work of Kafka's `StripedReplicaPlacer`. The unfenced brokers
//! take turns as leader, and each partition's replicas are spread over the racks. The result depends only on
//! the arguments.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::config::TopologyConfig;
use crate::metadata::MetadataImage;
use crate::types::NodeId;

/// How fit a broker is to take a new replica, best first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Readiness {
    Ready,
    Drained,
    /// The broker runs, but is being removed. The controller will have to move the replica again.
    Leaving,
    Fenced,
}

/// A registered broker on which replicas may be placed.
struct Candidate<'a> {
    node: NodeId,
    rack: Option<&'a str>,
    readiness: Readiness,
    /// How many replicas this placement has given the broker so far. Existing partitions do not count.
    replica_count: usize,
}

/// Returns the replicas of each partition in `partitions`, with the preferred leader first.
///
/// `start` rotates the order of the leaders, so that topics with one partition are not all led by the same
/// broker. At least `factor` brokers must be registered and not cordoned, and one must be unfenced. Drained and fenced
/// brokers are used only where the others are too few.
pub(super) fn place(
    image: &MetadataImage,
    topology: &TopologyConfig,
    partitions: Range<usize>,
    factor: usize,
    start: usize,
    is_cordoned: impl Fn(NodeId) -> bool,
) -> Vec<Vec<NodeId>> {
    let mut brokers = by_alternating_racks(image, topology);
    brokers.retain(|broker| !is_cordoned(broker.node));
    let best = brokers.iter().map(|broker| broker.readiness).min();
    let leaders: Vec<_> =
        (0..brokers.len()).filter(|position| Some(brokers[*position].readiness) == best).collect();
    let replicas_of = |index: usize| {
        let mut chosen = vec![leaders[(start + index) % leaders.len()]];
        let count = brokers.len();
        // Each round of leaders starts its search for followers at another broker, so that a failed leader's
        // partitions fail over to different brokers.
        let from = chosen[0] + 1 + index / leaders.len() % (count - 1).max(1);
        while chosen.len() < factor {
            let free = (from..from + count)
                .map(|position| position % count)
                .filter(|position| !chosen.contains(position));
            let best = free.min_by_key(|position| {
                let in_rack =
                    chosen.iter().filter(|other| brokers[**other].rack == brokers[*position].rack).count();
                (brokers[*position].readiness, in_rack, brokers[*position].replica_count / factor.max(2))
            });
            chosen.push(best.expect("there are enough brokers"));
        }
        chosen.iter().for_each(|position| brokers[*position].replica_count += 1);
        chosen.into_iter().map(|position| brokers[position].node).collect()
    };
    partitions.map(replicas_of).collect()
}

/// Orders the brokers so that racks alternate: the first broker of each rack, then the second of each, and so
/// on.
fn by_alternating_racks<'a>(image: &'a MetadataImage, topology: &TopologyConfig) -> Vec<Candidate<'a>> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut brokers = Vec::new();
    for (node, broker) in &image.brokers {
        let rack = broker.process.rack.as_deref();
        let rank = seen.entry(rack).and_modify(|count| *count += 1).or_default();
        let readiness = match broker.is_unfenced() {
            false => Readiness::Fenced,
            true if topology.removing.contains(node) => Readiness::Leaving,
            true if topology.drained.contains(node) => Readiness::Drained,
            true => Readiness::Ready,
        };
        brokers.push((*rank, Candidate { node: *node, rack, readiness, replica_count: 0 }));
    }
    brokers.sort_by_key(|(rank, broker)| (*rank, broker.rack));
    brokers.into_iter().map(|(_, broker)| broker).collect()
}
