package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Acl.onTransaction;
import static differential.fixtures.Groups.group;
import static differential.wire.Request.request;
import static org.apache.kafka.common.acl.AclOperation.ALTER;
import static org.apache.kafka.common.acl.AclOperation.CLUSTER_ACTION;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.IDEMPOTENT_WRITE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_OFFSETS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.ADD_PARTITIONS_TO_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TRANSACTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.END_TXN;
import static org.apache.kafka.common.protocol.ApiKeys.INIT_PRODUCER_ID;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_TRANSACTIONS;
import static org.apache.kafka.common.protocol.ApiKeys.TXN_OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.WRITE_TXN_MARKERS;

import differential.fixtures.Acl;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.stream.Stream;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.acl.AclOperation;

/** The APIs of producer ids and transactions. */
final class TransactionRows {
    static final List<Case> ALL = List.of(
            row(INIT_PRODUCER_ID, TransactionRows::initialising),
            row(ADD_PARTITIONS_TO_TXN, TransactionRows::addingPartitions),
            row(ADD_OFFSETS_TO_TXN, TransactionRows::addingOffsets),
            row(TXN_OFFSET_COMMIT, TransactionRows::committingOffsets),
            row(END_TXN, TransactionRows::ending),
            row(WRITE_TXN_MARKERS, TransactionRows::marking),
            row(DESCRIBE_TRANSACTIONS, TransactionRows::describing),
            row(LIST_TRANSACTIONS, TransactionRows::listing));

    /** From this version on, only brokers send AddPartitionsToTxn. */
    private static final int BETWEEN_BROKERS = 4;

    private TransactionRows() {}

    private static Acl own(Producer p) {
        return onTransaction(WRITE, p.transactionalId);
    }

    private static Row initialising(Session s) {
        Producer p = new Producer(s, "x");
        Request idempotent = Producer.init(null);
        Acl write = onTopic(WRITE, s.name("t"));
        Acl writeAny = onTopic(WRITE, "*");
        return new Row(Producer.init(p.transactionalId), own(p))
                .also("empty id, no ACLs", Producer.init(""))
                .also("idempotent, no ACLs", idempotent)
                .also("idempotent, only a transactional id", idempotent, own(p))
                .also("idempotent, IdempotentWrite", idempotent, onCluster(IDEMPOTENT_WRITE))
                .also("idempotent, Read on a topic", idempotent, write.operation(READ))
                .also("idempotent, Write on a topic", idempotent, write)
                .also("idempotent, All on a prefix", idempotent, write.operation(AclOperation.ALL).prefixed())
                .also("idempotent, Write but denied IdempotentWrite", idempotent, write, onCluster(IDEMPOTENT_WRITE).denied())
                .also("idempotent, the one topic denied", idempotent, write, write.denied())
                .also("idempotent, its prefix denied", idempotent, write, onTopic(WRITE, s.name("")).prefixed().denied())
                .also("idempotent, every topic denied", idempotent, write, writeAny.denied())
                .also("idempotent, one topic of a prefix denied", idempotent, write.prefixed(), write.denied())
                .also("idempotent, one prefix of all denied", idempotent, writeAny, write.prefixed().denied());
    }

    private static Row addingPartitions(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic missing = Topics.missing(s);
        Producer p = new Producer(s, "x");
        Request add = p.addPartitions(t, 0);
        if (s.version() >= BETWEEN_BROKERS) {
            return new Row(add, onCluster(CLUSTER_ACTION)).also("a producer's ACLs instead", add, own(p), onTopic(WRITE, t));
        }
        return new Row(add, own(p), onTopic(WRITE, t))
                .also("one topic of two", p.addPartitions(missing, 0).and(add), own(p), onTopic(WRITE, t))
                .also("missing topic, authorized", p.addPartitions(missing, 0), own(p), onTopic(WRITE, "*"))
                .also("internal topic", p.addPartitions(new Topic("__transaction_state", Uuid.ZERO_UUID), 0), own(p), onTopic(WRITE, "*"));
    }

    private static Row addingOffsets(Session s) {
        Producer p = new Producer(s, "x");
        String g = group(s, "g");
        return new Row(p.addOffsets(g), own(p), onGroup(READ, g));
    }

    private static Row committingOffsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic missing = Topics.missing(s);
        Producer p = new Producer(s, "x");
        String g = group(s, "g");
        s.setUp(p.addOffsets(g));
        Request commit = p.commitOffset(g, t, 0, 1);
        Acl[] needs = {own(p), onGroup(READ, g), onTopic(READ, t)};
        return new Row(commit, needs)
                .also("one topic of two", p.commitOffset(g, missing, 0, 1).and(commit), needs)
                .also("missing topic, authorized", p.commitOffset(g, missing, 0, 1), own(p), onGroup(READ, g), onTopic(READ, missing));
    }

    private static Producer writing(Session s, Topic... topics) {
        Producer p = new Producer(s, "x");
        Stream.of(topics).forEach(topic -> p.write(topic, 0, 0, 1));
        return p;
    }

    private static Row ending(Session s) {
        Producer p = writing(s, Topics.create(s, "t", 1));
        return new Row(p.end(true), own(p));
    }

    private static Row marking(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = writing(s, t);
        Request abort = request(WRITE_TXN_MARKERS, "markers: [{producerId: ?, producerEpoch: ?, transactionResult: false, "
                + "coordinatorEpoch: 5, topics: [{name: ?, partitionIndexes: [0]}]}]", p.id, p.epoch, t);
        return new Row(abort, onCluster(ALTER))
                .also("ClusterAction instead", abort, onCluster(CLUSTER_ACTION))
                .also("a producer's ACLs instead", abort, own(p), onTopic(WRITE, t));
    }

    private static Row describing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Producer p = writing(s, t, Topics.create(s, "other", 1));
        Acl describe = onTransaction(DESCRIBE, p.transactionalId);
        return new Row(p.describe(), describe, onTopic(DESCRIBE, t))
                .also("one id of two", Producer.describe(s.name("unknown"), p.transactionalId), describe);
    }

    private static Row listing(Session s) {
        Producer p = new Producer(s, "x");
        new Producer(s, "other");
        Request list = request(LIST_TRANSACTIONS, "").comparing(s.ownEntries("/transactionStates", "transactionalId"));
        s.await("every transaction coordinator to load", list, Answers::succeeded);
        return new Row(list, onTransaction(DESCRIBE, p.transactionalId)).also("Describe on the cluster instead", list, onCluster(DESCRIBE));
    }
}
