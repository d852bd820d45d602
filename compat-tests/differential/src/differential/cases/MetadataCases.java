package differential.cases;

import static differential.fixtures.Topics.describePartitions;
import static differential.fixtures.Topics.metadata;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TOPIC_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;

import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Metadata and DescribeTopicPartitions. */
final class MetadataCases {
    static final List<Case> ALL = List.of(
            Case.of("metadata/topics", METADATA, MetadataCases::topics),
            Case.of("metadata/auto-creation", METADATA, MetadataCases::autoCreation),
            Case.of("metadata/by-id", METADATA, MetadataCases::byId).since(10),
            Case.of("metadata/internal-topic", METADATA, MetadataCases::internalTopic),
            Case.of("describe-topic-partitions/topics", DESCRIBE_TOPIC_PARTITIONS, MetadataCases::describe),
            Case.of("describe-topic-partitions/pages", DESCRIBE_TOPIC_PARTITIONS, MetadataCases::pages));

    private MetadataCases() {}

    private static void topics(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Topic u = Topics.create(s, "u", 1);
        s.check("two topics", metadata(u.name(), t.name()));
        s.check("a topic twice", metadata(u.name(), u.name()));
        s.check("empty list", metadata().comparing(s.ownEntries("/topics", "name")));
        if (s.version() >= 1) {
            s.check("null list", metadata().with("topics: null").comparing(s.ownEntries("/topics", "name")));
        }
        if (s.version() >= 8) {
            s.check("authorized operations", metadata(u.name(), s.name("missing"))
                    .with("includeClusterAuthorizedOperations: true, includeTopicAuthorizedOperations: true"));
        }
    }

    private static void autoCreation(Session s) {
        if (s.version() >= 4) {
            s.check("not allowed", metadata(s.name("missing")));
            s.check("illegal name, not allowed", metadata("a b"));
            Topics.settle(s);
            s.check("still missing", metadata(s.name("missing")));
        }
        s.check("illegal names", metadata("a b", "", ".", "..", "x".repeat(250)).with("allowAutoTopicCreation: true"));
        s.check("allowed", metadata(s.name("auto")).with("allowAutoTopicCreation: true"));
        Topics.awaitReady(s, s.name("auto"), 1);
        s.check("created", metadata(s.name("auto")));
    }

    private static void byId(Session s) {
        Topic t = Topics.create(s, "t", 1);
        s.check("known id", metadata().with("topics: [{name: null, topicId: ?}]", t.id()));
        s.check("unknown id", metadata().with("topics: [{name: null, topicId: ?}]", Topics.missing(s).id()));
        s.check("id with an empty name", metadata().with("topics: [{name: '', topicId: ?}]", t.id()));
        s.check("an id and a name", metadata().with("topics: [{name: null, topicId: ?}, {name: ?}]", t.id(), s.name("other")));
    }

    private static void internalTopic(Session s) {
        Groups.group(s, "g");
        s.check("offsets topic", metadata("__consumer_offsets"));
    }

    private static void describe(Session s) {
        Topic b = Topics.create(s, "b", 2);
        Topic a = Topics.create(s, "a", 1);
        s.check("sorted by name", describePartitions(b.name(), a.name(), b.name()));
        s.check("unknown topic", describePartitions(s.name("0"), a.name()));
        s.check("illegal name", describePartitions("a b"));
        // The cursor and the limit confine a request for all topics to this case's own.
        s.check("all topics", describePartitions().with("responsePartitionLimit: 2, cursor: {topicName: ?}", a.name()));
    }

    private static void pages(Session s) {
        Topic a = Topics.create(s, "a", 3);
        Topic b = Topics.create(s, "b", 2);
        Request both = describePartitions(a.name(), b.name());
        for (int limit : new int[] {0, 2, 3, 4, 5}) {
            s.check("limit " + limit, both.with("responsePartitionLimit: ?", limit));
        }
        for (int partition : new int[] {2, 3, 9, -1}) {
            s.check("from partition " + partition, both.with("cursor: {topicName: ?, partitionIndex: ?}", a.name(), partition));
        }
        s.check("from the second topic", both.with("cursor: {topicName: ?, partitionIndex: 1}", b.name()));
        s.check("cursor outside the request", describePartitions(a.name()).with("cursor: {topicName: ?}", b.name()));
    }
}
