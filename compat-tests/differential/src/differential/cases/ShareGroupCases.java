package differential.cases;

import static differential.fixtures.Records.append;
import static differential.fixtures.ShareGroups.alterOffset;
import static differential.fixtures.ShareGroups.deleteOffsets;
import static differential.fixtures.ShareGroups.describeAllOffsets;
import static differential.fixtures.ShareGroups.describeOffsets;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.SHARE_GROUP_HEARTBEAT;

import differential.fixtures.Batch;
import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.ShareGroups;
import differential.fixtures.ShareMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;
import java.util.stream.IntStream;

/** Membership of share groups (KIP-932), and how such a group looks to the APIs of the other kinds of group. */
final class ShareGroupCases {
    static final List<Case> ALL = List.of(
            Case.of("share-group/validation", SHARE_GROUP_HEARTBEAT, ShareGroupCases::validation),
            Case.of("share-group/lifecycle", SHARE_GROUP_HEARTBEAT, ShareGroupCases::lifecycle),
            Case.of("share-group/epochs", SHARE_GROUP_HEARTBEAT, ShareGroupCases::epochs),
            Case.of("share-group/topic-changes", SHARE_GROUP_HEARTBEAT, ShareGroupCases::topicChanges),
            Case.of("share-group/member-limit", SHARE_GROUP_HEARTBEAT, ShareGroupCases::memberLimit),
            Case.of("share-group/session-timeout", SHARE_GROUP_HEARTBEAT, ShareGroupCases::sessionTimeout),
            Case.of("share-group/describe", SHARE_GROUP_DESCRIBE, ShareGroupCases::describe),
            Case.of("share-group/id-of-another-kind", SHARE_GROUP_HEARTBEAT, ShareGroupCases::idOfAnotherKind),
            Case.of("share-group/other-apis", SHARE_GROUP_HEARTBEAT, ShareGroupCases::otherApis),
            Case.of("share-group/list", LIST_GROUPS, ShareGroupCases::list),
            Case.of("share-group/delete", DELETE_GROUPS, ShareGroupCases::delete));

    /** As in broker.properties. */
    private static final int MOST_MEMBERS = 4;

    private ShareGroupCases() {}

    private static void validation(Session s) {
        ShareMember a = new ShareMember(s, ShareGroups.group(s, "g"), "a");
        Request join = a.join(Topics.missing(s));
        for (String fields : List.of("groupId: ''", "groupId: ' '", "memberId: ''", "memberId: ' '", "rackId: ''", "memberEpoch: -2",
                "subscribedTopicNames: null", "subscribedTopicNames: []")) {
            s.check(fields, join.with(fields));
        }
        s.check("a member id of 37 characters", join.with("memberId: ?", "m".repeat(37)));
        s.check("heartbeat to an unknown group", a.heartbeatAt(1));
        s.check("leaving an unknown group", a.leave());
        s.check("no group was created", a.describe());
        s.check("a member id of 36 characters", join.with("memberId: ?", "m".repeat(36)));
        s.check("an illegal topic name", join.with("subscribedTopicNames: ['a b']"));
    }

    private static void lifecycle(Session s) {
        Topic t = Topics.create(s, "t", 3);
        Topic u = Topics.create(s, "u", 1);
        ShareMember a = new ShareMember(s, ShareGroups.group(s, "g"), "a");
        a.check("join", a.joinFirst(t));
        a.awaitOwning(3);
        a.check("nothing changed", a.heartbeat());
        a.check("the same subscription brings the assignment", a.subscribe(t));
        a.setUp(a.subscribe(t, u));
        a.awaitOwning(4);
        a.check("two topics", a.subscribe(t, u));
        a.check("a topic is taken away at once", a.subscribe(u));
        a.check("no topics", a.subscribe());
        a.check("a topic that the group knows", a.subscribe(u));
        ShareMember b = new ShareMember(s, a.group, "b");
        b.check("a second member shares the partition", b.join(u));
        a.check("leave", a.leave());
        s.check("leave again", a.leave());
        b.check("the last one leaves", b.leave());
        s.check("empty", a.describe());
        a.check("join again", a.join(u));
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareMember a = ShareMember.joined(s, ShareGroups.group(s, "g"), "a", 1, t);
        int oldest = a.epoch;
        a.check("a new subscription", a.subscribe(t, Topics.missing(s)));
        int previous = a.epoch;
        a.check("another", a.subscribe(t));
        s.check("a future epoch", a.heartbeatAt(a.epoch + 1));
        s.check("the previous epoch", a.heartbeatAt(previous));
        s.check("an older epoch", a.heartbeatAt(oldest));
        a.check("still a member", a.heartbeat());
        a.check("a new rack", a.heartbeat().with("rackId: 'r'"));
        a.check("joining while a member", a.join(t));
        ShareMember stranger = new ShareMember(s, a.group, "b");
        s.check("an unknown member", stranger.heartbeatAt(a.epoch));
        s.check("an unknown member leaves", stranger.leave());
    }

    private static void topicChanges(Session s) {
        ShareMember a = new ShareMember(s, ShareGroups.group(s, "g"), "a");
        a.check("before the topic exists", a.join(new Topic(s.name("t"), null)));
        Topic t = Topics.create(s, "t", 1);
        a.awaitOwning(1);
        a.check("created", a.subscribe(t));
        s.setUp(Topics.createReplicatedPartitions(s, t, 1, 2));
        // Kafka initializes the new partition's state on another node, which has to know the partition by then.
        Topics.awaitReady(s, t.name(), 2);
        a.awaitOwning(2);
        a.check("grown", a.subscribe(t));
        Topics.delete(s, t);
        a.awaitOwning(0);
        a.check("deleted", a.subscribe(t));
    }

