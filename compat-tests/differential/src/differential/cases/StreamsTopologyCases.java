package differential.cases;

import static differential.fixtures.Groups.group;
import static differential.fixtures.Subtopology.DERIVED;
import static differential.fixtures.Subtopology.internalTopic;
import static differential.fixtures.Subtopology.reading;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;

import com.fasterxml.jackson.databind.node.ObjectNode;
import differential.fixtures.Configs;
import differential.fixtures.StreamsMember;
import differential.fixtures.StreamsMember.Task;
import differential.fixtures.Subtopology;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** What the broker makes of a streams group's topology: its validity, its partition counts and its internal topics. */
final class StreamsTopologyCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-topology/invalid", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::invalid),
            Case.of("streams-topology/epochs", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::epochs),
            Case.of("streams-topology/source-topics", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::sourceTopics),
            Case.of("streams-topology/copartitioning", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::copartitioning),
            // These create several topics each, and what they compare is the same in every version.
            Case.of("streams-topology/internal-topics", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::internalTopics).since(1),
            Case.of("streams-topology/partition-counts", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::partitionCounts).since(1),
            Case.of("streams-topology/failed-creation", STREAMS_GROUP_HEARTBEAT, StreamsTopologyCases::failedCreation).since(1));

    private StreamsTopologyCases() {}

    private static void invalid(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String r = s.name("r");
        String q = s.name("q");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        s.check("a pattern", a.join(reading("0", t).matching("t.*")));
        s.check("reads an internal topic of the broker", a.join(reading("0", "__consumer_offsets")));
        s.check("logs to an internal topic of the broker", a.join(reading("0", t).logging("__transaction_state")));
        s.check("an invalid source name", a.join(reading("0", "not valid")));
        s.check("an invalid sink name", a.join(reading("0", t).writing("")));
        s.check("an invalid name and no member id", a.join(reading("0", "not valid")).with("memberId: ''"));
        s.check("a changelog with a partition count", a.join(reading("0", t).logging(internalTopic(s.name("c"), 1, 0))));
        s.check("a subtopology without input", a.join(reading("0")));
        s.check("a repartition topic that nothing writes", a.join(reading("0").readingRepartitioned(r, DERIVED)));
        s.check("a loop", a.join(
                reading("0").readingRepartitioned(r, DERIVED).writing(q),
                reading("1").readingRepartitioned(q, DERIVED).writing(r)));
        s.check("no group was made", a.describe());
        a.check("no subtopologies", a.join());
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.check("join", a.join(5, reading("0", t), reading("1", u)));
        a.check("the subtopologies in another order", a.join(5, reading("1", u), reading("0", t)));
        s.check("another topology at the same epoch", b.join(5, reading("0", t)));
        s.check("another topology at the next epoch", b.join(6, reading("0", t)));
        s.check("the same topology at the next epoch", b.join(6, reading("0", t), reading("1", u)));
        a.setUp(a.leave());
        s.check("an empty group keeps its topology", b.join(6, reading("0", t)));
        b.check("an earlier epoch", b.join(4, reading("0", t)));
        b.check("still stale", b.acknowledge());
        s.check("with a stale member", b.describe());
        b.check("the member catches up", b.join(5, reading("0", t), reading("1", u)));
    }

    private static void sourceTopics(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("one is missing", a.join(reading("0", t, s.name("late"))));
        a.check("tasks are not validated meanwhile", a.owning(List.of(new Task("other", 9)), List.of()));
        s.check("not ready", a.describe());

        Topic late = Topics.create(s, "late", 2);
        a.check("created", a.acknowledge());
        s.setUp(Topics.createReplicatedPartitions(s, t, 1, 3));
        Topics.settle(s);
        a.check("the largest topic decides the number of tasks", a.acknowledge());
        s.check("ready", a.describe());

        Topics.delete(s, late);
        a.check("deleted", a.heartbeat());
        s.check("not ready again", a.describe());
        a.check("revoked", a.acknowledge());
    }

    private static void copartitioning(Session s) {
        Topic one = Topics.create(s, "one", 1);
        Topic two = Topics.create(s, "two", 2);
        String r = s.name("r");
        String q = s.name("q");
        checkNewGroup(s, "a fixed repartition topic and a source topic",
                reading("0", one).writing(r),
                reading("1", two).readingRepartitioned(r, 3).copartitioning(List.of(0), List.of(0)));
        checkNewGroup(s, "two fixed repartition topics",
                reading("0", one).writing(r).writing(q),
                reading("1").readingRepartitioned(r, 2).readingRepartitioned(q, 3).copartitioning(List.of(), List.of(0, 1)));
        checkNewGroup(s, "an existing changelog of another size", reading("0", one).logging(two));
        checkNewGroup(s, "an existing repartition topic of another size",
                reading("0", one).writing(two), reading("1").readingRepartitioned(two, DERIVED));
        checkNewGroup(s, "a missing source topic is reported first",
                reading("0", one, two, Topics.missing(s)).copartitioning(List.of(0, 1), List.of()).logging(r));

        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("two source topics", a.join(reading("0", one, two).copartitioning(List.of(0, 1), List.of())));
        s.setUp(Topics.createReplicatedPartitions(s, one, 1, 2));
        Topics.settle(s);
        a.check("made equal", a.heartbeat());
        s.check("no topic was created", Topics.metadata(r, q, Topics.missing(s).name()));
    }

    private static void checkNewGroup(Session s, String label, Subtopology... subtopologies) {
        StreamsMember member = new StreamsMember(s, s.freshName("g"), "a");
        member.check(label, member.join(subtopologies));
        s.check(label + ", described", member.describe());
    }

    private static void internalTopics(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String r = s.name("repartition");
        String c = s.name("changelog");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("join", a.join(
                reading("0", t).writing(r),
                reading("1").readingRepartitioned(internalTopic(r, DERIVED, 1, "retention.ms=-1", "segment.bytes=52428800"))
                        .logging(internalTopic(c, DERIVED, 0, "cleanup.policy=compact"))));
        awaitCreated(s, r, c);
        s.check("not ready before the next heartbeat", a.describe());
        a.check("created", a.heartbeat());
        s.check("ready", a.describe());
        s.check("partitions and replicas", sizes(r, c));
        for (String topic : List.of(r, c)) {
            s.check("settings of " + topic.replace(s.name(""), "the "),
                    Configs.describe(Configs.TOPIC, topic, "cleanup.policy", "retention.ms", "segment.bytes"));
        }

        s.setUp(Topics.deleteTopics(c));
        Topics.settle(s);
        a.check("the changelog was deleted", a.owning(List.of(), List.of()));
        awaitCreated(s, c);
        a.check("created again", a.acknowledge());

        s.setUp(Topics.createReplicatedPartitions(s, t, 2, 3));
        Topics.settle(s);
        a.check("the source topic outgrew the internal topics", a.acknowledge());
    }

    private static void partitionCounts(Session s) {
        Topic one = Topics.create(s, "one", 1);
        Topic two = Topics.create(s, "two", 2);
        String largest = s.name("largest-input");
        String fixed = s.name("fixed");
        String chained = s.name("chained");
        String joined = s.name("joined");
        String log = s.name("log");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        // Subtopology 0 reads what 2 writes, so the counts cannot be derived in the order of the ids.
        a.check("join", a.join(
                reading("0").readingRepartitioned(chained, DERIVED).readingRepartitioned(largest, DERIVED).logging(log),
                reading("1", one, two).writing(largest).writing(fixed).writing(joined),
                reading("2").readingRepartitioned(fixed, 3).writing(chained),
                reading("3", Topics.create(s, "table", 1)).readingRepartitioned(joined, DERIVED)
                        .copartitioning(List.of(0), List.of(0))));
        awaitCreated(s, largest, fixed, chained, joined, log);
        a.check("tasks", a.heartbeat());
        s.check("described", a.describe());
        s.check("created", sizes(largest, fixed, chained, joined, log));
    }

    private static void failedCreation(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String c = s.name("changelog");
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("join", a.join(reading("0", t).logging(internalTopic(c, DERIVED, 0, "no.such.key=1"))));
        s.checkOnce(answer -> answer.at("/status/0/statusDetail").asText().contains("no.such.key"),
                "the status gives the reason", a.heartbeat());
        s.check("not created", Topics.metadata(c));
        Topics.create(s, "changelog", 1);
        a.check("created by an operator", a.heartbeat());
    }

    /** Waits without heartbeats, each of which could see only some of the topics and raise the epoch. */
    private static void awaitCreated(Session s, String... topics) {
        s.await("the internal topics", Topics.metadata(topics), Answers::succeeded);
        Topics.settle(s);
    }

    /** The number of replicas of each partition. Where they lie is the broker's choice. */
    private static Request sizes(String... topics) {
        return Topics.metadata(topics).comparing(answer -> answer.get("topics").forEach(topic -> {
            List<Integer> replicas = topic.get("partitions").valueStream().map(each -> each.get("replicaNodes").size()).toList();
            ((ObjectNode) topic).put("partitions", replicas.toString());
        }));
    }
}
