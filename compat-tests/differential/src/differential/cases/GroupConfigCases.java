package differential.cases;

import static differential.fixtures.Configs.DELETE;
import static differential.fixtures.Configs.GROUP;
import static differential.fixtures.Configs.SET;
import static differential.fixtures.Configs.alter;
import static differential.fixtures.Configs.replace;
import static differential.fixtures.Groups.group;
import static differential.wire.Request.request;
import static org.apache.kafka.common.protocol.ApiKeys.ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.CONSUMER_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.INCREMENTAL_ALTER_CONFIGS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_CONFIG_RESOURCES;

import differential.fixtures.Configs;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Settings of a single group. */
final class GroupConfigCases {
    static final List<Case> ALL = List.of(
            Case.of("group-config/describe", DESCRIBE_CONFIGS, GroupConfigCases::describe),
            Case.of("group-config/alter", INCREMENTAL_ALTER_CONFIGS, GroupConfigCases::change),
            Case.of("group-config/replace", ALTER_CONFIGS, GroupConfigCases::replaceAll),
            Case.of("group-config/session-timeout", CONSUMER_GROUP_HEARTBEAT, GroupConfigCases::sessionTimeout).since(1),
            Case.of("group-config/assignment-interval", CONSUMER_GROUP_HEARTBEAT, GroupConfigCases::interval).since(1));

    private static final String HEARTBEAT_MS = "consumer.heartbeat.interval.ms";
    private static final String SESSION_MS = "consumer.session.timeout.ms";
    private static final String ASSIGNMENT_MS = "consumer.assignment.interval.ms";

    private GroupConfigCases() {}

    private static Request timers(String group) {
        return Configs.describe(GROUP, group, HEARTBEAT_MS, SESSION_MS);
    }

    private static void describe(Session s) {
        String g = s.name("g");
        s.check("all keys of an unknown group", Configs.describe(GROUP, g));
        s.check("empty group id", timers(""));
        s.setUp(alter(GROUP, g, SET, SESSION_MS + "=50000"));
        Topics.settle(s);
        s.check("one key set, with synonyms", timers(g).with("includeSynonyms: true"));
    }

    private static void change(Session s) {
        Topic t = Topics.create(s, "t", 1);
        String g = group(s, "g");
        for (String configs : List.of("no.such.key=1", SESSION_MS + "=soon", SESSION_MS + "=99", SESSION_MS + "=60001",
                HEARTBEAT_MS + "=49", HEARTBEAT_MS + "=15001", SESSION_MS + "=4000", ASSIGNMENT_MS + "=15001",
                ASSIGNMENT_MS + "=-1", SESSION_MS + "=6000;" + HEARTBEAT_MS + "=6000")) {
            s.check(configs, alter(GROUP, g, SET, configs.split(";")).with("validateOnly: true"));
        }
        s.check("empty group id", alter(GROUP, "", SET, SESSION_MS + "=50000"));
        s.check("set", alter(GROUP, g, SET, HEARTBEAT_MS + "=7000"));
        Topics.settle(s);
        s.check("settings alone make no group", Groups.list(s));
        ConsumerMember a = new ConsumerMember(s, g, "a");
        a.check("in effect", a.join(t));
        s.check("listed", request(LIST_CONFIG_RESOURCES, "resourceTypes: [?]", GROUP)
                .comparing(s.ownEntries("/configResources", "resourceName")));
        s.check("delete", alter(GROUP, g, DELETE, HEARTBEAT_MS));
        Topics.settle(s);
        a.check("no longer in effect", a.heartbeat());
    }

    private static void replaceAll(Session s) {
        String g = s.name("g");
        s.check("first", replace(GROUP, g, HEARTBEAT_MS + "=7000"));
        s.check("second", replace(GROUP, g, SESSION_MS + "=50000"));
        Topics.settle(s);
        s.check("result", timers(g));
    }

    private static void sessionTimeout(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember a = new ConsumerMember(s, group(s, "g"), "a");
        s.setUp(alter(GROUP, a.group, SET, SESSION_MS + "=300", HEARTBEAT_MS + "=100"));
        Topics.settle(s);
        a.check("join", a.join(t));
        s.checkOnce(answer -> answer.at("/groups/0/members").isEmpty(), "expired", a.describe());
        s.check("too late", a.heartbeat());
    }

    private static void interval(Session s) {
        Topic t = Topics.create(s, "t", 2);
        String g = group(s, "g");
        s.setUp(alter(GROUP, g, SET, ASSIGNMENT_MS + "=15000"));
        Topics.settle(s);
        ConsumerMember a = new ConsumerMember(s, g, "a");
        ConsumerMember b = new ConsumerMember(s, g, "b");
        a.check("the first assignment is immediate", a.join(t));
        b.check("the second has to wait", b.join(t));
        a.check("nothing to revoke yet", a.heartbeat());
        s.check("result", a.describe());
    }
}
