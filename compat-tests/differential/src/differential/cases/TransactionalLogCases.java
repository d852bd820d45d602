package differential.cases;

import static differential.fixtures.Producer.IMPLICIT_PRODUCE;
import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.script.Masks.T0;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;
import static org.apache.kafka.common.protocol.ApiKeys.WRITE_TXN_MARKERS;

import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** The partition's side of a transaction: verification, markers, the last stable offset and aborted ranges. */
final class TransactionalLogCases {
    static final List<Case> ALL = List.of(
            Case.of("txn-produce/verified", PRODUCE, TransactionalLogCases::verified).since(3).until(IMPLICIT_PRODUCE - 1),
            Case.of("txn-produce/implicit", PRODUCE, TransactionalLogCases::implicit).since(IMPLICIT_PRODUCE),
            Case.of("txn-produce/errors", PRODUCE, TransactionalLogCases::errors),
            Case.of("txn-fetch/isolation", FETCH, TransactionalLogCases::isolation),
            Case.of("txn-fetch/aborted-ranges", FETCH, TransactionalLogCases::abortedRanges).since(17),
            Case.of("txn-fetch/woken-by-marker", FETCH, TransactionalLogCases::wokenByMarker).since(17),
            Case.of("txn-list-offsets/isolation", LIST_OFFSETS, TransactionalLogCases::offsets).since(2),
            Case.of("write-txn-markers/partitions", WRITE_TXN_MARKERS, TransactionalLogCases::markers));

    private TransactionalLogCases() {}

    private static void verified(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Producer p = new Producer(s, "x");
        s.check("before the transaction", p.produce(t, 0, 0, 1));
        s.setUp(p.addPartitions(t, 0).at(3));
        s.check("an added partition", p.produce(t, 0, 0, 2));
        s.check("a retry", p.produce(t, 0, 0, 2));
        s.check("another partition", p.produce(t, 1, 0, 1));
        p.finish(true);
        s.check("after the marker", p.produce(t, 0, 2, 1));
        s.setUp(p.addPartitions(t, 0).at(3));
        s.check("the sequence continues", p.produce(t, 0, 2, 1));
        s.check("the sequence may not restart", p.produce(t, 0, 0, 1));
        p.finish(false);
        s.check("a retry after the marker", p.produce(t, 0, 2, 1));
        s.check("the log", fetch(t, 0, 0));
    }

    private static void implicit(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Producer p = new Producer(s, "x");
        s.check("begins the transaction", p.produce(t, 0, 0, 2));
        s.check("a retry", p.produce(t, 0, 0, 2));
        s.check("another partition", p.produce(t, 1, 0, 1));
        append(s, t, 2, Batch.of(1));
        s.check("a first sequence other than 0", p.produce(t, 2, 5, 1));
        s.check("the partitions", p.describe());
        Request late = p.produce(t, 0, 2, 1);
        Request retry = p.produce(t, 0, 0, 2);
        p.checkEnd("commit", true);
        s.check("late, with the old epoch", late);
        s.check("a retry, with the old epoch", retry);
        s.check("the sequence may not continue", p.produce(t, 0, 2, 1));
        s.check("the sequence restarts", p.produce(t, 0, 0, 1));
        p.checkEnd("abort", false);
        s.check("the logs", readCommitted(fetch(t, List.of(from(0, 0), from(1, 0), from(2, 0)))));
    }

    private static void errors(Session s) {
        Topic t = Topics.create(s, "t", 2);
        new Producer(s, "x");
        Producer p = new Producer(s, "x");
        s.setUp(p.addPartitions(t, 0).at(3));
        Request valid = p.produce(t, 0, 0, 1);
        s.check("no transactional id", valid.with("transactionalId: null"));
        s.check("unknown transactional id", valid.with("transactionalId: ?", Producer.transactionalId(s, "y")));
        s.check("old epoch", as(p, t, Batch.of(1).producer(p.id, 0, 0).transactional()));
        s.check("another producer id", as(p, t, Batch.of(1).producer(Producer.idempotentId(s), 0, 0).transactional()));
        s.check("unknown partition", p.produce(t, 9, 0, 1));
        s.check("acks 1", valid.with("acks: 1"));
        s.check("a gap", p.produce(t, 0, 5, 1));
        s.check("a plain batch inside the transaction", as(p, t, Batch.of(1).producer(p.id, p.epoch, 1)));
        s.check("future epoch", as(p, t, Batch.of(1).producer(p.id, p.epoch + 1, 0).transactional()));
        s.check("result", describeProducers(t, 0));
    }

