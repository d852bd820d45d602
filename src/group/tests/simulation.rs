//! Seeded groups of model clients on a network that loses, repeats and delays their messages, while clients
//! crash and the coordinator restarts. No partition ever has two owners, and once the faults stop every
//! partition has one. After every step, the fixture also checks that loading the log gives the live state.
//!
//! As a real client must, a model client stops consuming when its session may have expired.

use std::collections::BTreeMap;
use std::time::Instant;

use super::*;

const TICK: Duration = Duration::from_millis(500);
const TOPICS: [&str; 2] = ["a", "b"];
/// How long a client waits for a JoinGroup or SyncGroup response before it joins again.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Debug, Clone)]
enum ModelRequest {
    Join(JoinGroupParams),
    Sync(MemberIdentity, Vec<(String, Bytes)>),
    Heartbeat(MemberIdentity),
    ConsumerHeartbeat(ConsumerHeartbeatParams),
}

enum ModelResponse {
    Join(Receiver<JoinGroupResult>),
    Sync(Receiver<SyncGroupResult>),
    Heartbeat(Result<(), ErrorCode>),
    ConsumerHeartbeat(Result<ConsumerHeartbeatResult, ErrorCode>),
}

struct ModelClient {
    classic: bool,
    caller: MemberIdentity,
    owned: PartitionSet,
    /// Under the consumer protocol, the latest assignment that the client has received.
    assigned: PartitionSet,
    /// Under the consumer protocol, the owned partitions that the coordinator is known to have heard of.
    reported: Option<PartitionSet>,
    /// The latest moment at which the coordinator is known to have renewed the session.
    renewed: Instant,
    /// The next classic request, if not a heartbeat.
    next: Option<ModelRequest>,
    waiting: Option<(Instant, ModelResponse)>,
}

struct GroupSimulation {
    fixture: GroupFixture,
    rng: fastrand::Rng,
    clients: Vec<ModelClient>,
    /// Duplicates of requests that are still to arrive. No client reads their responses.
    duplicates: Vec<ModelRequest>,
    classic_share: f64,
}

impl GroupSimulation {
    fn new_client(&mut self) -> ModelClient {
        let classic = self.rng.f64() < self.classic_share;
        let member_id = if classic { String::new() } else { self.fixture.ids.next_id().to_string() };
        // A static client may be the successor of one that crashed.
        let instance_id = Some(format!("instance {}", self.rng.u8(..3))).filter(|_| self.rng.bool());
        let instance_id = instance_id
            .filter(|id| self.clients.iter().all(|client| client.caller.instance_id.as_ref() != Some(id)));
        let mut client = ModelClient {
            classic,
            caller: MemberIdentity { member_id, instance_id, generation_or_epoch: 0 },
            owned: PartitionSet::new(),
            assigned: PartitionSet::new(),
            reported: None,
            renewed: self.fixture.now.instant,
            next: None,
            waiting: None,
        };
        self.start_over(&mut client);
        client
    }

    /// A classic client rebalances eagerly: it owns nothing when it joins.
    fn join(&self, member_id: &str) -> JoinGroupParams {
        JoinGroupParams {
            protocols: vec![("range".into(), subscription(&TOPICS, &Vec::new()))],
            ..join(member_id)
        }
    }

    fn all_partitions(&self) -> PartitionSet {
        let topics = TOPICS.iter().map(|name| &self.fixture.image.topics[*name]);
        topics.flat_map(|topic| (0..topic.partitions.len() as i32).map(|index| (topic.id, index))).collect()
    }

    fn deliver(&mut self, message: ModelRequest) -> ModelResponse {
        match message {
            ModelRequest::Join(join) => ModelResponse::Join(self.fixture.join(join)),
            ModelRequest::Sync(caller, assignments) => {
                ModelResponse::Sync(self.fixture.sync(caller, assignments))
            }
            ModelRequest::Heartbeat(caller) => ModelResponse::Heartbeat(self.fixture.heartbeat(&caller)),
            ModelRequest::ConsumerHeartbeat(heartbeat) => {
                ModelResponse::ConsumerHeartbeat(self.fixture.consumer_heartbeat(heartbeat))
            }
        }
    }

