//! Measures how many transactions and offset commits a cluster with default settings completes in a second.
//! Each client has a thread, and starts its next operation as soon as the last one is acknowledged.

use std::time::{Duration, Instant};

use crate::contest::Contest;
use crate::report::Row;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::Cluster;
use crate::support::group::{Member, group_coordinator};
use crate::support::link::Link;
use crate::support::on_threads;
use crate::support::reader::verify_committed;
use crate::support::topic::Topic;
use crate::transactions::TransactionalProducer;

const CLIENTS: usize = 32;
const PARTITIONS: i32 = 12;
/// How many partitions a consumer commits an offset for.
const ASSIGNED_PARTITIONS: i32 = 4;

pub fn transactions(contest: &Contest<'_>) {
    measure(contest, "Transactions", |cluster, topic, clients, time| {
        let mut producers = on_threads(0..clients, |number| {
            let mut producer = TransactionalProducer::init(cluster, topic, number);
            // Write to every partition once before measuring, because that creates its files.
            (0..PARTITIONS).for_each(|_| producer.transact());
            producer
        });
        let rate = per_second(&mut producers, time, TransactionalProducer::transact);
        verify_committed(topic);
        rate
    });
}

pub fn offset_commits(contest: &Contest<'_>) {
    measure(contest, "Offset commits", |cluster, topic, clients, time| {
        let mut consumers = on_threads(0..clients, |number| Consumer::join(cluster, number));
        let rate = per_second(&mut consumers, time, |consumer| consumer.commit(topic));
        on_threads(consumers, Consumer::verify_and_leave);
        rate
    });
}

/// Measures with many clients and then with one. `rate` gets a new topic, the number of clients and the time.
fn measure(contest: &Contest<'_>, name: &str, rate: impl Fn(&Cluster, &Topic, usize, Duration) -> f64) {
    let batches = Batches::new(100, 0, Codec::None);
    let nodes = if contest.brokers[0].nodes.len() == 1 { "one node" } else { "three nodes" };
    let run = |cluster: &Cluster, clients: usize, time: Duration| {
        let topic = Topic::create(cluster, &batches, PARTITIONS, &[]);
        let value = rate(cluster, &topic, clients, time);
        topic.delete(cluster);
        [value]
    };
    let many = Row::rate(format!("{name}, {nodes}, {CLIENTS} clients"), "1/s", 3.0);
    contest.warm_up_and_measure([many], |cluster| run(cluster, CLIENTS, contest.time(3)), || None);
    // One client runs the same code, which is warm by now. It waits for a sync in ottla or for a timer in
    // Kafka.
    let one = [Row::rate(format!("{name}, {nodes}, 1 client"), "1/s", None).uncharted()];
    if contest.wants(&one) {
        contest.measure(one, |cluster| run(cluster, 1, contest.time(3) / 2), || None);
    }
}

/// Repeats `operation` on every client for `time`, and returns how many ended within each second of it.
fn per_second<T: Send>(clients: &mut [T], time: Duration, operation: impl Fn(&mut T) + Sync) -> f64 {
    let began = Instant::now();
    let counts = on_threads(clients.iter_mut(), |client| {
        let mut count = 0_u32;
        loop {
            operation(client);
            if began.elapsed() > time {
                return count;
            }
            count += 1;
        }
    });
    f64::from(counts.iter().sum::<u32>()) / time.as_secs_f64()
}

/// The only member of a group of its own.
struct Consumer {
    coordinator: Link,
    member: Member,
    offset: i64,
}

impl Consumer {
    fn join(cluster: &Cluster, number: usize) -> Self {
        let group = format!("group-{number}");
        let mut coordinator = group_coordinator(cluster, &group);
        let member = Member::join(&mut coordinator, &group);
        Self { coordinator, member, offset: 0 }
    }

    fn commit(&mut self, topic: &Topic) {
        self.offset += 1;
        self.member.commit(&mut self.coordinator, topic, 0..ASSIGNED_PARTITIONS, self.offset);
    }

    fn verify_and_leave(mut self) {
        assert_eq!(self.member.committed(&mut self.coordinator), [self.offset; ASSIGNED_PARTITIONS as usize]);
        self.member.leave_and_delete(&mut self.coordinator);
    }
}
