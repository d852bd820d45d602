package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Topics.createPartitions;
import static differential.fixtures.Topics.createTopics;
import static differential.fixtures.Topics.deleteTopics;
import static differential.fixtures.Topics.metadata;
import static differential.fixtures.Topics.newTopic;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_TOPICS;

import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Batch;
import differential.fixtures.Configs;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.BiConsumer;

/** CreateTopics, DeleteTopics and CreatePartitions. */
final class TopicAdminCases {
    static final List<Case> ALL = List.of(
            Case.of("create-topics/success", CREATE_TOPICS, TopicAdminCases::create),
            Case.of("create-topics/names", CREATE_TOPICS, TopicAdminCases::names),
            Case.of("create-topics/counts", CREATE_TOPICS, TopicAdminCases::counts),
            Case.of("create-topics/assignments", CREATE_TOPICS, TopicAdminCases::assignments),
            Case.of("create-topics/configs", CREATE_TOPICS, TopicAdminCases::configs),
            Case.of("delete-topics/by-name", DELETE_TOPICS, TopicAdminCases::deleteByName),
            Case.of("delete-topics/by-id", DELETE_TOPICS, TopicAdminCases::deleteById).since(6),
            Case.of("create-partitions/success", CREATE_PARTITIONS, TopicAdminCases::grow),
            Case.of("create-partitions/errors", CREATE_PARTITIONS, TopicAdminCases::growErrors));

    private TopicAdminCases() {}

    private static Request creation(String template, Object... arguments) {
        return brief(createTopics(List.of(Fields.of(template, arguments))));
    }

    /** Leaves out the configs in the answer, which {@code create-topics/success} compares in full. */
    private static Request brief(Request creation) {
        return creation.comparing(answer -> answer.findParents("configs").stream()
                .filter(topic -> !topic.get("configs").isEmpty())
                .forEach(topic -> ((ObjectNode) topic).remove("configs")));
    }

    private static void create(Session s) {
        s.check("with configs", createTopics(List.of(newTopic(s.name("t"), 2, "cleanup.policy=compact,delete",
                "retention.ms=-1", "segment.bytes=52428800", "message.timestamp.type=CreateTime"))));
        s.check("defaults", creation("name: ?, numPartitions: -1, replicationFactor: -1", s.name("defaults")));
        s.check("validate only", brief(createTopics(List.of(newTopic(s.name("dry"), 2)))).with("validateOnly: true"));
        s.check("no topics", createTopics(List.of()));
        Topics.settle(s);
        s.check("result", metadata(s.name("t"), s.name("defaults"), s.name("dry")));
    }

    private static void names(Session s) {
        Topics.create(s, "a_b", 1);
        for (String name : List.of("", ".", "..", "a b", "a/b", "caf\u00e9", "x".repeat(250), "__cluster_metadata")) {
            s.check("name '" + name.substring(0, Math.min(name.length(), 20)) + "'", createTopics(List.of(newTopic(name, 1))));
        }
        String longest = s.name("x".repeat(249 - s.name("").length()));
        s.check("249 characters", brief(createTopics(List.of(newTopic(longest, 1)))));
        s.check("deleting the longest name", deleteTopics(longest));
        s.check("exists", createTopics(List.of(newTopic(s.name("a_b"), 1))));
        s.check("exists, validate only", createTopics(List.of(newTopic(s.name("a_b"), 1))).with("validateOnly: true"));
        s.check("collides", createTopics(List.of(newTopic(s.name("a.b"), 1))));
        s.check("repeated beside a good one",
                brief(createTopics(List.of(newTopic(s.name("x"), 1), newTopic(s.name("y"), 1), newTopic(s.name("x"), 2)))));
    }

    private static void counts(Session s) {
        for (int[] counts : new int[][] {{0, 1}, {-2, 1}, {1, 0}, {1, -2}, {1, 2}, {0, 0}, {10_001, 1}}) {
            s.check(counts[0] + " partitions, " + counts[1] + " replicas",
                    creation("name: ?, numPartitions: ?, replicationFactor: ?", s.name("t"), counts[0], counts[1]));
        }
        s.check("too many in sum", createTopics(List.of(newTopic(s.name("a"), 6000), newTopic(s.name("b"), 6000)))
                .with("validateOnly: true"));
    }

