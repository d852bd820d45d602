package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.deleteOffset;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.fetchOffsets;
import static differential.fixtures.Groups.group;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_DELETE;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** OffsetCommit, OffsetFetch and OffsetDelete outside transactions. */
final class CommittedOffsetCases {
    static final List<Case> ALL = List.of(
            Case.of("offset-commit/standalone", OFFSET_COMMIT, CommittedOffsetCases::standalone),
            Case.of("offset-commit/member", OFFSET_COMMIT, CommittedOffsetCases::member),
            Case.of("offset-commit/topic-deleted", OFFSET_COMMIT, CommittedOffsetCases::topicDeleted).since(9),
            Case.of("offset-fetch/lookups", OFFSET_FETCH, CommittedOffsetCases::lookups),
            Case.of("offset-fetch/several-groups", OFFSET_FETCH, CommittedOffsetCases::severalGroups).since(8),
            Case.of("offset-delete/without-members", OFFSET_DELETE, CommittedOffsetCases::deleteWithoutMembers),
            Case.of("offset-delete/with-members", OFFSET_DELETE, CommittedOffsetCases::deleteWithMembers));

    private CommittedOffsetCases() {}

    private static Request commitAll(String group, Topic topic, String partitions, Object... arguments) {
        Object parsed = Fields.of("partitions: [" + partitions + "]", arguments).get("partitions");
        return request(OFFSET_COMMIT, "groupId: ?, topics: [{name: ?, partitions: ?}]", group, topic, parsed);
    }

    private static void standalone(Session s) {
        Topic t = Topics.create(s, "t", 4);
        String g = group(s, "g");
        s.check("a generation for an unknown group", commit(g, t, 0, 1).with("generationIdOrMemberEpoch: 1, memberId: 'm'"));
        s.check("unknown topic", commit(g, Topics.missing(s), 0, 1));
        s.check("no topics", commit(g, t, 0, 1).with("topics: []"));
        s.check("no group was made", Groups.describe(g));
        s.check("epoch, metadata and a negative offset", commitAll(g, t,
                "{partitionIndex: 0, committedOffset: 5, committedLeaderEpoch: 7, committedMetadata: 'note'}, "
                        + "{partitionIndex: 1, committedOffset: -7, committedMetadata: null}"));
        s.check("good and bad partitions", commitAll(g, t,
                "{partitionIndex: 2, committedOffset: 1, committedMetadata: ?}, {partitionIndex: 9}, "
                        + "{partitionIndex: 3, committedOffset: 1, committedMetadata: ?}, {partitionIndex: -1}",
                "x".repeat(4096), "x".repeat(4097)));
        s.check("first result", fetchAllOffsets(g));
        s.check("a partition twice", commitAll(g, t,
                "{partitionIndex: 2, committedOffset: 9}, {partitionIndex: 2, committedOffset: 8}"));
        s.check("backwards, with a retention time", commit(g, t, 0, 2).with("retentionTimeMs: 86400000"));
        s.check("a member id without a generation", commit(g, t, 3, 4).with("memberId: 'm'"));
        s.check("a generation for a group without members", commit(g, t, 3, 5).with("generationIdOrMemberEpoch: 0"));
        s.check("second result", fetchAllOffsets(g));
        s.check("empty group id", commit("", t, 0, 6));
        s.check("offsets of the empty group id", fetchOffsets("", t, 0));
    }

    private static void member(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        ClassicMember a = new ClassicMember(s, g, "a");
        ClassicMember b = new ClassicMember(s, g, "b");
        form(a, b);
        s.check("stable", a.commit(t, 0, 1));
        s.check("old generation", a.commit(t, 0, 2).with("generationIdOrMemberEpoch: 1"));
        s.check("a member without a generation", a.commit(t, 0, 3).with("generationIdOrMemberEpoch: -1"));
        s.check("unknown member", a.commit(t, 0, 4).with("memberId: 'nobody'"));
        s.check("from outside", commit(g, t, 0, 5));
        s.check("unknown member and partition", a.commit(t, 7, 6).with("memberId: 'nobody'"));
        s.check("first result", fetchAllOffsets(g));
        s.setUp(b.leave());
        s.check("while joins are collected", a.commit(t, 0, 7));
        a.joined(s.setUp(a.join()));
        s.check("before the assignment", a.commit(t, 0, 8));
        s.check("second result", fetchAllOffsets(g));
        s.setUp(a.leave());
        s.check("after leaving", a.commit(t, 0, 9));
        s.check("from outside, once empty", commit(g, t, 0, 10));
    }

