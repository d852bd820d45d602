//! Seeded groups of model clients on a network that loses, repeats and delays their messages, while
//! clients crash and the coordinator restarts. No partition ever has two owners, and once the faults
//! stop every partition has one.
//!
//! As a real client must, a model client stops working when its session may have ended.

use std::collections::BTreeMap;
use std::time::Instant;

use super::*;

const TICK: Duration = Duration::from_millis(500);
const TOPICS: [&str; 2] = ["a", "b"];
/// How long a client waits for a join or a sync before it asks again.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Debug, Clone)]
enum Message {
    Join(Join),
    Sync(Caller, Vec<(String, Bytes)>),
    Heartbeat(Caller),
    Beat(Heartbeat),
}

enum Answer {
    Join(Receiver<Joined>),
    Sync(Receiver<SyncResult>),
    Heartbeat(Result<(), ErrorCode>),
    Beat(Result<Beat, ErrorCode>),
}

struct Client {
    classic: bool,
    caller: Caller,
    owned: Partitions,
    /// The latest moment at which the coordinator is known to have renewed the session.
    renewed: Instant,
    /// The next classic request, if not a heartbeat.
    next: Option<Message>,
    waiting: Option<(Instant, Answer)>,
}

struct Simulation {
    bench: Bench,
    rng: fastrand::Rng,
    clients: Vec<Client>,
    /// Requests that will arrive once more, and whose answers no one reads.
    echoes: Vec<Message>,
    classic_share: f64,
}

impl Simulation {
    fn new_client(&mut self) -> Client {
        let classic = self.rng.f64() < self.classic_share;
        let member_id = if classic { String::new() } else { self.bench.ids.draw().to_string() };
        let next = Some(Message::Join(Join { expects_member_id: true, ..self.join("") }));
        Client {
            classic,
            caller: member(&member_id, 0),
            owned: Partitions::new(),
            renewed: self.bench.now.instant,
            next,
            waiting: None,
        }
    }

    /// A classic client rebalances eagerly: it owns nothing when it joins.
    fn join(&self, member_id: &str) -> Join {
        Join { protocols: vec![("range".into(), subscription(&TOPICS, &Vec::new()))], ..join(member_id) }
    }

    fn all_partitions(&self) -> Partitions {
        let topics = TOPICS.iter().map(|name| &self.bench.image.topics[*name]);
        topics.flat_map(|topic| (0..topic.partitions.len() as i32).map(|index| (topic.id, index))).collect()
    }

    fn deliver(&mut self, message: Message) -> Answer {
        match message {
            Message::Join(join) => Answer::Join(self.bench.join(join)),
            Message::Sync(caller, assignments) => Answer::Sync(self.bench.sync(caller, assignments)),
            Message::Heartbeat(caller) => Answer::Heartbeat(self.bench.heartbeat(&caller)),
            Message::Beat(heartbeat) => Answer::Beat(self.bench.beat(heartbeat)),
        }
    }

    fn send(&mut self, client: &mut Client, fault_rate: f64) {
        let message = match &client.next {
            _ if !client.classic => Message::Beat(full(
                &client.caller.member_id,
                client.caller.generation,
                &TOPICS,
                &client.owned,
            )),
            Some(message) => message.clone(),
            None => Message::Heartbeat(client.caller.clone()),
        };
        if self.rng.f64() < fault_rate {
            return;
        }
        // A report of what a member holds is true only until its next answer, so it is repeated at once.
        // The protocols rely on one connection's order for that. Others may come much later.
        let reports_holdings = matches!(message, Message::Beat(_) | Message::Join(_));
        if self.rng.f64() < fault_rate {
            if reports_holdings {
                drop(self.deliver(message.clone()))
            } else {
                self.echoes.push(message.clone())
            }
        }
        let answer = self.deliver(message);
        client.waiting = (self.rng.f64() >= fault_rate).then_some((self.bench.now.instant, answer));
    }

    fn receive(&mut self, client: &mut Client) {
        use tokio::sync::oneshot::error::TryRecvError::{Closed, Empty};

        let Some((sent, mut answer)) = client.waiting.take() else { return };
        let outcome = match &mut answer {
            Answer::Join(answer) => answer.try_recv().map(|joined| self.on_joined(client, joined)),
            Answer::Sync(answer) => {
                answer.try_recv().map(|synced| synced.map(|synced| self.on_synced(client, &synced)))
            }
            Answer::Heartbeat(result) => Ok(*result),
            Answer::Beat(result) => Ok(result.clone().map(|beat| {
                (client.caller.generation, client.owned) =
                    (beat.epoch, beat.assignment.expect("the request was full"));
            })),
        };
        match outcome {
            Ok(Ok(())) => client.renewed = sent,
            Ok(Err(code)) => {
                if code == UnknownMemberId && client.classic {
                    client.caller.member_id.clear();
                }
                self.start_over(client);
            }
            Err(Empty) if self.bench.now.instant < sent + PATIENCE => client.waiting = Some((sent, answer)),
            Err(Empty | Closed) => self.start_over(client),
        }
    }

