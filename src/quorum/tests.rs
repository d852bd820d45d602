use super::*;
use crate::config::Values;
use crate::metadata::{Broker, PartitionState, Resource};
use crate::platform::{Ids, SimDisk};
use crate::types::{LeaderEpoch, ProducerId, TopicName};

fn root() -> &'static Path {
    Path::new("/")
}

fn created() -> SimDisk {
    let (disk, mut ids) = (SimDisk::new(), Ids::seeded(1));
    Quorum::create(&disk, root(), (NodeId(1), ids.draw()), vec![Record::Cluster(ids.draw())]).unwrap();
    disk
}

/// One of each record, for a topic of its own.
fn change(number: i32) -> Vec<Record> {
    let (id, name) = (Ids::seeded(number as u64).draw(), TopicName::new(&format!("t{number}")).unwrap());
    let nodes = vec![NodeId(1), NodeId(2)];
    let state = PartitionState {
        replicas: nodes.clone(),
        in_sync: nodes,
        leader: NodeId(2),
        leader_epoch: LeaderEpoch(number),
        partition_epoch: 7,
    };
    let values = Values::from([("retention.ms".into(), number.to_string())]);
    let mut records = vec![
        Record::Topic { name: name.clone(), id },
        Record::Partition { topic_id: id, index: 0, state },
        Record::Feature { name: "group.version".into(), level: (number % 2) as i16 },
        Record::Broker(NodeId(1), Broker { epoch: number.into(), rack: Some("a".into()) }),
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

#[test]
fn a_power_cut_at_any_write_keeps_every_committed_change() {
    for budget in 0.. {
        let disk = created();
        let mut quorum = Quorum::open(Arc::new(disk.clone()), root(), 700).unwrap();
        disk.fail_after(budget);
        let committed = (1..=8).take_while(|number| quorum.append(change(*number)).is_ok()).count() as i32;
        let mut with_next = Image::clone(quorum.image());
        change(committed + 1).into_iter().for_each(|record| with_next.replay(record).unwrap());

        for seed in 0..8 {
            let mut reopened = Quorum::open(Arc::new(disk.after_power_cut(seed)), root(), 700).unwrap();
            let found = reopened.image().to_records();
            assert!(
                found == quorum.image().to_records() || found == with_next.to_records(),
                "{budget} {seed}"
            );
            assert!(reopened.directory_id(NodeId(1)).is_some());
            reopened.append(change(100)).unwrap();
        }
        if committed == 8 {
            assert!(disk.size(&root().join(SNAPSHOT_FILE)).is_ok());
            break;
        }
    }
}

#[test]
fn a_failed_write_is_never_followed_by_another() {
    let disk = created();
    let mut quorum = Quorum::open(Arc::new(disk.clone()), root(), u64::MAX).unwrap();
    disk.fail_after(1);
    assert!(matches!(quorum.append(change(1)), Err(QuorumError::Disk(_))));
    disk.mend();
    assert!(matches!(quorum.append(change(1)), Err(QuorumError::Failed)));
}

#[test]
fn damage_before_the_last_entry_stops_the_start() {
    let disk = created();
    let path = root().join(LOG_FILE);
    let first_change = disk.size(&path).unwrap();
    let mut quorum = Quorum::open(Arc::new(disk.clone()), root(), u64::MAX).unwrap();
    (1..=2).for_each(|number| quorum.append(change(number)).unwrap());
    let size = disk.size(&path).unwrap();

    disk.open(&path).unwrap().write_at(b"rot", &[], first_change + 1).unwrap();
    assert!(matches!(
        Quorum::open(Arc::new(disk.clone()), root(), u64::MAX),
        Err(QuorumError::Damaged { .. })
    ));
    assert_eq!(disk.size(&path).unwrap(), size);
}
