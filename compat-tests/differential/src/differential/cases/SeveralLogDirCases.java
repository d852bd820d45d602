package differential.cases;

import static differential.fixtures.Configs.BROKER;
import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.LogDirs.awaitOnlyIn;
import static differential.fixtures.LogDirs.describe;
import static differential.fixtures.LogDirs.place;
import static differential.fixtures.Records.EARLIEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.deleteRecords;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.wire.Answers.succeeded;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_REPLICA_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Batch;
import differential.fixtures.Consumption;
import differential.fixtures.LogDirs;
import differential.fixtures.Producer;
import differential.fixtures.Records;
import differential.fixtures.Tiers;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/**
 * AlterReplicaLogDirs and DescribeLogDirs on a broker with three log directories. Each broker places
 * a new replica in a way of its own, so a case first moves its replicas to a known directory.
 */
final class SeveralLogDirCases {
    static final List<Case> ALL = List.of(
            Case.of("log-dirs/move", ALTER_REPLICA_LOG_DIRS, SeveralLogDirCases::move),
            Case.of("log-dirs/errors", ALTER_REPLICA_LOG_DIRS, SeveralLogDirCases::errors),
            Case.of("log-dirs/before-the-replica", ALTER_REPLICA_LOG_DIRS, SeveralLogDirCases::beforeTheReplica),
            Case.of("log-dirs/tiered", ALTER_REPLICA_LOG_DIRS, SeveralLogDirCases::tiered).since(2),
            Case.of("log-dirs/describe", DESCRIBE_LOG_DIRS, SeveralLogDirCases::describeSpread),
            Case.of("log-dirs/settings", INCREMENTAL_ALTER_CONFIGS, SeveralLogDirCases::settings).since(1),
            Case.of("log-dirs/future-replica", DESCRIBE_LOG_DIRS, SeveralLogDirCases::futureReplica).since(4).as(Case.Kind.EXCLUSIVE),
            Case.of("log-dirs/cordon-one", DESCRIBE_LOG_DIRS, SeveralLogDirCases::cordonOne).since(4).as(Case.Kind.EXCLUSIVE),
            Case.of("log-dirs/cordon-all", DESCRIBE_LOG_DIRS, SeveralLogDirCases::cordonAll).since(5).as(Case.Kind.EXCLUSIVE));

    private static final String THROTTLE = "replica.alter.log.dirs.io.max.bytes.per.second";
    private static final String CORDONED = "cordoned.log.dirs";

    private SeveralLogDirCases() {}

    private static void move(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        Topic t = createIn(s, dirs.get(0), 1);
        Batch idempotent = Batch.of(2).producer(Producer.idempotentId(s), 0, 0);
        Producer p = new Producer(s, "p");
        append(s, t, 0, Batch.of(3), idempotent);
        p.write(t, 0, 0, 2);
        p.finish(false);
        p.write(t, 0, 2, 1);
        s.setUp(deleteRecords(t, 0, 1));
        s.check("to the second directory", place(dirs.get(1), t.name(), 0));
        awaitOnlyIn(s, dirs.get(1), t.name(), 0);
        s.check("moved", describe(t.name(), 0));
        s.check("the leader epoch", Topics.metadata(t.name()));
        s.check("the earliest offset", listOffsets(t, 0, EARLIEST));
        s.check("with an open transaction", readCommitted(fetch(t, 0, 1)));
        s.check("a retried batch", produce(t, 0, idempotent));
        p.finish(true);
        s.check("back again", place(dirs.get(0), t.name(), 0));
        awaitOnlyIn(s, dirs.get(0), t.name(), 0);
        Consumption.check(s, "with both transactions ended", t, 1, Records::readCommitted);
    }

    private static void errors(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        String t = createIn(s, dirs.get(0), 2).name();
        s.check("where it is", place(dirs.get(0), t, 0));
        s.check("an unknown directory", place("/no/such/directory", t, 0));
        s.check("a directory with a slash", place(dirs.get(1) + "/", t, 0));
        s.check("the last directory counts", place(dirs.get(1), t, 0, 1, 7).and(place(dirs.get(2), t, 0)));
        awaitOnlyIn(s, dirs.get(2), t, 0);
        awaitOnlyIn(s, dirs.get(1), t, 1);
        s.check("result", describe(t, 0, 1));
    }

    /** The broker refuses the request, but remembers the directory. The reassignment tool relies on that. */
    private static void beforeTheReplica(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        s.check("three partitions", place(dirs.get(2), s.name("t"), 0, 1, 2));
        s.check("one of them elsewhere", place(dirs.get(1), s.name("t"), 1));
        s.check("created", describe(Topics.create(s, "t", 3).name(), 0, 1, 2));
    }

    private static void tiered(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        Topic t = createIn(s, dirs.get(0), 1, Tiers.tiered(Tiers.ONLY_ACTIVE_IS_LOCAL));
        Tiers.appendSegments(s, t, 0, 2);
        Tiers.awaitLocalStart(s, t, 8);
        s.check("the move", place(dirs.get(1), t.name(), 0));
        awaitOnlyIn(s, dirs.get(1), t.name(), 0);
        s.check("only the local part moved", describe(t.name(), 0));
        Consumption.check(s, "both tiers", t, 0);
        Tiers.appendSegments(s, t, 3, 3);
        Tiers.awaitLocalStart(s, t, 12);
        Tiers.checkBounds(s, "uploads go on", t);
    }

