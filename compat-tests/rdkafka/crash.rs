use super::*;

#[test]
fn an_idempotent_producer_stores_each_record_once_through_repeated_kills() {
    const KILLS: usize = 12;
    const PER_KILL: usize = 4000;

    for durability in ["log.durability=auto", "log.durability=buffered"] {
        // Rolls and checkpoints are frequent, so that kills also land in them.
        let mut server = Server::start(&[
            durability,
            "log.segment.bytes=1048576",
            "log.flush.offset.checkpoint.interval.ms=20",
        ]);
        let producer = server.producer(&[
            ("enable.idempotence", "true"),
            ("batch.num.messages", "50"),
            ("retry.backoff.ms", "10"),
        ]);
        let mut rng = fastrand::Rng::with_seed(1);
        for round in 0..KILLS {
            for number in round * PER_KILL..(round + 1) * PER_KILL {
                let record = BaseRecord::<(), _>::to(TOPIC).partition(number as i32 % PARTITIONS);
                producer.send(record.payload(&format!("{number:0200}"))).unwrap();
            }
            let kill_after = round * PER_KILL + rng.usize(1..PER_KILL / 2);
            retry(|| (producer.context().0.lock().unwrap().len() >= kill_after).then_some(()));
            server.restart(Signal::KILL);
        }

        let (mut acknowledged, read) = (acknowledged(&producer), server.read_all());
        assert_eq!(sorted_numbers(&read), (0..(KILLS * PER_KILL) as u32).collect::<Vec<_>>());
        assert!(
            read.iter().all(|message| i64::from(number(message)) / i64::from(PARTITIONS) == message.offset()),
            "the order changed"
        );
        let mut read: Vec<_> = read.iter().map(stored).collect();
        read.sort();
        acknowledged.sort();
        assert!(read == acknowledged, "a record is not where its acknowledgement said");
    }
}