    fn send(&mut self, client: &mut ModelClient, fault_rate: f64) {
        let message = match &client.next {
            _ if !client.classic => {
                let whole = ConsumerHeartbeatParams {
                    member: client.caller.clone(),
                    ..full_heartbeat("", 0, &TOPICS, &client.owned)
                };
                // Until this heartbeat gets its response, the client cannot know what the coordinator has
                // heard.
                ModelRequest::ConsumerHeartbeat(match client.reported.take() {
                    None => whole,
                    Some(heard) => ConsumerHeartbeatParams {
                        rebalance_timeout: None,
                        topics: None,
                        owned_partitions: whole.owned_partitions.filter(|owned| *owned != heard),
                        ..whole
                    },
                })
            }
            Some(message) => message.clone(),
            None => ModelRequest::Heartbeat(client.caller.clone()),
        };
        if self.rng.f64() < fault_rate {
            return;
        }
        if self.rng.f64() < fault_rate {
            match message {
                // A report of a member's partitions is true only until its next response, and a changed
                // assignment is sent only once. So these requests are repeated as a real client repeats them:
                // at once, and in full.
                ModelRequest::ConsumerHeartbeat(_) | ModelRequest::Join(_) => {
                    self.deliver(message);
                    return self.send(client, fault_rate);
                }
                ModelRequest::Sync(..) | ModelRequest::Heartbeat(_) => self.duplicates.push(message.clone()),
            }
        }
        let response = self.deliver(message);
        client.waiting = (self.rng.f64() >= fault_rate).then_some((self.fixture.now.instant, response));
    }

    fn receive(&mut self, client: &mut ModelClient) {
        use tokio::sync::oneshot::error::TryRecvError::{Closed, Empty};

        let Some((sent, mut response)) = client.waiting.take() else { return };
        let outcome = match &mut response {
            ModelResponse::Join(response) => response.try_recv().map(|joined| self.on_joined(client, joined)),
            ModelResponse::Sync(response) => {
                response.try_recv().map(|synced| synced.map(|synced| self.on_synced(client, &synced)))
            }
            ModelResponse::Heartbeat(result) => Ok(*result),
            ModelResponse::ConsumerHeartbeat(result) => Ok(result.clone().map(|beat| {
                client.caller.generation_or_epoch = beat.member_epoch;
                client.reported = Some(client.owned.clone());
                client.assigned = beat.assignment.unwrap_or(client.assigned.clone());
                client.owned.extend(&client.assigned);
            })),
        };
        match outcome {
            Ok(Ok(())) => client.renewed = sent,
            Ok(Err(code)) => {
                if matches!(code, UnknownMemberId | FencedInstanceId) && client.classic {
                    client.caller.member_id.clear();
                }
                self.start_over(client);
            }
            Err(Empty) if self.fixture.now.instant < sent + REQUEST_TIMEOUT => {
                client.waiting = Some((sent, response))
            }
            Err(Empty | Closed) => self.start_over(client),
        }
    }

    fn start_over(&self, client: &mut ModelClient) {
        client.owned.clear();
        client.assigned.clear();
        client.reported = None;
        client.caller.generation_or_epoch = 0;
        client.next = Some(ModelRequest::Join(JoinGroupParams {
            requires_known_member_id: true,
            instance_id: client.caller.instance_id.clone(),
            ..self.join(&client.caller.member_id)
        }));
    }

    fn on_joined(&self, client: &mut ModelClient, joined: JoinGroupResult) -> Result<(), ErrorCode> {
        if matches!(joined.error, None | Some(MemberIdRequired)) {
            client.caller.member_id = joined.member_id.clone();
            client.caller.generation_or_epoch = joined.generation;
        }
        joined.error.map_or(Ok(()), Err)?;
        let assign = |(rank, (member_id, _, _)): (usize, &(String, _, _))| {
            let share = self.all_partitions().into_iter().skip(rank).step_by(joined.members.len()).collect();
            let named = by_topic(&share)
                .map(|(id, indexes)| (self.fixture.image.topic_by_id(id).unwrap().name.to_string(), indexes));
            (member_id.clone(), embedded::write_assignment(1, &named.collect()))
        };
        client.next = Some(ModelRequest::Sync(
            client.caller.clone(),
            joined.members.iter().enumerate().map(assign).collect(),
        ));
        Ok(())
    }

    fn on_synced(&self, client: &mut ModelClient, synced: &SyncedAssignment) {
        let named = embedded::read_assignment(&synced.assignment).unwrap();
        client.owned = named
            .iter()
            .flat_map(|(topic, indexes)| indexes.iter().map(|index| (self.fixture.topic(topic), *index)))
            .collect();
        client.next = None;
    }