    private static void memberLimit(Session s) {
        String g = ShareGroups.group(s, "g");
        Topic t = Topics.missing(s);
        List<ShareMember> members = IntStream.range(0, MOST_MEMBERS).mapToObj(i -> ShareMember.joined(s, g, "m" + i, 0, t)).toList();
        ShareMember late = new ShareMember(s, g, "late");
        s.check("one too many", late.join(t));
        s.check("an unknown member of a full group", late.heartbeatAt(1));
        s.check("a member joins again", members.get(0).join(t));
        s.check("a member leaves", members.get(1).leave());
        s.check("room again", late.join(t));
    }

    private static void sessionTimeout(Session s) {
        String g = ShareGroups.group(s, "g", "share.session.timeout.ms=300", "share.heartbeat.interval.ms=100");
        ShareMember a = new ShareMember(s, g, "a");
        a.check("join", a.join(Topics.missing(s)));
        s.checkOnce(response -> response.at("/groups/0/members").isEmpty(), "expired", a.describe());
        s.check("too late", a.heartbeat());
    }

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareMember a = ShareMember.joined(s, ShareGroups.group(s, "g"), "a", 1, t, Topics.missing(s));
        s.check("one member", a.describe());
        ShareMember b = new ShareMember(s, a.group, "b");
        b.setUp(b.join(t).with("rackId: 'r'").from("another client"));
        a.setUp(a.heartbeat());
        s.check("two members, with operations", a.describe().with("includeAuthorizedOperations: true"));
        s.check("known, unknown and empty ids", ShareGroups.describe(a.group, s.name("unknown"), ""));
        s.check("no groups", ShareGroups.describe());
    }

    private static void idOfAnotherKind(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ClassicMember classic = new ClassicMember(s, Groups.group(s, "classic"), "a");
        ClassicMember.form(classic);
        ConsumerMember consumer = new ConsumerMember(s, Groups.group(s, "consumer"), "a");
        consumer.setUp(consumer.join(t));
        String offsetsOnly = Groups.group(s, "offsets-only");
        s.setUp(Groups.commit(offsetsOnly, t, 0, 0));
        checkShareApis(s, "classic", classic.group, t);
        checkShareApis(s, "consumer", consumer.group, t);
        checkShareApis(s, "offsets only", offsetsOnly, t);
    }

    private static void checkShareApis(Session s, String kind, String group, Topic t) {
        ShareMember member = new ShareMember(s, group, "b");
        s.check(kind + ", join", member.join(t));
        s.check(kind + ", leave", member.leave());
        s.check(kind + ", describe", member.describe());
        s.check(kind + ", describe offsets", describeAllOffsets(group));
        s.check(kind + ", alter offsets", alterOffset(group, t, 0, 0));
        s.check(kind + ", delete offsets", deleteOffsets(group, t));
    }

    private static void otherApis(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ShareMember a = ShareMember.joined(s, ShareGroups.group(s, "g"), "a", 1, t);
        checkOtherApis(s, "with a member", a.group, t);
        a.check("the member is undisturbed", a.heartbeat());
        a.setUp(a.leave());
        checkOtherApis(s, "empty", a.group, t);
        s.check("still a share group", a.describe());
    }

    private static void checkOtherApis(Session s, String state, String group, Topic t) {
        ConsumerMember consumer = new ConsumerMember(s, group, "a");
        checkEachVersion(s, state + ", describe as classic", Groups.describe(group));
        checkEachVersion(s, state + ", describe as consumer", consumer.describe());
        checkEachVersion(s, state + ", join as classic", new ClassicMember(s, group, "b").join());
        checkEachVersion(s, state + ", join as consumer", consumer.join(t));
        checkEachVersion(s, state + ", commit", Groups.commit(group, t, 0, 0));
        checkEachVersion(s, state + ", commit as a member", consumer.commit(t, 0, 0));
        checkEachVersion(s, state + ", fetch offsets", Groups.fetchOffsets(group, t, 0));
        checkEachVersion(s, state + ", delete offsets", Groups.deleteOffset(group, t, 0));
        s.check(state + ", fetch all offsets", Groups.fetchAllOffsets(group));
    }

    private static void checkEachVersion(Session s, String label, Request request) {
        s.versions().of(request.api()).forEach(version -> s.check(label + " at v" + version, request.at(version)));
    }

    private static void list(Session s) {
        Topic t = Topics.missing(s);
        ShareMember.joined(s, ShareGroups.group(s, "stable"), "a", 0, t);
        ShareMember left = ShareMember.joined(s, ShareGroups.group(s, "empty"), "a", 0, t);
        left.setUp(left.leave());
        ConsumerMember consumer = new ConsumerMember(s, Groups.group(s, "consumer"), "a");
        consumer.setUp(consumer.join(t));
        s.check("all", Groups.list(s));
        for (String filter : List.of("statesFilter: ['stable']", "statesFilter: ['Empty']", "typesFilter: ['Share']", "typesFilter: ['consumer']")) {
            s.check(filter, Groups.list(s).with(filter));
        }
    }

    private static void delete(Session s) {
        Topic t = Topics.create(s, "t", 1);
        append(s, t, 0, Batch.of(3));
        ShareMember a = ShareMember.joined(s, ShareGroups.startingAt(s, "g", 2, t), "a", 1, t);
        s.check("with a member", Groups.deleteGroups(a.group));
        a.setUp(a.leave());
        s.check("empty", Groups.deleteGroups(a.group));
        s.check("again", Groups.deleteGroups(a.group));
        s.check("gone", a.describe());
        s.check("its offsets are gone", describeOffsets(a.group, t, 0));
        s.check("the id is free for another kind", Groups.commit(a.group, t, 0, 1));
    }
}
