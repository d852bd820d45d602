package differential.cases;

import static differential.fixtures.Groups.group;
import static differential.fixtures.Producer.EPOCH_RAISING_END;
import static differential.fixtures.Producer.IMPLICIT_PRODUCE;
import static differential.fixtures.Producer.describeProducers;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.readCommitted;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_OFFSETS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_PARTITIONS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.END_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.INIT_PRODUCER_ID;

import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;

/** The coordinator's side of a transaction: InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn. */
final class TransactionCoordinatorCases {
    static final List<Case> ALL = List.of(
            Case.of("init-producer-id/epochs", INIT_PRODUCER_ID, TransactionCoordinatorCases::epochs),
            Case.of("init-producer-id/own-epoch", INIT_PRODUCER_ID, TransactionCoordinatorCases::ownEpoch).since(3),
            Case.of("init-producer-id/fencing", INIT_PRODUCER_ID, TransactionCoordinatorCases::fencing),
            Case.of("init-producer-id/recovery", INIT_PRODUCER_ID, TransactionCoordinatorCases::recovery).since(3),
            Case.of("add-partitions/errors", ADD_PARTITIONS_TO_TXN, TransactionCoordinatorCases::addPartitions),
            Case.of("add-partitions/verify", ADD_PARTITIONS_TO_TXN, TransactionCoordinatorCases::verify).since(4),
            Case.of("add-offsets/errors", ADD_OFFSETS_TO_TXN, TransactionCoordinatorCases::addOffsets),
            Case.of("end-txn/outcomes", END_TXN, TransactionCoordinatorCases::outcomes),
            Case.of("end-txn/errors", END_TXN, TransactionCoordinatorCases::endErrors),
            Case.of("end-txn/nothing-begun", END_TXN, TransactionCoordinatorCases::nothingBegun),
            Case.of("end-txn/timeout", END_TXN, TransactionCoordinatorCases::timeout).since(1));

    private TransactionCoordinatorCases() {}

    private static void epochs(Session s) {
        Producer.idempotentId(s);
        String id = Producer.transactionalId(s, "x");
        for (int timeoutMs : new int[] {0, -1, 900_001}) {
            s.check("timeout " + timeoutMs, Producer.init(id).with("transactionTimeoutMs: ?", timeoutMs));
        }
        s.check("first", Producer.init(id));
        s.check("second, with the longest timeout", Producer.init(id).with("transactionTimeoutMs: 900000"));
        s.check("result", Producer.describe(id));
    }

    private static void ownEpoch(Session s) {
        Producer p = new Producer(s, "x");
        s.check("current epoch", p.reinit());
        s.check("a retry", p.reinit());
        s.check("future epoch", p.reinit().with("producerEpoch: 5"));
        s.check("another producer id", p.reinit().with("producerId: ?, producerEpoch: 1", Producer.idempotentId(s)));
        s.check("the new epoch", p.reinit().with("producerEpoch: 1"));
        s.check("two epochs behind", p.reinit());
        s.check("a new instance", Producer.init(p.transactionalId));
        s.check("the instance that it replaced", p.reinit().with("producerEpoch: 2"));
        s.check("an unknown transactional id", p.reinit().with("transactionalId: ?", Producer.transactionalId(s, "y")));
    }

