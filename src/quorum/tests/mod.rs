//! Tests of the metadata log and its snapshot on a simulated disk: openraft's storage suite, and a sole voter
//! under power cuts, failed writes and damage. The `simulation` module tests quorums of several members.

mod runtime;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

pub use self::runtime::SimRuntime;
use super::*;
use crate::config::Values;
use crate::metadata::{Broker, PartitionState, Process, Resource, Standing};
use crate::network::Tcp;
use crate::platform::{Ids, SimDisk, sim};
use crate::types::{LeaderEpoch, NodeId, ProducerId, TopicName};

fn root() -> &'static Path {
    Path::new("/")
}

impl From<u64> for Member {
    fn from(node: u64) -> Self {
        Self { node: NodeId(node as i32), directory: Id::NONE }
    }
}

struct OnSimDisk;

impl StoreBuilder<Types, Journal, Machine> for OnSimDisk {
    async fn build(&self) -> Result<((), Journal, Machine), StorageError<Types>> {
        let disk: Arc<dyn Disk> = Arc::new(SimDisk::new());
        Journal::create(&*disk, root()).unwrap();
        Ok(((), Journal::open(disk.clone(), root()).unwrap(), Machine::open(disk, root()).unwrap()))
    }
}

#[test]
fn the_store_passes_openrafts_suite() {
    sim::run(0, None, Suite::test_all(OnSimDisk)).unwrap();
}

/// Starts a sole voter on `disk`, and waits until it is the active controller.
async fn start(disk: &SimDisk, snapshot_bytes: &str) -> Result<Arc<Quorum>, QuorumError> {
    let disk: Arc<dyn Disk> = Arc::new(disk.clone());
    let config = Config::with(&[("metadata.log.max.record.bytes.between.snapshots", snapshot_bytes)]);
    let contacts =
        Contacts::new(Arc::new(identify(&disk, root(), NodeId(1))?), Tcp::plain(), Arc::new(config));
    let quorum = Quorum::start(disk, root(), contacts.clone())?;
    let mut term = quorum.term.subscribe();
    let mut fatal = contacts.fatal.subscribe();
    tokio::select! {
        _ = term.wait_for(Option::is_some) => Ok(quorum),
        _ = fatal.wait_for(Option::is_some) => Err(QuorumError::NotActive),
    }
}

async fn append(quorum: &Quorum, number: i32) -> Result<(), QuorumError> {
    quorum.append(quorum.image().index, change(number)).await
}

/// A batch with records of many types, for a topic of its own. Every `number` gives different values.
fn change(number: i32) -> Vec<Record> {
    let id = Ids::seeded(number as u64).draw();
    let name = TopicName::new(&format!("t{number}")).unwrap();
    let nodes = |first| vec![NodeId(first), NodeId(first + 1)];
    let state = PartitionState {
        eligible: nodes(3),
        unsure: nodes(5),
        adding: nodes(6),
        removing: nodes(7),
        leader_epoch: LeaderEpoch(number),
        partition_epoch: 7,
        ..PartitionState::new(nodes(1), vec![NodeId(2), NodeId(1)])
    };
    let endpoints = vec![("A".into(), Address { host: "a".into(), port: 65_535 })];
    let process = Process {
        incarnation: id,
        directory: id,
        rack: Some("a".into()),
        endpoints,
        peer_listener: "A".into(),
    };
    let values = Values::from([("retention.ms".into(), number.to_string())]);
    let mut records = vec![
        Record::Cluster { id, name: number.to_string() },
        Record::Topic { name: name.clone(), id },
        Record::Partition { topic_id: id, index: 0, state },
        Record::Feature { name: "group.version".into(), level: (number % 2) as i16 },
        Record::Broker(NodeId(number), Broker { epoch: number.into(), standing: Standing::Silent, process }),
        Record::RemoveBroker(NodeId(number - 2)),
        Record::ProducerIds { next: ProducerId(number.into()) },
    ];
    let resources = [
        Resource::Topic(name),
        Resource::Broker(NodeId(1)),
        Resource::AllBrokers,
        Resource::Group("g".into()),
    ];
    records.extend(resources.map(|resource| Record::Config(resource, values.clone())));
    records.extend((number % 3 == 0).then_some(Record::RemoveTopic(id)));
    records
}

/// The image after the batches numbered from 1 to `batches`.
fn after(batches: i32) -> Image {
    let mut image = Image::default();
    (1..=batches).flat_map(change).for_each(|record| image.replay(record).unwrap());
    image.index = batches as u64;
    image
}

#[test]
fn a_power_cut_at_any_write_from_the_first_start_on_keeps_every_committed_change() {
    for budget in 0.. {
        let disk = SimDisk::new();
        let mut committed = 0;
        disk.fail_after(budget);
        sim::run(budget, None, async {
            if let Ok(quorum) = start(&disk, "700").await {
                while committed < 8 && append(&quorum, committed + 1).await.is_ok() {
                    committed += 1;
                }
            }
            for seed in 0..8 {
                let reopened = start(&disk.after_power_cut(seed), "700").await.unwrap();
                assert!(
                    [after(committed), after(committed + 1)].contains(&reopened.image()),
                    "{budget} {seed}"
                );
                append(&reopened, 100).await.unwrap();
            }
        });
        if committed == 8 {
            assert!(disk.size(&root().join(machine::FILE)).is_ok());
            break;
        }
    }
}

#[test]
fn a_failed_write_is_never_followed_by_another() {
    sim::run(0, None, async {
        let disk = SimDisk::new();
        let quorum = start(&disk, "100000").await.unwrap();
        disk.fail_after(1);
        assert!(matches!(append(&quorum, 1).await, Err(QuorumError::Unwritable(_))));
        disk.mend();
        let operations = disk.operations();
        assert!(matches!(append(&quorum, 1).await, Err(QuorumError::Unwritable(_))));
        assert_eq!(disk.operations(), operations);
    });
}

#[test]
fn a_batch_that_was_decided_on_an_older_image_has_no_effect() {
    sim::run(0, None, async {
        let quorum = start(&SimDisk::new(), "100000").await.unwrap();
        append(&quorum, 1).await.unwrap();
        assert!(matches!(quorum.append(0, change(2)).await, Err(QuorumError::NotActive)));
        assert_eq!(*quorum.image(), after(1));
    });
}

#[test]
fn damage_before_the_last_write_or_a_missing_file_stops_the_start() {
    sim::run(0, None, async {
        let disk = SimDisk::new();
        let path = root().join(journal::FILE);
        let quorum = start(&disk, "1000").await.unwrap();
        for number in 1..=4 {
            append(&quorum, number).await.unwrap();
        }
        quorum.close().await;
        let size = disk.size(&path).unwrap();
        for position in [2, size - 20] {
            let damaged = disk.after_kill();
            damaged.open(&path).unwrap().write_at(b"rot", &[], position).unwrap();
            assert!(matches!(start(&damaged, "1000").await, Err(QuorumError::Damaged { .. })));
            assert_eq!(damaged.size(&path).unwrap(), size);
        }
        for name in [journal::FILE, machine::FILE, "meta.properties"] {
            let damaged = disk.after_kill();
            damaged.remove(&root().join(name)).unwrap();
            assert!(matches!(start(&damaged, "1000").await, Err(QuorumError::Damaged { .. })), "{name}");
        }
    });
}
