package differential.cases;

import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.TXN_OFFSET_COMMIT;

import differential.fixtures.Producer;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.function.BiFunction;
import java.util.stream.Stream;
import org.apache.kafka.common.Uuid;

/** The versions of OffsetCommit, OffsetFetch and TxnOffsetCommit that name topics by id. */
final class OffsetTopicIdCases {
    static final List<Case> ALL = List.of(
            Case.of("offset-commit/topic-ids", OFFSET_COMMIT, OffsetTopicIdCases::committing).since(10),
            Case.of("txn-offset-commit/topic-ids", TXN_OFFSET_COMMIT, OffsetTopicIdCases::committingInTransaction).since(6),
            Case.of("offset-fetch/topic-ids", OFFSET_FETCH, OffsetTopicIdCases::fetching).since(10));

    private static final int LAST_VERSION_WITH_NAMES = 9;
    private static final Topic ZERO_ID = new Topic("", Uuid.ZERO_UUID);
    private static final Topic ANOTHER_UNKNOWN_ID = new Topic("", new Uuid(0x4321, 0x8765));

    private OffsetTopicIdCases() {}

    /** Deletes a topic and creates another of the same name, which it returns. */
    private static Topic recreate(Session s, Topic topic, String name) {
        Topics.delete(s, topic);
        return Topics.create(s, name, 1);
    }

    private static void checkCommits(Session s, BiFunction<Topic, Integer, Request> commit) {
        Topic old = Topics.create(s, "t", 1);
        Topic t = recreate(s, old, "t");
        Topic u = Topics.create(s, "u", 2);
        Topic missing = Topics.missing(s);
        s.check("the id of the name's earlier topic", commit.apply(old, 0));
        s.check("zero id", commit.apply(ZERO_ID, 0));
        s.check("unknown ids between known ones",
                commit.apply(t, 0).and(commit.apply(missing, 0)).and(commit.apply(ANOTHER_UNKNOWN_ID, 1)).and(commit.apply(u, 0)));
        s.check("an id twice", commit.apply(u, 0).and(commit.apply(u, 1)));
        s.check("an unknown id twice", commit.apply(missing, 0).and(commit.apply(missing, 1)));
        s.check("an unknown id and an unknown member",
                commit.apply(t, 0).and(commit.apply(missing, 0)).with("memberId: 'nobody', generationIdOrMemberEpoch: 3"));
    }

    private static void checkStored(Session s, String group) {
        s.check("by id", fetchAllOffsets(group));
        s.check("by name", fetchAllOffsets(group).at(LAST_VERSION_WITH_NAMES));
    }

    private static void committing(Session s) {
        String g = group(s, "g");
        checkCommits(s, (topic, partition) -> commit(g, topic, partition, 5));
        checkStored(s, g);
    }

    private static void committingInTransaction(Session s) {
        String g = group(s, "g");
        Producer p = new Producer(s, "x");
        checkCommits(s, (topic, partition) -> p.commitOffset(g, topic, partition, 5));
        p.checkEnd("commit", true);
        checkStored(s, g);
    }

    private static Request fetch(String group, Topic... topics) {
        return fetchOffsets(group, Stream.of(topics).map(topic -> Fields.of("name: ?, partitionIndexes: [0]", topic)).toList());
    }

    private static void fetching(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        Topic missing = Topics.missing(s);
        String g = group(s, "g");
        s.check("unknown id and group", fetch(g, missing));
        s.setUp(commit(g, t, 0, 1).at(LAST_VERSION_WITH_NAMES));
        s.setUp(commit(g, u, 0, 2));
        s.check("unknown id", fetch(g, ANOTHER_UNKNOWN_ID));
        s.check("zero id", fetch(g, ZERO_ID));
        s.check("unknown ids between known ones", fetch(g, t, missing, ANOTHER_UNKNOWN_ID, u));
        Topic successor = recreate(s, t, "t");
        s.check("the id of the name's earlier topic", fetch(g, t));
        s.check("the new topic", fetch(g, successor));
        s.checkOnce(answer -> answer.at("/groups/0/topics").size() == 1, "all topics", fetchAllOffsets(g));
    }
}
