//! Works out how far moves have come, how long they will take, and why one cannot go on. It reads only
//! layouts and the times that it is given.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::layout::{Layout, Partition};
use crate::cli::output::count_with_noun;
use crate::cli::units::format_bytes;
use crate::client::PartitionKey;

/// How long a broker's metadata may lag behind the controller's, before a difference between them counts.
pub const METADATA_LAG: Duration = Duration::from_secs(5);
/// The time left is estimated from the progress in this much time.
const RATE_WINDOW: Duration = Duration::from_secs(30);

/// The replicas that each partition is to end with.
pub type Targets = BTreeMap<PartitionKey, Vec<i32>>;

/// How far one move in progress has come.
#[derive(Debug, PartialEq, Eq)]
pub struct MoveStatus {
    /// The size of the leader's log, times the number of replicas that are being added. It is 0 if that size
    /// is unknown.
    pub bytes: u64,
    pub bytes_left: u64,
    /// Why the move cannot end as things are, with the remedy.
    pub obstacle: Option<String>,
}

impl MoveStatus {
    pub fn of(layout: &Layout, partition: &Partition) -> Self {
        let size = partition.leader_bytes().unwrap_or(0);
        let added = partition.added_by(partition.target());
        let copying: Vec<_> = added.iter().copied().filter(|id| !partition.isr.contains(id)).collect();
        let left = copying.iter().map(|id| size.saturating_sub(partition.bytes_on(*id).unwrap_or(0)));
        Self {
            bytes: size * added.len() as u64,
            bytes_left: left.sum(),
            obstacle: obstacle(layout, partition, &copying),
        }
    }
}

/// `copying` are the added replicas that are not in sync yet.
fn obstacle(layout: &Layout, partition: &Partition, copying: &[i32]) -> Option<String> {
    if partition.leader.is_none() {
        return Some(
            "it has no leader to copy from; start a broker that has its records, or give them up with \
             `ottla cluster elect --unclean`"
                .into(),
        );
    }
    // Once every new replica is in sync, a move waits only for a replica that it keeps.
    let awaited = if copying.is_empty() { partition.target() } else { copying };
    if let Some(id) = awaited.iter().find(|id| !partition.isr.contains(id) && !layout.is_up(**id)) {
        return Some(format!("broker {id} is down; start it, or use `ottla cluster moves --cancel`"));
    }
    let failed = awaited.iter().find(|id| partition.offline.contains(id))?;
    Some(format!("its replica on broker {failed} is offline; see that broker's log"))
}

#[derive(Debug)]
struct PendingMove {
    target: Vec<i32>,
    bytes: u64,
    bytes_left: u64,
    /// Since when the partition has been neither moving nor at its target.
    astray_since: Option<Instant>,
}

/// Follows a set of moves until each has reached its target, has been cancelled, or has lost its topic.
#[derive(Debug)]
pub struct MoveTracker {
    total: usize,
    pending: BTreeMap<PartitionKey, PendingMove>,
    finished_bytes: u64,
    /// The bytes left at recent moments, the oldest first.
    samples: VecDeque<(Instant, u64)>,
    /// The moves that were cancelled, or replaced by a move to other brokers.
    pub cancelled: Vec<PartitionKey>,
}

impl MoveTracker {
    pub fn new(targets: &Targets) -> Self {
        let pending = targets.iter().map(|(key, target)| {
            (key.clone(), PendingMove { target: target.clone(), bytes: 0, bytes_left: 0, astray_since: None })
        });
        Self {
            total: targets.len(),
            pending: pending.collect(),
            finished_bytes: 0,
            samples: VecDeque::new(),
            cancelled: Vec::new(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.pending.is_empty()
    }

    /// The topics that the next layout must have.
    pub fn topics(&self) -> Vec<&str> {
        let mut topics: Vec<_> = self.pending.keys().map(|(topic, _)| topic.as_str()).collect();
        topics.dedup();
        topics
    }

    /// Takes in a layout whose moving partitions have been measured. Returns what holds the moves up, if
    /// anything does.
    pub fn observe(&mut self, layout: &Layout, now: Instant) -> Option<String> {
        let mut obstacles: Vec<(&Partition, String)> = Vec::new();
        self.pending.retain(|key, pending| {
            let partition = layout.partition(key);
            if let Some(partition) = partition.filter(|it| it.moving_to.is_some()) {
                let status = MoveStatus::of(layout, partition);
                pending.astray_since = None;
                // Without the leader's size, the last known figures are the best.
                if partition.leader_bytes().is_some() {
                    pending.bytes = status.bytes;
                    pending.bytes_left = status.bytes_left;
                }
                obstacles.extend(status.obstacle.map(|why| (partition, why)));
                return true;
            }
            if partition.is_some_and(|it| has_same_brokers(&it.replicas, &pending.target)) {
                self.finished_bytes += pending.bytes;
                return false;
            }
            let has_ended = now - *pending.astray_since.get_or_insert(now) >= METADATA_LAG;
            if has_ended && partition.is_some() {
                self.cancelled.push(key.clone());
            }
            !has_ended
        });
        let bytes_left = self.bytes_left();
        self.samples.push_back((now, bytes_left));
        while self.samples.get(1).is_some_and(|(at, _)| now - *at >= RATE_WINDOW) {
            self.samples.pop_front();
        }
        match obstacles.first() {
            Some((partition, why)) => {
                let count = count_with_noun(obstacles.len(), "move");
                Some(format!("{count} cannot go on. The first is {partition}: {why}."))
            }
            None => self.is_stalled().then(|| {
                "The bytes left are not falling. If the moves are throttled below the rate at which their \
                 partitions are written, raise the limit with `ottla cluster moves --throttle RATE`."
                    .into()
            }),
        }
    }

    fn bytes_left(&self) -> u64 {
        self.pending.values().map(|it| it.bytes_left).sum()
    }

    /// By how much the bytes left have fallen lately, and in what time. New records count against the fall.
    fn recent_gain(&self) -> Option<(u64, Duration)> {
        let (began, left_then) = self.samples.front()?;
        let (ended, left_now) = self.samples.back()?;
        Some((left_then.saturating_sub(*left_now), *ended - *began))
    }

    fn is_stalled(&self) -> bool {
        self.bytes_left() > 0
            && self.recent_gain().is_some_and(|(gain, time)| gain == 0 && time >= RATE_WINDOW)
    }

    /// One line with the moves, the bytes and the time left.
    pub fn summary(&self) -> String {
        let left = self.bytes_left();
        let bytes = self.finished_bytes + self.pending.values().map(|it| it.bytes).sum::<u64>();
        let mut text = format!(
            "{} of {} done, {} of {} copied",
            self.total - self.pending.len() - self.cancelled.len(),
            count_with_noun(self.total, "move"),
            format_bytes(bytes - left),
            format_bytes(bytes)
        );
        if let Some((gain, time)) = self.recent_gain().filter(|(gain, _)| *gain > 0 && left > 0) {
            let seconds = (left as f64 / gain as f64 * time.as_secs_f64()).ceil() as u64;
            let rounded = if seconds > 600 { seconds - seconds % 60 } else { seconds };
            text += &format!(", about {} left", humantime::format_duration(Duration::from_secs(rounded)));
        }
        text
    }
}

fn has_same_brokers(replicas: &[i32], target: &[i32]) -> bool {
    replicas.len() == target.len() && target.iter().all(|id| replicas.contains(id))
}
