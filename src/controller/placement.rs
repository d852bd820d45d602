//! Where new partitions go. Leaders take turns, and each partition's replicas are spread over racks.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::metadata::Image;
use crate::types::NodeId;

struct Candidate<'a> {
    node: NodeId,
    rack: Option<&'a str>,
    is_active: bool,
    replicas: usize,
}

/// `start` turns the order, so that topics of one partition do not all lead on the same broker. There must be
/// `factor` brokers, and one must be active. Those that are not are used only where they are needed.
pub(super) fn place(
    image: &Image,
    partitions: Range<usize>,
    factor: usize,
    start: usize,
) -> Vec<Vec<NodeId>> {
    let mut brokers = by_alternating_racks(image);
    let leaders: Vec<_> = (0..brokers.len()).filter(|place| brokers[*place].is_active).collect();
    let replicas_of = |index: usize| {
        let mut chosen = vec![leaders[(start + index) % leaders.len()]];
        // Each round has another follower first, so that a failed leader's partitions go to different brokers.
        let (count, from) =
            (brokers.len(), chosen[0] + 1 + index / leaders.len() % (brokers.len() - 1).max(1));
        while chosen.len() < factor {
            let free =
                (from..from + count).map(|place| place % count).filter(|place| !chosen.contains(place));
            let best = free.min_by_key(|place| {
                let in_rack =
                    chosen.iter().filter(|other| brokers[**other].rack == brokers[*place].rack).count();
                (!brokers[*place].is_active, in_rack, brokers[*place].replicas / factor.max(2))
            });
            chosen.push(best.expect("there are enough brokers"));
        }
        chosen.iter().for_each(|place| brokers[*place].replicas += 1);
        chosen.into_iter().map(|place| brokers[place].node).collect()
    };
    partitions.map(replicas_of).collect()
}

fn by_alternating_racks(image: &Image) -> Vec<Candidate<'_>> {
    let (mut seen, mut brokers) = (BTreeMap::<_, usize>::new(), Vec::new());
    for (node, broker) in &image.brokers {
        let rack = broker.process.rack.as_deref();
        let rank = seen.entry(rack).and_modify(|count| *count += 1).or_default();
        brokers.push((*rank, Candidate { node: *node, rack, is_active: broker.is_active(), replicas: 0 }));
    }
    brokers.sort_by_key(|(rank, broker)| (*rank, broker.rack));
    brokers.into_iter().map(|(_, broker)| broker).collect()
}