    private static void topicDeleted(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        String g = group(s, "g");
        s.setUp(commit(g, t, 0, 1));
        s.setUp(commit(g, u, 0, 2));
        Topics.delete(s, t);
        s.checkOnce(answer -> answer.at("/groups/0/topics").size() == 1, "its offsets go", fetchAllOffsets(g));
        s.check("commit", commit(g, t, 0, 3));
        s.check("a new topic of that name", fetchOffsets(g, Topics.create(s, "t", 1), 0));
    }

    private static void lookups(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Topic u = Topics.create(s, "u", 1);
        String g = group(s, "g");
        s.check("unknown group", fetchOffsets(g, t, 0));
        s.setUp(commitAll(g, t, "{partitionIndex: 0, committedOffset: 5, committedLeaderEpoch: 7, committedMetadata: 'note'}, "
                + "{partitionIndex: 2, committedOffset: 0, committedMetadata: null}"));
        s.setUp(commit(g, u, 0, 9));
        s.check("with and without an offset", fetchOffsets(g, t, 2, 1, 0));
        s.check("unknown partitions", fetchOffsets(g, t, 9, -1));
        s.check("a partition twice", fetchOffsets(g, t, 0, 0));
        s.check("unknown topic", fetchOffsets(g, Topics.missing(s), 0));
        s.check("no partitions", fetchOffsets(g, t));
        s.check("no topics", fetchOffsets(g, List.of()));
        if (s.version() >= 2) {
            s.check("all topics", fetchAllOffsets(g));
            s.check("all topics of an unknown group", fetchAllOffsets(s.name("unknown")));
        }
    }

    private static void severalGroups(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        String h = group(s, "h");
        s.setUp(commit(g, t, 0, 1));
        s.setUp(commit(h, t, 0, 2));
        s.check("three groups", request(OFFSET_FETCH, "groups: [{groupId: ?, topics: null}, {groupId: ?, topics: null}, "
                + "{groupId: ?, topics: [{name: ?, partitionIndexes: [0]}]}]", h, group(s, "unknown"), g, t));
        s.check("no groups", request(OFFSET_FETCH, "groups: []"));
        s.check("a classic group ignores the member", request(OFFSET_FETCH,
                "groups: [{groupId: ?, memberId: 'nobody', memberEpoch: 4, topics: null}]", g));
    }

    private static void deleteWithoutMembers(Session s) {
        Topic t = Topics.create(s, "t", 3);
        String g = group(s, "g");
        s.check("unknown group", deleteOffset(g, t, 0));
        s.check("empty group id", deleteOffset("", t, 0));
        s.setUp(commit(g, t, 0, 1));
        s.setUp(commit(g, t, 1, 2));
        s.check("committed", deleteOffset(g, t, 0));
        s.check("never committed", deleteOffset(g, t, 2));
        s.check("unknown partition", deleteOffset(g, t, 9));
        s.check("unknown topic", deleteOffset(g, Topics.missing(s), 0));
        s.check("result", fetchAllOffsets(g));
        s.check("the last offset", deleteOffset(g, t, 1));
        s.check("the group remains", Groups.describe(g));
    }

    private static void deleteWithMembers(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        ClassicMember consumer = new ClassicMember(s, group(s, "consumers"), "a").consuming(t, 0);
        form(consumer);
        s.setUp(consumer.commit(t, 0, 1));
        s.setUp(consumer.commit(u, 0, 2));
        s.check("subscribed", deleteOffset(consumer.group, t, 0));
        s.check("not subscribed", deleteOffset(consumer.group, u, 0));
        s.check("result", fetchAllOffsets(consumer.group));
        s.setUp(consumer.leave());
        s.check("once empty", deleteOffset(consumer.group, t, 0));

        ClassicMember other = new ClassicMember(s, group(s, "others"), "a");
        form(other);
        s.check("not a group of consumers", deleteOffset(other.group, t, 0));

        ConsumerMember modern = new ConsumerMember(s, group(s, "modern"), "a");
        modern.setUp(modern.join(t));
        s.check("subscribed, consumer protocol", deleteOffset(modern.group, t, 0));
        s.check("not subscribed, consumer protocol", deleteOffset(modern.group, u, 0));
    }
}