    private static void fencing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer old = new Producer(s, "x");
        old.write(t, 0, 0, 2);
        s.check("meets an open transaction", Producer.init(old.transactionalId));
        old.awaitCompletion();
        s.check("aborted", old.describe());
        s.check("after the abort", Producer.init(old.transactionalId));
        s.check("the old instance writes", old.produce(t, 0, 2, 1));
        s.check("the old instance writes, first generation", old.produce(t, 0, 2, 1).at(IMPLICIT_PRODUCE - 1));
        s.check("the old instance commits", old.end(true));
        s.check("the log", readCommitted(fetch(t, 0, 0)));
    }

    private static void recovery(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 1);
        s.check("another producer id", p.reinit().with("producerId: ?", Producer.idempotentId(s)));
        s.check("the transaction stays open", p.describe());
        s.check("its own epoch", p.reinit());
        p.awaitCompletion();
        s.check("aborted", p.describe());
        s.check("the retry", p.reinit());
        s.check("result", p.describe());
    }

    private static Map<String, Object> partitions(Topic topic, Integer... partitions) {
        return Fields.of("name: ?, partitions: ?", topic, List.of(partitions));
    }

    private static void addPartitions(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Producer p = new Producer(s, "x");
        List<Map<String, Object>> first = List.of(partitions(t, 0));
        s.check("one unknown partition", p.addPartitions(t, 0, 9));
        s.check("one unknown topic",
                p.addPartitionsAs(p.id, p.epoch, false, List.of(partitions(t, 0), partitions(Topics.missing(s), 0))));
        s.check("another producer id", p.addPartitionsAs(Producer.idempotentId(s), p.epoch, false, first));
        s.check("another epoch", p.addPartitionsAs(p.id, p.epoch + 1, false, first));
        s.check("nothing has begun", p.describe());
        s.check("two partitions", p.addPartitions(t, 1, 0));
        s.check("one of them again, and a third", p.addPartitions(t, 0, 2));
        s.check("begun", p.describe());
        p.finish(true);
        s.check("the next transaction", p.addPartitions(t, 1));
        s.check("only its partition", p.describe());
        for (String id : List.of(Producer.transactionalId(s, "unknown"), "")) {
            s.check(id.isEmpty() ? "empty transactional id" : "unknown transactional id", p.addPartitions(t, 0).with(
                    "v3AndBelowTransactionalId: ?, transactions: [{transactionalId: ?, topics: ?}]", id, id, first));
        }
    }

    private static void verify(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Producer p = new Producer(s, "x");
        Producer q = new Producer(s, "y");
        List<Map<String, Object>> both = List.of(partitions(t, 0, 1));
        s.check("before the transaction", p.addPartitionsAs(p.id, p.epoch, true, both));
        s.setUp(p.addPartitions(t, 0));
        s.check("one of two was added", p.addPartitionsAs(p.id, p.epoch, true, both));
        s.check("another epoch", p.addPartitionsAs(p.id, p.epoch + 1, true, both));
        String transaction = "{transactionalId: ?, producerId: ?, producerEpoch: 0, verifyOnly: ?, topics: ?}";
        s.check("two transactions", request(ADD_PARTITIONS_TO_TXN, "transactions: [" + transaction + ", " + transaction + "]",
                p.transactionalId, p.id, true, both, q.transactionalId, q.id, false, both));
        s.check("result", Producer.describe(p.transactionalId, q.transactionalId));
    }

    private static void addOffsets(Session s) {
        String g = group(s, "g");
        Producer p = new Producer(s, "x");
        s.check("another epoch", p.addOffsets(g).with("producerEpoch: 1"));
        s.check("another producer id", p.addOffsets(g).with("producerId: ?", Producer.idempotentId(s)));
        s.check("unknown transactional id", p.addOffsets(g).with("transactionalId: ?", Producer.transactionalId(s, "y")));
        s.check("empty transactional id", p.addOffsets(g).with("transactionalId: ''"));
        // Clients can predict the partition of the offsets topic, so this group's name is the same on both brokers.
        s.check("begins a transaction", p.addOffsets("differential"));
        s.check("again", p.addOffsets("differential"));
        s.check("result", p.describe());
        p.finish(false);
    }

    private static void outcomes(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Producer p = new Producer(s, "x");
        int sequence = 0;
        for (boolean commit : new boolean[] {true, false}) {
            String name = commit ? "commit" : "abort";
            p.write(t, 0, s.version() >= EPOCH_RAISING_END ? 0 : sequence++, 1);
            s.setUp(p.addPartitions(t, 1));
            Request retry = p.end(commit);
            Request opposite = p.end(!commit);
            p.checkEnd(name, commit);
            s.check("after the " + name, p.describe());
            s.check(name + " repeated", retry);
            s.check("the opposite of the " + name, opposite);
        }
        s.check("the logs", readCommitted(fetch(t, List.of(from(0, 0), from(1, 0)))));
        s.check("the producers", describeProducers(t, 0, 1));
    }

    private static void endErrors(Session s) {
        Topic t = Topics.create(s, "t", 1);
        new Producer(s, "x");
        Producer p = new Producer(s, "x");
        p.write(t, 0, 0, 1);
        s.check("old epoch", p.end(true).with("producerEpoch: 0"));
        s.check("future epoch", p.end(true).with("producerEpoch: 2"));
        s.check("another producer id", p.end(true).with("producerId: ?", Producer.idempotentId(s)));
        s.check("unknown transactional id", p.end(true).with("transactionalId: ?", Producer.transactionalId(s, "y")));
        s.check("empty transactional id", p.end(true).with("transactionalId: ''"));
        s.check("still open", p.describe());
    }

    private static void nothingBegun(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = new Producer(s, "x");
        p.checkEnd("commit at the start", true);
        p.checkEnd("abort at the start", false);
        s.check("first result", p.describe());
        s.setUp(p.addPartitions(t, 0));
        p.checkEnd("commit without records", true);
        p.checkEnd("commit after a commit", true);
        p.checkEnd("abort after a commit", false);
        p.checkEnd("abort once more", false);
        p.checkEnd("commit once more", true);
        s.check("second result", p.describe());
        s.check("the log", fetch(t, 0, 0));
    }

    private static void timeout(Session s) {
        Topic t = Topics.create(s, "t", 1);
        // Kafka also gives each write to its transaction log only this long to reach the followers.
        int timeoutMs = s.cluster().isSingleNode() ? 100 : 5_000;
        Producer p = new Producer(s, "x", timeoutMs);
        s.setUp(p.addPartitions(t, 0).at(3));
        p.awaitCompletion();
        s.check("aborted", p.describe());
        s.check("the marker", readCommitted(fetch(t, 0, 0)));
        s.check("commit", p.end(true));
        s.check("abort", p.end(false));
        s.check("add a partition", p.addPartitions(t, 0).at(3));
        s.check("write", p.produce(t, 0, 0, 1));
        s.check("recover", p.reinit());
    }
}
