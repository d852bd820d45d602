package differential.cases;

import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;

import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Topic;
import java.util.List;

/** Membership of a streams group (KIP-1071): joining, fencing, static members and the request to shut down. */
final class StreamsGroupCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-group/one-member", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::oneMember),
            Case.of("streams-group/errors", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::errors),
            Case.of("streams-group/member-metadata", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::memberMetadata),
            Case.of("streams-group/epochs", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::epochs),
            Case.of("streams-group/static", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::staticMembers),
            Case.of("streams-group/shutdown", STREAMS_GROUP_HEARTBEAT, StreamsGroupCases::shutdown));

    private static final String TASK_0 = "[{subtopologyId: '0', partitions: [0]}]";

    private StreamsGroupCases() {}

    private static void oneMember(Session s) {
        Topic t = Topics.create(s, "t", 2);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("join", a.join(t));
        a.check("acknowledge", a.acknowledge());
        a.check("nothing new", a.heartbeat());
        a.check("owns less than it was assigned", a.owning(List.of(), List.of()));
        a.check("join again", a.join(t));
        s.check("with a member", a.describe());
        a.check("leave", a.leave());
        s.check("leave again", a.leave());
        s.check("empty", a.describe());
        a.check("join the emptied group", a.join(t));
    }

    private static void errors(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        for (String fault : List.of("groupId: ''", "groupId: ' '", "memberId: ''", "instanceId: ''", "rackId: ''",
                "rebalanceTimeoutMs: -1", "topology: null", "activeTasks: null", "standbyTasks: null", "warmupTasks: null",
                "activeTasks: " + TASK_0, "standbyTasks: " + TASK_0, "warmupTasks: " + TASK_0, "memberEpoch: 1", "memberEpoch: -1")) {
            s.check("join with " + fault, a.join(t).with(fault));
        }
        for (String fault : List.of("memberEpoch: 1", "memberEpoch: -1", "memberEpoch: -2", "memberEpoch: -2, instanceId: 'i'",
                "memberEpoch: -3")) {
            s.check("no group, " + fault, a.heartbeat().with(fault));
        }
        s.check("no group was made", a.describe());

        a.setUp(a.join(t));
        for (String fault : List.of("memberId: 'nobody'", "memberId: 'nobody', memberEpoch: -1", "instanceId: 'unknown'",
                "activeTasks: null", "standbyTasks: null", "warmupTasks: null",
                "activeTasks: [{subtopologyId: 'other', partitions: [0]}]", "activeTasks: [{subtopologyId: '0', partitions: [1]}]",
                "standbyTasks: [{subtopologyId: '0', partitions: [-1]}]", "warmupTasks: [{subtopologyId: '0', partitions: [1]}]",
                "taskOffsets: [{subtopologyId: '0', partition: 0, offset: 1}, {subtopologyId: '0', partition: 0, offset: 2}]")) {
            s.check(fault, a.acknowledge().with(fault));
        }
        a.check("a warm-up task that was never assigned", a.acknowledge().with("warmupTasks: " + TASK_0));
        s.check("the group is unchanged", a.describe());
    }

    /** Each change is sent twice, because only the first may raise the epoch. */
    private static void memberMetadata(Session s) {
        Topic t = Topics.create(s, "t", 2);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.check("join with no process id and no tags", a.join(t).with("processId: null, clientTags: null"));
        s.check("the defaults", a.describe());
        for (String change : List.of("rackId: 'rack'", "rebalanceTimeoutMs: 90000", "processId: 'other'",
                "clientTags: [{key: 'zone', value: 'z'}, {key: 'cell', value: 'c'}]",
                "taskOffsets: [{subtopologyId: '0', partition: 1, offset: 7}, {subtopologyId: '0', partition: 0, offset: 5}]",
                "taskEndOffsets: [{subtopologyId: '0', partition: 0, offset: 9}, {subtopologyId: 'other', partition: 4, offset: 1}]")) {
            a.check(change, a.heartbeat().with(change));
            a.check("again " + change, a.heartbeat().with(change));
        }
        a.check("another client id", a.heartbeat().from("other"));
        s.check("all of them", a.describe());
        a.check("empty lists", a.heartbeat().with("clientTags: [], taskOffsets: []"));
        s.check("an empty list replaces, and null keeps", a.describe());
    }

    private static void epochs(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        a.setUp(a.heartbeat().with("rackId: 'first'"));
        a.setUp(a.heartbeat().with("rackId: 'second'"));
        s.check("a later epoch", a.acknowledge().with("memberEpoch: ?", a.epoch + 1));
        s.check("two epochs behind", a.acknowledge().with("memberEpoch: ?", a.epoch - 2));
        s.check("the previous epoch, without tasks", a.heartbeat().with("memberEpoch: ?", a.epoch - 1));
        s.check("the previous epoch, with a task that is not its own", a.owning(a.active, a.active).with("memberEpoch: ?", a.epoch - 1));
        s.check("the previous epoch, with its own tasks", a.acknowledge().with("memberEpoch: ?", a.epoch - 1));
        s.check("being fenced did not remove the member", a.describe());
    }

    private static void staticMembers(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a").asInstance("i").inProcess("p");
        StreamsMember b = new StreamsMember(s, g, "b").asInstance("i").inProcess("p");
        StreamsMember c = new StreamsMember(s, g, "c").asInstance("i").inProcess("another");
        a.check("join", a.join(t));
        s.check("the instance id is taken", b.join(t));
        s.check("also for its own member", a.join(t));
        s.check("heartbeat with another member id", a.heartbeat().with("memberId: 'b'"));
        s.check("leave with another member id", b.leave());
        s.check("leave with an unknown instance id", a.leave().with("instanceId: 'unknown'"));
        a.check("a new rebalance timeout keeps the epoch", a.heartbeat().with("rebalanceTimeoutMs: 90000"));

        s.check("leave for a while", a.heartbeat().with("memberEpoch: -2"));
        s.check("away", a.describe());
        s.check("heartbeat while away", a.heartbeat());
        b.check("the same process returns", b.join(t));
        s.check("the old member is fenced", a.heartbeat());
        s.check("replaced", b.describe());

        s.setUp(b.heartbeat().with("memberEpoch: -2"));
        c.check("another process returns", c.join(t));
        c.check("leave for good", c.leave());
        s.check("empty", c.describe());
    }

    private static void shutdown(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.setUp(a.join(t));
        a.check("request", a.heartbeat().with("shutdownApplication: true"));
        a.check("the request stays", a.heartbeat());
        b.check("a new member is told", b.join(t));
        b.check("leave", b.leave());
        a.check("it stays while the group has a member", a.heartbeat());
        a.setUp(a.leave());

        a.check("an empty group forgets it", a.join(t));
        b.setUp(b.join(t));
        b.check("request while leaving", b.leave().with("shutdownApplication: true"));
        a.check("the other member is told", a.heartbeat());
    }
}
