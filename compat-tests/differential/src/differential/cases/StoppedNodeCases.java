package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.findCoordinator;
import static differential.fixtures.Groups.group;
import static differential.fixtures.Partitions.PREFERRED;
import static differential.fixtures.Partitions.UNCLEAN;
import static differential.fixtures.Partitions.awaitLeaderAndIsr;
import static differential.fixtures.Partitions.cancel;
import static differential.fixtures.Partitions.elect;
import static differential.fixtures.Partitions.listReassignments;
import static differential.fixtures.Partitions.move;
import static differential.fixtures.Partitions.moves;
import static differential.fixtures.Partitions.partitions;
import static differential.fixtures.Partitions.reassign;
import static differential.fixtures.Records.LATEST;
import static differential.fixtures.Records.append;
import static differential.fixtures.Records.fetch;
import static differential.fixtures.Records.from;
import static differential.fixtures.Records.listOffsets;
import static differential.fixtures.Records.produce;
import static differential.fixtures.Records.readCommitted;
import static differential.fixtures.Topics.describePartitions;
import static differential.fixtures.Topics.metadata;
import static differential.wire.Answers.has;
import static differential.wire.Cluster.GROUP_COORDINATOR;
import static differential.wire.Cluster.TRANSACTION_COORDINATOR;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CLUSTER;
import static org.apache.kafka.common.protocol.ApiKeys.FIND_COORDINATOR;
import static org.apache.kafka.common.protocol.ApiKeys.METADATA;
import static org.apache.kafka.common.protocol.ApiKeys.PRODUCE;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Batch;
import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.InternalTopics;
import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.Consumer;
import org.apache.kafka.common.protocol.ApiKeys;
import org.apache.kafka.common.protocol.Errors;

/** What clients see while one of three nodes is down after a controlled shutdown, and after it has returned. */
final class StoppedNodeCases {
    static final List<Case> ALL = List.of(
            restarting("partitions", METADATA, StoppedNodeCases::partitionsOfTheNode),
            restarting("coordinators", FIND_COORDINATOR, StoppedNodeCases::coordinators));

    private StoppedNodeCases() {}

    private static Case restarting(String name, ApiKeys api, Consumer<Session> script) {
        return Case.of("stopped-node/" + name, api, s -> {
            try {
                script.accept(s);
            } finally {
                InternalTopics.place(s);
            }
        }).as(Case.Kind.RESTARTING);
    }

    /** One restart serves four topics, because a start of Kafka is slow. */
    private static void partitionsOfTheNode(Session s) {
        Topic strict = Topics.create(s, "strict", 1, "min.insync.replicas=3");
        Topic failedOver = Topics.createOn(s, "failed-over", List.of(3, 1, 2));
        Topic offline = Topics.createOn(s, "offline", List.of(3));
        Topic moving = Topics.createOn(s, "moving", List.of(1, 2));
        append(s, strict, 0, Batch.of(2));
        s.setUp(produce(failedOver, 0, Batch.of(2)).to(3));
        s.setUp(produce(offline, 0, Batch.of(2)).to(3));

        s.withoutNode(3, () -> {
            awaitFenced(s);
            s.check("the brokers", request(DESCRIBE_CLUSTER, "includeFencedBrokers: true"));
            belowMinimumIsr(s, strict);
            afterFailover(s, failedOver);
            withoutLeader(s, offline);
            reassignToStoppedNode(s, moving);
        });

        awaitLeaderAndIsr(s, strict, 1, 1, 2, 3);
        s.check("back: a full ISR", describePartitions(strict.name()));
        s.check("back: acks=all", produce(strict, 0, Batch.of(1)));
        s.check("back: the acks=1 batch is committed", fetch(strict, 0, 0));
        awaitLeaderAndIsr(s, offline, 3, 3);
        s.check("back: the only replica leads again", describePartitions(offline.name()));
        s.check("back: its records", fetch(offline, 0, 0).to(3));
        awaitLeaderAndIsr(s, moving, 1, 1, 3);
        s.check("back: the reassignment has completed", describePartitions(moving.name()));
        awaitLeaderAndIsr(s, failedOver, 1, 1, 2, 3);
        s.check("back: a preferred election", elect(PREFERRED, partitions(failedOver, 0)));
        awaitLeaderAndIsr(s, failedOver, 3, 1, 2, 3);
        s.check("back: it has copied what it missed", fetch(failedOver, 0, 0).to(3));
    }

    private static void awaitFenced(Session s) {
        for (int node : s.runningNodes()) {
            s.await("the stopped node to be fenced", metadata().to(node), answer -> answer.get("brokers").size() == 2);
        }
        Topics.settle(s);
    }

    private static void belowMinimumIsr(Session s, Topic t) {
        awaitLeaderAndIsr(s, t, 1, 1, 2);
        checkMetadata(s, "below the minimum ISR", t);
        for (int version : s.versions().of(PRODUCE)) {
            if (version >= PRODUCE.oldestVersion()) {
                s.check("below the minimum ISR: acks=all", produce(t, 0, Batch.of(1)).at(version));
            }
        }
        s.check("below the minimum ISR: acks=1", produce(t, 0, Batch.of(1)).with("acks: 1"));
        // The high watermark stays where it is until the ISR is back at its minimum (KIP-966).
        s.check("below the minimum ISR: fetch", fetch(t, 0, 0));
        s.check("below the minimum ISR: the latest offset", listOffsets(t, 0, LATEST));
    }

