package differential.cases;

import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Topics.assignedTopic;
import static differential.fixtures.Topics.createTopics;
import static differential.wire.Answers.without;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.CREATE_TOPICS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLUSTER;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_LOG_DIRS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_TOPIC_PARTITIONS;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import differential.fixtures.Batch;
import differential.fixtures.InternalTopics;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** What three healthy nodes report about brokers, replicas and the ISR, and what reaches the followers. */
final class ReplicationCases {
    static final List<Case> ALL = List.of(
            Case.of("replication/metadata", METADATA, s -> describeOnEachNode(s, Topics::metadata)),
            Case.of("replication/topic-partitions", DESCRIBE_TOPIC_PARTITIONS, s -> describeOnEachNode(s, Topics::describePartitions)),
            Case.of("replication/describe-cluster", DESCRIBE_CLUSTER, ReplicationCases::describeCluster),
            Case.of("replication/create-topics", CREATE_TOPICS, ReplicationCases::replicationFactors),
            Case.of("replication/acks-all", PRODUCE, ReplicationCases::acksAll).since(12));

    private ReplicationCases() {}

    private static void describeOnEachNode(Session s, Function<String, Request> describe) {
        List<List<Integer>> replicas = List.of(List.of(1, 2), List.of(3, 1), List.of(2, 3));
        s.setUp(createTopics(List.of(assignedTopic(s.name("t"), replicas))));
        Topic t = Topics.awaitKnown(s, s.name("t"), replicas.size());
        Topics.awaitKnown(s, InternalTopics.OFFSETS, 3);
        for (int node : s.runningNodes()) {
            s.check("a topic, from node " + node, describe.apply(t.name()).to(node));
            s.check("the offsets topic, from node " + node, describe.apply(InternalTopics.OFFSETS).to(node));
        }
    }

    private static void describeCluster(Session s) {
        for (int node : s.runningNodes()) {
            s.check("from node " + node, request(DESCRIBE_CLUSTER, "").to(node));
        }
    }

    /** Each request goes to every node, so at least two of them forward it to the active controller. */
    private static void replicationFactors(Session s) {
        for (int node : s.runningNodes()) {
            for (int factor : new int[] {-1, 2, 3, 4}) {
                Map<String, Object> topic = Fields.of("name: ?, numPartitions: 1, replicationFactor: ?", s.freshName("t"), factor);
                s.check("factor " + factor + ", through node " + node, create(topic).with("validateOnly: true").to(node));
            }
        }
        s.check("an unknown broker", create(assignedTopic(s.name("a"), List.of(List.of(1, 4)))));
        s.check("a broker twice", create(assignedTopic(s.name("b"), List.of(List.of(2, 2)))));
        s.check("partitions with different factors", create(assignedTopic(s.name("c"), List.of(List.of(1, 2), List.of(3)))));
    }

    private static Request create(Map<String, Object> topic) {
        return createTopics(List.of(topic)).comparing(without("configs"));
    }

    /** The response to acks=all comes only when the whole ISR has the batch, so no step here waits. */
    private static void acksAll(Session s) {
        Topic t = Topics.create(s, "t", 1, "min.insync.replicas=3");
        s.check("the ISR is at its minimum", produce(t, 0, Batch.of(3)));
        s.check("the high watermark", listOffsets(t, 0, LATEST));
        for (int node : s.runningNodes()) {
            s.check("the log's size on node " + node,
                    request(DESCRIBE_LOG_DIRS, "topics: [{topic: ?, partitions: [0]}]", t).to(node));
        }
        Topic two = Topics.createOn(s, "two", List.of(1, 2), "min.insync.replicas=3");
        s.check("the minimum exceeds the replication factor", produce(two, 0, Batch.of(1)));
        s.check("read back", fetch(two, 0, 0));
    }
}
