//! An idempotent producer keeps writing while the broker is killed again and again. No record may be lost,
//! duplicated or reordered.

use super::*;

#[test]
fn an_idempotent_producer_stores_each_record_once_through_repeated_kills() {
    const KILLS: usize = 12;
    const PER_KILL: usize = 4000;

    for durability in ["log.durability=auto", "log.durability=buffered"] {
        // Make segment rolls and checkpoints frequent, so that some kills interrupt them.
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
        let mut interrupted = 0;
        for round in 0..KILLS {
            // Kill straight after a send, with a bounded backlog, so that requests are in flight.
            let kill_at = round * PER_KILL + rng.usize(PER_KILL / 2..PER_KILL);
            for number in round * PER_KILL..(round + 1) * PER_KILL {
                let delivered = || producer.context().0.lock().unwrap().len();
                retry(|| (number < delivered() + PER_KILL / 4).then_some(()));
                let record = BaseRecord::<(), _>::to(TOPIC).partition(number as i32 % PARTITIONS);
                producer.send(record.payload(&format!("{number:0200}"))).unwrap();
                if number == kill_at {
                    interrupted += usize::from(delivered() < number);
                    server.restart(Signal::KILL);
                }
            }
        }
        assert!(interrupted > KILLS / 2, "only {interrupted} kills met unacknowledged records");

        let mut acknowledged = acknowledged(&producer);
        let read = server.read_all();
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
