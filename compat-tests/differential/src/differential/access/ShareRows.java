package differential.access;

import static differential.access.Row.row;
import static differential.fixtures.Acl.onGroup;
import static differential.fixtures.Acl.onTopic;
import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.alterOffset;
import static differential.fixtures.ShareGroups.deleteOffsets;
import static differential.fixtures.ShareGroups.describeAllOffsets;
import static differential.fixtures.ShareGroups.describeOffsets;
import static differential.fixtures.ShareSession.ACCEPT;
import static differential.fixtures.ShareSession.range;
import static org.apache.kafka.common.acl.AclOperation.DELETE;
import static org.apache.kafka.common.acl.AclOperation.DESCRIBE;
import static org.apache.kafka.common.acl.AclOperation.READ;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_SHARE_GROUP_OFFSETS;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_ACKNOWLEDGE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_FETCH;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_HEARTBEAT;

import differential.fixtures.Acl;
import differential.fixtures.Batch;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.ShareSession;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.stream.Stream;

/** The APIs of share groups. */
final class ShareRows {
    static final List<Case> ALL = List.of(
            row(SHARE_GROUP_HEARTBEAT, ShareRows::subscribing),
            row(SHARE_GROUP_DESCRIBE, ShareRows::describing),
            row(SHARE_FETCH, ShareRows::fetching),
            row(SHARE_ACKNOWLEDGE, ShareRows::acknowledging),
            row(DESCRIBE_SHARE_GROUP_OFFSETS, ShareRows::describingOffsets),
            row(ALTER_SHARE_GROUP_OFFSETS, ShareRows::alteringOffsets),
            row(DELETE_SHARE_GROUP_OFFSETS, ShareRows::deletingOffsets));

    private ShareRows() {}

    private static Row subscribing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = ShareGroups.group(s, "g");
        Acl[] needs = {onGroup(READ, g), onTopic(DESCRIBE, t)};
        ShareMember a = new ShareMember(s, g, "a");
        ShareMember b = new ShareMember(s, g, "b");
        return new Row(a.joinFirst(t), needs)
                .also("one topic of two", b.join(t, Topics.missing(s)), needs)
                .also("no member id, no ACLs", b.join(t).with("memberId: ''"))
                .also("no member id, only the group", b.join(t).with("memberId: ''"), onGroup(READ, g))
                .also("empty rack, only the group", b.join(t).with("rackId: ''"), onGroup(READ, g))
                .also("leaving, only the group", a.leave(), onGroup(READ, g));
    }

    private static Row describing(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareMember a = ShareMember.joined(s, ShareGroups.group(s, "g"), "a", 1, t, Topics.missing(s));
        Request two = ShareGroups.describe(a.group, s.name("unknown")).with("includeAuthorizedOperations: true");
        return new Row(a.describe(), onGroup(DESCRIBE, a.group), onTopic(DESCRIBE, t))
                .also("one group of two, with operations", two, onGroup(READ, a.group), onTopic(READ, t))
                .also("only the group, with operations", two, onGroup(READ, a.group));
    }

    /** A member whose session is open, and who holds offsets 0 and 1. */
    private static ShareSession holder(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(2));
        ShareSession a = ShareSession.joining(s, ShareGroups.startingAt(s, "g", 0, t), "a", t);
        a.awaitDelivery();
        return a;
    }

    private static Row fetching(Session s) {
        ShareSession a = holder(s);
        append(s, a.topic, 0, Batch.of(1));
        Acl group = onGroup(READ, a.member.group);
        Request open = a.fetch().with("shareSessionEpoch: 0");
        return new Row(open.with("maxWaitMs: ?", Topics.TIMEOUT_MS), group, onTopic(READ, a.topic))
                .also("no member id, no ACLs", open.with("memberId: ''"))
                .also("an unknown partition, only the group", open.with(ShareSession.on(a.topic, 7)), group)
                .also("opening, only the group", open, group)
                .also("acknowledging, only the group", a.fetch(range(0, 0, ACCEPT)).with("shareSessionEpoch: 1"), group);
    }

    /** Whoever may read the group uses up a session epoch, so the rights on the topic are tried in steps of their own. */
    private static Row acknowledging(Session s) {
        ShareSession a = holder(s);
        a.setUp(a.fetch().with("shareSessionEpoch: 0"));
        Acl group = onGroup(READ, a.member.group);
        Request accept = a.acknowledge(range(0, 0, ACCEPT));
        return new Row(a.acknowledge().with("topics: []"), group)
                .also("without read on the topic", accept.with("shareSessionEpoch: 2"), group, onTopic(DESCRIBE, a.topic))
                .also("malformed, only the group", a.acknowledge(range(1, 0, ACCEPT)).with("shareSessionEpoch: 3"), group)
                .also("with read on the topic", accept.with("shareSessionEpoch: 4"), group, onTopic(READ, a.topic));
    }

    private static Row describingOffsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        String g = ShareGroups.startingAt(s, "g", 0, t, other);
        Acl[] needs = {onGroup(DESCRIBE, g), onTopic(DESCRIBE, t)};
        Request three = describeOffsets(g,
                Stream.of(other, t, Topics.missing(s)).map(topic -> Fields.of("topicName: ?, partitions: [0]", topic.name())).toList());
        return new Row(describeOffsets(g, t, 0), needs)
                .also("one topic of three", three, needs)
                .also("all topics", describeAllOffsets(g), needs)
                .also("one group of two", describeAllOffsets(s.name("unknown")).and(describeAllOffsets(g)), needs);
    }

    private static Row alteringOffsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        String g = ShareGroups.group(s, "g");
        Acl[] needs = {onGroup(READ, g), onTopic(READ, t)};
        Request three = alterOffset(g, other, 0, 0).and(alterOffset(g, t, 0, 0)).and(alterOffset(g, Topics.missing(s), 0, 0));
        return new Row(alterOffset(g, t, 0, 0), needs)
                .also("one topic of three", three, needs)
                .also("what was stored", describeAllOffsets(g), onGroup(DESCRIBE, g), onTopic(DESCRIBE, "*"));
    }

    private static Row deletingOffsets(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic other = Topics.create(s, "other", 1);
        String g = ShareGroups.startingAt(s, "g", 0, t, other);
        Acl[] needs = {onGroup(DELETE, g), onTopic(READ, t)};
        return new Row(deleteOffsets(g, t), needs)
                .also("other topics", deleteOffsets(g, other, Topics.missing(s)), needs)
                .also("what is left", describeAllOffsets(g), onGroup(DESCRIBE, g), onTopic(DESCRIBE, "*"));
    }
}
