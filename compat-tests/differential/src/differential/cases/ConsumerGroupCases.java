package differential.cases;

import static differential.fixtures.ClassicMember.form;
import static differential.fixtures.Groups.commit;
import static differential.fixtures.Groups.fetchAllOffsets;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_COMMIT;
import static org.apache.kafka.common.protocol.ApiKeys.OFFSET_FETCH;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Membership and reconciliation in the consumer group protocol (KIP-848). */
final class ConsumerGroupCases {
    static final List<Case> ALL = List.of(
            Case.of("consumer-group/one-member", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::oneMember),
            Case.of("consumer-group/errors", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::errors),
            Case.of("consumer-group/handover", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::handover),
            Case.of("consumer-group/epochs", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::epochs),
            Case.of("consumer-group/static", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::staticMembers),
            Case.of("consumer-group/rebalance-timeout", CONSUMER_GROUP_HEARTBEAT, ConsumerGroupCases::rebalanceTimeout).since(1),
            Case.of("consumer-group/commits", OFFSET_COMMIT, ConsumerGroupCases::commits).since(8),
            Case.of("consumer-group/offset-fetch", OFFSET_FETCH, ConsumerGroupCases::offsetFetch).since(9),
            Case.of("consumer-group/describe", CONSUMER_GROUP_DESCRIBE, ConsumerGroupCases::describe));

    private ConsumerGroupCases() {}

