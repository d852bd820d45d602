//! Replica placement for new partitions, the work of Kafka's `StripedReplicaPlacer`. The unfenced brokers
//! take turns as leader, and each partition's replicas are spread over the racks. The result depends only on
//! the arguments.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::metadata::MetadataImage;
use crate::types::NodeId;

/// A registered broker on which replicas may be placed.
struct Candidate<'a> {
    node: NodeId,
    rack: Option<&'a str>,
    is_unfenced: bool,
    /// How many replicas this placement has given the broker so far. Existing partitions do not count.
    replica_count: usize,
}

/// Returns the replicas of each partition in `partitions`, with the preferred leader first.
///
/// `start` rotates the order of the leaders, so that topics with one partition are not all led by the same
/// broker. At least `factor` brokers must be registered, and one must be unfenced. Fenced brokers are used
/// only where the unfenced ones are too few.
pub(super) fn place(
    image: &MetadataImage,
    partitions: Range<usize>,
    factor: usize,
    start: usize,
) -> Vec<Vec<NodeId>> {
    let mut brokers = by_alternating_racks(image);
    let leaders: Vec<_> = (0..brokers.len()).filter(|position| brokers[*position].is_unfenced).collect();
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
                (!brokers[*position].is_unfenced, in_rack, brokers[*position].replica_count / factor.max(2))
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
fn by_alternating_racks(image: &MetadataImage) -> Vec<Candidate<'_>> {
    let mut seen = BTreeMap::<_, usize>::new();
    let mut brokers = Vec::new();
    for (node, broker) in &image.brokers {
        let rack = broker.process.rack.as_deref();
        let rank = seen.entry(rack).and_modify(|count| *count += 1).or_default();
        brokers.push((
            *rank,
            Candidate { node: *node, rack, is_unfenced: broker.is_unfenced(), replica_count: 0 },
        ));
    }
    brokers.sort_by_key(|(rank, broker)| (*rank, broker.rack));
    brokers.into_iter().map(|(_, broker)| broker).collect()
}