    private static void describeSpread(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        Topic t = createIn(s, dirs.get(0), 3);
        append(s, t, 1, Batch.of(3));
        s.setUp(place(dirs.get(2), t.name(), 1));
        awaitOnlyIn(s, dirs.get(2), t.name(), 1);
        s.check("all partitions", describe(t.name(), 0, 1, 2));
        s.check("one directory's partition", describe(t.name(), 1, 7));
        s.check("no topics", request(DESCRIBE_LOG_DIRS, "topics: []"));
        s.check("all topics", request(DESCRIBE_LOG_DIRS, "topics: null").comparing(answer -> answer.get("results")
                .forEach(dir -> ((ArrayNode) dir.get("topics")).removeIf(topic -> !topic.get("name").asText().equals(t.name())))));
    }

    private static void settings(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        for (String config : List.of(THROTTLE + "=0", THROTTLE + "=-1", CORDONED + "=", CORDONED + "=DIR", CORDONED + "=DIR/",
                CORDONED + "=*", CORDONED + "=*,DIR", CORDONED + "=/no/such/directory")) {
            String real = config.replace("DIR", dirs.get(1));
            s.check("one broker, " + config, alter(BROKER, "1", SET, real).with("validateOnly: true"));
            s.check("all brokers, " + config, alter(BROKER, "", SET, real).with("validateOnly: true"));
        }
    }

    /** A throttle of one byte a second keeps the move from finishing. */
    private static void futureReplica(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        Topic t = createIn(s, dirs.get(0), 1, Tiers.SMALL_SEGMENTS);
        Tiers.appendSegments(s, t, 0, 6);
        Request describe = describe(t.name(), 0).comparing(SeveralLogDirCases::maskProgress);
        try {
            s.setUp(alter(BROKER, "1", SET, THROTTLE + "=1"));
            Topics.settle(s);
            s.check("start", place(dirs.get(1), t.name(), 0));
            s.check("started", describe);
            s.check("produce meanwhile", produce(t, 0, Batch.of(1)));
            s.check("the same move again", place(dirs.get(1), t.name(), 0));
            s.check("redirect", place(dirs.get(2), t.name(), 0));
            s.check("redirected", describe);
            s.check("cancel", place(dirs.get(0), t.name(), 0));
            s.check("cancelled", describe);
            s.check("start again", place(dirs.get(1), t.name(), 0));
        } finally {
            s.setUp(alter(BROKER, "1", DELETE, THROTTLE));
        }
        awaitOnlyIn(s, dirs.get(1), t.name(), 0);
        s.check("finished without the throttle", describe);
        Consumption.check(s, "the records", t, 0);
    }

    /** How much a future replica has copied depends on the size of the broker's reads. */
    private static void maskProgress(JsonNode answer) {
        for (JsonNode partition : answer.findParents("isFutureKey")) {
            if (partition.get("isFutureKey").asBoolean() && partition.get("offsetLag").asLong() > 0) {
                ((ObjectNode) partition).put("offsetLag", "<behind>").put("partitionSize", "<a part>");
            }
        }
    }

    private static void cordonOne(Session s) {
        List<String> dirs = LogDirs.all(s, 1);
        Topic t = createIn(s, dirs.get(1), 2);
        try {
            s.check("cordon two directories", alter(BROKER, "1", SET, CORDONED + "=" + dirs.get(0) + "," + dirs.get(1)));
            Topics.settle(s);
            s.check("replicas stay", describe(t.name(), 0, 1));
            s.check("produce", produce(t, 0, Batch.of(1)));
            s.check("to a cordoned directory", place(dirs.get(0), t.name(), 0));
            s.check("where it is", place(dirs.get(1), t.name(), 0));
            s.check("out of a cordoned directory", place(dirs.get(2), t.name(), 0));
            awaitOnlyIn(s, dirs.get(2), t.name(), 0);
            s.check("new replicas", describe(Topics.create(s, "new", 3).name(), 0, 1, 2));
        } finally {
            s.check("lift the cordon", alter(BROKER, "1", DELETE, CORDONED));
            Topics.settle(s);
        }
        s.check("lifted", describe(t.name(), 0, 1));
    }

    /** No topic can be created meanwhile, so this cannot use {@link Topics#settle}. */
    private static void cordonAll(Session s) {
        Request create = Topics.createTopics(List.of(Topics.newTopic(s.name("t"), 1))).with("validateOnly: true");
        try {
            s.check("cordon all", alter(BROKER, "1", SET, CORDONED + "=*"));
            s.checkOnce(answer -> !succeeded(answer), "create a topic", create);
            s.check("assign a replica", Topics.createTopics(List.of(Topics.assignedTopic(s.name("t"), List.of(List.of(1))))));
            s.check("cordoned", request(DESCRIBE_LOG_DIRS, "topics: []"));
        } finally {
            s.setUp(alter(BROKER, "1", DELETE, CORDONED));
            s.await("the cordon to be lifted", create, Answers::succeeded);
        }
    }

    private static Topic createIn(Session s, String dir, int partitions, String... configs) {
        Topic topic = Topics.create(s, "t", partitions, configs);
        for (int partition = 0; partition < partitions; partition++) {
            s.setUp(place(dir, topic.name(), partition));
            awaitOnlyIn(s, dir, topic.name(), partition);
        }
        return topic;
    }
}
