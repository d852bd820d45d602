package differential.cases;

import static differential.fixtures.Groups.group;
import static differential.fixtures.Subtopology.DERIVED;
import static differential.fixtures.Subtopology.reading;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_DELETE;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.TXN_OFFSET_COMMIT;

import com.fasterxml.jackson.databind.JsonNode;
import differential.fixtures.Groups;
import differential.fixtures.Producer;
import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Answers;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.Consumer;
import java.util.stream.Stream;

/** The committed offsets of a streams group, and the epochs with which its members may use them. */
final class StreamsOffsetCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-offsets/commit", OFFSET_COMMIT, StreamsOffsetCases::commit).since(8),
            Case.of("streams-offsets/earlier-epoch", OFFSET_COMMIT, StreamsOffsetCases::earlierEpoch).since(9),
            Case.of("streams-offsets/transactional", TXN_OFFSET_COMMIT, StreamsOffsetCases::transactional).since(3),
            Case.of("streams-offsets/fetch", OFFSET_FETCH, StreamsOffsetCases::fetch).since(9),
            Case.of("streams-offsets/delete", OFFSET_DELETE, StreamsOffsetCases::delete));

    private StreamsOffsetCases() {}

    private static StreamsMember joined(Session s, Topic source) {
        StreamsMember member = new StreamsMember(s, group(s, "g"), "a");
        member.setUp(member.join(source));
        return member;
    }

    private static Request atEpoch(int epoch, Request commit) {
        return commit.with("generationIdOrMemberEpoch: ?", epoch);
    }

    private static void commit(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        StreamsMember a = joined(s, t);
        s.check("a member", a.commit(t, 0, 1));
        s.check("a topic outside the topology", a.commit(other, 0, 2));
        s.check("a later epoch", atEpoch(a.epoch + 1, a.commit(t, 0, 3)));
        s.check("an epoch before it had the task", atEpoch(a.epoch - 1, a.commit(t, 0, 4)));
        s.check("an unknown member", a.commit(t, 0, 5).with("memberId: 'nobody'"));
        s.check("from outside the group", Groups.commit(a.group, t, 0, 6));
        s.check("committed", Groups.fetchAllOffsets(a.group));
        s.setUp(a.leave());
        s.check("a member that has left", a.commit(t, 0, 7));
        s.check("from outside the empty group", Groups.commit(a.group, t, 0, 8));
        s.check("it is still a streams group", a.describe());
    }

    /** An earlier epoch is good for a task that the member has had ever since that epoch. */
    private static void earlierEpoch(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        StreamsMember a = joined(s, t);
        int first = a.epoch;
        s.setUp(Topics.createReplicatedPartitions(s, t, 1, 2));
        Topics.awaitReady(s, t.name(), 2);
        a.setUp(a.acknowledge());
        s.check("the task that it had then", atEpoch(first, a.commit(t, 0, 1)));
        s.check("the task that came later", atEpoch(first, a.commit(t, 1, 2)));
        s.check("with a topic outside the topology", atEpoch(first, a.commit(t, 0, 3).and(a.commit(other, 0, 3))));
        s.check("committed", Groups.fetchAllOffsets(a.group));

        int second = a.epoch;
        a.setUp(a.acknowledge().with("rackId: 'raises the epoch'"));
        StreamsMember b = new StreamsMember(s, a.group, "b");
        b.setUp(b.join(t));
        a.setUp(a.heartbeat());
        int revoked = 1 - a.active.get(0).partition();
        Consumer<JsonNode> anyPartition = Answers.without("partitionIndex");
        s.check("a task that it is revoking", atEpoch(second, a.commit(t, revoked, 4)).comparing(anyPartition));
        a.setUp(a.acknowledge());
        s.check("a task that it has revoked", atEpoch(second, a.commit(t, revoked, 5)).comparing(anyPartition));
        s.check("the same at its current epoch", a.commit(t, revoked, 6).comparing(anyPartition));
    }

    private static void transactional(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = joined(s, t);
        int first = a.epoch;
        a.setUp(a.acknowledge().with("rackId: 'raises the epoch'"));
        Producer producer = new Producer(s, "x");
        s.setUp(producer.addOffsets(a.group));
        Request commit = producer.commitOffset(a.group, t, 0, 1);
        s.check("without a member", commit);
        s.check("an unknown member", atEpoch(a.epoch, commit.with("memberId: 'nobody'")));
        Request asMember = commit.with("memberId: ?", a.id);
        s.check("a later epoch", atEpoch(a.epoch + 1, asMember));
        s.check("an epoch before it had the task", atEpoch(first - 1, asMember));
        s.check("an earlier epoch at which it had the task", atEpoch(first, asMember));
        s.check("its current epoch", atEpoch(a.epoch, asMember));
        producer.finish(true);
        s.checkOnce(Answers::succeeded, "committed", Groups.fetchOffsets(a.group, t, 0).with("requireStable: true"));
    }

    private static void fetch(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = joined(s, t);
        s.setUp(a.commit(t, 0, 1));
        int first = a.epoch;
        a.setUp(a.acknowledge().with("rackId: 'raises the epoch'"));
        s.check("a member", a.fetchOffsets(a.epoch));
        s.check("an earlier epoch", a.fetchOffsets(first));
        s.check("a later epoch", a.fetchOffsets(a.epoch + 1));
        s.check("no epoch", a.fetchOffsets(-1));
        s.check("an unknown member", new StreamsMember(s, a.group, "nobody").fetchOffsets(a.epoch));
        s.check("from outside the group", Groups.fetchAllOffsets(a.group));
    }

    private static void delete(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic r = Topics.create(s, "repartition", 1);
        Topic c = Topics.create(s, "changelog", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(reading("0", t).writing(r), reading("1").readingRepartitioned(r, DERIVED).logging(c)));
        Stream.of(t, r, c).forEach(topic -> s.setUp(a.commit(topic, 0, 1)));
        s.check("a source topic", Groups.deleteOffset(a.group, t, 0));
        s.check("a repartition topic", Groups.deleteOffset(a.group, r, 0));
        s.check("a changelog", Groups.deleteOffset(a.group, c, 0));
        s.setUp(a.leave());
        s.check("a source topic of the empty group", Groups.deleteOffset(a.group, t, 0));
        s.check("what is left", Groups.fetchAllOffsets(a.group));
    }
}