    fn start_over(&self, client: &mut Client) {
        client.owned.clear();
        client.caller.generation = 0;
        client.next =
            Some(Message::Join(Join { expects_member_id: true, ..self.join(&client.caller.member_id) }));
    }

    fn on_joined(&self, client: &mut Client, joined: Joined) -> Result<(), ErrorCode> {
        if matches!(joined.error, None | Some(MemberIdRequired)) {
            client.caller = caller(&joined);
        }
        joined.error.map_or(Ok(()), Err)?;
        let assign = |(rank, (member_id, _, _)): (usize, &(String, _, _))| {
            let share = self.all_partitions().into_iter().skip(rank).step_by(joined.members.len()).collect();
            let named = by_topic(&share)
                .map(|(id, indexes)| (self.bench.image.topic_by_id(id).unwrap().name.to_string(), indexes));
            (member_id.clone(), embedded::write_assignment(1, &named.collect()))
        };
        client.next = Some(Message::Sync(
            client.caller.clone(),
            joined.members.iter().enumerate().map(assign).collect(),
        ));
        Ok(())
    }

    fn on_synced(&self, client: &mut Client, synced: &Synced) {
        let named = embedded::read_assignment(&synced.assignment).unwrap();
        client.owned = named
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(|index| (self.bench.topic(topic), *index)))
            .collect();
        client.next = None;
    }

    fn tick(&mut self, fault_rate: f64) -> BTreeMap<(TopicId, i32), usize> {
        self.bench.pass(TICK);
        let (mut clients, mut owners) = (std::mem::take(&mut self.clients), BTreeMap::new());
        self.rng.shuffle(&mut clients);
        for client in &mut clients {
            if self.bench.now.instant + TICK >= client.renewed + SESSION && !client.owned.is_empty() {
                client.waiting = None;
                self.start_over(client);
            }
            self.receive(client);
            if client.waiting.is_none() && self.rng.bool() {
                self.send(client, fault_rate);
                self.receive(client);
            }
        }
        for (index, client) in clients.iter().enumerate() {
            client.owned.iter().for_each(|partition| {
                assert_eq!(owners.insert(*partition, index), None, "two own {partition:?}")
            });
        }
        self.clients = clients;
        owners
    }

    fn disturb(&mut self) {
        match self.rng.u8(..100) {
            0..4 if self.clients.len() < 6 => {
                let client = self.new_client();
                self.clients.push(client);
            }
            4..6 if self.clients.len() > 1 => drop(self.clients.pop()),
            6..8 if self.clients.len() > 1 => {
                let leaver = self.clients.pop().unwrap().caller;
                self.bench.run(|shard, step| shard.leave(step, GROUP, &[leaver]));
            }
            8 => self.bench.restart(self.rng.bool()),
            // Only the coordinator's own assignor notices a topic grow.
            9 if self.classic_share == 0.0 => {
                self.bench.grow_topic("b", self.bench.image.topics["b"].partitions.len() + 1)
            }
            10..40 if !self.echoes.is_empty() => {
                let echo = self.echoes.swap_remove(self.rng.usize(..self.echoes.len()));
                self.deliver(echo);
            }
            _ => {}
        }
    }
}

fn simulate(classic_share: f64) {
    let seeds = std::env::var("OTTLA_TEST_SEEDS").map_or(60, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let bench = Bench::new(&[
            ("group.consumer.min.session.timeout.ms", "10000"),
            ("group.consumer.session.timeout.ms", "10000"),
            ("group.consumer.assignment.interval.ms", ["0", "2000"][rng.usize(..2)]),
            ("group.consumer.assignors", ["uniform", "range"][rng.usize(..2)]),
            ("group.initial.rebalance.delay.ms", ["0", "3000"][rng.usize(..2)]),
        ]);
        let fault_rate = rng.f64() * 0.4;
        let mut simulation =
            Simulation { bench, rng, clients: Vec::new(), echoes: Vec::new(), classic_share };
        simulation.clients = (0..3).map(|_| simulation.new_client()).collect();
        for _ in 0..400 {
            simulation.disturb();
            simulation.tick(fault_rate);
        }
        let owners = (0..400).map(|_| simulation.tick(0.0)).last().unwrap();
        assert_eq!(owners.into_keys().collect::<Partitions>(), simulation.all_partitions());
        assert_eq!(simulation.bench.state(), "Stable");
        assert!(
            simulation.clients.iter().all(|client| !client.owned.is_empty()) || simulation.clients.len() > 4
        );
    }
}

#[test]
fn classic_groups_never_share_a_partition_and_converge() {
    simulate(1.0);
}

#[test]
fn consumer_groups_never_share_a_partition_and_converge() {
    simulate(0.0);
}

#[test]
fn mixed_groups_never_share_a_partition_and_converge() {
    simulate(0.6);
}
