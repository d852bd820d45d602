package differential.cases;

import static differential.fixtures.Groups.group;
import static differential.fixtures.StreamsMember.converge;
import static differential.fixtures.StreamsMember.counted;
import static differential.fixtures.Subtopology.reading;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;

import differential.fixtures.Configs;
import differential.fixtures.StreamsMember;
import differential.fixtures.StreamsMember.Task;
import differential.fixtures.Subtopology;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Fields;
import differential.wire.Topic;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/**
 * How tasks move between the members of a streams group. Each broker has an assignor of its own, so
 * where there is a choice these cases compare numbers of tasks and require what any choice must satisfy.
 */
final class StreamsTaskCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-tasks/handover", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::handover),
            Case.of("streams-tasks/rebalance-timeout", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::rebalanceTimeout).since(1),
            Case.of("streams-tasks/balance", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::balance).since(1),
            Case.of("streams-tasks/standby", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::standby),
            Case.of("streams-tasks/standby-handover", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::standbyHandover).since(1),
            Case.of("streams-tasks/no-standby", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::noStandby).since(1),
            Case.of("streams-tasks/endpoints", STREAMS_GROUP_HEARTBEAT, StreamsTaskCases::endpoints));

    private StreamsTaskCases() {}

    private static void handover(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.setUp(a.join(t));
        List<Task> both = a.active;
        b.check("the second member has to wait", b.join(t));
        a.check("the first is told to revoke", counted(a.heartbeat()));
        s.check("revoking", counted(a.describe()));
        a.check("silence is no revocation", a.heartbeat());
        a.check("still owns both", a.owning(both, List.of()));
        b.check("still waiting", b.acknowledge());
        a.check("revoked", a.acknowledge());
        b.check("handed over", counted(b.heartbeat()));
        requireOneOwnerEach(2, a, b);
        s.check("stable", counted(a.describe()));
        b.check("leave", b.leave());
        s.check("assigning", counted(a.describe()));
        a.check("takes the task back", a.heartbeat());

        b.setUp(b.join(t));
        a.check("has let go before it is told to", counted(a.owning(List.of(), List.of())));
    }

    private static void rebalanceTimeout(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.setUp(a.join(t).with("rebalanceTimeoutMs: 200"));
        b.setUp(b.join(t));
        a.check("told to revoke", counted(a.heartbeat()));
        s.checkOnce(answer -> answer.at("/groups/0/members").size() == 1, "removed", counted(a.describe()));
        s.check("too late", a.acknowledge());
        b.check("the other member gets both tasks", b.heartbeat());
    }

    private static void balance(Session s) {
        Topic t = Topics.create(s, "t", 6);
        String g = group(s, "g");
        StreamsMember a = new StreamsMember(s, g, "a").inProcess("shared");
        StreamsMember b = new StreamsMember(s, g, "b");
        StreamsMember c = new StreamsMember(s, g, "c").inProcess("shared");
        a.setUp(a.join(t));
        b.setUp(b.join(t));
        s.check("two members", counted(converge(a, b)));
        requireOneOwnerEach(6, a, b);

        List<Task> ofTwo = b.active;
        c.setUp(c.join(t));
        s.check("a process with two members gets twice the tasks", counted(converge(a, b, c)));
        requireOneOwnerEach(6, a, b, c);
        require(ofTwo.containsAll(b.active), "a member only loses tasks when another joins");

        List<Task> ofThree = b.active;
        a.setUp(a.leave());
        s.check("one has left", counted(converge(b, c)));
        requireOneOwnerEach(6, b, c);
        require(b.active.containsAll(ofThree), "a member only gains tasks when another leaves");
    }

    /** With a single task and sticky assignment, the assignor has no choice. */
    private static void standby(Session s) {
        Subtopology stateful = stateful(s, 1);
        String g = groupWithStandbys(s, 1);
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        StreamsMember c = new StreamsMember(s, g, "c");
        a.check("alone", a.join(stateful));
        b.check("the standby is assigned at once", b.join(stateful));
        c.check("one standby is enough", c.join(stateful));
        s.check("one standby", converge(a, b, c));

        setStandbys(s, g, 2);
        c.check("a second standby", c.acknowledge());
        converge(a, b, c);
        setStandbys(s, g, 0);
        c.check("told to revoke the standby", c.heartbeat());
        c.check("revoked", c.acknowledge());
        c.setUp(c.leave());

        setStandbys(s, g, 1);
        converge(a, b);
        c.setUp(c.join(stateful));
        converge(a, b, c);
        a.setUp(a.leave());
        b.check("the standby becomes active", b.acknowledge());
        c.check("the idle member becomes the standby", c.acknowledge());
    }

    private static void standbyHandover(Session s) {
        Subtopology stateful = stateful(s, 2);
        String g = groupWithStandbys(s, 1);
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.setUp(a.join(stateful));
        b.check("the standby does not wait for the active task", counted(b.join(stateful)));
        a.check("an active task becomes a standby in one step", counted(a.heartbeat()));
        b.check("not released yet", b.acknowledge());
        a.check("revoked", a.acknowledge());
        b.check("handed over", counted(b.acknowledge()));
        requireOneOwnerEach(2, a, b);
        require(a.standby.equals(b.active) && b.standby.equals(a.active), "each member is the standby of the other's task");
        s.check("stable", counted(a.describe()));
    }

    private static void noStandby(Session s) {
        Subtopology stateful = stateful(s, 1);
        String g = groupWithStandbys(s, 1);
        StreamsMember a = new StreamsMember(s, g, "a").inProcess("shared");
        StreamsMember b = new StreamsMember(s, g, "b").inProcess("shared");
        a.setUp(a.join(stateful));
        b.setUp(b.join(stateful));
        s.check("not in the process of the active task", converge(a, b));

        Subtopology stateless = reading("0", s.name("t"));
        String h = s.name("h");
        setStandbys(s, h, 1);
        StreamsMember c = new StreamsMember(s, h, "c");
        StreamsMember d = new StreamsMember(s, h, "d");
        c.setUp(c.join(stateless));
        d.setUp(d.join(stateless));
        s.check("not for a stateless task", converge(c, d));
    }

    /** The endpoints are only names that the broker passes on. Nothing connects to them. */
    private static void endpoints(Session s) {
        Topic r = Topics.create(s, "r", 1);
        Subtopology stateful = stateful(s, 1).readingRepartitioned(r, 1);
        String g = groupWithStandbys(s, 1);
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        StreamsMember c = new StreamsMember(s, g, "c");
        a.setUp(a.join(stateful));
        a.check("an endpoint", a.heartbeat().with(endpoint("a.invalid", 1)));
        a.check("nothing new", a.heartbeat());
        b.check("a standby with an endpoint", b.join(stateful).with(endpoint("b.invalid", 65535)));
        a.check("the other member learns of it", a.heartbeat());
        c.check("a member without an endpoint", c.join(stateful));
        b.check("the same endpoint again", b.heartbeat().with(endpoint("b.invalid", 65535)));
        c.check("an endpoint without tasks", c.heartbeat().with(endpoint("c.invalid", 3)));
        s.check("described", converge(a, b, c));
        a.check("any other epoch gets the list", a.heartbeat().with("endpointInformationEpoch: 99"));
        c.check("joining without an endpoint removes it", c.join(stateful));
        c.setUp(c.leave());
        a.setUp(a.leave());
        b.check("the standby takes over", b.acknowledge());
    }

    private static Map<String, Object> endpoint(String host, int port) {
        return Fields.of("userEndpoint: {host: ?, port: ?}", host, port);
    }

    /** A subtopology whose source topic {@code t} and whose changelog both exist. */
    private static Subtopology stateful(Session s, int tasks) {
        return reading("0", Topics.create(s, "t", tasks)).logging(Topics.create(s, "changelog", tasks));
    }

    private static String groupWithStandbys(Session s, int standbys) {
        String g = group(s, "g");
        setStandbys(s, g, standbys);
        return g;
    }

    private static void setStandbys(Session s, String group, int standbys) {
        s.setUp(Configs.alter(Configs.GROUP, group, Configs.SET, "streams.num.standby.replicas=" + standbys));
        Topics.settle(s);
    }

    private static void requireOneOwnerEach(int tasks, StreamsMember... members) {
        List<Task> owned = Stream.of(members).flatMap(member -> member.active.stream()).toList();
        require(owned.size() == tasks && Set.copyOf(owned).size() == tasks, "each of " + tasks + " tasks is active once in " + owned);
    }

    private static void require(boolean holds, String property) {
        if (!holds) {
            throw new IllegalStateException("it is not true that " + property);
        }
    }
}
