//! Measures one node with a given number of partitions, connections, groups or gigabytes of log.

use std::time::Duration;

use kafka_protocol::messages::FindCoordinatorRequest;

use crate::figures::Figures;
use crate::support::batches::{Batches, Codec};
use crate::support::broker::{Cluster, Program};
use crate::support::group::Member;
use crate::support::link::Link;
use crate::support::load::{Producers, Writers};
use crate::support::reader::verify;
use crate::support::topic::Topic;
use crate::support::wire::text;
use crate::support::{figure, wait_until};
use crate::{PERIOD, await_checkpoints};

pub const FIRST_WRITE: &str = "Write a first record to each, ms";
pub const STOP: &str = "Stop, ms";
const OPEN_FILES: u32 = 1024;
/// Long enough to include two runs of the periodic tasks.
const IDLE_TIME: Duration = PERIOD.saturating_mul(2);
const ONE_PRODUCER: Producers = Producers { count: 1, in_flight: 5, batches_per_request: 100 };

/// Measures a stop, and then a start with none of the topic in the page cache.
fn restart(figures: &mut Figures, broker: &mut Cluster, topic: &Topic) {
    figures.time(STOP, || broker.stop());
    topic.evict(broker);
    figures.time("Start until all is served, ms", || {
        broker.start();
        wait_until("the topic is served", || topic.is_served());
    });
    figures.add("Memory after the restart, MB", broker.resident_megabytes());
}

pub fn partitions(ottla: Program<'_>, count: usize) -> Figures {
    let mut broker = Cluster::single(ottla, Some(OPEN_FILES));
    let batches = Batches::new(1024, 0, Codec::None);
    let mut figures = Figures::default();
    let topic = figures.time("Create, ms", || Topic::create(&broker, &batches, count as i32, &[]));
    for label in [FIRST_WRITE, "Write another to each, ms"] {
        figures.time(label, || Writers::connect(&topic, ONE_PRODUCER).produce(count / 100));
    }
    figures.time("Read all, ms", || verify(&topic));
    figures.add("Peak memory, MB", broker.take_peak_megabytes());
    restart(&mut figures, &mut broker, &topic);
    verify(&topic);
    figures
}

pub fn idle(ottla: Program<'_>) {
    let broker = Cluster::single(ottla, Some(OPEN_FILES));
    let topic = Topic::create(&broker, &Batches::new(1024, 0, Codec::None), 10_000, &[]);
    Writers::connect(&topic, ONE_PRODUCER).produce(100);
    verify(&topic);
    await_checkpoints(&broker, PERIOD);
    let before = broker.cpu_seconds();
    std::thread::sleep(IDLE_TIME);
    let share = figure((broker.cpu_seconds() - before) / IDLE_TIME.as_secs_f64() * 100.0);
    println!(
        "\n10,000 idle partitions take {share}% of a core and {} MB",
        figure(broker.resident_megabytes())
    );
}

pub fn connections(ottla: Program<'_>, count: usize) -> Figures {
    let broker = Cluster::single(ottla, None);
    let mut figures = Figures::default();
    let topic = Topic::create(&broker, &Batches::new(100, 0, Codec::None), 1, &[]);
    let mut writers = figures.time("Connect and write a record on each, ms", || {
        let mut writers = Writers::connect(&topic, Producers { count, in_flight: 1, batches_per_request: 1 });
        writers.produce(1);
        writers
    });
    figures.time("Write 100 more on each, ms", || writers.produce(100));
    figures.add("Peak memory, MB", broker.take_peak_megabytes());
    verify(&topic);
    figures
}

pub fn groups(ottla: Program<'_>, count: usize) -> Figures {
    let mut broker = Cluster::single(ottla, None);
    let mut figures = Figures::default();
    let topic = Topic::create(&broker, &Batches::new(100, 0, Codec::None), 10, &[]);
    let mut link = Link::open(broker.address());
    // Create `__consumer_offsets` and the files of its partitions before anything is timed.
    wait_until("there is a coordinator", || {
        link.call(3, &FindCoordinatorRequest::default().with_key(text("first"))).error_code == 0
    });
    (0..200)
        .for_each(|number| Member::join(&mut link, &format!("first-{number}")).leave_and_delete(&mut link));
    let members: Vec<_> = figures.time("Join each, ms", || {
        (0..count).map(|number| Member::join(&mut link, &format!("group-{number}"))).collect()
    });
    let commit_all = |link: &mut Link, offset| {
        members.iter().for_each(|member| member.commit(link, &topic, 0..10, offset))
    };
    figures.time("Commit 10 partitions 20 times in each, ms", || {
        (0..20).for_each(|offset| commit_all(&mut link, offset))
    });
    figures.add("Peak memory, MB", broker.take_peak_megabytes());
    broker.stop();
    figures.time("Start and read each group's offsets, ms", || {
        broker.start();
        let mut link = Link::open(broker.address());
        members.iter().for_each(|member| assert_eq!(member.committed(&mut link), [19; 10]));
    });
    figures
}

pub fn log(ottla: Program<'_>, gigabytes: usize) -> Figures {
    let mut broker = Cluster::single(ottla, None);
    let mut figures = Figures::default();
    let topic = Topic::create(&broker, &Batches::new(1024, 16 << 10, Codec::None), 4, &[]);
    let producers = Producers { count: 4, in_flight: 5, batches_per_request: 4 };
    let requests = (gigabytes as f64 / topic.batches.gigabytes(16)).ceil() as usize;
    figures.time("Write until all is on the disk, ms", || {
        Writers::connect(&topic, producers).produce(requests);
        rustix::fs::sync();
    });
    figures.add("Peak memory, MB", broker.take_peak_megabytes());
    restart(&mut figures, &mut broker, &topic);
    figures.time("Read all from the disk, ms", || verify(&topic));
    figures
}