    private static Request as(Producer producer, Topic topic, Batch batch) {
        return produce(topic, 0, batch).with("transactionalId: ?", producer.transactionalId);
    }

    private static void isolation(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        Producer q = new Producer(s, "y");
        append(s, t, 0, Batch.of(1));
        p.write(t, 0, 0, 2);
        q.write(t, 0, 0, 1);
        append(s, t, 0, Batch.of(1));
        s.check("two open, uncommitted", fetch(t, 0, 0));
        s.check("two open, committed", readCommitted(fetch(t, 0, 0)));
        s.check("at the last stable offset", readCommitted(fetch(t, 0, 1)));
        s.check("above the last stable offset", readCommitted(fetch(t, 0, 4)));
        q.finish(true);
        s.check("the later one committed", readCommitted(fetch(t, 0, 0)));
        p.finish(false);
        s.check("the earlier one aborted", readCommitted(fetch(t, 0, 0)));
        s.check("all ended, uncommitted", fetch(t, 0, 5));
    }

    private static void abortedRanges(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        Producer q = new Producer(s, "y");
        p.write(t, 0, 0, 1);
        q.write(t, 0, 0, 1);
        q.finish(false);
        q.write(t, 0, 1, 1);
        p.finish(false);
        q.finish(true);
        p.write(t, 0, 1, 1);
        p.finish(false);
        s.setUp(q.addPartitions(t, 0));
        q.finish(false);
        for (int offset = 0; offset <= 9; offset++) {
            s.check("from " + offset, readCommitted(fetch(t, 0, offset)));
            s.check("one batch from " + offset, readCommitted(fetch(t, List.of(from(0, offset, 1)))));
        }
        p.write(t, 0, 2, 3);
        s.check("delete into an open transaction", deleteRecords(t, 0, 10));
        s.check("its first offset is gone", readCommitted(fetch(t, 0, 10)));
        p.finish(false);
        s.check("and then it aborts", readCommitted(fetch(t, 0, 10)));
    }

    private static void wokenByMarker(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 1);
        s.check("times out", readCommitted(fetch(t, 0, 0)).with("maxWaitMs: 100"));
        Session.Pending waiting = s.start(readCommitted(fetch(t, 0, 0)).with("maxWaitMs: 60000"));
        p.finish(true);
        s.check("after the commit", readCommitted(fetch(t, 0, 0)));
        waiting.check("woken");
    }

    private static void offsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        append(s, t, 0, Batch.at(0));
        p.write(t, 0, 0, 3);
        for (String state : List.of("open", "aborted")) {
            s.check(state + ", latest", listOffsets(t, 0, LATEST));
            s.check(state + ", latest committed", readCommitted(listOffsets(t, 0, LATEST)));
            s.check(state + ", by time", listOffsets(t, 0, T0 + 1));
            s.check(state + ", by time, committed", readCommitted(listOffsets(t, 0, T0 + 1)));
            s.check(state + ", after all records", listOffsets(t, 0, T0 + 100));
            if (s.version() >= 7) {
                s.check(state + ", largest time, committed", readCommitted(listOffsets(t, 0, Records.MAX_TIMESTAMP)));
            }
            p.finish(false);
        }
    }

    static Request abort(long producerId, int epoch, int coordinatorEpoch, Topic topic, Integer... partitions) {
        return request(WRITE_TXN_MARKERS, "markers: [{producerId: ?, producerEpoch: ?, transactionResult: false, "
                + "coordinatorEpoch: ?, topics: [{name: ?, partitionIndexes: ?}]}]",
                producerId, epoch, coordinatorEpoch, topic, List.of(partitions));
    }

    /** As an operator aborts a hanging transaction. */
    private static void markers(Session s) {
        Topic t = Topics.create(s, "t", 2);
        new Producer(s, "x");
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 2);
        s.check("old producer epoch", abort(p.id, 0, 0, t, 0));
        s.check("abort", abort(p.id, p.epoch, 5, t, 0));
        s.check("repeated", abort(p.id, p.epoch, 5, t, 0));
        s.check("old coordinator epoch", abort(p.id, p.epoch, 4, t, 0));
        s.check("a partition without the producer, and an unknown one", abort(p.id, p.epoch, 5, t, 1, 9));
        s.check("unknown topic", abort(p.id, p.epoch, 5, Topics.missing(s), 0));
        s.check("no markers", request(WRITE_TXN_MARKERS, "markers: []"));
        s.check("the logs", readCommitted(fetch(t, List.of(from(0, 0), from(1, 0)))));
        s.check("the producers", describeProducers(t, 0, 1));
    }
}