    private static void oneMember(Session s) {
        Topic t = Topics.create(s, "t", 2);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), s.version() == 0 ? "" : "a");
        a.check("join", a.join(t));
        a.check("acknowledge", a.acknowledge());
        a.check("nothing new", a.heartbeat());
        a.check("a full request", a.acknowledge().with("rebalanceTimeoutMs: 120000, subscribedTopicNames: [?]", t));
        a.check("a rack", a.heartbeat().with("rackId: 'rack'"));
        a.check("join again", a.join(t));
        s.check("with a member", a.describe());
        a.check("leave", a.leave());
        s.check("leave again", a.leave());
        s.check("empty", a.describe());
        a.check("join the emptied group", a.join(t));
    }

    private static void errors(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        for (String fault : List.of("groupId: ''", "groupId: ' '", "instanceId: ''", "rackId: ''", "rebalanceTimeoutMs: -1",
                "topicPartitions: null", "subscribedTopicNames: null", "serverAssignor: 'other'", "serverAssignor: ''",
                "memberEpoch: -3", "memberEpoch: -2", "memberEpoch: -1", "memberEpoch: 1", "memberEpoch: 1, memberId: ''")) {
            s.check(fault, a.join(t).with(fault));
        }
        s.check("joins owning a partition", a.join(t).with("topicPartitions: [{topicId: ?, partitions: [0]}]", t.id()));
        if (s.version() >= 1) {
            s.check("joins without an id", a.join(t).with("memberId: ''"));
        }
        s.check("no group was made", a.describe());
        a.check("joins with no topics", a.join());
        s.check("unknown member", a.heartbeat().with("memberId: 'nobody'"));
        s.check("unknown member leaves", a.leave().with("memberId: 'nobody'"));
    }

    private static void handover(Session s) {
        Topic t = Topics.create(s, "t", 3);
        String g = group(s, "g");
        ConsumerMember a = new ConsumerMember(s, g, "a");
        ConsumerMember b = new ConsumerMember(s, g, "b");
        a.setUp(a.join(t));
        Request stillOwning = a.acknowledge();
        b.check("the newcomer gets nothing yet", b.join(t));
        s.check("before the owner knows", a.describe());
        a.check("the owner is told to revoke", a.heartbeat());
        a.check("silence releases nothing", a.heartbeat());
        a.check("it still owns all", stillOwning);
        b.check("the newcomer still waits", b.heartbeat());
        s.check("while it revokes", a.describe());
        a.check("it releases", a.acknowledge());
        b.check("the newcomer gets its share", b.heartbeat());
        s.check("stable", a.describe());
        a.check("the first leaves", a.leave());
        s.check("before the next heartbeat", a.describe());
        b.check("the other gets all", b.acknowledge());
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        Request previous = a.acknowledge();
        a.check("a new epoch", a.heartbeat().with("subscribedTopicNames: [?, ?]", t, u));
        s.check("previous epoch, owning a subset", previous);
        s.check("previous epoch, owning nothing", previous.with("topicPartitions: []"));
        s.check("previous epoch, not saying", previous.with("topicPartitions: null"));
        s.check("previous epoch, owning more", previous.with("topicPartitions: [{topicId: ?, partitions: [0, 1]}]", t.id()));
        s.check("future epoch", a.acknowledge().with("memberEpoch: 99"));
        a.check("the member is still there", a.acknowledge());
        a.check("a second new epoch", a.heartbeat().with("subscribedTopicNames: [?, ?, ?]", t, u, Topics.missing(s)));
        s.check("two epochs behind", previous);
        a.check("rejoin after being fenced", a.join(t));
        s.check("result", a.describe());
    }

    private static void staticMembers(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        ConsumerMember a = new ConsumerMember(s, g, "a");
        ConsumerMember b = new ConsumerMember(s, g, "b");
        String instance = "instanceId: 'one'";
        a.check("join", a.join(t).with(instance));
        s.check("the instance is in use", b.join(t).with(instance));
        s.check("another id heartbeats for it", a.heartbeat().with(instance).with("memberId: 'b'"));
        s.check("another id pauses it", b.heartbeat().with(instance).with("memberEpoch: -2"));
        s.check("unknown instance", a.heartbeat().with("instanceId: 'two'"));
        Request beforePause = a.heartbeat().with(instance);
        s.check("pause", beforePause.with("memberEpoch: -2"));
        s.check("paused", a.describe());
        s.check("a heartbeat while paused", beforePause);
        b.check("the successor inherits", b.join(t).with(instance));
        s.check("the predecessor", beforePause);
        s.check("replaced", a.describe());
        b.check("leave for good", b.leave().with(instance));
        s.check("empty", a.describe());
    }

    private static void rebalanceTimeout(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        ConsumerMember a = new ConsumerMember(s, g, "a");
        ConsumerMember b = new ConsumerMember(s, g, "b");
        a.setUp(a.join(t).with("rebalanceTimeoutMs: 200"));
        b.setUp(b.join(t));
        a.check("told to revoke", a.heartbeat());
        s.checkOnce(answer -> answer.at("/groups/0/members").size() == 1, "removed for not revoking", a.describe());
        s.check("too late", a.acknowledge());
        b.check("the other gets all", b.heartbeat());
    }

    private static void commits(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic u = Topics.create(s, "u", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        s.check("current epoch", a.commit(t, 0, 1));
        s.check("a partition that it does not own", a.commit(u, 0, 2));
        s.check("future epoch", a.commit(t, 0, 3).with("generationIdOrMemberEpoch: 99"));
        s.check("unknown member", a.commit(t, 0, 4).with("memberId: 'nobody'"));
        s.check("from outside", commit(a.group, t, 0, 5));
        Request ownedBefore = a.commit(t, 0, 6);
        Request ownedSince = a.commit(u, 0, 7);
        a.setUp(a.heartbeat().with("subscribedTopicNames: [?, ?]", t, u));
        s.check("old epoch, a partition owned in it", ownedBefore);
        s.check("old epoch, a partition assigned later", ownedSince);
        s.check("result", fetchAllOffsets(a.group));
        a.setUp(a.leave());
        s.check("from outside, once empty", commit(a.group, t, 0, 8));
    }

    private static void offsetFetch(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        s.setUp(a.commit(t, 0, 1));
        s.check("current epoch", a.fetchOffsets(a.epoch));
        s.check("old epoch", a.fetchOffsets(a.epoch - 1));
        s.check("future epoch", a.fetchOffsets(a.epoch + 1));
        s.check("no epoch", a.fetchOffsets(-1));
        s.check("unknown member", new ConsumerMember(s, a.group, "nobody").fetchOffsets(a.epoch));
        s.check("from outside", fetchAllOffsets(a.group));
    }

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 2);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        a.setUp(a.join(t, Topics.missing(s)).with("instanceId: 'one', rackId: 'rack'").from("client"));
        ClassicMember classic = new ClassicMember(s, group(s, "classic"), "a");
        form(classic);
        s.check("one member", a.describe());
        s.check("classic, unknown and empty ids", ConsumerMember.describeGroups(classic.group, group(s, "unknown"), ""));
        s.check("authorized operations",
                ConsumerMember.describeGroups(a.group, classic.group).with("includeAuthorizedOperations: true"));
        s.check("no groups", ConsumerMember.describeGroups());
    }
}
