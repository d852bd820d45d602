package differential.cases;

import static differential.fixtures.Groups.group;
import static differential.fixtures.StreamsMember.describeGroups;
import static differential.fixtures.Subtopology.reading;
import static org.apache.kafka.common.protocol.ApiKeys.DELETE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.DESCRIBE_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.LIST_GROUPS;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_DESCRIBE;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_HEARTBEAT;
import static org.apache.kafka.common.protocol.ApiKeys.STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE;

import differential.fixtures.ClassicMember;
import differential.fixtures.ConsumerMember;
import differential.fixtures.Groups;
import differential.fixtures.StreamsMember;
import differential.fixtures.Topics;
import differential.script.Case;
import differential.script.Session;
import differential.wire.Request;
import differential.wire.Topic;
import java.util.List;

/** Describing, listing and deleting streams groups, and what happens when a group id is used for two kinds of group. */
final class StreamsAdminCases {
    static final List<Case> ALL = List.of(
            Case.of("streams-admin/describe", STREAMS_GROUP_DESCRIBE, StreamsAdminCases::describe),
            Case.of("streams-admin/topology-description", STREAMS_GROUP_TOPOLOGY_DESCRIPTION_UPDATE, StreamsAdminCases::description),
            Case.of("streams-admin/list", LIST_GROUPS, StreamsAdminCases::list),
            Case.of("streams-admin/delete", DELETE_GROUPS, StreamsAdminCases::delete),
            Case.of("streams-admin/describe-as-classic", DESCRIBE_GROUPS, StreamsAdminCases::describeAsClassic).since(5),
            Case.of("streams-admin/joined-by-other-kinds", STREAMS_GROUP_HEARTBEAT, StreamsAdminCases::joinedByOthers).since(1),
            Case.of("streams-admin/joining-other-kinds", STREAMS_GROUP_HEARTBEAT, StreamsAdminCases::joiningOthers).since(1));

    private StreamsAdminCases() {}

    private static StreamsMember joined(Session s, String group, Topic source) {
        StreamsMember member = new StreamsMember(s, group(s, group), "a");
        member.setUp(member.join(source));
        return member;
    }