    private static void assignments(Session s) {
        BiConsumer<String, String> check = (label, assignments) -> s.check(label, creation(
                "name: ?, numPartitions: -1, replicationFactor: -1, assignments: [" + assignments + "]", s.freshName("t")));
        check.accept("valid", "{partitionIndex: 1, brokerIds: [1]}, {partitionIndex: 0, brokerIds: [1]}");
        check.accept("unknown broker", "{partitionIndex: 0, brokerIds: [2]}");
        check.accept("a broker twice", "{partitionIndex: 0, brokerIds: [1, 1]}");
        check.accept("no brokers", "{partitionIndex: 0, brokerIds: []}");
        check.accept("not from 0", "{partitionIndex: 1, brokerIds: [1]}");
        check.accept("a partition twice", "{partitionIndex: 0, brokerIds: [1]}, {partitionIndex: 0, brokerIds: [1]}");
        String assigned = "name: ?, assignments: [{partitionIndex: 0, brokerIds: [1]}], ";
        s.check("with a partition count", creation(assigned + "numPartitions: 1, replicationFactor: -1", s.name("u")));
        s.check("with a replication factor", creation(assigned + "numPartitions: -1, replicationFactor: 1", s.name("u")));
    }

    private static void configs(Session s) {
        for (String config : List.of("no.such.key=1", "retention.ms=soon", "retention.ms", "cleanup.policy=shred")) {
            s.check(config, createTopics(List.of(newTopic(s.name("t"), 1, config))));
        }
        s.check("bad config and bad count", createTopics(List.of(newTopic(s.name("t"), 0, "no.such.key=1"))));
    }

    private static void deleteByName(Session s) {
        Topic t = Topics.create(s, "t", 2, "retention.ms=86400000");
        Topic u = Topics.create(s, "u", 1);
        append(s, t, 0, Batch.of(2));
        s.check("known and unknown", deleteTopics(t.name(), s.name("missing")));
        s.check("a name twice", deleteTopics(u.name(), u.name()));
        s.check("illegal name", deleteTopics("a b"));
        s.check("no topics", deleteTopics());
        Topics.settle(s);
        s.check("again", deleteTopics(t.name()));
        s.check("result", metadata(t.name(), u.name()));
        Topic recreated = Topics.create(s, "t", 1);
        s.check("recreated empty", fetch(recreated, 0, 0));
        s.check("recreated without configs", Configs.describe(Configs.TOPIC, t.name(), "retention.ms"));
    }

    private static void deleteById(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Request none = deleteTopics();
        s.check("unknown id", none.with("topics: [{name: null, topicId: ?}]", Topics.missing(s).id()));
        s.check("neither name nor id", none.with("topics: [{name: null}]"));
        s.check("both name and id", none.with("topics: [{name: ?, topicId: ?}]", t.name(), t.id()));
        s.check("an id twice", none.with("topics: [{name: null, topicId: ?}, {name: null, topicId: ?}]", t.id(), t.id()));
        s.check("once by name, once by id", none.with("topics: [{name: ?}, {name: null, topicId: ?}]", t.name(), t.id()));
        s.check("known id", none.with("topics: [{name: null, topicId: ?}]", t.id()));
    }

    private static void grow(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("validate only", createPartitions(t, 9).with("validateOnly: true"));
        s.check("to two", createPartitions(t, 2));
        s.check("to three, assigned", createPartitions(t, 3).with("topics: [{name: ?, count: 3, assignments: [{brokerIds: [1]}]}]", t));
        Topics.awaitReady(s, t.name(), 3);
        s.check("result", metadata(t.name()));
        s.check("the new partition works", produce(t, 2, Batch.of(1)));
    }

    private static void growErrors(Session s) {
        Topic t = Topics.create(s, "t", 2);
        for (int count : new int[] {2, 1, -1}) {
            s.check("to " + count, createPartitions(t, count));
        }
        s.check("unknown topic", createPartitions(Topics.missing(s), 2));
        for (String assignments : List.of("", "{brokerIds: [2]}", "{brokerIds: [1, 1]}", "{brokerIds: []}",
                "{brokerIds: [1]}, {brokerIds: [1]}")) {
            s.check("assignments [" + assignments + "]",
                    createPartitions(t, 3).with("topics: [{name: ?, count: 3, assignments: [" + assignments + "]}]", t));
        }
        s.check("a topic twice", createPartitions(t, 3).with(
                "topics: [{name: ?, count: 3, assignments: null}, {name: ?, count: 4, assignments: null}]", t, t));
    }
}
