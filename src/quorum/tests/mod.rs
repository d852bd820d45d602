//! Tests of the metadata log and its snapshot on a simulated disk: openraft's storage suite, and a sole voter
//! under power cuts, failed writes and damage. The `simulation` module tests quorums of several members.

mod runtime;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};

pub use self::runtime::SimRuntime;
use super::*;
use crate::config::ConfigValues;
use crate::metadata::{BrokerProcess, BrokerRegistration, BrokerState, ConfigResource, PartitionState};
use crate::network::TcpTransport;
use crate::platform::{IdGenerator, SimDisk, sim};
use crate::types::{LeaderEpoch, NodeId, ProducerId, TopicName};

fn root() -> &'static Path {
    Path::new("/")
}

impl From<u64> for QuorumMember {
    fn from(node: u64) -> Self {
        Self { node: NodeId(node as i32), directory: Id::NONE }
    }
}

struct OnSimDisk;

impl StoreBuilder<Types, MetadataLog, MetadataStateMachine> for OnSimDisk {
    async fn build(&self) -> Result<((), MetadataLog, MetadataStateMachine), StorageError<Types>> {
        let disk: Arc<dyn Disk> = Arc::new(SimDisk::new());
        MetadataLog::create(&*disk, root()).unwrap();
        Ok((
            (),
            MetadataLog::open(disk.clone(), root()).unwrap(),
            MetadataStateMachine::open(disk, root()).unwrap(),
        ))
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
    let locator = ControllerLocator::new(
        Arc::new(load_or_create_identity(&disk, root(), NodeId(1))?),
        TcpTransport::plain(),
        Arc::new(config),
    );
    let quorum = Quorum::start(disk, root(), locator.clone())?;
    let mut term = quorum.term.subscribe();
    let mut fatal = locator.fatal.subscribe();
    tokio::select! {
        _ = term.wait_for(Option::is_some) => Ok(quorum),
        _ = fatal.wait_for(Option::is_some) => Err(QuorumError::NotActive),
    }
}

async fn append(quorum: &Quorum, number: i32) -> Result<(), QuorumError> {
    quorum.append(quorum.image().index, batch_records(number)).await
}

/// A batch with records of many types, for a topic of its own. Every `number` gives different values.
fn batch_records(number: i32) -> Vec<MetadataRecord> {
    let id = IdGenerator::seeded(number as u64).next_id();
    let name = TopicName::new(&format!("t{number}")).unwrap();
    let nodes = |first| vec![NodeId(first), NodeId(first + 1)];
    let state = PartitionState {
        elr: nodes(3).into(),
        last_known_elr: nodes(5).into(),
        adding_replicas: nodes(6).into(),
        removing_replicas: nodes(7).into(),
        leader_epoch: LeaderEpoch(number),
        partition_epoch: 7,
        ..PartitionState::new(nodes(1), vec![NodeId(2), NodeId(1)])
    };
    let endpoints = vec![("A".into(), Address { host: "a".into(), port: 65_535 })];
    let process = BrokerProcess {
        incarnation_id: id,
        directory_id: id,
        rack: Some("a".into()),
        endpoints,
        inter_broker_listener: "A".into(),
        release: None,
    };
    let values = ConfigValues::from([("retention.ms".into(), number.to_string())]);
    let mut records = vec![
        MetadataRecord::Cluster { id, name: number.to_string() },
        MetadataRecord::Topic { name: name.clone(), id },
        MetadataRecord::Partition { topic_id: id, index: 0, state },
        MetadataRecord::Feature { name: "group.version".into(), level: (number % 2) as i16 },
        MetadataRecord::Broker(
            NodeId(number),
            BrokerRegistration { epoch: number.into(), state: BrokerState::Fenced, process },
        ),
        MetadataRecord::UnregisterBroker(NodeId(number - 2)),
        MetadataRecord::ProducerIds { next: ProducerId(number.into()) },
    ];
    let resources = [
        ConfigResource::Topic(name),
        ConfigResource::Broker(NodeId(1)),
        ConfigResource::AllBrokers,
        ConfigResource::Group("g".into()),
    ];
    records.extend(resources.map(|resource| MetadataRecord::Config(resource, values.clone())));
    records.extend((number % 3 == 0).then_some(MetadataRecord::RemoveTopic(id)));
    records
}

/// The image after the batches numbered from 1 to `batches`.
fn image_after(batches: i32) -> MetadataImage {
    let mut image = MetadataImage::default();
    (1..=batches).flat_map(batch_records).for_each(|record| image.replay(record).unwrap());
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
                    [image_after(committed), image_after(committed + 1)].contains(&reopened.image()),
                    "{budget} {seed}"
                );
                append(&reopened, 100).await.unwrap();
            }
        });
        if committed == 8 {
            assert!(disk.size(&root().join(state_machine::FILE)).is_ok());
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
        disk.stop_failing();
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
        assert!(matches!(quorum.append(0, batch_records(2)).await, Err(QuorumError::NotActive)));
        assert_eq!(*quorum.image(), image_after(1));
    });
}

#[test]
fn damage_before_the_last_write_or_a_missing_file_stops_the_start() {
    sim::run(0, None, async {
        let disk = SimDisk::new();
        let path = root().join(metadata_log::FILE);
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
        for name in [metadata_log::FILE, state_machine::FILE, "meta.properties"] {
            let damaged = disk.after_kill();
            damaged.remove(&root().join(name)).unwrap();
            assert!(matches!(start(&damaged, "1000").await, Err(QuorumError::Damaged { .. })), "{name}");
        }
    });
}