    private static void afterFailover(Session s, Topic t) {
        awaitLeaderAndIsr(s, t, 1, 1, 2);
        checkMetadata(s, "failed over", t);
        s.check("failed over: acks=all", produce(t, 0, Batch.of(1)));
        s.check("failed over: fetch", fetch(t, 0, 0));
        s.check("failed over: a preferred election", elect(PREFERRED, partitions(t, 0)));
    }

    private static void withoutLeader(Session s, Topic t) {
        checkMetadata(s, "no leader", t);
        s.check("no leader: produce", produce(t, 0, Batch.of(1)));
        s.check("no leader: fetch", fetch(t, 0, 0));
        s.check("no leader: a preferred election", elect(PREFERRED, partitions(t, 0)));
        s.check("no leader: an unclean election", elect(UNCLEAN, partitions(t, 0)));
    }

    /** The new replica cannot catch up, so the reassignment stays in progress for as long as the case needs. */
    private static void reassignToStoppedNode(Session s, Topic t) {
        Request replaceFollower = reassign(moves(t, move(0, 1, 3)));
        s.check("reassign", replaceFollower);
        Topics.settle(s);
        s.check("reassigning: the list", listReassignments(t, 0));
        s.check("reassigning: the replicas", describePartitions(t.name()));
        s.check("cancel", reassign(moves(t, cancel(0))));
        Topics.settle(s);
        s.check("cancelled: the list", listReassignments(t, 0));
        s.check("cancelled: the replicas", describePartitions(t.name()));
        s.check("reassign again", replaceFollower);
    }

    private static void checkMetadata(Session s, String state, Topic t) {
        for (int version : s.versions().of(METADATA)) {
            s.check(state + ": metadata", metadata(t.name()).at(version));
        }
        s.check(state + ": partitions", describePartitions(t.name()));
    }

    /** Stops the group coordinator and then the transaction coordinator, with one transaction open throughout. */
    private static void coordinators(Session s) {
        Topic t = Topics.create(s, "t", 2);
        ClassicMember classic = new ClassicMember(s, group(s, "classic"), "a");
        form(classic);
        s.setUp(classic.commit(t, 0, 5));
        ConsumerMember consumer = new ConsumerMember(s, group(s, "consumer"), "a");
        consumer.setUp(consumer.join(t));
        ConsumerMember.converge(List.of(consumer));
        // The name is fixed so that both sides put the same partition of the offsets topic into the transaction.
        String group = "failover";
        Producer producer = new Producer(s, "x", 600_000);
        producer.write(t, 0, 0, 2);
        s.setUp(producer.commitOffset(group, t, 1, 7));
        Request stableOffset = fetchOffsets(group, t, 1).with("requireStable: true");

        s.withoutNode(GROUP_COORDINATOR, () -> {
            int successor = s.cluster().replicasLedBy(GROUP_COORDINATOR).get(1);
            awaitFenced(s);
            s.check("the new group coordinator", findCoordinator(0, classic.group));
            s.checkOnce(Answers::succeeded, "the committed offset", fetchAllOffsets(classic.group).to(successor));
            s.check("the classic group", Groups.describe(classic.group).to(successor));
            s.check("its member keeps its generation", classic.heartbeat().to(successor));
            s.check("its member commits", classic.commit(t, 0, 6).to(successor));
            s.checkOnce(Answers::succeeded, "the consumer group", consumer.describe().to(successor));
            s.check("its member keeps its epoch", consumer.acknowledge().to(successor));
            s.checkOnce(StoppedNodeCases::hasLoaded, "the offset is still pending", stableOffset.to(successor));
        });
        InternalTopics.place(s);
        s.check("the first coordinator has the later commit", fetchAllOffsets(classic.group));

        s.withoutNode(TRANSACTION_COORDINATOR, () -> {
            int successor = s.cluster().replicasLedBy(TRANSACTION_COORDINATOR).get(1);
            awaitFenced(s);
            s.check("the new transaction coordinator", findCoordinator(1, producer.transactionalId));
            Request describe = producer.describe().to(successor);
            s.checkOnce(Answers::succeeded, "the transaction is still open", describe);
            s.check("it adds a partition", producer.produce(t, 1, 0, 1));
            s.check("it commits", producer.end(true).to(successor));
            s.checkOnce(answer -> answer.toString().contains("CompleteCommit"), "it completes", describe);
            s.check("its records and markers", readCommitted(fetch(t, List.of(from(0, 0), from(1, 0)))));
            s.check("its offset", stableOffset);
        });
    }

    private static boolean hasLoaded(JsonNode answer) {
        return !has(answer, Errors.NOT_COORDINATOR) && !has(answer, Errors.COORDINATOR_LOAD_IN_PROGRESS);
    }
}
