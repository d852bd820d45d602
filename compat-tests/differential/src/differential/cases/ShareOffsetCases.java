package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.alterOffset;
import static differential.fixtures.ShareGroups.deleteOffsets;
import static differential.fixtures.ShareGroups.describeAllOffsets;
import static differential.fixtures.ShareGroups.describeOffsets;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.REJECT;
import static differential.fixtures.ShareSession.RELEASE;
import static differential.fixtures.ShareSession.range;
import static differential.wire.Answers.without;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_SHARE_GROUP_OFFSETS;

import differential.fixtures.Batch;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** Describing, altering and deleting the start offsets of a share group. */
final class ShareOffsetCases {
    static final List<Case> ALL = List.of(
            Case.of("share-offsets/describe", DESCRIBE_SHARE_GROUP_OFFSETS, ShareOffsetCases::describe),
            Case.of("share-offsets/alter", ALTER_SHARE_GROUP_OFFSETS, ShareOffsetCases::alter),
            Case.of("share-offsets/rewind", ALTER_SHARE_GROUP_OFFSETS, ShareOffsetCases::rewind),
            Case.of("share-offsets/delete", DELETE_SHARE_GROUP_OFFSETS, ShareOffsetCases::delete));

    private ShareOffsetCases() {}

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 0, Batch.of(5));
        String g = ShareGroups.startingAt(s, "g", 2, t);
        s.check("all topics", describeAllOffsets(g));
        s.check("with and without an offset", describeOffsets(g, t, 0, 1));
        // An unknown partition of a known topic is not tried, because Kafka does not respond to it in time.
        s.check("an unknown topic", describeOffsets(g, Topics.missing(s), 0));
        s.check("no topics", describeOffsets(g, List.of()));
        s.check("an unknown group", describeOffsets(s.name("unknown"), t, 0));
        s.check("two groups, all topics", describeAllOffsets(s.name("unknown")).and(describeAllOffsets(g)));
        s.check("an empty group id", describeAllOffsets(""));
        ShareMember member = ShareMember.joined(s, ShareGroups.group(s, "new"), "a", 2, t);
        s.check("assigned but never fetched", describeOffsets(member.group, t, 0, 1));
        Topics.delete(s, t);
        s.check("the topic is deleted", describeAllOffsets(g));
    }

    private static void alter(Session s) {
        Topic t = Topics.create(s, "t", 2);
        append(s, t, 0, Batch.of(5));
        String g = ShareGroups.group(s, "g");
        s.check("an empty group id", alterOffset("", t, 0, 1));
        s.check("an unknown group", alterOffset(g, t, 0, 1));
        s.check("it was created", ShareGroups.describe(g));
        s.check("an unknown topic beside a good one", alterOffset(g, Topics.missing(s), 0, 1).and(alterOffset(g, t, 0, 2)));
        s.check("an unknown partition beside a good one", alterOffset(g, t, 0, 0).with(
                "topics: [{topicName: ?, partitions: [{partitionIndex: 7, startOffset: 1}, {partitionIndex: 1, startOffset: 0}]}]", t.name()));
        s.check("no topics", alterOffset(g, t, 0, 0).with("topics: []"));
        s.check("result", describeAllOffsets(g));
        s.check("past the log's end", alterOffset(g, t, 1, 100));
        s.check("it is stored", describeOffsets(g, t, 1).comparing(without("lag")));
        ShareMember.joined(s, g, "a", 2, t);
        s.check("with a member", alterOffset(g, t, 0, 4));
        s.check("unchanged", describeOffsets(g, t, 0));
    }

    private static void rewind(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(5));
        ShareSession a = ShareSession.joining(s, ShareGroups.startingAt(s, "g", 2, t), "a", t);
        a.checkDelivery("from the middle of a batch");
        a.setUp(a.acknowledge(range(2, 4, ACCEPT, RELEASE, REJECT)));
        // Kafka's leader keeps serving its cached state, whatever is altered, until the group's last connection closes.
        a.disconnect();
        a.member.setUp(a.member.leave());
        s.check("rewind", alterOffset(a.member.group, t, 0, 1));
        s.check("result", describeAllOffsets(a.member.group));
        a.colleague("b").checkDelivery("states and delivery counts are forgotten");
    }

    private static void delete(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        String g = ShareGroups.startingAt(s, "g", 0, t, u);
        s.check("an empty group id", deleteOffsets("", t));
        s.check("an unknown group", deleteOffsets(s.name("unknown"), t));
        ShareMember a = ShareMember.joined(s, g, "a", 1, u);
        s.check("with a member on another topic", deleteOffsets(g, t));
        a.setUp(a.leave());
        s.check("no topics", deleteOffsets(g));
        s.check("an unknown topic beside a good one", deleteOffsets(g, Topics.missing(s), t));
        s.check("again", deleteOffsets(g, t));
        s.check("what is left", describeAllOffsets(g));
        s.check("the last topic", deleteOffsets(g, u));
        s.check("the group remains", a.describe());
    }
}