    fn tick(&mut self, fault_rate: f64) -> BTreeMap<(TopicId, i32), String> {
        self.fixture.advance_clock(TICK);
        let mut clients = std::mem::take(&mut self.clients);
        let mut owners = BTreeMap::new();
        self.rng.shuffle(&mut clients);
        for client in &mut clients {
            if self.fixture.now.instant + TICK >= client.renewed + SESSION && !client.owned.is_empty() {
                client.waiting = None;
                self.start_over(client);
            }
            self.receive(client);
            // Revoking partitions takes a client a few ticks.
            if !client.classic && self.rng.u8(..3) == 0 {
                client.owned.retain(|partition| client.assigned.contains(partition));
            }
            // A client may skip enough ticks for its session to expire, which is one more kind of fault.
            if client.waiting.is_none() && (fault_rate == 0.0 || self.rng.bool()) {
                self.send(client, fault_rate);
                self.receive(client);
            }
        }
        for client in &clients {
            client.owned.iter().for_each(|partition| {
                assert_eq!(
                    owners.insert(*partition, client.caller.member_id.clone()),
                    None,
                    "two own {partition:?}"
                )
            });
        }
        self.clients = clients;
        owners
    }

    fn inject_fault(&mut self) {
        match self.rng.u8(..100) {
            0..4 if self.clients.len() < 6 => {
                let client = self.new_client();
                self.clients.push(client);
            }
            4..6 if self.clients.len() > 1 => drop(self.clients.pop()),
            6..8 if self.clients.len() > 1 => {
                let ModelClient { classic, caller, .. } = self.clients.pop().unwrap();
                if classic {
                    self.fixture.run(|shard, step| shard.leave_group(step, GROUP, &[caller], None));
                } else {
                    let generation_or_epoch = if caller.instance_id.is_some() { -2 } else { -1 };
                    self.deliver(ModelRequest::ConsumerHeartbeat(ConsumerHeartbeatParams {
                        member: MemberIdentity { generation_or_epoch, ..caller },
                        ..ConsumerHeartbeatParams::default()
                    }));
                }
            }
            8 => {
                // No request outlives the connection that a restart closes.
                self.duplicates.clear();
                self.fixture.restart(self.rng.bool());
            }
            // Only the coordinator's own assignor notices a topic grow.
            9 if self.classic_share == 0.0 => {
                self.fixture.grow_topic("b", self.fixture.image.topics["b"].partitions.len() + 1)
            }
            10..40 if !self.duplicates.is_empty() => {
                let echo = self.duplicates.swap_remove(self.rng.usize(..self.duplicates.len()));
                self.deliver(echo);
            }
            _ => {}
        }
    }
}

fn simulate(classic_share: f64) {
    for seed in crate::testing::seeds(0..60) {
        println!("seed {seed}");
        let mut rng = fastrand::Rng::with_seed(seed);
        let assignor = ["uniform", "range"][rng.usize(..2)];
        let fixture = GroupFixture::new(&[
            ("group.consumer.min.session.timeout.ms", "10000"),
            ("group.consumer.session.timeout.ms", "10000"),
            ("group.consumer.assignment.interval.ms", ["0", "2000"][rng.usize(..2)]),
            ("group.consumer.assignors", assignor),
            ("group.initial.rebalance.delay.ms", ["0", "3000"][rng.usize(..2)]),
        ]);
        let fault_rate = rng.f64() * 0.4;
        let mut simulation =
            GroupSimulation { fixture, rng, clients: Vec::new(), duplicates: Vec::new(), classic_share };
        for _ in 0..3 {
            let client = simulation.new_client();
            simulation.clients.push(client);
        }
        for _ in 0..400 {
            simulation.inject_fault();
            simulation.tick(fault_rate);
        }
        let owners: Vec<_> = (0..400).map(|_| simulation.tick(0.0)).collect();
        assert!(owners[350..].iter().all(|later| *later == owners[350]), "the assignment has not converged");
        assert_eq!(owners[350].keys().copied().collect::<PartitionSet>(), simulation.all_partitions());
        assert_eq!(simulation.fixture.state(), "Stable");
        // `range` may give a member one more of each topic.
        let loads = || simulation.clients.iter().map(|client| client.owned.len());
        assert!(
            loads().max().unwrap() - loads().min().unwrap()
                <= if assignor == "range" { TOPICS.len() } else { 1 }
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
