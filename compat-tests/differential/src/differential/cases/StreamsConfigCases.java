package differential.cases;

import static differential.fixtures.Configs.GROUP;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Groups.group;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;

import differential.fixtures.Configs;
import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;

/** The {@code streams.*} settings of a single group: their ranges and their effects. */
final class StreamsConfigCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-config/ranges", INCREMENTAL_ALTER_CONFIGS, StreamsConfigCases::ranges).since(1),
            Case.of("streams-config/in-effect", STREAMS_GROUP_HEARTBEAT, StreamsConfigCases::inEffect),
            Case.of("streams-config/required-tags", STREAMS_GROUP_HEARTBEAT, StreamsConfigCases::requiredTags),
            Case.of("streams-config/session-timeout", STREAMS_GROUP_HEARTBEAT, StreamsConfigCases::sessionTimeout).since(1),
            Case.of("streams-config/initial-delay", STREAMS_GROUP_HEARTBEAT, StreamsConfigCases::initialDelay),
            Case.of("streams-config/assignment-interval", STREAMS_GROUP_HEARTBEAT, StreamsConfigCases::interval).since(1));

    /** For each setting without its prefix, the values on both sides of its limits. */
    private static final Map<String, List<String>> LIMITS = new TreeMap<>(Map.ofEntries(
            Map.entry("session.timeout.ms", List.of("soon", "99", "5000", "5001", "60000", "60001")),
            Map.entry("heartbeat.interval.ms", List.of("49", "50", "15000", "15001")),
            Map.entry("num.standby.replicas", List.of("-1", "0", "2", "3")),
            Map.entry("initial.rebalance.delay.ms", List.of("-1", "0", "2147483647")),
            Map.entry("assignment.interval.ms", List.of("-1", "0", "15000", "15001")),
            Map.entry("task.offset.interval.ms", List.of("14999", "15000")),
            Map.entry("num.warmup.replicas", List.of("-1", "2")),
            Map.entry("acceptable.recovery.lag", List.of("-1", "0")),
            Map.entry("assignor.offload.enable", List.of("false", "perhaps")),
            Map.entry("assignor.name", List.of("sticky", "other", "")),
            Map.entry("rack.aware.assignment.tags", List.of("", "zone,cell", "zone,zone", "zone,,cell"))));

    private StreamsConfigCases() {}

    private static String[] prefixed(Collection<String> settings) {
        return settings.stream().map(setting -> "streams." + setting).toArray(String[]::new);
    }

    private static void set(Session s, String group, String... settings) {
        s.setUp(alter(GROUP, group, SET, prefixed(List.of(settings))));
        Topics.settle(s);
    }

    private static void ranges(Session s) {
        String g = s.name("g");
        LIMITS.forEach((key, values) -> values.forEach(value ->
                s.check(key + "=" + value, alter(GROUP, g, SET, "streams." + key + "=" + value).with("validateOnly: true"))));
        s.check("an unknown key", alter(GROUP, g, SET, "streams.no.such.key=1"));
        Request describe = Configs.describe(GROUP, g, prefixed(LIMITS.keySet())).with("includeSynonyms: true");
        s.check("the defaults", describe);
        set(s, g, "num.standby.replicas=1", "assignor.name=sticky", "rack.aware.assignment.tags=zone,cell");
        s.check("some are set", describe);
    }

    private static void inEffect(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        set(s, a.group, "heartbeat.interval.ms=7000", "assignor.name=sticky");
        a.check("these keep the epoch", a.heartbeat());
        set(s, a.group, "num.standby.replicas=1");
        a.check("the number of standbys raises it", a.heartbeat());
        a.check("but only once", a.heartbeat());
    }

    /** Version 0 has no status for missing tags. */
    private static void requiredTags(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(t));
        set(s, a.group, "rack.aware.assignment.tags=zone,cell");
        a.check("no tags", a.heartbeat());
        a.check("one of two, and a shutdown", a.heartbeat().with("clientTags: [{key: 'zone', value: 'z'}], shutdownApplication: true"));
        a.check("both", a.heartbeat().with("clientTags: [{key: 'zone', value: 'z'}, {key: 'cell', value: 'c'}]"));
    }

    private static void sessionTimeout(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        set(s, a.group, "session.timeout.ms=300", "heartbeat.interval.ms=100");
        a.check("join", a.join(t));
        s.checkOnce(answer -> answer.at("/groups/0/members").isEmpty(), "expired", a.describe());
        s.check("too late", a.heartbeat());
    }

    private static void initialDelay(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        set(s, g, "initial.rebalance.delay.ms=600000");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.check("the first member waits", a.join(t));
        b.check("so does the second", b.join(t));
        a.check("still waiting", a.heartbeat());
        s.check("delayed", a.describe());

        StreamsMember c = new StreamsMember(s, s.name("brief"), "c");
        // Kafka's timer assigns nothing in a group that has had only one heartbeat, so this group exists beforehand.
        c.setUp(c.join(t));
        c.setUp(c.leave());
        set(s, c.group, "initial.rebalance.delay.ms=200");
        c.check("an emptied group waits again", c.join(t));
        s.checkOnce(answer -> answer.at("/groups/0/assignmentEpoch").asInt() > c.epoch, "assigned without a heartbeat", c.describe());
        c.check("after the delay", c.heartbeat());
    }

    private static void interval(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        set(s, g, "assignment.interval.ms=15000");
        StreamsMember a = new StreamsMember(s, g, "a");
        StreamsMember b = new StreamsMember(s, g, "b");
        a.check("the first assignment is immediate", a.join(t));
        b.check("the second has to wait", b.join(t));
        a.check("nothing to revoke yet", a.heartbeat());
        s.check("delayed", a.describe());
        a.setUp(a.leave());
        b.setUp(b.leave());
        a.check("an emptied group does not wait", a.join(t));
    }
}