    private static void describe(Session s) {
        Topic t = Topics.create(s, "t", 2);
        Topic u = Topics.create(s, "u", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a").asInstance("i");
        a.setUp(a.join(3, reading("b", u, t), reading("a", Topics.create(s, "v", 1))).with("rackId: 'rack', "
                + "userEndpoint: {host: 'a.invalid', port: 1}, clientTags: [{key: 'zone', value: 'z'}]"));
        s.check("a member with every field", a.describe());
        s.check("with operations", a.describe().with("includeAuthorizedOperations: true"));
        Request several = describeGroups(a.group, s.name("unknown"), "");
        s.check("known, unknown and empty ids", several.with("includeAuthorizedOperations: true"));
        s.check("with the topology description", several.with("includeTopologyDescription: true"));
        s.check("twice", describeGroups(a.group, a.group));
        s.check("no groups", describeGroups());
    }

    /** Neither broker has a plug-in that stores descriptions. */
    private static void description(Session s) {
        StreamsMember a = joined(s, "g", Topics.create(s, "t", 1));
        s.check("a member", a.sendDescription());
        for (String fault : List.of("groupId: ''", "memberId: ''", "memberId: 'nobody'", "topologyEpoch: 1")) {
            s.check(fault, a.sendDescription().with(fault));
        }
        s.check("an unknown group", a.sendDescription().with("groupId: ?", s.name("unknown")));
        s.check("nothing was stored", a.describe().with("includeTopologyDescription: true"));
    }

    private static void list(Session s) {
        Topic t = Topics.create(s, "t", 2);
        joined(s, "stable", t);
        joined(s, "not-ready", Topics.missing(s));
        s.setUp(joined(s, "empty", t).leave());
        StreamsMember waiting = new StreamsMember(s, joined(s, "reconciling", t).group, "b");
        waiting.setUp(waiting.join(t));
        StreamsMember leaving = new StreamsMember(s, joined(s, "assigning", t).group, "b");
        leaving.setUp(leaving.join(t));
        leaving.setUp(leaving.leave());
        s.setUp(Groups.commit(s.name("classic"), t, 0, 1));

        s.check("all", Groups.list(s));
        if (s.version() >= 4) {
            for (String states : List.of("['NotReady']", "['notready', 'ASSIGNING']", "['not_ready']", "['Empty', 'Reconciling']")) {
                s.check("in states " + states, Groups.list(s).with("statesFilter: " + states));
            }
        }
        if (s.version() >= 5) {
            for (String types : List.of("['streams']", "['Streams']", "['classic', 'consumer']")) {
                s.check("of types " + types, Groups.list(s).with("typesFilter: " + types));
            }
        }
    }

    private static void delete(Session s) {
        Topic t = Topics.create(s, "t", 1);
        Topic c = Topics.create(s, "changelog", 1);
        StreamsMember a = new StreamsMember(s, group(s, "g"), "a");
        a.setUp(a.join(reading("0", t).logging(c)));
        s.setUp(a.commit(t, 0, 1));
        s.check("with a member", Groups.deleteGroups(a.group));
        s.setUp(a.leave());
        s.check("empty", Groups.deleteGroups(a.group));
        s.check("gone", a.describe());
        s.check("its offsets are gone", Groups.fetchAllOffsets(a.group));
        s.check("its internal topics stay", Topics.metadata(c.name()));
        a.check("the id is free for another topology", a.join(t));
    }

    private static void describeAsClassic(Session s) {
        StreamsMember a = joined(s, "g", Topics.create(s, "t", 1));
        s.check("with a member", Groups.describe(a.group));
        s.setUp(a.leave());
        s.check("empty", Groups.describe(a.group));
    }

    private static void joinedByOthers(Session s) {
        Topic t = Topics.create(s, "t", 1);
        StreamsMember a = joined(s, "g", t);
        s.setUp(a.commit(t, 0, 1));
        ConsumerMember consumer = new ConsumerMember(s, a.group, "consumer");
        ClassicMember classic = new ClassicMember(s, a.group, "classic");
        s.check("described as a consumer group", consumer.describe());
        s.check("a consumer joins", consumer.join(t));
        s.check("a consumer leaves", consumer.leave().with("memberId: ?", a.id));
        s.check("a classic member joins", classic.join());
        s.check("a classic heartbeat", classic.heartbeat().with("memberId: ?, generationId: ?", a.id, a.epoch));
        s.check("a classic sync", classic.sync().with("memberId: ?, generationId: ?", a.id, a.epoch));
        s.check("a classic leave", classic.leave().with("members: [{memberId: ?}]", a.id));
        a.check("the group is unchanged", a.heartbeat());

        s.setUp(a.leave());
        s.check("a consumer joins the empty group", consumer.join(t));
        ClassicMember.form(classic);
        s.check("a classic member has taken over the empty group", Groups.list(s));
        s.check("it is no streams group any more", a.describe());
        s.check("the offsets stay", Groups.fetchAllOffsets(a.group));
    }

    private static void joiningOthers(Session s) {
        Topic t = Topics.create(s, "t", 1);
        ConsumerMember consumer = new ConsumerMember(s, group(s, "consumer"), "consumer");
        consumer.setUp(consumer.join(t));
        StreamsMember a = new StreamsMember(s, consumer.group, "a");
        s.check("a consumer group", a.join(t));
        s.check("describing a consumer group", a.describe());
        consumer.setUp(consumer.leave());
        s.check("an empty consumer group", a.join(t));

        ClassicMember classic = new ClassicMember(s, s.name("classic"), "classic");
        ClassicMember.form(classic);
        s.setUp(classic.commit(t, 0, 1));
        StreamsMember b = new StreamsMember(s, classic.group, "b");
        s.check("a classic group", b.join(t));
        s.check("leaving a classic group", b.leave());
        s.setUp(classic.leave());
        s.check("an invalid topology for an empty classic group", b.join(reading("0")));
        b.check("an empty classic group", b.join(t));
        s.check("its offsets stay", Groups.fetchAllOffsets(b.group));

        StreamsMember c = new StreamsMember(s, s.name("offsets-only"), "c");
        s.setUp(Groups.commit(c.group, t, 0, 2));
        c.check("a group that has only offsets", c.join(t));
        s.check("these offsets stay too", Groups.fetchAllOffsets(c.group));
        s.check("the kinds", Groups.list(s));
    }
}
