package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onCluster;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Topics.createPartitions;
import static differential.fixtures.Topics.createTopics;
import static differential.fixtures.Topics.deleteTopics;
import static differential.fixtures.Topics.describePartitions;
import static differential.fixtures.Topics.metadata;
import static differential.fixtures.Topics.newTopic;
import static org.apache.kafka.common.acl.AclOperation.ALTER;
import static org.apache.kafka.common.acl.AclOperation.ALTER_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.CREATE;
import static org.apache.kafka.common.acl.AclOperation.DELETE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.acl.AclOperation.IDEMPOTENT_WRITE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.acl.AclOperation.WRITE;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TOPIC_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;

import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Acl;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.common.protocol.Errors;

/** The APIs that describe, create and delete topics. */
final class TopicRows {
    static final List<Case> ALL = List.of(
            row(METADATA, TopicRows::looking),
            row(DESCRIBE_TOPIC_PARTITIONS, TopicRows::describing),
            row(CREATE_TOPICS, TopicRows::creating),
            row(DELETE_TOPICS, TopicRows::deleting),
            row(CREATE_PARTITIONS, TopicRows::growing));

    private TopicRows() {}

    private static Row looking(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        String missing = s.name("missing");
        Acl describe = onTopic(DESCRIBE, t);
        Request all = metadata().with("topics: ?", s.version() == 0 ? List.of() : null).comparing(s.ownEntries("/topics", "name"));
        Request operations = metadata(t.name(), other.name(), missing)
                .with("includeClusterAuthorizedOperations: true, includeTopicAuthorizedOperations: true");
        return new Row(metadata(t.name()), describe)
                .also("one topic of two", metadata(other.name(), t.name()), describe)
                .also("all topics", all, describe)
                .also("all topics, with Describe on the cluster", all, onCluster(DESCRIBE))
                .also("missing and illegal topics, no ACLs", metadata(missing, "a b"))
                .also("internal topic, no ACLs", metadata("__consumer_offsets"))
                .alsoIf(s.version() >= 4, "missing topic, authorized", metadata(missing), onTopic(DESCRIBE, missing))
                .also("auto-creation, only Describe", autoCreate(missing), onTopic(DESCRIBE, missing))
                .also("auto-creation, only Create", autoCreate(missing), onTopic(CREATE, missing), onCluster(CREATE))
                .also("auto-creation, Create on the topic", autoCreate(s.name("auto-a")),
                        onTopic(DESCRIBE, s.name("auto-a")), onTopic(CREATE, s.name("auto-a")))
                .also("auto-creation, Create on the cluster", autoCreate(s.name("auto-b")),
                        onTopic(DESCRIBE, s.name("auto-b")), onCluster(CREATE))
                .alsoIf(s.version() >= 8, "operations", operations, onTopic(WRITE, t), onTopic(ALTER_CONFIGS, t),
                        onTopic(CREATE, other), onCluster(CREATE))
                .alsoIf(s.version() >= 8, "operations on the cluster", operations, onCluster(ALTER), onCluster(IDEMPOTENT_WRITE))
                .alsoIf(s.version() >= 12, "by id", metadata().with("topics: ?", ids(t, other, Topics.missing(s))), describe);
    }

    /** Compares only whether it was refused: {@code metadata/auto-creation} has the rest. */
    private static Request autoCreate(String topic) {
        return metadata(topic).with("allowAutoTopicCreation: true").comparing(answer -> {
            if (!Answers.has(answer, Errors.TOPIC_AUTHORIZATION_FAILED)) {
                ((ObjectNode) answer).put("topics", "<not refused>");
            }
        });
    }

    private static List<Map<String, Object>> ids(Topic... topics) {
        return Stream.of(topics).map(topic -> Fields.of("name: null, topicId: ?", topic.id())).toList();
    }

    private static Row describing(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Topic other = Topics.create(s, "other", 1);
        Acl describe = onTopic(DESCRIBE, t);
        return new Row(describePartitions(t.name()), describe)
                .also("one topic of two", describePartitions(other.name(), t.name()), describe)
                .also("a refusal beside a full page", describePartitions(other.name(), t.name()).with("responsePartitionLimit: 1"), describe)
                .also("all topics", describePartitions().comparing(s.ownEntries("/topics", "name")), onTopic(READ, t))
                .also("missing topic, no ACLs", describePartitions(s.name("missing")))
                .also("missing topic, authorized", describePartitions(s.name("missing")), onTopic(WRITE, s.name("missing")));
    }

    private static Row creating(Session s) {
        Acl createAny = onTopic(CREATE, s.name("")).prefixed();
        return new Row(creation(s.name("t")), onTopic(CREATE, s.name("t")))
                .also("exists, no ACLs", creation(s.name("t")))
                .also("exists, authorized", creation(s.name("t")), createAny)
                .also("Create on the cluster instead", creation(s.name("a")), onCluster(CREATE))
                .also("Create on the cluster, denied on the topic", creation(s.name("b")).with("validateOnly: true"),
                        onCluster(CREATE), createAny.denied())
                .also("with DescribeConfigs", creation(s.name("c")).with("validateOnly: true"), createAny, createAny.operation(DESCRIBE_CONFIGS))
                .also("one topic of two", creation(s.name("d")).and(creation(s.name("e"))), onTopic(CREATE, s.name("e")))
                .also("a name twice, no ACLs", creation(s.name("f")).and(creation(s.name("f"))))
                .also("illegal and reserved names, no ACLs", creation("a b").and(creation("__cluster_metadata")));
    }

    private static Request creation(String name) {
        return createTopics(List.of(newTopic(name, 1)));
    }

    private static Row deleting(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        Topic other = Topics.create(s, "other", 1);
        String missing = s.name("missing");
        Request byId = deleteTopics().with("topics: ?", ids(other, Topics.missing(s)));
        return new Row(deleteTopics(t.name()), onTopic(DELETE, t))
                .also("one topic of two", deleteTopics(other.name(), u.name()), onTopic(DELETE, u))
                .also("missing topic, no ACLs", deleteTopics(missing))
                .also("missing topic, only Describe", deleteTopics(missing), onTopic(DESCRIBE, missing))
                .also("a name twice, no ACLs", deleteTopics(other.name(), other.name()))
                .also("Delete, but denied Describe", deleteTopics(other.name()), onTopic(DELETE, other), onTopic(DESCRIBE, other).denied())
                .alsoIf(s.version() >= 6, "by id, no ACLs", byId)
                .alsoIf(s.version() >= 6, "by id, only Describe", byId, onTopic(DESCRIBE, other))
                .also("Delete on the cluster instead", deleteTopics(other.name()), onCluster(DELETE));
    }

    private static Row growing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic missing = Topics.missing(s);
        return new Row(createPartitions(t, 2), onTopic(ALTER, t))
                .also("one topic of two", createPartitions(missing, 2).and(createPartitions(t, 3)), onTopic(ALTER, t))
                .also("missing topic, authorized", createPartitions(missing, 2), onTopic(ALTER, missing))
                .also("a topic twice, no ACLs", createPartitions(t, 4).and(createPartitions(t, 4)))
                .also("Alter on the cluster instead", createPartitions(t, 4), onCluster(ALTER));
    }
}
