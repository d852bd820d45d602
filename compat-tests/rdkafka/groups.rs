//! Consumer groups share and rebalance partitions as members join, leave and crash, also across broker
//! restarts.

use std::io::Read;
use std::process::{Command, Stdio};

use super::*;

fn partitions(consumer: &BaseConsumer) -> BTreeSet<i32> {
    consumer.assignment().unwrap().elements().iter().map(|element| element.partition()).collect()
}

/// Polls until every member has `each` partitions, and no partition has two owners.
fn settle(members: &[&BaseConsumer], each: usize) {
    retry(|| {
        members.iter().for_each(|member| assert!(poll(member).is_none(), "no record is due"));
        let all: BTreeSet<_> = members.iter().flat_map(|member| partitions(member)).collect();
        (members.iter().all(|member| partitions(member).len() == each) && all.len() == each * members.len())
            .then_some(())
    });
}

/// Produces `numbers`, and checks that the members get each of them once between them.
fn share(server: &Server, members: &[&BaseConsumer], numbers: std::ops::Range<u32>) {
    server.produce(numbers.clone());
    let taken: Vec<_> =
        members.iter().flat_map(|member| take(member, numbers.len() / members.len())).collect();
    assert_eq!(sorted_numbers(&taken), numbers.collect::<Vec<_>>());
    members.iter().for_each(|member| commit(member));
}

fn with_empty_topic() -> Server {
    let server = Server::start(&[]);
    server.producer(&[]).client().fetch_metadata(Some(TOPIC), TIMEOUT).unwrap();
    server
}

#[test]
fn members_share_the_records_and_each_group_gets_them_all() {
    let mut server = with_empty_topic();
    let one = server.member("shared", &[]);
    let two = server.member("shared", &[]);
    let other = server.member("other", &[]);
    settle(&[&one, &two], 2);
    share(&server, &[&one, &two], 0..200);
    let before = [partitions(&one), partitions(&two)];

    server.restart(Signal::KILL);
    share(&server, &[&one, &two], 200..400);
    assert_eq!([partitions(&one), partitions(&two)], before);
    assert_eq!(sorted_numbers(&take(&other, 400)), (0..400).collect::<Vec<_>>());
}

#[test]
fn partitions_move_when_a_member_joins_and_leaves() {
    for strategy in ["range", "cooperative-sticky"] {
        let mut server = with_empty_topic();
        let settings = [("partition.assignment.strategy", strategy)];
        let first = server.member("group", &settings);
        share(&server, &[&first], 0..40);
        server.restart(Signal::TERM);

        let second = server.member("group", &settings);
        settle(&[&first, &second], 2);
        share(&server, &[&first, &second], 40..80);
        server.restart(Signal::KILL);

        // A successful commit shows that `first` has found the coordinator again, so that its LeaveGroup
        // request will arrive.
        share(&server, &[&first, &second], 80..120);
        drop(first);
        settle(&[&second], 4);
        share(&server, &[&second], 120..160);
    }
}

#[test]
fn a_restarted_static_member_gets_its_partitions_back() {
    let mut server = with_empty_topic();
    let [stays, restarts] =
        ["stays", "restarts"].map(|instance| server.member("group", &[("group.instance.id", instance)]));
    settle(&[&stays, &restarts], 2);
    let before = partitions(&restarts);
    drop(restarts);
    server.restart(Signal::KILL);
    // The other member is not polled, so no rebalance could finish.
    let restarts = server.member("group", &[("group.instance.id", "restarts")]);
    settle(&[&restarts], 2);
    assert_eq!(partitions(&restarts), before);
}

#[test]
fn partitions_move_when_a_member_crashes() {
    const ADDRESS: &str = "OTTLA_TEST_DOOMED_MEMBER";
    let settings = [("session.timeout.ms", "3000")];
    // The member to be killed is this same test, run again in a child process. The child exits when its
    // parent closes its standard input.
    if let Ok(address) = std::env::var(ADDRESS) {
        std::thread::spawn(|| std::process::exit(std::io::stdin().read(&mut [0]).map_or(1, |_| 0)));
        let doomed = member(&address, "group", &settings);
        loop {
            poll(&doomed);
        }
    }
    let mut server = with_empty_topic();
    let survivor = server.member("group", &settings);
    share(&server, &[&survivor], 0..40);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "groups::partitions_move_when_a_member_crashes"]).env(ADDRESS, &server.address);
    let mut doomed = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    settle(&[&survivor], 2);

    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    server.restart(Signal::KILL);
    settle(&[&survivor], 4);
    share(&server, &[&survivor], 40..80);
}
