package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Acl.onTransaction;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.wire.Request.request;
import static org.apache.kafka.common.acl.AclOperation.CLUSTER_ACTION;
import static org.apache.kafka.common.acl.AclOperation.DELETE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_RECORDS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_PRODUCERS;
import static org.apache.kafka.common.protocol.ApiKeys.FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FOR_LEADER_EPOCH;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Acl;
import differential.fixtures.Batch;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.Function;
import org.apache.kafka.common.acl.AclOperation;

/** The APIs that work on a partition's log. */
final class LogRows {
    static final List<Case> ALL = List.of(
            row(PRODUCE, LogRows::producing),
            row(FETCH, LogRows::fetching),
            row(LIST_OFFSETS, s -> perTopic(s, DESCRIBE, topic -> listOffsets(topic, 0, LATEST))),
            row(DELETE_RECORDS, s -> perTopic(s, DELETE, topic -> deleteRecords(topic, 0, 1))),
            row(OFFSET_FOR_LEADER_EPOCH, s -> perTopic(s, DESCRIBE, LogRows::endOfEpoch)
                    .also("ClusterAction instead", endOfEpoch(Topics.missing(s)), onCluster(CLUSTER_ACTION))),
            row(DESCRIBE_PRODUCERS, s -> perTopic(s, READ, topic -> Producer.describeProducers(topic, 0))));

    private LogRows() {}

    private static Row perTopic(Session s, AclOperation operation, Function<Topic, Request> on) {
        return perTopic(s, filled(s), operation, on);
    }

    /** A row for an API that checks one operation on each topic. */
    private static Row perTopic(Session s, Topic t, AclOperation operation, Function<Topic, Request> on) {
        Topic missing = Topics.missing(s);
        return new Row(on.apply(t), onTopic(operation, t))
                .also("one topic of two", on.apply(Topics.create(s, "other", 1)).and(on.apply(t)), onTopic(operation, t))
                .also("missing topic, no ACLs", on.apply(missing))
                .also("missing topic, authorized", on.apply(missing), onTopic(operation, missing))
                .also("illegal topic, no ACLs", on.apply(new Topic("a b", missing.id())));
    }

    private static Topic filled(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(2));
        return t;
    }

    private static Row producing(Session s) {
        Topic t = filled(s);
        Producer p = new Producer(s, "x");
        s.setUp(p.addPartitions(t, 0));
        Request transactional = p.produce(t, 0, 0, 1);
        Request plain = produce(t, 0, Batch.of(1));
        Acl write = onTopic(WRITE, t);
        Acl transact = onTransaction(WRITE, p.transactionalId);
        return perTopic(s, t, WRITE, topic -> produce(topic, 0, Batch.of(1)))
                .also("missing partition, no ACLs", produce(t, 7, Batch.of(1)))
                .also("bad batch, no ACLs", produce(t, 0, Batch.of(1).magic(1)))
                .also("bad acks, no ACLs", plain.with("acks: 5"))
                .also("no acks, no ACLs", plain.with("acks: 0"))
                .also("idempotent", produce(t, 0, Batch.of(1).producer(Producer.idempotentId(s), 0, 0)), write)
                .also("a transactional id on a plain batch", plain.with("transactionalId: ?", p.transactionalId), write)
                .also("transactional, no ACLs", transactional)
                .also("transactional, only the topic", transactional, write)
                .also("transactional, only the id", transactional, transact)
                .also("transactional, naming no id", transactional.with("transactionalId: null"), write, transact)
                .also("transactional, authorized", transactional, write, transact);
    }

    private static Row fetching(Session s) {
        Topic t = filled(s);
        String asReplica = "replicaId: 2, replicaState: {replicaId: 2}";
        return perTopic(s, t, READ, topic -> fetch(topic, 0, 0))
                .also("missing partition, no ACLs", fetch(t, 7, 0))
                .also("a refusal does not wait", fetch(t, 0, 2).with("maxWaitMs: 60000"))
                .also("replica id, with Read", fetch(t, 0, 0).with(asReplica), onTopic(READ, t))
                .also("replica id, missing topic", fetch(Topics.missing(s), 0, 0).with(asReplica))
                .also("replica id, with ClusterAction", fetch(t, 0, 0).with(asReplica), onCluster(CLUSTER_ACTION))
                .also("no replica id, with ClusterAction", fetch(t, 0, 0), onCluster(CLUSTER_ACTION));
    }

    private static Request endOfEpoch(Topic topic) {
        return request(OFFSET_FOR_LEADER_EPOCH, "replicaId: -1, topics: [{topic: ?, partitions: [{partition: 0, leaderEpoch: 0}]}]", topic);
    }
}
