//! Gives ottla ten times the partitions, connections, groups and log, and prints how its costs grow.
//! `docs/performance.md` describes the method.

mod support;

use std::time::{Duration, Instant};

use clap::Parser;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use support::batches::{Batches, Codec};
use support::broker::{Cluster, Program};
use support::link::Link;
use support::load::{Producers, Writers, verify};
use support::topic::Topic;
use support::wire::text;
use support::{Options, cell, figure, spread, wait_until};

#[derive(Debug, Parser)]
struct Arguments {
    /// The parts to run. Default: all.
    parts: Vec<Part>,
    #[command(flatten)]
    options: Options,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Part {
    Partitions,
    Connections,
    Groups,
    Log,
    Idle,
}

const OPEN_FILES: u32 = 1024;
/// Long enough to include two runs of the periodic tasks that run once a minute.
const IDLE_TIME: Duration = Duration::from_secs(130);
const ONE_PRODUCER: Producers = Producers { count: 1, in_flight: 5, batches_per_request: 100 };

/// The label and the value of each measurement.
type Figures = Vec<(&'static str, f64)>;

fn main() {
    rustix::process::setrlimit(rustix::process::Resource::Nofile, all_files()).unwrap();
    let Arguments { parts, options } = Arguments::parse();
    let ottla = Program::Ottla(&options.ottla);
    let wants = |part| parts.is_empty() || parts.contains(&part);
    let all: [(_, _, _, &dyn Fn(usize) -> Figures); _] = [
        (Part::Partitions, 1000, "partitions", &|count| partitions(ottla, count)),
        (Part::Connections, 500, "connections", &|count| connections(ottla, count)),
        (Part::Groups, 100, "groups", &|count| groups(ottla, count)),
        (Part::Log, 1, "GB of log", &|count| log(ottla, count)),
    ];
    println!("| | Small | Ten times that | Growth |\n|---|---|---|---|");
    for (_, small, noun, measure) in all.iter().filter(|(part, ..)| wants(*part)) {
        let rounds: Vec<_> = (0..options.rounds).map(|_| [measure(*small), measure(small * 10)]).collect();
        println!("| **{small} to {} {noun}** | | | |", small * 10);
        for (row, (label, _)) in rounds[0][0].iter().enumerate() {
            let [small, large] =
                [0, 1].map(|size| rounds.iter().map(|round| round[size][row].1).collect::<Vec<_>>());
            println!(
                "| {label} | {} | {} | {} |",
                cell(&small),
                cell(&large),
                figure(spread(&large)[0] / spread(&small)[0])
            );
        }
    }
    if wants(Part::Idle) {
        idle(ottla);
    }
}

fn all_files() -> rustix::process::Rlimit {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    rustix::process::Rlimit { current: limit.maximum, ..limit }
}

fn timed<T>(figures: &mut Figures, label: &'static str, work: impl FnOnce() -> T) -> T {
    let began = Instant::now();
    let value = work();
    figures.push((label, began.elapsed().as_secs_f64() * 1e3));
    value
}

/// Measures a stop, and then a start with none of the topic in the page cache.
fn restart(figures: &mut Figures, broker: &mut Cluster, topic: &Topic) {
    timed(figures, "Stop, ms", || broker.stop());
    topic.evict(broker);
    timed(figures, "Start until all is served, ms", || {
        broker.start();
        wait_until("the topic is served", || topic.is_served());
    });
    figures.push(("Memory after the restart, MB", broker.resident_megabytes()));
}

fn partitions(ottla: Program<'_>, count: usize) -> Figures {
    let mut broker = Cluster::single(ottla, Some(OPEN_FILES));
    let batches = Batches::new(1024, 0, Codec::None);
    let mut figures = Figures::new();
    let topic = timed(&mut figures, "Create, ms", || Topic::create(&broker, &batches, count as i32, &[]));
    for label in ["Write a first record to each, ms", "Write another to each, ms"] {
        timed(&mut figures, label, || Writers::connect(&topic, ONE_PRODUCER).produce(count / 100));
    }
    timed(&mut figures, "Read all, ms", || verify(&topic));
    figures.push(("Peak memory, MB", broker.take_peak_megabytes()));
    restart(&mut figures, &mut broker, &topic);
    verify(&topic);
    figures
}

fn idle(ottla: Program<'_>) {
    let broker = Cluster::single(ottla, Some(OPEN_FILES));
    let topic = Topic::create(&broker, &Batches::new(1024, 0, Codec::None), 10_000, &[]);
    Writers::connect(&topic, ONE_PRODUCER).produce(100);
    verify(&topic);
    let dirs = broker.partition_dirs(&topic.name);
    // Wait for each partition's first checkpoint, which is a cost of the write and not of being idle.
    wait_until("all is checkpointed", || {
        dirs.iter().all(|it| it.join("00000000000000000001.snapshot").exists())
    });
    let before = broker.cpu_seconds();
    std::thread::sleep(IDLE_TIME);
    let share = figure((broker.cpu_seconds() - before) / IDLE_TIME.as_secs_f64() * 100.0);
    println!(
        "\n10,000 idle partitions take {share}% of a core and {} MB",
        figure(broker.resident_megabytes())
    );
}

fn connections(ottla: Program<'_>, count: usize) -> Figures {
    let broker = Cluster::single(ottla, None);
    let mut figures = Figures::new();
    let topic = Topic::create(&broker, &Batches::new(100, 0, Codec::None), 1, &[]);
    let mut writers = timed(&mut figures, "Connect and write a record on each, ms", || {
        let mut writers = Writers::connect(&topic, Producers { count, in_flight: 1, batches_per_request: 1 });
        writers.produce(1);
        writers
    });
    timed(&mut figures, "Write 100 more on each, ms", || writers.produce(100));
    figures.push(("Peak memory, MB", broker.take_peak_megabytes()));
    verify(&topic);
    figures
}

fn groups(ottla: Program<'_>, count: usize) -> Figures {
    let mut broker = Cluster::single(ottla, None);
    let mut figures = Figures::new();
    let topic = Topic::create(&broker, &Batches::new(100, 0, Codec::None), 10, &[]);
    let mut link = Link::open(broker.address());
    // Create `__consumer_offsets` and the files of its partitions before anything is timed.
    wait_until("there is a coordinator", || {
        link.call(3, &FindCoordinatorRequest::default().with_key(text("first"))).error_code == 0
    });
    (0..200)
        .for_each(|number| Member::join(&mut link, &format!("first-{number}")).leave_and_delete(&mut link));
    let members: Vec<_> = timed(&mut figures, "Join each, ms", || {
        (0..count).map(|number| Member::join(&mut link, &format!("group-{number}"))).collect()
    });
    let commit_all =
        |link: &mut Link, offset| members.iter().for_each(|member| member.commit(link, &topic, offset));
    timed(&mut figures, "Commit 10 partitions 20 times in each, ms", || {
        (0..20).for_each(|offset| commit_all(&mut link, offset))
    });
    figures.push(("Peak memory, MB", broker.take_peak_megabytes()));
    broker.stop();
    timed(&mut figures, "Start and read each group's offsets, ms", || {
        broker.start();
        let mut link = Link::open(broker.address());
        members.iter().for_each(|member| assert_eq!(member.committed(&mut link), [19; 10]));
    });
    figures
}

fn log(ottla: Program<'_>, gigabytes: usize) -> Figures {
    let mut broker = Cluster::single(ottla, None);
    let mut figures = Figures::new();
    let topic = Topic::create(&broker, &Batches::new(1024, 16 << 10, Codec::None), 4, &[]);
    let producers = Producers { count: 4, in_flight: 5, batches_per_request: 4 };
    let requests = (gigabytes as f64 / topic.batches.gigabytes(16)).ceil() as usize;
    timed(&mut figures, "Write until all is on the disk, ms", || {
        Writers::connect(&topic, producers).produce(requests);
        rustix::fs::sync();
    });
    figures.push(("Peak memory, MB", broker.take_peak_megabytes()));
    restart(&mut figures, &mut broker, &topic);
    timed(&mut figures, "Read all from the disk, ms", || verify(&topic));
    figures
}

/// The only member of a classic group.
struct Member {
    group: GroupId,
    joined: JoinGroupResponse,
}

impl Member {
    fn join(link: &mut Link, group: &str) -> Self {
        let group: GroupId = text(group);
        let request = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms(300_000)
            .with_rebalance_timeout_ms(300_000)
            .with_protocol_type(text("benchmark"))
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name(text("any"))]);
        let joined = link.call(3, &request);
        let assignment = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
        let request = SyncGroupRequest::default()
            .with_group_id(group.clone())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id.clone())
            .with_assignments(vec![assignment]);
        assert_eq!((joined.error_code, link.call(3, &request).error_code), (0, 0));
        Self { group, joined }
    }

    fn leave_and_delete(self, link: &mut Link) {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_member_id(self.joined.member_id);
        assert_eq!(link.call(2, &request).error_code, 0);
        assert_eq!(
            link.call(2, &DeleteGroupsRequest::default().with_groups_names(vec![self.group])).results[0]
                .error_code,
            0
        );
    }

    fn committed(&self, link: &mut Link) -> Vec<i64> {
        let response =
            link.call(7, &OffsetFetchRequest::default().with_group_id(self.group.clone()).with_topics(None));
        response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.committed_offset).collect()
    }

    fn commit(&self, link: &mut Link, topic: &Topic, offset: i64) {
        let partition = |index: &i32| {
            OffsetCommitRequestPartition::default().with_partition_index(*index).with_committed_offset(offset)
        };
        let offsets = OffsetCommitRequestTopic::default()
            .with_name(text(&topic.name))
            .with_partitions(topic.leaders[0].1.iter().map(partition).collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.joined.generation_id)
            .with_member_id(self.joined.member_id.clone())
            .with_topics(vec![offsets]);
        assert!(link.call(8, &request).topics[0].partitions.iter().all(|it| it.error_code == 0));
    }
}
